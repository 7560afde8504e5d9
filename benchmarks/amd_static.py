"""The code for the yardstick's products on AMD GPUs, beside Triton's. Nothing runs, so it needs no GPU.

    python benchmarks/amd_static.py [--only REGEX] [--targets gfx942 gfx1100] [--impl tilepy] [--save FOLDER]

Each figure is tilepy's / Triton's. "waves" is how many a SIMD holds, of the whole blocks that registers and shared
memory leave room for. "loop" counts the instructions in the first loop that has products, and "loads" and
"barriers" those among them that read global memory or wait for the block. "ms" is the least processor time of several
compilations to a code object, each from an empty cache, in a warm process.
"""

import argparse
import importlib
import importlib.util
import os
import re
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from compile_time import children_time, fresh_kernels

STAGES = 2  # Triton's default for AMD GPUs


def matmul(m: int, n: int, k: int, tile: tuple[int, int, int], warps: int, b_by_rows: bool = True) -> tuple:
    return "matmul", (*["fp16"] * 3, m, n, k, k, 1, *((n, 1) if b_by_rows else (1, k)), *tile), warps


def attention(head: int, causal: bool, rows: int, warps: int) -> tuple:
    return "attention", (*["fp16"] * 4, "fp32", 8192, 0.1, head, causal, rows, 64), warps


# name: (kernel, arguments, num_warps). A string stands for an array of that type.
CASES = {
    "matmul_128x128": matmul(4096, 4096, 4096, (128, 128, 64), 4),
    "matmul_128x256": matmul(4096, 4096, 4096, (128, 256, 64), 8),
    "matmul_b_transposed": matmul(4096, 4096, 4096, (128, 128, 64), 4, b_by_rows=False),
    "matmul_ragged": matmul(4001, 4104, 4008, (128, 128, 64), 8),
    "matmul_ragged_16": matmul(4001, 4112, 4016, (128, 128, 64), 8),
    "matmul_skinny": matmul(16, 8192, 8192, (16, 64, 128), 4),
    "attention_64": attention(64, False, 128, 4),
    "attention_128": attention(128, False, 128, 8),
    "attention_causal": attention(128, True, 64, 4),
    "attention_dkdv": ("attention_dkdv", (*["fp16"] * 4, "fp32", "fp32", "fp16", "fp16", 4096, 0.1, 128, 32, 128), 8),
}


class Figures(NamedTuple):
    registers: int
    spills: int
    waves: float
    lds: int
    loop: int
    loads: int
    barriers: int
    ms: float


def compile_once(impl: str, case: str, target: str) -> tuple[float, Any]:
    name, args, warps = CASES[case]
    kernels, package = fresh_kernels(impl), importlib.import_module(impl)
    mock = importlib.import_module(impl + ".runtime.jit").MockTensor
    args = [mock(kernels.tl.dtype(a)) if isinstance(a, str) else a for a in args]
    kernel = getattr(kernels, name)
    if impl == "triton":
        gpu = package.backends.compiler.GPUTarget("hip", target, wave_size(target))
        driver = SimpleNamespace(get_current_target=lambda: gpu, get_current_device=int, get_current_stream=int)
        package.runtime.driver.set_active(driver)
    else:
        importlib.import_module("tilepy._cache")._in_memory.clear()
    with tempfile.TemporaryDirectory() as cache:
        os.environ[f"{impl.upper()}_CACHE_DIR"] = cache
        start = time.process_time() + children_time()
        if impl == "triton":
            compiled = kernel.warmup(*args, grid=(1,), num_warps=warps, num_stages=STAGES)
        else:
            compiled = kernel.compile(*args, target=target, num_warps=warps, num_stages=STAGES)
        assert compiled.asm["hsaco"]
        return 1e3 * (time.process_time() + children_time() - start), compiled


def wave_size(target: str) -> int:
    return 64 if target.startswith("gfx9") else 32


def loop_instructions(listing: str) -> list[str]:
    """The instructions that lie on a cycle with the first product that is on one."""
    code: list[list[str]] = []
    labels = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.LBB\w+):", line):
            labels[label[1]] = len(code)
        elif re.match(r"\t[a-z]+_", line):
            code.append(line.split())
    edges = [(at, labels[words[1]]) for at, words in enumerate(code) if re.match("s_c?branch", words[0])]
    edges += [(at, at + 1) for at, words in enumerate(code) if words[0] not in ("s_branch", "s_endpgm")]
    forward, backward = defaultdict(list), defaultdict(list)
    for source, destination in edges:
        forward[source].append(destination)
        backward[destination].append(source)

    def reached(start: int, graph: dict[int, list[int]]) -> set[int]:
        seen, waiting = set(), list(graph[start])
        while waiting:
            if (at := waiting.pop()) not in seen:
                seen.add(at)
                waiting += graph[at]
        return seen

    products = (at for at, words in enumerate(code) if re.match("v_mfma|v_wmma", words[0]))
    cycle = next(filter(None, (reached(at, forward) & reached(at, backward) for at in products)))
    return [code[at][0] for at in cycle]


def measure(impl: str, case: str, target: str, repeats: int) -> tuple[Figures, str]:
    ms, compiled = min((compile_once(impl, case, target) for _ in range(repeats)), key=lambda result: result[0])
    listing, lds = compiled.asm["amdgcn"], compiled.metadata.shared

    def number(pattern: str) -> int:
        return int(re.findall(pattern + r":\s+(\d+)", listing)[0])

    waves_a_block = number(r"\.max_flat_workgroup_size") // wave_size(target)
    registers = number(r"\.vgpr_count")
    file, granule, most, lds_for_4_simds = (
        (512, 8, 8, 64 << 10) if wave_size(target) == 64 else (1536, 24, 16, 128 << 10)
    )
    lds_for_4_simds = 160 << 10 if target == "gfx950" else lds_for_4_simds
    by_registers = 4 * min(most, file // granule // -(-registers // granule)) // waves_a_block
    waves = min(by_registers, lds_for_4_simds // max(lds, 1)) * waves_a_block / 4
    spills = number(r"\.private_segment_fixed_size") // 4
    loop = loop_instructions(listing)
    loads = sum(name.startswith(("buffer_load", "global_load")) for name in loop)
    barriers = sum(name in ("s_barrier", "s_barrier_wait") for name in loop)
    return Figures(registers, spills, waves, lds, len(loop), loads, barriers, ms), listing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression that selects cases")
    parser.add_argument("--targets", nargs="+", default=["gfx942", "gfx1100"])
    parser.add_argument("--impl", nargs="+", default=[i for i in ("tilepy", "triton") if importlib.util.find_spec(i)])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--save", type=Path, help="a folder for each case's listing")
    options = parser.parse_args()
    for target in options.targets:
        print(f"{target:20}" + "".join(f"{column:>15}" for column in Figures._fields))
        for impl in options.impl:
            compile_once(impl, "matmul_skinny", target)
        ratios = []
        for case in filter(re.compile(options.only).search, CASES):
            results = {impl: measure(impl, case, target, options.repeats) for impl in options.impl}
            figures = [result[0] for result in results.values()]
            cells = (" / ".join(f"{round(x, 1):g}" for x in column) for column in zip(*figures, strict=True))
            print(f"{case:20}" + "".join(f"{cell:>15}" for cell in cells), flush=True)
            ratios.append(figures[-1].ms / figures[0].ms)
            for impl, (_, listing) in results.items() if options.save else ():
                options.save.mkdir(parents=True, exist_ok=True)
                (options.save / f"{case}.{target}.{impl}.s").write_text(listing)
        if len(options.impl) > 1:
            print(f"compiles {statistics.geometric_mean(ratios):.1f}x as fast (geomean); least {min(ratios):.1f}x\n")


if __name__ == "__main__":
    main()
