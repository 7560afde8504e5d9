"""A convolution as an implicit matrix product, with tiles that the tuner chooses.

Each output pixel is a row, each filter a column, and the inner axis runs over taps and channels. The matrix of patches
is never built: the loads compute where its elements lie.
"""

import numpy as np
from target import ON_GPU, check, to_target, zeros

import tilepy
import tilepy.language as tl


# No list of configs: the annotations are the space, and num_warps and num_stages are searched too. A space this large
# is sampled where it looks promising, for at most `budget` seconds. Batches of about one size share a result.
@tilepy.autotune(key=["pixels", "C", "F"], buckets={"pixels": tilepy.next_power_of_2}, budget=5)
@tilepy.jit
def convolve(
    x, filters, out, pixels, H, W, C, F, TAPS: tl.constexpr,
    BM: tl.tunable(64, 128, 256), BN: tl.tunable(64, 128, 256), BK: tl.tunable(32, 64),
):  # fmt: skip
    """x is batch x H x W x C, filters F x TAPS x TAPS x C, and out batch x H x W x F."""
    tl.static_assert(BM * BN <= 128 * 256)  # rules out the largest tiles
    pixel = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    f = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    row, column = pixel // W % H, pixel % W
    total = tl.zeros((BM, BN), tl.float32)
    steps = tl.cdiv(C, BK)
    for step in range(TAPS * TAPS * steps):
        tap, channel = step // steps, step % steps * BK + tl.arange(0, BK)
        down, right = tap // TAPS - TAPS // 2, tap % TAPS - TAPS // 2
        inside = (pixel < pixels) & (row + down >= 0) & (row + down < H) & (column + right >= 0) & (column + right < W)
        patches = tl.load(x + (pixel + down * W + right) * C + channel[None, :], inside & (channel[None, :] < C))
        weights = tl.load(filters + (f * TAPS * TAPS + tap) * C + channel[:, None], (f < F) & (channel[:, None] < C))
        total += patches @ weights
    tl.store(out + pixel * F + f, total, (pixel < pixels) & (f < F))


batch, H, W, C, F = (16, 56, 56, 128, 256) if ON_GPU else (1, 9, 7, 32, 48)
random = np.random.default_rng(0)
X, FILTERS = (random.standard_normal(s, np.float32).astype(np.float16) for s in ((batch, H, W, C), (F, 3, 3, C)))
out, pixels = zeros((batch, H, W, F), np.float16), batch * H * W


def grid(args):
    return tilepy.cdiv(pixels, args["BM"]), tilepy.cdiv(F, args["BN"])


convolve[grid](to_target(X), to_target(FILTERS), out, pixels, H, W, C, F, TAPS=3)
padded = np.pad(X.astype(np.float32), ((0, 0), (1, 1), (1, 1), (0, 0)))
want = sum(padded[:, i : i + H, j : j + W] @ FILTERS[:, i, j].T.astype(np.float32) for i in range(3) for j in range(3))
check("convolution", out, want, 1e-3)
print(convolve.tuning_report())  # run this file again: the result then comes from disk
