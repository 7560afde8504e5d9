"""The same bits as on a GPU, dots of every type, and libdevice's functions."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from on_cpu import LEVELS, level, native, width  # noqa: F401

import tilepy
import tilepy.language as tl
from tilepy.language.extra import libdevice

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
FLOATS = tl.constexpr((tl.float8e4nv, tl.float8e5, tl.float8e4b8, tl.float16, tl.bfloat16, tl.float32, tl.float64))
INTEGERS = tl.constexpr((tl.int8, tl.uint16, tl.int32, tl.uint32, tl.int64, tl.uint64))
COUNT = 4096


@tilepy.jit
def keep(out, x):
    """Stores the bits, with one code for every NaN of 16 bits or more, and returns the next row."""
    bits = x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, False), bitcast=True).to(tl.int64)
    tl.store(out, tl.where(x != x, -1, bits) if x.dtype.primitive_bitwidth > 8 else bits)
    return out + tl.num_programs(0) * 128


@tilepy.jit
def add(x, y):
    return x + y


@tilepy.jit
def exact_work(words, out):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    word = tl.load(words + i)
    out += i
    for source in tl.static_range(len(FLOATS)):
        x = word.to(tl.core.get_int_dtype(FLOATS[source].primitive_bitwidth, True)).to(FLOATS[source], bitcast=True)
        for to in tl.static_range(len(FLOATS)):
            if source != to and (source >= 3 or to == 5):
                out = keep(out, x.to(FLOATS[to]))
        if source == 5:
            for to in tl.static_range(5):
                out = keep(out, x.to(FLOATS[to], fp_downcast_rounding="rtz"))
        for to in tl.static_range(len(INTEGERS) if source >= 5 else 0):
            out = keep(out, x.to(INTEGERS[to]))
    for source in tl.static_range(len(INTEGERS)):
        x, y = word.to(INTEGERS[source]), (word >> 20 >> (word & 31)).to(INTEGERS[source])
        for to in tl.static_range(3, len(FLOATS)):
            out = keep(out, x.to(FLOATS[to]))
        out = keep(out, x // (y | 1) ^ x % (y | 1) ^ x << y ^ x >> y ^ x * y)
    out = keep(out, tl.rand(tl.load(words), i))


def test_casts_integers_and_random_numbers_have_the_bits_of_a_gpu(monkeypatch):
    rng = np.random.default_rng(0)
    words = rng.integers(-(2**63), 2**63, COUNT)
    sizes = rng.standard_normal(1024) * 2.0 ** rng.integers(-30, 70, 1024)
    sizes[:8] = 0, -0.0, np.inf, -np.inf, 2.0**31, -(2.0**31), 65520, 2.0**-25
    words[:1024], words[1024:2048] = sizes.view(np.int64), sizes.astype(np.float32).view(np.int32)
    words[2048:2560] = words[1024:1536] & ~0xFFF  # ties

    def run(**settings):
        out = np.zeros((80, COUNT), np.int64)
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(name, value)
            exact_work[(COUNT // 128,)](words, out)
        return out

    want = run(TILEPY_SIMULATE="sm_90")
    assert want[:70].any(1).all()
    for name in LEVELS:
        if "_" not in name:
            assert_array_equal(run(TILEPY_CPU=name), want, name)


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("name, least, most", [("exp2", -126, 127.99999), ("exp", -87.3, 88.72), ("tanh", -3, 10)])
def test_vector_functions_keep_their_bounds(name, least, most):
    @tilepy.jit
    def kernel(x, out, NAME: tl.constexpr):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        tl.store(out + i, getattr(libdevice, NAME)(tl.load(x + i)))

    x = np.linspace(least, most, 2**16).astype(np.float32)
    x[:8] = -np.inf, -1e30, -160, 128, 1e30, np.inf, np.nan, 0
    out = np.zeros_like(x)
    assert "__nv_" not in kernel[(2**10,)](x, out, name).asm["llir"]
    with np.errstate(over="ignore"):
        want = getattr(np, name)(x.astype(np.float64))
        assert_array_equal(out[:8], want[:8].astype(np.float32))
    assert (np.abs(out[8:] - want[8:]) / np.spacing(np.abs(out[8:]))).max() <= 2


@tilepy.jit
def matmul(a, b, c, M, N, K, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * a_m + k * a_k, (m < M) & (k < K))
        total = tl.dot(x, tl.load(b + k[:, None] * b_k + n * b_n, (k[:, None] < K) & (n < N)), total)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize(
    "factor, total, orders, tile",
    [
        (np.float32, np.float32, "CC", (128, 128, 32)),
        (np.float32, np.float32, "FF", (32, 64, 16)),
        (np.float64, np.float64, "CF", (16, 32, 16)),
        (np.int8, np.int32, "CC", (32, 128, 32)),
        (np.int8, np.int32, "FF", (16, 16, 64)),
        (BF16, np.float32, "CC", (32, 64, 32)),
        (BF16, np.float32, "FF", (16, 16, 16)),
        (E4M3, np.float32, "CF", (16, 32, 32)),
    ],
)
def test_dots(factor, total, orders, tile):
    M, N, K, rng = 141, 150, 77, np.random.default_rng(0)
    most = 128 if factor == np.int8 else 8
    a, b = (rng.integers(-most, most, s).astype(factor, order=o) for s, o in zip([(M, K), (K, N)], orders, strict=True))
    c = np.zeros((M, N), total)
    strides = [stride // a.itemsize for stride in a.strides + b.strides]
    matmul[tilepy.cdiv(M, tile[0]), tilepy.cdiv(N, tile[1])](a, b, c, M, N, K, *strides, *tile)
    assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("poison", [None, "a", "b"])
def test_padding_that_a_dot_skips_still_passes_on_infinities(poison):
    @tilepy.jit(do_not_specialize=["M", "N"])
    def kernel(a, b, c, M, N, trips):
        m, n, k = tl.arange(0, 32)[:, None], tl.arange(0, 256), tl.arange(0, 16)
        total = tl.load(c + m * 256 + n)
        for trip in range(trips):
            x = tl.load(a + m * 32 + trip * 16 + k, m < M)
            total = tl.dot(x, tl.load(b + (trip * 16 + k[:, None]) * 300 + n, n < N), total)
        tl.store(c + m * 256 + n, total)

    for M, N in [(0, 0), (1, 1), (7, 65), (12, 64), (9, 85), (17, 96), (31, 256), (32, 130)]:
        a, b, c = np.ones((32, 32), np.float32), np.ones((32, 300), np.float32), np.full((32, 256), 5, np.float32)
        if poison:
            (a if poison == "a" else b)[0, 0] = np.inf
        kernel[(1,)](a, b, c, M, N, 2)
        a[M:], b[:, N:] = 0, 0
        with np.errstate(invalid="ignore"):
            assert_array_equal(c, (a[:, :, None] * b[:, :256]).sum(1) + 5, f"{M} by {N}")


def apply(*calls, **inputs):
    """The results, as float64, of expressions over libdevice and arrays of 16 elements."""
    lines = [f"{name} = tl.load({name} + i)" for name in inputs]
    lines += [f"tl.store(out + {16 * n} + i, ({call}).to(tl.float64))" for n, call in enumerate(calls)]
    source = "\n    ".join([f"def kernel(out, {', '.join(inputs)}):", "i = tl.arange(0, 16)", *lines])
    out = np.zeros((len(calls), 16))
    tilepy.from_source(source, "kernel", {"tl": tl, "d": libdevice})[(1,)](out, *inputs.values())
    return out


def test_every_function_of_libdevice_exists_with_its_types():
    names = {str(t): str(t) for overloads in libdevice._OVERLOADS.values() for types in overloads for t in types}
    inputs = {name: np.ones(16, name.replace("fp", "float")) for name in names}
    overloads = libdevice._OVERLOADS.items()
    calls = [f"d.{name}({', '.join(map(str, types))})" for name, known in overloads for types in known]
    results = dict(zip(calls, apply(*calls, **inputs), strict=True))
    assert len(results) > 280
    assert_allclose(results["d.tanh(fp32)"], math.tanh(1), 1e-6)
    assert_array_equal(results["d.popc(int64)"], 1)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_special_functions(dtype, tolerance):
    x = np.linspace(-0.99, 0.97, 16).astype(dtype)
    erf, erfc, exact = np.vectorize(math.erf), np.vectorize(math.erfc), x.astype(np.float64)
    got = apply("d.erfinv(x)", "d.erfcinv(x + 1)", "d.normcdfinv(d.abs(x))", x=x)
    assert_allclose([erf(got[0]), erfc(got[1]), erfc(-got[2] / 2**0.5) / 2], [x, x + 1, abs(x)], 8 * tolerance)
    want = {
        "d.sinpi(x)": np.sin(np.pi * exact.astype(np.longdouble) + exact * 1.2246467991473532e-16),
        "d.cospi(x * 0.25)": np.cos(np.pi * exact / 4),
        "d.erfcx(x * 4)": erfc(exact * 4) * np.exp(exact**2 * 16),
        "d.normcdf(x * 2)": erfc(-exact * 2**0.5) / 2,
        "d.cyl_bessel_i0(x * 64)": np.i0(exact * 64),
        "d.cyl_bessel_i1(x)": sum((exact / 2) ** (2 * n + 1) / math.factorial(n) ** 2 / (n + 1) for n in range(12)),
        "d.pow(x, 3)": exact**3,
        "d.tanh(x * 8)": np.tanh(exact * 8),
        "d.rnorm3d(x, x, x)": 1 / (abs(exact) * 3**0.5),
    }
    for (call, value), found in zip(want.items(), apply(*want, x=x), strict=True):
        assert_allclose(found, value.astype(np.float64), 2 * tolerance, err_msg=call)


@pytest.mark.usefixtures("width")
def test_vector_functions_have_the_special_cases_of_c():
    edges = [0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3, 2, 1e-40, -1e-7, 1e10, -1e38, np.inf, -np.inf, np.nan]
    x = np.array(edges, np.float32)
    inputs = {f"y{n}": np.roll(x, n) for n in range(16)}
    with np.errstate(all="ignore"):
        want = {f"d.pow(y0, {name})": np.power(x.astype(np.float64), y) for name, y in inputs.items()}
        want |= {f"d.{name}(y0)": getattr(np, name)(x) for name in "log1p expm1 rint trunc isnan isinf".split()}
        want |= {"d.round(y0)": np.trunc(x + np.copysign(0.5, x)), "d.copysign(y0, y3)": np.copysign(x, inputs["y3"])}
        wanted = np.array(list(want.values())).astype(np.float32)
    got = apply(*want, **inputs)
    assert_allclose(got, wanted, 3e-7)
    assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(wanted) & ~np.isnan(wanted))


@pytest.mark.usefixtures("width")
def test_functions_through_doubles_are_nearly_exact():
    names = "atan asin acos tan sinh cosh asinh acosh atanh log10 exp10".split()
    calls = [f"d.{name}(x)" for name in names] + ["d.atan2(x, y)"]
    lines = [f"tl.store(out + {n * COUNT} + i, {call})" for n, call in enumerate(calls)]
    head = ["i = tl.program_id(0) * 64 + tl.arange(0, 64)", "x, y = tl.load(x + i), tl.load(y + i)"]
    source = "\n    ".join(["def kernel(x, y, out):", *head, *lines])
    random = np.random.default_rng(0)
    x, y = (random.standard_normal((2, COUNT)) * 2.0 ** random.integers(-16, 6, (2, COUNT))).astype(np.float32)
    edges = [
        0,
        -0.0,
        1,
        -1,
        1 + 2**-23,
        1 - 2**-24,
        1e-40,
        -1e-7,
        1000,
        89,
        -1e10,
        3e38,
        -3e38,
        np.inf,
        -np.inf,
        np.nan,
    ]
    x[:256], y[:256] = np.repeat(edges, 16), np.tile(edges, 16)
    got = np.zeros((len(calls), COUNT), np.float32)
    compiled = tilepy.from_source(source, "kernel", {"tl": tl, "d": libdevice})[(COUNT // 64,)](x, y, got)
    assert "__nv_" not in compiled.asm["llir"]
    x, y = x.astype(np.float64), y.astype(np.float64)
    with np.errstate(all="ignore"):
        want = np.array([*(getattr(np, name)(x) for name in names[:-1]), 10**x, np.atan2(x, y)]).astype(np.float32)
    for call, found, right in zip(calls, got, want, strict=True):
        assert_allclose(found, right, 2**-23, err_msg=call)
        assert_array_equal(np.signbit(found) & ~np.isnan(found), np.signbit(right) & ~np.isnan(right), call)


def test_the_inverse_of_erfc_reaches_its_tail():
    y = np.array([0.4999, 0.3, 0.1, *10.0 ** -np.linspace(2, 307, 13)])
    x = apply("d.erfcinv(y)", y=y)[0]
    assert (np.abs(np.vectorize(math.erfc)(x) / y - 1) <= 1e-15 * (1 + 2 * x**2)).all()


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_long_sums_of_16_bits_do_not_stall(dtype):
    @tilepy.jit
    def kernel(x, sums, running):
        at = tl.arange(0, 4096)[:, None] * 16 + tl.arange(0, 16)
        tl.store(sums + tl.arange(0, 16), tl.sum(tl.load(x + at), 0))
        tl.store(running + at, tl.associative_scan(tl.load(x + at), 0, add))

    x, sums, running = np.ones((4096, 16), dtype), np.zeros(16, dtype), np.zeros((4096, 16), dtype)
    kernel[(1,)](x, sums, running)
    assert_array_equal(sums, 4096)
    assert_array_equal(running, x.astype(np.float32).cumsum(0).astype(dtype))


def test_rounding_modes_and_bits():
    x, n = np.linspace(-2.5, 5, 16, dtype=np.float32), np.arange(-8, 8, dtype=np.int32)
    down, up, nearest, toward_zero = apply(*[f"d.div_{mode}(x, 7.0)" for mode in ("rd", "ru", "rn", "rz")], x=x)
    assert (down <= x / np.float64(7)).all() and (up >= x / np.float64(7)).all() and (down < up).sum() > 12
    assert_array_equal([nearest, toward_zero], [x / np.float32(7), np.where(x < 0, up, down)])
    want = {
        "d.float2int_rn(x)": np.rint(x),
        "d.float2int_rd(x)": np.floor(x),
        "d.float2uint_ru(x)": np.maximum(np.ceil(x), 0),
        "d.float2int_rz(x * 1e20)": np.where(x < 0, -(2**31), np.where(x > 0, 2**31 - 1, 0)),
        "d.int2float_ru(n + 2**25)": 2**25 + np.where(n < 0, np.ceil(n / 2) * 2, np.ceil(n / 4) * 4),
        "d.clz(n)": [32 - int(value).bit_length() for value in n.view(np.uint32)],
        "d.brev(d.brev(n) + 0)": n,
        "d.brev(n & 1)": (n & 1) * -(2**31),
        "d.byte_perm(n, n * 0 + 5, 0x5540)": (n & 255) + 5 * 256,
        "d.mulhi(n, 2**30)": n >> 2,
        "d.isnan(d.sqrt(x))": x < 0,
    }
    assert_array_equal(apply(*want, x=x, n=n), list(want.values()))


def test_code_for_gpus_is_refused_at_its_line():
    @tilepy.jit
    def kernel(out, FOREIGN: tl.constexpr):
        x = tl.load(out)
        if FOREIGN:
            x = tl.core.extern_elementwise("", "", [x], {(tl.int32,): ("__nv_unheard_of", tl.int32)}, True)
        else:
            x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.int32, True, 1)
        tl.store(out, x)

    for foreign, message in enumerate(["inline assembly is for GPUs", "no function __nv_unheard_of"]):
        with pytest.raises(tilepy.CompilationError, match=rf"test_cpu_numerics.py:\d+.*{message}"):
            kernel[(1,)](np.zeros(1, np.int32), foreign)
