"""Runs clang-tidy on every C++ file, except those that passed before with the same content."""

import hashlib
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "parton" / "clang-tidy"
BATCH = 16


@dataclass
class Unit:
    source: Path
    flags: list[str]
    inputs: list[Path]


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
    if re.search(r"-unity\d+\.cpp$", compiled.name):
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
        for source in sources_of((build / entry["file"]).resolve(), build):
            units.append(Unit(source, flags, [source, *inputs[entry["output"]]]))
    return units


def extension_unit() -> Unit:
    """The test extension, which only its own test builds, against the header in MXNet's wheel."""
    mxnet = importlib.util.find_spec("mxnet")
    assert mxnet and mxnet.origin, "run this with tools/python"
    source = ROOT / "tests" / "oracle" / "extension.cc"
    return Unit(source, ["-std=c++17", f"-isystem{Path(mxnet.origin).parent}/include"], [source])


def stamp_of(unit: Unit, version: str) -> Path:
    configs = [
        folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(ROOT)
    ]
    digest = hashlib.sha256(f"{version} {unit.source} {unit.flags}".replace(str(ROOT), "").encode())
    for path in [*filter(Path.exists, configs), *unit.inputs]:
        digest.update(path.read_bytes())
    return CACHE / digest.hexdigest()


def in_batches(units: list[Unit]) -> list[list[Unit]]:
    """Most of the time goes into the system's headers, so a target's files are checked joined."""
    targets: dict[tuple[str, ...], list[Unit]] = {}
    for unit in units:
        targets.setdefault(tuple(unit.flags), []).append(unit)
    batches = [
        target[start : start + BATCH]
        for target in targets.values()
        for start in range(0, len(target), BATCH)
    ]
    return sorted(batches, key=len, reverse=True)


def check(batch: list[Unit], build: Path, version: str) -> bool:
    *others, last = batch
    joined = [f"-include{os.path.relpath(unit.source, build)}" for unit in others]
    command = ["clang-tidy", "--quiet", str(last.source), "--", *last.flags, *joined]
    result = subprocess.run(command, cwd=build, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    for unit in batch:
        stamp_of(unit, version).touch()
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    version = output_of("clang-tidy", "--version").splitlines()[0]
    units = [*built_units(build), extension_unit()]
    batches = in_batches([unit for unit in units if not stamp_of(unit, version).exists()])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda batch: check(batch, build, version), batches))
    clean = sum(stamp_of(unit, version).exists() for unit in units)
    print(f"clang-tidy: {clean} of {len(units)} files are known to be clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
