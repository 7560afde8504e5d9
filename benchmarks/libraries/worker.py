"""The child process that runs cases under one implementation."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import gc
import importlib
import importlib.util
import logging
import math
import os
import re
import statistics
import sys
import time
import traceback
import warnings
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import kernel_packages
import no_gpu
import servers
import torch
from bench import Bench, forward_and_backward, sketch

REPEATS = 5
PACKAGES = ("liger_kernel", "fla", "sageattention", *servers.PACKAGES, *kernel_packages.PACKAGES)


def limit_tuning(module: Any, count: int) -> None:
    """Keeps `count` of each kernel's configs, by a rule that gives the same ones under both implementations."""
    tuner = importlib.import_module(f"{module.__name__}.runtime.autotuner").Autotuner
    prune, run = tuner.prune_configs, tuner.run

    def prune_configs(self: Any, kwargs: dict[str, Any]) -> list[Any]:
        configs = [c for c in prune(self, kwargs) if str(c) not in vars(self).get("too_large", ())]
        by_size = sorted(configs, key=lambda c: math.prod(v for v in c.kwargs.values() if type(v) is int and v > 0))
        middle = math.prod(v for v in by_size[len(configs) // 2].kwargs.values() if type(v) is int and v > 0)

        def oddness(c: Any) -> tuple[float, ...]:
            size = math.prod(v for v in c.kwargs.values() if type(v) is int and v > 0)
            return abs(math.log2(c.num_warps / 4.1)), abs(math.log2(size / middle)), abs((c.num_stages or 3) - 2.9)

        return sorted(configs, key=oddness)[:count]

    def run_one_that_fits(self: Any, *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return run(self, *args, **kwargs)
            except module.OutOfResources:
                refused = vars(self).setdefault("too_large", [])
                refused.append(str(getattr(self, "best_config", "")))
                self.cache.clear()
                if len(refused) >= len(self.configs):
                    raise

    tuner.prune_configs, tuner.run = prune_configs, run_one_that_fits
    if count == 1:
        tuner._bench = lambda self, *args, **kwargs: [0.0] * 3


class Worker:
    def __init__(self, impl: str, args: argparse.Namespace) -> None:
        self.impl, self.args = impl, args
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        torch.set_num_threads(1)
        if args.device == "cpu":
            no_gpu.prepare(impl)
        self.module = importlib.import_module(impl)
        if impl == "tilepy":
            self.module.compat.install(*PACKAGES)
            self.forbid_triton()
        servers.install(impl)
        kernel_packages.install(impl, args.scratch)
        if args.configs:
            limit_tuning(self.module, args.configs)
        if args.device == "cpu":
            no_gpu.pose_as_hopper(impl)
        elif not args.no_timing:
            with contextlib.suppress(Exception), self.profiler():  # the first start is slow, so it is done in parallel
                torch.zeros(1, device="cuda").cpu()

    @staticmethod
    def forbid_triton() -> None:
        def refuse(self: Any, *args: Any, **kwargs: Any) -> None:
            raise AssertionError(f"{self} was handed to Triton")

        if importlib.util.find_spec("triton"):
            importlib.import_module("triton").JITFunction.run = refuse

    @staticmethod
    def profiler() -> Any:
        return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])

    def run(self, name: str, reference: bool = False) -> dict[str, torch.Tensor]:
        if name.startswith("fla.") and self.impl == "triton":
            # FLA refuses a kernel that Triton 3.6 miscompiles. It is timed all the same; its results are not used.
            importlib.import_module("fla.ops.common.chunk_o").TRITON_ABOVE_3_7_1 = True
        return forward_and_backward(name, Bench(self.args.device, self.args.tiny, reference))

    def check(self, name: str) -> dict[str, Any]:
        start = time.perf_counter()
        before = self.module.stats()["launches"] if self.impl == "tilepy" else 0
        results = self.run(name, reference=self.impl == "triton")
        row: dict[str, Any] = {"results": {key: sketch(value) for key, value in results.items()}}
        if self.impl == "tilepy":
            row["launches"] = self.module.stats()["launches"] - before
            if not row["launches"]:
                raise AssertionError("tilepy launched nothing")
        elif self.args.device == "cuda" and not self.args.no_timing:
            self.run(name)  # compiles what the reference went round
        return row | {"check_s": round(time.perf_counter() - start, 1)}

    def time(self, name: str) -> dict[str, Any]:
        """Microseconds in each of the library's kernels, for one forward and backward pass."""
        with self.profiler() as profile, open(Path(self.args.scratch, "gpu.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for _ in range(REPEATS):
                self.run(name)
            torch.cuda.synchronize()
        if not hasattr(self, "kernels"):
            kind = self.module.JITFunction
            self.kernels = {found.fn.__name__ for found in gc.get_objects() if issubclass(type(found), kind)}
        launches = defaultdict(list)
        for event in sorted(profile.events(), key=lambda event: event.time_range.start):
            if event.name in self.kernels:
                launches[event.name].append(event.time_range.elapsed_us())
        if not launches:
            raise AssertionError(f"the profile has none of the kernels: {[e.name[:30] for e in profile.events()][:9]}")
        times = {}
        for kernel, samples in launches.items():
            each = max(1, round(len(samples) / REPEATS))
            times[kernel] = round(sum(statistics.median(samples[i::each]) for i in range(each)), 2)
        return {"kernel_us": times}

    def healthy(self) -> bool:
        if self.args.device == "cuda":
            try:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            except RuntimeError:
                return False
        return True


def describe(error: BaseException, verbose: bool) -> str:
    if verbose:
        return "".join(traceback.format_exception(error))
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if re.search(f"/({'|'.join(PACKAGES)})/", f.filename)] or frames
    text = " | ".join(line.strip() for line in str(error).splitlines() if line.strip(" ^"))
    return f"{type(error).__name__} at {Path(theirs[-1].filename).name}:{theirs[-1].lineno}: {text[:400]}"


def serve(impl: str, args: argparse.Namespace, pipe: Connection) -> None:
    """Answers each (method, case) with (row, whether this process can go on)."""
    os.environ.update(TORCHDYNAMO_DISABLE="1", TORCH_COMPILE_DISABLE="1", FLA_CACHE_RESULTS="0")
    worker = None
    while True:
        method, name = pipe.recv()
        try:
            worker = worker or Worker(impl, args)
            row = getattr(worker, method)(name)
        except Exception as error:
            row = {"failure" if method == "check" else "timing_failure": describe(error, args.verbose)}
        sys.stdout.flush()
        pipe.send((row, worker is not None and worker.healthy()))
