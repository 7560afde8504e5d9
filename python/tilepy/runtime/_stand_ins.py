"""Objects that stand in for tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _arguments, _dtypes


class MockTensor:
    """Stands for an aligned tensor where a kernel is only compiled."""

    def __init__(self, dtype: Any, shape: Sequence[int] | None = None) -> None:
        self.dtype, self.shape = dtype, [1] if shape is None else shape

    @staticmethod
    def wrap_dtype(arg: Any) -> Any:
        """A MockTensor for a dtype of PyTorch, NumPy or `tl`; anything else as it is."""
        kind, base = (arg, "generic") if isinstance(arg, type) else (type(arg), "dtype")
        return MockTensor(arg) if any(parent.__name__ == base for parent in kind.__mro__) else arg

    @property
    def _reading(self) -> _arguments.Reading:
        return 0, _dtypes.elements[self.dtype], _arguments.MOCK, 0, None, False, None, (0, 0)

    def stride(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @staticmethod
    def data_ptr() -> int:
        return 0

    @staticmethod
    def ptr_range() -> int:
        return 0


class TensorWrapper:
    """A tensor whose memory kernels see as another dtype. Other attributes are the tensor's own."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    @property
    def _element(self) -> int:
        return _dtypes.elements[self.dtype]

    def __getattr__(self, name: str) -> Any:
        if name == "base" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.base, name)

    def __repr__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"

    def cpu(self) -> TensorWrapper:
        return TensorWrapper(self.base.cpu(), self.dtype)

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def to(self, device: object) -> TensorWrapper:
        return TensorWrapper(self.base.to(device), self.dtype)

    def new_empty(self, sizes: Sequence[int]) -> TensorWrapper:
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)


def reinterpret(tensor: Any, dtype: Any) -> Any:
    """The same memory, which kernels see as elements of `dtype`."""
    if isinstance(tensor, TensorWrapper):
        return tensor.base if str(dtype) == str(tensor.base.dtype) else TensorWrapper(tensor.base, dtype)
    if not hasattr(tensor, "dtype"):
        raise TypeError(f"only a tensor can be reinterpreted, not {type(tensor).__name__}")
    return TensorWrapper(tensor, dtype)
