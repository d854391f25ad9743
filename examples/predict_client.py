"""MXNet's predict interface from Python, through ctypes. It works with either library:

library = Library("libparton-predict.so")  # or libmxnet.so
net = library.create(symbol_json, param_bytes, {"data": (1, 3, 224, 224)})
(scores,) = net.run({"data": image})
"""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_uint32, c_void_p
from typing import Any

import numpy as np

Shapes = Mapping[str, Sequence[int]]
# By MXNet's numbers for them.
TYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]
CPU = 1, 0


def array_of(kind: Any, items: Sequence[object]) -> Any:
    return (kind * len(items))(*items)


def names_of(names: Sequence[str]) -> tuple[int, Any]:
    return len(names), array_of(c_char_p, [name.encode() for name in names])


def shape_arguments(shapes: Shapes) -> tuple[Any, ...]:
    starts = np.cumsum([0, *map(len, shapes.values())]).tolist()
    extents = [extent for shape in shapes.values() for extent in shape]
    return *names_of(list(shapes)), array_of(c_uint32, starts), array_of(c_uint32, extents)


class Library:
    def __init__(self, file: str) -> None:
        self.functions = ctypes.CDLL(file)
        self.functions.MXGetLastError.restype = c_char_p

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.functions, function)(*arguments) != 0:
            raise RuntimeError(self.functions.MXGetLastError().decode(errors="replace"))

    def create(
        self,
        model: bytes,
        params: bytes,
        shapes: Shapes,
        types: Mapping[str, str] | None = None,
    ) -> "Predictor":
        types, handle = types or {}, c_void_p()
        flags = array_of(c_int, [TYPES.index(name) for name in types.values()])
        start = model, params, len(params), *CPU, *shape_arguments(shapes)
        self.call("MXPredCreateEx", *start, *names_of(list(types)), flags, byref(handle))
        return Predictor(self, handle)


class Predictor:
    def __init__(self, library: Library, handle: c_void_p) -> None:
        self.library, self.handle = library, handle

    def __del__(self) -> None:
        self.call("MXPredFree")

    def call(self, function: str, *arguments: object) -> None:
        self.library.call(function, self.handle, *arguments)

    def reshaped(self, shapes: Shapes) -> "Predictor":
        handle = c_void_p()
        self.library.call("MXPredReshape", *shape_arguments(shapes), self.handle, byref(handle))
        return Predictor(self.library, handle)

    def output(self, index: int) -> np.ndarray:
        extents, rank, types = POINTER(c_uint32)(), c_uint32(), (c_int * (index + 1))()
        self.call("MXPredGetOutputShape", index, byref(extents), byref(rank))
        self.call("MXPredGetOutputType", index, types)
        result = np.empty(extents[: rank.value], TYPES[types[index]])
        self.call("MXPredGetOutput", index, c_void_p(result.ctypes.data), result.size)
        return result

    def run(self, inputs: Mapping[str, np.ndarray], outputs: int = 1) -> list[np.ndarray]:
        """Each input must have the type that the predictor was created with."""
        for name, given in inputs.items():
            array = np.ascontiguousarray(given)
            self.call("MXPredSetInput", name.encode(), c_void_p(array.ctypes.data), array.size)
        self.call("MXPredForward")
        return [self.output(index) for index in range(outputs)]
