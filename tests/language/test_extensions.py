"""What libraries add to the language: builtins of their own, and aggregates with operators."""

import operator

import numpy as np
import pytest
from tiles import check, numbered, refusal

import tilepy
import tilepy.language as tl


def test_operators_by_their_method_names():
    x, y = numbered(8) + 1, 8 - numbered(8)
    expected = {"x.__neg__()": -x, "x.__invert__()": ~x, "(x > 2).__not__()": x <= 2, "x.__getitem__(None)": x[None]}
    for name in "add sub mul truediv floordiv mod lshift rshift and or xor eq ne lt le gt ge".split():
        function, kind = getattr(operator, f"__{name}__"), np.float32 if name == "truediv" else None
        expected[f"x.__{name}__(y, _semantic=None)"] = np.asarray(function(x, y), kind)
        expected[f"x.__r{name}__(9)"] = np.asarray(function(9, x), kind)
    check(expected, rtol=1e-6, x=x, y=y)


@tl.core.builtin
def multiples(x, count, _semantic=None):
    assert count.value < 9, f"{count} are too many"
    found, factor = [], 1
    for _ in range(count.value):
        found.append(x.__mul__(factor, _semantic=_semantic))
        factor *= 2
    return tl.tuple(found), f"up to {factor}", factor


@tl.core.builtin
def through_mlir(x, _semantic=None):
    return _semantic.minus(x)


def test_a_builtin_computes_as_python_does():
    x = numbered(4)
    expected = {
        "multiples(x, 3)[0][2]": x * 4,
        "tl.full((), multiples(x, 3)[1] == 'up to 8', tl.int1)": True,
        "tl.full((), -9 // multiples(x, 3)[2], tl.int32)": np.int32(-2),
    }
    check(expected, scope=globals(), x=x)
    assert "the assertion is false: 9 are too many" in str(refusal("multiples(x, 9)", globals()))
    assert "does not provide Triton's _semantic" in str(refusal("through_mlir(x)", globals()))


def test_a_function_that_is_marked_by_hand_gets_wrapped_constants():
    def doubled(value, *, _semantic):
        return tl.constexpr(2 * value.value) if isinstance(value, tl.constexpr) else value

    doubled.__triton_builtin__ = True
    check({"tl.arange(0, doubled(value=4))": numbered(8), "doubled(x)": numbered(4)}, scope=locals(), x=numbered(4))


@tl.core._aggregate
class Scaled:
    tile: tl.tensor
    scale: tl.constexpr

    @tl.core.builtin
    def __init__(self, tile, scale, _semantic=None):
        self.tile, self.scale = tile, tl.constexpr(scale)

    @tilepy.jit
    def __getitem__(self, extra):
        return self.tile * self.scale + extra

    @tilepy.jit
    def __and__(self, other):
        return Scaled(self[0] & other[0], 1)

    @tilepy.jit
    def __rsub__(self, other):
        return other - self[0]

    @tilepy.jit
    def __lt__(self, other):
        return self[0] < other

    @tilepy.jit
    def __neg__(self):
        return Scaled(self.tile, -self.scale)

    @tilepy.constexpr_function
    def twice(self):
        return 2 * self.scale.value

    def replace(self, tile):
        self.tile = tile


def test_an_aggregates_operators():
    x = numbered(8)
    expected = {
        "a[x]": 4 * x,
        "(a & Scaled(x, 5))[0]": 3 * x & 5 * x,
        "x - a": -2 * x,
        "7 - a": 7 - 3 * x,
        "a < 10": x < 4,
        "(-a)[1]": 1 - 3 * x,
        "tl.arange(0, a.twice())": numbered(6),
    }
    check(expected, "a = Scaled(x, 3)", globals(), x=x)


@pytest.mark.parametrize(
    "body, message", [("Scaled(x, 3).replace(-x)", "cannot be changed once it is made"), ("Scaled(x, 3) * x", "`*`")]
)
def test_what_an_aggregate_cannot_do(body, message):
    assert message in refusal(body, globals()).error_message
