#!/usr/bin/env python3
"""Writes MXNet 1.9.1's answers into tests/fixtures/mxnet. Run it with tools/python.

Arguments name the modules of cases/ to answer. With none, it writes every fixture.
"""

import importlib
import json
import os
import pkgutil
import struct
import sys
from pathlib import Path

os.environ["MXNET_MKLDNN_ENABLED"] = "0"  # MXNet's own kernels define an operator's meaning.
os.environ["MXNET_USE_MKLDNN_RNN"] = "0"  # Without this too, its RNN mixes up the two kinds.
os.environ["MXNET_STORAGE_FALLBACK_LOG_VERBOSE"] = "0"

import cases
import mxnet as mx
import numpy as np
from answers import answer
from mxnet.gluon import nn
from recurrent_fixtures import write_recurrent
from training_fixtures import write_losses, write_runs

FOLDER = Path(__file__).parents[1] / "fixtures" / "mxnet"


def write_answers(family: str) -> None:
    calls = importlib.import_module(f"cases.{family}").cases()
    lines = (json.dumps(answer(case), separators=(",", ":")) for case in calls)
    (FOLDER / "operators" / f"{family}.jsonl").write_text("\n".join(lines) + "\n")


def write_network() -> None:
    """A small Gluon model in each of MXNet's file forms, with its results in both modes."""
    mx.random.seed(1)
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    net.add(nn.Flatten(), nn.Dense(3))
    net.initialize(mx.init.Normal(0.5))
    data = mx.nd.random.normal(shape=(3, 2, 4, 4))
    with mx.autograd.train_mode():
        net(data)  # So that the statistics are not their defaults.
    net.hybridize()
    results = {"data": data, "inference": net(data)}
    net.export(str(FOLDER / "net"))
    net.save_parameters(str(FOLDER / "net.params"))
    with mx.autograd.record():
        results["training"] = net(data)
    results["training"].backward()  # MXNet's own BatchNorm updates its statistics here.
    results["running_mean"] = net[1].running_mean.data()
    results["running_var"] = net[1].running_var.data()
    mx.nd.save(str(FOLDER / "net-results.params"), results)
    write_runs(FOLDER, net)


def write_records() -> None:
    """Two BMP images of one pixel. The second has two labels."""
    records = mx.recordio.MXRecordIO(str(FOLDER / "images.rec"), "w")
    for label, bgr in ((3.0, b"\1\2\3"), ([4.0, 5.0], b"\7\6\5")):
        header = struct.pack("<2sI4xIIiiHH24x", b"BM", 58, 54, 40, 1, 1, 1, 24)
        records.write(mx.recordio.pack(mx.recordio.IRHeader(0, label, 0, 0), header + bgr + b"\0"))
    records.close()


def write_numpy_files() -> None:
    table = np.arange(6).reshape(2, 3)
    variants = {
        "float64": table.astype("f8"),
        "fortran": np.asfortranarray(table.astype("f4")),
        "big_endian": table.astype(">i4"),
        "float16": table.astype("f2"),
    }
    np.savez_compressed(FOLDER / "tables.npz", **variants)


def main() -> None:
    (FOLDER / "operators").mkdir(parents=True, exist_ok=True)
    for family in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(cases.__path__)]:
        write_answers(family)
    if sys.argv[1:]:
        return
    write_network()
    write_losses(FOLDER)
    write_recurrent(FOLDER)
    write_records()
    write_numpy_files()


if __name__ == "__main__":
    main()
