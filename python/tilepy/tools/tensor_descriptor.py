"""A strided view of a tensor that a kernel loads and stores in blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["TensorDescriptor"]


@dataclass
class TensorDescriptor:
    """Pass it to a kernel, which calls `.load(offsets)` and `.store(offsets, value)` on it.

    `strides` count elements. Loads outside `shape` give `padding`, "zero" or "nan"; stores there are dropped. Any
    alignment is accepted. The copy engine of newer GPUs needs the address and strides to be multiples of 16 bytes.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    def __post_init__(self) -> None:
        if not hasattr(self.base, "dtype"):
            raise TypeError(f"a descriptor's base must be a tensor, got {type(self.base).__name__}")
        if not 1 <= len(self.shape) <= 5:
            raise ValueError(f"a descriptor has 1 to 5 axes, got the shape {tuple(self.shape)}")
        if not len(self.shape) == len(self.strides) == len(self.block_shape):
            parts = tuple(self.shape), tuple(self.strides), tuple(self.block_shape)
            raise ValueError("shape {}, strides {} and block_shape {} must have one length".format(*parts))
        if min(self.shape) < 0 or min(self.block_shape) < 1:
            raise ValueError(f"sizes must be positive, got {tuple(self.shape)} in blocks of {tuple(self.block_shape)}")
        if self.strides[-1] != 1:
            raise ValueError(f"a descriptor's last axis must be contiguous, got the strides {tuple(self.strides)}")
        if self.padding not in ("zero", "nan"):
            raise ValueError(f'padding must be "zero" or "nan", got {self.padding!r}')
        if self.padding == "nan" and not any(kind in str(self.base.dtype) for kind in ("float", "fp", "bf")):
            raise ValueError(f'padding="nan" needs a floating-point tensor, got {self.base.dtype}')

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> TensorDescriptor:
        """A descriptor of the whole tensor."""
        if hasattr(tensor, "stride"):
            strides = list(tensor.stride())
        else:
            strides = [step // tensor.dtype.itemsize for step in tensor.strides]
        return TensorDescriptor(tensor, list(tensor.shape), strides, block_shape, padding)
