"""Every arithmetic op on every type, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import ON_AMD, dev, host

N = 1024
INTS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def operands(edges, random):
    """All pairs of the edge values, then random ones."""
    x, y = random(), random()
    pairs = len(edges) ** 2
    x[:pairs], y[:pairs] = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    return x, y


def int_operands(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    small = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, 100]
    edges = small + [info.max, info.max - 1, info.min, info.min + 1] + ([-1, -2, -7] if info.min else [])

    def random():
        return rng.integers(info.min, info.max, N, dtype, endpoint=True) >> rng.integers(0, info.bits, N).astype(dtype)

    return operands(np.array(edges, dtype), random)


def float_operands(dtype):
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    sizes = [0, 1, 1.5, 3, info.smallest_subnormal, info.tiny, info.max, np.inf]
    edges = np.array([sign * float(size) for size in sizes for sign in (1, -1)] + [np.nan]).astype(dtype)
    return operands(edges, lambda: (rng.standard_normal(N) * 2.0 ** rng.integers(-8, 8, N)).astype(dtype))


def run(kernel, x, y, rows, dtype=None, **options):
    out = dev(np.zeros((rows, len(x)), dtype or x.dtype))
    kernel[(1,)](dev(x), dev(y), out, len(x), **options)
    return host(out)


def assert_same_floats(got, want, what=""):
    got, want = got.astype(np.float64), want.astype(np.float64)
    assert_array_equal(got, want, what)
    assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(want) & ~np.isnan(want), what)


@tilepy.jit
def store_rows(out, rows, N: tl.constexpr):
    for row in tl.static_range(len(rows)):
        tl.store(out + row * N + tl.arange(0, N), rows[row])


@tilepy.jit
def load_both(xs, ys, N: tl.constexpr):
    return tl.load(xs + tl.arange(0, N)), tl.load(ys + tl.arange(0, N))


def truncating_divmod(x, y, dtype):
    quotients = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in zip(x, y, strict=True)]
    rests = [a - q * b for a, b, q in zip(x, y, quotients, strict=True)]
    return [np.array([v % 2**64 for v in values], np.uint64).astype(dtype) for values in (quotients, rests)]


@pytest.mark.parametrize("dtype", INTS)
def test_integer_ops(dtype):
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = load_both(xs, ys, N)
        store_rows(out, (x + y, x - y, x * y, x & y, x | y, x ^ y, tl.minimum(x, y), tl.maximum(x, y), tl.abs(x)), N)
        store_rows(out + 9 * N, (x == y, x != y, x < y, x <= y, x > y, x >= y, tl.where(x < y, x, ~y)), N)
        store_rows(out + 16 * N, (x << y, x >> y, x // y, x % y), N)

    x, y = int_operands(dtype)
    got = run(kernel, x, y, 20)
    want = [x + y, x - y, x * y, x & y, x | y, x ^ y, np.minimum(x, y), np.maximum(x, y), np.abs(x)]
    want += [x == y, x != y, x < y, x <= y, x > y, x >= y, np.where(x < y, x, ~y), x << y, x >> y]
    assert_array_equal(got[:18], np.array(want, dtype))
    defined = y != 0
    assert_array_equal(got[18:, defined], truncating_divmod(x[defined].tolist(), y[defined].tolist(), dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint32])
def test_constant_and_uniform_divisors(dtype):
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = tl.load(xs + tl.arange(0, N)), tl.load(ys)
        store_rows(out, (x // 7, x % 7, x // 16, x % 16, x // y, x % y), N)

    x, _ = int_operands(dtype)
    info = np.iinfo(dtype)
    for y in [1, 2, 3, 28, 127, info.max, info.max // 2 + 1] + ([-1, -5, info.min] if info.min else []):
        want = [row for d in (7, 16, y) for row in truncating_divmod(x.tolist(), [d] * N, dtype)]
        assert_array_equal(run(kernel, x, np.array([y], dtype), 6), want, f"divisor {y}")


def test_undefined_quotients_spoil_nothing_else():
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = load_both(xs, ys, N)
        zero = tl.zeros_like(x)
        store_rows(
            out, (tl.where(y > 0, x, x // zero + x % zero), x << (zero + 40), x >> (zero + 40), x // (zero - 1)), N
        )

    x, _ = int_operands(np.int32)
    assert_array_equal(run(kernel, x, np.ones(N, np.int32), 4), [x, 0 * x, x >> 31, -x])


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_high_and_low_products(dtype):
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = load_both(xs, ys, N)
        store_rows(out, (tl.umulhi(x, y), x * y, tl.umulhi(x, tl.full((), 0xD2511F53, x.dtype)), x * 0xD2511F53), N)

    x, y = int_operands(dtype)
    products = [x.astype(object) * y.astype(object), x.astype(object) * 0xD2511F53]
    bits = np.iinfo(dtype).bits
    want = [part.astype(dtype) for product in products for part in (product >> bits, product % 2**bits)]
    assert_array_equal(run(kernel, x, y, 4), want)


@pytest.mark.parametrize("count", [N, 1], ids=["pairs", "single"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_ops(dtype, count):
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x, y = tl.load(xs + i), tl.load(ys + i)
        rows = (x + y, x - y, x * y, tl.abs(x), x % y, x == y, x != y, x < y, x <= y, x > y, x >= y)
        rows += (tl.minimum(x, y), tl.maximum(x, y))
        rows += (tl.minimum(x, y, tl.PropagateNan.ALL), tl.maximum(x, y, tl.PropagateNan.ALL))
        for row in tl.static_range(15):
            tl.store(out + row * N + i, rows[row])

    x, y = float_operands(dtype)
    out, block = dev(np.zeros((15, N), dtype)), max(count, 32)
    kernel[(N // block,)](dev(x), dev(y), out, N, block, num_warps=1)
    with np.errstate(all="ignore"):
        a, b = x.astype(np.float64), y.astype(np.float64)
        want = [x + y, x - y, x * y, np.abs(a), np.fmod(a, b), a == b, a != b, a < b, a <= b, a > b, a >= b]
        extremes = [np.fmin(a, b), np.fmax(a, b), np.minimum(a, b), np.maximum(a, b)]
    for row, values in enumerate(want):
        assert_same_floats(host(out)[row], values, f"row {row}")
    assert_array_equal(host(out)[11:].astype(np.float64), extremes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainder_is_exact_for_any_ratio(dtype):
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = load_both(xs, ys, N)
        store_rows(out, (x % y,), N)

    x, y = np.random.default_rng(1).integers(0, 256, (2, N * dtype().itemsize), np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        assert_same_floats(run(kernel, x, y, 1)[0], np.fmod(x, y))


def test_precise_division_and_root():
    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = load_both(xs, ys, N)
        store_rows(out, (tl.div_rn(x, y), tl.sqrt_rn(x), tl.floor(x), tl.ceil(x)), N)

    x, y = float_operands(np.float32)
    with np.errstate(all="ignore"):
        assert_same_floats(run(kernel, x, y, 4), np.array([x / y, np.sqrt(x), np.floor(x), np.ceil(x)]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fuse", [False, True])
def test_contraction_follows_the_option(dtype, fuse):
    if fuse and ON_AMD:
        pytest.skip("LLVM's code generator decides, after the IR that the simulator runs")

    @tilepy.jit
    def kernel(xs, ys, out, N: tl.constexpr):
        x, y = load_both(xs, ys, N)
        store_rows(out, (x * x + y, tl.fma(x, x, y)), N)

    eps = float(ml_dtypes.finfo(dtype).eps)
    x, y = np.full(256, 1 + eps).astype(dtype), np.full(256, -1 - 2 * eps).astype(dtype)
    got = run(kernel, x, y, 2, enable_fp_fusion=fuse).astype(np.float64)
    assert_array_equal(got, np.repeat([[eps * eps if fuse else 0], [eps * eps]], 256, 1))
