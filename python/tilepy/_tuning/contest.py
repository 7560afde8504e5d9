"""One tuning: compiles configs in waves, times them on the caller's own arguments, and puts those back."""

from __future__ import annotations

import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from . import buffers, candidates
from .config import Arguments, Config
from .progress import Progress
from .race import Candidate, Race
from .report import Trial
from .search import Search

_EXHAUSTIVE = 64  # up to this many configs, all are tried
_DEFAULT_BUDGET_SECONDS = 10.0
_SIMULATED_TRIALS = 4  # the simulator's times say nothing about a GPU
_LEAST_WAVE = 6
_PATIENCE = 20  # a search ends after this many timed configs of which none gained _GAIN
_GAIN = 0.01
# It ends sooner, near this share of the time that trying all would take, if several different kernels tie for the best.
# Ending there in any case would miss a narrow optimum: with many cores, that share is a single wave.
_SHARE, _LEAST_SECONDS, _LEAST_TRIED = 0.1, 0.5, 24
_TIES, _TIE = 5, 1.03
_POLL_SECONDS = 0.02
_COMPILING_SHARE = 0.85  # of the budget; the rest is for timing the last wave, and the finals


class Contest:
    def __init__(self, tuner: Any, configs: list[Config], args: tuple[Any, ...], kwargs: Arguments) -> None:
        self.tuner, self.configs, self.args, self.kwargs = tuner, configs, args, kwargs
        self.given = tuner.nargs | kwargs
        self.start = time.perf_counter()
        self.search = Search(configs) if len(configs) > _EXHAUSTIVE and tuner._budget != math.inf else None
        self.budget: float = tuner._budget or (_DEFAULT_BUDGET_SECONDS if self.search else math.inf)
        self.progress = Progress(tuner.base_fn.__name__)
        self.pending: dict[Future[Candidate], int] = {}
        self.tried: dict[int, Candidate] = {}
        self.timed: list[Candidate] = []
        self.by_identity: dict[object, Candidate] = {}
        self.saved = buffers.Saved(self.given)
        self.updated: set[str] = set()
        self.wave_seconds = 0.0
        self.race = Race(lambda config: tuner._trial(config, args, kwargs), self.undo_trial)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    @property
    def is_late(self) -> bool:
        return self.seconds >= self.budget * _COMPILING_SHARE

    @property
    def is_settled(self) -> bool:
        if not self.search or self.tuner._budget or len(self.tried) < _LEAST_TRIED:
            return False
        each = sum(candidate.compile_seconds for candidate in self.tried.values()) / len(self.tried)
        allowed = max(_SHARE * each * len(self.configs) / candidates.processors(), _LEAST_SECONDS)
        times = sorted(candidate.milliseconds for candidate in self.timed)
        return self.seconds + self.wave_seconds > allowed and sum(ms <= times[0] * _TIE for ms in times) >= _TIES

    def undo_trial(self) -> None:
        """Counters, locks and indices that the kernel updates must start each trial as the caller left them."""
        self.saved.restore(self.updated)

    def run(self) -> list[Trial]:
        """The winner first."""
        tuner, pool = self.tuner, candidates.compile_pool()
        try:
            hooked = tuner._has_hooks or any(config.pre_hook for config in self.configs)
            self.saved.add(self.given if hooked else tuner.reset_to_zero)  # a hook may write anything
            tuner._undo_trial = self.undo_trial
            while not self._is_over():
                began = self.seconds
                for index in self._next():
                    job = candidates.compile_job(tuner, self.configs[index], self.args, self.kwargs)
                    self.pending[pool.submit(job)] = index
                if tuner._races and not self.tried:
                    self.race.rehearse()
                wave = self._collect()
                self._time(wave)
                self.wave_seconds = self.seconds - began
                for candidate in wave:
                    if candidate.error and tuner.user_defined_post_hook:  # which is owed the exception
                        tuner._bench(*self.args, config=candidate.config, **self.kwargs)
            if not self.timed:
                raise candidates.none_can_run(tuner.base_fn.__name__, list(self.tried.values()))
            winner = self._winner()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            tuner._undo_trial = lambda: None
            self.saved.restore()
            self.progress.erase()
        ranked = sorted(self.tried.values(), key=lambda c: (c is not winner, c.milliseconds))
        return [_trial_of(candidate, candidate is winner) for candidate in ranked]

    def _winner(self) -> Candidate:
        if self.tuner._races:
            left = self.budget - self.seconds
            return self.race.decide(self.timed, min(left, _SHARE * self.seconds) if self.is_settled else left)
        return min(self.timed, key=lambda candidate: candidate.milliseconds)

    def timings(self) -> dict[Config, Any]:
        """As Triton's `configs_timings` has them."""
        tried = (self.tried[index] for index in sorted(self.tried))
        return {c.config: [math.inf] * 3 if (times := (c.twin or c).times) is None else times for c in tried}

    def _is_over(self) -> bool:
        if len(self.tried) == len(self.configs):
            return True
        if not self.timed:
            return False
        if self.is_late or self.is_settled:
            return True
        if self.search and self.tuner._simulated and not self.tuner._do_bench:
            return len(self.timed) >= _SIMULATED_TRIALS
        times = [candidate.milliseconds for candidate in self.timed]
        patience = max(_PATIENCE, candidates.processors())
        return bool(self.search) and min(times[:-patience], default=math.inf) * (1 - _GAIN) <= min(times)

    def _next(self) -> list[int]:
        if not self.search:
            return [] if self.tried or self.pending else list(range(len(self.configs)))
        count = max(_LEAST_WAVE, candidates.processors()) - len(self.pending)
        times = {index: candidate.milliseconds for index, candidate in self.tried.items()}
        return self.search.propose(times, list(self.pending.values()), count)

    def _collect(self) -> list[Candidate]:
        """The next wave. Nothing is timed while the source is being walked, as that holds the GIL and delays launches.

        A search does not wait for its slowest compilations, which are those that spill; they join a later wave.
        """
        began, enough_at = self.seconds, math.inf
        while waiting := [future for future in self.pending if not future.done()]:
            done = len(self.pending) - len(waiting)
            if self.search and done >= 2 * len(waiting) and all(future.running() for future in waiting):
                enough_at = min(enough_at, self.seconds + (self.seconds - began) / 4)
            if self.seconds >= enough_at or (self.is_late and (done or self.timed)):
                break
            wait(waiting, _POLL_SECONDS, FIRST_COMPLETED)
            self._show(done / 2)
        wave = []
        for future in [future for future in self.pending if future.done()]:
            wave.append(future.result())
            self.tried[self.pending.pop(future)] = wave[-1]
        return wave

    def _time(self, wave: list[Candidate]) -> None:
        fresh = []
        for candidate in wave:
            if candidate.identity in self.by_identity:
                candidate.twin = self.by_identity[candidate.identity]
            elif not candidate.error:
                fresh.append(candidate)
                self._save_what_it_writes(candidate.kernel)
                if candidate.identity:
                    self.by_identity[candidate.identity] = candidate
        if fresh and self.tuner._races:
            self.race.screen(fresh)
            self.timed += fresh
            return
        for done, candidate in enumerate(fresh):
            candidate.times = self.tuner._bench(*self.args, config=candidate.config, **self.kwargs)
            self.timed.append(candidate)
            self._show((done + 1 - len(fresh)) / 2)

    def _save_what_it_writes(self, kernel: Any) -> None:
        written, read = getattr(kernel, "_written", self.given), getattr(kernel, "_read", self.given)
        self.saved.add(written)
        self.updated |= buffers.overlapping(self.given, written, read) - {*self.tuner.reset_to_zero}

    def _show(self, ahead: float) -> None:
        """Compiling a config counts as half of trying it."""
        tried = len(self.tried) + ahead
        share = max(tried / len(self.configs), self.seconds / self.budget)
        best = min((candidate.milliseconds for candidate in self.timed), default=math.inf)
        self.progress.show(share, int(tried), len(self.configs), best)


def _trial_of(candidate: Candidate, chosen: bool) -> Trial:
    if candidate.error:
        return Trial(candidate.config, math.inf, "failed", candidates.reason(candidate.error), None, None, None)
    outcome = "stopped early" if candidate.stopped_early else "timed"
    outcome = "chosen" if chosen else "duplicate" if candidate.twin else outcome
    note = ""
    if candidate.twin:
        ours, theirs = candidate.config.all_kwargs(), candidate.twin.config.all_kwargs()
        note = "as with " + ", ".join(f"{name}={value}" for name, value in theirs.items() if ours.get(name) != value)
    kernel = candidate.kernel
    assembled = "cubin" in getattr(kernel, "asm", ())
    registers, spills = (kernel.n_regs, kernel.n_spills) if assembled else (None, None)
    shared = getattr(getattr(kernel, "metadata", None), "shared", None)
    return Trial(candidate.config, candidate.milliseconds, outcome, note, registers, spills, shared)
