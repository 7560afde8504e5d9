"""What `_cuda` offers, for AMD GPUs. Code that serves both names calls as CUDA does, and `call` translates."""

from __future__ import annotations

import os
import struct
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from . import _core, _cuda

LEGACY_STREAM = 0
_LIBRARY = "libamdhip64.so"
_SYMBOLS = {
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuDeviceGetCount": "hipGetDeviceCount",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuEventDestroy_v2": "hipEventDestroy",
    "cuEventElapsedTime": "hipEventElapsedTime",
    "cuEventRecord": "hipEventRecord",
    "cuEventSynchronize": "hipEventSynchronize",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFree_v2": "hipFree",
    "cuMemcpyDtoD_v2": "hipMemcpyDtoD",
    "cuMemcpyDtoH_v2": "hipMemcpyDtoH",
    "cuMemcpyHtoD_v2": "hipMemcpyHtoD",
    "cuMemsetD8Async": "hipMemsetD8Async",
    "cuStreamIsCapturing": "hipStreamIsCapturing",
    "cuStreamWaitEvent": "hipStreamWaitEvent",
}
# Offsets in hipDeviceProp_tR0600, whose layout is fixed; HIP has renumbered its attributes between releases.
_PROPERTY_BYTES, _NAME, _ARCHITECTURE = 1472, 0, 1160
_NUMBERS = {
    "max_shared_mem": 296,
    "max_num_regs": 304,
    "multiprocessor_count": 388,
    "warpSize": 308,
    "sm_clock_rate": 348,
    "mem_clock_rate": 608,
    "mem_bus_width": 612,
}
_THIS = sys.modules[__name__]
stream_handle = _cuda.stream_handle


def _loaded_library() -> str | None:
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = (line[line.index("/") :].rstrip("\n") for line in maps if f"/{_LIBRARY}" in line)
        return next(paths, None)
    return None


def library_paths() -> list[bytes]:
    """Where to look for the runtime, in order. A second copy would not know the memory and streams of the first."""
    if chosen := os.environ.get("TILEPY_HIP_LIBRARY") or _loaded_library():
        return [os.fsencode(chosen)]
    folders = []
    with suppress(ValueError):  # a stand-in for PyTorch may have no specification
        if (torch := find_spec("torch")) and torch.origin:
            folders.append(Path(torch.origin).parent)
    if root := os.environ.get("ROCM_PATH"):
        folders.append(Path(root))

    def inside(*roots: Path) -> list[Path]:
        return [path for folder in roots for path in sorted((folder / "lib").glob(f"{_LIBRARY}*"))[:1]]

    names = [_LIBRARY, f"{_LIBRARY}.7", f"{_LIBRARY}.6"]
    return [
        os.fsencode(str(path)) for path in (*inside(*folders), *names, *inside(Path(sys.prefix), Path("/opt/rocm")))
    ]


def call(device: int | None, symbol: str, *args: int | bytearray) -> None:
    _core.hip_call(device, _SYMBOLS.get(symbol, symbol), *args)


def ask(device: int | None, symbol: str, *args: int) -> int:
    return _cuda.ask(device, symbol, *args, api=_THIS)


def release(device: int, symbol: str, handle: int) -> None:
    _cuda.release(device, symbol, handle, _THIS)


class Properties(NamedTuple):
    name: str
    architecture: str
    numbers: dict[str, int]


@cache
def properties(device: int) -> Properties:
    raw = bytearray(_PROPERTY_BYTES)
    call(None, "hipGetDevicePropertiesR0600", raw, device)
    name, architecture = (raw[at:].partition(b"\0")[0].decode(errors="replace") for at in (_NAME, _ARCHITECTURE))
    numbers = {key: struct.unpack_from("<i", raw, at)[0] for key, at in _NUMBERS.items()}
    return Properties(name, architecture.partition(":")[0], numbers)


def target_of(device: int) -> str:
    name, known = properties(device).architecture, [target for target in _core.targets() if target.startswith("gfx")]
    if name not in known:
        raise RuntimeError(f"hip:{device} is a {name}, and the AMD GPUs that tilepy knows are {', '.join(known)}")
    return name


def torch_in_use() -> Any:
    """PyTorch, if it is using HIP, which it too calls CUDA."""
    return _cuda.torch_in_use() if _cuda.torch_is_for_rocm() else None


def is_available() -> bool:
    """A library that the user names counts even if it fails, so that its error is shown."""
    if os.environ.get("TILEPY_HIP_LIBRARY") or torch_in_use():
        return True
    try:
        return os.path.exists("/dev/kfd") and bool(target_of(current_device()))
    except RuntimeError:
        return False


def current_device() -> int:
    place = _cuda._callers_place.get()
    return place[0] if place else ask(None, "hipGetDevice")


def set_current_device(device: int) -> None:
    call(None, "hipSetDevice", device)


def cupy_is_for_rocm() -> bool:
    return bool(getattr(sys.modules.get("cupy.cuda.runtime"), "is_hip", False))


def current_stream(device: int) -> int:
    if _cuda._callers_place.get() or torch_in_use():
        return _cuda.current_stream(device)
    return _cuda.cupy_stream(device) if cupy_is_for_rocm() else LEGACY_STREAM


def order_streams(readings: list[Any], device: int, stream: int, launched: bool) -> None:
    _cuda.order_streams(readings, device, stream, launched, _THIS)


def device_name(device: int | None = None) -> str:
    found = properties(current_device() if device is None else device)
    return f"{found.name} ({found.architecture})"


def is_capturing() -> bool:
    return _cuda.is_capturing(_THIS)


def synchronize(device: int | None = None) -> None:
    call(current_device() if device is None else device, "cuCtxSynchronize")


class Event(_cuda.Event):
    _api = _THIS
