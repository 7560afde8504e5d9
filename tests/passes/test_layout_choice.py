"""Layouts that keep a thread's share of a tile small."""

import re

import numpy as np
import pytest
from products import launch, on_gpus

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
