"""Wrong kernels, and kernels past the stated limits, get an error that points at the user's line."""

import pytest
from tiles import compile_body, refusal

import tilepy
import tilepy.language as tl

# The last line of each body is the one at fault.
MISTAKES = {
    "y = missing": "`missing` is not defined",
    "tl.lod(p)": "module `tilepy.language` has no attribute `lod`",
    "tl.load(p, maks=True)": "tl.load: it has no parameter `maks`",
    "tl.arange(0, n)": "must be a compile-time integer, not a run-time int32; annotate",
    "tl.arange(4, 4)": "the end (4) must be greater than the start (4)",
    "x + tl.arange(0, 4)": "shapes [4, 8] and [4] cannot be broadcast",
    "x // 2": "it needs integers",
    "i.to(tl.int8) + 300": "300 is out of range for int8",
    "i // i.to(tl.uint32)": "cannot divide int32 by uint32",
    "p + 1.5": "a pointer moves by integers",
    "tl.exp(x.to(tl.float16))": "tl.exp: it takes float32 or float64, not float16",
    "tl.sigmoid(i)": "tl.sigmoid: it takes float32",
    "tl.sum(x, 2)": "tl.sum: axis 2 is out of range",
    "tl.sort(x, 2)": "axis 2 is out of range",
    "tl.topk(x, 9)": "k must be from 1 to 8",
    "tl.dot(x, x)": "the inner sizes must match",
    "tl.dot(x, x.T.to(tl.float16))": "both operands must have one type",
    "tl.dot(x, x.T, 1.0)": "the accumulator must be a tile of float32[4, 4]",
    "x.reshape(5, 5)": "the number of elements must stay",
    "tl.cat(x, i)": "may differ only in the size of axis 0",
    "tl.stack([x, i])": "must have one shape",
    "[lambda v: v + n for n in (1, 2)]": "a comprehension cannot make lambdas",
    "x[4]": "index 4 is out of range for axis 0",
    "x[2:2]": "takes none of the 4 elements",
    "x[0, 0, 0]": "too many indices",
    "x[i]": "use tl.gather",
    "x[[1, 3]]": "a list or tuple of integers is no index",
    "x[[k for k in (1,)]] = 0": "a list or tuple of integers is no index",
    "both = [1, 3]; x[both] += 1": "a list or tuple of integers is no index",
    "for k in reversed(range(n)): pass": "use tl.static_range",
    "for k in enumerate(range(n)): pass": "use tl.static_range",
    "x[n:]": "the bound of a slice must be a compile-time integer",
    "x[0] = x": "cannot be broadcast",
    "p[0]": "read memory with tl.load",
    "p[0] = 1": "write memory with tl.store",
    "x.shape = 1": "only a variable or an item of one",
    "tl.store(p, x)": "the pointers have shape []",
    "tl.load(x)": "it needs a pointer",
    "tl.load(p + i, i)": "the mask must be int1",
    "tl.load(p, cache_modifier='.wb')": "must be '.ca', '.cg', '.cs' or '.cv'",
    "tl.atomic_max(p.to(tl.pointer_type(tl.float16)), 1)": "it does not take float16",
    "b = tl.make_block_ptr(p, [n], [1], [0], [8], [0])\ntl.advance(b, [8])": "write `p = tl.advance(p, ...)`",
    "tl.reduce(x, 0, lambda a, b: a + tl.load(p))": "accesses memory",
    "tl.reduce(x, 0, lambda a, b: a + i)": "must return scalars",
    "tl.store(p + i, tl.reduce(x, 0, lambda a, b: tl.sum(a * i) + b))": "uses a tile",
    "tl.reduce(i, 0, lambda a, b: a / b)": "must return the type that it takes",
    "tl.extra.libdevice.tanh(i)": "it takes (fp32) or (fp64), not (int32)",
    "if x > 0: pass": "a condition must be a scalar",
    "if n: y = 1\ny += 1": "it is not assigned on every path",
    "y = 1\nif n: y = x\ny + 1": "on one path and",
    "for j in range(n): y = j\ny + 1": "first assigned in a loop that may not run",
    "y = 0\nfor j in range(n): y += x": "`y` must keep its type and shape through the loop",
    "y = []\nfor j in range(n): y.append(j)": "`y` must keep its type and shape",
    "for j in range(0, n, 0): pass": "the step must not be 0",
    "for j in x: pass": "cannot iterate over a tile",
    "for j in tl.static_range(n): pass": "must be a compile-time integer",
    "a, b = x, i, n": "cannot unpack a tuple of 3 into 2 names",
    "if x.dtype.is_fp32(): raise TypeError(f'no {x.dtype}')": "no fp32: the compiler reached this `raise`",
    "if 0: y = 1\ny + 1": "no assignment to it has been reached",
    "import os": "`import` is not supported in a kernel",
    "1 // 0": "ZeroDivisionError",
    "round(n)": "TypeError",
    "i**-1": "no negative power",
    "tl.static_assert(n > 0)": "must be known at compile time",
}
PAST_THE_LIMITS = {
    "tl.zeros([2048, 1024], tl.int8)": "the limit is 1048576 elements",
    "tl.arange(0, 2**21)": "from 1 to 1048576",
    "tl.arange(0, 1025)[:, None] + tl.arange(0, 513)": "rounded up to a power of two",
    "tl.zeros([1] * 17, tl.int8)": "at most 16 axes",
    "n + 2**64": "does not fit in 64 bits",
    "10**10**10": "too large",
    "1 << 2**40": "too large",
    "[0] * 10**10": "too large",
    "'a' * 10**10": "too large",
    "list(range(10**10))": "at most 65536",
    "sum(range(10**12))": "at most 65536",
    "for j in tl.static_range(10**9): pass": "at most 65536 items can be unrolled",
    "[0 for a in range(9999) for b in range(9999) if a < 0]": "the kernel is too large",
    "[x + a + b for a in range(9999) for b in range(9999)]": "the kernel is too large",
    "y = (x,)\nfor j in tl.static_range(99): y = (y, y)": "the kernel is too large",
    "y: tl.constexpr = 3\nfor j in tl.static_range(99): y: tl.constexpr = y * y": "too large",
    "y = ()\nfor j in tl.static_range(2000): y: tl.constexpr = (y,)\nz = y": "nested more than 1000 deep",
    "f = lambda g: g(g)\nf(lambda g: 0) + (lambda g: g(g))(lambda g: g(g))": "recursion must end at compile time",
}


@pytest.mark.parametrize(("body", "message"), [*MISTAKES.items(), *PAST_THE_LIMITS.items()])
def test_refusals(body, message):
    error = refusal(body)
    assert message in error.error_message
    assert error.src.strip() == body.splitlines()[-1]


@tilepy.jit
def inner(x):
    return 1 + tl.sum(x, axis=5)


@tilepy.jit
def outer(x):
    return inner(x * 2)


def test_an_error_shows_the_line_a_caret_and_the_callers():
    error = refusal("y = outer(x)", {"outer": outer})
    first = inner.fn.__code__.co_firstlineno
    assert (error.filename, error.lineno) == (__file__, first + 2)
    lines = str(error).splitlines()
    assert lines[:6] == [
        f"{__file__}:{first + 2}:16: in inner: tl.sum: axis 5 is out of range for 2 axes",
        "    return 1 + tl.sum(x, axis=5)",
        "               ^^^^^^^^^^^^^^^^^",
        f"called from {__file__}:{first + 7}, in outer",
        "    return inner(x * 2)",
        "           ^^^^^^^^^^^^",
    ]
    assert lines[6].endswith(":3, in kernel") and lines[7:] == ["    y = outer(x)", "        ^^^^^^^^"]


@tilepy.jit
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


@tilepy.jit
def doubling(n: tl.constexpr):
    return doubling(n - 1) + doubling(n - 1) if n else 1


@tilepy.jit
def two_faced(x, n):
    if n:
        return x
    return n


@tilepy.jit
def fills_in_vain(items):
    items.append(1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("factorial(n)", "recursion must end at compile time"),
        ("doubling(60)", "the kernel is too large"),
        ("two_faced(x, n)", "return different things"),
        ("fills_in_vain([])", "changes only the function's own copy"),
        ("MISTAKES['a'] = 1", "has no items to assign"),
    ],
)
def test_refused_calls(body, message):
    assert message in refusal(body, globals()).error_message


def test_a_const_pointer_is_not_written():
    @tilepy.jit
    def kernel(p: tl.const):
        tl.store(p + 1, tl.load(p))

    with pytest.raises(tilepy.CompilationError, match="declared tl.const"):
        kernel.compile(tl.int32, target="sm_90")


@pytest.mark.parametrize(
    "body",
    [
        "for j in tl.static_range(2000): n = n * n + j",
        "n = " + " + ".join(["n * n"] * 200),
        "if n == 0: n = 7\n" + "".join(f"elif n == {k}: n = n * {k}\n" for k in range(1, 200)),
        "".join(" " * depth + f"for j{depth} in range(n):\n" for depth in range(16)) + " " * 16 + "n += j0 ^ j15",
        "n += factorial(12) + tl.sum(tl.zeros([1] * 16, tl.int32))",
    ],
    ids=["unrolling", "a long sum", "a long chain of branches", "nested loops", "recursion and rank"],
)
def test_the_limits_are_above_real_use(body):
    assert "st.global" in compile_body(body.rstrip() + "\ntl.store(q, n)", globals()).asm["ptx"]
