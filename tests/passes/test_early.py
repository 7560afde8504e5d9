"""Loads start before the reductions and stores that precede them, where that changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import launch, names, on_gpus

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus
X, Y = np.arange(512, dtype=np.int32).reshape(2, 256), np.arange(512, dtype=np.int32).reshape(2, 256) % 9


def two_steps(x, y, first, second, flag, BETWEEN: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    row = tl.load(x + at)
    tl.store(first + at, row - tl.max(row))
    if BETWEEN == "barrier":
        tl.debug_barrier()
    if BETWEEN == "assert":
        tl.device_assert(tl.load(flag) == 0)
    if BETWEEN == "acquire":
        tl.store(flag + 1 + tl.program_id(0), tl.atomic_add(flag, 0, sem="acquire"))
    tl.store(second + at, tl.load(y + at) + 1)


def last_load_precedes_the_reduction(compiled):
    order = names(compiled, "load", "reduce")
    return order[-1] == "reduce"


@pytest.mark.parametrize(("between", "early"), [("", True), ("barrier", True), ("assert", False), ("acquire", False)])
def test_what_a_load_may_pass(between, early):
    first, second, flag = dev(0 * X), dev(0 * X), dev(np.zeros(3, np.int32))
    compiled = launch(two_steps, (2,), dev(X), dev(Y), first, second, flag, between, debug=between == "assert")
    assert_array_equal(host(first), X - X.max(1, keepdims=True))
    assert_array_equal(host(second), Y + 1)
    assert last_load_precedes_the_reduction(compiled) == early


@pytest.mark.parametrize("between", ["", "barrier"])
def test_a_load_stays_behind_a_store_to_its_own_array(between):
    shared, second = dev(Y), dev(0 * X)
    launch(two_steps, (2,), dev(X), shared, shared, second, dev(np.zeros(3, np.int32)), between)
    assert_array_equal(host(second), X - X.max(1, keepdims=True) + 1)


def chosen_row(x, y, out):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + at, tl.load(y + (tl.max(tl.load(x + at)) // 256 ^ 1) * 256 + at % 256))


def test_a_load_waits_for_the_reduction_that_places_it():
    out = dev(0 * X)
    assert not last_load_precedes_the_reduction(launch(chosen_row, (2,), dev(X), dev(Y), out))
    assert_array_equal(host(out), Y[::-1])
