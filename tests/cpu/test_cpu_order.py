"""A function that does not commute meets the elements of an axis in their order, however the tile lies in memory."""

import numpy as np
import pytest
from on_cpu import native, width  # noqa: F401

import tilepy
import tilepy.language as tl


@tilepy.jit
def compose(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@tilepy.jit
def combine(x, total, running, M: tl.constexpr, N: tl.constexpr, VIEW: tl.constexpr, AXIS: tl.constexpr):
    v = tl.load(x + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :])
    if VIEW != "plain":
        v = tl.trans(v)
    if VIEW == "reshaped":
        v = tl.reshape(v, (M, N))
    at = tl.arange(0, v.shape[0])[:, None] * v.shape[1] + tl.arange(0, v.shape[1])[None, :]
    tl.store(total + tl.arange(0, v.shape[1 - AXIS]), tl.reduce((v | 1, v), AXIS, compose)[1])
    tl.store(running + at, tl.associative_scan((v | 1, v), AXIS, compose)[1])


@pytest.mark.parametrize("view", ["plain", "transposed", "reshaped"])
@pytest.mark.parametrize("shape", [(2, 128), (32, 4), (5, 37)])
def test_reductions_and_scans(view, shape, width):  # noqa: F811
    x = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
    v = {"plain": x, "transposed": x.T, "reshaped": x.T.reshape(shape)}[view]
    for axis in (0, 1):
        total, running = np.zeros(v.shape[1 - axis], np.int32), np.zeros(v.shape, np.int32)
        combine[(1,)](x, total, running, *shape, view, axis)
        wanted = np.moveaxis(v, axis, 0).copy()
        for i in range(1, len(wanted)):
            wanted[i] += wanted[i - 1] * (wanted[i] | 1)
        np.testing.assert_array_equal(total, wanted[-1])
        np.testing.assert_array_equal(np.moveaxis(running, axis, 0), wanted)
