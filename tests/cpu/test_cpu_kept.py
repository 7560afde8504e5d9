"""Factors that a thread keeps from program to program are never stale. Small integers make every product exact."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from on_cpu import level, native, width  # noqa: F401

import tilepy
import tilepy.language as tl


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """It then meets every key again."""
    monkeypatch.setenv("TILEPY_NUM_THREADS", "1")


def integers(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def kept(compiled):
    return [side for side in ("left", "right") if any(f"keeps the {side}" in r.text for r in compiled.remarks)]


@tilepy.jit
def product(a, b, c, M, N, K, a_m, a_k, b_k, b_n, BK: tl.constexpr):
    m = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    n = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros((32, 128), c.dtype.element_ty)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * a_m + k[None, :] * a_k, (m < M) & (k[None, :] < K), other=0)
        y = tl.load(b + k[:, None] * b_k + n * b_n, (k[:, None] < K) & (n < N), other=0)
        total = tl.dot(x, y, total, out_dtype=total.dtype)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


def multiply(a, b, depth=64):
    (rows, _), (_, columns) = a.shape, b.shape
    c = np.zeros((rows, columns), np.int32 if a.dtype == np.int8 else np.float32)
    strides = [stride // a.itemsize for stride in (*a.strides, *b.strides)]
    compiled = product[(-(-rows // 32), -(-columns // 128))](a, b, c, rows, columns, len(b), *strides, depth)
    assert kept(compiled) == ["left", "right"]
    return c


@pytest.mark.parametrize(
    ("dtype", "orders"), [(np.float32, "CC"), (np.float32, "FF"), (ml_dtypes.bfloat16, "FC"), (np.int8, "CF")]
)
def test_each_launch_reads_its_arrays_anew(dtype, orders, level):  # noqa: F811
    a, b = np.zeros((101, 147), dtype, orders[0]), np.zeros((147, 403), dtype, orders[1])
    for seed in range(3):
        a[:], b[:] = integers(seed, *a.shape), integers(seed + 3, *b.shape)
        assert_array_equal(multiply(a, b), a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("depth", [2, 4, 5, 63, 65])
def test_the_depth_may_end_anywhere(depth):
    a, b = integers(0, 101, 147)[:, :depth], integers(1, 147, 403)[:depth]
    assert_array_equal(multiply(a, b), a @ b)


def test_slots_are_given_out_again(monkeypatch):
    a, b = integers(0, 99, 3001), integers(1, 3001, 1100)  # the right factors take 13 MiB
    for threads in "113":
        monkeypatch.setenv("TILEPY_NUM_THREADS", threads)
        assert_array_equal(multiply(a, b), a @ b)


def test_padding_that_one_program_skipped_serves_another():
    @tilepy.jit
    def kernel(a, b, c, trips, columns):
        i, n = tl.arange(0, 32), tl.arange(0, 256)
        m = tl.program_id(0) * 32 + i[:, None]
        total = tl.zeros((32, 256), tl.float32)
        for trip in range(trips):
            y = tl.load(b + (trip * 32 + i[:, None]) * 256 + n, n[None, :] < columns, other=0)
            total = tl.dot(tl.load(a + m * 64 + trip * 32 + i), y, total)
        tl.store(c + m * 256 + n, total)

    a, b, c = integers(0, 128, 64), integers(1, 64, 256), np.zeros((128, 256), np.float32)
    kernel[(4,)](a, b, c, 2, 255)
    a[-1, 0] = np.inf
    assert "right" in kept(kernel[(4,)](a, b, c, 2, 3))
    b[:, 3:] = 0
    with np.errstate(invalid="ignore"):
        assert_array_equal(c, (a[:, :, None] * b).sum(1))


def test_the_key_has_all_that_a_factor_is_made_of():
    @tilepy.jit
    def kernel(a, b, c, choices, scales, pages, trips):
        i, program = tl.arange(0, 32), tl.program_id(0)
        rows = tl.load(choices + program % 3 * 32 + i)
        scale, total, sign = tl.load(scales + program), tl.zeros((32, 32), tl.float32), program % 2
        for trip in range(trips):
            x = tl.load(a + rows[:, None] * 32 + i + trip * 1024)
            page = tl.load(pages + program % 4 + trip)
            y = tl.load(b + page * 1024 + i[:, None] * 32 + i) * scale
            total = tl.dot(x, tl.where(sign == 1, -y, y), total)
            sign = 1 - sign
        tl.store(c + program * 1024 + i[:, None] * 32 + i, total)

    random = np.random.default_rng(0)
    a, b, c = integers(1, 3, 32, 32), integers(2, 6, 32, 32), np.zeros((120, 32, 32), np.float32)
    choices, pages, scales = random.integers(32, size=(3, 32)), random.permutation(6), integers(3, 120) % 2 + 1
    assert kept(kernel[(120,)](a, b, c, choices, scales, pages, 3)) == ["left", "right"]
    for p in range(120):
        terms = [a[t][choices[p % 3]] @ b[pages[p % 4 + t]] * scales[p] * (-1) ** (p + t) for t in range(3)]
        assert_array_equal(c[p], sum(terms))


def test_a_trip_may_end_before_its_dot():
    @tilepy.jit
    def kernel(a, b, c, trips):
        i = tl.arange(0, 32)
        square, total = i[:, None] * 32 + i, tl.zeros((32, 32), tl.float32)
        for trip in range(trips):
            x, y = tl.load(a + trip * 1024 + square), tl.load(b + trip * 1024 + square)
            if tl.program_id(0) < 3:
                return
            total = tl.dot(x, y, total)
        tl.store(c + tl.program_id(0) * 1024 + square, total)

    a, b, c = integers(0, 2, 32, 32), integers(1, 2, 32, 32), np.zeros((6, 32, 32), np.float32)
    kernel[(6,)](a, b, c, 2)
    assert_array_equal(c[3:], [(a @ b).sum(0)] * 3)


@pytest.mark.parametrize(("how", "sides"), [("store", ["left"]), ("alias", []), ("atomic", [])])
def test_memory_that_the_program_changes_is_read_again(how, sides):
    @tilepy.jit
    def kernel(a, b, alias, c, trips, how: tl.constexpr):
        i = tl.arange(0, 32)
        square, total = i[:, None] * 32 + i, tl.zeros((32, 32), tl.float32)
        for _ in range(trips):
            for trip in range(trips):
                total = tl.dot(tl.load(a + trip * 1024 + square), tl.load(b + trip * 1024 + square), total)
            if how == "atomic":
                tl.atomic_add(alias + square, 1)
            else:
                tl.store((b if how == "store" else alias) + square, tl.load(b + square) + 1)
            if how == "alias":
                tl.debug_barrier()
        tl.store(c + square, total)

    a, b, c = integers(0, 4, 32, 32), integers(1, 4, 32, 32), np.zeros((32, 32), np.float32)
    want = 4 * (a @ b).sum(0) + 6 * a[0].sum(1, keepdims=True)
    assert kept(kernel[(1,)](a, b, b, c, 4, how)) == sides
    assert_array_equal(c, want)
