"""The host's cost of a warm launch, beside Triton's and a bare cuLaunchKernel; and of a new process's first kernel.

python launch.py            # on a GPU, with PyTorch and Triton
python launch.py --mock     # tilepy's own share, with the tests' stand-in for the driver and a CPU build of PyTorch
"""

from __future__ import annotations

import argparse
import compileall
import ctypes
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
ROUNDS, CALLS = 31, 200

BARE = """
typedef int Launch(void *, int, int, int, int, int, int, int, void *, void **, void **);
int repeat(Launch *launch, void *function, void *x, void *out, int n, int calls) {
    void *params[] = {&x, &x, &out, &n};
    int error = 0;
    for (int i = 0; i < calls; i++)
        error |= launch(function, 1, 1, 1, 128, 1, 1, 0, 0, params, 0);
    return error;
}
typedef struct { int id; _Alignas(8) unsigned value[16]; } Attribute;
typedef struct { unsigned grid[3], block[3], shared; void *stream; Attribute *attributes; unsigned count; } Config;
int dependent(int (*launch)(Config *, void *, void **, void **), void *function, void *x, void *out, int n, int calls) {
    void *params[] = {&x, &x, &out, &n};
    Attribute attribute = {6, {1}};
    Config config = {{1, 1, 1}, {128, 1, 1}, 0, 0, &attribute, 1};
    int error = 0;
    for (int i = 0; i < calls; i++)
        error |= launch(&config, function, params, 0);
    return error;
}
"""

FIRST_KERNEL = """
import time, torch
x = torch.ones(1024, device={device!r})
out = x + x
{prepare}
start = time.perf_counter()
import {impl} as triton, {impl}.language as tl

@triton.jit
def add(X, Y, OUT, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(OUT + at, tl.load(X + at, at < n) + tl.load(Y + at, at < n), at < n)

imported = time.perf_counter()
add[(1,)](x, x, out, 1024, BLOCK=1024)
out.cpu()
print(imported - start, time.perf_counter() - imported)
"""


def kernels_for(impl: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"kernels_{impl}", HERE / "yardstick/kernels.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module).update(triton=importlib.import_module(impl), tl=importlib.import_module(impl + ".language"))
    spec.loader.exec_module(module)
    return module


def forms(impl: str, x: Any, out: Any) -> dict[str, Callable[[], object]]:
    kernels = kernels_for(impl)
    triton, add, many = kernels.triton, kernels.add, kernels.many_arguments
    tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (512, 1024)], key=["n"])(add)
    derived = triton.heuristics({"BLOCK": lambda given: given["n"]})(add)
    compiled = add[(1,)](x, x, out, 1024, BLOCK=1024)
    return {
        "5 arguments": lambda: add[(1,)](x, x, out, 1024, BLOCK=1024),
        "20 arguments": lambda: many[(1,)](
            x, x, x, x, x, x, out, 1, 2, 3, 16, 32, 64, 7, 8, 0.5, 0.25, A=1, B=2, BLOCK=1024
        ),
        "autotuned": lambda: tuned[lambda config: (1024 // config["BLOCK"],)](x, x, out, 1024),
        "heuristics": lambda: derived[(1,)](x, x, out, 1024),
        "compiled kernel": lambda: compiled[(1, 1, 1)](x, x, out, 1024, 1024),
    }


def repeated(call: Callable[[], object]) -> None:
    for _ in range(CALLS):
        call()


def bare_launches(folder: Path, x: Any, out: Any) -> dict[str, Callable[[], object]]:
    compiled = kernels_for("tilepy").add[(1,)](x, x, out, 1024, BLOCK=1024)
    compiled._init_handles()
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-o", folder / "bare.so", "-"], input=BARE, text=True)
    driver = ctypes.CDLL(os.environ.get("TILEPY_CUDA_LIBRARY", "libcuda.so.1"))
    given = *map(ctypes.c_void_p, (compiled.function, x.data_ptr(), out.data_ptr())), 1024, CALLS
    bare = ctypes.CDLL(folder / "bare.so")
    batches = {
        "bare cuLaunchKernel": partial(bare.repeat, driver.cuLaunchKernel, *given),
        "bare, dependent": partial(bare.dependent, driver.cuLaunchKernelEx, *given),
    }
    return {form: batch for form, batch in batches.items() if batch() == 0}


def race(batches: dict[Any, Callable[[], object]], finish: Callable[[], object]) -> dict[Any, float]:
    """Median microseconds a call. The batches take turns, so that they share the machine's noise."""
    samples: dict[Any, list[float]] = {name: [] for name in batches}
    for _ in range(ROUNDS):
        for name, batch in batches.items():
            start = time.perf_counter()
            batch()
            samples[name].append((time.perf_counter() - start) / CALLS * 1e6)
            finish()
    return {name: statistics.median(found) for name, found in samples.items()}


def first_kernel(folder: Path, impl: str, device: str, prepare: str) -> dict[str, float]:
    """Milliseconds from the import to the first result, in a process where PyTorch already uses the device."""
    script = folder / f"first_{impl}.py"
    script.write_text(FIRST_KERNEL.format(impl=impl, device=device, prepare=prepare))
    caches = {name: str(folder / impl / name) for name in ("TILEPY_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")}
    costs = {}
    for state in ("cold", "warm"):
        printed = subprocess.check_output([sys.executable, script], env=os.environ | caches)
        importing, launching = (float(seconds) * 1e3 for seconds in printed.split())
        costs |= {f"{state} cache": importing + launching, f"{state} cache, import alone": importing}
    return costs


def show(title: str, costs: dict[tuple[str, str], float], impls: list[str]) -> None:
    print(f"{title:32}" + "".join(f"{impl:>10}" for impl in impls))
    for form in dict.fromkeys(form for _, form in costs):
        row = [costs[impl, form] for impl in impls if (impl, form) in costs]
        ratio = f"{row[1] / row[0]:9.1f}x" if len(row) == 2 else ""
        print(f"  {form:30}" + "".join(f"{cost:10.2f}" for cost in row) + ratio)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mock", action="store_true")
    parser.add_argument("--warm-only", action="store_true", help="start no new processes")
    args = parser.parse_args()
    impls, device, prepare = ["tilepy", "triton"], "cuda", ""
    if args.mock:
        impls, device = ["tilepy"], "cpu"
        tests = f"import sys; sys.path.append({str(HERE.parent / 'tests')!r}); import mock_cuda\n"
        exec(tests + f"library = mock_cuda.build({str(folder)!r})", scope := {})
        os.environ["TILEPY_CUDA_LIBRARY"] = scope["library"]
        prepare = tests + (
            f"driver = mock_cuda.Driver({scope['library']!r})\n"
            "driver.set(simulates=0, logs=0); driver.disguise(torch.Tensor)"
        )
        exec(prepare, {"torch": torch})

    x, out = torch.randn(1024, device=device), torch.empty(1024, device=device)
    batches = {(impl, form): partial(repeated, call) for impl in impls for form, call in forms(impl, x, out).items()}
    batches |= {("tilepy", form): batch for form, batch in bare_launches(folder, x, out).items()}
    show("warm launch, us", race(batches, out.cpu), impls)
    if not args.warm_only:
        compileall.compile_dir(importlib.import_module("tilepy").__path__[0], quiet=2)  # as installing does
        found = {impl: first_kernel(folder, impl, device, prepare) for impl in impls}
        show("first kernel, ms", {(impl, form): ms for impl in impls for form, ms in found[impl].items()}, impls)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
