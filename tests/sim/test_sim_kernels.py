"""The simulator's faults, as the author of a kernel sees them."""

import inspect

import numpy as np
import pytest

import tilepy
import tilepy.language as tl


@pytest.fixture(autouse=True)
def simulating(monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", "sm_90")


@tilepy.jit
def fetch(x, i):
    return tl.load(x + i)


@tilepy.jit
def transpose(x, out):
    i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + i, tl.trans(fetch(x, i)))


def place_of(kernel, line):
    return f"{__file__}:{inspect.getsourcelines(kernel.fn)[1] + line}:"


@pytest.mark.parametrize("sizes, kernel, line", [((4032, 4096), fetch, 2), ((4096, 4032), transpose, 3)])
def test_a_fault_shows_the_source_line(sizes, kernel, line):
    with pytest.raises(tilepy.InterpreterError, match="out-of-bounds .* which has 16128 bytes") as caught:
        transpose[(1,)](*(np.zeros(size, np.float32) for size in sizes))
    assert str(caught.value).startswith(place_of(kernel, line))


def test_a_missing_barrier_is_noticed(monkeypatch):
    monkeypatch.setenv("TILEPY_DISABLE", "barriers")

    @tilepy.jit
    def kernel(a, out):
        i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        tl.store(out + i, tl.dot(tl.load(a + i) + 1, tl.load(a + i) + 2, input_precision="ieee"))

    with pytest.raises(tilepy.InterpreterError, match="race in shared memory"):
        kernel[(1,)](np.zeros(4096, np.float32), np.zeros(4096, np.float32))
