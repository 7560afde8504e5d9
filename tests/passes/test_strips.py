"""Tiles that are too large for a block, and that no cluster takes, are looped over in strips."""

import re

import numpy as np
import pytest
from remarks import said

import tilepy
import tilepy.language as tl
from support import ON_AMD, SIMULATED, TARGET, dev, host

pytestmark = pytest.mark.skipif(TARGET == "cpu", reason="is about a pass for GPUs")
WIDE = 1 << 16 + ON_AMD
SMALL = 1024


@pytest.fixture
def any_tile(monkeypatch):
    """Loops over tiles of any size, which are quicker to simulate."""
    monkeypatch.setenv("TILEPY_DISABLE", "clusters,thrift")


def numbers(*shape, bound=99):
    return np.random.default_rng(0).integers(-bound, bound, shape, np.int32)


def zeros(*shape, dtype=np.int32):
    return dev(np.zeros(shape, dtype))


def kept(compiled):
    assert said(compiled, "are looped over")
    return said(compiled, "is kept")


@tilepy.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, BLOCK)
    live = tl.arange(0, BLOCK) < width
    tl.store(out + at, tl.softmax(tl.load(x + at, live, float("-inf")).to(tl.float32)), live)


@pytest.mark.parametrize(("width", "dtype"), [(WIDE, np.float32), (50257, np.float16)])
def test_a_row_is_loaded_again_after_each_reduction(monkeypatch, width, dtype):
    monkeypatch.setenv("TILEPY_DISABLE", "clusters")
    x, out = (numbers(2, width) / 32).astype(dtype), zeros(2, width, dtype=np.float32)
    compiled = softmax[(2,)](dev(x), out, width, WIDE)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(host(out), powers / powers.sum(1, keepdims=True), rtol=1e-4)
    assert not kept(compiled)
    assert said(compiled, "3 loops")


@tilepy.jit
def running_sum(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.cumsum(tl.load(x + at)))


@tilepy.jit
def greatest(x, out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, 8), tl.topk(tl.load(x + tl.arange(0, BLOCK)), 8))


@tilepy.jit
def counted(x, out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, 64), tl.histogram(tl.load(x + tl.arange(0, BLOCK)) & 63, 64))


@tilepy.jit
def picked(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(out + at, tl.gather(tl.load(x + tl.arange(0, BLOCK)), at * 4001 + 3, 0))


@tilepy.jit
def permuted(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    v = tl.load(x + at, at < BLOCK - 900, 7)
    tl.store(out + at, tl.gather(v * 3 + at, v & BLOCK - 1, 0))


def by_own_values(x):
    v = np.where(np.arange(x.size) < x.size - 900, x, 7)
    return (v * 3 + np.arange(x.size))[v % x.size]


@tilepy.jit
def mirrored(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.flip(tl.load(x + at)))


@tilepy.jit
def centred_rows(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK // 256)[:, None] * 256 + tl.arange(0, 256)
    v = tl.load(x + at)
    tl.store(out + at, v - tl.max(v, 1)[:, None])


@tilepy.jit
def centred_both_ways(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK // 256)[:, None] * 256 + tl.arange(0, 256)
    v = tl.load(x + at)
    tl.store(out + at, v - tl.cumsum(tl.sum(v, 1))[:, None] - tl.cumsum(tl.sum(v, 0)))


def both_ways(x):
    v = x.reshape(-1, 256)
    return v - v.sum(1).cumsum()[:, None] - v.sum(0).cumsum()


WHOLE_ROWS = {
    running_sum: np.cumsum,
    greatest: lambda x: np.sort(x)[:-9:-1],
    counted: lambda x: np.bincount(x & 63),
    picked: lambda x: x[np.arange(16) * 4001 + 3],
    permuted: by_own_values,
    mirrored: np.flip,
    centred_rows: lambda x: x.reshape(-1, 256) - x.reshape(-1, 256).max(1, keepdims=True),
    centred_both_ways: both_ways,
}


@pytest.mark.parametrize("kernel", WHOLE_ROWS, ids=lambda kernel: kernel.__name__)
def test_what_no_cluster_takes(kernel):
    x = numbers(WIDE, bound=20000)
    wanted = WHOLE_ROWS[kernel](x).ravel()
    out = zeros(wanted.size)
    compiled = kernel[(1,)](dev(x), out, WIDE)
    np.testing.assert_array_equal(host(out), wanted)
    assert kept(compiled) == (kernel is mirrored)


@pytest.mark.parametrize("kernel", [running_sum, greatest, centred_rows], ids=lambda kernel: kernel.__name__)
@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_the_largest_tiles_do_not_spill(kernel, target):
    array = tilepy.MockTensor(tl.float32)
    compiled = kernel.compile(array, array, 1 << 20, target=target)
    assert not said(compiled, "is kept")
    assert not compiled.n_spills


@tilepy.jit
def ordered(x, out, BLOCK: tl.constexpr, DESCENDING: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.sort(tl.load(x + at), descending=DESCENDING))


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_keeps_its_keys_between_loops(any_tile, descending):
    x, out = numbers(256), zeros(256)
    assert kept(ordered[(1,)](dev(x), out, 256, descending))
    np.testing.assert_array_equal(host(out), np.sort(x)[:: -1 if descending else 1])


@tilepy.jit
def then(a, b, c, d):
    return a * c, b * c + d


@tilepy.jit
def recurrences(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    v = tl.load(x + at)
    _, forward = tl.associative_scan((v | 1, v), 0, then)
    _, backward = tl.associative_scan((v | 1, v), 0, then, reverse=True)
    tl.store(out + at, forward ^ backward)
    tl.store(out + BLOCK, tl.reduce((v | 1, backward), 0, then)[1])


def recur(factors, terms):
    totals = [0]
    for factor, term in zip(factors, terms, strict=True):
        totals.append((totals[-1] * int(factor) + int(term)) % 2**32)
    return np.array(totals[1:], np.uint32).view(np.int32)


def test_regions_that_do_not_commute_in_both_directions(any_tile):
    x, out = numbers(SMALL), zeros(SMALL + 1)
    assert said(recurrences[(1,)](dev(x), out, SMALL), "other direction")
    backward = recur(x[::-1] | 1, x[::-1])[::-1]
    np.testing.assert_array_equal(host(out), [*recur(x | 1, x) ^ backward, recur(x | 1, backward)[-1]])


@tilepy.jit
def centre(x, out, BLOCK: tl.constexpr, HOW: tl.constexpr):
    at = tl.arange(0, BLOCK)
    v = tl.load(x + at)
    if HOW == "cleared":
        tl.store(x + BLOCK - 1, 0)
    elif HOW == "barrier":
        tl.debug_barrier()
    elif HOW == "released":
        tl.atomic_add(out + BLOCK, 0)
    place = x + at if HOW == "in place" else x + at + BLOCK // 2 if HOW == "shifted" else out + at
    tl.store(place, v - tl.max(v))


@pytest.mark.parametrize("how", ["apart", "in place", "shifted", "cleared", "barrier", "released", "aliased"])
def test_a_load_is_kept_where_its_memory_may_change(any_tile, how):
    before = numbers(2 * SMALL)
    x = dev(before)
    out = x if how in ("in place", "shifted", "aliased") else zeros(2 * SMALL)
    assert kept(centre[(1,)](x, out, SMALL, how)) == (how not in ("apart", "in place"))
    np.testing.assert_array_equal(
        host(out)[SMALL // 2 * (how == "shifted") :][:SMALL], before[:SMALL] - before[:SMALL].max()
    )


@tilepy.jit
def add_one(x, places, BLOCK: tl.constexpr):
    at = x + tl.load(places + tl.arange(0, BLOCK))
    tl.store(at, tl.load(at) + 1)


def test_all_strips_load_before_any_stores_to_the_same_address(any_tile):
    x = zeros(7)
    assert kept(add_one[(1,)](x, dev(np.arange(SMALL, dtype=np.int32) % 7), SMALL))
    np.testing.assert_array_equal(host(x), 1)


@tilepy.jit
def accumulate(x, out, steps, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    first = tl.load(x + at)
    older, newer = first, tl.zeros_like(first)
    for step in range(steps):
        if step % 2:
            newer = tl.flip(newer)
        older, newer = tl.flip(newer), older + tl.flip(older) - tl.max(newer) + first
        tl.store(x + at, newer)
    tl.store(out + at, older - newer)


@pytest.mark.parametrize(("block", "steps"), [(SMALL, 0), (SMALL, 3), (WIDE, 2)])
def test_carried_tiles_are_kept(any_tile, block, steps):
    x, out = numbers(block), zeros(block)
    compiled = accumulate[(1,)](dev(x), out, steps, block)
    older, newer = x, np.zeros_like(x)
    for step in range(steps):
        newer = newer[::-1] if step % 2 else newer
        older, newer = newer[::-1], older + older[::-1] - newer.max() + x
    np.testing.assert_array_equal(host(out), older - newer)
    assert said(compiled, "kept in local memory" if block == WIDE else "is kept")


@tilepy.jit
def take_tickets(counters, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tickets = tl.atomic_add(counters + at, 1, sem="relaxed")
    tl.store(out + at, tickets - tl.min(tickets))


def test_an_atomic_happens_once(any_tile):
    before = numbers(SMALL)
    counters, out = dev(before), zeros(SMALL)
    assert said(take_tickets[(1,)](counters, out, SMALL), "only once")
    np.testing.assert_array_equal([host(counters), host(out)], [before + 1, before - before.min()])


@tilepy.jit
def iterate(x, out, BLOCK: tl.constexpr, STEPS: tl.constexpr):
    at = tl.arange(0, BLOCK)
    v = tl.load(x + at)
    for _ in tl.static_range(STEPS):
        v = tl.abs(v - tl.max(v) // 2)
    tl.store(out + at, v)


def test_long_chains_are_not_computed_from_their_start_each_time(any_tile):
    x, out = numbers(SMALL, bound=2**30), zeros(SMALL)
    compiled = iterate[(1,)](dev(x), out, SMALL, 30)
    for _ in range(30):
        x = abs(x - x.max() // 2)
    np.testing.assert_array_equal(host(out), x)
    assert compiled.asm["ttgir"].count(" = abs ") < 30 * 8


@tilepy.jit
def count_greatest(x, y, counts, rest, BLOCK: tl.constexpr, HOW: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(x + at) * 1.2345
    if HOW == "products":
        values = scaled + tl.load(y + at) * 0.777
    elif HOW == "flipped":
        values = scaled + tl.load(y + at)
        scaled = tl.flip(scaled, 0)
    else:
        values = tl.cumsum(scaled)
    count = tl.sum((values == tl.max(values)).to(tl.int32))
    tl.store(rest + at, scaled)
    tl.store(counts + tl.program_id(0), count)


@pytest.mark.parametrize("how", ["products", "flipped", "scan"])
def test_a_tile_has_the_same_bits_in_every_loop(any_tile, how):
    x, y = np.random.default_rng(0).standard_normal((2, 32, SMALL), np.float32)
    counts = zeros(32)
    assert kept(count_greatest[(32,)](dev(x), dev(y), counts, dev(x), SMALL, how))
    np.testing.assert_array_equal(host(counts), 1)


@tilepy.jit
def much_read_product(x, y, counts, rest, BLOCK: tl.constexpr, HOW: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(x + at) * 1.2345
    other = tl.load(y + at)
    if HOW == "reshaped":
        scaled, other = scaled.reshape(BLOCK // 2, 2), other.reshape(BLOCK // 2, 2)
    values = scaled + other
    count = tl.sum((values == tl.max(values)).to(tl.int32))
    limit = count.to(tl.float32)
    for _ in tl.static_range(13):
        limit = tl.max(tl.where(scaled < limit, scaled, -9.0))
    tl.store(rest + tl.program_id(0), limit)
    tl.store(counts + tl.program_id(0), count)


@pytest.mark.parametrize("how", ["plain", "reshaped"])
def test_a_sum_has_the_same_bits_where_its_product_is_made_and_where_it_is_fetched(any_tile, how):
    x, y = np.random.default_rng(0).standard_normal((2, 32, SMALL), np.float32)
    counts = zeros(32)
    assert kept(much_read_product[(32,)](dev(x), dev(y), counts, dev(x), SMALL, how))
    np.testing.assert_array_equal(host(counts), 1)


@tilepy.jit
def printed(x, out, BLOCK: tl.constexpr, SHOWN: tl.constexpr):
    rows = tl.load(x + tl.arange(0, BLOCK)).reshape(SHOWN, BLOCK // SHOWN)
    tl.device_print("top", tl.max(rows, 1))
    tl.store(out + tl.arange(0, BLOCK), rows.reshape(BLOCK))


@pytest.mark.skipif(not SIMULATED, reason="the driver prints when it likes")
@pytest.mark.parametrize("shown", [8, 128])
def test_a_print_shows_positions_in_the_whole_tile(any_tile, capfd, shown):
    out = zeros(128)
    printed[(1,)](dev(np.arange(128, dtype=np.int32)), out, 128, shown)
    lines = re.findall(r"idx \( *(\d+)\) top: (\d+)", capfd.readouterr().out)
    assert sorted((int(at), int(top)) for at, top in lines) == list(
        enumerate(range(128 // shown - 1, 128, 128 // shown))
    )


def test_the_switch(monkeypatch):
    monkeypatch.setenv("TILEPY_DISABLE", "strips")
    array = tilepy.MockTensor(tl.int16)
    assert not said(mirrored.compile(array, array, 2 * WIDE, target="sm_90"), "are looped over")


def test_a_tile_that_cannot_be_looped_is_refused_before_it_is_assembled(monkeypatch):
    monkeypatch.setenv("TILEPY_DISABLE", "strips")
    array = tilepy.MockTensor(tl.int32)
    with pytest.raises(tilepy.OutOfResources, match="registers"):
        running_sum.compile(array, array, 1 << 20, target="sm_90")


@pytest.mark.parametrize("block", [1 << 14, 1 << 17])
def test_the_code_of_a_sort_stays_short(monkeypatch, block):
    monkeypatch.setenv("TILEPY_PTXAS", "none")
    array = tilepy.MockTensor(tl.int32)
    ptx = ordered.compile(array, array, block, False, target="sm_90", num_warps=1).asm["ptx"]
    assert ptx.count("\n") < 15000
