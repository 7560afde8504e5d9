"""Runs the yardstick's method on serving_kernels.py: quantized, grouped and small products, and kinds of attention.

python benchmarks/serving.py [--only REGEX]
TILEPY_SIMULATE=sm_90 python benchmarks/serving.py --impl tilepy --device cpu --tiny    # results only
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))
yardstick, plain = importlib.import_module("run"), importlib.import_module("cases")
Case, cdiv, tiles = plain.Case, plain.cdiv, plain.tiles
two_sided = partial(tiles, names="BM BN num_warps num_stages")


@cache
def beside(kernels: Any) -> Any:
    """The serving kernels, for the implementation that has these yardstick kernels."""
    spec = importlib.util.spec_from_file_location("serving_kernels", Path(__file__).with_name("serving_kernels.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module).update(triton=kernels.triton, tl=kernels.tl, tile_of=kernels.tile_of)
    spec.loader.exec_module(module)
    return module


def case(name: str, grid: Callable[[Any], Any], args: tuple[Any, ...], configs: Any, checks: Any, **rest: Any) -> Any:
    """`checks` pairs each output with the function that gives its reference."""

    def launch(kernels: Any, config: Any) -> Any:
        return getattr(beside(kernels), name)[grid(config)](*args, **config)

    def errors() -> list[float]:
        return [plain.error(out, reference()) for out, reference in checks]

    return Case(launch, configs, [out for out, _ in checks], errors, None, 1e-2, **rest)


def flat_grid(m: int, n: int) -> Callable[[Any], Any]:
    return lambda c: (cdiv(m, c["BM"]) * cdiv(n, c["BN"]),)


def block_scaled(b: Any) -> Any:
    m, n, k = b.pick((4096, 4096, 7168), None, (128, 256, 384))
    x, y, out = b.randn(m, k, dtype=torch.float8_e4m3fn), b.randn(n, k, dtype=torch.float8_e4m3fn), b.empty(m, n)
    rows, blocks = b.randn(m, k // 128, dtype=torch.float32), b.randn(n // 128, k // 128, dtype=torch.float32)

    def reference() -> torch.Tensor:
        scaled = y.double() * blocks.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return x.double() * rows.repeat_interleave(128, 1) @ scaled.T

    configs = two_sided((64, 128, 4, 3), (128, 128, 8, 4), (64, 256, 8, 3))
    args = x, y, rows, blocks, out, m, n, k
    return case("block_scaled", flat_grid(m, n), args, configs, [(out, reference)], flops=2 * m * n * k)


def quantized(b: Any, m: int, both: bool, configs: Any) -> Any:
    m, n, k = b.pick((m, 8192, 4096), None, (min(m, 130), 256, 256))
    x = (b.randn(m, k) * 20).to(torch.int8) if both else b.randn(m, k)
    y, scales, out = (b.randn(n, k) * 20).to(torch.int8), b.randn(n, dtype=torch.float32) / 400, b.empty(m, n)
    checks = [(out, lambda: x.double() @ y.double().T * scales)]
    return case("quantized", flat_grid(m, n), (x, y, scales, out, m, n, k), configs, checks, flops=2 * m * n * k)


def split_k(b: Any, shape: tuple[int, int, int], parts: int, precision: str | None, configs: Any) -> Any:
    m, n, k = b.pick(shape, None, (128, 128, 256))
    dtype = torch.float32 if precision else b.half
    x, y, out = b.randn(m, k, dtype=dtype), b.randn(k, n, dtype=dtype), b.empty(m, n, dtype=torch.float32)
    configs = [dict(config, PRECISION=precision) for config in configs]
    checks, work = [(out, lambda: x.double() @ y.double())], {"flops": 2 * m * n * k, "poison": 0}
    return case("split_k", lambda c: (m // c["BM"], n // c["BN"], parts), (x, y, out, n, k), configs, checks, **work)


def batched(b: Any, shape: tuple[int, int, int, int]) -> Any:
    count, m, n, k = b.pick(shape, None, (2, 80, 144, 96))
    x, y, out = b.randn(count, m, k), b.randn(count, k, n), b.empty(count, m, n)
    configs = tiles((64, 64, 32, 4, 3), (64, 128, 64, 4, 4), (128, 128, 32, 4, 4), (64, 32, 32, 2, 5))
    checks, args = [(out, lambda: x.double() @ y.double())], (x, y, out, m, n, k)

    def grid(c: Any) -> Any:
        return cdiv(m, c["BM"]), cdiv(n, c["BN"]), count

    return case("batched", grid, args, configs, checks, flops=2 * count * m * n * k)


def gated(b: Any) -> Any:
    m, n, k = b.pick((2048, 8192, 4096), None, (128, 128, 192))
    x, gate, up, out = b.randn(m, k) / 16, b.randn(n, k), b.randn(n, k), b.empty(m, n)
    checks = [(out, lambda: torch.nn.functional.silu(x.double() @ gate.double().T) * (x.double() @ up.double().T))]
    configs, args = tiles((128, 128, 64, 8, 3), (128, 64, 64, 4, 3)), (x, gate, up, out, n, k)
    return case("gated", lambda c: (m // c["BM"], n // c["BN"]), args, configs, checks, flops=4 * m * n * k)


def experts(b: Any, m: int, configs: Any) -> Any:
    m, n, k, count = b.pick((m, 4096, 2048, 8), None, (256, 256, 128, 2))
    x, w, out, rows = b.randn(m, k), b.randn(count, n, k), b.empty(m, n), configs[0]["BM"]
    tokens = torch.randperm(m, device=b.device).int()
    owners = (torch.arange(m // rows, device=b.device) * rows // (m // count)).int()

    def reference() -> torch.Tensor:
        return (x[tokens].double().view(count, -1, k) @ w.double().mT).view(m, n)[tokens.argsort()]

    args, checks = (x, w, out, tokens, owners, m, n, k), [(out, reference)]
    return case("experts", lambda c: (n // c["BN"], m // rows), args, configs, checks, flops=2 * m * n * k)


def grouped(b: Any) -> Any:
    shapes = b.pick([(512 * i, 2048, 2048) for i in range(1, 7)], None, [(128, 256, 64), (256, 256, 128)])
    parts = [[b.randn(*shape, dtype=torch.float16) for shape in ((m, k), (k, n), (m, n))] for m, n, k in shapes]
    pointers = torch.tensor([[t.data_ptr() for t in part] for part in parts], device=b.device)
    args = pointers, torch.tensor(shapes, device=b.device, dtype=torch.int32), len(shapes)
    checks = [(out, lambda x=x, y=y: x.double() @ y.double()) for x, y, out in parts]
    configs, flops = tiles((128, 256, 64, 8, 3), (128, 128, 64, 4, 4)), sum(2 * m * n * k for m, n, k in shapes)
    return case("grouped", lambda _: (b.processors(),), args, configs, checks, flops=flops)


def weigh(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
    return (q.float() @ k.float().mT * scale).softmax(-1) @ v.float()


def paged(b: Any, sequences: int, rows: int, configs: Any) -> Any:
    sequences, rows, length, d = b.pick((sequences, rows, 2000, 128), None, (2, min(rows, 128), 150, 128))
    pages = cdiv(length, 16)
    q, out = b.randn(sequences, rows, d), b.empty(sequences, rows, d)
    k, v = b.randn(sequences * pages, 16, d), b.randn(sequences * pages, 16, d)
    table = torch.randperm(sequences * pages, device=b.device).int()
    lengths = torch.full((sequences,), length, device=b.device, dtype=torch.int32)
    checks = [(out, lambda: weigh(q, *(t[table].view(sequences, -1, d)[:, :length] for t in (k, v)), 0.09))]
    args, flops = (q, k, v, out, table, lengths, pages, 0.09, d), 4 * sequences * rows * length * d
    return case("paged", lambda c: (rows // c["BM"], sequences), args, configs, checks, flops=flops)


def latent(b: Any) -> Any:
    sequences, heads, length = b.pick((132, 128, 2048), None, (1, 64, 128))
    q, cached, out = b.randn(sequences, heads, 576), b.randn(sequences, length, 576), b.empty(sequences, heads, 512)
    checks, flops = [(out, lambda: weigh(q, cached, cached[..., :512], 0.04))], 2176 * sequences * heads * length
    configs, args = two_sided((64, 64, 8, 2), (16, 32, 4, 2), (32, 32, 8, 3)), (q, cached, out, length, 0.04, 512, 64)
    return case("latent", lambda c: (heads // c["BM"], sequences), args, configs, checks, flops=flops)


def biased(b: Any) -> Any:
    heads, length, d = b.pick((32, 4096, 128), None, (1, 256, 128))
    q, k, v, out = (b.randn(heads, length, d) for _ in range(4))
    bias = b.randn(length, length)

    def reference() -> torch.Tensor:
        window = torch.ones_like(bias, dtype=torch.bool).tril().triu(-1024)
        scores = 30 * torch.tanh(q.float() @ k.float().mT * 0.09 / 30) + bias
        return scores.masked_fill(~window, -torch.inf).softmax(-1) @ v.float()

    configs, flops = two_sided((128, 64, 8, 3), (64, 64, 4, 3), (128, 128, 8, 2)), 3584 * heads * length * d
    args, checks = (q, k, v, bias, out, length, 0.09, d), [(out, reference)]
    return case("biased", lambda c: (length // c["BM"], heads), args, configs, checks, flops=flops)


def backward(b: Any, d: int) -> Any:
    heads, length = b.pick((66, 2048), None, (1, 128))
    q, k, v, dout, dk, dv = (b.randn(heads, length, d) for _ in range(6))
    dq, lse = b.empty(heads, length, d, dtype=torch.float32), b.randn(heads, length, dtype=torch.float32) + 8

    def p() -> torch.Tensor:
        return torch.exp2(q.float() @ k.float().mT * 0.1 - lse[..., None])

    def ds() -> torch.Tensor:
        return p() * (dout.float() @ v.float().mT)

    checks = [(dq, lambda: ds() @ k.float()), (dk, lambda: ds().mT @ q.float()), (dv, lambda: p().mT @ dout.float())]
    configs, work = two_sided((64, 128, 8, 2), (64, 64, 4, 2)), {"flops": 10 * heads * length**2 * d, "poison": 0}
    args = q, k, v, dout, lse, dq, dk, dv, length, 0.1, d
    return case("backward", lambda c: (length // c["BN"], heads), args, configs, checks, **work)


CASES: dict[str, Callable[[Any], Any]] = {
    "block_scaled_fp8": block_scaled,
    "w8a8": partial(quantized, m=4096, both=True, configs=tiles((128, 256, 128, 8, 3), (128, 128, 128, 4, 3))),
    "w8a16": partial(quantized, m=4096, both=False, configs=tiles((128, 128, 64, 4, 4), (256, 128, 64, 8, 3))),
    "w8a16_decode": partial(quantized, m=16, both=False, configs=tiles((16, 64, 128, 4, 4), (16, 32, 256, 2, 3))),
    "split_k": partial(
        split_k,
        shape=(128, 4096, 16384),
        parts=8,
        precision=None,
        configs=tiles((128, 128, 64, 4, 4), (64, 64, 64, 4, 3)),
    ),
    "exact_fp32": partial(
        split_k, shape=(2048,) * 3, parts=1, precision="ieee", configs=tiles((128, 128, 16, 8, 3), (64, 64, 32, 4, 2))
    ),
    "tf32_row_major": partial(
        split_k, shape=(4096,) * 3, parts=1, precision="tf32", configs=tiles((128, 128, 32, 4, 3), (128, 128, 32, 8, 3))
    ),
    "small_1024": partial(batched, shape=(1, 1024, 1024, 1024)),
    "batched_short": partial(batched, shape=(256, 512, 512, 64)),
    "batched_narrow": partial(batched, shape=(32, 1024, 64, 1024)),
    "gated": gated,
    "experts": partial(experts, m=8192, configs=tiles((128, 256, 64, 8, 4), (128, 128, 64, 4, 3))),
    "experts_decode": partial(experts, m=128, configs=tiles((16, 64, 128, 4, 4), (16, 128, 64, 4, 3))),
    "grouped": grouped,
    "paged_decode": partial(paged, sequences=512, rows=16, configs=two_sided((16, 64, 4, 2), (16, 32, 2, 3))),
    "paged_prefill": partial(paged, sequences=16, rows=4096, configs=two_sided((128, 64, 8, 3), (64, 64, 4, 2))),
    "latent": latent,
    "biased_window": biased,
    "backward_64": partial(backward, d=64),
    "backward_128": partial(backward, d=128),
}

if __name__ == "__main__":
    plain.CASES.clear()
    plain.CASES.update(CASES)
    sys.exit(yardstick.main())
