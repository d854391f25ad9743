"""Times hpu by turns with its peers, on the same graph, weights and threads.

parts, of which the first seven are in float32:
  inference     a call of each model; it downloads six, and exports four of those with PyTorch
  startup       time from file to first result, and memory, against ONNX Runtime
  callers       four threads that call one block, against four that call ONNX Runtime
  predict       a client of MXNet's C interface on libparton-predict, against libmxnet.so
  training      a step of SGD, against PyTorch and MXNet
  recurrent     LSTM and GRU layers, called and trained, against PyTorch and MXNet
  transformers  a language model against llama.cpp, an encoder against ONNX Runtime, and a step of
                AdamW against PyTorch; it downloads two models, and builds llama.cpp
  quantized     int8 against ONNX Runtime and OpenVINO, 8- and 4-bit weights against llama.cpp, and
                int8 and bfloat16 against hpu's own float32
  accuracy      what quantizing costs trained models, beside ONNX Runtime and llama.cpp; it
                downloads four models, and packages with photographs and texts

With the word prepare, it only installs the peers and converts the models that the parts need,
which they otherwise do when they must. It prints Markdown.
"""

import argparse
import os
import platform
import signal
import sys
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import accuracy
import callers
import inference
import predict_interface
import quantized_tables
import recurrent
import startup
import training
import transformer_tables
from environments import PEERS
from models import NETWORKS
from turns import ROOT, Missing

Action = Callable[[list[str], argparse.Namespace], None]


@dataclass(frozen=True)
class Part:
    measure: Action
    takes: Collection[str]  # From --models.
    usual: Collection[str] = ()  # By default, all that it takes.
    prepare: Action | None = None

    def chosen(self, args: argparse.Namespace) -> list[str]:
        return [name for name in args.models or self.usual or self.takes if name in self.takes]


PARTS = {
    "inference": Part(inference.inference, inference.MODELS, prepare=inference.prepare),
    "startup": Part(startup.startup, inference.MODELS, NETWORKS, inference.prepare),
    "callers": Part(callers.callers, inference.MODELS, callers.USUAL, inference.prepare),
    "predict": Part(predict_interface.predict, NETWORKS, predict_interface.USUAL),
    "training": Part(training.training, training.NETS),
    "recurrent": Part(recurrent.recurrent, recurrent.STACKS),
    "transformers": Part(
        transformer_tables.transformers,
        transformer_tables.WORKS,
        prepare=transformer_tables.prepare,
    ),
    "quantized": Part(
        quantized_tables.quantized,
        [*NETWORKS, *quantized_tables.WORKS],
        [*quantized_tables.CNNS, *quantized_tables.WORKS],
        quantized_tables.prepare,
    ),
    "accuracy": Part(accuracy.accuracy, accuracy.WORKS),
}
PROGRAMS = ["decoder", "encoder", "encoder_batch", "export_network", "inference"]
PROGRAMS += ["language_training", "machine", "perplexity", "recurrent", "training"]


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    return f"{len(os.sched_getaffinity(0))} cores of {name}"


def models_by_part() -> str:
    lines = (f"  {name:14}{' '.join(part.takes)}" for name, part in PARTS.items())
    wrapped = (
        textwrap.fill(x, 100, subsequent_indent=" " * 16, break_on_hyphens=False) for x in lines
    )
    return "\n".join(["models:", *wrapped])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/bench",
        description=__doc__,
        epilog=models_by_part(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all")
    add("--models", nargs="+", metavar="NAME", help="each part takes those that it has")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="for all but startup")
    add(
        "--threads",
        type=int,
        nargs="+",
        default=[1, 2],
        help="by default 1 and 2; startup and accuracy take the most, and callers takes none",
    )
    add("--batch", type=int, default=1, help="for inference, startup, callers and int8")
    add("--from-onnx", action="store_true", help="hpu reads the peers' ONNX file, and not MXNet's")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.2, help="for each turn, which is at least one call")
    add("--option", action="append", default=[], metavar="KEY=VALUE", help="for hpu")
    add("--quantize-option", action="append", default=[], metavar="KEY=VALUE", help="for quantize")
    modes = quantized_tables.MODES
    add("--modes", nargs="+", choices=modes, default=modes, help="for quantized and accuracy")
    add("--parton", type=Path, default=ROOT / "build", help="the build folder")
    args = parser.parse_args()

    args.prepare = "prepare" in args.parts
    args.parts = [part for part in args.parts if part != "prepare"] or list(PARTS)
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; there are {', '.join(PARTS)}")
    if min(args.batch, args.rounds, *args.threads) < 1 or not 0 <= args.seconds < 3600:
        parser.error("--batch, --rounds and --threads start at 1, and --seconds is 0 to 3600")
    for name in args.models or []:
        if not any(name in PARTS[part].takes for part in args.parts):
            parser.error(f"{name} is no model of {', '.join(args.parts)}; --help lists them")
    args.parton = args.parton.resolve()
    for program in ("parton", *(f"benchmarks/{name}" for name in PROGRAMS)):
        if not (args.parton / "tools" / program).exists():
            parser.error(f"{args.parton} has no tools/{program}; run tools/build, or see --parton")
    return args


def main() -> None:
    args = parse_arguments()
    # A stopped engine cannot see that its input has closed, so unwind and end each.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not args.prepare:
        options = f" hpu has the options `{' '.join(args.option)}`." if args.option else ""
        if args.quantize_option:
            options += f" quantize has the options `{' '.join(args.quantize_option)}`."
        print(
            f"Measured on {processor()}.{options}\nA figure is the median of {args.rounds} rounds,"
            " in each of which every engine has one turn. A ratio of speeds\nhas the range of the"
            " rounds too, and is above 1 where hpu is faster."
        )
    try:
        for part in map(PARTS.__getitem__, args.parts):
            action = part.prepare if args.prepare else part.measure
            if action and (names := part.chosen(args)):
                action(names, args)
    except Missing as reason:
        sys.exit(f"tools/bench: {reason}")


if __name__ == "__main__":
    main()
