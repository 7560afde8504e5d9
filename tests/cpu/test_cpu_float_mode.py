"""A process that flushes subnormal values, or rounds another way, gets the same results."""

import ctypes
import ctypes.util
import platform
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from on_cpu import native  # noqa: F401

import tilepy
import tilepy.language as tl

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's control word")
FLUSH, ROUND_UP = 0x8040, 0x4000
CONTROL_WORD = 7  # of glibc's fenv_t


@contextmanager
def float_mode(bits):
    libm, before = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    changed = type(before)(*before)
    changed[CONTROL_WORD] |= bits
    libm.fesetenv(changed)
    try:
        yield
        libm.fegetenv(changed)
        assert changed[CONTROL_WORD] & bits == bits
    finally:
        libm.fesetenv(before)


@pytest.mark.parametrize("simulated", ["0", "sm_90", "gfx942"])
@pytest.mark.parametrize("bits", [FLUSH, ROUND_UP])
def test_the_mode_of_the_launching_thread_changes_nothing(bits, simulated, monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", simulated)

    @tilepy.jit
    def kernel(codes, x, out):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.load(codes + i).to(tl.float32))
        tl.store(out + 256 + i, tl.load(x + i) * 0.3)
        tl.store(out + 512 + i, tl.full((256,), 1e-30, tl.float32) * 1e-10)

    codes = (np.arange(256, dtype=np.uint8) % 128).view(ml_dtypes.float8_e4m3fnuz)
    x, out = np.geomspace(1e-44, 1, 256).astype(np.float32), np.zeros((3, 256), np.float32)
    with float_mode(bits):
        kernel[(1,)](codes, x, out)
    assert_array_equal(out[0], codes.astype(np.float32))
    assert_array_equal(out[1], x * np.float32(0.3))
    assert_array_equal(out[2], np.float32(1e-30) * np.float32(1e-10))
