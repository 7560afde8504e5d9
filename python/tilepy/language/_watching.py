"""Lists what can change inside the Python objects that a kernel reads. Each launch checks that it has not.

An entry is (container, name, object), as csrc/ast_walk/walk.h describes it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..runtime.jit import ConstexprFunction
from ._constexpr import constexpr

Entry = tuple[Any, Any, object]
_PLAIN = (int, float, str, type(None))
_LARGEST_ARRAY = 1 << 16  # in bytes; each launch compares them all


class _Reading:
    """Equals whatever a function gives now. It serves for values that are made anew each time they are read."""

    def __init__(self, read: Callable[[], object]) -> None:
        self.read = read

    def __eq__(self, found: object) -> bool:
        return self.read() == found


def _is_installed(value: object) -> bool:
    """Libraries keep caches in their globals, which say nothing about results."""
    module = getattr(value, "__module__", None) or ""
    if not isinstance(value, FunctionType):
        return module.partition(".")[0] == "tilepy"
    file = value.__code__.co_filename
    return module.partition(".")[0] == "tilepy" or "/lib/python3" in file or file.startswith("<frozen")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _reads_of(function: FunctionType) -> Iterator[Entry]:
    names = list(dict.fromkeys(_names_in(function.__code__)))
    found: list[Entry] = [
        (function.__globals__, n, function.__globals__[n]) for n in names if n in function.__globals__
    ]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            found.append((cell, None, cell.cell_contents))
    yield from found
    for _, _, owner in found:
        for name in names:
            if name in getattr(owner, "__dict__", ()):
                yield from _attribute_of(owner, name)


def _attribute_of(owner: Any, name: str) -> Iterator[Entry]:
    if isinstance(owner, (*_PLAIN, dict, enum.Enum, enum.EnumMeta)) or _is_installed(owner):
        return
    # What is made anew on each access, such as a bound method, would never compare as the same.
    if (value := getattr(owner, name, None)) is getattr(owner, name, ...):
        yield vars(owner) if isinstance(owner, ModuleType) and name in vars(owner) else owner, name, value
    elif hasattr(owner, name) and isinstance(value, Number | str | tuple | list | dict | constexpr):
        yield _Reading(partial(getattr, owner, name)), ..., value


def _is_small_array(value: Any) -> bool:
    """NumPy's scalars pass for arrays, but cannot change."""
    is_array = hasattr(type(value), "tobytes") and hasattr(type(value), "__setitem__")
    return is_array and getattr(value, "nbytes", 0) <= _LARGEST_ARRAY


def _contents(value: Any) -> tuple[list[Entry], list[Any]]:
    """Entries for the value itself, and other objects that it holds."""
    if isinstance(value, constexpr):
        return [(vars(value), "value", value.value)], []
    if isinstance(value, list | dict | set):
        return [(value, ..., value.copy())], list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, tuple):
        return [], list(value)
    if isinstance(value, ConstexprFunction | MethodType):
        return [], [value.fn if isinstance(value, ConstexprFunction) else value.__func__]
    if isinstance(value, FunctionType) and not _is_installed(value):
        return list(_reads_of(value)), []
    if _is_small_array(value):
        return [(_Reading(value.tobytes), ..., value.tobytes())], []
    return [], []


def watch(entries: list[Entry], root: object) -> None:
    pending, seen = [root], set()
    for value in pending:
        if not isinstance(value, _PLAIN) and id(value) not in seen:
            seen.add(id(value))
            own, held = _contents(value)
            entries += own
            pending += held + [found for _, name, found in own if name is not ...]


def watch_attribute(entries: list[Entry], owner: object, name: str) -> None:
    for entry in _attribute_of(owner, name):
        entries.append(entry)
        watch(entries, entry[2])


def watch_call(entries: list[Entry], function: Any, args: tuple[object, ...]) -> None:
    """A plain function may read any attribute that its code names, of any argument."""
    function = function.fn if isinstance(function, ConstexprFunction) else function
    if isinstance(function, MethodType):
        function, args = function.__func__, (function.__self__, *args)
    if isinstance(function, FunctionType) and not _is_installed(function):
        watch(entries, function)
        for name in set(_names_in(function.__code__)):
            for owner in args:
                if not isinstance(owner, tuple) and hasattr(owner, name):
                    watch_attribute(entries, owner, name)


def _is_current(container: Any, name: Any, found: object) -> bool:
    with suppress(Exception):
        if name is ...:
            return bool(container == found)
        if isinstance(container, dict):
            return container.get(name, NotImplemented) is found
        return getattr(container, name or "cell_contents") is found
    return False


def drop_side_effects(entries: list[Entry]) -> None:
    """What the compilation itself changed, such as a counter of calls, would make every launch compile again."""
    entries[:] = [entry for entry in entries if _is_current(*entry)]
