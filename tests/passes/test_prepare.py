"""The producer's threads make the operands that no copy engine can bring."""

import numpy as np
import pytest
from products import launch, on_hopper, ops, small
from remarks import HOPPER, needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = needs_nvidia


@tilepy.jit(do_not_specialize=["depth"])
def shifted_product(w, x, shifts, out, depth, width, BN: tl.constexpr):
    f, p = tl.arange(0, 64)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((64, BN), tl.float32)
    for start in range(0, depth, 32):
        k = start + tl.arange(0, 32)
        shift = tl.load(shifts + k)[:, None]
        moved = tl.load(x + k[:, None] * width + p + shift, (p % 10 + shift >= 0) & (p % 10 + shift < 10), other=0.0)
        acc = tl.dot(tl.load(w + f * 256 + k[None, :]), moved, acc)
    tl.store(out + f * width + p, acc)


@pytest.mark.parametrize(("warps", "stages"), [(4, 2), (8, 3)])
def test_a_gathered_operand_for_any_count_of_trips(warps, stages):
    random, width = np.random.default_rng(0), 640
    for depth in (0, 32, 64, 160):
        w, x = random.integers(-3, 4, (64, 256)), random.integers(-3, 4, (max(depth, 1), width))
        shifts, out = random.integers(-2, 3, (max(depth, 1), 1), np.int32), dev(np.ones((64, width), np.float32))
        inputs = dev(w.astype(np.float16)), dev(x.astype(np.float16)), dev(shifts)
        compiled = shifted_product[(5,)](*inputs, out, depth, width, 128, num_warps=warps, num_stages=stages)
        p = np.arange(width)
        moved = np.take_along_axis(x, (p + shifts) % width, 1) * ((p % 10 + shifts) // 10 == 0)
        np.testing.assert_array_equal(host(out), w[:, :depth] @ moved[:depth])
    assert not HOPPER or all(said(compiled, words) for words in ("make this operand", "trips at once", "prefetched"))
    assert not HOPPER or said(compiled, "a producer warpgroup" if warps == 4 else "two producer warpgroups")


def shifted_inside(w, x, shifts, out, width, period):
    f, p = tl.arange(0, 64)[:, None], tl.arange(0, 128)[None, :]
    acc = tl.zeros((64, 128), tl.float32)
    for start in range(0, 96, 32):
        k = start + tl.arange(0, 32)
        shift = tl.load(shifts + k)[:, None]
        inside = (p < width) & (p % 10 + shift >= 0) & (p % 10 + shift < period)
        moved = tl.load(x + k[:, None] * width + p + shift, inside, other=0.0)
        acc = tl.dot(tl.load(w + f * 96 + k[None, :]), moved, acc)
    tl.store(out + f * 128 + p, acc)


@pytest.mark.parametrize("period", [10, 7, -3])
def test_a_mask_that_outlasts_the_loop_joins_a_bound(period):
    w, x, shifts = small(64, 96), small(96, 110), small(96, 1).astype(np.int32)
    out, p = dev(np.ones((64, 128), np.float32)), np.arange(110)
    compiled = launch(shifted_inside, (1,), dev(w), dev(x), dev(shifts), out, 110, period)
    moved = np.take_along_axis(x, (p + shifts) % 110, 1) * ((p % 10 + shifts >= 0) & (p % 10 + shifts < period))
    np.testing.assert_array_equal(host(out), np.pad(w @ moved, ((0, 0), (0, 18))))
    assert not HOPPER or "i32[1,128] = select" in compiled.asm["ttgir"]


@tilepy.jit
def product(a, b, c, K, a_m, b_k, FORM: tl.constexpr):
    m, n = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    acc, total = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        x = tl.load(a + m * a_m + k[None, :], k[None, :] < K, other=0.0)
        y = tl.load(b + k[:, None] * b_k + n, k[:, None] < K, other=0.0)
        if FORM == "used twice":
            total += y
        if FORM == "from the sum":
            y += (acc > 1e9).to(y.dtype)
        acc = tl.dot(x, y.to(x.dtype), acc)
    tl.store(c + m * 64 + n, acc + total)


@pytest.mark.parametrize(
    ("form", "types", "K", "N", "prepared"),
    [
        ("", (np.float16, np.float16), 147, 64, 1),
        ("", (np.float16, np.float16), 144, 67, 1),
        ("", (np.float16, np.int8), 144, 64, 1),
        ("", (np.float16, np.int8), 144, 67, 1),
        ("", (np.float32, np.float32), 144, 64, 1),  # b must be transposed
        ("used twice", (np.float16, np.int8), 144, 64, 0),
        ("from the sum", (np.float16, np.int8), 144, 64, 0),
    ],
)
def test_which_operands_the_producer_makes(form, types, K, N, prepared):
    random = np.random.default_rng(1)
    a, b, c = random.integers(-3, 4, (64, K)), random.integers(-128, 128, (K, N)), dev(np.zeros((64, 64), np.float32))
    compiled = product[(1,)](dev(a.astype(types[0])), dev(b.astype(types[1])), c, K, K, N, form)
    total = np.pad(b[:, :64], ((0, 192 - K), (0, 0))).reshape(3, 64, 64).sum(0)
    np.testing.assert_array_equal(host(c), a @ b[:, :64] + total * (form == "used twice"))
    assert said(compiled, "make this operand") == prepared * HOPPER


@tilepy.jit(do_not_specialize=["first", "stop", "step"])
def some_blocks(a, b, c, first, stop, step):
    m, n, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for block in range(first, stop, step):
        y = tl.load(b + (block * 64 + k)[:, None] * 64 + n).to(tl.float16)
        acc = tl.dot(tl.load(a + m * 448 + (block * 64 + k)[None, :]), y, acc)
    tl.store(c + m * 64 + n, acc)


@pytest.mark.parametrize("blocks", [range(0, 7, 1), range(1, 7, 2), range(6, -1, -1)])
def test_trips_at_once_with_a_step_that_is_an_argument(blocks):
    random, c = np.random.default_rng(2), dev(np.zeros((64, 64), np.float32))
    a, b = random.integers(-3, 4, (64, 448)), random.integers(0, 256, (448, 64), np.uint8)
    compiled = some_blocks[(1,)](dev(a.astype(np.float16)), dev(b), c, blocks.start, blocks.stop, blocks.step)
    np.testing.assert_array_equal(host(c), (a * np.isin(np.arange(448) // 64, blocks)) @ b)
    assert bool(said(compiled, "trips at once")) == (HOPPER and blocks.step > 0)


def grouped_scales(x, packed, scales, zeros, out, k, STRIDES: tl.constexpr, BN: tl.constexpr):
    """Eight weights in a word, and a scale and a zero for 64 of them."""
    i, n = tl.arange(0, 64), tl.arange(0, BN)[None, :]
    total = tl.zeros((64, BN), tl.float32)
    for start in range(0, k, 64):
        depth = start + i[:, None]
        words = tl.load(packed + depth // 8 * STRIDES[0] + n * STRIDES[1])
        group = start // 64 * BN + n
        weights = ((words >> depth % 8 * 4 & 15).to(tl.float16) - tl.load(zeros + group)) * tl.load(scales + group)
        total = tl.dot(tl.load(x + i[:, None] * 512 + start + i[None, :]), weights, total)
    tl.store(out + i[:, None] * BN + n, total)


def run_grouped_scales(columns, along_k):
    codes = np.random.default_rng(0).integers(0, 16, (512, columns))
    packed = (codes.reshape(64, 8, columns) << 4 * np.arange(8)[:, None]).sum(1).astype(np.uint32)
    x, scales, zeros = small(64, 512), small(8, columns), small(8, columns, seed=1)
    out, strides = dev(np.zeros((64, columns), np.float32)), (1, 64) if along_k else (columns, 1)
    arrays = map(dev, (x, packed.T if along_k else packed, scales, zeros))
    compiled = launch(grouped_scales, (1,), *arrays, out, 448, strides, columns)
    weights = (codes - zeros.repeat(64, 0)) * scales.repeat(64, 0)
    np.testing.assert_array_equal(host(out), x[:, :448] @ weights[:448])
    return compiled


@on_hopper
@pytest.mark.parametrize("along_k", [False, True])
def test_an_unpacked_operand_keeps_the_order_of_its_words(along_k):
    buffers = ops(run_grouped_scales(64, along_k), "shared_alloc")
    assert sum("inner=1" not in buffer for buffer in buffers) == along_k


@on_hopper
def test_the_producer_takes_fewer_trips_if_its_threads_hold_copies():
    assert said(run_grouped_scales(64, along_k=True), "4 trips at once")
    assert said(run_grouped_scales(128, along_k=False), "2 trips at once")


def taps(a, b, c, count, depth):
    m, n, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 32)
    acc = tl.zeros((64, 64), tl.float32)
    for tap in range(count):
        for start in range(tap * depth, (tap + 1) * depth, 32):
            y = tl.load(b + (start + k)[:, None] * 64 + n).to(tl.float16)
            acc = tl.dot(tl.load(a + m * 192 + (start + k)[None, :]), y, acc)
    tl.store(c + m * 64 + n, acc)


@on_hopper
@pytest.mark.parametrize("warps", [4, 8])
def test_one_producer_warpgroup_takes_an_inner_loop_a_trip_at_a_time(warps):
    a, b, c = small(64, 192), small(192, 64).astype(np.int8), dev(np.zeros((64, 64), np.float32))
    compiled = launch(taps, (1,), dev(a), dev(b), c, 3, 64, num_warps=warps)
    np.testing.assert_array_equal(host(c), a.astype(np.float32) @ b)
    assert said(compiled, "make this operand") and bool(said(compiled, "trips at once")) == (warps == 8)
