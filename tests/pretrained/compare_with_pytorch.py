"""Compares the pretrained models with PyTorch, and writes tests/fixtures/pytorch.

compare_with_pytorch.py [BUILD]

It needs a finished build, and a Python with torch, timm, transformers and safetensors.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
import transformers
from cases import (
    CLASSIFY,
    EMBED,
    FIXTURES,
    GENERATIONS,
    GREEDY_TOKENS,
    LOGIT_STRIDE,
    LOGIT_WAYS,
    ROOT,
    SENTENCES,
    TOLERANCE,
    Generation,
)
from tiny_decoders import greedy, load


def classify(arrays: dict[str, np.ndarray]) -> torch.Tensor:
    """JPEG decoders differ, so both sides get the image as the example prepared it."""
    net = timm.create_model("resnet18").eval()
    net.load_state_dict(safetensors.torch.load_file(CLASSIFY.model.weights()))
    return net(torch.from_numpy(arrays["input"]))


def embed(arrays: dict[str, np.ndarray]) -> torch.Tensor:
    folder = EMBED.model.folder()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    assert np.array_equal(batch["input_ids"], arrays["input"]), batch["input_ids"]
    tokens = transformers.AutoModel.from_pretrained(folder).eval()(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1))


def generate(case: Generation) -> tuple[dict[str, Any], np.ndarray]:
    """What `parton generate` must report, and the logits at every position of the whole text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.model.folder())
    if case.is_chat:
        messages = [{"role": "user", "content": case.prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    else:
        prompt = tokenizer(case.prompt)["input_ids"]
    net = load(case.model.folder())
    tokens, lead = greedy(net, torch.tensor(prompt), GREEDY_TOKENS)
    assert lead > 2 * TOLERANCE, f"rounding may choose a token after '{case.prompt}'"
    ids = tokens.tolist()
    report = {"prompt_ids": prompt, "ids": ids, "text": tokenizer.decode(ids)}
    return report, net(torch.tensor([prompt + ids])).logits.numpy()


def check_close(what: str, ours: np.ndarray, expected: np.ndarray) -> None:
    assert ours.shape == expected.shape, f"{what}: {ours.shape} and {expected.shape}"
    error = np.abs(ours - expected).max() / np.abs(expected).max()
    print(f"{what}: differs from PyTorch {torch.__version__} by {error:.1e}")
    if not error <= TOLERANCE:
        sys.exit(1)


def compare_examples(build: Path, scratch: Path) -> None:
    outputs = {}
    for case, in_pytorch in ((CLASSIFY, classify), (EMBED, embed)):
        case.run(build, scratch)
        ours = dict(np.load(scratch))
        outputs[case.example] = in_pytorch(ours).numpy()
        check_close(case.model.name, ours["output"], outputs[case.example])
    np.savez(FIXTURES / "outputs.npz", **outputs)


def compare_decoders(build: Path, scratch: Path) -> None:
    reports, samples = {}, {}
    for name, case in GENERATIONS.items():
        expected, logits = generate(case)
        case.write_logits(build, expected["prompt_ids"] + expected["ids"], scratch)
        for way in LOGIT_WAYS:
            check_close(f"{name}, {way}", np.load(scratch)[way], logits)
        ours = case.run(build)
        for key, value in expected.items():
            assert ours[key] == value, f"{name}: {key} is {ours[key]!r}, and not {value!r}"
        reports[name] = expected | {"largest_logit": float(np.abs(logits).max())}
        samples[name] = logits.ravel()[::LOGIT_STRIDE]
    (FIXTURES / "generations.json").write_text(json.dumps(reports) + "\n")
    np.savez(FIXTURES / "logits.npz", **samples)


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


def main() -> None:
    build = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "build"
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        compare_decoders(build, Path(folder) / "ours.npz")
        compare_examples(build, Path(folder) / "ours.npz")
    check_safetensors()


if __name__ == "__main__":
    main()
