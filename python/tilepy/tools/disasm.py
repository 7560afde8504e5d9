"""Reads NVIDIA's machine code."""

from .._tools import disassemble

__all__ = ["get_sass"]


def get_sass(cubin_asm: bytes) -> str:
    """The listing of a compiled kernel's `asm["cubin"]`, as `nvdisasm` prints it."""
    return disassemble(cubin_asm)
