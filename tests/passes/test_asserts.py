"""Assertions that the compiler can prove cost nothing."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import launch, on_gpus, ops, small
from remarks import HOPPER, said

import tilepy
import tilepy.language as tl
from support import SIMULATED, dev, host

pytestmark = on_gpus


def described(a, b, c, K):
    left = tl.make_tensor_descriptor(a, [64, K], [K, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [K, 64], [64, 1], [64, 64])
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        acc += tl.dot(left.load([0, k]), right.load([k, 0]))
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.device_assert(at < 4096)
    tl.store(c + at, acc)


def test_debug_mode_keeps_the_producer():
    a, b, c = small(64, 192), small(192, 64), dev(np.zeros((64, 64), np.float32))
    compiled = launch(described, (1,), dev(a), dev(b), c, 192, debug=True)
    assert_array_equal(host(c), a.astype(np.float32) @ b)
    assert not ops(compiled, "assert")
    assert not HOPPER or said(compiled, "producer warp")


def promised(out, n, ASSUMES: tl.constexpr):
    if ASSUMES:
        tl.assume(n % 4 == 0)
    else:
        n = tl.multiple_of(n, 4)
    tl.device_assert(n & 3 == 0, "broken promise")
    tl.store(out, n)


@pytest.mark.skipif(not SIMULATED, reason="a failed assertion ends the CUDA context")
@pytest.mark.parametrize("assumes", [False, True])
def test_a_promise_is_no_proof(assumes):
    with pytest.raises(tilepy.InterpreterError, match="broken promise"):
        launch(promised, (1,), dev(np.zeros(1, np.int32)), 7, assumes, debug=True)


def checked_rows(x, out):
    row = tl.load(x + tl.arange(0, 64))
    tl.device_assert(row >= 0)
    tl.store(out, tl.sum(row))


@on_gpus
def test_a_lone_warp_meets_at_the_blocks_barrier_after_an_assertion():
    out = dev(np.zeros(1, np.int32))
    compiled = launch(checked_rows, (1,), dev(np.arange(64, dtype=np.int32)), out, debug=True, num_warps=1)
    assert host(out) == 2016
    assert re.search(r"bar(rier)?\.sync", compiled.asm["ptx"])
