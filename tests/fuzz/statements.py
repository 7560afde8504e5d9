"""Random kernels: assignments, stores and control flow around the expressions, and loops that stream tiles to dots."""

import contextlib
import dataclasses
import math

from .expressions import MAX_ELEMENTS, MIDDLE, Expressions, Value, is_pow2, on_axis
from .tiles import DATA_BOUND, DTYPES, EXACT

SUM_BOUND = 2**21  # claimed for an accumulator; the reference refuses the rare kernel that passes it by far


@dataclasses.dataclass
class Walk:
    """A loop that covers `extent` elements, `step` at a time."""

    step: int
    extent: int
    limit: str  # the extent in the kernel
    done: str  # the elements before this trip
    left: str

    @property
    def trip(self):
        return self.done.removesuffix(f" * {self.step}") if " * " in self.done else f"{self.done} // {self.step}"


@dataclasses.dataclass
class Stream:
    load: Value
    advance: str = ""


class Statements(Expressions):
    likes_strips = False
    spendthrift = 0.5  # the chance that `thrift` is off

    def __init__(self, generator):
        self.with_dots = generator.random() < 0.35
        pool = (16, 32, 32, 64, 64, 64, 128) if self.with_dots else (1, 2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 128, 512)
        if generator.random() < 0.2:
            pool += (24, 48, 80) * 2 if self.with_dots else (3, 5, 6, 12, 24, 48, 100)
        super().__init__(generator, [generator.choice(pool) for _ in range(3)])
        self.in_place = self.chance(0.2)
        self.grid = 1 if self.in_place else self.pick(1, 1, 2, 3, 4)
        self.lines, self.indent, self.loops, self.names = ["pid = tl.program_id(0)"], 0, 0, 0

    def grid_shape(self):
        return [self.grid]

    def warps(self):
        return self.enough_warps(4, 4, 4, 4, 4, 8, 8, 2, 1, 16)

    def enough_warps(self, *choices):
        """Rarely so few that the largest tile spills, as that takes long to assemble."""
        least = 1 if self.chance(0.05) else min(self.largest // (32 * 32), 4)
        return self.pick(*[count for count in choices if count >= least])

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    def define(self, x):
        variable, self.largest = x.but(self.name("v")), max(self.largest, math.prod(x.shape))
        self.emit(f"{variable.text} = {x.text}")
        if not x.dtype.startswith("float8"):
            self.variables.append(variable)
        return variable

    @contextlib.contextmanager
    def nested(self, header):
        self.emit(header)
        outer = len(self.variables), len(self.counters)
        self.indent += 1
        yield
        self.indent -= 1
        del self.variables[outer[0] :], self.counters[outer[1] :]

    # ---- Simple statements ----

    def assignment(self):
        x = self.expression(self.any_dtype(), self.any_shape(), self.pick(1, 2, 2, 3))
        # Room for later assignments, since what was built from the variable relies on its bound.
        room = min(EXACT[x.dtype] // 2, self.pick(8, 64, SUM_BOUND)) if x.dtype in EXACT else math.inf
        self.define(x.but(x.text, bound=1 if x.dtype == "int1" else max(x.bound, room)))

    def update(self):
        if not self.variables:
            return self.assignment()
        variable = self.pick(*self.variables)
        x = self.expression(variable.dtype, variable.shape, self.pick(1, 2))
        if variable.dtype != "int1" and variable.bound >= SUM_BOUND and self.chance(0.6):
            step = self.within(x, 2**12) if x.dtype in EXACT else x
            return self.emit(f"{variable.text} {self.pick('+=', '-=')} {step.text}")
        return self.emit(f"{variable.text} = {self.within(x, max(variable.bound, 1)).text}")

    def store_window(self, x, dtype):
        rows, columns = x.shape
        out, pitch = self.buffer("y", dtype, aligned=True), -(-columns // 16) * 16 + self.pick(0, 16)
        shape = f"({self.argument(self.grid * rows - self.pick(0, 0, 3))}, {self.argument(columns - self.pick(0, 5))})"
        common = f"{out}, {shape}, ({self.number(pitch)}, 1)"
        if self.chance(0.5):
            return self.emit(f"tl.make_tensor_descriptor({common}, {x.shape}).store((pid * {rows}, 0), {x.text})")
        window = f"tl.make_block_ptr({common}, (pid * {rows}, 0), {x.shape}, (1, 0))"
        return self.emit(f"tl.store({window}, {x.text}, boundary_check=(0, 1))")

    def store(self, x=None):
        x = x or self.expression(self.any_dtype(), self.pick(self.any_shape(), *[v.shape for v in self.variables]), 1)
        if x.dtype == "float32" and self.chance(0.25):
            x = self.cast(x, self.pick("float16", "bfloat16"))
        dtype, shape = "int8" if x.dtype == "int1" else x.dtype, x.shape
        if len(shape) == 2 and min(shape) >= 16 and all(map(is_pow2, shape)) and dtype == x.dtype and self.chance(0.2):
            return self.store_window(x, dtype)
        out, strides = self.buffer("y", dtype), self.strides(shape)
        span = max([size * stride for size, stride in zip(shape, strides, strict=True)], default=1)
        indices = [self.positions(shape, axis) for axis in range(len(shape))]
        base = f"{out} + pid * {self.number(span)}"
        if shape and strides[0] == max(strides) and self.chance(0.5):
            base, indices[0] = out, self.positions(shape, 0, f"pid * {shape[0]}")
            span = max(span, shape[0] * strides[0])
        elif self.loops and self.chance(0.5):
            base += f" + {self.counters[-1]} % 4 * {span * self.grid}"
        places = "".join(f" + {at} * {self.number(stride)}" for at, stride in zip(indices, strides, strict=True))
        mask = self.mask(shape, indices, 1) if self.chance(0.5) else ""
        self.emit(f"tl.store({base}{places}, {x.text}{mask and ', '}{mask})")
        if shape and base != out and dtype == x.dtype and self.chance(0.15):
            backwards = "".join(
                f" + ({size - 1} - {at}) * {stride}" for at, size, stride in zip(indices, shape, strides, strict=True)
            )
            self.define(x.but(f"tl.load({base}{self.pick(places, backwards)})", bound=max(x.bound, DATA_BOUND)))
        return None

    def atomic(self):
        kind, dtype = self.pick(*[("add", "float32"), ("add", "int32")] * 2, ("max", "int32"), ("xor", "int64"))
        shape = self.any_shape()
        x = self.expression(dtype, shape, 1)
        x = self.within(x, 64) if dtype in EXACT else x
        indices = [self.positions(shape, axis) for axis in range(len(shape))]
        places = "".join(f" + {at} * {stride}" for at, stride in zip(indices, self.strides(shape), strict=True))
        if self.chance(0.3):
            places = self.pick(places, "") + f" + ({self.expression('int32', shape, self.pick(0, 1)).text} & 31)"
        mask = self.mask(shape, indices, 1)
        rest = (mask and f", mask={mask}") + self.pick("", ", sem='relaxed'")
        self.emit(f"tl.atomic_{kind}({self.buffer('z', dtype)}{places}, {x.text}{rest})")

    def overwrite(self):
        """Writes where loads read, also those of later trips."""
        dtype = self.pick(
            *[kind for name, (kind, _) in self.buffers.items() if name[0] == "x" and "float8" not in kind], "int32"
        )
        shape = self.pick(self.any_shape(), *[variable.shape for variable in self.variables])
        x = self.within(self.expression(dtype, shape, 1), DATA_BOUND)
        indices = [self.positions(shape, axis) for axis in range(len(shape))]
        places = "".join(f" + {at} * {stride}" for at, stride in zip(indices, self.strides(shape), strict=True))
        shift = self.pick("0", "1", "32", f"{self.counters[-1]} * {self.pick(1, 16, 64)} + {self.pick(0, 16, 64)}")
        place = f"{self.input(dtype)} + {MIDDLE} + ({shift}){places}"
        if dtype in ("int32", "int64") and self.chance(0.4):
            return self.define(x.but(f"tl.atomic_{self.pick('max', 'min', 'xchg')}({place}, {x.text})", bound=math.inf))
        mask = self.mask(shape, indices, 1) if self.chance(0.3) else ""
        return self.emit(f"tl.store({place}, {x.text}{mask and ', '}{mask})")

    def barrier(self):
        self.emit("tl.debug_barrier()")

    def exchange(self):
        """Carried values change places, or one lags a trip behind another."""
        pairs = [
            (x, y)
            for x in self.variables
            for y in self.variables
            if x is not y and (x.dtype, x.shape) == (y.dtype, y.shape)
        ]
        if not pairs:
            return self.update()
        x, y = self.pick(*pairs)
        return self.emit(
            f"{x.text}, {y.text} = {self.within(y, max(x.bound, 1)).text}, {self.within(x, max(y.bound, 1)).text}"
        )

    # ---- Control flow ----

    def condition(self):
        if self.chance(0.5):
            return self.expression("int1", (), 1).text
        counter = self.pick(*self.counters, self.counters[-1])
        return self.pick(
            f"{counter} % 2 == {self.pick(0, 1)}", f"{counter} {self.pick('<', '>', '==')} {self.limit(2)}"
        )

    def branch(self):
        with self.nested(f"if {self.condition()}:"):
            self.block(self.pick(1, 1, 2))
            if self.chance(0.25):
                self.emit(self.pick("break", "continue", "continue", "return") if self.loops else "return")
        if self.chance(0.4):
            with self.nested("else:"):
                self.block(self.pick(1, 2))

    def unrolled(self):
        index = self.name("u")
        with self.nested(f"for {index} in tl.static_range({self.pick(1, 2, 3)}):"):
            self.counters.append(f"(pid * 0 + {index})")
            loops, self.loops = self.loops, 0  # nothing may break out of it
            self.pick(self.update, self.store, self.assignment)()
            self.loops = loops

    def walk(self, step):
        """The walk, and the lines that open its loop."""
        trips = self.pick(0, 1, 1, 2, 3, 3, 4, 5, 7) if not self.loops else self.pick(0, 1, 2, 3)
        extent = max(trips * step - self.pick(0, 0, 0, 1, step // 2, step - 1), 0)
        index, limit = self.name("i"), self.name("k")
        if self.chance(0.1):
            self.emit(f"{limit} = {self.argument(extent)} + tl.load({self.input('int32')} + pid) * {max(step // 4, 1)}")
        else:
            limit = self.argument(extent) if self.chance(0.85) else str(extent)
        options = self.weighted(
            {"": 12, f", num_stages={self.pick(1, 2, 3, 4)}": 3, ", flatten=True": 1, ", disable_licm=True": 0.3}
            | {f", loop_unroll_factor={self.pick(2, 3)}": 1}
        )
        count = f"tl.cdiv({limit}, {step})" if not limit.isdigit() else -(-extent // step)
        counted = f"{index} * {step}"
        bounds, done = self.weighted(
            {
                (f"0, {limit}, {step}", index): 5,
                (f"0, {count}", counted): 4,
                (f"{limit}, 0, -{step}", f"({limit} - {index})"): 2,
                (f"{self.pick(*self.counters)} * {step}, {limit}, {step}", index): 1,
                (f"pid, {count}, tl.num_programs(0)", counted): 1,
                (f"{count} - 1, -1, {self.number(-1)}", counted): 1,
                (f"0, {limit}, {self.argument(step)}", index): 0.5,
                ("", f"({index} - {step})"): 1,
            }
        )
        walk = Walk(step, extent, limit, done, index if "0, -" in bounds else f"({limit} - {done})")
        if bounds:
            return walk, [f"for {index} in {'tl.' if options else ''}range({bounds}{options}):"]
        self.emit(f"{index} = tl.full((), 0, tl.int32)")
        return walk, [f"while {index} < {limit}:", f"{index} += {step}"]

    def window_stream(self, dtype, shape, axis, walk):
        extents = [self.pick(size, self.grid * size, self.grid * size - 3, size // 2) for size in shape]
        extents[axis] = max(walk.extent, 1)
        pitch = -(-extents[1] // 16) * 16 + self.pick(0, 0, 16)
        starts = [self.pick("0", f"pid * {size}", f"pid * {size}") for size in shape]
        window, base = self.name("w"), self.buffer("x", dtype, aligned=True)
        common = f"{base}, ({self.argument(extents[0])}, {self.argument(extents[1])}), ({self.number(pitch)}, 1)"
        if self.chance(0.5):
            starts[axis] = walk.done
            self.emit(f"{window} = tl.make_tensor_descriptor({common}, {shape})")
            return Stream(Value(f"{window}.load(({', '.join(starts)}))", dtype, shape, DATA_BOUND))
        starts[axis] = self.pick("0", "0", "0", "-16", "3")
        self.emit(f"{window} = tl.make_block_ptr({common}, ({', '.join(starts)}), {shape}, (1, 0))")
        steps = tuple(walk.step * (each == axis) for each in range(2))
        load = Value(f"tl.load({window}, boundary_check=(0, 1))", dtype, shape, DATA_BOUND)
        return Stream(load, f"{window} = tl.advance({window}, {steps})")

    def pointer_stream(self, dtype, shape, axis, walk):
        extents = [self.pick(size, self.grid * size, self.grid * size - 3, size // 2 + 1) for size in shape]
        extents[axis] = walk.extent
        strides, rank, terms, masks = [self.number(n) for n in self.strides(extents)], len(shape), [], []
        for other in set(range(rank)) - {axis}:
            rows, limit = self.name("r"), self.argument(extents[other])
            start = self.pick("0", f"pid * {shape[other]}", f"{self.pick(*self.counters)} * {shape[other]}")
            style = self.weighted({"mask": 5, "plain": 3, "wrap": 2, "gather": 1})
            text = f"{start} + tl.arange(0, {shape[other]})"
            bent = {"wrap": f"({text}) % {limit}", "gather": f"tl.load({self.input('int32')} + {text}) + {DATA_BOUND}"}
            self.emit(f"{rows} = {bent.get(style, text)}")
            terms.append(f"{on_axis(rows, other, rank)} * {strides[other]}")
            masks += [f"({on_axis(rows, other, rank)} < {limit})"] * (style == "mask")
        near, far = self.positions(shape, axis), self.positions(shape, axis, walk.done)
        masks += self.pick([], [f"({near} < {walk.left})"], [f"({far} < {walk.limit})"])
        masks += [f"({self.condition()})"] * self.chance(0.05)
        rest = f", {' & '.join(masks)}{self.other(dtype) if '8e' not in dtype else ', other=0.0'}" if masks else ""
        base = self.input(dtype) + self.pick(*[""] * 6, f" + pid * {self.number(64)}", f" + {self.number(3)}")
        base += f" + {MIDDLE}" * self.in_place
        if self.chance(0.5):
            places = " + ".join([base, *terms, f"{far} * {strides[axis]}"])
            return Stream(Value(f"tl.load({places}{rest})", dtype, shape, DATA_BOUND))
        pointer, offset = self.name("p"), " + ".join([*terms, f"{near} * {strides[axis]}"])
        step = f"{walk.step} * {strides[axis]}"
        # The start, the address, and the step: the pointer tile moves, or the offsets do, or the scalar base does.
        start, place = self.weighted(
            {(f"{base} + {offset}", pointer): 3, (f"{base} + ({offset})", pointer): 3}
            | {(offset, f"{base} + {pointer}"): 1, (base, f"{pointer} + {offset}"): 1}
        )
        self.emit(f"{pointer} = {start}")
        if self.chance(0.12):
            uneven = f"{self.pick(1, 2, 16)} * ({self.condition()}).to(tl.int32)"
            step = self.pick(uneven, f"{step} + {uneven}", near if start != base else step)
        return Stream(Value(f"tl.load({place}{rest})", dtype, shape, DATA_BOUND), f"{pointer} += {step}")

    def stream(self, dtype, shape, axis, walk):
        """A tile that moves along `axis` with the walk."""
        if len(shape) == 2 and self.chance(0.25):
            stream = self.stream(dtype, shape[::-1], 1 - axis, walk)
            return Stream(stream.load.but(f"tl.trans({stream.load.text})", shape=shape), stream.advance)
        fits = len(shape) == 2 and shape[1] * DTYPES[dtype].itemsize >= 16 and all(map(is_pow2, shape))
        return (self.window_stream if fits and self.chance(0.25) else self.pointer_stream)(dtype, shape, axis, walk)

    @contextlib.contextmanager
    def looping(self, walk, opening, streams):
        """Gives the tiles of this trip."""
        with self.nested(opening[0]):
            self.loops += 1
            for line in opening[1:]:
                self.emit(line)
            self.counters.append(self.name("t"))
            self.emit(f"{self.counters[-1]} = {walk.trip}")
            if self.chance(0.2):
                period = self.argument(self.pick(1, 2, 3, -2))
                self.counters.append(self.name("t"))
                self.emit(f"{self.counters[-1]} = tl.abs({self.counters[-2]} {self.pick('//', '%')} {period})")
            tiles = [self.define(stream.load) for stream in streams]
            advances, early = [stream.advance for stream in streams if stream.advance], self.chance(0.2)
            for line in advances * early:
                self.emit(line)
            yield tiles
            for line in advances * (not early):
                with self.nested(f"if {self.condition()}:") if self.chance(0.05) else contextlib.nullcontext():
                    self.emit(line)
            self.loops -= 1

    def loop(self):
        shape = self.any_shape()
        axis = self.random.randrange(len(shape) or 1)
        walk, opening = self.walk(shape[axis] if shape else self.pick(1, 2))
        dtypes = [self.pick("float32", "float16", "int32", "int8") for _ in range(self.pick(0, 1, 1, 2) * bool(shape))]
        streams = [self.stream(dtype, shape, axis, walk) for dtype in dtypes]
        total = self.accumulator(self.pick("float32", "int32"), self.pick(shape, shape[:axis] + shape[axis + 1 :]))
        with self.looping(walk, opening, streams):
            self.block(self.pick(0, 1, 2))
            self.emit(f"{total.text} += {self.within(self.expression(total.dtype, total.shape, 1), 2**12).text}")

    def accumulator(self, dtype, shape):
        start = Value(f"tl.zeros({shape}, tl.{dtype})", dtype, shape, 0)
        start = start if self.chance(0.8) else self.within(self.expression(dtype, shape, 1), 64)
        return self.define(start.but(start.text, bound=SUM_BOUND if dtype in EXACT else math.inf))

    def accumulate(self, total, a, b):
        if a.dtype.startswith("float8") or self.chance(0.3):
            return self.emit(f"{total.text} += {self.product(a, b).text}")
        if self.chance(0.2):
            signs = self.cast(self.expression("int1", self.pick((total.shape[0], 1), ()), 1), total.dtype)
            total = total.but(f"{total.text} * (1 - 2 * {signs.text})")
        return self.emit(f"{total.text.split()[0]} = {self.product(a, b, total).text}")

    def disturb(self, x):
        """Sometimes puts arithmetic between a load and its dot."""
        if x.dtype.startswith("float8") or self.chance(0.85):
            return x
        y = self.within(self.expression(x.dtype, self.part_of(x.shape), 1), DATA_BOUND)
        return x.but(f"({x.text} + {y.text})", bound=x.bound + y.bound)

    def dot_loop(self):
        dtype = self.factor_dtype()
        least = 32 if "8" in dtype else 16
        m, n = (min(max(self.pick(*self.sizes), 8), 128) for _ in range(2))
        k = self.pick(least, 32, 64, *[size for size in self.sizes if least <= size <= 64])
        if dtype in ("float32", "float64"):
            m, k = min(m, 64), self.pick(min(k, 32), min(k, 32), 128)
        walk, opening = self.walk(k)
        total = self.accumulator({"int8": "int32", "float64": "float64"}.get(dtype, "float32"), (m, n))
        streams = [self.stream(dtype, (m, k), 1, walk), self.stream(dtype, (k, n), 0, walk)]
        chained = self.chance(0.35) and "8e" not in dtype and m * n <= MAX_ELEMENTS
        if chained:
            depth = self.pick(least, 32, 64)
            fixed = self.define(self.factor(self.expression(dtype, (m, depth), self.pick(0, 0, 0, 1)), dtype))
            streams[0] = self.stream(dtype, (depth, k), 1, walk)
            rows = self.accumulator(total.dtype, (m,))
        lagging = not chained and "8e" not in dtype and self.chance(0.12) and self.define(self.load(dtype, (m, k), 0))
        with self.looping(walk, opening, streams) as (a, b):
            if lagging:
                self.emit(
                    self.pick(f"{a.text}, {lagging.text} = {lagging.text}, {a.text}", f"{lagging.text} = {a.text}")
                )
            if chained:
                scores = self.define(self.product(fixed, a))
                if self.chance(0.5):
                    top = self.define(scores.but(f"tl.max({scores.text}, 1)", shape=(m,)))
                    scores = scores.but(f"({scores.text} - {top.text}[:, None])", bound=2 * scores.bound)
                    self.emit(
                        f"{rows.text} += {self.within(self.reduce_along(scores, 1), 2**12).text}.to(tl.{rows.dtype})"
                    )
                a = self.factor(scores, dtype)
            self.block(self.pick(0, 0, 0, 1))
            with self.nested(f"if {self.condition()}:") if self.chance(0.08) else contextlib.nullcontext():
                self.accumulate(total, self.disturb(a), self.disturb(b))
            self.block(self.pick(0, 0, 0, 1))
        if self.indent:
            self.store(total)

    def tile_loop(self):
        """The outer loop of a persistent kernel."""
        walk, opening = self.walk(1)
        with self.looping(walk, opening, []):
            self.dot_loop()

    def block(self, count):
        for _ in range(count):
            makers = {self.assignment: 4, self.update: 5 if self.indent else 1, self.store: 1.5, self.atomic: 0.4}
            makers |= {self.overwrite: 4 * self.in_place, self.exchange: 0.5, self.unrolled: 0.3, self.barrier: 0.1}
            if self.indent < 3 and len(self.lines) < 30:
                makers |= {self.branch: 1.5, self.loop: 1.5 * (self.loops < 2), self.dot_loop: 0.5 * self.with_dots}
            self.weighted(makers)()

    def add_promises(self):
        """True ones, about arguments, at any top-level place."""
        for name, value in [item for item in self.scalars.items() if isinstance(item[1], int)] * self.chance(0.15):
            promises = [f"{name} >= {value - self.pick(0, 1, 100)}", f"{name} < {value + 1}", f"{name} == {value}"]
            promises.append(f"{name} % {min(value & -value or 8, 64)} == 0")
            places = [at for at, line in enumerate(self.lines) if not line.startswith((" ", "else"))]
            if abs(value) < 2**30 and self.chance(0.5):
                self.lines.insert(self.pick(0, *places), f"tl.assume({self.pick(*promises)})")

    def kernel(self):
        self.block(self.pick(0, 0, 1) if self.with_dots else self.pick(2, 3, 4))
        if self.with_dots:
            self.weighted({self.dot_loop: 4, self.tile_loop: 1})()
        self.block(self.pick(0, 0, 1, 2))
        for variable in list(self.variables):
            self.store(variable)
        self.add_promises()
        return "\n".join(self.lines)
