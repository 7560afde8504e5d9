"""Products in any arrangement: in a row, in nested loops and branches, with factors that are shared, carried from trip
to trip or made from other products. The accesses are plain, so that most of them become copies into rings."""

import collections

from .expressions import Value, on_axis
from .statements import SUM_BOUND, Statements
from .tiles import DATA_BOUND

PITCH = 128  # of every matrix's rows
SLOT = PITCH * PITCH
RELAXED = ", sem='relaxed'"


class Networks(Statements):
    def __init__(self, random):
        super().__init__(random)
        self.dtype = self.weighted({"float16": 8, "bfloat16": 1, "float32": 1})
        self.sides = [self.pick(64, 64, 64, 64, 128, 32), self.pick(32, 64, 64)]
        self.in_place, self.largest, self.grid = False, 4096, self.pick(1, 1, 2, 4)
        self.taste = collections.defaultdict(lambda: self.pick(0.1, 1, 1, 5))  # for each kind of step
        self.is_simple = self.chance(0.5)  # then nothing rules out a producer

    def of_kind(self, is_sum, shape=None):
        return [x for x in self.variables if (x.bound == SUM_BOUND) == is_sum and shape in (None, x.shape)]

    def place(self, buffer, shape, slot):
        rows, columns = (on_axis(f"tl.arange(0, {size})", axis, 2) for axis, size in enumerate(shape))
        return f"{buffer} + ({slot}) * {SLOT} + {rows} * {PITCH} + {columns}"

    def loaded(self, shape):
        if self.chance(0.15):
            return self.stored_flipped(shape)
        slot = " + ".join([self.pick("0", "1", "2", "pid", "pid % 2"), *self.counters[-self.pick(1, 2) :]])
        if self.chance(0.05):
            slot = f"tl.load({self.input('int32')} + {slot}) + {DATA_BOUND}"
        mask = f", tl.arange(0, {shape[0]})[:, None] < {self.number(shape[0] - 5)}, other={self.pick(0.0, 0.0, 1.0)}"
        mask *= self.chance(0.1)
        text = f"tl.load({self.place(self.input(self.dtype), shape, slot)}{mask})"
        return Value(f"(-{text})" if self.chance(0.08) else text, self.dtype, shape, DATA_BOUND)

    def stored_flipped(self, shape):
        flipped = self.loaded(shape[::-1])
        return Value(f"tl.trans({flipped.text})", self.dtype, shape, DATA_BOUND)

    def some_factor(self, shape):
        flip = self.chance(0.15)
        known = self.of_kind(self.chance(0.4), shape[:: 1 - 2 * flip])
        if not known or self.chance(0.5):
            return self.loaded(shape)
        x = self.pick(*known)
        text = f"tl.minimum(tl.maximum({x.text}, -3.0), 3.0).to(tl.{self.dtype})" if x.bound == SUM_BOUND else x.text
        return Value(f"tl.trans({text})" if flip else text, self.dtype, shape, DATA_BOUND)

    def new_sum(self):
        shape = (self.sides[0], self.pick(*self.sides))
        return self.define(Value(f"tl.zeros({shape}, tl.float32)", "float32", shape, SUM_BOUND))

    def multiply(self):
        total, depth = self.pick(*self.of_kind(True)), self.pick(*self.sides)
        a, b = self.some_factor((total.shape[0], depth)), self.some_factor((depth, total.shape[1]))
        product = self.product(a, b, self.pick(*[total] * 6, None, None, self.pick(*self.of_kind(True, total.shape))))
        if self.chance(0.15) and len(self.of_kind(True)) < 4:
            return self.define(product.but(product.text, bound=SUM_BOUND))
        return self.emit(f"{total.text} = {product.text}")

    def several_products(self):
        for _ in range(self.pick(2, 3, 4)):
            self.multiply()

    def hold(self):
        self.define(self.loaded((self.pick(*self.sides), self.pick(*self.sides))))

    def refill(self):
        for x in self.of_kind(False)[-self.pick(1, 2) :]:
            self.emit(f"{x.text} = {self.some_factor(x.shape).text}")

    def swap(self):
        x = self.pick(*self.variables)
        y = self.pick(*self.of_kind(x.bound == SUM_BOUND, x.shape))
        self.emit(f"{x.text}, {y.text} = {y.text}, {x.text}")

    def adjust(self):
        total = self.pick(*self.of_kind(True))
        other = self.pick(self.pick(*self.of_kind(True, total.shape)), self.some_factor(total.shape))
        term = self.pick(
            "{}",
            "{}",
            "tl.cumsum(tl.minimum(tl.maximum({}, -1.0), 1.0), 1)",
            "tl.sum({}, 0)[None, :]",
            "tl.max({}, 1)[:, None]",
            "tl.min({}, 0)[None, :]",
            "tl.exp2(({} > 0.0).to(tl.float32))",
        )
        self.emit(f"{total.text} -= {term.format(f'{other.text}.to(tl.float32)')}")

    def warps(self):
        return self.pick(*[4] * 10, *[8] * 6, 2, 16)

    def write(self, x=None):
        x, slot = x or self.pick(*self.variables), " + ".join(["pid * 8", *self.counters[-self.pick(1, 1, 2) :]])
        if x.bound == SUM_BOUND and self.chance(0.15):
            place = self.place(self.buffer("z", "float32"), x.shape, "0")
            return self.emit(f"tl.atomic_add({place}, {x.text}{RELAXED})")
        place = self.place(self.buffer("y", x.dtype), x.shape, slot)
        self.emit(f"tl.store({place}, {x.text})")
        return self.chance(0.1) and not self.is_simple and self.define(x.but(f"tl.load({place})"))

    def count(self):
        """Small accesses, which one thread makes for all."""
        place, number = f"{self.buffer('y', 'int32')} + pid", self.pick("pid", *self.counters)
        kinds = [f"tl.store({place}, tl.load({place}) + {number})"]
        kinds += [f"tl.atomic_add({self.buffer('z', 'int32')}, {number}{self.pick('', RELAXED)})"]
        self.emit(self.pick(*kinds, *["tl.debug_barrier()"] * (not self.is_simple)))

    def test(self):
        number = self.pick(*self.counters * 2, "pid", self.argument(self.pick(0, 1)))
        if self.chance(0.15):
            number = f"tl.load({self.input('int32')} + {number})"
        elif not self.is_simple and self.chance(0.1):
            number = f"tl.max({self.pick(*self.of_kind(True)).text}, None).to(tl.int32)"
        return f"{number} % 2 == {self.pick(0, 1)}"

    def branch(self):
        for header in [f"if {self.test()}:", "else:"][: self.pick(1, 1, 2)]:
            with self.nested(header):
                self.steps(self.pick(1, 1, 2))

    def leave(self):
        with self.nested(f"if {self.test()}:"):
            self.emit(self.pick("break", "continue", "continue") if self.loops else "return")

    def repeat(self):
        index, trips = self.name("i"), self.argument(self.pick(0, 1, 2, 3, 3, 4, 5))
        trips += self.pick("", "", "", "", " + pid % 2", *[f" - {counter}" for counter in self.counters])
        options = self.weighted({"": 6, f", num_stages={self.pick(1, 1, 2, 4)}": 3, ", loop_unroll_factor=2": 0.5})
        by_hand = self.chance(0.06)
        if by_hand:
            self.emit(f"{index} = {self.argument(-1)}")
        with self.nested(f"while {index} + 1 < {trips}:" if by_hand else f"for {index} in tl.range({trips}{options}):"):
            if by_hand:
                self.emit(f"{index} += 1")
            self.counters.append(index)
            self.loops += 1
            self.steps(self.pick(1, 1, 2, 2, 3, 4))
            self.loops -= 1

    def steps(self, count):
        for _ in range(count):
            kinds = {self.multiply: 8, self.several_products: 1.5, self.adjust: 3, self.hold: 1.5, self.write: 1}
            kinds |= {self.refill: bool(self.of_kind(False)), self.swap: 1, self.leave: 0.4, self.count: 0.4}
            room = max(2 - self.indent, 0) * (len(self.lines) < 18)
            kinds |= {self.repeat: 2 * room**2, self.branch: 1.2 * bool(room)}
            self.weighted({kind: weight * self.taste[kind] for kind, weight in kinds.items()})()

    def kernel(self):
        for _ in range(self.pick(1, 2, 2, 3)):
            self.new_sum()
        self.steps(self.pick(0, 0, 1, 2))
        self.repeat()
        self.steps(self.pick(0, 1, 1, 2, 3))
        for total in self.of_kind(True):
            self.write(total)
        return "\n".join(self.lines)
