"""Counter-based random numbers: Philox (Salmon et al., 2011), with the same streams as Triton."""

from __future__ import annotations

from ..runtime.jit import jit
from ._control import _require, static_range
from ._declare import Tile, _constexpr
from ._elementwise import maximum, where
from ._shapes import to_tensor
from ._types import get_int_dtype, uint32, uint64
from .math import cos, log, sin, sqrt, umulhi

__all__ = [
    "N_ROUNDS_DEFAULT",
    "pair_uniform_to_normal",
    "philox",
    "philox_impl",
    "rand",
    "rand4x",
    "randint",
    "randint4x",
    "randn",
    "randn4x",
    "uint_to_uniform_float",
]

N_ROUNDS_DEFAULT = 10
# By word size: the two multipliers, and the two steps of the key.
_PHILOX = {
    32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
# The greatest float32 that keeps the greatest word's product below 1.
_UNIFORM_SCALES = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}


@jit
def _check_word(x: Tile) -> None:
    _require(
        x.dtype.is_int() and x.dtype.primitive_bitwidth >= 32, f"it takes 32-bit or 64-bit integers, not {x.dtype}"
    )


@jit
def philox_impl(
    c0: Tile, c1: Tile, c2: Tile, c3: Tile, k0: Tile, k1: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT
) -> Tile:
    """The rounds of Philox on a counter of four unsigned words and a key of two. It gives four words."""
    _check_word(c0)
    constants: _constexpr = _PHILOX[c0.dtype.int_bitwidth]
    first, second, step0, step1 = [to_tensor(constant).to(c0.dtype) for constant in constants]
    for _ in static_range(n_rounds):
        c0, c1, c2, c3 = umulhi(c2, second) ^ c1 ^ k0, c2 * second, umulhi(c0, first) ^ c3 ^ k1, c0 * first
        k0, k1 = k0 + step0, k1 + step1
    return c0, c1, c2, c3


@jit
def philox(seed: Tile, c0: Tile, c1: Tile, c2: Tile, c3: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """Four random words for a seed and a counter of four 32-bit or four 64-bit integers."""
    _require(seed.dtype.is_int(), f"the seed must be an integer, not {seed.dtype}")
    word = get_int_dtype(c0.dtype.primitive_bitwidth, False)
    key = to_tensor(seed).to(uint64)
    high = (key >> 32 if word == uint32 else key * 0).to(word)
    c0, c1, c2, c3 = [part.to(word, bitcast=True) for part in (c0, c1, c2, c3)]
    return philox_impl(c0, c1, c2, c3, key.to(word), high, n_rounds)


@jit
def randint4x(seed: Tile, offset: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """Four tiles of random uint32 for the price of one. The same seed and offset always give the same numbers."""
    low = offset.to(uint32)
    zero = low * 0
    high = (to_tensor(offset) >> 32).to(uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, low, high, zero, zero, n_rounds)


@jit
def randint(seed: Tile, offset: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """A random uint32 for each offset."""
    return randint4x(seed, offset, n_rounds)[0]


@jit
def uint_to_uniform_float(x: Tile) -> Tile:
    """Maps random 32-bit or 64-bit words to float32 in [0, 1)."""
    _check_word(x)
    signed = x.to(get_int_dtype(x.dtype.int_bitwidth, True), bitcast=True)
    return where(signed < 0, ~signed, signed) * _UNIFORM_SCALES[x.dtype.int_bitwidth]


@jit
def rand(seed: Tile, offset: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """A random float32 in [0, 1) for each offset."""
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@jit
def rand4x(seed: Tile, offsets: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """Four tiles like that of `rand`."""
    return [uint_to_uniform_float(word) for word in randint4x(seed, offsets, n_rounds)]


@jit
def pair_uniform_to_normal(u1: Tile, u2: Tile) -> Tile:
    """Two normal samples from two uniform ones, by the Box-Muller transform."""
    radius = sqrt(-2.0 * log(maximum(1e-7, u1)))
    angle = 6.283185307179586 * u2
    return radius * cos(angle), radius * sin(angle)


@jit
def randn(seed: Tile, offset: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """A float32 from the standard normal distribution for each offset."""
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]


@jit
def randn4x(seed: Tile, offset: Tile, n_rounds: _constexpr = N_ROUNDS_DEFAULT) -> Tile:
    """Four tiles like that of `randn`."""
    u1, u2, u3, u4 = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(u1, u2) + pair_uniform_to_normal(u3, u4)
