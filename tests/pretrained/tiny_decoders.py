"""Writes tests/fixtures/transformers: tiny hub folders with random weights, and their answers.

It needs a Python with torch, transformers and safetensors. Each folder's answers.npz has
  ids            2 x 12
  logits         2 x 12 x vocabulary
  mask           2 x 12, with 0 for the padding on the left
  masked_logits  with that mask, and positions that skip the padding; 0 at the padding
  greedy         the 16 tokens that follow ids[0]
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/transformers"
# As shares of the largest logit, and far above the tolerance of the tests.
LEAST_EFFECT = 1e-3
LEAST_LEAD = 1e-3

COMMON = {"vocab_size": 32, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = COMMON | {
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 0.01,
    "rope_theta": 50.0,
}


@dataclass
class Decoder:
    dtype: str
    config: dict[str, Any]
    changes: list[dict[str, Any]]  # Each must move the logits, or a test could not see it.
    # Transformers 5 saves rope_parameters and layer_types, but most hub folders are older.
    old_keys: bool = False


DECODERS = {
    "llama": Decoder(
        "bfloat16",
        LLAMA | {"model_type": "llama", "tie_word_embeddings": True},
        [{"rope_theta": 10000.0}, {"rms_norm_eps": 1e-6}, {"hidden_act": "gelu"}],
    ),
    "llama3": Decoder(
        "float16",
        LLAMA
        | {
            "model_type": "llama",
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 12,
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": False,
            # Of the six frequencies, one is kept, two are blended and three are divided.
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 32,
            },
        },
        [{"rope_scaling": None}, {"attention_bias": False}, {"mlp_bias": False}],
        old_keys=True,
    ),
    "qwen2": Decoder(
        "bfloat16",
        LLAMA
        | {
            "model_type": "qwen2",
            "use_sliding_window": True,
            "sliding_window": 4,
            "max_window_layers": 1,
            "tie_word_embeddings": True,
        },
        [{"use_sliding_window": False}, {"max_window_layers": 0}, {"sliding_window": 5}],
        old_keys=True,
    ),
    "mistral": Decoder(
        "bfloat16",
        LLAMA | {"model_type": "mistral", "sliding_window": 5, "tie_word_embeddings": False},
        [{"sliding_window": None}, {"sliding_window": 4}, {"sliding_window": 6}],
    ),
    "gpt2": Decoder(
        "float32",
        COMMON
        | {
            "model_type": "gpt2",
            "n_embd": 12,
            "n_inner": 20,
            "n_layer": 2,
            "n_head": 3,
            "n_positions": 32,
            "layer_norm_epsilon": 0.01,
        },
        [{"layer_norm_epsilon": 1e-5}, {"scale_attn_weights": False}, {"n_head": 2}],
    ),
}


def configuration(keys: dict[str, Any]) -> Any:
    return transformers.AutoConfig.for_model(**json.loads(json.dumps(keys)))  # It edits its input.


def write_model(decoder: Decoder, folder: Path) -> None:
    """Transformers' own initialization is so small that attention would be nearly uniform."""
    net = transformers.AutoModelForCausalLM.from_config(configuration(decoder.config))
    for name, weight in net.named_parameters():
        is_gain = weight.ndim == 1 and name.endswith("weight")
        weight.normal_(1 if is_gain else 0, 0.35)
    net.to(getattr(torch, decoder.dtype)).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if decoder.old_keys:
        keys = decoder.config | {
            "architectures": [type(net).__name__],
            "torch_dtype": decoder.dtype,
        }
        (folder / "config.json").write_text(json.dumps(keys, indent=2, sort_keys=True) + "\n")


def load(folder: Path, **options: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **options
    )


def greedy(net: Any, prompt: torch.Tensor, count: int) -> tuple[torch.Tensor, float]:
    """Goes on past any end token. It also returns the least lead of a token over the next best."""
    ids, lead = prompt, 1.0
    for _ in range(count):
        logits = net(ids[None]).logits[0, -1]
        best = logits.topk(2)
        lead = min(lead, float((best.values[0] - best.values[1]) / logits.abs().max()))
        ids = torch.cat([ids, best.indices[:1]])
    return ids[len(prompt) :], lead


def answers(decoder: Decoder, folder: Path) -> dict[str, torch.Tensor]:
    net = load(folder)
    while True:  # Rounding decides a near tie, and a repeated token hides a wrong cache.
        ids = torch.randint(net.config.vocab_size, (2, 12))
        tokens, lead = greedy(net, ids[0], 16)
        if lead > LEAST_LEAD and len(tokens.unique()) > 4:
            break
    logits = net(ids).logits
    for change in decoder.changes:
        changed = load(folder, config=configuration(decoder.config | change))(ids).logits
        assert (changed - logits).abs().max() > LEAST_EFFECT * logits.abs().max(), change

    mask = (torch.arange(12) >= torch.tensor([[2], [5]])).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    masked = net(ids, attention_mask=mask, position_ids=positions).logits * mask[..., None]
    return {"ids": ids, "logits": logits, "mask": mask, "masked_logits": masked, "greedy": tokens}


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name, decoder in DECODERS.items():
        torch.manual_seed(1)
        write_model(decoder, FIXTURES / name)
        arrays = answers(decoder, FIXTURES / name)
        np.savez(FIXTURES / name / "answers.npz", **{key: x.numpy() for key, x in arrays.items()})
        print(f"{name}: {arrays['greedy'].tolist()}")


if __name__ == "__main__":
    main()
