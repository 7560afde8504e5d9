"""Lets a module that defines Gluon kernels beside plain ones be imported. Such a kernel cannot be launched or called.

The modules for each vendor's instructions stay missing, so a library that tries to import them takes its other path.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from ...compiler.errors import CompilationError
from ...runtime.jit import JITFunction, constexpr_function
from . import language

__all__ = ["constexpr_function", "jit", "language"]


class GluonJITFunction(JITFunction[Any]):
    def is_gluon(self) -> bool:
        return True

    def _definition(self) -> NoReturn:
        code = self.fn.__code__
        raise CompilationError(
            error_message=f"{code.co_filename}:{code.co_firstlineno}: {self.__name__} is written in Gluon, which "
            "tilepy does not compile; choose the library's path that uses triton.language"
        )


def jit(fn: Any = None, **options: Any) -> Any:
    return partial(GluonJITFunction, **options) if fn is None else GluonJITFunction(fn, **options)
