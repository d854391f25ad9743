"""Linear algebra."""

import itertools
from dataclasses import replace

from cases import Case, Input, call, forward_only, positive, x

DEFINITE = Input((2, 3, 3), values=(4, 1, 0.5, 1, 3, -1, 0.5, -1, 2, 2, -1, 0, -1, 5, 1, 0, 1, 1.5))
GENERAL = Input(
    (2, 3, 3), values=(0.5, 2, -1, 3, 1, 0.25, -1, 0.5, 2, 2, -1, 0, 1, 3, 1, 0.5, 1, -2)
)


def of_symmetric(case: Case) -> Case:
    """Finite differences would break the symmetry, so a test of its own takes them."""
    return replace(case, gradient_order=0)


def away_from_zero(case: Case) -> Case:
    return replace(case, domain=(1, 2))


def cases() -> list[Case]:
    every = [of_symmetric(call("_linalg_syevd", DEFINITE))]
    for lower in (True, False):
        every.append(of_symmetric(call("_linalg_potrf", DEFINITE, lower=lower)))
        every.append(away_from_zero(call("_linalg_potri", DEFINITE, lower=lower)))
    for name, transpose, rightside, lower in itertools.product(
        ("trmm", "trsm"), *[(False, True)] * 3
    ):
        sides = {"transpose": transpose, "rightside": rightside, "lower": lower, "alpha": -1.5}
        other = x(2, 2, 3) if rightside else x(2, 3, 2)
        every.append(away_from_zero(call(f"_linalg_{name}", DEFINITE, other, **sides)))
    every += [call(f"_linalg_{name}", GENERAL) for name in ("inverse", "det", "slogdet", "gelqf")]
    one = Input((2, 2), values=(1, 2, 3, 4))
    every += [call(name, one) for name in ("linalg_det", "_npi_det", "_npi_slogdet", "_npi_inv")]
    singular = Input((2, 2), values=(1, 2, 2, 4))
    every += forward_only(call("_linalg_det", singular), call("_linalg_slogdet", singular))
    every += [
        call("_linalg_gelqf", x(2, 4)),
        call("_linalg_syrk", x(2, 2, 3)),
        call("_linalg_syrk", x(2, 3), transpose=True, alpha=0.5),
        away_from_zero(call("_linalg_sumlogdiag", positive(2, 1, 3, 3))),
        away_from_zero(call("_linalg_sumlogdiag", positive(3, 3))),
    ]
    for offset in (0, 1, -2):
        every += [
            call("_linalg_extractdiag", x(2, 4, 4), offset=offset),
            call("_linalg_makediag", x(2, 3), offset=offset),
            call("_linalg_extracttrian", x(2, 4, 4), offset=offset),
            call("_linalg_maketrian", x(2, 3), offset=offset),
        ]
    return [
        *every,
        call("_linalg_extracttrian", x(3, 3), lower=False),
        call("_linalg_maketrian", x(6), lower=False),
    ]
