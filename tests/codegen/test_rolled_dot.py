"""Dots without tensor cores that are large enough to keep a loop over K."""

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host


@tilepy.jit
def product(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, A_BY_ROWS: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    x = tl.load(a + (m * K + k[None, :] if A_BY_ROWS else m + k[None, :] * M))
    tl.store(out + m * N + n, tl.dot(x, tl.load(b + k[:, None] * N + n), input_precision="ieee"))


@pytest.mark.parametrize("M, N, K, by_rows", [(64, 64, 128, True), (128, 64, 64, False)])
def test_exact_float32_products(M, N, K, by_rows):
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in [(M, K), (K, N)])
    out = dev(np.zeros((M, N), np.float32))
    product[(1,)](dev(a if by_rows else a.T), dev(b), out, M, N, K, by_rows)
    assert (host(out) == a @ b).all()
