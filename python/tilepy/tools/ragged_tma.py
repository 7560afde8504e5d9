"""Descriptors that are checked against the end of one run of rows, where a tensor holds many runs of any length.

A descriptor's bounds are fixed, so the run is moved to them instead. The ragged axis claims to have _END rows, and row
`i` of a run of `n` has the index _END - n + i, which is out of bounds from i = n on. Two leading axes put the address
right: one adds the run's real end, and the other takes _END rows off by wrapping around 2**64.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import language as tl
from ..runtime.jit import jit
from .tensor_descriptor import TensorDescriptor

__all__ = ["atomic_add_ragged", "create_ragged_descriptor", "load_ragged", "store_ragged", "to_ragged_indices"]

_END = 1 << 30
_LEADING_SIZE = (1 << 31) - (1 << 16)


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    """For a tensor of two or three axes, whose axis `ragged_dim` is cut into runs."""
    plain = TensorDescriptor.from_tensor(T, block_shape)
    shape = list(plain.shape)
    axis = ragged_dim + len(shape) * (ragged_dim < 0)
    if len(shape) > 3 or not 0 <= axis < len(shape) - 1:
        raise ValueError(f"any of up to 3 axes but the last can be ragged; got axis {ragged_dim} of {tuple(shape)}")
    if shape[axis] > _END:
        raise ValueError(f"a ragged axis has at most 2**30 rows, not {shape[axis]}")
    shape[axis], step = _END, plain.strides[axis]
    strides = [(1 << 64) // _END - step, step, *plain.strides]
    return TensorDescriptor(T, [_LEADING_SIZE, _LEADING_SIZE, *shape], strides, [1, 1, *block_shape])


@jit
def to_ragged_indices(batch_offset: Any, batch_size: Any, row: Any) -> Any:
    """The indices along the two leading axes and the ragged one."""
    return _END, batch_offset + batch_size, row + (_END - batch_size)


@jit
def _offsets(descriptor: Any, start: Any, rows: Any, coords: Any, axis: Any) -> Any:
    tl.static_assert(len(descriptor.shape) == len(coords) + 2, "it needs a descriptor from create_ragged_descriptor")
    first, second, row = to_ragged_indices(start, rows, coords[axis])
    return first, second, *coords[:axis], row, *coords[axis + 1 :]


@jit
def load_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, ragged_dim: Any = 0) -> Any:
    """The block at `coords` of the `batch_size` rows from `batch_offset` on. Rows past those give 0."""
    return TMA.load(_offsets(TMA, batch_offset, batch_size, coords, ragged_dim)).reshape(TMA.block_shape[2:])


@jit
def store_ragged(TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: Any = 0) -> None:
    """Stores such a block. Rows past the run are dropped."""
    TMA.store(_offsets(TMA, batch_offset, batch_size, coords, ragged_dim), data.reshape(TMA.block_shape))


@jit
def atomic_add_ragged(
    TMA: Any, batch_offset: Any, batch_size: Any, coords: Any, data: Any, ragged_dim: Any = 0
) -> None:
    """Adds to such a block."""
    TMA.atomic_add(_offsets(TMA, batch_offset, batch_size, coords, ragged_dim), data.reshape(TMA.block_shape))
