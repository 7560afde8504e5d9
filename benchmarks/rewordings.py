"""Shows whether speed survives rewording and other sizes: each case beside the plain version and beside Triton.

    python benchmarks/rewordings.py [--only REGEX]
    TILEPY_SIMULATE=sm_90 python benchmarks/rewordings.py --impl tilepy --device cpu --tiny    # results only

Every config is checked before it is timed, and a case's rate is that of its best one. The last column says how
tilepy loads the operands of the case's first config.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import itertools
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))
yardstick, plain = importlib.import_module("run"), importlib.import_module("cases")
Bench, Case, cdiv = plain.Bench, plain.Case, plain.cdiv

MATMUL = plain.tiles((128, 256, 64, 8, 4), (128, 128, 64, 4, 3))
NARROW = plain.tiles((256, 128, 64, 8, 3), (128, 128, 64, 8, 3))
SKINNY = plain.tiles((16, 64, 128, 4, 4))
ATTENTION = plain.tiles((128, 128, 8, 3), (128, 64, 8, 3), names="BM BN num_warps num_stages")
D = 128
LOG2_SCALE = math.log2(math.e) / math.sqrt(D)


@cache
def kernels_for(impl: str) -> Any:
    """The reworded kernels and the yardstick's, compiled by this implementation."""
    spec = importlib.util.spec_from_file_location(f"reworded_{impl}", Path(__file__).with_name("reworded_kernels.py"))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module).update({name: value for name, value in vars(yardstick.kernels_for(impl)).items() if name[0] != "_"})
    spec.loader.exec_module(module)
    module.triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    return module


def product(b: Bench, launch: Any, out: torch.Tensor, want: Any, depth: int, configs: Any = MATMUL) -> Case:
    return Case(
        launch, configs, [out], plain.against(out, want), None, plain.tolerance(b.half), 2 * out.numel() * depth
    )


def matmul(b: Bench, kernel: str, shape: tuple[int, int, int] = (4096,) * 3, configs: Any = MATMUL) -> Case:
    M, N, K = b.pick(shape, shape, tuple(256 + n % 16 for n in shape))
    x, y, out = b.randn(M, K), b.randn(K, N), b.empty(M, N)
    strides = *x.stride(), *y.stride(), *(out.stride() if kernel != "matmul" else ())

    def launch(kernels: Any, c: dict[str, int]) -> object:
        return getattr(kernels, kernel)[(cdiv(M, c["BM"]) * cdiv(N, c["BN"]),)](x, y, out, M, N, K, *strides, **c)

    return product(b, launch, out, lambda: x.double() @ y.double(), K, configs)


def matmul_fused(b: Bench) -> Case:
    M, N, K = b.pick((4096,) * 3, (4096,) * 3, (150, 272, 208))
    x, w, bias, out = b.randn(M, K), b.randn(N, K) / 16, b.randn(N), b.empty(M, N)

    def launch(kernels: Any, c: dict[str, int]) -> object:
        return kernels.matmul_fused[(cdiv(M, c["BM"]), cdiv(N, c["BN"]))](x, w, bias, out, M, N, K, **c)

    return product(b, launch, out, lambda: torch.nn.functional.silu(x.double() @ w.double().T + bias), K)


def bounds(b: Bench, lengths: list[int]) -> tuple[torch.Tensor, list[slice]]:
    starts = [0, *itertools.accumulate(lengths)]
    return torch.tensor(starts, dtype=torch.int32, device=b.device), [slice(*s) for s in itertools.pairwise(starts)]


def matmul_groups(b: Bench) -> Case:
    lengths, N, K = b.pick(*[([1021, 765, 1279, 1023], 4096, 4096)] * 2, ([131, 0, 20], 272, 208))
    starts, groups = bounds(b, lengths)
    x, w, out = b.randn(sum(lengths), K), b.randn(len(lengths), K, N), b.empty(sum(lengths), N)

    def launch(kernels: Any, c: dict[str, int]) -> object:
        grid = cdiv(max(lengths), c["BM"]), cdiv(N, c["BN"]), len(lengths)
        return kernels.matmul_groups[grid](x, w, out, starts, N, K, **c)

    return product(b, launch, out, lambda: torch.cat([x[g].double() @ w[i].double() for i, g in enumerate(groups)]), K)


def matmul_int8_weights(b: Bench, shape: tuple[int, int, int], configs: Any) -> Case:
    M, N, K = b.pick(shape, shape, (min(shape[0], 150), 256, 256))
    x, scales, out = b.randn(M, K), b.randn(N) / 64, b.empty(M, N)
    w = torch.randint(-128, 128, (K, N), dtype=torch.int8, device=b.device)

    def launch(kernels: Any, c: dict[str, int]) -> object:
        return kernels.matmul_int8_weights[(cdiv(M, c["BM"]) * N // c["BN"],)](x, w, scales, out, M, N, K, **c)

    return product(b, launch, out, lambda: x.double() @ w.double() * scales, K, configs)


def attention(b: Bench, kernel: str, causal: bool, length: int = 4096) -> Case:
    heads, length = b.pick((32 * 4096 // length, length), (4, length), (2, 256))
    q, k, v, out = (b.randn(heads, length, D) for _ in range(4))
    arguments = {
        "attention": (b.empty(heads, length, dtype=torch.float32), length, LOG2_SCALE, D, causal),
        "attention_blocks": (length, LOG2_SCALE, heads // 2, heads // 2 * length * D, length * D, D, D),
        "attention_descriptors": (length, LOG2_SCALE, D),
    }[kernel]

    def launch(kernels: Any, c: dict[str, int]) -> object:
        return getattr(kernels, kernel)[(length // c["BM"], heads)](q, k, v, out, *arguments, **c)

    def errors() -> list[float]:
        return [plain.error(out[h], plain.sdpa(*(t[[h]].double() for t in (q, k, v)), causal)[0]) for h in (0, -1)]

    flops = (2 if causal else 4) * heads * length * length * D
    return Case(launch, ATTENTION, [out], errors, None, plain.tolerance(b.half), flops)


def attention_varlen(b: Bench) -> Case:
    lengths, heads = b.pick(*[([4090, 3835, 4349, 4095], 8)] * 2, ([150, 37], 2))
    starts, sequences = bounds(b, lengths)
    q, k, v, out = (b.randn(sum(lengths), heads, D) for _ in range(4))

    def launch(kernels: Any, c: dict[str, int]) -> object:
        grid = cdiv(max(lengths), c["BM"]), heads, len(lengths)
        return kernels.attention_varlen[grid](q, k, v, out, starts, 1 / math.sqrt(D), heads, D, **c)

    def errors() -> list[float]:
        exact = (plain.sdpa(*(t[s, -1].double()[None] for t in (q, k, v)), False)[0] for s in sequences)
        return [plain.error(out[s, -1], want) for s, want in zip(sequences, exact, strict=True)]

    flops = 4 * heads * D * sum(n * n for n in lengths)
    return Case(launch, ATTENTION, [out], errors, None, plain.tolerance(b.half), flops)


def softmax(b: Bench, width: int) -> Case:
    return plain.softmax(b, (((1 << 26) // width, width), (64, width), (3, width)), (4, 8))


# The first case of each family is the plain one.
FAMILIES: list[dict[str, Callable[[Bench], Case]]] = [
    {
        "matmul": partial(matmul, kernel="matmul"),
        "matmul_wrapped": partial(matmul, kernel="matmul_wrapped"),
        "matmul_blocks": partial(matmul, kernel="matmul_blocks"),
        "matmul_fused": matmul_fused,
        "matmul_groups": matmul_groups,
        "matmul_int8_weights": partial(matmul_int8_weights, shape=(4096,) * 3, configs=NARROW),
        "matmul_int8_skinny": partial(matmul_int8_weights, shape=(16, 28672, 4096), configs=SKINNY),
        "matmul_wrapped_4000": partial(matmul, kernel="matmul_wrapped", shape=(4000,) * 3),
        **{f"matmul_{n}": partial(matmul, kernel="matmul", shape=(n,) * 3) for n in (2048, 4000, 4088, 4092, 4094)},
        "matmul_odd_k": partial(matmul, kernel="matmul", shape=(4096, 4096, 4095), configs=MATMUL[:1] + NARROW[1:]),
        "matmul_odd_n": partial(matmul, kernel="matmul", shape=(4096, 4095, 4096), configs=NARROW),
    },
    {
        "attention": partial(attention, kernel="attention", causal=False),
        "attention_descriptors": partial(attention, kernel="attention_descriptors", causal=False),
        "attention_varlen": attention_varlen,
        **{f"attention_{n}": partial(attention, kernel="attention", causal=False, length=n) for n in (1024, 2048)},
    },
    {
        "causal": partial(attention, kernel="attention", causal=True),
        "causal_blocks": partial(attention, kernel="attention_blocks", causal=True),
    },
    {f"softmax_{width}": partial(softmax, width=width) for width in (4096, 4092, 4094, 4095, 1001)},
]
CASES = {name: case for family in FAMILIES for name, case in family.items()}


def loads_of(compiled: Any) -> str:
    ways = {
        "load: TMA": "TMA",
        "load: cp.async": "cp.async",
        "dot: the producer's": "producer",
        "load: real": "realigned",
    }
    remarks = getattr(compiled, "remarks", [])
    return " ".join(way for remark in remarks for start, way in ways.items() if remark.text.startswith(start))


def check(bench: Bench, name: str, impl: str) -> dict[str, Any]:
    case, kernels = CASES[name](bench), kernels_for(impl)
    usable, loads = [], []
    for config in case.configs[: 1 if bench.size == 2 else None]:
        case.outputs[0].fill_(math.nan)
        try:
            loads.append(loads_of(case.launch(kernels, config)))
        except kernels.triton.OutOfResources:
            continue
        for error in case.errors():
            if not error <= case.tolerance:
                raise AssertionError(f"error {error:.2e} with {config}")
        usable.append(config)
    return {"usable": usable, "loads": loads[0]}


def rates_of(bench: Bench, names: list[str], checked: dict[tuple[str, str], Any]) -> dict[tuple[str, str], float]:
    rates: dict[tuple[str, str], float] = {}
    for name in names:
        case = CASES[name](bench)
        contenders = {
            (impl, index): partial(case.launch, kernels_for(impl), config)
            for (of, impl), result in checked.items()
            if of == name and isinstance(result, dict)
            for index, config in enumerate(result["usable"])
        }
        for (impl, _), seconds in yardstick.race(bench.device, contenders).items():
            rate = (case.flops / 1e12 or case.traffic / 1e9) / seconds
            rates[name, impl] = max(rates.get((name, impl), 0), rate)
    return rates


def report(names: list[str], checked: dict[tuple[str, str], Any], rates: dict[tuple[str, str], float]) -> None:
    print(f"{'TFLOP/s or GB/s':24}{'tilepy':>9}{'triton':>9}{'/ triton':>9}{'/ plain':>9}  loads")
    for family in FAMILIES:
        first = rates.get((next(iter(family)), "tilepy"), math.nan)
        for name in (name for name in family if name in names):
            ours, theirs = (rates.get((name, impl), math.nan) for impl in ("tilepy", "triton"))
            result = checked.get((name, "tilepy"))
            loads = result["loads"] if isinstance(result, dict) else ""
            print(f"{name:24}{ours:9.1f}{theirs:9.1f}{ours / theirs:9.2f}{ours / first:9.2f}  {loads}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--impl", nargs="+", default=["tilepy", "triton"])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", default="", help="regular expression on case names")
    parser.add_argument("--tiny", action="store_true", help="small sizes, one config, nothing timed")
    args = parser.parse_args()
    bench = Bench(args.device, 2 if args.tiny else int(args.device == "cpu"))
    names = [name for name in CASES if re.search(args.only, name)]
    jobs = list(itertools.product(names, args.impl))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRITON_CACHE_DIR=f"{folder}/triton", TILEPY_CACHE_DIR=f"{folder}/tilepy")
        with ThreadPoolExecutor(min(14, os.cpu_count() or 1)) as pool:
            results = pool.map(lambda job: yardstick.isolated(partial(check, bench, *job), 60), jobs)
            checked = dict(zip(jobs, results, strict=True))
        rates = {} if args.tiny else yardstick.isolated(partial(rates_of, bench, names, checked), 120)
    failures = [f"{name} on {impl}: {result}" for (name, impl), result in checked.items() if isinstance(result, str)]
    report(names, checked, rates if isinstance(rates, dict) else {})
    print(*failures, *([rates] if isinstance(rates, str) else []), sep="\n")
    print(f"{len(jobs) - len(failures)} of {len(jobs)} right")
    return int(bool(failures) or isinstance(rates, str))


if __name__ == "__main__":
    sys.exit(main())
