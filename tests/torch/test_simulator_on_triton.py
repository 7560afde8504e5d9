"""The simulator runs the PTX of the real Triton, which is known to be right on hardware, so that the simulator and
tilepy's back end cannot share a misreading of the ISA."""

import importlib
import sys

import pytest

from processes import ROOT
from support import SIMULATED

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
simulating = importlib.import_module("simulated_triton").simulating
pytestmark = pytest.mark.skipif(not SIMULATED, reason="needs no GPU")

sys.path.insert(0, str(ROOT / "benchmarks/yardstick"))
cases, yardstick = map(importlib.import_module, ["cases", "run"])
sys.path.pop(0)

ON_AMPERE = ["matmul_ragged", "matmul_tf32", "matmul_int4", "attention_causal", "softmax_odd"]


@pytest.mark.parametrize("capability, name", [(90, name) for name in cases.CASES] + [(80, name) for name in ON_AMPERE])
def test_the_yardstick(capability, name):
    torch.manual_seed(0)
    case = cases.CASES[name](cases.Bench("cpu", 2))
    for output in case.outputs:
        output.fill_(case.poison)
    with simulating(capability):
        case.launch(yardstick.kernels_for("triton"), case.configs[-1])
    assert max(case.errors()) <= case.tolerance


def small_integers(shape, dtype, transposed=False):
    values = torch.randint(-2, 3, shape[::-1] if transposed else shape).to(dtype)
    return values.T if transposed else values


@triton.jit
def product(a, b, c, a_m, a_k, b_k, b_n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    x, y = tl.load(a + m * a_m + k[None, :] * a_k), tl.load(b + k[:, None] * b_k + n * b_n)
    tl.store(c + m * N + n, tl.dot(x, y, out_dtype=c.dtype.element_ty))


@pytest.mark.parametrize(
    "capability, dtype, result, shape, transposed, instruction",
    [
        (90, "float16", "float32", (64, 16, 16), "", "m64n16k16.f32.f16"),
        (90, "float16", "float32", (64, 32, 32), "", "m64n32k16.f32.f16"),
        (90, "float16", "float16", (64, 32, 16), "b", "m64n32k16.f16.f16"),
        (90, "bfloat16", "float32", (128, 16, 32), "ab", "m64n16k16.f32.bf16"),
        (90, "float16", "float32", (128, 128, 32), "a", "m64n128k16.f32.f16"),
        (90, "int8", "int32", (64, 32, 64), "b", "m64n32k32.s32.s8"),
        (90, "float8_e5m2", "float32", (64, 16, 32), "", "m64n16k32.f32.e5m2"),
        (90, "float32", "float32", (64, 16, 16), "a", "m64n16k8.f32.tf32"),
        (90, "float64", "float64", (32, 16, 16), "", "f64.f64.f64.f64"),
        (80, "float16", "float16", (32, 32, 32), "ab", "m16n8k16.row.col.f16.f16"),
        (80, "bfloat16", "float32", (16, 16, 16), "", "m16n8k16.row.col.f32.bf16"),
        (80, "int8", "int32", (32, 32, 64), "b", "m16n8k32.row.col.satfinite.s32.s8"),
        (89, "float8_e4m3fn", "float32", (32, 16, 32), "", "m16n8k32.row.col.f32.e4m3"),
    ],
)
def test_element_types_swizzles_and_transposed_operands(capability, dtype, result, shape, transposed, instruction):
    M, N, K = shape
    a = small_integers((M, K), getattr(torch, dtype), "a" in transposed)
    b = small_integers((K, N), getattr(torch, dtype), "b" in transposed)
    c = torch.zeros(M, N, dtype=getattr(torch, result))
    with simulating(capability) as ptx:
        product[(1,)](a, b, c, *a.stride(), *b.stride(), M, N, K)
    assert instruction in ptx[0]
    assert torch.equal(c.double(), a.double() @ b.double())


@triton.jit
def add_boxes(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [ROWS, COLUMNS])
    target = tl.make_tensor_descriptor(out, [rows, columns], [columns, 1], [ROWS, COLUMNS])
    corner = [tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS]
    target.atomic_add(corner, source.load([corner[0] - 3, corner[1] + 8]) * 2)


@pytest.mark.parametrize("dtype, width", [("float16", 8), ("bfloat16", 16), ("int32", 16), ("float32", 64)])
def test_tensor_maps_built_on_the_device_and_reducing_stores(dtype, width):
    x, out = (small_integers((21, 72), getattr(torch, dtype)) for _ in range(2))
    expected = out.clone()
    expected[3:, :-8] += 2 * x[:-3, 8:]
    with simulating(90) as ptx:
        add_boxes[(2, triton.cdiv(72, width))](x, out, 21, 72, 16, width)
    assert "tensormap.replace" in ptx[0] and "cp.reduce.async.bulk.tensor" in ptx[0]
    assert torch.equal(out, expected)


@triton.jit
def product_in_roles(a, b, c, K, M: tl.constexpr, N: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [M, K], [K, 1], [M, 64])
    b = tl.make_tensor_descriptor(b, [N, K], [K, 1], [N, 64])
    total = tl.zeros((M, N), tl.float32)
    for k in tl.range(0, K, 64, warp_specialize=True):
        total = tl.dot(a.load([0, k]), b.load([0, k]).T, total)
    tl.store(c + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], total)


def test_warp_roles():
    a, b = small_integers((128, 320), torch.float16), small_integers((128, 320), torch.float16)
    c = torch.zeros(128, 128)
    with simulating(90) as ptx:
        product_in_roles[(1,)](a, b, c, 320, 128, 128)
    assert "setmaxnreg" in ptx[0]
    assert torch.equal(c, a.float() @ b.float().T)


libdevice = importlib.import_module("triton.language.extra.libdevice")
FUNCTIONS = ["sin", "cos", "tan", "exp", "log", "erf", "tanh", "sqrt", "atan", "log1p", "lgamma"]


@triton.jit
def library_functions(x, out):
    i = tl.arange(0, 128)
    v = tl.load(x + i)
    results = (libdevice.sin(v), libdevice.cos(v), libdevice.tan(v), libdevice.exp(v), libdevice.log(v))
    results += (libdevice.erf(v), libdevice.tanh(v), libdevice.sqrt(v), libdevice.atan(v), libdevice.log1p(v))
    results += (libdevice.lgamma(v),)
    for n in tl.static_range(len(results)):
        tl.store(out + 128 * n + i, results[n])


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-6), ("float64", 2e-15)])
def test_libdevice_with_its_calls_tables_and_divergent_branches(dtype, tolerance):
    x = torch.logspace(-20, 20, 128, dtype=getattr(torch, dtype))
    out = torch.zeros(len(FUNCTIONS), 128, dtype=x.dtype)
    with simulating(90):
        library_functions[(1,)](x, out)
    expected = torch.stack([getattr(torch, name)(x.double()) for name in FUNCTIONS]).to(x.dtype)
    torch.testing.assert_close(out, expected, rtol=tolerance, atol=0)


@triton.jit
def append_under_lock(lock, log):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    count = tl.load(log) + 1
    tl.store(log + count, tl.program_id(0))
    tl.debug_barrier()
    tl.store(log, count)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_spin_lock():
    lock, log = torch.zeros(1, dtype=torch.int32), torch.zeros(8, dtype=torch.int32)
    with simulating(90):
        append_under_lock[(7,)](lock, log)
    assert sorted(log.tolist()) == list(range(8))
