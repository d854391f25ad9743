"""Exports a hub's model with PyTorch, in its environment, with its batch or lengths left open.

torch_to_onnx.py FOLDER MODEL OUTPUT.onnx
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

# An extent of 1 would be taken for a constant.
EXAMPLE_BATCH = 2


class Positional(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


def export(module: Any, examples: dict[str, tuple[Any, int]], file: str) -> None:
    """Each example comes with its open axis."""
    torch.onnx.export(
        module.eval(),
        tuple(example for example, _ in examples.values()),
        file,
        input_names=list(examples),
        dynamic_shapes=(tuple({axis: torch.export.Dim.DYNAMIC} for _, axis in examples.values()),),
        external_data=False,
    )


def pretrained(kind: str, folder: Path) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32)


def first_output(model: Any, x: Any) -> Any:
    return model(x)[0]


def resnet50(folder: Path, file: str) -> None:
    """By the older exporter, which most published files of such networks come from."""
    import timm

    model = timm.create_model("resnet50", checkpoint_path=folder / "model.safetensors").eval()
    images = torch.zeros(EXAMPLE_BATCH, 3, 224, 224)
    names = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
    torch.onnx.export(model, (images,), file, dynamo=False, opset_version=17, **names)


def vit(folder: Path, file: str) -> None:
    module = Positional(pretrained("ViTForImageClassification", folder), first_output)
    export(module, {"images": (torch.zeros(EXAMPLE_BATCH, 3, 224, 224), 0)}, file)


def whisper_encoder(folder: Path, file: str) -> None:
    module = Positional(pretrained("WhisperModel", folder).encoder, first_output)
    export(module, {"spectrograms": (torch.zeros(EXAMPLE_BATCH, 80, 3000), 0)}, file)


def decoding_step(model: Any, ids: Any, *past: Any) -> Any:
    """Takes each layer's keys and values, and gives them back after the logits."""
    import transformers

    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    logits = model(ids, past_key_values=cache, use_cache=True).logits
    return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]


def gpt2_step(folder: Path, file: str) -> None:
    model = pretrained("GPT2LMHeadModel", folder)
    config = model.config
    examples = {"ids": (torch.zeros(1, 3, dtype=torch.int64), 1)}
    for index in range(2 * config.n_layer):
        past = torch.zeros(1, config.n_head, 7, config.n_embd // config.n_head)
        examples[f"past{index}"] = past, 2
    export(Positional(model, decoding_step), examples, file)


if __name__ == "__main__":
    exporters = {x.__name__: x for x in (resnet50, vit, whisper_encoder, gpt2_step)}
    exporters[sys.argv[2]](Path(sys.argv[1]), sys.argv[3])
