"""The matrix product of microscaled operands (OCP Microscaling Formats 1.0), by widening them to 16 bits."""

from __future__ import annotations

from ..runtime.jit import jit
from ._collectives import dot
from ._control import _require
from ._declare import Tile, _constexpr
from ._elementwise import where
from ._shapes import broadcast_to, full, reshape, trans
from ._types import bfloat16, float8e4nv, float8e5, float16, float32, get_int_dtype, uint8, uint16, uint32
from .standard import interleave
from .target_info import is_cuda

_FORMATS = {"e2m1": uint8, "e4m3": float8e4nv, "e5m2": float8e5, "bf16": bfloat16, "fp16": float16}


@jit
def _from_e2m1(code: Tile) -> Tile:
    """The three low bits land on float16's lowest exponent bits and first mantissa bit, which is 2**14 too small."""
    code = code.to(uint16)
    return (((code & 7) << 9) | ((code & 8) << 12)).to(float16, bitcast=True) * 16384.0


@jit
def _pairs_from_e2m1(codes: Tile) -> Tile:
    """The same for both halves of a byte at once, in bfloat16, by way of subnormals that only NVIDIA's GPUs take at
    full speed. A product copies each code to the exponent's lowest bits, and its sign to the top."""
    codes = codes.to(uint32)
    bits = ((codes * 0x1001 & 0x000F000F) * 0x1040) & 0x81C081C0
    tiny = interleave(bits.to(uint16), (bits >> 16).to(uint16)).to(bfloat16, bitcast=True)
    return tiny * full((), 2.0**126, bfloat16)


@jit
def _scale_factors(scale: Tile, fast_math: _constexpr) -> Tile:
    if scale.dtype.is_floating():
        return scale.to(float32)
    _require(scale.dtype.primitive_bitwidth == 8, f"scales are 8-bit exponents or floats, not {scale.dtype}")
    exponent = scale.to(uint8, bitcast=True).to(uint16)
    bits = where(exponent == 0, 0x40, exponent << 7)  # 2**-127 is subnormal
    return (bits if fast_math else where(exponent == 255, 0x7FC0, bits)).to(bfloat16, bitcast=True)


@jit
def _widened(
    x: Tile, scale: Tile, format: _constexpr, k_pack: _constexpr, wide: _constexpr, fast_math: _constexpr
) -> Tile:
    """An operand with K as its last axis."""
    _require(format in _FORMATS, f"the format must be one of {', '.join(_FORMATS)}, not {format!r}")
    stored = _FORMATS[format]
    _require(
        x.dtype == stored or x.dtype == get_int_dtype(stored.primitive_bitwidth, False),
        f"an operand in the format {format} cannot have the type {x.dtype}",
    )
    x = x.to(stored, bitcast=True)
    if format == "e2m1":
        x = x if k_pack else trans(x)
        x = _pairs_from_e2m1(x) if wide == bfloat16 and is_cuda() else interleave(_from_e2m1(x), _from_e2m1(x >> 4))
        x = x if k_pack else trans(x)
    if scale is None:
        return x.to(wide)
    _require(
        scale.shape[:-1] == x.shape[:-1] and x.shape[-1] % scale.shape[-1] == 0,
        f"the scales {scale} do not fit an operand with {x.shape[-2]} rows of {x.shape[-1]} elements",
    )
    factors = _scale_factors(scale, fast_math)
    factors = reshape(broadcast_to(factors[..., None], *scale.shape, x.shape[-1] // scale.shape[-1]), x.shape)
    product = bfloat16 if wide == bfloat16 and factors.dtype == bfloat16 else float32
    return (x.to(product) * factors.to(product)).to(wide)


@jit
def dot_scaled(
    lhs: Tile,
    lhs_scale: Tile,
    lhs_format: _constexpr,
    rhs: Tile,
    rhs_scale: Tile,
    rhs_format: _constexpr,
    acc: Tile = None,
    fast_math: _constexpr = False,
    lhs_k_pack: _constexpr = True,
    rhs_k_pack: _constexpr = True,
    out_dtype: _constexpr = float32,
) -> Tile:
    """`dot` of operands whose groups along K share a scale: [M, groups] for `lhs`, [N, groups] for `rhs`, or None.

    A format is "e2m1", "e4m3", "e5m2", "bf16" or "fp16". "e2m1" has two elements in a uint8, the first in the low bits,
    along K unless `k_pack` is false. A uint8 scale `s` means `2 ** (s - 127)`, and 255 means NaN unless `fast_math`.
    The scaled operands are rounded to bfloat16, or to float16 if either format is "fp16".
    """
    _require(out_dtype == float32, f"out_dtype must be float32, not {out_dtype}")
    wide = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    left = _widened(lhs, lhs_scale, lhs_format, lhs_k_pack, wide, fast_math)
    right = _widened(trans(rhs), rhs_scale, rhs_format, rhs_k_pack, wide, fast_math)
    return dot(left, trans(right), acc)
