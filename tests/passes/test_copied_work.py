"""What is computed twice, by both roles or in two layouts, comes out as if it were computed once."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from products import launch, on_gpus, on_hopper, ops, small

import tilepy
import tilepy.language as tl
from support import dev, host

A, B = small(4, 64, 64), small(4, 64, 64, seed=1)
PRODUCTS = A.astype(np.float32) @ B


@tilepy.jit
def multiply(a, b, out, trips):
    i = tl.arange(0, 64)
    square = i[:, None] * 64 + i[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for trip in range(trips):
        total = tl.dot(tl.load(a + trip * 4096 + square), tl.load(b + trip * 4096 + square), total)
    tl.store(out + square, total)


def blank(count):
    return dev(np.full((count, 64, 64), np.nan, np.float32))


def with_length(a, b, out, length, view):
    tl.store(view, 2)
    multiply(a, b, out, tl.load(length))


@on_hopper
def test_a_length_that_is_stored_through_a_second_view():
    length, apart, out = dev(np.zeros(1, np.int32)), dev(np.zeros(1, np.int32)), blank(1)
    assert ops(launch(with_length, (1,), dev(A), dev(B), out, length, apart), "roles")
    launch(with_length, (1,), dev(A), dev(B), out, length, length)
    assert_array_equal(host(out)[0], PRODUCTS[:2].sum(0))


def after_flag(a, b, out, flag, view, trips, LOOP: tl.constexpr):
    if tl.program_id(0) == 1:
        tl.store(view + tl.arange(0, 4096), 0)
        tl.atomic_xchg(flag, 1, sem="release")
    else:
        if LOOP == "while":
            while tl.atomic_add(flag, 0, sem="relaxed") == 0:
                pass
        elif LOOP == "uncached load":
            while tl.load(flag, cache_modifier=".cv") == 0:
                pass
        else:
            for _ in range(1 << 30):
                if tl.atomic_add(flag, 0, sem="relaxed") != 0:
                    break
        tl.atomic_add(flag, 0, sem="acquire")
        multiply(a, b, out, trips)


@on_hopper
@pytest.mark.parametrize("loop", ["while", "for", "uncached load"])
def test_no_load_passes_a_relaxed_poll_and_its_acquire(loop):
    a, out = dev(A), blank(1)
    compiled = launch(after_flag, (2,), a, dev(B), out, dev(np.zeros(1, np.int32)), a, 2, loop)
    assert not ops(compiled, "roles")
    assert_array_equal(host(out)[0], PRODUCTS[1])


def by_block_number(a, b, out, trips):
    block = tl.inline_asm_elementwise("mov.u32 $0, %ctaid.y;", "=r", [], tl.int32, True, 1)
    multiply(a, b, out + block * 4096, trips)


def wide_by_block_number(out, WIDTH: tl.constexpr):
    block = tl.inline_asm_elementwise("mov.u32 $0, %ctaid.x;", "=r", [], tl.int32, True, 1)
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(out + at)
    tl.store(out + at, row + tl.max(row) + block)


@on_gpus
def test_assembly_that_reads_the_block_number_gets_the_program():
    out, rows = blank(3), dev(np.ones((2, 1 << 16), np.int32))
    launch(by_block_number, (1, 3), dev(A), dev(B), out, 2)
    assert_array_equal(host(out), [PRODUCTS[:2].sum(0)] * 3)
    launch(wide_by_block_number, (2,), rows, 1 << 16)
    assert_array_equal(host(rows), np.broadcast_to([[2], [3]], (2, 1 << 16)))


def by_thread_number(a, b, out, trips):
    thread = tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r,r", [tl.arange(0, 128)], tl.int32, True, 1)
    multiply(a, b, out, trips + tl.min(thread))


@on_hopper
def test_assembly_that_reads_the_thread_number_counts_from_zero():
    out = blank(1)
    launch(by_thread_number, (1,), dev(A), dev(B), out, 2)
    assert_array_equal(host(out)[0], PRODUCTS[:2].sum(0))


def rotated(by_rows, by_columns, cosine, sine, M: tl.constexpr, N: tl.constexpr):
    y, x = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    place = x * cosine + y * sine
    tl.store(by_rows + y * N + x, place)
    tl.store(by_columns + x * M + y, place)


@pytest.mark.parametrize(("m", "n"), [(32, 32), (64, 64), (8, 64)])
def test_coordinates_have_the_same_bits_in_every_layout(m, n):
    by_rows, by_columns = dev(np.zeros((m, n), np.float32)), dev(np.zeros((n, m), np.float32))
    launch(rotated, (1,), by_rows, by_columns, 0.7123, 0.3371, m, n)
    assert_array_equal(host(by_rows), host(by_columns).T)
    np.testing.assert_allclose(host(by_rows), np.arange(n) * 0.7123 + np.arange(m)[:, None] * 0.3371, rtol=1e-6)


def with_rounded_length(a, b, out, part, w, x, y, z, FIRST: tl.constexpr):
    tl.store(part, w * x if FIRST else y * z)
    multiply(a, b, out, (w * x - y * z > 1e-20).to(tl.int32) + 1)


@on_hopper
@pytest.mark.parametrize("factor", [0.7, 1.3])
@pytest.mark.parametrize("first", [False, True])
def test_both_roles_round_a_length_alike(factor, first):
    out = blank(1)
    compiled = launch(with_rounded_length, (1,), dev(A), dev(B), out, blank(1), *[factor] * 4, first)
    assert ops(compiled, "roles")
    assert_array_equal(host(out)[0], PRODUCTS[0])
