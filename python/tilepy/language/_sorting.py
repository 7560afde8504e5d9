"""Bitonic sorting. Floats are sorted as integer keys, so the result is always a permutation, NaN included."""

from __future__ import annotations

from ..runtime.jit import jit
from ._collectives import reduce
from ._control import _require, static_range
from ._declare import Tile, _constexpr
from ._elementwise import maximum, minimum, where
from ._reductions import _at_least_32_bits, _elementwise_max
from ._shapes import _butterfly, _positions, broadcast_to, gather, reshape
from ._slicing import _checked_axis, _is_power_of_two, _log2, _placed, _take, _with_sizes
from ._types import dtype, float16, get_int_dtype, int32, int64


def _sorted_as(t: dtype) -> dtype:
    return float16 if t.is_fp8() else t


def _next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


@jit
def _mirror_negatives(bits: Tile) -> Tile:
    return bits ^ ((bits >> (bits.dtype.int_bitwidth - 1)) & bits.dtype.get_int_max_value())


@jit
def _to_keys(x: Tile) -> Tile:
    """The subtraction wraps the NaNs with a sign around to the top, where the others are."""
    if not x.dtype.is_floating():
        return x
    t = _sorted_as(x.dtype)
    bits = x.to(t).to(get_int_dtype(t.primitive_bitwidth, True), bitcast=True)
    return _mirror_negatives(bits) - ((1 << t.fp_mantissa_width) - 1)


@jit
def _from_keys(keys: Tile, own: _constexpr) -> Tile:
    if not own.is_floating():
        return keys
    t = _sorted_as(own)
    return _mirror_negatives(keys + ((1 << t.fp_mantissa_width) - 1)).to(t, bitcast=True).to(own)


@jit
def _padded_keys(x: Tile, axis: _constexpr, descending: _constexpr) -> Tile:
    """Keys on an axis whose size is a power of two; the added ones sort last."""
    keys = _to_keys(x)
    last: _constexpr = keys.dtype.get_int_min_value() if descending else keys.dtype.get_int_max_value()
    if _is_power_of_two(x.shape[axis]):
        return keys
    keys = _placed(keys, axis, 0, 1, _next_power_of_two(x.shape[axis]))
    return where(_positions(keys.shape, axis) < x.shape[axis], keys, last.to(keys.dtype))


@jit
def _order_pairs(keys: Tile, axis: _constexpr, mask: _constexpr, descending: _constexpr) -> Tile:
    """Puts elements `i` and `i ^ mask` in order."""
    other = _butterfly(keys, axis, mask)
    is_later = (_positions(keys.shape, axis) & (1 << _log2(mask))) != 0
    least, greatest = minimum(keys, other), maximum(keys, other)
    return where(is_later, least, greatest) if descending else where(is_later, greatest, least)


@jit
def _merge_runs(keys: Tile, axis: _constexpr, run: _constexpr, descending: _constexpr) -> Tile:
    """Sorts each bitonic run."""
    for bit in static_range(_log2(run) - 1, -1, -1):
        keys = _order_pairs(keys, axis, 1 << bit, descending)
    return keys


@jit
def _sort_runs(keys: Tile, axis: _constexpr, run: _constexpr, descending: _constexpr) -> Tile:
    # Each stage first compares mirror images, so that all runs have one direction.
    for bit in static_range(_log2(run)):
        keys = _order_pairs(keys, axis, (2 << bit) - 1, descending)
        keys = _merge_runs(keys, axis, 1 << bit, descending)
    return keys


@jit
def sort(x: Tile, dim: _constexpr = None, descending: _constexpr = False) -> Tile:
    """Sorts along an axis, by default the last. NaN counts as the greatest value, and -0 as less than 0."""
    axis: _constexpr = _checked_axis(x.shape, dim)
    keys = _padded_keys(x, axis, descending)
    keys = _sort_runs(keys, axis, keys.shape[axis], descending)
    return _from_keys(_take(keys, axis, 0, 1, x.shape[axis]), x.dtype)


@jit
def topk(x: Tile, k: _constexpr, dim: _constexpr = None) -> Tile:
    """The `k` greatest elements along an axis, by default the last, in descending order.

    Unless they are all, they widen to 32 bits as in `max`.
    """
    axis: _constexpr = _checked_axis(x.shape, dim)
    _require(1 <= k <= x.shape[axis], f"k must be from 1 to {x.shape[axis]}, not {k}")
    run: _constexpr = _next_power_of_two(k)
    keys = _sort_runs(_padded_keys(x, axis, True), axis, run, True)
    for _ in static_range(_log2(keys.shape[axis] // run)):
        # The greater of each element of a run and its mirror image in the next run: the best of both, bitonic.
        pairs: _constexpr = keys.shape[axis] // (2 * run)
        keys = where((_positions(keys.shape, axis) & run) != 0, _butterfly(keys, axis, run - 1), keys)
        best = reduce(reshape(keys, _with_sizes(keys.shape, axis, pairs, 2, run)), axis + 1, _elementwise_max)
        keys = _merge_runs(reshape(best, _with_sizes(keys.shape, axis, pairs * run)), axis, run, True)
    best = _from_keys(_take(keys, axis, 0, 1, k), x.dtype)
    return best.to(_at_least_32_bits(x.dtype)) if k < x.shape[axis] else best


@jit
def bitonic_merge(x: Tile, dim: _constexpr = None, descending: _constexpr = False) -> Tile:
    """Sorts an axis, by default the last, whose elements first rise and then fall, or the other way round."""
    axis: _constexpr = _checked_axis(x.shape, dim)
    if not _is_power_of_two(x.shape[axis]):
        return sort(x, axis, descending)
    return _from_keys(_merge_runs(_to_keys(x), axis, x.shape[axis], descending), x.dtype)


@jit
def scatter(dest: Tile, index: Tile, src: Tile, axis: _constexpr) -> Tile:
    """A copy of `dest` with the elements of `src` at the positions `index` along `axis`: the inverse of `gather`.

    Of equal indices the last wins, and those out of range are dropped. `src` is broadcast to `index`.
    """
    along: _constexpr = _checked_axis(dest.shape, axis)
    _require(index.dtype.is_int(), f"the indices must be integers, not {index.dtype}")
    _require(
        len(index.shape) == len(dest.shape) and _with_sizes(index.shape, along) == _with_sizes(dest.shape, along),
        f"the shapes of {dest} and the indices {index} may differ only on axis {along}",
    )
    size: _constexpr = dest.shape[along]
    count: _constexpr = _next_power_of_two(index.shape[along])
    wide = int32 if (size + 1) * count < 1 << 31 else int64
    # Sorted by index and then by position, the keys let each place find its last writer by bisection.
    keys = where((index >= 0) & (index < size), index.to(wide), size) * count + _positions(index.shape, along)
    keys = _sort_runs(_padded_keys(keys, along, False), along, count, False)
    place = _positions(dest.shape, along).to(wide)
    found = _positions(dest.shape, along) * 0
    for bit in static_range(_log2(count) - 1, -1, -1):
        found = where(gather(keys, found + (1 << bit), along) < (place + 1) * count, found + (1 << bit), found)
    key = gather(keys, found, along)
    is_written = key >> _log2(count) == place
    writer = where(is_written, key & (count - 1), 0)
    return where(is_written, gather(broadcast_to(src.to(dest.dtype), index.shape), writer, along), dest)
