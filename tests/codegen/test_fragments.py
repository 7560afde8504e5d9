"""Registers of a wgmma's left operand that are set before a loop are copied inside it, or ptxas would reuse them."""

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import TARGET, dev, host

pytestmark = pytest.mark.skipif(TARGET not in ("sm_90", "cuda"), reason="needs wgmma")


@tilepy.jit
def chunks(q, k, v, out, trips, MASKED: tl.constexpr):
    i = tl.arange(0, 64)
    for trip in range(trips):
        at = (trip * 64 + i[:, None]) * 64 + i[None, :]
        scores = tl.dot(tl.load(q + at), tl.trans(tl.load(k + at)))
        if MASKED:
            scores = tl.where(i[:, None] > i[None, :], scores, 0.0)
        tl.store(out + at, tl.dot(scores.to(tl.float16), tl.load(v + at)))


@pytest.mark.parametrize("masked", [False, True])
def test_a_causal_mask_makes_part_of_the_operand_constant(masked):
    q, k, v = np.random.default_rng(0).integers(-2, 3, (3, 3, 64, 64)).astype(np.float16)
    out = dev(np.zeros(q.shape, np.float32))
    compiled = chunks[(1,)](dev(q), dev(k), dev(v), out, 3, masked)
    scores = q.astype(np.float32) @ k.swapaxes(1, 2)
    np.testing.assert_array_equal(host(out), (np.tril(scores, -1) if masked else scores) @ v)
    assert ("prmt.b32 copy" in compiled.asm["ptx"]) == masked


def test_the_copies_keep_the_products_in_flight():
    compiled = chunks.compile(*[tl.float16] * 3, tl.float32, 3, True, target="sm_90")
    assert "prmt.b32 copy" in compiled.asm["ptx"]
    assert "registers" in compiled._assembler_log and "C75" not in compiled._assembler_log
