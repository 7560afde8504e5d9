"""The page as a file: writing it, and reading its data back."""

from __future__ import annotations

import base64
import gzip
import html
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import __version__

Data = dict[str, Any]
FORMAT = 1
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("model", "diff", "pane", "stages", "passes", "compare", "pictures", "app")
_DATA = re.compile(r'<script type="application/json" id="tilepy-data">(.*?)</script>', re.S)


def packed(details: Data) -> str:
    """A browser unpacks only the compilations that are looked at."""
    text = json.dumps(details, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def render(title: str, compilations: list[Data], notes: Sequence[str]) -> str:
    data = {"format": FORMAT, "tilepy": __version__, "title": title, "notes": notes, "compilations": compilations}
    parts = {
        "title": html.escape(title.encode(errors="replace").decode()),
        "style": (_ASSETS / "page.css").read_text("utf-8"),
        "data": json.dumps(data).replace("<", "\\u003c"),
        "script": "\n".join((_ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], (_ASSETS / "page.html").read_text("utf-8"))


def write(path: str, text: str) -> None:
    """An earlier page stays whole until the new one is."""
    if os.path.exists(path) and not os.path.isfile(path):  # such as a pipe
        Path(path).write_text(text, "utf-8")
        return
    path = os.path.realpath(path)
    temporary = Path(f"{path}.{os.getpid()}.new")
    try:
        temporary.write_text(text, "utf-8")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def is_page(path: str) -> bool:
    return bool(_DATA.search(Path(path).read_text("utf-8", errors="replace")))


def read(path: str) -> Data:
    found = _DATA.search(Path(path).read_text("utf-8", errors="replace"))
    try:
        data: Data = json.loads(found[1] if found else "")
        newer = data["format"] > FORMAT
        whole = newer or (data["tilepy"] and all(compilation["details"] for compilation in data["compilations"]))
    except (ValueError, KeyError, TypeError):
        whole = False
    if not whole:
        raise ValueError(f"{path} is not a page of tilepy's explorer")
    if newer:
        raise ValueError(f"{path} has format {data['format']}, and this tilepy reads up to {FORMAT}; upgrade it")
    return data
