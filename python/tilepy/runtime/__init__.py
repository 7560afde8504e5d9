"""Kernels, their tuning and the devices that run them."""

from .errors import InterpreterError, OutOfResources
from .jit import JITFunction, KernelInterface

__all__ = ["InterpreterError", "JITFunction", "KernelInterface", "OutOfResources"]
