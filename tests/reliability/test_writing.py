"""A writer is killed, or runs out of space: test_writing.py [KILLS]"""

import itertools
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

WRITER = Path(os.environ["PARTON_BUILD"]) / "tests/reliability/writer"
EXPORTER = WRITER.with_name("exporter")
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
                if self.has_nameless_files() and stray.is_file():
                    self.assertIn(stray.stat().st_size, whole_sizes)

    def export(self, *words):
        command = [EXPORTER, *map(str, words)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def after_each_rename(self, epoch, *how):
        """What loads under two epochs, once an export of model 2 over model 1 is cut off."""
        seen = []
        for renames in itertools.count():
            shutil.rmtree(self.folder)
            self.folder.mkdir()
            self.export(1, 0)
            is_done = self.export(2, epoch, renames, *how).returncode == 0
            seen.append(tuple(self.export("load", number).stdout for number in (0, 1)))
            if is_done:
                return seen
            if how[0] == "fail":
                self.assertEqual(
                    sorted(file.name for file in self.folder.iterdir()),
                    ["m-0000.params", "m-symbol.json"],
                )
            self.export(3, epoch)
            self.assertEqual(self.export("load", epoch).stdout, "33")
            self.assertFalse(any(file.is_symlink() for file in self.folder.glob("m-*")))

    def test_a_killed_export_leaves_the_old_model_or_the_new_one(self):
        self.assertEqual(self.after_each_rename(0, "kill"), [("11", "")] * 3 + [("22", "")] * 3)
        # A new epoch's parameters appear together with its graph.
        self.assertEqual(self.after_each_rename(1, "kill"), [("11", "")] * 3 + [("21", "22")] * 3)

    def test_an_export_that_fails_at_any_rename_changes_nothing(self):
        self.assertEqual(self.after_each_rename(0, "fail"), [("11", "")] * 5 + [("22", "")])

    def test_a_rollback_that_fails_leaves_no_mixture_and_names_the_old_files(self):
        for renames in range(5):
            self.export(1, 0)
            error = self.export(2, 0, renames, "fail-twice").stderr
            self.assertIn(self.export("load", 0).stdout, ("11", ""))
            self.assertIn("put the old files back", error)
            for name, kept in re.findall(r"the old (\S+) is ([^;\s]+)", error):
                (self.folder / kept).replace(self.folder / name)
            self.assertEqual(self.export("load", 0).stdout, "11")

    def test_without_symbolic_links_a_killed_export_leaves_no_mixture(self):
        self.assertEqual(
            self.after_each_rename(0, "kill", "no-links"), [("", "")] * 2 + [("22", "")]
        )

    def test_exports_at_the_same_time_do_not_mix(self):
        for _ in range(10):
            writers = [subprocess.Popen([EXPORTER, n, "0"], cwd=self.folder) for n in "123"]
            self.assertEqual([writer.wait() for writer in writers], [0, 0, 0])
            self.assertIn(self.export("load", 0).stdout, ("11", "22", "33"))

    def test_a_writer_without_space_says_so_and_changes_nothing(self):
        self.write_and_kill(0)

        def contents():
            return {file: file.read_bytes() for file in self.folder.iterdir() if file.is_file()}

        before = contents()
        for job, name in (("both", "net-0000.params"), ("checkpoint", "checkpoint")):
            done = subprocess.run(
                [WRITER, job],
                cwd=self.folder,
                preexec_fn=limit_file_size,
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.stderr, f"cannot write {name}: File too large\n")
            self.assertEqual(contents(), before)


if __name__ == "__main__":
    unittest.main()
