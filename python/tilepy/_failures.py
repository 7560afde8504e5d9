"""Turns the failures that the extension reports into exceptions that show the user's source."""

from __future__ import annotations

import unicodedata

from ._source import line_of
from .compiler.errors import CompilationError, CompileTimeAssertionFailure
from .runtime.errors import InterpreterError, OutOfResources, PTXASError

Frame = tuple[str, str, int, int, int]  # file, function, line, and two columns in UTF-8 bytes
_SHOWN_CALLERS = 12


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text.expandtabs()
    )


def _excerpt(frame: Frame) -> str:
    file, _, number, column, end_column = frame
    line = line_of(file, number).rstrip().encode(errors="replace")
    code = line.lstrip()
    if not code:
        return ""
    margin = len(line) - len(code)
    start = max(column - margin, 0)
    end = end_column - margin if end_column > column else len(code)
    left, right = (_width(code[:at].decode(errors="ignore")) for at in (start, end))
    return f"\n    {code.decode().expandtabs()}\n    {' ' * left}{'^' * max(right - left, 1)}"


def _located(message: str, frames: list[Frame]) -> str:
    if not frames:
        return message
    (file, function, line, column, _), *callers = frames
    text = f"{file}:{line}:{column + 1}: in {function}: {message}{_excerpt(frames[0])}"
    if len(callers) > _SHOWN_CALLERS:
        text += f"\n({len(callers) - _SHOWN_CALLERS} inner calls are not shown)"
    for caller in callers[-_SHOWN_CALLERS:]:
        text += f"\ncalled from {caller[0]}:{caller[2]}, in {caller[1]}{_excerpt(caller)}"
    return text


def exception_for(
    kind: str, message: str, frames: list[Frame], resource: tuple[int, int, str], cause: BaseException | None
) -> BaseException:
    if cause is not None and (not isinstance(cause, Exception) or isinstance(cause, MemoryError)):
        return cause
    error: Exception
    if kind == "resources":
        error = OutOfResources(*resource, f"{frames[0][0]}:{frames[0][2]}: " if frames else "")
    elif kind == "assembler":
        error = PTXASError(_located(message, frames))
    elif kind == "run":
        error = InterpreterError(_located(message, frames))
    else:
        if kind == "internal":
            message = f"internal error (a fault in tilepy, not in the kernel): {message}"
        error = (CompileTimeAssertionFailure if kind == "static_assert" else CompilationError)(None, None, message)
        error.message = _located(message, frames)
        if frames:
            error.filename, error.lineno = frames[0][0], frames[0][2]
            error.src = line_of(frames[0][0], frames[0][2])
    if cause is not None:
        error.__cause__ = cause
    return error
