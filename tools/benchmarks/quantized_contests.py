"""The rows of the quantized part for networks: every engine in int8, checked and then timed."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import hub
import models
import numpy as np
from contest import FURTHEST, Contest, hpu_options, peer_of
from environments import CACHE, python_of
from hub_models import bert_inputs, random_ids
from transformer_contests import downloaded, onnx_file
from turns import Engine

PEER_PROGRAM = Path(__file__).with_name("quantized_peers.py")

CALIBRATION_SAMPLES = 8
MINILM_LENGTHS = (16, 128)
# Each form of a peer is an engine of its own, and a table shows the fastest.
FORMS = {
    "int8": (
        "onnxruntime QDQ",
        "onnxruntime QOperator",
        "openvino static f32",
        "openvino static default",
        # After NNCF, it runs depthwise convolutions in floats.
        "openvino QDQ f32",
        "openvino QDQ default",
    ),
    "dynamic": (
        "onnxruntime dynamic exported",
        "onnxruntime dynamic fused",
        "openvino dynamic f32",
        "openvino dynamic default",
        "openvino transformer f32",
        "openvino transformer default",
    ),
}


@dataclass(frozen=True)
class Network:
    name: str
    mode: str  # Of quantize.
    program: tuple[object, ...]  # hpu's, up to its output file.
    inputs: Path
    calibration: Path  # The peers' quantized models are kept beside it.
    onnx: Callable[[str], Path]  # For an engine, the float32 model that its peer quantizes.


def exported(folder: Path, args: argparse.Namespace) -> Network:
    """For a folder that models.kept() gave."""

    def onnx(_: str) -> Path:
        models.convert_to_onnx(folder, args.parton)
        return folder / "model.onnx"

    data, calibration = np.load(folder / "inputs.npz")["data"], folder / "calibration.npz"
    if not calibration.exists():  # A seeded network's input is noise, so this is more of it.
        rng, count = np.random.default_rng(1), max(CALIBRATION_SAMPLES, len(data))
        samples = [rng.permutation(data[0].ravel()).reshape(data.shape[1:]) for _ in range(count)]
        np.savez(calibration, data=np.stack(samples))
    program = args.parton / "tools/benchmarks/inference", folder
    return Network(folder.name, "int8", program, folder / "inputs.npz", calibration, onnx)


def save_tokens(file: Path, ids: np.ndarray, mask: np.ndarray) -> Path:
    np.savez(file, **bert_inputs(ids, mask))
    return file


def minilm(name: str, ids: np.ndarray, mask: np.ndarray, args: argparse.Namespace) -> Network:
    def onnx(engine: str) -> Path:
        return onnx_file("fused" if engine.endswith("fused") else "exported")

    folder = CACHE / "bench/minilm"
    folder.mkdir(parents=True, exist_ok=True)
    inputs = save_tokens(folder / f"inputs-{len(ids)}x{ids.shape[1]}.npz", ids, mask)
    samples = random_ids(CALIBRATION_SAMPLES, max(MINILM_LENGTHS), seed=2)
    calibration = save_tokens(folder / "calibration.npz", samples, np.ones_like(samples))
    program = args.parton / "tools/benchmarks/encoder_batch", downloaded(hub.MINILM.weights), inputs
    return Network(name, "dynamic", program, inputs, calibration, onnx)


def minilm_requests(args: argparse.Namespace) -> list[Network]:
    requests = [random_ids(1, length, seed=1) for length in MINILM_LENGTHS]
    return [minilm(f"minilm, {ids.size} tokens", ids, np.ones_like(ids), args) for ids in requests]


def peer_engines(network: Network, args: argparse.Namespace) -> list[str]:
    return [name for name in FORMS[network.mode] if peer_of(name) in args.peers]


def quantized_by_peer(network: Network, engine: str) -> Path:
    peer, form = engine.split()[:2]
    source = network.onnx(engine)
    settings = [form] if form == "dynamic" else [form, network.calibration]
    name = network.calibration.relative_to(CACHE / "bench").with_name(f"{source.stem}-{form}")
    if peer == "openvino" and form != "QDQ":
        return models.converted("quantize_openvino.py", "nncf", source, name, *settings)
    return models.converted("quantize_onnx.py", "onnxruntime", source, f"{name}.onnx", *settings)


def command_of(
    network: Network, engine: str, output: Path, threads: int, args: argparse.Namespace
) -> list[object]:
    peer = peer_of(engine)
    if peer == "hpu":
        calibration = [f"quantize.calibration={network.calibration}"] * (engine == "hpu int8")
        return [*network.program, output, threads, *calibration, *hpu_options(engine, args)]
    files = quantized_by_peer(network, engine), network.inputs, output
    precision = engine.split()[2:] if peer == "openvino" else []
    return [python_of(peer), PEER_PROGRAM, peer, *files, threads, *precision]


@contextmanager
def started(
    contest: Contest, network: Network, others: list[str], furthest: float, args: argparse.Namespace
) -> Iterator[tuple[dict[str, Engine], dict[str, np.ndarray]]]:
    """Gives hpu in float32 and the other engines, loaded and checked, and their first outputs."""
    outputs: dict[str, np.ndarray] = {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def command(name: str) -> list[object]:
            return command_of(network, name, scratch / f"{name}.npz", contest.threads, args)

        engines = contest.start(["hpu", *others], command, stack)
        for name, engine in engines.items():
            with contest.attempt(name):
                contest.greet(name, engine)
                output = np.load(scratch / f"{name}.npz")["arr_0"]
                if name != "hpu":
                    contest.check_near(name, output, outputs["hpu"], furthest)
                elif (network.inputs.parent / "expected.npz").exists():
                    models.check_outputs(network.inputs.parent, scratch / "hpu.npz")
                outputs[name] = output
        yield engines, outputs


def timed(network: Network, threads: int, args: argparse.Namespace) -> Contest:
    contest = Contest(network.name, threads)
    others = [f"hpu {mode}" for mode in (network.mode, "bf16") if mode in args.modes]
    others += peer_engines(network, args) if network.mode in args.modes else []
    with started(contest, network, others, FURTHEST, args) as (engines, _):
        contest.take_turns(engines, args)
    return contest
