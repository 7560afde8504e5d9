"""Tuning results on disk: one JSON file for a kernel's source, a kind of device, a key and a set of candidates.

docs/tuning.md describes the format. A file is found by the digest of its subject, so what goes into the subject, and
how, is part of the format. The compiler's build is not in it: results stay in use after an upgrade. Only speed depends
on these files, so one that cannot be read or written is passed over.
"""

from __future__ import annotations

import ast
import contextlib
import hashlib
import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _cache
from ..runtime.cache import _write_atomically
from ..runtime.jit import JITFunction
from .config import Config
from .report import Trial, Tuning

FORMAT = 1


def folder() -> Path:
    return Path(os.environ.get("TILEPY_TUNING_DIR") or os.path.join(_cache.folder(), "tuning"))


def files() -> list[Path]:
    """The folder may be the user's own, with other JSON files in it."""
    return sorted(path for path in folder().glob("*.json") if re.fullmatch(r"\w*-[0-9a-f]{32}", path.stem))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def _text(value: object) -> str:
    """The same in every process."""
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _resolve(node: ast.AST, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute) and isinstance(owner := _resolve(node.value, scope), ModuleType):
        return None if owner.__name__.partition(".")[0] == "tilepy" else vars(owner).get(node.attr)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def source_digest(kernel: JITFunction[Any]) -> str:
    """Covers the kernel, and the user's helpers and constants that it names."""
    parts, kernels = set(), [kernel]
    for current in kernels:
        parts.add(current.src)
        scope = dict(current.__globals__)
        for name, cell in zip(current.fn.__code__.co_freevars, current.fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                scope[name] = cell.cell_contents
        for name in current.fn.__code__.co_varnames:
            scope.pop(name, None)
        for node in (node for statement in current._located()[0].body for node in ast.walk(statement)):
            value = _resolve(node, scope)
            value = value.value if type(value).__name__ == "constexpr" else value
            if isinstance(value, JITFunction):
                if value not in kernels and value.module.partition(".")[0] != "tilepy":
                    kernels.append(value)
            elif isinstance(value, int | float | str):
                parts.add(f"{ast.unparse(node)}={value!r}")
    return _digest(sorted(parts))


def _settings(config: Config) -> dict[str, Any]:
    def plain(value: object) -> object:
        return value if value is None or type(value) in (bool, int, str) else _text(value)

    return {name: plain(value) for name, value in sorted(config.all_kwargs().items())}


class Entry:
    def __init__(self, subject: dict[str, Any], key: tuple[Any, ...], configs: Sequence[Config]) -> None:
        self.key, self.count = key, len(configs)
        self.configs = {json.dumps(_settings(config)): config for config in reversed(configs)}
        self.subject = subject | {"key": list(map(_text, key)), "candidates": _digest(sorted(self.configs))}
        name = re.sub(r"\W", "_", subject["kernel"], flags=re.ASCII)[:60]
        self.path = folder() / f"{name}-{_digest([json.dumps(self.subject, sort_keys=True)])}.json"

    def _trial(self, row: dict[str, Any]) -> Trial:
        config = self.configs[json.dumps(row["config"], sort_keys=True)]
        usage = (row.get(name) for name in ("registers", "spills", "shared"))
        milliseconds = math.inf if row.get("ms") is None else float(row["ms"])
        return Trial(config, milliseconds, str(row["outcome"]), str(row.get("note", "")), *usage)

    def load(self) -> Tuning | None:
        try:
            stored = json.loads(self.path.read_text())
            if stored["format"] != FORMAT or any(stored[name] != value for name, value in self.subject.items()):
                return None
            trials = sorted(map(self._trial, stored["trials"]), key=lambda trial: trial.outcome != "chosen")
            found = Tuning(self.key, trials, self.count, float(stored["seconds"]), stored=True)
            return found if trials[0].outcome == "chosen" else None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def save(self, tuning: Tuning) -> None:
        rows = []
        for trial in tuning.trials:
            row: dict[str, Any] = {"config": _settings(trial.config), "outcome": trial.outcome}
            row |= {"ms": float(f"{trial.milliseconds:.5g}") if math.isfinite(trial.milliseconds) else None}
            row |= {"registers": trial.registers, "spills": trial.spills, "shared": trial.shared, "note": trial.note}
            rows.append(json.dumps({name: value for name, value in row.items() if value not in (None, "")}))
        head = {"format": FORMAT, **self.subject, "seconds": round(tuning.seconds, 2)}
        lines = "".join(f" {json.dumps(name)}: {json.dumps(value)},\n" for name, value in head.items())
        text = "{\n" + lines + ' "trials": [\n  ' + ",\n  ".join(rows) + "\n ]\n}\n"
        with contextlib.suppress(OSError):
            _write_atomically(self.path, text.encode())
