"""An installation works after it has moved, with no environment variable at run time."""

import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["PARTON_BUILD"])
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class InstallTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", cls.folder / "root")
        first_prefix = next(cls.folder.glob("root/**/bin/parton")).parents[1]
        cls.prefix = first_prefix.rename(cls.folder / "moved")
        cls.parton = cls.prefix / "bin/parton"
        pkgconfig = next(cls.prefix.glob("**/parton.pc")).parent
        cls.has_mpi = (pkgconfig / "parton-mpi.pc").exists()
        cls.build_env = os.environ | {"PKG_CONFIG_PATH": str(pkgconfig)}

    def compile(self, source, package, compiler=("c++", "-std=c++20")):
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", package, env=self.build_env))
        program = self.folder / source.stem
        run(*compiler, "-Wall", "-Wextra", "-Werror", source, "-o", program, *flags)
        return program

    def test_the_readme_program_builds_with_pkg_config(self):
        source = ROOT / "examples/quickstart.cc"
        self.assertIn(source.read_text().split("\n", 1)[1], (ROOT / "README.md").read_text())
        program = self.compile(source, "parton")
        self.assertIn("claimed 4 of 4", run(program, cwd=self.folder, env={}))
        text = run(self.parton, "run", "net", "--input", "data=1x100", cwd=self.folder, env={})
        self.assertIn("float32 (1, 10)", text)

    def test_it_runs_an_mxnet_model_an_onnx_model_and_quantized_ones(self):
        program = self.compile(ROOT / "tests/install/models.cc", "parton")
        text = run(ROOT / "tests/install/run_models", "env", "-i", program)
        self.assertEqual(text.count(" agrees\n"), 4)

    def test_a_c_program_builds_on_the_predict_library(self):
        program = self.compile(ROOT / "examples/predict.c", "parton-predict", ("cc", "-std=c99"))
        net = ROOT / "tests/fixtures/mxnet/net"
        files = f"{net}-symbol.json", f"{net}-0000.params"
        scores = run(program, *files, "data", *"5244", input="\0" * 640, env={}).split()
        self.assertEqual(len(scores), 5 * 3)

    def test_the_readme_program_builds_with_cmake(self):
        build = self.folder / "cmake"
        source = f"-DSOURCE={ROOT / 'examples/quickstart.cc'}"
        prefix = f"-DCMAKE_PREFIX_PATH={self.prefix}"
        run("cmake", "-S", ROOT / "tests/install/cmake", "-B", build, "-GNinja", source, prefix)
        run("cmake", "--build", build)
        self.assertIn("claimed 4 of 4", run(build / "net", cwd=build, env={}))
        if self.has_mpi:
            self.assertEqual(run(build / "ranks", env={}), "rank 0 of 1\n")

    def test_parton_mpi_is_in_pkg_config(self):
        if not self.has_mpi:
            self.skipTest("it was built without MPI")
        program = self.compile(ROOT / "tests/install/ranks.cc", "parton-mpi")
        self.assertEqual(run(program, env={}), "rank 0 of 1\n")

    def test_the_example_plugin_builds_outside_the_tree_and_is_found_by_name(self):
        build = self.folder / "plugin"
        run("meson", "setup", build, ROOT / "examples/plugin", env=self.build_env)
        self.assertIn(
            "claimed 2 of 4",
            run("meson", "test", "-C", build, "--verbose", "chain", env=self.build_env),
        )
        run("meson", "install", "-C", build, env=self.build_env)
        listed = run(self.parton, "backends", env={})
        for part in ("reject (bool", "add_input: gives", "plain: core operators"):
            self.assertIn(part, listed)
        text = run(
            self.parton, "check-backend", "explog", "--graphs", "20", cwd=self.folder, env={}
        )
        self.assertIn("; 0 of", text)

    def test_two_processes_export_the_same_bytes(self):
        model = ROOT / "tests/fixtures/mxnet/net"
        for name, parton in (("a", self.parton), ("b", BUILD / "tools/parton")):
            run(
                parton,
                "optimize",
                model,
                "--input",
                "data=1x2x4x4",
                "--backend",
                "hpu",
                "--output",
                self.folder / name,
            )
        for suffix in ("-symbol.json", "-0000.params"):
            self.assertEqual(
                (self.folder / f"a{suffix}").read_bytes(), (self.folder / f"b{suffix}").read_bytes()
            )


if __name__ == "__main__":
    unittest.main()
