"""Run libraries' kernels, unmodified, on tilepy and Triton; compare results and times.

By default, Liger-Kernel and flash-linear-attention. README.md lists the other packages that `--only` selects.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cases_assorted  # noqa: F401
import cases_fla  # noqa: F401
import cases_gems  # noqa: F401
import cases_liger  # noqa: F401
import cases_serving  # noqa: F401
import worker
from bench import CASES, distance

Row = dict[str, Any]
_forking = threading.Lock()


class Child:
    """A worker process, started again after a fault or a hang, so that either costs one case."""

    def __init__(self, impl: str, args: argparse.Namespace) -> None:
        self.impl, self.args = impl, args
        self.process: Any = None
        self.checked: list[str] = []
        self.start()  # on the main thread, or PyTorch's profiler complains

    def start(self) -> None:
        with _forking:  # PyTorch is imported by now, and CUDA is not yet started
            self.pipe, theirs = multiprocessing.Pipe()
            fork = multiprocessing.get_context("fork")
            self.process = fork.Process(target=worker.serve, args=(self.impl, self.args, theirs), daemon=True)
            self.process.start()
            theirs.close()

    def ask(self, method: str, name: str, deadline: float) -> Row:
        failure = "failure" if method == "check" else "timing_failure"
        if time.monotonic() > deadline:
            return {failure: "not started within --budget"}
        if self.process is None:
            self.start()
        healthy, row = False, {}
        with contextlib.suppress(EOFError, OSError):
            self.pipe.send((method, name))
            if self.pipe.poll(min(self.args.limit, deadline - time.monotonic())):
                row, healthy = self.pipe.recv()
            else:
                row = {failure: "no answer in time"}
        if not healthy:
            status = self.stop()
            row = row or {failure: f"crashed with status {status}"}
        return row

    def stop(self) -> int | None:
        process, self.process = self.process, None
        if process is None:
            return None
        process.kill()
        process.join(5)
        return process.exitcode


def measure(args: argparse.Namespace, todo: dict[str, list[str]], rows: dict[str, dict[str, Row]]) -> None:
    """Checks cases side by side. Once all are done, so that the GPU is quiet, they take turns to be timed."""
    weights = {impl: len(names) * (2 if impl == "triton" else 1) for impl, names in todo.items() if names}
    children = [
        Child(impl, args)
        for impl, weight in weights.items()
        for _ in range(min(len(todo[impl]), max(1, round(args.jobs * weight / sum(weights.values())))))
    ]
    queues = {impl: deque(names) for impl, names in todo.items()}
    timed = args.device == "cuda" and not args.no_timing
    start = time.monotonic()

    def check(child: Child) -> None:
        with contextlib.suppress(IndexError):
            while True:
                name = queues[child.impl].popleft()
                row = rows[child.impl][name] = child.ask("check", name, start + args.budget * (0.85 if timed else 1))
                if "failure" in row:
                    print(f"{name} on {child.impl}: {row['failure']}", flush=True)
                else:
                    child.checked.append(name)

    def time_checked(child: Child) -> None:
        for name in child.checked:
            rows[child.impl][name] |= child.ask("time", name, start + args.budget)

    try:
        for step in (check, time_checked) if timed else (check,):
            with ThreadPoolExecutor(max(1, len(children))) as pool:
                list(pool.map(step, children))
            print(f"{step.__name__.replace('_', ' ')}: done after {time.monotonic() - start:.0f} s", flush=True)
    finally:
        for child in children:
            if child.process:
                child.process.kill()  # all at once: a CUDA context is slow to go
        for child in children:
            child.stop()


def compare(name: str, ours: Row, theirs: Row) -> Row:
    row: Row = {"launches": ours.get("launches"), "check_s": [ours.get("check_s"), theirs.get("check_s")]}
    if "results" not in ours:
        return row | {"verdict": "FAILED", "why": ours.get("failure", "not run")}
    if "results" not in theirs:
        return row | {"verdict": "no reference", "why": theirs.get("failure", "not run")}
    got, want = ours["results"], theirs["results"]
    errors = {key: distance(got[key], want[key]) if key in got and key in want else math.inf for key in got | want}
    wrong = [f"{key} {error:.1e}" for key, error in errors.items() if not error <= CASES[name].tolerance]
    row |= {"verdict": "WRONG" if wrong else "right", "why": ", ".join(wrong), "error": max(errors.values())}
    if "kernel_us" in ours and "kernel_us" in theirs:
        us, peer = ours["kernel_us"], theirs["kernel_us"]
        row |= {"tilepy_us": sum(us.values()), "triton_us": sum(peer.values())}
        row |= {"speed": row["triton_us"] / row["tilepy_us"], "kernels": {k: [us[k], peer.get(k)] for k in us}}
    elif failure := ours.get("timing_failure") or theirs.get("timing_failure"):
        row["why"] += f" not timed: {failure}"
    return row


def report(compared: dict[str, Row]) -> Row:
    print(f"{'':38}{'':13}{'error':>8}{'tilepy us':>10}{'triton us':>10}{'speed':>6}")
    for name, row in compared.items():
        columns = (("error", 8, ".0e"), ("tilepy_us", 10, ".0f"), ("triton_us", 10, ".0f"), ("speed", 6, ".2f"))
        cells = "".join(f"{format(row[key], spec) if key in row else '':>{width}}" for key, width, spec in columns)
        print(f"{name:38}{row['verdict']:13}{cells} {row['why'][:70] if 'error' in row else ''}".rstrip())
    speeds = {name: row["speed"] for name, row in compared.items() if "speed" in row and row["verdict"] == "right"}
    summary: Row = {"right": sum(row["verdict"] == "right" for row in compared.values()), "cases": len(compared)}
    if speeds:
        worst = {name: round(speeds[name], 2) for name in sorted(speeds, key=speeds.__getitem__)[:3]}
        summary |= {"speed": statistics.geometric_mean(speeds.values()), "worst": worst}
        pairs = {f"{k} ({name})": p for name in speeds for k, p in compared[name]["kernels"].items() if p[1]}
        print("kernels that lose most, in us for tilepy and Triton:")
        for kernel in sorted(pairs, key=lambda k: (pairs[k][1] + 5) / (pairs[k][0] + 5))[:10]:
            print(f"  {pairs[kernel][0]:8.0f}{pairs[kernel][1]:8.0f}  {kernel}")
        print(f"tilepy / Triton speed: geometric mean {summary['speed']:.2f} over {len(speeds)}; worst {worst}")
    print(f"{summary['right']} of {summary['cases']} right")
    return summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impl", nargs="+", choices=["tilepy", "triton"], default=["tilepy", "triton"])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="small sizes; --device cpu implies it")
    parser.add_argument("--only", default=r"^(liger|fla)\.", help="regular expression on case names")
    parser.add_argument("--configs", type=int, default=1, help="autotuning configs kept for a kernel; 0 keeps all")
    parser.add_argument("--keep", type=Path, help="folder for Triton's results; cases found there are not run again")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--limit", type=float, default=120, help="seconds allowed for one case")
    parser.add_argument("--budget", type=float, default=3600, help="seconds after which the report is printed")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="whole tracebacks")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    args.tiny |= args.device == "cpu"
    names = [name for name in CASES if re.search(args.only, name)]
    kept = args.keep and args.keep / f"triton-{args.device}{'-tiny' * args.tiny}-{args.configs}.json"
    rows = {"tilepy": {}, "triton": json.loads(kept.read_text()) if kept and kept.exists() else {}}
    complete = "results" if args.device == "cpu" or args.no_timing else "kernel_us"
    todo = {impl: [name for name in names if complete not in rows[impl].get(name, {})] for impl in args.impl}
    with tempfile.TemporaryDirectory() as args.scratch:
        os.environ.setdefault("TRITON_CACHE_DIR", f"{args.scratch}/triton")
        os.environ.setdefault("TILEPY_CACHE_DIR", f"{args.scratch}/tilepy")
        try:
            measure(args, todo, rows)
        finally:
            if kept and todo.get("triton"):
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_text(json.dumps(rows["triton"], separators=(",", ":")))
    if "tilepy" not in args.impl:
        ran = sum("results" in rows["triton"][name] for name in names)
        print(f"{ran} of {len(names)} ran on Triton")
        return int(ran < len(names))
    compared = {name: compare(name, rows["tilepy"][name], rows["triton"].get(name, {})) for name in names}
    summary = report(compared)
    if args.json:
        args.json.write_text(json.dumps({"summary": summary, "cases": compared}, indent=1))
    return int(summary["right"] < summary["cases"])


if __name__ == "__main__":
    sys.exit(main())
