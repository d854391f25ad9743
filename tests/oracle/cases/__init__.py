"""Operator calls whose answers are taken from MXNet. Each module has a function cases()."""

import math
from dataclasses import dataclass, field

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


def x(*shape: int) -> Input:
    return Input(shape)


def positive(*shape: int) -> Input:
    return Input(shape, positive=True)


def listed(*values: float, dtype: str = "float32") -> Input:
    return Input((len(values),), values=values, dtype=dtype)


SPECIAL = listed(math.nan, math.inf, -math.inf, 0, -1.5, 2.5, 1e-3, 100, -100)
INTEGERS = listed(-7, -1, 0, 3, 12, dtype="int32")
