"""Dropout with no stored mask: random numbers in a kernel.

`tl.rand(seed, offsets)` is a pure function of its arguments (Philox, with the same streams as Triton). So the backward
pass needs only the seed to drop the same elements again.
"""

import numpy as np
from target import ON_GPU, check, to_numpy, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.jit
def dropout_kernel(x, out, n, share, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.rand(seed, i) >= share
    tl.store(out + i, tl.where(kept, tl.load(x + i, i < n) / (1 - share), 0.0), i < n)


def dropout(x, share, seed, block=1024):
    out, (n,) = zeros(x.shape, x.dtype), x.shape
    dropout_kernel[(tilepy.cdiv(n, block),)](x, out, n, share, seed, BLOCK=block)
    return out


n = 1_000_000 if ON_GPU else 8000
values, gradients = np.random.default_rng(0).uniform(1, 2, (2, n)).astype(np.float32)

out = dropout(to_target(values), 0.25, seed=7)
kept = to_numpy(out) != 0
print(f"kept {kept.mean():.1%}")
assert abs(kept.mean() - 0.75) < 0.02
check("dropout", out, values * kept / 0.75, 1e-6)

# The mask depends on the seed and the offsets alone, and not on how they are cut into tiles.
check("its gradient", dropout(to_target(gradients), 0.25, seed=7, block=256), gradients * kept / 0.75, 1e-6)
assert not np.array_equal(to_numpy(dropout(to_target(values), 0.25, seed=8)) != 0, kept)
