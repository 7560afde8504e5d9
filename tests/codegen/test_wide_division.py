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
