"""The predict part of tools/bench: one ctypes client, on libmxnet.so and on libparton-predict.

As a program it is an engine of turns.py:  predict_interface.py FOLDER OUTPUT.npz [LIBRARY]
"""

import argparse
import importlib
import runpy
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import models
import numpy as np
import peers
from contest import Contest
from inference import folders_of
from tables import print_leads, print_leads_header, print_peers
from turns import ROOT

USUAL = ["resnet18", "resnet50", "mobilenetv2", "squeezenet", "encoder", "tiny-mlp"]


def start_client(folder: Path, output: str, library: str = "") -> tuple[peers.Call, dict]:
    """Without a library, it takes MXNet's."""
    mx = importlib.import_module("mxnet")
    client = runpy.run_path(str(ROOT / "examples/predict_client.py"))
    inputs = dict(np.load(folder / "inputs.npz"))
    symbol = peers.mxnet_symbol(mx, folder)
    net = client["Library"](library or mx.libinfo.find_lib_path()[0]).create(
        symbol.tojson().encode(),
        (folder / "model-0000.params").read_bytes(),
        {name: array.shape for name, array in inputs.items()},
        {name: array.dtype.name for name, array in inputs.items()},
    )
    count = len(symbol.list_outputs())
    np.savez(output, *net.run(inputs, count))
    return lambda: net.run(inputs, count), {}


def timed(folder: Path, threads: int, args: argparse.Namespace) -> Contest:
    contest = Contest(folder.name, threads)
    libraries = {"hpu": [args.parton / "src/predict/libparton-predict.so"], "mxnet": []}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def command_of(name: str) -> list[object]:
            program = sys.executable, __file__, folder, scratch / f"{name}.npz"
            chain = " ".join(["hpu", *args.option])
            return ["env", f"PARTON_PREDICT_BACKENDS={chain}", *program, *libraries[name]]

        engines = contest.start(list(libraries), command_of, stack)
        for name, engine in engines.items():
            with contest.attempt(name):
                contest.greet(name, engine)
                models.check_outputs(folder, scratch / f"{name}.npz")
        contest.take_turns(engines, args)
    return contest


def predict(names: list[str], args: argparse.Namespace) -> None:
    print(
        f"\n## MXNet's predict interface at batch {args.batch}\n\nMilliseconds to set the input,"
        " run the model and read its outputs, from one ctypes client."
    )
    folders = folders_of(names, args)
    print_leads_header("model", ["mxnet"], args)
    rows = []
    for name, folder in folders.items():
        alike = [timed(folder, threads, args) for threads in args.threads]
        print_leads(f"`{name}`", alike, ["mxnet"])
        rows += alike
    print_peers(rows, {"mxnet": "libmxnet.so with its default settings"})


if __name__ == "__main__":
    peers.serve("mxnet", lambda: start_client(Path(sys.argv[1]), *sys.argv[2:]))
