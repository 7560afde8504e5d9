"""Loops over blocks need no barrier while each address stays with one thread, and get one as soon as it may not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host

SIZE = 4096


@tilepy.jit
def add_twice(x, n, BLOCK: tl.constexpr, STEP: tl.constexpr, SHIFT: tl.constexpr):
    row = x + tl.program_id(0) * n
    for start in range(0, n, STEP):
        at = row + start + tl.arange(0, BLOCK)
        tl.store(at, tl.load(at) + 1)
    for block in range(n // BLOCK):
        at = row + (tl.arange(0, BLOCK) + block * BLOCK + SHIFT)
        tl.store(at, tl.load(at) * 3)


@pytest.mark.parametrize(
    ("block", "step", "shift", "meets"),
    [(512, 512, 0, False), (512, 1024, 512, False), (512, 256, 0, True), (512, 512, 256, True), (32, 32, 0, True)],
)
def test_blocks_in_place(block, step, shift, meets):
    want = np.arange(2 * SIZE, dtype=np.int32)
    x = dev(want)
    compiled = add_twice[(1,)](x, SIZE, block, step, shift)
    for start in range(0, SIZE, step):
        want[start : start + block] += 1
    want[shift : shift + SIZE] *= 3
    assert_array_equal(host(x), want)
    assert ("barrier" in compiled.asm["ttgir"]) == meets


def test_a_start_that_changes_by_an_unknown_amount_needs_a_barrier():
    @tilepy.jit
    def kernel(x, stride):
        for row in range(4):
            at = x + row * stride + tl.arange(0, 512)
            tl.store(at, tl.load(at) + 1)

    x = dev(np.zeros(896, np.int32))
    assert "barrier" in kernel[(1,)](x, 128).asm["ttgir"]
    assert_array_equal(host(x), np.repeat([1, 2, 3, 4, 3, 2, 1], 128))
