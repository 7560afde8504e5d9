"""Products whose accesses are nearly boxes: halos, shifted and reversed rows, odd bounds, convolutions. TMA may take
such an access only if it does exactly the same."""

import re

from .matmul import Matmul

MARGIN = 2**16  # before a matrix, for negative offsets


class Boxes(Matmul):
    tile_sizes = (16, 32, 64, 64, 64, 64)

    def __init__(self, random):
        super().__init__(random)
        self.style = "pointers"

    def factor_dtype(self):
        return self.weighted({"float16": 6, "bfloat16": 1, "float32": 1, "int8": 1})

    def scalar(self, cuts):
        """A small number that holds for a whole tile."""
        cut = self.pick(*cuts)
        counted = re.fullmatch(rf"\((\w+) \* {cut.size}\)", cut.start)
        trip, steps = counted[1] if counted else f"({cut.start} // {cut.size})", self.number(self.pick(2, 3))
        loaded = f"tl.load({self.input('int32')} + {self.pick(trip, 'tl.program_id(0)')})"
        return self.pick(trip, f"({trip} // {steps} - 1)", f"({trip} % {steps} - 1)", loaded, "tl.program_id(0)")

    def shifted(self, cut, cuts, axis):
        amount = self.weighted(
            {"": 6, f" + {self.number(self.pick(-16, 16, 32, -1, 3, -8))}": 3}
            | {f" + {self.scalar(cuts)} * {self.pick(1, 16, 16)}": 2}
        )
        return self.along(cut, cut.start + amount, axis)

    def odd_bound(self, cut, at):
        limit = self.pick(cut.limit, cut.limit, f"{cut.limit} - {self.scalar([cut])}", self.limit(cut.extent - 5))
        least = self.pick("0", "0", self.number(self.pick(16, 3, -5)))
        return self.weighted(
            {f"{at} < {limit}": 5, f"{limit} > {at}": 1, f"{at} <= {limit}": 1, f"{at} >= {least}": 2}
            | {f"{at} > {least}": 1, f"({at} >= {least}) & ({at} < {limit})": 4, f"{limit} - {at} > 0": 1}
            | {
                f"{at}.to(tl.uint32) < {cut.limit}.to(tl.uint32)": 1,
                f"~({at} >= {limit})": 0.5,
                f"{at} * 2 < {limit}": 0.3,
            }
        )

    def cut(self, size, *counts):
        cut = super().cut(size, *counts)
        return cut.at("0", limit=self.let("k", f"{cut.limit} + 0 * tl.program_id(0)"))

    def bounds(self, cuts, axes):
        terms = [super().bounds(cuts, axes)] * bool(axes)
        if self.chance(0.3):
            axis = self.pick(0, 1)
            terms.append(f"({self.odd_bound(cuts[axis], self.shifted(cuts[axis], cuts, axis))})")
        if self.chance(0.1):
            terms.append(f"({self.scalar(cuts)} != {self.number(1)})")
        return " & ".join(terms)

    def pixels(self, cut, cuts, axis):
        """The rows of an image, moved by a tap; and where they stay inside."""
        at, width = self.along(cut, cut.start, axis), self.number(self.pick(8, 12, 16, 64))
        down, across = self.scalar(cuts), self.scalar(cuts)
        if self.chance(0.3):
            across = f"tl.load({self.input('int32')} + {self.along(cuts[1 - axis], cuts[1 - axis].start, 1 - axis)})"
        column, row = f"{at} % {width} + {across}", f"{at} // {width} + {down}"
        return f"({at} + {down} * {width} + {across})", [f"{column} >= 0", f"{column} < {width}", f"{row} >= 0"]

    def pointer_stream_of(self, base, cuts, strides, dtype):
        terms, conditions = [], []
        for axis, cut in enumerate(cuts):
            at, inside = self.pixels(cut, cuts, axis) if self.chance(0.1) else (self.shifted(cut, cuts, axis), [])
            conditions += inside + [self.odd_bound(cut, at) for _ in range(self.pick(0, 1, 1, 1, 2))]
            if self.chance(0.06):
                at = self.pick(f"({cut.limit} - 1 - {at})", f"({at} % {self.argument(max(cut.extent, 1))})")
            stride = self.argument(self.pick(0, 16, -16, 8)) if self.chance(0.05) else strides[axis]
            unsigned = f"(({at} + 64).to(tl.uint32) * ({stride} + 0 * {cut.limit}).to(tl.uint32))"
            terms.append(self.weighted({f"{at} * {stride}": 20, f"({at} << {self.pick(0, 4, 7)})": 1, unsigned: 1}))
        if self.chance(0.3):
            terms.append(f"{self.scalar(cuts)} * {self.number(self.pick(16, 256, 8, 1))}")
        if self.chance(0.15):
            conditions.append(f"{self.scalar(cuts)} {self.pick('<', '>=', '!=')} {self.number(1)}")
        self.random.shuffle(terms)
        mask = " & ".join(f"({condition})" for condition in conditions)
        return f"tl.load({base} + {MARGIN} + {' + '.join(terms)}{mask and f', {mask}, other=0'})", ""
