"""Helpers, records, compile-time Python, and the objects that kernels read."""

import dataclasses
import enum
import math
import types
from typing import NamedTuple

import numpy as np
import pytest
from tiles import check, compile_body, numbered, refusal

import tilepy
import tilepy.language as tl
from support import SIMULATED, dev, host


@tilepy.jit(noinline=True)
def affine(x, scale=2, *shifts, negate: tl.constexpr = False):
    for shift in shifts:
        x += shift
    return -x * scale if negate else x * scale


@tilepy.jit
def twice(function, x):
    return function(function(x))


@tilepy.jit
def tree_sum(values):
    if len(values) == 1:
        return values[0]
    return tree_sum(values[: len(values) // 2]) + tree_sum(values[len(values) // 2 :])


def test_calls():
    x = numbered(8)
    expected = {
        "affine(x)": x * 2,
        "affine(x, 3, *(1, x), negate=True)": -(2 * x + 1) * 3,
        "affine(**{'x': x, 'scale': 5})": x * 5,
        "twice(affine, x)": x * 4,
        "twice(tl.abs, -x)": x,
        "twice(lambda v: v + x, x)": x * 3,
        "tree_sum([x * k for k in range(7)])": x * 21,
    }
    check(expected, scope=globals(), x=x)


class Span(NamedTuple):
    start: object
    size: object

    @tilepy.jit
    def end(self):
        return self.start + self.size


@tl.core._aggregate
class Counter:
    total: tl.tensor
    step: tl.constexpr

    @tilepy.constexpr_function
    def __init__(self, total, step):
        self.total = total
        self.step = tl.constexpr(step)

    @tilepy.jit
    def advanced(self, by):
        return Counter(self.total + by * tl.sum(tl.arange(0, self.step)), self.step)

    @tilepy.constexpr_function
    def size(self):
        return self.step * self.total.shape[0]


def test_named_tuples_and_aggregates_through_loops():
    setup = """
        span, counter = Span(x, size=0), Counter(x, 4)
        for j in range(n):
            span = span._replace(size=span.size + j)
            if j != 1:
                counter = counter.advanced(j)
    """
    x = numbered(8)
    check(
        {"span.end()": x + 6, "counter.total": x + 30, "counter.size()": np.int32(32)},
        setup,
        globals(),
        x=x,
        n=np.int32(4),
    )


def test_tuples_and_functions_as_arguments():
    @tilepy.jit
    def kernel(out, span, nested, function):
        tl.store(out + tl.arange(0, span.size), function(span.start + tl.load(nested[1][0]) * nested[0]))

    out = dev(np.zeros(4, np.int32))
    kernel[(1,)](out, Span(3, tl.constexpr(3)), (10, (dev(np.int32([4])), None)), affine)
    assert host(out).tolist() == [86, 86, 86, 0]


class Mode(enum.Enum):
    SLOW = 1
    FAST = 2


@tilepy.constexpr_function
def wider(dtype):
    return tl.core.get_int_dtype(dtype.primitive_bitwidth * 2, signed=dtype.is_int_signed())


def test_compile_time_python():
    scope = {"math": math, "np": np, "wider": wider, "Mode": Mode, "WRAPPED": tl.constexpr(3), "PLAIN": np.int64(5)}
    truths = [
        "math.isclose(math.sqrt(2.0) ** 2, 2) and WRAPPED.value + PLAIN == 8",
        "Mode(2) is Mode.FAST and Mode.SLOW.value == 1",
        "wider(x.dtype) is tl.int64 and x.type.scalar == tl.int32 and x.type.is_block()",
        "x_.dtype.element_ty == x_.type.element_ty == tl.int32 and x_.dtype.is_ptr()",
        "isinstance(x, tl.tensor) and isinstance(WRAPPED, tl.constexpr) and isinstance((x, 1), tl.tuple)",
        "x is not None and x.numel == 8 and len(x.shape) == 1 and not isinstance(x, tl.constexpr)",
        "f'{x.dtype}:{WRAPPED:02}' == 'int32:03' and 'fp' in str(tl.float16) and getattr(x, 'no', 1) == 1",
        "tl.standard._log2(64) == 6 and tilepy.next_power_of_2(9) == 16 and tl.float16.fp_mantissa_width == 10",
        "tl.int8.get_int_min_value() == -128 and tl.uint16.get_int_max_value() == 65535",
        "tl.target_info.is_cuda() and tl.target_info.cuda_capability_geq(8) and not tl.target_info.is_hip()",
        "tl.extra.cuda.num_warps() == 4 and tl.extra.cuda.num_threads() == 128",
    ]
    compile_body("x = i\nx_ = q\n" + "\n".join(f"tl.static_assert({truth})" for truth in truths), scope)
    assert isinstance(
        refusal("tl.static_assert(n.dtype == tl.int64)"), tilepy.compiler.errors.CompileTimeAssertionFailure
    )


def test_constexpr_on_the_host():
    size = tl.constexpr(8)
    assert (size * 2 + 1 == 17, 20 // size, [0] * size, bool(size < 3), tl.constexpr(size).value) == (
        True,
        2,
        [0] * 8,
        False,
        8,
    )
    with pytest.raises(ValueError, match="only in a @jit function"):
        tl.arange(0, size)


@dataclasses.dataclass
class Settings:
    value: int = 1

    def get(self):
        return self.value


CHANGES = {
    "a global": ("VALUE = 1", "VALUE", "VALUE = 2"),
    "a constexpr": ("VALUE = tl.constexpr(1)", "VALUE", "VALUE.value = 2"),
    "a module": ("module = types.ModuleType('m'); module.VALUE = 1", "module.VALUE", "module.VALUE = 2"),
    "an instance": ("settings = Settings()", "settings.value", "settings.value = 2"),
    "a method's instance": ("settings = Settings()", "settings.get()", "settings.value = 2"),
    "an argument": ("settings = Settings()\ndef get(s): return s.value", "get(s=settings)", "settings.value = 2"),
    "beside a counter": ("VALUE, calls = 1, []\ndef get(): return calls.append(0) or VALUE", "get()", "VALUE = 2"),
    "a class": ("class Sizes: VALUE = 1", "Sizes.VALUE", "Sizes.VALUE = 2"),
    "a list": ("TABLE = [[1]]", "TABLE[-1][0]", "TABLE[0][0] = 2"),
    "a longer list": ("TABLE = [1]", "len(TABLE)", "TABLE.append(1)"),
    "a dictionary": ("TABLE = {'a': Settings()}", "TABLE.get('b', TABLE['a']).value", "TABLE['b'] = Settings(2)"),
    "a closure": ("def make(v): return lambda: v\nget = make(1)", "get()", "get.__closure__[0].cell_contents = 2"),
    "a plain function's global": (
        "VALUE = 1\ndef inner(): return VALUE\ndef get(): return inner()",
        "get()",
        "VALUE = 2",
    ),
    "a callee": ("@tilepy.jit\ndef one(): return 1\n@tilepy.jit\ndef two(): return 2\nget = one", "get()", "get = two"),
    "a callee's global": ("VALUE = 1\n@tilepy.jit\ndef get(): return VALUE", "get()", "VALUE = 2"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_a_kernel_reads_is_never_stale(name):
    definitions, expression, change = CHANGES[name]
    text = f"{definitions}\ndef kernel(out): tl.store(out, {expression})"
    kernel, out = tilepy.from_source(text, "kernel", {"types": types, "Settings": Settings}), dev(np.zeros(1, np.int32))
    first = kernel[(1,)](out)
    assert kernel[(1,)](out) is first and host(out) == [1]
    exec(change, kernel.fn.__globals__)
    kernel[(1,)](out)
    assert host(out) == [2]


def test_static_print(capsys):
    compile_body("tl.static_print('x is', x, n, (1, tl.float16.name), sep='|')")
    assert capsys.readouterr().out == "x is|fp32[4, 8]|int32|(1, 'fp16')\n"


@pytest.mark.skipif(not SIMULATED, reason="the driver prints when it likes")
def test_device_print(capfd):
    check({"x": numbered(3) - 1}, "print('100% é', x)\ntl.device_print('bits', 255, hex=True)", x=numbered(3) - 1)
    lines = capfd.readouterr().out.splitlines()
    assert sorted(line.split()[-1] for line in lines if "100% é" in line) == ["-1", "0", "1"]
    assert len(lines) == 4 and sum(line.endswith("0x000000ff") for line in lines) == 1


@pytest.mark.skipif(not SIMULATED, reason="a failed assertion ends the CUDA context")
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert x < 2, 'too big'", "too big"),
        ("tl.device_assert(x > 0, 'zero', x < 1)", "zero"),
        ("x[x[2] + 1]", "range"),
        ("tl.make_tensor_descriptor(x_, [3], [1], [4]).load([x[1]])", "multiple of 16 bytes"),
    ],
)
def test_assertions_are_checked_only_in_debug_mode(statement, message):
    x = numbered(3)
    check({"x": x}, statement, x=x)
    check({"x": x}, "assert x < 3\ntl.device_assert(x > 0, mask=x > 1)", options={"debug": True}, x=x)
    with pytest.raises(tilepy.InterpreterError, match=message):
        check({"x": x}, statement, options={"debug": True}, x=x)
