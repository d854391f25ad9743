"""The callers part of tools/bench: threads that share one block, or one session."""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import models
from contest import PEER_PROGRAM, Contest, hpu_inference
from environments import PEERS, python_of
from inference import folders_of
from tables import cell, print_header, print_peers, print_row, rate

USUAL = ["resnet18", "mobilenetv2", "encoder", "minilm"]
CALLERS = 4
# So many that the last, during which some callers have finished, hardly count.
CALLS = 64
# The threads of a session's pool, where 0 is its default, and whether those spin while they wait.
FORMS = {
    "onnxruntime no pool": (1, False),
    "onnxruntime default pool": (0, True),
    "onnxruntime pool without spinning": (0, False),
}


def timed(folder: Path, args: argparse.Namespace) -> Contest:
    contest = Contest(folder.name, len(os.sched_getaffinity(0)))
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def command_of(name: str) -> list[object]:
            output = scratch / f"{name}.npz"
            if name == "hpu":
                return [
                    *hpu_inference(folder, output, 0, args),
                    f"callers={CALLERS}",
                    f"calls={CALLS}",
                ]
            models.convert(folder, "onnxruntime", args.parton)
            program = python_of("onnxruntime"), PEER_PROGRAM, "callers", "onnxruntime"
            return [*program, folder, output, *map(int, FORMS[name]), CALLERS, CALLS]

        peers = list(FORMS) if "onnxruntime" in args.peers else []
        engines = contest.start(["hpu", *peers], command_of, stack)
        for name, engine in engines.items():
            with contest.attempt(name):
                contest.greet(name, engine)
                models.check_outputs(folder, scratch / f"{name}.npz")
        contest.take_turns(engines, args)
    return contest


def callers(names: list[str], args: argparse.Namespace) -> None:
    print(
        f"\n## {CALLERS} callers at batch {args.batch}\n\nCalls a second, while {CALLERS} threads"
        f" share {CALLS} calls of one hybridized block, or of one session.\nhpu has its default"
        " number of threads."
    )
    folders = folders_of(names, args)
    print_header("model", "hpu", "ONNX Runtime", "speed over it")
    rows = []
    for name, folder in folders.items():
        rows.append(row := timed(folder, args))
        best = row.fastest("onnxruntime")
        theirs = f"{rate(row, best, CALLS)}, {best.split(' ', 1)[1]}" if best else "missing"
        print_row(f"`{name}`", rate(row, "hpu", CALLS), theirs, cell(row.ratios(best, "hpu")))
    mode = (
        f"{PEERS['onnxruntime'].mode}. A cell has the fastest of no\n  pool, the default pool,"
        " and that pool without spinning"
    )
    print_peers(rows, {"onnxruntime": mode})
