"""Calls of functions in libdevice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime.jit import JITFunction, jit
from ._declare import Tile, _constexpr
from ._elementwise import _extern, cast
from ._shapes import to_tensor
from ._types import dtype

Overloads = Mapping[tuple[dtype, ...], tuple[str, dtype]]  # argument types -> symbol, result type


def _overload(overloads: Overloads, given: Sequence[dtype], is_literal: Sequence[bool]) -> tuple[dtype, ...]:
    """The exact match, or else the first that differs only where a number can take another type."""
    if tuple(given) in overloads:
        return tuple(given)
    for types in overloads:
        if len(types) == len(given) and all(
            wanted == own or (literal and (wanted.is_floating() or own.is_int()))
            for wanted, own, literal in zip(types, given, is_literal, strict=True)
        ):
            return types
    choices = " or ".join(f"({', '.join(map(str, types))})" for types in overloads)
    raise TypeError(f"it takes {choices}, not ({', '.join(map(str, given))})")


@jit
def extern_elementwise(
    lib_name: _constexpr, lib_path: _constexpr, args: Tile, arg_type_symbol_dict: _constexpr, is_pure: _constexpr
) -> Tile:
    """Calls the function of libdevice that the dictionary lists for the arguments' types, on each element."""
    literals: _constexpr = [isinstance(x, (int, float)) for x in args]
    types: _constexpr = _overload(arg_type_symbol_dict, [to_tensor(x).dtype for x in args], literals)
    symbol, result = arg_type_symbol_dict[types]
    return _extern(symbol, [cast(args[i], types[i]) for i in range(len(args))], result)


def extern(fn: Any) -> Any:
    """Decorates a function that adds to the language, such as a wrapper of `extern_elementwise`.

    Its numbers stay compile-time values, its loops are unrolled, and its asserts are checked at once.
    """
    function: Any = JITFunction(fn)
    function._is_python = True
    return function
