"""Includes point in one direction, and the public API is documented and alone exported."""

import os
import re
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["PARTON_BUILD"])
ROOT = Path(__file__).parents[2]
# Each may include those before it.
ROOMS = [
    "base",
    "graph",
    "tensor",
    "ops",
    "formats",
    "partition",
    "runtime",
    "gluon",
    "profiler",
    "testing",
    "dist",
    "predict",
]


def sources(*folders):
    files = [f for name in folders for f in (ROOT / name).rglob("*") if f.suffix in (".h", ".cc")]
    assert files, folders
    return files


def includes(file):
    return re.findall(r'^#\s*include\s*([<"])([^>"]+)', file.read_text(), re.MULTILINE)


def exported(library):
    command = ["nm", "--dynamic", "--defined-only", "--demangle", library]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [line.split(maxsplit=2)[2] for line in lines]


class LayoutTest(unittest.TestCase):
    def test_a_room_includes_only_earlier_ones(self):
        self.assertEqual({f.name for f in (ROOT / "src").iterdir() if f.is_dir()}, set(ROOMS))
        for place, room in enumerate(ROOMS):
            for file in sources(f"src/{room}"):
                for bracket, name in includes(file):
                    if bracket == '"' or (ROOT / "src" / name).is_file():
                        self.assertIn(name.split("/")[0], ROOMS[: place + 1], f"{file}: {name}")

    def test_everything_else_sees_the_public_headers_alone(self):
        for folder in ("backends", "examples", "tools", "tests"):
            for file in sources(folder):
                for _, name in includes(file):
                    self.assertNotIn("..", name, file)
                    self.assertFalse((ROOT / "src" / name).is_file(), f"{file}: {name}")
        for build_file in ROOT.glob("[!s]*/**/meson.build"):
            self.assertNotIn("private_headers", build_file.read_text(), build_file)

    def test_public_headers_show_no_dependency(self):
        for file in sources("include"):
            for bracket, name in includes(file):
                is_standard = re.fullmatch(r"[a-z_]+|std[a-z]+\.h", name)
                self.assertTrue(
                    bracket == "<" and (is_standard or name.startswith("parton/")), file
                )

    def test_only_the_transport_calls_mpi_and_the_core_does_not_link_it(self):
        callers = [f.name for f in sources("src") if ("<", "mpi.h") in includes(f)]
        self.assertEqual(sorted(callers), ["mpi_calls.h", "roll_call.h", "transport.cc"])
        needed = subprocess.run(["ldd", BUILD / "libparton.so"], capture_output=True, text=True)
        self.assertIn("libc.so", needed.stdout)
        self.assertNotIn("libmpi", needed.stdout)

    def test_the_opencl_generator_knows_nothing_of_the_driver(self):
        for file in sources("backends/opencl/generator"):
            for _, name in includes(file):
                self.assertFalse(name.startswith(("CL/", "driver/")), f"{file}: {name}")

    def test_only_what_the_headers_declare_is_exported(self):
        words = {w for file in sources("include") for w in re.findall(r"\w+", file.read_text())}
        for library in [BUILD / "libparton.so", *BUILD.glob("src/dist/libparton-mpi.so")]:
            for symbol in exported(library):
                name = re.sub(r"^(typeinfo|typeinfo name|vtable) for |\[abi:\w+\]", "", symbol)
                self.assertRegex(name, r"^parton::")
                self.assertNotIn("Impl::", name)
                self.assertLessEqual(set(re.findall(r"\w+", name.split("(")[0])), words, symbol)
        for backend in BUILD.glob("backends/*.so"):
            self.assertEqual(exported(backend), ["parton_plugin"])

    def test_every_exported_declaration_has_a_contract(self):
        """One comment may head a group of declarations, which a blank line ends."""
        bare = []
        for file in sources("include"):
            for group in re.split(r"\n\n(?=\S)", file.read_text()):
                start = group.partition("PARTON_API")
                if start[1] and "//" not in start[0] + start[2].partition("\n")[0]:
                    bare.append(f"{file.name}: {start[2].splitlines()[0]}")
        self.assertEqual([line for line in bare if "operator<<" not in line], [])


if __name__ == "__main__":
    unittest.main()
