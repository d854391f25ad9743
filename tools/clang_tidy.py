"""Runs clang-tidy on every C++ file, except those that passed before with the same content."""

import importlib.util
import os
import sys
from pathlib import Path

from units import ROOT, Unit, built_units, on_all_cores, output_of, passes

BATCH = 16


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
    return unit.stamp("clang-tidy", version, filter(Path.exists, configs))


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
    if not passes(command, build):
        return False
    for unit in batch:
        stamp_of(unit, version).touch()
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    version = output_of("clang-tidy", "--version").splitlines()[0]
    units = [*built_units(build), extension_unit()]
    batches = in_batches([unit for unit in units if not stamp_of(unit, version).exists()])
    results = on_all_cores(lambda batch: check(batch, build, version), batches)
    clean = sum(stamp_of(unit, version).exists() for unit in units)
    print(f"clang-tidy: {clean} of {len(units)} files are known to be clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
