"""Calls the hooks that `knobs.runtime` holds. While there is none, a launch does not come here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _core
from .driver import driver

if TYPE_CHECKING:
    from ..compiler import CompiledKernel
    from ..compiler._build import Request


class HookChain:
    """Functions that are called in the order in which they were added, or in the opposite one."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Callable[..., object]] = []
        self.reversed = reversed

    def add(self, func: Callable[..., object]) -> None:
        self.calls += [func] * (func not in self.calls)
        refresh()

    def remove(self, func: Callable[..., object]) -> None:
        self.calls[:] = [other for other in self.calls if other != func]
        refresh()

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for function in self.calls[:: -1 if self.reversed else 1]:
            function(*args, **kwargs)


class LazyDict:
    """What a launch hook is given. `get()` adds what the kernel's `launch_metadata` function returns."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self._pending: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def add(self, func: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._pending.append((func, args))

    def get(self) -> dict[str, Any]:
        while self._pending:
            function, args = self._pending.pop(0)
            self.data = self.data | function(*args)
        return self.data


class JitFunctionInfo(NamedTuple):
    module: str
    name: str
    jit_function: Any


def defaults() -> dict[str, Any]:
    launching = {"launch_enter_hook": HookChain(), "launch_exit_hook": HookChain(reversed=True)}
    return launching | dict.fromkeys(["jit_cache_hook", "jit_post_compile_hook"])


current = defaults()


def _is_set(name: str) -> bool:
    hook = current[name]
    return bool(hook.calls) if isinstance(hook, HookChain) else hook is not None


def refresh() -> None:
    _core.watch_launches(_enter_launch if _is_set("launch_enter_hook") or _is_set("launch_exit_hook") else None)


def launch_facts(kernel: CompiledKernel, grid: Any, stream: object, arguments: tuple[Any, ...]) -> LazyDict:
    function = kernel._request.function
    facts = LazyDict({"name": kernel.name, "function": kernel.function, "stream": stream})
    if function.launch_metadata:
        named = dict(zip(function.arg_names, arguments, strict=False))
        facts.add(lambda: function.launch_metadata(grid, kernel.metadata, named), ())
    return facts


def _enter_launch(kernel: CompiledKernel, grid: Any, stream: object, arguments: tuple[Any, ...]) -> Callable[[], None]:
    """Returns what to call after the launch."""
    if not hasattr(kernel, "_request"):  # it is from a bundle, and has no function to describe
        return lambda: None
    if stream is None:
        stream = 0 if kernel._request.on_cpu else driver.active.get_current_stream()
    facts = launch_facts(kernel, grid, stream, arguments)

    def call(name: str) -> None:
        if _is_set(name):
            current[name](facts)

    call("launch_enter_hook")
    return lambda: call("launch_exit_hook")


def tell_of_compiling(name: str, request: Request, given: Mapping[str, Any], warmup: bool) -> bool:
    """What the hook of that name, if there is one, answers. `given` has the options that the launch named."""
    if not _is_set(name):
        return False
    from ..compiler.compiler import _source_of
    from ._preloading import text_of

    function, source = request.function, _source_of(request)
    options = request.options._asdict()
    types = ", ".join(f"{parameter}: {kind}" for parameter, kind in source.signature.items())
    key = repr((request.target, source.signature, source.constants, source.attrs, options))
    device = 0 if request.on_cpu else driver.active.get_current_device()
    facts = {"key": key, "signature": source.signature, "constants": source.constants, "configs": [source.attrs]}
    facts["specialization_data"] = text_of(request, given)
    answer = current[name](
        key=key,
        repr=f"{function.__qualname__}[num_warps={options['num_warps']}, num_stages={options['num_stages']}]({types})",
        fn=JitFunctionInfo(function.module, function.__qualname__, function),
        compile=facts | options | {"device": device, "is_warmup": warmup},
        is_manual_warmup=warmup,
        already_compiled=False,
    )
    return bool(answer)
