"""The microscaling formats of `tl.dot_scaled`, on PyTorch tensors. `data` holds one code in each byte."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

__all__ = ["MXFP4Tensor", "MXScaleTensor"]

_FP4_MAGNITUDES = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0
_SCALE_BIAS, _SCALE_NAN = 127, 255


class _Coded:
    def __init__(self, data: Any = None, size: Any = None, device: Any = None) -> None:
        if data is None and size is None:
            raise ValueError(f"{type(self).__name__} needs `data` to convert, or a `size` for random()")
        self.device = device if data is None else data.device
        if data is None:
            self.size = tuple(size) if isinstance(size, Sequence) else (size,)
        else:
            self.size, self.data = tuple(data.shape), self._encode(data.double()).to(torch.uint8)

    def _encode(self, values: Any) -> Any:
        raise NotImplementedError

    def _values(self) -> list[float]:
        """By code."""
        raise NotImplementedError

    def _draw(self, least: int, most: int) -> Any:
        self.data = torch.randint(least, most + 1, self.size, dtype=torch.uint8, device=self.device)
        return self

    def to(self, dtype: Any) -> Any:
        """The values, as a tensor."""
        return torch.tensor(self._values(), dtype=dtype, device=self.data.device)[self.data.long()]


class MXFP4Tensor(_Coded):
    """E2M1 numbers. `data` is rounded to the nearest, with ties to even; beyond 6, and for NaN, that is 6."""

    def _encode(self, values: Any) -> Any:
        magnitude, code = values.abs(), values.signbit() * 8
        for below, (low, high) in enumerate(zip(_FP4_MAGNITUDES, _FP4_MAGNITUDES[1:], strict=False)):
            middle = (low + high) / 2
            code += ~(magnitude < middle if below % 2 else magnitude <= middle)
        return code

    def _values(self) -> list[float]:
        return [sign * magnitude for sign in (1, -1) for magnitude in _FP4_MAGNITUDES]

    def random(self) -> Any:
        """Makes every code equally likely, and returns itself."""
        return self._draw(0, 15)

    def to_packed_tensor(self, dim: int) -> Any:
        """Two neighbours along `dim` in each byte, the first in the low half."""
        codes = self.data.movedim(dim, -1)
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., ::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(self, packed_tensor: Any, dim: int, original_shape: Sequence[int]) -> Any:
        """The codes that `to_packed_tensor` packed."""
        pairs = packed_tensor.movedim(dim, -1)
        codes = torch.stack([pairs & 15, pairs >> 4 & 15], -1).flatten(-2)[..., : original_shape[dim]]
        return codes.movedim(-1, dim).to(torch.uint8).contiguous()


class MXScaleTensor(_Coded):
    """E8M0 scales. `data` is rounded down to a power of two; what is not positive and finite becomes NaN."""

    def _encode(self, values: Any) -> Any:
        code = (values.frexp().exponent - 1 + _SCALE_BIAS).clamp(0, _SCALE_NAN - 1)
        return torch.where((values > 0) & values.isfinite(), code, _SCALE_NAN)

    def _values(self) -> list[float]:
        return [*(2.0 ** (code - _SCALE_BIAS) for code in range(_SCALE_NAN)), math.nan]

    def random(self, low: float | None = None, high: float | None = None) -> Any:
        """Draws powers of two from about `low` to about `high`, and returns itself."""
        least, most = (
            limit if bound is None else min(max(int(math.log2(bound)) + _SCALE_BIAS, 0), _SCALE_NAN - 1)
            for bound, limit in ((low, 0), (high, _SCALE_NAN - 1))
        )
        if least > most:
            raise ValueError(f"low is {low}, which is above high, {high}")
        return self._draw(least, most)
