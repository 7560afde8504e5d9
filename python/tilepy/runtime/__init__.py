"""Kernels, their tuning and the devices that run them."""

from typing import TYPE_CHECKING, Any

from .driver import driver
from .errors import CheckError, InterpreterError, OutOfResources
from .jit import JITFunction, KernelInterface, MockTensor, TensorWrapper, reinterpret

if TYPE_CHECKING:
    from .autotuner import Autotuner, Config, Heuristics, autotune, heuristics

__all__ = [
    "Autotuner",
    "CheckError",
    "Config",
    "Heuristics",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "autotune",
    "driver",
    "heuristics",
    "reinterpret",
]


def __getattr__(name: str) -> Any:
    """The tuner is imported when it is first named, which keeps `import tilepy` quick."""
    from importlib import import_module

    if name in ("autotuner", "cache"):
        return import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(".autotuner", __name__), name)
    return globals()[name]
