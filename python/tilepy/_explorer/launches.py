"""From launches, through tuners and heuristics, to the distinct compilations that they would need."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from .. import _core
from .._tuning import candidates
from ..backends.compiler import GPUTarget, _name_of
from ..compiler._build import Request
from ..errors import TritonError
from ..runtime.autotuner import Autotuner, Heuristics
from ..runtime.driver import driver
from ..runtime.errors import OutOfResources
from ..runtime.jit import JITFunction
from .page import Data
from .record import record

MOST_CONFIGS = 32
_DEFAULT_TARGET = "sm_90"


def target_names(given: GPUTarget | str | Iterable[Any] | None) -> list[str]:
    """By default the current GPU, and sm_90 without one."""
    if given is None:
        current = _name_of(driver.active.get_current_target())
        return [current if current in _core.targets() else _DEFAULT_TARGET]
    targets: Any = [given] if isinstance(given, str) or hasattr(given, "arch") else given
    names = [_core.cpu_facts()[0] if name == "cpu" else name for name in map(_name_of, targets)]
    known = [*_core.targets(), *_core.cpu_facts()[1]]
    if not names:
        raise ValueError("name at least one target")
    for name in names:
        if name not in known:
            raise ValueError(f"unknown target {name!r}; the targets are {', '.join(known)} and cpu")
    return list(dict.fromkeys(names))


class Collector:
    def __init__(self, targets: list[str], most_configs: int = MOST_CONFIGS) -> None:
        self._targets, self._most_configs = targets, most_configs
        self._requests: dict[object, Request] = {}
        self._failed: set[object] = set()
        self.notes: list[str] = []

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Takes the place of `kernel.run`. Gives the first kernel that compiles, or None."""
        if isinstance(kernel, JITFunction):
            return _first([self._specialize(kernel, target, args, kwargs) for target in self._targets])
        if isinstance(kernel, Autotuner):
            return self._add_configs(kernel, args, kwargs)
        if isinstance(kernel, Heuristics):
            known, kwargs = dict(zip(kernel.arg_names, args, strict=False)) | kwargs, dict(kwargs)
            for name, compute in kernel.values.items():
                known[name] = kwargs[name] = compute(known)
        return self.add(kernel.fn, args, kwargs)

    def _add_configs(self, tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tuner.nargs = named = dict(zip(tuner.arg_names, args, strict=False))
        try:
            configs = tuner._candidates(kwargs)
        finally:
            tuner.nargs = None
        if len(configs) > self._most_configs:
            self._note(f"{tuner.base_fn.__name__} has {len(configs)} configs; {self._most_configs} of them are shown.")
            configs = [configs[at * len(configs) // self._most_configs] for at in range(self._most_configs)]
        if not hasattr(tuner, "best_config"):  # scripts print it
            tuner.best_config = configs[0]
        compiled = []
        for config in configs:
            keywords = tuner._keywords(config, named, kwargs)
            if config.pre_hook and any(hasattr(value, "block_shape") for value in (*args, *kwargs.values())):
                config.pre_hook(named | keywords)  # it sets the descriptors' block shapes
            compiled.append(self.add(tuner.fn, args, keywords))
        return _first(compiled)

    def _specialize(self, kernel: JITFunction[Any], target: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """With real arrays and a grid, the request is that of the variant which the guards select."""
        values, grid = kernel._with_mocks(args), kwargs.get("grid")
        keywords = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
        key, constants = kernel._key_for(*values, **keywords)
        try:
            request = kernel._request_for(kernel._describe(key, constants), target, False, keywords)
        except OutOfResources as error:  # more warps than this target has room for
            self._note(f"{kernel.__name__} with num_warps={keywords['num_warps']} is left out for {target}: {error}")
            return None
        identity, compiled = (kernel, key, target, request.options), None
        if identity not in self._failed:
            try:
                compiled = kernel._compile_for(target, *values, grid=grid, **keywords)
                request = compiled._request
            except TritonError:
                self._failed.add(identity)
        self._requests.setdefault((identity, request.changes), request)
        return compiled

    def compilations(self) -> list[Data]:
        return candidates.in_parallel([partial(record, request) for request in self._requests.values()])


def _first(compiled: list[Any]) -> Any:
    return next((kernel for kernel in compiled if kernel is not None), None)
