"""Finds the result types of many expressions, with tilepy or with Triton.

`python tests/language/type_table.py` writes Triton's answers to triton_types.txt.
"""

import faulthandler
import importlib
import importlib.util
import os
import tempfile
from functools import partial
from pathlib import Path

TABLE = Path(__file__).with_name("triton_types.txt")
TYPES = {
    "u1": "int1", "i8": "int8", "u8": "uint8", "i16": "int16", "i32": "int32", "u32": "uint32", "i64": "int64",
    "u64": "uint64", "fp8e4nv": "float8e4nv", "fp8e5": "float8e5", "fp16": "float16", "bf16": "bfloat16",
    "fp32": "float32", "fp64": "float64",
}  # fmt: skip
REFUSED = "-"

BINARY = [f"{{}} {op} {{}}" for op in "+ * / // % & << >> <".split()] + ["tl.maximum({}, {})", "tl.where(m, {}, {})"]
OTHERS = [f"z(tl.{name})" for name in TYPES.values()] + "True 3 -3 300 2**31 -2**40 2**63 2.5 1e-40 n f".split()
REVERSED = "3 -3 300 2.5".split()
UNARY = "abs exp log sqrt rsqrt sin erf floor sqrt_rn sigmoid softmax sum max min xor_sum cumsum cumprod sort".split()
UNARY += "zeros_like ravel trans uint_to_uniform_float".split()
MIXED = """
    -x; ~x; not x; x and x; x or m; x - x; x == x; x ^ x; x | 1; x[:, None, :]; x.T; min(x, 1); max(x, x, 2.0)
    tl.add(x, 1); tl.sub(1, x); tl.mul(x, 2.0); tl.cdiv(x, 3); tl.cdiv(7, 2); tl.minimum(x, 1); tl.where(x, 1, 2.0)
    tl.clamp(x, 0, 1); tl.clamp(x, x, x); tl.clamp(x, 0.0, 1.0); tl.fma(x, x, x); tl.fma(x, 2.0, 1); tl.fdiv(x, x)
    tl.fdiv(x, 2.0); tl.div_rn(x, x); tl.div_rn(x, 2); tl.umulhi(x, x); tl.umulhi(x, 3)
    tl.argmax(x, 0); tl.max(x, 0, True); tl.min(x, 1, True, keep_dims=True); tl.sum(x, 1, dtype=tl.float32)
    tl.reduce_or(x, 0); tl.topk(x, 4); tl.flip(x, 0); tl.histogram(tl.ravel(x), 32); tl.gather(x, z(tl.int32), 0)
    tl.gather(z(tl.float32), x, 1); tl.join(x, x); tl.join(x, 1); tl.interleave(x, x); tl.full([2], 1, x.dtype)
    tl.dot(x, x); tl.dot(x, z(tl.float16)); tl.dot(x, z(tl.float8e5)); tl.dot(x, x, out_dtype=tl.float16)
    tl.dot(x, x, z(tl.float32)); tl.dot(x, x, z(tl.int32)); tl.dot(x, x, z(tl.float16)); tl.dot(x, x, z(tl.float64))
    tl.dot(x, x, out_dtype=tl.bfloat16); tl.dot(x, x, out_dtype=tl.int32); tl.dot(x, x, input_precision="tf32x3")
    x.to(tl.int1); x.to(tl.int8); x.to(tl.float16); x.to(tl.float8e5); x.to(tl.float64); x.to(tl.int16, bitcast=True)
    x.to(tl.float16, fp_downcast_rounding="rtz"); x.to(tl.pointer_type(tl.int8)); at.to(x.dtype); at + x; at - x; x + at
    at == at; tl.where(m, at, at); tl.load(at, m, 1.5); tl.load(at, x); tl.load(at, m, x); tl.store(at, 1.5)
    tl.store(at, z(tl.int32)); tl.store(at, z(tl.float32)); tl.store(p, x); tl.load(p, m); tl.load(at, other=1)
    tl.atomic_add(at, x); tl.atomic_add(at, 1); tl.atomic_max(at, x); tl.atomic_and(at, x); tl.atomic_xchg(at, x)
    tl.atomic_cas(at, x, x); tl.randint(1, x); tl.rand(tl.load(p), z(tl.int32)); tl.randn4x(n, x)
    tl.philox(n, x, x, x, x); tl.swizzle2d(x, x, 8, 8, 2); tl.multiple_of(x, [2, 2])
    tl.load(tl.make_block_ptr(p, [n], [1], [0], [32], [0])); tl.make_tensor_descriptor(p, [n], [1], [32]).load([0])
    tl.store(tl.make_block_ptr(p, [n, n], [n, 1], [0, 0], [32, 32], [1, 0]), z(tl.float32))
    libdevice.tanh(x); libdevice.pow(x, x); libdevice.pow(x, 2); libdevice.pow(x, 2.0); libdevice.isnan(x)
    libdevice.abs(x); libdevice.popc(x); libdevice.llrint(x); libdevice.signbit(x); libdevice.mulhi(x, x)
    libdevice.float2uint_rn(x); libdevice.uint2float_rz(x); libdevice.ldexp(x, n); libdevice.isinf(x)
"""
EXPRESSIONS = [
    *(form.format("x", other) for form in BINARY for other in OTHERS),
    *(form.format(other, "x") for form in BINARY for other in REVERSED),
    *(f"tl.{name}(x)" for name in UNARY),
    *(text.strip() for line in MIXED.strip().splitlines() for text in line.split(";")),
]

PRELUDE = """
import {0} as triton, {0}.language as tl
from {0}.language.extra import libdevice
seen = []

@triton.constexpr_function
def record(value):
    globals()["seen"].append(value)  # Triton refuses a global list that is named

@triton.jit
def z(dtype: tl.constexpr):
    return tl.zeros([32, 32], dtype)
"""
KERNEL = """
@triton.jit
def case{}(p, n, f):
    m = tl.full([32, 32], 1, tl.int1)
    at = p + z(tl.int32)
    x = tl.load(at)
    record({})
    tl.static_assert(False)
"""


def spelled(value):
    """Such as "fp32" for a [32, 32] tile, and "i32[]" for a scalar."""
    if type(value).__name__ == "tuple":
        return "+".join(map(spelled, value))
    if not hasattr(value, "dtype") or str(value.dtype) == "void":
        return "none" if value is None or hasattr(value, "dtype") else "constant"
    shape = [int(size) for size in value.shape]
    name = str(value.dtype).replace("pointer<", "*").rstrip(">").replace("uint", "u").replace("int", "i")
    return name + ("" if shape == [32, 32] else str(shape).replace(" ", ""))


def types_of(triton, target, cases, kernel, codes):
    for code in codes:
        signature = {"p": f"*{code}", "n": "i32", "f": "fp32"}
        try:
            triton.compile(triton.compiler.ASTSource(kernel, signature), target=target)
        except triton.CompilationError:
            yield spelled(cases.seen.pop()) if cases.seen else REFUSED


def surviving_aborts(row):
    """Triton aborts on some cases, so a child process tries them; an abort counts as a refusal."""
    found = list(row(["u1"]))
    while len(found) < len(TYPES):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                for answer in row(list(TYPES)[len(found) :]):
                    os.write(writer, f"{answer} ".encode())
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as answers:
            found += answers.read().split()
        os.waitpid(child, 0)
        found += [REFUSED] * (len(found) < len(TYPES))
    return found


def result_types(implementation, expressions=EXPRESSIONS):
    """For each expression, its type for each type of `x`. The failing assertion spares all work after the front end."""
    triton = importlib.import_module(implementation)
    target = importlib.import_module(f"{implementation}.backends.compiler").GPUTarget("cuda", 90, 32)
    table = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "type_cases.py")
        path.write_text(
            PRELUDE.format(implementation) + "".join(KERNEL.format(*case) for case in enumerate(expressions))
        )
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(cases := importlib.util.module_from_spec(spec))
        for number, expression in enumerate(expressions):
            row = partial(types_of, triton, target, cases, getattr(cases, f"case{number}"))
            table[expression] = surviving_aborts(row) if implementation == "triton" else list(row(TYPES))
    return table


def stored_types():
    rows = (line.rpartition(": ") for line in TABLE.read_text().splitlines()[1:])
    return {expression: types.split() for expression, _, types in rows}


if __name__ == "__main__":
    rows = {"Triton 3.6.0, with x of type": TYPES} | result_types("triton")
    TABLE.write_text("".join(f"{expression}: {' '.join(types)}\n" for expression, types in rows.items()))
