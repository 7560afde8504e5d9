"""Compile time of the yardstick's kernels at their GPU sizes, against Triton if it is installed. Needs no GPU.

    python benchmarks/compile_time.py [--only REGEX] [--impl tilepy] [--repeats 3] [--save FOLDER]

Each figure is the best wall time of several compilations to a cubin, each from an empty cache, in a warm process.
tilepy's stages are in processor time; ptxas starts while LLVM runs, so their sum can exceed the total.
"""

import argparse
import importlib
import importlib.util
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

STAGES = ("tiles", "llvm", "ptxas")  # the front end and the passes; lowering and LLVM; the assembler
TRITON_STAGES = {"ttir": "tiles", "ttgir": "tiles", "llir": "llvm", "ptx": "llvm", "cubin": "ptxas"}
Times = dict[str, float]  # milliseconds by stage, and "total"


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def clock() -> float:
    return time.process_time() + children_time() if "--cpu" in sys.argv else time.perf_counter()


def matmul(kind: str, out: str, m: int, n: int, k: int, tile: tuple[int, int, int], warps: int, stages: int) -> tuple:
    b_strides = (n, 1) if kind == "bf16" else (1, k)
    return "matmul", (kind, kind, out, m, n, k, k, 1, *b_strides, *tile), warps, stages


def attention(d: int, causal: bool) -> tuple:
    return (
        "attention",
        (
            *["bf16"] * 4,
            "fp32",
            8192,
            0.1,
            d,
            causal,
            128,
            128,
        ),
        8,
        3,
    )


# name: (kernel, arguments, num_warps, num_stages). A string stands for an array of that type.
CASES = {
    "add": ("add", ("fp32", "fp32", "fp32", 1 << 26, 2048), 4, 3),
    "swiglu": ("swiglu", ("bf16", "bf16", "bf16", 8192 * 14336, 2048), 4, 3),
    "dropout": ("dropout", ("bf16", "bf16", 1 << 26, 0.25, 7, 2048), 4, 3),
    "softmax": ("softmax", ("bf16", "bf16", 4096, 4096), 4, 3),
    "softmax_odd": ("softmax", ("bf16", "bf16", 2501, 4096), 8, 3),
    "softmax_wide": ("softmax", ("bf16", "bf16", 131072, 131072), 32, 3),
    "rmsnorm": ("rmsnorm", ("bf16", "bf16", "bf16", 8192, 1e-6, 8192), 8, 3),
    "layernorm_bwd": ("layernorm_bwd", (*["bf16"] * 4, "fp32", 32768, 4096, 1e-5, 4096), 8, 3),
    "cross_entropy": ("cross_entropy", ("bf16", "i64", "fp32", 128256, 4096), 4, 3),
    "cross_entropy_odd": ("cross_entropy", ("bf16", "i64", "fp32", 50257, 4096), 4, 3),
    "transpose": ("transpose", ("bf16", "bf16", 16384, 8192, 64, 64), 4, 3),
    "cumsum": ("cumsum", ("fp32", "fp32", 4096, 4096), 4, 3),
    "sort_rows": ("sort_rows", ("fp32", "fp32", 256, 4), 4, 3),
    "index_add": ("index_add", ("fp32", "i64", "fp32", 256, 16), 4, 3),
    "matmul_4096": matmul("bf16", "bf16", 4096, 4096, 4096, (128, 256, 64), 8, 3),
    "matmul_ragged": matmul("bf16", "bf16", 4001, 4104, 4008, (128, 256, 64), 8, 3),
    "matmul_skinny": matmul("bf16", "bf16", 16, 8192, 8192, (16, 64, 256), 4, 4),
    "matmul_tf32": matmul("fp32", "fp32", 4096, 4096, 4096, (128, 256, 32), 8, 3),
    "matmul_fp8": matmul("fp8e4nv", "bf16", 8192, 8192, 8192, (128, 256, 128), 8, 3),
    "matmul_int4": ("matmul_int4", ("bf16", "i32", "bf16", "bf16", 16, 28672, 8192, 16, 64, 128), 4, 3),
    "conv3x3": ("conv3x3", (*["bf16"] * 3, 100352, 28, 28, 256, 256, 128, 256, 64), 8, 3),
    "shift_conv": ("shift_conv", ("bf16", "bf16", "i32", "bf16", 100352, 28, 28, 512, 512, 256, 128, 32), 8, 3),
    "attention_64": attention(64, False),
    "attention_128": attention(128, False),
    "attention_causal": attention(128, True),
    "attention_dkdv": (
        "attention_dkdv",
        (*["bf16"] * 4, "fp32", "fp32", "bf16", "bf16", 4096, 0.1, 128, 64, 128),
        8,
        3,
    ),
}


def fresh_kernels(impl: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"kernels_{impl}", Path(__file__).parent / "yardstick/kernels.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module).update(triton=importlib.import_module(impl), tl=importlib.import_module(impl + ".language"))
    spec.loader.exec_module(module)
    return module


def compile_with_tilepy(kernel: Any, args: list[Any], options: dict[str, int], times: Times) -> Any:
    core = importlib.import_module("tilepy._core")
    importlib.import_module("tilepy._cache")._in_memory.clear()

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            children, own = children_time(), time.process_time()
            result = function(*args, **keywords)
            times[stage] = 1e3 * (time.process_time() - own)
            times["ptxas"] = 1e3 * (children_time() - children)
            return result

        return call

    with patch.multiple(core, optimize=timed("tiles", core.optimize), emit=timed("llvm", core.emit)):
        return kernel.compile(*args, target="sm_90", **options)


def compile_with_triton(kernel: Any, args: list[Any], options: dict[str, int], times: Times) -> Any:
    triton = importlib.import_module("triton")
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)

    def listen(**report: Any) -> None:
        times["tiles"] = report["times"].ir_initialization / 1e3
        for stage, microseconds in report["times"].lowering_stages:
            times[TRITON_STAGES[stage]] = times.get(TRITON_STAGES[stage], 0) + microseconds / 1e3

    triton.knobs.compilation.listener = listen
    return kernel.warmup(*args, grid=(1,), **options)


COMPILERS: dict[str, Callable[..., Any]] = {"tilepy": compile_with_tilepy, "triton": compile_with_triton}


def measure(impl: str, case: str) -> tuple[Times, Any]:
    name, args, warps, stages = CASES[case]
    kernels, times = fresh_kernels(impl), {}
    mock = importlib.import_module(impl + ".runtime.jit").MockTensor
    names = {"i32": "int32", "i64": "int64"}
    args = [mock(kernels.tl.dtype(names.get(a, a))) if isinstance(a, str) else a for a in args]
    with tempfile.TemporaryDirectory() as cache:
        os.environ[f"{impl.upper()}_CACHE_DIR"] = cache
        start = clock()
        compiled = COMPILERS[impl](getattr(kernels, name), args, {"num_warps": warps, "num_stages": stages}, times)
        times["total"] = 1e3 * (clock() - start)
    return times, compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression that selects cases")
    parser.add_argument(
        "--impl", nargs="+", choices=COMPILERS, default=[i for i in COMPILERS if importlib.util.find_spec(i)]
    )
    parser.add_argument("--cpu", action="store_true", help="totals are processor time, for a busy machine")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--save", type=Path, help="a folder for each case's LLVM IR, PTX and cubin")
    options = parser.parse_args()

    columns, ratios = (*STAGES, "total"), []
    print(f"{'':18}" + "".join(f"{impl + ', ms':>35}" for impl in options.impl))
    print(f"{'':18}" + ("   " + "".join(f"{column:>8}" for column in columns)) * len(options.impl))
    for impl in options.impl:
        measure(impl, "add")
    for case in filter(re.compile(options.only).search, CASES):
        line, totals = f"{case:18}", {}
        for impl in options.impl:
            runs = [measure(impl, case) for _ in range(options.repeats)]
            times, compiled = min(runs, key=lambda run: run[0]["total"])
            line += "   " + "".join(f"{times.get(column, 0):8.1f}" for column in columns)
            totals[impl] = times["total"]
            for form in ("llir", "ptx", "cubin") if options.save else ():
                options.save.mkdir(parents=True, exist_ok=True)
                code = compiled.asm[form]
                (options.save / f"{case}.{impl}.{form}").write_bytes(code.encode() if isinstance(code, str) else code)
        if len(totals) == len(COMPILERS):
            ratios.append(totals["triton"] / totals["tilepy"])
            line += f"{ratios[-1]:8.2f}x"
        print(line, flush=True)
    if ratios:
        print(f"tilepy compiles {statistics.geometric_mean(ratios):.2f}x as fast as Triton (geometric mean)")


if __name__ == "__main__":
    main()
