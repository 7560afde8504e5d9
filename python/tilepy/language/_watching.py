"""Lists what can change inside the Python objects that a kernel reads. Each launch checks that it has not.

An entry is (container, name, object), as csrc/ast_walk/walk.h describes it.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..runtime.jit import ConstexprFunction
from ._constexpr import constexpr

Entry = tuple[Any, Any, object]
_PLAIN = (int, float, str, type(None))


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
