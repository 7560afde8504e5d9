"""Mathematical functions. docs/numerics.md states their error bounds."""

from __future__ import annotations

from ._declare import Tile, primitive

__all__ = [
    "abs",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sin",
    "sqrt",
    "sqrt_rn",
    "umulhi",
]


@primitive
def abs(x: Tile) -> Tile:
    """The absolute value."""


@primitive
def exp(x: Tile) -> Tile:
    """e to the power `x`. It takes float32 or float64."""


@primitive
def exp2(x: Tile) -> Tile:
    """2 to the power `x`. It takes float32 or float64."""


@primitive
def log(x: Tile) -> Tile:
    """The natural logarithm. It takes float32 or float64."""


@primitive
def log2(x: Tile) -> Tile:
    """The logarithm to base 2. It takes float32 or float64."""


@primitive
def sin(x: Tile) -> Tile:
    """The sine. It takes float32 or float64."""


@primitive
def cos(x: Tile) -> Tile:
    """The cosine. It takes float32 or float64."""


@primitive
def erf(x: Tile) -> Tile:
    """The error function. It takes float32 or float64."""


@primitive
def sqrt(x: Tile) -> Tile:
    """The square root, fast and approximate in float32. It takes float32 or float64."""


@primitive
def rsqrt(x: Tile) -> Tile:
    """`1 / sqrt(x)`. It takes float32 or float64."""


@primitive
def floor(x: Tile) -> Tile:
    """The greatest whole number that is at most `x`. It takes float32 or float64."""


@primitive
def ceil(x: Tile) -> Tile:
    """The least whole number that is at least `x`. It takes float32 or float64."""


@primitive
def sqrt_rn(x: Tile) -> Tile:
    """The correctly rounded square root of a float32."""


@primitive
def div_rn(x: Tile, y: Tile) -> Tile:
    """The correctly rounded quotient of two float32."""


@primitive
def fdiv(x: Tile, y: Tile, ieee_rounding: bool = False) -> Tile:
    """`x / y` for floats, without widening them; correctly rounded with `ieee_rounding`."""


@primitive
def fma(x: Tile, y: Tile, z: Tile) -> Tile:
    """`x * y + z`, rounded once."""


@primitive
def umulhi(x: Tile, y: Tile) -> Tile:
    """The upper half of the unsigned product of two 32-bit or 64-bit integers."""
