"""Attention with head sizes that are not powers of two: Triton padded by hand, tilepy on that source, and tilepy with
tiles of the true size. Each figure is the best of the same configs, in TFLOP/s of the unpadded work.

    python benchmarks/head_sizes.py [HEAD_SIZE...]
"""

from __future__ import annotations

import importlib
import math
import sys
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl

import tilepy

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))
yardstick = importlib.import_module("run")

HEADS, LENGTH = 32, 8192
CONFIGS = [(128, 64, 8, 3), (128, 128, 8, 3), (128, 64, 4, 3), (64, 64, 4, 3), (128, 64, 8, 2)]


@triton.jit
def attention(q, k, v, out, length, scale, D: tl.constexpr, WIDTH: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * length * D
    d = tl.arange(0, WIDTH)
    at = head + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + d[None, :]
    queries = tl.load(q + at, d[None, :] < D, 0.0)
    acc = tl.zeros((BM, WIDTH), tl.float32)
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    for start in range(0, length, BN):
        keys = start + tl.arange(0, BN)
        s = tl.dot(queries, tl.load(k + head + keys[None, :] * D + d[:, None], d[:, None] < D, 0.0))
        new_top = tl.maximum(top, tl.max(s, 1) * scale)
        p = tl.exp2(s * scale - new_top[:, None])
        fade = tl.exp2(top - new_top)
        total = total * fade + tl.sum(p, 1)
        values = tl.load(v + head + keys[:, None] * D + d[None, :], d[None, :] < D, 0.0)
        acc = tl.dot(p.to(queries.dtype), values, acc * fade[:, None])
        top = new_top
    tl.store(out + at, acc / total[:, None], d[None, :] < D)


def measure(size: int) -> None:
    q, k, v, out = torch.randn(4, HEADS, LENGTH, size, device="cuda", dtype=torch.bfloat16)
    library = partial(torch.nn.functional.scaled_dot_product_attention, q[None], k[None], v[None])
    want, padded, ours = library()[0].float(), tilepy.next_power_of_2(size), tilepy.jit(attention.fn)
    forms = {"Triton, padded": (attention, padded), "tilepy, padded": (ours, padded), "tilepy, true size": (ours, size)}
    contenders = {("PyTorch", ()): library}
    for name, (kernel, width) in forms.items():
        for config in CONFIGS:
            rows, keys, warps, stages = config
            arguments = q, k, v, out, LENGTH, math.log2(math.e) / math.sqrt(size), size, width, rows, keys
            launch = partial(kernel[LENGTH // rows, HEADS], *arguments, num_warps=warps, num_stages=stages)
            out.fill_(math.nan)
            try:
                launch()
            except (triton.OutOfResources, tilepy.OutOfResources):
                continue
            assert (out - want).norm() < 1e-2 * want.norm(), (name, config)
            contenders[name, config] = launch
    best: dict[str, tuple[float, object]] = {}
    for (name, config), seconds in sorted(yardstick.race("cuda", contenders).items(), key=lambda item: item[1]):
        best.setdefault(name, (seconds, config))
    for name, (seconds, config) in best.items():
        rate, ratio = 4 * HEADS * LENGTH**2 * size / seconds / 1e12, best["Triton, padded"][0] / seconds
        print(f"{size:4} {name:18} {rate:5.0f} TFLOP/s {ratio:5.2f}x {config}", flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for text in sys.argv[1:] or ["96", "80", "192"]:
        measure(int(text))
