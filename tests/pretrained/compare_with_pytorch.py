"""Compares the pretrained examples with PyTorch, and writes tests/fixtures/pytorch.

It needs a finished build, and a Python with torch, timm, transformers and safetensors.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
import transformers
from cases import CLASSIFY, EMBED, FIXTURES, ROOT, SENTENCES, TOLERANCE


def classify(arrays: dict[str, np.ndarray]) -> torch.Tensor:
    """JPEG decoders differ, so both sides get the image as the example prepared it."""
    net = timm.create_model("resnet18").eval()
    net.load_state_dict(safetensors.torch.load_file(CLASSIFY.weights()))
    return net(torch.from_numpy(arrays["input"]))


def embed(arrays: dict[str, np.ndarray]) -> torch.Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(EMBED.model)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    assert np.array_equal(batch["input_ids"], arrays["input"]), batch["input_ids"]
    tokens = transformers.AutoModel.from_pretrained(EMBED.model).eval()(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1))


def check_safetensors() -> None:
    """The reference library writes a file for Parton to read, and reads one that Parton wrote."""
    table = torch.arange(6).reshape(2, 3)
    types = [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "int64",
        "int32",
        "int16",
        "int8",
        "uint8",
    ]
    tables = {name: table.to(getattr(torch, name), copy=True) for name in types}
    safetensors.torch.save_file(tables, FIXTURES / "tables.safetensors", {"format": "pt"})
    ours = safetensors.torch.load_file(ROOT / "tests/fixtures/v0.1/tables.safetensors")
    for name, value in ours.items():
        assert torch.equal(value, table.to(getattr(torch, name))), name


def main() -> int:
    FIXTURES.mkdir(exist_ok=True)
    outputs = {}
    for case, in_pytorch in ((CLASSIFY, classify), (EMBED, embed)):
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            case.run(ROOT / "build", Path(folder) / "ours.npz")
            ours = dict(np.load(Path(folder) / "ours.npz"))
            expected = outputs[case.example] = in_pytorch(ours).numpy()
        error = np.abs(ours["output"] - expected).max() / np.abs(expected).max()
        print(f"{case.model}: differs from PyTorch {torch.__version__} by {error:.1e}")
        if not error <= TOLERANCE:
            return 1
    np.savez(FIXTURES / "outputs.npz", **outputs)
    check_safetensors()
    return 0


if __name__ == "__main__":
    sys.exit(main())
