"""Loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._declare import Tile, must_use_result, primitive


@primitive
def load(
    pointer: Tile,
    mask: Tile = None,
    other: Tile = None,
    boundary_check: Sequence[int] = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> Tile:
    """Reads through a pointer, a tile of pointers or a block pointer.

    Where `mask` is false nothing is read, and the result is `other`, or 0. A block pointer is masked on the axes in
    `boundary_check` instead, and padded as `padding_option` says: "zero" or "nan". `cache_modifier` is ".ca", ".cg",
    ".cs" or ".cv"; `eviction_policy` is "evict_first" or "evict_last". A `volatile` load always goes to memory.
    """


@primitive
def store(
    pointer: Tile,
    value: Tile,
    mask: Tile = None,
    boundary_check: Sequence[int] = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes `value`, broadcast to the pointers and cast to their element type, where `mask` is true.

    A block pointer takes `boundary_check` instead of a mask, and a value of exactly its type. `cache_modifier` is
    ".wb", ".cg", ".cs" or ".wt".
    """


@primitive
def make_block_ptr(
    base: Tile,
    shape: Sequence[Tile],
    strides: Sequence[Tile],
    offsets: Sequence[Tile],
    block_shape: Sequence[int],
    order: Sequence[int],
) -> Tile:
    """A pointer to the block at `offsets` in the tensor at `base`. Strides count elements; offsets have 32 bits."""


@must_use_result("A block pointer is immutable: write `p = tl.advance(p, ...)`")
@primitive
def advance(base: Tile, offsets: Sequence[Tile]) -> Tile:
    """The block pointer, moved by `offsets` elements on each axis."""


@primitive
def make_tensor_descriptor(
    base: Tile, shape: Sequence[Tile], strides: Sequence[Tile], block_shape: Sequence[int], padding_option: str = "zero"
) -> Any:
    """A `tensor_descriptor`. The last stride must be 1; `base` and the other strides must be multiples of 16 bytes."""


@primitive
def load_tensor_descriptor(desc: Any, offsets: Sequence[Tile]) -> Tile:
    """`desc.load(offsets)`."""


@primitive
def store_tensor_descriptor(desc: Any, offsets: Sequence[Tile], value: Tile) -> None:
    """`desc.store(offsets, value)`."""


@primitive
def atomic_add(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Adds `val` to memory atomically, and gives the old value. It takes 32-bit and 64-bit numbers and 16-bit floats.

    In all atomics, `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed", and `scope` is "gpu" (the
    default), "cta" or "sys". An atomic on a scalar runs once for the program.
    """


@primitive
def atomic_min(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores the lesser of `val` and the old value, which it gives. It takes 32-bit and 64-bit numbers."""


@primitive
def atomic_max(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores the greater of `val` and the old value, which it gives. It takes 32-bit and 64-bit numbers."""


@primitive
def atomic_and(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores `old & val`, and gives the old value. It works on the bits of 32-bit and 64-bit numbers."""


@primitive
def atomic_or(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores `old | val`, and gives the old value. It works on the bits of 32-bit and 64-bit numbers."""


@primitive
def atomic_xor(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores `old ^ val`, and gives the old value. It works on the bits of 32-bit and 64-bit numbers."""


@primitive
def atomic_xchg(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores `val`, and gives the old value. It takes 32-bit and 64-bit numbers."""


@primitive
def atomic_cas(pointer: Tile, cmp: Tile, val: Tile, sem: str | None = None, scope: str | None = None) -> Tile:
    """Stores `val` where the old value has the bits of `cmp`, and gives the old value. It takes 16 to 64 bits."""


@primitive
def _masked_cas(pointer: Tile, cmp: Tile, val: Tile, sem: str | None, scope: str | None, mask: Tile) -> Tile:
    """`atomic_cas` where `mask` is true."""
