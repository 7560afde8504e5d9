"""Runs a script with its launches captured. It changes the process for good, so it serves only the command line."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from .. import compat, testing
from ..compiler import CompiledKernel
from ..runtime.autotuner import Autotuner, Heuristics
from ..runtime.jit import JITFunction
from . import Exploration, torch_stand_in
from .launches import Collector


def _bench_once(fn: Callable[[], object], *args: Any, quantiles: Sequence[float] | None = None, **kwargs: Any) -> Any:
    fn()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def _capture_launches(collector: Collector) -> None:
    for kind in (JITFunction, Autotuner, Heuristics):
        setattr(kind, "run", lambda self, *args, **kwargs: collector.add(self, args, kwargs))  # noqa: B010
    # A compiled kernel was captured as it was made.
    setattr(CompiledKernel, "__getitem__", lambda self, grid: lambda *args, **kwargs: self)  # noqa: B010
    setattr(CompiledKernel, "_init_handles", lambda self: None)  # noqa: B010
    # No kernel writes its results, so the usual checks of them pass, and timing takes one call.
    vars(testing).update(do_bench=_bench_once, do_bench_cudagraph=_bench_once, assert_close=lambda *a, **k: None)
    vars(np.testing).update(assert_allclose=lambda *a, **k: None, assert_array_equal=lambda *a, **k: None)
    vars(np).update(allclose=lambda *a, **k: True)


def _stop_note(path: str, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    where = f" at line {lines[-1]}" if lines else ""
    reason = "".join(traceback.format_exception_only(error)).strip()
    return f"{os.path.basename(path)} stopped{where}; no kernel ran, so their results were not written. {reason}"


def explore_script(path: str, arguments: Sequence[str], targets: list[str], most_configs: int) -> Exploration:
    with open(path, "rb"):
        path = os.path.abspath(path)
    posed = next((target for target in targets if target.startswith("sm_")), "sm_90")
    os.environ["TILEPY_SIMULATE"] = posed  # so that the script finds a device
    collector = Collector(targets, most_configs)
    compat.install()
    _capture_launches(collector)
    torch_stand_in.install_on_import()
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(path))
    sys.dont_write_bytecode = True  # Python would miss a second edit within a second
    try:
        with redirect_stdout(sys.stderr):
            runpy.run_path(path, run_name="__main__")
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            collector.notes.append(_stop_note(path, error))
    return Exploration(os.path.basename(path), collector.compilations(), collector.notes)
