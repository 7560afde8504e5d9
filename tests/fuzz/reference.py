"""Runs a kernel's source as plain Python, with a `tl` made of NumPy."""

import builtins
import re

import numpy as np

from .tiles import DTYPES, EXACT, INTS, NUMBERS, Buffer, Pointer, Tile, Undefined, Window, exactly, literal, need, unify

MAX_TRIPS = 400
FP8_EXACT = 2**11  # Hopper's tensor cores sum fp8 products with few digits


def widened(x):
    if x.data.dtype.itemsize >= 4:
        return x
    return x.to("float32" if x.dtype in EXACT else "int32")


def summed(x):
    if x.dtype in EXACT or x.data.dtype.itemsize >= 4:
        return x
    return x.to("int32" if x.dtype in INTS[:4] else "uint32")


def elementwise_extreme(function):
    def extreme(x, y):
        both_tiles = isinstance(x, Tile) and isinstance(y, Tile)
        x, y = unify(x, y)
        need(both_tiles or x.dtype in ("int32", "float32"), "a literal changes the type")
        return exactly(function(x.wide(), y.wide()), "float32" if x.dtype == "bfloat16" else x.dtype, 0)

    return staticmethod(extreme)


def along(function, result=None):
    def reduce(x, axis, return_indices=False, keep_dims=False):
        need(x.dtype in NUMBERS, "a type that is not modelled")
        found = exactly(function(x.wide(), axis, keepdims=keep_dims), result or widened(x).dtype, 0)
        if not return_indices:
            return found
        finder = np.argmax if function is np.max else np.argmin
        return found, exactly(finder(x.wide(), axis, keepdims=keep_dims), "int32")

    return staticmethod(reduce)


def atomic(function):
    """In a `z` buffer the updates may come in any order. Elsewhere they are a load and a store, and give a result."""

    def update(pointer, value, mask=None, sem=None, scope=None):
        need(value.dtype == pointer.buffer.dtype, "mixed types")
        inside = True if mask is None else mask.data
        places, values = pointer.select(value, inside)
        if not pointer.buffer.name.startswith("z"):
            need(np.unique(places).size == places.size, "two values for one place")
            old = pointer.load(inside, 0)
            pointer.store(exactly(function(old.wide(), value.wide()), old.dtype), inside)
            return old
        if value.dtype in EXACT:
            sizes = np.bincount(places, np.abs(values.astype(np.float64)))
            need(sizes.max(initial=0) + np.abs(pointer.buffer.data).max() <= EXACT[value.dtype], "inexact")
        function.at(pointer.buffer.data, places, values)
        return None

    return staticmethod(update)


def unpacked(x, scales, kind):
    """An operand of `dot_scaled` with K as its last axis."""
    values = x.astype(np.float64)
    if kind == "e2m1":
        nibbles = np.stack([x & 15, x >> 4], -1).reshape(len(x), -1)
        values = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[nibbles & 7] * np.where(nibbles & 8, -1, 1)
    return values if scales is None else values * np.exp2(scales.data - 127.0).repeat(32, -1)


class Descriptor(Window):
    def __getattr__(self, atomic_name):
        def update(offsets, value):
            pointer, mask = self.at(offsets, (0, 1))
            getattr(Language, atomic_name)(pointer, value, Tile(mask, "int1"))

        return update


class Language:
    def __init__(self, program, programs, buffers):
        self.program, self.programs, self.buffers, self.trips = program, programs, buffers, 0
        vars(self).update({name: name for name in DTYPES})

    maximum, minimum = elementwise_extreme(np.maximum), elementwise_extreme(np.minimum)
    max, min = along(np.max), along(np.min)
    argmax, argmin = along(np.argmax, "int32"), along(np.argmin, "int32")
    atomic_add, atomic_max, atomic_xor = atomic(np.add), atomic(np.maximum), atomic(np.bitwise_xor)
    atomic_min, atomic_xchg = atomic(np.minimum), atomic(lambda old, new: new)
    atomic_and, atomic_or = atomic(np.bitwise_and), atomic(np.bitwise_or)

    def atomic_cas(self, pointer, expected, value, **hints):
        return self.atomic_xchg(pointer, self.where((old := pointer.load(True, 0)) == expected, value, old))

    def program_id(self, axis):
        return literal(self.program[axis], "int32")

    def num_programs(self, axis):
        return literal(self.programs[axis], "int32")

    def count_trip(self):
        self.trips += 1
        need(self.trips < MAX_TRIPS, "too many trips")
        return True

    def range(self, *bounds, **options):
        wide = any(getattr(bound, "dtype", None) == "int64" for bound in bounds)
        for index in builtins.range(*bounds):
            self.count_trip()
            yield literal(index, "int64" if wide else "int32")

    def static_range(self, count):
        return builtins.range(count)

    def assume(self, condition):
        need(bool(condition), "a false promise")

    def map_elementwise(self, function, *tiles):
        need(tiles[0].data.size <= 1024, "too slow")
        elements = zip(*[np.broadcast_to(x.data, tiles[0].data.shape).flat for x in tiles], strict=True)
        results = [function(*[x.like(each) for x, each in zip(tiles, row, strict=True)]) for row in elements]
        return results[0].like(np.reshape([result.data for result in results], tiles[0].data.shape))

    def pointer_type(self, dtype):
        return dtype

    def debug_barrier(self):
        for buffer in self.buffers:
            buffer.marks.clear()

    def device_assert(self, condition, message):
        need(condition.data, "a false assertion")

    def arange(self, start, stop):
        return Tile(np.arange(start, stop, dtype=np.int32), "int32")

    def full(self, shape, value, dtype):
        return exactly(np.full(shape, value), dtype)

    def zeros(self, shape, dtype):
        return self.full(shape, 0, dtype)

    def cdiv(self, x, y):
        return (x + (y - 1)) // y

    def abs(self, x):
        return exactly(np.abs(x.wide()), x.dtype, 0)

    def fma(self, x, y, z):
        return x * y + z

    def clamp(self, x, low, high):
        need(x.dtype in ("float32", "float64"), "a type that is not modelled")
        return x.like(np.clip(x.data, low, high))

    def floor(self, x):
        return x.like(np.floor(x.data))

    def ceil(self, x):
        return x.like(np.ceil(x.data))

    def randint(self, seed, offset):
        """Philox 4x32 of ten rounds."""
        key = [int(seed) >> 32 * half & 0xFFFFFFFF for half in (0, 1)]
        words = [offset.data.astype(np.uint64), *[np.zeros(offset.data.shape, np.uint64)] * 3]
        for _ in builtins.range(10):
            first, third = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
            words = [third >> 32 ^ words[1] ^ key[0], third, first >> 32 ^ words[3] ^ key[1], first]
            words = [word & 0xFFFFFFFF for word in words]
            key = [key[0] + 0x9E3779B9 & 0xFFFFFFFF, key[1] + 0xBB67AE85 & 0xFFFFFFFF]
        return exactly(words[0], "uint32")

    def sqrt_rn(self, x):
        return x.like(np.sqrt(x.data))

    def div_rn(self, x, y):
        return x.like(x.data / y.data)

    def umulhi(self, x, y):
        need(x.dtype == y.dtype == "uint32", "a type that is not modelled")
        return exactly(x.data.astype(np.uint64) * y.data >> np.uint64(32), "uint32")

    def exp2(self, x):
        need(x.dtype == "float32" and np.all(x.data >= 0), "a fraction")
        return exactly(np.exp2(x.wide()), x.dtype)

    def multiple_of(self, x, amount):
        need(x.data.flat[0] % amount == 0 and np.all(np.diff(x.data.ravel()) == 1), "a false promise")
        return x

    def max_contiguous(self, x, amount):
        need(np.diff(x.data.reshape(-1, amount)) == 1, "a false promise")
        return x

    def max_constancy(self, x, amount):
        need(np.diff(x.data.reshape(-1, amount)) == 0, "a false promise")
        return x

    def where(self, condition, x, y):
        need(condition.dtype == "int1", "a condition that is no truth value")
        if isinstance(x, Pointer):
            need(x.buffer is y.buffer, "pointers into two buffers")
            return x.like(np.where(condition.data, x.places, y.places))
        x, y = unify(x, y)
        return x.like(np.where(condition.data, x.data, y.data))

    def broadcast_to(self, x, shape):
        return x.like(np.broadcast_to(x.data, shape))

    def reshape(self, x, shape):
        return x.like(x.data.reshape(shape))

    def permute(self, x, order):
        return x.like(x.data.transpose(order))

    def expand_dims(self, x, axis):
        return x.like(np.expand_dims(x.data, axis))

    def squeeze(self, x, axis):
        return x.like(x.data.squeeze(axis))

    def stack(self, tiles, axis):
        need(len({x.dtype for x in tiles}) == 1, "mixed types")
        return tiles[0].like(np.stack([x.data for x in tiles], axis))

    def trans(self, x):
        return x.like(x.data.swapaxes(-1, -2))

    def join(self, x, y):
        x, y = unify(x, y)
        return x.like(np.stack(np.broadcast_arrays(x.data, y.data), -1))

    def interleave(self, x, y):
        pairs = self.join(x, y)
        return self.reshape(pairs, (*pairs.data.shape[:-2], -1))

    def split(self, x):
        first, second = np.moveaxis(x.data, -1, 0)
        return x.like(first), x.like(second)

    def flip(self, x, axis):
        return x.like(np.flip(x.data, axis))

    def sort(self, x, axis=-1, descending=False):
        rising = np.sort(x.wide(), axis)
        return exactly(np.flip(rising, axis) if descending else rising, x.dtype, 0)

    def gather(self, x, index, axis):
        need((index.data >= 0) & (index.data < x.data.shape[axis]), "an index out of range")
        need(np.delete(index.data.shape, axis).tolist() == np.delete(x.data.shape, axis).tolist(), "shapes differ")
        return x.like(np.take_along_axis(x.data, index.data, axis))

    def scatter(self, x, index, source, axis):
        need(x.dtype == source.dtype and index.data.shape == source.data.shape, "operands that do not match")
        need((index.data >= 0) & (index.data < x.data.shape[axis]), "an index out of range")
        result = x.data.copy()
        for at in range(index.data.shape[axis]):
            np.put_along_axis(result, index.data.take([at], axis), source.data.take([at], axis), axis)
        return x.like(result)

    def cat(self, x, y, dim):
        need(x.dtype == y.dtype, "mixed types")
        return x.like(np.concatenate([x.data, y.data], dim))

    def topk(self, x, k):
        need(k <= x.data.shape[-1], "too few elements")
        return self.sort(x, descending=True)[..., :k]

    def histogram(self, x, bins, mask=None):
        counted = (x.data >= 0) & (x.data < bins) & (mask is None or mask.data)
        return exactly(np.bincount(x.data[counted], minlength=bins), "int32")

    def sum(self, x, axis, keep_dims=False):
        x = summed(x)
        values = x.wide()
        return exactly(values.sum(axis, values.dtype, keepdims=keep_dims), x.dtype, np.abs(values).sum(axis))

    def xor_sum(self, x, axis, keep_dims=False):
        return x.like(np.bitwise_xor.reduce(x.data, axis, keepdims=keep_dims))

    def reduce_or(self, x, axis, keep_dims=False):
        return x.like(np.bitwise_or.reduce(x.data, axis, keepdims=keep_dims))

    def cumprod(self, x, axis, reverse=False):
        return self.associative_scan((x,), axis, lambda a, b: a * b, reverse)[0]

    def cumsum(self, x, axis, reverse=False):
        x = summed(x)
        need(x.data.dtype.itemsize >= 4, "a type that is not modelled")
        values = np.flip(x.wide(), axis) if reverse else x.wide()
        sums = values.cumsum(axis, values.dtype)
        return exactly(np.flip(sums, axis) if reverse else sums, x.dtype, np.abs(values).sum(axis))

    def reduce(self, tiles, axis, combine):
        return [x.like(x.data.take(-1, axis)) for x in self.associative_scan(tiles, axis, combine)]

    def associative_scan(self, tiles, axis, combine, reverse=False):
        need(len({x.data.shape for x in tiles}) == 1, "shapes differ")
        order, distance = -1 if reverse else 1, 1
        tiles = [x.like(np.moveaxis(x.data, axis, 0)[::order]) for x in tiles]
        while distance < len(tiles[0].data):
            combined = combine(*[x[:-distance] for x in tiles], *[x[distance:] for x in tiles])
            combined = [combined] if isinstance(combined, Tile) else combined
            tiles = [x.like(np.concatenate([x.data[:distance], y.data])) for x, y in zip(tiles, combined, strict=True)]
            distance *= 2
        return [x.like(np.moveaxis(x.data[::order], 0, axis)) for x in tiles]

    def dot(self, a, b, acc=None, input_precision=None, max_num_imprecise_acc=None, out_dtype=None):
        need(a.dtype[:6] == b.dtype[:6] == "float8" or a.dtype == b.dtype, "factors of two types")
        need(a.data.ndim == b.data.ndim > 1, "factors that do not match")
        dtype = out_dtype or {"int8": "int32", "float64": "float64"}.get(a.dtype, "float32")
        x, y = a.data.astype(np.float64), b.data.astype(np.float64)
        need(np.abs(x).max() <= 2**11 and np.abs(y).max() <= 2**11, "inexact as tf32")
        product, sizes = x @ y, np.abs(x) @ np.abs(y)
        if acc is not None:
            need(acc.dtype == dtype and acc.data.shape == product.shape, "an accumulator that does not match")
            product, sizes = product + acc.data, sizes + np.abs(acc.data.astype(np.float64))
        need(sizes <= (FP8_EXACT if a.dtype.startswith("float8") else 2**31 - 1), "inexact")
        return exactly(product, dtype, sizes)

    def dot_scaled(self, a, a_scales, a_kind, b, b_scales, b_kind):
        x, y = unpacked(a.data, a_scales, a_kind), unpacked(b.data.T, b_scales, b_kind).T
        need(np.all(x == x.round()) and np.all(y == y.round()) and max(abs(x).max(), abs(y).max()) <= 256, "inexact")
        return exactly(x @ y, "float32", abs(x) @ abs(y))

    def make_block_ptr(self, base, shape, strides, offsets, block_shape, order):
        return Window(base, shape, strides, block_shape, offsets)

    def advance(self, window, steps):
        offsets = [int(at) + int(step) for at, step in zip(window.offsets, steps, strict=True)]
        return Window(window.base, window.shape, window.strides, window.block, offsets)

    def make_tensor_descriptor(self, base, shape, strides, block_shape):
        return Descriptor(base, shape, strides, block_shape)

    def load(self, pointer, mask=None, other=0, boundary_check=(), **hints):
        if isinstance(pointer, Window):
            pointer, inside = pointer.at(pointer.offsets, boundary_check)
            return pointer.load(inside, 0)
        need(mask is None or mask.dtype == "int1", "a mask that is no truth value")
        return pointer.load(True if mask is None else mask.data, other)

    def store(self, pointer, value, mask=None, boundary_check=(), **hints):
        need(mask is None or mask.dtype == "int1", "a mask that is no truth value")
        inside = True if mask is None else mask.data
        if isinstance(pointer, Window):
            pointer, inside = pointer.at(pointer.offsets, boundary_check)
        pointer.store(value, inside)


Tile.__matmul__ = lambda a, b: Language.dot(None, a, b)
# Helpers in which Python would ask a tile for one truth value.
SPELLED_OUT = {
    "between": lambda low, x, high: (low <= x) & (x < high),
    "among": lambda x: (x == 1) | (x == 2) | (x == -3) | (x == 0),
    "either": lambda x, y: x + y,
}


def argument(name, case, buffers):
    if name in case.views:
        whole, start = case.views[name]
        buffers[whole].reach(np.array([start]))
        return Pointer(buffers[whole], start, name)
    if name in buffers:
        return Pointer(buffers[name])
    value = case.scalars[name]
    return literal(value, "float32" if isinstance(value, float) else "int32" if -(2**31) <= value < 2**31 else "int64")


def compiled(source):
    return compile(re.sub(r"while (.*):", r"while tl.count_trip() and (\1):", source), "<reference>", "exec")


def evaluate(case, **names_in_scope):
    """The buffers after the launch, by name. Raises Undefined if there is no one right answer."""
    buffers = {name: Buffer(name, case.buffers[name][0]) for name in case.used_buffers()}
    arguments = [argument(name, case, buffers) for name in case.parameters()]
    try:
        code = compiled(case.source())
        grid = (*case.grid, 1, 1)[:3]
        for program, place in enumerate(np.ndindex(grid)):
            tl = Language(place, grid, buffers.values())
            scope = {"tl": tl, "range": tl.range, "abs": tl.abs, "min": tl.minimum, "max": tl.maximum} | names_in_scope
            scope["jit"] = lambda function: SPELLED_OUT.get(function.__name__, function)
            exec(code, scope)
            for buffer in buffers.values():
                buffer.program, buffer.marks = program, {}
            with np.errstate(all="ignore"):
                scope["kernel"](*arguments)
    except (ArithmeticError, AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise Undefined(repr(error)) from error
    for buffer in buffers.values():
        buffer.check_races()
        buffer.data = buffer.data[: buffer.size]
    return buffers
