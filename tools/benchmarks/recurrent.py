"""The recurrent part of tools/bench: LSTM and GRU layers, against MXNet's and PyTorch's."""

import argparse
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from contest import LOSS_TOLERANCE, Contest, check_losses, check_same
from environments import python_of
from tables import print_leads, print_leads_header, print_peers
from turns import TOLERANCE

PEER_PROGRAM = Path(__file__).with_name("recurrent_peers.py")
LAYERS = 2
# The loss is a mean over all outputs, so a usual rate would hardly move it.
LEARNING_RATE = 4
CHECKED_STEPS = 3
MODES = {
    "torch": "`torch.nn.LSTM` and `GRU`",
    "mxnet": "a bound executor of the fused `RNN` operator, on oneDNN",
}


@dataclass(frozen=True)
class Stack:
    mode: str
    units: int
    steps: int
    batch: int

    def title(self) -> str:
        return f"{self.mode.upper()} {self.units}, {self.steps} steps, batch {self.batch}"

    def write(self, folder: Path) -> None:
        rng, shape = np.random.default_rng(1), (self.steps, self.batch, self.units)
        gates = {"lstm": 4, "gru": 3}[self.mode]
        count = LAYERS * 2 * gates * self.units * (self.units + 1)
        parameters = rng.uniform(-1, 1, count) * np.sqrt(3 / self.units)
        np.save(folder / "parameters.npy", parameters.astype("f4"))
        np.save(folder / "data.npy", rng.uniform(-1, 1, shape).astype("f4"))
        np.save(folder / "targets.npy", rng.uniform(0, 1, shape).astype("f4"))


STACKS = {
    "lstm-200": Stack("lstm", 200, steps=60, batch=1),
    "lstm-650": Stack("lstm", 650, steps=35, batch=32),
    "gru-256": Stack("gru", 256, steps=50, batch=8),
}


def timed(
    name: str, work: str, threads: int, peers: list[str], args: argparse.Namespace
) -> Contest:
    contest, layers = Contest(f"{name} {work}", threads), STACKS[name]
    steps = CHECKED_STEPS if work == "training" else 0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        layers.write(folder)

        def command_of(engine: str) -> list[object]:
            words = [layers.mode, layers.units, LAYERS, LEARNING_RATE, steps]
            words += [folder, folder / f"{engine}.npy", threads]
            if engine == "hpu":
                return [args.parton / "tools/benchmarks/recurrent", *words, *args.option]
            return [python_of(engine), PEER_PROGRAM, engine, *words]

        engines = contest.start(["hpu", *peers], command_of, stack)
        with contest.attempt("hpu"):
            ours = contest.greet("hpu", engines["hpu"])
        for engine in contest.present(peers):
            with contest.attempt(engine):
                theirs = contest.greet(engine, engines[engine])
                if steps:
                    check_losses(contest.model, ours["losses"], engine, theirs["losses"])
                check_same(contest, folder, engine, TOLERANCE)
        contest.take_turns(engines, args)
    return contest


def recurrent(names: list[str], args: argparse.Namespace) -> None:
    print(
        f"\n## Recurrent layers\n\nMilliseconds for a call of {LAYERS} layers, or for a step of SGD"
        " on their squared error. All start from\nthe same weights. Their first"
        f" {CHECKED_STEPS} losses agree within {LOSS_TOLERANCE:g} of the largest, and their outputs"
        f" within\n{TOLERANCE:g}, also after those steps."
    )
    peers = [name for name in MODES if name in args.peers]
    print_leads_header("work", peers, args)
    rows: list[Contest] = []
    for work in ("inference", "training"):
        for name in names:
            alike = [timed(name, work, threads, peers, args) for threads in args.threads]
            rows += alike
            print_leads(f"{STACKS[name].title()}, {work}", alike, peers)
    print_peers(rows, {name: MODES[name] for name in peers})
