"""Kernels whose arguments are views of one array: states that feed later steps, and updates in place. Tiles of one
shape meet at the same positions, which needs no barrier; any other meeting gets one."""

import contextlib
import math

from .expressions import Value
from .statements import Statements
from .tiles import DATA_BOUND, DTYPES

SLOTS = 24  # tiles that one program may touch
LARGE = 2**17  # elements, more than one block's registers hold


class Views(Statements):
    def __init__(self, random):
        super().__init__(random)
        self.in_place, self.with_dots = False, False
        self.dtype = self.pick("int32", "int32", "float32", "float16", "int8", "int64")
        long_row = (self.pick(1024, 4096, 8192, 16384) // DTYPES[self.dtype].itemsize,)
        self.shape = self.pick(self.any_shape(), self.any_shape(), long_row, (self.pick(16, 64), self.pick(16, 64)))
        self.likes_strips = self.chance(0.15)
        if self.likes_strips:
            self.shape = (self.pick(64, 256),)
        self.largest, self.grid = math.prod(self.shape), self.pick(1, 1, 2)
        strides = self.strides(self.shape)
        self.span = max([n * stride for n, stride in zip(self.shape, strides)], default=1) + self.pick(0, 0, 1, 16)
        self.indices = [self.positions(self.shape, axis) for axis in range(len(self.shape))]
        self.steps = [self.number(stride) for stride in strides]
        whole = self.buffer("y", self.dtype)
        self.views = {f"h{i}": (whole, self.pick(0, 0, 1, 2) * self.span) for i in range(self.pick(2, 2, 3))}

    def dot(self, dtype, shape, depth):
        return None  # loads near a dot may start early

    def place(self, backwards=False):
        counter = self.counters[-1]
        slot = self.pick("0", "1", counter, counter, f"({counter} + 1)", f"{counter} % 2")
        indices = [f"({n - 1} - {at})" if backwards else at for n, at in zip(self.shape, self.indices)]
        places = "".join(f" + {at} * {step}" for at, step in zip(indices, self.steps))
        return f"{self.pick(*self.views)} + (pid * {SLOTS} + {slot}) * {self.number(self.span)}{places}"

    def live(self):
        return f", {self.indices[-1]} < {self.limit(self.shape[-1])}" if self.shape and self.chance(0.3) else ""

    @contextlib.contextmanager
    def apart(self, needed):
        if needed:
            self.barrier()
        yield
        if needed:
            self.barrier()

    def read(self):
        backwards, mask = self.chance(0.1), self.live()
        with self.apart(backwards):
            text = f"tl.load({self.place(backwards)}{mask}{mask and self.other(self.dtype)})"
            if self.likes_strips and self.chance(0.3):
                text = f"tl.gather({text}, {self.shape[0] - 1} - tl.arange(0, {self.shape[0]}), 0)"
            return self.define(Value(text, self.dtype, self.shape, 4 * DATA_BOUND))

    def row_sums(self):
        """Of a larger tile, so that some accesses follow its strips and others stay whole."""
        place = f"{self.input('int32')} + tl.arange(0, {self.shape[0]})[:, None] * 16 + tl.arange(0, 16)[None, :]"
        return Value(f"(tl.sum(tl.load({place}), 1) & 3)", "int32", self.shape, 3)

    def write(self):
        x = self.pick(*[x for x in self.variables if x.shape == self.shape][-3:] or [self.read()])
        step = self.within(self.expression(self.dtype, self.part_of(self.shape), self.pick(0, 0, 1, 2)), DATA_BOUND)
        step = self.row_sums() if self.likes_strips and self.chance(0.3) else step
        text = f"({self.cast(self.within(x, 16), 'int32').text} + {step.text}.to(tl.int32) + 1) % 17"
        with self.apart(backwards := self.chance(0.1)):
            self.emit(f"tl.store({self.place(backwards)}, {text}{self.live()})")

    def steps_of_a_loop(self):
        index = self.name("i")
        total = self.accumulator("int32", self.shape)
        with self.nested(f"for {index} in range({self.number(self.pick(1, 2, 3, 5, 9, 17))}):"):
            self.counters.append(index)
            self.accesses()
            self.emit(f"{total.text} += {self.expression('int32', self.shape, self.pick(0, 0, 1)).text}")

    def accesses(self):
        self.read()
        for _ in range(self.pick(1, 1, 2, 3)):
            with self.nested(f"if {self.condition()}:") if self.chance(0.1) else contextlib.nullcontext():
                self.weighted({self.write: 5, self.read: 2, self.assignment: 1})()

    def add_to_a_large_tile(self):
        """The program then has several blocks or strips, which all need what was read."""
        whole = [self.cast(x, "int32") for x in self.variables]
        number = " + ".join(f"tl.sum({x.text}, None)" if x.shape else x.text for x in whole)
        place = f"{self.buffer('y', 'int32')} + pid * {LARGE} + tl.arange(0, {LARGE})"
        self.emit(f"tl.store({place}, tl.load({place}) + ({number}))")
        self.largest = LARGE

    def kernel(self):
        for _ in range(self.pick(1, 1, 2)):
            self.weighted({self.steps_of_a_loop: 2, self.accesses: 1})()
        if self.largest <= 512 and self.chance(0.12):
            self.add_to_a_large_tile()
        for variable in list(self.variables):
            self.store(variable)
        return "\n".join(self.lines)
