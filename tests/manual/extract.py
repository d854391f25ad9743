"""Turns the C++ blocks of the manual into one program: extract.py OUTPUT PAGE...

A block that starts with a comment naming an example must instead be a quotation from that file.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def check_quotation(quoted: str, example: Path, place: str) -> None:
    """Indentation does not matter, and a line of "// ..." stands for what is left out."""
    source = " ".join(example.read_text().split())
    for part in quoted.split("// ...\n"):
        if " ".join(part.split()) not in source:
            sys.exit(f"{place}: {example.name} does not have:\n{part}")


def wrapped(code: str, number: int) -> str:
    """A block is statements, which may use the members of a Reader."""
    name = f"Block{number}"
    return f"struct {name} : Reader {{\nvoid run();\n}};\nvoid {name}::run() {{\n{code}}}\n"


def main() -> None:
    output, *pages = map(Path, sys.argv[1:])
    blocks: list[str] = []
    for page in pages:
        text = page.read_text()
        for block in re.finditer(r"^```(?:cpp|c\+\+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1)) + 1
            if quotation := re.match(r"// (examples/\S+)\n(.*)", block[1], re.DOTALL):
                check_quotation(quotation[2], ROOT / quotation[1], f"{page}:{line}")
                continue
            blocks.append(wrapped(f'#line {line} "{page}"\n{block[1]}', len(blocks)))
    output.write_text('#include "reader.h"\n' + "".join(blocks) + "int main() {}\n")


if __name__ == "__main__":
    main()
