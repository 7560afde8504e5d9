"""Loads, stores and atomics, through pointers, block pointers and descriptors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tiles import BF16, check, numbered, small_ints

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy.tools.tensor_descriptor import TensorDescriptor


def test_masks_fills_and_cache_options():
    x = numbered(40, dtype=np.float16) + 1
    live = np.arange(64) < 40
    padded = np.where(live, np.resize(x, 64), 0)
    expected = {"tl.load(x_ + i, i < 40)": padded, "tl.load(x_ + i, i < 40, 2.5)": np.where(live, padded, 2.5)}
    expected["tl.load(x_ + i, i < 40, other=-i)"] = np.where(live, padded, -np.arange(64)).astype(np.float16)
    expected["tl.load(x_ + i[:, None], i[:, None] < i[:2] * 40)"] = padded[:, None] * np.float16([0, 1])
    expected |= {"tl.load(x_ + 99, False, 3)": np.float16(3), "tl.load(x_ + 39 - i[:40].to(tl.uint8))": x[::-1]}
    for option in ["cache_modifier='.ca'", "cache_modifier='.cg'", "cache_modifier='.cv'", "volatile=True"]:
        expected[f"tl.load(x_ + i, i < 40, {option})"] = padded
    expected["tl.load(x_ + i, i < 40, eviction_policy='evict_last')"] = padded
    check(expected, "i = tl.arange(0, 64)", x=x)


def test_stores_cast_and_booleans_are_bytes():
    @tilepy.jit
    def kernel(flags, bytes_, halves):
        i = tl.arange(0, 4)
        tl.store(halves + i, tl.load(bytes_.to(tl.pointer_type(tl.int1)) + i) + 0.25, cache_modifier=".cs")
        tl.store(flags + i, i * 0.5, i != 3, eviction_policy="evict_first")

    flags, halves = dev(np.ones(4, bool)), dev(np.zeros(4, np.float16))
    kernel[(1,)](flags, dev(np.uint8([0, 1, 2, 255])), halves)
    assert host(flags).tolist() == [False, False, True, True]
    assert host(halves).tolist() == [0.25, 1.25, 1.25, 1.25]


def test_pointers_through_memory_and_choices():
    @tilepy.jit
    def kernel(table, a, b, out, flag):
        slots = table.to(tl.pointer_type(a.dtype))
        tl.store(slots, a)
        tl.store(table + 1, b.to(tl.int64) + 4)
        i = tl.arange(0, 2)
        tl.store(out + i, tl.load(tl.load(slots + i)))
        tl.store(out + 2 + i, tl.load(tl.where(i == flag, a, b) + 2))
        tl.store(out + 4, tl.load(a if flag else b))

    out = dev(np.zeros(5, np.int32))
    kernel[(1,)](dev(np.zeros(2, np.int64)), dev(np.int32([1, 2, 3])), dev(np.int32([4, 5, 6])), out, 0)
    assert host(out).tolist() == [1, 5, 3, 6, 4]


@pytest.mark.parametrize("stride", [2**30, -(2**30), 2**31 - 1])
def test_wide_offsets_stay_wide_and_narrow_ones_wrap(stride):
    x = numbered(16) + 5
    expected = {"tl.load(x_ + bias + (tl.full([16], 3, tl.int64) * stride + tl.arange(0, 16)))": x}
    expected["(stride * 3).to(tl.int64)"] = np.int64(np.int64(3 * stride).astype(np.int32))
    expected["tl.load(tl.make_block_ptr(x_ + bias, [4, 16], [stride, 1], [3, 0], [1, 16], [1, 0]))"] = x[None]
    check(expected, x=x, stride=np.int32(stride), bias=np.int64(-3 * stride))


@pytest.mark.parametrize(("size", "warps"), [(32, 1), (100, 4), (4096, 8)])
def test_a_program_reads_its_own_stores(size, warps):
    setup = (
        f"i = tl.arange(0, {size})\ntl.store(x_ + i, x * 2)\ny = tl.load(x_ + {size - 1} - i)\ntl.store(x_ + i, y + 1)"
    )
    x = numbered(size)
    expected = {"y": x[::-1] * 2, f"tl.load(x_ + (i + 17) % {size})": np.roll(x[::-1] * 2 + 1, -17)}
    check(expected, setup, options={"num_warps": warps}, x=x)


def test_empty_grids_and_tensors():
    @tilepy.jit
    def kernel(source, out, n):
        i = tl.arange(0, 16)
        tl.store(out + i, tl.load(source + i, i < n, other=5))

    nothing, out = dev(np.zeros(0, np.int32)), dev(np.zeros(16, np.int32))
    for grid in [(0,), (3, 0), (2, 2, 0), lambda meta: (0,)]:
        kernel[grid](nothing, out, 0)
    assert not host(out).any()
    kernel[(1,)](nothing, out, 0)
    assert_array_equal(host(out), np.full(16, 5))


UPDATES = {"add": np.add, "min": np.minimum, "max": np.maximum, "xchg": lambda old, new: new}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
ORDERINGS = ["", "sem='relaxed'", "sem='acquire', scope='cta'", "sem='release', scope='sys'", "'acq_rel', 'gpu'"]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64, np.float16, BF16])
def test_atomics_give_the_old_value(dtype):
    updates = UPDATES | BITWISE if np.dtype(dtype).kind in "iu" else UPDATES
    updates = updates if np.dtype(dtype).itemsize > 2 else {"add": np.add}
    memory = start = small_ints(50).astype(dtype)
    inputs, setup, expected = {}, "i = tl.arange(0, 50)\n", {}
    for n, (name, update) in enumerate(updates.items()):
        value = inputs[f"v{n}"] = small_ints(50, seed=n + 1).astype(dtype)
        setup += f"old{n} = tl.atomic_{name}(m_ + i, v{n}, i != 7, {ORDERINGS[n % 5]})\n"
        expected[f"old{n}[8:]"] = memory[8:]
        memory = np.where(np.arange(50) != 7, update(memory, value), memory)
    setup += "swapped = tl.atomic_cas(m_ + i, v0, tl.full([50], 9, v0.dtype))"
    expected |= {"swapped": memory, "tl.load(m_ + i)": np.where(memory == inputs["v0"], dtype(9), memory)}
    check(expected, setup, m=start, **inputs)


@pytest.mark.parametrize("place", ["counter_", "counter_ + tl.arange(0, 1)", "counter_ + tl.zeros([1, 1], tl.int32)"])
def test_a_single_atomic_runs_once_and_reaches_every_lane(place):
    expected = {"tl.ravel(ticket + tl.arange(0, 256))": 7 + numbered(256), "tl.load(counter_)": np.int32(17)}
    check(expected, f"ticket = tl.atomic_add({place}, 10)", counter=np.int32(7))


def test_a_lock_between_programs():
    @tilepy.jit
    def kernel(lock, total):
        i = tl.arange(0, 200)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total + i, tl.load(total + i) + tl.program_id(0))
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    total = dev(np.zeros(200, np.int32))
    kernel[(10,)](dev(np.zeros(1, np.int32)), total)
    assert_array_equal(host(total), np.full(200, 45))


def window(array, offsets, shape, fill=0):
    return np.pad(array, 64, constant_values=fill)[tuple(slice(64 + at, 64 + at + n) for at, n in zip(offsets, shape))]


@pytest.mark.parametrize("offsets", [(0, 0), (5, 8), (-3, -4), (40, 0)])
def test_block_pointers_and_descriptors_pad_outside_the_tensor(offsets):
    x = numbered(10, 12, dtype=np.float32) + 1
    setup = """
        block = tl.make_block_ptr(x_, (10, 12), (12, 1), (0, at[1]), (8, 6), (1, 0)).advance((at[0], 0))
        turned = tl.make_block_ptr(x_, (12, 10), (1, 12), (at[1], at[0]), (16, 4), (0, 1))
        desc = tl.make_tensor_descriptor(x_, [10, 12], [12, 1], [8, 8], "nan")
        rows = tl.make_tensor_descriptor(x_, [10, 12], [12, 1], [1, 8])
    """
    expected = {
        "tl.load(block, boundary_check=(0, 1))": window(x, offsets, (8, 6)),
        "tl.load(turned, boundary_check=[1, 0], padding_option='nan')": window(x, offsets, (4, 16), np.nan).T,
        "desc.load([at[0], at[1]])": window(x, offsets, (8, 8), np.nan),
        "rows.gather(at[0] + 7 - tl.arange(0, 8), at[1])": window(x, offsets, (8, 8))[::-1],
        "desc.shape[0] * desc.strides[0] + desc.block_shape[1]": np.int64(128),
    }
    check(expected, setup, x=x, at=np.int32(offsets))


def test_block_pointers_through_loops_and_branches():
    @tilepy.jit
    def kernel(source, out, rows, columns):
        read = tl.make_block_ptr(source, (rows, columns), (columns, 1), (0, 0), (4, 8), (1, 0))
        write = tl.make_block_ptr(out, (rows, columns), (1, rows), (0, 0), (4, 8), (0, 1))
        if tl.program_id(0):
            read, write = tl.advance(read, (4, 0)), tl.advance(write, (4, 0))
        for _ in range(0, columns, 8):
            tl.store(write, tl.load(read, boundary_check=(0, 1)).to(write.dtype.element_ty), boundary_check=(0, 1))
            read, write = tl.advance(read, (0, 8)), tl.advance(write, (0, 8))

    x, out = numbered(7, 21), dev(np.zeros((21, 7), np.float32))
    kernel[(2,)](dev(x), out, 7, 21)
    assert_array_equal(host(out), x.T)


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.float32])
def test_descriptors_from_the_host_store_and_reduce(dtype):
    updates = {"store": UPDATES["xchg"]} | {f"atomic_{name}": UPDATES[name] for name in ("add", "min", "max")}
    updates |= {f"atomic_{name}": update for name, update in BITWISE.items() if dtype is np.int32}

    @tilepy.jit
    def kernel(source, targets, methods: tl.constexpr):
        block = tl.load_tensor_descriptor(source, [0, 0, 0])
        for target, method in zip(targets, methods):
            getattr(target, method)([1, 2, 8], block)

    x, start = small_ints((2, 8, 16), dtype), small_ints((2, 9, 16), dtype, 1)
    outputs = [dev(start) for _ in updates]
    source, *targets = (TensorDescriptor.from_tensor(tensor, [2, 8, 16]) for tensor in [dev(x), *outputs])
    kernel[(1,)](source, tuple(targets), tuple(updates))
    for (name, update), output in zip(updates.items(), outputs):
        want = start.copy()
        want[1, 2:, 8:] = update(start[1, 2:, 8:], x[0, :7, :8])
        assert_array_equal(host(output), want, name)


@pytest.mark.parametrize("width", [61, 62, 64])
def test_descriptors_from_the_host_need_no_alignment(width):
    @tilepy.jit
    def kernel(source, target):
        at = [0, tl.program_id(0) * 32]
        target.store(at, source.load(at) + 1)

    x = numbered(64, width, dtype=np.float16) % 100
    out = dev(x * 0)
    kernel[(2,)](*(TensorDescriptor.from_tensor(tensor, [64, 32]) for tensor in (dev(x), out)))
    assert_array_equal(host(out), x + 1)


def test_a_descriptor_scatters_rows():
    x, rows = numbered(6, 8), np.int32([4, 9, 0, -1])
    want = x.copy()
    want[[4, 0], 4:] = -x[[0, 2], :4]
    setup = "tl.make_tensor_descriptor(x_, [6, 8], [8, 1], [1, 8]).scatter(-x[:4], rows, 4)"
    check({"tl.load(x_ + offsets((6, 8)))": want}, setup, x=x, rows=rows)


def test_hints_keep_values():
    setup = """
        i = tl.max_contiguous(tl.multiple_of(start + tl.arange(0, 64), 16), 16)
        tl.multiple_of(start, 16)
        tl.assume(start > 0)
        group = tl.max_constancy(i // 4, 4)
    """
    x = numbered(128)
    check({"tl.load(x_ + i)": x[16:80], "tl.load(x_ + group)": x[16:80] // 4}, setup, x=x, start=np.int32(16))
