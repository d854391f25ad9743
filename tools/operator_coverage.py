#!/usr/bin/env python3
"""Rewrites the coverage in docs/operators.md: tools/python tools/operator_coverage.py PARTON"""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import mxnet as mx

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
HEADING = "## Coverage\n"

# An operator belongs to the first group that matches its name.
GROUPS = {
    "quantized": r".*(quantize|calibrate|intgemm).*",
    "sparse and graph sampling": r".*(sparse_|SparseEmbedding|dgl_|edge_id|getnnz).*"
    r"|cast_storage|_square_sum|_scatter_(elemwise|minus|plus).*",
    "optimizer steps": r".*_update.*|.*all_finite|multi_lars|multi_sum_sq|reset_arrays",
    "image decoding and augmentation": r"_image_.*|_cv.*|_imdecode",
    "MXNet's internals": r"_CachedOp.*|_CustomFunction|Custom|_NDArray|_Native|_NoGradient|_sg_.*"
    r"|_set_value|_onehot_encode|_zeros_without_dtype|_FusedOp.*",
    "linear algebra": r"_linalg_.*|khatri_rao"
    r"|_npi_(cholesky|eig.*|pinv.*|solve|svd|tensor[is].*)",
    "probability densities": r"_random_pdf_.*",
    "NumPy mode": r"_np.*",
    "contrib": r"_contrib_.*",
    "tensors and layers": r".*",
}


def canonical_name(name: str) -> str:
    handle, real_name = ctypes.c_void_p(), ctypes.c_char_p()
    unused = [ctypes.byref(ctypes.c_void_p()) for _ in range(7)]
    library = mx.base._LIB
    mx.base.check_call(library.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    mx.base.check_call(
        library.MXSymbolGetAtomicSymbolInfo(handle, ctypes.byref(real_name), *unused)
    )
    return (real_name.value or b"").decode()


def listing(parton: Path) -> list[list[str]]:
    """The names of each operator, the canonical one first."""
    text = subprocess.run([parton, "ops"], capture_output=True, text=True, check=True).stdout
    return [re.split(r"  also |, ", line.rpartition("  (")[0]) for line in text.splitlines()]


def undocumented(parton: Path) -> list[str]:
    """The operators that MXNet does not define, and that the manual does not name either."""
    manual = PAGE.read_text().split(HEADING)[0] + PAGE.with_name("core-operators.md").read_text()
    defined = {*mx.operator.get_all_registered_operators(), *re.findall(r"`([\w.]+)[`(]", manual)}
    return [names[0] for names in listing(parton) if defined.isdisjoint(names)]


def page(parton: Path) -> str:
    """The page as it should be."""
    known = {name for names in listing(parton) for name in names}
    names = {canonical_name(name) for name in mx.operator.get_all_registered_operators()}
    forward = sorted((name for name in names if "backward" not in name.lower()), key=str.lower)
    groups: dict[str, list[str]] = {title: [] for title in reversed(GROUPS)}
    for name in forward:
        title = next(title for title, pattern in GROUPS.items() if re.fullmatch(pattern, name))
        groups[title].append(name)
    covered = len(known.intersection(forward))
    lines = [
        f"Parton has {covered} of MXNet {mx.__version__}'s {len(forward)} forward operators"
        f" ({covered / len(forward):.0%}).",
        "",
        "| group | covered | left out |",
        "| --- | --- | --- |",
    ]
    for title, members in groups.items():
        missing = [f"`{name}`" for name in members if name not in known]
        count = f"{len(members) - len(missing)} of {len(members)}"
        lines.append(f"| {title} | {count} | {', '.join(missing)} |")
    before, after = PAGE.read_text().split(HEADING)
    method = after[after.index("\nThe list is") :]
    return f"{before}{HEADING}\n" + "\n".join(lines) + f"\n{method}"


if __name__ == "__main__":
    PAGE.write_text(page(Path(sys.argv[1])))
