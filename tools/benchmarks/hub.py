"""Pretrained models for the benchmarks and the tests, each kept in a folder like the hub's."""

import hashlib
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from environments import CACHE

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
DECODER = ("config.json", "generation_config.json", *TOKENIZER)


def download(model: str, name: str, sha256: str = "") -> Path:
    """Fetches a model's file once. Raises OSError if the hub cannot give it."""
    file = CACHE / "weights" / model.split("/")[1] / name
    if not file.exists():
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        url = f"{hub}/{model}/resolve/main/{name}"
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
        if sha256 and hashlib.sha256(content).hexdigest() != sha256:
            raise OSError(f"{url} no longer has the checksum {sha256}")
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(content)
        partial.replace(file)
    return file


@dataclass(frozen=True)
class Model:
    name: str
    sha256: str  # Of the weights, as stored answers hold for those alone.
    other_files: tuple[str, ...] = ()
    weights_file: str = "model.safetensors"

    def weights(self) -> Path:
        return download(self.name, self.weights_file, self.sha256)

    def folder(self) -> Path:
        for name in self.other_files:
            download(self.name, name)
        return self.weights().parent


RESNET18 = Model(
    "timm/resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
)
RESNET50 = Model(
    "timm/resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
)
MINILM = Model(
    "sentence-transformers/all-MiniLM-L6-v2",
    "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    ("config.json", *TOKENIZER),
)
MINILM_ONNX = Model(
    "Xenova/all-MiniLM-L6-v2",
    "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    weights_file="onnx/model.onnx",
)
SMOLLM2 = Model(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
    DECODER,
)
DISTILGPT2 = Model(
    "distilbert/distilgpt2",
    "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
    DECODER,
)
VIT = Model(
    "google/vit-base-patch16-224",
    "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
    ("config.json",),
)
WHISPER = Model(
    "openai/whisper-tiny",
    "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
    ("config.json",),
)
PIPER_ONNX = Model(
    "rhasspy/piper-voices",
    "6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22",
    weights_file="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
)
