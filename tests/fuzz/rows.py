"""Kernels that work along rows, as norms and losses do: long tiles, odd widths, running totals, updates in place."""

import contextlib

from .expressions import Value, on_axis
from .statements import SUM_BOUND, Statements
from .tiles import DATA_BOUND, EXACT


class Rows(Statements):
    def __init__(self, random):
        super().__init__(random)
        self.huge = self.chance(0.12)  # more than one block's registers hold
        self.height = self.pick(1, 1, 1, 2, 4) if self.huge else self.pick(1, 1, 1, 2, 8, 32)
        self.block_size = (
            self.pick(2**15, 2**16) if self.huge else self.pick(128, 128, 256, 512, 1024, 2048, 4096)
        ) // self.height
        self.shape = (self.height, self.block_size)[self.height == 1 :]
        self.sizes, self.with_dots, self.in_place = [self.block_size, self.height, 4], False, False
        self.grid = self.pick(1, 2) if self.huge else self.pick(1, 1, 2, 3, 5, 9)
        self.chunks = (
            self.pick(1, 1, 1, 2) if self.huge else self.pick(1, 1, 1, 2, 3, 5, 11 if self.block_size <= 512 else 4)
        )
        short = self.pick(0, 0, 16, 8, 1, 3, self.block_size // 2 + 1, self.block_size - 2)
        width = max(self.chunks * self.block_size - short, 1)
        self.width = self.number(width)
        self.pitch = self.width if self.chance(0.6) else self.number(width + self.pick(1, 2, 5, 16 - width % 16))
        self.masked = short or self.chance(0.6)
        self.loaded, self.always_loops = [], self.chance(0.3)

    def warps(self):
        return self.pick(8, 16, 32) if self.huge else self.enough_warps(1, 2, 4, 4, 4, 8, 16)

    def place(self, buffer):
        return self.pick("{} + {} + {}", "{} + ({} + {})").format(buffer, f"row * {self.pitch}", "column")

    def tail(self, dtype=None):
        return f", live{self.other(dtype) if dtype else ''}" if self.masked else ""

    def load_row(self):
        dtype = self.pick("float32", "float32", "float16", "bfloat16", "int32", "int8", "int64")
        buffer = self.input(dtype) if self.chance(0.4) else self.buffer("x", dtype)
        place = self.weighted(
            {self.place(buffer): 8, f"{buffer} + column + 0 * row": 1, f"{buffer} + row * 64 + column // 8": 1}
        )
        if self.loaded and self.chance(0.4):
            dtype, buffer, place = self.pick(*self.loaded)
        self.loaded.append((dtype, buffer, place))
        hint = self.pick("", "", "", ", eviction_policy='evict_last'", ", cache_modifier='.cg'")
        x = Value(f"tl.load({place}{self.tail(dtype)}{hint})", dtype, self.shape, DATA_BOUND)
        x = self.define(self.cast(x, "float32" if dtype in EXACT else "int32") if self.chance(0.8) else x)
        return x, buffer if place.endswith(("+ column", "+ column)")) else None

    def mixed(self, tiles):
        x = self.pick(*tiles)
        if self.chance(0.4):
            y = self.cast(self.pick(*tiles), x.dtype)
            x = x.but(f"({self.within(x, 8).text} {self.pick('+', '*', '-')} {self.within(y, 8).text})", bound=64)
        if self.chance(0.25) and self.masked:
            x = x.but(f"tl.where(live, {x.text}, {self.pick(0, 1)})")
        return x

    def per_row(self, x):
        return x.text if self.height == 1 else on_axis(x.text, 0, 2)

    def centred(self, tiles):
        x = self.mixed(tiles)
        summary = self.define(self.cast(self.reduce_along(x, len(self.shape) - 1), x.dtype))
        x, summary = self.within(x, 64), self.within(summary, 64)
        return self.define(x.but(f"({x.text} - {self.per_row(summary)})", bound=128))

    def moved(self, tiles):
        """Elements that move along the row, so that a huge one is looped over in strips."""
        axis, kind = len(self.shape) - 1, self.pick("cumsum", "cumsum", "chain", "flip", "gather", "permute", "groups")
        x, reverse = self.within(self.cast(self.mixed(tiles), "int32"), 64), self.pick("", "", ", reverse=True")
        if kind == "gather":
            at = f"tl.full({(*self.shape[:-1], 1)}, {self.argument(self.random.randrange(self.block_size))}, tl.int32)"
            return self.define(x.but(f"({x.text} - tl.gather({x.text}, {at}, {axis}))", bound=128))
        source = self.cast(tiles[0], "int32").text
        groups = f"tl.reshape({x.text}, ({self.height * self.block_size // 32}, 32))"
        text = {
            "cumsum": f"tl.cumsum({x.text}, {axis}{reverse})",
            "chain": f"tl.associative_scan(({x.text} | 1, {x.text}), {axis}, chain{reverse})[1]",
            "permute": f"tl.gather({source}, ({x.text} * 997 + column) & {self.block_size - 1}, {axis})",
            "flip": f"tl.flip({x.text}, {axis})",
            "groups": f"tl.reshape({groups} - tl.max({groups}, 1)[:, None], {self.shape})",
        }[kind]
        return self.define(Value(text, "int32", self.shape))

    def branch(self, tiles):
        x = self.define(self.within(self.cast(self.mixed(tiles), "int32"), 64))
        with self.nested(f"if pid % 2 == {self.number(self.pick(0, 1))}:"):
            self.emit(f"{x.text} = {self.within(self.cast(self.centred(tiles), 'int32'), x.bound).text}")
        return x

    def accumulate_row(self, total, tiles):
        x = self.within(self.cast(self.mixed(tiles), total.dtype), 16)
        if total.shape == self.shape:
            return self.emit(f"{total.text} += {x.text}")
        axis = 0 if total.shape == (self.block_size,) else len(self.shape) - 1
        sign = f"(1 - 2 * (tl.max({x.text}, {axis}) > 3).to(tl.{total.dtype}))"
        update = self.pick(
            f"{total.text} + tl.sum({x.text}, {axis})",
            f"{total.text} * {sign} + tl.sum({x.text}, {axis})",
            f"tl.maximum({total.text}, tl.max({x.text}, {axis}))",
            f"tl.minimum(tl.min({x.text}, {axis}), {total.text})",
        )
        return self.emit(f"{total.text} = {update}")

    def atomic_row(self):
        x = self.within(self.cast(self.variables[-1], "int32"), DATA_BOUND)
        place = " + column + 0 * row" if x.shape == self.shape else ""
        if place or not x.shape:
            order = self.pick("", ", sem='relaxed'")
            self.emit(f"tl.atomic_add({self.buffer('z', 'int32')}{place}, {x.text}{order})")

    def one_chunk(self, start, totals):
        columns = f"({start} + tl.arange(0, {self.block_size}))"
        self.emit(f"column = {columns}{'[None, :]' * (self.height > 1)}")
        self.emit(f"live = column < {self.width}")
        tiles, sources = zip(*[self.load_row() for _ in range(self.pick(1, 2, 2, 3))], strict=True)
        first, tiles = tiles[0], list(tiles)
        for _ in range(self.pick(0, 1, 1, 2)):
            tiles.append(self.centred(tiles))
        while self.chance(0.35 if self.huge else 0.1):
            tiles.append(self.pick(self.moved, self.moved, self.branch)(tiles))
        if self.chance(0.1):
            self.pick(self.barrier, self.atomic_row)()
        if not self.huge and self.chance(0.3):
            tiles.append(self.define(self.expression(self.pick("float32", "int32"), self.shape, 1)))
        for total in totals:
            self.accumulate_row(total, tiles)
        if sources[0] and self.chance(0.5 if self.grid == 1 else 0.15):
            result = self.within(self.cast(self.mixed(tiles), first.dtype), DATA_BOUND)
            shift = self.pick(0, 0, 0, 1, self.block_size, self.block_size // 2) if self.grid == 1 else 0
            self.emit(f"tl.store({self.place(sources[0])} + {self.number(shift)}, {result.text}{self.tail()})")
            if self.chance(0.4):
                back = f"{sources[0]} + row * {self.pitch} + ({self.width} - 1 - column)"
                tiles.append(self.define(first.but(f"tl.load({back}{self.tail()}).to(tl.{first.dtype})")))
        if not totals or self.chance(0.6):
            result = self.mixed(tiles[-2:])
            result = self.cast(result, self.pick(result.dtype, "float16", "float32"))
            self.emit(f"tl.store({self.place(self.buffer('y', result.dtype))}, {result.text}{self.tail()})")

    def new_totals(self):
        shapes = [self.shape[:-1]] * 3 + [self.shape[-1:]] + [self.shape]
        totals = []
        for _ in range(self.pick(0, 1, 1, 2)):
            dtype, shape = self.pick("float32", "float32", "int32"), self.pick(*shapes)
            totals.append(
                self.define(Value(f"tl.full({shape}, {self.pick(0, 0, 3)}, tl.{dtype})", dtype, shape, SUM_BOUND))
            )
        return totals

    def kernel(self):
        totals, strided = self.new_totals(), self.chance(0.3)
        stages = self.pick("", "", ", num_stages=2", ", num_stages=3")
        rows = self.argument(self.pick(1, 3) if self.huge else self.pick(0, 4, 7, 12))
        header = f"for group in tl.range(pid, {rows}, tl.num_programs(0){stages}):"
        with self.nested(header) if strided else contextlib.nullcontext():
            group = ("group" if strided else "pid") + ".to(tl.int64)" * self.chance(0.25)
            self.emit(f"row = {group}" + f" * {self.height} + tl.arange(0, {self.height})[:, None]" * (self.height > 1))
            for _ in range(1 if self.huge else self.pick(1, 1, 2, 2)):
                looped = self.chunks > 1 or self.always_loops
                end = self.pick(self.width, self.width, f"({self.width} + 0 * pid.to(tl.int64))")
                header = f"for start in tl.range(0, {end}, {self.block_size}{stages}):"
                with self.nested(header) if looped else contextlib.nullcontext():
                    self.one_chunk("start" if looped else "0", totals)
        for total in totals:
            self.store(total)
        self.add_promises()
        return "\n".join(self.lines)
