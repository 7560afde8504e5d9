"""How compile time grows with a kernel's length, from a usual one to ten times that, and with its tiles. Needs no GPU.

    python benchmarks/compile_growth.py [--only REGEX] [--factor 10]

Figures are processor milliseconds. A stage that is linear has a ratio of at most the factor.
"""

import argparse
import os
import re
import tempfile
from typing import Any

from compile_time import STAGES, Times, compile_with_tilepy

import tilepy
import tilepy.language as tl


@tilepy.jit
def arithmetic(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    i = tl.arange(0, 1024)
    v = tl.load(x + i, i < n)
    for step in tl.static_range(4 * STEPS):
        v = tl.where(v > step, v * v, tl.exp(v) + step)
    tl.store(out + i, v, i < n)


@tilepy.jit
def hashing(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    i = tl.arange(0, 512)
    h = i
    for step in tl.static_range(4 * STEPS):
        h = (h ^ (h >> 7)) * n + step
    tl.store(out + i, tl.load(x + (h & 1023)))


@tilepy.jit
def accesses(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    i = tl.arange(0, 1024)
    for step in tl.static_range(STEPS):
        at = step * n + i
        tl.store(out + at, tl.load(x + at, i + step < n) + tl.load(out + at, i < n), i < n)


@tilepy.jit
def reductions(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    at = tl.arange(0, 32)[:, None] * n + tl.arange(0, 32)[None, :]
    v = tl.load(x + at)
    for _ in tl.static_range(STEPS):
        v = tl.trans(v - tl.max(v, 1)[:, None]) + tl.sum(v, 0)[None, :]
    tl.store(out + at, v)


@tilepy.jit
def branches(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    i = tl.arange(0, 512)
    v = tl.load(x + i)
    for step in tl.static_range(STEPS):
        if n > step:
            v += tl.load(x + step * n + i)
        else:
            tl.store(out + step * n + i, v)
    tl.store(out + i, v)


@tilepy.jit
def loops(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    i = tl.arange(0, 512)
    for step in tl.static_range(STEPS):
        total = 0.0
        for start in range(step * 16, n, 512):
            total += tl.sum(tl.load(x + start + i, start + i < n))
        tl.store(out + step, total)


@tilepy.jit
def dots(x: Any, out: Any, n: Any, STEPS: tl.constexpr) -> None:
    at = tl.arange(0, 64)[:, None] * n + tl.arange(0, 64)[None, :]
    v = tl.load(x + at)
    for step in tl.static_range(STEPS // 2):
        v = tl.dot(v.to(tl.float16), tl.load(x + step * 64 + at).to(tl.float16))
    tl.store(out + at, v)


@tilepy.jit
def softmax(x: Any, out: Any, n: Any, SIZE: tl.constexpr) -> None:
    i = tl.arange(0, SIZE)
    tl.store(out + i, tl.softmax(tl.load(x + i, i < n, float("-inf"))), i < n)


@tilepy.jit
def cumsum(x: Any, out: Any, n: Any, SIZE: tl.constexpr) -> None:
    i = tl.arange(0, SIZE)
    tl.store(out + i, tl.cumsum(tl.load(x + i, i < n)), i < n)


@tilepy.jit
def topk(x: Any, out: Any, n: Any, SIZE: tl.constexpr) -> None:
    i = tl.arange(0, SIZE)
    tl.store(out + tl.arange(0, 32), tl.topk(tl.load(x + i, i < n, float("-inf")), 32))


@tilepy.jit
def sort(x: Any, out: Any, n: Any, SIZE: tl.constexpr) -> None:
    i = tl.arange(0, SIZE)
    tl.store(out + i, tl.sort(tl.load(x + i, i < n, float("inf"))), i < n)


ROW_KERNELS = (softmax, cumsum, topk, sort)
ROW_SIZES = tuple(1 << bits for bits in (10, 12, 14, 16, 18, 20))
KERNELS = (arithmetic, hashing, accesses, reductions, branches, loops, dots)
USUAL_STEPS = 10


def measure(kernel: Any, steps: int) -> Times:
    times: Times = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILEPY_CACHE_DIR"] = cache
        array = tilepy.MockTensor(tl.float32)
        compile_with_tilepy(kernel, [array, array, 4096, steps], {}, times)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression that selects kernels")
    parser.add_argument("--factor", type=int, default=10)
    options = parser.parse_args()
    print(f"{'':12}" + "".join(f"{stage:>26}" for stage in STAGES))
    for kernel in KERNELS:
        if re.search(options.only, kernel.__name__):
            _, usual, large = (measure(kernel, n) for n in (2, USUAL_STEPS, USUAL_STEPS * options.factor))
            cells = (f"{usual[s]:10.1f}{large[s]:9.1f}{large[s] / max(usual[s], 0.01):6.1f}x" for s in STAGES)
            print(f"{kernel.__name__:12}" + "".join(cells), flush=True)
    print(f"\n{'elements':12}" + "".join(f"{size:10}" for size in ROW_SIZES))
    for kernel in ROW_KERNELS:
        if re.search(options.only, kernel.__name__):
            _, *sizes = (measure(kernel, size) for size in (32, *ROW_SIZES))
            cells = (f"{sum(times[stage] for stage in STAGES):10.0f}" for times in sizes)
            print(f"{kernel.__name__:12}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
