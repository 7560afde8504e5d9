"""Gluon's names, as far as a module needs them while it is imported: for annotations, constants and aliases."""

from __future__ import annotations

from typing import Any, NoReturn

from ... import language


class _Name:
    """It can be passed around and have its attributes taken, but not be called."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __repr__(self) -> str:
        return self._path

    def __getattr__(self, name: str) -> _Name:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Name(f"{self._path}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{self._path} is part of Gluon, which tilepy does not compile")


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(language, name, None) or _Name(f"gluon.language.{name}")
