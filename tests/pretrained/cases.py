"""The two pretrained examples: where their weights are, and how they are run."""

import hashlib
import os
import subprocess
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PHOTO = ROOT.parent / "shared/odd-files/kitten.jpg"
FIXTURES = ROOT / "tests/fixtures/pytorch"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "parton/weights"
TOLERANCE = 1e-4


@dataclass
class Case:
    example: str
    model: str
    sha256: str
    arguments: list[str]

    def weights(self) -> Path:
        """Downloads them once. Raises OSError if the hub cannot give them."""
        file = CACHE / f"{self.sha256}.safetensors"
        if not file.exists():
            hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
            url = f"{hub}/{self.model}/resolve/main/model.safetensors"
            with urllib.request.urlopen(url, timeout=60) as response:
                content = response.read()
            if hashlib.sha256(content).hexdigest() != self.sha256:
                raise OSError(f"{url} is no longer the file that PyTorch's outputs are for")
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_bytes(content)
            partial.replace(file)
        return file

    def run(self, build: Path, output: Path) -> str:
        """Returns what the example printed."""
        command = [str(build / "examples" / self.example), str(self.weights()), *self.arguments]
        return subprocess.check_output([*command, "--output", str(output)], text=True)


CLASSIFY = Case(
    "classify",
    "timm/resnet18.a1_in1k",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    [str(PHOTO)],
)
SENTENCES = ["a cat sits on the mat", "the kitten is resting on a small rug", "prices fell"]
EMBED = Case(
    "embed",
    "sentence-transformers/all-MiniLM-L6-v2",
    "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    [
        "101,1037,4937,7719,2006,1996,13523,102",
        "101,1996,18401,2003,8345,2006,1037,2235,20452,102",
        "101,7597,3062,102",
    ],
)
