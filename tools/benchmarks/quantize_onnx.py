"""Applies ONNX Runtime's quantizer, with weights in int8 and scaled for each channel.

quantize_onnx.py MODEL.onnx dynamic OUTPUT.onnx
quantize_onnx.py MODEL.onnx QDQ|QOperator CALIBRATION.npz OUTPUT.onnx

Activations are uint8, for which it has its fastest kernels on x86, with min-max ranges.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
from model_graph import read_batches
from onnxruntime import quantization


class Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, file: str, size: int) -> None:
        self.batches = iter(read_batches(Path(file), size))

    def get_next(self) -> Any:
        return next(self.batches, None)


def quantize_static(source: str, form: str, calibration: str, output: str) -> None:
    batch = onnx.load(source).graph.input[0].type.tensor_type.shape.dim[0].dim_value
    with tempfile.TemporaryDirectory() as scratch:
        folded = Path(scratch) / "folded.onnx"  # BatchNorm goes into the convolutions first.
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            output,
            Batches(calibration, batch),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )


def quantize_dynamic(source: str, output: str) -> None:
    # It cannot infer the types of what its own fused operators give.
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, output, per_channel=True, extra_options=types)


if __name__ == "__main__":
    if sys.argv[2] == "dynamic":
        quantize_dynamic(sys.argv[1], sys.argv[3])
    else:
        quantize_static(*sys.argv[1:])
