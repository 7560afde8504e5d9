"""Sums, extremes and scans, written in the language."""

from __future__ import annotations

from ..runtime.jit import jit
from ._collectives import associative_scan, reduce
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import maximum, minimum, where
from ._shapes import _positions, reshape
from ._types import bfloat16, dtype, float32, get_int_dtype, int32


def _pick_sum_dtype(in_dtype: dtype, asked: dtype | None) -> dtype:
    if asked is not None:
        return asked
    narrow = in_dtype.is_int() and in_dtype.int_bitwidth < 32
    return get_int_dtype(32, in_dtype.is_int_signed()) if narrow else in_dtype


def _at_least_32_bits(t: dtype) -> dtype:
    return t if t.primitive_bitwidth >= 32 else float32 if t.is_floating() else int32


def _without_bfloat16(t: dtype) -> dtype:
    return float32 if t == bfloat16 else t


@jit
def _sum_combine(a: Tile, b: Tile) -> Tile:
    return a + b


@jit
def _prod_combine(a: Tile, b: Tile) -> Tile:
    return a * b


@jit
def _xor_combine(a: Tile, b: Tile) -> Tile:
    return a ^ b


@jit
def _or_combine(a: Tile, b: Tile) -> Tile:
    return a | b


@jit
def _elementwise_max(a: Tile, b: Tile) -> Tile:
    return maximum(a, b)


@jit
def _elementwise_min(a: Tile, b: Tile) -> Tile:
    return minimum(a, b)


@jit
def _argmax_combine_tie_break_left(a: Tile, at_a: Tile, b: Tile, at_b: Tile) -> Tile:
    first = (a > b) | ((a == b) & (at_a < at_b))
    return where(first, a, b), where(first, at_a, at_b)


@jit
def _argmin_combine_tie_break_left(a: Tile, at_a: Tile, b: Tile, at_b: Tile) -> Tile:
    first = (a < b) | ((a == b) & (at_a < at_b))
    return where(first, a, b), where(first, at_a, at_b)


@jit
def _reduce_with_indices(input: Tile, axis: _constexpr, combine_fn: _constexpr, keep_dims: _constexpr = False) -> Tile:
    if axis is None:
        at = reshape(_positions(input.numel, 0), input.shape)
    else:
        at = _positions(input.shape, axis)
    return reduce((input.to(_without_bfloat16(input.dtype)), at), axis, combine_fn, keep_dims)


@jit
def sum(input: Tile, axis: _constexpr = None, keep_dims: _constexpr = False, dtype: _constexpr = None) -> Tile:
    """The sum along `axis`, or of all elements. It is taken in `dtype`; by default integers widen to 32 bits."""
    return reduce(input.to(_pick_sum_dtype(input.dtype, dtype)), axis, _sum_combine, keep_dims)


@jit
def max(
    input: Tile,
    axis: _constexpr = None,
    return_indices: _constexpr = False,
    return_indices_tie_break_left: _constexpr = True,
    keep_dims: _constexpr = False,
) -> Tile:
    """The greatest element, widened to 32 bits; NaN is skipped. With `return_indices`, a pair with its `argmax`."""
    if return_indices:
        return _reduce_with_indices(input, axis, _argmax_combine_tie_break_left, keep_dims)
    return reduce(input.to(_at_least_32_bits(input.dtype)), axis, _elementwise_max, keep_dims)


@jit
def min(
    input: Tile,
    axis: _constexpr = None,
    return_indices: _constexpr = False,
    return_indices_tie_break_left: _constexpr = True,
    keep_dims: _constexpr = False,
) -> Tile:
    """The least element, widened to 32 bits; NaN is skipped. With `return_indices`, a pair with its `argmin`."""
    if return_indices:
        return _reduce_with_indices(input, axis, _argmin_combine_tie_break_left, keep_dims)
    return reduce(input.to(_at_least_32_bits(input.dtype)), axis, _elementwise_min, keep_dims)


@jit
def argmax(input: Tile, axis: _constexpr, tie_break_left: _constexpr = True, keep_dims: _constexpr = False) -> Tile:
    """The int32 position of the greatest element; the first of equal ones."""
    return _reduce_with_indices(input, axis, _argmax_combine_tie_break_left, keep_dims)[1]


@jit
def argmin(input: Tile, axis: _constexpr, tie_break_left: _constexpr = True, keep_dims: _constexpr = False) -> Tile:
    """The int32 position of the least element; the first of equal ones."""
    return _reduce_with_indices(input, axis, _argmin_combine_tie_break_left, keep_dims)[1]


@jit
def xor_sum(input: Tile, axis: _constexpr = None, keep_dims: _constexpr = False) -> Tile:
    """The exclusive or of integers."""
    _require(input.dtype.is_int(), f"it takes integers, not {input.dtype}")
    return reduce(input, axis, _xor_combine, keep_dims)


@jit
def reduce_or(input: Tile, axis: _constexpr, keep_dims: _constexpr = False) -> Tile:
    """The bitwise or of integers."""
    _require(input.dtype.is_int(), f"it takes integers, not {input.dtype}")
    return reduce(input, axis, _or_combine, keep_dims)


@jit
def cumsum(input: Tile, axis: _constexpr = 0, reverse: _constexpr = False, dtype: _constexpr = None) -> Tile:
    """The running sum. It is taken in `dtype`; by default integers and bfloat16 widen to 32 bits."""
    summed = _pick_sum_dtype(_without_bfloat16(input.dtype), dtype)
    return associative_scan(input.to(summed), axis, _sum_combine, reverse)


@jit
def cumprod(input: Tile, axis: _constexpr = 0, reverse: _constexpr = False) -> Tile:
    """The running product. bfloat16 becomes float32."""
    return associative_scan(input.to(_without_bfloat16(input.dtype)), axis, _prod_combine, reverse)
