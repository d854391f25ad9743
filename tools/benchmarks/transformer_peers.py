"""The peers' side of decoder.cc, perplexity.cc, encoder.cc and language_training.cc.

transformer_peers.py llama_cpp prompt|decoding MODEL.gguf ATTENTION INPUTS OUTPUT.npy THREADS
transformer_peers.py llama_cpp perplexity MODEL.gguf INPUTS.npz OUTPUT.npz THREADS
transformer_peers.py onnxruntime MODEL.onnx INPUTS OUTPUT.npy THREADS
transformer_peers.py torch FOLDER SETTINGS THREADS
"""

import ctypes
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from peers import Call, onnxruntime_session, serve, status_megabytes


class Llama:
    """llama.cpp's C interface, without the sampling and copying of the package's own class."""

    def __init__(self, file: str, attention: str, capacity: int, threads: int) -> None:
        import llama_cpp as api

        self.api = api
        api.llama_backend_init()
        model = api.llama_model_load_from_file(file.encode(), api.llama_model_default_params())
        if not model:
            raise RuntimeError(f"llama.cpp cannot load {file}")
        settings = api.llama_context_default_params()
        settings.n_ctx = capacity
        settings.n_threads = settings.n_threads_batch = threads
        kernel, cache_type = attention.split("-")
        settings.flash_attn_type = {
            "flash": api.LLAMA_FLASH_ATTN_TYPE_ENABLED,
            "plain": api.LLAMA_FLASH_ATTN_TYPE_DISABLED,
        }[kernel]
        settings.type_k = settings.type_v = getattr(api, f"GGML_TYPE_{cache_type}")
        self.context = api.llama_init_from_model(model, settings)
        if not self.context:
            raise RuntimeError(f"llama.cpp makes no context with {attention} attention")
        self.weight_mb = api.llama_model_size(model) / 1e6
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def read(self, start: int, batches: list[Any]) -> np.ndarray:
        """Forgets the tokens from `start` on, reads the batches, and returns the last logits."""
        api = self.api
        api.llama_memory_seq_rm(api.llama_get_memory(self.context), 0, start, -1)
        for ids in batches:
            if status := api.llama_decode(self.context, api.llama_batch_get_one(ids, len(ids))):
                raise RuntimeError(f"llama_decode returns {status}")
        logits = api.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(logits, (1, self.vocabulary))

    def losses(self, ids: np.ndarray) -> np.ndarray:
        """For each token but the first of a new text, its negative log-likelihood."""
        given, count = (ctypes.c_int32 * len(ids))(*ids), len(ids) - 1
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)
        batch = self.api.llama_batch_get_one(given, count)
        batch.logits = (ctypes.c_int8 * count)(*[1] * count)
        if status := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returns {status}")
        shape = count, self.vocabulary
        logits = np.ctypeslib.as_array(self.api.llama_get_logits(self.context), shape)
        logits = logits - logits.max(1, keepdims=True)
        return np.log(np.exp(logits).sum(1)) - logits[np.arange(count), ids[1:]]


def start_llama_cpp(
    work: str, file: str, attention: str, inputs: str, output: str, threads: str
) -> tuple[Call, dict]:
    def batch(ids: np.ndarray) -> Any:
        return (ctypes.c_int32 * ids.size)(*ids.flat)

    prompt = batch(np.load(Path(inputs) / "prompt.npy"))
    following = list(map(batch, np.load(Path(inputs) / "following.npy")))
    llama = Llama(file, attention, len(prompt) + len(following), int(threads))
    if work == "decoding":
        llama.read(0, [prompt])
    start, batches = (len(prompt), following) if work == "decoding" else (0, [prompt])
    np.save(output, llama.read(start, batches))
    sizes = {"peak_mb": status_megabytes("VmHWM:"), "weight_mb": llama.weight_mb}
    return lambda: llama.read(start, batches), sizes


def start_perplexity(file: str, inputs: str, output: str, threads: str) -> tuple[None, dict]:
    windows = np.load(inputs)["ids"]
    llama = Llama(file, "flash-F16", windows.shape[1], int(threads))
    np.savez(output, losses=np.stack([llama.losses(ids) for ids in windows]))
    return None, {}


def start_onnxruntime(file: str, inputs: str, output: str, threads: str) -> tuple[None, dict]:
    import onnxruntime

    session = onnxruntime_session(onnxruntime, Path(file), int(threads))
    text = np.load(Path(inputs) / "ids.npy")
    times, last_tokens = [], []
    for length in np.load(Path(inputs) / "lengths.npy"):
        ids = text[:, :length]
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        start = time.perf_counter()
        (tokens,) = session.run(["last_hidden_state"], feed)
        times.append((time.perf_counter() - start) * 1000)
        last_tokens.append(tokens[:, -1].copy())
    np.save(output, np.stack(last_tokens, 1))
    return None, {"ms": times}


def start_torch(folder: str, settings: str, threads: str) -> tuple[Call, dict]:
    import torch
    from torch_language_model import adamw_step

    torch.set_num_threads(int(threads))
    ours = json.loads(settings)
    step = adamw_step(Path(folder), ours)
    return step, {"losses": [step() for _ in ours["losses"]]}


STARTS: dict[str, Any] = {
    "llama_cpp": start_llama_cpp,
    "onnxruntime": start_onnxruntime,
    "torch": start_torch,
}

if __name__ == "__main__":
    peer, *words = sys.argv[1:]
    if words[0] == "perplexity":
        serve(peer, lambda: start_perplexity(*words[1:]))
    else:
        serve(peer, lambda: STARTS[peer](*words))
