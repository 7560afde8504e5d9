"""Arrays in GPU memory, for programs that use no framework."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from . import _arguments, _core, _cuda, _dtypes, _hip

_MAKERS = {"cuda": (_cuda, _arguments.CUDA), "hip": (_hip, _arguments.ROCM)}


class DeviceArray:
    """A contiguous array on a GPU. Kernels take it, and other libraries share it through DLPack."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], device: int, borrowed: int | None = None, kind: str = "cuda"
    ) -> None:
        self._kind = kind
        self._address, self._device, self._owns = borrowed or 0, device, borrowed is None
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(self.ndim))
        self._element = _dtypes.elements[dtype]
        if self.nbytes and self._owns:
            self._address = self._api.ask(device, "cuMemAlloc_v2", self.nbytes)
        place = self._address, self._element, _MAKERS[self._kind][1], device
        self._reading: _arguments.Reading = (*place, self._api.current_stream, False, None, (0, self.nbytes))

    @property
    def _api(self) -> Any:
        return _MAKERS[self._kind][0]

    def __del__(self) -> None:
        if self._owns:
            self._api.release(self._device, "cuMemFree_v2", self._address)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device='{self._kind}:{self._device}')"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __deepcopy__(self, memo: object = None) -> DeviceArray:
        copy = DeviceArray(self.shape, self.dtype, self._device, kind=self._kind)
        copy._copy_from(self)
        return copy

    __copy__ = __deepcopy__

    def data_ptr(self) -> int:
        return self._address

    def _transfer(self, symbol: str, to: int, source: int) -> None:
        """Kernels may be running on any stream, and a copy may return before it is done."""
        if self.nbytes:
            self._api.synchronize(self._device)
            self._api.call(self._device, symbol, to, source, self.nbytes)
            self._api.synchronize(self._device)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy on the host, made once all launched kernels have finished."""
        copy = np.empty(self.shape, self.dtype)
        self._transfer("cuMemcpyDtoH_v2", copy.__array_interface__["data"][0], self._address)
        return copy

    def _copy_from(self, source: np.ndarray[Any, Any] | DeviceArray) -> None:
        if source.shape != self.shape or source.dtype != self.dtype:
            raise ValueError(f"{source.dtype}{list(source.shape)} cannot be copied into {self!r}")
        if isinstance(source, DeviceArray):
            self._transfer("cuMemcpyDtoD_v2", self._address, source._address)
        else:
            source = np.ascontiguousarray(source)
            self._transfer("cuMemcpyHtoD_v2", self._address, source.__array_interface__["data"][0])

    def __dlpack_device__(self) -> tuple[int, int]:
        return _MAKERS[self._kind][1], self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported only in place; numpy() makes a copy")
        if stream != -1:
            self._api.synchronize(self._device)
        versioned = max_version is not None and max_version[0] >= 1
        return _core.dlpack_export(self, self._address, self._element, self.__dlpack_device__(), self.shape, versioned)


class _SimulatedArray(np.ndarray[Any, Any]):
    """Stands in for a DeviceArray under TILEPY_SIMULATE."""

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)

    def data_ptr(self) -> int:
        return int(self.__array_interface__["data"][0])


def to_device(array: Any, device: str = "cuda") -> Any:
    """A copy of a host array on the current GPU ("cuda", "hip") or on one such as "cuda:1". `.numpy()` copies it back.

    Under TILEPY_SIMULATE the copy is in host memory, so the same program runs in the simulator.
    """
    kind, colon, index = str(device).partition(":")
    if kind not in _MAKERS or (colon and not index.isdecimal()):
        raise ValueError(f'the device must be "cuda" or "cuda:N", or "hip" or "hip:N", not {device!r}')
    host = np.asarray(array)
    host = host.astype(host.dtype.newbyteorder("=")) if not host.dtype.isnative else host
    if os.environ.get("TILEPY_SIMULATE", "0") not in ("", "0"):
        return np.array(host, order="C").view(_SimulatedArray)
    result = DeviceArray(host.shape, host.dtype, int(index) if index else _MAKERS[kind][0].current_device(), kind=kind)
    result._copy_from(host)
    return result
