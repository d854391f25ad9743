"""Times single operators on the default kernels and in MXNet, by turns: float32, one thread.

tools/python tools/benchmarks/against_mxnet.py [CASE ...]
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"

import mxnet as mx
import numpy as np
from mxnet import sym
from turns import ROOT, TOLERANCE, output_of, spread


def noise(*shape: int) -> np.ndarray:
    return np.random.uniform(-1, 1, shape).astype("f4")


def boxes(count: int, extent: float) -> np.ndarray:
    corners = np.abs(noise(count, 2)) * 0.6
    return np.hstack([corners, corners + 0.1 + np.abs(noise(count, 2)) * 0.3]) * extent


def cases() -> dict[str, tuple[Any, np.ndarray, dict[str, np.ndarray]]]:
    """Each is a graph, its input, and those of its weights that must not be noise."""
    x = sym.var("data")

    def recurrent(mode: str, size: int) -> Any:
        return sym.RNN(x, mode=mode, state_size=size, num_layers=2, name="rnn")

    def top(k: int, axis: int = -1) -> Any:
        return sym.topk(x, k=k, axis=axis, ret_typ="value")

    def convolution(filters: int, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Any:
        pad = tuple(extent // 2 for extent in kernel)
        return sym.Convolution(x, num_filter=filters, kernel=kernel, stride=stride, pad=pad)

    def pooling(kind: str, kernel: int, stride: int, pad: int) -> Any:
        return sym.Pooling(
            x, pool_type=kind, kernel=(kernel,) * 3, stride=(stride,) * 3, pad=(pad,) * 3
        )

    clip = noise(1, 64, 16, 56, 56)
    regions = {"rois": np.hstack([np.zeros((300, 1), "f4"), boxes(300, 50)])}
    features = noise(1, 256, 50, 50)
    rois = sym.var("rois", shape=(300, 5))
    return {
        "lstm-200-batch-1": (recurrent("lstm", 200), noise(60, 1, 200), {}),
        "lstm-650-batch-32": (recurrent("lstm", 650), noise(35, 32, 650), {}),
        "gru-256-batch-8": (recurrent("gru", 256), noise(50, 8, 256), {}),
        "resize": (
            sym.contrib.BilinearResize2D(x, height=480, width=480),
            noise(1, 21, 60, 60),
            {},
        ),
        "upsampling": (sym.UpSampling(x, scale=2, sample_type="nearest"), features, {}),
        "roi-align": (sym.contrib.ROIAlign(x, rois, (7, 7), 1, 2), features, regions),
        "roi-pooling": (sym.ROIPooling(x, rois, (7, 7), 1), features, regions),
        "nms": (
            sym.contrib.box_nms(x, coord_start=1, score_index=0, topk=2000),
            np.hstack([noise(20000, 1), boxes(20000, 1)]),
            {},
        ),
        "top-5-of-50000": (top(5), noise(32, 50000), {}),
        "top-5-of-1000": (top(5), noise(256, 1000), {}),
        "top-1000-of-20000": (top(1000), noise(8, 20000), {}),
        "top-3-channels": (top(3, axis=1), noise(1, 150, 64, 64), {}),
        "lrn-alexnet": (sym.LRN(x, nsize=5), noise(1, 96, 55, 55), {}),
        "lrn-googlenet": (sym.LRN(x, nsize=5), noise(8, 192, 56, 56), {}),
        "lrn-beta-0.6": (sym.LRN(x, nsize=3, beta=0.6), noise(1, 96, 55, 55), {}),
        "conv3d-stem": (convolution(64, (3, 7, 7), (1, 2, 2)), noise(1, 3, 16, 112, 112), {}),
        "conv3d-32": (convolution(32, (3, 3, 3), (1, 1, 1)), noise(1, 32, 32, 32, 32), {}),
        "conv3d-64": (convolution(64, (3, 3, 3), (1, 1, 1)), noise(1, 64, 8, 56, 56), {}),
        "conv3d-256": (convolution(256, (3, 3, 3), (1, 1, 1)), noise(1, 256, 4, 14, 14), {}),
        "max-pool3d-2": (pooling("max", 2, 2, 0), clip, {}),
        "max-pool3d-3": (pooling("max", 3, 2, 1), clip, {}),
        "avg-pool3d-2": (pooling("avg", 2, 2, 0), clip, {}),
        "avg-pool3d-3": (pooling("avg", 3, 1, 1), noise(1, 192, 8, 14, 14), {}),
    }


def time_peer(executor: Any, seconds: float) -> float:
    samples: list[float] = []
    while sum(samples) < seconds or len(samples) < 5:
        start = time.perf_counter()
        executor.forward()[0].wait_to_read()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1000


def compare(name: str, case: Any, folder: Path, args: argparse.Namespace) -> None:
    graph, data, given = case
    executor = graph.simple_bind(mx.cpu(), "null", data=data.shape)
    weights = {key: array for key, array in executor.arg_dict.items() if key != "data"}
    for key, array in weights.items():
        array[:] = given.get(key, noise(*array.shape) * 0.05)
    mx.model.save_checkpoint(str(folder / name), 0, graph, weights, {})
    np.save(folder / "data.npy", data)
    ours = [folder / name, "--input", f"data={folder / 'data.npy'}", "--threads", 1]

    output_of(args.parton, "run", *ours, "--output", folder / "ours.npy")
    expected = executor.forward(data=data)[0].asnumpy()
    error = np.abs(np.load(folder / "ours.npy") - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        sys.exit(f"{name}: the results differ by {error:.1e} of the largest")

    parton, peer = [], []
    for _ in range(args.rounds):
        timing = output_of(args.parton, "bench", *ours, "--json", "--seconds", args.seconds)
        parton.append(json.loads(timing)["median_ms"])
        peer.append(time_peer(executor, args.seconds))
    ratio = statistics.median(theirs / mine for mine, theirs in zip(parton, peer, strict=True))
    print(f"| `{name}` | {spread(parton)} | {spread(peer)} | {ratio:.2f} |", flush=True)


def main() -> None:
    np.random.seed(1)
    known = cases()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(known), help=", ".join(known))
    parser.add_argument("--parton", type=Path, default=ROOT / "build/tools/parton")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each turn")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(known):
        parser.error(f"unknown cases {sorted(unknown)}; there are {', '.join(known)}")
    print(f"MXNet {mx.__version__}; milliseconds, as median and range over rounds\n")
    print("| case | Parton | MXNet | speed ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            compare(name, known[name], Path(folder), args)


if __name__ == "__main__":
    main()
