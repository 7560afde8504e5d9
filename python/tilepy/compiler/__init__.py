"""Compiling without launching, and what a compilation gives."""

from ..backends.compiler import GPUTarget
from .compiler import ASTSource, CompiledKernel, compile
from .errors import CompilationError

__all__ = ["ASTSource", "CompilationError", "CompiledKernel", "GPUTarget", "compile"]
