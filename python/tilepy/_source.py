"""Finds a function's definition by its position in the text that it was compiled from.

The text is read when the function is decorated, so later edits do no harm, and parsed when it is first needed. Text
that may have changed since Python compiled it counts only if it compiles to the function's own bytecode.
"""

from __future__ import annotations

import ast
import itertools
import os
import sys
import time
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType
from weakref import WeakValueDictionary


def _process_start() -> float:
    try:
        with open("/proc/self/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, ValueError, IndexError, AttributeError):
        return 0.0


_STARTED = _process_start()
_KEPT_VERSIONS = 4


class Source:
    """One version of a file's text."""

    def __init__(self, name: str, content: bytes | str, stamp: object, trusted: bool) -> None:
        self.name, self.content, self.stamp, self.trusted = name, content, stamp, trusted

    @cached_property
    def lines(self) -> list[str]:
        text = self.content
        if isinstance(text, bytes):
            if b"coding" in b"".join(text.split(b"\n", 2)[:2]):
                from importlib.util import decode_source

                text = decode_source(text)
            else:
                text = text.decode(errors="replace")
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")

    @cached_property
    def _definitions(self) -> dict[int, ast.FunctionDef]:
        nodes = ast.walk(ast.parse("\n".join(self.lines), self.name))
        return {first_line(node): node for node in nodes if isinstance(node, ast.FunctionDef)}

    @cached_property
    def _codes(self) -> list[CodeType]:
        return list(_nested_codes(compile("\n".join(self.lines), self.name, "exec", dont_inherit=True)))

    def _parse_alone(self, first: int, known_last: int) -> ast.FunctionDef | None:
        """Spares parsing a large file. Lines up to the next dedent parse only if no string or bracket spans it."""
        lines = self.lines
        indent = len(lines[first - 1]) - len(lines[first - 1].lstrip(" \t"))
        end = known_last
        while end < len(lines):
            code = lines[end].lstrip(" \t")
            if code.startswith("\f"):
                return None
            if code and code[0] != "#" and len(lines[end]) - len(code) <= indent:
                break
            end += 1
        head = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
        try:
            node = ast.parse(head + "\n".join(lines[first - 1 : end]) + "\n", self.name).body[0]
        except (SyntaxError, IndexError):
            return None
        node = node.body[0] if isinstance(node, ast.If) else node
        return node if isinstance(node, ast.FunctionDef) and first_line(node) == first else None

    def find(self, code: CodeType, check: bool) -> ast.FunctionDef | None:
        try:
            if check:
                alike = [other for other in self._codes if _same_code(other, code)]
                if not alike:
                    return None
                code = min(alike, key=lambda other: abs(other.co_firstlineno - code.co_firstlineno))
            first = code.co_firstlineno
            if first > len(self.lines):
                return None
            last = max((line for _, _, line in code.co_lines() if line), default=first)
            node = self._parse_alone(first, last) or self._definitions.get(first)
        except (SyntaxError, ValueError):
            return None
        return node if node and node.name == code.co_name else None


_versions: dict[str, tuple[Source, ...]] = {}  # by file name, newest first
_in_use: WeakValueDictionary[str, Source] = WeakValueDictionary()  # the version that last gave a definition
_generated_count = itertools.count(1)
GENERATED = "__tilepy_source__"  # the global that holds the Source of generated text


def first_line(node: ast.FunctionDef) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_codes(constant)


def _same_code(a: CodeType, b: CodeType) -> bool:
    if a.co_qualname != b.co_qualname:
        return False
    if "@pytest_ar" in b.co_names:  # its asserts were rewritten, so the bytecode says nothing
        return a.co_firstlineno == b.co_firstlineno and set(a.co_names) <= set(b.co_names)

    def summary(code: CodeType) -> object:
        constants = [summary(c) if isinstance(c, CodeType) else (type(c), repr(c)) for c in code.co_consts]
        return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants

    return summary(a) == summary(b)


def _remember(name: str, content: bytes | str, stamp: object, trusted: bool) -> None:
    older = _versions.get(name, ())
    if not older or older[0].stamp != stamp:
        _versions[name] = (Source(name, content, stamp, trusted), *older[: _KEPT_VERSIONS - 1])


def generated(text: str, label: str) -> Source:
    """Gives text a file name of its own, which is known for as long as the result lives."""
    source = Source(f"<source {next(_generated_count)} of {label}>", text, None, True)
    _in_use[source.name] = source
    return source


def _read_file(name: str) -> bool:
    try:
        status = os.stat(name)
        stamp = status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
        if name not in _versions or _versions[name][0].stamp != stamp:
            with open(name, "rb") as file:
                _remember(name, file.read(), stamp, max(status.st_mtime, status.st_ctime) < _STARTED)
    except (OSError, ValueError):
        return False
    return True


def capture(fn: FunctionType) -> tuple[Source, ...]:
    """The texts that may hold the function."""
    name, scope = fn.__code__.co_filename, fn.__globals__
    if (source := scope.get(GENERATED)) and source.name == name:
        return (source,)
    if name == "<string>":
        # With -c, the command stands where sys.argv has "-c".
        if sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
            command = sys.orig_argv[-len(sys.argv)].removeprefix("-c")
            _remember(name, command, command, False)
    elif not _read_file(name):
        import linecache

        # Notebooks keep their cells in linecache; a zip import's loader has the text.
        if text := "".join(linecache.getlines(name, scope)):
            _remember(name, text, text, True)
        elif name not in _versions and isinstance(moved := scope.get("__file__"), str) and _read_file(moved):
            _remember(name, _versions[moved][0].content, _versions[moved][0].stamp, False)
    return _versions.get(name, ())


def find(fn: FunctionType, sources: tuple[Source, ...]) -> tuple[ast.FunctionDef, Source]:
    code = fn.__code__
    attempts = [(source, not source.trusted or len(sources) > 1) for source in sources]
    attempts += [(source, False) for source in sources[:1] if source.trusted and len(sources) > 1]
    for source, check in attempts:
        if node := source.find(code, check):
            _in_use[source.name] = source
            return node, source
    from .compiler.errors import CompilationError

    changed = sources and code.co_filename != "<string>"
    reason = "its file has changed since it was imported; import it again" if changed else "Python has not kept it"
    raise CompilationError(
        error_message=f"{code.co_filename}:{code.co_firstlineno}: the source of {fn.__qualname__} cannot be found: "
        f"{reason}. For generated text, use tilepy.from_source(text, name, globals)."
    )


def line_of(name: str, number: int) -> str:
    """A line as the compiler saw it, or ""."""
    if source := _in_use.get(name):
        return source.lines[number - 1] if 0 < number <= len(source.lines) else ""
    import linecache

    return linecache.getline(name, number)
