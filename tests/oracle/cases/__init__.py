"""Operator calls whose answers are taken from MXNet. Each module has a function cases()."""

import math
from dataclasses import dataclass, field, replace

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """Values from a formula that the C++ test repeats, or else the ones listed."""

    shape: Shape
    positive: bool = False
    values: tuple[float, ...] = ()
    dtype: str = "float32"


@dataclass(frozen=True)
class Case:
    op: str
    inputs: list[Input]
    attrs: dict[str, object] = field(default_factory=dict)
    # How finite differences check it: to which order, and with which inputs left as they are.
    # The others are drawn from the domain.
    gradient_order: int = 2
    fixed: tuple[int, ...] = ()
    domain: tuple[float, float] = (-2, 2.5)
    # Whether to keep MXNet's gradients too. Turn it off where MXNet has none, or a wrong one.
    mxnet_gradient: bool = False
    outputs: int | None = None  # How many of them mean anything, if not all.


def x(*shape: int) -> Input:
    return Input(shape)


def positive(*shape: int) -> Input:
    return Input(shape, positive=True)


def listed(*values: float, dtype: str = "float32") -> Input:
    return Input((len(values),), values=values, dtype=dtype)


def indices(shape: Shape, *values: float, dtype: str = "float32") -> Input:
    return Input(shape, values=values, dtype=dtype)


def call(op: str, *inputs: Input, **attrs: object) -> Case:
    """A case whose gradients are checked against both MXNet's and finite differences."""
    return Case(op, list(inputs), attrs, mxnet_gradient=True)


def lookup(op: str, *inputs: Input, **attrs: object) -> Case:
    """The same, where the inputs with listed values are indices."""
    fixed = tuple(i for i, spec in enumerate(inputs) if spec.values)
    return replace(call(op, *inputs, **attrs), fixed=fixed)


def without_mxnets_gradient(*cases: Case) -> list[Case]:
    return [replace(case, mxnet_gradient=False) for case in cases]


def forward_only(*cases: Case) -> list[Case]:
    return [replace(case, mxnet_gradient=False, gradient_order=0) for case in cases]


SPECIAL = listed(math.nan, math.inf, -math.inf, 0, -1.5, 2.5, 1e-3, 100, -100)
INTEGERS = listed(-7, -1, 0, 3, 12, dtype="int32")
BOOLEANS = listed(1, 0, 1, 1, 0, dtype="bool")
