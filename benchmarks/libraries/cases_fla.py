"""Operators of flash-linear-attention. Sequences are batch x length x heads x size."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from bench import Bench, case, find

# Chains of kernels that pass 16-bit values on differ by more than one kernel does.
CHAINED = 2e-2


def op(name: str) -> Any:
    return find(f"fla.ops:{name}")


def sizes(b: Bench, size: int = 128) -> tuple[int, int, int, int]:
    return b.pick((4, 2048, 8, size), (1, 80, 1, min(size, 32)))


def steps(b: Bench) -> tuple[int, int, int, int]:
    """For operators that take one token at a time."""
    return b.pick((8, 256, 16, 64), (1, 6, 2, 32))


def qkv(b: Bench, shape: tuple[int, ...], unit_keys: bool = False) -> list[torch.Tensor]:
    q, k, v = (b.normal(*shape) for _ in range(3))
    return [b.leaf(q), b.leaf(F.normalize(k, dim=-1) if unit_keys else k), b.leaf(v)]


def decay(b: Bench, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return b.leaf(F.logsigmoid(b.normal(*shape)) / 8, dtype)


def rate(b: Bench, shape: tuple[int, ...]) -> torch.Tensor:
    return b.leaf(b.normal(*shape[:3]).sigmoid())


def state(b: Bench, shape: tuple[int, ...]) -> dict[str, Any]:
    batch, _, heads, size = shape
    return {"initial_state": b.input(batch, heads, size, size, dtype=torch.float32), "output_final_state": True}


@case("fla.chunk_kda", CHAINED)
def chunk_kda(b: Bench) -> Any:
    shape = sizes(b)
    given = *qkv(b, shape), decay(b, *shape), rate(b, shape)
    return op("chunk_kda")(*given, use_qk_l2norm_in_kernel=True, **state(b, shape))


@case("fla.chunk_rwkv7", CHAINED)
def chunk_rwkv7(b: Bench) -> Any:
    shape = sizes(b, 64)
    (r, k, v), unit = qkv(b, shape), F.normalize(b.normal(*shape), dim=-1)
    a, scaled = b.leaf(-unit), b.leaf(unit * b.normal(*shape).sigmoid())
    return op("chunk_rwkv7")(r, decay(b, *shape, dtype=b.half), k, v, a, scaled, **state(b, shape))


@case("fla.chunk_gated_delta_rule", CHAINED)
def chunk_gated_delta_rule(b: Bench) -> Any:
    """Triton 3.6 miscompiles the gated backward pass on Hopper, so the library's PyTorch version is the reference."""
    shape = sizes(b)
    q, k, v = qkv(b, shape, unit_keys=True)
    gates = {"g": decay(b, *shape[:3]), "beta": rate(b, shape), **state(b, shape)}
    if not b.reference:
        return op("chunk_gated_delta_rule")(q, k, v, **gates)
    out, final = find("fla.ops.gated_delta_rule.naive:naive_chunk_gated_delta_rule")(q, k, v, **gates)
    return out.to(b.half), final


@case("fla.chunk_simple_gla", CHAINED)
def chunk_simple_gla(b: Bench) -> Any:
    """It shares that backward kernel; the recurrent form is the reference."""
    shape = sizes(b)
    function = op("fused_recurrent_simple_gla" if b.reference else "chunk_simple_gla")
    return function(*qkv(b, shape), g=decay(b, *shape[:3]), **state(b, shape))


@case("fla.chunk_delta_rule", CHAINED)
def chunk_delta_rule(b: Bench) -> Any:
    shape = sizes(b)
    return op("chunk_delta_rule")(*qkv(b, shape, unit_keys=True), rate(b, shape), **state(b, shape))


@case("fla.chunk_gla", CHAINED)
def chunk_gla(b: Bench) -> Any:
    shape = sizes(b)
    return op("chunk_gla")(*qkv(b, shape), decay(b, *shape), **state(b, shape))


@case("fla.chunk_gla_packed", CHAINED)
def chunk_gla_packed(b: Bench) -> Any:
    """Sequences of different lengths, end to end."""
    shape = b.pick((1, 8192, 8, 64), (1, 80, 1, 32))
    ends = torch.tensor(b.pick([0, 1000, 1037, 5000, 8192], [0, 13, 80]), device=b.device)
    return op("chunk_gla")(*qkv(b, shape), decay(b, *shape), cu_seqlens=ends, output_final_state=True)[0]


@case("fla.chunk_rwkv6", CHAINED)
def chunk_rwkv6(b: Bench) -> Any:
    shape = sizes(b, 64)
    return op("chunk_rwkv6")(*qkv(b, shape), decay(b, *shape), b.input(*shape[2:]), **state(b, shape))


@case("fla.chunk_gsa", CHAINED)
def chunk_gsa(b: Bench) -> Any:
    shape = sizes(b, 64)
    return op("chunk_gsa")(*qkv(b, shape), b.input(*shape, scale=0.1), decay(b, *shape))[0]


@case("fla.chunk_retention", CHAINED)
def chunk_retention(b: Bench) -> Any:
    return op("chunk_retention")(*qkv(b, sizes(b)), **state(b, sizes(b)))


@case("fla.fused_chunk_linear_attn", CHAINED)
def fused_chunk_linear_attn(b: Bench) -> Any:
    shape = sizes(b, 64)
    return op("fused_chunk_linear_attn")(*qkv(b, shape), normalize=False, **state(b, shape))


@case("fla.parallel_attn", CHAINED)
def parallel_attn(b: Bench) -> Any:
    return op("parallel_attn")(*qkv(b, sizes(b)))


@case("fla.parallel_forgetting_attn", CHAINED)
def parallel_forgetting_attn(b: Bench) -> Any:
    shape = sizes(b, 64)
    return op("parallel_forgetting_attn")(*qkv(b, shape), decay(b, *shape[:3]))


@case("fla.parallel_simple_gla", CHAINED)
def parallel_simple_gla(b: Bench) -> Any:
    shape = sizes(b, 64)
    return op("parallel_simple_gla")(*qkv(b, shape), decay(b, *shape[:3]))[0]


@case("fla.parallel_based", CHAINED)
def parallel_based(b: Bench) -> Any:
    shape = b.pick((4, 2048, 8, 64), (1, 128, 1, 32))
    q, k = (b.input(*shape[:3], 16, scale=0.5) for _ in range(2))
    return op("parallel_based")(q, k, b.input(*shape))


@case("fla.fused_recurrent_gla")
def fused_recurrent_gla(b: Bench) -> Any:
    return op("fused_recurrent_gla")(*qkv(b, steps(b)), decay(b, *steps(b)), **state(b, steps(b)))


@case("fla.fused_recurrent_delta_rule")
def fused_recurrent_delta_rule(b: Bench) -> Any:
    shape = steps(b)
    return op("fused_recurrent_delta_rule")(*qkv(b, shape, unit_keys=True), rate(b, shape), **state(b, shape))


@case("fla.fused_recurrent_rwkv6")
def fused_recurrent_rwkv6(b: Bench) -> Any:
    shape = steps(b)
    return op("fused_recurrent_rwkv6")(*qkv(b, shape), decay(b, *shape), b.input(*shape[2:]))[0]


@case("fla.fused_recurrent_hgrn")
def fused_recurrent_hgrn(b: Bench) -> Any:
    shape = b.pick((16, 512, 2048), (2, 6, 80))
    return op("fused_recurrent_hgrn")(b.input(*shape), decay(b, *shape))[0]


@case("fla.causal_conv1d")
def causal_conv1d(b: Bench) -> Any:
    *shape, width = b.pick((4, 2048, 2048), (1, 40, 48))
    given = b.input(*shape, width), b.input(width, 4), b.input(width)
    return find("fla.modules.causal_conv1d:causal_conv1d")(*given, activation="silu")[0]


@case("fla.rms_norm_gated")
def rms_norm_gated(b: Bench) -> Any:
    shape = sizes(b)
    given = b.input(*shape), b.input(*shape), b.input(shape[3]), None
    return find("fla.modules.norm.fused_norm_gate:rms_norm_gated")(*given)


@case("fla.rotary")
def rotary(b: Bench) -> Any:
    _, length, _, size = sizes(b)
    angles = b.normal(length, size // 2)
    given = b.input(*sizes(b)), angles.cos().to(b.half), angles.sin().to(b.half)
    return find("fla.modules.rotary:rotary_embedding")(*given)
