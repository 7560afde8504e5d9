"""Parts of tiles, and tiles made of parts."""

from __future__ import annotations

from ..runtime.jit import jit
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import maximum, minimum, where
from ._shapes import _butterfly, _positions, broadcast_to, gather, join, permute, reshape, split

Shape = tuple[int, ...]


def _is_power_of_two(n: int) -> bool:
    return n > 0 and not n & (n - 1)


def _log2(n: int) -> int:
    return max(int(n).bit_length() - 1, 0)


def _checked_axis(shape: Shape, axis: int | None) -> int:
    """None is the last axis."""
    axis = -1 if axis is None else axis
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of range for shape {list(shape)}")
    return axis % len(shape)


def _with_sizes(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _around(shape: Shape, axis: int) -> tuple[int, int]:
    """How many elements the axes before this one have, and how many those after it."""
    before = after = 1
    for other, size in enumerate(shape):
        before, after = before * (size if other < axis else 1), after * (size if other > axis else 1)
    return before, after


@jit
def _half(x: Tile, axis: _constexpr, run: _constexpr, odd: _constexpr) -> Tile:
    """The even or the odd runs of `run` elements on the axis. It moves no data that is split between registers."""
    around: _constexpr = _around(x.shape, axis)
    size: _constexpr = x.shape[axis] // 2
    runs = reshape(x, around[0], size // run, 2, run, around[1])
    return reshape(split(permute(runs, 0, 1, 3, 4, 2))[odd], _with_sizes(x.shape, axis, size))


@jit
def _take(x: Tile, axis: _constexpr, start: _constexpr, step: _constexpr, count: _constexpr) -> Tile:
    """Elements `start`, `start + step`, ... of the axis."""
    size: _constexpr = x.shape[axis]
    last: _constexpr = start + step * (count - 1)
    if count == size and (step == 1 or size == 1):
        return x
    if step < 0 and _is_power_of_two(count):
        return flip(_take(x, axis, last, -step, count), axis)
    if step > 0 and size % 2 == 0:
        if last < size // 2 or start >= size // 2:
            return _take(_half(x, axis, size // 2, start >= size // 2), axis, start % (size // 2), step, count)
        if step % 2 == 0:
            return _take(_half(x, axis, 1, start % 2), axis, start // 2, step // 2, count)
    return gather(x, start + step * _positions(_with_sizes(x.shape, axis, count), axis), axis)


@jit
def _pick(x: Tile, axis: _constexpr, index: Tile) -> Tile:
    """The elements at a run-time index on the axis, which keeps size 1. An index out of range counts as the nearest."""
    size: _constexpr = x.shape[axis]
    index = minimum(maximum(where(index < 0, index + size, index), 0), size - 1)
    return gather(x, broadcast_to(index, _with_sizes(x.shape, axis, 1)), axis)


@jit
def _padded(x: Tile, axis: _constexpr, before: _constexpr, size: _constexpr, fill: Tile) -> Tile:
    """`x` from position `before` on in an axis of that size, and `fill` around it."""
    if size == x.shape[axis]:
        return x
    at = _positions(_with_sizes(x.shape, axis, size), axis) - before
    inside = (at >= 0) & (at < x.shape[axis])
    return where(inside, gather(x, where(inside, at, 0), axis), fill)


@jit
def flip(x: Tile, dim: _constexpr = None) -> Tile:
    """Reverses an axis, by default the last."""
    axis: _constexpr = _checked_axis(x.shape, dim)
    size: _constexpr = x.shape[axis]
    return _butterfly(x, axis, size - 1) if _is_power_of_two(size) else _take(x, axis, size - 1, -1, size)


@jit
def cat(input: Tile, other: Tile, can_reorder: _constexpr = False, dim: _constexpr = 0) -> Tile:
    """The elements of `input`, then those of `other`, along `dim`. The order is kept whatever `can_reorder` says."""
    axis: _constexpr = _checked_axis(input.shape, dim)
    _require(
        len(input.shape) == len(other.shape)
        and _with_sizes(input.shape, axis) == _with_sizes(other.shape, axis)
        and input.dtype == other.dtype,
        f"{input} and {other} may differ only in the size of axis {axis}",
    )
    first: _constexpr = input.shape[axis]
    size: _constexpr = first + other.shape[axis]
    if size != 2 * first:
        return _padded(input, axis, 0, size, _padded(other, axis, first, size, _positions((1,), 0).to(other.dtype)))
    rank: _constexpr = len(input.shape)
    stacked = permute(join(input, other), *range(axis), rank, *range(axis, rank))
    return reshape(stacked, _with_sizes(input.shape, axis, size))
