"""Starts jobs of several ranks on this host."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["PARTON_BUILD"])
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
# Nothing leaves this host. Open MPI 5 refuses this option.
if " 4." in subprocess.check_output(["mpirun", "--version"], text=True):
    MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]
SHARED_MEMORY = ["--mca", "btl", "self,vader"]
TCP = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]


def start(ranks, *command, transport=SHARED_MEMORY):
    launcher = [*MPIRUN, *transport, "-n", str(ranks)] if ranks else []
    env = os.environ | {
        "PARTON_TEST_RANKS": str(ranks or 1),
        "PARTON_TEST_PROCESSORS": str(len(os.sched_getaffinity(0))),
    }
    return subprocess.run(
        [*launcher, *command], env=env, capture_output=True, text=True, timeout=240
    )


class DistTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check_ranks(self, ranks, **options):
        chosen = "~[several]" if ranks in (None, 1) else "[dist]"
        # Newer versions of Catch2 would give each rank an order of its own.
        done = start(ranks, BUILD / "tests/dist/rank_tests", "--order", "decl", chosen, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(done.stdout.count("All tests passed"), ranks or 1)

    def test_without_mpirun(self):
        self.check_ranks(None)

    def test_one_rank(self):
        self.check_ranks(1)

    def test_two_ranks(self):
        self.check_ranks(2)

    def test_three_ranks_over_tcp(self):
        self.check_ranks(3, transport=TCP)

    def test_four_ranks(self):
        self.check_ranks(4)

    def test_a_fault_in_one_rank_ends_the_job_and_leaves_the_checkpoint_whole(self):
        program = BUILD / "tests/dist/faulty_job"
        checkpoint = self.folder / "checkpoint"
        for fault, rank, messages in (
            ("throw", 1, ["rank 1 of 2 ends the job", "the data ran dry"]),
            ("throw", 0, ["rank 0 of 2 ends the job", "the data ran dry"]),
            ("uncaught", 1, ["the data ran dry"]),
            ("return", 1, ["rank 0 is in step 4", "rank 1 is at the end of its dist::Session"]),
            ("kill", 1, ["rank 1", "signal 9"]),
        ):
            with self.subTest(fault=fault, rank=rank):
                checkpoint.unlink(missing_ok=True)
                done = start(2, program, fault, str(rank), checkpoint)
                self.assertNotEqual(done.returncode, 0)
                for message in messages:
                    self.assertIn(message, done.stdout + done.stderr)
                self.assertIn(start(None, program, "check", "0", checkpoint).stdout, ("2\n", "3\n"))

    def test_a_binding_is_undone_unless_it_was_asked_for(self):
        def threads(*options):
            return start(1, *options, BUILD / "tests/dist/own_mpi", "threads").stdout.strip()

        self.assertEqual(threads(), threads("--bind-to", "none"))
        self.assertEqual(threads("--bind-to", "hwthread"), "1")

    def test_a_program_may_end_mpi_itself(self):
        done = start(2, BUILD / "tests/dist/own_mpi", "finalize")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(done.stderr.count("the program has called MPI_Finalize"), 2)
        done = start(2, BUILD / "tests/dist/own_mpi", "throw")
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("the data ran dry", done.stderr)

    def test_a_waiting_rank_says_for_which(self):
        done = start(3, BUILD / "tests/dist/own_mpi", "slow")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertRegex(done.stderr, r"\Aparton: warning: rank 0 has been waiting \d+ s for rank 1\n\Z")

    def test_the_example_learns_and_resumes_with_other_ranks(self):
        program = BUILD / "examples/train_distributed"
        if not program.exists():
            self.skipTest("the examples are not built")
        done = start(2, program, self.folder / "checkpoint")
        self.assertEqual(done.returncode, 0, done.stderr)
        last = done.stdout.splitlines()[-1]
        self.assertGreaterEqual(float(re.fullmatch(r"test accuracy (0\.\d{4})", last)[1]), 0.85)
        self.assertEqual(start(3, program, self.folder / "checkpoint").stdout, last + "\n")


if __name__ == "__main__":
    unittest.main()
