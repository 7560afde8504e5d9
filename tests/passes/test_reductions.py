"""Accumulations stay in each thread until their loop ends, and neighbouring reductions share a barrier."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host


def reductions(compiled):
    return re.findall(r"= reduce .*", compiled.asm["ttgir"])


def ends_after_loop(compiled):
    return len(re.findall(r"^  %.* = reduce ", compiled.asm["ttgir"], re.MULTILINE))


@tilepy.jit
def faded_sums(x, fades, out, steps, ROWS: tl.constexpr, COLS: tl.constexpr, AXIS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    kept = tl.arange(0, ROWS if AXIS else COLS)
    total = kept.to(tl.float32) + 1
    for step in range(steps):
        total = total * tl.load(fades + step * 1024 + kept) + tl.sum(tl.load(x + step * ROWS * COLS + at), AXIS)
    tl.store(out + kept, total)


@pytest.mark.parametrize(("shape", "axis"), [((16, 64), 1), ((64, 32), 0), ((2, 1024), 1), ((4, 8), 1), ((6, 50), 1)])
@pytest.mark.parametrize("steps", [0, 3])
def test_scaled_sum(shape, axis, steps):
    rng, kept = np.random.default_rng(0), shape[1 - axis]
    x = rng.integers(-9, 9, (3, *shape)).astype(np.float32)
    fades, out = rng.integers(-2, 3, (3, 1024)).astype(np.float32), dev(np.zeros(kept, np.float32))
    compiled = faded_sums[(1,)](dev(x), dev(fades), out, steps, *shape, axis)
    want = np.arange(kept) + 1.0
    for step in range(steps):
        want = want * fades[step, :kept] + x[step].sum(axis)
    np.testing.assert_array_equal(host(out), want)
    assert ends_after_loop(compiled) == 1


@tilepy.jit
def statistics(x, out, steps, BLOCK: tl.constexpr):
    total, top, least, parity = 7, -5, 1000, 3
    for step in range(steps):
        v = tl.load(x + step * BLOCK + tl.arange(0, BLOCK))
        total += tl.sum(v)
        top = tl.maximum(tl.max(v), top)
        least = tl.minimum(least, tl.min(v))
        parity ^= tl.xor_sum(v)
    tl.store(out, total)
    tl.store(out + 1, top)
    tl.store(out + 2, least)
    tl.store(out + 3, parity)


@pytest.mark.parametrize("block", [16, 128, 2048])
def test_scalar_accumulations(block):
    x, out = np.random.default_rng(1).integers(-900, 900, 3 * block, np.int32), dev(np.zeros(4, np.int32))
    compiled = statistics[(1,)](dev(x), out, 3, block)
    assert list(host(out)) == [x.sum() + 7, x.max(), x.min(), np.bitwise_xor.reduce(x) ^ 3]
    assert compiled.asm["ptx"].count("bar.sync") == (block > 32)


@tilepy.jit
def watched(x, out, steps, BLOCK: tl.constexpr):
    total, peak = 0, 0
    for step in range(steps):
        v = tl.load(x + step * BLOCK + tl.arange(0, BLOCK))
        total += tl.sum(v)
        tl.store(out + 1 + step, total)
        peak = peak * -1 + tl.max(v)
    tl.store(out, peak)


def test_totals_that_the_loop_needs_stay_whole():
    x, out = np.random.default_rng(2).integers(-900, 900, (3, 512), np.int32), dev(np.zeros(4, np.int32))
    compiled = watched[(1,)](dev(x), out, 3, 512)
    assert list(host(out)) == [x.max(1) @ [1, -1, 1], *x.sum(1).cumsum()]
    assert ends_after_loop(compiled) == 0


@tilepy.jit
def moments(x, out, BLOCK: tl.constexpr):
    v = tl.load(x + tl.arange(0, BLOCK))
    mean = tl.sum(v) / BLOCK
    top = tl.max(v * v)
    tl.store(out, tl.sum((v - mean) * top))
    tl.store(out + 1, mean + top)


def test_only_independent_reductions_merge():
    x, out = np.random.default_rng(3).integers(-4, 5, 1024).astype(np.float32), dev(np.ones(2, np.float32))
    compiled = moments[(1,)](dev(x), out, 1024)
    np.testing.assert_allclose(host(out), [0, x.mean() + 16], atol=1e-2)
    assert len(reductions(compiled)) == 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("block", [512, 4096])
def test_extremes_of_widened_floats(dtype, block):
    @tilepy.jit
    def kernel(x, out, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        v = tl.load(x + row * BLOCK + tl.arange(0, BLOCK)).to(tl.float32)
        tl.store(out + 2 * row, tl.max(v))
        tl.store(out + 2 * row + 1, tl.min(v))

    x = np.random.default_rng(4).standard_normal((4, block)).astype(dtype)
    x[1, ::3] = np.nan
    x[2] *= ml_dtypes.finfo(dtype).smallest_subnormal * dtype(4)
    x[3, 77] = -np.inf
    out, wide = dev(np.zeros((4, 2), np.float32)), x.astype(np.float32)
    kernel[(4,)](dev(x), out, block)
    np.testing.assert_array_equal(host(out), np.stack([np.nanmax(wide, 1), np.nanmin(wide, 1)], 1))


@tilepy.jit
def composed(scale, shift, later_scale, later_shift):
    """Of affine maps, which do not commute; the divisions make it costly, and change nothing."""
    divisor = scale * scale
    return scale * later_scale / divisor, shift * later_scale / divisor + later_shift / divisor


@tilepy.jit
def compose_columns(scales, shifts, out, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    scale, shift = tl.reduce((tl.load(scales + at), tl.load(shifts + at)), 0, composed)
    tl.store(out + at, scale[None, :] * 1000 + shift[None, :])


@pytest.mark.parametrize(("shape", "warps"), [((8, 64), 4), ((64, 32), 8), ((2048, 1), 16), ((256, 8), 16)])
def test_a_costly_function_is_not_repeated_in_every_warp(shape, warps):
    rng = np.random.default_rng(0)
    scales, shifts = rng.choice([-1, 1], shape).astype(np.float32), rng.integers(-3, 4, shape).astype(np.float32)
    out, want = dev(np.zeros(shape, np.float32)), np.zeros(shape[1])
    compiled = compose_columns[(1,)](dev(scales), dev(shifts), out, *shape, num_warps=warps)
    for scale, shift in zip(scales, shifts, strict=True):
        want = want * scale + shift
    np.testing.assert_array_equal(host(out), np.broadcast_to(scales.prod(0) * 1000 + want, shape))
    if "ptx" in compiled.asm and warps == 16:
        assert compiled.asm["ptx"].count("bar.sync") == 2
