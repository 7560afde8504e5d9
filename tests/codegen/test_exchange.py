"""Every op that exchanges data between threads, over seeded random layouts. Each copy of a result is checked."""

import os
import random

import numpy as np
import pytest
from laid_out import NAMES, Kernel, axis_bits, bits_of, random_layout, random_shape, spell, without_axis

from support import LANES

LANE_BITS = LANES.bit_length() - 1
CASES = 6  # in one kernel
SEEDS = range(int(os.environ.get("TILEPY_TEST_SEEDS", "24")))
DTYPES = [np.dtype(name) for name in NAMES]


def check(seed, case):
    """`case` adds to the kernel, and returns what each of its outputs must hold."""
    rng = random.Random(f"{case.__name__} {seed}")
    k = Kernel(rng.choice([1, 2, 4, 4, 8, 1024 // LANES] if seed else [4]))
    numbers = np.random.default_rng(seed)
    wanted = [array for _ in range(CASES) for array in case(k, rng, numbers)]
    for number, (got, want) in enumerate(zip(k.run(), wanted, strict=True)):
        np.testing.assert_array_equal(got, np.broadcast_to(want, got.shape), f"output {number} of\n{k.text()}")


def some_tile(k, rng, spare_bits=4):
    shape = random_shape(rng, 1, min(k.thread_bits + spare_bits, 12))
    return shape, random_layout(rng, bits_of(shape), k.thread_bits)


def some_values(numbers, dtype, shape, limit=None):
    limit = limit or (1000 if dtype.kind == "f" else np.iinfo(dtype).max)
    return numbers.integers(-limit, limit, shape).astype(dtype)


def nearby_layout(rng, layout, index_bits):
    """The same warps, mostly, so that shuffles can do it."""
    layout = list(layout)
    for _ in range(rng.randint(1, 4)):
        t = rng.choice([t for t, bit in enumerate(layout) if t < LANE_BITS or bit is None])
        bit = rng.choice([None, *(bit for bit in range(index_bits) if bit not in layout[LANE_BITS:])])
        if bit is not None and bit in layout:
            layout[layout.index(bit)] = layout[t]
        layout[t] = bit
    return layout


def convert(k, rng, numbers):
    shape, source = some_tile(k, rng)
    bits, dtype = bits_of(shape), rng.choice(DTYPES)
    target = nearby_layout(rng, source, bits) if rng.random() < 0.5 else random_layout(rng, bits, k.thread_bits)
    x = some_values(numbers, dtype, shape)
    value, scalar = k.load(x, source), NAMES[dtype.name]
    if scalar == "i8" and rng.random() < 0.5:
        value = k.op(f"convert {k.op(f'trunc {value}', k.type('i1', shape, source))}", k.type("i1", shape, target))
        value, x = k.op(f"zext {value}", k.type(scalar, shape, target)), x & 1
    elif scalar == "i64" and rng.random() < 0.5:
        value = k.op(f"convert {k.op(f'bitcast {value}', k.type('ptr', shape, source))}", k.type("ptr", shape, target))
        value = k.op(f"bitcast {value}", k.type(scalar, shape, target))
    else:
        value = k.op(f"convert {value}", k.type(scalar, shape, target))
    k.store_copies(value, dtype, shape, target)
    return [x]


def simple(rng, numbers, shape):
    """Operands, the text of a region, and the same in NumPy. Sums are small enough to be exact."""
    operands, lines, functions = [], [], []
    for i in range(rng.choice([1, 1, 2])):
        dtype = rng.choice([*DTYPES, np.dtype("int32"), np.dtype("float32")])
        floats = {"fadd": np.add, "fmax": np.fmax, "fmin": np.fmin, "fmax keep_nan=1": np.maximum}
        ints = {"add": np.add, "smax": np.maximum, "smin": np.minimum, "xor": np.bitwise_xor, "or": np.bitwise_or}
        name, function = rng.choice(list((floats if dtype.kind == "f" else ints).items()))
        x = some_values(numbers, dtype, shape, 100 if dtype.kind == "f" else None)
        if name == "fadd" and dtype == np.float16:
            x = np.sign(x)
        elif name != "fadd" and dtype.kind == "f" and rng.random() < 0.5:
            x[numbers.random(shape) < rng.choice([0.002, 0.5, 1])] = np.nan
        code, _, attribute = name.partition(" ")
        operands.append(x)
        lines.append(f"%r{i}: {NAMES[dtype.name]} = {code} %a{i}, %b{i} {attribute}")
        functions.append(function)
    return operands, lines, lambda a, b: [f(x, y) for f, x, y in zip(functions, a, b, strict=True)]


def affine(rng, numbers, shape):
    """Composes maps x -> m * x + c, which does not commute."""
    dtype = np.dtype(rng.choice(["int8", "int32", "int64"]))
    t = NAMES[dtype.name]
    lines = [f"%r0: {t} = mul %a0, %b0", f"%scaled: {t} = mul %a1, %b0", f"%r1: {t} = add %scaled, %b1"]
    operands = [some_values(numbers, dtype, shape) | 1, some_values(numbers, dtype, shape)]
    return operands, lines, lambda a, b: [a[0] * b[0], a[1] * b[0] + b[1]]


def argmax(rng, numbers, shape):
    lines = ["%more: i1 = fcmp %a0, %b0 predicate=gt"]
    leftmost = rng.random() < 0.6
    if leftmost:
        lines += ["%tie: i1 = fcmp %a0, %b0 predicate=eq", "%left: i1 = cmp %a1, %b1 predicate=lt"]
        lines += ["%both: i1 = and %tie, %left", "%wins: i1 = or %more, %both"]
    wins = "%wins" if leftmost else "%more"  # without the tie rule, the order matters
    lines += [f"%r0: f32 = select {wins}, %a0, %b0", f"%r1: i16 = select {wins}, %a1, %b1"]

    def combine(a, b):
        first = (a[0] > b[0]) | (leftmost & (a[0] == b[0]) & (a[1] < b[1]))
        return [np.where(first, x, y) for x, y in zip(a, b, strict=True)]

    operands = [some_values(numbers, np.dtype("float32"), shape, 4), some_values(numbers, np.dtype("int16"), shape)]
    return operands, lines, combine


def combining(k, code, attributes, operands, lines, layout, result_shape, result_layout):
    shape, scalars = operands[0].shape, [NAMES[x.dtype.name] for x in operands]
    values = ", ".join(k.load(x, layout) for x in operands)
    arguments = ", ".join(f"%{side}{i}: {scalar}" for side in "ab" for i, scalar in enumerate(scalars))
    region = "\n".join([f"({arguments}) {{", *lines, "exit " + ", ".join(f"%r{i}" for i in range(len(scalars))), "}"])
    region = region.replace("%", f"%in{len(k.lines)}_")
    types = [k.type(scalar, result_shape, result_layout) for scalar in scalars]
    results = k.op(f"{code} {values} {attributes} {spell(shape, layout)} {region}", *types)
    for result, x in zip([results] if len(operands) == 1 else results, operands, strict=True):
        k.store_copies(result, x.dtype, result_shape, result_layout)


def prefixes(operands, combine, axis):
    rows = [np.moveaxis(x, axis, 0).copy() for x in operands]
    distance = 1
    while distance < len(rows[0]):
        combined = combine([x[:-distance] for x in rows], [x[distance:] for x in rows])
        for x, new in zip(rows, combined, strict=True):
            x[distance:] = new
        distance *= 2
    return [np.moveaxis(x, 0, axis) for x in rows]


def reduce(k, rng, numbers):
    shape, layout = some_tile(k, rng)
    axis = rng.randrange(len(shape))
    operands, lines, combine = rng.choice([simple, simple, simple, affine, argmax])(rng, numbers, shape)
    rest = shape[:axis] + shape[axis + 1 :]
    combining(k, "reduce", f"axis={axis}", operands, lines, layout, rest, without_axis(layout, shape, axis))
    return [x.take(-1, axis) for x in prefixes(operands, combine, axis)]


def scan(k, rng, numbers):
    shape, layout = some_tile(k, rng, 3)
    axis, reverse = rng.randrange(len(shape)), rng.randint(0, 1)
    operands, lines, combine = rng.choice([simple, affine])(rng, numbers, shape)
    combining(k, "scan", f"axis={axis} reverse={reverse}", operands, lines, layout, shape, layout)
    flipped = (axis,) * reverse
    return [np.flip(x, flipped) for x in prefixes([np.flip(x, flipped) for x in operands], combine, axis)]


def butterfly(k, rng, numbers):
    shape, layout = some_tile(k, rng)
    axis, dtype = rng.randrange(len(shape)), rng.choice(DTYPES)
    mask, x = rng.randrange(shape[axis]), some_values(numbers, dtype, shape)
    text = f"butterfly {k.load(x, layout)} axis={axis} mask={mask} {spell(shape, layout)}"
    k.store_copies(k.op(text, k.type(NAMES[dtype.name], shape, layout)), dtype, shape, layout)
    return [x.take(np.arange(shape[axis]) ^ mask, axis)]


def gather(k, rng, numbers):
    shape, source = some_tile(k, rng, 2)
    axis, dtype = rng.randrange(len(shape)), rng.choice(DTYPES)
    picked, layout = shape, source
    if rng.random() < 0.6:
        picked = (*shape[:axis], max(shape[axis] << 1 >> rng.randint(0, 3), 1), *shape[axis + 1 :])
        layout = random_layout(rng, bits_of(picked), k.thread_bits)
    elif rng.random() < 0.7:
        source = layout = [
            None if t >= LANE_BITS and bit in axis_bits(shape, axis) else bit for t, bit in enumerate(source)
        ]
    x, indices = some_values(numbers, dtype, shape), numbers.integers(0, shape[axis], picked, np.int32)
    text = f"gather {k.load(x, source)}, {k.load(indices, layout)} axis={axis} {spell(shape, source)}"
    k.store_copies(k.op(text, k.type(NAMES[dtype.name], picked, layout)), dtype, picked, layout)
    return [np.take_along_axis(x, indices, axis)]


def histogram(k, rng, numbers):
    shape, bins = (1 << rng.randint(0, k.thread_bits + 2),), (1 << rng.randint(0, 9),)
    source, layout = (random_layout(rng, bits_of(s), k.thread_bits) for s in (shape, bins))
    x, live = numbers.integers(-2, bins[0] + 2, shape, np.int32), numbers.integers(0, 2, shape, np.int8)
    mask = k.op(f"trunc {k.load(live, source)}", k.type("i1", shape, source))
    counts = k.op(f"histogram {k.load(x, source)}, {mask} {spell(shape, source)}", k.type("i32", bins, layout))
    k.store_copies(counts, np.int32, bins, layout)
    return [np.bincount(x[(live == 1) & (x >= 0) & (x < bins[0])], minlength=bins[0])]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", [convert, reduce, scan, butterfly, gather, histogram])
def test_any_layout(case, seed):
    check(seed, case)


@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        ("float32", [2, 3, 4, 5, 6, 7, 8, 9]),
        ("float16", [3, 4, 5, 6, 7, 8, 9, 10]),
        ("int64", [8, 9, 10, 11, 12, 0, 1, 2]),
    ],
)
def test_large_tiles_convert_in_rounds(dtype, target):
    k, shape, accumulator = Kernel(8), (128, 256), [1, 2, 8, 9, 10, 12, 13, 14]
    x = some_values(np.random.default_rng(0), np.dtype(dtype), shape)
    k.store(k.op(f"convert {k.load(x, accumulator)}", k.type(NAMES[dtype], shape, target)), dtype, shape, target)
    np.testing.assert_array_equal(k.run()[0], x)
    assert k.compiled.metadata.shared <= 32768


def test_all_lanes_agree_on_a_sum_of_products():
    k, layout = Kernel(1), [0, 1, 2, 3, 4]
    x, y = np.random.default_rng(0).standard_normal((2, 32), np.float32)
    products = k.op(f"fmul {k.load(x, layout)}, {k.load(y, layout)}", k.type("f32", (32,), layout))
    region = "(%a: f32, %b: f32) {\n%c: f32 = fadd %a, %b\nexit %c\n}"
    k.store_copies(k.op(f"reduce {products} {spell((32,), layout)} {region}", "f32"), np.float32, (), [None] * 5)
    (sums,) = k.run()
    assert len(set(sums)) == 1
    np.testing.assert_allclose(sums[0], x @ y, rtol=1e-5)
