"""Writes timm's ResNet as an MXNet model. It is not Gluon's, which strides before the 3x3 layer.

timm_resnet.py WEIGHTS.safetensors PREFIX
"""

import sys
from itertools import count
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from safetensors_file import read_floats

Weights = dict[str, np.ndarray]


def layer(x: Any, weights: Weights, conv: str, norm: str, stride: int = 1) -> Any:
    filters, _, side, _ = weights[f"{conv}.weight"].shape
    window = {"kernel": (side, side), "stride": (stride, stride), "pad": (side // 2, side // 2)}
    weight = mx.sym.var(f"{conv}.weight")
    x = mx.sym.Convolution(x, weight, num_filter=filters, no_bias=True, name=conv, **window)
    parts = (mx.sym.var(f"{norm}.{p}") for p in ("weight", "bias", "running_mean", "running_var"))
    return mx.sym.BatchNorm(x, *parts, eps=1e-5, fix_gamma=False, name=norm)


def relu(x: Any) -> Any:
    return mx.sym.Activation(x, "relu")


def unit(x: Any, weights: Weights, name: str, stride: int) -> Any:
    strides = (1, stride, 1) if f"{name}.conv3.weight" in weights else (stride, 1)
    y = x
    for number, step in enumerate(strides, 1):
        y = relu(y) if number > 1 else y
        y = layer(y, weights, f"{name}.conv{number}", f"{name}.bn{number}", step)
    if f"{name}.downsample.0.weight" in weights:
        x = layer(x, weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return relu(x + y)


def resnet(weights: Weights) -> Any:
    x = relu(layer(mx.sym.var("data"), weights, "conv1", "bn1", 2))
    x = mx.sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for stage in range(1, 5):
        for index in count():
            if f"layer{stage}.{index}.conv1.weight" not in weights:
                break
            x = unit(x, weights, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
    x = mx.sym.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg")
    head = mx.sym.var("fc.weight"), mx.sym.var("fc.bias")
    return mx.sym.FullyConnected(x, *head, num_hidden=len(weights["fc.bias"]), name="fc")


if __name__ == "__main__":
    arrays = dict(read_floats(Path(sys.argv[1])))
    symbol = resnet(arrays)
    names = symbol.list_arguments()[1:], symbol.list_auxiliary_states()
    parameters = ({name: mx.nd.array(arrays[name]) for name in kind} for kind in names)
    mx.model.save_checkpoint(sys.argv[2], 0, symbol, *parameters)
