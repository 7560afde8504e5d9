"""Loops with small loads run several trips at a time, with all their loads first."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import ON_AMD, SIMULATED, dev, host


def is_batched(compiled):
    return any("start together" in remark.text for remark in compiled.remarks)


@tilepy.jit(do_not_specialize=["start", "stop", "step"])
def recurrence(x, rows, gates, out, start, stop, step, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    state = col
    for t in range(start, stop, step):
        state = state * tl.load(gates + t) + tl.load(x + tl.load(rows + t) * BLOCK + col)
        tl.store(out + t * BLOCK + col, state)
    tl.store(out + 40 * BLOCK + col, state)


@pytest.mark.parametrize("steps", [range(0), range(3), range(16), range(2, 39, 2), range(38, -1, -1)])
@pytest.mark.parametrize(("block", "batched"), [(32, True), (256, True), (2048, False)])
def test_recurrence(steps, block, batched):
    rng = np.random.default_rng(0)
    x, rows, gates = (rng.integers(0, 7, shape, np.int32) for shape in ((7, block), steps.stop + 41, 40))
    out = dev(np.zeros((41, block), np.int32))
    compiled = recurrence[(1,)](dev(x), dev(rows), dev(gates), out, steps.start, steps.stop, steps.step, block)
    want, state = np.zeros((41, block), np.int32), np.arange(block, dtype=np.int32)
    for t in steps:
        want[t] = state = state * gates[t] + x[rows[t]]
    want[40] = state
    assert_array_equal(host(out), want)
    assert is_batched(compiled) == batched


def test_a_loop_that_reads_its_own_stores_keeps_its_order():
    @tilepy.jit
    def kernel(x, n):
        col = tl.arange(0, 128)
        for t in range(n):
            tl.store(x + (t + 1) * 128 + col, tl.load(x + t * 128 + col) + 1)

    x = dev(np.zeros((21, 128), np.int32))
    assert not is_batched(kernel[(1,)](x, 20))
    assert_array_equal(host(x), np.arange(21).repeat(128).reshape(21, 128))


def test_one_array_may_be_given_twice():
    @tilepy.jit
    def kernel(src, dst, n):
        col = tl.arange(0, 128)
        for t in range(n):
            tl.store(dst + (t + 1) * 128 + col, tl.load(src + t * 128 + col) + 1)

    x, y = dev(np.zeros((21, 128), np.int32)), dev(np.zeros((21, 128), np.int32))
    assert is_batched(kernel[(1,)](x, y, 20))
    kernel[(1,)](x, x, 20)
    assert_array_equal(host(x), np.arange(21).repeat(128).reshape(21, 128))


@tilepy.jit
def steps(src, dst, out, n, N: tl.constexpr, REDUCES: tl.constexpr):
    col = tl.arange(0, N)
    total = tl.zeros([N], tl.int32)
    for t in range(n):
        row = tl.load(src + t * N + col)
        total += row * tl.max(row) if REDUCES else row
        tl.store(dst + t * N + col, row + 1)
    tl.store(out + col, total)


@pytest.mark.skipif(not SIMULATED, reason="device arrays have no views")
@pytest.mark.parametrize(("width", "reduces"), [(1, False), (128, False), (1024, True)])
def test_views_that_overlap_keep_the_order_of_the_source(width, reduces):
    states, out = np.zeros((21, width), np.int32), np.zeros(width, np.int32)
    fast = steps[(1,)](states[:10], states[10:20], out, 9, width, reduces)
    slow = steps[(1,)](states[:-1], states[10:], out, 9, width, reduces)
    assert not fast.metadata.disabled
    assert slow.metadata.disabled or ON_AMD
    steps[(1,)](states[:-1], states[1:], out, 20, width, reduces)
    assert_array_equal(states, np.arange(21).repeat(width).reshape(21, width))


def test_nested_loops_and_reductions():
    @tilepy.jit
    def kernel(x, out, n):
        col = tl.arange(0, 128)
        total = 0
        for outer in range(2):
            for t in range(n):
                total += tl.sum(tl.load(x + t * 128 + col))
            for t in range(n):
                tl.store(out + outer * n + t, total + tl.max(tl.load(x + t * 128 + col)))

    x, out = np.random.default_rng(1).integers(-99, 99, (11, 128), np.int32), dev(np.zeros((2, 11), np.int32))
    assert is_batched(kernel[(1,)](dev(x), out, 11))
    assert_array_equal(host(out), np.array([[1], [2]]) * x.sum() + x.max(1))


@tilepy.jit
def column_sums(x, out, busy, TRIPS: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    if tl.program_id(0) < busy:
        total = tl.zeros([BLOCK], tl.int32)
        for t in tl.range(TRIPS, num_stages=STAGES):
            total += tl.load(x + t * BLOCK + tl.arange(0, BLOCK))
        tl.store(out + tl.arange(0, BLOCK), total)


def batched_sums(trips, words, programs=1, stages=None, **options):
    block = words * 4 * tilepy.runtime.driver.active.get_current_target().warp_size
    x, out = np.arange(trips * block, dtype=np.int32).reshape(trips, block), dev(np.zeros(block, np.int32))
    compiled = column_sums[(programs,)](dev(x), out, 1, trips, block, stages, **options)
    assert_array_equal(host(out), x.sum(0))
    return [remark.text.split()[-4] for remark in compiled.remarks if "start together" in remark.text]


@pytest.mark.parametrize(("trips", "size"), [(2, "2"), (9, "8"), (10, "5"), (49, "7")])
def test_a_known_count_of_trips_leaves_few_over(trips, size):
    assert batched_sums(trips, 1) == [size]


@pytest.mark.parametrize(("words", "programs", "sizes"), [(4, 2000, ["6"]), (8, 500, ["3"]), (8, 2000, [])])
def test_long_trips_are_batched_only_in_a_small_grid(words, programs, sizes):
    assert batched_sums(12, words, programs) == sizes


def test_only_the_loops_own_single_stage_refuses_batches():
    assert batched_sums(16, 1, num_stages=1) == ["8"]
    assert batched_sums(16, 1, stages=1) == []
