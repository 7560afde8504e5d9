"""A progress bar for a tuning that takes long, where somebody is watching."""

from __future__ import annotations

import math
import shutil
import sys
import time
from contextlib import suppress

_DELAY_SECONDS, _PERIOD_SECONDS, _BAR_WIDTH = 1.0, 0.1, 20


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or getattr(sys.stderr, "isatty", bool)()


class Progress:
    """One line on standard error, which is gone afterwards."""

    def __init__(self, name: str) -> None:
        self.name, self.width = name, 0
        self.due = time.monotonic() + _DELAY_SECONDS

    def show(self, share: float, tried: int, total: int, best_ms: float) -> None:
        if time.monotonic() < self.due:
            return
        self.due = time.monotonic() + _PERIOD_SECONDS
        bar = ("#" * round(_BAR_WIDTH * min(share, 1))).ljust(_BAR_WIDTH, ".")
        best = f", best {best_ms:.4g} ms" if best_ms < math.inf else ""
        line = f"tuning {self.name} [{bar}] {tried} of {total} configs{best}"[: shutil.get_terminal_size().columns - 1]
        self._write(line.ljust(self.width))

    def erase(self) -> None:
        if self.width:
            self._write(" " * self.width + "\r")

    def _write(self, line: str) -> None:
        with suppress(OSError, ValueError):  # a closed stream must not stop the tuning
            if _is_watched():
                self.width = len(line)
                sys.stderr.write(f"\r{line}")
                sys.stderr.flush()
