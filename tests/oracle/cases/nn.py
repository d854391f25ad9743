"""The layers of networks."""

import itertools
import math
from dataclasses import replace

from cases import Case, Input, Shape, listed, positive, x


def filtering(op: str, data: Shape, weight: Shape, **attrs: object) -> Case:
    groups = attrs.get("num_group", 1)
    assert isinstance(groups, int)
    filters = weight[0] if op == "Convolution" else weight[1] * groups
    sizes = {"kernel": weight[2:], "num_filter": filters, "no_bias": False}
    return Case(op, [x(*data), x(*weight), x(filters)], sizes | attrs)


def windows() -> list[Case]:
    cases = [
        filtering("Convolution", (2, 2, 4, 4), (2, 2, 3, 3)),
        filtering("Convolution", (1, 2, 2, 3), (3, 2, 1, 1)),
        filtering("Convolution", (1, 2, 5, 6), (2, 2, 2, 3), stride=(2, 3), pad=(1, 2)),
        filtering("Convolution", (1, 1, 5, 5), (1, 1, 3, 2), dilate=(2, 3), pad=(1, 0)),
        filtering("Convolution", (1, 4, 3, 3), (4, 2, 2, 2), num_group=2),
        filtering("Convolution", (1, 2, 3, 3), (2, 1, 3, 3), num_group=2, pad=(1, 1)),
        filtering("Convolution", (1, 2, 7), (2, 2, 3), stride=(2,), pad=(1,)),
        filtering("Convolution", (1, 2, 3, 3, 3), (1, 2, 2, 2, 2), pad=(1, 0, 0)),
        filtering("Deconvolution", (2, 2, 2, 2), (2, 1, 2, 2)),
        filtering(
            "Deconvolution", (1, 2, 2, 2), (2, 1, 4, 4), stride=(2, 2), pad=(1, 1), num_group=2
        ),
        filtering(
            "Deconvolution", (1, 1, 2, 2), (1, 1, 3, 3), stride=(2, 2), pad=(1, 1), adj=(1, 0)
        ),
        filtering("Deconvolution", (1, 1, 2, 2), (1, 1, 3, 3), stride=(2, 2), target_shape=(4, 3)),
        filtering("Deconvolution", (1, 2, 3), (2, 2, 2), dilate=(2,)),
    ]
    for kind, convention in itertools.product(("max", "avg", "sum"), ("valid", "full")):
        attrs: dict[str, object] = {"pool_type": kind, "pooling_convention": convention}
        window = {"kernel": (3, 2), "stride": (2, 2), "pad": (1, 0)}
        cases.append(Case("Pooling", [x(1, 2, 4, 5)], attrs | window))
    window = {"kernel": (3, 2), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"}
    for kind in ("max", "avg", "sum"):
        cases += [
            Case("Pooling_v1", [x(1, 2, 4, 3)], window | {"pool_type": kind}),
            Case("Pooling", [x(2, 4, 4, 2)], window | {"pool_type": kind, "layout": "NHWC"}),
        ]
    for power in (1, 2, 3):
        attrs = window | {"pool_type": "lp", "p_value": power}
        cases.append(Case("Pooling", [x(1, 2, 4, 4)], attrs, domain=(0.5, 2)))
    cases += [
        Case("Pooling", [x(1, 5, 2)], {"kernel": (2,), "layout": "NWC"}),
        Case("Pooling", [x(1, 2, 3, 2, 3)], {"global_pool": True, "layout": "NDHWC"}),
        Case("Pooling_v1", [x(1, 2, 3, 2)], {"global_pool": True, "pool_type": "avg"}),
        replace(filtering("Convolution", (1, 2, 4, 4), (2, 2, 2, 2)), op="Convolution_v1"),
    ]
    spaced = {"kernel": (2, 2), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 0)}
    cases += [
        Case("im2col", [x(2, 2, 3, 4)], spaced),
        Case("col2im", [x(2, 8, 4)], spaced | {"output_size": (3, 4)}),
    ]
    average = {"pool_type": "avg", "kernel": (3, 3), "pad": (1, 1)}
    missing = {"pool_type": "avg", "kernel": (1, 1), "stride": (3, 3), "pooling_convention": "full"}
    return [
        *cases,
        Case("Pooling", [x(1, 1, 2, 3)], missing),
        Case("Pooling", [x(1, 1, 2, 3)], missing | {"count_include_pad": False}),
        Case("Pooling", [x(1, 1, 3, 3)], average | {"count_include_pad": False}),
        Case("Pooling", [x(2, 2, 3, 2)], average | {"global_pool": True}),
        Case("Pooling", [x(1, 2, 5)], {"kernel": (2,), "stride": (2,)}),
        Case("Pooling", [x(1, 1, 3, 3, 3)], {"kernel": (2, 2, 2), "pool_type": "avg"}),
    ]


def normalizations() -> list[Case]:
    statistics = [x(3), x(3), x(3), positive(3)]
    cases = [
        Case("BatchNorm", [x(2, 3, 2), *statistics], fixed=(3, 4)),
        Case(
            "BatchNorm",
            [x(2, 2, 3), *statistics],
            {"axis": -1, "fix_gamma": False, "eps": 0.1},
            fixed=(3, 4),
        ),
        Case("LayerNorm", [x(2, 5), x(5), x(5)]),
        Case("LayerNorm", [x(2, 3, 2), x(3), x(3)], {"axis": 1, "eps": 0.1}),
        Case("GroupNorm", [x(2, 4, 2), x(2), x(2)], {"num_groups": 2}),
        Case("InstanceNorm", [x(2, 2, 3), x(2), x(2)]),
        Case("Dropout", [x(4)], {"p": 0.5}),
        Case("softmax", [listed(-math.inf, 1000, 999)]),
        Case("SoftmaxOutput", [x(2, 3, 2), x(2, 3)], gradient_order=0),
    ]
    for mode in ("instance", "channel", "spatial"):
        cases.append(Case("L2Normalization", [x(2, 3, 2)], {"mode": mode}))
    for mode in ("instance", "channel"):
        cases.append(Case("SoftmaxActivation", [x(2, 3, 2)], {"mode": mode}))
    for op in ("softmax", "log_softmax"):
        cases += [Case(op, [x(2, 3)]), Case(op, [x(2, 3, 2)], {"axis": 1, "temperature": 2})]
    return cases


def more_normalizations() -> list[Case]:
    batch = [x(2, 3, 2, 1), x(3), x(3), x(3), positive(3)]
    reported = {"output_mean_var": True}
    lengths = Input((2, 2), values=(3, 1, 0, 2), dtype="int32")
    return [
        Case("BatchNorm", batch, reported, gradient_order=0),
        Case("LayerNorm", [x(2, 3, 2), x(3), x(3)], reported | {"axis": 1}, gradient_order=0),
        Case("GroupNorm", [x(2, 4, 2), x(2), x(2)], reported | {"num_groups": 2}, gradient_order=0),
        Case("BatchNorm_v1", batch, {"fix_gamma": False}, fixed=(3, 4)),
        Case("_contrib_SyncBatchNorm", batch, {"key": "a", "ndev": 1, "eps": 0.1}, fixed=(3, 4)),
        Case("LRN", [x(2, 4, 2, 1)], {"nsize": 3, "alpha": 0.7}),
        Case("LRN", [x(1, 5, 1, 2)], {"nsize": 5, "alpha": 2, "beta": 0.5, "knorm": 1}),
        Case("softmin", [x(2, 3, 2)], {"axis": 1, "temperature": 0.5}),
        Case("softmin", [listed(math.inf, -1000, -999)]),
        Case("softmax", [x(2, 3)], {"dtype": "float64"}),
        Case("softmax", [x(2, 3, 2), lengths], {"axis": 1, "use_length": True}, fixed=(1,)),
        Case("softmax_cross_entropy", [x(3, 4), listed(3, 0, 1)], fixed=(1,)),
    ]


def heads() -> list[Case]:
    scores, labels = x(3, 4), listed(2, -1, 0)
    pixels = Input((2, 2), values=(2, 0, 1, 2))
    ignoring = {"use_ignore": True, "ignore_label": 2}
    calls: list[tuple[str, list[Input], dict[str, object]]] = [
        ("SoftmaxOutput", [scores, listed(2, 3, 0)], {"smooth_alpha": 0.25}),
        ("SoftmaxOutput", [scores, labels], {"use_ignore": True, "smooth_alpha": 0.5}),
        ("SoftmaxOutput", [scores, positive(3, 4)], {"grad_scale": 2}),
        ("SoftmaxOutput", [scores, listed(2, 3, 0)], {"ignore_label": 2, "normalization": "valid"}),
        ("SVMOutput", [scores, listed(2, 3, 0)], {"margin": 0.5}),
        (
            "SVMOutput",
            [scores, listed(2, 3, 0)],
            {"use_linear": True, "regularization_coefficient": 3},
        ),
    ]
    for normalization in ("null", "batch", "valid"):
        attrs: dict[str, object] = {"normalization": normalization, "grad_scale": 0.5}
        calls += [
            ("SoftmaxOutput", [x(2, 3, 2), pixels], attrs | ignoring | {"multi_output": True}),
            ("SoftmaxOutput", [x(2, 2, 3), pixels], attrs | ignoring | {"preserve_shape": True}),
            ("MakeLoss", [x(2, 3)], attrs | {"valid_thresh": 0.5}),
        ]
    calls.append(("make_loss", [x(2, 3)], {}))
    for kind in ("Linear", "Logistic", "MAE"):
        calls.append((f"{kind}RegressionOutput", [x(2, 3), x(2, 3)], {"grad_scale": 2}))
    return [Case(*call, gradient_order=0, fixed=(1,), mxnet_gradient=True) for call in calls]


def resampling() -> list[Case]:
    nearest = {"scale": 2, "sample_type": "nearest"}
    pyramid = [x(2, 2, 2, 2), x(2, 2, 1, 1)]
    cases = [
        Case("UpSampling", [x(1, 2, 2, 3)], nearest | {"scale": 3}),
        Case("UpSampling", [x(2, 1, 2, 2), x(2, 2, 1, 1)], nearest | {"num_args": 2}),
        Case("UpSampling", pyramid, nearest | {"multi_input_mode": "sum", "num_args": 2}),
        Case("GridGenerator", [x(2, 6)], {"transform_type": "affine", "target_shape": (2, 3)}),
        Case("GridGenerator", [x(2, 2, 2, 3)], {"transform_type": "warp"}),
        Case("BilinearSampler", [x(2, 2, 3, 4), x(2, 2, 3, 3)], domain=(-1.3, 1.3)),
        Case(
            "SpatialTransformer",
            [x(2, 2, 3, 4), Input((2, 6), values=(1, 0, 0, 0, 1, 0, 0.5, 0.4, 0.3, -0.6, 1, 0.2))],
            {"target_shape": (3, 2), "transform_type": "affine", "sampler_type": "bilinear"},
            domain=(-0.7, 0.7),
        ),
    ]
    for scale, kernel in ((2, 4), (3, 5)):
        bilinear = {"scale": scale, "sample_type": "bilinear", "num_filter": 2}
        cases.append(Case("UpSampling", [x(1, 2, 2, 2), x(2, 1, kernel, kernel)], bilinear))
    for mode in ("constant", "edge", "reflect"):
        attrs: dict[str, object] = {"mode": mode, "constant_value": 1.5}
        cases += [
            Case("Pad", [x(1, 2, 3, 3)], attrs | {"pad_width": (0, 0, 0, 0, 2, 0, 1, 2)}),
            Case("pad", [x(1, 1, 2, 2, 2)], attrs | {"pad_width": (0, 0, 0, 0, 1, 0, 0, 1, 1, 1)}),
        ]
    return cases


def recurrent(mode: str, layers: int = 1, directions: int = 1, **attrs: object) -> Case:
    steps, batch, features, size = 3, 2, 2, 3
    state = attrs.get("projection_size", size)
    assert isinstance(state, int)
    width = size * {"lstm": 4, "gru": 3}.get(mode, 1)
    inputs = [features] + [directions * state] * (layers - 1)
    projection = state * size if "projection_size" in attrs else 0
    count = directions * sum(width * (n + state + 2) + projection for n in inputs)
    weights = Input((count,), values=tuple((i * 37 % 41 - 20) / 32 for i in range(count)))
    states = [x(layers * directions, batch, n) for n in (state, size)[: 1 + (mode == "lstm")]]
    shape = {"state_size": size, "num_layers": layers, "bidirectional": directions == 2}
    return Case(
        "RNN",
        [x(steps, batch, features), weights, *states],
        shape | {"mode": mode} | attrs,
        domain=(-0.8, 0.8),
    )


def sequences() -> list[Case]:
    cases = []
    for mode in ("rnn_relu", "rnn_tanh", "lstm", "gru"):
        cases += [recurrent(mode), recurrent(mode, 2, 2, state_outputs=True)]
    first = Input((3, 3), values=(1, 2, 2, 3, 0, 0, 0, 0, 0))
    last = Input((3, 3), values=(0, 1, -1, 2, 2, 2, 0, 0, 1))
    lengths = {"use_data_lengths": True, "use_label_lengths": True, "blank_label": "last"}
    return [
        *cases,
        recurrent("gru", 3, p=0.5),
        recurrent("lstm", 2, 2, projection_size=2, state_outputs=True),
        Case("CTCLoss", [x(5, 3, 4), first], fixed=(1,)),
        Case("ctc_loss", [x(4, 3, 4), last], {"blank_label": "last"}, fixed=(1,)),
        Case(
            "CTCLoss",
            [x(5, 3, 4), last, listed(5, 3, 4), listed(2, 2, 1)],
            lengths,
            fixed=(1, 2, 3),
        ),
    ]


# These gradients are kernels, which have no gradients themselves.
GRADIENT_ORDERS = dict.fromkeys(("Pooling", "Pooling_v1", "LRN", "UpSampling", "Pad", "pad"), 1)
GRADIENT_ORDERS |= dict.fromkeys(("GridGenerator", "BilinearSampler", "SpatialTransformer"), 1)
GRADIENT_ORDERS |= dict.fromkeys(("RNN", "CTCLoss", "ctc_loss"), 1)


def has_gradient(case: Case) -> bool:
    """Whether MXNet can give a right one on a CPU, outside training."""
    mixes_up_axes = case.op == "SoftmaxActivation" and case.attrs["mode"] == "instance"
    has_label_too_long = case.op == "ctc_loss"
    return not (case.op == "RNN" or mixes_up_axes or has_label_too_long)


def cases() -> list[Case]:
    def completed(case: Case) -> Case:
        order = min(case.gradient_order, GRADIENT_ORDERS.get(case.op, 2))
        return replace(case, gradient_order=order, mxnet_gradient=order > 0 and has_gradient(case))

    every = windows() + normalizations() + more_normalizations() + resampling() + sequences()
    return [completed(case) for case in every] + heads()
