"""Runs kernel code on whole arrays, and compares the results with NumPy's in shape, type and value."""

import textwrap

import ml_dtypes
import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def small_ints(shape, dtype=np.int32, seed=0, low=-4, high=5):
    """Sums and products of these are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def numbered(*shape, dtype=np.int32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@tilepy.jit
def offsets(shape):
    at = 0
    for size in shape:
        at = (at[..., None] if at.shape else at) * size + tl.arange(0, size)
    return at


@tilepy.jit
def put(pointer, value, shape, label):
    tl.static_assert(value.shape == shape, f"{label} is {value}, not of shape {shape}")
    tl.static_assert(value.dtype == pointer.dtype.element_ty, f"{label} is {value}, not {pointer.dtype.element_ty}")
    tl.store(pointer + offsets(shape), value)


@tilepy.jit
def each_row(function: tl.constexpr, arguments, out):
    row = arguments + 3 * tl.program_id(0)
    tl.store(out + tl.program_id(0), function(tl.load(row), tl.load(row + 1), tl.load(row + 2)))


def check(expected, setup="", scope=(), rtol=0.0, atol=0.0, options=(), **inputs):
    """`expected` maps expressions of the inputs, which arrive as tiles, to their values. All run in one kernel."""
    expected = {text: np.asarray(value) for text, value in expected.items()}
    inputs = {name: np.asarray(array) for name, array in inputs.items()}
    lines = [f"{name} = tl.load({name}_ + offsets({array.shape}))" for name, array in inputs.items()]
    lines += textwrap.dedent(setup).splitlines()
    lines += [f"put(out{n}, {text}, {want.shape}, {text!r})" for n, (text, want) in enumerate(expected.items())]
    parameters = [f"{name}_" for name in inputs] + [f"out{n}" for n in range(len(expected))]
    source = f"def kernel({', '.join(parameters)}):\n" + textwrap.indent("\n".join(lines), "    ")
    kernel = tilepy.from_source(source, "kernel", {"offsets": offsets, "put": put, **dict(scope)})
    outputs = [dev(np.full(want.size, 77).astype(want.dtype)) for want in expected.values()]
    kernel[(1,)](*(dev(array.ravel()) for array in inputs.values()), *outputs, **dict(options))
    for (text, want), output in zip(expected.items(), outputs):
        got = host(output).reshape(want.shape)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want, err_msg=text)
        else:
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol, err_msg=text)


def check_like_numpy(expressions, **inputs):
    """For expressions that mean the same in both."""
    check({text: eval(text, dict(inputs)) for text in expressions}, **inputs)


def kernel_of(body, scope=()):
    """It has a float pointer `p`, an int pointer `q`, a run-time int `n`, and the tiles `x` [4, 8] and `i` [8]."""
    head = "i = tl.arange(0, 8); x = tl.load(p + tl.arange(0, 4)[:, None] * 8 + i)\n"
    text = "def kernel(p, q, n):\n" + textwrap.indent(head + textwrap.dedent(body).strip("\n"), "    ")
    return tilepy.from_source(text, "kernel", dict(scope))


def compile_body(body, scope=(), **options):
    return kernel_of(body, scope).compile(tl.float32, tl.int32, 7, target="sm_90", **options)


def refusal(body, scope=()):
    with pytest.raises(tilepy.CompilationError) as caught:
        compile_body(body, scope)
    assert "internal error" not in str(caught.value)
    return caught.value
