"""The current CUDA device and stream, and the driver calls that launches do not need.

What takes an `api` serves `_hip` too.
"""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from typing import Any

from ._core import cuda_call as call

_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_UNTIMED = 2  # CU_EVENT_DISABLE_TIMING
LEGACY_STREAM = 1  # 0 names it too
_THIS = sys.modules[__name__]


def ask(device: int | None, symbol: str, *args: int, api: Any = _THIS) -> int:
    """Calls a driver function that writes an integer or handle through its first parameter."""
    result = bytearray(8)
    api.call(device, symbol, result, *args)
    return int.from_bytes(result, "little")


_callers_place: ContextVar[tuple[int, int] | None] = ContextVar("device and stream", default=None)


class StreamOfCaller:
    """While it is entered, these are the current device and stream, whichever frameworks are loaded."""

    def __init__(self, device: int, stream: int) -> None:
        self._place = (device, stream) if device >= 0 else None

    def __enter__(self) -> None:
        self._token = _callers_place.set(self._place)

    def __exit__(self, *error: object) -> None:
        _callers_place.reset(self._token)


def torch_in_use() -> Any:
    """PyTorch, if it is using CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return sys.modules["torch"] if cuda and cuda.is_initialized() and not _callers_place.get() else None


def torch_is_for_rocm() -> bool:
    return bool(getattr(sys.modules.get("torch.version"), "hip", None))


def is_available() -> bool:
    """A driver that the user names counts even if it fails, so that its error is shown."""
    try:
        if torch_in_use():
            return not torch_is_for_rocm()
        return bool(os.environ.get("TILEPY_CUDA_LIBRARY") or ask(None, "cuDeviceGetCount"))
    except RuntimeError:
        return False


def current_device() -> int:
    if place := _callers_place.get():
        return place[0]
    if torch := torch_in_use():
        return int(torch.cuda.current_device())
    return ask(None, "cuCtxGetDevice") if ask(None, "cuCtxGetCurrent") else 0


def set_current_device(device: int) -> None:
    if torch := torch_in_use():
        torch.cuda.set_device(device)
    else:
        call(None, "cuCtxSetCurrent", ask(None, "cuDevicePrimaryCtxRetain", ask(None, "cuDeviceGet", device)))


def cupy_stream(device: int) -> int:
    cuda = sys.modules["cupy"].cuda
    try:
        return int(cuda.get_current_stream(device).ptr)
    except TypeError:  # before CuPy 13
        return int(cuda.get_current_stream().ptr)


def current_stream(device: int) -> int:
    """That of the framework in use, or else the legacy stream."""
    if place := _callers_place.get():
        return place[1]
    if torch := torch_in_use():
        return int(torch._C._cuda_getCurrentRawStream(device))
    return cupy_stream(device) if "cupy.cuda" in sys.modules else 0


def stream_handle(stream: Any) -> int:
    for name in ("cuda_stream", "ptr"):  # PyTorch's and CuPy's
        stream = getattr(stream, name, stream)
    if not isinstance(stream, int):
        raise TypeError(f"a stream is a handle, or a PyTorch or CuPy stream; got {stream!r}")
    return stream


def order_streams(readings: list[Any], device: int, stream: int, launched: bool, api: Any = _THIS) -> None:
    """Before a launch its stream waits for those of the tensors' libraries; after it, they wait for its stream."""
    getters = {reading[4] for reading in readings} - {None}
    for other in {getter(device) or api.LEGACY_STREAM for getter in getters} - {stream or api.LEGACY_STREAM}:
        event = api.ask(device, "cuEventCreate", _UNTIMED)
        try:
            api.call(device, "cuEventRecord", event, stream if launched else other)
            api.call(device, "cuStreamWaitEvent", other if launched else stream, event, 0)
        finally:
            api.release(device, "cuEventDestroy_v2", event)


def device_name(device: int | None = None) -> str:
    name = bytearray(256)
    call(
        None,
        "cuDeviceGetName",
        name,
        len(name),
        ask(None, "cuDeviceGet", current_device() if device is None else device),
    )
    return name.partition(b"\0")[0].decode(errors="replace")


def is_capturing(api: Any = _THIS) -> bool:
    """Whether launches on the current stream go into a graph."""
    device, status = api.current_device(), bytearray(4)
    if stream := api.current_stream(device):
        api.call(device, "cuStreamIsCapturing", stream, status)
    return any(status)


def device_of(address: int) -> int:
    return ask(None, "cuPointerGetAttribute", _DEVICE_ORDINAL, address)


class Event:
    """A point in a stream, for timing."""

    _api: Any = _THIS

    def __init__(self, enable_timing: bool = False) -> None:
        self._handle = 0
        self._device = self._api.current_device()
        self._handle = self._api.ask(self._device, "cuEventCreate", 0 if enable_timing else _UNTIMED)

    def record(self, stream: object = None) -> None:
        handle = self._api.current_stream(self._device) if stream is None else stream_handle(stream)
        self._api.call(self._device, "cuEventRecord", self._handle, handle)

    def synchronize(self) -> None:
        self._api.call(self._device, "cuEventSynchronize", self._handle)

    def elapsed_time(self, end: Event) -> float:
        """In milliseconds."""
        result = bytearray(4)
        self._api.call(self._device, "cuEventElapsedTime", result, self._handle, end._handle)
        return float(memoryview(result).cast("f")[0])

    def __del__(self) -> None:
        self._api.release(getattr(self, "_device", 0), "cuEventDestroy_v2", self._handle)


def release(device: int, symbol: str, handle: int, api: Any = _THIS) -> None:
    """After a fault or a fork the context is gone, and all that it held."""
    if handle:
        try:
            api.call(device, symbol, handle)
        except RuntimeError:
            return


def synchronize(device: int | None = None) -> None:
    call(current_device() if device is None else device, "cuCtxSynchronize")
