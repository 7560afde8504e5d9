"""The CPU back end beside NumPy: matmul against OpenBLAS for each count of threads, and the cost of a launch.

The yardstick (`yardstick/run.py --impl tilepy --device cpu`) has the comparison with PyTorch. This needs only NumPy.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilepy

TILES = [(128, 256, 64), (256, 128, 64), (128, 128, 64)]  # the yardstick's
# OpenBLAS falls back on old kernels when it does not know a processor's number.
BEST_CORES = {"avx512": "SkylakeX", "avx2": "Haswell"}
ROUNDS = 7


def yardstick_kernels() -> Any:
    spec = importlib.util.spec_from_file_location("kernels", Path(__file__).parent / "yardstick/kernels.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module).update(triton=tilepy, tl=tilepy.language)
    spec.loader.exec_module(module)
    return module


def race(calls: list[Callable[[], object]], repeats: int, pause: float) -> list[float]:
    """The median seconds of each. They take turns; the pause lets the last one's threads stop spinning."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, samples, strict=True):
            time.sleep(pause)
            call()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            own.append((time.perf_counter() - start) / repeats)
    return [statistics.median(own) for own in samples]


def matmul_rates(n: int) -> tuple[float, float]:
    """GFLOP/s of tilepy's best tile and of NumPy."""
    a, b, c = np.random.default_rng(0).standard_normal((3, n, n), np.float32)
    kernel = yardstick_kernels().matmul
    ours = [
        partial(kernel[(tilepy.cdiv(n, bm) * tilepy.cdiv(n, bn),)], a, b, c, n, n, n, n, 1, n, 1, bm, bn, bk)
        for bm, bn, bk in TILES
    ]
    for call in ours:
        call()
        np.testing.assert_allclose(c, a @ b, atol=1e-2)
    *seconds, library = race([*ours, partial(np.matmul, a, b, out=c)], 2, 0.12)
    return 2e-9 * n**3 / min(seconds), 2e-9 * n**3 / library


def rates_with(threads: int, n: int, arch: str) -> list[float]:
    settings = dict.fromkeys(("TILEPY_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    if core := BEST_CORES.get(arch.partition("_")[0]):
        settings["OPENBLAS_CORETYPE"] = core
    command = [sys.executable, __file__, "--size", str(n), "--child"]
    return list(json.loads(subprocess.check_output(command, env=settings | os.environ)))


def launch_costs() -> list[float]:
    x, y, out = np.ones((3, 16), np.float32)
    add = yardstick_kernels().add
    return race([lambda: add[(1,)](x, y, out, 16, BLOCK=16), lambda: np.add(x, y, out=out)], 5000, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(matmul_rates(args.size)))
        return
    arch = str(yardstick_kernels().add.compile(*np.ones((3, 1)), 1, 16, target="cpu").metadata.target.arch)
    arch = os.environ.get("TILEPY_CPU") or arch
    print(f"float32 matmul of {args.size} on {arch}, GFLOP/s")
    first = 0.0
    for threads in args.threads:
        ours, library = rates_with(threads, args.size, arch)
        first = first or ours
        print(f"{threads:3} threads: tilepy {ours:.0f} ({ours / first:.2f}x the first row),", end=" ")
        print(f"OpenBLAS {library:.0f}, ratio {ours / library:.2f}")
    ours, library = launch_costs()
    print(f"16 elements: a launch takes {ours * 1e9:.0f} ns, np.add {library * 1e9:.0f} ns, ratio {ours / library:.2f}")


if __name__ == "__main__":
    main()
