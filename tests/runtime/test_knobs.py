"""Triton's settings and hooks take effect, and those that tilepy lacks say so."""

import os
from contextlib import ExitStack

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy import knobs
from tilepy.compiler import ASTSource
from tilepy.runtime.jit import compute_cache_key


@pytest.fixture(autouse=True)
def scopes():
    before = dict(os.environ)
    with ExitStack() as stack:
        for group in set(knobs.__all__) - {"HookChain"}:
            stack.enter_context(getattr(knobs, group).scope())
        yield
    assert dict(os.environ, PYTEST_CURRENT_TEST="") == dict(before, PYTEST_CURRENT_TEST="")
    assert not knobs.runtime.launch_enter_hook.calls and knobs.runtime.jit_cache_hook is None


def counter(**options):
    @tilepy.jit(**options)
    def count(out, n, STEP: tl.constexpr):
        assert n > 0, "n is not positive"
        tl.store(out, tl.load(out) + STEP)

    return count, dev(np.zeros(1, np.int32))


def test_launch_hooks_surround_every_kind_of_launch():
    kernel, out = counter(launch_metadata=lambda grid, metadata, args: {"more": (grid, metadata.num_warps, args["n"])})
    seen = []

    def enter(facts):
        seen.append((facts.get()["name"], facts.get()["more"], host(out)[0]))

    knobs.runtime.launch_enter_hook.add(enter)
    knobs.runtime.launch_enter_hook.add(enter)
    knobs.runtime.launch_exit_hook = lambda facts: seen.append(host(out)[0])
    kernel.warmup(out, 7, STEP=2, grid=(1,))
    compiled = kernel[(1,)](out, 7, STEP=2, num_warps=2)
    compiled[1, 1, 1](out, 9)
    tilepy.heuristics({"STEP": lambda args: 3})(kernel)[(1,)](out, 5)
    one = 1, 1, 1
    assert seen == [("count", (one, 2, 7), 0), 2, ("count", (one, 2, 9), 2), 4, ("count", (one, 4, 5), 4), 7]
    knobs.runtime.launch_enter_hook.remove(enter)
    del knobs.runtime.launch_exit_hook
    kernel[(1,)](out, 7, STEP=2)
    assert len(seen) == 6


@pytest.mark.parametrize("name", ["launch_enter_hook", "launch_exit_hook", "jit_cache_hook", "jit_post_compile_hook"])
def test_a_hook_may_be_any_callable(name):
    class Counter:
        calls = 0

        def __len__(self):
            return self.calls

        def __call__(self, *args, **kwargs):
            self.calls += 1

    (kernel, out), hook = counter(), Counter()
    setattr(knobs.runtime, name, hook)
    with knobs.runtime.scope():
        kernel[(1,)](out, 7, STEP=2)
    assert hook.calls == 1


def test_a_hook_that_raises_stops_the_launch():
    kernel, out = counter()
    knobs.runtime.launch_enter_hook.add(lambda facts: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kernel[(1,)](out, 7, STEP=2)
    assert host(out)[0] == 0


def test_compile_hooks_see_each_specialization_once():
    kernel, out = counter()
    seen = []

    def note(*, key, repr, fn, compile, is_manual_warmup, already_compiled):
        seen.append((fn.jit_function, compile["signature"]["n"], compile["constants"], is_manual_warmup))

    knobs.runtime.jit_post_compile_hook = note
    kernel.warmup(out, 7, STEP=2, grid=(1,))
    for n in (7, 9, 2**40):
        kernel[(1,)](out, n, STEP=2)
    assert seen == [(kernel, "i32", {(2,): 2}, True), (kernel, "i64", {(2,): 2}, False)]


def test_the_cache_hook_can_drop_a_launch():
    kernel, out = counter()
    knobs.runtime.jit_cache_hook = lambda **facts: facts["compile"]["constants"][2,] == 5
    assert kernel[(1,)](out, 7, STEP=5) is None and kernel[(1,)](out, 7, STEP=2) is not None
    knobs.runtime.jit_cache_hook = None
    kernel[(1,)](out, 7, STEP=5)
    assert host(out)[0] == 7


def test_settings_reach_kernels_that_are_compiled_already():
    kernel, out = counter()
    first = kernel[(1,)](out, 7, STEP=2).metadata
    knobs.runtime.debug, knobs.language.default_fp_fusion = True, False
    second = kernel[(1,)](out, 7, STEP=2).metadata
    assert (first.debug, first.enable_fp_fusion, second.debug, second.enable_fp_fusion) == (False, True, True, False)
    fused = kernel[(1,)](out, 7, STEP=2, enable_fp_fusion=True)
    assert fused[1, 1, 1](out, 7).metadata.enable_fp_fusion
    knobs.runtime.reset()
    assert not kernel[(1,)](out, 7, STEP=2).metadata.debug


def test_a_setting_that_is_switched_for_each_launch_keeps_both_kernels():
    kernel, out = counter()
    compiled = []
    for _ in range(2):
        with knobs.amd.scope(), knobs.autotuning.scope():
            knobs.amd.use_buffer_ops, knobs.autotuning.print = False, True
            compiled.append(kernel[(1,)](out, 7, STEP=2))
        compiled.append(kernel[(1,)](out, 7, STEP=2))
    assert compiled[:2] == compiled[2:] and [one.metadata.disabled for one in compiled[:2]] == [("buffers",), ()]


def test_the_cache_can_be_moved_and_passed_by(tmp_path):
    knobs.cache.dir, knobs.compilation.always_compile = tmp_path, True
    before = tilepy.stats()["compiles"]
    for kernel, out in (counter(), counter()):
        kernel[(1,)](out, 7, STEP=2)
    assert tilepy.stats()["compiles"] == before + 2 and len(list(tmp_path.glob("kernels/*"))) == 1


def test_an_assignment_overrules_both_spellings_of_a_variable(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TRITON_PRINT_AUTOTUNING", "1")
        assert knobs.autotuning.knobs == {"cache": True, "print": True}
        knobs.autotuning.print = knobs.autotuning.cache = False
        assert not knobs.autotuning.print and not tilepy.autotune(key=[])(counter()[0]).cache_results
        del knobs.autotuning.print
        assert knobs.autotuning.print


def test_what_is_missing_says_so():
    with pytest.raises(AttributeError, match=r"no knob runtime\.override_arch; it has debug"):
        knobs.runtime.override_arch = "sm80"
    with pytest.raises(AttributeError, match=r"no knobs\.proton"):
        _ = knobs.proton
    with pytest.raises(ValueError, match="no interpreter"):
        knobs.runtime.interpret = True
    with pytest.raises(TypeError, match="function or None"):
        knobs.runtime.jit_cache_hook = 3
    assert knobs.runtime.interpret is False and not hasattr(tilepy.runtime.driver, "set_active")


def test_device_caches_list_and_drop_the_compiled_kernels():
    kernel, out = counter()
    assert not kernel.device_caches
    compiled = [kernel[(1,)](out, 7, STEP=step) for step in (1, 2)]
    ((kernels, _, target, backend, _),) = kernel.device_caches.values()
    assert list(kernels.values()) == compiled and target == compiled[0].metadata.target
    with pytest.raises(AttributeError, match="Triton's backend"):
        backend.parse_options({})
    kernel.device_caches.clear()
    assert len(kernel.device_caches[0][0]) == 0 and kernel[(1,)](out, 7, STEP=1) is not compiled[0]


def test_the_binders_keys_are_equal_where_launches_share_a_kernel():
    kernel, out = counter()
    _, keys, _, _, binder = kernel.device_caches[0]
    bound, _, options = binder(out, STEP=2, n=7, num_warps=2)
    assert (list(bound), bound["n"], options) == (["out", "n", "STEP"], 7, {"num_warps": 2})
    launches = [{"n": n, "STEP": step} for n in (1, 7, 9, 4, 12, 32) for step in (1, 1.0)]
    launches.append({"n": 7, "STEP": 1, "num_warps": 2})
    found = [compute_cache_key(keys, *binder(out, **launch)[1:]) for launch in launches]
    compiled = [kernel.warmup(out, grid=(1,), **launch) for launch in launches]
    assert [found.index(key) for key in found] == [compiled.index(one) for one in compiled]


def test_a_compiled_kernels_source_compiles_to_the_same():
    @tilepy.jit
    def gather(pair, rows, one, absent, SCALE: tl.constexpr):
        tl.store(pair[0] + tl.arange(0, 16), rows.load([0, 0]).reshape(16) * SCALE + pair[1] * one)

    x = tilepy.MockTensor(tl.float32)
    rows = tilepy.tools.tensor_descriptor.TensorDescriptor(x, [3, 17], [20, 1], [1, 16])
    compiled = gather.compile((x, 7), rows, 1, None, 2.5, target="sm_80")
    source = compiled.src
    assert isinstance(source, ASTSource) and source.fn is gather
    assert list(source.signature.values()) == [("*fp32", "i32"), "tensordesc<fp32[1, 16]>", *["constexpr"] * 3]
    assert source.constants == {(2,): 1, (3,): None, (4,): 2.5}
    assert tilepy.compile(source, "sm_80").asm["ptx"] == compiled.asm["ptx"]
