"""parton generate, on a small decoder whose greedy tokens Transformers gave."""

import json
import shutil
import struct
import unittest
import zipfile

from case import FIXTURES, CommandCase

TINY = FIXTURES / "transformers/gpt2"
WORDS = [f"w{number}" for number in range(32)]


def read_ids(name, count):
    data = zipfile.ZipFile(TINY / "answers.npz").read(f"{name}.npy")
    return list(struct.unpack(f"<{count}q", data[-8 * count :]))


def text_of(ids):
    return " ".join(WORDS[number] for number in ids)


PROMPT = read_ids("ids", 24)[:12]
GREEDY = read_ids("greedy", 16)


class GenerateTest(CommandCase):
    def setUp(self):
        super().setUp()
        self.model = self.folder / "modèle"
        shutil.copytree(TINY, self.model)
        pieces = {
            "type": "WordPiece",
            "unk_token": "w0",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: number for number, word in enumerate(WORDS)},
        }
        tokenizer = {
            "model": pieces,
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        }
        (self.model / "tokenizer.json").write_text(json.dumps(tokenizer))

    def generate(self, *args, prompt=PROMPT, status=0):
        return self.parton(
            "generate", self.model, "--prompt", text_of(prompt), *args, status=status
        )

    def ids(self, *args):
        return json.loads(self.generate("--json", *args))["ids"]

    def test_it_streams_the_greedy_text(self):
        for backend in ([], ["--backend", "cpu"]):
            text = self.generate("--max-tokens", "16", "--ignore-eos", *backend)
            self.assertEqual(text, text_of(GREEDY) + "\n")

    def test_it_quantizes_the_model_first(self):
        w8 = ["--max-tokens", "4", "--ignore-eos", "--backend", "quantize", "--option", "mode=w8"]
        for then in ([], ["--backend", "hpu"], ["--backend", "cpu"]):
            self.assertEqual(self.ids(*w8, "--option", "strict=true", *then), GREEDY[:4])
        self.assertIn("multiple of 8", self.generate(*w8, "--option", "group_size=3", status=1))

    def test_it_stops_at_an_end_token(self):
        end = next(token for token in GREEDY if token != GREEDY[0])
        (self.model / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
        self.assertEqual(self.ids(), GREEDY[: GREEDY.index(end) + 1])

    def test_it_stops_at_the_longest_text(self):
        self.assertEqual(len(PROMPT + self.ids("--ignore-eos")), 32 + 1)
        self.assertIn("at most 32", self.generate(prompt=[3] * 33, status=1))

    def test_the_seed_decides_the_draws(self):
        hot = ["--max-tokens", "16", "--ignore-eos", "--temperature", "50"]
        self.assertEqual(self.ids(*hot, "--seed", "1"), self.ids(*hot, "--seed", "1"))
        self.assertNotEqual(self.ids(*hot, "--seed", "1"), self.ids(*hot, "--seed", "2"))
        self.assertEqual(self.ids(*hot, "--top-k", "1"), GREEDY)
        self.assertEqual(self.ids(*hot, "--top-p", "0.001"), GREEDY)

    def test_it_refuses_options_that_would_do_nothing(self):
        self.assertIn("--temperature", self.generate("--top-k", "5", status=2))
        self.assertIn("chat template", self.generate("--system", "w3", status=2))
        self.assertIn("--prompt is empty", self.generate(prompt=[], status=2))

    def test_an_unknown_template_needs_raw(self):
        (self.model / "chat_template.jinja").write_text("[INST] {{ messages[0].content }} [/INST]")
        self.assertIn("--raw", self.generate(status=1))
        self.assertEqual(self.ids("--raw", "--max-tokens", "3", "--ignore-eos"), GREEDY[:3])

    def test_it_names_a_missing_file(self):
        for name in ("tokenizer.json", "model.safetensors", "config.json"):
            (self.model / name).unlink()
            self.assertIn(name, self.generate(status=1))


if __name__ == "__main__":
    unittest.main()
