"""Times hpu in this build and in another, by turns, to show what a change costs."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import models
from bench import MODELS, NETS
from tables import print_header, print_row
from turns import ROOT, Engine, spread


def ratios(name: str, threads: int, args: argparse.Namespace) -> list[float]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if name in NETS:
            program, operands = "training", [name, scratch]
        else:
            folder = models.unpacked(args.shared, name, 1)
            program, operands = "inference", [folder, scratch / "y.npz"]
        engines = []
        for build in (ROOT / "build", args.other):
            command = [build / "tools/benchmarks" / program, *operands, threads]
            engines.append(stack.enter_context(Engine(command, threads)))
            engines[-1].answer()
        ours, theirs = engines
        return [ours.turn(args.seconds) / theirs.turn(args.seconds) for _ in range(args.rounds)]


def summary(name: str, threads: int, args: argparse.Namespace) -> str:
    # Where a process's memory happens to lie moves its time by a few percent, so start several.
    medians = [statistics.median(ratios(name, threads, args)) for _ in range(args.starts)]
    return spread(medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build folder")
    parser.add_argument("--models", nargs="+", default=[*MODELS, *NETS])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--starts", type=int, default=7, help="pairs of processes")
    parser.add_argument("--rounds", type=int, default=7, help="for each pair")
    parser.add_argument("--seconds", type=float, default=0.05)
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    args = parser.parse_args()

    print("Time over the other build's: the median of the starts, with their range.")
    print_header("model", *(f"threads: {threads}" for threads in args.threads))
    for name in args.models:
        print_row(f"`{name}`", *(summary(name, threads, args) for threads in args.threads))


if __name__ == "__main__":
    main()
