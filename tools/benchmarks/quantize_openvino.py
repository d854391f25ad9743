"""Applies NNCF, OpenVINO's quantizer, and writes OUTPUT/model.xml. It runs in their environment.

quantize_openvino.py MODEL.onnx dynamic OUTPUT
quantize_openvino.py MODEL.onnx static|transformer CALIBRATION.npz OUTPUT

For dynamic it stores the weights in int8, and OpenVINO then rounds activations at run time.
"""

import sys
from pathlib import Path

import nncf
import openvino as ov
from model_graph import read_batches

if __name__ == "__main__":
    source, form, *calibration, output = sys.argv[1:]
    model = ov.Core().read_model(source)
    if form == "dynamic":
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    else:
        batch = model.input(0).partial_shape[0]
        batches = read_batches(Path(*calibration), batch.get_length() if batch.is_static else 1)
        kind = nncf.ModelType.TRANSFORMER if form == "transformer" else None
        model = nncf.quantize(model, nncf.Dataset(batches), model_type=kind)
    ov.save_model(model, Path(output) / "model.xml", compress_to_fp16=False)
