"""Times hpu in this build and in another, by turns, to show what a change costs."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import models
from bench import MODELS, NETS, print_header, print_row
from turns import ROOT, Engine, figure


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build folder")
    parser.add_argument("--models", nargs="+", default=[*MODELS, *NETS])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--seconds", type=float, default=0.05)
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    args = parser.parse_args()

    print("Time over the other build's: the median of the rounds, and their quartiles.")
    print_header("model", *(f"threads: {threads}" for threads in args.threads))
    for name in args.models:
        quartiles = [statistics.quantiles(ratios(name, threads, args)) for threads in args.threads]
        print_row(f"`{name}`", *("{1} ({0} to {2})".format(*map(figure, q)) for q in quartiles))


if __name__ == "__main__":
    main()
