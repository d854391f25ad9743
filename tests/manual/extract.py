"""Turns the C++ blocks of the manual into one program: extract.py OUTPUT PAGE..."""

import re
import sys
from pathlib import Path


def wrapped(code: str, number: int) -> str:
    """A block is a whole plugin, a partitioner's member, or else statements."""
    if "\nPARTON_PLUGIN" in code:
        return code
    if "\nVerdict " in code:
        return f"struct Block{number} : Partitioner {{\n{code}}};\n"
    name = f"Block{number}"
    return f"struct {name} : Reader {{\nvoid run();\n}};\nvoid {name}::run() {{\n{code}}}\n"


def main() -> None:
    output, *pages = map(Path, sys.argv[1:])
    blocks: list[str] = []
    for page in pages:
        text = page.read_text()
        for block in re.finditer(r"^```(?:cpp|c\+\+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1)) + 1
            blocks.append(wrapped(f'#line {line} "{page}"\n{block[1]}', len(blocks)))
    output.write_text('#include "reader.h"\n' + "".join(blocks) + "int main() {}\n")


if __name__ == "__main__":
    main()
