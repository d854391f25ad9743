"""The transformers part of tools/bench: a table for each work."""

import argparse
from collections.abc import Callable
from contextlib import suppress

import hub
import transformer_contests as contests
from contest import LOSS_TOLERANCE, Contest, machine_limits
from environments import PEERS, python_of
from tables import cell, middle, print_header, print_peers, print_row, rate
from transformer_contests import DECODED_TOKENS, PROMPT_TOKENS, TOLERANCES, WEIGHT_TYPES, downloaded
from turns import TOLERANCE, Missing, figure


def llama_rate(row: Contest, weight_type: str, tokens: int) -> str:
    best = row.fastest(f"llama_cpp {weight_type} ")
    return f"{rate(row, best, tokens)}, {best.split()[2]}" if best else "missing"


def rate_cells(row: Contest, tokens: int) -> list[str]:
    """For hpu and each of llama.cpp's types, tokens a second; and then hpu's lead."""
    theirs = [llama_rate(row, weight_type, tokens) for weight_type in WEIGHT_TYPES[row.model]]
    return [rate(row, "hpu", tokens), *theirs, cell(row.ratios(row.fastest("llama_cpp"), "hpu"))]


def rate_titles(work: str) -> list[str]:
    return ["hpu", *(f"llama.cpp, {name}" for name in WEIGHT_TYPES[work]), "speed over the fastest"]


def print_llama(rows: list[Contest]) -> None:
    print_peers(rows, {"llama_cpp": PEERS["llama_cpp"].mode})
    bounds = ", ".join(f"{bound:g} in {name}" for name, bound in TOLERANCES.items())
    print(
        "- A cell has its fastest attention: flash with a cache in F16, or plain with one in F16 or"
        " F32.\n  It may round activations to the coarser type of weights and cache, so its last"
        f" logits first agreed\n  with hpu's within these shares of the largest: {bounds}."
    )


def print_memory(rows: list[Contest], file_mb: float) -> None:
    print(
        "\n### Peak memory\n\nThe peak resident size of the whole process, once it has loaded the"
        f" model and done the above.\nThe file has {figure(file_mb)} MB. Neither engine has a"
        " tokenizer, and llama.cpp's process holds Python too."
    )
    print_header("threads", "hpu, MB", "over the file", "llama.cpp's least, MB")
    for row in rows:
        peaks = {engine: peak for engine, (peak,) in row.samples["peak_mb"].items()}
        ours = peaks.pop("hpu")
        theirs = figure(min(peaks.values())) if peaks else "missing"
        print_row(row.threads, figure(ours), figure(ours / file_mb), theirs)


def decoding(args: argparse.Namespace) -> None:
    file_mb = downloaded(hub.SMOLLM2.weights).stat().st_size / 1e6
    print(
        f"\n### Decoding\n\nTokens a second for SmolLM2-135M-Instruct, over {DECODED_TOKENS} given"
        f" tokens after a prompt of {PROMPT_TOKENS}.\nhpu has the file's bfloat16 weights, and"
        " computes in float32. The bandwidth is the better of\ntwo measurements, before and after."
        f" Its share counts the weights' {figure(file_mb)} MB for each token,\nand not the cache of"
        " keys and values."
    )
    print_header("threads", *rate_titles("decoding"), "memory reads, GB/s", "hpu's share")
    rows = []
    for threads in args.threads:
        before = machine_limits(threads, args.parton)["gb_per_s"]
        rows.append(row := contests.decoder("decoding", threads, args, WEIGHT_TYPES["decoding"]))
        bandwidth = max(before, machine_limits(threads, args.parton)["gb_per_s"])
        share = file_mb * DECODED_TOKENS / row.median("hpu") / bandwidth
        print_row(threads, *rate_cells(row, DECODED_TOKENS), bandwidth, f"{share:.0%}")
    print_llama(rows)
    print_memory(rows, file_mb)


def prompt(args: argparse.Namespace) -> None:
    print(
        f"\n### The prompt\n\nTokens a second for SmolLM2-135M-Instruct, from {PROMPT_TOKENS}"
        " tokens and an empty cache to the last\ntoken's logits."
    )
    print_header("threads", *rate_titles("prompt"))
    rows = []
    for threads in args.threads:
        rows.append(row := contests.decoder("prompt", threads, args, WEIGHT_TYPES["prompt"]))
        print_row(threads, *rate_cells(row, PROMPT_TOKENS))
    print_llama(rows)


def minilm(args: argparse.Namespace) -> None:
    rows = [contests.encoder(threads, args) for threads in args.threads]
    lengths, short = contests.LENGTHS, contests.LONGEST_SHORT
    print(
        "\n### MiniLM at batch 1\n\nMean milliseconds for a request. Each turn is a new process."
        " After one request of another\nlength, it gets each length once, in shuffled order, so"
        f" that every shape is new. It then gets\n{len(contests.REPEATED_LENGTHS)} of them twice,"
        " and the second pass counts as seen. The last token's vectors agree\nwithin"
        f" {TOLERANCE:g} of the largest."
    )
    print_header("shapes", "lengths", "threads", "hpu", "ONNX Runtime", "speed over it")
    for kind in ("new", "seen"):
        for name, longest in ((kind, lengths[-1]), (f"{kind}, short", short)):
            for row in rows:
                times, best = row.samples[name], row.fastest("onnxruntime", name)
                theirs = f"{middle(times[best])}, {best.split()[1]}" if best else "missing"
                cells = middle(times["hpu"]), theirs, cell(row.ratios(best, "hpu", name))
                print_row(kind, f"{lengths[0]} to {longest}", row.threads, *cells)
    mode = (
        f"{PEERS['onnxruntime'].mode}.\n  A cell has the faster of the exported graph, and that"
        " graph as its optimizer for transformers fused it"
    )
    print_peers(rows, {"onnxruntime": mode})


def adamw(args: argparse.Namespace) -> None:
    print(
        "\n### A step of AdamW\n\nMilliseconds for a causal language model of 4 layers, width 128,"
        " 4 heads, 512 hidden units and\na vocabulary of 256, at batch 16x64. Dropout is on the"
        " embeddings, the attention weights and both\nbranches of a layer. Both start from the same"
        " weights and batch, and without dropout their\nfirst losses agree within"
        f" {LOSS_TOLERANCE:g} of the largest."
    )
    print_header("dropout", "threads", "hpu", "PyTorch", "speed over it")
    rows = []
    for dropout in (0, 0.1):
        for threads in args.threads:
            rows.append(row := contests.adamw(dropout, threads, args))
            times = [middle(row.samples["ms"].get(name)) for name in ("hpu", "torch")]
            print_row(dropout, threads, *times, cell(row.ratios("torch", "hpu")))
    mode = (
        "eager, with one product for queries, keys and values,\n"
        "  `scaled_dot_product_attention` and `AdamW(fused=True)`"
    )
    print_peers(rows, {"torch": mode})


WORKS: dict[str, Callable[[argparse.Namespace], None]] = {
    "decoding": decoding,
    "prompt": prompt,
    "minilm": minilm,
    "adamw": adamw,
}


def transformers(names: list[str], args: argparse.Namespace) -> None:
    print("\n## Transformers")
    for name in names:
        try:
            WORKS[name](args)
        except contests.NoModel as reason:
            print(f"\n`{name}` is skipped: {reason}")


def prepare(names: list[str], args: argparse.Namespace) -> None:
    """The part that needs something gives the reason if it is missing."""
    for name in names:
        with suppress(Missing, contests.NoModel):
            if name in WEIGHT_TYPES:
                downloaded(hub.SMOLLM2.folder)
                for weight_type in WEIGHT_TYPES[name] if "llama_cpp" in args.peers else ():
                    contests.gguf_file(weight_type)
            elif name == "minilm":
                downloaded(hub.MINILM.weights)
                if "onnxruntime" in args.peers:
                    contests.onnx_file("fused")
            elif "torch" in args.peers:
                python_of("torch")
