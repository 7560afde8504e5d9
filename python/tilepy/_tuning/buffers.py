"""Saving, restoring and zeroing the memory behind kernel arguments, whichever library owns it."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from .. import _core, _cuda, _hip
from .._arguments import CUDA, HOST, ROCM, _is_a, byte_span
from ..runtime.driver import _on_cpu
from ..tools.tensor_descriptor import TensorDescriptor


class Buffer(Protocol):
    span: tuple[int, int]  # the first address, and the one past the last

    def save(self) -> Any: ...
    def restore(self, saved: Any) -> None: ...
    def zero(self) -> None: ...


class TorchBuffer:
    """Works on a view that autograd does not know, since a kernel's own writes leave version counters alone too."""

    def __init__(self, torch: Any, tensor: Any) -> None:
        self.torch = torch
        size, first = tensor.element_size(), tensor.storage_offset()
        span = 1 + sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
        with torch.inference_mode(False):
            self.bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            self.bytes.set_(tensor.untyped_storage(), first * size, (span * size,))
        self.elements = self.bytes.as_strided((*tensor.shape, size), (*(s * size for s in tensor.stride()), 1))
        if tensor.is_contiguous():
            self.elements = self.bytes
        self.span = tensor.data_ptr(), tensor.data_ptr() + span * size

    def save(self) -> Any:
        try:
            return self.bytes.clone()
        except self.torch.cuda.OutOfMemoryError:
            return self.bytes.cpu()

    def restore(self, saved: Any) -> None:
        self.bytes.copy_(saved)

    def zero(self) -> None:
        self.elements.zero_()


class ArrayBuffer:
    """NumPy, CuPy and their like."""

    def __init__(self, array: Any) -> None:
        self.array = array
        first = (getattr(array, "__cuda_array_interface__", None) or array.__array_interface__)["data"][0]
        begin, end = byte_span(array.shape, array.strides, array.itemsize)
        self.span = first + begin, first + end

    def save(self) -> Any:
        return self.array.copy()

    def restore(self, saved: Any) -> None:
        self.array[...] = saved

    def zero(self) -> None:
        self.array.fill(0)


class DeviceBuffer:
    """What `to_device` returns."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.span = array.data_ptr(), array.data_ptr() + array.nbytes

    def save(self) -> Any:
        try:
            return copy.copy(self.array)
        except (MemoryError, RuntimeError):  # the device is full
            return self.array.numpy()

    def restore(self, saved: Any) -> None:
        self.array._copy_from(saved)

    def zero(self) -> None:
        self.array._copy_from(np.zeros(self.array.shape, self.array.dtype))


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif isinstance(value, TensorDescriptor) or type(value).__name__ == "TensorWrapper":
            yield from _tensors([value.base])
        elif hasattr(value, "dtype"):
            yield value


def of(values: Iterable[Any]) -> Iterator[Buffer]:
    """The writable memory in these arguments."""
    torch = sys.modules.get("torch")
    for tensor in _tensors(values):
        if torch and isinstance(tensor, torch.Tensor):
            if tensor.numel():
                yield TorchBuffer(torch, tensor)
        elif hasattr(tensor, "_copy_from"):
            yield DeviceBuffer(tensor)
        elif hasattr(tensor, "fill") and hasattr(tensor, "__setitem__") and getattr(tensor.flags, "writeable", True):
            yield ArrayBuffer(tensor)


def largest(values: Iterable[Any]) -> int:
    """The elements in the largest tensor."""
    return max((math.prod(getattr(tensor, "shape", ())) for tensor in _tensors(values)), default=0)


def overlapping(arguments: Mapping[str, Any], written: Iterable[str], read: Iterable[str]) -> set[str]:
    """The written arguments that share memory with one that is read, as when an output is passed as the input."""
    spans = [buffer.span for buffer in of(arguments.get(name) for name in read)]
    return {
        name
        for name in written
        for buffer in of([arguments.get(name)])
        if any(begin < buffer.span[1] and buffer.span[0] < end for begin, end in spans)
    }


def _device_types(values: Iterable[Any]) -> set[int]:
    return {getattr(tensor, "__dlpack_device__", lambda: (0,))()[0] for tensor in _tensors(values)}


def gpu_api(values: Iterable[Any]) -> Any:
    """`_cuda` or `_hip`, if a kernel with these arguments runs on a GPU."""
    kinds = _device_types(values)
    if kinds & {CUDA, ROCM}:
        return _cuda if CUDA in kinds else _hip
    if HOST in kinds or os.environ.get("TILEPY_SIMULATE", "0") not in ("", "0"):
        return None
    return next((api for api in (_cuda, _hip) if api.is_available()), None)


def place(values: Iterable[Any]) -> str:
    """The kind of device on which a kernel runs, given these arguments."""
    if api := gpu_api(values):
        return str(api.device_name())
    if (simulated := os.environ.get("TILEPY_SIMULATE", "0")) not in ("", "0"):
        return f"simulated {simulated}"
    target, _, threads = _core.cpu_facts()
    return f"{target} with {threads} threads"


def on_device_of(values: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    """Makes the arguments' device the current one, which is where timing events go."""
    values = list(values)
    if place(values).startswith("cpu_"):
        return _on_cpu()
    torch = sys.modules.get("torch")
    for tensor in _tensors(values):
        if torch and isinstance(tensor, torch.Tensor) and tensor.device.type == "cuda":
            return torch.cuda.device(tensor.device)
        if _is_a(tensor, "cupy", "ndarray"):
            return _cuda.StreamOfCaller(tensor.device.id, _cuda.cupy_stream(tensor.device.id))
        if _is_a(tensor, "tilepy._device_array", "DeviceArray") and tensor._device != tensor._api.current_device():
            return _cuda.StreamOfCaller(tensor._device, tensor._api.current_stream(tensor._device))
    return contextlib.nullcontext()


class Saved:
    """Copies of some of a launch's arguments."""

    def __init__(self, arguments: Mapping[str, Any], names: Iterable[str] = ()) -> None:
        self.arguments = arguments
        self.copies: dict[str, list[tuple[Buffer, Any]]] = {}
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.copies:
                self.copies[name] = [(buffer, buffer.save()) for buffer in of([self.arguments.get(name)])]

    def restore(self, names: Iterable[str] | None = None) -> None:
        for name in self.copies if names is None else names:
            for buffer, saved in self.copies[name]:
                buffer.restore(saved)
