"""Triton's settings, as far as they mean something here. Reading or setting any other raises AttributeError.

A setting is a view of the environment variables in docs/host-api.md, so child processes inherit it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import _cache, _core, _tools
from .compiler._build import fuses_by_default, switched_on
from .runtime import _hooks
from .runtime._hooks import HookChain
from .runtime.jit import _forget_all

__all__ = ["HookChain", "amd", "autotuning", "cache", "compilation", "language", "nvidia", "runtime"]

# These change the code, and are no part of a launch's key.
_OUTSIDE_KEYS = {
    "TILEPY_LIBDEVICE",
    "TILEPY_LINE_INFO",
    "TILEPY_PTXAS",
    "TRITON_DEFAULT_FP_FUSION",
    "TRITON_F32_DEFAULT",
}


def _put(variables: dict[str, str | None]) -> None:
    if all(os.environ.get(name) == text for name, text in variables.items()):
        return
    for name, text in variables.items():
        if text is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = text
    _core.read_environment()
    if variables.keys() & _OUTSIDE_KEYS:
        _forget_all()


def _as_text(value: Any) -> str | None:
    return None if value is None else str(getattr(value, "path", value))


def _as_flag(value: Any) -> str:
    return "1" if value else "0"


class _Variable:
    """It is written to the first of `names`. The others, which would overrule that, are removed."""

    def __init__(self, names: str, read: Callable[[], Any], write: Callable[[Any], str | None] = _as_text) -> None:
        self._names, self.read, self._write = names.split(), read, write
        self._before: dict[str, str | None] | None = None

    def state(self) -> tuple[dict[str, str | None], Any]:
        return {name: os.environ.get(name) for name in self._names}, self._before

    def restore(self, state: tuple[dict[str, str | None], Any]) -> None:
        variables, self._before = state
        _put(variables)

    def write(self, value: Any) -> None:
        text = self._write(value)
        self._before = self._before or self.state()[0]
        _put(dict.fromkeys(self._names) | {name: text for name in self._names[:1]})

    def reset(self) -> None:
        self.restore((self._before or {}, None))


class _Hook:
    def __init__(self, name: str) -> None:
        self._name = name

    def read(self) -> Any:
        return _hooks.current[self._name]

    def write(self, value: Any) -> None:
        if value is not None and not callable(value):
            raise TypeError(f"{self._name} must be a function or None, not {value!r}")
        _hooks.current[self._name] = value
        _hooks.refresh()

    def state(self) -> tuple[Any, list[Any]]:
        hook = self.read()
        return hook, list(hook.calls) if isinstance(hook, HookChain) else []

    def restore(self, state: tuple[Any, list[Any]]) -> None:
        hook, calls = state
        if isinstance(hook, HookChain):
            hook.calls[:] = calls
        self.write(hook)

    def reset(self) -> None:
        self.write(_hooks.defaults()[self._name])


class _Group:
    _name: str
    _settings: dict[str, Any]

    def __init__(self, name: str, **settings: _Variable | _Hook) -> None:
        vars(self).update(_name=name, _settings=settings)

    def _setting(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._settings:
            raise AttributeError(f"tilepy has no knob {self._name}.{name}; it has {', '.join(self._settings)}")
        return self._settings[name]

    def __getattr__(self, name: str) -> Any:
        return self._setting(name).read()

    def __setattr__(self, name: str, value: Any) -> None:
        self._setting(name).write(value)

    def __delattr__(self, name: str) -> None:
        self._setting(name).reset()

    def __dir__(self) -> list[str]:
        return [*self._settings, "knobs", "reset", "scope"]

    @property
    def knobs(self) -> dict[str, Any]:
        """The values by name, without the hooks that can be set."""
        return {name: setting.read() for name, setting in self._settings.items() if isinstance(setting, _Variable)}

    def reset(self) -> _Group:
        """Undoes every assignment."""
        for setting in self._settings.values():
            setting.reset()
        return self

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is changed inside the `with` block is put back after it."""
        states = [(setting, setting.state()) for setting in self._settings.values()]
        try:
            yield
        finally:
            for setting, state in states:
                setting.restore(state)


class _Tool(NamedTuple):
    path: str

    @property
    def version(self) -> str:
        """The CUDA release, such as "12.8"."""
        import subprocess

        text = subprocess.run([self.path, "--version"], capture_output=True, text=True, check=True).stdout
        return text.partition("release ")[2].partition(",")[0]


def _flag(names: str) -> _Variable:
    return _Variable(names, lambda: any(map(switched_on, names.split())), _as_flag)


def _text(name: str) -> _Variable:
    return _Variable(name, lambda: os.environ.get(name))


def _tool(path: str | None) -> _Tool | None:
    return _Tool(path) if path else None


def _always_off(value: object, reason: str) -> _Variable:
    def write(wanted: Any) -> None:
        if wanted:
            raise ValueError(f"this knob cannot be {wanted!r}: {reason}")

    return _Variable("", lambda: value, write)


def _feature(name: str) -> _Variable:
    def disabled() -> list[str]:
        return os.environ.get("TILEPY_DISABLE", "").replace(",", " ").split()

    def write(wanted: Any) -> str:
        return ",".join([other for other in disabled() if other != name] + [name] * (not wanted))

    return _Variable("TILEPY_DISABLE", lambda: name not in disabled(), write)


def _keeps_tunings() -> bool:
    return os.environ.get("TILEPY_CACHE_AUTOTUNING") != "0" or switched_on("TRITON_CACHE_AUTOTUNING")


amd = _Group(
    "amd",
    use_async_copy=_always_off(False, "tilepy loads no tiles straight into an AMD GPU's shared memory"),
    use_buffer_ops=_feature("buffers"),
)
autotuning = _Group(
    "autotuning",
    cache=_Variable("TILEPY_CACHE_AUTOTUNING TRITON_CACHE_AUTOTUNING", _keeps_tunings, _as_flag),
    print=_flag("TILEPY_PRINT_AUTOTUNING TRITON_PRINT_AUTOTUNING"),
)
cache = _Group("cache", dir=_Variable("TILEPY_CACHE_DIR", _cache.folder))
compilation = _Group(
    "compilation",
    always_compile=_flag("TRITON_ALWAYS_COMPILE"),
    disable_line_info=_Variable(
        "TILEPY_LINE_INFO", lambda: not switched_on("TILEPY_LINE_INFO"), lambda off: _as_flag(not off)
    ),
    instrumentation_mode=_always_off("", "tilepy checks kernels with TILEPY_CHECK=1"),
    listener=_always_off(None, "use runtime.jit_post_compile_hook"),
)
language = _Group(
    "language",
    default_fp_fusion=_Variable("TRITON_DEFAULT_FP_FUSION", fuses_by_default, _as_flag),
    fp32_default=_text("TRITON_F32_DEFAULT"),
)
nvidia = _Group(
    "nvidia",
    libdevice_path=_text("TILEPY_LIBDEVICE"),
    ptxas=_Variable("TILEPY_PTXAS", lambda: _tool(_tools.find_ptxas())),
)
runtime = _Group(
    "runtime",
    debug=_flag("TILEPY_DEBUG TRITON_DEBUG"),
    add_stages_inspection_hook=_always_off(None, "tilepy has no MLIR stages; TILEPY_DUMP writes its own IR"),
    interpret=_always_off(False, "tilepy has no interpreter, but runs kernels on the CPU when given host arrays"),
    **{name: _Hook(name) for name in _hooks.current},
)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"tilepy has no knobs.{name}; it has {', '.join(__all__)}")
