"""Runs single instructions on edge cases and random values, in the simulator or on a GPU.

    python tests/sim/instruction_forms.py FOLDER

needs an sm_90 GPU. It writes FOLDER/hardware.txt, a digest of the GPU's results for each form, and prints where the
simulator differs.
"""

import ctypes
import hashlib
import itertools
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

import raw_ptx
import tilepy

THREADS, BLOCKS, OPERANDS = 128, 8, 4
COUNT = THREADS * BLOCKS

# `a|b` in a word multiplies the line. After the colon come the kinds of the result and of the sources: T is the last
# type in the mnemonic, S the one before, n a small number, and `...` literal text.
TABLE = """
add|sub|mul.lo|mul.hi|min|max ~ s16|u16|s32|u32|s64|u64 : T T T
mad.lo|mad.hi ~ s16|s32|u32|s64|u64 : T T T T
div|rem ~ s16|u16|s32|u32|s64|u64 : T T nonzero
mul.wide ~ s32|u32 : b64 T T
mul.wide ~ s16|u16 : b32 T T
mad.wide ~ s32|u32 : b64 T T b64
add.sat|sub.sat|min.relu|max.relu|mul24.lo|mul24.hi ~ s32 : T T T
add|min|max ~ s16x2|u16x2 : T T T
sad|mad24.lo ~ s32|u32 : T T T T
dp4a|dp2a.lo|dp2a.hi ~ s32|u32 ~ s32|u32 : T T T T
abs|neg ~ s16|s32|s64 : T T
and|or|xor ~ b16|b32|b64|pred : T T T
not ~ b16|b32|b64|pred : T T
cnot ~ b32 : T T
lop3 ~ b32 : T T T T `0x96`
lop3 ~ b32 : T T T T `0xea`
shl ~ b16|b32|b64 : T T n
shr ~ b32|s16|u16|s32|u32|s64|u64 : T T n
shf ~ l|r ~ wrap|clamp ~ b32 : T T T n
popc|clz ~ b32|b64 : b32 T
bfind|bfind.shiftamt ~ s32|u32|s64|u64 : b32 T
brev ~ b32|b64 : T T
bfe ~ s32|u32|s64|u64 : T T n n
bfi ~ b32|b64 : T T T n n
bmsk ~ clamp|wrap ~ b32 : T n n
szext ~ clamp|wrap ~ s32|u32 : T T n
prmt.b32|prmt.b32.f4e|prmt.b32.b4e|prmt.b32.rc8|prmt.b32.ecl|prmt.b32.ecr|prmt.b32.rc16 : b32 b32 b32 b32
selp ~ b16|b32|b64 : T T T pred
slct.b32 ~ s32|f32 : b32 b32 b32 T
setp ~ eq|ne|lt|le|gt|ge ~ s16|u16|s32|u32|s64|u64|f16|bf16|f32|f64 : pred T T
setp ~ equ|neu|ltu|leu|gtu|geu|num|nan ~ f16|f32|f64 : pred T T
setp.lt ~ and|or|xor ~ s32 : pred T T pred
set ~ lt|neu ~ u32|f32 ~ f32 : b32 T T
set.lt.u32.f16x2|set.lt.f16x2.f16x2 : b32 T T
testp ~ finite|infinite|number|notanumber|normal|subnormal ~ f32|f64 : pred T
add|sub|mul|div ~ rn|rz|rm|rp|rn.ftz ~ f32 : T T T
add|sub|mul|div ~ rn|rz|rm|rp ~ f64 : T T T
add|sub|mul ~ rn ~ f16|f16x2|bf16|bf16x2|ftz.f16|sat.f16|sat.f32 : T T T
fma ~ rn|rz|rm|rp ~ f32|f64 : T T T T
fma.rn ~ f16|f16x2|bf16|bf16x2|ftz.f32|sat.f32|relu.f16|relu.bf16x2 : T T T T
rcp|sqrt ~ rn|rz|rm|rp ~ f32|f64 : T T
min|max ~ f16|f16x2|bf16|bf16x2|f32|f64|ftz.f32|NaN.f16|NaN.bf16x2|NaN.f32|xorsign.abs.f32 : T T T
abs|neg ~ f16|f16x2|bf16|bf16x2|f32|ftz.f32|f64 : T T
copysign ~ f32|f64 : T T T
cvt ~ s8|u8|s16|u16|s32|u32|s64|u64 ~ s8|u8|s16|u16|s32|u32|s64|u64 : S T
cvt.sat ~ s8|u8|s16|u16 ~ s32|u32|s64 : S T
cvt.pack.sat ~ s16|u16 ~ s32 : b32 T T
cvt.pack.sat ~ s8|u8 ~ s32.b32 : b32 s32 s32 b32
cvt.rzi ~ s8|u8|s16|u16|s32|u32|s64|u64 ~ f16|f32|f64 : S T
cvt.rzi ~ s16|s32|u32|s64 ~ bf16 : S T
cvt ~ rni|rmi|rpi ~ s32|s64 ~ f32|f64 : S T
cvt.rn ~ f16|bf16|f32|f64 ~ s16|u16|s32|u32|s64|u64 : S T
cvt ~ rz|rm|rp ~ f32 ~ s32|u64|f64 : S T
cvt ~ rni|rzi|rmi|rpi ~ f16.f16|f32.f32|f64.f64 : S T
cvt ~ f32.f16|f32.bf16|f64.f16|f64.f32|f64.bf16|sat.f32.f32|ftz.f32.f32|rn.f32.f64|rn.f16.bf16|rn.bf16.f16 : S T
cvt ~ rn|rz ~ f16|bf16 ~ f32|f64 : S T
cvt.rn ~ relu|satfinite ~ f16|bf16 ~ f32 : S T
cvt ~ rn|rz ~ f16x2|bf16x2 ~ f32 : S T T
cvt ~ rna|rn|rz ~ tf32.f32 : S T
cvt.rn.satfinite ~ e4m3x2|e5m2x2 ~ f32 : S T T
cvt.rn.satfinite ~ e4m3x2|e5m2x2 ~ f16x2 : S T
cvt.rn.f16x2 ~ e4m3x2|e5m2x2 : S T
"""
ACROSS_LANES = """
shfl.sync ~ up|down|bfly|idx ~ b32 : T T n `31, -1`
shfl.sync ~ up|down|bfly|idx ~ b32 : T T n `0x1807, -1`
shfl.sync.up.b32 : T T n `0, -1`
vote.sync ~ all|any|uni ~ pred : T T `-1`
vote.sync.ballot.b32 : T pred `-1`
redux.sync ~ add|min|max ~ s32|u32 : T T `-1`
redux.sync ~ and|or|xor ~ b32 : T T `-1`
match.any.sync.b32 : T n `-1`
movmatrix.sync.aligned.m8n8.trans.b16 : b32 b32
"""
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "tf32": (8, 23), "f64": (11, 52)}


def expand(table):
    for line in table.strip().splitlines():
        words, operands = line.split(" : ")
        for parts in itertools.product(*(word.split("|") for word in words.split(" ~ "))):
            mnemonic = ".".join(parts)
            names = dict(zip("TS", reversed(mnemonic.split("."))))
            yield (mnemonic, *(names.get(kind, kind) for kind in re.findall(r"`.*`|\S+", operands)))


FORMS = [*expand(TABLE), *expand(ACROSS_LANES)]


def width(kind):
    """Of the register that holds it."""
    if kind == "pred":
        return 1
    if kind in ("n", "s16x2", "u16x2", "f16x2", "bf16x2"):
        return 32
    return 16 if kind.endswith(("8", "16", "x2")) else int(kind[-2:])


def noise(label, count=COUNT):
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(8 * count), np.uint64).copy()


def float_edges(exponent_bits, fraction_bits):
    one, infinity = (2 ** (exponent_bits - 1) - 1) << fraction_bits, (2**exponent_bits - 1) << fraction_bits
    unit = 1 << fraction_bits
    sizes = [0, 1, unit, one, one + unit // 2, one - unit, infinity - 1, infinity, infinity + unit // 2]
    return sizes + [size | 1 << exponent_bits + fraction_bits for size in sizes]


@cache
def values(kind, position):
    """The first two operands begin with all pairs of edge cases. Half of the random floats are of moderate size."""
    random, bits = noise(f"{kind} {position}"), width(kind)
    if kind in ("n", "pred"):
        return random % np.uint64(70 if kind == "n" else 2)
    if kind in ("f16x2", "bf16x2"):
        return values(kind[:-2], position) | np.roll(values(kind[:-2], position), 400) << np.uint64(16)
    if kind in FLOATS:
        exponent_bits, fraction_bits = FLOATS[kind]
        edges = float_edges(exponent_bits, fraction_bits)
        exponents = noise(f"exponent {position}") % np.uint64(26) + np.uint64(2 ** (exponent_bits - 1) - 13)
        moderate = random & ~np.uint64(2**exponent_bits - 1 << fraction_bits) | exponents << np.uint64(fraction_bits)
        random[::2] = moderate[::2]
        random[::6] &= ~np.uint64(2 ** (fraction_bits // 2 + 1) - 1)  # ties
    else:
        edges = [0, 1, 2, 127, 128, 255, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 2, 2**bits - 1]
        random[::2] >>= noise("shift")[::2] % np.uint64(bits) + np.uint64(64 - bits)
    pairs = np.array(list(itertools.product(edges, repeat=2)), np.uint64)
    if position < 2:
        random[: len(pairs)] = pairs[:, position]
    return random & np.uint64(2**bits - 1)


def inputs(form):
    rows = np.zeros((OPERANDS, COUNT), np.uint64)
    for i, kind in enumerate(form[2:]):
        if kind == "nonzero":
            rows[i] = np.maximum(values(form[1], i), 1)
        elif kind[0] != "`":
            rows[i] = values(kind, i)
    return rows


def kernel(form, in_halves=False):
    """With `in_halves`, the odd and the even lanes take turns, which the simulator has other code for."""
    lines, operands = [], []
    for i, kind in enumerate(form[1:]):
        if kind[0] == "`":
            operands.append(kind.strip("`"))
            continue
        bits = width(form[1] if kind == "nonzero" else kind)
        operands.append(f"v{i}")
        lines.append(f".reg .{'pred' if bits == 1 else f'b{bits}'} v{i};")
        if i:
            lines.append(f"ld.global.u64 wide, [source+{8 * COUNT * (i - 1)}];")
            lines.append(f"setp.ne.u64 v{i}, wide, 0;" if bits == 1 else f"cvt.u{bits}.u64 v{i}, wide;")
    lines += [f"{guard} {form[0]} {', '.join(operands)};" for guard in (["@odd", "@!odd"] if in_halves else [""])]
    lines.append("selp.u64 wide, 1, 0, v0;" if width(form[1]) == 1 else f"cvt.u64.u{width(form[1])} wide, v0;")
    return f"""
        .version 8.3
        .target sm_90
        .address_size 64
        .visible .entry form(.param .u64 first, .param .u64 second) {{
            .reg .pred odd; .reg .b32 i, t; .reg .b64 source, target, wide;
            mov.u32 t, %tid.x; mov.u32 i, %ctaid.x; mad.lo.u32 i, i, {THREADS}, t;
            and.b32 t, t, 1; setp.ne.u32 odd, t, 0;
            ld.param.u64 source, [first]; mad.wide.u32 source, i, 8, source;
            ld.param.u64 target, [second]; mad.wide.u32 target, i, 8, target;
            {" ".join(lines)}
            st.global.u64 [target], wide;
        }}"""


def with_one_nan(form, results):
    """Which NaN an operation gives is not specified."""
    element = form[1].removesuffix("x2")
    if element in FLOATS:
        exponent_bits, fraction_bits = FLOATS[element]
        bits = 1 + exponent_bits + fraction_bits
        for at in range(0, width(form[1]), bits):
            size = results >> np.uint64(at) & np.uint64(2 ** (bits - 1) - 1)
            results[size > 2**exponent_bits - 1 << fraction_bits] |= np.uint64(2**bits - 1 << at)
    return results


def simulated(form, in_halves=False):
    results = np.zeros(COUNT, np.uint64)
    raw_ptx.simulate(kernel(form, in_halves), [inputs(form), results], grid=(BLOCKS,), threads=THREADS)
    return with_one_nan(form, results)


def on_gpu(form):
    tensors = [tilepy.to_device(array, "cuda") for array in (inputs(form), np.zeros(COUNT, np.uint64))]
    tilepy.runtime.driver.active.set_current_device(0)
    driver, module, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    addresses = [ctypes.c_uint64(tensor.data_ptr()) for tensor in tensors]
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, addresses))
    assert not driver.cuModuleLoadData(ctypes.byref(module), kernel(form).encode()), form
    assert not driver.cuModuleGetFunction(ctypes.byref(function), module, b"form")
    assert not driver.cuLaunchKernel(function, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    return with_one_nan(form, tensors[1].numpy())


def name(form):
    return " ".join(form).replace("`", "")


def digest(results):
    return hashlib.sha256(results.tobytes()).hexdigest()[:12]


def record(folder):
    lines = []
    for form in FORMS:
        real, model = on_gpu(form), simulated(form)
        lines.append(f"{digest(real)} {name(form)}\n")
        wrong = np.flatnonzero(real != model)
        for i in wrong[:: max(len(wrong) // 4, 1)][:4]:
            sources = " ".join(f"{value:x}" for value in inputs(form)[: len(form) - 2, i])
            print(f"{name(form)} ({len(wrong)} differ): {sources} gives {real[i]:x}, simulated {model[i]:x}")
    (folder / "hardware.txt").write_text("".join(lines))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
