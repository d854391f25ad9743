"""Reductions, ordering and products."""

import itertools
import math

from cases import (
    BOOLEANS,
    INTEGERS,
    Case,
    Input,
    call,
    forward_only,
    indices,
    listed,
    without_mxnets_gradient,
    x,
)


def basics() -> list[Case]:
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


def sums() -> list[Case]:
    data, gaps = x(2, 3, 2), indices((2, 3), 1, math.nan, 3, math.nan, 0.5, -2)
    cases = []
    for op in ("sum", "mean", "prod", "max", "min", "nansum", "nanprod"):
        cases.append(call(op, x(2, 1, 3, 2), axis=(-1, 0)))
    for op in ("nansum", "nanprod"):
        cases += [call(op, gaps, axis=1), call(op, gaps, axis=0, exclude=True, keepdims=True)]
    for op in ["_np_sum", "_npi_mean", "_np_prod", "_np_max", "_np_min"]:
        cases += [call(op, data), call(op, data, axis=(0, 2), keepdims=True), call(op, INTEGERS)]
    for op in ("_np_any", "_np_all"):
        cases += [call(op, indices((2, 2), 0, 0.5, 0, 0), axis=1), call(op, BOOLEANS)]
    for order in (1, 2):
        cases += [call("norm", data, ord=order), call("norm", data, ord=order, axis=-1)]
    cases += without_mxnets_gradient(
        call("_npi_var", data, axis=1, ddof=1),
        call("_npi_std", data, keepdims=True),
        call("_npi_std", data, axis=(0, 2)),
        call("_np_sum", data, axis=()),
    )
    cases += forward_only(
        call("_np_sum", BOOLEANS),
        call("_npi_mean", BOOLEANS),
        call("_np_sum", listed(100, 100, dtype="int8")),
        call("_np_sum", INTEGERS, dtype="float64"),
        call("_np_sum", x(2, 0), axis=1),
        call("_np_cumsum", BOOLEANS),
        call("_np_cumsum", INTEGERS, dtype="float32"),
        call("mean", Input((3, 2), dtype="float16"), axis=1),
    )
    return [
        *cases,
        call("norm", data, axis=(0, 1), keepdims=True),
        call("moments", data, axes=(0, 2)),
        call("moments", data, axes=(1,), keepdims=True),
        call("_np_cumsum", data, axis=1),
        call("cumsum", x(2, 3)),
        call("_npi_norm", data, axis=(1,), flag=1),
        call("_npi_norm", data, axis=(0, 2), flag=1, keepdims=True),
        call("_npi_norm", data, axis=(2,), ord=1, flag=-1),
        *without_mxnets_gradient(call("_npi_norm", x(2, 3), flag=-2)),
    ]


def ordering() -> list[Case]:
    data, ties = x(2, 5, 3), listed(1, 2, 1, 2, 0)
    cases = [call("topk", data, axis=axis, k=2, ret_typ="value") for axis in (0, 1, -1)]
    cases += [
        call("topk", data, axis=1, k=3, ret_typ="both", is_ascend=True, dtype="int32"),
        call("sort", x(2, 5), axis=-1),
        call("sort", x(3, 2), axis=0, is_ascend=False),
    ]
    cases += without_mxnets_gradient(
        call("sort", x(2, 3), axis=None), call("topk", x(2, 3), axis=None, k=2, ret_typ="value")
    )
    return cases + forward_only(
        call("topk", data),
        call("topk", data, axis=1, k=2, ret_typ="mask"),
        call("topk", ties, k=0, dtype="int64"),
        call("topk", listed(-math.inf, 3, math.inf, -0.5), k=3, ret_typ="both"),
        call("sort", INTEGERS, is_ascend=False),
        call("argsort", ties),
        call("argsort", ties, is_ascend=False, dtype="int64"),
        call("argsort", x(2, 3), axis=None),
        call("argmax", listed(1, math.nan, 3), axis=0),
        call("argmin", listed(1, math.nan, -3), axis=0),
        call("argmax", INTEGERS, axis=0),
        call("argmax", x(2, 3), keepdims=True),
        call("argmax_channel", x(2, 3, 2)),
        call("_npi_argmax", data),
        call("_npi_argmin", data, axis=1),
    )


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


def equations() -> list[Case]:
    cases = []
    for a, b in itertools.product((False, True), repeat=2):
        left, right = (3, 2) if a else (2, 3), (4, 3) if b else (3, 4)
        flags = {"transpose_a": a, "transpose_b": b, "alpha": 0.5}
        cases.append(call("linalg_gemm2", x(2, *left), x(2, *right), **flags))
        cases.append(call("_linalg_gemm", x(*left), x(*right), x(2, 4), beta=-2, **flags))
    cases.append(call("_linalg_gemm2", x(2, 2, 2, 3), x(2, 3, 2, 1), axis=1))
    pairs = [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 2)), ((2, 2, 3), (3, 2))]
    for one, other in pairs:
        cases += [call(op, x(*one), x(*other)) for op in ("_np_dot", "_npi_matmul")]
    cases.append(call("_np_dot", x(2, 1, 2, 3), x(2, 3, 1)))
    # MXNet's gradient is wrong where an inner axis of the batch broadcasts.
    cases += without_mxnets_gradient(call("_npi_matmul", x(2, 1, 2, 3), x(2, 3, 1)))
    terms = {
        "bik,bjk->bij": [(2, 2, 3), (2, 4, 3)],
        "ibnd,jbnd->bnij": [(2, 2, 1, 3), (3, 2, 1, 3)],
        "...j,jk": [(2, 2, 3), (3, 2)],
        "ij,jk,kl->li": [(2, 3), (3, 2), (2, 4)],
        "ij,k->k": [(2, 3), (2,)],
        "i,j": [(2,), (3,)],
        "ba": [(2, 3)],
        "ii": [(3, 3)],
        "iij->ji": [(2, 2, 3)],
    }
    for subscripts, shapes in terms.items():
        operands = (x(*shape) for shape in shapes)
        cases.append(call("_npi_einsum", *operands, subscripts=subscripts, num_args=len(shapes)))
    summed = {"a_axes_summed": (0, 2), "b_axes_summed": (1, 0)}
    return [
        *cases,
        call("_np_dot", x(), x(2)),
        call("_npi_tensordot", x(2, 2, 3), x(3, 2, 2), **summed),
        call("_npi_tensordot_int_axes", x(2, 3), x(2), axes=0),
        call("_npi_tensordot_int_axes", x(2, 2, 3), x(2, 3), axes=2),
        *forward_only(call("_npi_matmul", x(2, 0), x(0, 3))),
    ]


def cases() -> list[Case]:
    return basics() + sums() + ordering() + products() + equations()
