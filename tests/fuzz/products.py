"""The parts of kernels as libraries write them, each in a random wording."""

import contextlib
import dataclasses

from .expressions import Value, is_pow2, on_axis
from .statements import Statements, Stream
from .tiles import DATA_BOUND, DTYPES

OVERWRITABLE = [(dtype, 0) for dtype in ("float16", "bfloat16", "float32")]  # aligned, as a descriptor needs


@dataclasses.dataclass
class Cut:
    """A tile's place on one axis of a matrix."""

    size: int
    extent: int
    limit: str  # the extent in the kernel
    start: str = "0"
    moves: bool = False  # by `size` on each trip of a loop, which starts at `first`
    first: str = "0"
    jumps: bool = False  # it moves, but to any place

    def at(self, start, **changes):
        return dataclasses.replace(self, start=start, **changes)


def moves_evenly(cuts):
    return any(cut.moves and not cut.jumps for cut in cuts)


class Products(Statements):
    """What the families share: matrices in every style of access, loops, and ways to write a result."""

    def __init__(self, random):
        super().__init__(random)
        self.lines, self.axes, self.batch, self.in_place = [], [1], "", False
        self.ragged, self.wide = self.chance(0.6), self.chance(0.15)
        self.overwritten = ""  # an input that the result goes to
        self.by_tables = self.chance(0.15)
        self.filler = int(self.chance(0.25))  # in both factors, or it would be multiplied by zero
        self.style = self.weighted({"pointers": 6, "block": 2, "descriptor": 2})

    def grid_shape(self):
        return self.axes

    def warps(self):
        return self.enough_warps(4, 4, 4, 4, 4, 4, 8, 8, 8, 8, 2, 16)

    def let(self, prefix, text):
        name = self.name(prefix)
        self.emit(f"{name} = {text}")
        return name

    def cut(self, size, *counts):
        extent = max(self.pick(*counts) * size - self.ragged * self.pick(0, 16, size // 2, size // 2, 3, size - 1), 0)
        limit = self.argument(extent) if self.chance(0.8) else f"tl.full((), {extent}, tl.int32)"
        if self.chance(0.5 * self.by_tables):
            limit = self.let("k", f"tl.minimum({limit}, {limit} + {self.from_table()})")
        return Cut(size, extent, limit)

    def from_table(self):
        """A small number that only the device knows, as the start or length of one of several sequences is."""
        return f"(tl.load({self.input('int32')} + tl.program_id({self.pick(0, 1)})) + {DATA_BOUND})"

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
        base = self.overwritten if self.overwritten and kind == "y" else base
        if self.batch and (kind != "x" or self.chance(0.8)):
            base = f"({base} + {self.batch} * {self.number(pitch * max(cuts[0].extent, 1))})"
        if kind == "x" and self.chance(0.7 * self.by_tables):
            base = f"({base} + {self.from_table()} * {self.number(pitch)})"
            if self.chance(0.25):
                base = f"{base}.to(tl.int64).to(tl.pointer_type(tl.{dtype}))"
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
        if not moves_evenly(cuts) or self.chance(0.4):
            return f"tl.load({self.window('block', base, cuts, strides, [c.start for c in cuts], order)}, {check})", ""
        starts = [cut.first if cut.moves else cut.start for cut in cuts]
        window = self.let("w", self.window("block", base, cuts, strides, starts, order))
        return (
            f"tl.load({window}, {check})",
            f"{window} = tl.advance({window}, {tuple(c.size * c.moves for c in cuts)})",
        )

    def paged(self, cut):
        """The tile that a table names for this trip."""
        page = f"tl.load({self.input('int32')} + {cut.start} // {cut.size}) + {DATA_BOUND}"
        return cut.at(f"(({page}) % {self.tiles_in(cut)} * {cut.size})", jumps=True)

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
        carried = moves_evenly(cuts) and self.chance(0.55)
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
        other = self.pick("", *[f", other={self.filler}{'.0' * ('float' in dtype)}"] * 6)
        return f"tl.load({pointer}{f', {self.bounds(cuts, masked)}{other}' if masked else ''})", advance

    def stacked_load(self, base, cuts, strides):
        """From one of several matrices; the last is beyond the tensor."""
        (rows, columns), which = cuts, self.pick("1", "tl.program_id(0) % 3")
        shape, steps = f"2, {rows.limit}, {columns.limit}", f"{rows.limit} * {strides[0]}, {strides[0]}, 1"
        window = self.let("w", f"tl.make_tensor_descriptor({base}, ({shape}), ({steps}), {1, rows.size, columns.size})")
        return f"tl.reshape({window}.load(({which}, {rows.start}, {columns.start})), {rows.size, columns.size})"

    def operand(self, dtype, *cuts, flipped=0.25):
        """A tile of a new matrix, which with that probability is stored transposed."""
        shape, flip = (cuts[0].size, cuts[1].size), self.chance(flipped)
        self.largest = max(self.largest, 2 * shape[0] * shape[1])
        stored = cuts[::-1] if flip else cuts
        style = self.style_for(dtype, stored)
        base, strides = self.matrix("x", dtype, stored, style)
        by_strides = flip and style != "descriptor" and self.chance(0.6)
        if by_strides:
            stored, strides = cuts, strides[::-1]
        if style == "descriptor" and self.chance(0.2):
            text, advance = self.stacked_load(base, stored, strides), ""
        elif style == "descriptor":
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

    def sometimes(self, probability, header):
        return self.nested(header) if self.chance(probability) else contextlib.nullcontext()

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
        inputs = [name for name, form in self.buffers.items() if name[0] == "x" and form in OVERWRITABLE]
        if inputs and total.dtype == "float32" and max(self.axes) == 1 and self.chance(0.6):
            self.overwritten = self.pick(*inputs)
        dtype = self.buffers[self.overwritten][0] if self.overwritten else dtype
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
