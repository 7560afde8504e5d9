"""`x[i]` and `x[i] = v` on tiles, with NumPy's meaning for integers, slices, `...` and None."""

from __future__ import annotations

from typing import Any

from ..runtime.jit import jit
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import cast, maximum, minimum, where
from ._shapes import _positions, broadcast_to, gather, reshape, to_tensor
from ._slicing import Shape, _placed, _take, _with_sizes
from ._types import int32
from ._values import tensor


def _selection(item: Any, axis: int, size: int) -> tuple[Any, int, int]:
    """The start, which may be a run-time value, the step and the count."""
    if isinstance(item, slice):
        chosen = range(size)[item]
        if not chosen:
            raise IndexError(f"the slice takes none of the {size} elements on axis {axis}")
        return chosen.start, chosen.step, len(chosen)
    if isinstance(item, tensor) and not item.shape and item.dtype.is_int() and not item.dtype.is_bool():
        return item, 1, 1
    if type(item) is not int:
        raise IndexError(f"an index is an integer, a slice, `...` or None, not {item!r}; use tl.gather or tl.where")
    if not -size <= item < size:
        raise IndexError(f"index {item} is out of range for axis {axis}, which has size {size}")
    return item % size, 1, 1


def _plan(shape: Shape, index: tuple[Any, ...]) -> tuple[list[tuple[Any, int, int]], list[int]]:
    """A selection for each axis, and the shape of the result."""
    given = sum(item is not None and item is not ... for item in index)
    dots = [at for at, item in enumerate(index) if item is ...]
    if given > len(shape) or len(dots) > 1:
        raise IndexError(f"too many indices for shape {list(shape)}" + ("" if shape else "; read memory with tl.load"))
    at = dots[0] if dots else len(index)
    selections: list[tuple[Any, int, int]] = []
    result = []
    for item in (*index[:at], *[slice(None)] * (len(shape) - given), *index[at + 1 :]):
        if item is not None:
            selections.append(_selection(item, len(selections), shape[len(selections)]))
        if item is None or isinstance(item, slice):
            result.append(1 if item is None else selections[-1][2])
    return selections, result


@jit
def _position(index: Tile, size: _constexpr) -> Tile:
    """Of a run-time index. One that is out of range counts as the nearest."""
    assert (index >= -size if index.dtype.is_int_signed() else True) and index < size, "index out of range"
    if index.dtype.is_int_signed():
        index = maximum(where(index < 0, index + to_tensor(size), index), 0)
    return minimum(index, size - 1).to(int32)


@jit
def _get_item(x: Tile, index: Tile) -> Tile:
    plan: _constexpr = _plan(x.shape, index)
    for axis, (start, step, count) in enumerate(plan[0]):
        if isinstance(start, tensor):
            x = gather(x, broadcast_to(_position(start, x.shape[axis]), _with_sizes(x.shape, axis, 1)), axis)
        else:
            x = _take(x, axis, start, step, count)
    return reshape(x, plan[1])


@jit
def _set_item(x: Tile, index: Tile, value: Tile) -> Tile:
    plan: _constexpr = _plan(x.shape, index)
    _require(isinstance(value, (tensor, int, float)), f"a tile's items take a tile or a number, not {value!r}")
    value = cast(value, x.dtype)
    if value.shape:
        value = reshape(broadcast_to(value, plan[1] or (1,) * len(value.shape)), [count for _, _, count in plan[0]])
    chosen = True
    for axis, (start, step, count) in enumerate(plan[0]):
        size: _constexpr = x.shape[axis]
        at = _positions(x.shape, axis)
        if isinstance(start, tensor):
            chosen &= at == _position(start, size)
        elif count < size:
            offset = (at - start) * (1 if step > 0 else -1)
            chosen &= (offset >= 0) & (offset < count * abs(step)) & (offset % abs(step) == 0)
        if value.shape and count > 1 and (count < size or step < 0):
            value = _placed(value, axis, start, step, size)
    return where(chosen, broadcast_to(value, x.shape), x)
