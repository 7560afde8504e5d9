"""Parts of tiles, and tiles made of parts."""

from __future__ import annotations

from ..runtime.jit import jit
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import maximum, minimum, where
from ._shapes import _butterfly, _positions, broadcast_to, expand_dims, gather, join, permute, reshape, split
from ._values import tensor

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
    if step > 0 and size % 2 == 0 and (count > 1 or size <= 4):
        if last < size // 2 or start >= size // 2:
            return _take(_half(x, axis, size // 2, start >= size // 2), axis, start % (size // 2), step, count)
        if step % 2 == 0:
            return _take(_half(x, axis, 1, start % 2), axis, start // 2, step // 2, count)
    return gather(x, start + step * _positions(_with_sizes(x.shape, axis, count), axis), axis)


@jit
def _placed(x: Tile, axis: _constexpr, start: _constexpr, step: _constexpr, size: _constexpr) -> Tile:
    """An axis of `size` that has the elements at `start`, `start + step`, ..., and any of them in between."""
    count: _constexpr = x.shape[axis]
    shape: _constexpr = _with_sizes(x.shape, axis, size)
    if count == 1:
        return broadcast_to(x, shape)
    if step == 1 and size % count == 0 and start % count == 0 and _is_power_of_two(count):
        return reshape(broadcast_to(expand_dims(x, axis), _with_sizes(x.shape, axis, size // count, count)), shape)
    return gather(x, minimum(maximum((_positions(shape, axis) - start) // step, 0), count - 1), axis)


@jit
def flip(x: Tile, dim: _constexpr = None) -> Tile:
    """Reverses an axis, by default the last."""
    axis: _constexpr = _checked_axis(x.shape, dim)
    size: _constexpr = x.shape[axis]
    return _butterfly(x, axis, size - 1) if _is_power_of_two(size) else _take(x, axis, size - 1, -1, size)


@jit
def _concatenated(first: Tile, second: Tile, axis: _constexpr) -> Tile:
    _require(
        len(first.shape) == len(second.shape)
        and _with_sizes(first.shape, axis) == _with_sizes(second.shape, axis)
        and first.dtype == second.dtype,
        f"{first} and {second} may differ only in the size of axis {axis}",
    )
    size: _constexpr = first.shape[axis] + second.shape[axis]
    if first.shape != second.shape:
        is_first = _positions(_with_sizes(first.shape, axis, size), axis) < first.shape[axis]
        return where(is_first, _placed(first, axis, 0, 1, size), _placed(second, axis, first.shape[axis], 1, size))
    rank: _constexpr = len(first.shape)
    stacked = permute(join(first, second), *range(axis), rank, *range(axis, rank))
    return reshape(stacked, _with_sizes(first.shape, axis, size))


@jit
def _concatenated_all(tiles: Tile, axis: _constexpr) -> Tile:
    if len(tiles) == 1:
        return tiles[0]
    half: _constexpr = 1 << _log2(len(tiles) - 1)
    return _concatenated(_concatenated_all(tiles[:half], axis), _concatenated_all(tiles[half:], axis), axis)


@jit
def cat(input: Tile, other: Tile = None, can_reorder: _constexpr = False, dim: _constexpr = 0) -> Tile:
    """Two tiles, or a list of them, one after the other along `dim`. The order is kept whatever `can_reorder` says."""
    tiles = input if other is None else (input, other)
    _require(isinstance(tiles, tuple) and len(tiles) > 0, "it takes two tiles or a list of them; name the axis as dim=")
    _require(all([isinstance(x, tensor) and x.shape != () for x in tiles]), "it takes tiles; name the axis as dim=")
    return _concatenated_all(tiles, _checked_axis(tiles[0].shape, dim))


@jit
def stack(tensors: Tile, dim: _constexpr = 0) -> Tile:
    """Stacks a list of tiles of one shape, or of scalars, along a new axis `dim`."""
    _require(isinstance(tensors, tuple) and len(tensors) > 0, "it takes a list of tiles")
    _require(all([x.shape == tensors[0].shape for x in tensors]), f"the tiles must have one shape, unlike {tensors}")
    return cat([expand_dims(x, dim) for x in tensors], dim=dim)
