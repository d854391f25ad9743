"""The pretrained models, and how Parton runs them."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tools/benchmarks"))

import hub  # noqa: E402

PHOTO = ROOT.parent / "shared/odd-files/kitten.jpg"
FIXTURES = ROOT / "tests/fixtures/pytorch"
TOLERANCE = 1e-4
GREEDY_TOKENS = 64
# One logit in so many is stored. As a prime, it picks other tokens at each position.
LOGIT_STRIDE = 4099


@dataclass
class Example:
    example: str
    model: hub.Model
    arguments: list[str]
    takes_folder: bool = False

    def run(self, build: Path, output: Path) -> str:
        """Returns what the example printed."""
        source = self.model.folder() if self.takes_folder else self.model.weights()
        command = [build / "examples" / self.example, source, *self.arguments, "--output", output]
        return subprocess.check_output(command, text=True)


@dataclass
class Generation:
    model: hub.Model
    prompt: str
    is_chat: bool = False

    def run(self, build: Path) -> dict[str, Any]:
        """Returns the report of `parton generate`."""
        command = [build / "tools/parton", "generate", self.model.folder(), "--prompt", self.prompt]
        command += ["--max-tokens", str(GREEDY_TOKENS), "--ignore-eos", "--json"]
        command += ["--backend", "hpu"] + ([] if self.is_chat else ["--raw"])
        return json.loads(subprocess.check_output(command))

    def write_logits(self, build: Path, ids: list[int], output: Path) -> None:
        """The file has an array for each of LOGIT_WAYS."""
        subprocess.check_call([build / "tests/logits", self.model.folder(), output, *map(str, ids)])


CLASSIFY = Example("classify", hub.RESNET18, [str(PHOTO)])
SENTENCES = ["a cat sits on the mat", "the kitten is resting on a small rug", "prices fell"]
EMBED = Example("embed", hub.MINILM, SENTENCES, takes_folder=True)

GENERATIONS = {
    "smollm2_chat": Generation(hub.SMOLLM2, "Explain why the sea is salty.", is_chat=True),
    "smollm2": Generation(hub.SMOLLM2, "The lighthouse keeper opened the door, and"),
    # Its characters span tokens, and the last one is cut short.
    "distilgpt2": Generation(hub.DISTILGPT2, "“I don’t know,” she said. “The café"),
}
LOGIT_WAYS = ("default", "hpu", "hpu_cached")
