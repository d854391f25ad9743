"""The startup part of tools/bench: the time to a first result, and memory."""

import argparse

import contest
from environments import PEERS
from inference import folders_of
from tables import cell, middle, print_header, print_peers, print_row, threads_title

PEER = "onnxruntime"
FIGURES = {"first_ms": "ms", "peak_mb": "peak MB", "kept_mb": "kept MB"}


def startup(names: list[str], args: argparse.Namespace) -> None:
    threads = max(args.threads)
    print(
        f"\n## From file to first result at batch {args.batch}\n\nEach turn is a new process on"
        f" {threads_title(threads)}. It starts its clock once it has its library and its input,"
        "\nand then loads the model from the page cache, compiles it and calls it once. Memory is"
        "\nthe rise in resident size since that start: at its peak, and kept after the call."
        "\nA cell has hpu's figure and then ONNX Runtime's."
    )
    folders = folders_of(names, args)
    print_header("model", *FIGURES.values(), "speed over it")
    rows = []
    for name, folder in folders.items():
        rows.append(row := contest.startup(folder, threads, [PEER], args))
        cells = (", ".join(middle(row.samples[x].get(y)) for y in ("hpu", PEER)) for x in FIGURES)
        print_row(f"`{name}`", *cells, cell(row.ratios(PEER, "hpu", "first_ms")))
    print_peers(rows, {PEER: PEERS[PEER].mode})
