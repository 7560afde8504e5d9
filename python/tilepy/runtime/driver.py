"""`driver.active`: what libraries ask about the device. Under TILEPY_SIMULATE it answers for the simulated one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .. import _core, _cuda
from ..backends.compiler import GPUTarget, _target_named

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


class _Driver:
    @property
    def utils(self) -> _Driver:
        return self

    def is_active(self) -> bool:
        return True

    def get_benchmarker(self) -> Callable[..., Any]:
        from ..testing import do_bench

        return do_bench


class CudaDriver(_Driver):
    def get_current_device(self) -> int:
        return _cuda.current_device()

    def set_current_device(self, device: int) -> None:
        _cuda.set_current_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        return _cuda.current_stream(self.get_current_device() if device is None else device)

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

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", self.get_current_device())

    def get_device_interface(self) -> Any:
        """PyTorch's `torch.cuda` if that is in use; else a stand-in with `Event` and `synchronize`."""
        if torch := _cuda.torch_in_use():
            return torch.cuda
        return SimpleNamespace(Event=_cuda.Event, synchronize=_cuda.synchronize)

    def get_empty_cache_for_benchmark(self) -> Any:
        if torch := _cuda.torch_in_use():  # whose allocator may hold all the memory
            return torch.empty(_L2_FILLER_BYTES, dtype=torch.uint8, device="cuda")
        import numpy as np

        from .._device_array import DeviceArray

        return DeviceArray((_L2_FILLER_BYTES,), np.dtype(np.uint8), self.get_current_device())

    def clear_cache(self, cache: Any) -> None:
        """Pushes everything else out of L2."""
        device = self.get_current_device()
        _cuda.call(device, "cuMemsetD8Async", cache.data_ptr(), 0, cache.nbytes, _cuda.current_stream(device))


class _HostEvent:
    def __init__(self, enable_timing: bool = False) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """A simulated launch is over when it returns."""

    def elapsed_time(self, end: _HostEvent) -> float:
        return (end._time - self._time) * 1e3


class SimulatorDriver(_Driver):
    def __init__(self, target: str) -> None:
        self._target = "sm_90" if target == "1" else target
        if self._target not in _core.targets():
            raise ValueError(f"TILEPY_SIMULATE is {target!r}; the targets are {', '.join(_core.targets())}")

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device != 0:
            raise ValueError(f"the simulator has one device, so there is no device {device}")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return _target_named(self._target)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(int(self.get_current_target().arch), 10)

    def get_device_properties(self, device: int | None = None) -> dict[str, int]:
        """It has few processors, so that persistent kernels loop; and no clocks."""
        known = {"max_num_regs": 65536, "multiprocessor_count": 3, "warpSize": 32}
        return dict.fromkeys(_ATTRIBUTES, 0) | known | {"max_shared_mem": _core.targets()[self._target]}

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return SimpleNamespace(Event=_HostEvent, synchronize=lambda device=None: None)

    def get_empty_cache_for_benchmark(self) -> None:
        """The simulator has no cache to empty."""

    def clear_cache(self, cache: object) -> None:
        """The simulator has no cache to empty."""


class DriverConfig:
    @property
    def active(self) -> CudaDriver | SimulatorDriver:
        target = os.environ.get("TILEPY_SIMULATE", "0")
        return CudaDriver() if target in ("", "0") else SimulatorDriver(target)

    default = active


driver = DriverConfig()
