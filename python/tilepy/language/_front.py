"""What the walker (csrc/ast_walk) looks up by name."""

from __future__ import annotations

import builtins
import importlib
import sys
import threading
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from .._absent import Absent
from ..runtime.jit import ConstexprFunction, JITFunction
from . import _control, _types, _values  # noqa: F401
from ._constexpr import constexpr
from ._declare import primitive
from ._types import PropagateNan, block_type, dtype, pointer_type, tensor_descriptor_type  # noqa: F401
from ._values import _Aggregate, _RunTimeValue, tensor, tensor_descriptor  # noqa: F401
from ._watching import drop_side_effects, watch, watch_attribute, watch_call  # noqa: F401


class _Compiling(threading.local):
    target = ""  # its name; empty outside a compilation


_compiling = _Compiling()
_SEMANTIC = Absent("_semantic", "it builds MLIR; call the functions of the language instead")


@primitive
def _getattr(owner: object, name: str, *default: object) -> Any:
    """Python's `getattr`."""


@primitive
def _hasattr(owner: object, name: str) -> Any:
    """Python's `hasattr`."""


def _isinstance(value: object, kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(_isinstance(value, kind) for kind in kinds)
    if kinds is constexpr:
        return not isinstance(value, _RunTimeValue | _Aggregate | tuple)
    return isinstance(value, tuple if kinds is _values.tuple or kinds is list else kinds)


_PYTHON_BUILTINS = {
    name: getattr(builtins, name)
    for name in "abs all any bool dict divmod enumerate float int len list max min pow repr reversed round slice "
    "sorted str sum tuple type zip Ellipsis".split()
} | {
    "getattr": _getattr,
    "hasattr": _hasattr,
    "isinstance": _isinstance,
    "print": _control.device_print,
    "range": _control.range,
}


def _is_method(cls: type, name: str) -> bool:
    """Whether an instance would be passed as the member's first argument."""
    member = next((vars(parent)[name] for parent in cls.__mro__ if name in vars(parent)), None)
    return isinstance(member, FunctionType | JITFunction | ConstexprFunction | type(tuple.index)) or (
        hasattr(member, "fn") and hasattr(member, "src")
    )


def _plain_number(number: Any) -> object:
    return number.item() if getattr(number, "ndim", None) == 0 and not isinstance(number, type) else number


def _static_print(values: tuple[object, ...], sep: str, end: str, file: Any, flush: bool) -> None:
    print(*values, sep=sep, end=end, file=file, flush=flush)


def _in_triton(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "triton"


def _counterpart(module: str, name: str | None = None) -> Any:
    found = importlib.import_module("tilepy" + module.removeprefix("triton"))
    return getattr(found, name) if name else found


def _as_triton_calls(builtin: Any) -> Callable[..., Any]:
    """For a plain function that is marked as one of Triton's builtins, as some of Inductor's helpers are."""
    modules = [value for value in getattr(builtin, "__globals__", {}).values() if isinstance(value, ModuleType)]
    wrapper = constexpr
    if any(_in_triton(module.__name__) and "language" in module.__name__ for module in modules):
        wrapper = sys.modules["triton.language"].constexpr

    def wrapped(value: object) -> object:
        return value if isinstance(value, _RunTimeValue | _Aggregate | tuple) else wrapper(value)

    def call(*args: object, **kwargs: object) -> Any:
        named = {name: wrapped(value) for name, value in kwargs.items()}
        return builtin(*map(wrapped, args), **named | {"_semantic": _SEMANTIC})

    return call


def _adopt(value: Any) -> Any:
    """Our own object for one of the real Triton's, which a helper that PyTorch made may name."""
    if isinstance(value, ModuleType):
        return _counterpart(value.__name__) if _in_triton(value.__name__) else value
    kind = type(value)
    if _in_triton(kind.__module__):
        match kind.__name__:
            case "constexpr":
                return value.value
            case "dtype":
                return dtype(value.name)
            case "pointer_type":
                return pointer_type(_adopt(value.element_ty), const=value.const)
            case "PROPAGATE_NAN":
                return PropagateNan[value.name]
    if callable(value) and _in_triton(getattr(value, "__module__", None)) and hasattr(value, "__name__"):
        return _counterpart(value.__module__, value.__name__)
    if _in_triton(kind.__module__) and kind.__name__ == "ConstexprFunction":
        return value.fn
    if _in_triton(kind.__module__) and hasattr(value, "fn") and hasattr(value, "src"):
        if "_tilepy_function" not in vars(value):
            value._tilepy_function = JITFunction(value.fn)
        return value._tilepy_function
    return value
