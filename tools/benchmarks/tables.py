"""Markdown tables, and the notes on the peers beneath them."""

from collections.abc import Sequence

from contest import Contest, peer_of
from environments import PEERS
from turns import spread


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def cell(samples: Sequence[float] | None) -> str:
    return spread(samples) if samples else "missing"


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
