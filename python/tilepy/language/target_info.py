"""Asks which machine a kernel is compiled for; outside a kernel, which is active."""

from __future__ import annotations

from ..backends.compiler import GPUTarget
from ..runtime.jit import constexpr_function
from ._front import _compiling

__all__ = ["cuda_capability_geq", "current_target", "is_cuda", "is_hip", "is_hip_cdna3", "is_hip_cdna4"]


@constexpr_function
def current_target() -> GPUTarget | None:
    """The target, or None if there is no device."""
    from ..backends.compiler import _target_named
    from ..runtime import driver

    if _compiling.target:
        return _target_named(_compiling.target)
    try:
        return driver.active.get_current_target()
    except RuntimeError:
        return None


@constexpr_function
def is_cuda() -> bool:
    """Whether it is an NVIDIA GPU."""
    return getattr(current_target(), "backend", None) == "cuda"


@constexpr_function
def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    """Whether it is an NVIDIA GPU of at least this compute capability."""
    return is_cuda() and current_target().arch >= major * 10 + minor


@constexpr_function
def is_hip() -> bool:
    """Whether it is an AMD GPU."""
    return getattr(current_target(), "backend", None) == "hip"


@constexpr_function
def is_hip_cdna3() -> bool:
    """Whether it is gfx942."""
    return getattr(current_target(), "arch", None) == "gfx942"


@constexpr_function
def is_hip_cdna4() -> bool:
    """Whether it is gfx950."""
    return getattr(current_target(), "arch", None) == "gfx950"
