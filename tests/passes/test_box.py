"""Tensor maps are recovered from the usual wordings; a refusal says why; a failed guard takes another variant."""

import numpy as np
import pytest
from remarks import HOPPER, TMA, needs_nvidia, said

import tilepy
import tilepy.language as tl
from support import dev, host

pytestmark = needs_nvidia
ROWS, DEPTH, STRIDE = 50, 168, 176


@tilepy.jit
def tile_of(a, table, rows, depth, stride, origin, start, FORM: tl.constexpr):
    m, k = tl.arange(0, 64)[:, None], start + tl.arange(0, 64)[None, :]
    live, at = (m < rows) & (k < depth), origin + m * stride + k
    if FORM == "offsets":
        return tl.load(a + at, live, other=0.0)
    elif FORM == "wide offsets":
        return tl.load(a + origin + m.to(tl.int64) * stride + k, (rows > m) & (k <= depth - 1), other=0.0)
    elif FORM == "batch and head":
        batch, head = (tl.program_id(0) + 3) // 2, (tl.program_id(0) + 3) % 2
        return tl.load(a + (batch * 16 + head * (origin - 16)) + m * stride + k, live, other=0.0)
    elif FORM == "earlier program":  # the map's base must not lie before the tensor
        return tl.load(a + ((tl.program_id(0) + 1) % 2 * (origin + 4096) - 4096) + m * stride + k, live, other=0.0)
    elif FORM == "block pointer":
        block = tl.make_block_ptr(a + origin, (rows, depth), (stride, 1), (0, start), (64, 64), (1, 0))
        return tl.load(block, boundary_check=(0, 1), padding_option="zero")
    elif FORM == "descriptor":
        return tl.make_tensor_descriptor(a + origin, [rows, depth], [stride, 1], [64, 64]).load([0, start])
    elif FORM == "loaded bounds":
        first, count = tl.load(table + 64), tl.load(table + 65)
        return tl.load(a + (first + m) * stride + k, (m < count) & (k < depth), other=0.0)
    elif FORM == "gathered rows":
        return tl.load(a + origin + tl.load(table + m) * stride + k, live, other=0.0)
    elif FORM == "triangle":
        return tl.load(a + at, live & (k // 8 <= m), other=0.0)
    elif FORM == "ones outside":
        return tl.load(a + at, live, other=1.0)
    else:
        return tl.load(a + at + 1, live, other=0.0)


@tilepy.jit
def sum_of_tiles(a, table, out, rows, depth, stride, origin, FORM: tl.constexpr):
    i = tl.arange(0, 64)
    acc, identity = tl.zeros((64, 64), tl.float32), (i[:, None] == i[None, :]).to(tl.float16)
    for start in range(0, depth, 64):
        acc = tl.dot(tile_of(a, table, rows, depth, stride, origin, start, FORM), identity, acc)
    tl.store(out + i[:, None] * 64 + i[None, :], acc)


def failed_guards(compiled):
    return set(compiled.metadata.disabled) - {"clusters"}  # which need an even count of programs


def run(form, rows=ROWS, stride=STRIDE, origin=2 * STRIDE):
    a = np.random.default_rng(0).integers(-9, 10, 70 * STRIDE).astype(np.float16)
    table, out = np.int32([*range(ROWS - 1, -1, -1), *[0] * (64 - ROWS), 2, rows]), dev(np.zeros((64, 64), np.float32))
    compiled = sum_of_tiles[(1,)](dev(a), dev(table), out, rows, DEPTH, stride, origin, form)
    m, k = np.ogrid[:64, :192]
    at = origin + (table[m] if form == "gathered rows" else m) * stride + k + (form == "unaligned")
    live = (m < rows) & (k < DEPTH) & ((k // 8 <= m) | (form != "triangle"))
    want = np.where(live, a[np.where(live, at, 0)], form == "ones outside")
    np.testing.assert_array_equal(host(out), want.reshape(64, 3, 64).sum(1, np.float32))
    return compiled


@pytest.mark.parametrize(
    "form",
    ["offsets", "wide offsets", "batch and head", "earlier program", "block pointer", "descriptor", "loaded bounds"],
)
def test_usual_wordings(form):
    compiled = run(form)
    assert said(compiled, "load: TMA" if TMA else "load: cp.async") and not failed_guards(compiled)


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ("gathered rows", "the address is not an origin plus a fixed stride"),
        ("triangle", "the mask is not made of bounds"),
        ("ones outside", "masked elements must read 0"),
        ("unaligned", "do not come in aligned groups"),
    ],
)
def test_a_refusal_says_why(form, reason):
    compiled = run(form)
    assert not said(compiled, "load: TMA") and (said(compiled, reason) or not HOPPER)


@pytest.mark.parametrize(
    ("changes", "failed", "by_tma"),
    [
        ({"rows": -14}, "extents", True),  # no map has an extent below 1, but a window can be empty
        ({"stride": -STRIDE, "origin": 60 * STRIDE}, "tma", False),
    ],
)
def test_a_failed_guard_takes_another_variant(changes, failed, by_tma):
    assert not failed_guards(run("offsets"))
    compiled = run("offsets", **changes)
    assert not HOPPER or (failed in failed_guards(compiled) and said(compiled, "load: TMA") == by_tma)
    assert not failed_guards(run("offsets"))


@tilepy.jit
def wrapped_matmul(a, b, c, sums, M, N, K, first, USE: tl.constexpr):
    m, n = first + tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    k = tl.arange(0, 32)
    from_a, from_b = a + (M + m % M)[:, None] * K + k[None, :], b + k[:, None] * N + (n.to(tl.int64) % N)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for _ in range(K // 32):
        acc += tl.dot(tl.load(from_a), tl.load(from_b))
        from_a += 32
        from_b += 32 * N
    if USE == "sums of rows":
        tl.atomic_add(sums + m, tl.sum(acc, 1), m < M, sem="relaxed")
    bound = M + 3 if USE == "later rows" else M
    tl.store(c + (m - first)[:, None] * N + n[None, :], acc, (m[:, None] < bound) & (n[None, :] < N))


@pytest.mark.parametrize(
    ("use", "first", "replaced"), [("", 0, 2), ("sums of rows", 0, 1), ("later rows", 0, 1), ("", -128, 0)]
)
def test_wrapped_offsets_become_masks_only_if_nothing_wrapped_is_used(use, first, replaced):
    M, N, K, random = 70, 88, 96, np.random.default_rng(1)
    a, b = random.integers(-3, 4, (2 * M, K)), random.integers(-3, 4, (K, N))
    c, sums = dev(np.zeros((128, N), np.float32)), dev(np.zeros(M, np.float32))
    inputs = dev(a.astype(np.float16)), dev(b.astype(np.float16))
    compiled = wrapped_matmul[(2, 2)](*inputs, c, sums, M, N, K, first, use)
    m = first + np.arange(128)
    product = a[M + np.fmod(m, M)] @ b[:, np.arange(128) % N]
    np.testing.assert_array_equal(host(c), product[:, :N] * (m < M + 3 * (use == "later rows"))[:, None])
    np.testing.assert_array_equal(host(sums), product[:M].sum(1) * (use == "sums of rows"))
    assert said(compiled, "replaced by a mask") == replaced
    assert not HOPPER or said(compiled, "load: TMA") >= replaced


@tilepy.jit
def clamped_matmul(a, b, c, M, N, K, PROGRAMS: tl.constexpr):
    """Persistent, with a second counter of tiles for the store."""
    stored = tl.program_id(0) - PROGRAMS
    for tile in range(tl.program_id(0), 4, PROGRAMS):
        m, n, k = tile // 2 * 64 + tl.arange(0, 64), tile % 2 * 64 + tl.arange(0, 64), tl.arange(0, 32)
        m, n = tl.where(m < M, m, 0), tl.minimum(n, N - 1)
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 32):
            x = tl.load(a + m[:, None] * K + (start + k)[None, :])
            acc = tl.dot(x, tl.load(b + n[None, :] * K + (start + k)[:, None]), acc)
        stored += PROGRAMS
        m, n = stored // 2 * 64 + tl.arange(0, 64)[:, None], stored % 2 * 64 + tl.arange(0, 64)[None, :]
        tl.store(c + m * N + n, acc, (m < M) & (n < N))


def test_clamped_offsets_become_masks():
    random, c = np.random.default_rng(2), dev(np.zeros((70, 88), np.float32))
    a, b = random.integers(-3, 4, (70, 96)), random.integers(-3, 4, (88, 96))
    compiled = clamped_matmul[(3,)](dev(a.astype(np.float16)), dev(b.astype(np.float16)), c, 70, 88, 96, 3)
    np.testing.assert_array_equal(host(c), a @ b.T)
    assert said(compiled, "replaced by a mask") and said(compiled, "load: TMA") == 2 * TMA
