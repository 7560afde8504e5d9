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
    def reduce(x, axis):
        need(x.dtype in NUMBERS, "a type that is not modelled")
        return exactly(function(x.wide(), axis), result or widened(x).dtype, 0)

    return staticmethod(reduce)


def atomic(function):
    """In a `z` buffer the updates may come in any order. Elsewhere they are a load and a store, and give a result."""

    def update(pointer, value, mask=None, sem=None):
        need(value.dtype == pointer.buffer.dtype, "mixed types")
        inside = True if mask is None else mask.data
        places, values = pointer.select(value, inside)
        if not pointer.buffer.name.startswith("z"):
            need(np.unique(places).size == places.size, "two values for one place")
            old = pointer.load(inside, 0)
            pointer.store(exactly(function(old.wide(), value.wide()), old.dtype), inside)
            return old
        if value.dtype in EXACT:
            need(np.abs(values).sum() + np.abs(pointer.buffer.data).max() <= EXACT[value.dtype], "inexact")
        function.at(pointer.buffer.data, places, values)
        return None

    return staticmethod(update)


class Language:
    def __init__(self, program, programs):
        self.program, self.programs, self.trips = program, programs, 0
        vars(self).update({name: name for name in DTYPES})

    maximum, minimum = elementwise_extreme(np.maximum), elementwise_extreme(np.minimum)
    max, min = along(np.max), along(np.min)
    argmax, argmin = along(np.argmax, "int32"), along(np.argmin, "int32")
    atomic_add, atomic_max, atomic_xor = atomic(np.add), atomic(np.maximum), atomic(np.bitwise_xor)
    atomic_min, atomic_xchg = atomic(np.minimum), atomic(lambda old, new: new)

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
        pass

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

    def where(self, condition, x, y):
        need(condition.dtype == "int1", "a condition that is no truth value")
        if isinstance(x, Pointer):
            need(x.buffer is y.buffer, "pointers into two buffers")
            return Pointer(x.buffer, np.where(condition.data, x.places, y.places))
        x, y = unify(x, y)
        return x.like(np.where(condition.data, x.data, y.data))

    def broadcast_to(self, x, shape):
        return x.like(np.broadcast_to(x.data, shape))

    def reshape(self, x, shape):
        return x.like(x.data.reshape(shape))

    def permute(self, x, order):
        return x.like(x.data.transpose(order))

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

    def sort(self, x, descending=False):
        rising = np.sort(x.wide(), -1)
        return exactly(np.flip(rising, -1) if descending else rising, x.dtype, 0)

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

    def histogram(self, x, bins):
        need((x.data >= 0) & (x.data < bins), "a value out of range")
        return exactly(np.bincount(x.data, minlength=bins), "int32")

    def sum(self, x, axis):
        x = summed(x)
        return exactly(x.wide().sum(axis, x.wide().dtype), x.dtype, np.abs(x.wide()).sum(axis))

    def xor_sum(self, x, axis):
        return x.like(np.bitwise_xor.reduce(x.data, axis))

    def cumsum(self, x, axis, reverse=False):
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
        need(a.dtype == b.dtype and a.data.ndim == b.data.ndim > 1, "factors that do not match")
        dtype = out_dtype or {"int8": "int32", "float64": "float64"}.get(a.dtype, "float32")
        x, y = a.data.astype(np.float64), b.data.astype(np.float64)
        need(np.abs(x).max() <= 2**11 and np.abs(y).max() <= 2**11, "inexact as tf32")
        product, sizes = x @ y, np.abs(x) @ np.abs(y)
        if acc is not None:
            need(acc.dtype == dtype and acc.data.shape == product.shape, "an accumulator that does not match")
            product, sizes = product + acc.data, sizes + np.abs(acc.data.astype(np.float64))
        need(sizes <= (FP8_EXACT if a.dtype.startswith("float8") else 2**31 - 1), "inexact")
        return exactly(product, dtype, sizes)

    def make_block_ptr(self, base, shape, strides, offsets, block_shape, order):
        return Window(base, shape, strides, block_shape, offsets)

    def advance(self, window, steps):
        offsets = [int(at) + int(step) for at, step in zip(window.offsets, steps, strict=True)]
        return Window(window.base, window.shape, window.strides, window.block, offsets)

    def make_tensor_descriptor(self, base, shape, strides, block_shape):
        return Window(base, shape, strides, block_shape)

    def load(self, pointer, mask=None, other=0, boundary_check=(), **hints):
        if isinstance(pointer, Window):
            pointer, inside = pointer.at(pointer.offsets, boundary_check)
            return pointer.load(inside, 0)
        need(mask is None or mask.dtype == "int1", "a mask that is no truth value")
        return pointer.load(True if mask is None else mask.data, other)

    def store(self, pointer, value, mask=None, boundary_check=()):
        need(mask is None or mask.dtype == "int1", "a mask that is no truth value")
        inside = True if mask is None else mask.data
        if isinstance(pointer, Window):
            pointer, inside = pointer.at(pointer.offsets, boundary_check)
        pointer.store(value, inside)


def compiled(source):
    return compile(re.sub(r"\bwhile (.*):", r"while tl.count_trip() and (\1):", source), "<reference>", "exec")


def evaluate(case, **names_in_scope):
    """The buffers after the launch, by name. Raises Undefined if there is no one right answer."""
    names = case.parameters()
    buffers = {name: Buffer(name, case.buffers[name][0]) for name in names if name in case.buffers}
    arguments = [Pointer(buffers[n]) if n in buffers else literal(case.scalars[n], "int32") for n in names]
    try:
        code = compiled(case.source())
        grid = (*case.grid, 1, 1)[:3]
        for program, place in enumerate(np.ndindex(grid)):
            tl = Language(place, grid)
            scope = {"tl": tl, "range": tl.range, "jit": lambda function: function} | names_in_scope
            exec(code, scope)
            for buffer in buffers.values():
                buffer.program = program
            with np.errstate(all="ignore"):
                scope["kernel"](*arguments)
    except (ArithmeticError, AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise Undefined(repr(error)) from error
    for buffer in buffers.values():
        buffer.check_races()
        buffer.data = buffer.data[: buffer.size]
    return buffers
