"""Kernels as TorchInductor writes them: several passes over a row, which load again what they loaded or stored, with
indices that are divided, and costly reductions between them."""

import contextlib
import dataclasses
import math

from .expressions import Value, on_axis
from .statements import Statements
from .tiles import EXACT

BOUND = 17  # of all that is stored


@dataclasses.dataclass
class Row:
    dtype: str
    place: str
    mask: str


class Passes(Statements):
    def __init__(self, random):
        super().__init__(random)
        self.with_dots, self.in_place = False, False
        self.height = self.pick(1, 1, 1, 2, 4, 8, 32, 64, 3)
        self.block_size = self.pick(*[n for n in (8, 32, 48, 128, 128, 256, 512, 2048) if n * self.height <= 4096])
        if self.chance(0.02):  # more than one block's registers hold
            self.height, self.block_size = 1, 2**15
        self.shape = (self.height, self.block_size)[self.height == 1 and self.chance(0.5) :]
        self.sizes, self.largest = [self.block_size, self.height], math.prod(self.shape)
        self.grid, self.chunks = self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2, 2, 3, 4, 6, 9)
        self.chunks = min(self.chunks, 2**16 // self.block_size)
        self.pitch = (self.chunks + 2) * self.block_size
        width = self.chunks * self.block_size - self.pick(0, 0, 1, 4, self.block_size // 2)
        self.width = self.argument(width) if self.chance(0.3) else str(width)
        self.looped, self.debug = self.chunks > 1 or self.chance(0.5), self.chance(0.15)
        self.skewed = False  # whether views meet from different positions, so that each store needs barriers
        self.rows = self.overlapping_rows() if self.chance(0.3) else []
        for _ in range(self.pick(1, 2, 3)):
            dtype = self.pick("int32", "int32", "float32", "float32", "float16", "bfloat16", "int8", "int64")
            self.rows.append(self.row_of(self.buffer("x", dtype), dtype))

    def warps(self):
        return self.enough_warps(1, 2, 4, 4, 8, 8, 16, 16)

    def row_of(self, array, dtype):
        if array[0] == "x" and self.chance(0.1):  # so that it may point anywhere
            array += f".to(tl.int64).to(tl.pointer_type(tl.{dtype}))"
        return Row(dtype, f"{array} + (column + {self.pitch} * row)", self.pick("live", "live", "live", ""))

    def overlapping_rows(self):
        dtype, self.skewed = self.pick("int32", "float32", "int8"), self.chance(0.4)
        whole, step = self.buffer("x", dtype), self.pick(1, 4) if self.skewed else self.block_size
        self.views = {f"h{i}": (whole, self.pick(0, 0, step)) for i in range(2)}
        return [self.row_of(view, dtype) for view in self.views]

    # ---- Accesses ----

    def varied(self, row):
        """Rarely a place or a mask that is nearly the row's own."""
        shift = self.pick(1, self.block_size // 2, self.block_size) if row.place[0] == "x" and self.chance(0.1) else 0
        mask = self.pick("", "live", "column % 3 != 1") if self.chance(0.1) else row.mask
        return Row(row.dtype, row.place + f" + {shift}" * bool(shift), mask)

    def read(self):
        row = self.varied(self.pick(*self.rows))
        hint = self.pick("", ", eviction_policy='evict_last'", ", eviction_policy='evict_first'")
        hint = self.pick(", cache_modifier='.cg'", ", volatile=True") if self.chance(0.05) else hint
        mask = row.mask and f", {row.mask}, other={self.pick(0, 0, 1, -3)}"
        return self.define(Value(f"tl.load({row.place}{mask}{hint}).to(tl.int32)", "int32", self.shape))

    def write(self, x):
        row = self.varied(self.pick(*self.rows))
        value = f"({x} % {BOUND}).to(tl.{row.dtype})" if row.dtype in EXACT or self.chance(0.8) else f"{x} % 3 == 0"
        if self.skewed:
            self.barrier()
        self.emit(f"tl.store({row.place}, {value}{row.mask and ', '}{row.mask})")
        if self.skewed or self.chance(0.15):
            self.barrier()

    def divided_index(self):
        """Now and then negative, wrapped or beyond 32 bits, so that guards fail."""
        wide = self.chance(0.5)
        first = self.pick(0, 0, 0, 5, -7, 2**31 - 40, *[2**32 - 40, 2**40] * wide)
        index = f"(column{'.to(tl.int64)' * wide} + {self.pitch} * row + {self.argument(first)})"
        for _ in range(self.pick(1, 2, 2, 3)):
            divisor = self.pick(1, 2, 3, 7, 16, 56, 1000, -3, 2**31 - 1, *[2**32 - 1, 2**32, 2**32 + 3] * wide)
            index = f"({index} {self.pick('//', '%')} {self.argument(divisor) if self.chance(0.5) else divisor})"
        if self.chance(0.5):
            index = f"tl.load({self.buffer('x', 'int32')} + 1000 + {index} % 1000)"
        return self.define(Value(f"{index}.to(tl.int32)", "int32", self.shape))

    # ---- Passes ----

    def summary(self, x):
        """Of each row or each column, as a tile that broadcasts. Most of these reductions do not commute."""
        axis = self.pick(len(self.shape) - 1, self.random.randrange(len(self.shape)))
        x += self.pick("", "", ".to(tl.int64)")
        same = f"({x} * 0 + {self.pick(1, 3)})"
        text = self.pick(
            f"tl.sum({x}, {axis})",
            f"tl.argmax({x}, {axis})",
            f"tl.reduce(({self.pick(f'{x} | 1', same)}, {x}), {axis}, chain)[1]",
            *[f"tl.reduce(({self.pick(f'{x} | 1', same)}, {x}, {self.pick(f'{x} | 5', same)}), {axis}, corner)[1]"] * 2,
        )
        name = self.name("s")
        self.emit(f"{name} = {text}.to(tl.int32)")
        return name if len(self.shape) == 1 else on_axis(name, 1 - axis, 2)

    def one_chunk(self, start, total, summaries):
        self.emit(f"column = {start} + {self.positions(self.shape, len(self.shape) - 1)}")
        self.emit(f"live = column < {self.width}")
        x = self.read().text
        for _ in range(self.pick(1, 2, 2, 3, 4)):
            kind = self.weighted(
                {"read": 4, "write": 4, "index": 1.5, "summary": 0.5, "scan": 0.3, "assert": 2 * self.debug}
            )
            if kind == "write":
                self.write(f"({x} + {self.pick(1, *summaries)})")
            elif kind == "scan":
                scan = f"tl.associative_scan(({x} * 0 + 3, {x}), {self.random.randrange(len(self.shape))}, chain)"
                x = self.define(Value(f"{scan}[{self.pick(0, 1)}]", "int32", self.shape)).text
            elif kind == "assert":
                self.emit(f"tl.device_assert({self.pick(f'{x} | 1 != 0', 'column >= 0')}, 'never')")
            else:
                y = (
                    self.summary(x)
                    if kind == "summary"
                    else (self.read if kind == "read" else self.divided_index)().text
                )
                x = self.define(Value(f"{x} * 3 + {y}", "int32", self.shape)).text
        self.emit(f"{total.text} = {total.text} * 5 + {x}")

    def between_passes(self):
        kind = self.weighted({"nothing": 6, "barrier": 3, "count": 1, "return": 0.3})
        if kind == "barrier":
            self.barrier()
        elif kind == "count":
            order = self.pick("", ", sem='relaxed'")
            self.emit(
                f"tl.atomic_add({self.buffer('z', 'float32')} + tl.arange(0, 4), tl.full((4,), 1, tl.float32){order})"
            )
        elif kind == "return":
            with self.nested(f"if pid == {self.argument(1)}:"):
                self.emit("return")

    def kernel(self):
        total, summaries = self.define(Value(f"tl.zeros({self.shape}, tl.int32)", "int32", self.shape)), []
        repeated = self.chance(0.15)
        with self.nested(f"for again in range({self.number(2)}):") if repeated else contextlib.nullcontext():
            rows = f" * {self.height} + tl.arange(0, {self.height})[:, None]" * (len(self.shape) > 1)
            self.emit(f"row = pid{'.to(tl.int64)' * self.chance(0.2)}{rows}")
            for _ in range(self.pick(2, 2, 3, 4)):
                header = f"for start in range(0, {self.width}, {self.block_size}):"
                with self.nested(header) if self.looped else contextlib.nullcontext():
                    self.one_chunk("start" if self.looped else "0", total, summaries)
                if self.chance(0.6):
                    summaries.append(self.summary(total.text))
                    self.emit(f"{total.text} += {summaries[-1]}")
                self.between_passes()
        self.store(total)
        return "\n".join(self.lines)
