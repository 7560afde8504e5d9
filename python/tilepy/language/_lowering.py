"""The parts of operators and builtins that are written in the language. The walker calls them by name."""

from __future__ import annotations

import builtins
from typing import Any

import tilepy

from ..runtime.jit import jit
from . import math
from ._collectives import dot
from ._control import _require, static_range
from ._declare import Tile, _constexpr
from ._elementwise import _extern, cast, maximum, minimum, where
from ._indexing import _get_item, _set_item  # noqa: F401
from ._memory import _masked_cas, load
from ._reductions import max
from ._shapes import full
from ._slicing import _log2
from ._types import PropagateNan, bfloat16, float32, int1, int16, int32
from .standard import cdiv


@jit
def _matmul(a: Tile, b: Tile) -> Tile:
    return dot(a, b)


@jit
def _power(base: Tile, exponent: Tile) -> Tile:
    """Small whole exponents multiply. Other powers of integers wrap, and those of floats are libdevice's."""
    result = (base * exponent).dtype
    if isinstance(exponent, (int, float)) and exponent % 1 == 0 and abs(exponent) <= 8:
        _require(exponent >= 0 or result.is_floating(), "an integer has no negative power; cast it to a float")
        power = _small_power(cast(base, result), int(abs(exponent)))
        return power if exponent >= 0 else (1 / power).to(result)
    if result.is_int():
        return _integer_power(cast(base, result), cast(exponent, result))
    wide = result if result.is_fp64() else float32
    if isinstance(exponent, float) and exponent == 0.5:
        return math.sqrt(cast(base, wide)).to(result)
    if isinstance(base, (int, float)) and base == 2:
        return math.exp2(cast(exponent, wide)).to(result)
    return _extern("__nv_pow" if wide.is_fp64() else "__nv_powf", (cast(base, wide), cast(exponent, wide)), wide).to(
        result
    )


@jit
def _small_power(base: Tile, exponent: _constexpr) -> Tile:
    if exponent < 2:
        return base if exponent else full(base.shape, 1, base.dtype)
    root = _small_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


@jit
def _integer_power(base: Tile, exponent: Tile) -> Tile:
    """As in PyTorch, a negative exponent gives 0 unless the base is 1 or -1."""
    power = where((exponent < 0) & (math.abs(base) != 1), 0, full((), 1, base.dtype))
    for bit in static_range(exponent.dtype.int_bitwidth):
        power = where((exponent >> bit) & 1, power * base, power)
        base *= base
    return power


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


@jit
def _python_any(values: Tile) -> Tile:
    found = False
    for value in values:
        found |= bool(value)
    return found


@jit
def _python_all(values: Tile) -> Tile:
    return not _python_any([not value for value in values])


@jit
def _python_divmod(x: Tile, y: Tile) -> Tile:
    return x // y, x % y


@jit
def _next_power_of_2(n: Tile) -> Tile:
    below = n - 1
    for bit in static_range(_log2(n.dtype.int_bitwidth)):
        below |= below >> (1 << bit)
    return where(n > 0, below + 1, 0)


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
        (builtins.any, _python_any),
        (builtins.all, _python_all),
        (builtins.divmod, _python_divmod),
        (builtins.pow, _power),
        (tilepy.cdiv, cdiv),
        (tilepy.next_power_of_2, _next_power_of_2),
    ]
}


def run_time_form(function: Any) -> Any:
    """What stands for a plain Python function when some argument is a run-time value."""
    return _RUN_TIME_FORMS.get(id(function), function)
