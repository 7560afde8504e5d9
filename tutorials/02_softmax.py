"""A fused softmax: reductions, and why fusing pays.

Written with array operations, softmax passes over memory five times. Here a program keeps its row in registers, so each
value is read once and written once.
"""

import numpy as np
from target import ON_GPU, SIMULATED, check, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * width + column  # 64 bits: the matrix may hold more than 2**31 values
    # Padding with -inf changes neither the maximum nor, after exp, the sum.
    row = tl.load(x + at, column < width, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), column < width)


rows, width = (8, 1000) if SIMULATED else (8192 if ON_GPU else 512, 4000)
scores = np.random.default_rng(0).standard_normal((rows, width), np.float32)
x, out = to_target(scores), zeros(scores.shape, np.float32)


def launch():
    softmax[(rows,)](x, out, width, BLOCK=tilepy.next_power_of_2(width), num_warps=8)


launch()
want = np.exp(scores.astype(np.float64))
check("softmax", out, want / want.sum(1, keepdims=True), 1e-5)
if not SIMULATED:
    print(f"{2 * scores.nbytes / tilepy.testing.do_bench(launch) / 1e6:.0f} GB/s")
