"""Making tiles and rearranging them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._declare import Tile, primitive
from ._types import dtype


@primitive
def arange(start: int, end: int) -> Tile:
    """The int32 tile `start`, `start + 1`, ..., `end - 1`. The bounds are known at compile time."""


@primitive
def full(shape: Sequence[int], value: Tile, dtype: dtype) -> Tile:
    """A tile with the scalar `value` everywhere."""


@primitive
def zeros(shape: Sequence[int], dtype: dtype) -> Tile:
    """A tile of zeros."""


@primitive
def to_tensor(x: Tile) -> Tile:
    """A number as a run-time scalar; a tensor as it is."""


@primitive
def broadcast(input: Tile, other: Tile) -> Any:
    """Both tiles, stretched to one shape by NumPy's rules."""


@primitive
def broadcast_to(input: Tile, *shape: Any) -> Tile:
    """The tile with its axes of size 1 stretched to `shape`, which is a tuple or several sizes."""


@primitive
def reshape(input: Tile, *shape: Any, can_reorder: bool = False) -> Tile:
    """The same elements in row-major order, in another shape. The order is kept whatever `can_reorder` says."""


@primitive
def view(input: Tile, *shape: Any) -> Tile:
    """Another name for `reshape`."""


@primitive
def item(input: Tile) -> Tile:
    """The scalar in a tile of one element."""


@primitive
def expand_dims(input: Tile, axis: int | Sequence[int]) -> Tile:
    """Adds an axis of size 1 at each position in `axis`, counted in the result."""


@primitive
def permute(input: Tile, *dims: Any) -> Tile:
    """Reorders the axes: axis `i` of the result is axis `dims[i]` of the input."""


@primitive
def trans(input: Tile, *dims: Any) -> Tile:
    """Swaps the last two axes; with `dims`, it is `permute`."""


@primitive
def join(a: Tile, b: Tile) -> Tile:
    """Stacks two tiles along a new last axis of size 2."""


@primitive
def split(a: Tile) -> Any:
    """Undoes `join`: the two halves of a tile whose last axis has size 2."""


@primitive
def gather(src: Tile, index: Tile, axis: int) -> Tile:
    """Picks elements along `axis`, like NumPy's `take_along_axis`. Each index must lie within the axis."""


@primitive
def _positions(shape: Sequence[int], axis: int) -> Tile:
    """The tile of that shape which holds each element's position on the axis."""


@primitive
def _butterfly(x: Tile, axis: int, mask: int) -> Tile:
    """Element `i` on the axis becomes element `i ^ mask`."""
