"""Writes a Llama hub folder in llama.cpp's format. It runs in llama.cpp's environment.

to_gguf.py FOLDER F32|F16|BF16 OUTPUT.gguf

As in llama.cpp's own converter, which needs PyTorch, matrices get the type and vectors stay in
float32. The file has no tokenizer, as the benchmark gives ids.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors_file import read_floats


def interleaved(weight: np.ndarray, head_size: int) -> np.ndarray:
    """llama.cpp rotates neighbouring features, and Transformers those half a head apart."""
    halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def convert(folder: Path, type_name: str, output: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_floats(folder / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleaved(weight, head_size)
        stored = gguf.GGMLQuantizationType[type_name if weight.ndim == 2 else "F32"]
        their_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(their_name, gguf.quantize(weight, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
