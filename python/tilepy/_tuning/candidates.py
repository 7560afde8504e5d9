"""Compiles a tuner's configs for one call, side by side."""

from __future__ import annotations

import copy
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..compiler.errors import CompilationError
from ..errors import TritonError
from ..runtime.errors import AutotunerError, InterpreterError, OutOfResources
from ..tools.tensor_descriptor import TensorDescriptor
from .config import Arguments, Config
from .race import Candidate

_LISTED_CONFIGS = 4  # for each reason


def processors() -> int:
    return len(os.sched_getaffinity(0))


def compile_pool() -> ThreadPoolExecutor:
    """The compiler holds the GIL only while it walks the source, so threads scale."""
    return ThreadPoolExecutor(processors(), "tilepy-compile")


def in_parallel(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    pool = compile_pool()
    try:
        return list(pool.map(lambda job: job(), jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _own(value: Any) -> Any:
    if isinstance(value, TensorDescriptor):
        value = copy.copy(value)
        value.block_shape = list(value.block_shape)
    return value


def _scalars(arguments: Arguments, fixed: Iterable[str]) -> str:
    return repr([value for name, value in arguments.items() if name not in fixed and isinstance(value, int | float)])


def compile_job(tuner: Any, config: Config, args: tuple[Any, ...], kwargs: Arguments) -> Callable[[], Candidate]:
    """What makes the config's candidate, on any thread. An error from the compiler rules out that config alone."""
    named = dict(zip(tuner.arg_names, args, strict=False))
    keywords = tuner._keywords(config, named, kwargs)
    if config.pre_hook and any(isinstance(value, TensorDescriptor) for value in (*args, *kwargs.values())):
        # Hooks set descriptors' block shapes, so each compilation needs descriptors of its own.
        args, keywords = tuple(map(_own, args)), {name: _own(value) for name, value in keywords.items()}
        config.pre_hook(dict(zip(tuner.arg_names, args, strict=False)) | keywords)
    constants = [p.name for p in tuner._kernel.params if p.is_constexpr]
    grid, launch = keywords.get("grid"), []

    def recording_grid(arguments: Arguments) -> Any:
        sizes = grid(arguments) if callable(grid) else grid
        launch.append((repr(sizes), _scalars(arguments, constants)))
        return sizes

    def job() -> Candidate:
        candidate, start = Candidate(config), time.perf_counter()
        try:
            candidate.kernel = tuner.fn.run(*args, **keywords | {"warmup": True, "grid": grid and recording_grid})
        except InterpreterError:
            raise
        except TritonError as error:
            candidate.error = error
        candidate.compile_seconds = time.perf_counter() - start
        # A hook may act on values that leave no trace in the code.
        hooked = repr((config.kwargs, config.pre_hook)) if config.pre_hook or tuner._has_hooks else None
        if launch and hasattr(candidate.kernel, "hash"):
            candidate.identity = candidate.kernel.hash, *launch, hooked
        return candidate

    return job


def reason(error: Exception) -> str:
    if isinstance(error, OutOfResources):
        return f"needs {error.required} of {error.name}, and the limit is {error.limit}"
    return (getattr(error, "error_message", None) or str(error)).strip().partition("\n")[0]


def none_can_run(name: str, failed: Sequence[Candidate]) -> Exception:
    """The first config's error, as callers catch it by its class, with every reason in its text."""
    configs_by_reason = defaultdict(list)
    for candidate in failed:
        if candidate.error:
            configs_by_reason[reason(candidate.error)].append(candidate.config)
    lines = [f"No config of {name} can run."]
    for why, configs in configs_by_reason.items():
        lines += [f"  {why}", *(f"    {config}" for config in configs[:_LISTED_CONFIGS])]
        if len(configs) > _LISTED_CONFIGS:
            lines.append(f"    and {len(configs) - _LISTED_CONFIGS} more")
    listing, first = "\n".join(lines), failed[0].error
    if isinstance(first, CompilationError):
        first.message += f"\n{listing}"
        return first
    if isinstance(first, OutOfResources):
        return OutOfResources(first.required, first.limit, first.name, f"{listing}\n{first._where}")
    error = AutotunerError(listing)
    error.__cause__ = first
    return error
