"""Check and time the kernels that torch.compile writes, with their own configs and arguments, on tilepy and Triton."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Row = dict[str, Any]
SHARED_IMPORTS = (
    "tilepy",
    "torch._inductor.compile_fx",
    "torch.nn.attention.flex_attention",
    "transformers.models.llama.modeling_llama",
    "torchvision",
)


def use_device(device: str) -> None:
    importlib.import_module("torch").zeros(1, device=device)
    os._exit(0)


def process_context(device: str) -> Any:
    """Forking saves each workload its imports, unless one of them has started CUDA."""
    for module in SHARED_IMPORTS:
        with contextlib.suppress(Exception):  # the workloads that need it report the failure
            importlib.import_module(module)
    probe = multiprocessing.get_context("fork").Process(target=use_device, args=(device,))
    probe.start()
    probe.join(30)
    probe.kill()
    return multiprocessing.get_context("fork" if probe.exitcode == 0 else "spawn")


def line(row: Row) -> str:
    if "kernel" not in row:
        return f"{row['workload']}: " + (row.get("failure") or f"{row['kernels']} kernels in {row['seconds']} s")
    times = f"{row['speed']:5.2f}{row['tilepy_us']:8.1f}{row['triton_us']:8.1f}" if "speed" in row else " " * 21
    verdict = "" if row["verdict"] == "right" else f" {row['verdict']} {row['why'][:200]}"
    return f"{times} {row['id']:24}{row['kernel'].removeprefix('triton_').replace('fused_', '')[:44]}{verdict}"


def measure(args: argparse.Namespace, scratch: Path, deadline: float) -> list[Row]:
    replay = importlib.import_module("replay")  # PyTorch reads its environment variables as it loads
    context = process_context(args.device)
    waiting = [name for name in replay.WORKLOADS if re.search(args.only, name)]
    print(f"{len(waiting)} workloads, started by {context.get_start_method()}; speed, and us for tilepy and Triton")
    running: dict[str, tuple[Any, float]] = {}
    rows: list[Row] = []
    with open(args.out / "results.jsonl", "a") as writer, open(args.out / "results.jsonl") as reader:

        def fail(name: str, why: str) -> None:
            print(json.dumps({"workload": name, "failure": why}), file=writer, flush=True)

        text = ""
        while waiting or running:
            while waiting and len(running) < args.jobs:
                name = waiting.pop(0)
                if time.monotonic() > deadline:
                    fail(name, "not started within --budget")
                    continue
                process = context.Process(target=replay.serve, args=(name, args.out, scratch, args.device, args.keep))
                process.start()
                running[name] = process, min(deadline, time.monotonic() + args.limit)
            time.sleep(0.1)
            for name, (process, end) in list(running.items()):
                if process.exitcode is None and time.monotonic() < end:
                    continue
                if process.exitcode != 0:
                    fail(name, f"ended with status {process.exitcode}" if process.exitcode else "out of time")
                    process.kill()
                del running[name]
            *lines, text = (text + reader.read()).split("\n")
            for row in map(json.loads, lines):
                rows.append(row)
                print(line(row), flush=True)
    return rows


def report(rows: list[Row], out: Path) -> bool:
    kernels = [row for row in rows if "kernel" in row]
    timed = sorted((row for row in kernels if row["verdict"] == "right"), key=lambda row: row["speed"])
    faults = [row for row in rows if "failure" in row or row.get("verdict", "right") != "right"]
    summary: Row = {"kernels": len(kernels), "right": len(timed), "faults": len(faults)}
    print("\nslowest:", *map(line, timed[:30]), "faults:", *(line(row)[:260] for row in faults), sep="\n")
    for label, part in (("all", timed), ("over 10 us", [row for row in timed if row["triton_us"] > 10])):
        if speeds := [row["speed"] for row in part]:
            summary[label] = mean = statistics.geometric_mean(speeds)
            total = sum(row["triton_us"] for row in part) / sum(row["tilepy_us"] for row in part)
            print(
                f"tilepy / Triton speed, {label}: geometric mean {mean:.3f} over {len(speeds)}, "
                f"lowest {speeds[0]:.2f}, {sum(speed < 0.95 for speed in speeds)} under 0.95, {total:.3f} by total time"
            )
    print(f"{len(timed)} of {len(kernels)} kernels right")
    (out / "summary.json").write_text(json.dumps(summary, indent=1))
    return bool(timed) and not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder for results.jsonl and the saved kernels")
    parser.add_argument("--only", default="", help="regular expression on workload names")
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--keep", type=float, default=0.95, help="kernels under this speed are saved, as wrong ones are"
    )
    parser.add_argument("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))))
    parser.add_argument("--limit", type=float, default=120, help="seconds allowed for one workload")
    parser.add_argument("--budget", type=float, default=600, help="seconds after which the report is printed")
    args = parser.parse_args()
    deadline = time.monotonic() + args.budget
    (args.out / "kernels").mkdir(parents=True, exist_ok=True)
    (args.out / "results.jsonl").write_text("")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name in ("TRITON", "TILEPY", "TORCHINDUCTOR"):
            os.environ.setdefault(f"{name}_CACHE_DIR", f"{scratch}/{name}")
        os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TORCHINDUCTOR_AUTOGRAD_CACHE="0", OMP_NUM_THREADS="1")
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # asking for a GPU then leaves forks able to use it
        return int(not report(measure(args, Path(scratch), deadline), args.out))


if __name__ == "__main__":
    sys.exit(main())
