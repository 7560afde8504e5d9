"""Patterns that take fewer instructions than their ops suggest keep their values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host


@tilepy.jit
def sort_axis(x, ROWS: tl.constexpr, COLS: tl.constexpr, DESCENDING: tl.constexpr):
    at = x + tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    tl.store(at, tl.sort(tl.load(at), 1, DESCENDING))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(np.int32, (4, 256)), (np.uint32, (1, 512)), (np.int32, (2, 16)), (np.int16, (1, 256)), (np.uint64, (4, 64))],
)
def test_each_step_of_a_sort_is_one_op(dtype, shape, descending):
    limits = np.iinfo(dtype)
    before = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype)
    before[:, 3:9] = np.array([limits.min, limits.max, 0, limits.max, limits.min, 1], dtype)
    x = dev(before)
    ir = sort_axis[(1,)](x, *shape, descending).asm["ttgir"]
    assert_array_equal(host(x), np.sort(before)[:, :: -1 if descending else 1])
    assert ir.count("butterfly") == ir.count("order=") > 0


@pytest.mark.parametrize(("programs", "threads"), [(3, 128), (4096, 32)])
def test_a_large_grid_of_sorts_gets_fewer_warps(programs, threads):
    @tilepy.jit
    def kernel(x):
        if tl.program_id(0) < 3:
            at = x + tl.program_id(0) * 1024 + tl.arange(0, 4)[:, None] * 256 + tl.arange(0, 256)[None, :]
            tl.store(at, tl.sort(tl.load(at), 1))

    before = np.random.default_rng(0).standard_normal((12, 256), np.float32)
    x = dev(before)
    assert kernel[(programs,)](x).metadata.threads == threads
    assert_array_equal(host(x), np.sort(before))


def test_the_halves_of_a_product_share_a_multiplication():
    @tilepy.jit
    def kernel(x, y):
        i = tl.arange(0, 128)
        a, b = tl.load(x + i), tl.load(y + i)
        tl.store(x + i, a * b)
        tl.store(y + i, tl.umulhi(b, a))

    a, b = np.random.default_rng(1).integers(0, 2**32, (2, 128), np.uint32)
    x, y = dev(a), dev(b)
    ptx = kernel[(1,)](x, y).asm["ptx"]
    assert_array_equal(host(x) + (host(y).astype(np.uint64) << 32), a.astype(np.uint64) * b)
    assert "mul.hi" not in ptx
    assert "mul.lo" not in ptx


@pytest.mark.parametrize(("bound", "tests"), [(48, 1), (50, 4)])
def test_neighbours_share_a_condition(bound, tests):
    @tilepy.jit
    def kernel(x, bound):
        i = tl.arange(0, 128)
        tl.store(x + i, tl.where(i < bound, tl.load(x + i) + 1, -1.0))

    x = dev(np.arange(128, dtype=np.float32))
    ptx = kernel[(1,)](x, bound, num_warps=1).asm["ptx"]
    assert_array_equal(host(x), np.where(np.arange(128) < bound, np.arange(128) + 1, -1))
    assert ptx.count("setp") <= tests


@pytest.mark.parametrize("scattered", [False, True])
def test_what_is_scattered_leaves_the_cache_first(scattered):
    @tilepy.jit
    def kernel(src, index, table, SCATTERED: tl.constexpr):
        i = tl.arange(0, 128)
        tl.atomic_add(table + (tl.load(index + i) if SCATTERED else i), 2 * tl.load(src + i), sem="relaxed")

    values, table = np.arange(128, dtype=np.int32), dev(np.zeros(128, np.int32))
    ir = kernel[(1,)](dev(values), dev(values), table, scattered).asm["ttgir"]
    assert_array_equal(host(table), 2 * values)
    assert ir.count("evict=first") == scattered
