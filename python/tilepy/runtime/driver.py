"""`driver.active`: what libraries ask about the device. That is the simulated one, else a GPU, else the CPU."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from .. import _core, _cuda, _hip
from .._absent import Absent
from ..backends.compiler import GPUTarget, _target_named

__all__ = ["DriverConfig", "driver"]

_L2_FILLER_BYTES = 256 << 20
_ATTRIBUTES = {  # CUdevice_attribute
    "max_shared_mem": 97,
    "max_num_regs": 12,
    "multiprocessor_count": 16,
    "warpSize": 10,
    "sm_clock_rate": 13,
    "mem_clock_rate": 36,
    "mem_bus_width": 37,
}


def _capability_of(target: GPUTarget) -> tuple[int, int]:
    """As PyTorch gives it: (9, 4) for gfx942."""
    if isinstance(target.arch, int):
        return divmod(target.arch, 10)
    return int(target.arch[3:-2]), int(target.arch[-2], 16)


class _Driver:
    @property
    def utils(self) -> _Driver:
        return self

    @classmethod
    def is_active(cls) -> bool:
        """Whether this is the driver in use, or the one that is simulated."""
        if cls is SimulatorDriver:
            return bool(_simulated())
        return cls is _driver_in_use()

    def get_benchmarker(self) -> Callable[..., Any]:
        from ..testing import do_bench

        return do_bench


class _GpuDriver(_Driver):
    _api: Any
    _kind: str

    def get_current_device(self) -> int:
        return int(self._api.current_device())

    def set_current_device(self, device: int) -> None:
        self._api.set_current_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        return int(self._api.current_stream(self.get_current_device() if device is None else device))

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", self.get_current_device())

    def get_device_interface(self) -> Any:
        """PyTorch's `torch.cuda` if that is in use; else a stand-in with `Event` and `synchronize`."""
        if torch := self._api.torch_in_use():
            return torch.cuda
        return SimpleNamespace(Event=self._api.Event, synchronize=self._api.synchronize)

    def get_empty_cache_for_benchmark(self) -> Any:
        if torch := self._api.torch_in_use():  # whose allocator may hold all the memory
            return torch.empty(_L2_FILLER_BYTES, dtype=torch.uint8, device="cuda")
        import numpy as np

        from .._device_array import DeviceArray

        return DeviceArray((_L2_FILLER_BYTES,), np.dtype(np.uint8), self.get_current_device(), kind=self._kind)

    def clear_cache(self, cache: Any) -> None:
        """Pushes everything else out of L2."""
        device = self.get_current_device()
        self._api.call(device, "cuMemsetD8Async", cache.data_ptr(), 0, cache.nbytes, self._api.current_stream(device))


class CudaDriver(_GpuDriver):
    _api, _kind = _cuda, "cuda"

    def get_current_target(self) -> GPUTarget:
        major, minor = self.get_device_capability()
        return GPUTarget("cuda", 10 * major + minor, 32)

    def _attribute(self, attribute: int, device: Any) -> int:
        ordinal = getattr(device, "index", device)
        handle = _cuda.ask(None, "cuDeviceGet", self.get_current_device() if ordinal is None else ordinal)
        return _cuda.ask(None, "cuDeviceGetAttribute", attribute, handle)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return self._attribute(75, device), self._attribute(76, device)

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        return {name: self._attribute(attribute, device) for name, attribute in _ATTRIBUTES.items()}


class HipDriver(_GpuDriver):
    _api, _kind = _hip, "hip"

    def _ordinal(self, device: Any) -> int:
        ordinal = getattr(device, "index", device)
        return self.get_current_device() if ordinal is None else int(ordinal)

    def get_current_target(self) -> GPUTarget:
        return _target_named(_hip.target_of(self.get_current_device()))

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return _capability_of(_target_named(_hip.target_of(self._ordinal(device))))

    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:
        found = _hip.properties(self._ordinal(device))
        return {**found.numbers, "arch": found.architecture}


class _HostEvent:
    def __init__(self, enable_timing: bool = False) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """A launch on the host is over when it returns."""

    def elapsed_time(self, end: _HostEvent) -> float:
        return (end._time - self._time) * 1e3


class _HostDriver(_Driver):
    """One device, whose launches are over when they return."""

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device != 0:
            raise ValueError(f"there is one device without a GPU, so there is no device {device}")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=_HostEvent, synchronize=lambda device=None: None)

    def get_empty_cache_for_benchmark(self) -> None:
        """The host's caches are left warm."""

    def clear_cache(self, cache: object) -> None:
        """The host's caches are left warm."""


class CpuDriver(_HostDriver):
    def get_current_target(self) -> GPUTarget:
        return _target_named(_core.cpu_facts()[0])

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return 0, 0

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        """Each thread counts as a processor. Registers and shared memory limit nothing."""
        known = {"max_num_regs": 65536, "max_shared_mem": 2**31 - 1, "warpSize": 32}
        return dict.fromkeys(_ATTRIBUTES, 0) | known | {"multiprocessor_count": _core.cpu_facts()[2]}


class SimulatorDriver(_HostDriver):
    def __init__(self, target: str) -> None:
        self._target = "sm_90" if target == "1" else target
        if self._target not in _core.targets():
            raise ValueError(f"TILEPY_SIMULATE is {target!r}; the targets are {', '.join(_core.targets())}")

    def get_current_target(self) -> GPUTarget:
        return _target_named(self._target)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return _capability_of(self.get_current_target())

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        """It has few processors, so that persistent kernels loop; and no clocks."""
        known = {"max_num_regs": 65536, "multiprocessor_count": 3, "warpSize": self.get_current_target().warp_size}
        return dict.fromkeys(_ATTRIBUTES, 0) | known | {"max_shared_mem": _core.targets()[self._target]}


_held_on_cpu = ContextVar("held_on_cpu", default=False)


@contextmanager
def _on_cpu() -> Iterator[None]:
    """Makes the CPU the active device, even beside a GPU."""
    token = _held_on_cpu.set(True)
    try:
        yield
    finally:
        _held_on_cpu.reset(token)


def _simulated() -> str:
    target = os.environ.get("TILEPY_SIMULATE", "0")
    return "" if target == "0" else target


def _driver_in_use() -> type[_Driver]:
    if target := _simulated():
        return HipDriver if target.startswith("gfx") else CudaDriver
    # Libraries ask at import. PyTorch can answer without starting the driver, which would spoil it for forked workers.
    torch = sys.modules.get("torch")
    if not _held_on_cpu.get() and hasattr(torch, "cuda") and torch and torch.cuda.is_available():
        return HipDriver if torch.version.hip else CudaDriver
    return type(driver.active)


class DriverConfig:
    set_active = Absent("driver.set_active", "each launch goes to the device that its tensors are on")

    @property
    def active(self) -> CudaDriver | HipDriver | SimulatorDriver | CpuDriver:
        if target := _simulated():
            return SimulatorDriver(target)
        if _held_on_cpu.get():
            return CpuDriver()
        return CudaDriver() if _cuda.is_available() else HipDriver() if _hip.is_available() else CpuDriver()

    default = active


driver = DriverConfig()
