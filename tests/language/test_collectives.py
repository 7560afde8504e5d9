"""Reductions, scans, sorting and histograms, on sizes that are and are not powers of two."""

import numpy as np
import pytest
from tiles import BF16, E4M3, check, numbered, small_ints

import tilepy
import tilepy.language as tl

SHAPES = [(1,), (5,), (96,), (4, 8), (7, 33), (32, 64), (3, 4, 5)]


@pytest.mark.parametrize("shape", SHAPES)
def test_reductions(shape):
    x, expected = small_ints(shape, low=-9, high=-1), {}
    for axis in [None, *range(-1, len(shape) - 1)]:
        expected |= {
            f"tl.sum(x, {axis})": x.sum(axis, dtype=np.int32),
            f"x.max({axis}, keep_dims=True)": x.max(axis, keepdims=True),
            f"tl.min(-f, {axis})": (-x).min(axis).astype(np.float32),
            f"tl.argmax(f, {axis})": x.argmax(axis).astype(np.int32),
            f"tl.min(x, {axis}, return_indices=True)[1]": x.argmin(axis).astype(np.int32),
            f"tl.xor_sum(x, {axis})": np.bitwise_xor.reduce(x, axis),
            f"tl.reduce_or(-x, {axis})": np.bitwise_or.reduce(-x, axis),
            f"tl.reduce(x, {axis}, lambda a, b: a + b + 1)": (x + 1).sum(axis, dtype=np.int32) - np.int32(1),
        }
    check(expected, x=x, f=x.astype(np.float32))


@tilepy.jit
def then(scale1, shift1, scale2, shift2):
    return scale1 * scale2, shift1 * scale2 + shift2


def recurrence(scale, shift, axis, reverse):
    scale, shift = (np.moveaxis(array, axis, 0)[:: -1 if reverse else 1] for array in (scale, shift))
    states = [shift[0]]
    for a, b in zip(scale[1:], shift[1:]):
        states.append(states[-1] * a + b)
    return np.moveaxis(np.array(states)[:: -1 if reverse else 1], 0, axis)


@pytest.mark.parametrize("shape", [(8,), (128,), (300,), (7, 33), (16, 64)])
def test_scans_keep_the_order_of_operands(shape):
    signs, x, expected = small_ints(shape, low=0, high=2) * 2 - 1, numbered(*shape), {}
    for axis in range(len(shape)):
        for reverse in (False, True):
            expected[f"tl.associative_scan((signs, x), {axis}, then, {reverse})[1]"] = recurrence(
                signs, x, axis, reverse
            )
            expected[f"tl.cumsum(x, {axis}, {reverse})"] = recurrence(x * 0 + 1, x, axis, reverse)
        expected[f"signs.cumprod({axis})"] = signs.cumprod(axis, dtype=np.int32)
    check(expected, scope={"then": then}, signs=signs, x=x)


@tilepy.jit
def farthest(value, at, other, other_at):
    if abs(value) > abs(other):
        return value, at
    if abs(value) == abs(other) and at < other_at:
        return value, at
    return other, other_at


def test_combining_functions_may_branch_and_capture():
    x = small_ints((6, 50), np.float32)
    at = abs(x).argmax(1).astype(np.int32)
    expected = {"value": x[np.arange(6), at], "at": at}
    expected["tl.reduce(abs(x), 0, lambda a, b: min(a + b, cap))"] = np.minimum(abs(x).sum(0), 12)
    setup = "value, at = tl.reduce((x, tl.arange(0, 50)[None, :]), 1, farthest)"
    check(expected, setup, {"farthest": farthest}, x=x, cap=np.float32(12))


def test_narrow_types_widen_as_in_triton():
    x = small_ints(64, np.int8, low=100, high=127)
    expected = {
        "tl.sum(x)": x.sum(dtype=np.int32),
        "tl.sum(x, dtype=tl.int8)": x.sum(dtype=np.int8),
        "tl.sum(x > 110)": (x > 110).sum(dtype=np.uint32),
        "tl.max(x > 110)": np.int32(1),
        "tl.max(x.to(tl.float16))": np.float32(x.max()),
        "tl.max(x.to(tl.float16), 0, True)[0]": np.float16(x.max()),
        "tl.cumsum(x.to(tl.bfloat16))": x.cumsum(dtype=np.float32),
        "tl.max((x * 2).to(tl.uint8))": np.int32(x.max()) * 2,
        "tl.sum(x[0])": np.int32(x[0]),
    }
    check(expected, x=x)


def test_multiplying_and_summing_by_hand_stays_float32():
    a = (1 + numbered(32, 32) * 2.0**-20).astype(np.float32)
    check({"tl.sum(a[:, :, None] * b[None, :, :], 1)": a}, a=a, b=np.eye(32, dtype=np.float32))


def test_softmax():
    x = small_ints((6, 6), np.float32)
    check(
        {
            f"tl.softmax(x{text})": np.exp(x) / np.exp(x).sum(axis, keepdims=True)
            for text, axis in [("", 0), (", 1", 1)]
        },
        rtol=1e-5,
        x=x,
    )


@pytest.mark.parametrize("shape", [(1,), (2,), (13,), (256,), (4, 16), (6, 40)])
def test_sort_and_topk(shape):
    x, expected = small_ints(shape, low=-50, high=50), {}
    for axis, size in enumerate(shape):
        expected[f"tl.sort(x, {axis})"] = np.sort(x, axis)
        expected[f"tl.sort(x, {axis}, descending=True)"] = falling = -np.sort(-x, axis)
        for k in {1, min(size, 4), (size + 2) // 3}:
            expected[f"tl.topk(x, {k}, {axis})"] = falling.take(range(k), axis)
    check(expected, x=x)


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64, E4M3])
def test_sorting_floats_is_a_permutation_with_nan_last(dtype):
    largest = 448 if dtype is E4M3 else np.inf
    x = np.array([3, -np.nan, -largest, 0.0, -0.0, np.nan, largest, -1.5, 0.25, -2, 1, 3]).astype(dtype)
    ordered = np.sort(x.astype(float)).astype(dtype)
    check(
        {
            "tl.sort(x)": ordered,
            "x.sort(descending=True)": ordered[::-1],
            "tl.topk(x, 5).to(x.dtype)": ordered[::-1][:5],
        },
        x=x,
    )


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.uint32, np.int64])
def test_sorting_integers(dtype):
    x = small_ints((2, 20)).astype(dtype)
    check({"tl.sort(x)": np.sort(x), "tl.topk(x, 3).to(x.dtype)": np.sort(x)[:, :-4:-1]}, x=x)


def test_bitonic_merge():
    x = np.hstack([np.sort(small_ints((2, 20), np.float32)), np.sort(small_ints((2, 12), np.float32, 1))[:, ::-1]])
    check({"tl.bitonic_merge(x)": np.sort(x), "tl.bitonic_merge(x.T, 0, True)": np.sort(x)[:, ::-1].T}, x=x)


@pytest.mark.parametrize(("size", "bins", "dtype"), [(8, 4, np.int8), (100, 10, np.int64), (1024, 64, np.int32)])
def test_histogram(size, bins, dtype):
    x = small_ints(size, dtype, low=-2, high=bins + 2)

    def counts(values):
        return (values[:, None] == np.arange(bins)).sum(0, dtype=np.int32)

    check({f"tl.histogram(x, {bins})": counts(x), f"x.histogram({bins}, x != 1)": counts(x[x != 1])}, x=x)


@tilepy.jit
def steps_to_one(n):
    steps = 0
    while n > 1:
        n = n * 3 + 1 if n % 2 else n // 2
        steps += 1
    return steps


@tilepy.jit
def sum_and_difference(a0, a1, b0, b1):
    return a0 + b0, a1 + b1, (a0 - b0).to(tl.float32), (a1 - b1).to(tl.float32)


def test_map_elementwise():
    x = numbered(4, 256) % 8 + 1
    expected = {"tl.map_elementwise(steps_to_one, x)": np.int32([0, 0, 1, 7, 2, 5, 8, 16, 3])[x]}
    expected |= {"total": x + x[0], "difference": np.float32(x - x[0])}
    setup = "total, difference = tl.map_elementwise(sum_and_difference, x, x[0], pack=2)"
    check(expected, setup, {"steps_to_one": steps_to_one, "sum_and_difference": sum_and_difference}, x=x)


@tilepy.jit
def greater_by_kind(a, b):
    """It makes tiles only to learn a type, on one path too, and it makes a promise."""
    probe = a + tl.zeros((1,), tl.int1)
    if a > b:
        probe = probe * tl.full((1,), 2, tl.int8)
    tl.assume(b < 10_000)
    return tl.maximum(a, b) if probe.dtype.is_floating() else tl.minimum(a, b)


@pytest.mark.parametrize("dtype, choose", [(np.float32, np.maximum), (np.int32, np.minimum)])
def test_a_function_of_elements_may_make_tiles_that_it_does_not_use(dtype, choose):
    x = small_ints((4, 24), dtype, high=99)
    expected = {
        "tl.reduce(x, 1, greater_by_kind)": choose.reduce(x, 1),
        "tl.associative_scan(x, 0, greater_by_kind)": choose.accumulate(x, 0),
        "tl.map_elementwise(greater_by_kind, x, 50 - x)": choose(x, 50 - x),
    }
    check(expected, scope={"greater_by_kind": greater_by_kind}, x=x)
