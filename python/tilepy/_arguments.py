"""The launcher's slow paths for arguments: new types, tensors that C cannot read, and keys turned into descriptions."""

from __future__ import annotations

import enum
import math
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _core, _cuda, _dtypes, _hip

Description = tuple[Any, ...]  # see csrc/ast_walk/walk.h
# address, element, device type, device, device -> current stream, whether to wait for the kernel, what to keep alive,
# and the span of its bytes
Reading = tuple[int, int, int, int, Callable[[int], int] | None, bool, object, tuple[int, int]]

ANYWHERE, MOCK, HOST, CUDA, ROCM = -1, 0, 1, 2, 10  # device types; the last three are DLPack's
_KINDS, _TAGS = _core.KINDS.split(), _core.TAGS.split()


def _is_a(value: object, module: str, name: str) -> bool:
    """An isinstance that imports nothing."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def byte_span(shape: Sequence[int], strides: Sequence[int] | None, size: int, unit: int = 1) -> tuple[int, int]:
    """From the first byte of a view to past its last, counted from its address. Strides are in `unit` bytes."""
    if strides is None or 0 in shape:
        return 0, math.prod(shape) * size
    begin, end = 0, size
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            begin += (extent - 1) * stride * unit
        else:
            end += (extent - 1) * stride * unit
    return begin, end


def _read_torch(tensor: Any) -> Reading:
    """For PyTorch before 2.10."""
    address, count, element = tensor.data_ptr(), tensor.numel(), _dtypes.elements[tensor.dtype]
    kind = MOCK if not address and count else CUDA if tensor.is_cuda else HOST
    size = tensor.element_size()
    span = (0, count * size) if tensor.is_contiguous() else byte_span(tensor.shape, tensor.stride(), size, size)
    return address, element, kind, tensor.get_device(), _cuda.current_stream, False, None, span


def refused(tensor: Any, error: BaseException | None) -> int:
    """The element of a tensor without memory. For any other that its table refuses, the reason without a C++ stack."""
    if getattr(tensor, "is_meta", False) or _is_a(tensor, "torch._subclasses", "FakeTensor"):
        return _dtypes.elements[tensor.dtype]
    if isinstance(error, MemoryError):
        raise error
    raise TypeError("it does not give its memory through DLPack: " + str(error).partition("\n")[0])


def _read_cupy(array: Any) -> Reading:
    memory, span = array.data, byte_span(array.shape, array.strides, array.itemsize)
    return memory.ptr, _dtypes.elements[array.dtype], CUDA, memory.device_id, _cuda.cupy_stream, False, None, span


def _read_pointer(tensor: Any) -> Reading:
    """Triton takes anything with `data_ptr()` and `dtype`."""
    device = getattr(tensor, "device", None)
    kind, index = getattr(device, "type", None), getattr(device, "index", None)
    place = HOST if kind == "cpu" else CUDA if kind == "cuda" and index is not None else ANYWHERE
    element = _dtypes.elements[tensor.dtype]
    span = 0, _dtypes.size_of(element)
    return tensor.data_ptr(), element, place, index or 0, _cuda.current_stream, False, None, span


def _on_rocm(read: Callable[[Any], Reading]) -> Callable[[Any], Reading]:
    """Frameworks that are built for ROCm still call their GPUs CUDA."""

    def read_on_rocm(tensor: Any) -> Reading:
        reading = read(tensor)
        return (*reading[:2], ROCM, *reading[3:]) if reading[2] == CUDA else reading

    return read_on_rocm


def _export(tensor: Any) -> object:
    kind = tensor.__dlpack_device__()[0]
    stream = {"stream": (_cuda if kind == CUDA else _hip).LEGACY_STREAM} if kind in (CUDA, ROCM) else {}
    try:
        return tensor.__dlpack__(**stream, max_version=(1, 1))
    except TypeError:
        return tensor.__dlpack__(**stream)


def _legacy_stream(device: int) -> int:
    return 0


def _read_dlpack(tensor: Any) -> Reading:
    """The owner orders its work before the legacy stream. It knows nothing of the kernel, so the launch waits."""
    capsule = _export(tensor)
    address, element, kind, device, begin, end, _ = _core.dlpack_read(capsule)
    return address, element, kind, device, _legacy_stream, True, capsule, (begin, end)


def _read_cuda_interface(array: Any) -> Reading:
    import numpy as np

    interface = array.__cuda_array_interface__
    address, stream = interface["data"][0], interface.get("stream")
    kind, device = (CUDA, _cuda.device_of(address)) if address else (ANYWHERE, 0)
    element = _dtypes.elements[np.dtype(interface["typestr"])]
    getter = (lambda _: stream) if stream else _legacy_stream
    span = byte_span(interface["shape"], interface.get("strides"), _dtypes.size_of(element))
    return address, element, kind, device, getter, not stream, None, span


def _refuse_tracer(tracer: Any) -> Reading:
    raise TypeError("JAX is tracing it, so it has no memory; launch the kernel with tilepy.jax_call")


def _number_converter(value: Any) -> Callable[[Any], object] | None:
    if isinstance(value, int | float):
        return int if isinstance(value, int) else float
    if not _is_a(value, "numpy", "generic"):
        return None
    kind = type(value).__name__
    return bool if kind.startswith("bool") else float if "float" in kind else int if "int" in kind else None


def _classify(value: Any) -> tuple[str, object]:
    kind = type(value)
    if isinstance(value, tuple | str | list):
        return "OTHER", None
    if convert := _number_converter(value):
        return "ENUM" if isinstance(value, enum.Enum) else "NUMBER", convert
    if _is_a(value, "tilepy.language", "constexpr"):
        return "CONSTEXPR", None
    if hasattr(kind, "_definition") or _is_a(value, "tilepy.language", "dtype"):
        return "CONSTANT", None
    if _is_a(value, "tilepy.runtime.jit", "ConstexprFunction"):
        return "CONSTANT", None
    if _is_a(value, "tilepy.runtime.jit", "TensorWrapper"):
        return "WRAPPER", None
    if _is_a(value, "tilepy.tools.tensor_descriptor", "TensorDescriptor"):
        return "DESCRIPTOR", None
    if _is_a(value, "numpy", "ndarray"):
        return "NUMPY", _dtypes.elements
    if _is_a(value, "tilepy._device_array", "DeviceArray") or _is_a(value, "tilepy.runtime.jit", "MockTensor"):
        return "READER", operator.attrgetter("_reading")
    if _core.can_borrow(table := getattr(kind, "__dlpack_c_exchange_api__", None)):
        return "EXCHANGE", table
    if _is_a(value, "torch", "Tensor"):
        return "READER", _on_rocm(_read_torch) if _cuda.torch_is_for_rocm() else _read_torch
    if _is_a(value, "cupy", "ndarray"):
        return "READER", _on_rocm(_read_cupy) if _hip.cupy_is_for_rocm() else _read_cupy
    if isinstance(value, type):
        return "OTHER", None
    if _is_a(value, "jax.core", "Tracer"):
        return "READER", _refuse_tracer
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return "READER", _on_rocm(_read_pointer) if _cuda.torch_is_for_rocm() else _read_pointer
    if hasattr(kind, "__dlpack__"):
        return "READER", _read_dlpack
    if hasattr(value, "__cuda_array_interface__"):
        return "READER", _read_cuda_interface
    return "OTHER", None


def classify(value: object) -> tuple[int, object]:
    """The Kind (csrc/launcher/tensors.h) of all objects of this type, and its helper."""
    kind, helper = _classify(value)
    return _KINDS.index(kind), helper


def intern_constant(constants: dict[Any, Any], value: object) -> object:
    """The one object that stands in keys for all like this one. Equality alone would take 1 for 1.0 inside it."""
    if isinstance(value, list):
        value = tuple(value)
    likeness: tuple[object, ...] = type(value), repr(value)
    try:
        hash(value)
        likeness += (value,)
    except TypeError:  # it may change, so a copy is kept
        if likeness not in constants:
            import copy

            value = copy.deepcopy(value)
    known = constants.setdefault(value if type(value) is str else likeness, value)
    constants[id(known)] = known
    return known


class _KeyReader:
    """Reads what csrc/launcher/arguments.c wrote."""

    def __init__(self, key: bytes, constants: dict[Any, Any]) -> None:
        self.key, self.constants, self.at = key, constants, 0

    def _take(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self.key, self.at)
        self.at += struct.calcsize(layout)
        return value

    def _items(self) -> tuple[Any, tuple[Description, ...]]:
        kind, count = self.read()[1] or tuple, self.read()[1]
        return kind if hasattr(kind, "_fields") else tuple, tuple(self.read() for _ in range(count))

    def read(self) -> Description:
        match tag := _TAGS[self._take("B")]:
            case "NONE" | "FALSE" | "TRUE":
                return "constexpr", None if tag == "NONE" else tag == "TRUE"
            case "INT" | "FLOAT":
                return "constexpr", self._take("q" if tag == "INT" else "d")
            case "OBJECT":
                return "constexpr", self.constants[self._take("Q")]
            case "CONSTANTS":
                kind, items = self._items()
                return "constexpr", tuple.__new__(kind, [item[1] for item in items])
            case "TUPLE":
                return "tuple", *self._items()
            case "ONE":
                return "one", _dtypes.NAMES[self._take("B")]
            case "VALUE" | "POINTER":
                return "value", "*" * (tag == "POINTER") + _dtypes.NAMES[self._take("B")], 1 << self._take("B")
        return _descriptor(*(self.read() for _ in range(5)))


def _descriptor(
    base: Description, shape: Description, strides: Description, block: Description, padding: Description
) -> Description:
    if base[0] != "value" or not base[1].startswith("*"):
        raise TypeError("a TensorDescriptor's base must be a tensor")
    sizes = block[1]
    if not isinstance(sizes, tuple) or not len(shape[2]) == len(strides[2]) == len(sizes):
        raise ValueError("a TensorDescriptor's shape, strides and block_shape must have one length")
    if any(axis[1] not in ("i32", "i64") for axis in shape[2] + strides[2]) or any(type(n) is not int for n in sizes):
        raise TypeError("a TensorDescriptor's shape, strides and block_shape must hold integers")
    return "descriptor", base, shape[2], strides[2], sizes, padding[1]


def describe(key: bytes, constants: dict[Any, Any], count: int) -> list[Description]:
    reader = _KeyReader(key, constants)
    return [reader.read() for _ in range(count)]


def value_count(description: Description) -> int:
    """How many of the kernel's parameters the argument makes."""
    match description:
        case ("tuple", _, items):
            return sum(map(value_count, items))
        case ("descriptor", _, shape, strides, *_):
            return 1 + sum(map(value_count, shape + strides))
    return int(description[0] == "value")


def owners(names: Sequence[str], descriptions: Sequence[Description]) -> list[str]:
    """For each of the kernel's parameters, the name of the argument that it comes from."""
    return [name for name, given in zip(names, descriptions, strict=True) for _ in range(value_count(given))]
