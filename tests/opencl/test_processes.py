"""The tests of opencl that need a process of their own: with a cache, or under Oclgrind."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

TESTS = Path(os.environ["PARTON_BUILD"]) / "tests/opencl/opencl_tests"


class ProcessTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_tests(self, tags, *wrapper, **environment):
        done = subprocess.run(
            [*wrapper, TESTS, tags],
            capture_output=True,
            text=True,
            env=os.environ | {name: str(value) for name, value in environment.items()},
        )
        if done.returncode == 77:
            self.skipTest(done.stdout.strip())
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertIn("All tests passed", done.stdout)
        return done.stdout


class DriverTest(ProcessTest):
    def test_stored_binaries_serve_another_process_unless_they_are_damaged(self):
        recipes = self.folder / "recipes"

        # PoCL's own cache starts empty each time, so that it cannot stand in for the binaries.
        def origin():
            with tempfile.TemporaryDirectory() as own:
                return self.run_tests("[stored]", PARTON_RECIPE_CACHE=recipes, POCL_CACHE_DIR=own)

        self.assertIn("compiled 1, loaded 0", origin())
        self.assertIn("compiled 0, loaded 1", origin())
        stored = max((f for f in recipes.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
        damaged = bytearray(stored.read_bytes())
        damaged[len(damaged) // 2] ^= 0xFF
        stored.write_bytes(damaged)
        self.assertIn("compiled 1, loaded 0", origin())

    def test_a_program_ends_cleanly_while_the_driver_is_busy(self):
        self.run_tests("[unread]", POCL_CACHE_DIR=self.folder)

    def test_there_may_be_no_platform(self):
        environment = os.environ | {"OCL_ICD_VENDORS": str(self.folder), "OCL_ICD_FILENAMES": ""}
        done = subprocess.run([TESTS], capture_output=True, text=True, env=environment)
        self.assertEqual(done.returncode, 77, done.stdout + done.stderr)


@unittest.skipUnless(shutil.which("oclgrind"), "tools/setup --opencl installs Oclgrind")
class OclgrindTest(ProcessTest):
    """A processor runs a group's work-items in turn, and so hides races that a GPU would show."""

    def simulate(self, tests, *options):
        log = self.folder / "oclgrind.log"
        checks = ["--data-races", "--uniform-writes", "--check-api"]
        output = self.run_tests(tests, "oclgrind", *checks, "--log", log, *options)
        self.assertEqual(log.read_text(), "")
        return output

    def test_kernels_have_no_races_and_stay_in_bounds(self):
        self.assertIn("device: Oclgrind", self.simulate("[kernels]"))

    def test_the_same_in_the_smallest_groups_that_have_tiled_products(self):
        self.simulate("[kernels]~[tiles]", "--max-wgsize", "32")

    def test_the_same_on_a_device_with_little_local_memory(self):
        self.simulate("[kernels]~[tiles]", "--local-mem-size", "1024")

    def test_kernels_use_no_uninitialized_values(self):
        """Oclgrind 21.10 can check that only in unoptimized code, in a process for each test, and
        without the vector types of tiled products, which groups of 16 rule out."""
        source = Path(__file__).with_name("kernels_test.cc").read_text()
        names = re.findall(r'TEST_CASE\("([^"]+)",\s+"\[kernels\]"', source)
        self.assertGreater(len(names), 10)
        options = ["--uninitialized", "--build-options", "-cl-opt-disable", "--max-wgsize", "16"]
        for name in names:
            with self.subTest(name):
                self.simulate(name.replace(",", r"\,"), *options)

    def test_a_full_device_recovers(self):
        self.simulate("[full]", "--global-mem-size", str(8 << 20))


if __name__ == "__main__":
    unittest.main()
