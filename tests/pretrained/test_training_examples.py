"""The examples that train a language model and fine-tune ResNet-18 learn something."""

import math
import os
import random
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from cases import CLASSIFY

EXAMPLES = Path(os.environ["PARTON_BUILD"]) / "examples"
SIDE = 32


def run(example: str, *arguments: object) -> str:
    command = [str(EXAMPLES / example), *map(str, arguments)]
    return subprocess.check_output(command, encoding="utf-8", errors="replace")


def stripes(upright: bool, chance: random.Random) -> bytes:
    """A BMP file of noisy stripes, of any width and color."""
    width, shift = chance.randint(2, 5), chance.randrange(10)
    colors = [[chance.randrange(low, low + 80) for _ in range(3)] for low in (0, 140)]
    pixels = bytes(
        channel + chance.randrange(30)
        for y in range(SIDE)
        for x in range(SIDE)
        for channel in colors[((x if upright else y) + shift) // width % 2]
    )
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, SIDE, SIDE, 1, 24)
    return header + pixels


class ExampleTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))


class LanguageModelTest(ExampleTest):
    def test_the_loss_falls_and_it_writes_words_of_the_text(self) -> None:
        words = ["red", "green", "blue", "yellow"]
        text = self.folder / "colors.txt"
        text.write_text(" ".join(random.Random(0).choices(words, k=2000)))
        log, written = run("language_model", text, "--steps", 50, "--prompt", "red ").split("\n\n")
        losses = [float(loss) for loss in re.findall(r"loss ([^,]+),", log)]
        self.assertAlmostEqual(losses[0], math.log(256), delta=0.5)
        self.assertLess(losses[-1], 1)
        self.assertGreater(sum(word in words for word in written.split()), 30, written)


class FineTuneTest(ExampleTest):
    def test_it_tells_stripes_apart_and_resumes_to_the_same_weights(self) -> None:
        try:
            weights = CLASSIFY.model.weights()
        except OSError as error:
            self.skipTest(f"no weights for {CLASSIFY.model.name}: {error}")
        chance = random.Random(0)
        for name in ("level", "upright"):
            (self.folder / "images" / name).mkdir(parents=True)
            for number in range(120):
                file = self.folder / "images" / name / f"{number}.bmp"
                file.write_bytes(stripes(name == "upright", chance))
        arguments = [weights, self.folder / "images", "--size", SIDE, "--epochs", 4]
        arguments += ["--checkpoint", self.folder / "checkpoint"]

        text = run("fine_tune", *arguments, "--output", self.folder / "unbroken")
        self.assertIn("loaded 100 parameters; 2 are new", text)
        self.assertRegex(text, r"claimed (\d+) of \1 nodes")
        self.assertGreater(float(re.findall(r"accuracy (\S+)", text)[-1]), 0.9)

        # The checkpoint is of step 20 of 24, within the last epoch.
        text = run("fine_tune", *arguments, "--output", self.folder / "resumed")
        self.assertEqual(re.findall(r"epoch (\d+)", text), ["4"])
        unbroken, resumed = ((self.folder / name).read_bytes() for name in ("unbroken", "resumed"))
        self.assertTrue(unbroken == resumed)


if __name__ == "__main__":
    unittest.main()
