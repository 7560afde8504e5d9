"""The simulator runs the LLVM IR that the real Triton makes for AMD GPUs, so that the simulator and tilepy's back end
cannot share a misreading of the intrinsics. TILEPY_TEST_ALL=1 takes the whole yardstick to gfx942 and gfx1100."""

import importlib
import os

import pytest

from support import SIMULATED

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
peer = importlib.import_module("test_simulator_on_triton")
pytestmark = pytest.mark.skipif(not SIMULATED, reason="needs no GPU")

TARGETS = ["gfx942", "gfx1100"]
FEW = [("gfx942", "softmax_odd"), ("gfx1100", "softmax_odd"), ("gfx942", "matmul_ragged")]
ALL = [(target, name) for target in TARGETS for name in peer.cases.CASES]


@pytest.mark.parametrize("target, name", ALL if os.environ.get("TILEPY_TEST_ALL") else FEW)
def test_the_yardstick(target, name):
    torch.manual_seed(0)
    case = peer.cases.CASES[name](peer.cases.Bench("cpu", 2))
    for output in case.outputs:
        output.fill_(case.poison)
    with peer.simulating(target):
        case.launch(peer.yardstick.kernels_for("triton"), case.configs[-1])
    assert max(case.errors()) <= case.tolerance


@triton.jit
def product(a, b, c, b_k, b_n, SIZE: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr):
    i, k = tl.arange(0, SIZE), tl.arange(0, K)
    x, y = tl.load(a + i[:, None] * K + k[None, :]), tl.load(b + k[:, None] * b_k + i[None, :] * b_n)
    z = tl.dot(x, y, out_dtype=c.dtype.element_ty, input_precision=PRECISION)
    tl.store(c + i[:, None] * SIZE + i[None, :], z - tl.max(z, 0)[None, :] + tl.min(z, 1)[:, None])


@pytest.mark.parametrize(
    "target, dtype, size, instruction",
    [
        ("gfx90a", "bfloat16", 16, "mfma.f32.16x16x16bf16.1k"),
        ("gfx90a", "int8", 32, "mfma.i32.32x32x8i8"),
        ("gfx942", "float16", 32, "mfma.f32.32x32x8f16"),
        ("gfx942", "float32", 16, "mfma.f32.16x16x4f32"),
        ("gfx942", "float32", 32, "mfma.f32.32x32x4.xf32"),
        ("gfx942", "float64", 16, "mfma.f64.16x16x4f64"),
        ("gfx942", "int8", 16, "mfma.i32.16x16x32.i8"),
        ("gfx942", "float8_e4m3fnuz", 32, "mfma.f32.32x32x16.fp8.fp8"),
        ("gfx942", "float8_e5m2fnuz", 16, "mfma.f32.16x16x32.bf8.bf8"),
        ("gfx950", "bfloat16", 32, "mfma.f32.32x32x16.bf16"),
        ("gfx950", "float8_e4m3fn", 16, "mfma.f32.16x16x32.fp8.fp8"),
        ("gfx1100", "float16", 16, "wmma.f32.16x16x16.f16"),
        ("gfx1100", "int8", 16, "wmma.i32.16x16x16.iu8"),
        ("gfx1201", "bfloat16", 16, "wmma.f32.16x16x16.bf16"),
        ("gfx1201", "float8_e5m2", 16, "wmma.f32.16x16x16.bf8.bf8"),
    ],
)
def test_matrix_instructions_and_reductions_of_their_results(target, dtype, size, instruction):
    a, b = (peer.small_integers(shape, getattr(torch, dtype)) for shape in ((size, 32), (32, size)))
    b = b.T.contiguous().T if b.itemsize == 1 else b  # the transposing read of bytes has no model
    c = torch.zeros(size, size, dtype={"int8": torch.int32, "float64": torch.float64}.get(dtype, torch.float32))
    with peer.simulating(target) as ir:
        product[(1,)](a, b, c, *b.stride(), size, 32, "tf32" if "xf32" in instruction else "ieee", num_warps=1)
    assert instruction in ir[0]
    z = a.double() @ b.double()
    assert torch.equal(c.double(), z - z.amax(0, True) + z.amin(1, True))


@triton.jit
def convert(x, y):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.load(x + at).to(y.dtype.element_ty))


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_widening_fp8(dtype):
    """Triton narrows in another mode of the hardware, which has no model."""
    codes, wide = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype)), torch.zeros(256)
    with peer.simulating("gfx942") as ir:
        convert[(1,)](codes, wide, num_warps=1)
    assert "llvm.amdgcn.cvt.pk" in ir[0]
    torch.testing.assert_close(wide, codes.float(), rtol=0, atol=0, equal_nan=True)
