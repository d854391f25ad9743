"""The operators of GluonCV and GluonNLP."""

import itertools
import math
import random
from dataclasses import replace

from cases import Case, Input, Shape, positive, x


def table(shape: Shape, *rows: tuple[float, ...]) -> Input:
    return Input(shape, values=tuple(itertools.chain(*rows)))


def drawn(low: float, high: float, *shape: int) -> Input:
    """Distinct values, for operators that sort or compare them."""
    count = math.prod(shape)
    order = random.Random(count).sample(range(count), count)
    return Input(shape, values=tuple(round(low + (high - low) * i / count, 3) for i in order))


def resizing() -> list[Case]:
    resize = "_contrib_BilinearResize2D"
    cases = [
        Case(resize, [x(1, 2, 3, 4)], {"height": height, "width": width, "align_corners": aligned})
        for height, width in ((5, 7), (2, 3), (1, 1), (3, 4))
        for aligned in (True, False)
    ]
    scales = {"scale_height": 1.5, "scale_width": 2}
    cases += [
        Case(resize, [x(2, 1, 3, 2)], scales),
        Case(resize, [x(1, 1, 3, 2)], scales | {"mode": "odd_scale"}),
        Case(resize, [x(1, 2, 1, 2), x(1, 1, 3, 3)], {"mode": "like"}),
    ]
    for mode in ("to_even_down", "to_even_up", "to_odd_down", "to_odd_up"):
        cases.append(Case(resize, [x(1, 1, 3, 4)], {"mode": mode}))
    for size in ((), (3,), (2, 4), (6, 1)):
        cases.append(Case("_contrib_AdaptiveAvgPooling2D", [x(1, 2, 5, 7)], {"output_size": size}))
    return cases


def suppression() -> list[Case]:
    detections = table(
        (2, 5, 6),
        (0, 0.5, 1, 1, 3, 3),
        (1, 0.4, 1, 1.5, 3, 3.25),
        (0, 0.75, 1.25, 1, 3, 3),
        (2, 0.5, 5, 5, 7, 8),
        (-1, 0.9, 5, 5, 7, 7.5),
        (1, 0.01, 0, 0, 1, 1),
        (1, math.nan, 2, 2, 4, 4),
        (0, 0.25, -1, 2, 4, 4),
        (1, 0.625, 4, 4, 2, 2),
        (0, -0.5, 2, 2, 4, 4),
    )
    variants: list[dict[str, object]] = [
        {},
        {"id_index": 0},
        {"id_index": 0, "force_suppress": True, "background_id": 2, "valid_thresh": 0.1},
        {"topk": 2, "overlap_thresh": 0.9},
        {"topk": 0},
        {"valid_thresh": 1},
        {"in_format": "center", "out_format": "center", "score_index": 0, "coord_start": 1},
    ]
    cases = [Case("_contrib_box_nms", [detections], attrs) for attrs in variants]
    for key in ("in_format", "out_format"):  # MXNet's gradient leaves out the conversion.
        cases.append(Case("_contrib_box_nms", [detections], {key: "center"}, gradient_order=0))
    return cases


def boxes() -> list[Case]:
    corners = ((0.1, 0.1, 0.5, 0.6), (0.2, 0.15, 0.55, 0.6), (0.5, 0.4, 1.1, 0.9), (0, 0, 0.5, 0.5))
    anchors = table((1, 4, 4), *corners)
    cases = [
        Case(
            "_contrib_box_encode",
            [
                table((1, 4), (1, -1, 0, 1)),
                table((1, 4), (1, 0, 0, 0)),
                anchors,
                table((1, 2, 4), *corners[1:3]),
                x(4),
                positive(4),
            ],
        )
    ]
    for form in ("corner", "center"):
        stds = {"std0": 0.1, "std1": 0.2, "std2": 0.3, "std3": 0.4, "format": form}
        cases += [
            Case("_contrib_box_iou", [anchors, table((2, 4), *corners[1:3])], {"format": form}),
            Case("_contrib_box_decode", [x(2, 4, 4), anchors], stds),
        ]
    cases.append(Case("_contrib_box_decode", [x(1, 4, 4), anchors], {"clip": 0.5}))
    shapes = {"sizes": (0.5, 0.9), "ratios": (2, 0.5, 3)}
    spacing = {"steps": (0.3, 0.2), "offsets": (0.25, 0.75), "clip": True}
    cases += [
        Case("_contrib_MultiBoxPrior", [x(2, 1, 1, 2)], a) for a in ({}, shapes, shapes | spacing)
    ]
    variants: list[dict[str, object]] = [
        {},
        {"force_suppress": True, "nms_threshold": 0.2, "clip": False, "threshold": 0.4},
        {"nms_topk": 2, "variances": (0.05, 0.1, 0.15, 0.2)},
        {"nms_threshold": -1},
    ]
    inputs = [drawn(0, 1, 2, 3, 4), x(2, 16), anchors]
    cases += [Case("_contrib_MultiBoxDetection", inputs, attrs) for attrs in variants]

    rpn = {"scales": (1, 2), "ratios": (0.5, 2), "feature_stride": 8, "rpn_min_size": 2}
    rpn |= {"rpn_pre_nms_top_n": 12, "rpn_post_nms_top_n": 5, "threshold": 0.3}
    for op, batch in (("_contrib_Proposal", 1), ("_contrib_MultiProposal", 2)):
        sizes = table((batch, 3), *((16, 24, 1), (16, 17, 0.5))[:batch])
        inputs = [drawn(0, 1, batch, 8, 2, 3), drawn(-0.4, 0.4, batch, 16, 2, 3), sizes]
        cases += [
            Case(op, inputs, rpn | {"output_score": True}),
            Case(op, inputs, rpn | {"iou_loss": True, "rpn_pre_nms_top_n": 3}),
        ]
    return [replace(case, gradient_order=0) for case in cases]


def regions() -> list[Case]:
    rois = table(
        (5, 5),
        (0, 0, 0, 9, 7),
        (1, 2.25, 1.5, 6.75, 4.25),
        (1, -6, -5, 3, 30),
        (0, 4, 4, 4.25, 4.5),
        (-1, 0, 0, 4, 4),
    )
    size = {"pooled_size": (2, 2), "spatial_scale": 0.5}
    variants: list[dict[str, object]] = [
        {},
        {"sample_ratio": 2, "pooled_size": (1, 3)},
        {"sample_ratio": 3, "aligned": True},
    ]
    calls = [("_contrib_ROIAlign", 2, size | attrs) for attrs in variants]
    calls += [
        ("_contrib_ROIAlign", 8, size | {"position_sensitive": True}),
        ("ROIPooling", 2, size),
        ("ROIPooling", 1, size | {"pooled_size": (3, 1), "spatial_scale": 1}),
    ]
    inside = Input((4, 5), values=rois.values[:20])  # Only MXNet's ROIPooling survives the last.
    cases = [
        Case(op, [x(2, n, 4, 5), rois if op == "ROIPooling" else inside], attrs, fixed=(1,))
        for op, n, attrs in calls
    ]
    for pooled, groups in ((2, 0), (3, 2)):
        attrs = size | {"pooled_size": pooled, "group_size": groups, "output_dim": 2}
        cases.append(Case("_contrib_PSROIPooling", [x(2, 8, 4, 5), inside], attrs, fixed=(1,)))
    return cases


def matching() -> list[Case]:
    anchors = table(
        (1, 6, 4),
        (0.125, 0.125, 0.5, 0.625),
        (0.25, 0.125, 0.5, 0.625),
        (0.5, 0.375, 1.125, 0.875),
        (0, 0, 0.25, 0.25),
        (0.75, 0, 1, 0.25),
        (0, 0.75, 0.375, 1),
    )
    nothing = (-1,) * 6
    labels = table(
        (3, 3, 6),
        (1, 0.125, 0.1875, 0.5, 0.625, 0),
        (0, 0.1875, 0.125, 0.4375, 0.5, 0),
        nothing,
        *[nothing] * 3,
        (0, 0.125, 0.125, 0.4375, 0.625, 1),
        (1, 2, 2, 3, 3, 0),
        nothing,
    )
    variants: list[dict[str, object]] = [
        {},
        {"overlap_threshold": 0, "variances": (0.05, 0.1, 0.15, 0.2)},
        {"negative_mining_ratio": 1.5, "ignore_label": -3},
        {"negative_mining_ratio": 1, "overlap_threshold": 0.9, "negative_mining_thresh": 0.25},
    ]
    cases = [Case("_contrib_MultiBoxTarget", [anchors, labels, x(3, 3, 6)], a) for a in variants]
    variants = [{"threshold": 0.1}, {"threshold": 0.3, "is_ascend": True}]
    variants.append({"threshold": 0, "topk": 1})
    cases += [Case("_contrib_bipartite_matching", [drawn(0, 1, 2, 3, 4)], a) for a in variants]
    near = table((3,), (1, math.nan, 2)), table((3,), (1.125, math.nan, 2))
    variants = [{}, {"rtol": 0.2}, {"atol": 0.2, "equal_nan": False}]
    cases += [Case("_contrib_allclose", list(near), attrs) for attrs in variants]
    return [replace(case, gradient_order=0) for case in cases]


def moved_regions() -> list[Case]:
    turned = table((3, 6), (0, 4, 4, 6, 3, 30), (1, 1, 2, 9, 7, -100), (1, 5, 3, 0.5, 0.5, 0))
    size = {"pooled_size": (2, 3), "spatial_scale": 0.5}
    cases = [
        Case("_contrib_RROIAlign", [x(2, 2, 4, 5), turned], size | attrs, fixed=(1,))
        for attrs in ({}, {"sampling_ratio": 2})
    ]
    rois = table((3, 5), (0, 0, 0, 9, 7), (1, 2.25, 1.5, 6.75, 4.25), (1, -6, -5, 3, 30))
    bins = {"spatial_scale": 0.45, "output_dim": 2, "group_size": 2, "pooled_size": 3}
    shifted = bins | {"part_size": 2, "sample_per_part": 2, "trans_std": 0.07}
    op = "_contrib_DeformablePSROIPooling"
    return [
        *cases,
        Case(op, [x(2, 8, 4, 5), rois], bins | {"no_trans": True}, fixed=(1,)),
        Case(op, [x(2, 8, 4, 5), rois, x(3, 4, 2, 2)], shifted, fixed=(1,)),
    ]


def others() -> list[Case]:
    events = [
        table((2, 4), (0.5, 0.25, 1, 0.125), (1, 0.5, 9, 9)),
        Input((2, 4), values=(0, 2, 0, 0, 1, 1, 0, 0), dtype="int32"),
        table((2,), (4, 2)),
        table((2,), (3, 2.5)),
    ]
    process = [positive(2, 3), positive(3), positive(3), positive(2, 3)]
    return [
        Case("_contrib_hawkesll", process + events, fixed=(4, 5, 6, 7), domain=(0.2, 2)),
        Case("_contrib_quadratic", [x(2, 3)], {"a": 0.5, "b": -2, "c": 3}),
    ]


def products() -> list[Case]:
    cases = [
        Case(f"_contrib_interleaved_matmul_{name}", inputs, {"heads": 2})
        for name, inputs in (
            ("selfatt_qk", [x(3, 2, 12)]),
            ("selfatt_valatt", [x(3, 2, 12), x(4, 3, 3)]),
            ("encdec_qk", [x(2, 2, 6), x(3, 2, 12)]),
            ("encdec_valatt", [x(3, 2, 12), x(4, 2, 3)]),
        )
    ]
    plain = {"kernel": (2, 2), "num_filter": 2, "no_bias": True}
    spaced = plain | {"stride": (2, 1), "pad": (1, 0), "dilate": (1, 2), "no_bias": False}
    grouped = spaced | {"num_group": 2, "num_deformable_group": 2}
    for name, masks in (("Deformable", 0), ("ModulatedDeformable", 1)):
        op = f"_contrib_{name}Convolution"
        inputs = [x(1, 2, 3, 3), x(1, 8, 2, 2), *[x(1, 4, 2, 2)] * masks, x(2, 2, 2, 2)]
        cases.append(Case(op, inputs, plain))
        inputs = [x(2, 4, 3, 4), x(2, 16, 2, 2), *[x(2, 8, 2, 2)] * masks, x(2, 2, 2, 2), x(2)]
        cases.append(Case(op, inputs, grouped))
    return cases


def has_gradient(case: Case) -> bool:
    """Whether MXNet can give one on a CPU, for all inputs and outputs."""
    return not any(name in case.op for name in ("Modulated", "RROIAlign", "hawkesll"))


def cases() -> list[Case]:
    """Their gradients are kernels, which have no gradients themselves."""
    every = resizing() + suppression() + boxes() + regions() + products()
    every += matching() + moved_regions() + others()
    return [
        replace(case, gradient_order=1, mxnet_gradient=has_gradient(case))
        if case.gradient_order
        else case
        for case in every
    ]
