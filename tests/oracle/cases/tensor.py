"""Elementwise operators, reductions, movement and products."""

import itertools
import math
from dataclasses import replace

from cases import INTEGERS, SPECIAL, Case, listed, positive, x


def elementwise() -> list[Case]:
    unary = "relu sigmoid tanh softsign exp log sqrt rsqrt reciprocal square abs negative sign erf"
    cases = [Case(op, [SPECIAL]) for op in [*unary.split(), "sin", "cos", "floor", "ceil"]]
    cases += [Case(op, [INTEGERS]) for op in ("relu", "abs", "negative", "square")]
    for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
        cases.append(Case("Activation", [SPECIAL], {"act_type": kind}))
    for kind in ("leaky", "elu", "selu", "gelu"):
        cases.append(Case("LeakyReLU", [x(2, 5)], {"act_type": kind, "slope": 0.3}))
    cases += [
        Case("LeakyReLU", [x(2, 3, 2), x(3)], {"act_type": "prelu"}),
        Case("LeakyReLU", [x(2, 3), x(1)], {"act_type": "prelu"}),
        Case("LeakyReLU", [x(4), x(4)], {"act_type": "prelu"}),
        Case("clip", [SPECIAL], {"a_min": -1, "a_max": 2}),
        Case("add_n", [x(2, 3)] * 3, {"num_args": 3}),
        Case("where", [listed(1, 0, -2, 0), x(4), positive(4)], fixed=(0,)),
        Case("where", [listed(0, 1), x(2, 3), positive(2, 3)], fixed=(0,)),
        Case("_maximum", [listed(math.nan, 1, 2), listed(1, math.nan, 3)]),
        Case("_minimum", [listed(math.nan, 1, 2), listed(1, math.nan, 3)]),
        Case("elemwise_div", [INTEGERS, listed(2, -1, 5, 2, -5, dtype="int32")]),
        Case("_mul_scalar", [INTEGERS], {"scalar": 3}),
    ]
    for dtype in ("int32", "float64", "float16", "int8"):
        cases.append(
            Case("Cast", [listed(-2.7, 0.1, 3.5, 100.03)], {"dtype": dtype}, gradient_order=0)
        )
    comparisons = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
    for name in ["add", "sub", "mul", "div", "power", "maximum", "minimum", *comparisons]:
        cases.append(Case(f"broadcast_{name}", [positive(2, 1, 3), positive(2, 1)]))
        op = f"elemwise_{name}" if len(name) == 3 else f"_{name}"
        cases.append(Case(op, [positive(2, 2), positive(2, 2)]))
    scalar = "plus minus rminus mul div rdiv power rpower maximum minimum"
    for name in scalar.split() + comparisons:
        cases.append(Case(f"_{name}_scalar", [listed(0.5, 1.5, 3)], {"scalar": 1.5}))
    poles = "log sqrt rsqrt reciprocal broadcast_power _power _power_scalar broadcast_div"
    positive_only = {*poles.split(), "elemwise_div", "_rdiv_scalar"}
    return [replace(c, domain=(0.5, 2.5)) if c.op in positive_only else c for c in cases]


def reductions() -> list[Case]:
    settings: list[dict[str, object]] = [
        {},
        {"axis": 1},
        {"axis": (0, -1), "keepdims": True},
        {"axis": 1, "exclude": True},
    ]
    ops = ("sum", "mean", "prod", "max", "min")
    cases = [Case(op, [x(2, 3, 2)], attrs) for op, attrs in itertools.product(ops, settings)]
    for op in ("argmax", "argmin"):
        cases.append(Case(op, [x(2, 3, 2)], {"axis": 1}))
        cases.append(Case(op, [listed(1, 3, 3, 1)], {"axis": -1, "keepdims": True}))
    return [*cases, Case("sum", [INTEGERS]), Case("max", [listed(1, math.nan, 3)])]


def movement() -> list[Case]:
    codes = [(4, 0, -1), (-2,), (-3, 0), (0, -3), (-4, 1, 2, -2), (0, -4, -1, 3, 0), (-1,)]
    return [
        *(Case("Reshape", [x(2, 3, 2)], {"shape": code}) for code in codes),
        Case("Reshape", [x(2, 3, 2)], {"shape": (-1, 0), "reverse": True}),
        Case("Reshape", [x(2, 3, 2)], {"target_shape": (0, 4)}),
        Case("Flatten", [x(2, 3, 2)]),
        Case("expand_dims", [x(2, 3)], {"axis": -1}),
        Case("squeeze", [x(1, 3, 1)]),
        Case("squeeze", [x(1, 3, 1)], {"axis": -1}),
        Case("BlockGrad", [x(3)], gradient_order=0),
        Case("transpose", [x(2, 3, 2)]),
        Case("transpose", [x(2, 3, 2)], {"axes": (1, 2, 0)}),
        Case("SwapAxis", [x(2, 3, 2)], {"dim1": 0, "dim2": 1}),
        Case("slice_axis", [x(2, 5)], {"axis": 1, "begin": -3, "end": None}),
        Case("slice_axis", [x(4, 2)], {"axis": 0, "begin": 1, "end": -1}),
        Case("broadcast_to", [x(2, 1)], {"shape": (0, 3)}),
        Case("Concat", [x(2, 1, 2), x(2, 2, 2)], {"num_args": 2}),
        Case("Concat", [x(2, 1), x(2, 2)], {"num_args": 2, "dim": -1}),
        Case("SliceChannel", [x(2, 4)], {"num_outputs": 2}),
        Case("SliceChannel", [x(3, 2)], {"num_outputs": 3, "axis": 0, "squeeze_axis": True}),
        Case("Crop", [x(1, 1, 4, 5), x(1, 2, 2, 3)], {"num_args": 2, "offset": (1, 2)}),
        Case("Crop", [x(1, 1, 5, 5)], {"num_args": 1, "h_w": (2, 3), "center_crop": True}),
        Case(
            "Embedding",
            [listed(0, 2.9, 7, -1), x(4, 2)],
            {"input_dim": 4, "output_dim": 2},
            fixed=(0,),
        ),
        Case("pick", [x(3, 4), listed(1, 7, 2.5)], fixed=(1,)),
        Case("pick", [x(3, 2), listed(2, 0)], {"axis": 0, "keepdims": True}, fixed=(1,)),
        Case("zeros_like", [x(3)]),
        Case("ones_like", [x(3)]),
        Case("_full", [], {"shape": (2,), "value": 1.5}),
        Case("_arange", [], {"start": 1, "stop": 3, "step": 0.75, "repeat": 2}),
    ]


def products() -> list[Case]:
    cases = [
        Case("FullyConnected", [x(2, 3, 2), x(3, 6), x(3)], {"num_hidden": 3}),
        Case("FullyConnected", [x(1, 6), x(3, 6)], {"num_hidden": 3, "no_bias": True}),
        Case("FullyConnected", [x(2, 3, 2), x(2, 2), x(2)], {"num_hidden": 2, "flatten": False}),
        Case("dot", [x(3), x(3)]),
        Case("dot", [x(2, 2, 3), x(3, 2)]),
    ]
    for a, b in itertools.product((False, True), repeat=2):
        left, right = (3, 2) if a else (2, 3), (4, 3) if b else (3, 4)
        attrs: dict[str, object] = {"transpose_a": a, "transpose_b": b}
        cases.append(Case("dot", [x(*left), x(*right)], attrs))
        cases.append(Case("batch_dot", [x(2, 1, *left), x(2, 1, *right)], attrs))
    return cases


def cases() -> list[Case]:
    return elementwise() + reductions() + movement() + products()
