"""Every operator in `liger_kernel.ops` that launches Triton kernels."""

from __future__ import annotations

from typing import Any

import torch
from bench import Bench, case, find


def apply(path: str, *args: Any) -> Any:
    return find(f"liger_kernel.ops.{path}").apply(*args)


def rows(b: Bench) -> tuple[int, int]:
    return b.pick((8192, 4096), (6, 200))


def vocabulary(b: Bench) -> tuple[int, int]:
    return b.pick((1024, 32000), (5, 300))


def labels(b: Bench, count: int, classes: int) -> torch.Tensor:
    chosen = b.integers(classes, count)
    chosen[1::7] = -100
    return chosen


def projection(b: Bench) -> tuple[torch.Tensor, torch.Tensor]:
    (tokens, classes), hidden = vocabulary(b), b.pick(1024, 32)
    return b.input(tokens, hidden), b.input(classes, hidden, scale=hidden**-0.5)


def queries_and_keys(b: Bench) -> tuple[torch.Tensor, torch.Tensor, int, int, int]:
    """Both as batch x length x heads x size."""
    batch, length, heads, size = b.pick((4, 2048, 32, 128), (2, 3, 4, 32))
    return b.input(batch, length, heads, size), b.input(batch, length, heads // 4, size), batch, length, size


@case("liger.fused_moe", 2e-2)
def fused_moe(b: Bench) -> Any:
    tokens, hidden, inner, experts = b.pick((4096, 1024, 512, 16), (24, 64, 32, 4))
    scores, chosen = b.normal(tokens, experts).topk(2)
    up, down = b.input(experts, 2 * inner, hidden, scale=hidden**-0.5), b.input(experts, hidden, inner, scale=0.1)
    x, weights = b.input(tokens, hidden), b.leaf(scores.softmax(1))
    return apply("fused_moe:LigerFusedMoEFunction", x, up, down, chosen.int(), weights)


@case("liger.mlp", 2e-2)
def mlp(b: Bench) -> Any:
    length, hidden, inner = b.pick((2048, 2048, 4096), (24, 64, 128))
    gate, up = (b.input(inner, hidden, scale=hidden**-0.5) for _ in range(2))
    return apply("mlp:LigerMLPFunction", b.input(2, length, hidden), gate, up, b.input(hidden, inner, scale=0.05))


@case("liger.neighborhood_attention", 2e-2)
def neighborhood_attention(b: Bench) -> Any:
    q, k, v = (b.input(*b.pick((4, 8, 1024, 64), (1, 2, 32, 32))) for _ in range(3))
    return apply("fused_neighborhood_attention:LigerFusedNeighborhoodAttentionFunction", q, k, v, 7, 1)


def streams(b: Bench) -> tuple[int, int, int, int]:
    return b.pick((4, 1024, 4, 1024), (1, 5, 4, 32))


@case("liger.mhc_coeffs", 2e-2)
def mhc_coeffs(b: Bench) -> Any:
    *_, count, width = streams(b)
    outputs = count * count + 2 * count
    x, phi = b.input(*streams(b)), b.input(count * width, outputs, scale=0.02)
    bias = b.input(outputs, dtype=torch.float32)
    alphas = [b.leaf(b.normal() * 0.1 + 1, torch.float32) for _ in range(3)]
    return apply("mhc:LigerMHCCoeffsFunction", x, phi, bias, *alphas, False, b.pick(20, 3), 1e-6, 0.0, 1e-6, 2.0)


@case("liger.mhc_pre")
def mhc_pre(b: Bench) -> Any:
    return apply("mhc:LigerMHCPreFunction", b.input(*streams(b)), b.input(*streams(b)[:3], dtype=torch.float32))


@case("liger.mhc_post_res")
def mhc_post_res(b: Bench) -> Any:
    batch, length, count, width = streams(b)
    post, mix = (b.input(batch, length, count, *more, dtype=torch.float32) for more in ((), (count,)))
    return apply("mhc:LigerMHCPostResFunction", b.input(*streams(b)), b.input(batch, length, width), post, mix)


@case("liger.attn_res", 2e-2)
def attn_res(b: Bench) -> Any:
    *shape, width = b.pick((4, 2, 1024, 2048), (3, 1, 4, 96))
    query, norm = b.input(width, scale=0.02), b.input(width)
    return apply("attn_res:LigerAttnResFunction", b.input(*shape, width), query, norm, 1e-6)


@case("liger.cross_entropy")
def cross_entropy(b: Bench) -> Any:
    return apply("cross_entropy:LigerCrossEntropyFunction", b.input(*vocabulary(b)), labels(b, *vocabulary(b)), None)


@case("liger.cross_entropy_options")
def cross_entropy_options(b: Bench) -> Any:
    tokens, classes = b.pick((1024, 50257), (5, 301))
    given = b.input(tokens, classes), labels(b, tokens, classes), b.normal(classes).abs() + 0.5
    loss, *rest = apply(
        "cross_entropy:LigerCrossEntropyFunction", *given, -100, 1e-4, 0.1, "sum", 30.0, True, True, True
    )
    return loss, [part.detach() for part in rest if part is not None]


@case("liger.dyt", 2e-2)
def dyt(b: Bench) -> Any:
    count, width = rows(b)
    alpha = b.leaf(b.normal(1) * 0.1 + 0.5, torch.float32)
    return apply("dyt:LigerDyTFunction", b.input(count, width), alpha, b.input(width), b.input(width))


@case("liger.embedding")
def embedding(b: Bench) -> Any:
    count, width = b.pick((8192, 1024), (20, 48))
    table = b.input(count, width, dtype=torch.float32)
    return apply("experimental.embedding:LigerEmbeddingFunction", table, b.integers(count, 2, count))


@case("liger.fused_add_rms_norm")
def fused_add_rms_norm(b: Bench) -> Any:
    x, residual, weight = b.input(*rows(b)), b.input(*rows(b)), b.input(rows(b)[1])
    return apply("fused_add_rms_norm:LigerFusedAddRMSNormFunction", x, residual, weight, 1e-6, 0.0, "llama", False)


@case("liger.fused_ce_tvd")
def fused_ce_tvd(b: Bench) -> Any:
    student, teacher = b.input(*vocabulary(b)), b.normal(*vocabulary(b)).to(b.half)
    return apply("fused_ce_tvd:LigerFusedCETVDFunction", student, teacher, labels(b, *vocabulary(b)), -100)


@case("liger.fused_linear_cross_entropy")
def fused_linear_cross_entropy(b: Bench) -> Any:
    function = "fused_linear_cross_entropy:LigerFusedLinearCrossEntropyFunction"
    return apply(function, *projection(b), labels(b, *vocabulary(b)))[0]


@case("liger.fused_linear_jsd", 2e-2)
def fused_linear_jsd(b: Bench) -> Any:
    student, teacher = projection(b), [tensor.detach() for tensor in projection(b)]
    return apply("fused_linear_jsd:LigerFusedLinearJSDFunction", *student, *teacher, labels(b, *vocabulary(b)))


@case("liger.fused_linear_kl_div")
def fused_linear_kl_div(b: Bench) -> Any:
    target = b.normal(*vocabulary(b)).softmax(1)
    return apply("fused_linear_kl_div:LigerFusedLinearKLDivFunction", *projection(b), target)


@case("liger.fused_linear_score_centering", 2e-2)
def fused_linear_score_centering(b: Bench) -> Any:
    (x, weight), (tokens, classes) = projection(b), vocabulary(b)
    sampler, chosen = b.normal(1, tokens, classes).log_softmax(2), b.integers(classes, 1, tokens)
    top, top_ids = sampler.topk(8)
    sampled = sampler.gather(2, chosen[..., None])[..., 0]
    given = x[None], weight, chosen, torch.ones_like(chosen), b.normal(1, tokens), sampled, top_ids, top
    loss, *metrics = apply("fused_linear_score_centering:LigerFusedLinearScoreCenteringFunction", *given)
    return loss, [part.detach() for part in metrics if part is not None]


@case("liger.geglu")
def geglu(b: Bench) -> Any:
    return apply("geglu:LigerGELUMulFunction", b.input(*rows(b)), b.input(*rows(b)))


@case("liger.group_norm")
def group_norm(b: Bench) -> Any:
    batch, channels, width = b.pick((32, 128, 4096), (2, 6, 40))
    x, weight, bias = (b.input(*shape, dtype=torch.float32) for shape in ((batch, channels, width), *[(channels,)] * 2))
    return apply("group_norm:LigerGroupNormFunction", x, weight, bias, channels, b.pick(32, 3), 1e-6)


def grpo(b: Bench, level: str) -> Any:
    batch, length, classes = b.pick((4, 256, 32000), (2, 3, 300))
    logits, tokens = b.input(batch, length + 1, classes), b.integers(classes, batch, length)
    near = find("liger_kernel.ops.grpo_loss:fused_selective_log_softmax")(logits.detach(), tokens, 0.9)
    old, reference = (near + 0.1 * b.normal(batch, length) for _ in range(2))
    given = logits, old, reference, tokens, b.normal(batch), torch.ones_like(tokens, dtype=torch.int32)
    loss, *metrics = apply("grpo_loss:GrpoLossFunction", *given, 0.9, 0.04, 0.2, 0.4, False, "grpo", None, True, level)
    return near, loss, [part.detach() for part in metrics if part is not None]


case("liger.grpo_loss")(lambda b: grpo(b, "token"))
case("liger.grpo_loss_sequence")(lambda b: grpo(b, "sequence"))


@case("liger.jsd")
def jsd(b: Bench) -> Any:
    student, teacher = (b.normal(*vocabulary(b)).log_softmax(1) for _ in range(2))
    return apply("jsd:LigerJSDFunction", b.leaf(student, torch.float32), teacher, labels(b, *vocabulary(b)))


@case("liger.kl_div")
def kl_div(b: Bench) -> Any:
    predicted = b.leaf(b.normal(*vocabulary(b)).log_softmax(1), torch.float32)
    return apply("kl_div:LigerKLDivLossFunction", predicted, b.normal(*vocabulary(b)).softmax(1))


@case("liger.layer_norm")
def layer_norm(b: Bench) -> Any:
    count, width = rows(b)
    return apply("layer_norm:LigerLayerNormFunction", b.input(count, width), b.input(width), b.input(width), 1e-6)


@case("liger.llama4_rope")
def llama4_rope(b: Bench) -> Any:
    q, k, _, length, size = queries_and_keys(b)
    angles = b.normal(length, size // 2)
    return apply(
        "llama4_rope:LigerLlama4RopeFunction", q.clone(), k.clone(), torch.polar(torch.ones_like(angles), angles)
    )


@case("liger.mm_int8int2", 0)
def mm_int8int2(b: Bench) -> Any:
    height, depth, width = b.pick((2048, 4096, 4096), (16, 1024, 32))
    a, packed = (
        (b.integers(200, height, depth) - 100).to(torch.int8),
        b.integers(256, depth // 4, width).to(torch.uint8),
    )
    return find("liger_kernel.ops.experimental.mm_int8int2:matmul")(a, packed)


@case("liger.modulated_rms_norm")
def modulated_rms_norm(b: Bench) -> Any:
    count, width = rows(b)
    x, weight, scale, shift = b.input(2, count // 2, width), b.input(width), b.input(2, width), b.input(2, width)
    return apply("modulated_rms_norm:LigerModulatedRMSNormFunction", x, weight, scale, shift, 1e-6, 0.0, "llama", False)


def multi_token_attention(b: Bench, sparse: bool) -> Any:
    batch, heads, length = b.pick((2, 4, 1024), (1, 2, 12))
    dtype = torch.float32 if sparse else None
    scores, weight = b.input(batch, heads, length, length, dtype=dtype), b.input(heads, heads, 3, 3, dtype=dtype)
    function = "multi_token_attention:LigerMultiTokenAttentionFunction"
    return apply(function, scores, weight, b.input(heads, dtype=dtype), 1, 1, 1, 1, sparse)


case("liger.multi_token_attention", 2e-2)(lambda b: multi_token_attention(b, False))
case("liger.multi_token_attention_sparse", 2e-2)(lambda b: multi_token_attention(b, True))


@case("liger.poly_norm", 2e-2)
def poly_norm(b: Bench) -> Any:
    weight, bias = b.input(3, dtype=torch.float32), b.input(dtype=torch.float32)
    return apply("poly_norm:LigerPolyNormFunction", b.input(*rows(b), scale=0.7), weight, bias, 1e-6, False)


@case("liger.qwen2vl_mrope")
def qwen2vl_mrope(b: Bench) -> Any:
    q, k, batch, length, size = queries_and_keys(b)
    angles = b.normal(3, batch, length, size // 2).repeat(1, 1, 1, 2)
    given = q.clone().transpose(1, 2), k.clone().transpose(1, 2), angles.cos().to(b.half), angles.sin().to(b.half)
    return apply("qwen2vl_mrope:LigerQwen2VLMRopeFunction", *given, [size // 8, 3 * size // 16, 3 * size // 16])


@case("liger.relu_squared")
def relu_squared(b: Bench) -> Any:
    return apply("relu_squared:LigerReLUSquaredFunction", b.input(*rows(b)))


@case("liger.rms_norm")
def rms_norm(b: Bench) -> Any:
    return apply("rms_norm:LigerRMSNormFunction", b.input(*rows(b)), b.input(rows(b)[1]), 1e-6)


@case("liger.rms_norm_narrow")
def rms_norm_narrow(b: Bench) -> Any:
    """From 32768 rows of at most 256 values, a program takes several rows."""
    count, width = b.pick((1 << 17, 128), (1 << 15, 2))
    return apply("rms_norm:LigerRMSNormFunction", b.input(count, width), b.input(width), 1e-2, 1.0, "gemma")


@case("liger.rope")
def rope(b: Bench) -> Any:
    q, k, _, length, size = queries_and_keys(b)
    angles = b.normal(1, length, size // 2).repeat(1, 1, 2)
    given = q.clone().transpose(1, 2), k.clone().transpose(1, 2), angles.cos().to(b.half), angles.sin().to(b.half)
    return apply("rope:LigerRopeFunction", *given)


@case("liger.rope_strided")
def rope_strided(b: Bench) -> Any:
    q, k, _, length, size = queries_and_keys(b)
    angles = b.normal(length, size // 2).repeat(1, 2)
    given = q.transpose(0, 1), k.transpose(0, 1), angles.cos().to(b.half), angles.sin().to(b.half)
    return apply("rope:LigerStridedRopeFunction", *given)


@case("liger.softmax")
def softmax(b: Bench) -> Any:
    return apply("softmax:LigerSoftmaxFunction", b.input(*rows(b)))


@case("liger.sparsemax")
def sparsemax(b: Bench) -> Any:
    return apply("sparsemax:LigerSparsemaxFunction", b.input(*rows(b), dtype=torch.float32), -1)


@case("liger.swiglu")
def swiglu(b: Bench) -> Any:
    return apply("swiglu:LigerSiLUMulFunction", b.input(*rows(b)), b.input(*rows(b)))


@case("liger.swiglu_gate_up")
def swiglu_gate_up(b: Bench) -> Any:
    return apply("swiglu:LigerFusedGateUpSiLUMulFunction", b.input(*rows(b)))


@case("liger.tvd")
def tvd(b: Bench) -> Any:
    p, q = (b.normal(*vocabulary(b)).softmax(1) for _ in range(2))
    return apply("tvd:LigerTVDLossFunction", b.leaf(p, torch.float32), q, labels(b, *vocabulary(b)))


@case("liger.vocab_parallel_cross_entropy")
def vocab_parallel_cross_entropy(b: Bench) -> Any:
    tokens, classes = vocabulary(b)
    given = b.input(tokens, 1, classes), labels(b, tokens, classes)[:, None], None, -100, 0.1, "pytorch", "global"
    return apply("vocab_parallel_cross_entropy:LigerVocabParallelCEFunction", *given)
