"""What code is compiled for."""

from typing import NamedTuple


class GPUTarget(NamedTuple):
    """Such as `GPUTarget("cuda", 90, 32)` or `GPUTarget("cpu", "avx2", 32)`."""

    backend: str
    arch: int | str
    warp_size: int


def _target_named(name: str) -> GPUTarget:
    if name.startswith("cpu_"):
        return GPUTarget("cpu", name.removeprefix("cpu_"), 32)
    return GPUTarget("cuda", int(name.removeprefix("sm_")), 32)


def _name_of(target: GPUTarget | str) -> str:
    if isinstance(target, str):
        return target
    if not hasattr(target, "arch"):
        raise TypeError(f'a target is a GPUTarget or a name such as "sm_90", not {target!r}')
    return {"cuda": "sm_", "cpu": "cpu_"}.get(target.backend, "") + str(target.arch)
