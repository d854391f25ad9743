"""Engines in processes of their own, which take turns.

An engine loads its model, calls it, and prints a line of JSON about that. It then answers each
number of seconds on its input with the median time of a call in a turn of that length. Between
turns it is stopped, so its threads cannot spin during another's.
"""

import json
import os
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4  # As a share of an output's largest magnitude.


class Missing(Exception):
    """Why an engine gives no figure."""


def failure(status: int, log: str) -> Missing:
    if status < 0:
        return Missing(f"it ended with {signal.Signals(-status).name}")
    return Missing(log.strip().splitlines()[-1][:200] if log.strip() else f"exit status {status}")


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr)
    return done.stdout


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:.{max(0, 2 - int(f'{value:.2e}'.split('e')[1]))}f}"


def spread(samples: Sequence[float]) -> str:
    middle, low, high = map(figure, (statistics.median(samples), min(samples), max(samples)))
    return f"{middle} ({low} to {high})"


class Engine:
    def __init__(self, command: Sequence[object], threads: int) -> None:
        pools = dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)
        )
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            env=os.environ | pools,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()

    def answer(self) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line.endswith(b"\n"):
            status = self.process.wait()
            self.log.seek(0)
            raise failure(status, self.log.read())
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def turn(self, seconds: float) -> float:
        assert self.process.stdin
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # The answer then says why.
            self.process.stdin.write(f"{seconds}\n".encode())
        return float(self.answer()["median_ms"])
