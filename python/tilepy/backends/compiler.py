"""What code is compiled for."""

from typing import NamedTuple


class GPUTarget(NamedTuple):
    """Such as `GPUTarget("cuda", 90, 32)`."""

    backend: str
    arch: int | str
    warp_size: int


def _target_named(name: str) -> GPUTarget:
    return GPUTarget("cuda", int(name.removeprefix("sm_")), 32)


def _name_of(target: GPUTarget | str) -> str:
    if isinstance(target, str):
        return target
    if not hasattr(target, "arch"):
        raise TypeError(f'a target is a GPUTarget or a name such as "sm_90", not {target!r}')
    return f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)
