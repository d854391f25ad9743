"""Writes tests/fixtures/pytorch/training.npz. It needs a Python with torch."""

from pathlib import Path

import numpy as np
import torch

FILE = Path(__file__).resolve().parents[1] / "fixtures/pytorch/training.npz"


def adamw() -> dict[str, torch.Tensor]:
    """The gradients span the sizes at which it matters where epsilon is added."""
    start = torch.randn(8, dtype=torch.float64)
    gradients = torch.randn(30, 8, dtype=torch.float64) * torch.logspace(-7, 0, 8)
    weight = start.clone().requires_grad_()
    optimizer = torch.optim.AdamW([weight], lr=0.01, eps=1e-6, weight_decay=0.1)
    for gradient in gradients:
        weight.grad = gradient
        optimizer.step()
    return {"start": start, "gradients": gradients, "adamw": weight}


def padded_cross_entropy() -> dict[str, torch.Tensor]:
    scores = torch.randn(2, 4, 5, requires_grad=True)
    labels = torch.tensor([[3, 0, 4, -100], [1, -100, -100, -100]])
    losses = torch.stack(list(map(torch.nn.functional.cross_entropy, scores, labels)))
    (gradient,) = torch.autograd.grad(losses.sum(), scores)
    return {"scores": scores, "labels": labels, "losses": losses, "score_gradient": gradient}


if __name__ == "__main__":
    torch.manual_seed(1)
    arrays = adamw() | padded_cross_entropy()
    np.savez(FILE, **{name: array.detach().numpy() for name, array in arrays.items()})
