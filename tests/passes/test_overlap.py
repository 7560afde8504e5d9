"""Products that run beside arithmetic, turns, and the choice of warps and resident blocks."""

import pytest
from products import names, on_hopper, ops, remarked, run_attend, run_matmul

pytestmark = on_hopper


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_the_last_product_moves_into_the_next_trip(trips):
    compiled = run_attend(64 * trips, programs=4, num_warps=8)
    first, steady, last = ["mma", "mma_wait"], ["mma", "mma", "mma_wait", "mma_wait"], ["mma", "mma_wait"]
    assert names(compiled, "mma", "mma_wait") == first + steady + last


def test_without_overlap_each_product_is_awaited_at_once():
    compiled = run_attend(192, num_warps=8, without="overlap")
    assert names(compiled, "mma", "mma_wait") == ["mma", "mma_wait"] * 2


def test_a_turn_covers_the_start_of_both_products():
    order = names(run_attend(192, num_warps=8), "mma", "turn")
    assert order == ["turn", "mma", "turn", "mma", "mma", "turn", "mma"]
    assert not ops(run_attend(192, num_warps=8, without="turns"), "turn")
    assert not ops(run_matmul(128, 128, 128, num_warps=8), "turn")


def test_the_weights_reach_the_second_product_in_registers():
    assert not ops(run_attend(128, num_warps=8), "convert", "shared_store")


def test_a_loop_bound_by_arithmetic_gets_more_resident_warps_and_no_skew():
    compiled = run_attend(128, d=32, tile=(64, 64))
    assert len(ops(compiled, "mma")) == 2
    assert "blocks=4" in ops(compiled, "roles")[0]


def test_the_producer_yields_to_a_second_block():
    compiled = run_attend(256, d=32, tile=(128, 128), num_warps=8)
    assert remarked(compiled, "a second resident block") and not ops(compiled, "roles")


@pytest.mark.parametrize("without", ["", "persistent"])
def test_products_alone_keep_their_producer_only_in_a_persistent_kernel(without):
    compiled = run_matmul(256, 256, 96, (128, 128, 32), num_warps=8, without=without)
    assert bool(ops(compiled, "roles")) != bool(without)


def test_temporaries_spill_before_a_second_block_is_given_up():
    small_heads = run_attend(256, d=128, tile=(128, 128), num_warps=4, without="roles", num_stages=1)
    large_heads = run_attend(256, d=256, tile=(128, 32), num_warps=4, without="roles", num_stages=1)
    assert not remarked(small_heads, "8 warps") and remarked(large_heads, "8 warps")


@pytest.mark.parametrize(("columns", "registers"), [(256, 160), (128, 96), (64, 80)])
def test_a_limit_on_registers_rises_to_what_one_product_needs(columns, registers):
    compiled = run_matmul(64, 256, 64, (64, columns, 32), num_warps=4, maxnreg=80)
    assert f".maxnreg {registers}" in compiled.asm["ptx"]


@pytest.mark.parametrize(("without", "warps"), [("", 8), ("widen", 4)])
def test_tiles_that_would_spill_get_more_warps(without, warps):
    compiled = run_matmul(128, 256, 64, (128, 256, 64), num_warps=4, without=without)
    assert compiled.metadata.num_warps == warps or remarked(compiled, f"{warps} warps")
    assert remarked(compiled, "would not fit in registers") == (warps == 8)
