"""Reads safetensors with NumPy alone. The safetensors package cannot give it bfloat16."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np


def read_floats(file: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each array as float32, but for whole numbers, which are counters and not weights."""
    content = np.memmap(file, mode="r")
    start = 8 + int(content[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(content[8:start])).items():
        if name == "__metadata__" or entry["dtype"] == "I64":
            continue
        values = content[start:][slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":
            values = values.view("<u2").astype("u4") << 16
        elif entry["dtype"] != "F32":
            sys.exit(f"{name} is {entry['dtype']}, but must be BF16 or F32")
        yield name, values.view("f4").reshape(entry["shape"])
