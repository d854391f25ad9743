"""The published tokenizers that are checked, and how Parton's is run on texts."""

import hashlib
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cases import ROOT, hub

FIXTURES = ROOT / "tests/fixtures/tokenizers"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [
    CHAT_MODEL,
    "distilbert/distilgpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
]
FILES = ["tokenizer.json", "tokenizer_config.json"]


def download(model: str) -> Path:
    """Returns a folder with the model's FILES. Raises OSError if the hub cannot give them."""
    return [hub.download(model, name) for name in FILES][0].parent


def checksum(folder: Path) -> str:
    return hashlib.sha256(b"".join((folder / name).read_bytes() for name in FILES)).hexdigest()


def parton_results(build: Path, folder: Path, requests: Sequence[Any]) -> list[Any]:
    """A request is a text or a conversation; see tokenize.cc."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.check_output([build / "tests/tokenize", folder], input=lines.encode())
    return [json.loads(line) for line in output.splitlines()]
