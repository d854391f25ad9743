"""The model of language_training.cc as one writes it for speed in PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional


class LanguageModel:
    def __init__(self, file: Path, layers: int, heads: int, dropout: float) -> None:
        self.layers, self.heads, self.dropout = layers, heads, dropout
        weights = {name: torch.from_numpy(array) for name, array in np.load(file).items()}
        # One product gives the queries, keys and values.
        for name in [name for name in weights if ".query." in name]:
            parts = [weights.pop(name.replace("query", x)) for x in ("query", "key", "value")]
            weights[name.replace("query", "input")] = torch.cat(parts)
        self.weights = {name: weight.requires_grad_() for name, weight in weights.items()}

    def dense(self, name: str, x: Any) -> Any:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def norm(self, name: str, x: Any) -> Any:
        gamma, beta = self.weights[f"{name}.gamma"], self.weights[f"{name}.beta"]
        return functional.layer_norm(x, gamma.shape, gamma, beta)

    def attention(self, name: str, x: Any) -> Any:
        parts = self.dense(f"{name}.input", x).chunk(3, -1)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        context = functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.dropout, is_causal=True
        )
        return self.dense(f"{name}.output", context.transpose(1, 2).flatten(2))

    def __call__(self, ids: Any) -> Any:
        words = functional.embedding(ids, self.weights["words.weight"])
        x = functional.dropout(words + self.weights["positions.weight"], self.dropout)
        for layer in (f"layers.{index}" for index in range(self.layers)):
            context = self.attention(f"{layer}.attention", self.norm(f"{layer}.attention_norm", x))
            x = x + functional.dropout(context, self.dropout)
            hidden = self.dense(f"{layer}.expand", self.norm(f"{layer}.mlp_norm", x))
            projected = self.dense(f"{layer}.project", functional.gelu(hidden))
            x = x + functional.dropout(projected, self.dropout)
        return self.dense("head", self.norm("norm", x))


def adamw_step(folder: Path, settings: dict[str, Any]) -> Callable[[], float]:
    """`settings` is what language_training.cc first printed."""
    text = torch.from_numpy(np.load(folder / "text.npy"))
    ids, labels = text[:, :-1].contiguous(), text[:, 1:].flatten()
    sizes = settings["layers"], settings["heads"]
    net = LanguageModel(folder / "weights.npz", *sizes, settings["dropout"])
    optimizer = torch.optim.AdamW(net.weights.values(), fused=True, **settings["adamw"])

    def step() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(ids).flatten(0, 1), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step
