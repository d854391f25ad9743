"""Operators that make, move and index elements."""

import itertools
from dataclasses import replace

from cases import (
    INTEGERS,
    Case,
    call,
    forward_only,
    indices,
    listed,
    lookup,
    without_mxnets_gradient,
    x,
)


def basics() -> list[Case]:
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


def shapes() -> list[Case]:
    data = x(2, 3, 2)
    codes = [(-2, -1), (-5, -4), (-2, -6, 1, -1, -2), (12,), (-4, 1)]
    cases = [call("_npx_reshape", data, newshape=code) for code in codes]
    return [
        *cases,
        call("_npx_reshape", x(1, 3), newshape=(-3, -4)),
        call("_npx_reshape", data, newshape=(-1, -2), reverse=True),
        call("_np_reshape", x(1, 1), newshape=()),
        call("_np_squeeze", x(1, 1)),
        call("_np_squeeze", x(1, 2, 1), axis=0),
        call("_np_copy", x(2)),
        call("reshape_like", x(6, 2), x(2, 3, 5), lhs_end=1, rhs_begin=0, rhs_end=-1),
        call("reshape_like", data, x(7, 6), lhs_begin=-2, rhs_begin=1),
        call("_np_transpose", data),
        call("_np_transpose", data, axes=(0, -1, 1)),
        call("_np_moveaxis", x(2, 3, 1, 2), source=(0, -1), destination=(2, 0)),
        call("reverse", data, axis=(0, 2)),
        call("flip", data, axis=1),
        call("_npi_flip", data, axis=None),
        call("_npi_flip", data, axis=2),
        call("depth_to_space", x(1, 8, 1, 2), block_size=2),
        call("space_to_depth", x(1, 2, 2, 4), block_size=2),
        call("broadcast_axis", x(1, 2, 1), axis=(0, 2), size=(2, 3)),
        call("broadcast_axes", x(2, 1), axis=1, size=3),
        call("broadcast_like", x(1, 2), x(3, 2)),
        call("broadcast_like", x(1, 2), x(1, 1, 3), lhs_axes=(0,), rhs_axes=(-1,)),
        call("_npi_broadcast_to", x(2, 1), shape=(2, -2, 3)),
        *(call("tile", x(2, 3), reps=reps) for reps in ((2,), (2, 1), (2, 1, 2))),
        call("tile", x(1, 2, 1, 2, 1), reps=(1, 1, 2, 1, 3)),
        *(call("repeat", x(2, 3), repeats=2, axis=axis) for axis in (None, 0, -1)),
        *forward_only(call("tile", INTEGERS, reps=2), call("_np_transpose", x(0, 2))),
    ]


def slices() -> list[Case]:
    data = x(3, 4)
    ranges: list[dict[str, object]] = [
        {"begin": (1,), "end": (None,)},
        {"begin": (None, -3), "end": (2, -1)},
        {"begin": (-9, 1), "end": (9, None), "step": (2, 2)},
        {"begin": (None, 9), "end": (None, 0), "step": (-1, -2)},
        {"begin": [None, 0], "end": [None, 1], "step": [None, 1]},
    ]
    middle = {"begin": (0, 3), "end": (2, 0), "step": (1, -2)}
    return [
        *(call("slice", data, **attrs) for attrs in ranges),
        call("crop", data, begin=(0, 1), end=(2, 3)),
        call("slice_like", data, x(2, 3)),
        call("slice_like", x(2, 3, 4), x(5, 2), axes=(1,)),
        call("slice_like", data, x(5, 1), axes=(-1,)),
        *without_mxnets_gradient(
            call("_slice_assign", data, x(2, 2), **middle),
            call("_slice_assign_scalar", data, scalar=7, **middle),
        ),
        *forward_only(call("_npi_slice", data, begin=(2,), end=(1,))),
    ]


def joins() -> list[Case]:
    cases = [call("stack", x(2, 3), x(2, 3), num_args=2, axis=axis) for axis in (0, 1, -1)]
    for op in ("_npi_vstack", "_npi_hstack", "_npi_dstack", "_npi_column_stack", "_npi_stack"):
        cases += [call(op, x(2), x(2), num_args=2), call(op, x(2, 3), x(2, 3), num_args=2)]
    return [
        *cases,
        call("_npi_concatenate", x(2, 1), x(2, 2), num_args=2, axis=-1),
        call("_npi_concatenate", x(2, 1), x(3), num_args=2, axis=None),
        call("_npi_concatenate", x(2, 0), x(2, 2), num_args=2, axis=1),
        call("_split_v2", x(7, 1), indices=(), sections=3, axis=0),
        call("_split_v2", x(2, 4), indices=(0, 1, 3), axis=-1),
        call("_split_v2", x(2, 2), indices=(), sections=2, squeeze_axis=True),
        call("_npi_hsplit", x(4), indices=(), sections=2),
        call("_npi_dsplit", x(1, 2, 3), indices=(0, 1), axis=2),
    ]


def numpy_moves() -> list[Case]:
    pads = [
        call("_npi_pad", x(2, 3), pad_width=((1, 0), (2, 1)), mode=mode)
        for mode in ("edge", "reflect", "symmetric")
    ]
    pads.append(call("_npi_pad", x(2, 2), pad_width=((0, 1), (1, 1)), constant_value=5))
    return [
        *without_mxnets_gradient(*pads),
        call("_np_roll", x(2, 3), shift=2),
        call("_np_roll", x(2, 3), shift=(1, -4), axis=(0, 1)),
        *(call("_npi_tril", x(2, 2, 3), k=k) for k in (-1, 0, 1)),
        call("_npi_tril", x(3)),
        *(call("diag", x(*shape), k=k) for shape in ((2,), (3, 4)) for k in (-1, 0, 2)),
        call("diag", x(2, 3, 2), axis1=2, axis2=0),
        call("_np_diag", x(2, 3), k=1),
        call("_np_diagonal", x(3, 2, 2), offset=-1),
    ]


def indexing() -> list[Case]:
    data = x(3, 4, 2)
    wild, tame = indices((2, 2), -1, 5.7, 1, 1), indices((3,), 2, 0, 2, dtype="int64")
    coordinates = indices((2, 3), 0, 2, 0, 3, 1, 3)
    distinct = indices((2, 2), 0, 2, 3, 1, dtype="int32")
    cases = [lookup("take", data, tame, axis=axis, mode="raise") for axis in (0, 1)]
    for axis, mode in itertools.product((0, -2), ("clip", "wrap")):
        cases.append(lookup("take", data, wild, axis=axis, mode=mode))
    cases += without_mxnets_gradient(
        lookup("batch_take", x(3, 4), listed(-1, 2, 9, dtype="int32")),
        lookup("_npi_take", data, indices((), 1), axis=1),
        lookup("gather_nd", x(3, 4), indices((2, 1), -1, -2)),
    )
    return [
        *cases,
        lookup("Embedding", tame, x(4, 2), input_dim=4, output_dim=2),
        lookup("pick", x(3, 4), listed(-1, 5, 2), mode="wrap"),
        lookup("pick", data, indices((3, 1, 2), 0, 1, 2, 3, 4, 0), axis=1, keepdims=True),
        lookup("gather_nd", data, coordinates),
        lookup("gather_nd", data, indices((1, 2, 1), 2, 0)),
        lookup("scatter_nd", x(2, 2), distinct, shape=(3, 4, 2)),
        lookup("_contrib_index_copy", x(4, 2), listed(3, 1, dtype="int32"), x(2, 2)),
        *forward_only(
            call("take", INTEGERS, listed(4, 0)),
            call("_identity_with_attr_like_rhs", x(2), x(2)),
            call("take", x(2, 3), x(0)),
            call("one_hot", wild, depth=3),
            call("one_hot", tame, depth=3, on_value=8, off_value=-1, dtype="int32"),
            call("_ravel_multi_index", coordinates, shape=(-1, 4)),
            call("_unravel_index", listed(5, 1, 11, dtype="int32"), shape=(2, 3, 2)),
            call("shape_array", data),
            call("size_array", data),
            call("_contrib_index_array", x(2, 3)),
            call("_contrib_index_array", data, axes=(-1, 0)),
        ),
    ]


def sequences() -> list[Case]:
    cases = []
    for op, axis in itertools.product(("SequenceMask", "SequenceLast", "SequenceReverse"), (0, 1)):
        if (op, axis) == ("SequenceReverse", 1):
            continue
        lengths = listed(1, 3, 2, dtype="int32" if axis else "float32")
        data = x(3, 4, 2) if axis else x(4, 3, 2)
        cases.append(lookup(op, data, lengths, use_sequence_length=True, axis=axis))
        # Without lengths, MXNet's gradient of the last step reads memory that it did not write.
        cases.append(replace(call(op, x(2, 3, 1), axis=axis), mxnet_gradient=op != "SequenceLast"))
    wild = listed(0, 1.5, 9)
    return [*cases, lookup("SequenceMask", x(2, 3), wild, use_sequence_length=True, value=-1)]


def creation() -> list[Case]:
    return forward_only(
        call("_npi_zeros", shape=(), dtype="int64"),
        call("_npi_ones", shape=(2, 0)),
        call("_ones", shape=2, dtype="float16"),
        call("_npi_full_like", x(2), fill_value=3),
        call("_npi_full_like", x(2), fill_value=3, dtype="int32"),
        call("_npi_arange", start=3, stop=0),
        call("_npi_arange", start=3, stop=-3, step=-2, dtype="int64"),
        call("_linspace", start=0, stop=1, num=4),
        call("_linspace", start=0, stop=5, num=3, endpoint=False, dtype="int32"),
        call("_linspace", start=2, stop=5, num=1),
        call("_eye", N=2),
        call("_eye", N=3, M=2, k=-1, dtype="int32"),
        call("_npi_eye", N=2, M=None, k=5),
        call("_contrib_arange_like", x(2, 3), start=1, step=0.5, repeat=2),
        call("_contrib_arange_like", x(2, 3), axis=-1),
    )


def cases() -> list[Case]:
    families = (basics, shapes, slices, joins, numpy_moves, indexing, sequences, creation)
    return [case for family in families for case in family()]
