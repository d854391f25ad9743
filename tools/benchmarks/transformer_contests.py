"""The rows of the transformers part: hpu and a peer on one work, checked and then timed."""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import hub
import numpy as np
from contest import (
    FURTHEST,
    FURTHEST_IN_4_BITS,
    Contest,
    check_losses,
    check_same,
    hpu_options,
    peer_of,
)
from environments import python_of
from models import converted
from turns import TOLERANCE, Engine

PEER_PROGRAM = Path(__file__).with_name("transformer_peers.py")

PROMPT_TOKENS = 256
DECODED_TOKENS = 64
WEIGHT_TYPES = {"decoding": ("F16", "BF16"), "prompt": ("F32", "F16", "BF16")}
# llama.cpp's kernel for attention, and the type of its cache. The flash kernel works in F16.
ATTENTIONS = ("flash-F16", "plain-F16", "plain-F32")
# llama.cpp rounds activations to the type of the weights, and of the cache.
TOLERANCES = {"F32": TOLERANCE, "F16": 2e-3, "BF16": 2e-2}

LENGTHS = range(5, 257)
LONGEST_SHORT = 32
REPEATED_LENGTHS = [*range(5, 33, 4), *range(48, 257, 13)]


class NoModel(Exception):
    """Why a work is skipped."""


def downloaded(get: Callable[[], Path]) -> Path:
    try:
        return get()
    except OSError as error:
        raise NoModel(f"its model does not download: {error}") from error


def gguf_file(weight_type: str) -> Path:
    folder = downloaded(hub.SMOLLM2.folder)
    name = f"{folder.name}-{weight_type}.gguf"
    if weight_type.startswith("Q"):
        return converted("quantize_gguf.py", "llama_cpp", gguf_file("F16"), name, weight_type)
    return converted("to_gguf.py", "llama_cpp", folder, name, weight_type)


def onnx_file(graph: str) -> Path:
    exported = downloaded(hub.MINILM_ONNX.weights)
    if graph == "exported":
        return exported
    return converted("fuse_onnx.py", "onnxruntime", exported, "all-MiniLM-L6-v2-fused.onnx")


def decoder(
    work: str,
    threads: int,
    args: argparse.Namespace,
    weight_types: Sequence[str],
    modes: Sequence[str] = (),
) -> Contest:
    """`work` is "prompt" or "decoding". Each of llama.cpp's settings is an engine of its own, and
    so is hpu in each of quantize's `modes`."""
    contest = Contest(work, threads)
    folder = downloaded(hub.SMOLLM2.folder)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    ids = np.random.default_rng(1).integers(vocabulary, size=PROMPT_TOKENS + DECODED_TOKENS)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(scratch / "prompt.npy", ids[None, :PROMPT_TOKENS])
        np.save(scratch / "following.npy", ids[PROMPT_TOKENS:])

        def command_of(name: str) -> list[object]:
            words = [scratch, scratch / f"{name}.npy", threads]
            if peer_of(name) == "hpu":
                program = args.parton / "tools/benchmarks/decoder"
                return [program, work, folder, *words, *hpu_options(name, args)]
            peer, weight_type, attention = name.split()
            model = gguf_file(weight_type), attention
            return [python_of(peer), PEER_PROGRAM, peer, work, *model, *words]

        def check_near(name: str) -> None:
            # Rounding shifts all logits alike by much, and that changes no probability.
            both = (np.load(scratch / f"{x}.npy") for x in (name, "hpu"))
            actual, exact = (logits - logits.mean() for logits in both)
            in_4_bits = name.split()[1] in ("w4", "Q4_0")
            contest.check_near(name, actual, exact, FURTHEST_IN_4_BITS if in_4_bits else FURTHEST)

        names = ["hpu", *(f"hpu {mode}" for mode in modes)]
        if "llama_cpp" in args.peers:
            names += map(" ".join, product(["llama_cpp"], weight_types, ATTENTIONS))
        engines = contest.start(names, command_of, stack)
        for name, engine in engines.items():
            with contest.attempt(name):
                facts = contest.greet(name, engine)
                for size in facts.keys() & {"peak_mb", "weight_mb"}:
                    contest.record(size, name, facts[size])
                match name.split():
                    case [_, weight_type, attention] if weight_type in TOLERANCES:
                        types = weight_type, attention.split("-")[1]
                        check_same(contest, scratch, name, max(TOLERANCES[x] for x in types))
                    case [_, _, *_]:
                        check_near(name)
        contest.take_turns(engines, args)
    return contest


def encoder_program(name: str, args: argparse.Namespace) -> list[object]:
    if name == "hpu":
        return [args.parton / "tools/benchmarks/encoder", downloaded(hub.MINILM.weights)]
    return [python_of("onnxruntime"), PEER_PROGRAM, "onnxruntime", onnx_file(name.split()[1])]


def record_requests(contest: Contest, name: str, lengths: np.ndarray, times: np.ndarray) -> None:
    """The mean time of a request, as "new" and "seen", and for short ones as "new, short"."""
    for kind, part in (
        ("new", slice(1, 1 + len(LENGTHS))),
        ("seen", slice(-len(REPEATED_LENGTHS), None)),
    ):
        contest.record(kind, name, times[part].mean())
        contest.record(f"{kind}, short", name, times[part][lengths[part] <= LONGEST_SHORT].mean())


def encoder(threads: int, args: argparse.Namespace) -> Contest:
    """Each turn is a new process, as a shape is new only once."""
    contest = Contest("minilm", threads)
    peers = ["onnxruntime exported", "onnxruntime fused"] if "onnxruntime" in args.peers else []
    rng = np.random.default_rng(1)
    warm_up = LENGTHS.stop
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        np.save(scratch / "ids.npy", rng.integers(1000, 30000, (1, warm_up)))
        for number in range(args.rounds):
            # The repeated ones come twice, as an engine may keep only its latest shapes.
            passes = [warm_up], LENGTHS, REPEATED_LENGTHS, REPEATED_LENGTHS
            lengths = np.concatenate([rng.permutation(one) for one in passes])
            np.save(scratch / "lengths.npy", lengths)
            for name in contest.present(["hpu", *peers])[:: -1 if number % 2 else 1]:
                with contest.attempt(name):
                    files = scratch, scratch / f"{name}.npy"
                    options = args.option if name == "hpu" else []
                    command = [*encoder_program(name, args), *files, threads, *options]
                    with Engine(command, threads) as engine:
                        times = np.array(contest.greet(name, engine)["ms"])
                    record_requests(contest, name, lengths, times)
            for name in contest.present(peers):
                check_same(contest, scratch, name, TOLERANCE)
    return contest


def adamw(dropout: float, threads: int, args: argparse.Namespace) -> Contest:
    contest = Contest("adamw", threads)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        program = args.parton / "tools/benchmarks/language_training"
        command = [program, dropout, folder, threads, *args.option]
        engines = {"hpu": stack.enter_context(Engine(command, threads))}
        with contest.attempt("hpu"):
            ours = contest.greet("hpu", engines["hpu"])
        if "torch" in args.peers:
            with contest.attempt("torch"):
                peer = [python_of("torch"), PEER_PROGRAM, "torch"]
                command = [*peer, folder, json.dumps(ours), threads]
                engines["torch"] = stack.enter_context(Engine(command, threads))
                losses = contest.greet("torch", engines["torch"])["losses"]
                if not dropout:  # The two draw different masks.
                    check_losses(contest.model, ours["losses"], "torch", losses)
        contest.take_turns(engines, args)
    return contest
