"""What a launch takes as arguments, options and grids, and what it refuses."""

import enum
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import SIMULATED, TARGET, dev, host


@tilepy.jit
def put(out, value):
    tl.store(out, value)


@tilepy.jit
def has_type(value, TYPE: tl.constexpr):
    tl.static_assert(value.dtype == TYPE)


@tilepy.jit
def digits(out, a, b=2, *, C: tl.constexpr = 3):
    tl.store(out, a * 100 + b * 10 + C)


@tilepy.jit
def where_am_i(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.store(out + at, at + tl.num_programs(2))


def stored(kernel, *args, dtype=np.int64, **kwargs):
    out = dev(np.zeros(1, dtype))
    kernel[1,](out, *args, **kwargs)
    return host(out)[0]


class Level(enum.IntEnum):
    HIGH = 5


class Pair(NamedTuple):
    x: object
    y: object


def test_binding():
    assert stored(digits, 7) == 723
    assert stored(digits, 7, 8, C=9) == 789
    assert stored(digits, C=4, b=5, a=6) == 654
    assert stored(digits, **{"".join("a"): 7}, num_warps=None, waves_per_eu=2, kpack=2, matrix_instr_nonkdim=16) == 723


@pytest.mark.parametrize(
    "args, kwargs, error, message",
    [
        ((), {}, TypeError, r"digits\(\) is missing the argument 'a'"),
        ((1, 2, 3), {}, TypeError, "takes 3 positional arguments but 4 were given"),
        ((1,), {"a": 1}, TypeError, "multiple values for argument 'a'"),
        ((1,), {"D": 1}, TypeError, "no parameter or launch option 'D'"),
        ((1,), {"D": 1}, KeyError, "no parameter or launch option 'D'"),
        (("text",), {}, TypeError, "argument 'a': expected a tensor.*str.*tl.constexpr"),
        (([1],), {}, TypeError, "argument 'a': expected a tensor.*list"),
        ((1j,), {}, TypeError, "argument 'a'.*complex"),
        ((2**64,), {}, OverflowError, "argument 'a': it does not fit in 64 bits"),
        ((-(2**63) - 1,), {}, OverflowError, "argument 'a': it does not fit in 64 bits"),
        ((np.zeros(1, complex),), {}, TypeError, "argument 'a': kernels have no type for elements of complex128"),
        ((np.zeros(1, ">i4"),), {}, TypeError, "argument 'a': kernels have no type for elements of >i4"),
        ((np.zeros(9, np.int8)[1:5].view(np.int32),), {}, ValueError, "not a multiple of its element size, 4"),
        ((tilepy.MockTensor(tl.int32),), {}, ValueError, "argument 'a': it has no memory"),
        (((2,) * 500,), {}, ValueError, "at most 480 run-time values"),
        ((1,), {"num_warps": 3}, ValueError, "num_warps must be a power of two, not 3"),
        ((1,), {"num_warps": 64}, tilepy.OutOfResources, "threads"),
        ((1,), {"num_warps": "4"}, TypeError, "num_warps must be a small integer"),
        ((1,), {"num_stages": -1}, ValueError, "num_stages must be a small integer"),
    ],
)
def test_bad_arguments(args, kwargs, error, message):
    with pytest.raises(error, match=message):
        stored(digits, *args, **kwargs)
    assert stored(digits, 7) == 723


def test_nesting_is_limited():
    nested, circular = 1, []
    circular.append(circular)
    for _ in range(10_000):
        nested = (nested,)
    for arguments in ({"a": nested}, {"a": 1, "C": nested}, {"a": 1, "C": circular}):
        with pytest.raises(ValueError, match="nested more than 32 deep"):
            stored(digits, **arguments)


def test_a_kernel_is_not_called_directly():
    with pytest.raises(RuntimeError, match=r"put\[grid\]"):
        put(None, 1)
    for wrong in (lambda: 0, int, 3):
        with pytest.raises(TypeError, match="defined with def"):
            tilepy.jit(wrong)


def test_the_types_of_numbers():
    cases = {
        tl.int32: [0, 1, -(2**31), 2**31 - 1, np.int64(3), Level.HIGH],
        tl.int64: [2**31, -(2**31) - 1, 2**63 - 1, -(2**63)],
        tl.uint64: [2**63, 2**64 - 1],
        tl.int1: [True, np.False_],
        tl.float32: [0.5, np.float64(2)],
    }
    for kind, values in cases.items():
        for value in values:
            has_type.compile(value, kind, target="sm_90")
    for value in (-(2**31), 2**31, -(2**63), 1, 0):
        assert stored(put, value) == value
    assert stored(put, 2**64 - 1, dtype=np.uint64) == 2**64 - 1


def test_the_types_of_tensors():
    kinds = {np.bool_: tl.int1, np.uint16: tl.uint16, np.int64: tl.int64, np.float16: tl.float16}
    kinds |= {ml_dtypes.bfloat16: tl.bfloat16, ml_dtypes.float8_e4m3fn: tl.float8e4nv}
    kinds |= {ml_dtypes.float8_e5m2: tl.float8e5}
    for theirs, ours in kinds.items():
        has_type[1,](dev(np.zeros(4, theirs)), tl.pointer_type(ours))


def test_annotations_fix_types():
    @tilepy.jit
    def typed(out, half: tl.float16, brain: tl.bfloat16, double: "fp64", byte: tl.uint8, real: float):  # noqa: UP037
        tl.static_assert(half.dtype == tl.float16 and byte.dtype == tl.uint8 and real.dtype == tl.float32)
        tl.store(out, half)
        tl.store(out + 1, brain)
        tl.store(out + 2, double)
        tl.store(out + 3, byte)
        tl.store(out + 4, real)

    out = dev(np.zeros(5))
    for x in (0.1, -0.0, 1e-7, 6.1e-5, 2049, 2051, 65519.9, 65520, 1e39, -np.inf, np.nan, 1.00390625):
        typed[1,](out, x, x, x, 255, x)
        with np.errstate(over="ignore"):
            expected = [float(kind(x)) for kind in (np.float16, ml_dtypes.bfloat16, float)] + [255, np.float32(x)]
        np.testing.assert_array_equal(host(out), expected)
    with pytest.raises(OverflowError, match="'byte': 256 does not fit in u8"):
        typed[1,](out, 0, 0, 0, 256, 0)
    with pytest.raises(TypeError, match="'byte': it is declared as u8, which takes no float"):
        typed[1,](out, 0, 0, 0, 0.5, 0)


def test_tuples_none_and_functions():
    @tilepy.jit
    def double(x):
        return 2 * x

    @tilepy.jit
    def nested(out, pair, bias, apply):
        value = tl.load(pair.x) + pair.y[0] + pair.y[1]
        if bias is not None:
            value += bias
        tl.store(out, apply(value))

    pair = Pair(dev(np.array([100])), (1, 20))
    assert stored(nested, pair, None, double) == 242
    assert stored(nested, pair, 3, double) == 248


def test_constants_that_are_equal_but_not_alike_are_kept_apart():
    @tilepy.jit
    def measure(out, VALUE: tl.constexpr):
        tl.store(out, code_of(VALUE))

    @tilepy.constexpr_function
    def code_of(value):
        return sum(at * ord(letter) for at, letter in enumerate(repr(value), 1))

    changing = {"a": 1}
    values = [1, True, 1.0, 0.0, -0.0, None, "1", "a" * 2, "".join("aa"), 2**70, Level.HIGH, 5, frozenset([1])]
    for value in [*values, frozenset([1.0]), changing]:
        assert stored(measure, value) == code_of(value)
    changing["a"] = 2
    assert stored(measure, changing) == code_of(changing)
    assert stored(measure, tl.constexpr(7)) == stored(measure, np.int32(7)) == code_of(7)


@pytest.mark.skipif(TARGET == "cpu", reason="its lowering reads the facts itself")
def test_only_facts_that_change_the_code_compile_again():
    @tilepy.jit
    def scale(x, n, factor):
        at = tl.arange(0, 512)
        tl.store(x + at, tl.load(x + at, at < n) * factor, at < n)

    x, before = dev(np.ones(512, np.int32)), tilepy.stats()
    kernels = [scale[1,](x, 512, factor) for factor in (2, 3, 4, 8, 16, 3)]
    assert len({kernel.hash for kernel in kernels}) == 1
    assert kernels[1] is kernels[-1]
    after = tilepy.stats()
    assert {name: after[name] - before[name] for name in after} == {"launches": 6, "compiles": 1, "cache_hits": 4}
    assert scale[1,](x, 511, 2).hash != kernels[0].hash
    np.testing.assert_array_equal(host(x), [18432] * 511 + [9216])


def test_do_not_specialize():
    def kernels(**options):
        kernel = tilepy.jit(**options)(put.fn)
        return len({id(kernel.compile(np.int32, value, target="sm_90")) for value in (1, 3, 16)})

    assert kernels() == 3
    assert kernels(do_not_specialize_on_alignment=["value"]) == 2
    assert kernels(do_not_specialize=["value"]) == kernels(do_not_specialize=[1]) == 1


def test_reinterpret():
    out = dev(np.zeros(1, np.int32))
    view = tilepy.reinterpret(out, tl.float32)
    put[1,](view, 1.0)
    assert host(out)[0] == 0x3F800000
    assert view.shape == (1,)
    assert tilepy.reinterpret(view, out.dtype) is out
    with pytest.raises(TypeError, match="only a tensor"):
        tilepy.reinterpret(3, tl.int8)


@pytest.mark.skipif(not SIMULATED, reason="host memory")
def test_other_kinds_of_tensor():
    class Pointer:
        dtype = np.dtype(np.int64)

        def data_ptr(self):
            return out.ctypes.data

    class Exporter:
        def __dlpack__(self, **options):
            return out[1:].__dlpack__(**options)

        def __dlpack_device__(self):
            return out.__dlpack_device__()

    out = np.zeros(2, np.int64)
    put[1,](Pointer(), 5)
    put[1,](Exporter(), 6)
    assert list(out) == [5, 6]


def test_grids():
    def function(given):
        assert given == {"out": out}
        return [np.int64(2), 3]

    for grid, count, depth in (((5,), 5, 1), ([2, 3, 4], 24, 4), (function, 6, 1)):
        out = dev(np.zeros(24, np.int32))
        where_am_i[grid](out)
        np.testing.assert_array_equal(host(out), [*range(depth, count + depth)] + [0] * (24 - count))


def test_an_empty_grid_does_nothing():
    out, launches = dev(np.zeros(1, np.int32)), tilepy.stats()["launches"]
    for grid in ((0,), (4, 0), (2**31 - 1, 2**31 - 1, 0)):
        assert where_am_i[grid](out).name == "where_am_i"
    where_am_i[0,](dev(np.zeros(0, np.int32)))
    assert (host(out)[0], tilepy.stats()["launches"]) == (0, launches)


@pytest.mark.parametrize("grid", [(1, 65_536, 1), (2, 1, 65_537)])
def test_grids_past_the_hardwares_limit(grid):
    count = np.prod(grid)
    out = dev(np.zeros(count, np.int32))
    where_am_i[grid](out, num_warps=1)
    np.testing.assert_array_equal(host(out), np.arange(count) + grid[2])


@pytest.mark.parametrize(
    "grid, error, message",
    [
        (3, TypeError, "a grid is a tuple or list"),
        (None, TypeError, "a grid is a tuple or list"),
        (lambda given: 3, TypeError, "a grid is a tuple or list"),
        ((), ValueError, "one to three sizes"),
        ((1, 1, 1, 1), ValueError, "one to three sizes"),
        ((-1,), ValueError, "from 0 to 2"),
        ((2**31,), ValueError, "from 0 to 2"),
        ((2**80,), ValueError, "from 0 to 2"),
        ((2.0,), TypeError, "are integers"),
        ((2**16, 2**16), ValueError, "2\\*\\*31 - 1 in all"),
        (lambda given: given["absent"], KeyError, "absent"),
    ],
)
def test_bad_grids(grid, error, message):
    with pytest.raises(error, match=message):
        where_am_i[grid](dev(np.zeros(1, np.int32)))
