"""Declared search spaces, the search, duplicates, buckets and the report."""

import io
import math
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy import Config
from tilepy._tuning import contest, progress, race, search, space

ONE_OPTION = {"num_warps": 1, "num_stages": 2}


@pytest.fixture(autouse=True)
def nothing_stored(monkeypatch):
    monkeypatch.setenv("TILEPY_CACHE_AUTOTUNING", "0")


@tilepy.jit
def record(out, n, A: tl.tunable(1, 2, 3), B: tl.tunable(10, 20)):
    tl.store(out, A + B)


def judged(cost, **options):
    """`record`, with a timer that says `cost` of what the trial stored."""
    out, seen = dev(np.zeros(1, np.int32)), []

    def timer(call, quantiles):
        call()
        seen.append(int(host(out)[0]))
        return cost(seen[-1])

    return tilepy.autotune(do_bench=timer, **{"key": ["n"], **ONE_OPTION, **options})(record), out, seen


def outcomes(kernel):
    return [trial.outcome for trial in kernel.tuning_report().tunings[-1].trials]


def python_calls(call):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def test_the_signature_is_the_space():
    tuned, out, seen = judged(lambda value: abs(value - 22) + 1)
    tuned[(1,)](out, 5)
    assert sorted(seen) == [11, 12, 13, 21, 22, 23] and host(out)[0] == 22
    assert tuned.best_config.all_kwargs() == {"A": 2, "B": 20, "num_ctas": 1, **ONE_OPTION}


def test_options_are_searched_unless_given():
    def options(*configs, **given):
        return {(c.num_warps, c.num_stages) for c in tilepy.autotune(configs, key=[], **given)(record).configs}

    assert options() == {(warps, stages) for warps in (1, 2, 4, 8, 16) for stages in (2, 3, 4, 5)}
    assert options(num_warps=8, num_stages=[1, 2]) == {(8, 1), (8, 2)}
    assert options(Config({"A": 7}, num_warps=2)) == {(2, 3)}
    assert [c.kwargs for c in tilepy.autotune([Config({"A": 7})])(record).configs] == [
        {"A": 7, "B": b} for b in (10, 20)
    ]


def test_a_launch_fixes_what_it_passes():
    tuned, out, seen = judged(float)
    launches = [((3,), {}, 13), ((), {"B": 3}, 4), ((), {"A": 5, "B": 5}, 10), ((), {"num_warps": 2}, 11), ((), {}, 11)]
    for _ in range(2):
        for args, keywords, want in launches:
            compiled = tuned[(1,)](out, 5, *args, **keywords)
            assert host(out)[0] == want and compiled.metadata.num_warps == keywords.get("num_warps", 1)
        assert len(seen) == 2 + 3 + 0 + 6 + 6


def test_without_the_tuner_it_is_a_constexpr():
    out = dev(np.zeros(1, np.int32))
    record[(1,)](out, 0, A=7, B=8)
    assert host(out)[0] == 15
    with pytest.raises(TypeError, match="'B'"):
        record[(1,)](out, 0, A=7)


def test_annotations_that_are_text_and_helpers():
    text = """
        from __future__ import annotations
        @tilepy.jit
        def ones(N: tl.tunable(*SIZES)):
            return tl.full((N,), 1, tl.int32)
        @tilepy.autotune(key=[], num_warps=1, num_stages=2)
        @tilepy.jit
        def count(out, N: tl.tunable(*SIZES)):
            tl.store(out, tl.sum(ones(N)))
    """
    kernel, out = tilepy.from_source(text, "count", {"SIZES": (2, 8)}), dev(np.zeros(1, np.int32))
    kernel[(1,)](out)
    assert len(kernel.configs) == 2 and host(out)[0] == kernel.best_config.kwargs["N"]
    with pytest.raises(NameError, match="'N'.*SIZES"):
        tilepy.from_source(text, "count")


@pytest.mark.parametrize("rule", [tilepy.next_power_of_2, [16, 8]])
def test_buckets(rule):
    tuned, out, seen = judged(float, buckets={"n": rule})
    counts = []
    for n in (5, 8, 7, 9, 16, 17, 30):
        tuned[(1,)](out, n)
        counts.append(len(seen) // 6)
    assert counts == [1, 1, 1, 2, 2, 3, 3] and (8, "int32") in tuned.cache


def test_a_tuned_launch_runs_none_of_the_tuners_python():
    tuned, out, _ = judged(float, buckets={"n": [8]})
    for keywords in ({}, {"A": 2}, {"num_warps": 2}):
        tuned[(1,)](out, 5, **keywords)
        plain = tuned.best_config.all_kwargs() | keywords
        assert python_calls(lambda: tuned[(1,)](out, 5, **keywords)) == python_calls(
            lambda: record[(1,)](out, 5, **plain)
        )


def test_duplicates_are_compiled_and_timed_once():
    @tilepy.jit
    def fill(out, value, UNUSED: tl.tunable(1, 2)):
        tl.store(out + tl.program_id(0), value + 41)

    def tune(grid, configs=None, **given):
        kernel = tilepy.autotune(configs, num_warps=1, num_stages=(2, 3))(fill)
        kernel[grid](dev(np.zeros(2, np.int32)), **given)
        return outcomes(kernel).count("duplicate")

    before = tilepy.stats()["compiles"]
    assert tune((1,), value=3) == 3 and tilepy.stats()["compiles"] - before == 1
    assert tune(lambda args: (args["UNUSED"],), value=3) == 2
    assert tune((1,), [Config({"value": 3}), Config({"value": 5})]) == 6


def test_any_refusal_skips_a_config_and_the_report_says_why():
    @tilepy.autotune(key=["x"], **ONE_OPTION)
    @tilepy.jit
    def pairs(out, x, N: tl.tunable(1, 4, 8)):
        tl.static_assert(N < 8, "<too wide>")
        tl.store(out + tl.arange(0, 4), tl.reshape(tl.arange(0, N), (4,)))

    assert "not been tuned" in pairs.tuning_report()
    out = dev(np.zeros(4, np.int32))
    pairs[(1,)](out, 3)
    assert_array_equal(host(out), range(4))
    report = pairs.tuning_report()
    assert outcomes(pairs) == ["chosen", "failed", "failed"] and report.tunings[0].key == (3, "int32")
    title, head, chosen, reshaped, asserted = report.splitlines()
    assert "3 of 3" in title and head.split()[:3] == ["N", "num_warps", "num_stages"] and chosen.split()[0] == "4"
    assert "reshape" in reshaped and "<too wide>" in asserted
    assert "&lt;too wide&gt;" in report._repr_html_()
    assert tilepy.heuristics({})(pairs).tuning_report() == report


def test_a_large_space_is_searched_and_a_budget_ends_it():
    @tilepy.jit
    def point(out, X: tl.tunable(*range(1, 13)), Y: tl.tunable(*range(1, 13))):
        tl.static_assert(X + Y < 20)
        tl.store(out, X * 100 + Y)

    def tune(pause=0.0, **options):
        def timer(call, quantiles):
            call()
            time.sleep(pause)
            return 1 + math.dist(divmod(host(out)[0], 100), (10, 2)) ** 2 / 20

        kernel = tilepy.autotune(do_bench=timer, **ONE_OPTION, **options)(point)
        kernel[(1,)](out)
        return len(kernel.configs_timings)

    out = dev(np.zeros(1, np.int32))
    assert tune(budget=600) < 100 and host(out)[0] == 1002
    assert tune(0.02, budget=0.01) < 20


@pytest.mark.parametrize("ties, options, early", [(True, {}, True), (False, {}, False), (True, {"budget": 600}, False)])
def test_a_search_ends_early_only_if_several_configs_tie(monkeypatch, ties, options, early):
    @tilepy.jit
    def point(out, X: tl.tunable(*range(1, 81))):
        tl.store(out, X)

    def timer(call, quantiles):
        """The sixteenth config is the best."""
        seen.append(1 + (15 - len(seen)) / 10 if len(seen) < 16 else 1.02 if ties else 1.5)
        return seen[-1]

    monkeypatch.setattr(contest, "_SHARE", 0)
    monkeypatch.setattr(contest, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(contest.candidates, "processors", lambda: 2)
    seen = []
    tilepy.autotune(do_bench=timer, **ONE_OPTION, **options)(point)[(1,)](dev(np.zeros(1, np.int32)))
    assert 24 <= len(seen) < 30 if early else 35 <= len(seen) < 80


def cost_of_a_matmul(BM, BN, BK, GROUP, num_warps, num_stages, **_):
    registers = BM * BN / (32 * num_warps)
    if (BM + BN) * BK * 2 * num_stages > 227 << 10:
        return math.inf
    traffic = max(1, 80 * (1 / BM + 1 / BN))
    return (
        traffic
        * (1 + 4 / BK)
        * (1 + 0.6 / num_stages**2)
        * (1 + 0.1 / GROUP)
        * (20 if registers > 128 else 1 + 4 / registers)
    )


def test_the_search_finds_the_best_in_a_tenth_of_the_space():
    sizes = (32, 64, 128, 256)
    axes = {"BM": sizes, "BN": sizes, "BK": sizes[:3], "GROUP": (1, 8), "num_warps": (2, 4, 8), "num_stages": (2, 3, 4)}
    configs = space.expand([Config({})], axes)
    costs, searcher, times = [cost_of_a_matmul(**c.all_kwargs()) for c in configs], search.Search(configs), {}
    for _ in range(len(configs) // 10 // 16):
        wave = searcher.propose(times, [], 16)
        assert len(set(wave) - set(times)) == 16
        times |= {index: costs[index] for index in wave}
    assert min(times.values()) <= 1.03 * min(costs)


def test_the_search_takes_any_values_and_ends_with_the_space():
    axes = {"kind": ("a", "b", None), "flag": (False, True), "offset": (-1, 0, 2.5), "type": (tl.float16, tl.int8)}
    searcher, times = search.Search(space.expand([Config({})], axes)), {}
    while wave := searcher.propose(times, [], 7):
        times |= {index: [math.inf, 0.0, 1.0][index % 3] for index in wave}
    assert sorted(times) == list(range(36))


def test_a_huge_space_is_sampled():
    configs = space.expand([Config({})], {name: tuple(range(100)) for name in "abcdefghijkl"})
    assert 10_000 < len(configs) <= 20_000 and len({config.kwargs["a"] for config in configs}) == 100


def test_poor_candidates_stop_early_and_noise_does_not_decide(monkeypatch):
    noise, costs = np.random.default_rng(0), [3.0, 0.103, 0.1, 0.115, 0.15]
    monkeypatch.setattr(race._timing, "each_once", lambda calls, _: [c() * noise.uniform(1, 1.04) for c in calls])
    for _ in range(20):
        field = [race.Candidate(Config({"ms": ms})) for ms in costs]
        heats = race.Race(lambda config: config.kwargs["ms"], lambda: None)
        heats.screen(field[:2])
        heats.screen(field[2:])
        assert heats.decide(field) is field[2]
        assert [field[at].launches for at in (0, 4, 3)] == [1, 3, 7] and field[3].stopped_early


@pytest.mark.parametrize("terminal, delay, shown", [(True, 0, True), (False, 0, False), (True, 600, False)])
def test_progress_shows_late_and_only_on_a_terminal(monkeypatch, terminal, delay, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    tuned, out, _ = judged(float)
    tuned[(1,)](out, 5)
    text = screen.getvalue()
    assert ("tuning record [" in text and "of 6 configs" in text and text.endswith(" \r")) if shown else not text


@pytest.mark.parametrize(
    "mistake, error, words",
    [
        (lambda: tl.tunable(), ValueError, "at least one"),
        (lambda: tl.tunable([1, 2]), TypeError, r"\*\[1, 2\]"),
        (lambda: tilepy.autotune(record), TypeError, "key="),
        (lambda: tilepy.autotune(num_warps=[])(record), ValueError, "num_warps"),
        (lambda: tilepy.autotune(key=["m"])(record), ValueError, "'m' is not a parameter"),
        (lambda: tilepy.autotune(budget=0)(record), ValueError, "budget"),
        (lambda: tilepy.autotune(buckets={"n": [8]})(record), ValueError, "not a key"),
        (lambda: tilepy.autotune(key=["n"], buckets={"n": 8})(record), TypeError, "upper bounds"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
