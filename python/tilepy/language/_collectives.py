"""Operations that combine the elements of tiles."""

from __future__ import annotations

from typing import Any

from ._declare import Tile, primitive
from ._types import dtype, float32


@primitive
def dot(
    input: Tile,
    other: Tile,
    acc: Tile = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype = float32,
) -> Tile:
    """The matrix product of an [M, K] and a [K, N] tile, plus `acc`. Leading axes are a batch; any sizes will do.

    Both have one type, except that 8-bit floats may mix. int8 gives int32, float64 gives float64, and the rest give
    float32, or with `out_dtype` float16. For float32, `input_precision` is "tf32" (the default, which keeps 10 bits of
    each mantissa), "tf32x3", "bf16x3", "bf16x6" or "ieee"; `allow_tf32=False` means "ieee". `max_num_imprecise_acc`
    bounds how many products of 8-bit floats are summed with less than float32's precision.
    """


@primitive
def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    """Combines the elements along `axis`, or all of them for None, with an associative function.

    For a tuple of tiles, `combine_fn` takes one scalar of each, then another of each, and returns a tuple.
    """


@primitive
def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """Like `reduce`, but each element becomes the combination of all up to it; with `reverse`, from the end down."""


@primitive
def histogram(input: Tile, num_bins: int, mask: Tile = None) -> Tile:
    """How often each of 0, ..., `num_bins - 1` occurs in a tile of one axis. Other values are not counted."""
