import copy
import inspect
import os
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy import Config
from tilepy.compiler.errors import CompileTimeAssertionFailure
from tilepy.runtime.autotuner import Autotuner
from tilepy.runtime.errors import AutotunerError
from tilepy.tools.tensor_descriptor import TensorDescriptor


@pytest.fixture(autouse=True)
def own_results(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPY_TUNING_DIR", str(tmp_path))


@tilepy.jit
def increment(x, n, B: tl.constexpr):
    tl.static_assert(B <= 128, "too wide")
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(x + i, tl.load(x + i, i < n) + 1, i < n)


@tilepy.jit
def accumulate(x, total, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.atomic_add(total, tl.sum(tl.load(x + i, i < n, other=0)))


def blocks(*sizes, **options):
    return [Config({"B": size}, **options) for size in sizes]


def grid(args):
    return (tilepy.cdiv(args["n"], args["B"]),)


class Timer:
    """Runs each config twice, and reports the given times in turn."""

    def __init__(self, *times):
        self.times, self.count = times, 0

    def __call__(self, call, quantiles):
        call()
        call()
        self.count += 1
        return [self.times[(self.count - 1) % len(self.times)]] * len(quantiles)


def zeros(n=100, dtype=np.int32):
    return dev(np.zeros(n, dtype))


def test_the_fastest_config_is_launched():
    @tilepy.autotune(blocks(32, 64, 128), key=[], do_bench=Timer(3, 1, 2))
    @tilepy.jit
    def record(out, B: tl.constexpr):
        tl.store(out, B)

    out = zeros(1)
    compiled = record[(1,)](out)
    assert host(out)[0] == 64 and record.best_config.kwargs == {"B": 64}
    assert [times[0] for times in record.configs_timings.values()] == [3, 1, 2]
    assert "llir" in compiled.asm


def test_tuning_repeats_only_for_a_new_key_or_dtype():
    timer = Timer(1, 2)
    tuned = tilepy.autotune(blocks(32, 64), key=["n", "unknown"], do_bench=timer)(increment)
    counts = []
    for n, dtype in [(50, np.int32), (50, np.int32), (60, np.int32), (60, np.float32), (50, np.int32)]:
        tuned[grid](zeros(dtype=dtype), n)
        counts.append(timer.count)
    tuned[grid](zeros(), n=50)
    assert [*counts, timer.count] == [2, 2, 4, 6, 6, 6]
    assert (60, "float32") in tuned.cache


@pytest.mark.parametrize("configs", [blocks(32), blocks(32, 64)], ids=["one", "pruned_to_one"])
def test_a_single_config_is_not_timed(configs):
    timer, x = Timer(1), zeros()
    pruning = {"early_config_prune": lambda configs, named, **_: configs[:1]}
    tilepy.autotune(configs, key=["n"], prune_configs_by=pruning, do_bench=timer)(increment)[grid](x, 100)
    assert timer.count == 0
    assert_array_equal(host(x), 1)


@pytest.mark.parametrize("options", [{}, {"restore_value": ["x"]}, {"reset_to_zero": ["x"]}, {"warmup": 1, "rep": 2}])
@pytest.mark.parametrize("timer", [None, Timer(2, 1)], ids=["own_timer", "given_timer"])
def test_the_first_call_has_the_effect_of_one_launch(options, timer):
    x = dev(np.arange(100, dtype=np.int32))
    tilepy.autotune(blocks(32, 64), key=["n"], do_bench=timer, **options)(increment)[grid](x, 100)
    assert_array_equal(host(x), np.arange(100) + 1)


def test_atomic_sums_are_not_repeated():
    total = dev(np.array([5], np.int32))
    tilepy.autotune(blocks(32, 64), key=["n"])(accumulate)[grid](dev(np.ones(100, np.int32)), total, 100)
    assert host(total)[0] == 105


def test_what_only_a_losing_config_wrote_is_gone():
    @tilepy.autotune(blocks(8, 64), key=[], do_bench=Timer(1, 2))
    @tilepy.jit
    def fill(out, B: tl.constexpr):
        tl.store(out + tl.arange(0, B), 1)

    out = zeros(64)
    fill[(1,)](out)
    assert host(out).sum() == 8


def test_an_output_that_is_also_an_input_and_one_in_a_tuple():
    @tilepy.autotune(blocks(16, 32), key=[], do_bench=Timer(1, 2))
    @tilepy.jit
    def double(pair, B: tl.constexpr):
        i = tl.arange(0, B)
        tl.store(pair[1] + i, 2 * tl.load(pair[0] + i, i < 16), i < 16)

    x = dev(np.ones(16, np.int32))
    double[(1,)]((x, x))
    assert_array_equal(host(x), 2)


def test_each_trial_starts_from_the_callers_counter():
    @tilepy.jit
    def append(cursor, log, B: tl.constexpr):
        tl.store(log + tl.atomic_add(cursor, 1), B)

    cursor, log, seen = zeros(1), zeros(1), []

    def timer(call, quantiles):
        for _ in range(3):
            call()
            seen.append(host(cursor)[0])
        return 1.0

    tilepy.autotune(blocks(1, 2), key=[], do_bench=timer)(append)[(1,)](cursor, log)
    assert seen == [1] * 6 and host(cursor)[0] == 1


def test_each_trial_starts_afresh_when_the_output_is_the_input():
    @tilepy.jit
    def successor(x, out, B: tl.constexpr):
        tl.store(out, tl.load(x) + B)

    x, seen = zeros(1), []

    def timer(call, quantiles):
        call()
        seen.append(host(x)[0])
        return 1.0

    tilepy.autotune(blocks(1, 2), key=[], do_bench=timer)(successor)[(1,)](x, x)
    assert seen == [1, 2]


def test_reset_to_zero_applies_to_trials_and_skips_none():
    @tilepy.jit
    def add_one(total, absent, B: tl.constexpr):
        tl.atomic_add(total, B)

    total, seen = dev(np.array([7], np.int32)), []

    def timer(call, quantiles):
        call()
        seen.append(host(total)[0])
        return [1.0]

    options = {"reset_to_zero": ["total", "absent"], "do_bench": timer}
    tilepy.autotune(blocks(1, 2), key=[], **options)(add_one)[(1,)](total, None)
    assert seen == [1, 2] and host(total)[0] == 8


def test_an_interrupted_tuning_leaves_no_trace():
    def timer(call, quantiles):
        call()
        raise KeyboardInterrupt

    x, tuned = zeros(), tilepy.autotune(blocks(32, 64), key=["n"], do_bench=timer)(increment)
    with pytest.raises(KeyboardInterrupt):
        tuned[grid](x, 100)
    assert not host(x).any() and not tuned.cache


def test_hooks_surround_each_trial_and_see_failures():
    events = []
    tuned = tilepy.autotune(
        blocks(32, 256),
        key=["n"],
        do_bench=Timer(1),
        pre_hook=lambda args, reset_only=False: events.append(("reset" if reset_only else "pre", args["B"])),
        post_hook=lambda args, exception: events.append(("post", type(exception).__name__)),
    )(increment)
    tuned[grid](zeros(), 100)
    failed = [("pre", 256), ("post", "CompileTimeAssertionFailure")]
    assert events == [("pre", 32), ("post", "NoneType")] * 2 + failed + [("reset", 32)]


def test_a_configs_hook_runs_before_every_launch_and_can_shape_descriptors():
    calls = []

    def shape_blocks(args):
        calls.append(args["B"])
        args["rows"].block_shape = [args["B"], 16]

    @tilepy.autotune(blocks(8, 16, 32, pre_hook=shape_blocks), key=[], do_bench=Timer(2, 1, 3))
    @tilepy.jit
    def add_one(rows, B: tl.constexpr):
        rows.store([tl.program_id(0) * B, 0], rows.load([tl.program_id(0) * B, 0]) + tl.full((B, 16), 1, tl.float32))

    x = dev(np.zeros((64, 16), np.float32))
    for turn in (1, 2):
        calls.clear()
        add_one[lambda args: (64 // args["B"],)](TensorDescriptor.from_tensor(x, [1, 1]))
        assert_array_equal(host(x), turn)
    assert calls == [16]


def test_configs_that_do_not_fit_are_skipped():
    tuned, x = tilepy.autotune(blocks(256, 64, 512), key=["n"])(increment), zeros()
    tuned[grid](x, 100)
    assert tuned.best_config.kwargs == {"B": 64}
    assert_array_equal(host(x), 1)


def test_when_none_fits_the_error_lists_them():
    tuned = tilepy.autotune(blocks(256, 512), key=["n"])(increment)
    with pytest.raises(CompileTimeAssertionFailure) as caught:
        tuned[grid](zeros(), 100)
    assert all(words in str(caught.value) for words in ("too wide", "B: 256", "B: 512", "test_autotune.py"))


def test_an_error_from_the_users_python_reaches_the_caller():
    fussy = tilepy.heuristics({"n": lambda args: 100 // (args["B"] - 64)})(increment)
    with pytest.raises(ZeroDivisionError):
        tilepy.autotune(blocks(32, 64), key=[])(fussy)[(1,)](zeros())


def test_bad_use():
    with pytest.raises(ValueError, match="Conflicting meta-parameters: B"):
        tilepy.autotune(blocks(32, 64), key=["n"])(increment)[grid](zeros(), 100, B=32)
    with pytest.raises(TypeError, match="above @jit"):
        tilepy.autotune(blocks(32), key=[])(lambda x: x)
    with pytest.raises(TypeError, match="expected a Config"):
        tilepy.autotune([{"B": 32}], key=[])(increment)
    nothing = {"early_config_prune": lambda *_, **__: []}
    with pytest.raises(AutotunerError, match="at least one"):
        tilepy.autotune(blocks(32, 64), key=[], prune_configs_by=nothing)(increment)[grid](zeros(), 100)


@pytest.mark.parametrize("top_k", [2, 0.5])
def test_pruning(top_k):
    pruning = {
        "early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["B"] < named["n"]],
        "perf_model": lambda B, n, **_: n / B,
        "top_k": top_k,
    }
    tuned = tilepy.autotune(blocks(16, 32, 64, 128), key=["n"], prune_configs_by=pruning)(increment)
    tuned[grid](zeros(), 100)
    assert [config.kwargs["B"] for config in tuned.configs_timings] == [64, 32]


def test_heuristics_on_either_side_of_the_tuner():
    @tilepy.heuristics({"A": lambda args: args["n"] * 2, "C": lambda args: args["A"] + 1})
    @tilepy.autotune(blocks(4, 8), key=["A"], do_bench=Timer(2, 1))
    @tilepy.heuristics({"D": lambda args: args["B"] + args["C"]})
    @tilepy.jit
    def record(out, n, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr, D: tl.constexpr):
        tl.store(out, D)

    out = zeros(1)
    record.warmup(out, 3, grid=(1,))
    assert host(out)[0] == 0 and not record.fn.cache
    record[(1,)](out, 3)
    assert host(out)[0] == 8 + 7


def test_warmup_compiles_all_and_launches_none():
    x, before = zeros(), tilepy.stats()["launches"]
    kernels = tilepy.autotune(blocks(32, 64), key=["n"])(increment).warmup(x, 100, grid=grid)
    assert len({kernel.asm["ptx"] for kernel in kernels}) == 2
    assert tilepy.stats()["launches"] == before


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_candidates_compile_side_by_side():
    meeting = threading.Barrier(2, timeout=30)

    class Meets(tilepy.JITFunction):
        def run(self, *args, warmup, **kwargs):
            if warmup:
                meeting.wait()
            return super().run(*args, warmup=warmup, **kwargs)

    x = zeros()
    tilepy.autotune(blocks(32, 64), key=["n"])(Meets(increment.fn))[grid](x, 100)
    assert_array_equal(host(x), 1)


def test_threads_that_meet_a_new_key_together_tune_once():
    timer = Timer(1, 2)
    tuned, arrays = tilepy.autotune(blocks(32, 64), key=["n"], do_bench=timer)(increment), [zeros() for _ in range(4)]
    threads = [threading.Thread(target=tuned[grid], args=(x, 100)) for x in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert timer.count == 2 and all((host(x) == 1).all() for x in arrays)


def test_a_subclass_can_fill_the_cache():
    class Preloaded(Autotuner):
        def run(self, x, n, **kwargs):
            self.cache[n, str(x.dtype)] = Config({"B": 128})
            return super().run(x, n, **kwargs)

    tuned, x = Preloaded(increment, increment.arg_names, blocks(32, 64), ["n"], None, None, do_bench=Timer(1)), zeros()
    tuned[grid](x, 100)
    assert tuned.best_config.kwargs == {"B": 128} and tuned.do_bench.count == 0
    assert_array_equal(host(x), 1)
    assert "cache_results" in inspect.signature(tilepy.autotune).parameters


def test_clearing_the_cache_tunes_again():
    timer = Timer(1, 2, 2, 1)
    tuned = tilepy.autotune(blocks(32, 64), key=["n"], do_bench=timer)(increment)
    for expected in (32, 64):
        for _ in range(3):
            tuned[grid](zeros(), 100)
        assert tuned.best_config.kwargs == {"B": expected}
        tuned.cache.clear()


def test_tuning_can_be_printed(monkeypatch, capsys):
    monkeypatch.setenv("TILEPY_PRINT_AUTOTUNING", "1")
    tilepy.autotune(blocks(32, 64), key=["n"], do_bench=Timer(2, 1))(increment)[grid](zeros(), 100)
    assert "increment" in (printed := capsys.readouterr().out) and "B: 64" in printed


def test_configs_compare_by_value():
    config = Config({"A": 1, "B": 2}, num_warps=8, maxnreg=128)
    assert config.all_kwargs() == {"A": 1, "B": 2, "num_warps": 8, "num_ctas": 1, "num_stages": 3, "maxnreg": 128}
    assert len({config, copy.deepcopy(config), Config({"B": 2, "A": 1}, 8, maxnreg=128), Config({"A": 1})}) == 2
