"""Writes IR with layouts of the test's choosing, and runs it. A layout lists each thread bit's index bit, or None."""

from unittest import mock

import numpy as np

import tilepy
from support import LANES, dev, host
from tilepy import _core
from tilepy.compiler._build import Options

NAMES = {"int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64", "float16": "f16", "float32": "f32"}
NAMES["float64"] = "f64"


def bits_of(shape):
    return int(np.prod(shape, dtype=int)).bit_length() - 1


def axis_bits(shape, axis):
    return range(bits_of(shape[axis + 1 :]), bits_of(shape[axis:]))


def random_shape(rng, least_bits, most_bits):
    bits = rng.randint(least_bits, most_bits)
    cuts = sorted(rng.randint(0, bits) for _ in range(rng.randint(0, 2)))
    return tuple(1 << (high - low) for low, high in zip([0, *cuts], [*cuts, bits], strict=True))


def random_layout(rng, index_bits, thread_bits, most_register_bits=5):
    """Scattered bits or runs of them, with or without copies."""
    used = min(index_bits, thread_bits)
    if rng.random() < 0.4:
        used = rng.randint(min(used, max(index_bits - most_register_bits, 0)), used)
    if rng.random() < 0.5:
        chosen = rng.sample(range(index_bits), used)
    else:
        first = rng.randint(0, min(3, index_bits)) if rng.random() < 0.6 else rng.randint(0, index_bits)
        chosen = [(first + i) % index_bits for i in range(used)]
    for _ in range(thread_bits - used):
        chosen.insert(rng.choice([len(chosen), rng.randint(0, len(chosen))]), None)
    return chosen


def without_axis(layout, shape, axis):
    gone = axis_bits(shape, axis)
    return [None if bit is None or bit in gone else bit - len(gone) * (bit >= gone.stop) for bit in layout]


def spell(shape, layout):
    return f"<{bits_of(shape)}: {' '.join('_' if bit is None else str(bit) for bit in layout)}>"


class Kernel:
    """All inputs lie in one buffer and all outputs in another."""

    def __init__(self, warps):
        self.warps, self.thread_bits = warps, (warps * LANES).bit_length() - 1
        self.lines, self.inputs, self.outputs, self.output_bytes = [], b"", [], 0

    def op(self, text, *types):
        names = [f"%v{len(self.lines)}_{i}" for i in range(len(types))]
        results = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))
        self.lines.append(f"{results} = {text}" if types else text)
        return names[0] if len(names) == 1 else names

    def type(self, scalar, shape, layout=None):
        if not shape:
            return scalar
        return f"{scalar}[{','.join(map(str, shape))}]" + (spell(shape, layout) if layout else "")

    def splat(self, value, scalar, shape):
        return self.op(f"splat {value}", self.type(scalar, shape)) if shape else value

    def constant(self, bits, scalar, shape=()):
        return self.splat(self.op(f"const {bits if scalar[0] == 'i' else hex(bits)}", scalar), scalar, shape)

    def _place(self, buffer, offset, dtype, shape):
        start = self.op(f"addptr {buffer}, {self.constant(offset, 'i32')} scale=1", "ptr")
        if shape:
            flat = self.op("range", self.type("i32", (1 << bits_of(shape),)))
            index = self.op(f"reshape {flat}", self.type("i32", shape))
            start = self.splat(start, "ptr", shape)
            start = self.op(f"addptr {start}, {index} scale={dtype.itemsize}", self.type("ptr", shape))
        return f"{start}, {self.constant(1, 'i1', shape)}"

    def load(self, array, layout):
        scalar, shape = NAMES[array.dtype.name], array.shape
        place = self._place("%source", len(self.inputs), array.dtype, shape)
        self.inputs += array.tobytes() + bytes(-array.nbytes % 16)
        text = f"load {place}, {self.constant(0, scalar, shape)} {spell(shape, layout)}"
        return self.op(text, self.type(scalar, shape, layout))

    def store(self, value, dtype, shape, layout):
        dtype = np.dtype(dtype)
        place = self._place("%sink", self.output_bytes, dtype, shape)
        self.op(f"store {place}, {value} {spell(shape, layout) if shape else ''}")
        self.outputs.append((self.output_bytes, dtype, shape))
        self.output_bytes += -(-(dtype.itemsize << bits_of(shape)) // 16) * 16

    def store_copies(self, value, dtype, shape, layout):
        """Stores what every holder has: the output gets a first axis with one entry for each copy."""
        scalar, fresh = NAMES[np.dtype(dtype).name], iter(range(bits_of(shape), 32))
        wide_layout = [next(fresh) if bit is None else bit for bit in layout]
        wide = (1 << layout.count(None), *shape)
        if shape:
            row = self.op(f"reshape {value}", self.type(scalar, (1, *shape), layout))
            value = self.op(f"broadcast {row}", self.type(scalar, wide, wide_layout))
        else:
            value = self.splat(value, scalar, wide)
        self.store(value, dtype, wide, wide_layout)

    def text(self):
        body = "\n".join(self.lines)
        return f'kernel "case" stage=laid_out (%source: ptr "source", %sink: ptr "sink") {{\n{body}\nexit\n}}\n'

    def remarks(self, gpu):
        options = Options(num_warps=self.warps)._asdict()
        tools = {"line_info": False, "dump": None, "ptxas": None, "libdevice": None}
        _, outputs = _core.optimize(self.text(), (), [], gpu, 0, **options, **tools)
        return [text for _, text in outputs["remarks"]]

    def run(self):
        """The outputs, in the order in which they were stored. `compiled` is kept."""

        @tilepy.jit
        def stand_in(source, sink):
            pass

        def optimize(function=None, *args, real=_core.optimize, **keywords):
            return real(self.text(), *args, **keywords)

        sink = dev(np.full(self.output_bytes, 0xA5, np.uint8))
        with mock.patch.object(_core, "optimize", optimize):
            self.compiled = stand_in[(1,)](dev(np.frombuffer(self.inputs, np.uint8)), sink, num_warps=self.warps)
        raw = host(sink)
        return [np.frombuffer(raw, dtype, 1 << bits_of(shape), at).reshape(shape) for at, dtype, shape in self.outputs]
