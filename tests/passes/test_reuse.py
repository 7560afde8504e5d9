"""A tile that the source loads twice stays in registers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import launch, on_gpus, ops
from remarks import said

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus


def centred(x, tops, out, first, n, BLOCK: tl.constexpr):
    top, total = tl.full((BLOCK,), -99, tl.int32), 0
    for start in range(first, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        top = tl.maximum(top, tl.load(x + at, at < n, other=-99, eviction_policy="evict_last"))
    for start in range(first, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x + at, at < n, other=0))
    tl.store(tops, tl.max(top))
    for start in range(first, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n, eviction_policy="evict_first") - total, at < n)


@pytest.mark.parametrize(
    ("first", "n", "loads"), [(0, 256, 1), (0, 200, 1), (0, 257, 3), (0, 0, 3), (48, 304, 1), (48, 305, 3), (48, 32, 3)]
)
def test_passes_over_a_row_that_one_tile_covers(first, n, loads):
    x = np.random.default_rng(0).integers(-20, -1, 400, np.int32)
    top, out, want = dev(np.zeros(1, np.int32)), dev(np.zeros(400, np.int32)), np.zeros(400, np.int32)
    compiled = launch(centred, (1,), dev(x), top, out, first, n, 256, without="batches,pipeline")
    want[first:n] = x[first:n] - x[first:n].sum()
    assert_array_equal(host(out), want)
    assert host(top) == x[first:n].max(initial=-99)
    assert len(ops(compiled, "load")) == loads


def around_a_store(x, y, out, CACHE: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(y + at, tl.load(x + at) + 1)
    tl.store(out + at, tl.load(x + at, cache_modifier=CACHE))


@pytest.mark.parametrize(("same", "cache", "loads"), [(False, "", 1), (True, "", 2), (False, ".cg", 2)])
def test_a_second_load_sees_a_store_through_another_argument(same, cache, loads):
    x, y, out = (dev(np.arange(128, dtype=np.int32)) for _ in range(3))
    compiled = launch(around_a_store, (1,), x, x if same else y, out, cache)
    assert_array_equal(host(out), np.arange(128) + same)
    assert len(ops(compiled, "load")) == loads


def three_rows(x, y, z, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    total = tl.sum(tl.load(x + at)) + tl.sum(tl.load(y + at)) + tl.sum(tl.load(z + at))
    tl.store(out + BLOCK, total)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at) + tl.load(z + at))


def test_tiles_that_would_crowd_the_registers_are_loaded_again():
    x, out = np.arange(8192, dtype=np.int32) % 7, dev(np.zeros(8193, np.int32))
    compiled = launch(three_rows, (1,), dev(x), dev(x), dev(x), out, 8192)
    assert_array_equal(host(out), [*3 * x, 3 * x.sum()])
    assert said(compiled, "without reuse")


def written_and_read_back(x, out, N: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.int32)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        twice = 2 * tl.load(x + at, at < N, other=0)
        tl.store(out + at, twice, at < N)
        total += twice
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(out + at, at < N) - tl.sum(total), at < N)


@pytest.mark.parametrize(("n", "loops"), [(512, 0), (700, 0), (4096, 2)])
def test_a_few_constant_trips_keep_what_they_stored(n, loops):
    x, out = np.arange(n, dtype=np.int32) % 11, dev(np.zeros(n, np.int32))
    compiled = launch(written_and_read_back, (1,), dev(x), out, n, 256, without="batches")
    assert_array_equal(host(out), 2 * x - 2 * x.sum())
    assert len(ops(compiled, "for")) == loops
    assert len(ops(compiled, "load")) == (loops or -(-n // 256))


def read_back(x, out, n, SHARE: tl.constexpr, THEN: tl.constexpr):
    at = tl.arange(0, 128)
    place = x + at // SHARE
    tl.store(place, at // SHARE + 1, at < n)
    if THEN is not None:
        tl.debug_barrier()
        tl.store(x + THEN + at, -1)
    tl.debug_barrier()
    tl.store(out + at, tl.load(place, at < n, other=-7))


@pytest.mark.parametrize(("share", "then", "loads"), [(1, None, 0), (1, 128, 0), (1, 64, 1), (2, None, 1)])
def test_a_load_takes_the_tile_that_was_stored_there(share, then, loads):
    x, out, at = dev(np.zeros(256, np.int32)), dev(np.zeros(128, np.int32)), np.arange(128)
    compiled = launch(read_back, (1,), x, out, 100, share, then)
    assert_array_equal(host(out), np.where(at < 100, np.where(at < (then or 128), at // share + 1, -1), -7))
    assert len(ops(compiled, "load")) == loads


def between_stores(x, y, out, STEPS: tl.constexpr, SPOILED: tl.constexpr):
    at = tl.arange(0, 128)
    for step in tl.static_range(STEPS):
        tl.store(out + step * 128 + at, tl.load(x + at))
        if step == SPOILED:
            tl.debug_barrier()
            tl.store(y + 127 - at, at)
        tl.debug_barrier()


@pytest.mark.parametrize("same", [False, True])
def test_one_store_among_many_reloads(same):
    x, y, out = dev(np.arange(128, dtype=np.int32)), dev(np.zeros(128, np.int32)), dev(np.zeros((300, 128), np.int32))
    compiled = launch(between_stores, (1,), x, x if same else y, out, 300, 200)
    want = np.tile(np.arange(128), (300, 1))
    if same:
        want[201:] = want[201:, ::-1]
    assert_array_equal(host(out), want)
    assert len(ops(compiled, "load")) == (300 if same else 1)
