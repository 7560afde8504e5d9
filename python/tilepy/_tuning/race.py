"""Times candidates against each other, and stops running those that cannot win."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _timing
from .config import Config

QUANTILES = (0.5, 0.2, 0.8)
_RESOLUTION_MS = 0.001
# Each heat: how far behind the leader a candidate may be to take part, and its launches.
_SCREENING = ((math.inf, 1), (2.0, 2))
_FINALS = ((1.2, 4), (1.08, 10), (1.03, 30))
_HEAT_MS = 25  # for one candidate; slow kernels get fewer launches
_MOST_FINALISTS = 32


@dataclass(eq=False)
class Candidate:
    config: Config
    kernel: Any = None
    error: Exception | None = None
    twin: Candidate | None = None  # an earlier one with the same code and grid
    identity: object = None  # what twins share
    compile_seconds: float = 0.0
    launches: int = 0
    samples: list[float] = field(default_factory=list)
    times: Any = None  # as a `do_bench` gives them: the quantiles in milliseconds, or one number
    stopped_early: bool = False

    @property
    def milliseconds(self) -> float:
        times = (self.twin or self).times
        return math.inf if times is None else float(times[0] if isinstance(times, Sequence) else times)


class Race:
    """Launches alternate between candidates, so that a clock that drifts slows them all alike."""

    def __init__(self, launch: Callable[[Config], object], prepare: Callable[[], object]) -> None:
        self.launch, self.prepare = launch, prepare
        self.best = math.inf

    def rehearse(self) -> None:
        """The first timing in a process allocates memory and loads code, which may as well happen during compiling."""
        _timing.quantiles(_timing.each_once([lambda: None]), QUANTILES)

    def _heat(self, candidates: Sequence[Candidate], launches: int) -> None:
        order = list(candidates) * max(1, min(launches, int(_HEAT_MS / max(self.best, _RESOLUTION_MS))))
        calls = [lambda config=candidate.config: self.launch(config) for candidate in order]
        for candidate, ms in zip(order, _timing.each_once(calls, self.prepare), strict=True):
            candidate.samples.append(ms)
            candidate.launches += 1
        for candidate in candidates:
            candidate.times = _timing.quantiles(candidate.samples, QUANTILES)

    def screen(self, candidates: Sequence[Candidate]) -> None:
        """A rough time for each. Noise only ever adds, so the least sample is the one that counts."""
        for candidate in candidates:  # loads the code
            self.prepare()
            self.launch(candidate.config)
            candidate.stopped_early = True
        for margin, launches in _SCREENING:
            limit = margin * (self.best + _RESOLUTION_MS)
            if running := [c for c in candidates if min(c.samples, default=0) <= limit]:
                self._heat(running, launches)
                self.best = min(self.best, *(min(c.samples) for c in running))
        for candidate in candidates:
            candidate.times[0] = min(candidate.samples)

    def decide(self, candidates: Sequence[Candidate], seconds: float = math.inf) -> Candidate:
        """The fastest of all that were screened. Earlier samples were taken at other times, and are dropped.

        After the first heat, one that would not end within `seconds` is cut short or left out.
        """
        deadline, each = time.perf_counter() + seconds, 0.0
        running = sorted(candidates, key=lambda c: c.milliseconds)[:_MOST_FINALISTS]
        for candidate in running:
            candidate.samples = []
        for margin, launches in _FINALS:
            limit = margin * min(c.milliseconds for c in running) + _RESOLUTION_MS
            running = [c for c in running if c.milliseconds <= limit]
            start, before = time.perf_counter(), sum(c.launches for c in running)
            launches = int(min(launches, (deadline - start) / each / len(running))) if each else launches
            if len(running) == 1 or launches < 1:
                break
            self._heat(running, launches)
            each = (time.perf_counter() - start) / (sum(c.launches for c in running) - before)
        for candidate in running:
            candidate.stopped_early = False
        return min(running, key=lambda c: c.milliseconds)
