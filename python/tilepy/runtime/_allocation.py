"""Holds what `set_allocator` was given, where libraries look to see whether one is set."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar


class NullAllocator:
    def __call__(self, size: int, alignment: int, stream: int | None) -> object:
        raise RuntimeError("no allocator has been given to set_allocator")


_NULL_ALLOCATOR = NullAllocator()
_allocator: ContextVar[Callable[..., object]] = ContextVar("allocator", default=_NULL_ALLOCATOR)


def set_allocator(allocator: Callable[[int, int, int | None], object]) -> None:
    """Accepts Triton's allocator for scratch memory. It is never called, as tensor maps are built on the host."""
    if not callable(allocator):
        raise TypeError(f"an allocator is a function of size, alignment and stream, not {allocator!r}")
    _allocator.set(allocator)
