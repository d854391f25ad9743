"""Checks of models that have one node."""

import numpy as np
from harness import OnnxTest, make_model, node


def ints(*values, dtype="i8"):
    return np.array(values, dtype)


def floats(*values):
    return np.array(values, "f4")


class Setting:
    """An input that is a constant of the file."""

    def __init__(self, value, dtype="i8"):
        self.value = np.array(value, dtype)


def layer(op_type, *inputs, outputs=1, opset=21, **attributes):
    """A model of one node, and its feeds. None leaves an input out."""
    given = {f"x{index}": value for index, value in enumerate(inputs)}
    feeds = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    weights = {name: value.value for name, value in given.items() if isinstance(value, Setting)}
    reads = " ".join("-" if value is None else name for name, value in given.items())
    gives = " ".join(f"y{index}" for index in range(outputs))
    nodes = [node(op_type, reads, gives, **attributes)]
    return make_model(nodes, feeds, weights, gives, opset=opset), feeds


class LayerTest(OnnxTest):
    def check(self, op_type, *inputs, claimed=True, expected=None, tolerance=1e-5, **attributes):
        with self.subTest(op_type, **attributes):
            model, feeds = layer(op_type, *inputs, **attributes)
            self.assert_matches(model, feeds, tolerance, claimed, expected)

    def refuses(self, phrase, op_type, *inputs, **attributes):
        with self.subTest(phrase):
            self.assert_refused(*layer(op_type, *inputs, **attributes), phrase)
