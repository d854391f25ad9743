"""The sources of a finished build, with their flags, for the checks that tools/lint runs."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "parton"
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Unit:
    source: Path
    flags: list[str]
    inputs: list[Path]
    is_joined: bool = False  # A unity build compiled it together with others.

    def stamp(self, check: str, version: str, settings: Iterable[Path] = ()) -> Path:
        """A file that exists once this content has passed that check."""
        text = f"{version} {self.source} {self.flags}".replace(str(ROOT), "")
        digest = hashlib.sha256(text.encode())
        for path in [*settings, *self.inputs]:
            digest.update(path.read_bytes())
        (CACHE / check).mkdir(parents=True, exist_ok=True)
        return CACHE / check / digest.hexdigest()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    """The project's own files that went into each object, as Ninja recorded them."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        target, *lines = record.splitlines()
        paths = (line.strip() for line in lines)
        own = (path for path in paths if path[0] != "/" or path.startswith(f"{ROOT}/"))
        inputs[target.split(": #")[0]] = [(build / path).resolve() for path in own]
    return inputs


def sources_of(compiled: Path, build: Path) -> list[Path]:
    """A unity build compiles lists of sources. Generated sources are not checked."""
    names = [compiled]
    if re.search(r"-unity\d+\.c(pp)?$", compiled.name):
        names = [Path(name) for name in re.findall(r"#include<(.*)>", compiled.read_text())]
    return [name.resolve() for name in names if not name.resolve().is_relative_to(build)]


def built_units(build: Path) -> list[Unit]:
    inputs = inputs_by_object(build)
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [
            word for word in words if word.startswith(("-I", "-isystem", "-D", "-std", "-fopenmp"))
        ]
        sources = sources_of((build / entry["file"]).resolve(), build)
        for source in sources:
            units.append(Unit(source, flags, [source, *inputs[entry["output"]]], len(sources) > 1))
    return units


def on_all_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, items))


def passes(command: list[str], build: Path) -> bool:
    """Prints what the command said if it fails."""
    result = subprocess.run(command, cwd=build, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0
