"""Rows: borrowed, computed in place, broken by masks, and with indices that are not what they seem."""

import ctypes
import mmap
import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from on_cpu import native, width  # noqa: F401

import tilepy
import tilepy.language as tl


def fenced(count, dtype):
    """An array that ends where an inaccessible page begins."""
    size = -(-count * np.dtype(dtype).itemsize // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    return memory[:size].view(dtype)[-count:]


@tilepy.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["src", "dst"])
def increment(src, dst, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + i, tl.load(src + i, i < n) + 1, i < n)


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_masked_elements_are_never_touched(dtype):
    for n in (1, 15, 16, 17, 63, 64, 65, 127):
        src, dst = fenced(n, dtype), fenced(n, dtype)
        src[:] = np.arange(n)
        increment[(3,)](src, dst, n, 64)
        assert_array_equal(dst, src + 1)


@pytest.mark.usefixtures("width")
def test_a_store_may_overlap_the_load_that_it_is_computed_from():
    @tilepy.jit(do_not_specialize_on_alignment=["src", "dst"])
    def widen_and_mirror(src, dst, MIRROR: tl.constexpr):
        i = tl.arange(0, 64)
        x = tl.load(src + i)
        tl.store(dst + i, (tl.flip(x, 0) if MIRROR else x).to(dst.dtype.element_ty))

    for shift in (-64, -63, -17, -1, 0, 1, 16, 63, 64):
        for mirror in (False, True):
            memory = np.arange(256, dtype=np.int32)
            want = memory.copy()
            want[64 + shift :][:64] = memory[64:128][:: -1 if mirror else 1]
            widen_and_mirror[(1,)](memory[64:], memory[64 + shift :], mirror)
            assert_array_equal(memory, want)
    memory = np.arange(128, dtype=np.int32)
    widen_and_mirror[(1,)](memory, memory.view(np.int64), False)
    assert_array_equal(memory.view(np.int64), np.arange(64))


def test_a_loaded_tile_outlives_the_memory_that_it_came_from():
    @tilepy.jit
    def kernel(x, y, same_as_x, out):
        i = tl.arange(0, 32)
        at = i[:, None] * 40 + i
        first, second, square = tl.load(x + i), tl.load(y + i), tl.load(x + at)
        tl.store(same_as_x + i, second)
        tl.store(y + i, first)
        tl.store(out + at, tl.dot(square, square))

    x, y, out = np.arange(1280, dtype=np.float32) % 7, -np.ones(32, np.float32), np.zeros((32, 40), np.float32)
    square = x.reshape(32, 40)[:, :32].copy()
    kernel[(1,)](x, y, x, out)
    assert_array_equal(np.stack([x[:32], y]), [[-1] * 32, square[0]])
    assert_array_equal(out[:, :32], square @ square)


@pytest.mark.usefixtures("width")
def test_rows_that_only_look_consecutive():
    @tilepy.jit(do_not_specialize=["start", "n"])
    def kernel(src, out, start, n):
        i = tl.arange(0, 64)
        j = start + i
        tl.store(out + i, tl.load(src + j % n))
        tl.store(out + 64 + i, tl.load(src + j // n * 7 + j % n))
        tl.store(out + 128 + i, tl.load(src + j.to(tl.int8)))
        tl.store(out + 192 + i, tl.load(src + j.to(tl.uint8)))
        tl.store(out + 256 + i, tl.load(src + (j & 127)))
        tl.store(out + 320 + i, tl.load(src + i, j * 2**24 < 2**30, -1))
        tl.store(out + 384 + i, tl.load(src + i, (j.to(tl.uint32) < 100) | (j > 150), -1))

    src, out, i = np.arange(-2000, 2000, dtype=np.int32)[2000:], np.zeros((7, 64), np.int32), np.arange(64)
    for start in (-70, -30, 0, 1, 36, 37, 64, 65, 100, 151, 200):
        for n in (-100, 5, 64, 100):
            kernel[(1,)](src, out, start, n)
            j = (start + i).astype(np.int32)
            rest = np.fmod(j, n)
            want = [rest, (j - rest) // n * 7 + rest, j.astype(np.int8), j.astype(np.uint8), j & 127]
            want += [np.where(j * np.int32(2**24) < 2**30, i, -1), np.where((j >= 0) & (j < 100) | (j > 150), i, -1)]
            assert_array_equal(out, want, f"start {start}, n {n}")


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_transposes(dtype):
    @tilepy.jit
    def kernel(src, dst, rows, columns):
        r = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
        c = tl.program_id(1) * 64 + tl.arange(0, 64)
        inside = (r < rows) & (c < columns)
        tl.store(dst + c * rows + r, tl.load(src + r * columns + c, inside), inside)

    src, dst = fenced(70 * 131, dtype).reshape(70, 131), fenced(70 * 131, dtype).reshape(131, 70)
    src[:] = np.random.default_rng(0).integers(-99, 99, src.shape)
    kernel[(3, 3)](src, dst, 70, 131)
    assert_array_equal(dst, src.T)


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("offset", [0, 4])
def test_outputs_larger_than_the_caches(offset):
    n = (17 << 20) // 4 - 5
    src, dst = np.arange(n, dtype=np.int32), np.frombuffer(mmap.mmap(-1, 18 << 20), np.int32)[offset:]
    compiled = increment[(tilepy.cdiv(n, 1024),)](src, dst, n, 1024)
    assert "nontemporal" in compiled.asm["llir"]
    assert_array_equal(dst[:n], src + 1)
    assert not dst[n:].any()


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("length", [768, 1001])
def test_masked_rows_of_outputs_larger_than_the_caches(length):
    @tilepy.jit
    def kernel(src, dst, length):
        i = tl.arange(0, 1024)
        row = tl.program_id(0) * 1024
        tl.store(dst + row + i, tl.load(src + row + i, i < length) + 1, i < length)

    src = np.arange(4200 * 1024, dtype=np.int32).reshape(-1, 1024)
    dst = np.frombuffer(mmap.mmap(-1, src.nbytes), np.int32).reshape(src.shape)
    kernel[(len(src),)](src, dst, length)
    assert_array_equal(dst, np.where(np.arange(1024) < length, src + 1, 0))


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_a_row_that_is_read_in_place_up_to_its_mask_serves_every_op(dtype):
    @tilepy.jit(do_not_specialize=["n"])
    def kernel(src, out, n, trips):
        i, small = tl.arange(0, 2048), tl.arange(0, 16)
        square = small[:, None] * 128 + tl.arange(0, 128)
        x, left = tl.load(src + i, i < n, 2), tl.load(src + square, square < n, 2)
        y = x.to(tl.float32)
        flipped, picked = tl.reshape(tl.trans(tl.reshape(x, (32, 64))), (2048,)), tl.gather(x, i * 5 % 2048, 0)
        total, sums, product = tl.max(x), tl.cumsum(y), tl.zeros((16, 16), tl.float64)
        for trip in range(trips):
            product += tl.dot(left, tl.full((128, 16), trip, left.dtype), input_precision="ieee")
        tl.store(out + i, flipped + picked + sums + total)
        tl.store(out + 2048 + small, tl.max(product, 1))

    src, i = np.random.default_rng(0).integers(-4, 5, 2048).astype(dtype), np.arange(2048)
    for n in 0, 15, 64, 191, 1000, 2047, 2048:
        out, x = np.zeros(2064), np.where(i < n, src, 2)
        kernel[(1,)](src, out, n, 2)
        assert_array_equal(out[:2048], x.reshape(32, 64).T.ravel() + x[i * 5 % 2048] + x.cumsum() + x.max(), f"n {n}")
        assert_array_equal(out[2048:], x.reshape(16, 128).sum(1), f"n {n}")


@pytest.mark.usefixtures("width")
def test_a_masked_row_may_be_stored_over_itself():
    @tilepy.jit(do_not_specialize=["shift", "loaded", "stored"])
    def kernel(x, shift, loaded, stored):
        i = tl.arange(0, 1024)
        tl.store(x + 200 + shift + i, tl.load(x + 200 + i, i < loaded, -5) * 2, i < stored)

    for shift in -100, -1, 0, 1, 100:
        for loaded, stored in (700, 700), (300, 900), (900, 300), (1024, 70):
            x = np.arange(1400, dtype=np.int32)
            wanted = x.copy()
            wanted[200 + shift :][:stored] = np.where(np.arange(1024) < loaded, x[200:1224], -5)[:stored] * 2
            kernel[(1,)](x, shift, loaded, stored)
            assert_array_equal(x, wanted, f"shift {shift}, {loaded} loaded, {stored} stored")


@pytest.mark.usefixtures("width")
def test_long_rows_whose_masks_end_anywhere():
    @tilepy.jit(do_not_specialize=["start", "n"])
    def kernel(out, start, n):
        i = tl.arange(0, 256)
        j = start + i
        tl.store(out + i, i, j < n)
        tl.store(out + 256 + i, i, (n >= j) & (j > 20) & (start != 3))
        tl.store(out + 512 + i, i, j.to(tl.int64) <= n)
        tl.store(out + 768 + tl.arange(0, 2)[:, None] * 256 + i, i, j < n)

    i = np.arange(256)
    for start in (-(2**31), -40, 0, 3, 21, 2**31 - 100):
        for n in (-(2**31), -1, 0, 16, 77, 255, 256, 2**31 - 1):
            out, j = np.full((5, 256), -1, np.int32), (start + i).astype(np.int32)
            kernel[(1,)](out, start, n)
            masks = [j < n, (n >= j) & (j > 20) & (start != 3), j <= n, j < n, j < n]
            assert_array_equal(out, np.where(masks, i, -1), f"start {start}, n {n}")


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_long_loads_end_at_their_masks(dtype):
    @tilepy.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["src"])
    def kernel(src, out, n):
        i = tl.arange(0, 256)
        tl.store(out + i, tl.load(src + i, i < n, -i))
        tl.store(out + 256 + i, tl.load(src + i, (i < n) & (i > 20), 7))
        tl.store(out + 512 + i, tl.load(src + i % 50, i < n, 7))

    i, out = np.arange(256), np.zeros((3, 256), dtype)
    for n in (1, 16, 49, 77, 255, 256):
        src = fenced(n, dtype)
        src[:] = np.arange(n)
        kernel[(1,)](src, out, n)
        assert_array_equal(
            out, [np.where(i < n, i, -i), np.where((i < n) & (i > 20), i, 7), np.where(i < n, i % 50, 7)]
        )


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_flat_indices_that_repeat_or_stride(dtype):
    @tilepy.jit(do_not_specialize=["start", "n", "size"])
    def kernel(src, out, start, n, size):
        i = tl.arange(0, 512)
        tl.store(out + i, tl.load(src + 60 + (start + i) // size % 7, i < n, -1))
        tl.store(out + 512 + i, tl.load(src + i // 128, i < n, -1))
        tl.store(out + 1024 + (511 - i), tl.load(src + i * 3 % 120), i < n)

    src, i = np.arange(120).astype(dtype), np.arange(512)
    for start, n, size in [(0, 512, 128), (-200, 500, 100), (3, 70, 5), (64, 0, 64), (100, 511, -300)]:
        out = np.full((3, 512), -1, dtype)
        compiled = kernel[(1,)](src, out, start, n, size)
        want = [60 + np.fmod(np.trunc((start + i) / size), 7), i // 128, i * 3 % 120]
        assert_array_equal([out[0], out[1], out[2, ::-1]], np.where(i < n, want, -1))
    assert any("with the same address" in remark.text for remark in compiled.remarks)


def test_a_factor_that_is_read_in_place_serves_other_ops():
    @tilepy.jit
    def kernel(src, out):
        i = tl.arange(0, 32)
        x = tl.load(src + i[:, None] * 40 + i)
        picked = tl.gather(x, (i[:, None] + 3 * i) % 32, 0)
        result = tl.dot(x, x.T) + picked + tl.sum(x, 0) + tl.cumsum(x, 1)
        tl.store(out + i[:, None] * 32 + i, tl.dot(result, x))

    src, out, i = np.arange(1280, dtype=np.float32).reshape(32, 40) % 7, np.zeros((32, 32), np.float32), np.arange(32)
    kernel[(1,)](src, out)
    x = src[:, :32]
    assert_array_equal(out, (x @ x.T + x[(i[:, None] + 3 * i) % 32, i] + x.sum(0) + x.cumsum(1)) @ x)


def test_carried_tiles_change_places():
    @tilepy.jit
    def kernel(src, out, trips):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
        a = tl.load(src + at)
        b, c = a, a * 2
        for _ in range(trips):
            a, b, c = b.T + 1, c - a, tl.dot(a, c, c) % 5
        tl.store(out + at, a + 100 * b + 10000 * c)

    a = b = (np.arange(1024, dtype=np.float32) % 3).reshape(32, 32)
    c, out = a * 2, np.zeros_like(a)
    kernel[(1,)](a, out, 4)
    for _ in range(4):
        a, b, c = b.T + 1, c - a, np.fmod(a @ c + c, 5)
    assert_array_equal(out, a + 100 * b + 10000 * c)


def test_read_only_arrays_may_be_read_and_not_written():
    class Exported:
        def __init__(self, array):
            self.__dict__.update(array=array)

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    frozen, out = np.zeros(64, np.float32), np.zeros(64, np.float32)
    frozen.flags.writeable = False
    for wrap in (np.asarray, Exported):
        increment[(1,)](wrap(frozen), wrap(out), 64, 64)
        with pytest.raises(ValueError, match=r"increment\(\), argument 'dst': it is read-only"):
            increment[(1,)](wrap(out), wrap(frozen), 64, 64)
    assert out.all() and not frozen.any()


def test_remarks_tell_rows_from_gathers():
    @tilepy.jit
    def kernel(src, out, n):
        i = tl.arange(0, 32)
        x = tl.load(src + i[:, None] + i * n)
        x += tl.load(src + i % n) + tl.load(src + 3 * i)
        tl.store(out + i * n, tl.sum(tl.dot(x, x), 0))

    compiled = kernel.compile(np.zeros(1, np.float16), np.zeros(1, np.float32), 7, target="cpu_baseline")
    assert [remark.text for remark in compiled.remarks] == [
        "load: rows of 32 consecutive elements",
        "load: rows of 32 consecutive elements, unless one crosses a multiple of a divisor",
        "load: an element at a time, as neighbours are not consecutive in memory",
        f"dot: multiplies f32, with {'4 by 8' if platform.machine() == 'x86_64' else '6 by 16'} sums in registers",
        "store: nothing is known of the addresses, so each vector is tested",
    ]
    assert compiled.metadata.target[:2] == ("cpu", "baseline") and compiled.asm["o"].startswith(b"\x7fELF")
