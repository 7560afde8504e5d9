"""The rest of the language, sprinkled over the kernels of statements.py: Python's own forms, mixed types, optional
arguments, pointers as values, and the rarer loops and atomics."""

import math

from .expressions import MAX_ELEMENTS, MIDDLE, Value, inserted, is_pow2
from .statements import Statements
from .tiles import DATA_BOUND, EXACT, INTS, NUMBERS, promoted

ATOMICS = [(kind, dtype) for kind in ("add", "min", "max", "and", "or", "xor") for dtype in ("int32", "uint32")]
ATOMICS += [("add", "float16"), ("add", "float32")]
WIDE_ATOMICS = [("add", "float64"), ("max", "float32"), ("min", "float32"), ("min", "int64"), ("or", "uint64")]


class Wordings(Statements):
    def __init__(self, random):
        super().__init__(random)
        self.spice = self.pick(0, 0.05, 0.1, 0.25)
        self.axes = [self.grid]
        if self.chance(0.15):
            self.axes = self.pick([1, self.grid], [1, 1, self.grid], *[[2, 1, 2], [2, 2]] * (self.grid == 4))
            place = "tl.program_id(1) + tl.num_programs(1) * tl.program_id(2)"
            self.lines = [f"pid = tl.program_id(0) + tl.num_programs(0) * ({place})"]

    def grid_shape(self):
        return self.axes

    def small(self, dtype, shape, depth, bound=8):
        return self.within(self.expression(dtype, shape, depth), bound)

    def offsets(self, shape):
        """Of a dense tile, as a sum that starts with a plus."""
        return "".join(f" + {self.positions(shape, axis)} * {n}" for axis, n in enumerate(self.strides(shape)))

    # ---- Expressions: each gives a value of any type, or None if the shape does not suit it ----

    def python_form(self, shape, depth):
        x, y = (self.expression("int32", shape, depth).text for _ in range(2))
        text = self.pick(
            f"({x} ** {self.pick(2, 3)})",
            f"{self.pick('min', 'max')}(abs({x}), {y})",
            f"divmod({x}, {y} & 14 | 1)[{self.pick(0, 1)}]",
            f"({x} if {self.condition()} else {y})",
            f"between({self.argument(-2)}, {x}, {y}).to(tl.int32)",
            f"among({x}).to(tl.int32)",
            f"either({x} & 3, {y})",
            f"(lambda a, b: a - b)({x}, {y})",
            f"sum([{x} * k for k in (1, 2)] + [{y}])",
            f"tl.randint({self.argument(self.pick(7, -1, 2**40))}, {x} & 0xFFFFFF).to(tl.int32)",
        )
        return Value(text, "int32", shape)

    def mixed_types(self, shape, depth):
        kinds = [self.pick(*NUMBERS), self.pick(*NUMBERS)]
        x, y = self.expression(kinds[0], shape, depth), self.expression(kinds[1], self.part_of(shape), depth)
        dtype = promoted(*kinds)
        if dtype in EXACT:
            x, y = self.within(x, 8), self.within(y, 8)
        if self.chance(0.3):
            return Value(f"({x.text} {self.pick('<', '>=', '==')} {y.text})", "int1", shape, 1)
        return Value(f"({x.text} {self.pick(*'+-*')} {y.text})", dtype, shape, 64 if dtype in EXACT else math.inf)

    def odd_argument(self, shape, depth):
        if self.chance(0.5):
            wide = self.argument(self.pick(2**31, 2**32 + 16, -(2**33) - 1, 2**62))
            x = self.expression("int32", shape, depth).text
            return Value(f"(({x} + {wide}) {self.pick('% 48', '// 16', '>> 31', '* 3')})", "int64", shape)
        x, number = self.small("float32", shape, depth).text, self.argument(self.pick(2.0, -4.0, 1.0))
        return Value(self.pick(f"({x} * {number})", f"tl.ceil({x} / 4.0)", f"({x} ** 2)"), "float32", shape, 64)

    def narrow_floats(self, shape, depth):
        x = self.small(self.pick("float32", "float16", "bfloat16"), shape[::-1], depth)
        text = f"{x.text}.to(tl.{self.pick('float8e5', 'float8e4nv')})"
        text = f"tl.permute({text}, {tuple(range(len(shape)))[::-1]})" if len(shape) > 1 else text
        dtype = self.pick("float32", "float16", "bfloat16")
        return Value(f"{text}.to(tl.{dtype})", dtype, shape, 8)

    def optional_reduction(self, shape, depth):
        x = self.expression(self.pick("int32", "int64"), shape or self.any_shape(), depth)
        if not x.shape:
            return x
        axis = self.pick(None, -1, self.random.randrange(len(x.shape))) if shape else None
        function = self.pick("sum", "max", "min", "reduce_or", "xor_sum")
        if not shape:
            return x.but(f"tl.{function}({x.text}, None)", shape=(), bound=math.inf)
        text = f"tl.{function}({x.text}, {axis}, keep_dims=True)"
        if function in ("max", "min") and axis is not None and self.chance(0.6):
            text = f"tl.{function}({x.text}, {axis}, return_indices=True, keep_dims=True)[{self.pick(0, 1)}]"
        return x.but(f"({x.text} - {text})", bound=math.inf)

    def optional_scan(self, shape, depth):
        axis, reverse = self.random.randrange(len(shape)), self.chance(0.3)
        if self.chance(0.3) and math.prod(shape) <= 1024:
            x = self.expression(self.pick("int32", "float16", "uint8", "int64"), shape, depth)
            return x.but(f"tl.sort({x.text}, {axis}, descending={reverse})")
        if self.chance(0.5):
            x = self.expression(self.pick("int32", "int64"), shape, depth)
            return x.but(f"tl.cumprod({x.text} | 1, {axis}, reverse={reverse})", bound=math.inf)
        x = self.expression(self.pick("int8", "int16", "uint8"), shape, depth)
        return Value(f"tl.cumsum({x.text}, {axis}, reverse={reverse}).to(tl.int32)", "int32", shape)

    def masked_histogram(self, shape, depth):
        if len(shape) != 1:
            return None
        source = (self.pick(*self.sizes),)
        x, mask = self.expression("int32", source, depth), self.expression("int1", source, depth)
        return Value(f"tl.histogram({x.text} % {2 * shape[0]}, {shape[0]}, {mask.text})", "int32", shape, source[0])

    def assembled(self, shape, depth):
        dtype, axis = self.any_dtype(), self.random.randrange(len(shape))
        size, rest = shape[axis], shape[:axis] + shape[axis + 1 :]
        if size <= 4:
            parts = [self.expression(dtype, rest, depth) for _ in range(size)]
            text = f"tl.stack([{', '.join(part.text for part in parts)}], {axis})"
            return Value(text, dtype, shape, max(part.bound for part in parts))
        x = self.expression(dtype, shape, depth)
        if self.chance(0.3):
            return x.but(f"tl.squeeze(tl.expand_dims({x.text}, {axis}), {axis})")
        y, at = self.expression(dtype, rest, depth), f"{self.pick(*self.counters)} % {size} - {self.pick(0, size)}"
        text = f"with_items({x.text}, ({'slice(None), ' * axis}{at},), {y.text})"
        return x.but(text, bound=max(x.bound, y.bound))

    def moved_pointers(self, shape, depth):
        """Views of a tile of pointers, and true hints about it."""
        dtype, count = self.pick("float32", "float16", "int8", "int64"), math.prod(shape)
        base, run = f"{self.input(dtype)} + {MIDDLE}", self.pick(2, 4, 16)
        order = tuple(range(len(shape)))[::-1]
        texts = [
            f"tl.reshape({base} + tl.arange(0, {count}) * {self.number(self.pick(1, 1, 2))}, {shape})",
            f"tl.permute({base}{self.offsets(shape[::-1])}, {order})",
            f"tl.broadcast_to({base} + {self.positions(shape, self.random.randrange(len(shape)))}, {shape})",
        ]
        if count % run == 0 and is_pow2(count):
            scattered = f"tl.load({self.input('int32')} + tl.arange(0, {count}) // {run})"
            texts.append(f"tl.reshape({base} + tl.max_constancy({scattered}, {run}), {shape})")
        return Value(f"tl.load({self.pick(*texts)})", dtype, shape, DATA_BOUND)

    def scaled_factor(self, shape, axis, kind, depth):
        """The operand, its scales and its format. Halves become whole, as no scale is below 2."""
        groups = (shape[1 - axis], shape[axis] // 32)
        scale = f"(({self.expression('int32', groups, depth - 1).text} & 1) + 128).to(tl.uint8)"
        if kind == "e2m1":
            packed = inserted((shape[1 - axis],), axis, shape[axis] // 2)
            return f"({self.expression('int32', packed, depth).text} * 37).to(tl.uint8), {scale}, 'e2m1'"
        dtype = {"e4m3": "float8e4nv", "e5m2": "float8e5", "bf16": "bfloat16"}[kind]
        x = self.factor(self.expression("float16", shape, depth), dtype)
        return f"{x.text}, {None if kind == 'bf16' else scale}, '{kind}'"

    def odd_dot(self, shape, depth):
        inner = self.pick(32, 64)
        if len(shape) != 2 or max(shape) * inner > MAX_ELEMENTS:
            return None
        shapes = (shape[0], inner), (inner, shape[1])
        if self.chance(0.4):
            kinds = self.pick("e4m3", "e5m2", "e2m1", "bf16"), self.pick("e4m3", "e2m1")
            a, b = (self.scaled_factor(shapes[i], 1 - i, kinds[i], depth) for i in range(2))
            return Value(f"tl.dot_scaled({a}, {b})", "float32", shape, 32 * 32 * inner)
        kinds, form = self.pick(
            (("float8e5", "float8e4nv"), "tl.dot({}, {})"),
            (("float8e4nv", "float8e5"), "tl.dot({}, {})"),
            (("float16",) * 2, "({} @ {})"),
            (("float32",) * 2, f"tl.dot({{}}, {{}}, input_precision='bf16x{self.pick(3, 6)}')"),
        )
        a, b = (self.factor(self.small("float16", shapes[i], depth, DATA_BOUND), kinds[i]) for i in range(2))
        return Value(form.format(a.text, b.text), "float32", shape, DATA_BOUND**2 * inner)

    def with_nan_in_padding(self, x):
        inside = " & ".join(f"({self.positions(x.shape, i)} < {self.argument(n)})" for i, n in enumerate(x.shape))
        return x.but(f"({x.text}.to(tl.float32) / ({inside}).to(tl.float32)).to(tl.{x.dtype})")

    def factor(self, x, dtype):
        x = super().factor(x, dtype)
        return self.with_nan_in_padding(x) if dtype in EXACT and self.is_padded(x.shape) else x

    def is_padded(self, shape):
        return not all(map(is_pow2, shape)) and self.chance(0.3)

    def expression(self, dtype, shape, depth):
        if dtype in EXACT and depth >= 0 and self.is_padded(shape):
            return self.with_nan_in_padding(self.within(self.expression(dtype, shape, depth - 1), 256))
        makers = [self.python_form, self.mixed_types, self.odd_argument, self.narrow_floats, self.optional_reduction]
        if shape:
            makers += [self.optional_scan, self.masked_histogram, self.assembled, self.moved_pointers, self.odd_dot]
        x = depth > 0 and self.chance(self.spice) and self.pick(*makers)(shape, depth - 1)
        self.largest = max(self.largest, math.prod(shape))
        return self.cast(x, dtype) if x else super().expression(dtype, shape, depth)

    # ---- Statements ----

    def odd_atomic(self):
        (kind, dtype), shape = self.pick(*ATOMICS, *WIDE_ATOMICS), self.any_shape()
        x = self.expression(dtype, shape, 1)
        x = self.within(x, DATA_BOUND) if dtype in EXACT else x
        hints = self.pick("", ", sem='relaxed'", ", sem='acquire'", ", sem='release', scope='cta'", ", scope='sys'")
        if dtype in EXACT or self.chance(0.4):
            return self.emit(f"tl.atomic_{kind}({self.buffer('z', dtype)}{self.offsets(shape)}, {x.text}{hints})")
        place = f"{self.buffer('y', dtype)} + pid * {2**16}{self.offsets(shape)}"
        if self.chance(0.4):
            kind, x = "cas", x.but(f"{self.small(dtype, shape, 0, 2).text}, {x.text}")
        return self.define(Value(f"tl.atomic_{kind}({place}, {x.text}{hints})", dtype, shape))

    def descriptor(self, kind, dtype, block, rows):
        columns = self.argument(block[1] - self.pick(0, 0, 8))
        base, pitch = self.buffer(kind, dtype, aligned=True), self.number(block[1] + self.pick(0, 16))
        return f"tl.make_tensor_descriptor({base}, ({self.argument(rows)}, {columns}), ({pitch}, 1), {block})"

    def odd_descriptor(self):
        shape = rows, columns = self.pick(8, 16, 64), self.pick(16, 32, 64)
        kind, dtype = self.pick(*ATOMICS, *[(kind, "float16") for kind in ("gather", "scatter")] * 6)
        order = f"(tl.arange(0, {rows}) * {self.pick(1, 3, 5)} + {self.number(self.pick(0, 2))})"
        if kind == "gather":
            text = f"{self.descriptor('x', dtype, (1, columns), 2 * rows)}.gather({order} - 3, {self.pick(0, 8)})"
            return self.define(Value(text, dtype, shape, DATA_BOUND))
        x = self.small(dtype, shape, 1, DATA_BOUND)
        if kind == "scatter":
            window = self.descriptor("y", dtype, (1, columns), self.grid * rows - 3)
            return self.emit(f"{window}.scatter({x.text}, pid * {rows} + {order} % {rows}, 0)")
        window = self.descriptor("z", dtype, shape, 2 * rows - self.pick(0, 3))
        return self.emit(f"{window}.atomic_{kind}((pid % 2 * {rows}, 0), {x.text})")

    def ping_pong(self):
        """Two arrays change roles on each trip, or by a branch, and other threads read what was written."""
        dtype, shape = self.pick("int32", "int64", "int16"), self.any_shape()
        source, target, index = self.name("p"), self.name("p"), self.name("i")
        for pointer in (source, target):
            self.emit(f"{pointer} = {self.buffer('y', dtype)} + pid * {2 * MAX_ELEMENTS}")
        at = f"tl.reshape(tl.arange(0, {math.prod(shape)}), {shape})" if shape else "0"
        read = self.pick(at, f"({math.prod(shape) - 1} - {at})", f"({at} + {self.number(1)})")
        with self.nested(f"for {index} in range({self.number(self.pick(0, 1, 2, 3, 9))}):"):
            self.counters.append(index)
            step = self.expression(dtype, self.part_of(shape), 0).text
            self.emit(f"tl.store({target} + {at}, tl.load({source} + {read}) + {step})")
            swap = f"{source}, {target} = {target}, {source}"
            for line in self.pick([swap], [swap], [f"if {self.condition()}:", f"    {swap}"]):
                self.emit(line)
        self.define(Value(f"tl.load({source} + {read})", dtype, shape))

    def odd_loop(self):
        index, limit = self.name("i"), self.argument(self.pick(0, 1, 3, 5))
        kind = self.pick("wide", "edge", "forever", "items")
        if kind == "items":
            values = [self.expression("int32", (), 0).text for _ in range(2)]
            with self.nested(f"for _, {index} in enumerate(({', '.join(values)})):"):
                self.counters.append(f"({index} & 3)")
                loops, self.loops = self.loops, 0
                self.pick(self.update, self.store)()
                self.loops = loops
            return
        far = self.argument(2**32 - 2 if kind == "wide" else 2**31 - 6)
        self.emit(f"{index} = {far}")
        header = f"for {index} in range({far}, {far} + {limit}, {self.number(self.pick(1, 1, 2, 4))}):"
        with self.nested("while True:" if kind == "forever" else header):
            if kind == "forever":
                for line in (f"if {index} >= {far} + {limit}:", "    break", f"{index} += 1"):
                    self.emit(line)
            self.loops += 1
            self.counters.append(f"({index} - {far}).to(tl.int32)")
            super().block(self.pick(1, 2))
            self.loops -= 1
        self.define(Value(index, "int64" if kind == "wide" else "int32", ()))

    def odd_store(self):
        dtype, shape = self.pick("int1", "int1", "float32", *INTS), self.any_shape()
        place = f"{self.buffer('y', dtype)} + pid * {2**16}{self.offsets(shape)}"
        hint = self.pick("", ", cache_modifier='.wt'", ", cache_modifier='.cs'", ", eviction_policy='evict_last'")
        value = self.small(self.pick(dtype, "int32"), self.part_of(shape), 1)
        self.emit(f"tl.store({place}, {value.text}{hint})")
        if self.chance(0.5):
            self.define(Value(f"tl.load({place})", dtype, shape, 8 if dtype in EXACT else math.inf))

    def assertion(self):
        self.debug = True
        self.emit(f"tl.device_assert({self.small('int32', self.any_shape(), 1).text} < 9, 'small')")

    def block(self, count):
        for _ in range(count):
            makers = [self.odd_atomic, self.odd_descriptor, self.odd_store, self.assertion]
            if self.indent < 2 and len(self.lines) < 30:
                makers += [self.ping_pong, self.odd_loop]
            self.pick(*makers)() if self.chance(self.spice) else super().block(1)
