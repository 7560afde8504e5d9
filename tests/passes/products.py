"""Kernels with loops of products, their runs on small whole numbers, and ways to look at what they compile to."""

import os
import re
from unittest.mock import patch

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import TARGET, dev, host

on_hopper = pytest.mark.skipif(TARGET not in ("sm_90", "cuda"), reason="needs wgmma and TMA")
on_gpus = pytest.mark.skipif(not re.match("sm_|cuda", TARGET), reason="looks at NVIDIA code")


def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        x = tl.load(a + rows * 256 + depth[None, :], (rows < m) & (depth[None, :] < k), other=0)
        y = tl.load(b + depth[:, None] * 512 + columns, (depth[:, None] < k) & (columns < n), other=0)
        total = tl.dot(x, y, total)
    tl.store(c + rows * 512 + columns, total, (rows < m) & (columns < n))


def attend(q, k, v, out, keys, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """The shape of attention, in arithmetic that is exact."""
    d = tl.arange(0, D)
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + d[None, :]
    queries = tl.load(q + at)
    total = tl.zeros((BM, D), tl.float32)
    top = tl.full((BM,), -1e4, tl.float32)
    for start in range(0, keys, BN):
        key = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + key[None, :] * D + d[:, None]))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(tl.maximum(scores - higher[:, None], -2.0)).to(tl.float16)
        sign = tl.where(higher > top, -1.0, 1.0)
        total = tl.dot(weights, tl.load(v + key[:, None] * D + d[None, :]), total * sign[:, None])
        top = higher
    tl.store(out + at, total)


def small(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(np.float16)


def launch(function, grid, *args, without="", **options):
    """A fresh kernel reads TILEPY_DISABLE anew."""
    with patch.dict(os.environ, TILEPY_DISABLE=without):
        return tilepy.jit(function)[grid](*args, **options)


def run_matmul(m, n, k, tile=(128, 128, 64), **options):
    a, b, c = small(512, 256), small(256, 512), dev(np.full((512, 512), 7, np.float16))
    grid = tilepy.cdiv(m, tile[0]), tilepy.cdiv(n, tile[1])
    compiled = launch(matmul, grid, dev(a), dev(b), c, m, n, k, *tile, **options)
    expected = np.full((512, 512), 7, np.float32)
    expected[:m, :n] = a[:m, :k].astype(np.float32) @ b[:k, :n].astype(np.float32)
    np.testing.assert_array_equal(host(c), expected)
    return compiled


def run_attend(keys, d=128, tile=(128, 64), programs=1, **options):
    q, k, v = small(programs * tile[0], d), small(keys + 1, d, seed=1), small(keys + 1, d, seed=2)
    out = dev(np.full(q.shape, np.nan, np.float32))
    compiled = launch(attend, (programs,), dev(q), dev(k), dev(v), out, keys, d, *tile, **options)
    total, top = np.zeros(q.shape), np.full((len(q), 1), -1e4)
    for start in range(0, keys, tile[1]):
        scores = q.astype(float) @ k[start : start + tile[1]].T
        higher = np.maximum(top, scores.max(1, keepdims=True))
        weights = np.exp2(np.maximum(scores - higher, -2))
        total = total * np.where(higher > top, -1, 1) + weights @ v[start : start + tile[1]]
        top = higher
    np.testing.assert_array_equal(host(out), total)
    return compiled


def ops(compiled, *codes):
    """The lines of the laid-out IR that have one of these ops, from the op's name on."""
    return re.findall(rf"^ *(?:%.*? = )?((?:{'|'.join(codes)})\b.*)", compiled.asm["ttgir"], re.MULTILINE)


def names(compiled, *codes):
    return [line.split()[0] for line in ops(compiled, *codes)]


def remarked(compiled, words):
    return any(words in str(remark) for remark in compiled.remarks)
