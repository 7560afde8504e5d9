"""A GPU kernel compiler that runs Triton source unchanged."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _core, runtime
from .compiler import CompilationError, compile
from .errors import TritonError
from .runtime import (
    CheckError,
    InterpreterError,
    JITFunction,
    KernelInterface,
    MockTensor,
    OutOfResources,
    TensorWrapper,
    reinterpret,
)
from .runtime._allocation import set_allocator
from .runtime._async_compile import AsyncCompileMode, FutureKernel
from .runtime.jit import _traced_as, constexpr_function, from_source, jit

if TYPE_CHECKING:
    from . import compat, knobs, language, testing, tools
    from ._device_array import to_device
    from ._export import export, load_bundle
    from ._frameworks import jax_call, traceable
    from .language.core import must_use_result
    from .runtime import Config, autotune, heuristics

__version__ = "0.1.0"
__all__ = [
    "AsyncCompileMode",
    "CheckError",
    "CompilationError",
    "Config",
    "FutureKernel",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "autotune",
    "cdiv",
    "compat",
    "compile",
    "constexpr_function",
    "export",
    "from_source",
    "heuristics",
    "jax_call",
    "jit",
    "knobs",
    "language",
    "load_bundle",
    "must_use_result",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
    "stats",
    "testing",
    "to_device",
    "tools",
    "traceable",
]

# These are imported when first named, which keeps `import tilepy` quick. The others in __all__ are modules.
_LAZY = {
    "Config": ".runtime",
    "autotune": ".runtime",
    "heuristics": ".runtime",
    "must_use_result": ".language.core",
    "to_device": "._device_array",
    "export": "._export",
    "load_bundle": "._export",
    "traceable": "._frameworks",
    "jax_call": "._frameworks",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(_LAZY.get(name, f".{name}"), __name__)
    globals()[name] = getattr(module, name) if name in _LAZY else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def cdiv(x: int, y: int) -> int:
    """x / y, rounded up."""
    return (x + y - 1) // y


def _power_by_comparing(n: int) -> int:
    """A graph with a symbolic size then holds for all sizes up to that power."""
    power = 1 if n > 0 else 0
    while power < n:
        power *= 2
    return power


@_traced_as(_power_by_comparing)
def next_power_of_2(n: int) -> int:
    """The least power of two that is at least n; 0 for 0."""
    if type(n) is not int:
        return _power_by_comparing(n)
    return 1 << (n - 1).bit_length() if n > 0 else 0


def stats() -> dict[str, int]:
    """Counts for this process: `launches`; `compiles`, which emitted code; `cache_hits`, which found it ready."""
    from ._cache import counts

    return {"launches": _core.launch_count(), **counts}
