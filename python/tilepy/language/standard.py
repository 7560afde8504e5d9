"""Common functions that are written in the language."""
# ruff: noqa: F401

from __future__ import annotations

from ..runtime.jit import jit
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import minimum
from ._reductions import (
    _argmax_combine_tie_break_left,
    _argmin_combine_tie_break_left,
    _elementwise_max,
    _elementwise_min,
    _or_combine,
    _prod_combine,
    _sum_combine,
    _xor_combine,
    argmax,
    argmin,
    cumprod,
    cumsum,
    max,
    min,
    reduce_or,
    sum,
    xor_sum,
)
from ._shapes import expand_dims, join, reshape, to_tensor, zeros
from ._slicing import _is_power_of_two, _log2, flip, stack
from ._sorting import bitonic_merge, scatter, sort, topk
from .math import exp, fdiv

_argmax_combine_tie_break_fast = _argmax_combine_tie_break_left
_argmin_combine_tie_break_fast = _argmin_combine_tie_break_left


@jit
def cdiv(x: Tile, div: Tile) -> Tile:
    """`x / div`, rounded up, for `x >= 0` and `div > 0`."""
    return (x + (div - 1)) // div


@jit
def sigmoid(x: Tile) -> Tile:
    """`1 / (1 + exp(-x))`. It takes float32 or float64."""
    return 1 / (1 + exp(-x))


@jit
def softmax(x: Tile, dim: _constexpr = None, keep_dims: _constexpr = False, ieee_rounding: _constexpr = False) -> Tile:
    """The softmax along `dim`, which is 0 by default. The result always has the shape of `x`."""
    axis: _constexpr = 0 if dim is None else dim
    weights = exp(x - max(x, axis, keep_dims=True))
    return fdiv(weights, sum(weights, axis, keep_dims=True), ieee_rounding)


@jit
def zeros_like(input: Tile) -> Tile:
    """Zeros with the shape and type of `input`."""
    return zeros(input.shape, input.dtype)


@jit
def ravel(x: Tile, can_reorder: _constexpr = False) -> Tile:
    """All elements on one axis, in row-major order."""
    return reshape(x, x.numel)


@jit
def squeeze(x: Tile, dim: _constexpr) -> Tile:
    """Drops an axis of size 1."""
    _require(-len(x.shape) <= dim < len(x.shape) and x.shape[dim] == 1, f"{x} has no axis {dim} of size 1")
    return reshape(x, x.shape[:dim] + x.shape[dim:][1:])


@jit
def unsqueeze(x: Tile, dim: _constexpr) -> Tile:
    """Adds an axis of size 1."""
    return expand_dims(x, dim)


@jit
def interleave(a: Tile, b: Tile) -> Tile:
    """Alternates the elements of two tiles along the last axis."""
    pairs = join(a, b)
    if len(pairs.shape) == 1:
        return pairs
    return reshape(pairs, pairs.shape[:-2] + (2 * pairs.shape[-2],))


@jit
def swizzle2d(i: Tile, j: Tile, size_i: Tile, size_j: Tile, size_g: Tile) -> Tile:
    """Maps the row-major position `(i, j)` to one that goes column by column through groups of `size_g` rows."""
    position = to_tensor(i) * size_j + j
    per_group = size_g * size_j
    first_row = position // per_group * size_g
    rows = minimum(size_i - first_row, size_g)
    inside = position % per_group
    return first_row + inside % rows, inside // rows
