"""`autotune` and `heuristics`: decorators that choose a kernel's compile-time parameters."""

from __future__ import annotations

import copy
import inspect
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

from .. import _core, _timing
from ..compiler.errors import CompileTimeAssertionFailure
from ..tools.tensor_descriptor import TensorDescriptor
from . import _buffers, _tuning_store
from .errors import AutotunerError, OutOfResources, PTXASError
from .jit import KernelInterface

Arguments = dict[str, Any]

# These rule out one config. Any other error is the kernel's, and reaches the caller.
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
_QUANTILES = (0.5, 0.2, 0.8)
_WARMUP_MS, _TIMED_MS = 5, 30

# One tuning at a time in a process: two would disturb each other's timings.
_tuning = threading.RLock()


def _renew_lock() -> None:
    global _tuning
    _tuning = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _switched_on(name: str) -> bool:
    return any(os.environ.get(f"{prefix}_{name}", "0") not in ("", "0") for prefix in ("TILEPY", "TRITON"))


class Config:
    """One candidate for `autotune`: values for compile-time parameters, and launch options.

    `pre_hook(arguments)` runs before every launch with this config, and gets all arguments by name.
    """

    def __init__(
        self,
        kwargs: Arguments,
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[Arguments], object] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas
        self.maxnreg, self.pre_hook, self.ir_override = maxnreg, pre_hook, ir_override

    def all_kwargs(self) -> Arguments:
        """The keywords that this config adds to a launch."""
        options = ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override")
        return {**self.kwargs, **{name: value for name in options if (value := getattr(self, name)) is not None}}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        return self.all_kwargs() == other.all_kwargs() and self.pre_hook == other.pre_hook

    def __hash__(self) -> int:
        return hash((frozenset(self.all_kwargs().items()), self.pre_hook))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __repr__(self) -> str:
        return f"Config({self})"


class Autotuner(_core.RunsTuner, KernelInterface[Any]):
    """A kernel that times its configs the first time that it meets a key, and then launches the fastest."""

    _plain_config = Config  # `run` is in C, and knows what this class's `all_kwargs` does

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config],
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
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, key
        self.base_fn = fn
        while not inspect.isfunction(self.base_fn):
            self.base_fn = self.base_fn.fn
        self.configs = list(configs or ()) or [Config({})]
        for config in self.configs:
            if not hasattr(config, "all_kwargs"):
                raise TypeError(f"autotune of {self.base_fn.__name__}: expected a Config, got {config!r}")
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.cache_results = cache_results or _switched_on("CACHE_AUTOTUNING")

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn!r}, {len(self.configs)} configs)"

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        """What `run` does when the key is new, or anything else is out of the ordinary."""
        named = dict(zip(self.arg_names, args, strict=False))
        config: Config | None = self.configs[0]
        if len(self.configs) > 1:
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
                configs = self.prune_configs(kwargs)
            finally:
                self.nargs = None
        return _in_parallel([partial(self.fn.warmup, *args, **self._keywords(c, named, kwargs)) for c in configs])

    def prune_configs(self, kwargs: Arguments) -> list[Config]:
        """The configs worth timing for `self.nargs` and these keywords."""
        configs = self.configs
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
        if os.environ.get("TILEPY_SIMULATE"):
            times = _timing.once(call, prepare)  # more runs would say no more about the GPU
        elif self.use_cuda_graph:
            times = _timing.in_graph(call, rep, prepare)
        else:
            times = _timing.with_events(
                call, _WARMUP_MS if self.num_warmups is None else self.num_warmups, rep, prepare
            )
        return _timing.quantiles(times, quantiles)

    def _key(self, named: Arguments, kwargs: Arguments) -> tuple[Any, ...]:
        """The values that `keys` names, then every dtype. Libraries fill `cache` with keys of this form."""
        given = named | {name: value for name, value in kwargs.items() if name in self.arg_names}
        dtypes = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
        return (*[given[name] for name in self.keys if name in given], *dtypes)

    def _keywords(self, config: Config, named: Arguments, kwargs: Arguments) -> Arguments:
        chosen = config.all_kwargs()
        if twice := [name for name in chosen if name in kwargs or name in named]:
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(twice)}. The configs of {self.base_fn.__name__} set them, "
                "so a launch must leave them out."
            )
        return kwargs | chosen

    def _choose(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: Arguments) -> Config:
        with _tuning:
            if key in self.cache:  # another thread was first
                return self.cache[key]
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            try:
                configs = self.prune_configs(kwargs)
                if kwargs.get("warmup"):  # nothing may run, so nothing is decided
                    return next(iter(self._compile(configs, args, kwargs)[0]))
                if len(configs) == 1:
                    self.cache[key] = configs[0]
                    return configs[0]
                with _buffers.on_device_of([*args, *kwargs.values()]):
                    store = _tuning_store.Entry(self, key, configs) if self.cache_results else None
                    timings = store.load() if store else None
                    if timings is None:
                        timings = self._tune(key, configs, args, kwargs)
                        if store:
                            store.save(timings)
            finally:
                self.nargs = None
            self.configs_timings = timings
            self.cache[key] = min(timings, key=timings.__getitem__)
            return self.cache[key]

    def _compile(
        self, configs: list[Config], args: tuple[Any, ...], kwargs: Arguments
    ) -> tuple[dict[Config, Any], dict[Config, Exception]]:
        """The compiled kernels of the configs that fit, of which there is at least one, and the errors of the rest."""

        def attempt(positional: list[Any], keywords: Arguments) -> Any:
            try:
                return self.fn.run(*positional, **keywords)
            except _UNFIT as error:
                return error

        jobs = []
        for config in configs:
            positional, keywords = list(args), self._keywords(config, self.nargs, kwargs)
            if config.pre_hook and any(isinstance(v, TensorDescriptor) for v in (*args, *kwargs.values())):
                # Hooks set descriptors' block shapes, so each compilation needs descriptors of its own.
                positional = [_own(value) for value in positional]
                keywords = {name: _own(value) for name, value in keywords.items()}
                config.pre_hook(dict(zip(self.arg_names, positional, strict=False)) | keywords)
            jobs.append(partial(attempt, positional, keywords | {"warmup": True}))
        results = dict(zip(configs, _in_parallel(jobs), strict=True))
        errors = {config: result for config, result in results.items() if isinstance(result, Exception)}
        if len(errors) == len(results):
            raise self._none_fits(errors)
        return {config: result for config, result in results.items() if config not in errors}, errors

    def _none_fits(self, errors: dict[Config, Exception]) -> Exception:
        first = next(iter(errors.values()))
        reasons = [f"  {config}: {getattr(error, 'error_message', None) or error}" for config, error in errors.items()]
        first.add_note("\n".join([f"No config of {self.base_fn.__name__} can run:", *reasons]))
        return first

    def _tune(
        self, key: tuple[Any, ...], configs: list[Config], args: tuple[Any, ...], kwargs: Arguments
    ) -> dict[Config, Any]:
        """Times the configs on the caller's own arguments, and puts back all that the trials wrote."""
        start = time.perf_counter()
        given = self.nargs | kwargs
        saved = _buffers.Saved(given)
        if self.user_defined_pre_hook or self.user_defined_post_hook or any(c.pre_hook for c in configs):
            saved.add(given)  # a hook may write anything
        timings: dict[Config, Any] = {}
        try:
            kernels, errors = self._compile(configs, args, kwargs)
            written = {name for kernel in kernels.values() for name in getattr(kernel, "_written", given)}
            read = {name for kernel in kernels.values() for name in getattr(kernel, "_read", given)}
            saved.add([*written, *self.reset_to_zero])
            # Counters, locks and indices that the kernel updates must start each trial as the caller left them.
            self._undo_trial = partial(saved.restore, (written & read) - {*self.reset_to_zero})
            for config in configs:
                if config in errors and not self.user_defined_post_hook:
                    timings[config] = [math.inf] * len(_QUANTILES)
                    continue
                timings[config] = self._bench(*args, config=config, **kwargs)
                saved.restore()
        finally:
            self._undo_trial = lambda: None
            saved.restore()
        best = min(timings, key=timings.__getitem__)
        if self.user_defined_pre_hook:
            self.pre_hook(given | best.all_kwargs(), reset_only=True)
        self.bench_time = time.perf_counter() - start
        if _switched_on("PRINT_AUTOTUNING"):
            print(f"tilepy tuned {self.base_fn.__name__} for the key {key} in {self.bench_time:.2f} s: {best}")
        return timings

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        """The times of one config, which are infinite if it does not fit."""
        keywords = self._keywords(config, self.nargs, meta)
        everything = self.nargs | keywords

        def trial() -> None:
            if config.pre_hook:
                config.pre_hook(everything)
            self.pre_hook(everything)
            try:
                self.fn.run(*args, **keywords)
            except Exception as error:
                self.post_hook(everything, exception=error)
                raise
            self.post_hook(everything, exception=None)

        def fresh_trial() -> None:
            self._undo_trial()
            trial()

        try:
            if self.do_bench == self._time:
                return self._time(trial, _QUANTILES, prepare=self._undo_trial)
            return self.do_bench(fresh_trial, quantiles=_QUANTILES)
        except _UNFIT:
            return [math.inf] * len(_QUANTILES)

    def _reset_and_save(self, arguments: Arguments, reset_only: bool = False) -> None:
        for buffer in _buffers.of([arguments.get(name) for name in self.reset_to_zero]):
            buffer.zero()
        if not reset_only:
            self.restore_copies = {name: _buffers.Saved(arguments, [name]) for name in self.restore_value}

    def _restore(self, arguments: Arguments, exception: BaseException | None) -> None:
        copies, self.restore_copies = self.restore_copies, {}
        for name, saved in copies.items():
            if isinstance(saved, _buffers.Saved):
                saved.restore()
            else:  # a subclass replaced the other hook, and keeps tensors here
                arguments[name].copy_(saved)


def _own(value: Any) -> Any:
    if isinstance(value, TensorDescriptor):
        value = copy.copy(value)
        value.block_shape = list(value.block_shape)
    return value


def _in_parallel(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """The compiler holds the GIL only while it walks the source, so threads scale."""
    workers = min(len(jobs), len(os.sched_getaffinity(0)))
    if workers < 2:
        return [job() for job in jobs]
    pool = ThreadPoolExecutor(workers, "tilepy-compile")
    try:
        return list(pool.map(lambda job: job(), jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _arg_names(fn: Any, decorator: str) -> Sequence[str]:
    if not hasattr(fn, "arg_names"):
        raise TypeError(f"@{decorator} goes above @jit; it was given {fn!r}")
    return fn.arg_names


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Times `configs` whenever the arguments that `key` names, or any tensor's dtype, are new, and keeps the fastest.

    Trials run on the caller's tensors. What they write is put back, so tuning has the effect of one launch.

    prune_configs_by: `early_config_prune(configs, named_args, **kwargs)` returns the configs to keep; then
        `perf_model(**arguments)` estimates times, and the best `top_k` (a count, or a share) stay.
    reset_to_zero, restore_value: tensors that are zeroed before, or put back after, each trial.
    pre_hook(arguments, reset_only=False), post_hook(arguments, exception): run around each trial in place of those two.
    warmup, rep: milliseconds to run each config for, untimed and timed. use_cuda_graph: time replays of a graph.
    do_bench(call, quantiles): replaces the timer.
    cache_results: keep timings on disk for later processes.
    """

    def decorate(fn: Any) -> Autotuner:
        hooks = pre_hook, post_hook, prune_configs_by
        timer = warmup, rep, use_cuda_graph, do_bench
        names = _arg_names(fn, "autotune")
        return Autotuner(fn, names, configs, key, reset_to_zero, restore_value, *hooks, *timer, cache_results)

    return decorate


class Heuristics(_core.RunsHeuristics, KernelInterface[Any]):
    """A kernel of which some arguments are computed from the others at each launch."""

    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[[Arguments], Any]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn!r})"

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        known = dict(zip(self.arg_names, args, strict=False)) | kwargs
        for name, compute in self.values.items():
            known[name] = kwargs[name] = compute(known)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[[Arguments], Any]]) -> Callable[[Any], Heuristics]:
    """Sets each parameter in `values` to its function of the arguments by name, earlier results included."""
    return lambda fn: Heuristics(fn, _arg_names(fn, "heuristics"), values)
