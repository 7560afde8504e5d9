"""Kernels that order themselves after the previous one with `gdc_wait`."""

import numpy as np
import pytest
from products import launch, names, on_gpus, on_hopper, ops, small

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus


def chained(x, weights, out, k, WAIT: tl.constexpr, EARLY: tl.constexpr):
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    if EARLY:
        tl.extra.cuda.gdc_launch_dependents()
    if WAIT == "before":
        tl.extra.cuda.gdc_wait()
    for start in range(0, k, 64):
        w = tl.load(weights + (start + i[:, None]) * 64 + i[None, :])
        if WAIT == "each trip" or (WAIT == "first trip" and start == 0):
            tl.extra.cuda.gdc_wait()
        total = tl.dot(tl.load(x + i[:, None] * 256 + start + i[None, :]), w, total)
    tl.extra.cuda.gdc_wait()
    tl.store(out + tl.program_id(0) * 4096 + i[:, None] * 64 + i[None, :], total)


def run_chained(wait, early=False, **options):
    x, weights, out = small(64, 256), small(256, 64), dev(np.zeros((2, 64, 64), np.float32))
    compiled = launch(chained, (2,), dev(x), dev(weights), out, 256, wait, early, **options)
    np.testing.assert_array_equal(host(out), [x.astype(np.float32) @ weights] * 2)
    return compiled


@pytest.mark.parametrize("wait", ["before", "each trip", "first trip"])
def test_copies_run_ahead_but_not_past_the_wait(wait):
    compiled = run_chained(wait, launch_pdl=True, without="roles,tma")
    assert names(compiled, "special", "copy_async", "load") == ["special", *["copy_async"] * 4]


@on_hopper
@pytest.mark.parametrize("wait", ["before", "each trip", "first trip"])
def test_the_producer_waits_too(wait):
    compiled = run_chained(wait, launch_pdl=True)
    order = names(compiled, "special", "box_load", "mma", "box_store")
    assert order == ["special", "box_load", "box_load", "special", "mma", "box_store"]


@on_hopper
def test_a_kernel_that_starts_late_waits_once():
    assert names(run_chained("each trip"), "special", "roles") == ["special", "roles"]


@on_hopper
@pytest.mark.parametrize(("without", "signals"), [("", 0), ("persistent", 1)])
def test_a_block_with_programs_to_come_does_not_start_the_next_kernel(without, signals):
    compiled = run_chained("before", early=True, launch_pdl=True, without=without)
    assert sum("grid_release" in line for line in ops(compiled, "special")) == signals


def weighted(x, weights, out, n, skip):
    i = tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    if skip:
        tl.extra.cuda.gdc_wait()
    for start in range(0, n, 128):
        w = tl.load(weights + start + i)
        tl.extra.cuda.gdc_wait()
        total += w * tl.load(x + start + i)
    tl.extra.cuda.gdc_wait()
    tl.store(out + i, total)


def test_waits_stay_where_an_earlier_one_may_not_have_run():
    x, out = small(3, 128).astype(np.float32), dev(np.zeros(128, np.float32))
    compiled = launch(weighted, (1,), dev(x), dev(x), out, 384, 0, launch_pdl=True)
    np.testing.assert_array_equal(host(out), (x * x).sum(0))
    assert names(compiled, "special", "load", "store") == ["special", "load", "special", "load", "special", "store"]
