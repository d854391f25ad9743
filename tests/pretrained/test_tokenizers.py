"""Published tokenizers give the ids that tokenizer_fixtures.py stored."""

import json
import os
import unittest
from pathlib import Path

from tokenizer_cases import CHAT_MODEL, FIXTURES, MODELS, checksum, download, parton_results

BUILD = Path(os.environ["PARTON_BUILD"])
INPUTS = json.loads((FIXTURES / "inputs.json").read_bytes())
PUBLISHED = json.loads((FIXTURES / "published.json").read_bytes())


class TokenizersTest(unittest.TestCase):
    def folder_of(self, model: str) -> Path:
        try:
            folder = download(model)
        except OSError as error:
            self.skipTest(f"no tokenizer for {model}: {error}")
        if checksum(folder) != PUBLISHED[model]["sha256"]:
            self.skipTest(f"{model} no longer has the files that the stored ids are for")
        return folder

    def test_texts_get_the_ids_of_tokenizers(self) -> None:
        for model in MODELS:
            results = parton_results(BUILD, self.folder_of(model), INPUTS["texts"])
            self.assertEqual([result["ids"] for result in results], PUBLISHED[model]["ids"], model)

    def test_conversations_get_the_ids_of_transformers(self) -> None:
        results = parton_results(BUILD, self.folder_of(CHAT_MODEL), INPUTS["conversations"])
        self.assertEqual(results, PUBLISHED[CHAT_MODEL]["chat_ids"])


if __name__ == "__main__":
    unittest.main()
