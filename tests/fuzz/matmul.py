"""Matrix products: any order of tiles, split K, weights that need unpacking, and epilogues."""

import contextlib
from types import MappingProxyType

from .expressions import Value
from .products import Products
from .statements import Stream
from .tiles import DATA_BOUND, DTYPES


class Matmul(Products):
    tile_sizes = (16, 32, 64, 64, 64, 64, 128, 128)
    orders = MappingProxyType({"line": 5, "plane": 3, "persistent": 2})

    def place_tile(self, tile, m, n):
        across, down = f"tl.cdiv({n.limit}, {n.size})", f"tl.cdiv({m.limit}, {m.size})"
        if self.chance(0.5):
            return self.let("m", f"{tile} // {across}"), self.let("c", f"{tile} % {across}")
        band = self.pick(2, 8)
        first = self.let("f", f"{tile} // ({band} * {across}) * {band}")
        height = self.let("h", f"min({down} - {first}, {band})")
        inside = f"{tile} % ({band} * {across})"
        return self.let("m", f"{first} + {inside} % {height}"), self.let("c", f"{inside} // {height}")

    def packed(self, dtype, k, n):
        """Several weights in a word, along either axis, and a scale for each group of K."""
        kind, count = self.pick(("int32", 8), ("int32", 4), ("uint8", 2), ("int8", 4))
        rows, columns = self.along(k, k.start, 0), self.along(n, n.start, 1)
        pitch = self.number(-(-n.extent // 16) * 16)
        place, position = self.pick(
            *[(f"{rows} // {count} * {pitch} + {columns}", rows)] * 2,
            (f"{rows} * {pitch} + {columns} // {count}", columns),
            (f"{columns} * {self.number(64)} + {rows} // {count}", rows),
        )
        mask = self.pick("", f", {rows} < {k.limit}, other=0", f", {self.bounds((k, n), (0, 1))}, other=0")
        shift = f"({position} % {count} * {8 * DTYPES[kind].itemsize // count}).to(tl.{kind})"
        weights = f"(((tl.load({self.input(kind)} + {place}{mask}) >> {shift}) & 3).to(tl.int32) - 2).to(tl.{dtype})"
        group = f"{self.pick(rows, k.start)} // {self.number(self.pick(16, 32, 48, 128))}"
        scale = f"tl.load({self.input(dtype)} + {group} * {pitch} + {columns})"
        return Stream(Value(f"({weights} * {scale})", dtype, (k.size, n.size), 8))

    def dequantized(self, dtype, k, n):
        if self.chance(0.5):
            return self.packed(dtype, k, n)
        stream = self.operand("int8", k, n)
        unpacked = self.pick(stream.load.text, f"(({stream.load.text} >> 1) & 3)") + f".to(tl.{dtype})"
        if self.chance(0.5):
            unpacked = f"({unpacked} * {self.let('s', self.vector(dtype, n))}[None, :])"
        return Stream(Value(unpacked, dtype, stream.load.shape, DATA_BOUND**2), stream.advance)

    def inner_loop(self, dtype, totals, m, n, k, bounds):
        k, header = self.steps(k, *bounds)
        quantized = dtype in ("float16", "bfloat16") and self.chance(0.2)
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
                with self.sometimes(0.04, f"if tl.load({self.input('int32')} + {k.start}) > -2:"):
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
        with self.sometimes(0.06, f"for {self.name('i')} in range({self.number(2)}):"):
            for _ in range(1 + self.chance(0.1)):
                self.inner_loop(dtype, totals, m, n, k, bounds)
        if len(totals) > 1:
            self.emit(f"{totals[0].text} = tl.maximum({totals[0].text}, {totals[1].text})")
        self.epilogue(totals[0], m, n)
        self.write(totals[0], m, n, atomic=splits > 1)

    def cuts(self, dtype):
        sizes = self.tile_sizes if DTYPES[dtype].itemsize < 4 else (16, 32, 64, 64)
        m, n = (self.cut(self.pick(*sizes), 1, 1, 2, 2, 3) for _ in range(2))
        if m.size == 64 and self.chance(0.15):
            n = self.cut(self.pick(256, 256, 48, 96, 8, 40, 176), 1, 2)
        if m.size > 16 and self.chance(0.06):
            m = self.cut(self.pick(48, 80, 96, 256 if n.size <= 64 else 192), 1, 2)
        k = self.cut(self.pick(32, 64, 64, 48, 128 if "8" in dtype else 16), 0, 1, 2, 3, 3, 4, 5, 7)
        if self.chance(0.03):  # so large that stages must be given up
            k = self.cut(self.pick(128, 256), 2, 3)
        if self.chance(0.03):  # more programs than a real GPU holds at once, so that persistent blocks loop
            m, n, k = self.cut(64, 140), self.cut(self.pick(16, 32), 3), self.cut(32, 1, 2)
        return m, n, k

    def kernel(self):
        dtype = self.factor_dtype()
        m, n, k = self.cuts(dtype)
        for cut in (m, n):
            if not cut.extent:
                cut.extent, cut.limit = cut.size, self.argument(cut.size)
        tiles, order = self.tiles_in(m) * self.tiles_in(n), self.weighted(self.orders)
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
        self.add_promises()
        return "\n".join(self.lines)


class Bands(Matmul):
    """Grids of more rows than one band has, whose programs a persistent kernel takes in another order."""

    orders, spendthrift = MappingProxyType({"plane": 1}), 1

    def cuts(self, dtype):
        return (
            self.cut(64, 1, 2, 3),
            self.cut(self.pick(16, 32, 64), 8, 9, 11, 16, 18),
            self.cut(self.pick(32, 64), 2, 3),
        )

    def warps(self):
        return 4
