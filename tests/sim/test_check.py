"""TILEPY_CHECK finds bad accesses, overflows and races, and lets correct kernels be."""

import inspect

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("TILEPY_CHECK", "1")


def zeros(*shape, dtype=np.int32):
    return dev(np.zeros(shape, dtype))


def count(*shape, dtype=np.int32):
    return dev(np.arange(np.prod(shape), dtype=dtype).reshape(shape))


def finding(launch, *args, **kwargs):
    with pytest.raises(tilepy.CheckError) as caught:
        launch(*args, **kwargs)
    return str(caught.value)


def place_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"{__file__}:{first + next(at for at, line in enumerate(lines) if text in line)}:"


@tilepy.jit(do_not_specialize=["n", "shift"])
def copy(x, out, n, shift):
    i = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * 64 + tl.arange(0, 64)
    values = tl.load(x + i + shift, i < n, other=-1)
    tl.store(out + i, values, i < n)


def test_a_correct_kernel_gives_its_result():
    out = zeros(200)
    copy[(2, 2)](count(203), out, 200, 3)
    assert host(out).tolist() == list(range(3, 203))
    copy[(0,)](count(1), zeros(1), 200, 3)


def test_a_load_out_of_bounds_is_named_and_left_out():
    out = zeros(200)
    message = finding(copy[(2, 2)], count(130), out, 200, 0)
    assert message.startswith(place_of(copy, "tl.load"))
    assert "out-of-bounds load: program (0, 1, 0) reaches index 130 of 'x', whose indices are 0 to 129" in message
    assert "store" not in message
    assert host(out).tolist() == [*range(130), *[-1] * 70]


def test_each_faulty_line_is_reported():
    message = finding(copy[(1,)], count(64), zeros(63), 64, -2)
    assert "load: program (0, 0, 0) reaches index -2 of 'x'" in message
    assert f"{place_of(copy, 'tl.store')}" in message and "index 63 of 'out'" in message
    assert "'x', which is empty" in finding(copy[(1,)], count(0), zeros(64), 1, 0)


def test_the_flag_may_change_between_launches(monkeypatch):
    checked = copy[(1,)](count(64), zeros(64), 64, 0)
    monkeypatch.setenv("TILEPY_CHECK", "0")
    assert "atomic" in checked.asm["ttir"] and "atomic" not in copy[(1,)](count(64), zeros(64), 64, 0).asm["ttir"]


def test_a_view_ends_where_it_ends():
    whole = zeros(128)
    if not isinstance(whole, np.ndarray):
        pytest.skip("arrays on a GPU have no views")
    assert "index 50 of 'out'" in finding(copy[(1,)], count(64), whole[:50], 64, 0)
    assert not whole[50:].any()
    copy[(1,)](count(64)[::-1], whole, 64, -63)
    assert "index 1 of 'x', whose indices are -63 to 0" in finding(copy[(1,)], count(64)[::-1], whole, 64, -62)


@tilepy.jit
def bump(pointer, at):
    tl.atomic_add(pointer + at, 1)


@tilepy.jit(do_not_specialize=["which", "at"])
def bump_either(pair, which, at):
    if which == 0:
        chosen = pair[0]
    else:
        chosen = pair[1]
    bump(chosen, at)


def test_helpers_tuples_and_pointers_with_two_sources():
    pair = zeros(4), zeros(1000)
    bump_either[(1,)](pair, 1, 999)
    message = finding(bump_either[(1,)], pair, 1, 1000)
    assert message.startswith(place_of(bump, "atomic_add")) and "called from" in message
    assert "out-of-bounds atomic" in message and "index 1000 of 'pair[1]'" in message
    assert host(pair[1]).sum() == 1


@tilepy.jit
def product(a, b, c, K, N: tl.constexpr):
    i = tl.arange(0, N)
    b += i[:, None] * N + i[None, :]
    total = tl.zeros((N, N), tl.float32)
    for k in range(0, K, N):
        total = tl.dot(a.load([0, k]), tl.load(b), total)
        b += N * N
    tl.store(c + i[:, None] * N + i[None, :], total)


def test_a_product_with_a_descriptor_and_a_moving_pointer():
    a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype(np.float16) for shape in [(64, 192), (192, 64)])
    c, rows = zeros(64, 64, dtype=np.float32), TensorDescriptor(dev(a), [64, 192], [192, 1], [64, 64])
    product[(1,)](rows, dev(b), c, 192, 64)
    assert (host(c) == a @ b).all()
    assert "index 12224 of 'b'" in finding(product[(1,)], rows, dev(b[:-1]), c, 192, 64)
    lying = TensorDescriptor(dev(a[:60]), [64, 192], [192, 1], [64, 64])
    assert "index 11520 of 'a'" in finding(product[(1,)], lying, dev(b), c, 192, 64)


@tilepy.jit
def mark_row(out, stride, back, HOW: tl.constexpr):
    row = tl.program_id(0)
    if HOW == "narrow":
        offset = row * stride
    elif HOW == "widened late":
        offset = (row * stride).to(tl.int64)
    elif HOW == "summed":
        offset = 0
        while row > 0:
            offset += stride
            row -= 1
    elif HOW == "loop index":
        offset = 0
        for i in range(row * stride, row * stride + 1):
            offset = i
    else:
        offset = row.to(tl.int64) * stride
    tl.store(out + offset - back + tl.arange(0, 4), 1, tl.program_id(0) == 4)


@pytest.mark.parametrize("how", ["narrow", "widened late", "summed", "loop index"])
def test_an_offset_that_wraps_back_into_bounds(how):
    out = zeros(4)
    message = finding(mark_row[(5,)], out, 2**30, 0, how)
    assert "32-bit overflow: the offset of this store wraps in program (4, 0, 0)" in message
    assert f"should reach index {2**32} of 'out'" in message and not host(out).any()


def test_offsets_in_64_bits_and_masked_overflows_are_fine():
    out = zeros(4)
    mark_row[(8,)](out, 2**30, 2**32, "wide")
    mark_row[(4,)](out, 2**30, 0, "narrow")
    assert host(out).all()
    assert "or beyond" in finding(mark_row[(8,)], out, 2**57, 0, "wide")


@tilepy.jit
def wrap_on_purpose(table, packed, out, big):
    i = tl.arange(0, 64)
    hashed = i * 1103515245 + 12345
    found = tl.load(table + (hashed & 63)) + tl.load(table + (hashed % 64 + 64) % 64)
    found += tl.load(table + hashed.to(tl.uint32) % 64) + tl.load(table + tl.load(packed + i).to(tl.int32))
    found += tl.load(table + (i + big + big - big - big))
    tl.store(out + i, found)


def test_arithmetic_that_wraps_on_purpose():
    i, out = np.arange(64), zeros(64)
    wrap_on_purpose[(1,)](count(64), dev(i + (i << 40)), out, 2**31 - 1)
    assert (host(out) == 3 * ((i * 1103515245 + 12345) % 64) + 2 * i).all()


@tilepy.jit
def through_a_table(addresses, stride):
    tl.store(tl.load(addresses).to(tl.pointer_type(tl.int32)) + tl.program_id(0) * stride * stride, 1)


def test_a_loaded_pointer_is_checked_for_overflow_alone():
    out = zeros(8)
    addresses = dev(np.array([out.ctypes.data if isinstance(out, np.ndarray) else out.data_ptr()]))
    through_a_table[(2,)](addresses, 2)
    assert host(out).tolist() == [1, 0, 0, 0, 1, 0, 0, 0]
    assert "wraps in program (1, 0, 0)" in finding(through_a_table[(2,)], addresses, 2**16)


@tilepy.jit(do_not_specialize=["step", "scale"])
def fill(out, step, scale):
    tl.store(out + tl.program_id(0) * step + tl.arange(0, 16), tl.program_id(0) * scale)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_programs_may_store_one_value_to_one_place_but_not_two(dtype):
    fill[(3,)](zeros(48, dtype=dtype), 16, 1)
    fill[(3,)](zeros(48, dtype=dtype), 15, 0)
    message = finding(fill[(3,)], zeros(48, dtype=dtype), 15, 1)
    assert "program (0, 0, 0) stores to index 15 of 'out', and program (1, 0, 0) stores another value" in message


def test_a_shift_in_place_races():
    x = count(129)
    copy[(2,)](x, x, 128, 0)
    message = finding(copy[(2,)], x, x, 128, 1)
    assert "program (1, 0, 0) stores to index 64 of 'out', and program (0, 0, 0) loads it" in message
    assert message.startswith(place_of(copy, "tl.store")) and place_of(copy, "tl.load") in message


@tilepy.jit
def add_up(total, lock, HOW: tl.constexpr):
    if HOW == "first clears":
        tl.store(total, 0, tl.program_id(0) == 0)
    if HOW == "locked":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    if HOW == "locked" or HOW == "plain":
        tl.store(total, tl.load(total) + tl.program_id(0))
    else:
        tl.atomic_add(total, tl.program_id(0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_atomics_and_locks():
    for how in ["atomic", "locked"]:
        add_up[(5,)](total := zeros(1), zeros(1), how)
        assert host(total)[0] == 10
    assert "stores another value" in finding(add_up[(5,)], zeros(1), zeros(1), "plain")
    assert "updates it atomically" in finding(add_up[(5,)], zeros(1), zeros(1), "first clears")


@tilepy.jit
def last_finishes(parts, arrived, total):
    tl.store(parts + tl.program_id(0), tl.program_id(0))
    tl.debug_barrier()
    if tl.atomic_add(arrived, 1) == tl.num_programs(0) - 1:
        tl.store(total, tl.sum(tl.load(parts + tl.arange(0, 8))))


def test_the_last_program_may_read_what_the_others_stored():
    last_finishes[(8,)](zeros(8), zeros(1), total := zeros(1))
    assert host(total)[0] == 28


def test_a_grid_that_is_flattened():
    assert "program (0, 65536, 0)" in finding(column[(1, 65537)], zeros(65536), num_warps=1)


@tilepy.jit
def column(out):
    tl.store(out + tl.program_id(1), 1)


def test_the_tuner_passes_findings_on():
    tuned = tilepy.autotune([tilepy.Config({}, num_warps=n) for n in (1, 2)], key=[])(copy)
    assert "index 10 of 'x'" in finding(tuned[(1,)], count(10), zeros(64), 64, 0)
