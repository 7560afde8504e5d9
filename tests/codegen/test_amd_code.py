"""Code generation for AMD GPUs, whichever target the suite runs on: results in the simulator, and the code objects."""

import re
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
from test_casts import assert_codes, cast_kernel, code_type, decode, encode, hard_cases

import tilepy
import tilepy.language as tl
from code_objects import resolved_kernel
from tilepy import _core, _tools
from tilepy.compiler._build import core_arguments
from tilepy.language.extra.hip import libdevice
from tilepy.runtime.errors import InterpreterError

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
OCP, FNUZ = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2), (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz)
PRODUCT = "v_(?:mfma|wmma)"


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


@pytest.mark.parametrize("name", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("kpack, depth", [(1, 64), (2, 64), (4, 64), (4, 16)])
def test_kpack_changes_no_result(name, kpack, depth, monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", name)
    assert instructions(multiply((np.float16, np.float16), (32, 32, depth), kpack=kpack))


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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [tl.float8e4nv, tl.float8e5, tl.float8e4b8, tl.float8e5b16], ids=str)
def test_native_casts_of_fp8_give_the_same_bits_as_the_others(target, kind):
    native = target == "gfx942" if kind in (tl.float8e4b8, tl.float8e5b16) else target in ("gfx950", "gfx1201")
    for source, to in [(tl.float32, kind), (kind, tl.float32), (kind, tl.bfloat16)]:
        codes = np.resize(hard_cases(source, to), 4096)
        out, values = np.zeros(4096, code_type(to)), decode(codes, source)
        compiled = cast_kernel[(16,)](codes, out, source, to, None, 256, num_warps=1)
        assert_codes(out, encode(values, to), to)
        assert ("llvm.amdgcn.cvt.pk" in compiled.asm["llir"]) == native


@pytest.mark.parametrize("name", [name for name in _core.targets() if name[:3] == "gfx" and name not in TARGETS])
def test_the_other_gpus_of_a_family(name, monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", name)
    compiled = multiply((np.float16,) * 2, (32, 32, 32), 48)
    assert "v_wmma" in compiled.asm["amdgcn"] and f"amdhsa--{name}".encode() in compiled.asm["hsaco"]


def test_tf32_only_on_request_and_only_on_gfx942(target):
    names = instructions(multiply((np.float32,) * 2, (16, 16, 16), 48, PRECISION="tf32"))
    assert any("xf32" in name for name in names) == (target == "gfx942")


@pytest.mark.parametrize("depth", [0, 16, 48])
def test_loads_run_a_trip_ahead_and_never_past_the_last(target, depth):
    compiled = multiply((np.float16,) * 2, (16, 64, 16), depth, kpack=1)
    assert sum("one trip ahead" in remark.text for remark in compiled.remarks) == 2


@pytest.mark.parametrize("name", ["gfx942", "gfx1100"])
def test_a_pipelined_loop_is_one_block_with_its_loads_before_its_products(name):
    compiled = chain.compile(*[tl.float16] * 3, tl.float32, 96, 64, target=name)
    (loop,) = (block for block in re.split(r"\.LBB\w+:|s_cbranch", compiled.asm["amdgcn"]) if re.search(PRODUCT, block))
    assert re.findall(r"(?s)buffer_load.*?" + PRODUCT, loop) and re.search(PRODUCT, loop.rpartition("buffer_load")[2])


def test_pipelining_gives_way_where_its_tiles_would_be_spilled():
    def pipelined(tile):
        types = tl.float16, tl.float16, tl.float32
        compiled = matmul.compile(*types, 4096, 4096, 4096, 4096, 1, tile, target="gfx1100", num_warps=8)
        return any("one trip ahead" in remark.text for remark in compiled.remarks)

    assert pipelined((128, 256, 64)) and not pipelined((256, 256, 32))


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
    assert not any(f"convert: {rows * 32} elements" in remark.text for remark in compiled.remarks)


@tilepy.jit
def held_product(a, b, c, trips, ROWS: tl.constexpr):
    rows, inner, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, 128), tl.arange(0, 16)
    x, total = tl.load(a + rows * 128 + inner), tl.zeros((ROWS, 16), c.dtype.element_ty)
    for trip in range(trips):
        total = tl.dot(x, tl.load(b + (trip * 128 + inner[:, None]) * 16 + columns), total, out_dtype=total.dtype)
    tl.store(c + rows * 16 + columns, total)


@pytest.mark.parametrize(
    "dtype, rows, halved",
    [(np.float16, 16, True), (np.int8, 16, False), (np.int8, 32, True), (ml_dtypes.bfloat16, 32, False)],
)
def test_the_halves_of_a_wave_share_an_operand_that_then_fits_in_registers(monkeypatch, dtype, rows, halved):
    monkeypatch.setenv("TILEPY_SIMULATE", "gfx1100")
    a, b = small_ints((rows, 128), dtype), small_ints((3, 128, 16), dtype, 1)
    c = np.zeros((rows, 16), np.int32 if dtype is np.int8 else np.float32)
    compiled = held_product[(1,)](a, b, c, 3, rows, num_warps=1, kpack=2)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).sum(0))
    assert bool(re.search(r"ds.swizzle\(i32 \S+, i32 527\)", compiled.asm["llir"])) == halved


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


@tilepy.jit(debug=True)
def guarded_copy(places, x, y):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    for _ in range(2):
        place = tl.load(places + at)
        tl.device_assert(place < 8, "too far")
        tl.store(y + at, tl.load(x + tl.flip(place, 0)))


@pytest.mark.parametrize("warps", [1, 8])
def test_a_failed_assertion_ends_its_whole_block_and_no_other(target, warps):
    places, y = np.zeros(1024, np.int32), np.zeros(1024, np.int32)
    places[500] = 1 << 20
    with pytest.raises(InterpreterError, match="too far"):
        guarded_copy[(2,)](places, np.ones(8, np.int32), y, num_warps=warps)
    np.testing.assert_array_equal(y, np.arange(1024) // 512)


# ---- Code objects ----


@tilepy.jit
def with_data(x, flag, scale):
    value = tl.sin(tl.load(x + tl.arange(0, 256)) * scale)
    tl.device_assert(flag, "a message")
    tl.store(x + tl.num_programs(1), tl.sum(value))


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


@pytest.mark.parametrize("name", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("strides", [(4096, 1), (1, 4096)])
def test_a_matmul_has_no_bank_conflicts(name, strides):
    types = tl.float16, tl.float16, tl.float32
    compiled = matmul.compile(*types, 4096, 4096, 4096, *strides, (128, 128, 64), target=name)
    arguments, options = core_arguments(compiled._request, [])
    assert {conflicts for *_, conflicts, _ in _core.trace(*arguments, **options)[1]["moves"]} == {1}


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
def publish(x, flag, SCOPE: tl.constexpr):
    tl.store(x, 1)
    tl.atomic_add(flag, 1, sem="acquire")
    tl.atomic_add(flag, 1, sem="release", scope=SCOPE)


@pytest.mark.parametrize(
    "name, scope", [("gfx90a", "sys"), ("gfx942", "gpu"), ("gfx942", "sys"), ("gfx950", "gpu"), ("gfx1201", "sys")]
)
def test_a_release_waits_until_the_cache_is_written_back(name, scope):
    """Even though the wave's store has left it long before."""
    listing = publish.compile(tl.int32, tl.int32, scope, target=name).asm["amdgcn"]
    (between,) = re.findall(r"(?s)(?:buffer_wbl2|global_wb)(.*?)s_barrier", listing)
    assert re.search(r"vmcnt\(0\)|s_wait_storecnt(_dscnt)? 0x0", between)


@tilepy.jit
def chosen_row(choices, x, y, n, CACHE: tl.constexpr = ""):
    at, row = tl.arange(0, 256), tl.max(tl.load(choices + tl.arange(0, 32)))
    tl.store(y + at, tl.load(x + row * 256 + at, row < n, 0.0, cache_modifier=CACHE))


@pytest.mark.parametrize("n", [2, 3])
def test_a_buffer_whose_base_and_size_come_from_a_reduction_takes_no_loop(target, n):
    x, y = np.arange(768, dtype=np.float32), np.ones(256, np.float32)
    listing = chosen_row[(1,)](np.arange(32, dtype=np.int32) % 3, x, y, n).asm["amdgcn"]
    np.testing.assert_array_equal(y, x[512:] * (n == 3))
    assert "buffer_load" in listing and "s_cbranch_execnz" not in listing


@pytest.mark.parametrize("name, bits", [("gfx942", "sc0 nt"), ("gfx1100", "glc"), ("gfx1201", "scope:SCOPE_DEV")])
def test_a_load_with_cg_passes_the_first_cache(name, bits):
    listing = chosen_row.compile(tl.int32, tl.float32, tl.float32, 3, ".cg", target=name).asm["amdgcn"]
    assert re.search(f"buffer_load.* {bits}\n", listing)


@tilepy.jit
def wait_for(flags, x, y, WIDTH: tl.constexpr):
    at, done = tl.arange(0, WIDTH) if WIDTH else 0, False
    while not done:
        tl.store(y + tl.arange(0, 64), tl.load(x + tl.arange(0, 64), cache_modifier=".cg"))
        found = tl.load(flags + at, cache_modifier=".cg")
        if (tl.min(found) if WIDTH else found) != 0:
            done = True


@tilepy.jit
def spin(flag):
    while tl.load(flag, cache_modifier=".cg") == 0:
        pass


@pytest.mark.parametrize("name, bits", [("gfx942", "sc0 sc1"), ("gfx1100", "glc dlc"), ("gfx1201", "scope:SCOPE_SYS")])
def test_a_loop_that_polls_with_cg_loads_past_the_caches_on_each_trip(name, bits):
    listing = spin.compile(tl.int32, target=name).asm["amdgcn"]
    assert re.search(rf"(?s)(\.LBB\w+):.*global_load[^\n]* {bits}\n.*s_cbranch\w+ \1\n", listing)
    for width in 0, 64:
        listing = wait_for.compile(tl.int32, tl.float32, tl.float32, width, target=name).asm["amdgcn"]
        assert len(re.findall(f"global_load.* {bits}\n", listing)) == 1
        assert "buffer_load" in listing


@pytest.mark.parametrize("name, nanoseconds", [("gfx90a", 40), ("gfx942", 10), ("gfx1100", 10)])
def test_the_length_of_a_tick(name, nanoseconds):
    @tilepy.jit
    def clock(x):
        tl.store(x, tl.extra.cuda.globaltimer())

    assert re.search(rf"mul i64 \S+, {nanoseconds}\b", clock.compile(tl.int64, target=name).asm["llir"])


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
