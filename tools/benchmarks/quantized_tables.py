"""The quantized part of tools/bench: speed in int8, with narrow weights, and in bfloat16."""

import argparse
from contextlib import suppress
from itertools import chain

import models
import quantized_contests as contests
from contest import FURTHEST, FURTHEST_IN_4_BITS, NEAREST, Contest, peer_of
from environments import PEERS
from quantized_contests import Network
from tables import (
    cell,
    lead_titles,
    middle,
    print_header,
    print_peers,
    print_row,
    rate,
    times_title,
)
from transformer_contests import DECODED_TOKENS, PROMPT_TOKENS, NoModel, decoder, gguf_file
from transformer_tables import llama_rate
from turns import Missing

MODES = ["int8", "dynamic", "w8", "w4", "bf16"]
CNNS = ["resnet50", "mobilenetv2", "squeezenet"]
TOKENS = {"decoding": DECODED_TOKENS, "prompt": PROMPT_TOKENS}
WORKS = ["minilm", *TOKENS]
LLAMA_TYPES = {"w8": "Q8_0", "w4": "Q4_0"}
PEER_MODES = {
    "onnxruntime": "all graph optimizations, after its own quantizer, with uint8\n  activations and"
    " weights scaled for each channel. MiniLM is as exported, or as its optimizer for\n"
    "  transformers fused it",
    "openvino": "latency mode and fixed shapes. `static` and `transformer` are\n  calibrated by"
    " NNCF, `QDQ` is ONNX Runtime's model, and `dynamic` has NNCF's int8 weights, with\n"
    "  activations rounded at run time. The other layers are in `f32`, or in its `default` type,"
    " which\n  is bfloat16 where the processor has that",
}


def networks(names: list[str], args: argparse.Namespace) -> list[Network]:
    found = []
    for name in names:
        if name == "minilm" and {"dynamic", "bf16"} & set(args.modes):
            try:
                found += contests.minilm_requests(args)
            except NoModel as reason:
                print(f"\n`{name}` is skipped: {reason}")
        elif name not in WORKS and {"int8", "bf16"} & set(args.modes):
            found.append(contests.exported(models.network(name, args.batch, args.parton), args))
    return found


def distance_cell(row: Contest, engine: str) -> str:
    return middle(row.samples.get("distance", {}).get(engine))


def own_cells(alike: list[Contest], engine: str) -> list[str]:
    """One of hpu's engines at each count of threads: its times, and its speeds over float32."""
    times = (middle(row.samples["ms"].get(engine)) for row in alike)
    return [", ".join(times), ", ".join(middle(row.ratios("hpu", engine)) for row in alike)]


def fastest_peer(row: Contest) -> str:
    return min(filter(None, map(row.fastest, PEER_MODES)), key=row.median, default="")


def print_int8(rows: dict[Network, list[Contest]], args: argparse.Namespace) -> None:
    print(
        "\n### Networks in int8\n\nMilliseconds for a call. The fastest form of either peer counts."
        " The distances are hpu's, and then\nthose of the forms that are named."
    )
    titles = times_title(args), "speed over its float32", *lead_titles("the faster peer", args)
    print_header("model", *titles, "that peer", "distance")
    for network, alike in rows.items():
        ours = f"hpu {network.mode}"
        leads = [cell(row.ratios(fastest_peer(row), ours)) for row in alike]
        forms = {fastest_peer(row): row for row in alike if fastest_peer(row)}
        names = [f"{PEERS[peer_of(form)].title} `{form.split(' ', 1)[1]}`" for form in forms]
        distances = [distance_cell(row, x) for x, row in ({ours: alike[0]} | forms).items()]
        cells = *own_cells(alike, ours), *leads, ", ".join(names), ", ".join(distances)
        print_row(f"`{network.name}`, `{network.mode}`", *cells)


def print_bfloat16(rows: dict[Network, list[Contest]], args: argparse.Namespace) -> None:
    print("\n### bfloat16\n\nMilliseconds for a call with `bf16=true`.")
    print_header("model", times_title(args), "speed over its float32", "distance")
    for network, alike in rows.items():
        cells = *own_cells(alike, "hpu bf16"), distance_cell(alike[0], "hpu bf16")
        print_row(f"`{network.name}`", *cells)


def time_networks(names: list[str], args: argparse.Namespace) -> None:
    rows = {
        network: [contests.timed(network, threads, args) for threads in args.threads]
        for network in networks(names, args)
    }
    peers = []
    if in_int8 := {network: alike for network, alike in rows.items() if network.mode in args.modes}:
        peers = [name for name in PEER_MODES if name in args.peers]
        print_int8(in_int8, args)
    if rows and "bf16" in args.modes:
        print_bfloat16(rows, args)
    if rows:
        print_peers(list(chain(*rows.values())), {name: PEER_MODES[name] for name in peers})


def decoder_cells(row: Contest, mode: str) -> list[str]:
    ours, theirs = f"hpu {mode}", row.fastest(f"llama_cpp {LLAMA_TYPES[mode]} ")
    tokens = TOKENS[row.model]
    cells = [rate(row, ours, tokens), rate(row, "hpu", tokens)]
    cells += [llama_rate(row, LLAMA_TYPES[mode], tokens), cell(row.ratios(theirs, ours))]
    for name, digits in (("weight_mb", 2), ("distance", 3)):
        known = row.samples.get(name, {})
        both = (f"{known[x][0]:.{digits}f}" if x in known else "missing" for x in (ours, theirs))
        cells.append(", ".join(both))
    return cells


def time_decoder(works: list[str], args: argparse.Namespace) -> None:
    if not works or not (modes := [mode for mode in LLAMA_TYPES if mode in args.modes]):
        return
    print(
        "\n### SmolLM2-135M-Instruct with narrow weights\n\nTokens a second, for a prompt of"
        f" {PROMPT_TOKENS} tokens, and for decoding {DECODED_TOKENS} given tokens after it. The"
        " last\ntwo columns have hpu's figure and then llama.cpp's. The distance is that of the"
        " last logits, less their mean."
    )
    titles = "hpu", "hpu, not quantized", "llama.cpp", "speed over it", "weights, MB", "distance"
    print_header("work", "types", "threads", *titles)
    rows = []
    for work in works:
        for threads in args.threads:
            rows.append(row := decoder(work, threads, args, [LLAMA_TYPES[x] for x in modes], modes))
            for mode in modes:
                print_row(work, f"{mode}, {LLAMA_TYPES[mode]}", threads, *decoder_cells(row, mode))
    settings = (
        f"{PEERS['llama_cpp'].mode}.\n  Its files are from F16, by `llama_model_quantize` with the"
        " default settings. A cell has its fastest attention"
    )
    print_peers(rows, {"llama_cpp": settings})


def quantized(names: list[str], args: argparse.Namespace) -> None:
    print(
        "\n## Quantized models\n\nA distance is the root mean square of an output's difference from"
        " hpu's in float32, over the standard\ndeviation of that. An engine is timed only at a"
        f" distance of {NEAREST:g} to {FURTHEST:g}, or to {FURTHEST_IN_4_BITS:g} with\nweights of"
        " 4 bits."
    )
    time_networks(names, args)
    try:
        time_decoder([name for name in names if name in TOKENS], args)
    except NoModel as reason:
        print(f"\nThe decoder is skipped: {reason}")


def prepare(names: list[str], args: argparse.Namespace) -> None:
    """The part gives the reason if something is missing."""
    for network in networks(names, args):
        for engine in contests.peer_engines(network, args):
            with suppress(Missing, NoModel):
                contests.quantized_by_peer(network, engine)
    if "llama_cpp" in args.peers and TOKENS.keys() & names:
        with suppress(Missing, NoModel):
            for weight_type in LLAMA_TYPES.values():
                gguf_file(weight_type)
