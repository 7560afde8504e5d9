"""Causal flash attention: two chained products and a running softmax.

softmax(Q K^T) V is computed without ever storing the scores. A program keeps a tile of queries and streams over the
keys. It tracks each row's greatest score so far, and fades what it has summed whenever that rises (Dao et al., 2022).
"""

import math

import numpy as np
from target import ON_GPU, check, to_numpy, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.jit
def absorb(state, queries, k, v, rows, keys, length, scale, D: tl.constexpr, DIAGONAL: tl.constexpr):
    """Adds one tile of keys. A constexpr `if` is decided while compiling, so only the diagonal pays for masking."""
    mixed, greatest, total = state
    at = keys[:, None] * D + tl.arange(0, D)[None, :]
    scores = tl.dot(queries, tl.load(k + at, keys[:, None] < length, other=0.0).T) * scale
    if DIAGONAL:
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
    risen = tl.maximum(greatest, tl.max(scores, 1))
    weights = tl.exp2(scores - risen[:, None])
    fade = tl.exp2(greatest - risen)
    values = tl.load(v + at, keys[:, None] < length, other=0.0)
    return tl.dot(weights.to(values.dtype), values, mixed * fade[:, None]), risen, total * fade + tl.sum(weights, 1)


@tilepy.jit
def attention(q, k, v, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * length * D
    first = tl.program_id(0) * BM
    rows = first + tl.arange(0, BM)
    at = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + at, rows[:, None] < length, other=0.0)
    state = tl.zeros((BM, D), tl.float32), tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    for start in range(0, first, BN):
        state = absorb(state, queries, k + head, v + head, rows, start + tl.arange(0, BN), length, scale, D, False)
    for start in range(first, first + BM, BN):
        state = absorb(state, queries, k + head, v + head, rows, start + tl.arange(0, BN), length, scale, D, True)
    mixed, _, total = state
    tl.store(out + at, mixed / total[:, None], rows[:, None] < length)


heads, length, D = (32, 4096, 128) if ON_GPU else (2, 200, 64)
Q, K, V = np.random.default_rng(0).standard_normal((3, heads, length, D), np.float32).astype(np.float16)
q, k, v, out = to_target(Q), to_target(K), to_target(V), zeros(Q.shape, np.float16)


def launch():
    scale = math.log2(math.e) / math.sqrt(D)  # the GPU's exponential is in base 2
    attention[(tilepy.cdiv(length, 128), heads)](q, k, v, out, length, scale, D, BM=128, BN=64, num_warps=8)


launch()
weights = np.tril(np.exp(Q[-1].astype(np.float64) @ K[-1].T.astype(np.float64) / math.sqrt(D)))
check("attention", to_target(to_numpy(out)[-1]), weights @ V[-1] / weights.sum(1, keepdims=True), 2e-3)
if ON_GPU:
    print(f"{2 * heads * length * length * D / tilepy.testing.do_bench(launch) / 1e9:.0f} TFLOP/s")
