"""Converts a model to ONNX, node for node, so that a peer runs the same graph."""

from pathlib import Path
from typing import Any

import numpy as np
from model_graph import Attrs, Node, read_graph
from onnx import TensorProto, helper, numpy_helper

SCALAR_OPS = {"_minus_scalar": "Sub", "_mul_scalar": "Mul", "_div_scalar": "Div"}


def window(attrs: Attrs) -> Attrs:
    return {
        "kernel_shape": attrs["kernel"],
        "strides": attrs.get("stride", (1, 1)),
        "pads": attrs.get("pad", (0, 0)) * 2,
    }


def pooling(attrs: Attrs) -> tuple[str, Attrs]:
    kind = {"max": "MaxPool", "avg": "AveragePool"}[attrs["pool_type"]]
    if attrs.get("global_pool"):
        return "Global" + kind, {}
    extra = (
        {"count_include_pad": int(attrs.get("count_include_pad", True))}
        if kind == "AveragePool"
        else {}
    )
    return kind, window(attrs) | extra | {
        "ceil_mode": int(attrs.get("pooling_convention") == "full")
    }


class Converter:
    """Where ONNX has no one operator for a node, it writes what PyTorch's exporter would, since
    that is what the peers know how to fuse."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[Any] = []

    def emit(self, op: str, inputs: list[str], name: str, **attrs: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], **attrs))
        return name

    def constant(self, value: Any, dtype: str = "f4") -> str:
        name = f"constant{len(self.weights)}"
        self.weights[name] = np.array(value, dtype, order="C")
        return name

    def gelu(self, x: str, name: str) -> str:
        scaled = self.emit("Div", [x, self.constant(np.sqrt(2))], name + "_scaled")
        erf = self.emit("Erf", [scaled], name + "_erf")
        gate = self.emit("Add", [erf, self.constant(1)], name + "_gate")
        gated = self.emit("Mul", [x, gate], name + "_gated")
        return self.emit("Mul", [gated, self.constant(0.5)], name)

    def convert(self, node: Node, inputs: list[str]) -> str:
        name, attrs, x = node.name, node.attrs, inputs[0]
        match node.op:
            case "Dropout":
                return x
            case "Convolution":
                settings = window(attrs) | {"dilations": attrs.get("dilate", (1, 1))}
                return self.emit("Conv", inputs, name, group=attrs.get("num_group", 1), **settings)
            case "BatchNorm" if not attrs.get("fix_gamma", True):
                return self.emit("BatchNormalization", inputs, name, epsilon=attrs.get("eps", 1e-3))
            case "LayerNorm" if attrs.get("axis", -1) == -1:
                return self.emit("LayerNormalization", inputs, name, epsilon=attrs.get("eps", 1e-5))
            case "Activation" if attrs["act_type"] == "relu":
                return self.emit("Relu", inputs, name)
            case "LeakyReLU" if attrs.get("act_type") == "gelu":
                return self.gelu(x, name)
            case "LeakyReLU" if attrs.get("act_type") == "prelu":
                slopes = self.weights[inputs[1]].reshape(-1, *[1] * (len(node.shape) - 2))
                return self.emit("PRelu", [x, self.constant(slopes)], name)
            case "clip":
                bounds = [self.constant(attrs[key]) for key in ("a_min", "a_max")]
                return self.emit("Clip", inputs + bounds, name)
            case "softmax":
                return self.emit("Softmax", inputs, name, axis=attrs.get("axis", -1))
            case "Pooling":
                kind, settings = pooling(attrs)
                return self.emit(kind, inputs, name, **settings)
            case "FullyConnected" if attrs.get("flatten", True):
                rows = self.emit("Flatten", [x], name + "_rows")
                return self.emit("Gemm", [rows, *inputs[1:]], name, transB=1)
            case "FullyConnected":
                weight = self.constant(self.weights[inputs[1]].T)
                product = self.emit("MatMul", [x, weight], name + "_product")
                return self.emit("Add", [product, inputs[2]], name) if inputs[2:] else product
            case "batch_dot" if not attrs.get("transpose_a"):
                right = inputs[1]
                if attrs.get("transpose_b"):
                    right = self.emit("Transpose", [right], name + "_right", perm=(0, 2, 1))
                return self.emit("MatMul", [x, right], name)
            case "Concat":
                return self.emit("Concat", inputs, name, axis=attrs.get("dim", 1))
            case "elemwise_add" | "broadcast_add":
                return self.emit("Add", inputs, name)
            case op if op in SCALAR_OPS:
                return self.emit(SCALAR_OPS[op], [x, self.constant(attrs["scalar"])], name)
            case "Flatten":
                return self.emit("Flatten", inputs, name)
            case "Reshape":
                return self.emit("Reshape", [x, self.constant(node.shape, "i8")], name)
            case "transpose":
                return self.emit("Transpose", inputs, name, perm=attrs["axes"])
            case "slice_axis" if attrs["end"] is not None:
                bounds = [self.constant([attrs[key]], "i8") for key in ("begin", "end", "axis")]
                return self.emit("Slice", inputs + bounds, name)
        raise ValueError(f"node {name}: there is no ONNX form here for {node.op} with {attrs}")


def to_onnx(folder: Path) -> bytes:
    graph = read_graph(folder)
    converter = Converter(graph.weights)
    values: dict[str, str] = {}
    shapes = {"data": np.load(folder / "data.npy").shape}
    for node in graph.nodes:
        values[node.name] = converter.convert(node, [values.get(x, x) for x in node.inputs])
        shapes[values[node.name]] = node.shape
    data, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name])
        for name in ["data", *(values[output] for output in graph.outputs)]
    )
    used = {name for node in converter.nodes for name in node.input}
    weights = [
        numpy_helper.from_array(w, name) for name, w in graph.weights.items() if name in used
    ]
    model = helper.make_graph(converter.nodes, "model", [data], outputs, weights)
    opsets = [helper.make_opsetid("", 17)]
    return bytes(helper.make_model(model, opset_imports=opsets, ir_version=8).SerializeToString())
