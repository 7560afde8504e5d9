"""A kernel's parameters, and what their annotations mean."""

from __future__ import annotations

from collections.abc import Collection
from types import FunctionType
from typing import Any

from .. import _core, _dtypes

_NO_DEFAULT = object()


class KernelParam:
    def __init__(self, num: int, name: str, annotation: object, default: object) -> None:
        self.num, self.name, self._default = num, name, default
        self.has_default = default is not _NO_DEFAULT
        self.do_not_specialize = self.do_not_specialize_on_alignment = False
        self._declare("" if annotation is None else getattr(annotation, "__name__", None) or str(annotation))

    @property
    def default(self) -> Any:
        """`inspect.Parameter.empty` if there is none."""
        if self.has_default:
            return self._default
        import inspect

        return inspect.Parameter.empty

    def __repr__(self) -> str:
        return f"KernelParam({self.num}, {self.name!r}, {self.annotation!r})"

    def _declare(self, text: str) -> None:
        """Annotations may be text: "tl.constexpr", "int", "*fp16", "tl.pointer_type(tl.float16)", "pointer<fp16>"."""
        text = text.strip("'\" ")
        self.is_constexpr = "constexpr" in text or "tunable(" in text
        self.is_const = text.rpartition(".")[2] == "const" or text.startswith(("*k", "const_pointer"))
        self._is_pointer = text.startswith("*") or "pointer" in text
        inner = text.removeprefix("*k").removeprefix("*").replace("<", "(").rpartition("(")[2].rstrip(")>")
        self._element = None if self.is_constexpr else _dtypes.element_named(inner)
        self.annotation_type = "" if self._element is None else "*" * self._is_pointer + _dtypes.NAMES[self._element]
        self.annotation = self.annotation_type or ("constexpr" if self.is_constexpr else text)

    def _for_dispatcher(self) -> tuple[Any, ...]:
        typed = self._element is not None
        flags = (
            _core.PARAMETER_CONSTEXPR * self.is_constexpr
            | _core.PARAMETER_ANY_VALUE * (typed or self.do_not_specialize)
            | _core.PARAMETER_ANY_ALIGNMENT * (self.do_not_specialize or self.do_not_specialize_on_alignment)
            | _core.PARAMETER_POINTER * (typed and self._is_pointer)
        )
        return self.name, flags, self._element if typed else -1, *([self.default] if self.has_default else [])


def with_declared_parameters(fn: FunctionType) -> FunctionType:
    """Generators of kernels give an empty function a `__signature__`, and then its text by `_unsafe_update_src`."""
    if not hasattr(fn, "__signature__") or fn.__code__.co_varnames:
        return fn
    declared = fn.__signature__.parameters.values()
    names = tuple(p.name for p in declared)
    code = fn.__code__.replace(co_varnames=names, co_argcount=len(names), co_nlocals=len(names))
    defaults = tuple(p.default for p in declared if p.default is not p.empty)
    made = FunctionType(code, fn.__globals__, fn.__name__, defaults or None, fn.__closure__)
    made.__annotations__ = {p.name: p.annotation for p in declared if p.annotation is not p.empty}
    made.__module__, made.__qualname__, made.__doc__ = fn.__module__, fn.__name__, fn.__doc__
    return made


def parameters_of(fn: FunctionType, any_value: Collection[Any], any_alignment: Collection[Any]) -> list[KernelParam]:
    """The two collections hold names or positions."""
    code = fn.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = dict(zip(reversed(names[: code.co_argcount]), reversed(fn.__defaults__ or ()), strict=False))
    defaults |= fn.__kwdefaults__ or {}
    annotations = fn.__annotations__
    params = [
        KernelParam(at, name, annotations.get(name), defaults.get(name, _NO_DEFAULT)) for at, name in enumerate(names)
    ]
    for p in params:
        p.do_not_specialize = p.name in any_value or p.num in any_value
        p.do_not_specialize_on_alignment = p.name in any_alignment or p.num in any_alignment
    return params
