"""A fused shift-convolution: an operator that no vendor library has.

Each channel is moved by its own offset, and a 1 x 1 convolution mixes the channels. Done in two steps, the moved image
goes through memory. Here the load that feeds the product does the moving.
"""

import numpy as np
from target import ON_GPU, check, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.autotune(key=["pixels", "C", "F"], num_warps=(4, 8), num_stages=(2, 3, 4), budget=5)
@tilepy.jit
def shift_and_mix(
    x, shifts, mix, out, pixels, H, W, C, F,
    BF: tl.tunable(64, 128, 256), BP: tl.tunable(32, 64, 128), BC: tl.tunable(16, 32, 64, 128),
):  # fmt: skip
    """x is C x batch x H x W, shifts C x 2, mix F x C, and out F x batch x H x W."""
    pixel = tl.program_id(0) * BP + tl.arange(0, BP)[None, :]
    f = tl.program_id(1) * BF + tl.arange(0, BF)[:, None]
    row, column = pixel // W % H, pixel % W
    total = tl.zeros((BF, BP), tl.float32)
    for start in range(0, C, BC):
        channel = start + tl.arange(0, BC)[:, None]
        down, right = tl.load(shifts + 2 * channel, channel < C), tl.load(shifts + 2 * channel + 1, channel < C)
        inside = (row + down >= 0) & (row + down < H) & (column + right >= 0) & (column + right < W)
        moved = tl.load(x + channel * pixels + pixel + down * W + right, inside & (channel < C) & (pixel < pixels))
        total += tl.load(mix + f * C + channel.T, (f < F) & (channel.T < C)) @ moved
    tl.store(out + f * pixels + pixel, total, (f < F) & (pixel < pixels))


batch, H, W, C, F = (32, 32, 32, 512, 512) if ON_GPU else (2, 8, 6, 48, 64)
random = np.random.default_rng(0)
X, MIX = (random.standard_normal(shape, np.float32).astype(np.float16) for shape in ((C, batch, H, W), (F, C)))
SHIFTS = random.integers(-1, 2, (C, 2), np.int32)
given = to_target(X), to_target(SHIFTS), to_target(MIX)
out, pixels = zeros((F, batch, H, W), np.float16), batch * H * W


def launch():
    def grid(args):
        return tilepy.cdiv(pixels, args["BP"]), tilepy.cdiv(F, args["BF"])

    shift_and_mix[grid](*given, out, pixels, H, W, C, F)


launch()
padded = np.pad(X.astype(np.float32), ((0, 0), (0, 0), (1, 1), (1, 1)))
moved = np.stack([padded[c, :, 1 + i : 1 + i + H, 1 + j : 1 + j + W] for c, (i, j) in enumerate(SHIFTS)])
check("shift-convolution", out, np.tensordot(MIX.astype(np.float32), moved, 1), 1e-3)
print(f"chosen: {shift_and_mix.best_config}")
if ON_GPU:
    print(f"{2 * pixels * C * F / tilepy.testing.do_bench(launch) / 1e9:.0f} TFLOP/s")
