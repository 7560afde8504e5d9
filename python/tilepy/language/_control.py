"""The grid, loops, hints, assertions and printing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._declare import Tile, primitive


@primitive
def program_id(axis: int) -> Tile:
    """This program's position on axis 0, 1 or 2 of the grid."""


@primitive
def num_programs(axis: int) -> Tile:
    """The size of the grid on axis 0, 1 or 2."""


@primitive
def range(
    arg1: Tile,
    arg2: Tile = None,
    step: Tile = None,
    num_stages: int | None = None,
    loop_unroll_factor: int | None = None,
    disallow_acc_multi_buffer: bool = False,
    flatten: bool = False,
    warp_specialize: bool = False,
    disable_licm: bool = False,
) -> Any:
    """Python's `range` for a run-time loop, with options for this loop.

    `num_stages` sets how far ahead it loads, `loop_unroll_factor` how many trips are unrolled, and `disable_licm` keeps
    invariant code inside. The other options are advice that the compiler may ignore.
    """


@primitive
def static_range(arg1: int, arg2: int | None = None, step: int | None = None) -> Any:
    """A range whose loop is unrolled, so that its variable is a compile-time value."""


@primitive
def condition(arg1: Tile, disable_licm: bool = False) -> Tile:
    """The condition of a `while` loop, as it is."""


@primitive
def multiple_of(input: Tile, values: int | Sequence[int]) -> Tile:
    """Promises that on each axis, each run of consecutive values starts at a multiple; pointers count bytes."""


@primitive
def max_contiguous(input: Tile, values: int | Sequence[int]) -> Tile:
    """Promises that on each axis, each aligned group of `values` elements counts up by one."""


@primitive
def max_constancy(input: Tile, values: int | Sequence[int]) -> Tile:
    """Promises that on each axis, each aligned group of `values` elements is equal."""


@primitive
def assume(cond: Tile) -> None:
    """Promises that a scalar condition holds."""


@primitive
def debug_barrier() -> None:
    """Makes all of the program's earlier accesses to memory precede all later ones."""


@primitive
def static_assert(cond: object, msg: str = "") -> None:
    """Raises `CompileTimeAssertionFailure` unless the compile-time condition holds."""


@primitive
def _require(cond: object, msg: str) -> None:
    """The library's check of its arguments."""


@primitive
def static_print(*values: object, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> None:
    """Prints while the kernel is compiled. A run-time value shows its type and shape."""


@primitive
def device_assert(cond: Tile, msg: str = "", mask: Tile = None) -> None:
    """Stops the kernel where `cond` is false and `mask` true. Like `assert`, it is checked only with `debug=True`."""


@primitive
def device_print(prefix: str, *args: Tile, hex: bool = False) -> None:
    """Prints each element with its program and index while the kernel runs. Python's `print` does the same."""
