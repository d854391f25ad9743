"""One row of a table: hpu and the peers on one model, checked and then timed by turns."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import models
import numpy as np
from environments import PEERS, python_of
from turns import Engine, Missing, output_of

PEER_PROGRAM = Path(__file__).with_name("peers.py")
# As a share of the largest loss. Rounding grows from step to step while the loss falls.
LOSS_TOLERANCE = 5e-4
# As a share of how far the loss moves, so that wrong gradients show where it moves little.
PROGRESS_TOLERANCE = 0.02
# Distances of outputs in a narrow type. Unrelated ones are 1.4 away, and float32's about 1e-6.
NEAREST, FURTHEST = 1e-4, 0.4
FURTHEST_IN_4_BITS = 0.75  # llama.cpp's Q4_0 is 0.55 away.


def peer_of(engine: str) -> str:
    """An engine's name is that of its peer, and then any settings."""
    return engine.split()[0]


def hpu_options(engine: str, args: argparse.Namespace) -> list[str]:
    """For "hpu" in float32, "hpu bf16", or "hpu" and a mode of quantize."""
    match engine.split()[1:]:
        case ["bf16"]:
            return [*args.option, "bf16=true"]
        case [mode]:
            for_quantize = f"mode={mode}", *args.quantize_option
            return [*args.option, *(f"quantize.{option}" for option in for_quantize)]
    return list(args.option)


def distance(actual: np.ndarray, exact: np.ndarray) -> float:
    """The root mean square of the difference, as a share of the exact values' deviation."""
    return float(np.sqrt(np.mean((actual - exact) ** 2)) / np.std(exact))


@dataclass
class Contest:
    model: str
    threads: int
    # Each engine's figure in each round, under the figure's name.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    on_fallback: set[str] = field(default_factory=set)

    @contextmanager
    def attempt(self, engine: str) -> Iterator[None]:
        """An engine that fails is named as missing. Without plain hpu nothing can be compared."""
        try:
            yield
        except Missing as reason:
            if engine == "hpu":
                raise Missing(f"{self.model} on hpu: {reason}") from reason
            print(f"{self.model} on {engine}: {reason}", file=sys.stderr)
            self.missing[engine] = str(reason)
            for samples in self.samples.values():
                samples.pop(engine, None)

    def present(self, engines: list[str]) -> list[str]:
        return [name for name in engines if name not in self.missing]

    def start(
        self, names: list[str], command_of: Callable[[str], list[object]], stack: ExitStack
    ) -> dict[str, Engine]:
        """Loading is not timed, so all load at once. The caller greets them."""
        engines = {}
        for name in names:
            with self.attempt(name):
                engines[name] = stack.enter_context(Engine(command_of(name), self.threads))
        return engines

    def greet(self, name: str, engine: Engine) -> Any:
        facts = engine.answer()
        if "version" in facts:
            self.versions[peer_of(name)] = facts["version"].split("-")[0]
        return facts

    def record(self, figure: str, engine: str, value: float) -> None:
        self.samples.setdefault(figure, {}).setdefault(engine, []).append(value)

    def check_near(
        self, engine: str, actual: np.ndarray, exact: np.ndarray, furthest: float
    ) -> None:
        """Outputs in a narrow type must be near float32's, and must show its rounding."""
        if actual.shape != exact.shape:
            raise Missing(f"its output has shape {actual.shape}, and float32's {exact.shape}")
        away = distance(actual, exact)
        if not NEAREST <= away <= furthest:
            bounds = f"{NEAREST:g} to {furthest:g}"
            raise Missing(f"its distance from float32 is {away:.1e}, but must be {bounds}")
        self.record("distance", engine, away)

    def take_turns(self, engines: dict[str, Engine], args: argparse.Namespace) -> None:
        """Round 0 is short and only warms up. Every other round runs in the opposite order."""
        for number in range(args.rounds + 1):
            for name in list(engines)[:: -1 if number % 2 else 1]:
                if name not in self.missing:
                    with self.attempt(name):
                        median = engines[name].turn(args.seconds / (1 if number else 2))
                        if number:
                            self.record("ms", name, median)

    def median(self, engine: str, figure: str = "ms") -> float:
        return statistics.median(self.samples[figure][engine])

    def fastest(self, prefix: str, figure: str = "ms") -> str:
        """Among the engines whose names start so. It is empty if all are missing."""
        engines = [name for name in self.samples[figure] if name.startswith(prefix)]
        return min(engines, key=lambda name: self.median(name, figure), default="")

    def ratios(self, above: str, below: str, figure: str = "ms") -> list[float]:
        """One for each round, or none if an engine is missing."""
        samples = self.samples[figure]
        if above not in samples or below not in samples:
            return []
        return [a / b for a, b in zip(samples[above], samples[below], strict=True)]


def machine_limits(threads: int, build: Path) -> Any:
    return json.loads(output_of(build / "tools/benchmarks/machine", threads))


def hpu_inference(
    folder: Path, output: Path, threads: int, args: argparse.Namespace
) -> list[object]:
    model = folder
    if args.from_onnx or not models.is_mxnet(folder):
        models.convert_to_onnx(folder, args.parton)
        model = folder / "model.onnx"
    return [args.parton / "tools/benchmarks/inference", model, output, threads, *args.option]


def inference_command(
    name: str, folder: Path, output: Path, threads: int, args: argparse.Namespace
) -> list[object]:
    if name == "hpu":
        return hpu_inference(folder, output, threads, args)
    models.convert(folder, name, args.parton)
    return [python_of(name), PEER_PROGRAM, "inference", name, folder, output, threads]


def inference(folder: Path, threads: int, peers: list[str], args: argparse.Namespace) -> Contest:
    contest = Contest(folder.name, threads)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def command_of(name: str) -> list[object]:
            return inference_command(name, folder, scratch / f"{name}.npz", threads, args)

        engines = contest.start(["hpu", *peers], command_of, stack)
        for name in engines:
            output = scratch / f"{name}.npz"
            with contest.attempt(name):
                contest.greet(name, engines[name])
                try:
                    models.check_outputs(folder, output)
                except Missing:
                    if name == "hpu" or not (fallback := PEERS[name].fallback):
                        raise
                    engine = Engine(["env", fallback, *command_of(name)], threads)
                    engines[name] = stack.enter_context(engine)
                    contest.greet(name, engine)
                    models.check_outputs(folder, output)
                    contest.on_fallback.add(name)
        contest.take_turns(engines, args)
    return contest


def startup(folder: Path, threads: int, peers: list[str], args: argparse.Namespace) -> Contest:
    """Each turn is a new process. Round 0 only brings the files into the page cache."""
    contest = Contest(folder.name, threads)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "outputs.npz"
        for number in range(args.rounds + 1):
            for name in contest.present(["hpu", *peers]):
                with contest.attempt(name):
                    command = inference_command(name, folder, output, threads, args)
                    with Engine(command, threads) as engine:
                        facts = contest.greet(name, engine)
                    models.check_outputs(folder, output)
                    for figure in ("first_ms", "peak_mb", "kept_mb") if number else ():
                        contest.record(figure, name, facts[figure])
    return contest


def check_same(contest: Contest, scratch: Path, peer: str, tolerance: float) -> None:
    """Either side may be wrong, so a difference is no reason to go on without the peer."""
    ours, theirs = np.load(scratch / "hpu.npy"), np.load(scratch / f"{peer}.npy")
    if ours.shape != theirs.shape:
        sys.exit(f"{contest.model}: the shape is {ours.shape} on hpu, {theirs.shape} on {peer}")
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    if not error <= tolerance:
        sys.exit(f"{contest.model}: hpu differs from {peer} by {error:.1e} of the largest")


def check_losses(net: str, ours: list[float], peer: str, theirs: list[float]) -> None:
    error = np.abs(np.subtract(ours, theirs)).max()
    allowed = min(LOSS_TOLERANCE * max(theirs), PROGRESS_TOLERANCE * np.ptp(theirs))
    if not error <= allowed:
        # Either side may be wrong, so this is no reason to go on without the peer.
        sys.exit(f"{net}: the losses are {ours} on hpu, {theirs} on {peer}")


def training(net: str, threads: int, peers: list[str], args: argparse.Namespace) -> Contest:
    contest = Contest(net, threads)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [args.parton / "tools/benchmarks/training", net, folder, threads, *args.option]
        engines = {"hpu": stack.enter_context(Engine(command, threads))}
        with contest.attempt("hpu"):
            ours = contest.greet("hpu", engines["hpu"])
        if peers:
            models.describe_export(folder)
        settings = [folder, ours["learning_rate"], len(ours["losses"]), threads]

        def command_of(name: str) -> list[object]:
            return [python_of(name), PEER_PROGRAM, "training", name, *settings]

        engines |= contest.start(peers, command_of, stack)
        for name in contest.present(peers):
            with contest.attempt(name):
                losses = contest.greet(name, engines[name])["losses"]
                check_losses(net, ours["losses"], name, losses)
        contest.take_turns(engines, args)
    return contest
