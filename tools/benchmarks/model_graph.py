"""A symbol file with the shape of each value, which the converters can read without MXNet."""

import ast
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Attrs = dict[str, Any]


@dataclass
class Node:
    op: str
    name: str
    inputs: list[str]
    attrs: Attrs
    shape: tuple[int, ...]


@dataclass
class Graph:
    nodes: list[Node]
    outputs: list[str]
    weights: dict[str, np.ndarray]


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def describe(folder: Path) -> None:
    """Adds the files that read_graph() needs to a folder with a model and its inputs.npz."""
    import mxnet as mx

    values = mx.sym.load(str(folder / "model-symbol.json")).get_internals()
    shapes = values.infer_shape(data=np.load(folder / "inputs.npz")["data"].shape)[1]
    by_name = {value.name: shape for value, shape in zip(values, shapes, strict=True)}
    (folder / "shapes.json").write_text(json.dumps(by_name))
    arrays = mx.nd.load(str(folder / "model-0000.params"))
    weights = {name.split(":", 1)[1]: array.asnumpy() for name, array in arrays.items()}
    np.savez(folder / "weights.npz", **weights)


def read_graph(folder: Path) -> Graph:
    symbol = json.loads((folder / "model-symbol.json").read_text())
    shapes = json.loads((folder / "shapes.json").read_text())
    names = [node["name"] for node in symbol["nodes"]]
    nodes = [
        Node(
            node["op"],
            node["name"],
            [names[entry[0]] for entry in node["inputs"]],
            {key: literal(text) for key, text in node.get("attrs", {}).items()},
            tuple(shapes[node["name"]]),
        )
        for node in symbol["nodes"]
        if node["op"] != "null"
    ]
    weights = dict(np.load(folder / "weights.npz"))
    return Graph(nodes, [names[entry[0]] for entry in symbol["heads"]], weights)


def read_batches(file: Path, size: int) -> list[dict[str, np.ndarray]]:
    """From a file that has an array for each input, with the samples along its first axis."""
    arrays = dict(np.load(file))
    count = min(map(len, arrays.values()))
    starts = range(0, count - size + 1, size)
    return [{name: array[at : at + size] for name, array in arrays.items()} for at in starts]
