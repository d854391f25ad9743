"""The timed models that come from a hub: each is an ONNX file, with inputs of one size."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import hub
import models
import numpy as np
from turns import Missing

Inputs = dict[str, np.ndarray]
HERE = Path(__file__).parent


def noise(*shape: int, seed: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def random_ids(count: int, length: int, seed: int) -> np.ndarray:
    """Between BERT's [CLS] and [SEP], whose activations are the largest."""
    ids = np.random.default_rng(seed).integers(1000, 30000, (count, length))
    ids[:, 0], ids[:, -1] = 101, 102
    return ids


def bert_inputs(ids: np.ndarray, mask: np.ndarray) -> Inputs:
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def sentences(batch: int) -> Inputs:
    ids = random_ids(batch, 128, seed=1)
    return bert_inputs(ids, np.ones_like(ids))


def phonemes(_: int) -> Inputs:
    ids = np.random.default_rng(1).integers(3, 100, (1, 40))
    noise_length_and_jitter = np.array([0, 1, 0], "f4")  # So every engine speaks alike.
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": noise_length_and_jitter}


def images(batch: int) -> Inputs:
    return {"images": noise(batch, 3, 224, 224)}


def spectrograms(batch: int) -> Inputs:
    return {"spectrograms": noise(batch, 80, 3000)}


def token_and_past(_: int) -> Inputs:
    past = {f"past{index}": noise(1, 12, 128, 64, seed=index) for index in range(12)}
    return {"ids": np.array([[2000]])} | past


@dataclass(frozen=True)
class HubModel:
    source: hub.Model
    inputs: Callable[[int], Inputs]
    exporter: str = ""  # In torch_to_onnx.py, unless the hub has the ONNX file.
    has_batch: bool = True

    def onnx_file(self) -> Path:
        try:
            folder = self.source.folder()
        except OSError as error:
            raise Missing(f"it does not download: {error}") from error
        if not self.exporter:
            return self.source.weights()
        name = f"exports/{folder.name}-{self.exporter}.onnx"
        return models.converted("torch_to_onnx.py", "torch_onnx", folder, name, self.exporter)


HUB_MODELS = {
    "minilm": HubModel(hub.MINILM_ONNX, sentences),
    "piper": HubModel(hub.PIPER_ONNX, phonemes, has_batch=False),
    "timm-resnet50": HubModel(hub.RESNET50, images, "resnet50"),
    "vit-base": HubModel(hub.VIT, images, "vit"),
    "whisper-encoder": HubModel(hub.WHISPER, spectrograms, "whisper_encoder"),
    "distilgpt2-step": HubModel(hub.DISTILGPT2, token_and_past, "gpt2_step", has_batch=False),
}


def folder_of(name: str, batch: int) -> Path:
    """Raises Missing if the model cannot be had."""

    def fill(folder: Path) -> None:
        (folder / "model.onnx").symlink_to(HUB_MODELS[name].onnx_file().resolve())
        np.savez(folder / "inputs.npz", **HUB_MODELS[name].inputs(batch))

    return models.kept(models.place_of(name, batch), [Path(__file__)], fill)
