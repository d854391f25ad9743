"""Writes tests/fixtures/vit and tests/fixtures/pytorch/label_smoothing.npz.

The first is a tiny ViTForImageClassification with random weights, its answers, and its weights
after three training steps. It needs a Python with torch and transformers.
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/vit"
CONFIG = {
    "num_labels": 5,
    "image_size": 12,
    "patch_size": 4,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "layer_norm_eps": 0.01,
}
NORM_LIMIT = 0.25


def saved(net: Any) -> bytes:
    """Transformers renames weights as it saves them."""
    with tempfile.TemporaryDirectory() as folder:
        net.save_pretrained(folder)
        return (Path(folder) / "model.safetensors").read_bytes()


def fine_tune(net: Any, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Returns each step's norm. The embeddings are frozen."""
    net.vit.embeddings.requires_grad_(False)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.125, momentum=0.9)
    norms = []
    for _ in range(3):
        optimizer.zero_grad()
        logits = net(images).logits
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(net.parameters(), NORM_LIMIT))
        optimizer.step()
    assert min(norms) > NORM_LIMIT, norms
    return torch.stack(norms)


def smoothed_losses() -> dict[str, torch.Tensor]:
    """The classes are on axis 1, and the losses are each sample's mean."""
    scores = (3 * torch.randn(3, 5, 4)).requires_grad_()
    sparse = torch.randint(5, (3, 4))
    sparse[0, 1] = sparse[2, 0] = sparse[2, 3] = -100
    dense = torch.randn(3, 5, 4).softmax(1)
    arrays = {"scores": scores.detach(), "sparse": sparse, "dense": dense}
    for kind, labels in (("sparse", sparse), ("dense", dense)):
        loss = torch.nn.CrossEntropyLoss(label_smoothing=0.2)
        losses = torch.stack([loss(scores[i : i + 1], labels[i : i + 1]) for i in range(3)])
        arrays[f"{kind}_losses"] = losses.detach()
        arrays[f"{kind}_gradient"] = torch.autograd.grad(losses.sum(), scores)[0]
    return arrays


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    torch.manual_seed(1)
    net = transformers.ViTForImageClassification(transformers.ViTConfig(**CONFIG))
    images, labels = torch.randn(3, 3, 12, 12), torch.tensor([4, 0, 2])
    with torch.no_grad():
        # Transformers' own initialization is so small that attention would be nearly uniform.
        for name, weight in net.named_parameters():
            weight.normal_(1 if weight.ndim == 1 and name.endswith("weight") else 0, 0.35)
        answers = {"images": images, "labels": labels, "logits": net(images).logits}
    (FIXTURES / "model.safetensors").write_bytes(saved(net))
    precise = fine_tune(copy.deepcopy(net).double(), images.double(), labels)
    answers["norms"] = fine_tune(net, images, labels)
    # Some random models magnify rounding so much that float32 cannot judge another float32.
    assert torch.allclose(answers["norms"].double(), precise, rtol=1e-6, atol=0)
    (FIXTURES / "tuned.safetensors").write_bytes(saved(net))
    np.savez(FIXTURES / "answers.npz", **{name: x.numpy() for name, x in answers.items()})
    smoothing = {name: x.numpy() for name, x in smoothed_losses().items()}
    np.savez(FIXTURES.parent / "pytorch/label_smoothing.npz", **smoothing)


if __name__ == "__main__":
    main()
