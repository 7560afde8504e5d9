"""Loops with chains of dots: attention, forward and backward, and chunked recurrences."""

from .expressions import Value
from .products import Cut, Products
from .statements import Stream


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
        stored = self.paged(keys) if self.chance(0.15) else keys
        streams = [self.operand(q.dtype, depths[0], stored, flipped=0.85), self.operand(q.dtype, stored, depths[1])]
        with self.trips(header, streams):
            if self.chance(0.06):
                self.emit(f"if tl.load({self.input('int32')} + {keys.start} + {rows.start}) > 1:")
                self.emit(f"    {self.pick('continue', 'break')}")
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

    def backward_loop(self, k, v, dk, dv, rows, others, depths):
        dtype = k.dtype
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

    def backward(self, dtype, rows, others, depths):
        k, v = (self.fetch(self.operand(dtype, rows, depth, flipped=0.05)) for depth in depths)
        dk, dv = (self.zeros("float32", rows, depth) for depth in depths)
        with self.sometimes(0.15, f"for head in range({self.number(2)}):"):
            self.backward_loop(k, v, dk, dv, rows, others, depths)
        self.write(dk, rows, depths[0])
        self.write(dv, rows, depths[1])

    def depth(self, *sizes):
        size = self.pick(*sizes)
        extent = size - self.pick(16, 16, 8, 24, size // 2 - 3) * (self.ragged and size > 32 and self.chance(0.5))
        if extent % 8 == 0 and self.chance(0.3):
            size = extent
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
        header = f"for block in range(tl.program_id(0), {self.number(self.axes[0])}, tl.num_programs(0)):"
        with self.sometimes(0.15, header):
            if self.indent:
                self.axes[0] = self.pick(1, 2)
            else:
                self.emit(f"block = {self.pick('tl.program_id(0)', 'tl.num_programs(0) - 1 - tl.program_id(0)')}")
            direction = self.pick(self.forward, self.forward, self.backward)
            direction(dtype, rows.at(f"(block * {rows.size})"), keys, depths)
        return "\n".join(self.lines)


class Recurrence(Attention):
    """Linear attention: the carried state is both the result of one dot and a factor of the next."""

    def feedback(self, dtype, streams, time, outer):
        """Takes the last stream from an array that the loop writes ahead of its reads; returns where it writes."""
        pitch = self.number(outer.size * self.tiles_in(outer))
        batch = self.batch and f" + {self.batch} * {8 * time.size} * {pitch}"
        place = f"{self.buffer('x', dtype)}{batch} + {self.along(time, time.start, 0)} * {pitch}"
        place += f" + {self.along(outer, outer.start, 1)}"
        streams[-1] = Stream(streams[-1].load.but(f"tl.load({place})"))
        return f"{place} + {self.pick(time.size, 2 * time.size, 1, 0)} * {pitch}"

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
        feedback = self.chance(0.35) and self.feedback(dtype, streams, time, outer)
        with self.trips(header, streams):
            q, k, v = (self.fetch(stream) for stream in streams)
            narrow = self.factor(state.but(state.text, bound=2**20), dtype)
            out = self.product(q, narrow)
            out = out.but(self.let("v", out.text))
            if self.chance(0.6):
                below = f"{self.along(time, '0', 0)} {self.pick('>=', '>')} {self.along(time, '0', 1)}"
                within = self.product(q, k)
                self.add_product(out, self.factor(within.but(f"tl.where({below}, {within.text}, 0.0)"), dtype), v)
            write(out.text, time, outer)
            if feedback:
                self.emit(f"tl.store({feedback}, {self.factor(out, dtype).text})")
            if self.chance(0.4):
                self.emit(f"{v.text} -= {self.factor(out, dtype).text}")
            if self.chance(0.5):
                self.emit(f"{state.text} *= (tl.load({self.input('int32')} + {time.start}) % 2).to(tl.float32)")
            self.add_product(state, k, v)
        self.write(state, inner, outer)
        return "\n".join(self.lines)
