"""Kernels of vLLM, SGLang and SageAttention, through their own launchers. They have no backward pass."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from bench import Bench, case, find

FP8 = torch.float8_e4m3fn
LAYERS, ATTENTION, OPS = "vllm.model_executor.layers", "vllm.v1.attention.ops", "sglang.kernels.ops"


def data(b: Bench, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    return b.normal(*shape).to(dtype or b.half)


def scales(b: Bench, *shape: int) -> torch.Tensor:
    return b.normal(*shape).sigmoid() / 64


def signed_bytes(b: Bench, *shape: int) -> torch.Tensor:
    return (b.integers(255, *shape) - 127).to(torch.int8)


def ints(b: Bench, values: Any) -> torch.Tensor:
    return torch.tensor(list(values), dtype=torch.int32, device=b.device)


def starts(b: Bench, lengths: list[int]) -> torch.Tensor:
    return ints(b, (sum(lengths[:i]) for i in range(len(lengths) + 1)))


def shuffled(b: Bench, count: int) -> torch.Tensor:
    return torch.randperm(count, generator=b.random, device=b.device)


def prompts(b: Bench) -> list[int]:
    return b.pick([2048, 1500, 777, 1900, 312, 1024], [40, 23])


def unified(b: Bench, queries: list[int], context: int, size: int = 128, window: int = 0, cap: float = 0) -> Any:
    heads, groups = b.pick((32, 8), (4, 1))
    pages = -(-(context + max(queries)) // 16)
    q, (k, v) = data(b, sum(queries), heads, size), data(b, 2, len(queries) * pages, 16, groups, size)
    table, out = shuffled(b, len(k)).view(-1, pages).int(), torch.zeros_like(q)
    lengths = starts(b, queries), max(queries), ints(b, (context + n for n in queries)), context + max(queries)
    options = size**-0.5, True, (window - 1, 0) if window else (-1, -1), table, cap, None, None, None
    find(f"{ATTENTION}.triton_unified_attention:unified_attention")(q, k, v, out, *lengths, *options)
    return out


case("vllm.unified_prefill")(lambda b: unified(b, prompts(b), b.pick(1000, 20)))
case("vllm.unified_decode")(lambda b: unified(b, [1] * b.pick(64, 2), b.pick(2047, 50)))
case("vllm.unified_window_softcap")(lambda b: unified(b, prompts(b), b.pick(1000, 20), 64, b.pick(1024, 16), 30.0))


def prefill(b: Bench, module: str, size: int, causal: bool) -> Any:
    lengths, heads = prompts(b), b.pick(16, 1)
    q, k, v = data(b, 3, sum(lengths), heads, size)
    out = torch.zeros_like(q)
    find(f"{module}:context_attention_fwd")(q, k, v, out, starts(b, lengths), ints(b, lengths), max(lengths), causal)
    return out


case("vllm.vision_attention")(lambda b: prefill(b, f"{ATTENTION}.triton_prefill_attention", 80, False))
case("sglang.prefill_attention")(lambda b: prefill(b, f"{OPS}.attention.prefill_attention", 128, True))


@case("vllm.prefix_prefill")
def _(b: Bench) -> Any:
    lengths, (heads, groups, context) = prompts(b), b.pick((32, 8, 1024), (2, 1, 32))
    pages = (context + max(lengths)) // 16 + 1
    q, (k, v) = data(b, sum(lengths), heads, 128), data(b, 2, sum(lengths), groups, 128)
    caches = data(b, len(lengths) * pages, groups, 16, 16, 8), data(b, len(lengths) * pages, groups, 128, 16)
    table, out, one = shuffled(b, len(caches[0])).view(-1, pages).int(), torch.zeros_like(q), q.new_ones(()).float()
    sizes = starts(b, lengths), ints(b, (context + n for n in lengths)), context + max(lengths), max(lengths)
    find(f"{ATTENTION}.prefix_prefill:context_attention_fwd")(q, k, v, out, "auto", *caches, table, *sizes, one, one)
    return out


@case("vllm.merge_attention")
def _(b: Bench) -> Any:
    tokens, heads = b.pick((4096, 32), (5, 2))
    (first, second), sums = data(b, 2, tokens, heads, 128), b.normal(2, heads, tokens)
    out = torch.zeros_like(first)
    find(f"{ATTENTION}.triton_merge_attn_states:merge_attn_states")(out, first, sums[0], second, sums[1])
    return out


def decode(b: Bench, heads: int, groups: int, size: int, latent: bool = False) -> Any:
    batch, context, splits = b.pick((32, 2000, 8), (1, 70, 2))
    q, k = data(b, batch, heads, size), data(b, batch * context, groups, size)
    v = k[..., :512] if latent else data(b, *k.shape)
    out = q.new_zeros(batch, heads, v.shape[-1])
    partial = b.normal(batch, heads, splits, v.shape[-1]), b.normal(batch, heads, splits)
    index = starts(b, [context] * batch), shuffled(b, len(k))
    launch = find(f"{OPS}.attention.decode_attention:decode_attention_fwd")
    launch(q, k, v, out, *index, *partial, ints(b, [splits] * batch), splits, size**-0.5, 1.0, 1.0, has_mla=latent)
    return out


case("sglang.decode_mha")(lambda b: decode(b, *b.pick((16, 16), (2, 2)), 128))
case("sglang.decode_gqa")(lambda b: decode(b, *b.pick((32, 8), (4, 1)), 128))
case("sglang.decode_mla")(lambda b: decode(b, b.pick(128, 16), 1, 576, latent=True))


@case("sglang.extend_attention")
def _(b: Bench) -> Any:
    lengths, (heads, groups, context) = prompts(b), b.pick((32, 8, 1000), (2, 1, 30))
    q, (k, v) = data(b, sum(lengths), heads, 128), data(b, 2, sum(lengths), groups, 128)
    caches, out = data(b, 2, len(lengths) * context, groups, 128), torch.zeros_like(q)
    index = starts(b, lengths), starts(b, [context] * len(lengths)), shuffled(b, caches.shape[1])
    launch = find(f"{OPS}.attention.extend_attention:extend_attention_fwd")
    launch(q, k, v, out, *caches, *index, None, True, None, max(lengths), 1.0, 1.0)
    return out


def experts(b: Bench, tokens: int, tile: tuple[int, int, int, int, int], kind: str = "") -> Any:
    count, n, k = b.pick((16, 2048, 4096), (2, 128, 256))
    chosen = b.integers(count, tokens * 2).cpu()
    rows = [(chosen == expert).nonzero()[:, 0].tolist() for expert in range(count)]
    rows = [row + [tokens * 2] * (-len(row) % tile[0]) for row in rows]
    order, owners = sum(rows, []), [expert for expert, row in enumerate(rows) for _ in row[:: tile[0]]]
    names = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps", "num_stages"
    config = dict(zip(names, tile, strict=True), GROUP_SIZE_M=8, SPLIT_K=1)
    language = vars(importlib.import_module(f"{LAYERS}.fused_moe.fused_moe"))["tl"]
    routing = scales(b, tokens, 2), ints(b, order), ints(b, owners), ints(b, [len(order)]), True, 2, config
    routing += (b.pick(language.bfloat16, language.float16),)
    x, out = data(b, tokens, k), data(b, tokens, 2, n)
    if kind == "int4":
        packed, steps = b.integers(256, count, n, k // 2).to(torch.uint8), scales(b, count, n, k // 128).to(b.half)
        launch = find(f"{LAYERS}.fused_moe.fused_moe:invoke_fused_moe_wna16_triton_kernel")
        launch(x, packed, out, steps, None, *routing, False, True, [0, 128])
        return out
    launch = find(f"{LAYERS}.fused_moe.fused_moe:invoke_fused_moe_triton_kernel")
    if kind == "fp8":
        steps = scales(b, tokens, k // 128) * 64, scales(b, count, n // 128, k // 128)
        launch(x.to(FP8), data(b, count, n, k, dtype=FP8), out, *steps, *routing, True, *[False] * 4, [128, 128])
    else:
        launch(x, data(b, count, n, k), out, None, None, *routing, *[False] * 5)
    return out


case("vllm.moe_prefill")(lambda b: experts(b, b.pick(4096, 20), (128, 256, 64, 8, 4)))
case("vllm.moe_default_tile")(lambda b: experts(b, b.pick(1024, 20), (64, 64, 32, 4, 3)))
case("vllm.moe_decode")(lambda b: experts(b, b.pick(32, 5), (16, 64, 128, 4, 4)))
case("vllm.moe_fp8_blocks")(lambda b: experts(b, b.pick(4096, 20), (64, 128, 128, 4, 3), "fp8"))
case("vllm.moe_int4")(lambda b: experts(b, b.pick(256, 20), (32, 64, 64, 4, 3), "int4"))


def product_sizes(b: Bench) -> tuple[int, int, int]:
    return b.pick((4096, 4096, 4096), (20, 128, 256))


@case("vllm.awq")
def _(b: Bench) -> Any:
    _, n, k = product_sizes(b)
    weights, zeros = (b.integers(1 << 31, rows, n // 8).int() for rows in (k, k // 128))
    packed, module = (weights, scales(b, k // 128, n).half(), zeros), f"{LAYERS}.quantization.awq_triton"
    product = find(f"{module}:awq_gemm_triton")(data(b, 32, k, dtype=torch.float16), *packed, b.pick(8, 2))
    return product, find(f"{module}:awq_dequantize_triton")(*packed)


@case("vllm.scaled_mm")
def _(b: Bench) -> Any:
    m, n, k = product_sizes(b)
    launch = find(f"{LAYERS}.quantization.compressed_tensors.triton_scaled_mm:triton_scaled_mm")
    return launch(signed_bytes(b, m, k), signed_bytes(b, n, k).t(), scales(b, m, 1), scales(b, n, 1), b.half)


@case("sglang.int8_blocks")
def _(b: Bench) -> Any:
    m, n, k = product_sizes(b)
    x, steps = find(f"{OPS}.quantization.int8_kernel:per_token_group_quant_int8")(data(b, m, k), 128)
    launch = find(f"{OPS}.gemm.int8_kernel:w8a8_block_int8_matmul")
    return launch(x, signed_bytes(b, n, k), steps, scales(b, n // 128, k // 128), [128, 128], b.half)


@case("sglang.fp8_blocks")
def _(b: Bench) -> Any:
    m, n, k = product_sizes(b)
    steps = scales(b, m, k // 128) * 64, scales(b, n // 128, k // 128)
    launch = find(f"{OPS}.gemm.fp8_kernel:w8a8_block_fp8_matmul_triton")
    return launch(data(b, m, k, dtype=FP8), data(b, n, k, dtype=FP8), *steps, [128, 128], b.half)


@case("vllm.batch_invariant")
def _(b: Bench) -> Any:
    m, n, k = product_sizes(b)
    module = importlib.import_module("vllm.model_executor.determinism.batch_invariant")
    x, logits = data(b, m, k), data(b, *b.pick((512, 128256), (3, 1500)))
    return module.matmul_persistent(x, data(b, n, k).t()), module.log_softmax(logits), module.mean_dim(x, 1)


@case("sglang.mamba2_scan", 2e-2)
def _(b: Bench) -> Any:
    batch, length, heads, groups, state, chunk = b.pick((4, 2048, 64, 8, 128, 256), (1, 64, 2, 1, 32, 32))
    x, dt = data(b, batch, length, heads, 64), data(b, batch, length, heads) - 3
    out, gates = torch.zeros_like(x), data(b, 2, batch, length, groups, state)
    launch = find(f"{OPS}.mamba.triton_ops.ssd_combined:mamba_chunk_scan_combined")
    launch(x, dt, -b.normal(heads).exp(), *gates, chunk, D=b.normal(heads), dt_softplus=True, out=out)
    return out


@case("sglang.mamba2_step")
def _(b: Bench) -> Any:
    batch, heads, groups = b.pick((64, 64, 8), (2, 2, 1))
    state, x = data(b, batch, heads, 64, 128), data(b, batch, heads, 64)
    dt, decay = data(b, batch, heads, 1).expand_as(x), (-b.normal(heads, 1, 1).exp()).expand(heads, 64, 128)
    skip, bias = b.normal(2, heads, 1).expand(2, heads, 64)
    out, launch = torch.zeros_like(x), find(f"{OPS}.mamba.triton_ops.mamba_ssm:selective_state_update")
    launch(state, x, dt, decay, *data(b, 2, batch, groups, 128), skip, dt_bias=bias, dt_softplus=True, out=out)
    return out, state


@case("vllm.causal_conv")
def _(b: Bench) -> Any:
    lengths, width = prompts(b), b.pick(6144, 256)
    x, states = data(b, sum(lengths), width).t(), data(b, len(lengths) + 1, 3, width).transpose(1, 2)
    index = starts(b, lengths), ints(b, range(1, len(states))), ints(b, [1] * len(lengths)).bool()
    launch = find(f"{LAYERS}.mamba.ops.causal_conv1d:causal_conv1d_fn")
    return launch(x, data(b, width, 4), data(b, width), states, *index), states


@case("vllm.lightning_attention", 2e-2)
def _(b: Bench) -> Any:
    batch, heads, length = b.pick((2, 16, 4096), (1, 1, 64))
    q, k, v = data(b, 3, batch, heads, length, 128, dtype=torch.float32) / 4
    return find(f"{LAYERS}.lightning_attn:lightning_attention")(q, k, v, scales(b, heads))


def sage(b: Bench, size: int, causal: bool) -> Any:
    q, k, v = data(b, 3, *b.pick((4, 16, 4096), (1, 1, 128)), size, dtype=torch.float16)
    return find("sageattention:sageattn")(q, k, v, is_causal=causal)


case("sage.full", 2e-2)(lambda b: sage(b, 64, False))
case("sage.causal", 2e-2)(lambda b: sage(b, 128, True))
