"""Operations on each element, other than those of `math`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._declare import Tile, primitive
from ._types import PropagateNan, dtype


@primitive
def cast(input: Tile, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> Tile:
    """Converts to `dtype`, or with `bitcast` reads the same bits as `dtype`. It is also the method `to`.

    A float is narrowed to the nearest value ("rtne") or toward zero ("rtz"), and saturates in 8 bits. A float becomes
    an integer by truncation, saturating. Anything becomes `int1` by comparing it with 0.
    """


@primitive
def add(x: Tile, y: Tile, sanitize_overflow: bool = True) -> Tile:
    """`x + y`. Integers wrap."""


@primitive
def sub(x: Tile, y: Tile, sanitize_overflow: bool = True) -> Tile:
    """`x - y`. Integers wrap."""


@primitive
def mul(x: Tile, y: Tile, sanitize_overflow: bool = True) -> Tile:
    """`x * y`. Integers wrap."""


@primitive
def logical_and(input: Tile, other: Tile) -> Tile:
    """Whether both are non-zero."""


@primitive
def logical_or(input: Tile, other: Tile) -> Tile:
    """Whether either is non-zero."""


@primitive
def where(condition: Tile, x: Tile, y: Tile) -> Tile:
    """`x` where `condition` holds, else `y`. Both are always evaluated, so a load in either needs its own mask."""


@primitive
def minimum(x: Tile, y: Tile, propagate_nan: PropagateNan = PropagateNan.NONE) -> Tile:
    """The lesser of the two. bfloat16 becomes float32."""


@primitive
def maximum(x: Tile, y: Tile, propagate_nan: PropagateNan = PropagateNan.NONE) -> Tile:
    """The greater of the two. bfloat16 becomes float32."""


@primitive
def clamp(x: Tile, min: Tile, max: Tile, propagate_nan: PropagateNan = PropagateNan.NONE) -> Tile:
    """`minimum(maximum(x, min), max)`, for floats."""


@primitive
def map_elementwise(scalar_fn: Any, *args: Tile, pack: int = 1) -> Any:
    """Applies a @jit function of scalars to each element. Unlike `where`, its branches run only where they are taken.

    With `pack`, the function takes that many elements of each tile, and returns that many of each result.
    """


@primitive
def inline_asm_elementwise(
    asm: str, constraints: str, args: Sequence[Tile], dtype: dtype | Sequence[dtype], is_pure: bool, pack: int
) -> Any:
    """Runs assembly on `pack` elements of each of `args` at a time, and gives a tile for each `dtype`.

    `constraints` is in LLVM's form, outputs first. Elements narrower than 32 bits are packed into 32-bit registers.
    """


@primitive
def _extern(symbol: str, args: Sequence[Tile], dtype: dtype) -> Tile:
    """Calls a function of libdevice on each element."""
