"""Random expressions of a wanted type and shape. Each float carries a bound, which keeps its arithmetic exact."""

import dataclasses
import math

from .tiles import DATA_BOUND, EXACT, INTS

COMMON = ("int32",) * 6 + ("float32",) * 6 + ("float16",) * 3 + ("bfloat16", "int64", "int8", "int1")
ALL = (*COMMON, *COMMON, *INTS, "float64")
MAX_ELEMENTS = 8192
MIDDLE = 8192  # of a buffer, for offsets that may be negative
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclasses.dataclass
class Value:
    text: str
    dtype: str
    shape: tuple
    bound: float = math.inf

    def but(self, text, **changes):
        return dataclasses.replace(self, text=text, **changes)


def is_pow2(n):
    return not n & (n - 1)


def on_axis(text, axis, rank):
    return text if rank == 1 else f"{text}[{', '.join(':' if other == axis else 'None' for other in range(rank))}]"


def inserted(shape, axis, size):
    return (*shape[:axis], size, *shape[axis:])


class Expressions:
    def __init__(self, random, sizes):
        self.random, self.sizes = random, sizes
        self.scalars, self.buffers, self.views = {}, {}, {}
        self.debug = False  # whether it has assertions
        self.variables = []  # in scope
        self.largest = 1  # of the tiles, in elements
        self.in_place = False  # whether the kernel may write its inputs
        self.counters = ["pid"]  # small scalars that are not negative

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def weighted(self, table):
        return self.random.choices(list(table), list(table.values()))[0]

    def argument(self, value):
        name = f"n{len(self.scalars)}"
        self.scalars[name] = value
        return name

    def number(self, value):
        """As a constant or as an argument."""
        return self.argument(value) if self.chance(0.6) else f"({value})"

    def buffer(self, kind, dtype, aligned=False):
        name = f"{kind}{len(self.buffers)}"
        self.buffers[name] = (dtype, 0 if aligned or self.chance(0.85) else self.pick(1, 2, 4))
        return name

    def input(self, dtype):
        known = [name for name, (kind, _) in self.buffers.items() if kind == dtype and name.startswith("x")]
        return self.pick(*known) if known and self.chance(0.8) else self.buffer("x", dtype)

    def any_dtype(self):
        return self.pick(*ALL)

    def any_shape(self):
        while True:
            shape = tuple(self.pick(*self.sizes) for _ in range(self.pick(0, 1, 1, 1, 2, 2, 2, 2, 3)))
            if math.prod(shape) <= MAX_ELEMENTS:
                return shape

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.55):
            return shape
        return () if self.chance(0.4) else tuple(self.pick(1, size) for size in shape)

    # ---- Conversions ----

    def within(self, x, bound):
        if x.bound <= bound:
            return x
        modulus = int(min(bound, self.pick(2, 4, 7))) + 1
        whole = x.text if x.dtype in INTS else f"{x.text}.to(tl.int32)"
        return x.but(f"({whole} % {modulus})" + ("" if x.dtype in INTS else f".to(tl.{x.dtype})"), bound=modulus - 1)

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        if dtype == "int1":
            return Value(f"({x.text} {self.pick(*COMPARISONS)} {self.pick(0, 1, 2)})", dtype, x.shape, 1)
        if x.dtype == "int1":
            return Value(f"{x.text}.to(tl.{dtype})", dtype, x.shape, 1)
        if dtype in EXACT:
            x = self.within(x, min(EXACT[dtype], 2**22))
        elif x.dtype in EXACT and dtype not in ("int32", "int64"):
            x = self.cast(x, "int32")
        keeps = dtype in EXACT or (x.bound < 128 and not dtype.startswith("u"))
        return Value(f"{x.text}.to(tl.{dtype})", dtype, x.shape, x.bound if keeps else math.inf)

    def adapt(self, x, shape):
        """Something of that shape which is made from x, or None."""
        if x.shape == shape:
            return x
        if x.shape == shape[::-1] and len(shape) == 2:
            return x.but(f"tl.trans({x.text})", shape=shape)
        if len(x.shape) == 1 and len(shape) > 1 and x.shape[0] in shape:
            axis = self.pick(*[axis for axis, size in enumerate(shape) if size == x.shape[0]])
            return x.but(f"tl.broadcast_to({on_axis(x.text, axis, len(shape))}, {shape})", shape=shape)
        for axis in range(len(x.shape)):
            if x.shape[:axis] + x.shape[axis + 1 :] == shape:
                return self.reduce_along(x, axis)
        if x.shape and shape and math.prod(x.shape) == math.prod(shape):
            return x.but(f"tl.reshape({x.text}, {shape})", shape=shape)
        return None

    # ---- Leaves ----

    def positions(self, shape, axis, start=None):
        text = f"tl.arange(0, {shape[axis]})"
        return on_axis(text if start is None else f"({start} + {text})", axis, len(shape))

    def start(self, size):
        counter = self.pick(*self.counters)
        return self.pick(None, None, f"{counter} * {size}", counter, self.number(self.pick(0, 1, 3, 4, 16)))

    def index(self, shape, axis):
        """Positions along one axis, bent in one of the ways that mislead an analysis. Small, but maybe negative."""
        size = shape[axis]
        at = self.positions(shape, axis, self.start(size))
        if self.chance(0.55):
            return at
        shifted = f"({at} - {self.number(self.pick(1, 2, 4, size // 2, size))})"
        modulus = self.number(self.pick(3, 4, 8, 16, size, size + 1, 2 * size, 3 * size))
        edge = 2**31 - self.pick(1, 4, 16, max(size // 2, 1))
        return self.pick(
            shifted,
            f"({self.pick(at, shifted)} % {modulus})",
            f"({self.pick(at, shifted)} // {self.pick(2, 3, 4, 8)})",
            f"({self.pick(at, shifted)} >> {self.pick(1, 2)})",
            f"({size} - {at})",
            f"({at} * {self.pick(2, 3, -1)})",
            f"({at} {self.pick('^', '|', '&')} {self.pick(1, 2, 5, 12, -4)})",
            f"(({at} + {self.number(edge)}) % {modulus})",
            f"tl.{self.pick('minimum', 'maximum')}({at}, {self.argument(self.pick(2, size // 2, size))})",
            f"({at} // {self.pick(2, 4, 16)} * {self.pick(4, 16, 32)} + {at} % {self.pick(2, 4, 16)})",
            f"({self.pick(at, shifted)} // {self.argument(self.pick(1, 2, 16, size, -2))})",
            f"({at} << {self.pick(1, 2)})",
            f"tl.where({at} < {self.limit(size)}, {at}, {self.pick(shifted, f'{at} * 0')})",
            f"({at}.to(tl.uint32) {self.pick('%', '//')} {self.pick(4, 6, 16)}).to(tl.int32)",
            f"(({at} + {self.argument(edge)}).to(tl.int64) {self.pick('% 64', '>> 26')}).to(tl.int32)",
            f"{at}.to(tl.{self.pick('int8', 'uint8', 'int16')}).to(tl.int32)",
        )

    def strides(self, extents):
        """Of a dense array in some order, with rows that may be padded."""
        order = list(range(len(extents)))[::-1]
        if self.chance(0.3):
            self.random.shuffle(order)
        strides, stride = [0] * len(extents), self.pick(1, 1, 1, 1, 1, 1, 1, 2)
        for axis in order:
            strides[axis] = stride
            unit = self.pick(16, 16, 16, 16, 8, 2, 1)
            stride = -(-stride * max(extents[axis], 1) // unit) * unit + self.pick(0, 0, 0, unit)
        return strides

    def limit(self, size):
        return self.number(self.pick(size, size, size - 1, size // 2, size + 3, 2 * size, size * 3 // 4, 1, 0))

    def mask(self, shape, indices, depth):
        terms = [
            f"({at} {self.pick('<', '<', '<', '<', '<=', '>', '>=', '!=')} {self.limit(size)})"
            for at, size in zip(indices, shape, strict=True)
            if self.chance(0.6)
        ]
        if self.chance(0.15):
            terms.append(self.expression("int1", self.part_of(shape), depth - 1).text)
        return self.pick(" & ", " & ", " & ", " | ").join(terms)

    def other(self, dtype):
        return self.pick("", ", other=0", ", other=0", f", other={self.pick(1, 2, 3)}")

    def load(self, dtype, shape, depth):
        indices = [self.index(shape, axis) for axis in range(len(shape))]
        strides = self.strides(shape)
        terms = [f"{at} * {self.number(stride)}" for at, stride in zip(indices, strides, strict=True)]
        if not shape or self.chance(0.15):
            scattered = self.expression("int32", self.part_of(shape), depth - 1).text
            terms.append(f"{scattered} % {self.pick(7, 64, 100)} * {self.pick(1, 1, 8)}")
        if self.chance(0.15):
            terms[0] = f"({terms[0]}).to(tl.int64)"
        offset = self.pick(" + ".join(terms), f"({' + '.join(terms)})")
        middle = MIDDLE + 16 * sum(size * stride for size, stride in zip(shape, strides, strict=True)) // 2 // 16 * 16
        middle = MIDDLE if self.in_place else middle
        mask = self.mask(shape, indices, depth)
        rest = f", {mask}{self.other(dtype)}" if mask else ""
        if mask and self.chance(0.06):
            rest = f", {mask}, {self.within(self.expression(dtype, (), depth - 1), DATA_BOUND).text}"
        if self.chance(0.05):
            rest += self.pick(", volatile=True", ", cache_modifier='.cg'", ", eviction_policy='evict_first'")
        place = f"{self.input(dtype)} + {middle} + {offset}"
        if shape and self.chance(0.04):
            condition = self.expression("int1", self.part_of(shape), depth - 1).text
            place = f"tl.where({condition}, {place}, {place} + {self.number(self.pick(1, 16))})"
        return Value(f"tl.load({place}{rest})", dtype, shape, DATA_BOUND)

    def index_value(self, shape):
        if not shape:
            number = self.pick(0, 1, 2, 3, -1, -7, 16, 48, 2**31 - 1, -(2**31))
            return Value(self.pick(*self.counters, self.argument(number)), "int32", ())
        return Value(f"({' + '.join(self.index(shape, axis) for axis in range(len(shape)))})", "int32", shape)

    def leaf(self, dtype, shape, depth):
        if self.chance(0.65):
            for x in self.random.sample(self.variables[-8:], len(self.variables[-8:])):
                if adapted := self.adapt(x, shape):
                    return self.cast(adapted, dtype)
        if self.chance(0.06) and dtype != "int1":
            number = self.pick(0, 1, 2)
            return Value(f"tl.full({shape}, {number}, tl.{dtype})", dtype, shape, number)
        if self.chance(0.35) or depth < -1:
            return self.cast(self.index_value(shape), dtype)
        return self.cast(self.load("int8" if dtype == "int1" else dtype, shape, depth), dtype)

    # ---- Element-wise ----

    def operands(self, dtype, shape, depth):
        pair = [self.expression(dtype, shape, depth), self.expression(dtype, self.part_of(shape), depth)]
        self.random.shuffle(pair)
        return pair

    def float_arithmetic(self, dtype, shape, depth):
        x, y = self.operands(dtype, shape, depth)
        if self.chance(0.2):
            x, number = x if x.shape == shape else y, self.pick(0, 1, 2, -1, 3)
            y = Value(f"({number}.0)", dtype, (), abs(number))
        limit, sign = min(EXACT[dtype], 2**22), self.pick("+", "-", "*")
        if sign == "*":
            x = self.within(x, limit // 8)
            y = self.within(y, limit // max(x.bound, 1))
            return Value(f"({x.text} * {y.text})", dtype, shape, x.bound * y.bound)
        x, y = self.within(x, limit // 2), self.within(y, limit // 2)
        return Value(f"({x.text} {sign} {y.text})", dtype, shape, x.bound + y.bound)

    def int_arithmetic(self, dtype, shape, depth):
        sign = self.pick("+", "+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>")
        x, y = self.operands(dtype, shape, depth)
        right = {"//": f"({y.text} & -2 | 2)", "%": f"({y.text} & 62 | 4)", "<<": f"({y.text} & 7)"}
        right[">>"] = right["<<"]
        if dtype.startswith("u"):
            right["//"] = f"({y.text} | 1)"
        if x.shape == shape and self.chance(0.4):
            numbers = (1, 2, 3, 4, 7) if sign in right else (0, 1, 2, 8, 100, 127 if dtype.startswith("u") else -1)
            return Value(f"({x.text} {sign} {self.pick(*numbers)})", dtype, shape)
        return Value(f"({x.text} {sign} {right.get(sign, y.text)})", dtype, shape)

    def logic(self, dtype, shape, depth):
        if self.chance(0.6):
            x, y = self.operands(self.pick(*[kind for kind in ALL if kind != "int1"]), shape, depth)
            return Value(f"({x.text} {self.pick(*COMPARISONS)} {y.text})", dtype, shape, 1)
        x, y = self.operands(dtype, shape, depth)
        return Value(f"({self.pick('', '~')}{x.text} {self.pick('&', '|', '^')} {y.text})", dtype, shape, 1)

    def choice(self, dtype, shape, depth):
        x, y = self.operands(dtype, shape, depth)
        texts = [f"tl.where({self.expression('int1', self.part_of(shape), depth).text}, {x.text}, {y.text})"] * 2
        if dtype != "int1":
            texts.append(f"tl.{self.pick('maximum', 'minimum')}({x.text}, {y.text}).to(tl.{dtype})")
        if dtype != "int1" and x.shape == y.shape:
            selector = f"{self.pick(*self.counters)} - {self.number(self.pick(-2, 0, 1, 2))}"
            texts.append(f"{self.pick('pick', 'search')}({selector}, {x.text}, {y.text})")
        if dtype != "int1" and x.shape == y.shape and 0 < len(shape) and math.prod(shape) <= 128:
            texts.append(f"tl.map_elementwise(pick, {self.index_value(shape).text} % 5, {x.text}, {y.text})")
        return Value(self.pick(*texts), dtype, shape, max(x.bound, y.bound))

    def conversion(self, dtype, shape, depth):
        x = self.expression(self.any_dtype(), shape, depth)
        if x.dtype != "int1" and self.chance(0.2):
            x = x.but(self.pick(f"tl.abs({x.text})", x.text if x.dtype.startswith("u") else f"(-{x.text})"))
        return self.cast(x, dtype)

    def function(self, dtype, shape, depth):
        """Functions whose results are exact, or are made so."""
        x, y = (self.within(self.expression("float32", shape, depth), 64).text for _ in range(2))
        bits = f"{x}.to(tl.uint32, bitcast=True)"
        text, kind = self.pick(
            (f"tl.fma({x}, {y}, {x})", "float32"),
            (f"tl.clamp({x}, -2.0, 3.0)", "float32"),
            (f"tl.exp2(tl.clamp({x}, 0.0, 5.0))", "float32"),
            (f"tl.floor(tl.sqrt_rn(tl.abs({x})))", "float32"),
            (f"tl.floor(tl.div_rn({x}, tl.abs({y}) + 1.0))", "float32"),
            (f"({bits} & 0x7FFFFFFF)", "uint32"),  # the sign of a zero depends on the order of a sum
            (f"tl.umulhi({bits} | 0x80000000, {y}.to(tl.int32).to(tl.uint32))", "uint32"),
        )
        return self.cast(Value(text, kind, shape, 65 * 64 if kind in EXACT else math.inf), dtype)

    # ---- Across elements; each gives None if the shape does not suit it ----

    def reduce_along(self, x, axis):
        size, shape = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
        kind = self.pick("sum", "sum", "sum", "max", "min", "argmax", "argmin", "xor_sum", "spread")
        if x.dtype == "int1":
            return Value(f"tl.sum({x.text}, {axis}).to(tl.int32)", "int32", shape, size)
        if kind.startswith("arg"):
            return Value(f"tl.{kind}({x.text}, {axis})", "int32", shape, size)
        if kind == "spread" and x.dtype != "bfloat16":
            return x.but(f"tl.reduce(({x.text}, {x.text}), {axis}, spread)[{self.pick(0, 1)}]", shape=shape)
        if kind == "xor_sum" and x.dtype in INTS:
            own = f"tl.reduce(({x.text} | 1,), {axis}, {self.pick('multiply', 'intersect')})[0]"
            return Value(self.pick(f"tl.xor_sum({x.text}, {axis})", own), x.dtype, shape)
        if kind in ("max", "min"):
            return x.but(f"tl.{kind}({x.text}, {axis}).to(tl.{x.dtype})", shape=shape)
        if x.dtype in EXACT:
            x = self.cast(x, "float32") if size > EXACT[x.dtype] // 2 else x
            x = self.within(x, min(EXACT[x.dtype], 2**22) // size)
        return Value(f"tl.sum({x.text}, {axis}).to(tl.{x.dtype})", x.dtype, shape, x.bound * size)

    def reduction(self, dtype, shape, depth):
        axis = self.random.randint(0, len(shape))
        larger = inserted(shape, axis, self.pick(*self.sizes))
        if math.prod(larger) > MAX_ELEMENTS or len(larger) > 4:
            return None
        return self.cast(self.reduce_along(self.expression(dtype, larger, depth), axis), dtype)

    def scan(self, dtype, shape, depth):
        axis, reverse = self.random.randrange(len(shape)), self.pick("", "", ", reverse=True")
        if self.chance(0.3):
            a, b = (self.expression("int32", shape, depth).text for _ in range(2))
            text = f"tl.associative_scan(({a} | 1, {b}), {axis}, chain{reverse})[1]"
            return self.cast(Value(text, "int32", shape), dtype)
        x = self.expression(self.pick("int32", "float32", "int64"), shape, depth)
        x = self.within(x, 2**22 // shape[axis]) if x.dtype in EXACT else x
        return self.cast(x.but(f"tl.cumsum({x.text}, {axis}{reverse})", bound=x.bound * shape[axis]), dtype)

    def view(self, dtype, shape, depth):
        kind = self.pick("permute", "permute", "reshape", "broadcast", "join", "split")
        if kind == "permute" and len(shape) > 1:
            order = tuple(self.random.sample(range(len(shape)), len(shape)))
            x = self.expression(dtype, tuple(shape[order.index(axis)] for axis in range(len(shape))), depth)
            return x.but(f"tl.permute({x.text}, {order})", shape=shape)
        if kind == "broadcast":
            x = self.expression(dtype, self.part_of(shape), depth)
            return x.but(f"tl.broadcast_to({x.text}, {shape})", shape=shape)
        if kind == "split" and len(shape) < 4 and math.prod(shape) <= MAX_ELEMENTS // 2:
            x = self.expression(dtype, (*shape, 2), depth)
            return x.but(f"tl.split({x.text})[{self.pick(0, 1)}]", shape=shape)
        if kind == "join" and shape[-1] % 2 == 0:
            x, y = (self.expression(dtype, (*shape[:-1], shape[-1] // 2), depth) for _ in range(2))
            text = self.pick(f"tl.reshape(tl.join({x.text}, {y.text}), {shape})", f"tl.interleave({x.text}, {y.text})")
            return Value(text, dtype, shape, max(x.bound, y.bound))
        count = math.prod(shape)
        rows = self.pick(*[n for n in (1, 2, 3, 4, 8, 16, 32) if count % n == 0])
        x = self.expression(dtype, self.pick((count,), (rows, count // rows), shape[::-1]), depth)
        return x.but(f"tl.reshape({x.text}, {shape})", shape=shape)

    def rearrangement(self, dtype, shape, depth):
        kind, axis = self.pick("gather", "gather", "flip", "sort", "histogram"), self.random.randrange(len(shape))
        if kind == "gather":
            size = self.pick(shape[axis], *self.sizes)
            source = (*shape[:axis], size, *shape[axis + 1 :])
            if math.prod(source) > MAX_ELEMENTS:
                return None
            x, index = self.expression(dtype, source, depth), self.expression("int32", shape, depth)
            return x.but(f"tl.gather({x.text}, ({index.text} & 1023) % {size}, {axis})", shape=shape)
        if kind == "histogram" and len(shape) == 1:
            x = self.expression("int32", (self.pick(*self.sizes),), depth)
            text = f"tl.histogram(({x.text} & 1023) % {shape[0]}, {shape[0]})"
            return self.cast(Value(text, "int32", shape, x.shape[0]), dtype)
        if dtype == "int1" or math.prod(shape) > 1024:
            return None
        x = self.expression(dtype, shape, depth)
        return x.but(f"tl.flip({x.text}, {axis})" if kind == "flip" else f"tl.sort({x.text}, descending={axis == 0})")

    def selection(self, size, count):
        """A slice that takes `count` of `size` elements."""
        step = self.pick(*[step for step in (1, 1, 1, 2, 3) if step * (count - 1) < size])
        span = step * (count - 1) + 1
        start = self.pick(0, size - span, self.random.randrange(size - span + 1))
        return (
            slice(start + span - 1, start - 1 if start else None, -step)
            if self.chance(0.2)
            else slice(start, start + span, step)
        )

    def parts(self, dtype, shape, depth):
        kind, axis = self.pick("slice", "item", "assign", "cat", "scatter", "topk"), self.random.randrange(len(shape))
        size, whole = shape[axis], "slice(None), " * axis
        smaller, larger = (
            self.pick(-(-size // 2), self.random.randint(1, size)),
            self.pick(2 * size, size + 3, 4 * size),
        )

        def resized(count, at=axis, kind=dtype):
            return self.expression(kind, (*shape[:at], count, *shape[at + 1 :]), depth)

        if math.prod(shape) > MAX_ELEMENTS // 8:
            return None
        if kind == "slice":
            x = resized(larger)
            return x.but(f"{x.text}[{whole}{self.selection(larger, size)}]", shape=shape)
        if kind == "item":
            x = self.expression(dtype, inserted(shape, axis, count := self.pick(2, 3, 8)), depth)
            return x.but(f"{x.text}[{whole}{self.number(self.random.randrange(-count, count))}]", shape=shape)
        if kind == "topk":
            x = None if dtype == "int1" else resized(shape[-1] + self.pick(0, 1, shape[-1]), len(shape) - 1)
            return x and x.but(f"tl.topk({x.text}, {shape[-1]}).to(tl.{dtype})", shape=shape)
        if kind == "cat" and smaller == size:
            return None
        x, y = resized(size - smaller if kind == "cat" else size), resized(smaller)
        if kind == "scatter":
            text = f"tl.scatter({x.text}, ({resized(smaller, kind='int32').text} & 1023) % {size}, {y.text}, {axis})"
        elif kind == "assign":
            text = f"with_items({x.text}, ({whole}{self.selection(size, smaller)},), {y.text})"
        else:
            text = f"tl.cat({x.text}, {y.text}, dim={axis})"
        return Value(text, dtype, shape, max(x.bound, y.bound))

    def factor_dtype(self):
        return self.weighted(
            {"float16": 12, "bfloat16": 4, "float32": 3, "int8": 2, "float8e5": 1, "float8e4nv": 1, "float64": 0.3}
        )

    def factor(self, x, dtype):
        return self.cast(x if x.dtype == dtype and x.bound <= 8 else self.within(x, DATA_BOUND), dtype)

    def product(self, a, b, accumulator=None):
        dtype = {"int8": "int32", "float64": "float64"}.get(a.dtype, "float32")
        rest = f", {accumulator.text}" if accumulator else ""
        if a.dtype == "float32":
            rest += self.pick("", "", ", input_precision='ieee'", ", input_precision='tf32x3'")
        bound = a.bound * b.bound * a.shape[-1] + (accumulator.bound if accumulator else 0)
        if a.dtype.startswith("float8") and self.chance(0.3):
            rest += f", max_num_imprecise_acc={self.pick(32, a.shape[-1])}"
        narrow = a.dtype == "float16" and not accumulator and 0 < bound <= EXACT["float16"] and self.chance(0.1)
        text = f"tl.dot({a.text}, {b.text}" + (", out_dtype=tl.float16).to(tl.float32)" if narrow else f"{rest})")
        return Value(text, dtype, (*a.shape[:-1], b.shape[-1]), bound)

    def dot(self, dtype, shape, depth):
        kind = self.factor_dtype()
        inner = self.pick(*[size for size in (*self.sizes, 16, 32) if (32 if "8" in kind else 16) <= size <= 128])
        if len(shape) not in (2, 3) or max(shape[-2:]) * inner * math.prod(shape[:-2]) > MAX_ELEMENTS:
            return None
        source = "float16" if kind.startswith("float8") else kind
        a = self.factor(self.expression(source, (*shape[:-1], inner), depth), kind)
        b = self.factor(self.expression(source, (*shape[:-2], inner, shape[-1]), depth), kind)
        result = self.product(a, b)
        if self.chance(0.3):
            result = self.product(a, b, self.within(self.expression(result.dtype, shape, depth - 1), 256))
        return self.cast(result, dtype)

    def expression(self, dtype, shape, depth):
        self.largest = max(self.largest, math.prod(shape))
        if depth <= 0 or self.chance(0.15):
            return self.leaf(dtype, shape, depth)
        own = self.logic if dtype == "int1" else self.float_arithmetic if dtype in EXACT else self.int_arithmetic
        makers = {own: 8, self.choice: 2, self.conversion: 2, self.reduction: 3, self.function: 1}
        if shape:
            makers |= {self.scan: 1.5, self.view: 3, self.rearrangement: 2, self.parts: 1.5, self.dot: 2}
        return self.weighted(makers)(dtype, shape, depth - 1) or self.leaf(dtype, shape, depth)
