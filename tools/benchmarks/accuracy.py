"""The accuracy part of tools/bench: what quantizing costs trained models. Nothing is timed."""

import argparse
import gzip
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import hub
import models
import numpy as np
import quantized_contests as contests
import samples
from contest import Contest, distance, hpu_options, peer_of
from environments import PEERS, python_of
from quantized_contests import Network
from quantized_tables import LLAMA_TYPES
from tables import print_header, print_peers, print_row
from transformer_contests import PEER_PROGRAM, NoModel, downloaded, gguf_file
from turns import ROOT, Engine, figure, output_of

HERE = Path(__file__).parent
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # As the demo reads it.
DEMO_CALIBRATION = 500
SENTENCES_OF_A_KIND = 50
ARTICLES = 20
WINDOW = 512


def new_row(name: str, args: argparse.Namespace) -> Contest:
    return Contest(name, max(args.threads))


def outputs_of(
    row: Contest, network: Network, peers: list[str], args: argparse.Namespace
) -> dict[str, np.ndarray]:
    others = [f"hpu {network.mode}", *(name for name in peers if peer_of(name) in args.peers)]
    with contests.started(row, network, others, np.inf, args) as (_, outputs):
        return outputs


def read_idx(name: str, header: int) -> np.ndarray:
    if not (file := FASHION_MNIST / f"{name}-ubyte.gz").exists():
        raise NoModel(f"{file} is absent; Debian's dataset-fashion-mnist has it")
    return np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=header)


def fashion_images(part: str, count: int | None = None) -> np.ndarray:
    return read_idx(f"{part}-images-idx3", 16).reshape(-1, 1, 28, 28)[:count] / np.float32(255)


def demo(args: argparse.Namespace) -> None:
    def train(folder: Path) -> None:
        np.savez(folder / "inputs.npz", data=fashion_images("t10k"))
        np.savez(folder / "calibration.npz", data=fashion_images("train", DEMO_CALIBRATION))
        output_of(args.parton / "examples/demo", folder / "partitioned")
        flatten = "--input", "data=1x1x28x28", "--flatten", "--output", folder / "model"
        output_of(args.parton / "tools/parton", "optimize", folder / "partitioned", *flatten)

    labels = read_idx("t10k-labels-idx1", 8)
    folder = models.kept("accuracy/demo", [ROOT / "examples/demo.cc", Path(__file__)], train)
    outputs = outputs_of(row := new_row("demo", args), contests.exported(folder, args), [], args)
    print(
        f"\n### The demo's network\n\nOn the {len(labels)} test images of Fashion-MNIST, calibrated"
        f" with the first {DEMO_CALIBRATION} training images."
    )
    print_header("engine", "accuracy", "points lost")
    percents = {name: 100 * np.mean(y.argmax(1) == labels) for name, y in outputs.items()}
    for name, percent in percents.items():
        print_row(name, f"{percent:.2f}%", f"{percents['hpu'] - percent:.2f}")
    print_peers([row], {})


def resnet(model: hub.Model, args: argparse.Namespace) -> None:
    weights = downloaded(model.weights)

    def convert(folder: Path) -> None:
        np.savez(folder / "inputs.npz", data=samples.crops(samples.HELD_OUT_PHOTOS))
        np.savez(folder / "calibration.npz", data=samples.crops(samples.CALIBRATION_PHOTOS))
        output_of(sys.executable, HERE / "timm_resnet.py", weights, folder / "model")

    sources = [HERE / "timm_resnet.py", HERE / "samples.py"]
    network = contests.exported(
        models.kept(f"accuracy/{weights.parent.name}", sources, convert), args
    )
    row = new_row(model.name, args)
    outputs = outputs_of(row, network, ["onnxruntime QDQ"], args)
    exact = outputs.pop("hpu")
    print(
        f"\n### {model.name}\n\nLogits for {len(exact)} crops of {len(samples.HELD_OUT_PHOTOS)}"
        f" photographs, after calibration with {samples.CROPS_OF_A_PHOTO} crops each of"
        f" {len(samples.CALIBRATION_PHOTOS)} others.\nA distance is the root mean square of the"
        " difference from float32's logits, over the standard\ndeviation of those."
        f"\n{samples.PHOTO_CREDIT}"
    )
    print_header("engine", "distance", "that of the worst crop", "crops that keep their class")
    for name, logits in outputs.items():
        kept = np.sum(logits.argmax(1) == exact.argmax(1))
        worst = max(map(distance, logits, exact))
        print_row(name, figure(distance(logits, exact)), figure(worst), kept)
    mode = "`quantize_static` with min-max ranges, and weights scaled for each channel"
    print_peers([row], {"onnxruntime": mode})


def minilm(args: argparse.Namespace) -> None:
    sentences = samples.sentences(SENTENCES_OF_A_KIND)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "embedded.npz"
        folder = downloaded(hub.MINILM.folder)
        output_of(args.parton / "examples/embed", folder, *sentences, "--output", file)
        embedded = dict(np.load(file))
    mask, row = embedded["mask"], new_row("minilm", args)
    network = contests.minilm(row.model, embedded["input"], mask, args)
    outputs = outputs_of(row, network, [], args)
    del outputs["hpu"]
    print(
        f"\n### all-MiniLM-L6-v2\n\nThe cosine between a sentence's embedding and that in float32,"
        f" for {len(mask)} sentences of {mask.sum(1).min()} to {mask.shape[1]} tokens.\nThey are"
        f" {samples.NEWS_CREDIT}, {samples.REVIEW_CREDIT},\nand {len(samples.OTHER_SENTENCES)}"
        " queries and scraps of other kinds."
    )
    print_header("engine", "least cosine", "mean cosine", "sentences below 0.99")
    for name, tokens in outputs.items():
        sums = (tokens * mask[:, :, None]).sum(1)
        cosines = (sums * embedded["output"]).sum(1) / np.linalg.norm(sums, axis=1)
        print_row(name, f"{cosines.min():.5f}", f"{cosines.mean():.5f}", np.sum(cosines < 0.99))
    print_peers([row], {})


def token_losses(row: Contest, args: argparse.Namespace) -> dict[str, np.ndarray]:
    """llama.cpp gets the ids that hpu stored."""
    folder, losses = downloaded(hub.SMOLLM2.folder), {}
    modes = [mode for mode in LLAMA_TYPES if mode in args.modes]
    names = ["hpu", *(f"hpu {mode}" for mode in modes)]
    if "llama_cpp" in args.peers:
        names += [f"llama_cpp {x}" for x in ("F16", *(LLAMA_TYPES[mode] for mode in modes))]
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch) / "text"
        text.write_text("\n\n".join(samples.news(ARTICLES)))
        for name in names:
            output = text.with_name(f"{name}.npz")
            with row.attempt(name):
                if peer_of(name) == "hpu":
                    command = [args.parton / "tools/benchmarks/perplexity", folder, text, WINDOW]
                    command += [output, row.threads, *hpu_options(name, args)]
                else:
                    command = [python_of("llama_cpp"), PEER_PROGRAM, "llama_cpp", "perplexity"]
                    files = gguf_file(name.split()[1]), text.with_name("hpu.npz"), output
                    command += [*files, row.threads]
                with Engine(command, row.threads) as engine:
                    row.greet(name, engine)
                losses[name] = np.load(output)["losses"].astype("f8")
    return losses


def perplexity(args: argparse.Namespace) -> None:
    losses = token_losses(row := new_row("perplexity", args), args)
    print(
        f"\n### SmolLM2-135M-Instruct\n\nPerplexity in {len(losses['hpu'])} windows of {WINDOW}"
        " tokens, each of which starts anew and scores all but its first.\nThe text is"
        f" {samples.NEWS_CREDIT}.\nThe rise is over hpu's in float32, and its standard error is"
        " from the differences between windows."
    )
    print_header("engine", "perplexity", "rise", "standard error")
    for name, theirs in losses.items():
        rises = (theirs - losses["hpu"]).mean(1)
        error = np.exp(rises.mean()) * rises.std(ddof=1) / np.sqrt(len(rises))
        cells = f"{np.exp(theirs.mean()):.3f}", f"{np.expm1(rises.mean()):.2%}", f"{error:.2%}"
        print_row(name, *cells)
    print_peers([row], {"llama_cpp": f"{PEERS['llama_cpp'].mode}, and flash attention"})


# With the modes that each measures.
WORKS: dict[str, tuple[Callable[[argparse.Namespace], None], set[str]]] = {
    "demo": (demo, {"int8"}),
    "timm-resnet18": (partial(resnet, hub.RESNET18), {"int8"}),
    "timm-resnet50": (partial(resnet, hub.RESNET50), {"int8"}),
    "minilm": (minilm, {"dynamic"}),
    "perplexity": (perplexity, set(LLAMA_TYPES)),
}


def accuracy(names: list[str], args: argparse.Namespace) -> None:
    print("\n## Accuracy after quantizing\n\nPlain hpu computes in float32.")
    for name in names:
        measure, modes = WORKS[name]
        try:
            if modes.intersection(args.modes):
                measure(args)
        except NoModel as reason:
            print(f"\n`{name}` is skipped: {reason}")
