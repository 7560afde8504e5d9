"""`autotune` and `heuristics`: decorators that choose a kernel's compile-time parameters."""

from __future__ import annotations

import inspect
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from .. import _core, _timing
from .._tuning import buffers, candidates, report, space, store
from .._tuning.config import Arguments, Config
from .._tuning.contest import Contest
from .._tuning.race import QUANTILES, Candidate
from ..compiler.errors import CompilationError
from .errors import AutotunerError, OutOfResources, PTXASError
from .jit import JITFunction, KernelInterface

__all__ = ["Autotuner", "Config", "Heuristics", "autotune", "heuristics"]

_UNFIT = (OutOfResources, CompilationError, PTXASError)
_WARMUP_MS, _TIMED_MS = 5, 30
_SCALE_BITS = 4  # a stored result serves tensors of about its size: within one power of 16

# One tuning at a time in a process: two would disturb each other's timings.
_tuning = threading.RLock()
# Files with what a user's `do_bench` said in this process. It may have changed its mind, so it is asked again.
_written_by_own_timers: set[object] = set()


def _renew_lock() -> None:
    global _tuning
    _tuning = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _switched_on(name: str) -> bool:
    return any(os.environ.get(f"{prefix}_{name}", "0") not in ("", "0") for prefix in ("TILEPY", "TRITON"))


class Autotuner(_core.RunsTuner, KernelInterface[Any]):
    """A kernel that times its configs the first time that it meets a key, and then launches the fastest."""

    _plain_config = Config  # `run` is in C, and knows what this class's `all_kwargs` does

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config] | None,
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None,
        restore_value: Iterable[str] | None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool | None = None,
        *,
        num_warps: int | Iterable[int] | None = None,
        num_stages: int | Iterable[int] | None = None,
        buckets: Mapping[str, space.Bucket | Iterable[float]] | None = None,
        budget: float | None = None,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.base_fn = fn
        while not inspect.isfunction(self.base_fn):
            self.base_fn = self.base_fn.fn
        self._set_space(list(configs or ()), {"num_warps": num_warps, "num_stages": num_stages})
        if not configs and self._searched and (unknown := [name for name in key if name not in arg_names]):
            raise ValueError(f"autotune of {self.base_fn.__name__}: the key {unknown[0]!r} is not a parameter")
        self._buckets = {name: space.bucket(name, rule) for name, rule in (buckets or {}).items()}
        if strangers := [name for name in self._buckets if name not in key or name not in arg_names]:
            raise ValueError(f"autotune of {self.base_fn.__name__}: {strangers[0]!r} has a bucket but is not a key")
        if budget is not None and not budget > 0:
            raise ValueError(f"autotune's budget is a number of seconds above 0, not {budget!r}")
        self._budget = budget
        self.cache: dict[tuple[Any, ...], Config] = {}
        self._tunings: dict[tuple[Any, ...], report.Tuning] = {}
        by_default = cache_results is None and os.environ.get("TILEPY_CACHE_AUTOTUNING") != "0"
        self.cache_results = bool(cache_results) or by_default or _switched_on("CACHE_AUTOTUNING")

        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.restore_copies: Arguments = {}
        self.user_defined_pre_hook, self.user_defined_post_hook = pre_hook is not None, post_hook is not None
        self.pre_hook = pre_hook or self._reset_and_save
        self.post_hook = post_hook or self._restore

        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model = pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)

        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self._do_bench = do_bench
        self.nargs: Any = None  # the positional arguments by name, during tuning
        self._undo_trial: Callable[[], None] = lambda: None
        self._simulated = self._on_cpu = False

    def _set_space(self, configs: list[Config], options: dict[str, Any]) -> None:
        for config in configs:
            if not hasattr(config, "all_kwargs"):
                raise TypeError(f"autotune of {self.base_fn.__name__}: expected a Config, got {config!r}")
        axes = space.declared(self.base_fn)
        if configs or not axes:  # what a list of configs leaves open is their default, as in Triton
            options = {name: values for name, values in options.items() if values is not None}
        axes |= space.option_axes(options)
        self._searched = tuple(axes)  # a launch may fix these
        configs = configs or [Config({})]
        self.configs = space.expand(configs, axes) if axes else configs

    @cached_property
    def _kernel(self) -> JITFunction[Any]:
        kernel = self.fn
        while not isinstance(kernel, JITFunction):
            kernel = kernel.fn
        return kernel

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn!r}, {len(self.configs)} configs)"

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        """What `run` does when the key is new, or anything else is out of the ordinary."""
        named = dict(zip(self.arg_names, args, strict=False))
        config: Config | None = self.configs[0]
        if len(self.configs) > 1 or self._searched:
            key = self._key(named, kwargs)
            config = self.cache.get(key) or self._choose(key, args, kwargs)
        assert config is not None
        self.best_config = config
        keywords = self._keywords(config, named, kwargs)
        if config.pre_hook is not None:
            config.pre_hook(named | keywords)
        return self.fn.run(*args, **keywords)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every config that survives pruning, launches nothing, and returns the compiled kernels."""
        with _tuning:
            self.nargs = named = dict(zip(self.arg_names, args, strict=False))
            try:
                configs = self._candidates(kwargs)
            finally:
                self.nargs = None
        jobs = [partial(self.fn.warmup, *args, **self._keywords(config, named, kwargs)) for config in configs]
        return candidates.in_parallel(jobs)

    def tuning_report(self) -> report.TuningReport:
        """A table for each key that this process has tuned or found stored: each config tried, and what became of it.

        It is text, which notebooks show as tables; its `tunings` holds the data.
        """
        return report.report(self.base_fn.__name__, self._tunings.values())

    def _pins(self, named: Arguments, kwargs: Arguments) -> Arguments:
        """What the launch fixes of the search space."""
        given = named | kwargs
        return {name: given[name] for name in self._searched if name in given}

    def _candidates(self, kwargs: Arguments) -> list[Config]:
        pins, configs = self._pins(self.nargs, kwargs), self.prune_configs(kwargs)
        return [space.without(config, pins) for config in configs] if pins else configs

    def prune_configs(self, kwargs: Arguments) -> list[Config]:
        """The configs worth timing for `self.nargs` and these keywords."""
        pins = self._pins(self.nargs, kwargs)
        configs = space.pinned(self.configs, pins) if pins else self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs) or ())
            if not configs:
                raise AutotunerError(f"early_config_prune of {self.base_fn.__name__} must keep at least one config")
        if self.perf_model:
            count = self.configs_top_k
            if isinstance(count, float) and count <= 1:
                count = max(1, int(count * len(self.configs)))
            if not isinstance(count, int):
                raise TypeError(f"top_k must be a count, or a share of at most 1.0; got {count!r}")
            if count < len(configs):
                model = self.perf_model
                configs = sorted(configs, key=lambda c: model(**self.nargs | kwargs | c.all_kwargs()))[:count]
        return configs

    @cached_property
    def do_bench(self) -> Callable[..., Any]:
        """`do_bench(call, quantiles=...)` gives the times of one config; the least wins."""
        return self._do_bench or self._time

    def _time(
        self, call: Callable[[], object], quantiles: Sequence[float], prepare: Callable[[], object] | None = None
    ) -> list[float]:
        rep = _TIMED_MS if self.num_reps is None else self.num_reps
        if self._simulated:
            times = _timing.once(call, prepare)  # more runs would say no more about the GPU
        elif self.use_cuda_graph and not self._on_cpu:
            times = _timing.in_graph(call, rep, prepare)
        else:
            times = _timing.with_events(
                call, _WARMUP_MS if self.num_warmups is None else self.num_warmups, rep, prepare
            )
        return _timing.quantiles(times, quantiles)

    def _key(self, named: Arguments, kwargs: Arguments) -> tuple[Any, ...]:
        """The values that `keys` names, what the launch fixes, and every dtype. Libraries fill `cache` like this."""
        given = named | {name: value for name, value in kwargs.items() if name in self.arg_names}
        dtypes = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
        values = [self._buckets[n](given[n]) if n in self._buckets else given[n] for n in self.keys if n in given]
        return (*values, *[part for pin in self._pins(named, kwargs).items() for part in pin], *dtypes)

    def _keywords(self, config: Config, named: Arguments, kwargs: Arguments) -> Arguments:
        chosen = config.all_kwargs()
        if twice := [name for name in chosen if name in kwargs or name in named]:
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(twice)}. The configs of {self.base_fn.__name__} set them, "
                "so a launch must leave them out."
            )
        return kwargs | chosen

    def _choose(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: Arguments) -> Config:
        with _tuning, buffers.on_device_of([*args, *kwargs.values()]):
            if key in self.cache:  # another thread was first
                return self.cache[key]
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            try:
                configs = self._candidates(kwargs)
                if kwargs.get("warmup"):  # nothing may run, so nothing is decided
                    return self._first_that_fits(configs, args, kwargs).config
                if len(configs) == 1:
                    self.cache[key] = configs[0]
                    return configs[0]
                return self._recall_or_tune(key, configs, args, kwargs)
            finally:
                self.nargs = None

    def _first_that_fits(self, configs: list[Config], args: tuple[Any, ...], kwargs: Arguments) -> Candidate:
        failed = []
        for config in configs:
            candidate = candidates.compile_job(self, config, args, kwargs)()
            if not candidate.error:
                return candidate
            failed.append(candidate)
        raise candidates.none_can_run(self.base_fn.__name__, failed)

    def _recall_or_tune(
        self, key: tuple[Any, ...], configs: list[Config], args: tuple[Any, ...], kwargs: Arguments
    ) -> Config:
        place = buffers.place([*args, *kwargs.values()])
        self._simulated, self._on_cpu = place.startswith("simulated"), place.startswith("cpu_")
        entry = store.Entry(self._subject(place, kwargs), key, configs) if self.cache_results else None
        # If the key was tuned before, its caller has cleared `cache` to have it tuned again.
        recalls = entry and key not in self._tunings and entry.path not in _written_by_own_timers
        tuning = entry.load() if entry and recalls else None
        if tuning and not candidates.compile_job(self, tuning.trials[0].config, args, kwargs)().error:
            self.configs_timings = {trial.config: [trial.milliseconds] * len(QUANTILES) for trial in tuning.trials}
        elif (api := buffers.gpu_api([*args, *kwargs.values()])) and api.is_capturing():
            message = f"{self.base_fn.__name__} is not tuned, and cannot be during graph capture: launch it once before"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return self._first_that_fits(configs, args, kwargs).config
        else:
            tuning = self._tune(key, configs, args, kwargs)
            if entry:
                entry.save(tuning)
                _written_by_own_timers.update([entry.path] if self._do_bench else [])
        self._tunings[key] = tuning
        self.cache[key] = tuning.trials[0].config
        return self.cache[key]

    def _subject(self, place: str, kwargs: Arguments) -> dict[str, Any]:
        """What a stored result must share with this call, beside the key and the candidates."""
        elements = buffers.largest([*self.nargs.values(), *kwargs.values()])
        timer = getattr(self._do_bench, "__qualname__", type(self._do_bench).__qualname__) if self._do_bench else None
        return {
            "kernel": self.base_fn.__name__,
            "source": store.source_digest(self._kernel),
            "device": place,
            "scale": None if self._buckets else elements.bit_length() // _SCALE_BITS,
            "timer": timer,
        }

    def _tune(
        self, key: tuple[Any, ...], configs: list[Config], args: tuple[Any, ...], kwargs: Arguments
    ) -> report.Tuning:
        contest = Contest(self, configs, args, kwargs)
        trials = contest.run()
        best, self.configs_timings, self.bench_time = trials[0].config, contest.timings(), contest.seconds
        if self.user_defined_pre_hook:
            self.pre_hook(self.nargs | kwargs | best.all_kwargs(), reset_only=True)
        if _switched_on("PRINT_AUTOTUNING"):
            print(f"tilepy tuned {self.base_fn.__name__} for the key {key} in {self.bench_time:.2f} s: {best}")
        return report.Tuning(key, trials, len(configs), self.bench_time, stored=False)

    @property
    def _has_hooks(self) -> bool:
        return self.user_defined_pre_hook or self.user_defined_post_hook

    @property
    def _races(self) -> bool:
        """Whether nobody has said how to time, so that poor configs may stop early."""
        own_timer = self.do_bench == self._time and getattr(self._bench, "__func__", None) is _OWN_BENCH
        asked = self.use_cuda_graph or self.num_warmups is not None or self.num_reps is not None
        return own_timer and not asked and not self._simulated

    def _trial(self, config: Config, args: tuple[Any, ...], kwargs: Arguments) -> None:
        keywords = self._keywords(config, self.nargs, kwargs)
        everything = self.nargs | keywords
        if config.pre_hook:
            config.pre_hook(everything)
        self.pre_hook(everything)
        try:
            self.fn.run(*args, **keywords)
        except Exception as error:
            self.post_hook(everything, exception=error)
            raise
        self.post_hook(everything, exception=None)

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        """The times of one config, which are infinite if it does not fit."""
        trial = partial(self._trial, config, args, meta)

        def fresh_trial() -> None:
            self._undo_trial()
            trial()

        try:
            if self.do_bench == self._time:
                return self._time(trial, QUANTILES, prepare=self._undo_trial)
            return self.do_bench(fresh_trial, quantiles=QUANTILES)
        except _UNFIT:
            return [math.inf] * len(QUANTILES)

    def _reset_and_save(self, arguments: Arguments, reset_only: bool = False) -> None:
        for buffer in buffers.of([arguments.get(name) for name in self.reset_to_zero]):
            buffer.zero()
        if not reset_only:
            self.restore_copies = {name: buffers.Saved(arguments, [name]) for name in self.restore_value}

    def _restore(self, arguments: Arguments, exception: BaseException | None) -> None:
        copies, self.restore_copies = self.restore_copies, {}
        for name, saved in copies.items():
            if isinstance(saved, buffers.Saved):
                saved.restore()
            else:  # a subclass replaced the other hook, and keeps tensors here
                arguments[name].copy_(saved)


_OWN_BENCH = Autotuner._bench


def _arg_names(fn: Any, decorator: str) -> Sequence[str]:
    if not hasattr(fn, "arg_names"):
        raise TypeError(f"@{decorator} goes above @jit; it was given {fn!r}")
    return fn.arg_names


def autotune(
    configs: Sequence[Config] | None = None,
    key: Sequence[str] = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool | None = None,
    *,
    num_warps: int | Iterable[int] | None = None,
    num_stages: int | Iterable[int] | None = None,
    buckets: Mapping[str, space.Bucket | Iterable[float]] | None = None,
    budget: float | None = None,
) -> Callable[[Any], Autotuner]:
    """Times `configs` whenever the arguments that `key` names, or any tensor's dtype, are new, and keeps the fastest.

    Parameters marked `tl.tunable(...)` need no configs: their values are searched, with `num_warps` and `num_stages`.
    Trials run on the caller's tensors. What they write is put back, so tuning has the effect of one launch.

    prune_configs_by: `early_config_prune(configs, named_args, **kwargs)` returns the configs to keep; then
        `perf_model(**arguments)` estimates times, and the best `top_k` (a count, or a share) stay.
    reset_to_zero, restore_value: tensors that are zeroed before, or put back after, each trial.
    pre_hook(arguments, reset_only=False), post_hook(arguments, exception): run around each trial in place of those two.
    warmup, rep: milliseconds to run each config for, untimed and timed. use_cuda_graph: time replays of a graph.
    do_bench(call, quantiles): replaces the timer.
    cache_results: whether results are kept on disk for later processes, which by default they are.
    num_warps, num_stages: the value, or the values to search.
    buckets: for some keys, a function of the value or a list of upper bounds; values in one bucket share a result.
    budget: seconds after which the best so far is taken; 10 for more than 64 configs. `math.inf` tries them all.
    """
    if hasattr(configs, "arg_names"):
        raise TypeError("write @autotune(key=[...]), with the names of the arguments that decide the best config")
    if isinstance(key, str):
        key = [key]

    def decorate(fn: Any) -> Autotuner:
        trials = reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by
        names = _arg_names(fn, "autotune")
        search: Arguments = {"num_warps": num_warps, "num_stages": num_stages, "buckets": buckets, "budget": budget}
        return Autotuner(
            fn, names, configs, key, *trials, warmup, rep, use_cuda_graph, do_bench, cache_results, **search
        )

    return decorate


class Heuristics(_core.RunsHeuristics, KernelInterface[Any]):
    """A kernel of which some arguments are computed from the others at each launch."""

    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[[Arguments], Any]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn!r})"

    def tuning_report(self) -> report.TuningReport:
        """That of the tuner below this decorator."""
        return self.fn.tuning_report()  # type: ignore[no-any-return]

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        known = dict(zip(self.arg_names, args, strict=False)) | kwargs
        for name, compute in self.values.items():
            known[name] = kwargs[name] = compute(known)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[[Arguments], Any]]) -> Callable[[Any], Heuristics]:
    """Sets each parameter in `values` to its function of the arguments by name, earlier results included."""
    return lambda fn: Heuristics(fn, _arg_names(fn, "heuristics"), values)
