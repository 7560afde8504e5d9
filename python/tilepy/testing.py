"""Timing kernels, comparing results, and tabulating benchmarks."""

from __future__ import annotations

import csv
import html
import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import _timing
from ._peaks import get_dram_gbps, get_max_simd_tflops, get_max_tensorcore_tflops, nvsmi

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "do_bench",
    "do_bench_cudagraph",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
]

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def _summary(quantiles: Sequence[float] | None, return_mode: str) -> Callable[[list[float]], Any]:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}; got {return_mode!r}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    if not all(0 <= share <= 1 for share in quantiles):
        raise ValueError(f"quantiles must lie between 0 and 1, got {quantiles}")
    if len(quantiles) == 1:
        return lambda times: _timing.quantiles(times, quantiles)[0]
    return lambda times: _timing.quantiles(times, quantiles)


def _forget_gradients(tensors: Sequence[Any] | None) -> Callable[[], None]:
    def forget() -> None:
        for tensor in tensors or ():
            tensor.grad = None

    return forget


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Milliseconds that the device spends on `fn()`, starting from a cold L2.

    `fn` runs for about `warmup` ms untimed, then for `rep` ms. The result is the list of `quantiles` if they are given,
    else the "min", "max", "mean" or "median" of the samples, or "all" of them. The `grad` of each tensor in
    `grad_to_none` is dropped before every call.
    """
    summarize = _summary(quantiles, return_mode)
    return summarize(_timing.with_events(fn, warmup, rep, _forget_gradients(grad_to_none)))


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, from replays of a CUDA graph: no launch cost at all, and a warm L2. Needs PyTorch."""
    summarize = _summary(quantiles, return_mode)
    return summarize(_timing.in_graph(fn, rep, _forget_gradients(grad_to_none)))


def _on_host(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value.get() if hasattr(value, "get") else value)
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)  # ml_dtypes


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Raises AssertionError unless |x - y| <= atol + rtol * |y| everywhere; NaN equals NaN.

    `atol` defaults to 0.01 and `rtol` to 0. Either may be a function of x's dtype.
    """
    got, want = _on_host(x), _on_host(y)
    dtype = getattr(x, "dtype", got.dtype)
    atol = 1e-2 if atol is None else atol(dtype) if callable(atol) else atol
    rtol = 0.0 if rtol is None else rtol(dtype) if callable(rtol) else rtol
    np.testing.assert_allclose(got, want, atol=atol, rtol=rtol, equal_nan=True, err_msg=err_msg)


@dataclass
class Benchmark:
    """One table and plot for `perf_report`.

    The function is called for each of `x_vals` and each of `line_vals`, with `args` as further keywords. An x value
    goes to every one of `x_names`, unless it is a tuple or list with a value for each. `styles` has a pair of colour
    and dashes for each line.
    """

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


class _Results:
    """`ys[row][line]` is (value, low, high), where the bounds may be None."""

    def __init__(self, fn: Callable[..., Any], bench: Benchmark, kwargs: dict[str, Any]) -> None:
        self.bench = bench
        self.xs = [list(x) if isinstance(x, list | tuple) else [x] * len(bench.x_names) for x in bench.x_vals]
        self.ys = []
        for x in self.xs:
            if len(x) != len(bench.x_names):
                raise ValueError(f"x_vals holds {x}, but x_names has {len(bench.x_names)} names")
            point = dict(zip(bench.x_names, x, strict=True))
            found = [fn(**point, **{bench.line_arg: line}, **bench.args, **kwargs) for line in bench.line_vals]
            self.ys.append([tuple(y) if isinstance(y, list | tuple) else (y, None, None) for y in found])

    def table(self, difference: bool) -> tuple[list[str], list[list[Any]]]:
        unit = f" ({self.bench.ylabel})" if self.bench.ylabel else ""
        header = [*self.bench.x_names, *(f"{name}{unit}" for name in self.bench.line_names)]
        rows = [[*x, *(y[0] for y in ys)] for x, ys in zip(self.xs, self.ys, strict=True)]
        if difference and len(self.bench.line_vals) == 2:
            return [*header, "Diff"], [[*row, row[-1] - row[-2]] for row in rows]
        return header, rows

    def plot(self, path: Path | None, show: bool) -> bool:
        try:
            from matplotlib import pyplot
        except ImportError:
            warnings.warn("plots need matplotlib: pip install 'tilepy[plots]'", stacklevel=3)
            return False
        bench, xs = self.bench, [x[0] for x in self.xs]
        figure, axes = pyplot.subplots()
        for line, name in enumerate(bench.line_names):
            values, lows, highs = zip(*(ys[line] for ys in self.ys), strict=True)
            colour, dashes = bench.styles[line] if bench.styles else (None, None)
            (drawn,) = axes.plot(xs, values, label=name, color=colour, linestyle=dashes)
            if None not in lows + highs:
                axes.fill_between(xs, lows, highs, color=drawn.get_color(), alpha=0.15)
        axes.set(title=bench.plot_name, xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel)
        if bench.x_log:
            axes.set_xscale("log")
        if bench.y_log:
            axes.set_yscale("log")
        axes.legend()
        if path:
            figure.savefig(path)
        if show:
            pyplot.show()
        pyplot.close(figure)
        return True


def _as_text(rows: list[list[Any]], digits: int) -> list[list[str]]:
    return [[f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]


class Mark:
    """A function with its benchmarks, as `perf_report` returns it."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn, self.benchmarks = fn, benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str | Path = "",
        return_df: bool = False,
        *,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        """Runs the benchmarks; further keywords go to the function.

        The folder `save_path` gets a CSV file and a plot for each, and results.html. `return_df` needs pandas.
        """
        single = isinstance(self.benchmarks, Benchmark)
        benchmarks = [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks
        folder = Path(save_path) if save_path else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        tables, pictures = [], []
        for bench in benchmarks:
            results = _Results(self.fn, bench, kwargs)
            header, rows = results.table(diff_col)
            tables.append((header, rows))
            if print_data:
                lines = [header, *_as_text(rows, 6)]
                widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
                print(f"{bench.plot_name}:")
                for line in lines:
                    print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))
            picture = folder / f"{bench.plot_name}.png" if folder else None
            if bench.plot_name and (picture or show_plots) and results.plot(picture, show_plots) and picture:
                pictures.append(picture.name)
            if folder:
                with open(folder / f"{bench.plot_name}.csv", "w", newline="") as file:
                    csv.writer(file).writerows([header, *_as_text(rows, save_precision)])
        if folder:
            images = "".join(f'<img src="{html.escape(name)}">\n' for name in pictures)
            (folder / "results.html").write_text(f"<!doctype html>\n<title>Benchmarks</title>\n{images}")
        if not return_df:
            return None
        import pandas

        frames = [pandas.DataFrame(rows, columns=header) for header, rows in tables]
        return frames[0] if single else frames


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorates a function that returns a measurement, or (value, low, high). Call `.run()` on the result."""
    return lambda fn: Mark(fn, benchmarks)
