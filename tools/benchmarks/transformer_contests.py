"""The rows of the transformers part: hpu and a peer on one work, checked and then timed."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import hub
import numpy as np
from contest import Contest, check_losses
from environments import CACHE, python_of
from turns import TOLERANCE, Engine, output_of

HERE = Path(__file__).parent
PEER_PROGRAM = HERE / "transformer_peers.py"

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


def converted(program: str, peer: str, source: Path, name: str, *settings: str) -> Path:
    """Keeps the result of a converter, which runs in its peer's environment."""
    file = CACHE / "bench" / name
    if not file.exists():
        print(f"preparing {name}", file=sys.stderr)
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_stem("partial")
        output_of(python_of(peer), HERE / program, source, *settings, partial)
        partial.replace(file)
    return file


def gguf_file(weight_type: str) -> Path:
    folder = downloaded(hub.SMOLLM2.folder)
    name = f"{folder.name}-{weight_type}.gguf"
    return converted("to_gguf.py", "llama_cpp", folder, name, weight_type)


def onnx_file(graph: str) -> Path:
    exported = downloaded(hub.MINILM_ONNX.weights)
    if graph == "exported":
        return exported
    return converted("fuse_onnx.py", "onnxruntime", exported, "all-MiniLM-L6-v2-fused.onnx")


def check_same(contest: Contest, scratch: Path, peer: str, tolerance: float) -> None:
    """Either side may be wrong, so a difference is no reason to go on without the peer."""
    ours, theirs = np.load(scratch / "hpu.npy"), np.load(scratch / f"{peer}.npy")
    if ours.shape != theirs.shape:
        sys.exit(f"{contest.model}: the shape is {ours.shape} on hpu, {theirs.shape} on {peer}")
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    if not error <= tolerance:
        sys.exit(f"{contest.model}: hpu differs from {peer} by {error:.1e} of the largest")


def decoder(work: str, threads: int, args: argparse.Namespace) -> Contest:
    """`work` is "prompt" or "decoding". Each of llama.cpp's settings is an engine of its own."""
    contest = Contest(work, threads)
    folder = downloaded(hub.SMOLLM2.folder)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    ids = np.random.default_rng(1).integers(vocabulary, size=PROMPT_TOKENS + DECODED_TOKENS)
    engines = {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(scratch / "prompt.npy", ids[None, :PROMPT_TOKENS])
        np.save(scratch / "following.npy", ids[PROMPT_TOKENS:])

        def start(name: str, program: list[object], *options: str) -> None:
            command = [*program, scratch, scratch / f"{name}.npy", threads, *options]
            engines[name] = stack.enter_context(Engine(command, threads))
            contest.record("peak_mb", name, contest.greet(name, engines[name])["peak_mb"])

        with contest.attempt("hpu"):
            start("hpu", [args.parton / "tools/benchmarks/decoder", work, folder], *args.option)
        weight_types = WEIGHT_TYPES[work] if "llama_cpp" in args.peers else ()
        for weight_type, attention in product(weight_types, ATTENTIONS):
            with contest.attempt(name := f"llama_cpp {weight_type} {attention}"):
                program = [python_of("llama_cpp"), PEER_PROGRAM, "llama_cpp"]
                start(name, [*program, work, gguf_file(weight_type), attention])
                types = weight_type, attention.split("-")[1]
                check_same(contest, scratch, name, max(TOLERANCES[x] for x in types))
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
