"""A folder with a small model, in which to run the command."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["PARTON_BUILD"])
FIXTURES = Path(__file__).parents[1] / "fixtures"
INPUT = ["--input", "data=2x2x4x4"]


class CommandCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(FIXTURES / "mxnet/net-symbol.json", self.folder / "nét-symbol.json")
        shutil.copy(FIXTURES / "mxnet/net-0000.params", self.folder / "nét-0042.params")

    def parton(self, *args, status=0, **settings):
        command = [BUILD / "tools/parton", *args]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **settings)
        self.assertEqual(done.returncode, status, done.stderr)
        if status == 1:
            self.assertEqual(done.stderr.count("\n"), 1, done.stderr)
        return done.stdout if status == 0 else done.stderr
