"""Casts round once and are exact for every code. The reference searches a table of each format's values."""

from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host

BYTES = {
    tl.float8e4nv: (ml_dtypes.float8_e4m3fn, 1),
    tl.float8e5: (ml_dtypes.float8_e5m2, 1),
    tl.float8e4b15: (ml_dtypes.float8_e4m3fn, 2.0**-8),
    tl.float8e4b8: (ml_dtypes.float8_e4m3fnuz, 1),
    tl.float8e5b16: (ml_dtypes.float8_e5m2fnuz, 1),
}
NARROW = BYTES | {tl.float16: (np.float16, 1), tl.bfloat16: (ml_dtypes.bfloat16, 1)}
FLOATS = NARROW | {tl.float32: (np.float32, 1), tl.float64: (np.float64, 1)}
INTS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tl_int(dtype):
    return getattr(tl, np.dtype(dtype).name)


def code_type(kind):
    return np.dtype(f"u{kind.primitive_bitwidth // 8}")


def decode(codes, kind):
    dtype, scale = FLOATS[kind]
    return codes.view(dtype).astype(np.float64) * scale


def all_codes(kind):
    return np.arange(2**kind.primitive_bitwidth).astype(code_type(kind))


@cache
def finite_sizes(kind):
    """By code, and so in rising order."""
    values = decode(all_codes(kind), kind)[: 2 ** (kind.primitive_bitwidth - 1)]
    return values[np.isfinite(values)]


def encode(values, kind, toward_zero=False):
    if kind not in NARROW:
        nearest = values.astype(FLOATS[kind][0])
        return nearest.view(code_type(kind)) - (toward_zero & (np.abs(nearest) > np.abs(values)))
    table, sizes = finite_sizes(kind), np.abs(values)
    codes = np.searchsorted(table, sizes, "right") - 1
    if not toward_zero:
        middle = (table[codes] + np.append(table, 2 * table[-1] - table[-2])[codes + 1]) / 2
        codes += (sizes > middle) | ((sizes == middle) & (codes % 2 == 1))
    codes = np.minimum(codes, len(table) - 1) if kind in BYTES else np.where(np.isinf(sizes), len(table), codes)
    sign = 2 ** (kind.primitive_bitwidth - 1)
    if kind in (tl.float8e4b8, tl.float8e5b16):
        return np.where(np.isnan(values), sign, codes | sign * (np.signbit(values) & (codes > 0))).astype(np.uint8)
    return np.where(np.isnan(values), sign - 1, codes | sign * np.signbit(values)).astype(code_type(kind))


@tilepy.jit
def cast_kernel(src, dst, FROM: tl.constexpr, TO: tl.constexpr, MODE: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + i).to(FROM, bitcast=True).to(TO, fp_downcast_rounding=MODE)
    tl.store(dst + i, x.to(dst.dtype.element_ty, bitcast=True))


def cast(codes, source, target, mode=None, block=256):
    padded = np.resize(codes, -(-len(codes) // block) * block)
    out = dev(np.zeros(len(padded), code_type(target)))
    cast_kernel[(len(padded) // block,)](dev(padded), out, source, target, mode, block, num_warps=1)
    return host(out)[: len(codes)]


def assert_codes(got, want, kind):
    """A NaN of 16 bits or more may have any payload."""
    if kind not in BYTES:
        is_nan = np.isnan(decode(want, kind))
        assert_array_equal(np.isnan(decode(got, kind)), is_nan)
        got, want = got[~is_nan], want[~is_nan]
    assert_array_equal(got, want)


def hard_cases(source, target):
    """Every code of a narrow source; else the target's values and ties, their neighbours, and random codes."""
    if source in NARROW:
        return all_codes(source)
    rng, codes = np.random.default_rng(0), code_type(source)
    table = finite_sizes(target) if target in NARROW else np.sort(np.abs(rng.standard_normal(9).astype(np.float32)))
    table = np.append(table, 2 * table[-1] - table[-2]).astype(np.float64)
    points = np.concatenate([table, (table[1:] + table[:-1]) / 2])
    if len(points) > 2000:
        points = np.concatenate([np.sort(points)[[*range(300), *range(-300, 0)]], rng.choice(points, 1400)])
    near = np.append(points, [np.inf, np.nan]).astype(FLOATS[source][0])
    near = np.concatenate([near, -near]).view(codes)
    return np.concatenate([near, near + 1, near - 1, rng.integers(0, 256, 2048 * codes.itemsize, np.uint8).view(codes)])


@pytest.mark.parametrize(("source", "target"), [(a, b) for a in FLOATS for b in FLOATS if a != b], ids=str)
def test_between_floats(source, target):
    codes = hard_cases(source, target)
    values = decode(codes, source)
    assert_codes(cast(codes, source, target), encode(values, target), target)
    if target.primitive_bitwidth < source.primitive_bitwidth:
        assert_codes(cast(codes, source, target, "rtz"), encode(values, target, True), target)


@pytest.mark.parametrize("kind", [tl.float8e4nv, tl.float8e5, tl.float16, tl.bfloat16], ids=str)
def test_single_elements(kind):
    codes = hard_cases(tl.float32, kind)[::7]
    narrow = encode(decode(codes, tl.float32), kind)
    assert_codes(cast(codes, tl.float32, kind, block=32), narrow, kind)
    assert_codes(cast(narrow, kind, tl.float32, block=32), encode(decode(narrow, kind), tl.float32), tl.float32)


def as_odd_double(value):
    """Rounds to odd, so that a second rounding to fewer bits is right."""
    extra = max(abs(value).bit_length() - 53, 0)
    return float((value >> extra | (value % 2**extra != 0)) << extra)


@pytest.mark.parametrize("target", [tl.float8e4nv, tl.float16, tl.bfloat16, tl.float32, tl.float64], ids=str)
@pytest.mark.parametrize("dtype", INTS)
def test_from_integers(dtype, target):
    info = np.iinfo(dtype)
    ties = [(2**bits + odd) << shift for bits in (4, 8, 11, 24, 53) for odd in (1, 3) for shift in range(60)]
    values = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    values = [v for v in [*values, *range(-300, 300), info.min, info.max] if info.min <= v <= info.max]
    doubles = np.array([float(v) if target == tl.float64 else as_odd_double(v) for v in values])
    assert_array_equal(cast(np.array(values, dtype), tl_int(dtype), target), encode(doubles, target))


@pytest.mark.parametrize("source", [tl.float16, tl.bfloat16, tl.float32, tl.float64], ids=str)
@pytest.mark.parametrize("dtype", INTS)
def test_to_integers_truncates_and_saturates(dtype, source):
    info = np.iinfo(dtype)
    sizes = np.array([0, 0.5, 0.99, 1.5, 2.5, 100.9, np.inf, np.nan] + [2.0**k for k in range(66)])
    codes = encode(np.concatenate([sizes, -sizes]), source)
    codes = np.concatenate([codes, codes - 1, codes + 1])
    values = np.nan_to_num(decode(codes, source), nan=0)
    want = [min(max(int(Fraction(v)), info.min), info.max) for v in values]
    assert_array_equal(cast(codes, source, tl_int(dtype)).view(dtype), np.array(want, dtype))


@pytest.mark.parametrize("target", [tl.float16, tl.bfloat16], ids=str)
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.uint8, np.int16])
def test_bit_fields_convert_without_the_conversion_unit(dtype, target):
    @tilepy.jit
    def kernel(src, dst, TO: tl.constexpr):
        i = tl.arange(0, 1024)
        w = tl.load(src + i)
        field = (w >> (i % 2 * 4).to(w.dtype)) & 15
        signed = field.to(tl.int32)
        rows = (field, signed - 8, 3 - signed, (w & 127), (w & 3) + 100, w >> (w.dtype.primitive_bitwidth - 4))
        for row in tl.static_range(6):
            tl.store(dst + row * 1024 + i, rows[row].to(TO))

    w = np.random.default_rng(0).integers(0, 256, 1024 * dtype().itemsize, np.uint8).view(dtype)
    out = dev(np.zeros((6, 1024), np.float32))
    compiled = kernel[(1,)](dev(w), out, target)
    field = (w >> np.arange(1024) % 2 * 4) & 15
    assert_array_equal(host(out), [field, field - 8, 3 - field, w & 127, (w & 3) + 100, w >> 8 * w.itemsize - 4])
    assert "cvt.rn" not in compiled.asm["ptx"]


@pytest.mark.parametrize("target", [tl.float16, tl.bfloat16], ids=str)
def test_bit_fields_just_too_wide_for_the_fast_path(target):
    @tilepy.jit
    def kernel(src, dst, TO: tl.constexpr):
        i = tl.arange(0, 4096)
        w = tl.load(src + i)
        rows = (w & 128, w & 255, w & 1023, w & 1024, (w & 127) - 129, (w & 1023) + 1025, (w & 15) + 2147483640, w | 3)
        for row in tl.static_range(8):
            tl.store(dst + row * 4096 + i, rows[row].to(TO).to(tl.uint16, bitcast=True))

    w = np.arange(-2048, 2048, dtype=np.int32)
    out = dev(np.zeros((8, 4096), np.uint16))
    kernel[(1,)](dev(w), out, target, num_warps=16)
    rows = [w & 128, w & 255, w & 1023, w & 1024, (w & 127) - 129, (w & 1023) + 1025, (w & 15) + 2147483640, w | 3]
    assert_array_equal(host(out), encode(np.array(rows, np.float64), target))
