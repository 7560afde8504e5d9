"""Ways to time a call that launches kernels. Each returns samples in milliseconds; `prepare` runs before every call."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from .runtime.driver import driver

Call = Callable[[], object]
MOST_SAMPLES = 2000


def quantiles(times: Sequence[float], shares: Sequence[float]) -> list[float]:
    return [float(ms) for ms in np.quantile(times, shares)]


def once(call: Call, prepare: Call | None = None) -> list[float]:
    """By the host's clock, for launches that return when they are done."""
    if prepare:
        prepare()
    start = time.perf_counter()
    call()
    return [(time.perf_counter() - start) * 1e3]


def each_once(calls: Sequence[Call], prepare: Call | None = None) -> list[float]:
    """By the device's clock, with a cold L2. Emptying it also lets the host run ahead, which hides launch costs."""
    active = driver.active
    device, filler = active.get_device_interface(), active.get_empty_cache_for_benchmark()
    events = [(device.Event(enable_timing=True), device.Event(enable_timing=True)) for _ in calls]
    active.clear_cache(filler)  # a head start for the host
    for call, (start, end) in zip(calls, events, strict=True):
        if prepare:
            prepare()
        active.clear_cache(filler)
        start.record()
        call()
        end.record()
    device.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def with_events(call: Call, warmup: float, rep: float, prepare: Call | None = None) -> list[float]:
    """Runs for about `warmup` milliseconds, and then samples for about `rep`."""

    def rounds(count: int) -> tuple[list[float], float]:
        """The samples, and what a whole round took."""
        began = time.perf_counter()
        times = each_once([call] * count, prepare)
        return times, (time.perf_counter() - began) * 1e3 / count

    rounds(1)  # compiles and loads
    times, each = rounds(1)
    if each >= warmup + rep:
        return times
    each = rounds(min(max(1, int(warmup / each)), MOST_SAMPLES))[1]
    return rounds(min(max(1, int(rep / each)), MOST_SAMPLES))[0]


def in_graph(call: Call, rep: float, prepare: Call | None = None) -> list[float]:
    """Replays of a CUDA graph that holds `rep` milliseconds of calls; the GPU's share of `prepare` counts too."""
    import torch

    def elapsed(work: Call) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    def calls(count: int) -> None:
        for _ in range(count):
            if prepare:
                prepare()
            call()

    side = torch.cuda.Stream()  # the default stream cannot be captured
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        calls(1)
        count = min(max(1, int(rep * 4 / max(elapsed(lambda: calls(4)), 1e-3))), MOST_SAMPLES)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            calls(count)
        return [elapsed(graph.replay) / count for _ in range(10)]
