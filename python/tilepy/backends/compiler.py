"""What code is compiled for."""

from typing import NamedTuple

__all__ = ["GPUTarget"]


class GPUTarget(NamedTuple):
    """Such as `GPUTarget("cuda", 90, 32)`, `GPUTarget("hip", "gfx942", 64)` or `GPUTarget("cpu", "avx2", 32)`."""

    backend: str
    arch: int | str
    warp_size: int


def _warp_size_of(name: str) -> int:
    return 64 if name.startswith("gfx9") else 32


def _target_named(name: str) -> GPUTarget:
    if name.startswith("gfx"):
        return GPUTarget("hip", name, _warp_size_of(name))
    if name.startswith("cpu_"):
        return GPUTarget("cpu", name.removeprefix("cpu_"), 32)
    return GPUTarget("cuda", int(name.removeprefix("sm_")), 32)


def _name_of(target: GPUTarget | str) -> str:
    if isinstance(target, str):
        return target
    if not hasattr(target, "arch"):
        raise TypeError(f'a target is a GPUTarget or a name such as "sm_90", not {target!r}')
    return {"cuda": "sm_", "cpu": "cpu_"}.get(target.backend, "") + str(target.arch)
