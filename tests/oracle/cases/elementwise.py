"""Functions of one, two or three elements, and casts."""

import math
from dataclasses import replace

from cases import (
    BOOLEANS,
    INTEGERS,
    SPECIAL,
    Case,
    Input,
    call,
    forward_only,
    indices,
    listed,
    lookup,
    positive,
    without_mxnets_gradient,
    x,
)


def words(text: str) -> list[str]:
    return text.split()


def basics() -> list[Case]:
    unary = "relu sigmoid tanh softsign exp log sqrt rsqrt reciprocal square abs negative sign erf"
    cases = [Case(op, [SPECIAL]) for op in [*unary.split(), "sin", "cos", "floor", "ceil"]]
    cases += [Case(op, [INTEGERS]) for op in ("relu", "abs", "negative", "square")]
    for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
        cases.append(Case("Activation", [SPECIAL], {"act_type": kind}))
    for kind in ("leaky", "elu", "selu", "gelu"):
        cases.append(Case("LeakyReLU", [x(2, 5)], {"act_type": kind, "slope": 0.3}))
    cases += [
        Case("LeakyReLU", [x(2, 3, 2), x(3)], {"act_type": "prelu"}),
        Case("LeakyReLU", [x(2, 3), x(1)], {"act_type": "prelu"}),
        Case("LeakyReLU", [x(4), x(4)], {"act_type": "prelu"}),
        Case("clip", [SPECIAL], {"a_min": -1, "a_max": 2}),
        Case("add_n", [x(2, 3)] * 3, {"num_args": 3}),
        Case("where", [listed(1, 0, -2, 0), x(4), positive(4)], fixed=(0,)),
        Case("where", [listed(0, 1), x(2, 3), positive(2, 3)], fixed=(0,)),
        Case("_maximum", [listed(math.nan, 1, 2), listed(1, math.nan, 3)]),
        Case("_minimum", [listed(math.nan, 1, 2), listed(1, math.nan, 3)]),
        Case("elemwise_div", [INTEGERS, listed(2, -1, 5, 2, -5, dtype="int32")]),
        Case("_mul_scalar", [INTEGERS], {"scalar": 3}),
    ]
    for dtype in ("int32", "float64", "float16", "int8"):
        cases.append(
            Case("Cast", [listed(-2.7, 0.1, 3.5, 100.03)], {"dtype": dtype}, gradient_order=0)
        )
    comparisons = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
    for name in ["add", "sub", "mul", "div", "power", "maximum", "minimum", *comparisons]:
        cases.append(Case(f"broadcast_{name}", [positive(2, 1, 3), positive(2, 1)]))
        op = f"elemwise_{name}" if len(name) == 3 else f"_{name}"
        cases.append(Case(op, [positive(2, 2), positive(2, 2)]))
    scalar = "plus minus rminus mul div rdiv power rpower maximum minimum"
    for name in scalar.split() + comparisons:
        cases.append(Case(f"_{name}_scalar", [listed(0.5, 1.5, 3)], {"scalar": 1.5}))
    poles = "log sqrt rsqrt reciprocal broadcast_power _power _power_scalar broadcast_div"
    positive_only = {*poles.split(), "elemwise_div", "_rdiv_scalar"}
    return [replace(c, domain=(0.5, 2.5)) if c.op in positive_only else c for c in cases]


HALVES = listed(-2.5, -1.5, -0.7, -0.5, 0, 0.5, 1.5, 2.2, math.nan)
STEPS = {"sign", "floor", "ceil", "trunc", "fix", "rint", "round", "logical_not"}
# Each function's domain, where it is not all numbers.
DOMAINS = dict.fromkeys(["arcsin", "arccos", "arctanh", "erfinv", "tan"], (-0.9, 0.9))
DOMAINS |= dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "reciprocal"], (0.5, 2.5))
DOMAINS |= dict.fromkeys(["rsqrt", "cbrt", "rcbrt", "gamma", "gammaln"], (0.5, 2.5))
DOMAINS["arccosh"] = (1.2, 3)


def of_one() -> list[Case]:
    shared = words("""negative square sign floor ceil trunc fix rint exp log reciprocal sqrt tanh
        sin cos degrees radians expm1 log1p log2 log10 cbrt tan sinh cosh arcsin
        arccos arctan arcsinh arccosh arctanh logical_not""")
    classic = words("""abs relu round sigmoid softsign rsqrt rcbrt erf erfinv gamma gammaln""")
    cases = []
    for op in shared + classic + [f"_npi_{name}" for name in [*shared, "absolute"]]:
        low, high = DOMAINS.get(op.removeprefix("_npi_"), (-2, 2.5))
        points = listed(*(round(low + (high - low) * t, 3) for t in (0, 0.3, 0.55, 1)))
        case = replace(call(op, points), domain=(low, high))
        if op.startswith("gamma"):  # Nothing gives the derivative of digamma.
            case = replace(case, gradient_order=1)
        is_step = op.removeprefix("_npi_") in STEPS
        cases += without_mxnets_gradient(case) if is_step else [case]
    edges = "expm1 log1p log2 log10 cbrt rcbrt sinh cosh arcsin arctan arcsinh arccosh arctanh"
    tests = "isnan isinf isfinite isposinf isneginf logical_not"
    cases += forward_only(
        *(call(op, SPECIAL) for op in edges.split() + [f"_npi_{name}" for name in tests.split()]),
        *(call(op, HALVES) for op in ("round", "rint", "fix", "trunc", "_npi_around")),
        *(call(op, INTEGERS) for op in ("sign", "floor", "logical_not", "_npi_bitwise_not")),
        call("_npi_bitwise_not", BOOLEANS),
        call("_npi_logical_not", BOOLEANS),
        call("_npi_around", listed(1.234, -15.678), decimals=1),
        call("erfinv", listed(-1, 1, 2, 0, 1e-5, 0.9999)),
        call("gamma", listed(-2.5, -0.5, 20)),
        call("_npi_nan_to_num", SPECIAL),
        call("_npi_nan_to_num", SPECIAL, nan=1, posinf=2, neginf=3),
        call("hard_sigmoid", listed(math.inf, -math.inf)),
        call("clip", INTEGERS, a_min=0.5, a_max=5.5),
        call("exp", x(0, 3)),
    )
    cases += [call("Activation", x(5), act_type=kind) for kind in ("softrelu", "softsign", "relu")]
    cases += [call("LeakyReLU", x(2, 5), act_type=kind) for kind in ("leaky", "elu")]
    rrelu = call("LeakyReLU", x(2, 3), act_type="rrelu", lower_bound=0.1, upper_bound=0.4)
    unfaithful = [  # Their gradients are not those of their outputs, on purpose.
        call("_contrib_round_ste", x(4)),
        call("_contrib_sign_ste", x(4)),
        call("_contrib_gradientmultiplier", x(3), scalar=-0.5),
    ]
    return [
        *cases,
        *(replace(case, gradient_order=0) for case in unfaithful),
        replace(rrelu, outputs=1, mxnet_gradient=False, gradient_order=0),
        call("hard_sigmoid", x(7), alpha=0.3, beta=0.45),
        call("smooth_l1", x(9), scalar=0.8),
        call("_contrib_div_sqrt_dim", x(2, 3)),
        call("_npi_nan_to_num", x(3)),
        call("clip", x(9), a_min=-1.1, a_max=0.9),
        call("_npx_relu", x(5)),
        call("_npx_sigmoid", x(5)),
    ]


def of_two() -> list[Case]:
    left, right = listed(-7, 7, -7, 7, 3, 6), listed(2, -2, -2, 2, 0, -3)
    divisors = listed(2, 0, -2, 5, -1, dtype="int32")
    cases = forward_only(
        call("_mod", left, right),
        call("_npi_mod", INTEGERS, divisors),
        call("broadcast_add", x(2, 0), x(1, 1)),
        *(
            call(op, x(3), positive(3))
            for op in ["_grad_add", "_Plus", "_minus", "_Mul", "_div", "_Not_Equal", "_Lesser"]
        ),
        *(
            call(op, x(3), scalar=2)
            for op in ["_RMinusScalar", "_GreaterEqualScalar", "_ModScalar"]
        ),
        call("ElementWiseSum", INTEGERS, INTEGERS, num_args=2),
    )
    for name in ("and", "or", "xor"):
        cases += forward_only(
            call(f"_logical_{name}", listed(0, 0, 2, -1, math.nan), listed(0, 3, 0, 1, 1)),
            call(f"broadcast_logical_{name}", indices((2, 1), 0, 2), listed(0, 3)),
            call(f"_logical_{name}_scalar", listed(0, 2), scalar=1),
            call(f"_npi_bitwise_{name}", INTEGERS, divisors),
            call(f"_npi_bitwise_{name}", BOOLEANS, listed(1, 1, 0, 1, 0, dtype="bool")),
            call(f"_npi_bitwise_{name}_scalar", INTEGERS, scalar=6),
        )
    for name in ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]:
        cases.append(call(f"_npi_{name}", indices((2, 1), 0, 2.5), SPECIAL))
        cases.append(call(f"_npi_{name}_scalar", INTEGERS, scalar=3))
    smooth = [call(op, positive(2, 3), positive(2, 3)) for op in ("_mod", "_hypot")]
    for op in ["add", "sub", "mul", "div", "power", "maximum", "minimum", "mod", "hypot"]:
        smooth.append(call(f"broadcast_{op}", positive(2, 1, 3), positive(3, 1)))
    for op in ["add", "subtract", "multiply", "true_divide", "power", "mod", "hypot", "arctan2"]:
        smooth.append(call(f"_npi_{op}", positive(2, 1), positive(3)))
    scalar = "add subtract rsubtract multiply true_divide rtrue_divide power rpower mod rmod"
    for op in [f"npi_{name}" for name in scalar.split()] + ["mod", "rmod", "hypot", "maximum"]:
        smooth.append(call(f"_{op}_scalar", positive(4), scalar=1.7, is_int=False))
    smooth += without_mxnets_gradient(
        call("_npi_arctan2_scalar", positive(3), scalar=-1),
        call("_npi_rarctan2_scalar", positive(3), scalar=-1),
    )
    smooth.append(call("_npi_multiply", positive(), positive()))
    return cases + [replace(case, domain=(0.5, 2.5)) for case in smooth]


def types() -> list[Case]:
    def of(dtype: str) -> Input:
        return listed(1, 2, 3, 4, 5, dtype=dtype)

    pairs = [(of("float32"), BOOLEANS), (INTEGERS, of("float16")), (INTEGERS, of("int64"))]
    pairs += [(of("float16"), of("float64")), (BOOLEANS, BOOLEANS), (of("uint8"), of("uint8"))]
    cases = [call(op, *pair) for op in ("_npi_add", "_npi_multiply") for pair in pairs]
    for data in (INTEGERS, BOOLEANS):
        cases += [
            call("_npi_rsubtract_scalar", data, scalar=1),
            call("_npi_multiply_scalar", data, scalar=2.5, is_int=False),
        ]
    half, single = Input((3,), dtype="float16"), x(2)
    cases += [
        call("_npi_true_divide", INTEGERS, of("int32")),
        call("_npi_true_divide_scalar", INTEGERS, scalar=2.5, is_int=False),
        call("_npi_less_scalar", INTEGERS, scalar=3.5, is_int=False),
        call("_plus_scalar", INTEGERS, scalar=0.5, is_int=False),
        call("elemwise_mul", half, half),
        call("Cast", SPECIAL, dtype="bool"),
        call("Cast", BOOLEANS, dtype="float16"),
        call("amp_cast", INTEGERS, dtype="float16"),
        call("amp_cast", half, dtype="float32"),
        call("amp_multicast", half, half, num_outputs=2),
    ]
    casts = [
        call("amp_cast", listed(0.1, 70000, -3), dtype="float16"),
        call("amp_multicast", half, single, num_outputs=2),
        call("amp_multicast", single, half, num_outputs=2, cast_narrow=True),
    ]
    return forward_only(*cases) + [replace(case, gradient_order=0) for case in casts]


def choices() -> list[Case]:
    column = indices((2, 1), 1, 0, dtype="bool")
    return [
        lookup("where", indices((2, 2), 0, 1, -1, 0, dtype="int32"), x(2, 2), x(2, 2)),
        lookup("where", listed(0, 2), x(2, 3), x(2, 3)),
        lookup("_npi_where", column, x(3), x(2, 1, 1)),
        # MXNet passes this gradient where the scalar was chosen.
        *without_mxnets_gradient(lookup("_npi_where_lscalar", column, x(2, 3), scalar=9)),
        lookup("_npi_where_rscalar", BOOLEANS, x(2, 1), scalar=-7),
        call("_npi_where_scalar2", BOOLEANS, x=1, y=2),
    ]


def images() -> list[Case]:
    pixels = Input((2, 1, 3), values=(0, 255, 7, 128, 64, 1), dtype="uint8")
    return [
        *forward_only(call("_image_to_tensor", pixels), call("_image_to_tensor", x(2, 1, 2, 3))),
        call("_image_normalize", x(2, 3, 1, 2), mean=(0.5, 0.25, -1), std=(2, 0.5, 4)),
        call("_image_normalize", x(3, 2, 1), mean=0.5, std=2),
    ]


def cases() -> list[Case]:
    return basics() + of_one() + of_two() + types() + choices() + images()
