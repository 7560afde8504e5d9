"""Loads and stores of every width, alignment and kind of mask."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host

DTYPES = [np.int8, np.float16, np.float32, np.int64]


def numbers(count, dtype):
    return np.random.default_rng(0).integers(1, 100, count).astype(dtype)


def accesses(compiled):
    return set(re.findall(r"\b(?:ld|st)\S*\.global\S*", compiled.asm["ptx"]))


@tilepy.jit
def copy_prefix(src, loaded, stored, start, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    x = tl.load(src + start + i, i < n, other=-1)
    tl.store(loaded + i, x)
    tl.store(stored + start + i, x, i < n)


@pytest.mark.parametrize("block", [1, 16, 256, 2048])
@pytest.mark.parametrize("dtype", DTYPES)
def test_prefix_masks(dtype, block):
    """The arrays end where the masks do, so that the simulator sees any access past them."""
    for start in (0, 3):
        for n in {0, 1, block // 2, block // 2 + 1, max(block - 3, 0), block}:
            src = numbers(max(start + n, 1), dtype)
            loaded, stored = dev(np.zeros(block, dtype)), dev(np.zeros_like(src))
            copy_prefix[(1,)](dev(src), loaded, stored, start, n, block)
            assert_array_equal(host(loaded), np.concatenate([src[start : start + n], np.full(block - n, -1)]))
            assert_array_equal(host(stored), src * np.isin(np.arange(len(src)), range(start, start + n)))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize("form", ["window", "flipped", "either", "unequal", "wrapping", "unsigned"])
def test_masks_that_change_inside_a_vector(form, dtype):
    @tilepy.jit
    def kernel(src, loaded, stored, low, high, FORM: tl.constexpr):
        i = tl.arange(0, 1024)
        if FORM == "window":
            mask = (i >= low) & (i <= high)
        elif FORM == "flipped":
            mask = (low < i) & (high > i)
        elif FORM == "either":
            mask = (i < low) | (i > high)
        elif FORM == "unequal":
            mask = (i != low) & (i < high)
        elif FORM == "wrapping":
            mask = i + (2147483647 - low) > high
        else:
            mask = (i - low).to(tl.uint32) < (high - low).to(tl.uint32)
        x = tl.load(src + i, mask, other=-1)
        tl.store(loaded + i, x)
        tl.store(stored + i, x, mask)

    src, i = numbers(1024, dtype), np.arange(1024, dtype=np.int32)
    for low, high in [(5, 1001), (33, 34), (17, 19), (70, 3)]:
        mask = {
            "window": (i >= low) & (i <= high),
            "flipped": (low < i) & (high > i),
            "either": (i < low) | (i > high),
            "unequal": (i != low) & (i < high),
            "wrapping": i + np.int32(2147483647 - low) > high,
            "unsigned": (i - low).view(np.uint32) < (high - low) % 2**32,
        }[form]
        loaded, stored = dev(np.zeros_like(src)), dev(np.zeros_like(src))
        kernel[(1,)](dev(src), loaded, stored, low, high, form, num_warps=1)
        assert_array_equal(host(loaded), np.where(mask, src, -1))
        assert_array_equal(host(stored), src * mask)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("run", [1, 2])
def test_masks_and_fill_values_from_memory(dtype, run):
    @tilepy.jit
    def kernel(src, masks, others, loaded, stored, RUN: tl.constexpr):
        i = tl.arange(0, 1024)
        mask = tl.load(masks + i // RUN)
        x = tl.load(src + i, mask, tl.load(others + i))
        tl.store(loaded + i, x)
        tl.store(stored + i, x, mask)

    src, masks = numbers(1024, dtype), np.random.default_rng(1).random(1024 // run) < 0.8
    loaded, stored = dev(np.zeros_like(src)), dev(np.zeros_like(src))
    kernel[(1,)](dev(src), dev(masks), dev(-src), loaded, stored, run)
    assert_array_equal(host(loaded), np.where(masks.repeat(run), src, -src))
    assert_array_equal(host(stored), src * masks.repeat(run))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns_first", [False, True])
def test_two_axes(dtype, columns_first):
    @tilepy.jit
    def kernel(src, dst, rows, cols, SWAP: tl.constexpr):
        r = tl.arange(0, 32)[None, :] if SWAP else tl.arange(0, 32)[:, None]
        c = tl.arange(0, 64)[:, None] if SWAP else tl.arange(0, 64)[None, :]
        live = (r < rows) & (c < cols)
        tl.store(dst + r * 64 + c, tl.load(src + r * 64 + c, live), live)

    src = numbers((32, 64), dtype)
    for rows, cols in [(32, 64), (19, 48), (31, 37)]:
        dst, want = dev(np.zeros_like(src)), np.zeros_like(src)
        want[:rows, :cols] = src[:rows, :cols]
        kernel[(1,)](dev(src), dst, rows, cols, columns_first)
        assert_array_equal(host(dst), want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_aligned_accesses_are_128_bits_wide_whatever_the_bound(dtype):
    wide = "v2.b64" if dtype == np.int64 else "v4.b32"
    arrays = [tilepy.MockTensor(dtype) for _ in range(3)]
    assert accesses(copy_prefix.compile(*arrays, 0, 4096, 2048, target="sm_90")) == {
        f"ld.global.{wide}",
        f"st.global.{wide}",
    }
    assert accesses(copy_prefix.compile(*arrays, 0, 1001, 2048, target="sm_90")) > {
        f"ld.global.{wide}",
        f"st.global.{wide}",
    }


@pytest.mark.parametrize(
    ("load_cache", "store_cache", "evict", "volatile", "expected"),
    [
        (".ca", ".wb", "", False, ["ld.global.ca", "st.global.wb"]),
        (".cg", ".cs", "", False, ["ld.global.cg", "st.global.cs"]),
        (".cv", ".wt", "", False, ["ld.global.cv", "st.global.wt"]),
        ("", "", "evict_last", False, ["ld.global.L1::evict_last", "st.global.L1::evict_last"]),
        (".cg", ".cg", "evict_first", False, ["ld.global.cg.L2::cache_hint", "L2::evict_first"]),
        (".cg", "", "evict_first", True, ["ld.volatile.global.v4"]),
    ],
)
def test_cache_hints(load_cache, store_cache, evict, volatile, expected):
    @tilepy.jit
    def kernel(src, dst, LOAD: tl.constexpr, STORE: tl.constexpr, EVICT: tl.constexpr, VOLATILE: tl.constexpr):
        i = tl.arange(0, 512)
        x = tl.load(src + i, cache_modifier=LOAD, eviction_policy=EVICT, volatile=VOLATILE)
        tl.store(dst + i, x, cache_modifier=STORE, eviction_policy=EVICT)

    src, dst = numbers(512, np.float32), dev(np.zeros(512, np.float32))
    ptx = kernel[(1,)](dev(src), dst, load_cache, store_cache, evict, volatile).asm["ptx"]
    assert_array_equal(host(dst), src)
    assert [text for text in expected if text not in ptx] == []


@pytest.mark.parametrize("dtype", [*DTYPES, np.bool_])
@pytest.mark.parametrize("volatile", [False, True])
def test_scalars(dtype, volatile):
    @tilepy.jit
    def kernel(src, dst, n, VOLATILE: tl.constexpr):
        pid = tl.program_id(0)
        x = tl.load(src + pid, pid < n, other=0, volatile=VOLATILE)
        tl.store(dst + pid * 256 + tl.arange(0, 256), x)
        tl.store(dst + 1024 + pid, x, pid != 1)

    src, dst = numbers(3, dtype), dev(np.zeros(1028, dtype))
    kernel[(4,)](dev(src), dst, 3, volatile)
    assert_array_equal(host(dst), np.concatenate([np.append(src, 0).repeat(256), [src[0], 0, src[2], 0]]))


@pytest.mark.parametrize("explicit", [False, True])
def test_bytes_are_transposed_in_words(explicit):
    @tilepy.jit
    def kernel(src, dst, EXPLICIT: tl.constexpr):
        rows, cols = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :]
        tile = tl.load(src + rows * 128 + cols)
        if EXPLICIT:
            tl.store(dst + rows * 128 + cols, tl.trans(tile))
        else:
            tl.store(dst + cols * 128 + rows, tile)

    x = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
    dst = dev(np.zeros_like(x))
    ptx = kernel[(1,)](dev(x), dst, explicit).asm["ptx"]
    np.testing.assert_array_equal(host(dst), x.T)
    assert "shared.b8" not in ptx
