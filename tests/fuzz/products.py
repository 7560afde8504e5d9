"""Kernels as libraries write them: matrix products, attention and chunked recurrences, each in a random wording."""

import contextlib
import dataclasses

from .expressions import Value, is_pow2, on_axis
from .statements import Statements, Stream
from .tiles import DATA_BOUND, DTYPES


@dataclasses.dataclass
class Cut:
    """A tile's place on one axis of a matrix."""

    size: int
    extent: int
    limit: str  # the extent in the kernel
    start: str = "0"
    moves: bool = False  # by `size` on each trip of a loop, which starts at `first`
    first: str = "0"

    def at(self, start, **changes):
        return dataclasses.replace(self, start=start, **changes)


class Products(Statements):
    """What the families share: matrices in every style of access, loops, and ways to write a result."""

    def __init__(self, random):
        super().__init__(random)
        self.lines, self.axes, self.batch, self.in_place = [], [1], "", False
        self.ragged, self.wide = self.chance(0.6), self.chance(0.15)
        self.style = self.weighted({"pointers": 6, "block": 2, "descriptor": 2})

    def grid_shape(self):
        return self.axes

    def warps(self):
        return self.pick(4, 4, 4, 4, 8, 8, 8, 2)

    def let(self, prefix, text):
        name = self.name(prefix)
        self.emit(f"{name} = {text}")
        return name

    def cut(self, size, *counts):
        extent = max(self.pick(*counts) * size - self.ragged * self.pick(0, 16, size // 2, size // 2, 3, size - 1), 0)
        return Cut(size, extent, self.argument(extent) if self.chance(0.9) else f"tl.full((), {extent}, tl.int32)")

    def tiles_in(self, cut):
        return max(-(-cut.extent // cut.size), 1)

    def add_batch(self, axis):
        self.axes = [*self.axes, 1, 1][:axis] + [self.pick(2, 3)]
        self.batch = self.let("b", f"tl.program_id({axis}){'.to(tl.int64)' * self.chance(0.5)}")

    def matrix(self, kind, dtype, cuts, style):
        """The base, and the strides of a row-major matrix."""
        unit = 16 if style == "descriptor" else self.pick(16, 16, 16, 16, 16, 16, 8, 1)
        pitch = -(-max(cuts[1].extent, 1) // unit) * unit + self.pick(0, 0, unit)
        base = self.buffer(kind, dtype, aligned=style == "descriptor" or self.chance(0.7))
        if self.batch and (kind != "x" or self.chance(0.8)):
            base = f"({base} + {self.batch} * {self.number(pitch * max(cuts[0].extent, 1))})"
        stride = cuts[1].limit if pitch == cuts[1].extent and self.chance(0.4) else self.number(pitch)
        return base, [stride, "1" if style == "descriptor" else self.number(1)]

    def style_for(self, dtype, cuts):
        style = self.style if self.chance(0.85) else self.pick("pointers", "block", "descriptor")
        fits = all(is_pow2(cut.size) and cut.extent for cut in cuts) and cuts[1].size * DTYPES[dtype].itemsize >= 16
        return style if fits else "pointers"

    def window(self, style, base, cuts, strides, starts, order=(1, 0)):
        shape, block = f"({cuts[0].limit}, {cuts[1].limit})", (cuts[0].size, cuts[1].size)
        if style == "descriptor":
            return self.let("w", f"tl.make_tensor_descriptor({base}, {shape}, ({', '.join(strides)}), {block})")
        return f"tl.make_block_ptr({base}, {shape}, ({', '.join(strides)}), ({', '.join(starts)}), {block}, {order})"

    def checked_axes(self, cuts):
        return tuple(axis for axis, cut in enumerate(cuts) if self.ragged or not cut.extent or self.chance(0.4))

    def block_stream(self, base, cuts, strides, order):
        check = f"boundary_check={self.checked_axes(cuts)}"
        if not any(cut.moves for cut in cuts) or self.chance(0.4):
            return f"tl.load({self.window('block', base, cuts, strides, [c.start for c in cuts], order)}, {check})", ""
        starts = [cut.first if cut.moves else cut.start for cut in cuts]
        window = self.let("w", self.window("block", base, cuts, strides, starts, order))
        return (
            f"tl.load({window}, {check})",
            f"{window} = tl.advance({window}, {tuple(c.size * c.moves for c in cuts)})",
        )

    def along(self, cut, start, axis):
        at = f"({start} + tl.arange(0, {cut.size}))"
        return on_axis(f"{at}.to(tl.int64)" if self.wide else at, axis, 2)

    def bounds(self, cuts, axes):
        def bound(cut, axis):
            near = on_axis(f"tl.arange(0, {cut.size})", axis, 2)
            far = self.along(cut, cut.start, axis)
            return self.pick(
                f"({far} < {cut.limit})", f"({far} < {cut.limit})", f"({near} < {cut.limit} - {cut.start})"
            )

        return " & ".join(bound(cuts[axis], axis) for axis in axes)

    def bent_rows(self, cut):
        """Rows that need no mask."""
        rows = f"({cut.start} + tl.arange(0, {cut.size}))"
        gathered = f"(tl.load({self.input('int32')} + {rows}) + {DATA_BOUND})"
        clamped = (f"tl.minimum({rows}, {cut.limit} - 1)", f"tl.where({rows} < {cut.limit}, {rows}, 0 * {rows})")
        wrapped = f"{rows} % {cut.limit}"
        if not cut.extent % 16 and is_pow2(cut.size) and not cut.extent % cut.size and self.chance(0.3):
            wrapped = f"tl.max_contiguous(tl.multiple_of({wrapped}, {cut.size}), {cut.size})"
        return self.let("r", self.pick(wrapped, wrapped, wrapped, wrapped, gathered, *clamped))

    def pointer_stream_of(self, base, cuts, strides, dtype):
        carried = any(cut.moves for cut in cuts) and self.chance(0.55)
        terms, masked = [], list(self.checked_axes(cuts))
        for axis, cut in enumerate(cuts):
            at = self.along(cut, cut.first if carried and cut.moves else cut.start, axis)
            if not cut.moves and cut.extent and self.chance(0.25):
                at, masked = on_axis(self.bent_rows(cut), axis, 2), [other for other in masked if other != axis]
            terms.append(f"{at} * {strides[axis]}")
        self.random.shuffle(terms)
        pointer, advance = f"{base} + {self.pick('{} + {}', '({} + {})').format(*terms)}", ""
        if carried:
            pointer = self.let("p", pointer)
            step = " + ".join(f"{cut.size} * {stride}" for cut, stride in zip(cuts, strides) if cut.moves)
            advance = f"{pointer} += {step}"
        other = self.pick(
            "", *[", other=0.0" if "float" in dtype else ", other=0"] * 6, ", other=1" * ("8" not in dtype)
        )
        return f"tl.load({pointer}{f', {self.bounds(cuts, masked)}{other}' if masked else ''})", advance

    def operand(self, dtype, *cuts, flipped=0.25):
        """A tile of a new matrix, which with that probability is stored transposed."""
        shape, flip = (cuts[0].size, cuts[1].size), self.chance(flipped)
        stored = cuts[::-1] if flip else cuts
        style = self.style_for(dtype, stored)
        base, strides = self.matrix("x", dtype, stored, style)
        by_strides = flip and style != "descriptor" and self.chance(0.6)
        if by_strides:
            stored, strides = cuts, strides[::-1]
        if style == "descriptor":
            window = self.window(style, base, stored, strides, None)
            text, advance = f"{window}.load(({stored[0].start}, {stored[1].start}))", ""
        elif style == "block":
            text, advance = self.block_stream(base, stored, strides, (0, 1) if by_strides else (1, 0))
        else:
            text, advance = self.pointer_stream_of(base, stored, strides, dtype)
        return Stream(
            Value(f"tl.trans({text})" if flip and not by_strides else text, dtype, shape, DATA_BOUND), advance
        )

    def vector(self, dtype, cut):
        at = f"({cut.start} + tl.arange(0, {cut.size}))"
        return f"tl.load({self.input(dtype)} + {at}{f', {at} < {cut.limit}, other=0' * self.ragged})"

    def steps(self, cut, first="0", last=None):
        """The cut as it moves through a loop, and that loop's first line."""
        index, last = self.name("i"), last or cut.limit
        options = self.weighted(
            {"": 16, f", num_stages={self.pick(1, 2, 3, 4)}": 3, ", warp_specialize=True": 1}
            | {", loop_unroll_factor=2": 1}
        )
        wordings = {(f"{first}, {last}, {cut.size}", index): 5}
        if first == "0":
            wordings[f"0, tl.cdiv({last}, {cut.size})", f"({index} * {cut.size})"] = 5
            wordings[f"{last}, 0, -{cut.size}", f"({last} - {index})"] = 1
        bounds, start = self.weighted(wordings)
        return cut.at(
            start, moves=True, first=first
        ), f"for {index} in {'tl.' * bool(options)}range({bounds}{options}):"

    @contextlib.contextmanager
    def trips(self, header, streams):
        with self.nested(header):
            yield
            for stream in streams:
                if stream.advance:
                    self.emit(stream.advance)

    def fetch(self, stream):
        return stream.load.but(self.let("v", stream.load.text))

    def zeros(self, dtype, *cuts):
        shape = tuple(cut.size for cut in cuts)
        return Value(self.let("v", f"tl.zeros({shape}, tl.{dtype})"), dtype, shape, 0)

    def add_product(self, total, a, b):
        if self.chance(0.4):
            return self.emit(f"{total.text} += {self.product(a, b).text}")
        return self.emit(f"{total.text} = {self.product(a, b, total).text}")

    def output(self, dtype, *cuts, atomic=False):
        """A function that writes a tile of a new matrix."""
        flip = self.chance(0.12)
        style = "pointers" if atomic else self.style_for(dtype, cuts[:: 1 - 2 * flip])
        base, strides = self.matrix("z" if atomic else "y", dtype, cuts[:: 1 - 2 * flip], style)

        def write(text, *at):
            text, at = (f"tl.trans({text})", at[::-1]) if flip else (text, at)
            window = style != "pointers" and self.window(style, base, at, strides, [cut.start for cut in at])
            if style == "descriptor":
                return self.emit(f"{window}.store(({at[0].start}, {at[1].start}), {text}.to(tl.{dtype}))")
            if style == "block":
                return self.emit(f"tl.store({window}, {text}.to(tl.{dtype}), boundary_check={self.checked_axes(at)})")
            places = " + ".join(f"{self.along(cut, cut.start, axis)} * {strides[axis]}" for axis, cut in enumerate(at))
            mask = self.bounds(at, self.checked_axes(at))
            mask = mask and f", {mask}"
            if atomic:
                return self.emit(f"tl.atomic_add({base} + {places}, {text}{mask}, sem='relaxed')")
            if dtype in ("float32", "int32") and self.chance(0.15):
                text = f"{text} + tl.load({base} + {places}{mask})"
            return self.emit(f"tl.store({base} + {places}, {text}{mask})")

        return write

    def write(self, total, rows, columns, atomic=False):
        narrow = total.dtype == "float32" and not atomic and self.chance(0.7)
        dtype = self.pick("float16", "bfloat16") if narrow else total.dtype
        if columns.size < 32 or not is_pow2(columns.size) or self.chance(0.9):
            return self.output(dtype, rows, columns, atomic=atomic)(total.text, rows, columns)
        half = columns.at(columns.start, size=columns.size // 2)
        write = self.output(dtype, rows, half, atomic=atomic)
        halves = self.let(
            "v", f"tl.split(tl.permute(tl.reshape({total.text}, ({rows.size}, 2, {half.size})), (0, 2, 1)))"
        )
        write(f"{halves}[0]", rows, half)
        return write(f"{halves}[1]", rows, half.at(f"({half.start} + {half.size})"))

    def write_vector(self, text, dtype, cut):
        at = f"({cut.start} + tl.arange(0, {cut.size}))"
        batch = self.batch and f" + {self.batch} * {cut.size * self.tiles_in(cut)}"
        self.emit(f"tl.store({self.buffer('y', dtype)}{batch} + {at}, {text}, {at} < {cut.limit})")


class Matmul(Products):
    def place_tile(self, tile, m, n):
        across, down = f"tl.cdiv({n.limit}, {n.size})", f"tl.cdiv({m.limit}, {m.size})"
        if self.chance(0.5):
            return self.let("m", f"{tile} // {across}"), self.let("c", f"{tile} % {across}")
        band = self.pick(2, 8)
        first = self.let("f", f"{tile} // ({band} * {across}) * {band}")
        height = self.let("h", f"min({down} - {first}, {band})")
        inside = f"{tile} % ({band} * {across})"
        return self.let("m", f"{first} + {inside} % {height}"), self.let("c", f"{inside} // {height}")

    def dequantized(self, dtype, k, n):
        stream = self.operand("int8", k, n)
        unpacked = self.pick(stream.load.text, f"(({stream.load.text} >> 1) & 3)") + f".to(tl.{dtype})"
        if self.chance(0.5):
            unpacked = f"({unpacked} * {self.let('s', self.vector(dtype, n))}[None, :])"
        return Stream(Value(unpacked, dtype, stream.load.shape, DATA_BOUND**2), stream.advance)

    def inner_loop(self, dtype, totals, m, n, k, bounds):
        k, header = self.steps(k, *bounds)
        quantized = dtype in ("float16", "bfloat16") and self.chance(0.12)
        streams = [self.operand(dtype, m, k)]
        streams += [
            self.dequantized(dtype, k, n) if quantized else self.operand(dtype, k, n, flipped=0.5) for _ in totals
        ]
        with self.trips(header, streams):
            a, *others = [self.fetch(stream) for stream in streams]
            for total, b in zip(totals, others):
                if self.chance(0.08):
                    scale = f"tl.load({self.input(total.dtype)} + {k.start} // {k.size})"
                    factor = self.pick(scale, f"{self.vector(total.dtype, m)}[:, None] * {scale}")
                    self.emit(f"{total.text} += {self.product(a, b).text} * {factor}")
                    continue
                sparse = self.chance(0.04)
                with (
                    self.nested(f"if tl.load({self.input('int32')} + {k.start}) > -2:")
                    if sparse
                    else contextlib.nullcontext()
                ):
                    self.add_product(total, a, b)

    def epilogue(self, total, m, n):
        name, dtype = total.text, total.dtype
        for _ in range(self.pick(0, 0, 0, 1, 1, 2)):
            kind = self.pick("bias", "rows", "relu", "residual", "centre")
            if kind == "residual":
                self.emit(
                    f"{name} += {self.operand(self.pick('float16', 'int8', dtype), m, n).load.text}.to(tl.{dtype})"
                )
            elif kind == "bias":
                self.emit(f"{name} += {self.vector(dtype, n)}[None, :]")
            elif kind == "rows":
                self.emit(f"{name} *= {self.vector(dtype, m)}[:, None]")
            elif kind == "relu":
                self.emit(f"{name} = tl.where({name} >= 0, {name}, {name} * 2)")
            else:
                self.emit(f"{name} -= {self.pick(f'tl.max({name}, 1)[:, None]', f'tl.min({name}, 0)[None, :]')}")

    def one_tile(self, dtype, m, n, k, splits):
        kind = {"int8": "int32", "float64": "float64"}.get(dtype, "float32")
        totals = [self.zeros(kind, m, n) for _ in range(1 + (m.size * n.size <= 8192 and self.chance(0.12)))]
        bounds = ()
        if splits > 1:
            share = f"tl.cdiv({k.limit}, {splits * k.size}) * {k.size}"
            first = self.let("f", f"tl.program_id(2) * {share}")
            bounds = (first, f"tl.minimum({first} + {share}, {k.limit})")
        elif self.chance(0.1):
            bounds = ("0", f"tl.minimum({self.pick(m.start, n.start)}, {k.limit})")
        with (
            self.nested(f"for {self.name('i')} in range({self.number(2)}):")
            if self.chance(0.06)
            else contextlib.nullcontext()
        ):
            for _ in range(1 + self.chance(0.1)):
                self.inner_loop(dtype, totals, m, n, k, bounds)
        if len(totals) > 1:
            self.emit(f"{totals[0].text} = tl.maximum({totals[0].text}, {totals[1].text})")
        self.epilogue(totals[0], m, n)
        self.write(totals[0], m, n, atomic=splits > 1)

    def kernel(self):
        dtype = self.factor_dtype()
        sizes = (16, 32, 64, 64, 64, 64, 128, 128) if DTYPES[dtype].itemsize < 4 else (16, 32, 64, 64)
        m, n = (self.cut(self.pick(*sizes), 1, 1, 2, 2, 3) for _ in range(2))
        if m.size == 64 and self.chance(0.15):
            n = self.cut(self.pick(256, 256, 48, 96, 8), 1, 2)
        k = self.cut(self.pick(32, 64, 64, 128 if "8" in dtype else 16), 0, 1, 2, 3, 3, 4, 5, 7)
        for cut in (m, n):
            if not cut.extent:
                cut.extent, cut.limit = cut.size, self.argument(cut.size)
        tiles, order = self.tiles_in(m) * self.tiles_in(n), self.weighted({"line": 5, "plane": 3, "persistent": 2})
        self.axes = {"line": [tiles], "plane": [self.tiles_in(m), self.tiles_in(n)]}.get(order, [self.pick(1, 2, 3)])
        splits = 2 if self.chance(0.1) else 1
        if splits > 1:
            self.axes = [*self.axes, 1][:2] + [splits]
        elif tiles < 5 and self.chance(0.25):
            self.add_batch(self.pick(len(self.axes), 2))
        count = f"tl.cdiv({m.limit}, {m.size}) * tl.cdiv({n.limit}, {n.size})"
        header = f"for tile in tl.range(tl.program_id(0), {count}, tl.num_programs(0), flatten={self.chance(0.5)}):"
        with self.nested(header) if order == "persistent" else contextlib.nullcontext():
            if order == "plane":
                row, column = "tl.program_id(0)", "tl.program_id(1)"
            else:
                row, column = self.place_tile("tile" if order == "persistent" else "tl.program_id(0)", m, n)
            if self.chance(0.06):
                self.emit(f"if {row} + {column} == {self.number(1)}:")
                self.emit(f"    {'continue' if order == 'persistent' else 'return'}")
            self.one_tile(dtype, m.at(f"({row} * {m.size})"), n.at(f"({column} * {n.size})"), k, splits)
        return "\n".join(self.lines)


class Attention(Products):
    """The exponents are clamped to small whole numbers, so that all sums stay exact."""

    def weights(self, exponent, dtype):
        text = self.let("v", f"tl.exp2(tl.minimum(tl.maximum({exponent}, 0.0), 3.0))")
        return text, Value(f"{text}.to(tl.{dtype})", dtype, self.scores_shape, 8)

    def scores(self, fixed, moving, rows, keys, causal):
        scores = self.let("v", self.product(fixed, moving).text)
        self.scores_shape = (rows.size, keys.size)
        if self.chance(0.12):
            bias = self.operand("float16", rows, keys.at(keys.start, moves=False), flipped=0)
            self.emit(f"{scores} += {bias.load.text}.to(tl.float32)")
        if causal or self.chance(0.3):
            columns = self.along(keys, keys.start, 1)
            kept = f"{self.along(rows, rows.start, 0)} >= {columns}" if causal else f"{columns} < {keys.limit}"
            self.emit(f"{scores} = tl.where({kept}, {scores}, {self.pick('-1000.0', 'float(' + repr('-inf') + ')')})")
        return scores

    def forward_loop(self, q, state, rows, keys, depths, bounds, causal):
        (total, top, mass), (keys, header) = state, self.steps(keys, *bounds)
        streams = [self.operand(q.dtype, depths[0], keys, flipped=0.85), self.operand(q.dtype, keys, depths[1])]
        with self.trips(header, streams):
            k, early = self.fetch(streams[0]), self.chance(0.3) and self.fetch(streams[1])
            scores = self.scores(q, k, rows, keys, causal)
            new_top = self.let("v", f"tl.maximum({top}, tl.max({scores}, 1))")
            wide, p = self.weights(f"{scores} - {new_top}[:, None] + 3.0", q.dtype)
            fade = self.let("v", f"tl.exp2(tl.minimum({new_top} - {top}, 1.0))")
            self.emit(f"{mass} = {mass} * {fade} + tl.sum({wide}, 1)")
            self.emit(f"{total.text} = {total.text} * {fade}[:, None]")
            self.add_product(total, p, early or self.fetch(streams[1]))
            self.emit(f"{top} = {new_top}")

    def forward(self, dtype, rows, keys, depths):
        q, total = (
            self.fetch(self.operand(dtype, rows, depths[0], flipped=0.05)),
            self.zeros("float32", rows, depths[1]),
        )
        if "8" not in dtype and self.chance(0.25):
            self.emit(f"{q.text} = ({q.text}.to(tl.float32) * 2.0).to(tl.{dtype})")
        top, mass = self.let("v", f"tl.full(({rows.size},), -500.0, tl.float32)"), self.zeros("float32", rows).text
        diagonal = f"tl.minimum({rows.start} // {keys.size} * {keys.size}, {keys.limit})"
        end = f"tl.minimum({rows.start} + {rows.size}, {keys.limit})"
        loaded = f"tl.minimum((tl.load({self.input('int32')} + {rows.start}) + 3) * {keys.size // 2}, {keys.limit})"
        plans = {(((), False),): 5, ((("0", end), True),): 2, ((("0", loaded), False),): 1}
        plans[(("0", diagonal), False), ((diagonal, end), True)] = 3
        for bounds, causal in self.weighted(plans):
            self.forward_loop(q, (total, top, mass), rows, keys, depths, bounds, causal)
        if self.chance(0.5):
            self.emit(f"{total.text} -= {mass}[:, None]")
        self.write(total, rows, depths[1])
        self.write_vector(f"{top} + {mass}", "float32", rows)

    def backward(self, dtype, rows, others, depths):
        k, v = (self.fetch(self.operand(dtype, rows, depth, flipped=0.05)) for depth in depths)
        dk, dv = (self.zeros("float32", rows, depth) for depth in depths)
        causal = self.chance(0.4)
        others, header = self.steps(others, *[f"{rows.start} // {others.size} * {others.size}"] * causal)
        streams = [self.operand(dtype, others, depth, flipped=0.1) for depth in depths]
        add_to_dq = self.chance(0.3) and self.output("float32", others, depths[0], atomic=True)
        with self.trips(header, streams):
            q, grad = (self.fetch(stream) for stream in streams)
            scores = self.scores(k, q.but(f"tl.trans({q.text})"), rows, others, causal)
            wide, p = self.weights(f"{scores} - {self.vector('float32', others)}[None, :]", dtype)
            self.add_product(dv, p, grad)
            dp = self.product(v, grad.but(f"tl.trans({grad.text})")).text
            ds = p.but(self.let("v", f"tl.minimum(tl.maximum({wide} * {dp}, -8.0), 8.0).to(tl.{dtype})"))
            self.add_product(dk, ds, q)
            if add_to_dq:
                add_to_dq(self.product(ds.but(f"tl.trans({ds.text})"), k).text, others, depths[0])
        self.write(dk, rows, depths[0])
        self.write(dv, rows, depths[1])

    def depth(self, *sizes):
        size = self.pick(*sizes)
        extent = size - 16 * (self.ragged and size > 32 and self.chance(0.3))
        return Cut(size, extent, self.number(extent))

    def kernel(self):
        dtype = self.weighted({"float16": 10, "bfloat16": 5, "float32": 1, "float8e4nv": 1})
        least, most = 32 if "8" in dtype else 16, 64 if dtype == "float32" else 128
        rows = self.cut(self.pick(32, 64, 64, 64, most), 1, 2, 2, 3)
        keys = self.cut(self.pick(least, 32, 64, 64, most), 0, 1, 2, 3, 3, 4, 5)
        depths = [self.depth(least, 32, 64, 64, most)] * 2
        if self.chance(0.2):
            depths[1] = self.depth(least, 32, 64)
        self.axes = [self.tiles_in(rows)]
        if self.chance(0.4):
            self.add_batch(1)
        block = self.let("m", self.pick("tl.program_id(0)", "tl.num_programs(0) - 1 - tl.program_id(0)"))
        self.pick(self.forward, self.forward, self.backward)(dtype, rows.at(f"({block} * {rows.size})"), keys, depths)
        return "\n".join(self.lines)


class Recurrence(Attention):
    """Linear attention: the carried state is both the result of one dot and a factor of the next."""

    def kernel(self):
        dtype = self.pick("float16", "bfloat16", "bfloat16", "float32")
        inner, outer = self.depth(16, 32, 64, 64), self.cut(self.pick(16, 32, 64, 64), 1, 2)
        self.axes = [self.tiles_in(outer)]
        if self.chance(0.5):
            self.add_batch(1)
        outer, state = outer.at(f"(tl.program_id(0) * {outer.size})"), self.zeros("float32", inner, outer)
        if self.chance(0.4):
            self.emit(f"{state.text} += {self.operand('float32', inner, outer).load.text}")
        time, header = self.steps(self.cut(self.pick(16, 32, 64, 64), 0, 1, 2, 3, 4, 5))
        streams = [self.operand(dtype, *cuts) for cuts in ((time, inner), (inner, time), (time, outer))]
        write = self.output(self.pick("float32", dtype), time, outer)
        with self.trips(header, streams):
            q, k, v = (self.fetch(stream) for stream in streams)
            narrow = self.factor(state.but(state.text, bound=2**20), dtype)
            out = self.product(q, narrow)
            out = out.but(self.let("v", out.text))
            if self.chance(0.6):
                below = f"{self.along(time, '0', 0)} >= {self.along(time, '0', 1)}"
                within = self.product(q, k)
                self.add_product(out, self.factor(within.but(f"tl.where({below}, {within.text}, 0.0)"), dtype), v)
            write(out.text, time, outer)
            if self.chance(0.4):
                self.emit(f"{v.text} -= {self.factor(out, dtype).text}")
            if self.chance(0.5):
                self.emit(f"{state.text} *= (tl.load({self.input('int32')} + {time.start}) % 2).to(tl.float32)")
            self.add_product(state, k, v)
        self.write(state, inner, outer)
        return "\n".join(self.lines)
