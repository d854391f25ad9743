"""Applies ONNX Runtime's optimizer for transformers, which fuses more than a session does.

fuse_onnx.py MODEL.onnx OUTPUT.onnx
"""

import sys

from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

if __name__ == "__main__":
    options = FusionOptions("bert")
    options.enable_shape_inference = False  # It needs SymPy, and all of MiniLM fuses without.
    model = optimize_model(sys.argv[1], "bert", optimization_options=options, opt_level=0)
    model.save_model_to_file(sys.argv[2])
