"""Tiles too large for a block are cut over several, or get more warps."""

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import TARGET, dev, host

needs_clusters = pytest.mark.skipif(TARGET in ("sm_80", "sm_86", "sm_89"), reason="the target has no clusters")
WIDE = 1 << 16


def is_spread(compiled):
    return "spread=" in compiled.asm["ttgir"].partition("\n")[0]


@tilepy.jit
def softmax_rows(x, out, tops, rows, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        v = tl.load(x + row * width + col, col < width, other=float("-inf"))
        top = tl.max(v)
        e = tl.exp(v - top)
        tl.store(out + row * width + col, e / tl.sum(e), col < width)
        tl.atomic_add(tops + row, top, sem="relaxed")


@needs_clusters
@pytest.mark.parametrize("width", [WIDE, 40001])
def test_softmax_in_a_loop(width):
    x = np.random.default_rng(0).standard_normal((3, width), np.float32)
    out, tops = dev(np.zeros_like(x)), dev(np.zeros(3, np.float32))
    compiled = softmax_rows[(2,)](dev(x), out, tops, 3, width, WIDE, num_warps=32)
    np.testing.assert_allclose(host(out), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-4)
    np.testing.assert_array_equal(host(tops), x.max(1))
    assert is_spread(compiled)


@pytest.mark.skipif(TARGET not in ("sm_90", "sm_100", "cuda"), reason="the target may have no clusters of 16")
def test_the_widest_rows_take_sixteen_blocks():
    width = 8 * WIDE
    x = np.random.default_rng(0).standard_normal((1, width), np.float32)
    out = dev(np.zeros_like(x))
    compiled = softmax_rows[(1,)](dev(x), out, dev(np.zeros(1, np.float32)), 1, width, width)
    np.testing.assert_allclose(host(out), np.exp(x) / np.exp(x).sum(), rtol=1e-4)
    assert compiled.metadata.cluster == 16
    assert ".local" not in compiled.asm["ptx"]


@tilepy.jit
def row_statistics(x, where, sums, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.arange(0, ROWS)
    v = tl.load(x + row[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :])
    tl.store(where + row, tl.argmax(v, 1))
    tl.store(sums + row, tl.sum(v.to(tl.int64) << 20, 1))


@needs_clusters
def test_several_results_of_any_region():
    x = np.random.default_rng(1).integers(-5000, 5000, (4, WIDE // 4), np.int32)
    where, sums = dev(np.zeros(4, np.int32)), dev(np.zeros(4, np.int64))
    assert is_spread(row_statistics[(1,)](dev(x), where, sums, *x.shape))
    np.testing.assert_array_equal(host(where), x.argmax(1))
    np.testing.assert_array_equal(host(sums), x.sum(1, np.int64) << 20)


@tilepy.jit
def total_of(x, out, steps, BLOCK: tl.constexpr):
    total = 5
    for step in range(steps):
        total += tl.sum(tl.load(x + step * BLOCK + tl.arange(0, BLOCK)))
    tl.store(out, total)


@needs_clusters
def test_an_initial_value_counts_once():
    x, out = np.random.default_rng(2).integers(-99, 99, 2 * WIDE, np.int32), dev(np.zeros(1, np.int32))
    assert is_spread(total_of[(1,)](dev(x), out, 2, WIDE))
    assert host(out)[0] == x.sum() + 5


@tilepy.jit
def in_place(x, BLOCK: tl.constexpr, REVERSE: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x += tl.program_id(0) * BLOCK
    tl.store(x + (BLOCK - 1 - at if REVERSE else at), tl.load(x + at) + tl.num_programs(0))


@pytest.mark.parametrize("reverse", [False, pytest.param(True, marks=needs_clusters)])
def test_accesses_stay_in_order(reverse):
    before = np.arange(2 * WIDE, dtype=np.int32).reshape(2, WIDE)
    x = dev(before)
    compiled = in_place[(2,)](x, WIDE, reverse)
    np.testing.assert_array_equal(host(x), (before[:, ::-1] if reverse else before) + 2)
    assert is_spread(compiled)
    assert ("barrier.cluster" in compiled.asm["ptx"]) == reverse


@tilepy.jit
def running_sum(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.cumsum(tl.load(x + at)))


@tilepy.jit
def narrow_running_sum(x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, tl.cumsum(tl.load(x + at).to(tl.float32)))


def test_a_scan_counts_with_its_own_width():
    compiled = narrow_running_sum.compile(tilepy.MockTensor(tl.float16), WIDE // 2, target="sm_80")
    assert "threads=512" in compiled.asm["ttgir"]


@pytest.mark.parametrize(("block", "warps"), [(WIDE // 8, 4), (WIDE // 2, 16)])
def test_a_tile_that_stays_whole_gets_more_warps(block, warps):
    x, out = np.random.default_rng(3).integers(-99, 99, block, np.int32), dev(np.zeros(block, np.int32))
    compiled = running_sum[(1,)](dev(x), out, block, num_warps=1)
    np.testing.assert_array_equal(host(out), x.cumsum())
    assert not is_spread(compiled)
    assert f"threads={32 * warps}" in compiled.asm["ttgir"]


@tilepy.jit
def chain(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


def test_partial_results_too_large_to_exchange_keep_the_tile_in_one_block():
    @tilepy.jit
    def kernel(a, b, out):
        at = tl.arange(0, 16384)[:, None] * 8 + tl.arange(0, 8)[None, :]
        tl.store(out + tl.arange(0, 8), tl.reduce((tl.load(a + at), tl.load(b + at)), 0, chain)[1])

    b, out = np.random.default_rng(0).integers(0, 9, (16384, 8)).astype(np.float64), dev(np.zeros(8))
    kernel[(1,)](dev(np.full_like(b, -1)), dev(b), out)
    np.testing.assert_array_equal(host(out), b[1::2].sum(0) - b[::2].sum(0))
