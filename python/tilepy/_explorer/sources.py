"""The Python pane: the text of a kernel and of the helpers that it calls, as the compiler saw it."""

from __future__ import annotations

import ast
import linecache
import os
from collections.abc import Iterable

from .. import _source
from .highlight import coloured
from .page import Data

Place = tuple[str, int]  # file and line


def _lines_of(file: str) -> list[str]:
    source = _source._in_use.get(file)
    return source.lines if source else [line.rstrip("\n") for line in linecache.getlines(file)]


def _definitions(lines: list[str]) -> list[range]:
    try:
        nodes = ast.walk(ast.parse("\n".join(lines)))
    except (SyntaxError, ValueError):
        return []
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return [range(_source.first_line(node), (node.end_lineno or node.lineno) + 1) for node in functions]


def python_stage(places: Iterable[Place]) -> tuple[Data, dict[Place, int]]:
    """The functions that hold these places, and the row of each of their lines."""
    by_file: dict[str, set[int]] = {}
    for file, line in places:
        by_file.setdefault(file, set()).add(line)
    texts: list[str] = []
    numbers: list[int] = []
    rows: dict[Place, int] = {}
    for file, wanted in by_file.items():
        lines = _lines_of(file)
        spans, shown = _definitions(lines), set[int]()
        for line in wanted:
            around = sorted((span for span in spans if line in span), key=len)
            shown.update(around[0] if around else [line])
        colours = coloured((line.expandtabs(4) for line in lines), "python")
        texts += [""] * bool(texts) + coloured([f"# {os.path.basename(file)!r}".replace("'", "")], "python")
        for line in sorted(shown & set(range(1, len(lines) + 1))):
            texts += [""] * (line - 1 not in shown and line != min(shown))
            numbers += [0] * (len(texts) - len(numbers)) + [line]
            rows[file, line] = len(texts)
            texts.append(colours[line - 1])
    return {"id": "python", "title": "Python", "step": -1, "lines": texts, "numbers": numbers}, rows
