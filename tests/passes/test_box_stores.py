"""A TMA store is ordered with no other access, so it is used only where none can meet it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import launch, on_hopper, ops, small

import tilepy.language as tl
from support import dev, host

pytestmark = on_hopper


def two_products(a, b, middle, out, trips):
    i = tl.arange(0, 64)
    square = i[:, None] * 64 + i[None, :]
    first, second = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for trip in range(trips):
        first = tl.dot(tl.load(a + trip * 4096 + square), tl.load(b + trip * 4096 + square), first)
    tl.store(middle + square, first)
    for trip in range(trips):
        second = tl.dot(tl.load(a + trip * 4096 + square), tl.load(middle + trip * 4096 + square), second)
    tl.store(out + square, second)


@pytest.mark.parametrize("without", ["", "roles"])
def test_a_stored_tile_that_is_copied_ahead_later(without):
    a, b, before = (small(2, 64, 64, seed=seed) for seed in range(3))
    out = dev(np.zeros((64, 64), np.float32))
    compiled = launch(two_products, (1,), dev(a), dev(b), dev(before), out, 2, without=without)
    a = a.astype(np.float32)
    assert_array_equal(host(out), a[0] @ (a @ b).sum(0) + a[1] @ before[1])
    assert ops(compiled, "copy_async") and len(ops(compiled, "box_store")) == 1


def with_view(a, b, c, view, other, trips, HOW: tl.constexpr):
    i = tl.arange(0, 64)
    square = i[:, None] * 64 + i[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for trip in range(trips):
        total = tl.dot(tl.load(a + trip * 4096 + square), tl.load(b + trip * 4096 + square), total)
    before = tl.load(view + square)
    tl.store(c + square, total + before if HOW == "update" else total)
    if HOW == "load before":
        tl.store(other + square, before)
    elif HOW == "load after":
        tl.store(other + square, tl.load(view + square + trips // 9))
    elif HOW == "store after":
        tl.store(view + square, tl.load(other + square))


@pytest.mark.parametrize("how", ["update", "load before", "load after", "store after"])
def test_a_second_view_of_the_result(how):
    a, b = small(2, 64, 64), small(2, 64, 64, seed=1)
    c, apart, other = (dev(np.full((64, 64), value, np.float32)) for value in (7, 8, 9))
    assert ops(launch(with_view, (1,), dev(a), dev(b), dev(host(c)), apart, dev(host(c)), 2, how), "box_store")
    compiled = launch(with_view, (1,), dev(a), dev(b), c, c, other, 2, how)
    product = (a.astype(np.float32) @ b).sum(0)
    assert_array_equal(host(c), {"update": product + 7, "store after": 9}.get(how, product))
    assert_array_equal(host(other), {"load before": 7, "load after": product}.get(how, 9))
    assert bool(ops(compiled, "box_store")) == (how == "update")


def with_state(a, b, states, view, trips):
    i = tl.arange(0, 64)
    square = i[:, None] * 64 + i[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for trip in range(trips):
        total = tl.dot(tl.load(a + trip * 4096 + square), tl.load(b + trip * 4096 + square), total)
    for step in range(trips):
        state = tl.load(view + step * 4096 + square)
        for _ in range(trips):
            state += total
        tl.store(states + (step + 1) * 4096 + square, state)


def test_a_state_that_the_next_trip_loads_through_a_second_view():
    a, b = small(2, 64, 64), small(2, 64, 64, seed=1)
    states = dev(np.zeros((3, 64, 64), np.float32))
    assert ops(launch(with_state, (1,), dev(a), dev(b), dev(host(states)), states, 2), "box_store")
    launch(with_state, (1,), dev(a), dev(b), states, states, 2)
    assert_array_equal(host(states)[2], 4 * (a.astype(np.float32) @ b).sum(0))
