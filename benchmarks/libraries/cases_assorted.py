"""Kernels in styles that the other cases lack, from a dozen packages, through their own launchers."""

from __future__ import annotations

import importlib
import math
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from bench import Bench, case, find
from cases_serving import OPS, data, ints, prompts, scales, shuffled, signed_bytes, starts

BNB = "bitsandbytes.backends.triton"


def weights(b: Bench) -> torch.Tensor:
    return data(b, b.pick(1 << 25, 2048))


@case("bnb.nf4")
def _(b: Bench) -> Any:
    x = weights(b)
    packed, steps, out = x.new_zeros(len(x) // 2, dtype=torch.uint8), b.normal(len(x) // 64), torch.zeros_like(x)
    find(f"{BNB}.kernels_4bit:quantize_4bit_blockwise_triton")(x, 64, "nf4", len(steps), steps, len(x), packed)
    find(f"{BNB}.kernels_4bit:dequantize_4bit_impl")(packed, steps, 64, "nf4", x.dtype, out)
    return steps, out


@case("bnb.adam_8bit", 2e-2)
def _(b: Bench) -> Any:
    p, g = weights(b), weights(b)
    states, steps = b.integers(256, 2, len(p)).to(torch.uint8), scales(b, 2, len(p) // 256)
    codes = (torch.linspace(low, 1, 256, device=b.device) ** 3 for low in (-1, 0.1))
    update = find(f"{BNB}.kernels_optim:optimizer_update_8bit_blockwise_impl")
    update("adam", g, p, *states, 0.9, 0.99, 0.0, 0.0, 1e-8, 5, 0.1, *codes, *steps, 0.01)
    return p, states, steps


@case("bnb.lamb")
def _(b: Bench) -> Any:
    (p, g, mean, square), norm = b.normal(4, b.pick(1 << 23, 1000)), b.normal(1)
    update = find(f"{BNB}.kernels_optim:optimizer_update_32bit_impl")
    update("adam", g, p, mean, square.abs_(), norm, 1.0, 100.0, 0.9, 0.99, 0.0, 0.0, 1e-8, 0.01, 5, 0.1)
    return p, mean, square, norm


@case("cce.linear_cross_entropy", 5e-2)
def _(b: Bench) -> Any:
    tokens, words, width = b.pick((2048, 32000, 1024), (40, 200, 64))
    x, classes = b.input(tokens, width), b.input(words, width, scale=0.1)
    return find("cut_cross_entropy.cce:cce_linear_cross_entropy")(
        x, classes, b.integers(words, tokens), reduction="sum"
    )


@case("mamba.mamba2", 2e-2)
def _(b: Bench) -> Any:
    batch, length, heads, state, chunk = b.pick((2, 2048, 32, 128, 256), (1, 64, 2, 32, 32))
    x, dt = b.input(batch, length, heads, 64), b.leaf(b.normal(batch, length, heads) - 3)
    decay, gates = b.leaf(-b.normal(heads).exp(), torch.float32), [b.input(batch, length, 1, state) for _ in range(2)]
    scan = find("mamba_ssm.ops.triton.ssd_combined:mamba_chunk_scan_combined")
    return scan(x, dt, decay, *gates, chunk, D=b.input(heads, dtype=torch.float32), dt_softplus=True)


@case("mamba.mamba3", 3e-2)
def _(b: Bench) -> Any:
    batch, length, heads, state = b.pick((4, 2048, 32, 64), (1, 128, 1, 32))
    (q, k), v = (b.input(batch, length, 1, state, scale=0.3) for _ in range(2)), b.input(batch, length, heads, 64)
    dt = scales(b, batch, heads, length) * 8
    steps = b.leaf(-dt, torch.float32), b.leaf(dt, torch.float32), b.input(*dt.shape)
    biases = (b.input(heads, state, scale=0.3, dtype=torch.float32) for _ in range(2))
    angles = b.input(batch, length, heads, state // 4, dtype=torch.float32)
    return find("mamba_ssm.ops.triton.mamba3.mamba3_siso_combined:mamba3_siso_combined")(
        q, k, v, *steps, *biases, angles
    )


@case("flash.alibi_attention", 2e-2)
def _(b: Bench) -> Any:
    batch, length, heads = b.pick((4, 2000, 16), (1, 70, 2))
    (q, do), (k, v) = data(b, 2, batch, length, heads, 96), data(b, 2, batch, length, heads // 2, 96)
    out, *gradients = map(torch.zeros_like, (q, q, k, v))
    module = importlib.import_module("flash_attn.flash_attn_triton_amd.interface_fa")
    vars(module)["BWD_MODE"] = "jingning"  # Triton refuses waves_per_eu on NVIDIA, and here only configs have it
    for name in ("fwd_prefill", "bwd_prefill_onekernel"):
        for value in vars(importlib.import_module(f"{module.__package__}.{name}")).values():
            for config in getattr(value, "configs", ()) if hasattr(value, "prune_configs") else ():
                config.kwargs.pop("waves_per_eu", None)
    options = scales(b, batch, heads), 0.0, 96**-0.5, True, -1, -1, 0.0, False
    sums = module.fwd(q, k, v, out, *options)[1]
    module.bwd(do, q, k, v, out, sums, *gradients, *options)
    return out, gradients


@case("deepspeed.grouped_product")
def _(b: Bench) -> Any:
    lengths, (n, k) = prompts(b), b.pick((2816, 2048), (64, 64))
    launch = find("deepspeed.ops.triton_ops.group_gemm_triton:group_gemm_triton")
    return launch(b.input(sum(lengths), k), b.input(len(lengths), k, n), starts(b, lengths)[1:].clone())


def low_bits(b: Bench, bits: int, rows: int, kernel: str) -> Any:
    n, k = b.pick((16384, 8192), (256, 256))
    with mock.patch("torch.cuda.device_count", lambda: int(b.device == "cuda")):  # it puts tables on every GPU
        layer = find("gemlite.core:GemLiteLinearTriton")(bits, 128, k, n)
    steps, zeros = scales(b, 2, n * k // 128, 1).half()
    layer.pack(b.integers(256, n, k * bits // 8).to(torch.uint8), steps, zeros + bits, packing_bitwidth=8, packed=True)
    return layer.forward_manual(data(b, rows, k, dtype=torch.float16), kernel)


case("gemlite.int4_vector", 2e-2)(lambda b: low_bits(b, 4, 1, "GEMV_REVSPLITK"))
case("gemlite.int2_split", 2e-2)(lambda b: low_bits(b, 2, 16, "GEMM_SPLITK"))


@case("flash.rotary")
def _(b: Bench) -> Any:
    x = data(b, *b.pick((4, 2048, 32, 128), (1, 10, 2, 32)))
    rotate, angles = find("flash_attn.ops.triton.rotary:apply_rotary"), data(b, 2, x.shape[1], x.shape[3] // 2)
    return rotate(x, *angles, interleaved=True)


@case("unsloth.wide_attention", 2e-2)
def _(b: Bench) -> Any:
    heads, length = b.pick((8, 2048), (2, 40))
    q, k, v = (b.input(1, count, length, 512) for count in (heads, heads // 2, heads // 2))
    last = ints(b, range(length))[None]
    return find("unsloth.kernels.large_head_attention:large_head_attention")(q, k, v, (last - 1023).clamp(0), last)


@case("stk.block_sparse")
def _(b: Bench) -> Any:
    side, each, width = b.pick((64, 8, 2048), (2, 1, 128))
    rows = ints(b, range(side)).repeat_interleave(each)
    columns = (rows + ints(b, range(each)).repeat(side) * (side // each)) % side
    offsets, order, shape = starts(b, [each] * side), columns.argsort(stable=True), (side * 128, side * 128)
    x, y = data(b, 2, side * 128, width) / 4
    blocks, outs = x.new_zeros(len(rows), 128, 128), x.new_zeros(2, *x.shape)
    index = offsets, rows.short(), columns.short(), offsets, rows[order].short(), order.int()
    find("stk.backend.triton_kernels:sdd")(x, y.t(), shape, blocks, *index[:3])
    for transposed, out in enumerate(outs):
        find("stk.backend.triton_kernels:dsd")(shape, blocks, *index, bool(transposed), y, out)
    return blocks, outs


@case("xformers.scaled_index_add")
def _(b: Bench) -> Any:
    batch, rows, width = b.pick((128, 257, 1024), (4, 3, 40))
    x, source, scaling = data(b, batch, rows, width), data(b, batch // 2, rows, width), data(b, width)
    index, gradients = shuffled(b, batch)[: batch // 2], x.new_zeros(2, *source.shape)
    find("xformers.ops._triton.k_scaled_index_add:scaled_index_add_fwd")(x, index, source, scaling, 0.5)
    find("xformers.ops._triton.k_scaled_index_add:scaled_index_add_bwd")(x, *gradients, source, scaling, index, 0.5)
    return x, gradients


@case("conch.nms", 0)
def _(b: Bench) -> Any:
    corners, sides = b.integers(64, 2, b.pick(2048, 40), 2).float()
    return find("conch.ops.vision.nms:nms")(torch.cat((corners, corners + sides + 1), 1), b.normal(len(sides)), 0.4321)


@case("conch.bev_pool")
def _(b: Bench) -> Any:
    side = b.pick(128, 3)
    lengths, cells = b.integers(b.pick(40, 5), side * side).int() + 1, ints(b, range(side * side))
    places = torch.stack((cells // side, cells % side, cells * 0, cells * 0), 1).repeat_interleave(lengths, 0)
    index = places, (lengths.cumsum(0) - lengths).int(), lengths
    out = find("conch.ops.vision.bev_pool:bev_pool")(b.normal(len(places), 80), *index, 1, 1, side, side)
    return out, find("conch.ops.vision.bev_pool:bev_pool_backward")(out, *index)


@case("torchao.int4_product")
def _(b: Bench) -> Any:
    m, n, k = b.pick((512, 4096, 4096), (20, 256, 256))
    packed, steps = b.integers(256, k // 2, n).to(torch.uint8), scales(b, 2, k // 64, n).to(b.half)
    launch = find("torchao.prototype.hqq.mixed_mm:triton_mixed_mm")
    return launch(data(b, m, k), packed, *steps, 64, kernel_type="max_autotune")


@case("torchao.int8_product")
def _(b: Bench) -> Any:
    m, n, k = b.pick((4096, 4096, 2048), (20, 64, 128))
    launch = find("torchao.prototype.quantized_training.int8_mm:scaled_int8_mm_cuda")
    return launch(signed_bytes(b, m, k), signed_bytes(b, k, n), scales(b, m), scales(b, n))


@case("sampling.top_k_top_p")
def _(b: Bench) -> Any:
    logits = b.normal(*b.pick((128, 128256), (2, 3000))) * 3
    limits = b.integers(50, len(logits)).int() + 10, scales(b, len(logits)) + 0.9
    module = importlib.import_module("vllm.v1.sample.ops.topk_topp_triton")  # its launcher needs the server
    tables = map(logits.new_tensor, (module._PERCENTILE_TO_STD_TABLE, module._NORMAL_CDF_TO_SIGMA_TABLE))
    arguments = logits, logits.stride(0), torch.zeros_like(logits), *tables, *limits, *logits.shape, -math.inf
    module._topk_topp_kernel[(len(logits),)](*arguments, TOPK_ENABLED=True, TOPP_ENABLED=True, SPLIT_COVERS_PONLY=False)
    return logits.softmax(1)


@case("sampling.top_p_renorm")
def _(b: Bench) -> Any:
    chances = (b.normal(*b.pick((64, 128256), (2, 3000))) * 3).softmax(1)
    return find(f"{OPS}.sampling.renorm_triton:top_p_renorm_probs_triton")(chances, 0.9)


@case("sampling.gumbel")
def _(b: Bench) -> Any:
    rows, words = b.pick((128, 128256), (2, 3000))
    state = ints(b, range(rows)), scales(b, rows) + 0.7, *b.integers(1 << 20, 2, rows)
    return find("vllm.v1.worker.gpu.sample.gumbel:gumbel_sample")(b.normal(rows, words), *state, True, False)


@case("sampling.expert_top_k", 0)
def _(b: Bench) -> Any:
    return find(f"{OPS}.moe.gate_topk:gate_topk")(b.normal(*b.pick((32768, 256), (40, 64))), 8)


@case("media.conv1d_fp64")
def _(b: Bench) -> Any:
    channels, length = b.pick((64, 16384), (3, 100))
    launch = find(f"{OPS}.diffusion.conv.conv1d_fp64acc_triton:conv1d_fp64acc")
    return launch(b.normal(1, channels, length), b.normal(channels, channels, 7), padding=9, dilation=3)


@case("media.depthwise")
def _(b: Bench) -> Any:
    x, module = b.normal(*b.pick((2, 256, 16384), (1, 2, 100))), f"{OPS}.diffusion.conv.depthwise_conv1d_triton"
    taps = b.normal(x.shape[1], 1, 12)
    up = find(f"{module}:conv_transpose1d_depthwise")(x, taps, stride=2, fp64=False)
    return find(f"{module}:conv1d_depthwise_fma")(up, taps, stride=2)


@case("media.blake3", 0)
def _(b: Bench) -> Any:
    return find(f"{OPS}.memory.gpu_tensor_hash_blake3:_blake3_device")(signed_bytes(b, b.pick(1 << 25, 2048)))


@case("lora.segments")
def _(b: Bench) -> Any:
    lengths, width, rank = prompts(b), b.pick(4096, 256), 32
    count = len(lengths)
    batch = SimpleNamespace(bs=count, max_len=max(lengths), seg_lens=ints(b, lengths), seg_indptr=starts(b, lengths))
    vars(batch).update(weight_indices=shuffled(b, count).int(), lora_ranks=ints(b, [rank] * count), permutation=None)
    batch.scalings = scales(b, count)
    down, up = (find(f"{OPS}.lora.dense.sgemm_lora_{side}:sgemm_lora_{side}_fwd") for side in "ab")
    return up(
        down(data(b, sum(lengths), width), data(b, count, rank, width), batch), data(b, count, width, rank), batch
    )
