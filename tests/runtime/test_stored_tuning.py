"""Tuning results on disk."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilepy
from processes import ROOT, python, write_files
from support import SIMULATED, dev

SOURCE = """
    STEP = tl.constexpr({step})
    @tilepy.jit
    def helper(x):
        return x + STEP * {factor}
    @tilepy.jit
    def bump(x, n, B: tl.constexpr):
        tl.static_assert(B <= 8, "too wide")
        tl.store(x + tl.arange(0, B), helper(tl.load(x + tl.arange(0, B))))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPY_TUNING_DIR", str(tmp_path / "results"))
    return tmp_path / "results"


def tune(n=5, sizes=(16, 4, 8), elements=8, step=1, factor=1, **options):
    """The result of a new tuner."""
    bump = tilepy.from_source(SOURCE.format(step=step, factor=factor), "bump")
    kernel = tilepy.autotune([tilepy.Config({"B": size}) for size in sizes], ["n"], **options)(bump)
    kernel[(1,)](dev(np.zeros(elements, np.int32)), n)
    (tuning,) = kernel.tuning_report().tunings
    assert kernel.best_config == tuning.trials[0].config
    return tuning


def test_a_result_serves_only_its_own_case():
    first, again = tune(), tune(sizes=(8, 4, 16))
    assert not first.stored and again.stored
    assert [(t.config, t.outcome, t.note) for t in again.trials] == [
        (t.config, t.outcome, t.note) for t in first.trials
    ]
    for change in ({"n": 6}, {"sizes": (2, 4)}, {"elements": 4096}, {"step": 2}, {"factor": 2}):
        assert not tune(**change).stored, change


def test_storing_can_be_turned_off(folder, monkeypatch):
    tune(cache_results=False)
    monkeypatch.setenv("TILEPY_CACHE_AUTOTUNING", "0")
    tune()
    assert not folder.exists()


def test_damage_costs_one_tuning(folder):
    tune()
    (path,) = folder.iterdir()
    good = path.read_text()
    unfit = good.replace("chosen", "timed").replace("failed", "chosen")
    damages = [
        "",
        good[:-9],
        "[]",
        '{"format": 99}',
        good.replace("chosen", "timed"),
        good.replace('"B"', '"C"'),
        unfit,
    ]
    for text in damages:
        path.write_text(text)
        assert not tune().stored and tune().stored, text


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert not tune().stored and not tune().stored


def test_the_choice_can_be_edited(folder):
    runner_up = tune().trials[1].config
    (path,) = folder.iterdir()
    stored = json.loads(path.read_text())
    stored["trials"][0]["outcome"], stored["trials"][1]["outcome"] = "timed", "chosen"
    path.write_text(json.dumps(stored))
    assert tune().trials[0].config == runner_up


@pytest.mark.skipif(not SIMULATED, reason="the file is for the simulator")
def test_format_1_still_opens(folder, monkeypatch):
    monkeypatch.setenv("TILEPY_SIMULATE", "sm_90")
    shutil.copytree(Path(__file__).with_name("tuning_format_1"), folder)
    tuning = tune()
    assert tuning.stored and tuning.trials[0].config.kwargs == {"B": 8} and tuning.trials[0].milliseconds == 0.25


def tune_a_declared_space():
    text = """
        SCALE = 0.5
        @tilepy.autotune(key=["n", "KIND"], buckets={"n": tilepy.next_power_of_2})
        @tilepy.jit
        def declared(x, n, KIND: tl.constexpr, B: tl.tunable(4, 8), T: tl.tunable(tl.float16, tl.float32)):
            tl.store(x + tl.arange(0, B), tl.full((B,), n * SCALE, T))
    """
    kernel = tilepy.from_source(text, "declared")
    kernel[(1,)](dev(np.zeros(8, np.float32)), 5, "plain", num_stages=2)
    return kernel.tuning_report().tunings[0]


@pytest.mark.skipif(not SIMULATED, reason="the file is for the simulator")
def test_format_1_of_a_declared_space_still_opens(folder, monkeypatch):
    """A file is found by its candidates, so the counts of warps that are searched by default are part of the format."""
    monkeypatch.setenv("TILEPY_SIMULATE", "sm_90")
    shutil.copytree(Path(__file__).with_name("tuning_format_1"), folder)
    tuning = tune_a_declared_space()
    assert tuning.stored and tuning.key == (8, "plain", "num_stages", 2, "float32") and len(tuning.trials) == 20


def test_a_second_process_neither_compiles_nor_times(tmp_path):
    script = """
        import sys, numpy as np, tilepy, tilepy.language as tl
        from support import dev
        @tilepy.autotune(key=["n"], buckets={"n": [1000]}, num_warps=(1, 2))
        @tilepy.jit
        def bump(x, n, B: tl.tunable(32, 64)):
            tl.store(x + tl.arange(0, B), n, tl.arange(0, B) < n)
        bump[(1,)](dev(np.zeros(64, np.int32)), int(sys.argv[1]))
        print(bump.best_config, tilepy.stats()["compiles"], tilepy.stats()["launches"], sep="|")
    """
    write_files(tmp_path, {"job.py": script})
    first, second = (python(tmp_path / "job.py", n, path=[ROOT / "tests"]).strip().split("|") for n in (5, 7))
    assert int(first[2]) > 4 and second == [first[0], "0", "1"]
