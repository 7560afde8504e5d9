import csv
import time
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import SIMULATED, dev
from tilepy.testing import Benchmark, assert_close, do_bench, perf_report


@tilepy.jit
def fill(out):
    tl.store(out + tl.arange(0, 64), 1.0)


def test_do_bench_summaries():
    out = dev(np.zeros(64, np.float32))

    def bench(**options):
        return do_bench(lambda: fill[(1,)](out), warmup=1, rep=5, **options)

    assert all(bench(return_mode=mode) > 0 for mode in ("min", "max", "mean", "median"))
    assert min(bench(return_mode="all")) > 0
    median, low, high = bench(quantiles=[0.5, 0.2, 0.8])
    assert 0 < low <= median <= high
    assert isinstance(bench(quantiles=[0.5]), float)
    with pytest.raises(ValueError, match="return_mode"):
        bench(return_mode="best")
    with pytest.raises(ValueError, match="quantiles"):
        bench(quantiles=[50])


@pytest.mark.skipif(not SIMULATED, reason="a GPU's clock does not see the host sleep")
def test_do_bench_counts_milliseconds_and_spares_slow_calls():
    calls = []
    assert do_bench(lambda: calls.append(time.sleep(0.01)), warmup=1, rep=2) >= 10
    assert len(calls) == 2


def test_gradients_are_dropped_before_each_call():
    leaf = SimpleNamespace(grad=1)

    def step():
        assert leaf.grad is None
        leaf.grad = 1

    do_bench(step, 1, 1, grad_to_none=[leaf])
    assert leaf.grad == 1


def test_assert_close():
    x = np.array([1, np.nan, 100], np.float32)
    assert_close(dev(x), x + 0.005)
    assert_close(x.astype(ml_dtypes.bfloat16), x * 1.001, atol=0, rtol=lambda dtype: 0.01 * (dtype.itemsize == 2))
    assert_close(1.0, 1.001)
    with pytest.raises(AssertionError, match="my note"):
        assert_close(dev(x), x + 0.02, err_msg="my note")


def report():
    bench = Benchmark(["m", "n"], [2, (3, 4)], "how", ["sum", "product"], ["Sum", "Product"], "sizes", {"scale": 0.5})

    @perf_report(bench)
    def measure(m, n, how, scale, extra=0):
        return (m + n) * scale + extra if how == "sum" else (m * n * scale, 0.0, 9.0)

    return measure


@pytest.mark.filterwarnings("ignore:plots need matplotlib")
def test_perf_report_prints_and_saves(tmp_path, capsys):
    report().run(print_data=True, save_path=tmp_path / "new", diff_col=True, save_precision=1, extra=1)
    rows = list(csv.reader((tmp_path / "new/sizes.csv").read_text().splitlines()))
    assert rows == [
        ["m", "n", "Sum", "Product", "Diff"],
        ["2", "2", "3.0", "2.0", "-1.0"],
        ["3", "4", "4.5", "6.0", "1.5"],
    ]
    assert capsys.readouterr().out.split()[-5:] == ["3", "4", "4.500000", "6.000000", "1.500000"]


def test_perf_report_plots(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    report().run(save_path=tmp_path)
    assert (tmp_path / "sizes.png").read_bytes().startswith(b"\x89PNG")
    assert "sizes.png" in (tmp_path / "results.html").read_text()
