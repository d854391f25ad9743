"""The timed models in each engine's format. Conversions are kept between runs."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from environments import CACHE, installed, python_of
from model_graph import describe
from turns import ROOT, TOLERANCE, Missing, output_of

HERE = Path(__file__).parent
NETWORKS = ["resnet18", "vgg11", "squeezenet", "densenet121", "resnet50", "mobilenetv2"]
NETWORKS += ["encoder", "detector", "narrow-mobilenet", "tiny-mlp"]
# It amplifies rounding: ONNX Runtime's outputs with and without optimizations are 6e-5 apart.
PIPER_TOLERANCE = 5e-4


def is_mxnet(folder: Path) -> bool:
    """Otherwise the model came as an ONNX file."""
    return (folder / "model-symbol.json").exists()


def mxnet_outputs(folder: Path) -> list[np.ndarray]:
    import mxnet as mx

    files = str(folder / "model-symbol.json"), ["data"], str(folder / "model-0000.params")
    data = mx.nd.array(np.load(folder / "inputs.npz")["data"])
    outputs = mx.gluon.SymbolBlock.imports(*files)(data)
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def onnxruntime_outputs(folder: Path) -> list[np.ndarray]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(str(folder / "model.onnx"), options)
    return list(session.run(None, dict(np.load(folder / "inputs.npz"))))


def write_expected(folder: Path) -> None:
    """The outputs of plain operators, with none fused."""
    outputs = mxnet_outputs(folder) if is_mxnet(folder) else onnxruntime_outputs(folder)
    np.savez(folder / "expected.npz", *outputs)


def sources_in(folder: str) -> list[Path]:
    return sorted(file for file in (ROOT / folder).rglob("*") if file.is_file())


def kept(name: str, sources: list[Path], fill: Callable[[Path], None]) -> Path:
    """A folder with a model, its inputs and its expected outputs. `fill` writes the first two, and
    does so again once a source has changed."""
    sources = [*sources, HERE / "model_graph.py", *sources_in("src/formats/onnx/export")]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = CACHE / "bench" / name
    if (folder / digest).exists():
        return folder
    print(f"preparing {name}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    fill(folder)
    # In a process of its own, so that the library's threads and memory are gone before any timing.
    output_of(sys.executable, __file__, "reference", folder)
    (folder / digest).touch()
    return folder


def place_of(name: str, batch: int) -> str:
    return f"models-{batch}/{name}"


def network(name: str, batch: int, build: Path) -> Path:
    """One of NETWORKS, with seeded weights."""

    def export(folder: Path) -> None:
        output_of(build / "tools/benchmarks/export_network", name, batch, folder)

    sources = [HERE / "export_network.cc", HERE / "networks.h", *sources_in("src/gluon/zoo")]
    return kept(place_of(name, batch), sources, export)


def input_words(folder: Path) -> list[str]:
    """As the command `parton` takes them."""
    file = folder / "inputs.npz"
    return [word for name in np.load(file) for word in ("--input", f"{name}={file}")]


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
        source = folder / "model-symbol.json", *input_words(folder)
        target = "--fixed-shapes", "--output", folder / "model.onnx"
        output_of(build / "tools/parton", "optimize", *source, *target)


def convert_to_ncnn(folder: Path, build: Path) -> None:
    if len(np.load(folder / "inputs.npz")["data"]) > 1:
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
        raise Missing(f"it gives {len(actual)} outputs, and not {len(expected)}")
    for index, (name, want) in enumerate(expected.items()):
        got = actual[name]
        if got.squeeze().shape != want.squeeze().shape:
            raise Missing(f"output {index} has shape {got.shape}, and not {want.shape}")
        error = np.abs(got.squeeze() - want.squeeze()).max() / np.abs(want).max()
        if not error <= (PIPER_TOLERANCE if folder.name == "piper" else TOLERANCE):
            raise Missing(f"output {index} is off by {error:.1e} of the largest")


if __name__ == "__main__":
    if is_mxnet(Path(sys.argv[2])):
        describe(Path(sys.argv[2]))
    if sys.argv[1] == "reference":
        write_expected(Path(sys.argv[2]))
