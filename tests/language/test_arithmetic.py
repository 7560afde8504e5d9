"""The values of operators, casts and element-wise functions. tests/codegen has the exhaustive numerics."""

import numpy as np
import pytest
from tiles import BF16, check, check_like_numpy, numbered, small_ints

import tilepy
import tilepy.language as tl
from support import dev, host

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_truncate(dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 64), dtype)
    y = (y >> numbered(64, dtype=dtype) % 8 * (limits.bits // 8)) | 1
    shifts = numbered(64, dtype=dtype) % 8
    same = "x + y, x - y, x * y, x & y, x | y, x ^ y, ~x, -x, x << s, x >> s, x < y, x >= y, x != y, x * 3 + 100, x**3"
    expected = {text: eval(text, {"x": x, "y": y, "s": shifts}) for text in same.split(", ")}
    expected |= {"x % y": np.fmod(x, y), "x // y": (x - np.fmod(x, y)) // y, "tl.abs(x)": abs(x), "x**s": x**shifts}
    expected |= {"tl.minimum(x, y)": np.minimum(x, y), "max(x, y)": np.maximum(x, y), "x / y": np.float32(x / y)}
    if limits.bits >= 32:
        unsigned = [[int(v) % 2**limits.bits for v in operand] for operand in (x, y)]
        expected["tl.umulhi(x, y)"] = np.uint64([a * b >> limits.bits for a, b in zip(*unsigned)]).astype(dtype)
    check(expected, rtol=1e-6, x=x, y=y, s=shifts)


def test_mixed_signs_follow_c():
    x, u = np.int32([-1, 5, -7, 0]), np.uint32([1, 2**31, 3, 0])
    expected = {"x < u": x.view(np.uint32) < u, "x + u": x.view(np.uint32) + u, "u + x.to(tl.int64)": u + np.int64(x)}
    expected |= {"x >> u.to(tl.uint8).to(tl.int32)": x >> np.int32([1, 0, 3, 0]), "u.to(tl.uint8) > -1": x * 0 == 0}
    check(expected, x=x, u=u)


def test_constants_floor_and_run_time_values_truncate():
    expected = {"-7 // 2": np.int32(-4), "-7 % 2": np.int32(1), "v // 2": np.int32(-3), "v % 2": np.int32(-1)}
    expected |= {"tl.cdiv(7, 2)": np.int32(4), "tilepy.cdiv(-v, 2)": np.int32(4), "2**40 + 1": np.int64(2**40 + 1)}
    expected |= {
        "tilepy.next_power_of_2(-v)": np.int32(8),
        "float(v) / 2": np.float32(-3.5),
        "int(v / 2)": np.int32(-3),
    }
    check(expected, "v = -7")


def test_booleans():
    a, b = np.bool_([0, 0, 1, 1]), np.bool_([0, 1, 0, 1])
    expected = {
        "a and b": a & b,
        "a or b": a | b,
        "not a": ~a,
        "a + b": a ^ b,
        "a < b": a < b,
        "a * 2.5": np.float32(a * 2.5),
    }
    expected |= {"a.logical_and(b)": a & b, "a + 1": np.int32(a) + 1, "tl.maximum(a, b)": a | b, "a and True": a}
    check(expected, a=a, b=b)


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64])
def test_floats(dtype):
    x = np.array([1.5, -2.25, 0, np.inf, -np.inf, np.nan, 3, 0.5]).astype(dtype)
    y = np.array([2, 0.5, -1, 1, 4, 2, np.nan, 0.5]).astype(dtype)
    divided = np.float64 if dtype is np.float64 else np.float32
    compared = np.float32 if dtype is BF16 else dtype
    with np.errstate(all="ignore"):
        expected = {text: eval(text, {"x": x, "y": y}) for text in "x+y x-y x*y -x x<y x>=y x==y x!=y abs(x)".split()}
        expected |= {
            "x / y": divided(x) / divided(y),
            "x % y": np.fmod(divided(x), divided(y)),
            "x * 0.1": x * dtype(0.1),
            "x**2": x * x,
            "y**-1": (1 / divided(y)).astype(dtype),
            "tl.fma(x, y, y)": x * y + y,
            "tl.maximum(x, y)": np.fmax(x, y).astype(compared),
            "tl.minimum(x, y, tl.PropagateNan.ALL)": np.minimum(x, y).astype(compared),
            "tl.clamp(x, -1, 1)": np.fmin(np.fmax(divided(x), -1), 1).astype(compared),
            "tl.clamp(x, -1, 1, propagate_nan=tl.PropagateNan.ALL)": np.clip(divided(x), -1, 1).astype(compared),
            "tl.where(x > 1, x, 2)": np.where(x > 1, x, dtype(2)),
        }
    check(expected, rtol=3e-7, x=x, y=y)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_math_functions(dtype, error):
    x = np.linspace(0.1, 5, 50).astype(dtype)
    expected = {f"tl.{name}(x)": getattr(np, name)(x) for name in "exp exp2 log log2 sin cos sqrt floor ceil".split()}
    expected |= {"x.rsqrt()": 1 / np.sqrt(x), "x.sigmoid()": 1 / (1 + np.exp(-x)), "x**0.5": x**0.5, "2**x": 2**x}
    check(expected, rtol=error, x=x)


def test_literals_round_once_to_the_tensors_type():
    values = [0.1, 65519.0, 65520.0, 1e-7, 2.0**-25, 3 * 2.0**-25, 1 + 2.0**-11 + 2.0**-40, -1e30, 1e-40]
    with np.errstate(over="ignore"):
        expected = {f"tl.full([], {v!r}, tl.float16)": np.float16(v) for v in values}
    expected |= {f"tl.full([], {v!r}, tl.bfloat16)": BF16(v) for v in values}
    check(expected | {"one * 0.1": np.float64(0.1), "tl.cast(0.1, tl.float64)": np.float64(0.1)}, one=1.0)


def test_casts():
    x = np.float32([1.7, -1.7, 300.9, -0.0, 1 + 2**-11 + 2**-12, 0.4, 1e10, np.nan])
    expected = {
        "x.to(tl.int32)": np.int32([1, -1, 300, 0, 1, 0, 2**31 - 1, 0]),
        "x.to(tl.int1)": x != 0,
        "x.to(tl.uint32, bitcast=True)": x.view(np.uint32),
        "x[4].to(tl.float16)": np.float16(1 + 2**-10),
        "tl.cast(x[4], tl.float16, 'rtz')": np.float16(1),
        "x[:3].to(tl.int32).to(tl.uint8).to(tl.int64)": np.int64([1, 255, 44]),
        "x[:3].to(tl.float8e4nv).to(tl.int16)": np.int16([1, -1, 288]),
    }
    check(expected, x=x)


def test_broadcasting_pads_on_the_left():
    inputs = {"a": numbered(2, 1, 4), "b": numbered(3, 1), "c": numbered(4), "s": np.int32(5)}
    check_like_numpy(["a + b", "b * c - s", "(a > b) & (c < s)", "c[:, None] - a"], **inputs)


def test_swizzle2d():
    i, j = np.indices((5, 3), np.int32)
    order = [(row, column) for first in (0, 2, 4) for column in range(3) for row in range(first, min(first + 2, 5))]
    check({"tl.join(*tl.swizzle2d(i, j, 5, 3, 2))": np.int32(order).reshape(5, 3, 2)}, i=i, j=j)


def test_inline_assembly():
    x, y = small_ints((2, 512), np.uint8, low=0, high=256)
    setup = """
        wide = x.to(tl.int32)
        total, product = tl.inline_asm_elementwise(
            "add.s32 $0, $2, $3; mul.lo.s32 $1, $2, $3;", "=&r,=r,r,r", [wide, 3], (tl.int32, tl.int32), True, 1)
        packed = tl.inline_asm_elementwise("xor.b32 $0, $1, $2;", "=r, r, r", [x, y], tl.uint8, is_pure=True, pack=4)
    """
    check({"total": np.int32(x) + 3, "product": np.int32(x) * 3, "packed": x ^ y}, setup, x=x, y=y)


def test_no_argument_value_stops_a_kernel_from_compiling():
    @tilepy.jit
    def kernel(out, stride):
        for _ in range(2):
            stride += stride.to(tl.int64).to(stride.dtype)
        tl.store(out, stride.to(tl.int64) * 2**33)

    out = dev(np.zeros(1, np.int64))
    for stride in (3, 16, 1, 0, -1):
        kernel[(1,)](out, stride)
        assert host(out) == [stride * 2**35]


def test_annotated_scalars_arrive_in_their_width():
    @tilepy.jit
    def kernel(out, half: tl.float16, brain: tl.bfloat16, double: tl.float64, byte: tl.uint8, long: tl.int64):
        for at, value in enumerate((half, brain, double, byte + 200, long << 40)):
            tl.store(out + at, value)

    out = dev(np.zeros(5))
    kernel[(1,)](out, 0.1, 0.1, 0.1, 100, 1)
    assert host(out).tolist() == [float(np.float16(0.1)), float(BF16(0.1)), 0.1, 44, 2**40]
