"""A function of elements with a loop may end only for the program's own values, so it must be given no others."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host


@tilepy.jit
def odd_part(x):
    while x % 2 == 0:
        x //= 2
    return x


@tilepy.jit
def greater_odd_part(x, y):
    return tl.maximum(odd_part(x), odd_part(y))


def numbers(*shape):
    x = np.random.default_rng(0).integers(1, 1000, shape, np.int32)
    return x, x // (x & -x)


@pytest.mark.parametrize("trips", [0, 2])
def test_a_loop_that_does_not_run(trips):
    @tilepy.jit
    def kernel(x, out, trips):
        i = tl.arange(0, 64)
        for trip in range(trips):
            tl.store(out + trip * 64 + i, tl.map_elementwise(odd_part, tl.load(x + i)))

    (x, odd), out = numbers(64), dev(np.zeros((2, 64), np.int32))
    kernel[(1,)](dev(x), out, trips)
    assert_array_equal(host(out), [odd * (trips > 0)] * 2)


@tilepy.jit
def odd_parts(x, y):
    return odd_part(x), odd_part(y)


@pytest.mark.parametrize(
    ("how", "rows", "columns"),
    [("pairs", 3, 6), *((how, *shape) for how in ("map", "scan", "reduce") for shape in ((3, 5), (3, 8), (129, 130)))],
)
def test_sizes_that_are_padded(how, rows, columns):
    @tilepy.jit
    def kernel(x, out, HOW: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
        at = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
        if HOW == "map":
            tl.store(out + at, tl.map_elementwise(odd_part, tl.load(x + at)))
        elif HOW == "pairs":
            tl.store(out + at, tl.map_elementwise(odd_parts, tl.load(x + at), pack=2)[0])
        elif HOW == "scan":
            tl.store(out + at, tl.associative_scan(tl.load(x + at), 1, greater_odd_part))
        else:
            tl.store(out + at, tl.reduce(tl.load(x + at), 1, greater_odd_part, keep_dims=True))

    (x, odd), out = numbers(rows, columns), dev(np.zeros((rows, columns), np.int32))
    x[:, 0] = odd[:, 0]
    kernel[(1,)](dev(x), out, how, rows, columns)
    wanted = {"scan": np.maximum.accumulate(odd, 1), "reduce": odd.max(1, keepdims=True).repeat(columns, 1)}
    assert_array_equal(host(out), wanted.get(how, odd))


def test_a_tile_that_is_looped_over(monkeypatch):
    @tilepy.jit
    def kernel(x, out):
        row = tl.load(x + tl.arange(0, 4096))
        tl.store(out, tl.reduce(row, 0, greater_odd_part))
        tl.store(out + 1 + tl.arange(0, 4096), tl.associative_scan(row, 0, greater_odd_part))

    monkeypatch.setenv("TILEPY_DISABLE", "thrift,clusters")
    (x, odd), out = numbers(4096), dev(np.zeros(4097, np.int32))
    x[0] = odd[0]
    kernel[(1,)](dev(x), out)
    assert_array_equal(host(out), [odd.max(), *np.maximum.accumulate(odd)])
