"""Writes the small models of tests/fuzz/inputs/onnx, one for each part of the reader."""

from pathlib import Path

import numpy as np
from harness import make_graph, make_model, node, noise
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).resolve().parents[1] / "fuzz/inputs/onnx"
X = {"x": noise(2, 3)}


def loop():
    carried = {"step": np.array(0), "going": np.array(True), "state": X["x"]}
    grows = make_graph([node("Mul", "state x", "a")], {}, outputs="a")
    shrinks = make_graph([node("Tanh", "state", "b")], {}, outputs="b")
    nodes = [
        node("Less", "step one", "is_first"),
        node("If", "is_first", "next", then_branch=grows, else_branch=shrinks),
        node("Gather", "next step", "row", axis=1),
    ]
    step = make_graph(nodes, carried, {"one": 1}, "going next row")
    return make_model([node("Loop", "three - x", "y rows", body=step)], X, {"three": 3}, "y rows")


def shapes():
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=TensorProto.FLOAT),
        node("Resize", "x - real", "large", mode="linear"),
        node("SplitToSequence", "large", "parts"),
        node("SequenceAt", "parts one", "part"),
        node("NonZero", "part"),
    ]
    return make_model(nodes, X, {"one": 1}, shapes={"x": ["batch", 3]})


def function():
    sets = [helper.make_opsetid("", 21)]
    own = helper.make_function("local", "Own", ["x"], ["y"], [node("Elu", "x", alpha=2.0)], sets)
    return make_model([node("Own", "x", domain="local")], X, functions=[own])


def tensors():
    nodes = [node("DequantizeLinear", "codes scale", "w"), node("Sum", "x w sparse")]
    model = make_model(nodes, X, {"scale": np.float32(0.5)})
    model.graph.initializer.append(helper.make_tensor("codes", TensorProto.INT4, [3], [-8, 0, 7]))
    parts = numpy_helper.from_array(noise(2), "sparse"), numpy_helper.from_array(np.array([1, 4]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return model


def external():
    model = make_model([node("Add", "x w")], X, {"w": noise(3)})
    model.graph.initializer[0].data_location = TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="absent.bin")
    return model


if __name__ == "__main__":
    for make in (loop, shapes, function, tensors):
        (FOLDER / f"{make.__name__}.onnx").write_bytes(make().SerializeToString())
    (FOLDER / "bad-external.onnx").write_bytes(external().SerializeToString())
