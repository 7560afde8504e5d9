"""The decorators that make kernels."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Generic, TypeVar

from .. import _source

T = TypeVar("T")


class KernelInterface(Generic[T]):
    run: Any

    def __getitem__(self, grid: Any) -> Any:
        return partial(self.run, grid=grid, warmup=False)


class JITFunction(KernelInterface[T]):
    def __init__(self, fn: Any, **options: Any) -> None:
        self.fn = fn
        self.__name__, self.__qualname__, self.__doc__ = fn.__name__, fn.__qualname__, fn.__doc__
        self.__module__, self.__globals__ = fn.__module__, fn.__globals__
        self.arg_names = list(fn.__code__.co_varnames[: fn.__code__.co_argcount + fn.__code__.co_kwonlyargcount])
        self._sources = _source.capture(fn)
        self._found: tuple[ast.FunctionDef, str] | None = None

    def _definition(self) -> tuple[ast.FunctionDef, str]:
        if self._found is None:
            node, source = _source.find(self.fn, self._sources)
            self._found = node, source.name
        return self._found


def jit(fn: Any = None, **options: Any) -> Any:
    return JITFunction(fn, **options) if fn else partial(JITFunction, **options)


class ConstexprFunction:
    """A Python function that kernels call at compile time, and that the host may call too."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        update_wrapper(self, fn)
        self.fn = fn

    def __get__(self, instance: object, owner: type | None = None) -> ConstexprFunction:
        return self if instance is None else ConstexprFunction(self.fn.__get__(instance, owner))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from ..language import constexpr

        def plain(value: object) -> object:
            return value.value if isinstance(value, constexpr) else value

        return self.fn(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    """Lets kernels call a plain Python function on compile-time values."""
    return ConstexprFunction(fn)
