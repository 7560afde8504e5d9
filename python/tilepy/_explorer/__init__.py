"""The explorer: a page that shows what the compiler did to every line. docs/explorer.md describes it."""

from __future__ import annotations

import html
import os
from collections.abc import Iterable, Sequence
from typing import Any

from ..backends.compiler import GPUTarget
from . import page
from .launches import Collector, target_names


class Exploration:
    """Compilations of kernels, as one self-contained page. Notebooks show it inline."""

    def __init__(self, title: str, compilations: list[page.Data], notes: Sequence[str] = ()) -> None:
        self._title, self._compilations, self._notes = title, compilations, list(notes)

    def __repr__(self) -> str:
        count = len(self._compilations)
        return f"<Exploration of {self._title}: {count} compilation{'s' * (count != 1)}; .save(path) writes the page>"

    @property
    def html(self) -> str:
        return page.render(self._title, self._compilations, self._notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        page.write(os.fspath(path), self.html)

    def compare(self, other: Exploration | str | os.PathLike[str]) -> Exploration:
        """A page that also has the compilations of another exploration, or of a saved page."""
        if isinstance(other, Exploration):
            origin, compilations = other._title, other._compilations
        else:
            data = page.read(os.fspath(other))
            origin, compilations = f"{os.path.basename(other)}, tilepy {data['tilepy']}", data["compilations"]
        theirs = [compilation | {"origin": origin} for compilation in compilations]
        return Exploration(self._title, self._compilations + theirs, self._notes)

    def _repr_html_(self) -> str:
        style = "width:100%;height:680px;border:1px solid #8884;border-radius:8px"
        source = html.escape(self.html)
        return f'<iframe title="tilepy explorer" sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'


def explore(
    kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], target: GPUTarget | str | Iterable[Any] | None
) -> Exploration:
    collector = Collector(target_names(target))
    collector.add(kernel, args, kwargs)
    compilations = collector.compilations()
    if not compilations:
        raise ValueError("\n".join(collector.notes))
    return Exploration(compilations[0]["kernel"], compilations, collector.notes)
