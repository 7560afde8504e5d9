"""Repeated values are loaded once, and packed integers reach a dot without conversion instructions."""

import ml_dtypes
import numpy as np
import pytest
from remarks import needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = needs_nvidia
M, N, K, GROUP = 16, 64, 192, 32


@tilepy.jit
def unpacked(packed, k, n, N, K, FORM: tl.constexpr):
    if FORM == "along k":
        return (tl.load(packed + k // 8 * N + n, k < K, other=0) >> k % 8 * 4 & 15) - 8
    elif FORM == "signed":
        return tl.load(packed + (k >> 3) * N + n) << 28 - (k & 7) * 4 >> 28
    elif FORM == "along n":
        return (tl.load(packed + k * (N // 8) + n // 8) >> n % 8 * 4 & 15) - 8
    else:
        return (tl.load(packed + n * (K // 2) + k // 2) >> k % 2 * 4 & 15).to(tl.int8) - 8


@tilepy.jit
def packed_matmul(a, packed, scales, c, N, K, FORM: tl.constexpr, BM: tl.constexpr, GROUP: tl.constexpr):
    m, n = tl.arange(0, BM)[:, None], tl.program_id(0) * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((BM, 64), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        scale = tl.load(scales + k[:, None] // GROUP * N + n)
        acc += tl.dot(
            tl.load(a + m * K + k[None, :]), unpacked(packed, k[:, None], n, N, K, FORM).to(scale.dtype) * scale
        )
    tl.store(c + m * N + n, acc)


def pack(weights, form):
    nibbles = (weights & 15 if form == "signed" else weights + 8).astype(np.uint8)
    nibbles = nibbles if form == "along n" else nibbles.T
    pairs = np.ascontiguousarray(nibbles[:, 0::2] | nibbles[:, 1::2] << 4)
    return pairs if form == "bytes" else pairs.view(np.int32) if form == "along n" else pairs.view(np.int32).T


@pytest.mark.parametrize(
    ("form", "dtype", "rows"),
    [
        ("along k", ml_dtypes.bfloat16, M),
        ("along k", np.float16, 64),
        ("signed", np.float16, M),
        ("along n", ml_dtypes.bfloat16, M),
        ("bytes", np.float16, M),
    ],
)
def test_packed_weights(form, dtype, rows):
    random = np.random.default_rng(0)
    a, weights = random.integers(-3, 4, (rows, K)), random.integers(-8, 8, (K, N))
    scales, c = random.integers(1, 5, (K // GROUP, N)), dev(np.zeros((rows, N), np.float32))
    inputs = dev(a.astype(dtype)), dev(pack(weights, form)), dev(scales.astype(dtype))
    compiled = packed_matmul[(1,)](*inputs, c, N, K, form, rows, GROUP)
    np.testing.assert_array_equal(host(c), a @ (weights * scales.repeat(GROUP, 0)))
    assert said(compiled, f"used {2 if form == 'bytes' else 8} times") and said(compiled, f"used {GROUP} times")
    assert not any(f"cvt.rn.{kind}.s" in compiled.asm["ptx"] for kind in ("f32", "f16", "bf16"))


@tilepy.jit
def quarters(table, out, places, first):
    i = first + tl.program_id(0) * 64 + tl.arange(0, 64)
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + at, tl.load(table + 100 + i // 4))
    tl.store(places + at, i % 4)


@pytest.mark.parametrize("first", [64, -64])
def test_negative_dividends_take_the_other_variant(first):
    out, places = dev(np.zeros(128, np.int32)), dev(np.zeros(128, np.int32))
    compiled = quarters[(2,)](dev(np.arange(200, dtype=np.int32)), out, places, first)
    i = first + np.arange(128)
    np.testing.assert_array_equal(host(out), 100 + np.trunc(i / 4))
    np.testing.assert_array_equal(host(places), np.fmod(i, 4))
    assert (said(compiled, "loaded once"), compiled.metadata.disabled) == ((0, ("signs",)) if first < 0 else (1, ()))


@tilepy.jit
def spread_rows(row, one, out, rows, columns, skipped):
    m, n = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    bias = tl.load(row + n + 0 * m, (m < rows) & (n < columns), other=m)
    late = tl.load(row + n + 0 * m, (m >= skipped) & (n < columns), other=-1)  # its first row decides nothing
    tl.store(out + m * 32 + n, bias + 100 * late + 10000 * tl.load(one + 0 * m + 0 * n))


@pytest.mark.parametrize("rows", [0, 5])
def test_a_mask_that_varies_along_a_repeated_axis(rows):
    row, out = np.arange(21, dtype=np.int32), dev(np.zeros((16, 32), np.int32))
    compiled = spread_rows[(1,)](dev(row), dev(np.int32([3])), out, rows, 21, 3)
    m, n = np.ogrid[:16, :32]
    want = np.where((m < rows) & (n < 21), n, m) + 100 * np.where((m >= 3) & (n < 21), n, -1) + 30000
    np.testing.assert_array_equal(host(out), want)
    assert said(compiled, "used 16 times") and said(compiled, "used 512 times")
