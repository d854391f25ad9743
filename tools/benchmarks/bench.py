"""Times hpu by turns with its peers, on the same graph, weights and threads.

parts, of which the first five are in float32:
  inference     a call of each model, and its share of the machine's limits
  startup       time from file to first result, and memory, against ONNX Runtime
  training      a step of SGD, against PyTorch and MXNet
  recurrent     LSTM and GRU layers, called and trained, against PyTorch and MXNet
  transformers  a language model against llama.cpp, an encoder against ONNX Runtime, and a step of
                AdamW against PyTorch; it downloads two models, and builds llama.cpp
  quantized     int8 against ONNX Runtime and OpenVINO, 8- and 4-bit weights against llama.cpp, and
                int8 and bfloat16 against hpu's own float32
  accuracy      what quantizing costs trained models, beside ONNX Runtime and llama.cpp; it
                downloads four models, and packages with photographs and texts
  prepare       install the peers and convert the models, which the others do when they must

It prints Markdown.
"""

import argparse
import os
import platform
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import accuracy
import contest
import models
import quantized_tables
import recurrent
import transformer_tables
from contest import LOSS_TOLERANCE, Contest
from environments import PEERS, python_of
from tables import cell, print_header, print_peers, print_row
from transformer_tables import WORKS
from turns import ROOT, TOLERANCE, Missing, figure, output_of

MODELS = [
    "gluon-resnet18-v1",
    "gluon-vgg11",
    "gluon-squeezenet1.1",
    "gluon-densenet121",
    "gluon-resnet50-v1",
    "gluon-mobilenetv2-1.0",
    "gluon-encoder",
    "lffd-head",
    "mobileface-id-v3",
    "gluon-small-mlp",
]
NETS = {
    "dense": "Dense(10) on 784 inputs, batch 128",
    "mlp": "MLP 784-256-128-10, batch 128",
    "lenet": "LeNet, batch 128",
    "resnet18": "ResNet-18, 16x3x64x64",
}
INFERENCE_PEERS = ["onnxruntime", "openvino", "mxnet", "torch", "ncnn"]
PROGRAMS = ["inference", "training", "machine", "decoder", "encoder", "language_training"]
PROGRAMS += ["encoder_batch", "perplexity", "recurrent"]
# What each part takes from --models, besides reference models.
OWN_NAMES = {
    "training": list(NETS),
    "recurrent": list(recurrent.STACKS),
    "transformers": list(WORKS),
    "quantized": quantized_tables.WORKS,
    "accuracy": list(accuracy.WORKS),
}
TRAINING_MODES = {
    "torch": "eager, channels-last",
    "mxnet": "hybridized with `static_alloc` and `static_shape`",
}


def gigaflops(folder: Path, build: Path) -> float:
    inspect = build / "tools/parton", "inspect", folder / "model"
    text = output_of(*inspect, "--input", f"data={folder / 'data.npy'}")
    found = re.search(r"arithmetic: (\S+) GFLOP", text)
    return float(found[1]) if found else 0


def print_shares(rows: list[Contest], folders: list[Path], args: argparse.Namespace) -> None:
    print_header("threads", "vectors", "FMA peak, GFLOP/s", "memory reads, GB/s")
    limits = {}
    for threads in dict.fromkeys(row.threads for row in rows):
        limit = contest.machine_limits(threads, args)
        print_row(threads, limit["vectors"], limit["gflops"], limit["gb_per_s"])
        limits[threads] = limit
    print(
        "\nhpu's share of these. Arithmetic is counted by the plain formulas, so Winograd can pass"
        "\n100%. Traffic is the weights, input and outputs, once each; a cache may hold them."
    )
    print_header("model", "threads", "GFLOP", "of the FMA peak", "MB", "of the bandwidth")
    for folder in folders:
        work, traffic = gigaflops(folder, args.parton), models.bytes_moved(folder) / 1e6
        for row in (row for row in rows if row.model == folder.name):
            limit, ms = limits[row.threads], row.median("hpu")
            of_peak = f"{work * 1000 / ms / limit['gflops']:.0%}"
            of_bandwidth = f"{traffic / ms / limit['gb_per_s']:.0%}"
            cells = figure(work), of_peak, figure(traffic), of_bandwidth
            print_row(f"`{row.model}`", row.threads, *cells)


def is_reference(name: str) -> bool:
    return not any(name in names for names in OWN_NAMES.values())


def chosen(part: str, args: argparse.Namespace) -> list[str]:
    """The names that this part takes from --models, or else its own choice."""
    usual = {"inference": MODELS, "startup": MODELS, "quantized": quantized_tables.CNNS}
    if part == "prepare":
        return [name for other in [*usual, *OWN_NAMES] for name in chosen(other, args)]
    own = OWN_NAMES.get(part, [])
    names = args.models or [*usual.get(part, []), *own]
    return [name for name in names if name in own or (part in usual and is_reference(name))]


def reference_folders(args: argparse.Namespace) -> list[Path]:
    return [models.unpacked(args.shared, name, args.batch) for name in chosen("inference", args)]


def inference(args: argparse.Namespace) -> None:
    if not (folders := reference_folders(args)):
        return
    wanted = [name for name in args.peers if name in INFERENCE_PEERS]
    peers = [name for name in wanted if name != "ncnn" or args.batch == 1]
    rivals = [name for name in peers if name != "ncnn"]
    print(
        f"\n## Inference at batch {args.batch}\n\nMilliseconds for a call. Every engine first gave"
        f" MXNet's outputs, within {TOLERANCE:g} of the largest.\nA ratio above 1 means that hpu is"
        " faster. The fastest peer is chosen without ncnn."
    )
    titles = [PEERS[name].title for name in peers]
    titles += ["fastest peer", "speed over it"] if rivals else []
    titles += ["speed over ncnn"] if "ncnn" in peers else []
    print_header("model", "threads", "hpu", *titles)
    rows = []
    for folder in folders:
        for threads in args.threads or ([1, 2] if args.batch == 1 else [2]):
            rows.append(row := contest.inference(folder, threads, peers, args))
            cells = [cell(row.samples["ms"].get(name)) for name in ["hpu", *peers]]
            if present := row.present(rivals):
                fastest = min(present, key=row.median)
                cells += [PEERS[fastest].title, cell(row.ratios(fastest, "hpu"))]
            elif rivals:
                cells += ["missing", "missing"]
            if "ncnn" in peers:
                cells.append(cell(row.ratios("ncnn", "hpu")))
            print_row(f"`{row.model}`", threads, *cells)
    print_peers(rows, {name: PEERS[name].mode for name in peers})
    if peers != wanted:
        print("- ncnn is missing: its converter drops the batch axis.")
    print_shares(rows, folders, args)


def startup(args: argparse.Namespace) -> None:
    if not (folders := reference_folders(args)):
        return
    peer = "onnxruntime"
    print(
        f"\n## From file to first result at batch {args.batch}\n\n"
        "Each turn is a new process. It starts its clock once it has its library and its input,"
        "\nand then loads the model from the page cache, compiles it and calls it once. Memory is"
        "\nthe rise in resident size since that start: at its peak, and kept after the call."
        "\nA ratio below 1 means that hpu needs less."
    )
    figures = {"first_ms": "ms", "peak_mb": "peak MB", "kept_mb": "kept MB"}
    titles = [(f"hpu, {unit}", f"ONNX Runtime, {unit}", "ratio") for unit in figures.values()]
    print_header("model", "threads", *(title for three in titles for title in three))
    rows = []
    for folder in folders:
        for threads in args.threads or [2]:
            rows.append(row := contest.startup(folder, threads, [peer], args))
            cells = []
            for name in figures:
                cells.append(figure(row.median("hpu", name)))
                cells.append("missing" if peer in row.missing else figure(row.median(peer, name)))
                cells.append(cell(row.ratios("hpu", peer, name)))
            print_row(f"`{row.model}`", threads, *cells)
    print_peers(rows, {peer: PEERS[peer].mode})


def training(args: argparse.Namespace) -> None:
    if not (nets := chosen("training", args)):
        return
    peers = [name for name in TRAINING_MODES if name in args.peers]
    print(
        "\n## Training\n\nMilliseconds for a step of SGD. All start from the same weights and"
        f" batch, and their first losses\nagree within {LOSS_TOLERANCE:g} of the largest."
        " A ratio above 1 means that hpu is faster."
    )
    titles = [PEERS[name].title for name in peers]
    print_header("net", "threads", "hpu", *titles, *(f"speed over {title}" for title in titles))
    rows = []
    for net in nets:
        for threads in args.threads or [2]:
            rows.append(row := contest.training(net, threads, peers, args))
            times = [cell(row.samples["ms"].get(name)) for name in ["hpu", *peers]]
            print_row(NETS[net], threads, *times, *(cell(row.ratios(x, "hpu")) for x in peers))
    print_peers(rows, {name: TRAINING_MODES[name] for name in peers})


def recurrences(args: argparse.Namespace) -> None:
    if names := chosen("recurrent", args):
        recurrent.recurrent(names, args)


def quantized(args: argparse.Namespace) -> None:
    if names := chosen("quantized", args):
        quantized_tables.quantized(names, args)


def accuracies(args: argparse.Namespace) -> None:
    if names := chosen("accuracy", args):
        accuracy.accuracy(names, args)


def prepare(args: argparse.Namespace) -> None:
    folders = reference_folders(args)
    for name in (name for name in args.peers if name in INFERENCE_PEERS):
        for folder in folders:
            with suppress(Missing):  # The part that needs it gives the reason.
                python_of(name)
                models.convert(folder, name, args.parton)
    transformer_tables.prepare(args)
    quantized_tables.prepare(chosen("quantized", args), args)


PARTS = {
    "inference": inference,
    "startup": startup,
    "training": training,
    "recurrent": recurrences,
    "transformers": transformer_tables.transformers,
    "quantized": quantized,
    "accuracy": accuracies,
    "prepare": prepare,
}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    return f"{len(os.sched_getaffinity(0))} cores of {name}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all but prepare")
    others = "; ".join(f"{', '.join(names)} for {part}" for part, names in OWN_NAMES.items())
    add("--models", nargs="+", metavar="NAME", help=f"reference models, or {others}")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="for all but startup")
    add(
        "--threads",
        type=int,
        nargs="+",
        help="by default 2, or 1 and 2 for all but startup, training and larger batches",
    )
    add("--batch", type=int, default=1, help="for the reference models")
    add(
        "--from-onnx",
        action="store_true",
        help="for inference and startup: hpu reads that file too",
    )
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.2, help="for each turn, which is at least one call")
    add("--option", action="append", default=[], metavar="KEY=VALUE", help="for hpu")
    add("--quantize-option", action="append", default=[], metavar="KEY=VALUE", help="for quantize")
    modes = quantized_tables.MODES
    add("--modes", nargs="+", choices=modes, default=modes, help="for quantized and accuracy")
    add("--parton", type=Path, default=ROOT / "build", help="the build folder")
    add("--shared", type=Path, default=ROOT.parent / "shared", help="has the reference models")
    args = parser.parse_args()

    args.parts = args.parts or [part for part in PARTS if part != "prepare"]
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; there are {', '.join(PARTS)}")
    if min(args.batch, args.rounds, *args.threads or [1]) < 1 or not 0 <= args.seconds < 3600:
        parser.error("--batch, --rounds and --threads start at 1, and --seconds is 0 to 3600")
    taken = [name for part in args.parts for name in chosen(part, args)]
    for name in args.models or taken:
        if is_reference(name) and not (args.shared / "models" / name / "case.json").exists():
            parser.error(f"{args.shared} holds no model {name}; --shared names another folder")
    if not taken:
        parser.error(
            f"inference, startup and quantized take reference models; there are also {others}"
        )
    args.parton = args.parton.resolve()
    for program in ("parton", *(f"benchmarks/{name}" for name in PROGRAMS)):
        if args.parts != ["prepare"] and not (args.parton / "tools" / program).exists():
            parser.error(f"{args.parton} has no tools/{program}; run tools/build, or see --parton")
    return args


def main() -> None:
    args = parse_arguments()
    # A stopped engine cannot see that its input has closed, so unwind and end each.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if args.parts != ["prepare"]:
        options = f" hpu has the options `{' '.join(args.option)}`." if args.option else ""
        if args.quantize_option:
            options += f" quantize has the options `{' '.join(args.quantize_option)}`."
        print(
            f"Measured on {processor()}.{options}\nA time is the median of"
            f" {args.rounds} rounds, with their range. In a round, each engine has one turn."
        )
    try:
        for part in args.parts:
            PARTS[part](args)
    except Missing as reason:
        sys.exit(f"tools/bench: {reason}")


if __name__ == "__main__":
    main()
