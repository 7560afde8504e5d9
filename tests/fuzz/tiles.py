"""Tiles, pointers and memory in NumPy, with the language's rules and nothing of the compiler."""

import functools
import operator
import zlib

import ml_dtypes
import numpy as np

INTS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*INTS, "float16", "bfloat16", "float32", "float64")
DTYPES = {name: np.dtype(name) for name in (*INTS, "float16", "float32", "float64")} | {
    "int1": np.dtype(bool),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float8e5": np.dtype(ml_dtypes.float8_e5m2),
    "float8e4nv": np.dtype(ml_dtypes.float8_e4m3fn),
}
# Floats hold only integers, and up to these sizes they hold them all; so no order of summing changes a result.
EXACT = {"float8e5": 8, "float8e4nv": 16, "bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**50}
GREATEST = {name: min(2**24, float(ml_dtypes.finfo(DTYPES[name]).max)) for name in EXACT}
DATA_BOUND = 4
MAX_BUFFER = 2**22


class Undefined(Exception):
    """The kernel has no single right result, or steps outside the part of the language that is modelled here."""


def need(condition, reason):
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise Undefined(reason)


def exactly(values, dtype, sizes=None):
    """A tile from float64 or integer values; `sizes` bounds the partial sums that led to them."""
    if dtype in EXACT:
        sizes = np.abs(values if sizes is None else sizes)
        need(sizes.max() <= EXACT[dtype] or (sizes <= EXACT[dtype]) | (sizes == np.inf), "inexact")
    return Tile(np.asarray(values).astype(DTYPES[dtype], copy=False), dtype)


def literal(value, dtype):
    return value if isinstance(value, Tile) else constant(value, dtype)


@functools.lru_cache(maxsize=4096, typed=True)
def constant(value, dtype):
    need(dtype != "int1" and (dtype in EXACT or isinstance(value, int)), "a literal of another kind")
    if dtype in INTS:
        need(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max, "a literal out of range")
    return exactly(value, dtype)


def promoted(*dtypes):
    need(set(dtypes) <= set(NUMBERS), "mixed types")
    if floats := [dtype for dtype in dtypes if dtype in EXACT]:
        return "float32" if floats == ["bfloat16"] else max(floats, key=EXACT.get)
    return max(dtypes, key=lambda dtype: (DTYPES[dtype].itemsize, dtype.startswith("u")))


def unify(x, y):
    x, y = (x, literal(y, x.dtype)) if isinstance(x, Tile) else (literal(x, y.dtype), y)
    if x.dtype == y.dtype:
        return x, y
    dtype = promoted(x.dtype, y.dtype)
    return x.to(dtype), y.to(dtype)


def remainder(x, y):
    need(y.min() > 0 or (y != 0) & ~((x == np.iinfo(x.dtype).min) & (y == -1)), "division overflows")
    return np.fmod(x, y)


def divide(x, y):
    return (x - remainder(x, y)) // y


def shifting(shift):
    def checked(x, y):
        need((y >= 0) & (y < 8 * x.dtype.itemsize), "an overlong shift")
        return shift(x, y)

    return checked


def arithmetic(function, dtypes, result=None):
    def forward(x, y):
        if isinstance(y, Pointer):
            return NotImplemented
        if type(x) is type(y) and x.dtype == y.dtype == "int32" in dtypes:  # most of the time goes here
            return Tile(function(x.data, y.data), result or "int32")
        x, y = unify(x, y)
        need(x.dtype in dtypes, "a type that is not modelled")
        return exactly(function(x.wide(), y.wide()), result or x.dtype)

    return forward, lambda y, x: forward(x, y)


class Tile:
    def __init__(self, data, dtype):
        self.data, self.dtype = np.asarray(data), dtype

    __add__, __radd__ = arithmetic(np.add, NUMBERS)
    __sub__, __rsub__ = arithmetic(np.subtract, NUMBERS)
    __mul__, __rmul__ = arithmetic(np.multiply, NUMBERS)
    __truediv__ = arithmetic(np.divide, ("float32",))[0]
    __floordiv__, __rfloordiv__ = arithmetic(divide, INTS)
    __mod__, __rmod__ = arithmetic(remainder, INTS)
    __lshift__, __rlshift__ = arithmetic(shifting(np.left_shift), INTS)
    __rshift__, __rrshift__ = arithmetic(shifting(np.right_shift), INTS)
    __and__, __rand__ = arithmetic(operator.and_, (*INTS, "int1"))
    __or__, __ror__ = arithmetic(operator.or_, (*INTS, "int1"))
    __xor__, __rxor__ = arithmetic(operator.xor, (*INTS, "int1"))
    __lt__, __gt__ = arithmetic(operator.lt, NUMBERS, "int1")
    __le__, __ge__ = arithmetic(operator.le, NUMBERS, "int1")
    __eq__ = arithmetic(operator.eq, NUMBERS, "int1")[0]
    __ne__ = arithmetic(operator.ne, NUMBERS, "int1")[0]
    __hash__ = None

    def wide(self):
        return self.data.astype(np.float64) if self.dtype in EXACT else self.data

    def like(self, data):
        return Tile(data, self.dtype)

    def __neg__(self):
        return 0 - self

    def __pow__(self, exponent):
        return functools.reduce(operator.mul, [self] * exponent)

    def __divmod__(self, other):
        return self // other, self % other

    def __invert__(self):
        return self.like(~self.data)

    def __bool__(self):
        need(self.dtype == "int1" and not self.data.shape, "a condition that is no scalar truth value")
        return bool(self.data)

    def __index__(self):
        need(self.dtype in ("int32", "int64") and not self.data.shape, "a bound that is no scalar integer")
        return int(self.data)

    def __getitem__(self, axes):
        return self.like(self.data[axes])

    def __setitem__(self, axes, value):
        need(value.dtype == self.dtype, "mixed types")
        self.data = self.data.copy()
        self.data[axes] = value.data

    def to(self, dtype, bitcast=False):
        if bitcast:
            return Tile(self.data.copy().view(DTYPES[dtype]), dtype)
        if dtype == self.dtype and dtype not in EXACT:
            return self.like(self.data)
        values = self.wide()
        if dtype == "int1":
            return Tile(values != 0, dtype)
        if dtype in EXACT:
            need(np.abs(values, dtype=np.float64).max() <= GREATEST[dtype], "overflow")
            values = values.astype(np.float32)
        elif self.dtype in EXACT:
            need((values >= np.iinfo(dtype).min) & (values <= np.iinfo(dtype).max), "out of an integer's range")
        return Tile(values.astype(DTYPES[dtype]), dtype)


@functools.lru_cache(maxsize=128)
def noise(name, size):
    """For each element of the buffer of that name, which of the possible values it starts with."""
    mixed = (np.arange(size, dtype=np.uint32) + np.uint32(zlib.crc32(name.encode()))) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 13
    return (mixed % np.uint32(2 * DATA_BOUND + 1)).astype(np.uint8)


class Buffer:
    """An array that grows to the last element that the kernel touches, so that any access beyond is a fault."""

    def __init__(self, name, dtype):
        self.name, self.dtype = name, dtype
        self.data, self.size = self.initial(1), 1
        self.program = 0
        self.touches = []  # (program, places, whether written)
        self.marks = {}  # by (view, whether written), for each place: the tile position that met it since the barrier

    def initial(self, size, first=0):
        values = np.arange(-DATA_BOUND, DATA_BOUND + 1)
        values = (np.abs(values) if self.dtype.startswith("uint") else values).astype(DTYPES[self.dtype])
        return values.take(noise(self.name, 1 << max(size.bit_length(), 18))[first:size])

    def reach(self, places):
        size = int(places.view(np.uint64).max(initial=0)) + 1
        need(size <= MAX_BUFFER, "out of bounds")
        self.size = max(self.size, size)
        if size > self.data.size:
            self.data = np.concatenate([self.data, self.initial(size + size // 4, self.data.size)])

    def touch(self, places, written):
        self.reach(places)
        self.touches.append((self.program, places, written))

    def meet(self, view, places, positions, written):
        """Between barriers, two views may meet on a place, one writing, only from one position in tiles of one size."""
        for (other, wrote), marks in self.marks.items():
            if other != view and (written or wrote):
                known = places < marks.size
                met = marks[places[known]]
                need((met == 0) | (met == positions[known]), "views meet without a barrier")
        marks = self.marks.get((view, written), np.zeros(0, np.int64))
        marks = self.marks[view, written] = np.pad(marks, (0, self.data.size - marks.size))
        marks[places] = np.where((marks[places] == 0) | (marks[places] == positions), positions, -1)

    def poison(self):
        """The contents before the launch. They get NaN, here too, wherever the kernel has no business."""
        before = self.initial(self.size)
        if self.dtype in EXACT and not self.name.startswith("z"):
            untouched = np.ones(self.size, bool)
            for _, places, _ in self.touches:
                untouched[places] = False
            before[untouched] = self.data[untouched] = np.nan
        return before

    def check_races(self):
        if not any(written for _, _, written in self.touches):
            return
        writer = np.full(self.size, -1)
        for program, places, written in self.touches:
            if written:
                writer[places] = program
        for program, places, _ in self.touches:
            need((writer[places] == program) | (writer[places] < 0), "programs race")


class Pointer:
    def __init__(self, buffer, places=0, view=None):
        self.buffer, self.places, self.view = buffer, np.asarray(places, np.int64), view

    @property
    def data(self):
        return self.places

    def like(self, places):
        return Pointer(self.buffer, places, self.view)

    def touch(self, places, mask, written):
        """Gives the places where the mask holds."""
        chosen = places.ravel() if mask is True else places[mask]
        self.buffer.touch(chosen, written)
        if self.view:
            positions = np.arange(places.size).reshape(places.shape) + places.size * MAX_BUFFER
            self.buffer.meet(self.view, chosen, positions[mask].ravel(), written)
        return chosen

    def __add__(self, offset):
        offset = literal(offset, "int32")
        need(offset.dtype in INTS, "an offset that is no integer")
        return self.like(self.places + offset.data.astype(np.int64))

    __radd__ = __add__

    def __sub__(self, offset):
        return self + -offset

    def __getitem__(self, axes):
        return self.like(self.places[axes])

    def to(self, dtype):
        """To an integer and back."""
        return self

    def load(self, mask, other):
        if mask is True:
            self.touch(self.places, mask, written=False)
            return Tile(self.buffer.data.take(self.places), self.buffer.dtype)
        places, mask = np.broadcast_arrays(self.places, mask)
        chosen = self.touch(places, mask, written=False)
        loaded = np.empty(places.shape, self.buffer.data.dtype)
        loaded[...] = literal(other, self.buffer.dtype).to(self.buffer.dtype).data
        loaded[mask] = self.buffer.data.take(chosen)
        return Tile(loaded, self.buffer.dtype)

    def select(self, value, mask):
        """The places and values that a write with this mask has."""
        mask = np.broadcast_to(mask, self.places.shape)
        self.buffer.reach(chosen := self.places[mask])
        return chosen, np.broadcast_to(value.to(self.buffer.dtype).data, mask.shape)[mask]

    def store(self, value, mask):
        places, values = self.select(value, mask)
        self.touch(self.places, np.broadcast_to(mask, self.places.shape), written=True)
        self.buffer.data[places] = values
        need(self.buffer.data[places] == values, "two values for one place")


class Window:
    """A block pointer or a tensor descriptor."""

    def __init__(self, base, shape, strides, block, offsets=None):
        self.base, self.block, self.offsets = base, block, offsets
        self.shape, self.strides = [int(n) for n in shape], [int(n) for n in strides]

    def at(self, offsets, checked):
        positions = [
            axis + (start.data if isinstance(start, Tile) else start)
            for axis, start in zip(np.indices(self.block, sparse=True), offsets, strict=True)
        ]
        inside = [(at >= 0) & (at < size) for at, size in zip(positions, self.shape, strict=True)]
        mask = np.ones(self.block, bool)
        for axis in checked:
            mask &= inside[axis]
        need(~mask | functools.reduce(operator.and_, inside), "outside the tensor")
        places = sum(at * stride for at, stride in zip(positions, self.strides, strict=True))
        return self.base.like(self.base.places + places), mask

    def load(self, offsets):
        pointer, mask = self.at(offsets, range(len(self.block)))
        return pointer.load(mask, 0)

    def store(self, offsets, value):
        pointer, mask = self.at(offsets, range(len(self.block)))
        pointer.store(value, mask)

    def rows(self, rows, column):
        tall = Window(self.base, self.shape, self.strides, (rows.data.size, self.block[1]))
        return tall.at((rows.data[:, None] - np.arange(rows.data.size)[:, None], column), (0, 1))

    def gather(self, rows, column):
        pointer, mask = self.rows(rows, column)
        return pointer.load(mask, 0)

    def scatter(self, value, rows, column):
        pointer, mask = self.rows(rows, column)
        pointer.store(value, mask)
