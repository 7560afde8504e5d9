"""The error bounds that docs/numerics.md states, in units in the last place."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
COUNT = 4096


def erf(x):
    """By a series without cancellation, in extended precision."""
    size = np.minimum(np.abs(x), 7)
    term, total = size.copy(), size.copy()
    for n in range(1, 200):
        term = term * 2 * size * size / (2 * n + 1)
        total += term
    return np.copysign(total * np.exp(-size * size) / np.sqrt(np.arctan(np.longdouble(1))), x)


# name: (reference, bound for f32, bound for f64, an interval that deserves many samples)
FUNCTIONS = {
    "exp": (np.exp, 2.5, 1, (-100, 100)),
    "exp2": (np.exp2, 2.5, 1, (-140, 140)),
    "log": (np.log, 1.5, 1.5, (0.3, 3)),
    "log2": (np.log2, 2.5, 2, (0.3, 3)),
    "sin": (np.sin, 2, 2, (-70000, 70000)),
    "cos": (np.cos, 2, 2, (-70000, 70000)),
    "erf": (erf, 2, 2, (-6.5, 6.5)),
    "sqrt": (np.sqrt, 2, 0.501, (0, 4)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2.5, 1.5, (0, 4)),
}


@tilepy.jit
def apply(src, dst, NAME: tl.constexpr):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(dst + i, getattr(tl, NAME)(tl.load(src + i)))


def evaluate(name, x):
    padded = np.resize(x, -(-len(x) // 512) * 512)
    out = dev(np.zeros_like(padded))
    apply[(len(padded) // 512,)](dev(padded), out, name)
    return host(out)[: len(x)]


def random_bits(rng, dtype, count=COUNT):
    return rng.integers(0, 256, count * dtype().itemsize, np.uint8).view(dtype)


def ulps(got, exact):
    """Infinite if a NaN or an infinity differs."""
    rounded = exact.astype(got.dtype)
    error = np.abs(got - exact) / np.spacing(np.minimum(np.abs(rounded), np.finfo(got.dtype).max / 1.5))
    same = (got == rounded) & np.isinf(got) | np.isnan(got) & np.isnan(exact)
    return np.where(same, 0, np.nan_to_num(error, nan=np.inf)).astype(np.float64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound(name, dtype):
    reference, bound32, bound64, interval = FUNCTIONS[name]
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = np.array([0, 1, 2, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan, 709.7, 745, 1023.9, 1074])
    turns = np.concatenate([np.arange(1, 200), rng.integers(1, 2**31, 200)]) * (np.pi / 2)
    hardest = [6381956970095103 * 2.0**797, 16367173 * 2.0**72]  # the closest to a multiple of pi/2
    parts = [edges, -edges, turns, hardest, rng.uniform(*interval, COUNT), rng.uniform(-2, 2, COUNT)]
    x = np.concatenate([np.concatenate(parts).astype(dtype), random_bits(rng, dtype)])
    got, bound = evaluate(name, x), np.full(len(x), bound32 if dtype == np.float32 else bound64, np.float64)
    if dtype == np.float32 and name in ("sqrt", "rsqrt"):
        x = np.where(np.abs(x) < info.tiny, np.copysign(0, x), x)
    exact = reference(x.astype(np.longdouble))
    if dtype == np.float32 and name in ("exp", "exp2"):
        exact = np.where((exact < info.tiny) & (got == 0), 0, exact)
    if dtype == np.float32 and name == "exp":
        bound += 1.25 * np.minimum(np.nan_to_num(np.abs(x)), 100)
    excess = ulps(got, exact) - bound
    worst = np.argmax(excess)
    assert excess[worst] <= 0, f"{name}({x[worst]!r}) = {got[worst]!r}, {excess[worst] + bound[worst]:.2f} ulp off"
    zeros = (x == 0) & (exact == 0)
    assert_array_equal(np.signbit(got[zeros]), np.signbit(exact[zeros]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact(dtype):
    exponents = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    powers = np.ldexp(dtype(1), exponents)
    assert_array_equal(evaluate("exp2", exponents.astype(dtype)), powers)
    assert_array_equal(evaluate("log2", powers), exponents)


@pytest.mark.parametrize("form", ["each", "shared", "constant"])
def test_division_is_within_two_ulp_over_the_whole_range(form):
    @tilepy.jit
    def divide(xs, ys, out, FORM: tl.constexpr):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        y = tl.load(ys + i) if FORM == "each" else tl.load(ys + tl.program_id(0) * 128) if FORM == "shared" else 7.0
        tl.store(out + i, tl.load(xs + i) / y)

    rng = np.random.default_rng(0)
    edges = np.array([0, -0.0, 1e-45, 1e-39, -1e-38, 3, 1e38, -3.4e38, np.inf, np.nan], np.float32)
    y = np.concatenate([edges, random_bits(rng, np.float32, 54)]).repeat(128)
    x = random_bits(rng, np.float32, len(y))
    x.reshape(-1, 128)[:, : len(edges)] = edges
    out = dev(np.zeros_like(x))
    divide[(64,)](dev(x), dev(y), out, form, num_warps=1)
    exact = x.astype(np.float64) / (7 if form == "constant" else y)
    assert ulps(host(out), exact).max() <= 2


def test_sigmoid_needs_two_special_function_instructions():
    x = np.concatenate([np.linspace(-120, 120, 1021), [np.inf, -np.inf, np.nan]]).astype(np.float32)
    out = dev(np.zeros_like(x))
    ptx = apply[(2,)](dev(x), out, "sigmoid").asm["ptx"]
    np.testing.assert_allclose(host(out), 1 / (1 + np.exp(-x.astype(np.float64))), rtol=2e-5, atol=math.ldexp(1, -126))
    assert ptx.count("ex2.approx.ftz") == ptx.count("rcp.approx.ftz") == 4
    assert "div." not in ptx
