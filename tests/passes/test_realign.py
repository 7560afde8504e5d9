"""Rows that start anywhere move in vectors, and no byte outside them is written or used."""

import numpy as np
import pytest
from remarks import needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = needs_nvidia


@tilepy.jit(do_not_specialize=["size", "begin", "end"])
def copy_spans(x, out, size, begin, end, BLOCK: tl.constexpr):
    """Program (i, j) reads from alignment i and writes to alignment j."""
    i, j, col = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    v = tl.load(x + i + col, (col >= begin) & (col < end - 2), other=77)
    tl.store(out + (i * 16 + j) * size + j + col, v, (col >= begin - 3) & (col < end))


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_every_pair_of_alignments(dtype):
    size, count = 2080, 16 // np.dtype(dtype).itemsize
    for begin, end in ((0, 2048), (5, 1301), (1029, 1033), (16, 2034), (9, 0)):
        x = np.random.default_rng(0).integers(1, 70, count - 1 + max(end - 2, 1)).astype(dtype)
        out = dev(np.zeros((count, 16, size), dtype))
        compiled = copy_spans[(count, count)](dev(x), out, size, begin, end, 2048, num_warps=16 // count)
        want = np.zeros((count, 16, size), dtype)
        for i, j in np.ndindex(count, count):
            want[i, j, j + max(begin - 3, 0) : j + end] = 77
            want[i, j, j + begin : j + max(end - 2, 0)] = x[i + begin : i + max(end - 2, 0)]
        np.testing.assert_array_equal(host(out), want)
    assert said(compiled, "load: realigned") and said(compiled, "store: realigned")


@tilepy.jit
def double_tile(x, out, stride, ROWS: tl.constexpr, BLOCK: tl.constexpr, ALONG: tl.constexpr):
    at = tl.expand_dims(tl.arange(0, ROWS), ALONG) * stride + tl.expand_dims(tl.arange(0, BLOCK), 1 - ALONG)
    tl.store(out + at, 2 * tl.load(x + at))


@pytest.mark.parametrize("along", [0, 1])
def test_rows_of_a_tile_do_not_run_into_each_other(along):
    x = np.random.default_rng(1).integers(1, 900, 7 * 515 + 512).astype(np.int16)
    out = dev(np.zeros_like(x))
    compiled = double_tile[(1,)](dev(x), out, 515, 8, 512, along)
    np.testing.assert_array_equal(host(out), 2 * x * (np.arange(x.size) % 515 < 512))
    assert said(compiled, "realigned") == 2


@tilepy.jit
def normalize_twice(x, width, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    row, live = x + (tl.program_id(0) * width + col), col < width
    for _ in tl.static_range(2):
        v = tl.load(row, live, other=0.0).to(tl.float32)
        tl.store(row, v * tl.rsqrt(tl.sum(v * v)), live)


def test_results_do_not_depend_on_the_address(monkeypatch):
    rows = np.tile(np.random.default_rng(2).standard_normal(1501).astype(np.float16), (8, 1))
    x = dev(rows)
    compiled = normalize_twice[(8,)](x, 1501, 2048, num_warps=2)
    assert said(compiled, "realigned") == 2 and said(compiled, "prefetched into the L2 cache by an earlier program")
    np.testing.assert_array_equal(host(x), host(x)[[0] * 8])
    np.testing.assert_allclose(host(x), rows / np.linalg.norm(rows[0].astype(float)), rtol=3e-3, atol=1e-6)
    monkeypatch.setenv("TILEPY_DISABLE", "realign,prefetch")
    compiled = normalize_twice[(8,)](x, 1501, 2048, num_warps=2)
    assert not said(compiled, "realigned") and not said(compiled, "prefetched")


@tilepy.jit(do_not_specialize=["start"])
def some_of(x, out, start, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    tl.store(out + col, tl.load(x + start + col, col % 3 > 0, other=-1))


def test_a_ragged_mask_is_refused_with_a_remark():
    x, out = np.arange(1025, dtype=np.int16), dev(np.zeros(1024, np.int16))
    assert said(some_of[(1,)](dev(x), out, 1, 1024, num_warps=2), "not realigned, as the mask")
    np.testing.assert_array_equal(host(out), np.where(np.arange(1024) % 3, x[1:], -1))


@tilepy.jit
def row_maxima(x, out, width, BLOCK: tl.constexpr):
    top = -1
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        top = max(top, tl.max(tl.load(x + tl.program_id(0) * width + col, col < width, other=-1).to(tl.int32)))
    tl.store(out + tl.program_id(0), top)


def test_a_loop_over_an_odd_row():
    x, out = np.random.default_rng(3).integers(0, 30000, (9, 5003), np.int16), dev(np.zeros(9, np.int32))
    compiled = row_maxima[(9,)](dev(x), out, 5003, 2048)
    np.testing.assert_array_equal(host(out), x.max(1))
    assert said(compiled, "load: realigned")
