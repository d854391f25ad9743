"""Asks MXNet for the outputs and gradients of one case, as a line of a fixture."""

import ctypes
import math
from typing import Any

import mxnet as mx
import numpy as np
from cases import Case, Input


def values_of(spec: Input, position: int) -> np.ndarray:
    if spec.values:
        return np.array(spec.values, spec.dtype).reshape(spec.shape)
    steps = (np.arange(math.prod(spec.shape)) * 37 + position * 11) % 41
    values = (steps + 1) / 16 if spec.positive else (steps - 20) / 8
    return values.astype(spec.dtype).reshape(spec.shape)


def spell(array: np.ndarray) -> str:
    return " ".join(f"{value:.8g}" for value in array.ravel())


def entry(array: np.ndarray) -> list[Any]:
    return [str(array.dtype), array.shape, spell(array)]


def is_floating(array: Any) -> bool:
    return bool(np.issubdtype(array.dtype, np.floating))


def apply(case: Case, arrays: list[Any]) -> list[Any]:
    """Calls the operator as a graph would: by any of its names, with attributes as text."""
    handle = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(case.op.encode(), ctypes.byref(handle)))
    keys, values = list(case.attrs), [str(value) for value in case.attrs.values()]
    invoke = mx.nd._internal._imperative_invoke
    outputs: list[Any] = invoke(handle.value, arrays, keys, values, None, False, True)
    return outputs[: case.outputs]


def gradients(case: Case, arrays: list[Any]) -> dict[int, list[Any]]:
    """For head gradients that come from the inputs' formula, as if they were further inputs."""
    wanted = [i for i, a in enumerate(arrays) if is_floating(a) and i not in case.fixed]
    for i in wanted:
        arrays[i].attach_grad()
    with mx.autograd.record(train_mode=False):
        outputs = apply(case, arrays)
    heads = [values_of(Input(y.shape), len(arrays) + i) for i, y in enumerate(outputs)]
    mx.autograd.backward(
        outputs,
        [mx.nd.array(head, dtype=y.dtype) for head, y in zip(heads, outputs, strict=True)],
        train_mode=False,
    )
    return {i: entry(arrays[i].grad.asnumpy()) for i in wanted}


def answer(case: Case) -> dict[str, Any]:
    inputs = [values_of(spec, i) for i, spec in enumerate(case.inputs)]
    # Outside NumPy mode, MXNet has no scalars and no empty tensors.
    has_empty = any(a.size == 0 for a in inputs)
    with mx.np_shape(case.op.startswith("_np") or has_empty):
        arrays = [mx.nd.array(a, dtype=a.dtype) for a in inputs]
        outputs = [y.asnumpy() for y in apply(case, arrays)]
        smooth = any(map(is_floating, inputs)) and any(map(is_floating, outputs))
        line = {
            "op": case.op,
            "attrs": {key: str(value) for key, value in case.attrs.items()},
            "inputs": [
                entry(a)
                if spec.values
                else [spec.dtype, spec.shape, "positive" if spec.positive else "signed"]
                for spec, a in zip(case.inputs, inputs, strict=True)
            ],
            "outputs": [entry(y) for y in outputs],
            "gradient": [case.gradient_order if smooth else 0, case.fixed, case.domain],
        }
        finite = all(np.isfinite(a).all() for a in inputs + outputs)
        if case.mxnet_gradient and smooth and finite and not has_empty:
            line["gradients"] = gradients(case, arrays)
    return line
