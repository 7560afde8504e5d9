"""Declares the functions that the compiler implements (csrc/ast_walk/builtins.def); Python gives the signature."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar

# Kernel code is typed by the compiler, so these two annotations only speak to the reader.
Tile: TypeAlias = Any  # a tile, a scalar or a number
_constexpr: TypeAlias = Any  # a compile-time value

F = TypeVar("F", bound=Callable[..., Any])


def primitive(declaration: F) -> F:
    @wraps(declaration)
    def outside_kernel(*args: object, **kwargs: object) -> None:
        raise ValueError(
            f"tl.{declaration.__name__} can be called only in a @jit function; did you forget the decorator?"
        )

    vars(outside_kernel)["_builtin"] = declaration.__qualname__
    return outside_kernel  # type: ignore[return-value]


def must_use_result(x: Any, s: str | bool = True) -> Any:
    """Decorates a function whose result must not be dropped. `@must_use_result("why")` adds to the error."""
    if isinstance(x, str):
        return lambda function: must_use_result(function, x)
    x._must_use_result = s
    return x
