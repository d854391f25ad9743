"""A writer is killed, or runs out of space: test_writing.py [KILLS]"""

import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

WRITER = Path(os.environ["PARTON_BUILD"]) / "tests/reliability/writer"
KILLS = int(sys.argv.pop()) if sys.argv[-1].isdigit() else 15
FILES = {"checkpoint", "net-0000.params", "net-symbol.json"}


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))


class WritingTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write_and_kill(self, seconds):
        with subprocess.Popen([WRITER, "both"], cwd=self.folder, stdout=subprocess.PIPE) as writer:
            self.assertEqual(writer.stdout.readline(), b"written\n")
            time.sleep(seconds)
            writer.kill()

    def has_nameless_files(self):
        try:
            os.close(os.open(self.folder, os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            return False
        return True

    def test_a_killed_writer_leaves_whole_files(self):
        delays = random.Random(0)
        for _ in range(KILLS):
            self.write_and_kill(delays.uniform(0, 0.05))
            subprocess.run([WRITER, "check"], cwd=self.folder, check=True)
            whole_sizes = {(self.folder / name).stat().st_size for name in FILES}
            for stray in [file for file in self.folder.iterdir() if file.name not in FILES]:
                if self.has_nameless_files():
                    self.assertIn(stray.stat().st_size, whole_sizes)
                stray.unlink()

    def test_a_writer_without_space_says_so_and_changes_nothing(self):
        self.write_and_kill(0)
        before = {file.name: file.read_bytes() for file in self.folder.iterdir()}
        for job, name in (("both", "net-0000.params"), ("checkpoint", "checkpoint")):
            done = subprocess.run(
                [WRITER, job],
                cwd=self.folder,
                preexec_fn=limit_file_size,
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.stderr, f"cannot write {name}: File too large\n")
            self.assertEqual({f.name: f.read_bytes() for f in self.folder.iterdir()}, before)


if __name__ == "__main__":
    unittest.main()
