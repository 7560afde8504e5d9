"""Compiling without launching, and what a compilation gives."""

from .errors import CompilationError

__all__ = ["CompilationError"]
