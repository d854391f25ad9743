"""The quantized part of tools/bench: speed in int8, with narrow weights, and in bfloat16."""

import argparse
from contextlib import suppress

import models
import quantized_contests as contests
from contest import FURTHEST, FURTHEST_IN_4_BITS, NEAREST, Contest, thread_counts
from environments import PEERS
from quantized_contests import Network
from tables import cell, print_header, print_peers, print_row
from transformer_contests import DECODED_TOKENS, PROMPT_TOKENS, NoModel, decoder, gguf_file
from transformer_tables import llama_rate, rate
from turns import Missing, figure

MODES = ["int8", "dynamic", "w8", "w4", "bf16"]
CNNS = ["gluon-resnet50-v1", "gluon-mobilenetv2-1.0", "gluon-squeezenet1.1"]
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
            found.append(contests.exported(models.unpacked(args.shared, name, args.batch), args))
    return found


def distance_cell(row: Contest, engine: str) -> str:
    return "missing" if engine in row.missing else figure(row.median(engine, "distance"))


def print_int8(rows: list[tuple[Network, Contest]], peers: list[str]) -> None:
    print("\n### Networks in int8\n\nMilliseconds for a call. A peer's cell has its fastest form.")
    titles = [PEERS[name].title for name in peers]
    leads = ["speed over float32", *["speed over the faster peer"] * bool(peers)]
    print_header("model", "mode", "threads", "hpu", "hpu, float32", *titles, *leads)
    for network, row in rows:
        ours, times = f"hpu {network.mode}", row.samples["ms"]
        best = [row.fastest(name) for name in peers]
        cells = [cell(times.get(ours)), cell(times["hpu"])]
        cells += [f"{cell(times[x])}, {x.split(' ', 1)[1]}" if x else "missing" for x in best]
        cells.append(cell(row.ratios("hpu", ours)))
        if peers:
            fastest = min(filter(None, best), key=row.median, default="")
            cells.append(cell(row.ratios(fastest, ours)))
        print_row(f"`{row.model}`", network.mode, row.threads, *cells)


def print_forms(rows: list[tuple[Network, Contest]], args: argparse.Namespace) -> None:
    print("\nEach form, with the share of its products that OpenVINO says it runs on 8-bit values.")
    titles = [f"ms, threads: {threads}" for threads in thread_counts(args)]
    print_header("model", "engine", *titles, "distance", "in 8 bits")
    for network in dict.fromkeys(network for network, _ in rows):
        alike = [row for other, row in rows if other is network]
        for name in [f"hpu {network.mode}", *contests.peer_engines(network, args)]:
            times = [cell(row.samples["ms"].get(name)) for row in alike]
            shares = alike[0].samples.get("int8_share", {}).get(name)
            share = f"{shares[0]:.0%}" if shares else ""
            print_row(f"`{network.name}`", name, *times, distance_cell(alike[0], name), share)


def print_bfloat16(rows: list[Contest]) -> None:
    print("\n### bfloat16\n\nMilliseconds for a call on hpu, with `bf16=true` and without.")
    print_header("model", "threads", "bfloat16", "float32", "speed over float32", "distance")
    for row in rows:
        times = [cell(row.samples["ms"].get(name)) for name in ("hpu bf16", "hpu")]
        cells = *times, cell(row.ratios("hpu", "hpu bf16")), distance_cell(row, "hpu bf16")
        print_row(f"`{row.model}`", row.threads, *cells)


def time_networks(names: list[str], args: argparse.Namespace) -> None:
    rows = [
        (network, contests.timed(network, threads, args))
        for network in networks(names, args)
        for threads in thread_counts(args)
    ]
    peers = []
    if in_int8 := [(network, row) for network, row in rows if network.mode in args.modes]:
        peers = [name for name in PEER_MODES if name in args.peers]
        print_int8(in_int8, peers)
        print_forms(in_int8, args)
    if rows and "bf16" in args.modes:
        print_bfloat16([row for _, row in rows])
    if rows:
        print_peers([row for _, row in rows], {name: PEER_MODES[name] for name in peers})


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
        for threads in thread_counts(args):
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
        "\n## Quantized models\n\nA ratio of speeds above 1 means that hpu is faster. A distance is"
        " the root mean square of an\noutput's difference from hpu's in float32, over the standard"
        f" deviation of that. An engine is timed\nonly at a distance of"
        f" {NEAREST:g} to {FURTHEST:g}, or to {FURTHEST_IN_4_BITS:g} with weights of 4 bits."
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
