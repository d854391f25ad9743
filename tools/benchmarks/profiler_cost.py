"""Compares a profile's rows with an unprofiled run, and that with a baseline's, by turns.

profiler_cost.py MODEL NAME=SHAPE [--baseline PARTON]
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

PARTON = Path(__file__).resolve().parents[2] / "build/tools/parton"
TURNS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("input")
    parser.add_argument("--baseline", type=Path, help="the command of a build with no profiler")
    arguments = parser.parse_args()

    def measure(parton: Path, command: str, threads: int, *more: str) -> Any:
        model = [arguments.model, "--params=random", "--input", arguments.input, "--backend=hpu"]
        words = [str(parton), command, *model, f"--threads={threads}", "--json", *more]
        return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)

    for threads in (1, 2):
        ratios: dict[str, list[float]] = {}
        for _ in range(TURNS):
            plain = measure(PARTON, "bench", threads, "--seconds=0.2")["median_ms"]
            rows = measure(PARTON, "profile", threads, "--runs=30")["rows"]
            total = sum(row["mean_us"] for row in rows) / 1000
            ratios.setdefault("rows over unprofiled", []).append(total / plain)
            if arguments.baseline:
                before = measure(arguments.baseline, "bench", threads, "--seconds=0.2")["median_ms"]
                ratios.setdefault("unprofiled over baseline", []).append(plain / before)
        for name, values in ratios.items():
            spread = f"{min(values):.2f} to {max(values):.2f}"
            print(f"threads {threads}: {name}: {statistics.median(values):.2f} ({spread})")


if __name__ == "__main__":
    main()
