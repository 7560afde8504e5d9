"""Tensor-core operands, conversions, allocation and barriers."""

import numpy as np
import pytest
from products import launch, names, on_gpus, ops, run_attend, run_matmul, small

import tilepy
import tilepy.language as tl
from support import SIMULATED, dev, host

pytestmark = on_gpus


def transposed_product(a, b, c):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at).T, tl.load(b + at).T))


@pytest.mark.parametrize("without", ["", "wgmma"])
def test_transposed_operands_are_read_through_their_buffers(without):
    a, b, c = small(64, 64), small(64, 64, seed=1), dev(np.zeros((64, 64), np.float32))
    compiled = launch(transposed_product, (1,), dev(a), dev(b), c, without=without)
    np.testing.assert_array_equal(host(c), a.T.astype(float) @ b.T)
    assert compiled.asm["ttgir"].count("shared f16[64,64] = trans") == 2
    assert not ops(compiled, "convert")


def test_mma_sync_takes_an_accumulator_as_the_next_operand():
    compiled = run_attend(128, d=64, tile=(64, 64), without="wgmma")
    assert "mma.sync" in compiled.asm["ptx"] and "wgmma" not in compiled.asm["ptx"]
    assert not ops(compiled, "convert", "shared_store")


def scale_rows(x, factors, out):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tile = tl.load(x + at) * tl.load(factors + tl.arange(0, 64))[:, None]
    tl.store(out + at, tile - tl.max(tile, 1)[:, None])


def test_one_layout_serves_loads_broadcasts_and_reductions():
    x, factors, out = small(64, 64), small(64), dev(np.zeros((64, 64), np.float16))
    compiled = launch(scale_rows, (1,), dev(x), dev(factors), out)
    scaled = x * factors[:, None]
    np.testing.assert_array_equal(host(out), scaled - scaled.max(1, keepdims=True))
    assert compiled.metadata.shared == 0


def transpose_each(x, out, count, COPIES: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    for step in range(count):
        for copy in tl.static_range(COPIES):
            place = (step * COPIES + copy) * 4096 + at
            tl.store(out + place, tl.load(x + place).T)


def run_transposes(count, copies, **options):
    x = small(count * copies, 64, 64)
    out = dev(np.zeros_like(x))
    compiled = launch(transpose_each, (1,), dev(x), out, count, copies, **options)
    np.testing.assert_array_equal(host(out), x.transpose(0, 2, 1))
    return compiled


def test_scratch_that_is_not_live_together_shares_its_bytes():
    one, three = run_transposes(3, 1), run_transposes(2, 3)
    assert 0 < one.metadata.shared == three.metadata.shared
    assert names(three, "convert", "barrier").count("convert") == 3


def test_stages_yield_to_the_size_of_shared_memory():
    compiled = run_matmul(128, 256, 256, (128, 256, 64), num_warps=8, num_stages=9)
    assert 2 * 49152 <= compiled.metadata.shared <= 232448


def test_operands_that_cannot_fit_are_refused_and_the_next_kernel_runs():
    with pytest.raises(tilepy.OutOfResources, match="shared memory"):
        run_matmul(128, 128, 256, (128, 128, 1024), num_warps=8)
    run_matmul(64, 64, 64, (64, 64, 32))


def through_memory(x, out):
    i = tl.arange(0, 512)
    tl.store(x + i, i)
    tl.store(out + i, tl.load(x + 511 - i))


def test_a_program_reads_what_it_stored():
    out = dev(np.zeros(512, np.int32))
    compiled = launch(through_memory, (1,), dev(np.zeros(512, np.int32)), out)
    np.testing.assert_array_equal(host(out), np.arange(512)[::-1])
    assert names(compiled, "store", "barrier", "load") == ["store", "barrier", "load", "store"]


@pytest.mark.skipif(not SIMULATED, reason="only the simulator is sure to notice")
@pytest.mark.parametrize(
    "run",
    [
        lambda: run_transposes(3, 1, without="barriers"),
        lambda: run_matmul(64, 64, 128, (64, 64, 32), without="barriers,pipeline"),
    ],
)
def test_the_simulator_notices_when_the_barriers_are_left_out(run):
    with pytest.raises(Exception, match=r"\brace\b"):
        run()


@pytest.mark.parametrize("without", ["", "dependent"])
def test_a_dependent_kernel_waits_before_anything_else(without):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEPY_DISABLE", without)
        compiled = tilepy.jit(through_memory).compile(tl.int32, tl.int32, target="sm_90")
    assert names(compiled, "special", "store", "load")[0] == ("store" if without else "special")
