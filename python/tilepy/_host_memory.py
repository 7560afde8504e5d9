"""The memory that a simulated kernel may touch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from . import _core
from ._arguments import _export, _is_a, byte_span

Span = tuple[str, int, int, bool]  # name, begin, end, writable


def _allocation(tensor: Any, address: int) -> tuple[int, int, bool] | None:
    """The bounds of all the memory that the tensor is a view of, and whether it may be written."""
    if _is_a(tensor, "tilepy.runtime.jit", "TensorWrapper"):
        tensor = tensor.base
    if _is_a(tensor, "torch", "Tensor"):
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes(), True
    if _is_a(tensor, "numpy", "ndarray"):
        begin, end, owner = address, address, tensor
        while owner is not None:
            if _is_a(owner, "numpy", "ndarray") and owner.size:
                first = owner.ctypes.data
                low, high = byte_span(owner.shape, owner.strides, owner.itemsize)
                begin, end = min(begin, first + low), max(end, first + high)
            owner = getattr(owner, "base", None)
        return begin, end, tensor.flags.writeable
    if hasattr(tensor, "__dlpack__"):
        *_, low, high, writable = _core.dlpack_read(_export(tensor))
        return address + low, address + high, writable
    return None


def _process_memory() -> Iterator[Span]:
    spans: list[list[int]] = []
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            bounds, permissions = line.split()[:2]
            if permissions.startswith(b"rw"):
                begin, end = (int(bound, 16) for bound in bounds.split(b"-"))
                if spans and spans[-1][1] == begin:
                    spans[-1][1] = end
                else:
                    spans.append([begin, end])
    return (("the process's memory", begin, end, True) for begin, end in spans)


def host_spans(tensors: list[tuple[str, Any, int]] | None, anywhere: bool) -> list[Span]:
    """What a simulated kernel may touch. One that makes pointers from integers may touch all that the process has."""
    spans = []
    for name, tensor, address in tensors or ():
        if found := _allocation(tensor, address):
            spans.append((name, *found))
        else:
            anywhere = True
    return [*spans, *_process_memory()] if anywhere else spans
