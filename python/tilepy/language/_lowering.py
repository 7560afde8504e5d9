"""The parts of operators and builtins that are written in the language. The walker calls them by name."""

from __future__ import annotations

import builtins
from typing import Any

import tilepy

from ..runtime.jit import jit
from . import math
from ._collectives import dot
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import maximum, minimum, where
from ._memory import _masked_cas, load
from ._reductions import max
from ._types import PropagateNan, bfloat16, float32, int1, int16, int32
from .standard import cdiv


@jit
def _matmul(a: Tile, b: Tile) -> Tile:
    return dot(a, b)


@jit
def _power(base: Tile, exponent: Tile) -> Tile:
    _require(
        isinstance(exponent, int) and exponent >= 0,
        "`**` on a run-time value needs a compile-time integer exponent of at least 0; use libdevice.pow",
    )
    if exponent == 0:
        return where(True, 1, base)
    if exponent == 1:
        return base
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


@jit
def _finite_or_zero(x: Tile) -> Tile:
    return where(math.abs(x) < float("inf"), x, 0.0)


@jit
def _round_to_tf32(x: Tile) -> Tile:
    rounded = ((x.to(int32, bitcast=True) + 0x1000) & -0x2000).to(float32, bitcast=True)
    return where(math.abs(x) < 3.4e38, rounded, x)


@jit
def _dot_tf32x3(a: Tile, b: Tile, acc: Tile, unused: _constexpr) -> Tile:
    a_high, b_high = _round_to_tf32(a), _round_to_tf32(b)
    small = dot(a - a_high, b_high, input_precision="tf32")
    small = dot(a_high, b - b_high, small, input_precision="tf32")
    # An infinite operand makes the correction NaN, where the main product alone is right.
    return dot(a_high, b_high, _finite_or_zero(small), input_precision="tf32") + acc


@jit
def _bfloat16_parts(x: Tile) -> Tile:
    high = x.to(bfloat16)
    rest = x - high.to(float32)
    middle = rest.to(bfloat16)
    return high, middle, (rest - middle.to(float32)).to(bfloat16)


@jit
def _dot_bf16(a: Tile, b: Tile, acc: Tile, six_products: _constexpr) -> Tile:
    a_high, a_middle, a_low = _bfloat16_parts(a)
    b_high, b_middle, b_low = _bfloat16_parts(b)
    small = dot(a_low, b_high, dot(a_high, b_low, dot(a_middle, b_middle))) if six_products else None
    small = dot(a_high, b_middle, dot(a_middle, b_high, small))
    return dot(a_high, b_high, _finite_or_zero(small)) + acc


@jit
def _atomic_extreme(pointer: Tile, value: Tile, mask: Tile, is_max: _constexpr) -> None:
    """For 16-bit floats, which have no such instruction."""
    seen = load(pointer, mask, volatile=True)
    pending = mask & (value > seen if is_max else value < seen)
    while max(pending):
        old = _masked_cas(pointer, seen, value, "relaxed", None, pending)
        lost = old.to(int16, bitcast=True) != seen.to(int16, bitcast=True)
        pending = pending & lost & (value > old if is_max else value < old)
        seen = old


@jit
def _python_min(*values: Tile, propagate_nan: _constexpr = PropagateNan.NONE) -> Tile:
    values = values[0] if len(values) == 1 else values
    least = values[0]
    for value in values[1:]:
        least = minimum(least, value, propagate_nan)
    return least


@jit
def _python_max(*values: Tile, propagate_nan: _constexpr = PropagateNan.NONE) -> Tile:
    values = values[0] if len(values) == 1 else values
    greatest = values[0]
    for value in values[1:]:
        greatest = maximum(greatest, value, propagate_nan)
    return greatest


@jit
def _python_sum(values: Tile, start: Tile = 0) -> Tile:
    for value in values:
        start = start + value
    return start


@jit
def _python_int(x: Tile) -> Tile:
    return x if x.dtype.is_int() and x.dtype != int1 else x.to(int32)


@jit
def _python_float(x: Tile) -> Tile:
    return x if x.dtype.is_fp64() else x.to(float32)


@jit
def _python_bool(x: Tile) -> Tile:
    return x.to(int1)


_RUN_TIME_FORMS = {
    id(plain): form
    for plain, form in [
        (builtins.min, _python_min),
        (builtins.max, _python_max),
        (builtins.sum, _python_sum),
        (builtins.int, _python_int),
        (builtins.float, _python_float),
        (builtins.bool, _python_bool),
        (builtins.abs, math.abs),
        (tilepy.cdiv, cdiv),
    ]
}


def run_time_form(function: Any) -> Any:
    """What stands for a plain Python function when some argument is a run-time value."""
    return _RUN_TIME_FORMS.get(id(function), function)
