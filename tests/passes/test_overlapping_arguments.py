"""Two arguments that share memory: tiles of one shape keep the order of the source, position by position."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import SIMULATED, dev, host


@tilepy.jit
def from_first_row(src, dst, n, N: tl.constexpr):
    col = tl.arange(0, N)
    for t in range(n):
        tl.store(dst + t * N + col, tl.load(src + col) + 1)


@pytest.mark.parametrize("width", [1, 32, 512])
def test_a_load_leaves_a_loop_only_if_the_arrays_are_apart(width):
    x, y = dev(np.zeros((3, width), np.int32)), dev(np.zeros((3, width), np.int32))
    fast = from_first_row[(1,)](x, y, 3, width)
    assert fast.asm["ttir"].index("= load") < fast.asm["ttir"].index("for ") and not fast.metadata.disabled
    assert_array_equal(host(y), 1)
    from_first_row[(1,)](x, x, 3, width)
    assert_array_equal(host(x), np.array([1, 2, 2]).repeat(width).reshape(3, width))


@tilepy.jit
def next_rows(src, dst, n, width, N: tl.constexpr):
    col = tl.arange(0, N)
    for t in range(n):
        row = tl.load(src + t * width + col, col < width)
        tl.store(dst + (t + 1) * width + col, row + 1, col < width)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_rows_of_odd_width_whose_stores_other_threads_make(dtype):
    x = dev(np.zeros((6, 8191), dtype))
    next_rows[(1,)](x, x, 5, 8191, 8192)
    assert_array_equal(host(x), np.arange(6).repeat(8191).reshape(6, 8191))


@tilepy.jit
def count_up(src, dst, out, n, N: tl.constexpr):
    row, col = tl.arange(0, N)[:, None], tl.arange(0, 512)[None, :]
    for t in range(n):
        counts = tl.load(src + row)
        tl.store(dst + row, counts + 1)
        tl.store(out + (t * N + row) * 512 + col, counts + col * 0)


@pytest.mark.parametrize("size", [1, 4])
def test_a_small_tile_that_all_warps_load_and_one_stores(size):
    counts, out = dev(np.zeros(size, np.int32)), dev(np.zeros((5, size, 512), np.int32))
    count_up[(1,)](counts, counts, out, 5, size)
    assert_array_equal(host(out), np.arange(5).repeat(size * 512).reshape(5, size, 512))


def test_an_update_in_place_by_the_same_threads_needs_no_guard():
    @tilepy.jit
    def kernel(src, dst):
        col = tl.arange(0, 1024)
        tl.store(dst + col, tl.load(src + col) + 1)

    x = dev(np.zeros(1024, np.float32))
    assert kernel[(1,)](x, x).metadata.guards == 0
    assert_array_equal(host(x), 1)


@tilepy.jit
def stamp(count, next_count, out, N: tl.constexpr):
    at, now = tl.arange(0, N), tl.load(count)
    tl.store(next_count, now + 1)
    tl.store(out + at, tl.load(out + at) + now)


def test_a_scalar_that_all_blocks_of_a_large_tile_load_and_one_stores():
    count, out = dev(np.full(1, 5, np.int32)), dev(np.zeros(1 << 17, np.int32))
    stamp[(1,)](count, count, out, 1 << 17)
    assert_array_equal(host(out), 5)
    assert host(count) == 6


@tilepy.jit
def product_then_peaks(a, b, c, view, out, trips):
    i = tl.arange(0, 64)
    square = i[:, None] * 64 + i[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for trip in range(trips):
        total = tl.dot(tl.load(a + trip * 4096 + square), tl.load(b + trip * 4096 + square), total)
    tl.store(c + square, total)
    peaks = tl.zeros((64,), tl.float32)
    for trip in range(trips):
        peaks += tl.max(tl.load(view + trip * 4096 + square), 1)
    tl.store(out + i, peaks)


@pytest.mark.parametrize("warps", [2, 4])
def test_a_loop_without_products_sees_what_was_stored_before_it(warps):
    ones = np.ones((2, 64, 64), np.float16)
    c, out = dev(np.zeros((2, 64, 64), np.float32)), dev(np.zeros(64, np.float32))
    product_then_peaks[(1,)](dev(ones), dev(ones), c, c, out, 2, num_warps=warps)
    assert_array_equal(host(out), 128)


@tilepy.jit
def running_row_sums(x, sums, view, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(sums + i, tl.sum(tl.load(x + i[:, None] * N + i[None, :]), 1))
    tl.store(out + i, tl.cumsum(tl.load(view + i), 0))


def test_a_tile_that_is_stored_in_strips_and_loaded_whole():
    sums, out = dev(np.zeros(512, np.int32)), dev(np.zeros(512, np.int32))
    running_row_sums[(1,)](dev(np.ones((512, 512), np.int32)), sums, sums, out, 512)
    assert_array_equal(host(out), 512 * np.arange(1, 513))


@tilepy.jit
def reversed_by_gather(src, dst, N: tl.constexpr, FILLS: tl.constexpr):
    i = tl.arange(0, N)
    if FILLS:
        tl.store(dst + i, i)
    tl.store(dst + i + FILLS * N, tl.gather(tl.load(src + i), N - 1 - i, 0))


@pytest.mark.parametrize("fills", [0, 1])
def test_a_large_gather_that_loads_from_other_positions(fills):
    n = 1 << 16
    x = dev(np.arange(2 * n, dtype=np.int32) * (1 - fills))
    reversed_by_gather[(1,)](x, x, n, fills)
    assert_array_equal(host(x).reshape(2, n)[fills], np.arange(n)[::-1])


@tilepy.jit
def change_between_loads(x, y, out, offset, N: tl.constexpr):
    i = tl.arange(0, N)
    before = tl.load(x + i)
    tl.store(y + offset + i, 1)
    tl.debug_barrier()
    tl.store(out + i, tl.load(x + i) - before)


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.skipif(not SIMULATED, reason="the views are NumPy's")
@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize(("rows", "columns"), [(-1, 1), (1, -1), (-1, -1)])
@pytest.mark.parametrize("start", [0, 8, 248])
def test_a_view_spans_its_lowest_and_highest_address_whatever_the_signs_of_its_strides(wrap, rows, columns, start):
    whole, out = np.zeros((16, 16), np.int32), np.zeros(8, np.int32)
    x, y = whole.ravel()[start : start + 8], whole[::rows, ::columns]
    change_between_loads[(1,)](x, wrap(y), out, (x.ctypes.data - y.ctypes.data) // 4, 8)
    assert_array_equal(out, 1)


@pytest.mark.skipif(not SIMULATED, reason="the views are NumPy's")
@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_a_view_spans_all_bytes_of_its_last_element(wrap):
    x, out = np.zeros(1, np.int64), np.zeros(1, np.int64)
    change_between_loads[(1,)](wrap(x), x.view(np.int32)[1:], out, 0, 1)
    assert out[0] == 1 << 32


@pytest.mark.skipif(not SIMULATED, reason="the views are NumPy's")
def test_views_that_only_touch_are_apart():
    whole, out = np.zeros(16, np.int32), np.ones(8, np.int32)
    assert not change_between_loads[(1,)](whole[:8], whole[8:], out, 0, 8).metadata.disabled
    assert_array_equal(out, 0)
