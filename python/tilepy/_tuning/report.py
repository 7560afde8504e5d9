"""What `tuning_report()` returns."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from .config import Config


class Trial(NamedTuple):
    """What became of one config. `outcome` is "chosen", "timed", "stopped early", "duplicate" or "failed"."""

    config: Config
    milliseconds: float  # infinite if it failed
    outcome: str
    note: str  # why it failed, or what it duplicates
    registers: int | None
    spills: int | None
    shared: int | None


class Tuning(NamedTuple):
    """The tuning for one key. `trials` has the chosen config first, and then the others that were tried, by time."""

    key: tuple[Any, ...]
    trials: list[Trial]
    candidates: int
    seconds: float
    stored: bool  # the result was read from a file


class TuningReport(str):
    """The tables as text; notebooks show them as HTML. `tunings` holds the data."""

    tunings: list[Tuning]
    _name: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = []
        for tuning in self.tunings:
            head, *body = ([html.escape(cell) for cell in row] for row in _cells(tuning))
            rows = [f"<tr><th>{'</th><th>'.join(head)}</th></tr>"]
            rows += [f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in body]
            parts.append(f"<table><caption>{html.escape(_title(self._name, tuning))}</caption>{''.join(rows)}</table>")
        return "".join(parts) or html.escape(self)


def _title(name: str, tuning: Tuning) -> str:
    tried = f"{len(tuning.trials)} of {tuning.candidates} configs tried in {tuning.seconds:.2f} s"
    return f"{name}, key {tuning.key}: {tried}{', by an earlier process' * tuning.stored}"


def _cells(tuning: Tuning) -> list[list[str]]:
    settings = [trial.config.all_kwargs() for trial in tuning.trials]
    names = list(dict.fromkeys(name for setting in settings for name in setting))
    names = [name for name in names if name != "num_ctas" or any(s.get(name, 1) != 1 for s in settings)]
    rows = [[*names, "ms", "registers", "spills", "shared", "outcome"]]
    for setting, trial in zip(settings, tuning.trials, strict=True):
        time = f"{trial.milliseconds:.4f}" if trial.milliseconds < math.inf else ""
        usage = ["" if count is None else str(count) for count in (trial.registers, trial.spills, trial.shared)]
        outcome = f"{trial.outcome}: {trial.note}" if trial.note else trial.outcome
        rows.append([*(str(setting.get(name, "")) for name in names), time, *usage, outcome])
    return rows


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1] + [0]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def report(name: str, tunings: Iterable[Tuning]) -> TuningReport:
    tunings = list(tunings)
    tables = [f"{_title(name, tuning)}\n{_table(_cells(tuning))}" for tuning in tunings]
    result = TuningReport("\n\n".join(tables) or f"{name} has not been tuned")
    result.tunings, result._name = tunings, name
    return result
