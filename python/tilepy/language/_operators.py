"""A tensor's operators under their method names, as in `x.__add__(y)`. The walker looks here for such an attribute."""

from __future__ import annotations

from ..runtime.jit import jit
from ._declare import Tile, _constexpr

_BINARY = tuple("add sub mul truediv floordiv mod lshift rshift and or xor eq ne lt le gt ge".split())
_OTHERS = "neg", "invert", "not", "getitem"
NAMES = {f"__{name}__" for name in (*_BINARY, *_OTHERS)} | {f"__r{name}__" for name in _BINARY}


@jit
def _operate(method: _constexpr, x: Tile, other: Tile = None) -> Tile:
    name: _constexpr = method[2:-2]
    if name in _OTHERS:
        return (lambda: -x, lambda: ~x, lambda: not x, lambda: x[other])[_OTHERS.index(name)]()
    if name not in _BINARY:
        return _operate(f"__{name[1:]}__", other, x)
    arithmetic = lambda: x + other, lambda: x - other, lambda: x * other, lambda: x / other, lambda: x // other
    bits = lambda: x << other, lambda: x >> other, lambda: x & other, lambda: x | other, lambda: x ^ other
    equality = lambda: x == other, lambda: x != other
    order = lambda: x < other, lambda: x <= other, lambda: x > other, lambda: x >= other
    return (*arithmetic, lambda: x % other, *bits, *equality, *order)[_BINARY.index(name)]()
