"""The pretrained models give the outputs that compare_with_pytorch.py stored."""

import array
import json
import os
import re
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

from cases import CLASSIFY, EMBED, FIXTURES, GENERATIONS, LOGIT_STRIDE, LOGIT_WAYS, PHOTO, TOLERANCE

BUILD = Path(os.environ["PARTON_BUILD"])


def read_floats(archive, name):
    return array.array("f", zipfile.ZipFile(archive).read(f"{name}.npy").split(b"\n", 1)[1])


class PretrainedTest(unittest.TestCase):
    def require(self, model):
        try:
            model.folder()
        except OSError as error:
            self.skipTest(f"no weights for {model.name}: {error}")

    def scratch_file(self):
        return Path(self.enterContext(tempfile.TemporaryDirectory())) / "ours.npz"

    def check(self, case):
        """Returns what the example printed."""
        self.require(case.model)
        output = self.scratch_file()
        text = case.run(BUILD, output)
        expected = read_floats(FIXTURES / "outputs.npz", case.example)
        bound = TOLERANCE * max(map(abs, expected))
        for ours, theirs in zip(read_floats(output, "output"), expected, strict=True):
            self.assertLessEqual(abs(ours - theirs), bound)
        self.assertGreater(float(re.search(r"hpu.* ([\d.]+)% of the arithmetic", text)[1]), 99)
        return text

    @unittest.skipUnless(PHOTO.exists(), "../shared is missing")
    def test_the_kitten_is_a_cat(self):
        text = self.check(CLASSIFY)
        self.assertRegex(text, r"claimed (\d+) of \1 nodes")
        domestic_cats = range(281, 286)
        self.assertIn(int(re.search(r"^class +(\d+)", text, re.MULTILINE)[1]), domestic_cats)

    def test_sentences_of_one_meaning_are_close(self):
        first_row = self.check(EMBED).split("similarities:\n")[1].split()[:3]
        _, alike, unlike = map(float, first_row)
        self.assertGreater(alike, unlike + 0.3)

    def check_generation(self, name):
        case = GENERATIONS[name]
        self.require(case.model)
        expected = json.loads((FIXTURES / "generations.json").read_text())[name]
        report = case.run(BUILD)
        for key in ("prompt_ids", "ids", "text"):
            self.assertEqual(report[key], expected[key], key)

        output = self.scratch_file()
        case.write_logits(BUILD, expected["prompt_ids"] + expected["ids"], output)
        sample = read_floats(FIXTURES / "logits.npz", name)
        bound = TOLERANCE * expected["largest_logit"]
        for way in LOGIT_WAYS:
            for ours, theirs in zip(read_floats(output, way)[::LOGIT_STRIDE], sample, strict=True):
                self.assertLessEqual(abs(ours - theirs), bound, way)

    def test_smollm2_answers_in_its_chat_template(self):
        self.check_generation("smollm2_chat")

    def test_smollm2_continues_a_text(self):
        self.check_generation("smollm2")

    def test_distilgpt2_continues_a_text(self):
        self.check_generation("distilgpt2")

    def test_the_usage_says_where_the_weights_are(self):
        for case in (CLASSIFY, EMBED):
            done = subprocess.run(BUILD / "examples" / case.example, capture_output=True, text=True)
            self.assertEqual(done.returncode, 2)
            self.assertIn(f"https://huggingface.co/{case.model.name}/", done.stderr)


if __name__ == "__main__":
    unittest.main()
