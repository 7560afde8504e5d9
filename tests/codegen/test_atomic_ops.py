"""Atomics of every kind, type, ordering and shape."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host

KINDS = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "xchg": lambda old, new: new,
}
CASES = [(kind, dtype) for kind in KINDS for dtype in (np.int32, np.uint32, np.int64, np.uint64)]
CASES += [(kind, dtype) for kind in ("add", "min", "max", "xchg") for dtype in (np.float32, np.float64)]
CASES += [("add", np.float16), ("add", ml_dtypes.bfloat16)]


@tilepy.jit
def update(table, values, old, n, NAME: tl.constexpr, BLOCK: tl.constexpr, SEM: tl.constexpr, SCOPE: tl.constexpr):
    i = tl.arange(0, BLOCK)
    before = getattr(tl, NAME)(table + i, tl.load(values + i), i < n, SEM, SCOPE)
    if old is not None:
        tl.store(old + i, before, i < n)


def check_update(kind, dtype, block, n, used=True, sem=None, scope=None):
    start, values = np.random.default_rng(0).integers(-50, 50, (2, block)).astype(dtype)
    table, old = dev(start), dev(np.zeros_like(start))
    compiled = update[(1,)](table, dev(values), old if used else None, n, f"atomic_{kind}", block, sem, scope)
    assert_array_equal(host(table), np.concatenate([KINDS[kind](start, values)[:n], start[n:]]))
    if used:
        assert_array_equal(host(old)[:n], start[:n])
    return compiled.asm


@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_kinds(kind, dtype):
    check_update(kind, dtype, 256, 201)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize(("block", "n"), [(1, 1), (8, 7), (64, 48), (256, 240), (512, 496), (2048, 2000)])
@pytest.mark.parametrize("used", [False, True])
def test_float_additions_of_every_width(dtype, block, n, used):
    """Small tiles have copies in several threads, of which only one may add."""
    check_update("add", dtype, block, n, used)


@pytest.mark.parametrize("scope", ["cta", "gpu", "sys"])
@pytest.mark.parametrize("sem", ["relaxed", "acquire", "release", "acq_rel"])
def test_orders_and_scopes(sem, scope):
    one, several = (check_update("add", np.int32, block, n, True, sem, scope) for block, n in ((128, 100), (512, 500)))
    assert f"atom.{sem}.{scope}.global.add" in one["ptx"]
    assert several["ptx"].count(f"fence.acq_rel.{scope}") == {"relaxed": 0, "acq_rel": 2}.get(sem, 1)


def test_unused_results_become_vector_reductions():
    arrays = [tilepy.MockTensor(np.float32) for _ in range(2)]
    ptx = update.compile(*arrays, None, 1024, "atomic_add", 1024, "relaxed", None, target="sm_90").asm["ptx"]
    assert ptx.count("red.relaxed.gpu.global.add.v4.f32") == 2
    assert "atom." not in ptx


@pytest.mark.parametrize("dtype", [np.int32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_contended_additions(dtype):
    @tilepy.jit
    def kernel(bins):
        tl.atomic_add(bins + tl.arange(0, 256) % 5, 1)

    bins = dev(np.zeros(5, dtype))
    kernel[(3,)](bins)
    assert_array_equal(host(bins).astype(np.int64), 3 * np.bincount(np.arange(256) % 5))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.float32])
@pytest.mark.parametrize("block", [4, 512])
def test_compare_and_swap(dtype, block):
    @tilepy.jit
    def kernel(table, expected, old, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        guess = tl.load(expected + i)
        tl.store(old + i, tl.atomic_cas(table + i, guess, guess + 10))

    start, expected = np.random.default_rng(0).integers(0, 2, (2, block)).astype(dtype)
    table, old = dev(start), dev(np.zeros_like(start))
    kernel[(1,)](table, dev(expected), old, block)
    assert_array_equal(host(old), start)
    assert_array_equal(host(table), np.where(start == expected, start + 10, start))


def test_a_scalar_atomic_runs_once_and_all_threads_see_its_result():
    @tilepy.jit
    def kernel(counter, out):
        for _ in range(3):
            ticket = tl.atomic_add(counter, 1)
            tl.store(out + ticket * 256 + tl.arange(0, 256), ticket)

    counter, out = dev(np.zeros(1, np.int32)), dev(np.full((15, 256), -1, np.int32))
    kernel[(5,)](counter, out)
    assert host(counter)[0] == 15
    assert_array_equal(host(out), np.arange(15).repeat(256).reshape(15, 256))


def test_spin_lock():
    @tilepy.jit
    def kernel(lock, totals):
        i = tl.arange(0, 512)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(totals + i, tl.load(totals + i) + i)
        tl.atomic_xchg(lock, 0)

    lock, totals = dev(np.zeros(1, np.int32)), dev(np.zeros(512, np.int32))
    kernel[(24,)](lock, totals)
    assert_array_equal(host(totals), 24 * np.arange(512))
    assert host(lock)[0] == 0
