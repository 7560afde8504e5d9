"""Rings, lookahead, roles, persistence, clusters and stores by TMA."""

import re

import numpy as np
import pytest
from products import launch, names, on_gpus, on_hopper, ops, remarked, run_matmul, small

import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus


@pytest.mark.parametrize("without", ["", "roles", "tma", "roles,tma", "extents", "wgmma", "pipeline"])
@pytest.mark.parametrize("k", [0, 16, 208])
def test_every_path_is_right_with_no_trip_one_or_many(without, k):
    run_matmul(150, 144, k, without=without)


@pytest.mark.parametrize("stages", [1, 2, 5])
def test_lookahead_starts_copies_before_the_loop(stages):
    compiled = run_matmul(64, 64, 208, (64, 64, 32), num_stages=stages, without="roles,tma")
    assert all(f"slots={stages}" in ring for ring in ops(compiled, "ring_alloc"))
    assert names(compiled, "ring_acquire", "ring_wait").count("ring_acquire") == (2 if stages > 1 else 1)
    assert not ops(compiled, "load")


@on_hopper
def test_the_producer_does_nothing_but_load():
    producer, consumers = run_matmul(128, 128, 128).asm["ttgir"].split("\n  } else {\n")
    assert "box_load" in producer and "mma" not in producer
    assert "mma" in consumers and "load" not in consumers


@on_hopper
def test_a_product_that_only_accumulates_is_awaited_in_the_next_trip():
    compiled = run_matmul(128, 128, 128)
    assert names(compiled, "mma", "mma_wait", "ring_release") == ["mma", *["mma_wait", "ring_release"] * 2]
    assert ["pending=1" in wait for wait in ops(compiled, "mma_wait")] == [True, False]


@on_hopper
@pytest.mark.parametrize(("m", "pairs"), [(512, True), (384, False)])
def test_blocks_pair_up_if_the_programs_do(m, pairs):
    assert "multicast" not in run_matmul(m, 384, 192).asm["ptx"]
    compiled = run_matmul(m, 384, 192, num_ctas=2)
    assert ops(compiled, "block_id")
    assert ("multicast" in compiled.asm["ptx"]) == pairs


@on_hopper
@pytest.mark.parametrize(("n", "by_tma"), [(136, True), (131, False)])
def test_tma_stores_only_rows_that_end_at_a_multiple_of_16_bytes(n, by_tma):
    assert bool(ops(run_matmul(70, n, 64), "box_store")) == by_tma


def ragged(a, b, c, starts, lengths):
    start, length = tl.load(starts + tl.program_id(0)), tl.load(lengths + tl.program_id(0))
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for first in range(0, 192, 64):
        rows = first + i[:, None]
        x = tl.load(a + (start + rows) * 64 + i[None, :], rows < length, other=0)
        total = tl.dot(x, tl.load(b + i[:, None] * 64 + i[None, :]), total)
    tl.store(c + tl.program_id(0) * 4096 + i[:, None] * 64 + i[None, :], total)


@on_hopper
def test_boxes_that_are_masked_off_may_lie_anywhere():
    starts, lengths = np.array([0, 100, 1 << 40, -(1 << 33), 299]), np.array([192, 70, 0, -5, 1], np.int32)
    a, b, c = small(300, 64), small(64, 64), dev(np.zeros((5, 64, 64), np.float32))
    compiled = launch(ragged, (5,), dev(a), dev(b), c, dev(starts), dev(lengths))
    for got, start, length in zip(host(c), starts, lengths.clip(0), strict=True):
        rows = np.zeros((192, 64), np.float32)
        rows[:length] = a[start : start + length]
        np.testing.assert_array_equal(got, rows.reshape(3, 64, 64).sum(0) @ b)
    assert len(ops(compiled, "box_load")) == 2


def triangular(a, c):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(tl.program_id(0)):
        x = tl.load(a + step * 4096 + at)
        total = tl.dot(x, x, total)
    tl.store(c + tl.program_id(0) * 4096 + at, total)


@on_hopper
def test_programs_of_different_lengths_are_left_to_the_hardware():
    a, c = small(4, 64, 64), dev(np.ones((5, 64, 64), np.float32))
    compiled = launch(triangular, (5,), dev(a), c)
    np.testing.assert_array_equal(host(c), [(a[:n].astype(float) @ a[:n]).sum(0) for n in range(5)])
    assert ops(compiled, "roles") and not ops(compiled, "block_id")


def squares_in_place(a, count):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    for step in range(count):
        x = tl.load(a + step * 4096 + at)
        tl.store(a + (step + 1) * 4096 + at, tl.dot(x, x) % 3)


def test_a_load_does_not_run_ahead_of_the_store_that_it_reads():
    expected = np.abs(small(4, 64, 64))
    a = dev(expected)
    compiled = launch(squares_in_place, (1,), a, 3)
    for step in range(3):
        expected[step + 1] = expected[step].astype(float) @ expected[step] % 3
    np.testing.assert_array_equal(host(a), expected)
    assert remarked(compiled, "may write what it reads")


def chases_its_results(a, c, count):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    place = 0
    for _ in range(count):
        x = tl.load(a + place * 4096 + at)
        total = tl.dot(x, x, total)
        place = tl.max(total).to(tl.int32) % 3
    tl.store(c + at, total)


def test_addresses_that_need_earlier_products_stay_with_them():
    a, c = small(3, 64, 64), dev(np.zeros((64, 64), np.float32))
    compiled = launch(chases_its_results, (1,), dev(a), c, 5)
    total, place = np.zeros((64, 64)), 0
    for _ in range(5):
        total += a[place].astype(float) @ a[place]
        place = int(total.max()) % 3
    np.testing.assert_array_equal(host(c), total)
    assert not ops(compiled, "roles")


def split_sum(a, c, n, SEM: tl.constexpr):
    i = tl.arange(0, 64)
    at = i[:, None] * 64 + i[None, :]
    for step in range(2):
        x = tl.load(a + (2 * tl.program_id(0) + step) * 4096 + at)
        tl.atomic_add(c + at, tl.dot(x, x).to(c.dtype.element_ty), (i[:, None] < n) & (i[None, :] < n), sem=SEM)


@on_hopper
@pytest.mark.parametrize(("dtype", "sem", "n"), [("f4", "relaxed", 64), ("f2", "acq_rel", 48), ("f4", "relaxed", 37)])
def test_sums_whose_results_are_unused_go_by_tma(dtype, sem, n):
    a, c = small(8, 64, 64), dev(np.ones((64, 64), dtype))
    compiled = launch(split_sum, (4,), dev(a), c, n, sem)
    expected = np.ones((64, 64))
    expected[:n, :n] += (a.astype(float) @ a).sum(0)[:n, :n]
    np.testing.assert_array_equal(host(c), expected)
    assert ("cp.reduce.async.bulk" in compiled.asm["ptx"]) == (n != 37)


@on_hopper
@pytest.mark.parametrize(("without", "fenced"), [("", False), ("wgmma", True), ("wgmma,tma", False)])
def test_loads_from_a_slot_end_before_tma_may_refill_it(without, fenced):
    releases = ops(run_matmul(64, 64, 256, (64, 64, 32), without=without), "ring_release")
    assert {"fence=1" in release for release in releases} == {fenced}


def strided_squares(a, c, stride, count):
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for step in range(count):
        x = tl.load(a + (step * 64 + i[:, None]) * stride + i[None, :])
        total = tl.dot(x, x, total)
    tl.store(c + tl.program_id(0) * 4096 + i[:, None] * 64 + i[None, :], total)


@on_hopper
@pytest.mark.parametrize(("stride", "pairs"), [(72, True), (80, False)])
def test_blocks_pair_up_where_rows_start_inside_a_sector(stride, pairs):
    a, c = small(3, 64, stride), dev(np.zeros((2, 64, 64), np.float32))
    compiled = launch(strided_squares, (2,), dev(a), c, stride, 3)
    np.testing.assert_array_equal(host(c), [(a[..., :64].astype(float) @ a[..., :64]).sum(0)] * 2)
    assert ("multicast" in compiled.asm["ptx"]) == pairs


def updated(x, weights, table, k, FROM_TABLE: tl.constexpr):
    """Reads its weights through a loaded pointer, or else writes over them in the end."""
    i = tl.arange(0, 64)
    source = tl.load(table).to(tl.pointer_type(tl.float16)) if FROM_TABLE else weights
    source = tl.multiple_of(source, 16)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        rows = tl.load(x + i[:, None] * 256 + start + i[None, :])
        total = tl.dot(rows, tl.load(source + (start + i[:, None]) * 64 + i[None, :]), total)
    tl.store(weights + i[:, None] * 64 + i[None, :], total)


@pytest.mark.parametrize("from_table", [False, True])
def test_an_operand_that_is_written_after_the_loop_is_still_copied_ahead(from_table):
    x, before = small(64, 256), small(256, 64)
    weights = dev(before)
    address = weights.ctypes.data if isinstance(weights, np.ndarray) else weights.data_ptr()
    compiled = launch(updated, (1,), dev(x), weights, dev(np.array([address])), 256, from_table)
    np.testing.assert_array_equal(host(weights)[:64], x.astype(np.float32) @ before)
    assert not any("[" in line for line in re.findall(r"%\d+: (\S+).* = load", compiled.asm["ttgir"]))
    assert all("slots=3" in ring for ring in ops(compiled, "ring_alloc"))


def products_in_a_row(a, b, out, trips, K: tl.constexpr, COUNT: tl.constexpr, REPEATS: tl.constexpr):
    i, depth = tl.arange(0, 64), tl.arange(0, K)
    square = i[:, None] * 64 + i[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for trip in range(trips):
        total = tl.dot(tl.load(a + trip * 4096 + square), tl.load(b + trip * 4096 + square), total)
    for repeat in tl.range(REPEATS, num_stages=1):
        for at in tl.static_range(COUNT):
            x = tl.load(a + (repeat + at) * 4096 + i[:, None] * 64 + depth[None, :])
            total = tl.dot(x, tl.load(b + (repeat + at) * 4096 + depth[:, None] * 64 + i[None, :]), total)
    tl.store(out + square, total)


@pytest.mark.parametrize("depth, count, repeats", [(32, 3, 1), (64, 5, 1), (32, 2, 3), (64, 3, 3)])
def test_running_products_hold_no_slot_that_the_next_load_needs(depth, count, repeats):
    a, b, out = small(6, 64, 64), small(6, 64, 64, seed=1), dev(np.zeros((64, 64), np.float32))
    launch(products_in_a_row, (1,), dev(a), dev(b), out, 3, depth, count, repeats)
    short = a[:, :, :depth].astype(np.float32) @ b[:, :depth]
    expected = (a[:3].astype(np.float32) @ b[:3]).sum(0) + sum(short[at : at + count].sum(0) for at in range(repeats))
    np.testing.assert_array_equal(host(out), expected)


def plain_grid(a, b, c, BLOCK: tl.constexpr, BATCHED: tl.constexpr):
    at, depth = tl.arange(0, BLOCK), tl.arange(0, 32)
    rows, columns = tl.program_id(0) * BLOCK + at[:, None], tl.program_id(1) * BLOCK + at[None, :]
    height, width = tl.num_programs(0) * BLOCK, tl.num_programs(1) * BLOCK
    a += tl.program_id(1 if BATCHED else 2) * height * 64
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, 64, 32):
        x = tl.load(a + rows * 64 + start + depth[None, :])
        total = tl.dot(x, tl.load(b + (start + depth[:, None]) * width + columns), total)
    tl.store(c + (tl.program_id(2) * height + rows) * width + columns, total)


@on_hopper
@pytest.mark.parametrize(
    ("grid", "without", "bands"),
    [
        ((48, 2, 1), "", True),
        ((4, 9, 1), "", False),
        ((2, 8, 1), "thrift", True),
        ((3, 11, 2), "thrift", True),
        ((1, 17, 1), "thrift,strips", True),
    ],
)
def test_programs_that_share_tiles_run_in_bands(grid, without, bands):
    a, b = small(grid[2], grid[0] * 64, 64), small(64, grid[1] * 64)
    c = dev(np.zeros((grid[2], grid[0] * 64, grid[1] * 64), np.float32))
    assert remarked(launch(plain_grid, grid, dev(a), dev(b), c, 64, False, without=without), "bands") == bands
    np.testing.assert_array_equal(host(c), a.astype(np.float32) @ b.astype(np.float32))


@on_hopper
def test_rows_of_the_grid_that_share_nothing_keep_their_order():
    a, b, c = small(2 * 48 * 64, 64), small(64, 128), small(48 * 64, 128)
    compiled = launch(plain_grid, (48, 2), dev(a), dev(b), dev(c), 64, True)
    assert remarked(compiled, "persistent")
    assert not remarked(compiled, "bands")


@on_hopper
@pytest.mark.parametrize(("stages", "slots"), [(3, 3), (4, 3), (6, 6)])
def test_a_stage_is_given_up_for_a_second_block(stages, slots):
    compiled = run_matmul(128, 128, 256, (64, 64, 128), num_stages=stages, without="wgmma")
    assert re.findall(r"slots=(\d+)", ops(compiled, "ring_alloc")[0]) == [str(slots)]
