"""The language beside the real Triton's: signatures, result types, libdevice, and values."""

import importlib
import inspect
import sys
from unittest import mock

import numpy as np
import pytest

import tilepy
import tilepy.language as ours
from processes import ROOT
from support import SIMULATED, dev, host
from tilepy import _tools

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
their_libdevice = importlib.import_module("triton.language.extra.cuda.libdevice")

sys.path.insert(0, str(ROOT / "tests/language"))
type_table = importlib.import_module("type_table")
sys.path.pop(0)


def parameters(function):
    found = inspect.signature(getattr(function, "fn", function)).parameters.values()
    defaults = ((p, getattr(p.default, "name", getattr(p.default, "value", p.default))) for p in found)
    return [(p.name, p.kind, default) for p, default in defaults if p.name not in ("_semantic", "_generator")]


def test_signatures():
    for name in set(tl.__all__) - {"cat", "PropagateNan", "tensor_descriptor"}:
        if callable(theirs := getattr(tl, name)):
            assert parameters(getattr(ours, name)) == parameters(theirs), name
    for kind in ("tensor", "dtype", "block_type", "tensor_descriptor"):
        public = {name for name in dir(getattr(tl, kind)) if name[0] != "_"}
        assert public - set(dir(getattr(ours, kind))) <= {"T", "to_ir", "block_shape", "block_type", "dtype"}


@pytest.mark.filterwarnings("ignore")
def test_the_stored_types_are_tritons():
    stored = type_table.stored_types()
    sample = type_table.EXPRESSIONS[::45]
    assert type_table.result_types("triton", sample) == {expression: stored[expression] for expression in sample}


def test_libdevice_has_tritons_overloads():
    class Captured(Exception):
        pass

    def capture(name, path, args, overloads, **options):
        raise Captured({tuple(map(str, types)): (symbol, str(t)) for types, (symbol, t) in overloads.items()})

    for name, function in vars(their_libdevice).items():
        if inspect.isfunction(function):
            with mock.patch.object(tl.core, "extern_elementwise", capture), pytest.raises(Captured) as caught:
                function.__wrapped__(*[None] * len(parameters(function)))
            lines = getattr(ours.extra.libdevice, name).__doc__.splitlines()
            assert set(lines) == {f"{s}({', '.join(types)}) -> {t}" for types, (s, t) in caught.value.args[0].items()}


@triton.jit
def sampler(source, out, seed):
    i = tl.arange(0, 64)
    x = tl.load(source + i)
    words = tl.randint4x(seed, i.to(tl.int64) << 28)
    wide = tl.philox(seed, i.to(tl.int64), seed, seed, seed, 7)[1]
    bytes_ = tl.randint(seed, i[:, None] * 64 + i).to(tl.uint8)
    scales = (bytes_.reshape(64, 4, 16).max(2) % 3 + 126).to(tl.uint8)
    product = tl.dot_scaled(bytes_, scales, "e2m1", tl.trans(bytes_), scales, "e2m1")
    rows = (
        words[0] >> 8,
        words[3] >> 8,
        wide >> 40,
        tl.rand(seed, i),
        tl.randn4x(5, i)[3],
        tl.uint_to_uniform_float(wide),
        tl.sort(x, descending=True),
        tl.interleave(tl.topk(x, 32), tl.flip(tl.topk(-x, 32), 0)),
        tl.swizzle2d(i // 8, i % 8, 8, 8, 3)[0],
        tl.softmax(x),
        tl.sum(product, 0),
        tl.maximum(x.to(tl.bfloat16) * 0.3, 0.1, tl.PropagateNan.ALL) % 0.25,
    )
    for row in tl.static_range(len(rows)):
        tl.store(out + row * 64 + i, rows[row])


def test_values():
    """tilepy compiles the same function, whose globals are the real Triton's objects."""
    x = np.random.default_rng(0).standard_normal(64).astype(np.float32)
    got, want = dev(np.zeros((12, 64), np.float32)), torch.zeros(12, 64, device="cpu" if SIMULATED else "cuda")
    tilepy.jit(sampler.fn)[(1,)](dev(x), got, -(2**40) - 3)
    if SIMULATED:
        with importlib.import_module("simulated_triton").simulating(90):
            sampler[(1,)](torch.from_numpy(x), want, -(2**40) - 3)
    else:
        sampler[(1,)](torch.from_numpy(x).cuda(), want, -(2**40) - 3)
    np.testing.assert_array_equal(host(got)[:4], want.cpu()[:4])
    np.testing.assert_allclose(host(got), want.cpu(), rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(not _tools.find_libdevice(), reason="libdevice is not installed")
def test_every_libdevice_symbol_links():
    lines = []
    for name in ours.extra.libdevice.__all__:
        types = getattr(ours.extra.libdevice, name).__doc__.splitlines()[0].partition("(")[2].partition(")")[0]
        arguments = ", ".join(f"n.to(tl.dtype({t!r}))" for t in types.split(", "))
        lines.append(f"    tl.store(out + {len(lines)}, tl.extra.libdevice.{name}({arguments}))\n")
    kernel = tilepy.from_source("def kernel(out, n):\n" + "".join(lines), "kernel")
    assert ".extern .func" not in kernel.compile(ours.float32, 3, target="sm_90").asm["ptx"]
