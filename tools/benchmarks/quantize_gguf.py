"""Applies llama.cpp's own quantizer with its default settings, as llama-quantize does.

quantize_gguf.py MODEL.gguf Q8_0|Q4_0 OUTPUT.gguf
"""

import ctypes
import os
import sys

import llama_cpp as api

if __name__ == "__main__":
    source, weight_type, output = sys.argv[1:]
    api.llama_backend_init()
    settings = api.llama_model_quantize_default_params()
    settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{weight_type}")
    sys.exit(
        api.llama_model_quantize(os.fsencode(source), os.fsencode(output), ctypes.byref(settings))
    )
