"""The peers' side of the protocol that turns.py describes, for a model that they have quantized.

quantized_peers.py onnxruntime MODEL.onnx INPUTS.npz OUTPUT.npz THREADS
quantized_peers.py openvino MODEL.onnx|FOLDER INPUTS.npz OUTPUT.npz THREADS f32|default

OpenVINO's last word is the precision of the layers that are not in int8.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from peers import (
    Call,
    Inputs,
    onnxruntime_call,
    onnxruntime_session,
    openvino_call,
    openvino_compiled,
    serve,
)

PRODUCTS = ("Convolution", "FullyConnected")


def load_onnxruntime(file: Path, inputs: Inputs, threads: int) -> Call:
    import onnxruntime

    return onnxruntime_call(onnxruntime_session(onnxruntime, file, threads), inputs)


def check_runs_in_int8(compiled: Any) -> None:
    """OpenVINO runs a quantized layer in floats, without a word, where it finds no kernel."""
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ops()]
    products = [layer for layer in layers if layer["layerType"].astype(str) in PRODUCTS]
    narrow = sum(layer["runtimePrecision"].astype(str) in ("u8", "i8") for layer in products)
    if 2 * narrow <= len(products):
        raise RuntimeError(f"only {narrow} of its {len(products)} products run in 8 bits")


def load_openvino(path: Path, inputs: Inputs, threads: int, precision: str) -> Call:
    import openvino as ov

    settings = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "128"}  # Faster than its default of 32.
    if precision != "default":
        settings["INFERENCE_PRECISION_HINT"] = precision
    file = path / "model.xml" if path.is_dir() else path
    compiled = openvino_compiled(ov, file, inputs, threads, settings)
    check_runs_in_int8(compiled)
    return openvino_call(ov, compiled, inputs)


LOADS: dict[str, Any] = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def start(
    peer: str, model: str, inputs: str, output: str, threads: str, *settings: str
) -> tuple[Call, dict]:
    call = LOADS[peer](Path(model), dict(np.load(inputs)), int(threads), *settings)
    np.savez(output, *map(np.asarray, call()))
    return call, {}


if __name__ == "__main__":
    serve(sys.argv[1], lambda: start(*sys.argv[1:]))
