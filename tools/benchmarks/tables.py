"""Markdown tables, and the notes on the peers beneath them."""

import argparse
import statistics
from collections.abc import Sequence

from contest import Contest, peer_of
from environments import PEERS
from turns import figure, spread


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def cell(samples: Sequence[float] | None) -> str:
    return spread(samples) if samples else "missing"


def middle(samples: Sequence[float] | None) -> str:
    return figure(statistics.median(samples)) if samples else "missing"


def times(alike: list[Contest], peer: str) -> str:
    """One for each count of threads, from the peer's fastest engine."""
    return ", ".join(middle(row.samples["ms"].get(row.fastest(peer))) for row in alike)


def rate(row: Contest, engine: str, count: int) -> str:
    """A second, for an engine that does `count` things in the time that was taken."""
    return middle([count * 1000 / ms for ms in row.samples["ms"].get(engine, [])])


def threads_title(*counts: int) -> str:
    return f"{' and '.join(map(str, counts))} thread{'' if counts == (1,) else 's'}"


def times_title(args: argparse.Namespace) -> str:
    return f"hpu on {threads_title(*args.threads)}"


def lead_titles(over: str, args: argparse.Namespace) -> list[str]:
    first, *others = map(threads_title, args.threads)
    return [f"speed over {over}, {first}", *others]


def print_leads_header(subject: str, peers: list[str], args: argparse.Namespace) -> None:
    titles = [PEERS[name].title for name in peers]
    leads = [title for peer in titles for title in lead_titles(peer, args)]
    print_header(subject, times_title(args), *titles, *leads)


def print_leads(title: str, alike: list[Contest], peers: list[str]) -> None:
    """The times of one work at each count of threads, and hpu's speed over each peer."""
    leads = [cell(row.ratios(row.fastest(peer), "hpu")) for peer in peers for row in alike]
    print_row(title, *(times(alike, name) for name in ["hpu", *peers]), *leads)


def print_missing(rows: list[Contest], name: str, title: str) -> None:
    missing: dict[str, dict[str, None]] = {}
    for row in rows:
        for engine, reason in row.missing.items():
            if peer_of(engine) == name:
                missing.setdefault(reason, {})[f"`{row.model}{engine[len(name) :]}`"] = None
    for reason, places in missing.items():
        print(f"- {title} is missing for {', '.join(places)}: {reason}")


def print_peers(rows: list[Contest], modes: dict[str, str]) -> None:
    print()
    for name, mode in modes.items():
        title = PEERS[name].title
        if version := next((row.versions[name] for row in rows if name in row.versions), None):
            print(f"- {title} {version}, called from Python: {mode}.")
        if wrong := {f"`{row.model}`": None for row in rows if name in row.on_fallback}:
            fallback = PEERS[name].fallback
            print(f"- {title} has `{fallback}` for {', '.join(wrong)}, as it is wrong without.")
        print_missing(rows, name, title)
    print_missing(rows, "hpu", "hpu")
