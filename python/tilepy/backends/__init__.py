"""Triton's import path for `GPUTarget`, and its table of backends."""

from __future__ import annotations

from typing import Any

from .._absent import Absent as _Absent


class Backend:
    """`driver.is_active()` is true of at most one backend: that of `runtime.driver.active`."""

    compiler = _Absent("compiler classes", "every target is compiled by one pipeline in C")

    def __init__(self, driver: type) -> None:
        self.driver = driver


def __getattr__(name: str) -> Any:
    if name != "backends":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ..runtime.driver import CpuDriver, CudaDriver, HipDriver

    table = {"amd": Backend(HipDriver), "cpu": Backend(CpuDriver), "nvidia": Backend(CudaDriver)}
    return globals().setdefault(name, table)
