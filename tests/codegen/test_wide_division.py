"""Divisions of 64 bits are narrowed exactly where that changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host


@tilepy.jit(do_not_specialize=["start", "n"])
def divide(out, start, n, FROM_START: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x = start.to(tl.int64) if FROM_START else row
    tl.store(out + row * 3, x // n)
    tl.store(out + row * 3 + 1, x % n)
    tl.store(out + row * 3 + 2, x // n // (n // 2 | 1))


@pytest.mark.parametrize("from_start", [False, True])
def test_narrowing(from_start):
    def quotient(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    for start, n in [(-(2**31), -1), (-7, 3), (2**31 - 1, -(2**31)), (9, -2)]:
        out = dev(np.zeros((6, 3), np.int64))
        compiled = divide[(6,)](out, start, n, from_start)
        firsts = [(x, quotient(x, n)) for x in ([start] * 6 if from_start else range(6))]
        assert_array_equal(host(out), [(q, x - q * n, quotient(q, quotient(n, 2) | 1)) for x, q in firsts])
    assert ("div.s64" in compiled.asm["ptx"]) == from_start


def truncated(x, y):
    quotients = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in zip(x, y, strict=True)]
    return [quotients, [a - q * b for a, q, b in zip(x, quotients, y, strict=True)]]


@tilepy.jit
def divide_loaded(x, y, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at) // tl.load(y + at))
    tl.store(out + N + at, tl.load(x + at) % tl.load(y + at))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_operands_around_the_edge_of_a_word(dtype):
    edges = [1, 2, 3, 7, 65535, 65537, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1, 2**32, 2**32 + 1, 2**40, 2**63 - 1]
    edges += [-1, -(2**32)] if dtype == np.int64 else [2**63, 2**64 - 1]
    pairs = [(a, b) for a in edges for b in edges]
    random = np.random.default_rng(0).integers(1, 2**32, (768, 2)) >> np.c_[np.zeros(768, int), np.arange(768) % 31] | 1
    x, y = zip(*pairs, *random.tolist(), strict=True)
    out = dev(np.zeros((2, 1024), dtype))
    divide_loaded[(1,)](dev(np.array(x, dtype)), dev(np.array(y, dtype)), out, 1024)
    assert host(out).tolist() == truncated(x, y)


@tilepy.jit(do_not_specialize=["start", "n"])
def divide_indices(out, start, n, INDEX: tl.constexpr, BY: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x, y = (start + at).to(INDEX), BY or n
    tl.store(out + at, x // y)
    tl.store(out + 256 + at, x % y)


@pytest.mark.parametrize("index", [tl.int32, tl.int64])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("start", "n", "signed"),
    [(0, 7, False), (2**31 - 256, 35, False), (5, 2**33, False), (-9, 7, True), (2**31 - 99, 7, True), (3, -7, True)],
)
def test_indices_lose_their_sign_unless_one_is_negative(index, constant, start, n, signed):
    out = dev(np.zeros((2, 256), np.int64))
    compiled = divide_indices[(2,)](out, start, n, index, n if constant else 0)
    assert host(out).tolist() == truncated((start + np.arange(256)).astype(np.int32).tolist(), [n] * 256)
    if n < 2**31 or not constant:
        assert ("udiv" in compiled.asm["ttgir"]) != signed
