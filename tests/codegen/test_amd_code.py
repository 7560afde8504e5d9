"""Code generation for AMD GPUs, whichever target the suite runs on: results in the simulator, and the code objects."""

import re
import shutil
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from tilepy import _tools
from tilepy.language.extra.hip import libdevice

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
OCP, FNUZ = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2), (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz)


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", request.param)
    return request.param


def small_ints(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@tilepy.jit
def matmul(a, b, c, m, n, k, b_row, b_column, TILE: tl.constexpr, PRECISION: tl.constexpr = None):
    rows, columns, inner = tl.arange(0, TILE[0])[:, None], tl.arange(0, TILE[1])[None, :], tl.arange(0, TILE[2])
    a += rows * k + inner
    b += inner[:, None] * b_row + columns * b_column
    total = tl.zeros((TILE[0], TILE[1]), c.dtype.element_ty)
    for start in range(0, k, TILE[2]):
        x = tl.load(a, (rows < m) & (inner < k - start), 0.0)
        y = tl.load(b, (inner[:, None] < k - start) & (columns < n), 0.0)
        total = tl.dot(x, y, total, PRECISION, out_dtype=total.dtype)
        a += TILE[2]
        b += TILE[2] * b_row
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def multiply(types, tile=(64, 64, 64), depth=144, by_rows=True, **options):
    m, n = tile[0] - 3, max(tile[1] - 16, 16)
    a, b = small_ints((m, depth), types[0]), small_ints((depth, n), types[1], 1)
    c = np.ones((m, n), {np.int8: np.int32, np.float64: np.float64}.get(types[0], np.float32))
    stored, strides = (b, (n, 1)) if by_rows else (b.T.copy(), (1, depth))
    compiled = matmul[(1,)](a, stored, c, m, n, depth, *strides, tile, **options)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))
    return compiled


def instructions(compiled):
    return set(re.findall(r"call .*@llvm\.amdgcn\.((?:mfma|wmma)[\w.]*)", compiled.asm["llir"]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, np.float32, np.float64])
def test_every_type_has_its_matrix_instruction(target, dtype):
    for size in (32, 16) if target.startswith("gfx9") else (16,):
        compiled = multiply((dtype, dtype), (64, 32, 64), by_rows=size == 16, matrix_instr_nonkdim=size, num_warps=2)
        if not target.startswith("gfx9") and np.dtype(dtype).itemsize > 2:
            assert not instructions(compiled)
        else:
            (name,) = instructions(compiled)
            assert f"{16 if dtype is np.float64 else size}x" in name
            assert compiled.asm["hsaco"].startswith(b"\x7fELF")


@pytest.mark.parametrize("types", [OCP, FNUZ[::-1]])
def test_each_kind_of_fp8_goes_only_to_the_cores_that_read_it(target, types):
    compiled = multiply(types, (32, 32, 32), num_warps=1)
    native = target == "gfx942" if FNUZ[0] in types else target in ("gfx950", "gfx1201")
    (name,) = instructions(compiled)
    assert ("fp8" in name and "bf8" in name) == native
    assert compiled.asm["hsaco"]


def test_tf32_only_on_request_and_only_on_gfx942(target):
    names = instructions(multiply((np.float32,) * 2, (16, 16, 16), 48, PRECISION="tf32"))
    assert any("xf32" in name for name in names) == (target == "gfx942")


@pytest.mark.parametrize("depth", [0, 16, 48])
def test_loads_run_a_trip_ahead_and_never_past_the_last(target, depth):
    compiled = multiply((np.float16,) * 2, (16, 64, 16), depth, kpack=1)
    assert sum("one trip ahead" in remark.text for remark in compiled.remarks) == 2


def test_one_stage_turns_pipelining_off(target):
    compiled = multiply((np.float16,) * 2, (16, 16, 16), 32, num_stages=1)
    assert not any("ahead" in remark.text for remark in compiled.remarks)


@tilepy.jit
def chain(q, k, v, out, length, ROWS: tl.constexpr):
    rows, keys, head = tl.arange(0, ROWS)[:, None], tl.arange(0, 32), tl.arange(0, 64)
    x, total = tl.load(q + rows * 64 + head), tl.zeros((ROWS, 64), tl.float32)
    for start in range(length - 32, -1, -32):
        scores = tl.dot(x, tl.load(k + (start + keys) * 64 + head[:, None]))
        weights = (scores - tl.max(scores, 1)[:, None]).to(tl.float16)
        total = tl.dot(weights, tl.load(v + (start + keys[:, None]) * 64 + head), total)
    tl.store(out + rows * 64 + head, total)


@pytest.mark.parametrize("rows", [32, 64])
def test_a_result_goes_on_to_the_next_product_without_shared_memory(target, rows):
    q, k, v = (small_ints((size, 64), np.float16, size + i) for i, size in enumerate((rows, 96, 96)))
    out = np.zeros((rows, 64), np.float32)
    compiled = chain[(1,)](q, k, v, out, 96, rows, num_warps=2)
    scores = (q.astype(np.float32) @ k.T).reshape(rows, 3, 32)
    np.testing.assert_array_equal(out, (scores - scores.max(2, keepdims=True)).reshape(rows, 96) @ v)
    changes = [remark.text for remark in compiled.remarks if f"convert: {rows * 32} elements" in remark.text]
    assert all("inside each warp" in text for text in changes) and bool(changes) == (target == "gfx1100")


@tilepy.jit
def shifted(x, y, n, shift):
    at = tl.arange(0, 512) + shift
    tl.store(y + at - shift, tl.load(x + at, (at >= 0) & (at < n), -1.0), at < n + 7)


@pytest.mark.parametrize("shift", [32, -32])
def test_buffers_serve_masks_unless_an_offset_may_be_negative(target, shift):
    x, y = np.arange(301, dtype=np.float32), np.zeros(512, np.float32)
    compiled = shifted[(1,)](x, y, 301, shift)
    at = np.arange(512) + shift
    np.testing.assert_array_equal(y, np.where(at >= 308, 0, np.where((at >= 0) & (at < 301), at, -1)))
    assert ("buffers" in compiled.metadata.disabled) == (shift < 0)
    assert ("buffer.load" in compiled.asm["llir"]) == (shift > 0)


@tilepy.jit
def with_library(x, y, REST: tl.constexpr):
    value = tl.load(x + tl.arange(0, 64))
    result = libdevice.tanh(value) + libdevice.rint(value) + libdevice.isinf(value / 0.0)
    tl.store(y + tl.arange(0, 64), result + libdevice.atan(value) if REST else result)


def test_common_functions_need_no_rocm(monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", "gfx942")
    monkeypatch.setattr(_tools, "find_ocml", lambda: None)
    x, y = np.linspace(-3, 3, 64, dtype=np.float32), np.zeros(64, np.float32)
    assert with_library[(1,)](x, y, False).asm["hsaco"]
    np.testing.assert_allclose(y, np.tanh(x) + np.rint(x) + 1, atol=1e-6)
    with pytest.raises(tilepy.CompilationError, match=r"__nv_atanf needs AMD's ocml\.bc"):
        with_library[(1,)](x, y, True)


@pytest.mark.skipif(not _tools.find_ocml(), reason="needs ocml.bc")
def test_other_functions_come_from_ocml(target):
    x, y = np.linspace(-3, 3, 64, dtype=np.float32), np.zeros(64, np.float32)
    assert with_library[(1,)](x, y, True, num_warps=1).asm["hsaco"]
    np.testing.assert_allclose(y, np.tanh(x) + np.rint(x) + 1 + np.arctan(x), atol=2e-6)


# ---- Code objects ----


@tilepy.jit
def with_data(x, flag, scale):
    value = tl.sin(tl.load(x + tl.arange(0, 256)) * scale)
    tl.device_assert(flag, "a message")
    tl.store(x + tl.num_programs(1), tl.sum(value))


def read_object(image):
    """What a loader sees: the kind of file, a way to read memory, the dynamic symbols and the notes."""
    kind, _, _, _, segments_at, sections_at, flags, _, _, segment_count, _, section_count = struct.unpack_from(
        "<HHIQQQIHHHHH", image, 16
    )
    segments = [struct.unpack_from("<IIQQQQ", image, segments_at + 56 * i) for i in range(segment_count)]
    sections = [struct.unpack_from("<IIQQQQI", image, sections_at + 64 * i) for i in range(section_count)]
    (table,) = (section for section in sections if section[1] == 11)
    symbols = {}
    for at in range(table[4], table[4] + table[5], 24):
        name, _, _, _, address, size = struct.unpack_from("<IBBHQQ", image, at)
        symbols[image[sections[table[6]][4] + name :].partition(b"\0")[0].decode()] = address, size

    def memory(address, size):
        (start,) = (s[2] + address - s[3] for s in segments if s[0] == 1 and s[3] <= address <= s[3] + s[5] - size)
        return image[start : start + size]

    (notes,) = (image[s[2] : s[2] + s[5]] for s in segments if s[0] == 4)
    return (kind, flags, image[:16]), memory, symbols, notes


def resolved_kernel(image, name):
    """The kernel's descriptor and code, with each relative address replaced by the bytes that it leads to."""
    header, memory, symbols, notes = read_object(image)
    start, size = symbols[name]
    descriptor, code = memory(*symbols[name + ".kd"]), bytearray(memory(start, size))
    assert start % 256 == 0 and symbols[name + ".kd"][0] % 64 == 0
    assert symbols[name + ".kd"][0] + struct.unpack_from("<q", descriptor, 16)[0] == start
    data = []
    # s_getpc_b64, then on gfx12 a few instructions without literals, then s_add_u32 and s_addc_u32 with theirs.
    pattern = rb"(?s)\x00[\x1c\x47].\xbe((?:....){0,3}?.\xff.\x80)(....)((?:....)??.\xff.\x82)(....)"
    for found in re.finditer(pattern, bytes(code)):
        data.append(memory(start + found.start() + 4 + struct.unpack("<q", found[2] + found[4])[0] + 8, 8))
        code[found.start(2) : found.end(2)] = code[found.start(4) : found.end(4)] = bytes(4)
    return header, notes, descriptor[:16], descriptor[24:], bytes(code), data


@pytest.mark.parametrize("name", TARGETS)
def test_the_code_object_is_what_lld_links(name, tmp_path, monkeypatch):
    linker = shutil.which("ld.lld-22") or shutil.which("ld.lld") or pytest.skip("no ld.lld")
    monkeypatch.setenv("TILEPY_DUMP", str(tmp_path))
    compiled = with_data.compile(tl.float32, True, 0.5, target=name, debug=True)
    subprocess.run([linker, "-shared", tmp_path / "with_data.o", "-o", tmp_path / "linked"], check=True)
    ours = resolved_kernel(compiled.asm["hsaco"], "with_data")
    assert ours == resolved_kernel((tmp_path / "linked").read_bytes(), "with_data")
    assert len(ours[-1]) >= 2  # the table of 2 / pi, and the message


@pytest.mark.parametrize("name", ["gfx942", "gfx1100"])
def test_the_metadata(name):
    compiled = with_data.compile(tl.float32, True, 0.5, target=name, debug=True, num_warps=2, waves_per_eu=2)
    listing, wave = compiled.asm["amdgcn"], compiled.metadata.warp_size
    assert compiled.metadata.target == tilepy.backends.compiler.GPUTarget("hip", name, 64 if name == "gfx942" else 32)
    assert compiled.asm["hsaco"][7:9] == b"\x40\x03"  # HSA, code object 5
    arguments = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", listing)
    assert [(int(offset), int(size), kind) for offset, size, kind in arguments[:5]] == [
        (0, 8, "global_buffer"),
        (8, 1, "by_value"),
        (12, 4, "by_value"),
        (16, 8, "global_buffer"),
        (24, 4, "hidden_block_count_x"),
    ]
    for key, value in {
        "max_flat_workgroup_size": 2 * wave,
        "wavefront_size": wave,
        "vgpr_count": compiled.n_regs,
    }.items():
        assert re.search(rf"\.{key}: +{value}\n", listing)
    assert '"amdgpu-waves-per-eu"="2,2"' in compiled.asm["llir"]


def test_a_matmul_loop_holds_little_but_products():
    half = tl.float16
    compiled = matmul.compile(half, half, tl.float32, 4096, 4096, 4096, 4096, 1, (128, 128, 64), target="gfx942")
    listing = compiled.asm["amdgcn"]
    assert (compiled.n_spills, compiled.metadata.shared) == (0, 32768)
    assert (listing.count("v_mfma"), listing.count("ds_read_u16"), listing.count("v_accvgpr")) == (32, 0, 0)


def test_a_barrier_waits_for_loads_only_if_the_kernel_may_need_that():
    def local_fences(kernel, *args):
        fences = re.findall(r"fence syncscope.*", kernel.compile(*args, target="gfx1100").asm["llir"])
        assert fences
        return sum("!mmra" in fence for fence in fences)

    assert local_fences(chain, *[tl.float16] * 3, tl.float32, 96, 64) > 0
    assert local_fences(squares_in_place, tl.float16, 3) == 0


@tilepy.jit
def squares_in_place(x, trips):
    at = x + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    for _ in range(trips):
        tl.store(at, tl.dot(tl.load(at), tl.load(at)))


@tilepy.jit
def with_assembly(x, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr):
    at = x + tl.arange(0, 64)
    tl.store(at, tl.inline_asm_elementwise(TEXT, CONSTRAINTS, [tl.load(at)], tl.float32, True, 1))


def test_inline_assembly():
    assert (
        "v_fract_f32" in with_assembly.compile(tl.float32, "v_fract_f32 $0, $1", "=v,v", target="gfx942").asm["amdgcn"]
    )
    for text, constraints in [("abs.f32 $0, $1;", "=f,f"), ("v_nonsense $0, $1", "=v,v")]:
        with pytest.raises(tilepy.CompilationError, match="inline assembly"):
            with_assembly.compile(tl.float32, text, constraints, target="gfx942").asm["hsaco"]


def test_bad_options():
    with pytest.raises(ValueError, match="matrix_instr_nonkdim must be 0, 16 or 32"):
        shifted.compile(tl.float32, tl.float32, 3, 3, target="gfx942", matrix_instr_nonkdim=8)
    with pytest.raises(tilepy.OutOfResources, match="threads"):
        shifted.compile(tl.float32, tl.float32, 3, 3, target="gfx942", num_warps=32)
