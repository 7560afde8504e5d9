"""libdevice and inline assembly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilepy
import tilepy.language as tl
from support import ON_AMD, dev, host
from tilepy import _tools
from tilepy.language.extra import libdevice

needs_libdevice = pytest.mark.skipif(not _tools.find_libdevice(), reason="libdevice is not installed")


@tilepy.jit
def library_calls(src, dst):
    i = tl.arange(0, 128)
    x = tl.load(src + i)
    rows = (libdevice.tanh(x), libdevice.pow(x * x, x), libdevice.atan2(x, x + 1), libdevice.log1p(x * x))
    rows += (libdevice.rint(x), libdevice.isnan(x), libdevice.tan(x * 1e6))
    for row in tl.static_range(7):
        tl.store(dst + row * 128 + i, rows[row])


@needs_libdevice
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(dtype):
    x = np.linspace(-3, 3, 128, dtype=dtype)
    x[5] = np.nan
    dst = dev(np.zeros((7, 128), dtype))
    compiled = library_calls[(1,)](dev(x), dst)
    want = [np.tanh(x), (x * x) ** x, np.arctan2(x, x + 1), np.log1p(x * x), np.rint(x), np.isnan(x), np.tan(x * 1e6)]
    assert_allclose(host(dst), want, rtol=16 * np.finfo(dtype).eps)
    assert "__nv_" not in compiled.asm["llir" if ON_AMD else "ptx"]


@pytest.mark.parametrize(("contents", "message"), [(None, "was not found"), (b"text", "is not LLVM bitcode")])
def test_missing_libdevice_is_an_error_at_the_call(contents, message, tmp_path, monkeypatch):
    @tilepy.jit
    def kernel(x):
        tl.store(x, libdevice.cbrt(tl.load(x)))

    path = tmp_path / "libdevice.10.bc"
    path.write_bytes(contents or b"")
    monkeypatch.setattr(_tools, "find_libdevice", lambda: contents and str(path))
    with pytest.raises(tilepy.CompilationError, match=message) as raised:
        kernel.compile(tilepy.MockTensor(np.float32), target="sm_90")
    assert "libdevice.cbrt(" in str(raised.value)


@tilepy.jit
def with_asm(xs, ys, dst, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    args = [tl.load(xs + i), tl.load(ys + i)]
    tl.store(dst + i, tl.inline_asm_elementwise(TEXT, CONSTRAINTS, args, dst.dtype.element_ty, True, PACK))


@pytest.mark.parametrize("block", [32, 512])
@pytest.mark.parametrize(
    ("dtype", "text", "constraints", "pack", "reference"),
    [
        (np.int32, "sub.s32 $0, $1, $2;", "=r,r,r", 1, np.subtract),
        (np.int64, "sub.s64 $0, $0, $2;", "=l,0,l", 1, np.subtract),
        (np.float32, "sub.f32 $0, $1, $2;", "=f, f, f", 1, np.subtract),
        (np.float32, "sub.f32 $0, $1, $2;", "=r,r,r,~{memory}", 1, np.subtract),
        (np.float64, "sub.f64 $0, $1, $2;", "=d,d,d", 1, np.subtract),
        (np.float16, "sub.f16 $0, $1, $2;", "=h,h,h", 1, np.subtract),
        (np.float16, "sub.f16x2 $0, $1, $2;", "=r,r,r", 2, np.subtract),
        (np.float16, "sub.f16x2 $0, $2, $4;\nsub.f16x2 $1, $3, $5;", "=r,=r,r,r,r,r", 4, np.subtract),
        (np.uint8, "xor.b32 $0, $1, $2;", "=r,r,r", 4, np.bitwise_xor),
        (np.uint8, "xor.b32 $0, $1, $2;", "=r,r,r", 1, np.bitwise_xor),
        (np.int32, "{ .reg .pred p; setp.lt.s32 p, $1, $2; selp.b32 $0, $1, $2, p; }", "=r,r,r", 1, np.minimum),
    ],
)
def test_inline_asm(dtype, text, constraints, pack, reference, block):
    x, y = np.random.default_rng(0).integers(0, 200, (2, block)).astype(dtype)
    dst = dev(np.zeros_like(x))
    with_asm[(1,)](dev(x), dev(y), dst, text, constraints, pack, block, num_warps=1)
    assert_array_equal(host(dst), reference(x, y))


def test_inline_asm_with_results_of_two_widths():
    @tilepy.jit
    def kernel(src, wide, inverted):
        i = tl.arange(0, 1024)
        text = "bfe.u32 $0, $5, 0, 8; bfe.u32 $1, $5, 8, 8; bfe.u32 $2, $5, 16, 8; shr.u32 $3, $5, 24; not.b32 $4, $5;"
        a, b = tl.inline_asm_elementwise(text, "=r,=r,=r,=r,=r,r", [tl.load(src + i)], (tl.int32, tl.uint8), True, 4)
        tl.store(wide + i, a)
        tl.store(inverted + i, b)

    x = np.random.default_rng(0).integers(0, 256, 1024, np.uint8)
    wide, inverted = dev(np.zeros(1024, np.int32)), dev(np.zeros_like(x))
    kernel[(1,)](dev(x), wide, inverted)
    assert_array_equal(host(wide), x)
    assert_array_equal(host(inverted), ~x)


def compile_asm(text, constraints, pack=1):
    arrays = [tilepy.MockTensor(np.int32) for _ in range(3)]
    return with_asm.compile(*arrays, text, constraints, pack, 128, target="sm_90")


@pytest.mark.parametrize(
    ("text", "constraints", "message"),
    [
        ("mov.b32 $0, $1;", "=r,r", "1 outputs and 1 inputs"),
        ("mov.b32 $0, $1;", "", "0 outputs and 0 inputs"),
        ("mov.b32 $0, $1;", "r,=r,r", "outputs, then inputs"),
        ("mov.b32 $0, $1;", "=r,z,r", "unknown constraint 'z'"),
        ("mov.b32 $0, $1;", "=r,,r", "unknown constraint ''"),
        ("mov.b32 $0, $1;", "=r,7,r", "unknown constraint '7'"),
        ("mov.b32 $0, $1;", "=r,0,0", "inline assembly"),
        ("mov.b32 $0, $1;", "=r,n,r", "inline assembly"),
        ("mov.b32 $0, $7;", "=r,r,r", "inline assembly"),
        ("mov.b32 $0, ${1;", "=r,r,r", "inline assembly"),
    ],
)
def test_malformed_inline_asm_is_an_error_at_its_line(text, constraints, message):
    with pytest.raises(tilepy.CompilationError, match=message) as raised:
        compile_asm(text, constraints)
    assert "tl.inline_asm_elementwise(" in str(raised.value)
    assert "add.s32" in compile_asm("add.s32 $0, $1, $2;", "=r,r,r").asm["ptx"]


@pytest.mark.skipif(not _tools.find_ptxas(), reason="ptxas is not installed")
def test_unknown_instruction_gives_the_log_of_ptxas():
    with pytest.raises(tilepy.runtime.errors.PTXASError, match="frobnicate"):
        compile_asm("frobnicate.b32 $0, $1, $2;", "=r,r,r")
