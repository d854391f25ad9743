"""Small models that MXNet quantizes, and its answers for them.

tools/python tests/oracle/quantized_models.py writes them to tests/fixtures/mxnet/quantized.
"""

import json
import os
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if "avx_vnni" in Path("/proc/cpuinfo").read_text():
    os.environ.setdefault("DNNL_MAX_CPU_ISA", "AVX2_VNNI")  # Its quantized LSTM fails on AVX-512.
os.environ["MXNET_SUBGRAPH_VERBOSE"] = "0"

import mxnet as mx
import numpy as np
from mxnet.contrib import quantization

FOLDER = Path(__file__).resolve().parents[1] / "fixtures/mxnet/quantized"
F = mx.sym


def conv(x: Any, filters: int, size: int = 3, **attrs: object) -> Any:
    window = {"kernel": (size, size), "pad": (size // 2, size // 2)}
    return F.Convolution(x, num_filter=filters, **window, **attrs)


def norm(x: Any) -> Any:
    return F.BatchNorm(x, fix_gamma=False)


def relu(x: Any) -> Any:
    return F.Activation(x, act_type="relu")


def residual(x: Any) -> Any:
    """Its sums have each pair of an addend's type and a result's."""
    stem = F.Pooling(relu(norm(conv(x, 8, no_bias=True))), kernel=(2, 2), stride=(2, 2))
    y = relu(norm(conv(stem, 8, num_group=8)) + stem)
    y = conv(y, 8, 1) + y
    y = conv(y, 8, 1, no_bias=True) + y
    y = relu(conv(y, 8, 1) + y)
    pooled = F.Pooling(y, kernel=(1, 1), pool_type="avg", global_pool=True)
    hidden = relu(F.FullyConnected(F.Flatten(pooled), num_hidden=12))
    return F.FullyConnected(hidden, num_hidden=5, no_bias=True)


def branching(x: Any) -> Any:
    left = F.clip(norm(conv(x, 4, stride=(2, 2))), 0, 6)
    right = F.LeakyReLU(conv(x, 4, stride=(2, 2)), slope=0.25)
    window = {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"}
    pooled = F.Pooling(F.concat(left, right), pool_type="avg", **window)
    both = F.concat(relu(conv(pooled, 4, 1)), relu(conv(pooled, 4, 1)))
    return relu(norm(relu(norm(pooled)) + pooled) + both) + norm(both)


def dense(x: Any) -> Any:
    """Each function that MXNet fuses into a dense layer."""
    functions = [F.square, F.abs, F.exp, lambda y: F.clip(y, 0, 1)]
    functions += [lambda y: F.LeakyReLU(y, act_type="gelu")]
    functions += [lambda y, a=a: F.Activation(y, act_type=a) for a in ("tanh", "sigmoid")]
    for function in functions:
        x = function(F.FullyConnected(x, num_hidden=6, flatten=False))
    return x


def plain(x: Any) -> Any:
    features = F.Pooling(conv(x, 4), kernel=(2, 2), stride=(2, 2))
    return F.FullyConnected(F.FullyConnected(F.Flatten(features), num_hidden=6), num_hidden=4)


def merging(x: Any) -> Any:
    normalized = norm(x)
    return F.Pooling(F.concat(relu(normalized), normalized + x), kernel=(2, 2), pool_type="avg")


def gated(ids: Any) -> Any:
    x = F.Embedding(ids, input_dim=10, output_dim=6)
    y, gate = (F.FullyConnected(x, num_hidden=6, flatten=False) for _ in range(2))
    return F.FullyConnected(F.elemwise_mul(y, gate), num_hidden=4)


def attending(x: Any) -> Any:
    projected = F.FullyConnected(x, num_hidden=24, flatten=False)
    weights = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(projected, heads=2))
    mixed = F.contrib.interleaved_matmul_selfatt_valatt(projected, weights, heads=2)
    return F.FullyConnected(mixed, num_hidden=4, flatten=False)


def recurrent(x: Any) -> Any:
    state, memory = (F.var(name, shape=(2, 3, 4)) for name in ("state", "memory"))
    sizes = {"state_size": 4, "num_layers": 1, "bidirectional": True}
    return F.RNN(x, F.var("cell"), state, memory, mode="lstm", **sizes)


@dataclass(frozen=True)
class Model:
    network: Callable[[Any], Any]
    shape: tuple[int, ...]
    options: dict[str, str] = field(default_factory=dict)  # Of quantize_model.
    fused: bool = True  # Whether the MKLDNN backend takes part, as in quantize_net.
    lowest: float = -1  # Of the inputs.


IMAGES = (2, 3, 8, 8)
UNCALIBRATED = {"calib_mode": "none"}
BY_CHANNEL = {"quantize_granularity": "channel-wise"}
MODELS = {
    "residual": Model(residual, IMAGES),
    "residual_uncalibrated": Model(residual, IMAGES, UNCALIBRATED),
    "branching": Model(branching, IMAGES, {"quantize_mode": "full"}),
    "dense": Model(dense, (4, 3, 5)),
    "dense_by_channel": Model(dense, (4, 3, 5), BY_CHANNEL),
    "unfused": Model(plain, IMAGES, {"quantized_dtype": "uint8"}, fused=False, lowest=0),
    "unfused_merging": Model(merging, (2, 3, 4, 4), {"quantize_mode": "full"}, fused=False),
    "gated": Model(gated, (3, 4), {"quantize_mode": "full"}),
    "gated_uncalibrated": Model(gated, (3, 4), {"quantize_mode": "full", **UNCALIBRATED}),
    "attending": Model(attending, (4, 3, 8)),
    "recurrent": Model(recurrent, (5, 3, 6), {"quantize_mode": "full"}, fused=False),
}


def seeded_arrays(graph: Any, shape: tuple[int, ...], seed: int) -> tuple[dict[str, Any], ...]:
    """The weights and the states."""
    random = np.random.default_rng(seed)

    def draw(name: str, extents: tuple[int, ...]) -> Any:
        spread = np.sqrt(1.5 / np.prod(extents[1:])) if len(extents) > 1 else 0.2
        return mx.nd.array(random.normal(name.endswith(("gamma", "var")), spread, extents))

    weights, _, states = graph.infer_shape(data=shape)
    lists = ((graph.list_arguments(), weights), (graph.list_auxiliary_states(), states))
    return tuple(
        {n: draw(n, s) for n, s in zip(*each, strict=True) if n != "data"} for each in lists
    )


def sample(model: Model, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    if model.network is gated:
        return random.integers(10, size=model.shape).astype("f4")
    return random.uniform(model.lowest, 1, model.shape).astype("f4")


def quantize(model: Model, prefix: Path, seed: int = 0) -> None:
    with mx.name.NameManager():
        graph = model.network(F.var("data"))
    weights, states = seeded_arrays(graph, model.shape, seed)
    if model.fused:
        graph = graph.get_backend_symbol("MKLDNN_QUANTIZE")
    samples = mx.io.NDArrayIter(sample(model, seed), batch_size=model.shape[0])
    options = {"calib_mode": "naive", "quantized_dtype": "auto"} | model.options
    with warnings.catch_warnings(action="ignore"):
        graph, weights, states = quantization.quantize_model(
            graph, weights, states, label_names=(), calib_data=samples, **options
        )
    if model.fused:
        graph = graph.get_backend_symbol("MKLDNN_QUANTIZE")
    mx.model.save_checkpoint(str(prefix), 0, graph, weights, states)


def answer(prefix: Path, data: np.ndarray) -> np.ndarray:
    graph, weights, states = mx.model.load_checkpoint(str(prefix), 0)
    executor = graph.bind(mx.cpu(), weights | {"data": mx.nd.array(data)}, aux_states=states)
    return np.asarray(executor.forward()[0].asnumpy())


def sums_are_exact() -> bool:
    """Without VNNI, oneDNN saturates each pair of products at 16 bits."""
    codes = (mx.nd.full((4, 64), 255, dtype="uint8"), mx.nd.full((4, 64), 127, dtype="int8"))
    bounds = [mx.nd.ones(1)] * 4
    sums = mx.nd.contrib.quantized_fully_connected(*codes, *bounds, num_hidden=4, no_bias=True)[0]
    return bool((sums.asnumpy() == 255 * 127 * 64).all())


def write_fixtures() -> None:
    assert sums_are_exact(), "MXNet needs a processor with VNNI to give the right answers"
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        quantize(MODELS[name], FOLDER / name)
        data = sample(MODELS[name], 1)
        results = {"data": data, "output": answer(FOLDER / name, data)}
        mx.nd.save(
            f"{FOLDER / name}-results.params", {k: mx.nd.array(v) for k, v in results.items()}
        )
        symbol = Path(f"{FOLDER / name}-symbol.json")
        text = json.dumps(json.loads(symbol.read_text()), separators=(",", ":"))
        symbol.write_text(re.sub(r'(?=\{"op":"_)', "\n", text) + "\n")


if __name__ == "__main__":
    write_fixtures()
