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
    average = {"pool_type": "avg", "kernel": (3, 3), "pad": (1, 1)}
    return [
        *cases,
        Case("Pooling", [x(1, 1, 3, 3)], average | {"count_include_pad": False}),
        Case("Pooling", [x(2, 2, 3, 2)], average | {"global_pool": True}),
        Case("Pooling", [x(1, 2, 5)], {"kernel": (2,), "stride": (2,)}),
        Case("Pooling", [x(1, 1, 3, 3, 3)], {"kernel": (2, 2, 2), "pool_type": "avg"}),
        Case("Pooling", [Input((1, 1, 4), values=(math.nan, 1, 2, math.nan))], {"kernel": (2,)}),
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
        Case("SoftmaxOutput", [x(2, 3, 2), x(2, 2)], {"multi_output": True}),
        Case("SoftmaxOutput", [x(2, 3, 2), x(2, 3)], {"preserve_shape": True}),
        Case("SoftmaxOutput", [x(2, 3), x(2)]),
        Case("SoftmaxOutput", [x(2, 3, 2), x(2, 3)]),
    ]
    cases += [
        Case(f"{kind}RegressionOutput", [x(2, 2)] * 2) for kind in ("Linear", "Logistic", "MAE")
    ]
    for mode in ("instance", "channel", "spatial"):
        cases.append(Case("L2Normalization", [x(2, 3, 2)], {"mode": mode}))
    for mode in ("instance", "channel"):
        cases.append(Case("SoftmaxActivation", [x(2, 3, 2)], {"mode": mode}))
    for op in ("softmax", "log_softmax"):
        cases += [Case(op, [x(2, 3)]), Case(op, [x(2, 3, 2)], {"axis": 1, "temperature": 2})]
    return cases


def cases() -> list[Case]:
    def order(op: str) -> int:
        """The gradient of a loss head is not that of its output."""
        return 0 if op.endswith("Output") else 1 if op == "Pooling" else 2

    return [replace(c, gradient_order=order(c.op)) for c in windows() + normalizations()]
