"""Builds a model from PyTorch's functions, node for node, so that PyTorch runs the same graph."""

from collections.abc import Callable
from typing import Any

import torch
from model_graph import Attrs, Graph, Node
from torch.nn import functional

Function = Callable[..., Any]


def pooling(attrs: Attrs) -> Function:
    is_max = {"max": True, "avg": False}[attrs["pool_type"]]
    if attrs.get("global_pool"):
        whole = functional.adaptive_max_pool2d if is_max else functional.adaptive_avg_pool2d
        return lambda x: whole(x, 1)
    window = attrs["kernel"], attrs.get("stride", (1, 1)), attrs.get("pad", (0, 0))
    ceil_mode = attrs.get("pooling_convention") == "full"
    if is_max:
        return lambda x: functional.max_pool2d(x, *window, ceil_mode=ceil_mode)
    count_padding = attrs.get("count_include_pad", True)
    return lambda x: functional.avg_pool2d(x, *window, ceil_mode, count_padding)


def function_of(node: Node, training: bool) -> Function:
    attrs = node.attrs
    match node.op:
        case "Dropout" if not training:
            return lambda x: x
        case "Convolution":
            window = attrs.get("stride", 1), attrs.get("pad", 0), attrs.get("dilate", 1)
            groups = attrs.get("num_group", 1)
            return lambda x, w, b=None: functional.conv2d(x, w, b, *window, groups)
        case "BatchNorm" if not attrs.get("fix_gamma", True):
            settings = training, 1 - attrs.get("momentum", 0.9), attrs.get("eps", 1e-3)
            return lambda x, w, b, mean, var: functional.batch_norm(x, mean, var, w, b, *settings)
        case "LayerNorm" if attrs.get("axis", -1) == -1:
            eps = attrs.get("eps", 1e-5)
            return lambda x, w, b: functional.layer_norm(x, node.shape[-1:], w, b, eps)
        case "relu" | "Activation" if attrs.get("act_type", "relu") == "relu":
            return lambda x: functional.relu(x)
        case "LeakyReLU" if attrs.get("act_type") == "gelu":
            return lambda x: functional.gelu(x)
        case "LeakyReLU" if attrs.get("act_type") == "prelu":
            return lambda x, slopes: functional.prelu(x, slopes)
        case "clip":
            return lambda x: functional.hardtanh(x, float(attrs["a_min"]), float(attrs["a_max"]))
        case "softmax":
            return lambda x: functional.softmax(x, attrs.get("axis", -1))
        case "Pooling":
            return pooling(attrs)
        case "FullyConnected" if attrs.get("flatten", True):
            return lambda x, w, b=None: functional.linear(x.flatten(1) if x.ndim > 2 else x, w, b)
        case "FullyConnected":
            return lambda x, w, b=None: functional.linear(x, w, b)
        case "batch_dot" if not attrs.get("transpose_a"):
            return lambda a, b: torch.bmm(a, b.transpose(1, 2) if attrs.get("transpose_b") else b)
        case "Concat":
            return lambda *parts: torch.cat(parts, attrs.get("dim", 1))
        case "elemwise_add" | "broadcast_add":
            return lambda a, b: a + b
        case "_minus_scalar":
            return lambda x: x - attrs["scalar"]
        case "_mul_scalar":
            return lambda x: x * attrs["scalar"]
        case "_div_scalar":
            return lambda x: x / attrs["scalar"]
        case "Flatten":
            return lambda x: x.flatten(1)
        case "Reshape":
            return lambda x: x.reshape(node.shape)
        case "transpose":
            return lambda x: x.permute(attrs["axes"])
        case "slice_axis":
            return lambda x: x.narrow(attrs["axis"], attrs["begin"], node.shape[attrs["axis"]])
    raise ValueError(f"node {node.name}: there is no PyTorch form here for {node.op} with {attrs}")


class Model:
    def __init__(self, graph: Graph, training: bool) -> None:
        self.steps = [(node.name, function_of(node, training), node.inputs) for node in graph.nodes]
        self.outputs = graph.outputs
        statistics = {x for node in graph.nodes if node.op == "BatchNorm" for x in node.inputs[3:]}
        self.weights = {}
        for name, array in graph.weights.items():
            weight = torch.from_numpy(array).clone()
            if weight.ndim == 4:
                weight = weight.to(memory_format=torch.channels_last)
            self.weights[name] = weight.requires_grad_(training and name not in statistics)

    def __call__(self, data: Any) -> tuple[Any, ...]:
        values = self.weights | {"data": data}
        for name, function, inputs in self.steps:
            values[name] = function(*[values[x] for x in inputs])
        return tuple(values[name] for name in self.outputs)

    def as_module(self) -> Any:
        module = torch.nn.Module()
        module.forward = self.__call__
        return module.eval()
