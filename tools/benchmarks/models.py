"""The reference models in each engine's format. Conversions are kept between runs."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from environments import CACHE, installed, python_of
from model_graph import describe
from turns import TOLERANCE, Missing, output_of

HERE = Path(__file__).parent
ONNX_EXPORTER = HERE.resolve().parents[1] / "src/formats/onnx/export"


def write_expected(folder: Path) -> None:
    """The outputs of MXNet's plain operators, with none fused."""
    import mxnet as mx

    files = str(folder / "model-symbol.json"), ["data"], str(folder / "model-0000.params")
    outputs = mx.gluon.SymbolBlock.imports(*files)(mx.nd.array(np.load(folder / "data.npy")))
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    np.savez(folder / "expected.npz", *(output.asnumpy() for output in outputs))


def kept(name: str, sources: list[Path], fill: Callable[[Path], None]) -> Path:
    """A folder with a model, its input and its expected outputs. `fill` writes the first two, and
    does so again once a source has changed."""
    sources = [*sources, HERE / "model_graph.py", *sorted(ONNX_EXPORTER.iterdir())]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = CACHE / "bench" / name
    if (folder / digest).exists():
        return folder
    print(f"preparing {name}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    fill(folder)
    # In a process of its own, so that MXNet's threads and memory are gone before any timing.
    output_of(sys.executable, __file__, "reference", folder)
    (folder / digest).touch()
    return folder


def unpacked(shared: Path, name: str, batch: int) -> Path:
    def unpack(folder: Path) -> None:
        output_of(sys.executable, shared / "check_models.py", "--unpack", folder.parent, name)
        if [file.name for file in folder.glob("*.npy")] != ["data.npy"]:
            raise Missing(f"{name}: only a model with one input, named data, can be timed")
        sample = np.load(folder / "data.npy")[0]
        np.save(folder / "data.npy", np.stack([np.roll(sample, shift) for shift in range(batch)]))

    sources = [shared / "check_models.py", *sorted((shared / "models" / name).iterdir())]
    return kept(f"batch-{batch}/{name}", sources, unpack)


def describe_export(folder: Path) -> None:
    output_of(sys.executable, __file__, "describe", folder)


def converted(program: str, peer: str, source: Path, name: str | Path, *settings: object) -> Path:
    """Keeps the result of a converter, which runs in its peer's environment."""
    file = CACHE / "bench" / name
    if not file.exists():
        print(f"preparing {name}", file=sys.stderr)
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_stem("partial")
        output_of(python_of(peer), HERE / program, source, *settings, partial)
        partial.replace(file)
    return file


def convert_to_onnx(folder: Path, build: Path) -> None:
    """With fixed shapes, which let a peer do the most ahead of a call."""
    if not (folder / "model.onnx").exists():
        source = folder / "model-symbol.json", "--input", f"data={folder / 'data.npy'}"
        target = "--fixed-shapes", "--output", folder / "model.onnx"
        output_of(build / "tools/parton", "optimize", *source, *target)


def convert_to_ncnn(folder: Path, build: Path) -> None:
    if len(np.load(folder / "data.npy", mmap_mode="r")) > 1:
        raise Missing("its conversion drops the batch axis")
    if (folder / "model.ncnn.param").exists():
        return
    convert_to_onnx(folder, build)
    python_of("ncnn")
    # pnnx writes several more forms of the model beside its input.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = Path(scratch) / "model.onnx"
        source.hardlink_to(folder / "model.onnx")
        try:
            output_of(installed("ncnn", "pnnx/pnnx")[0], source, "fp16=0")
        except Missing as reason:
            raise Missing(f"pnnx does not convert it: {reason}") from reason
        for name in ("model.ncnn.bin", "model.ncnn.param"):
            source.with_name(name).rename(folder / name)


def convert(folder: Path, peer: str, build: Path) -> None:
    if peer in ("onnxruntime", "openvino"):
        convert_to_onnx(folder, build)
    elif peer == "ncnn":
        convert_to_ncnn(folder, build)


def check_outputs(folder: Path, result: Path) -> None:
    expected, actual = np.load(folder / "expected.npz"), np.load(result)
    if len(actual) != len(expected):
        raise Missing(f"it gives {len(actual)} outputs, and MXNet {len(expected)}")
    for index, (name, want) in enumerate(expected.items()):
        got = actual[name]
        if got.squeeze().shape != want.squeeze().shape:
            raise Missing(f"output {index} has shape {got.shape}, and MXNet's {want.shape}")
        error = np.abs(got.squeeze() - want.squeeze()).max() / np.abs(want).max()
        if not error <= TOLERANCE:
            raise Missing(f"output {index} differs from MXNet's by {error:.1e} of the largest")


def bytes_moved(folder: Path) -> int:
    """What a call cannot avoid reading or writing: the weights, the input and the outputs."""
    files = ("model-0000.params", "data.npy", "expected.npz")
    return sum((folder / name).stat().st_size for name in files)


if __name__ == "__main__":
    describe(Path(sys.argv[2]))
    if sys.argv[1] == "reference":
        write_expected(Path(sys.argv[2]))
