"""Products are right on each of Debian's builds of OpenBLAS."""

import os
import subprocess
import unittest
from pathlib import Path

PRODUCTS = Path(os.environ["PARTON_BUILD"]) / "tests/products"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "parton/openblas"


class BlasTest(unittest.TestCase):
    def multiply(self, **settings):
        done = subprocess.run([PRODUCTS], env=os.environ | settings, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.strip()

    def check_build(self, name, kind):
        folders = list(CACHE.glob(f"usr/lib/*/openblas-{name}"))
        if not folders:
            self.skipTest("'tools/setup --lint' unpacks the other builds")
        # A preloaded library wins over any path that the program was linked with.
        self.assertEqual(self.multiply(LD_PRELOAD=str(folders[0] / "libopenblas.so.0")), kind)

    def test_the_installed_build(self):
        self.assertIn(self.multiply(), "012")

    def test_the_serial_build(self):
        self.check_build("serial", "0")

    def test_the_openmp_build(self):
        self.check_build("openmp", "2")


if __name__ == "__main__":
    unittest.main()
