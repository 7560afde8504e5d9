"""Shows that memory stays flat over a million launches and 2,000 compilations.

python memory.py            # on a GPU
python memory.py --mock     # with the tests' stand-in for the driver
"""

from __future__ import annotations

import argparse
import gc
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tilepy

STAGES = 5
SOURCE = """
def softmax(out, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * n + tl.arange(0, BLOCK)
    live = tl.arange(0, BLOCK) < n
    row = tl.load(x + at, live, other=-{salt}e30)
    row = tl.exp(row - tl.max(row))
    tl.store(out + at, row / tl.sum(row), live)
"""


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def watch(title: str, count: int, step: Callable[[int], object]) -> None:
    sizes = []
    for stage in range(STAGES):
        for turn in range(stage * count // STAGES, (stage + 1) * count // STAGES):
            step(turn)
        sizes.append(resident_megabytes())
    print(f"{title}: resident MiB after each fifth: {', '.join(f'{size:.1f}' for size in sizes)}")


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mock", action="store_true")
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--compiles", type=int, default=2_000)
    args = parser.parse_args()
    os.environ["TILEPY_CACHE_DIR"] = folder
    if args.mock:
        sys.path.append(str(Path(__file__).parent.parent / "tests"))
        import mock_cuda

        os.environ["TILEPY_CUDA_LIBRARY"] = library = mock_cuda.build(folder)
        mock_cuda.Driver(library).set(simulates=0, logs=0)

    x, out = (tilepy.to_device(np.zeros(1024, np.float32)) for _ in range(2))
    kernel = tilepy.from_source(SOURCE.format(salt=1), "softmax")
    tuned = tilepy.autotune([tilepy.Config({"BLOCK": block}) for block in (512, 1024)], key=[])(kernel)
    derived = tilepy.heuristics({"BLOCK": lambda given: 512})(kernel)
    compiled = kernel[1,](out, x, 512, 512)
    forms: list[Callable[[int], object]] = [
        lambda n: kernel[1,](out, x, n, BLOCK=512),
        lambda n: tuned[lambda given: (1,)](out, x, n),
        lambda n: derived[1,](out, x, n),
        lambda n: compiled[1,](out, x, n),
    ]
    watch(f"{args.launches:,} launches", args.launches, lambda turn: forms[turn % 4](turn % 509))

    def compile_anew(turn: int) -> None:
        fresh = tilepy.from_source(SOURCE.format(salt=turn + 2), "softmax")
        fresh.compile(out, x, 512, 512, target="sm_90")

    watch(f"{args.compiles:,} compilations", args.compiles, compile_anew)
    print(tilepy.stats())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
