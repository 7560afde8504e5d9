"""Rewrites of index arithmetic keep every value, for negative and wrapping indices too."""

import numpy as np
import pytest
from ir_text import optimized
from remarks import NVIDIA, needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


@tilepy.jit(do_not_specialize=["first", "size"])
def in_bounds(out, first, size):
    i = first + tl.arange(0, 16)
    tl.store(out + tl.arange(0, 16), (i >= 0) & (i != 3) & (i < size))
    tl.store(out + tl.arange(16, 32), (size > i) & (-1 < i))


def test_two_bounds_as_one_comparison():
    for first in (-8, INT_MIN, INT_MAX - 7):
        for size in (5, 0, -3, INT_MIN, INT_MAX):
            out, i = dev(np.zeros(32, np.int8)), np.int32(first) + np.arange(16, dtype=np.int32)
            compiled = in_bounds[(1,)](out, first, size)
            inside = (i >= 0) & (i < size)
            np.testing.assert_array_equal(host(out), np.concatenate([inside & (i != 3), inside]))
    assert "ptx" not in compiled.asm or compiled.asm["ttgir"].count("predicate=ult") == 2


@tilepy.jit(do_not_specialize=["by"])
def flattened(out, count, by):
    for i in range(count):
        tl.store(out + 2 * i, i // by)
        if i != 4:
            tl.store(out + 2 * i + 1, i % by)


def test_quotients_of_a_loops_index():
    for by in (1, 3, -4, -1, 20, INT_MIN):
        out, i = dev(np.zeros((11, 2), np.int32)), np.arange(11)
        compiled = flattened[(1,)](out, 11, by)
        np.testing.assert_array_equal(host(out).T, [np.trunc(i / by), np.fmod(i, by) * (i != 4)])
    assert "ptx" not in compiled.asm or "sdiv" not in compiled.asm["ttgir"]


@tilepy.jit(do_not_specialize=["start", "stop"])
def walk(x, out, start, stop, STEP: tl.constexpr):
    at, small, skipping = x + 400 + tl.arange(0, 8), tl.arange(0, 8).to(tl.int8), x + tl.arange(0, 8)
    total = tl.zeros((8,), tl.int32)
    for i in range(start, stop, STEP):
        for _ in range(2):
            total += tl.load(at) + small
            at -= 9
        at += 7
        small += 100
        if i % 3 == 0:
            skipping += 5
    tl.store(out + tl.arange(0, 8), total + 1000 * tl.load(at) + 1000000 * tl.load(skipping))


@pytest.mark.parametrize("step", [4, -2, 3])
def test_carried_tiles_become_offsets(step):
    for start, stop in ((0, 0), (-9, 14), (14, -9), (INT_MAX - 9, INT_MAX), (INT_MIN + 9, INT_MIN)):
        out, trips, i = dev(np.zeros(8, np.int32)), range(start, stop, step), np.arange(8)
        compiled = walk[(1,)](dev(np.arange(408, dtype=np.int32)), out, start, stop, step)
        total = sum(2 * (400 + i - 11 * t + (i + 100 * t).astype(np.int8)) - 9 for t in range(len(trips)))
        skipped = 5 * sum(index % 3 == 0 for index in trips)
        np.testing.assert_array_equal(host(out), total + 1000 * (400 + i - 11 * len(trips)) + 1000000 * (i + skipped))
    assert not any("ptr[" in line for line in compiled.asm["ttir"].splitlines() if " = for " in line)


def test_a_tile_that_gains_a_tile_stays_carried():
    body = """%zero: i32 = const 0; %one: i32 = const 1; %r: i32[8] = range
        %last: i32[8] = for %zero, %x, %one, %r (%i: i32, %t: i32[8]) { %more: i32[8] = add %t, %r; next %more }
        print %last "x"
    """
    assert list(optimized(body, "induction dce").one("for").results.values()) == ["i32[8]"]


@tilepy.jit(do_not_specialize=["first", "back"])
def copy_from(x, out, first, back):
    i = first + tl.arange(0, 1024)
    tl.store(out + tl.arange(0, 1024), tl.load(x + back + i, (i < 0) | (i < first + 1024), other=-1))


@needs_nvidia
def test_a_run_that_wraps_takes_the_other_variant():
    """Only the elements past the wrap are live, and they lie 2^32 elements before where the run would put them."""
    x, out = np.arange(1024, dtype=np.int16), dev(np.zeros(1024, np.int16))
    compiled = copy_from[(1,)](dev(x), out, INT_MAX - 2, 2**31)
    np.testing.assert_array_equal(host(out), [-1] * 3 + list(x[:-3]))
    assert compiled.metadata.disabled == ("signs",) and not said(compiled, "realigned")


@tilepy.jit
def wrapped_columns(x, out, rows, N: tl.constexpr, INDEX: tl.constexpr):
    """The grouped order of a matmul's programs. With a constant N, only a divisor can make the column negative."""
    group = min(rows - tl.program_id(0) // 32 * 8, 8)
    column = (tl.program_id(0) % 32 // group * 1024 + tl.arange(0, 1024).to(INDEX)) % N
    tl.store(out + tl.program_id(0) * 1024 + tl.arange(0, 1024), tl.load(x + 4096 + column))


@needs_nvidia
@pytest.mark.parametrize("index", [tl.int32, tl.int64])
@pytest.mark.parametrize("rows", [2, -2])
def test_a_remainder_keeps_its_vectors_unless_a_divisor_is_negative(rows, index):
    x, out = np.arange(8192, dtype=np.int16), dev(np.zeros((4, 1024), np.int16))
    compiled = wrapped_columns[(4,)](dev(x), out, rows, 1600, index)
    first = np.arange(4)[:, None] // 2 * np.sign(rows) * 1024
    np.testing.assert_array_equal(host(out), 4096 + np.fmod(first + np.arange(1024), 1600))
    assert said(compiled, "load: vectors of 16 bytes") == (rows > 0)


@pytest.mark.parametrize("start", [5, 2**31 - 40])
def test_distances_that_repeat_along_diagonals_are_computed_once(start):
    @tilepy.jit
    def kernel(a, out, first):
        at = tl.arange(0, 64)
        tile = tl.load(a + at[:, None] * 64 + at[None, :])
        distance = tl.abs((at + 3)[:, None] - (first + at)[None, :])
        tl.store(out + at[:, None] * 64 + at[None, :], tl.dot(tile, tile) + distance.to(tl.float32))

    out, at = dev(np.zeros((64, 64), np.float32)), np.arange(64, dtype=np.int32)
    compiled = kernel[(1,)](dev(np.zeros((64, 64), np.float16)), out, start)
    np.testing.assert_array_equal(host(out), np.abs(at[:, None] + 3 - (np.int32(start) + at)).astype(np.float32))
    assert not NVIDIA or compiled.asm["ptx"].count("abs.s32") == 18  # of a thread's 32 elements
