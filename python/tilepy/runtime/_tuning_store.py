"""Timings that `autotune(cache_results=True)` keeps: one JSON file for a kernel, device, key and list of configs.

Only speed depends on these files, so one that cannot be read or written is passed over. The compiler's build is not
part of the name: results stay in use after an upgrade.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _cache
from .cache import _write_atomically
from .driver import driver
from .jit import JITFunction

FORMAT = 1


def folder() -> Path:
    return Path(_cache.folder()) / "tuning"


def _device() -> str:
    if simulated := os.environ.get("TILEPY_SIMULATE"):
        return f"simulated {simulated}"
    active = driver.active
    properties = active.utils.get_device_properties(active.get_current_device())
    return f"sm_{active.get_current_target().arch} with {properties['multiprocessor_count']} processors"


class Entry:
    def __init__(self, tuner: Any, key: tuple[Any, ...], configs: Sequence[Any]) -> None:
        kernel = tuner.fn
        while not isinstance(kernel, JITFunction):
            kernel = kernel.fn
        self.configs = configs
        self.subject = {
            "kernel": f"{tuner.base_fn.__module__}.{tuner.base_fn.__qualname__}",
            "source": hashlib.sha256(kernel.src.encode()).hexdigest(),
            "device": _device(),
            "key": [str(part) for part in key],
            "configs": [str(config) for config in configs],
        }
        digest = hashlib.sha256(json.dumps(self.subject).encode()).hexdigest()
        self.path = folder() / f"{tuner.base_fn.__name__[:60]}-{digest[:32]}.json"

    def load(self) -> dict[Any, list[float]] | None:
        try:
            stored = json.loads(self.path.read_text())
            if stored["format"] != FORMAT or any(stored[name] != value for name, value in self.subject.items()):
                return None
            rows = [[math.inf if ms is None else float(ms) for ms in row] for row in stored["milliseconds"]]
            return dict(zip(self.configs, rows, strict=True))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save(self, timings: dict[Any, Any]) -> None:
        rows = [timings[c] if isinstance(timings[c], Sequence) else [timings[c]] for c in self.configs]
        finite = [[float(ms) if math.isfinite(ms) else None for ms in row] for row in rows]
        text = json.dumps({"format": FORMAT, **self.subject, "milliseconds": finite}, indent=1)
        with contextlib.suppress(OSError):
            _write_atomically(self.path, text.encode())
