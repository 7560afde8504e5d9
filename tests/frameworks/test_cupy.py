"""CuPy's arrays and streams."""

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import SIMULATED

pytestmark = pytest.mark.skipif(SIMULATED, reason="needs a GPU")
cupy = pytest.importorskip("cupy")


@tilepy.jit
def slow_add(out, x, turns, BLOCK: tl.constexpr):
    for _ in range(turns):
        tl.load(x, volatile=True)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(out + at) + tl.load(x + at))


def test_views_on_the_current_stream():
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.arange(70, dtype=np.float32), cupy.zeros(64, np.float16)
        for turns in (0, 50_000):
            slow_add[2,](out, x[3:], turns, 32)
        np.testing.assert_array_equal(out.get(), 2 * np.arange(3, 67))


def test_tuning_has_the_effect_of_one_launch():
    tuned = tilepy.autotune([tilepy.Config({"BLOCK": n}) for n in (32, 64)], key=[], cache_results=False)(slow_add)
    with cupy.cuda.Stream(non_blocking=True):
        out = cupy.ones(64)
        tuned[lambda given: (64 // given["BLOCK"],)](out, cupy.arange(64), 0)
        np.testing.assert_array_equal(out.get(), np.arange(1, 65))


def test_beside_pytorch_on_another_stream():
    torch = pytest.importorskip("torch")
    x = torch.arange(64.0, device="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        out = cupy.zeros(64)
        for turns in (0, 50_000):
            slow_add[2,](out, x, turns, 32)
        np.testing.assert_array_equal(out.get(), 2 * np.arange(64))


def test_a_device_array_is_shared_through_dlpack():
    array = tilepy.to_device(np.arange(6).reshape(2, 3))
    cupy.from_dlpack(array)[1] *= 2
    np.testing.assert_array_equal(array.numpy(), [[0, 1, 2], [6, 8, 10]])


def test_a_strided_view_overlaps_what_lies_beyond_its_size():
    @tilepy.jit
    def kernel(x, column, out):
        before = tl.load(x)
        tl.store(column + 15 * 16, 1)
        tl.debug_barrier()
        tl.store(out, tl.load(x) - before)

    whole, out = cupy.zeros((16, 16), np.int32), cupy.zeros(1, np.int32)
    kernel[1,](whole[15], whole[:, 0], out)
    assert out.get()[0] == 1
