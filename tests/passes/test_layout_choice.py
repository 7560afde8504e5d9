"""Layouts that keep a thread's share of a tile small."""

import re

import numpy as np
import pytest
from products import launch, on_gpus, ops, small
from remarks import needs_nvidia

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = on_gpus


def hadamard(x, out, BITS: tl.constexpr, ROWS: tl.constexpr):
    size: tl.constexpr = ROWS << BITS
    values = tl.load(x + tl.arange(0, size))
    for bit in tl.static_range(BITS):
        low, high = values.reshape(size >> bit + 1, 2, 1 << bit).permute(0, 2, 1).split()
        values = tl.join(low + high, low - high).permute(0, 2, 1).reshape(size)
    tl.store(out + tl.arange(0, size), values)


def halves(x, out, BITS: tl.constexpr, ROWS: tl.constexpr):
    """Only splits: a sum in a fixed order."""
    values = tl.load(x + tl.arange(0, ROWS << BITS))
    for bit in tl.static_range(BITS):
        even, odd = values.reshape(ROWS << BITS - bit - 1, 2).split()
        values = even + odd
    tl.store(out + tl.arange(0, ROWS), values)


def most_registers(compiled):
    layouts = re.findall(r"<(\d+):([ \d_]+)>", compiled.asm["ttgir"])
    return max(1 << int(bits) - len(re.findall(r"\d+", threads)) for bits, threads in layouts)


@pytest.mark.parametrize(("rows", "warps"), [(1, 1), (1, 4), (16, 4), (64, 8)])
def test_chains_of_splits_and_joins_do_not_pile_up_copies(rows, warps):
    x = np.random.default_rng(0).integers(-9, 9, (rows, 128)).astype(np.float32)
    signs = 1 - 2 * (np.bitwise_count(np.arange(128)[:, None] & np.arange(128)) & 1).astype(int)
    for kernel, expected in (hadamard, x @ signs), (halves, x.sum(1)):
        out = dev(np.zeros(expected.shape, np.float32))
        compiled = launch(kernel, (1,), dev(x), out, 7, rows, num_warps=warps)
        np.testing.assert_array_equal(host(out), expected)
        assert most_registers(compiled) <= max(2 * x.size // (32 * warps), 8)


def kept(x, out, INDEX: tl.constexpr):
    values = tl.load(x + tl.arange(0, 8192))
    place = tl.cumsum((values > 0).to(tl.int32)) - 1
    tl.store(out + place.to(INDEX), values, values > 0)


@pytest.mark.parametrize("index", [tl.int32, tl.int64])
def test_long_tiles_of_addresses_change_layout_as_their_offsets(index):
    x, out = np.random.default_rng(0).normal(size=8192).astype(np.float32), dev(np.zeros(8192, np.float32))
    compiled = launch(kept, (1,), dev(x), out, index)
    np.testing.assert_array_equal(host(out)[: (x > 0).sum()], x[x > 0])
    converted = re.findall(r"(\w+)\[8192\]<.*> = convert", compiled.asm["ttgir"])
    assert "i32" in converted and not {"ptr", "i64"} & set(converted)


@tilepy.jit
def partner(values, bit: tl.constexpr):
    pairs = values.reshape(128 >> bit, 2, 1 << bit)
    return (tl.sum(pairs, 1, keep_dims=True).broadcast_to(pairs.shape)).reshape(256)


def carried_along(x, ids, out, rounds):
    """Keys and their payloads meet only through sums of pairs."""
    i = tl.arange(0, 256)
    keys, payloads = tl.load(x + i), tl.load(ids + 2 * i)
    for _ in range(rounds):
        for bit in tl.static_range(8):
            sums = partner(keys, bit)
            payloads += tl.where(sums > 0, partner(payloads, bit), 0)
            keys = sums - keys * 3
    tl.store(out + 2 * i, payloads)


def test_tiles_that_meet_through_broadcasts_take_one_layout():
    keys, payloads = np.random.default_rng(0).integers(-9, 9, (2, 256), np.int32)
    out = dev(np.zeros(512, np.int32))
    compiled = launch(carried_along, (1,), dev(keys), dev(payloads.repeat(2)), out, 2)
    for bit in [*range(8)] * 2:
        other = np.arange(256) ^ 1 << bit
        sums = keys + keys[other]
        payloads, keys = payloads + np.where(sums > 0, payloads + payloads[other], 0), sums - keys * 3
    np.testing.assert_array_equal(host(out)[::2], payloads)
    assert not re.search(r"= convert", compiled.asm["ttgir"])


def few_rows(x, packed, scales, out, k):
    m, n, i = tl.arange(0, 16)[:, None], tl.arange(0, 64), tl.arange(0, 128)
    total = tl.zeros((16, 64), tl.float32)
    for start in range(0, k, 128):
        rows = tl.load(x + m * 256 + start + i[None, :]).to(tl.bfloat16)
        weights = tl.load(packed + n[None, :] * 128 + start // 2 + tl.arange(0, 64)[:, None])
        factors = tl.load(scales + n[:, None] * 8 + start // 32 + tl.arange(0, 4)[None, :])
        total = tl.dot_scaled(rows, None, "bf16", weights, factors, "e2m1", total)
    tl.store(out + m * 64 + n[None, :], total)


def test_microscaled_weights_are_unpacked_where_the_tensor_cores_take_them():
    rng = np.random.default_rng(0)
    x, codes = rng.integers(-2, 3, (16, 256)).astype(np.float16), rng.integers(0, 16, (64, 256), np.uint8)
    scales = (np.linspace(4, 236, 64)[:, None] + rng.integers(0, 3, (64, 8))).astype(np.uint8)
    out = dev(np.zeros((16, 64), np.float32))
    compiled = launch(few_rows, (1,), dev(x), dev(codes[:, ::2] | codes[:, 1::2] << 4), dev(scales), out, 256)
    weights = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1)
    np.testing.assert_array_equal(host(out), x @ (weights * 2.0 ** (scales.repeat(32, 1) - 127.0)).T)
    assert not ops(compiled, "shared_store")


def running_total(x, out, CACHE: tl.constexpr):
    at = tl.arange(0, 4096)
    tl.store(out, tl.max(tl.cumsum(tl.load(x + at, cache_modifier=CACHE))))


@needs_nvidia
@pytest.mark.parametrize(("cache", "distance"), [("", 16), (".cg", 4096)])
def test_a_load_that_skips_the_first_cache_takes_whole_sectors(cache, distance):
    x, out = np.random.default_rng(0).integers(-9, 9, 4096).astype(np.float32), dev(np.zeros(1, np.float32))
    compiled = launch(running_total, (1,), dev(x), out, cache, num_warps=8)
    assert host(out) == x.cumsum().max()
    assert min(map(int, re.findall(r"ld\.global.*\+(\d+)\]", compiled.asm["ptx"]))) == distance


def dropped(x, rows, out, seed):
    row, column = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    keep = tl.rand(seed, row * 32 + column) < 0.5
    tl.store(rows + row * 32 + column, keep)
    tl.store(out + column * 32 + row, tl.where(keep, tl.load(x + column * 32 + row), 0))


def test_random_numbers_are_made_once_for_two_layouts():
    x = np.arange(1, 1025, dtype=np.float32).reshape(32, 32)
    rows, out = dev(np.zeros((32, 32), np.int8)), dev(0 * x)
    compiled = launch(dropped, (1,), dev(x), rows, out, 5)
    np.testing.assert_array_equal(host(out), x * host(rows).T)
    assert 400 < host(rows).sum() < 624
    assert len(re.findall(r"mul\.(?:hi|wide)\.u32", compiled.asm["ptx"])) <= 8 * 20 + 4


def shifted_rows(x, shifts, w, out):
    row, column = tl.arange(0, 32), tl.arange(0, 128)[None, :]
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, 128, 32):
        at = column + tl.load(shifts + start + row)[:, None]
        moved = tl.load(x + (start + row[:, None]) * 128 + at, (at % 16 != 3) & (at < 128), other=0)
        total = tl.dot(tl.load(w + tl.arange(0, 128)[:, None] * 128 + start + row[None, :]), moved, total)
    tl.store(out + tl.arange(0, 128)[:, None] * 128 + column, total)


@needs_nvidia
def test_elements_that_are_loaded_singly_are_stored_in_vectors():
    x, w, shifts = small(128, 128), small(128, 128, seed=1), np.arange(128, dtype=np.int32) % 3
    out, at = dev(np.zeros((128, 128), np.float32)), np.arange(128) + shifts[:, None]
    compiled = launch(shifted_rows, (1,), dev(x), dev(shifts), dev(w), out)
    moved = np.take_along_axis(x, at % 128, 1) * ((at % 16 != 3) & (at < 128))
    np.testing.assert_array_equal(host(out), w.astype(np.float32) @ moved.astype(np.float32))
    assert not re.search(r"st\.shared\.[bu]16", compiled.asm["ptx"])
