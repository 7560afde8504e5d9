"""Runs one workload, and repeats the first launch of each of Inductor's kernels on tilepy."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import json
import logging
import math
import os
import re
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import record
import torch
from torch._inductor import config, select_algorithm
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from workloads import WORKLOADS, Workload

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
race = importlib.import_module("run").race
del sys.path[0]  # transformers would take its kernels.py for a package of that name

Row = dict[str, Any]
SLOW = 0.95
HUNG_SECONDS = 12
OPTIONS = ("num_warps", "num_stages", "debug", "enable_fp_fusion", "launch_cooperative_grid", "launch_pdl")
TOLERANCES = {1: 0.13, 2: 2e-2, 4: 2e-3, 8: 1e-6}  # by the bytes of a float


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """All of the tensor's storage."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def copied(arguments: tuple[Any, ...]) -> list[Any]:
    """Tensors that share memory still do in the copy."""
    storages: dict[int, Any] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = storage.clone()
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return empty.set_(storages[storage.data_ptr()], tensor.storage_offset(), tensor.shape, tensor.stride())

    return [copy(value) if isinstance(value, torch.Tensor) else value for value in arguments]


def error(got: torch.Tensor, want: torch.Tensor) -> float:
    """The largest difference over the largest value; for integers, the share of elements that differ."""
    if torch.equal(whole(got).view(torch.uint8), whole(want).view(torch.uint8)):
        return 0.0
    if not want.is_floating_point():
        return (whole(got) != whole(want)).sum().item() / want.numel()
    wide = torch.float64 if want.dtype == torch.float64 else torch.float32
    ours, theirs = whole(got).to(wide), whole(want).to(wide)
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    difference = (ours - theirs).abs_().masked_fill_(same, 0).nan_to_num_(math.inf, math.inf).max().item()
    return difference / max(want.to(wide).nan_to_num(0, 0, 0).abs_().max().item(), 1e-30)


def summary(failure: BaseException) -> str:
    return f"{type(failure).__name__}: {' | '.join(filter(None, map(str.strip, str(failure).splitlines())))[:400]}"


class Replayer:
    def __init__(self, name: str, folder: Path, scratch: Path, device: str, keep_under: float) -> None:
        self.name, self.folder, self.scratch, self.device = name, folder, scratch, device
        self.keep_under = keep_under
        self.seen: set[Any] = set()

    def emit(self, row: Row) -> None:
        with open(self.folder / "results.jsonl", "a") as file:
            file.write(json.dumps({"workload": self.name} | row) + "\n")

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """One process at a time. If a kernel hangs, the alarm ends its process, which frees the lock."""
        with open(self.scratch / "gpu.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            signal.alarm(HUNG_SECONDS)
            try:
                yield
            finally:
                signal.alarm(0)

    def milliseconds(self, call: Callable[[], object], *_: Any, **__: Any) -> float:
        """Stands in for Inductor's timer, so that its tuning neither disturbs other workloads nor is disturbed."""
        call()
        with self.alone():
            return race(self.device, {0: call})[0] * 1e3

    def hook(self) -> None:
        original = CachingAutotuner.run

        def run(tuner: Any, *arguments: Any, stream: Any, **keywords: Any) -> Any:
            if keywords or tuner in self.seen:  # keywords mark a trial of a template
                return original(tuner, *arguments, stream=stream, **keywords)
            self.seen.add(tuner)
            copies = copied(arguments)
            result = original(tuner, *arguments, stream=stream)
            row: Row = {"kernel": tuner.fn.__name__, "id": f"{self.name}-{len(self.seen)}"}
            try:
                self.replay(row, tuner, arguments, copies, stream)
            except Exception as failure:
                row |= {"verdict": "FAILED", "why": summary(failure), "traceback": traceback.format_exc()}
            self.emit(row)
            if row["verdict"] == "right" and row["speed"] >= self.keep_under:
                for path in (self.folder / "kernels").glob(f"{row['id']}.*"):
                    path.unlink()
            return result

        CachingAutotuner.run = run
        benchmarker.benchmark_gpu = self.milliseconds

    def replay(self, row: Row, tuner: Any, arguments: tuple[Any, ...], copies: list[Any], stream: Any) -> None:
        (launcher,) = tuner.launchers
        meta = tuner._create_compile_meta(launcher.config)
        options = tuner._create_compile_options(launcher.config, meta)
        names = [parameter.name for parameter in tuner.fn.params if not parameter.is_constexpr]
        values, grid = tuner._interpret_args_grid(tuple(copies), launcher.config)
        ours = dict(zip(names, values, strict=True))
        facts = {
            "name": row["kernel"],
            "signature": meta["signature"],
            "constants": meta["constants"],
            "attributes": {tuner.fn.arg_names[path[0]]: found for path, found in meta["configs"][0].items()},
            "options": {key: options[key] for key in OPTIONS if key in options},
            "grid": grid,
            "arguments": {
                name: {"shape": v.shape, "strides": v.stride()} if isinstance(v, torch.Tensor) else v
                for name, v in ours.items()
            },
        }
        stem = self.folder / "kernels" / row["id"]
        record.save(
            stem, Path(tuner.fn.fn.__code__.co_filename).read_text(), facts
        )  # first, in case the launch ends the process
        start = time.perf_counter()
        kernel = record.build(stem, "tilepy")
        row |= {"compile_s": round(time.perf_counter() - start, 3), "config": str(launcher.config)}
        ordered = [(ours | meta["constants"])[name] for name in tuner.fn.arg_names]
        calls = {"tilepy": lambda: kernel[grid](*ordered), "triton": lambda: launcher(*copies, stream=stream)}
        with self.alone():
            calls["tilepy"]()
            if self.device == "cuda":
                torch.cuda.synchronize()
            errors, wrong = [0.0], []
            for name, want in zip(names, arguments, strict=False):
                # A workspace of bytes holds flags and partial sums, which depend on the order of the blocks.
                if isinstance(want, torch.Tensor) and not (name.startswith("ws_ptr") and want.dtype == torch.uint8):
                    errors.append(error(ours[name], want))
                    if errors[-1] > (TOLERANCES[want.element_size()] if want.is_floating_point() else 0):
                        wrong.append(f"{name} {errors[-1]:.1e}")
        row |= {"verdict": "WRONG" if wrong else "right", "why": ", ".join(wrong), "error": max(errors)}
        if tuner.inductor_meta["grid_type"] == "SplitScanGrid":
            calls = {key: lambda call=call: (ours["ws_ptr"].zero_(), call()) for key, call in calls.items()}
        with self.alone():
            seconds = race(self.device, calls)
            if seconds["triton"] < SLOW * seconds["tilepy"]:  # other workloads' launches can disturb one race
                seconds = {key: min(again, seconds[key]) for key, again in race(self.device, calls).items()}
        row |= {f"{key}_us": round(found * 1e6, 2) for key, found in seconds.items()}
        row |= {"speed": seconds["triton"] / seconds["tilepy"]}


def configure(workload: Workload) -> None:
    settings = {"fx_graph_cache": False, "compile_threads": 1, "shape_padding": False} | workload.settings
    if workload.tiles:
        settings |= {"max_autotune_gemm": True, "benchmark_epilogue_fusion": False}
        settings |= {"max_autotune_gemm_backends": "TRITON", "max_autotune_conv_backends": "TRITON"}
        select_algorithm.add_preprocessing_fn(lambda choices: one_template(choices, workload.tiles))
    config.load_config(settings)


def one_template(choices: list[Any], tiles: str) -> list[Any]:
    """Compiling all of a template's configs would take most of the run."""
    templates = [choice for choice in choices if isinstance(choice, select_algorithm.TritonTemplateCaller)]
    return ([c for c in templates if re.search(tiles, f"{c.name} {c.description}")] or templates or choices)[-1:]


def serve(name: str, folder: Path, scratch: Path, device: str, keep_under: float) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sys.dont_write_bytecode = True
    replayer, start = Replayer(name, folder, scratch, device, keep_under), time.monotonic()
    try:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        configure(WORKLOADS[name])
        replayer.hook()
        if device == "cuda":  # PyTorch loads its kernels on first use, which should not happen under the lock
            error(torch.ones(8, device=device).bfloat16(), torch.zeros(8, device=device).bfloat16())
            torch.ones(8, dtype=torch.int8, device=device).max()
            torch.cuda._sleep(1)
        WORKLOADS[name].run(device)
        replayer.emit({"seconds": round(time.monotonic() - start, 1), "kernels": len(replayer.seen)})
    except Exception as failure:
        replayer.emit({"failure": summary(failure), "traceback": traceback.format_exc()})
    os._exit(0)
