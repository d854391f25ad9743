"""Compares Parton with the tokenizers package: compare_with_tokenizers.py BUILD TEXTS [FOLDER]...

Each tokenizer, by default the published and the small ones, gets every code point, and then that
many random texts without the code points that differed. It fails if one of those texts differs.
"""

import random
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from tokenizer_cases import FIXTURES, MODELS, download, parton_results
from tokenizer_fixtures import TEXTS, load, results_for

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
ASSIGNED = [c for c in CHARACTERS if unicodedata.category(c) not in ("Cn", "Co")]
SPACES = [c for c in ASSIGNED if c.isspace()] + [" "] * 20 + ["\n", "\r\n", "\t"] * 4
MARKS = [c for c in ASSIGNED if unicodedata.combining(c)]
WORDS = [word for text in TEXTS for word in text.split()] + ["'ſ", "'LL", "do not", "n't"]
# It differs only after U+11935, with which it composes since Unicode 13.
NEWLY_COMPOSING = "\U00011930"
CODE = Path(__file__).read_text(encoding="utf-8")


def differing(build: Path, folder: Path, texts: Sequence[str]) -> list[int]:
    peer = load(folder)
    ours = parton_results(build, folder, texts)
    return [i for i, text in enumerate(texts) if ours[i] != results_for(peer, text)]


def differing_characters(build: Path, folder: Path) -> set[str]:
    """Tries each after a letter and a digit, before an apostrophe, and between two marks."""
    peer = load(folder)
    suspects = [CHARACTERS[i : i + 256] for i in range(0, len(CHARACTERS), 256)]
    for is_last in (False, True):
        texts = ["".join(f"a{c}'s 1{c}\u0345{c}\u0334 " for c in group) for group in suspects]
        ours = parton_results(build, folder, texts)
        suspects = [
            part
            for group, text, result in zip(suspects, texts, ours, strict=True)
            if result["ids"] != peer.encode(text).ids
            for part in ([group] if is_last else [[c] for c in group])
        ]
    return {group[0] for group in suspects}


def random_part(rng: random.Random) -> str:
    count = rng.randint(1, 6)
    near, place = rng.randrange(len(ASSIGNED) // rng.choice([1, 12])), rng.randrange(len(CODE))
    return rng.choice(
        [
            rng.choice(WORDS),
            rng.choice(SPACES) * count,
            "".join(rng.choices(SPACES, k=count)),
            "".join(rng.choices(MARKS, k=count)),
            "".join(rng.choices(ASSIGNED[near : near + 64], k=count)),
            "".join(chr(rng.randrange(0x1F300, 0x1FB00)) for _ in range(count)),
            "".join(chr(rng.randrange(0x250)) for _ in range(count)),
            unicodedata.normalize("NFD", "".join(rng.choices(ASSIGNED, k=count))),
            rng.choice(CHARACTERS),
            CODE[place : place + 8 * count],
        ]
    )


def main() -> None:
    build, count = Path(sys.argv[1]), int(sys.argv[2])
    small = sorted(file.parent for file in FIXTURES.glob("*/tokenizer.json"))
    folders = [Path(name) for name in sys.argv[3:]] or [*map(download, MODELS), *small]
    rng = random.Random(0)
    texts = ["".join(random_part(rng) for _ in range(rng.randint(1, 12))) for _ in range(count)]
    failed = False
    for folder in folders:
        odd = differing_characters(build, folder)
        left_out = odd | {NEWLY_COMPOSING}
        others = ["".join(c for c in text if c not in left_out) for text in texts]
        wrong = [others[i] for i in differing(build, folder, others)]
        print(f"{folder.name}: {len(odd)} code points and {len(wrong)} of {count} texts differ")
        for text in sorted(wrong, key=len)[:3]:
            print(" ", ascii(text))
        failed = failed or bool(wrong)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
