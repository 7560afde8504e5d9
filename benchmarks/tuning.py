"""How long tuning takes and how well it chooses, on a matmul. Needs a GPU, PyTorch and Triton; see docs/tuning.md."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

triton = importlib.import_module(os.environ.get("TUNING_WITH", "tilepy"))
tl = importlib.import_module(f"{triton.__name__}.language")

NAMES = ("BM", "BN", "BK", "GROUP")
TILES = [(128, 256, 64, 8), (256, 128, 64, 8), (128, 128, 64, 4), (128, 128, 32, 4), (64, 256, 32, 4), (128, 64, 64, 4)]
LISTED = [(*tile, 8, warps, stages) for *tile, warps in TILES for stages in (2, 3, 4)]
RIVALS = 20  # the best of the tuner's table, which the judge times beside what was chosen
SPACE = list(itertools.product((32, 64, 128, 256), (32, 64, 128, 256), (32, 64, 128), (1, 8), (4, 8), (2, 3, 4)))


def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):
    in_band = GROUP * tl.cdiv(N, BN)
    first, place = tl.program_id(0) // in_band * GROUP, tl.program_id(0) % in_band
    height = tl.minimum(tl.cdiv(M, BM) - first, GROUP)
    m = (first + place % height) * BM + tl.arange(0, BM)[:, None]
    n = place // height * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), other=0.0)
        y = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N), other=0.0)
        total = tl.dot(x, y, total)
    tl.store(c + m * N + n, total, (m < M) & (n < N))


def first_launch(out):
    tl.store(out, 0)


def config_of(values: Any) -> Any:
    return triton.Config(dict(zip(NAMES, values, strict=False)), num_warps=values[-2], num_stages=values[-1])


def values_of(config: Any) -> list[int]:
    return [*(config.kwargs[name] for name in NAMES), config.num_warps, config.num_stages]


class Problem:
    def __init__(self, size: int) -> None:
        self.size, self.kernel = size, triton.jit(matmul)
        self.a, self.b, self.c = (torch.randn(size, size, device="cuda", dtype=torch.float16) for _ in range(3))

    def launch(self, kernel: Any, **keywords: Any) -> None:
        def grid(args: dict[str, int]) -> tuple[int]:
            return (triton.cdiv(self.size, args["BM"]) * triton.cdiv(self.size, args["BN"]),)

        kernel[grid](self.a, self.b, self.c, *[self.size] * 3, **keywords)

    def times(self, configs: list[Any]) -> list[float]:
        """Medians of 100 launches each, taken in turns of ten with a cold L2: a judge that owes the tuner nothing."""
        filler, events = torch.empty(256 << 20, dtype=torch.uint8, device="cuda"), [[] for _ in configs]
        for _, (values, pairs), _ in itertools.product(range(10), zip(configs, events, strict=True), range(10)):
            pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            filler.zero_()
            pairs[-1][0].record()
            self.launch(self.kernel, **config_of(values).all_kwargs())
            pairs[-1][1].record()
        torch.cuda.synchronize()
        return [statistics.median(start.elapsed_time(end) for start, end in pairs) for pairs in events]


def serve(size: int) -> None:
    """A process that tunes once and may then judge. Starting CUDA and the compiler is not counted as tuning."""
    problem = Problem(size)
    triton.jit(first_launch)[(1,)](problem.c)
    torch.cuda.synchronize()
    print("null", flush=True)
    configs, options = json.loads(sys.stdin.readline())
    kernel = triton.autotune(list(map(config_of, configs)), ["M", "N", "K"], **options)(problem.kernel)
    before, start = getattr(triton, "stats", dict)(), time.perf_counter()
    problem.launch(kernel)
    torch.cuda.synchronize()
    row: dict[str, Any] = {"seconds": time.perf_counter() - start, "chosen": values_of(kernel.best_config)}
    row |= {name: triton.stats()[name] - count for name, count in before.items()}
    torch.testing.assert_close(problem.c, problem.a @ problem.b, atol=0.25, rtol=1e-2)
    ranked = sorted(kernel.configs_timings.items(), key=lambda item: item[1][0])
    row["table"] = [[*values_of(config), times[0]] for config, times in ranked]
    print(json.dumps(row), flush=True)
    judged = json.loads(sys.stdin.readline())
    rivals = {ms: values for *values, ms in row["table"] if ms < math.inf}  # configs with one code have one time
    times = problem.times([*judged, *list(rivals.values())[:RIVALS]])
    print(json.dumps([ms / min(times) - 1 for ms in times[: len(judged)]]), flush=True)


class Child:
    def __init__(self, name: str, impl: str, cache: str, size: int) -> None:
        settings = os.environ | {"TUNING_WITH": impl, "TILEPY_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        command = [sys.executable, __file__, "--serve", "--size", str(size)]
        self.name, pipe = name, subprocess.PIPE
        self.process = subprocess.Popen(command, env=settings, stdin=pipe, stdout=pipe, text=True)

    def ask(self, request: Any = None) -> Any:
        if request:
            print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def tune(self, configs: list[Any], **options: float) -> None:
        row = self.row = self.ask([configs, options])
        counts = ", ".join(f"{row[key]} {key}" for key in ("compiles", "launches") if key in row)
        print(f"{self.name:11}{row['seconds']:7.2f} s  tried {len(row['table'])}, chose {row['chosen']}  {counts}")


def measure_listed(listed: Child, again: Child, peer: Child) -> None:
    for child in (listed, again, peer):
        child.tune(LISTED)
    (behind,) = listed.ask([listed.row["chosen"]])
    speed = peer.row["seconds"] / listed.row["seconds"]
    print(f"{len(LISTED)} configs: tuned {speed:.1f}x as fast as by Triton; {behind:.1%} behind the best")


def measure_space(exhaustive: Child, search: Child, tenth: Child) -> None:
    exhaustive.tune(SPACE, budget=math.inf)
    search.tune(SPACE)
    tenth.tune(SPACE, budget=exhaustive.row["seconds"] / 10)
    children = exhaustive, search, tenth
    for child, behind in zip(children, exhaustive.ask([child.row["chosen"] for child in children]), strict=True):
        share = child.row["seconds"] / exhaustive.row["seconds"]
        print(f"{len(SPACE)} configs, {child.name}: {share:.1%} of the exhaustive time; {behind:.1%} behind the best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--only", choices=["listed", "space"], help="the 18 configs, or the large space")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.size)
    parts = {"listed": (measure_listed, "listed again triton"), "space": (measure_space, "exhaustive search tenth")}
    parts = {name: part for name, part in parts.items() if args.only in (None, name)}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        # The processes start together and tune one at a time. All but "again" have a cold cache.
        children = {}
        for name in " ".join(names for _, names in parts.values()).split():
            cache = f"{scratch}/{'listed' if name == 'again' else name}"
            children[name] = Child(name, "triton" if name == "triton" else "tilepy", cache, args.size)
            stack.callback(children[name].process.kill)
        for child in children.values():
            child.ask()
        for measure, names in parts.values():
            measure(*(children[name] for name in names.split()))
    print(f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores")
    if args.json:
        args.json.write_text(json.dumps({name: child.row for name, child in children.items()}))


if __name__ == "__main__":
    main()
