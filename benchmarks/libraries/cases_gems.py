"""PyTorch's own operators as FlagGems writes them in Triton."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from bench import Bench, case, find
from cases_serving import data, ints, starts

F32, F64 = torch.float32, torch.float64


def op(path: str) -> Any:
    """The function of FlagGems named "file:name", or "name" where the two are the same."""
    return find(f"flag_gems.ops.{path}" if ":" in path else f"flag_gems.ops.{path}:{path}")


def matrix(b: Bench, dtype: torch.dtype | None = None) -> torch.Tensor:
    return data(b, *b.pick((8192, 4096), (32, 64)), dtype=dtype)


def images(b: Bench, dtype: torch.dtype | None = None) -> torch.Tensor:
    return data(b, *b.pick((32, 128, 56, 56), (2, 4, 10, 10)), dtype=dtype)


def product(b: Bench, sizes: tuple[int, int, int], dtype: torch.dtype) -> Any:
    m, n, k = b.pick(sizes, (40, 24, 70))
    return op("addmm")(data(b, n, dtype=dtype), data(b, m, k, dtype=dtype), data(b, k, n, dtype=dtype))


case("gems.addmm_fp32")(lambda b: product(b, (2048, 2048, 1024), F32))
case("gems.addmm_odd")(lambda b: product(b, (2001, 3003, 1005), b.half))
case("gems.bmm_small")(lambda b: op("bmm")(*data(b, 2, b.pick(8192, 2), 49, 49)))
case("gems.mv")(lambda b: [op("mv")(x, data(b, x.shape[1])) for x in (matrix(b), matrix(b).t())])


@case("gems.conv2d", 2e-2)
def _(b: Bench) -> Any:
    batch, channels, side = b.pick((16, 64, 28), (1, 16, 6))
    return op("conv2d")(b.input(batch, channels, side, side), b.input(channels, channels, 3, 3, scale=0.1), padding=1)


@case("gems.conv3d_fp32")
def _(b: Bench) -> Any:
    batch, channels, side = b.pick((2, 32, 32), (1, 16, 4))
    return op("conv3d")(b.normal(batch, channels, side, side, side), b.normal(channels, channels, 3, 3, 3), padding=1)


@case("gems.max_pool")
def _(b: Bench) -> Any:
    x = images(b)
    out, where = op("max_pool2d_with_indices")(x, 3, 2, 1)
    return out, where, op("max_pool2d_with_indices:max_pool2d_backward")(out, x, where, 3, 2, 1, 1, False)


@case("gems.avg_pool")
def _(b: Bench) -> Any:
    x = images(b)
    out = op("avg_pool2d")(x, 3, 2, 1)
    return out, op("avg_pool2d:avg_pool2d_backward")(out, x, 3, 2, 1, False, True, None)


@case("gems.resize")
def _(b: Bench) -> Any:
    x, size = b.normal(*b.pick((8, 3, 720, 1280), (1, 2, 12, 20))), b.pick((448, 448), (8, 8))
    for name in ("upsample_bicubic2d_aa", "upsample_nearest2d"):
        vars(importlib.import_module(f"flag_gems.ops.{name}"))["device"] = b.device  # they refuse any other
    return op("upsample_bicubic2d_aa:_upsample_bicubic2d_aa")(x, size), op("upsample_nearest2d")(images(b), (80, 80))


@case("gems.batch_norm")
def _(b: Bench) -> Any:
    x, dy = images(b), images(b)
    weight, bias, mean, variance = data(b, 4, x.shape[1]).abs()
    out, *saved = op("batch_norm")(x, weight, bias, mean, variance, True)
    return out, op("batch_norm:batch_norm_backward")(dy, x, weight, mean, variance, *saved, True, 1e-5, [True] * 3)


@case("gems.group_norm")
def _(b: Bench) -> Any:
    x, dy = data(b, 2, *b.pick((32, 256, 32, 32), (2, 8, 4, 4)))
    (weight, bias), sizes = data(b, 2, x.shape[1]), (*x.shape[:2], x[0, 0].numel(), b.pick(32, 2))
    out, *saved = op("groupnorm:group_norm")(x, weight, bias, *sizes)
    return out, op("groupnorm:group_norm_backward")(dy, x, *saved, weight, *sizes, [True] * 3)


@case("gems.layer_norm")
def _(b: Bench) -> Any:
    x, dy = data(b, 2, *b.pick((16384, 768), (20, 48)))
    weight, bias = data(b, 2, x.shape[1])
    out, *saved = op("layernorm:layer_norm")(x, x.shape[1:], weight, bias)
    return out, op("layernorm:layer_norm_backward")(dy, x, x.shape[1:], *saved, weight, bias, [True] * 3)


@case("gems.column_softmax")
def _(b: Bench) -> Any:
    out = op("softmax")(images(b), 1)
    return out, op("softmax:softmax_backward")(images(b), out, 1, out.dtype)


case("gems.column_sum")(lambda b: op("sum:sum_dim")(matrix(b), [0]))
case("gems.var_mean")(lambda b: op("var_mean")(matrix(b, F32), [1]))
case("gems.argmax")(lambda b: [op("argmax")(matrix(b, F32), axis) for axis in (0, 1)])
case("gems.cumsum")(lambda b: [op("cumsum")(matrix(b, F32)[: b.pick(2048, 9)], axis) for axis in (0, 1)])
case("gems.cummax")(lambda b: op("cummax")(matrix(b, F32), 1))
case("gems.topk")(lambda b: op("topk")(b.normal(*b.pick((256, 32768), (2, 200))), b.pick(32, 4)))
case("gems.radix_sort", 0)(lambda b: op("sort")(data(b, *b.pick((64, 32768), (2, 100)), dtype=torch.float16)))
case("gems.nonzero", 0)(lambda b: op("nonzero")(matrix(b)[: b.pick(2048, 9)] > 1))
case("gems.masked_select", 0)(lambda b: op("masked_select")(matrix(b), matrix(b) > 0))
case("gems.hadamard")(lambda b: op("hadamard_transform")(data(b, *b.pick((8192, 1024), (4, 64))), 0.125))
case("gems.kron")(lambda b: op("kron")(*data(b, 2, *b.pick((64, 96), (5, 6)))))
case("gems.pad")(lambda b: op("pad")(images(b), (3, 3, 3, 3), "reflect"))


@case("gems.pointwise_fp64")
def _(b: Bench) -> Any:
    x = matrix(b, F64)[: b.pick(2048, 9)]
    if b.reference:  # FlagGems' generated kernels do not run in Triton's interpreter
        return x / (x[0].abs() + 1), x + x
    return op("div:true_divide")(x, x[0].abs() + 1), op("add")(x, x.t().contiguous().t())


@case("gems.integer_division", 0)
def _(b: Bench) -> Any:
    x, y = b.integers(1 << 30, 2, b.pick(1 << 23, 300)) - (1 << 29)
    divide, rest = (
        (torch.floor_divide, torch.remainder) if b.reference else map(op, ("div:floor_divide", "div:remainder"))
    )
    return divide(x, y // 999 | 1), rest(x.int(), y.int() // 999 | 1)


@case("gems.embedding")
def _(b: Bench) -> Any:
    words, width, tokens = b.pick((32000, 1024, 16384), (20, 48, 30))
    index = b.integers(words, tokens)
    out = op("embedding")(b.normal(words, width), index)
    return out, op("embedding:embedding_backward")(out, index, words)


@case("gems.gather_scatter")
def _(b: Bench) -> Any:
    x = matrix(b, F32)[: b.pick(2048, 9)]
    index = b.integers(x.shape[1], *x.shape)
    return op("gather")(x, 1, index), op("scatter")(x, 1, index, x, "add"), op("index_select")(x, 1, index[0])


@case("gems.bincount", 0)
def _(b: Bench) -> Any:
    return find("flag_gems.fused.bincount:bincount")(b.integers(b.pick(4096, 20), b.pick(1 << 23, 500)))


@case("gems.moe_align", 0)
def _(b: Bench) -> Any:
    tokens, experts = b.pick((4096, 64), (20, 4))
    align = find("flag_gems.fused.moe_align_block_size:moe_align_block_size")
    order, owners, total = align(b.integers(experts, tokens, 8).int(), 16, experts)
    return owners[: int(total) // 16], total, order[: int(total)].clamp(0, tokens * 8).sort().values


@case("gems.recurrence", 2e-2)
def _(b: Bench) -> Any:
    batch, length, heads, size = b.pick((8, 128, 16, 128), (2, 40, 1, 32))
    q, k, v = data(b, 3, 1, batch * length, heads, size)
    decay, beta = b.normal(2, 1, batch * length, heads).sigmoid()
    slots = ints(b, range(batch)).repeat_interleave(length).view(batch, length)
    state = b.normal(batch, heads, size, size), True, starts(b, [length] * batch).long(), slots, None, True
    launch = find("flag_gems.fused.FLA.fused_recurrent:fused_recurrent_gated_delta_rule_fwd")
    return launch(q, k, v, -decay, beta, size**-0.5, *state)


@case("gems.biased_attention", 2e-2)
def _(b: Bench) -> Any:
    q, k, v = data(b, 3, *b.pick((4, 16, 1500, 64), (1, 1, 100, 64)))
    return op("attention:scaled_dot_product_attention")(q, k, v, data(b, *q.shape[:3], q.shape[2]))
