"""The inference part of tools/bench: a call of each model."""

import argparse
import re
import statistics
from contextlib import suppress
from functools import cache
from pathlib import Path

import contest
import hub_models
import models
from contest import Contest
from environments import PEERS, python_of
from hub_models import HUB_MODELS
from tables import (
    cell,
    lead_titles,
    middle,
    print_header,
    print_peers,
    print_row,
    times,
    times_title,
)
from turns import TOLERANCE, Missing, figure, output_of

MODELS = [*models.NETWORKS, *HUB_MODELS]
ONNX_PEERS = ["onnxruntime", "openvino"]
RIVALS = [*ONNX_PEERS, "mxnet", "torch"]
# Its time is that of the call and not of the arithmetic, and the peers are called from Python.
NOT_SUMMARIZED = "tiny-mlp"
# The length of its speech depends on values, so shapes do not give its arithmetic.
NOT_COUNTED = "piper"


def folders_of(names: list[str], args: argparse.Namespace) -> dict[str, Path]:
    """For the models that can be had at this batch size. It prints why another cannot."""
    folders = {}
    for name in names:
        if name not in HUB_MODELS:
            folders[name] = models.network(name, args.batch, args.parton)
        elif HUB_MODELS[name].has_batch or args.batch == 1:
            try:
                folders[name] = hub_models.folder_of(name, args.batch)
            except Missing as reason:
                print(f"\n`{name}` is missing: {reason}")
    return folders


def peers_for(name: str, args: argparse.Namespace) -> list[str]:
    """ncnn's converter drops the batch axis."""
    able = ONNX_PEERS if name in HUB_MODELS else [*RIVALS, *["ncnn"] * (args.batch == 1)]
    return [peer for peer in able if peer in args.peers]


def lead(row: Contest) -> list[float]:
    """Over the fastest rival, in each round."""
    rivals = [name for name in RIVALS if name in row.samples["ms"]]
    return row.ratios(min(rivals, key=row.median, default=""), "hpu")


@cache
def machine(threads: int, build: Path) -> dict:
    return dict(contest.machine_limits(threads, build))


def shares_of_peak(folder: Path, alike: list[Contest], build: Path) -> str:
    model = folder / ("model-symbol.json" if models.is_mxnet(folder) else "model.onnx")
    text = output_of(build / "tools/parton", "inspect", model, *models.input_words(folder))
    if folder.name == NOT_COUNTED or not (found := re.search(r"arithmetic: (\S+) GFLOP", text)):
        return ""
    peaks = (machine(row.threads, build)["gflops"] * row.median("hpu") / 1000 for row in alike)
    return ", ".join(f"{float(found[1]) / peak:.0%}" for peak in peaks)


def print_summary(rows: list[Contest], peers: list[str], args: argparse.Namespace) -> None:
    counted = [row for row in rows if row.model != NOT_SUMMARIZED and lead(row)]
    leads = [
        [statistics.median(lead(row)) for row in counted if row.threads == threads]
        for threads in args.threads
    ]
    before, after = [""] * (1 + len(peers)), [""] * (1 + ("ncnn" in peers))
    mean = f"geometric mean of {len(leads[0])} models"
    for title, summarize in ((mean, statistics.geometric_mean), ("least", min)):
        cells = (figure(summarize(values)) if values else "missing" for values in leads)
        print_row(f"**{title}**", *before, *cells, *after)


def inference(names: list[str], args: argparse.Namespace) -> None:
    print(
        f"\n## Inference at batch {args.batch}\n\nMilliseconds for a call. Every engine first gave"
        " the outputs of MXNet's plain operators, or for a\nhub's model those of ONNX Runtime's,"
        f" within {TOLERANCE:g} of the largest ({models.PIPER_TOLERANCE:g} for `piper`).\nThe"
        " fastest peer is chosen without ncnn, and the last two rows leave out"
        f" `{NOT_SUMMARIZED}`.\nArithmetic is counted by the plain formulas, so Winograd's method"
        " can pass the peak."
    )
    folders = folders_of(names, args)
    peers = list(dict.fromkeys(peer for name in folders for peer in peers_for(name, args)))
    titles = [*(PEERS[name].title for name in peers), *lead_titles("the fastest peer", args)]
    titles += ["over ncnn"] * ("ncnn" in peers)
    print_header("model", times_title(args), *titles, "of the FMA peak")
    rows: list[Contest] = []
    for name, folder in folders.items():
        own = peers_for(name, args)
        alike = [contest.inference(folder, threads, own, args) for threads in args.threads]
        rows += alike
        cells = [times(alike, peer) if peer in ["hpu", *own] else "" for peer in ["hpu", *peers]]
        cells += [cell(lead(row)) for row in alike]
        if "ncnn" in peers:
            over_ncnn = (middle(row.ratios("ncnn", "hpu")) for row in alike)
            cells.append(", ".join(over_ncnn) if "ncnn" in own else "")
        print_row(f"`{name}`", *cells, shares_of_peak(folder, alike, args.parton))
    print_summary(rows, peers, args)
    print_peers(rows, {name: PEERS[name].mode for name in peers})
    limits = [machine(threads, args.parton) for threads in args.threads]
    peaks, reads = (", ".join(str(x[key]) for x in limits) for key in ("gflops", "gb_per_s"))
    vectors = limits[0]["vectors"]
    print(f"- The FMA peak is {peaks} GFLOP/s with {vectors}, and memory is read at {reads} GB/s.")


def prepare(names: list[str], args: argparse.Namespace) -> None:
    for name, folder in folders_of(names, args).items():
        for peer in peers_for(name, args):
            with suppress(Missing):  # The part gives the reason.
                python_of(peer)
                models.convert(folder, peer, args.parton)
