"""Writes tests/fixtures/mxnet/files with real MXNet: tools/python tests/oracle/file_fixtures.py"""

import io
import zipfile
from pathlib import Path

import mxnet as mx
import numpy as np

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/mxnet/files"
TABLE = np.array([[0, 1, 2], [0, 0, 0], [3, 0, 0]], "f4")


def write_array_lists() -> None:
    table = mx.nd.array(TABLE)
    arrays = {kind: table.tostype(kind) for kind in ("row_sparse", "csr")}
    arrays |= {f"no_{kind}": mx.nd.sparse.zeros(kind, (3, 3)) for kind in ("row_sparse", "csr")}
    arrays |= {dtype: table.astype(dtype) for dtype in ("float16", "float64", "int8", "int64")}
    mx.nd.waitall()  # Otherwise it may save a sparse array's shape from before the conversion.
    mx.nd.save(str(FOLDER / "tables.params"), arrays)
    with mx.np_shape():
        arrays = {"scalar": mx.nd.array(np.float32(7)), "empty": mx.nd.zeros((0, 2))}
        mx.nd.save(str(FOLDER / "numpy_mode.params"), arrays)


def write_archive() -> None:
    """By the layout of MXNet 2.0, which has no wheel to ask."""
    members = {f"arg:{code}": TABLE.astype(code) for code in ("<i2", ">u2", "<u4", ">u8")}
    for kind in ("row_sparse", "csr"):
        array = mx.nd.array(TABLE).tostype(kind)
        parts = ["data", "indices"] + ["indptr"] * (kind == "csr")
        members |= {f"{kind}/{part}": getattr(array, part).asnumpy() for part in parts}
        members |= {f"{kind}/shape": np.array(TABLE.shape), f"{kind}/format": np.bytes_(kind)}
    with zipfile.ZipFile(FOLDER / "tables.npz", "w") as archive:
        for name, array in members.items():
            np.save(buffer := io.BytesIO(), array)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), buffer.getvalue())


def write_cells() -> None:
    """Unrolled cells, whose first states have a batch extent of 0: 6 words, in 2 sentences."""
    words = mx.sym.reshape(mx.sym.var("data"), (-3, 0, 0))
    _, states = mx.rnn.LSTMCell(4, prefix="words_").unroll(2, words)
    sentences = mx.sym.reshape(states[0], (-1, 3, 4))
    graph, _ = mx.rnn.GRUCell(5, prefix="sentences_").unroll(3, sentences, merge_outputs=True)
    graph.save(str(FOLDER / "cells-symbol.json"))
    executor = graph.simple_bind(mx.cpu(), data=(2, 3, 2, 3))
    mx.random.seed(1)
    for array in executor.arg_arrays:
        mx.nd.random.normal(out=array)
    arrays = executor.arg_dict | {"expected": executor.forward()[0]}
    mx.nd.save(str(FOLDER / "cells-0000.params"), arrays)


def write_float16() -> None:
    """Gluon leaves BatchNorm in float32."""
    mx.random.seed(1)
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(2, in_units=3), mx.gluon.nn.BatchNorm(in_channels=2))
    net.initialize()
    net.cast("float16")
    net.save_parameters(str(FOLDER / "float16.params"))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_array_lists()
    write_archive()
    write_cells()
    write_float16()
