"""Compiles each header and each joined source by itself, since joining hides a missing include.

Parsing the large system headers would take most of the time, so they are precompiled. A file gets
only those that it includes anyway. One that it includes too late shows in the header that needs it.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from units import Unit, built_units, on_all_cores, output_of, passes

LARGE = ["algorithm", "filesystem", "functional", "memory", "string"]
LARGE += ["catch2/catch.hpp", "fmt/format.h", "nlohmann/json.hpp"]
LEAST_USERS = 3  # Fewer files do not repay a precompiled header.

# The options that a precompiled header must share with its users, and the headers in it.
Prelude = tuple[tuple[str, ...], tuple[str, ...]]


def command_for(unit: Unit) -> list[str]:
    return ["clang++", "-w", *unit.flags, "-xc++", str(unit.source)]


def header_units(units: list[Unit], build: Path) -> list[Unit]:
    """Highway's "-inl.h" files are parts of the source that includes them."""
    headers: dict[Path, Unit] = {}
    for unit in units:
        for path in unit.inputs:
            is_own = path.suffix == ".h" and not path.is_relative_to(build)
            if is_own and not path.name.endswith("-inl.h") and "-std=c++20" in unit.flags:
                headers.setdefault(path, Unit(path, unit.flags, unit.inputs))
    return list(headers.values())


def prelude_of(unit: Unit, build: Path) -> Prelude:
    listed = subprocess.run([*command_for(unit), "-M"], cwd=build, capture_output=True, text=True)
    options = (flag for flag in unit.flags if flag.startswith(("-std", "-fopenmp", "-D_")))
    headers = (name for name in LARGE if re.search(rf"/{re.escape(name)}\s", listed.stdout))
    return tuple(options), tuple(headers)


def precompile(prelude: Prelude, file: Path) -> list[str]:
    options, headers = prelude
    file.write_text("".join(f"#include <{name}>\n" for name in headers))
    compiled = file.with_suffix(".pch")
    output_of("clang++", *options, "-fpch-instantiate-templates", file, "-o", compiled)
    return ["-include-pch", str(compiled)]


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    version = output_of("clang++", "--version").splitlines()[0]
    built = built_units(build)
    units = [unit for unit in built if unit.is_joined] + header_units(built, build)
    due = [unit for unit in units if not unit.stamp("compile-alone", version).exists()]
    preludes = on_all_cores(lambda unit: prelude_of(unit, build), due)
    common = [prelude for prelude, users in Counter(preludes).items() if users >= LEAST_USERS]
    with tempfile.TemporaryDirectory() as folder:
        files = {prelude: Path(folder) / f"{number}.hpp" for number, prelude in enumerate(common)}
        made = on_all_cores(lambda prelude: precompile(prelude, files[prelude]), common)
        precompiled = dict(zip(common, made, strict=True))

        def check(task: tuple[Unit, Prelude]) -> bool:
            unit, prelude = task
            if not passes(
                [*command_for(unit), "-fsyntax-only", *precompiled.get(prelude, [])], build
            ):
                return False
            unit.stamp("compile-alone", version).touch()
            return True

        failures = on_all_cores(check, zip(due, preludes, strict=True)).count(False)
    print(f"{len(units) - failures} of {len(units)} sources and headers compile by themselves")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
