"""Compiling without launching, what a compiled kernel tells, and the classes that libraries derive from."""

import inspect
import mmap
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import SIMULATED, TARGET, dev, host
from tilepy import _core, _tools
from tilepy.compiler import ASTSource, GPUTarget
from tilepy.runtime.errors import PTXASError

needs_ptxas = pytest.mark.skipif(not _tools.find_ptxas(), reason="needs ptxas")


@tilepy.jit
def scale(out, BLOCK: tl.constexpr, x, n, factor=2.0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * factor, at < n)


def arrays(count=256):
    return dev(np.zeros(count, np.float32)), dev(np.arange(count, dtype=np.float32))


@pytest.mark.parametrize("target", [name for name in _core.targets() if name.startswith("sm_")])
def test_compiling_needs_no_device(target):
    launches = tilepy.stats()["launches"]
    kernel = scale.compile(np.float32, 512, tilepy.MockTensor(tl.float32), 1024, target=target, num_warps=2)
    assert f".target {target}" in kernel.asm["ptx"]
    assert "v4" in kernel.asm["ptx"]
    assert all("scale" in kernel.asm[stage] for stage in ("ttir", "ttgir", "llir"))
    described = kernel.metadata
    assert (described.name, described.num_warps, described.threads, described.shared) == ("scale", 2, 64, 0)
    assert described.target == GPUTarget("cuda", int(target[3:]), 32)
    assert tilepy.stats()["launches"] == launches


def test_bad_targets():
    with pytest.raises(ValueError, match="unknown target 'sm_70'; the targets are sm_80"):
        scale.compile(np.float32, 512, np.float32, 1024, target="sm_70")
    with pytest.raises(TypeError, match="a target is"):
        scale.compile(np.float32, 512, np.float32, 1024, target=90)


@needs_ptxas
def test_the_assembler_tells_registers_and_spills():
    @tilepy.jit
    def centre(x):
        row = tl.load(x + tl.arange(0, 2048))
        tl.store(x + tl.arange(0, 2048), row - tl.sum(row))

    roomy, tight = (centre.compile(np.float32, target="sm_90", num_warps=1, maxnreg=most) for most in (None, 32))
    assert roomy.asm["cubin"].startswith(b"\x7fELF")
    assert (roomy.n_regs > 64, roomy.n_spills) == (True, 0)
    assert (tight.n_regs, tight.n_spills > 0, tight.metadata.maxnreg) == (32, True, 32)
    if _tools.find_program("nvdisasm"):
        assert "EXIT" in roomy.asm["sass"]


def test_an_assembler_that_fails(tmp_path, monkeypatch):
    program = tmp_path / "ptxas"
    monkeypatch.setenv("TILEPY_PTXAS", str(program))
    for script, message in (
        (None, "not a program"),
        ("echo no way; exit 3", "status 3\nno way"),
        ("kill -SEGV $$", "signal 11"),
        ("exit 0", "failed"),
    ):
        if script:
            program.write_text(f"#!/bin/sh\n{script}\n")
            program.chmod(0o755)
        with pytest.raises(PTXASError, match=message):
            scale.compile(np.float32, 32, np.float32, 7, target="sm_90")
    monkeypatch.delenv("TILEPY_PTXAS")
    assert scale.compile(np.float32, 32, np.float32, 7, target="sm_90").name == "scale"


def test_warmup_launches_nothing_and_gives_what_a_launch_uses():
    out, x = arrays()
    warmed = scale.warmup(out, 256, x, 256, grid=(1,))
    assert not host(out).any()
    assert scale.warmup(np.float32, 256, tl.float32, 256, grid=(1,)) is warmed
    assert scale[1,](out, 256, x, 256) is warmed
    warmed._init_handles()
    assert bool(warmed.function) != SIMULATED


@pytest.mark.skipif(TARGET not in ("sm_90", "cuda"), reason="needs guards")
def test_only_the_variant_that_runs_is_emitted():
    @tilepy.jit
    def gram(out, x, rows, stride, depth):
        at, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for start in range(0, depth, 64):
            tile = tl.load(x + at[:, None] * stride + start + at, (at[:, None] < rows) & (start + at < depth))
            total += tl.dot(tile, tile.T)
        tl.store(out + at[:, None] * 64 + at, total)

    out, x, kernels = dev(np.zeros((64, 64), np.float32)), dev(np.ones((64, 128), np.float16)), []
    for depth, emitted in ((0, 1), (128, 1), (0, 0), (128, 0)):  # no tensor map describes an empty tensor
        before = tilepy.stats()["compiles"]
        kernels.append(gram[1,](out, x, 64, 128, depth))
        assert tilepy.stats()["compiles"] - before == emitted
        assert set(host(out).flat) == {depth}
    assert kernels[0].metadata.disabled != kernels[1].metadata.disabled


def test_compiling_in_the_background():
    with ThreadPoolExecutor(2) as pool, tilepy.AsyncCompileMode(pool):
        futures = [scale.warmup(np.float32, block, np.float32, 5, grid=(1,)) for block in (32, 64)]
    assert len({future.result().hash for future in futures}) == 2


def test_a_compiled_kernel_launches_again():
    out, x = arrays()
    kernel = scale[2,](out, 128, x, 256, num_warps=2)
    assert kernel[2, 1, 1](out, None, x, 256, 3.0) is kernel
    np.testing.assert_array_equal(host(out), 3 * host(x))
    kernel.run(1, 1, 1, None, kernel.function, kernel.packed_metadata, None, None, None, out, 128, x, 256, 4.0)
    np.testing.assert_array_equal(host(out), np.repeat([4, 3], 128) * host(x))
    other = kernel[1,](out, x, 3, 0.0)  # the code that assumed a multiple of 16 would be wrong
    assert (other is not kernel, other.metadata.num_warps) == (True, 2)
    assert list(host(out)[:4]) == [0, 0, 0, 12]
    with pytest.raises(TypeError, match="takes 5 arguments, or 4 without the constexprs, but 2 were given"):
        kernel[1,](out, x)
    with pytest.raises(TypeError, match="no keyword but 'stream'"):
        kernel[1,](out, x, 3, factor=1.0)


def test_compiling_from_a_signature():
    signature = {"out": "*fp32", "BLOCK": "constexpr", "x": "*fp32", "n": "i64", "factor": "fp64"}
    aligned = {(at,): [["tt.divisibility", 16]] for at in (0, 2, 3)}
    plain = tilepy.compile(ASTSource(scale, signature, {"BLOCK": 256}), options={"num_warps": 2, "kpack": 2})
    wide = tilepy.compile(
        ASTSource(scale, signature, {(1,): 256}, aligned), GPUTarget("cuda", 80, 32), {"num_warps": 2}
    )
    assert ("v4" in plain.asm["ptx"], "v4" in wide.asm["ptx"]) == (False, True)
    assert (plain.metadata.num_warps, wide.metadata.target.arch) == (2, 80)
    out, x = arrays()
    plain[1,](out, x, 200, 0.5)
    np.testing.assert_array_equal(host(out), np.where(np.arange(256) < 200, host(x) / 2, 0))
    assert ASTSource(scale, signature, {1: 256}).hash() != ASTSource(scale, signature, {1: 128}).hash()


@pytest.mark.parametrize(
    "signature, constants, message",
    [
        ({"y": "i32"}, {}, "names 'y', which is not a parameter"),
        ({}, {"y": 1}, "'y' is not a parameter"),
        ({"out": "*fp33"}, {}, r"the type of 'out', '\*fp33', is unknown"),
        ({"out": "*fp32"}, {}, "'BLOCK' has neither a type"),
    ],
)
def test_bad_signatures(signature, constants, message):
    with pytest.raises(TypeError, match=message):
        tilepy.compile(ASTSource(scale, signature, constants), "sm_90")


def test_remarks_name_their_lines():
    remarks = scale.compile(np.float32, 512, np.float32, 1023, target="sm_90").remarks
    line = scale.fn.__code__.co_firstlineno + 3
    assert any(str(remark).startswith(f"{__file__}:{line}: ") for remark in remarks)


def test_too_much_shared_memory():
    @tilepy.jit
    def square(x, N: tl.constexpr):
        at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
        tl.store(x + at, tl.dot(tl.load(x + at), tl.load(x + N * N + at)))

    with pytest.raises(tilepy.OutOfResources, match="shared memory") as caught:
        square.compile(np.float32, 256, target="sm_86", num_warps=16)
    assert caught.value.required > caught.value.limit == 101376
    assert f"{__file__}:" in str(caught.value)


def test_what_libraries_read_of_a_kernel():
    kernel = tilepy.jit(do_not_specialize=["n"])(scale.fn)
    assert kernel.arg_names == ["out", "BLOCK", "x", "n", "factor"]
    assert [(p.num, p.is_constexpr, p.do_not_specialize) for p in kernel.params[1:4:2]] == [
        (1, True, False),
        (3, False, True),
    ]
    assert (kernel.constexprs, kernel.params[4].default, kernel.__name__) == ([1], 2.0, "scale")
    assert list(kernel.signature.parameters) == kernel.arg_names
    assert kernel.src.startswith("def scale(")
    before = kernel.cache_key
    kernel._unsafe_update_src(kernel.src.replace("* factor", "+ factor"))
    out, x = arrays()
    kernel[1,](out, 256, x, 256)
    np.testing.assert_array_equal(host(out), host(x) + 2)
    assert kernel.cache_key != before


def test_a_kernel_generated_from_an_empty_function_and_another_kernel_s_scope():
    step = 3

    @tilepy.jit
    def model():
        return step

    def empty():
        pass

    text = "def filled(out, BLOCK: tl.constexpr, first=5):\n    tl.store(out + tl.arange(0, BLOCK), first + step)\n"
    scope = model.get_capture_scope()
    exec(text, scope)
    stub = types.FunctionType(empty.__code__, scope, "filled")
    stub.__signature__ = inspect.signature(scope["filled"])
    kernel = tilepy.JITFunction(stub)
    kernel._unsafe_update_src(text)
    out = dev(np.zeros(8, np.int32))
    kernel[1,](out, BLOCK=4, arch=None)
    np.testing.assert_array_equal(host(out), [8] * 4 + [0] * 4)
    assert kernel.constexprs == [1] and "filled" not in globals()


def test_subclasses_and_hooks_see_each_launch():
    class Counting(tilepy.JITFunction):
        def run(self, *args, **kwargs):
            seen.append(("run", kwargs))
            return super().run(*args, **kwargs)

    class Wrapping(tilepy.KernelInterface):
        def __init__(self, fn):
            self.fn = fn

        def run(self, *args, **kwargs):
            return self.fn.run(*args, factor=5.0, **kwargs)

    seen, kernel, (out, x) = [], Counting(scale.fn), arrays()
    kernel.add_pre_run_hook(lambda *args, **kwargs: seen.append((len(args), kwargs)))
    Wrapping(kernel)[1,](out, 256, x, n=256)
    given = {"factor": 5.0, "n": 256}
    assert seen == [("run", given | {"grid": (1,), "warmup": False}), (3, given)]
    np.testing.assert_array_equal(host(out), 5 * host(x))
    with pytest.raises(NotImplementedError, match="must define run"):
        tilepy.KernelInterface()[1,]()


def test_an_allocator_is_accepted_and_not_needed():
    tilepy.set_allocator(lambda size, alignment, stream: pytest.fail("no scratch memory is needed"))

    @tilepy.jit
    def copy(out, x):
        source, sink = (tl.make_tensor_descriptor(p, [16, 16], [16, 1], [16, 16]) for p in (x, out))
        sink.store([0, 0], source.load([0, 0]))

    out, x = arrays()
    copy[1,](out, x)
    np.testing.assert_array_equal(host(out), host(x))
    with pytest.raises(TypeError, match="an allocator is a function"):
        tilepy.set_allocator(3)


@pytest.mark.skipif(not SIMULATED, reason="host memory that is never touched")
def test_a_vast_tensor_with_narrow_offsets_is_warned_of_once():
    @tilepy.jit
    def first_of_rows(out, x, stride, WHEN: tl.constexpr):
        row = tl.program_id(0)
        if WHEN == "before":
            row = row.to(tl.int64)
        at = row * stride + tl.arange(0, 2)
        if WHEN == "after":
            at = at.to(tl.int64)
        tl.store(out + tl.arange(0, 2), tl.load(x + at))

    vast = np.frombuffer(mmap.mmap(-1, 2**31 + 1, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE), np.int8)
    for when, x, expected in (("never", vast[1:], 0), ("before", vast, 0), ("never", vast, 1), ("after", vast, 1)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                first_of_rows[1,](np.zeros(2, np.int8), x, 4096, when)
        assert len(caught) == expected
        for warning in caught:
            assert "'x' spans more than 2**31 elements" in str(warning.message)
            assert (warning.filename, warning.lineno) == (__file__, first_of_rows.fn.__code__.co_firstlineno + 8)


@pytest.mark.parametrize("warps, size", [(16, 512), (32, 1024), (4, 1 << 15)])
def test_a_limit_on_registers_may_be_more_than_a_block_can_have(warps, size):
    """In the last case it is the compiler that adds the warps."""

    @tilepy.jit
    def centre_in_place(x, SIZE: tl.constexpr):
        at = x + tl.arange(0, SIZE)
        tl.store(at, tl.load(at) - tl.max(tl.load(at)))

    x = dev(np.arange(size, dtype=np.float32))
    centre_in_place[(1,)](x, size, num_warps=warps, maxnreg=256)
    np.testing.assert_array_equal(host(x), np.arange(1 - size, 1))
