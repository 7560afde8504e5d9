"""Products too large for a block are done half at a time."""

import numpy as np
import pytest
from remarks import HOPPER, needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = needs_nvidia


def halvings(compiled):
    return 0 if said(compiled, "without strips") else said(compiled, "parts of its products")


def matrix(rows, columns, dtype=np.float16):
    return np.random.default_rng(rows).integers(-3, 4, (rows, columns)).astype(dtype)


@tilepy.jit
def matmul(a, b, c, sums, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, THEN: tl.constexpr = ""):
    if tl.program_id(0) * BM >= M:
        return
    m, n, k = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        x = tl.load(a + m[:, None] * K + start + k, m[:, None] < M, 0)
        total = tl.dot(x, tl.load(b + (start + k[:, None]) * N + n, n < N, 0), total)
    places, live = c + m[:, None] * N + n, (m[:, None] < M) & (n < N)
    if THEN == "add":
        total += tl.load(places, live)
    elif THEN == "count":
        tl.atomic_add(sums, 1, sem="relaxed")
    elif THEN == "rows":
        tl.store(sums + m, tl.sum(total, 1), m < M)
    elif THEN == "columns":
        tl.store(sums + n, tl.sum(total, 0), n < N)
    elif THEN == "all":
        tl.store(sums, tl.sum(total))
    tl.store(places, total, live)


def multiply(tile, then="", rows=None, **options):
    rows, columns, depth = rows or tile[0] - 40, tile[1] - 16, 2 * tile[2]
    a, b = matrix(rows, depth), matrix(depth, columns)
    c, sums = dev(np.ones((rows, columns), np.float32)), dev(np.zeros(max(rows, columns), np.float32))
    grid = (-(-rows // tile[0]) + 1,)
    compiled = matmul[grid](dev(a), dev(b), c, sums, rows, columns, depth, *tile, then, **options)
    product = a.astype(np.float32) @ b
    np.testing.assert_array_equal(host(c), product + (then == "add"))
    wanted = {"count": [1], "rows": product.sum(1), "columns": product.sum(0), "all": [product.sum()]}.get(then, [])
    np.testing.assert_array_equal(host(sums)[: len(wanted)], wanted)
    return compiled


@pytest.mark.parametrize(
    ("tile", "ctas", "times"),
    [
        ((256, 256, 32), 2, 1),
        ((256, 256, 32), 1, 1),
        ((128, 512, 32), 2, 1),
        ((512, 256, 16), 4, 2),
        ((512, 256, 16), 1, 2),
        ((128, 256, 32), 2, 0),
    ],
)
def test_a_large_accumulator(tile, ctas, times):
    assert halvings(multiply(tile, rows=tile[0] + 72, num_ctas=ctas, num_warps=8)) == times


@pytest.mark.skipif(not HOPPER, reason="the sizes are Hopper's")
def test_it_does_not_spill():
    half, full = tilepy.MockTensor(tl.float16), tilepy.MockTensor(tl.float32)
    compiled = matmul.compile(half, half, half, full, 4096, 256, 4096, 256, 256, 64, target="sm_90", num_ctas=2)
    assert said(compiled, "load: TMA") == 2
    assert not compiled.n_spills


@pytest.mark.skipif(not HOPPER, reason="the sizes are Hopper's")
def test_operands_too_large_for_shared_memory_need_num_ctas():
    with pytest.raises(tilepy.OutOfResources):
        multiply((128, 128, 512), num_warps=8)
    assert halvings(multiply((128, 128, 512), num_warps=8, num_ctas=2)) == 1


@pytest.mark.parametrize(
    ("then", "ctas", "times"),
    [("add", 2, 1), ("add", 1, 0), ("count", 1, 1), ("rows", 1, 1), ("columns", 1, 1), ("all", 2, 0)],
)
def test_epilogues(monkeypatch, then, ctas, times):
    monkeypatch.setenv("TILEPY_DISABLE", "clusters,thrift")
    assert halvings(multiply((128, 64, 32), then, num_ctas=ctas)) == times


@tilepy.jit
def marked(a, c):
    i = tl.arange(0, 128)
    square = i[:, None] * 128 + i
    tl.atomic_xchg(c + square, tl.dot(tl.load(a + square), tl.load(a + square)), sem="relaxed")
    tl.atomic_xchg(c + 128 * 128 - 1, 0.5, sem="relaxed")


def test_exchanges_keep_their_order(monkeypatch):
    monkeypatch.setenv("TILEPY_DISABLE", "clusters,thrift")
    c = dev(np.zeros((128, 128), np.float32))
    marked[(1,)](dev(matrix(128, 128)), c)
    assert host(c)[-1, -1] == 0.5


def test_an_output_that_is_an_operand_stays_whole(monkeypatch):
    monkeypatch.setenv("TILEPY_DISABLE", "clusters,thrift")
    a, before = matrix(64, 64, np.float32), matrix(64, 64, np.float32).T
    b = dev(before)
    compiled = matmul[(1,)](dev(a), b, b, b, 64, 64, 64, 64, 64, 64, num_ctas=2)
    np.testing.assert_array_equal(host(b), a @ before)
    assert not halvings(compiled)
