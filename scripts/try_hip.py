"""Runs add, softmax, matmul and attention on an AMD GPU, and compares them with NumPy. Needs nothing else.

TILEPY_SIMULATE=gfx942 runs it without a GPU.
"""

from typing import Any

import numpy as np

import tilepy
import tilepy.language as tl


@tilepy.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@tilepy.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), column < width)


@tilepy.jit
def matmul(a, b, out, M, N, K, BLOCK: tl.constexpr, STEP: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), 0)
        right = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N), 0)
        total = tl.dot(left, right, total)
    tl.store(out + m * N + n, total, (m < M) & (n < N))


@tilepy.jit
def attention(q, k, v, out, length, scale, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    first = tl.arange(0, BLOCK)[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    own = tl.program_id(0) * BLOCK * DEPTH + first
    queries = tl.load(q + own)
    peak, mass = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DEPTH), tl.float32)
    for start in range(0, length, BLOCK):
        scores = tl.dot(queries, tl.load(k + start * DEPTH + first).T) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(weights.to(tl.float16), tl.load(v + start * DEPTH + first), total * decay[:, None])
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    tl.store(out + own, total / mass[:, None])


def check(kernel: Any, grid: tuple[int, ...], inputs: list[Any], wanted: Any, *rest: float) -> None:
    out = tilepy.to_device(np.zeros(wanted.shape, np.float32), "hip")
    compiled = kernel[grid](*(tilepy.to_device(x, "hip") for x in inputs), out, *rest)
    error = np.abs(out.numpy() - wanted).max() / np.abs(wanted).max()
    verdict = f"on {compiled.metadata.target.arch}: error {error:.1e}"
    if not error < (2e-3 if kernel is attention else 1e-5):
        raise SystemExit(f"{compiled.name} is wrong {verdict}")
    print(f"{compiled.name} is right {verdict}")


def reference_softmax(x: Any) -> Any:
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def main() -> None:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, 20, 777), np.float32)
    check(add, (tilepy.cdiv(x.size, 1024),), [x, y], x + y, x.size, 1024)
    check(softmax, (20,), [x], reference_softmax(x), 777, 1024)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((100, 208), (208, 112)))
    check(matmul, (2, 2), [a, b], a.astype(float) @ b.astype(float), 100, 112, 208, 64, 32)
    q, k, v = random.standard_normal((3, 192, 64)).astype(np.float16)
    wanted = reference_softmax(q.astype(float) @ k.T.astype(float) / 8) @ v
    check(attention, (3,), [q, k, v], wanted, 192, 1 / 8, 64, 64)


if __name__ == "__main__":
    main()
