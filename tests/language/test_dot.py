"""tl.dot and tl.dot_scaled: shapes, types and precisions."""

import ml_dtypes
import numpy as np
import pytest
from tiles import BF16, E4M3, E5M2, check, small_ints

import tilepy
import tilepy.language as tl
from support import dev, host

SIZES = [(1, 1, 1), (3, 1, 5), (1, 64, 1), (2, 4, 8), (16, 8, 16), (17, 19, 23), (64, 96, 24), (80, 32, 72)]


def product(a, b, dtype=np.float32):
    return (a.astype(float) @ b.astype(float)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_any_shape(m, k, n, dtype):
    a, b = small_ints((m, k), dtype), small_ints((k, n), dtype, 1)
    result = np.int32 if dtype is np.int8 else np.float32
    c = small_ints((m, n), result, 2)
    check({"a @ b": product(a, b, result), "tl.dot(a + 1, b - 1, c)": product(a + 1, b - 1, result) + c}, a=a, b=b, c=c)


@pytest.mark.parametrize("size", [4, 64])
@pytest.mark.parametrize(("left", "right"), [(BF16, BF16), (np.float64, np.float64), (E4M3, E5M2), (E5M2, E5M2)])
def test_types(left, right, size):
    a, b = small_ints((size, size // 2), left), small_ints((size // 2, 16), right, 1)
    want = product(a, b, np.float64 if left is np.float64 else np.float32)
    check({"tl.dot(a, b)": want, "tl.dot(b.T, a.T, max_num_imprecise_acc=32)": want.T}, a=a, b=b)


def test_other_8_bit_floats_and_a_float16_result():
    a, b = small_ints((16, 32), np.float16), small_ints((32, 16), np.float16, 1)
    expected = {f"a.to(tl.{t}) @ b.to(tl.{t})": product(a, b) for t in ("float8e4b8", "float8e5b16")}
    expected["tl.dot(a, b, tl.dot(a, b, out_dtype=tl.float16), out_dtype=tl.float16)"] = 2 * product(a, b, np.float16)
    check(expected, a=a, b=b)


@pytest.mark.parametrize(("batch", "size"), [((2,), 16), ((3,), 5), ((8,), 32), ((2, 3), 16)])
def test_batches(batch, size):
    a, b = small_ints((*batch, size, 16), np.float16), small_ints((*batch, 16, size), np.float16, 1)
    check({"tl.dot(a, b)": product(a, b), "tl.dot(tl.trans(a), tl.trans(b))": product(b, a).swapaxes(-1, -2)}, a=a, b=b)


@pytest.mark.parametrize(
    ("option", "error"),
    [
        ("", 3e-2),
        ("allow_tf32=False", 4e-6),
        ("input_precision='ieee'", 4e-6),
        ("input_precision='tf32x3'", 1e-5),
        ("input_precision='bf16x3'", 3e-4),
        ("input_precision='bf16x6'", 1e-5),
    ],
)
def test_precisions(option, error):
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32)).astype(np.float32)
    a[0, 0] = np.inf
    check({f"tl.dot(a, b, b, {option})": product(a, b) + b}, atol=error, a=a, b=b)


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_pipelined_dots_with_a_loaded_trip_count_and_a_fill(trips):
    @tilepy.jit
    def kernel(a, b, count, out, live_rows):
        m, k = tl.arange(0, 64), tl.arange(0, 32)
        acc = tl.full((64, 64), 1.0, tl.float32)
        for t in tl.range(0, tl.load(count), num_stages=3):
            x = tl.load(a + t * 2048 + m[:, None] * 32 + k[None, :], m[:, None] < live_rows, other=2.0)
            y = tl.load(b + t * 2048 + k[:, None] * 64 + m[None, :])
            acc = tl.dot(x, y * y, tl.dot(x, y, acc))
        tl.store(out + m[:, None] * 64 + m[None, :], acc)

    a, b = small_ints((5, 64, 32), np.float16, 1), small_ints((5, 32, 64), np.float16, 2)
    out = dev(np.zeros((64, 64), np.float32))
    kernel[(1,)](dev(a), dev(b), dev(np.int32([trips])), out, 41)
    a[:, 41:] = 2
    np.testing.assert_array_equal(host(out), 1 + product(a, b + b * b)[:trips].sum(0))


def test_attention_with_sizes_that_are_not_powers_of_two():
    q, k, v = (np.random.default_rng(n).standard_normal((n, 80)).astype(np.float16) for n in (48, 44, 44))
    weights = np.exp(product(q, k.T) / 9)
    want = product(weights / weights.sum(1, keepdims=True), v)
    check({"tl.softmax(q @ k.T / 9, 1).to(tl.float16) @ v": want}, atol=2e-3, q=q, k=k, v=v)


def microscaled(rows, format, pack_k, seed):
    """An operand with 64 elements along K, its last axis: as stored, its scales, and its values."""
    types = {"e2m1": ml_dtypes.float4_e2m1fn, "e4m3": E4M3, "e5m2": E5M2, "bf16": BF16, "fp16": np.float16}
    stored = values = (small_ints((rows, 64), float, seed, -12, 13) / 2).astype(types[format])
    if format == "e2m1":
        codes = values.view(np.uint8)
        stored = codes[:, ::2] | codes[:, 1::2] << 4 if pack_k else codes[::2] | codes[1::2] << 4
    scales = small_ints((rows, 2), np.uint8, seed, 125, 130)
    return stored, scales, values.astype(float) * 2.0 ** (scales.repeat(32, 1) - 127.0)


@pytest.mark.parametrize(
    ("left", "right", "pack_k"),
    [
        ("e2m1", "e2m1", True),
        ("e2m1", "e2m1", False),
        ("e4m3", "e5m2", True),
        ("bf16", "e2m1", True),
        ("e4m3", "fp16", True),
    ],
)
def test_dot_scaled(left, right, pack_k):
    (a, a_scale, a_values), (b, b_scale, b_values) = microscaled(32, left, pack_k, 1), microscaled(16, right, pack_k, 2)
    a_scale[3, 1], a_values[3] = 255, np.nan
    call = f"tl.dot_scaled(a, sa, {left!r}, b, sb, {right!r}, lhs_k_pack={pack_k}, rhs_k_pack={pack_k})"
    check({call: product(a_values, b_values.T)}, a=a, sa=a_scale, b=b.T, sb=b_scale)


@tilepy.jit
def padded_by_hand(a, b, out, trips, M: tl.constexpr, K: tl.constexpr, N: tl.constexpr, SIZES: tl.constexpr):
    m, k, n = tl.arange(0, SIZES[0])[:, None], tl.arange(0, SIZES[1]), tl.arange(0, SIZES[2])[None, :]
    acc = tl.zeros((SIZES[0], SIZES[2]), out.dtype.element_ty)
    for trip in range(trips):
        x = tl.load(a + (trip * M + m) * K + k, (m < M) & tl.where(k < K, 1, 0).to(tl.int1), 0)
        acc = tl.dot(x, tl.load(b + (trip * N + n) * K + k[:, None], (k[:, None] < K) & (n < N)), acc * 2)
    tl.store(out + m * N + n, acc, (m < M) & (n < N))


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    ("sizes", "dtype", "warps"),
    [
        ((64, 96, 80), np.float16, 4),
        ((192, 48, 176), np.float16, 8),
        ((64, 80, 200), np.float16, 8),
        ((192, 160, 40), np.int8, 4),
        ((48, 72, 24), np.float16, 2),
        ((64, 24, 104), np.float32, 4),
    ],
)
def test_tensor_cores_skip_padding(sizes, dtype, warps, by_hand):
    (m, k, n), result = sizes, np.int32 if dtype is np.int8 else np.float32
    a, b = small_ints((3, m, k), dtype), small_ints((3, n, k), dtype, 1)
    tiles = tuple(map(tilepy.next_power_of_2, sizes)) if by_hand else sizes
    for trips in (0, 3):
        out = dev(np.ones((m, n), result))
        padded_by_hand[(1,)](dev(a), dev(b), out, trips, *sizes, tiles, num_warps=warps)
        np.testing.assert_array_equal(host(out), sum(product(a[t], b[t].T) * 2 ** (2 - t) for t in range(trips)))


@pytest.mark.parametrize("tiles", [(64, 96, 80), (64, 128, 128)])
def test_padding_costs_no_instructions(tiles):
    arguments = tl.float16, tl.float16, tl.float32, 3, 64, 96, 80, tiles
    assert padded_by_hand.compile(*arguments, target="sm_90").asm["ptx"].count("m64n80k16") == 96 // 16
    assert padded_by_hand.compile(*arguments, target="sm_80").asm["ptx"].count("mma.sync") <= 96 // 16 * 16


def test_hand_padding_that_can_be_seen_is_kept():
    a, b = small_ints((64, 64), np.float16), small_ints((64, 64), np.float16, 1)
    b[60, 50], live = np.inf, np.arange(64) < 32
    setup = """
        i = tl.arange(0, 64)
        c = tl.where(i < 32, a, 0) @ b
        tl.store(scratch_ + offsets((64, 64)), c, i < 16)
    """
    with np.errstate(invalid="ignore"):
        want = (np.where(live, a, 0).astype(np.float32)[:, :, None] * b).sum(1)
    check({"c": want}, setup, a=a, b=b, scratch=np.zeros((64, 64), np.float32))


def test_loops_of_products_that_continue_one_another():
    @tilepy.jit
    def chained(a, b, out, n):
        m, k = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
        total, at = tl.zeros((32, 32), tl.float32), 0
        for _ in tl.static_range(3):
            for _ in range(0, n, 32):
                total = tl.dot(tl.load(a + m * 3 * n + at + k), tl.load(b + (at + m) * 32 + k), total)
                at += 32
        tl.store(out + m * 32 + k, total)

    a, b = np.random.default_rng(0).integers(-3, 3, (2, 192 * 32)).astype(np.float16)
    out = dev(np.zeros((32, 32), np.float32))
    chained[(1,)](dev(a), dev(b), out, 64)
    np.testing.assert_array_equal(host(out), a.reshape(32, 192).astype(float) @ b.reshape(192, 32))
