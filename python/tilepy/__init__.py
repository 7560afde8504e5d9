"""A GPU kernel compiler that runs Triton source unchanged."""

from . import runtime
from .compiler import CompilationError
from .errors import TritonError
from .runtime import InterpreterError, JITFunction, KernelInterface, OutOfResources
from .runtime.jit import constexpr_function, jit

__version__ = "0.1.0"
__all__ = [
    "CompilationError",
    "InterpreterError",
    "JITFunction",
    "KernelInterface",
    "OutOfResources",
    "TritonError",
    "cdiv",
    "constexpr_function",
    "jit",
    "next_power_of_2",
    "runtime",
]


def cdiv(x: int, y: int) -> int:
    """x / y, rounded up."""
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least n; 0 for 0."""
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0
