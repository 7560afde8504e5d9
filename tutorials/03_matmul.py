"""Matrix multiplication: two-dimensional tiles, loops and tensor cores.

A program owns one tile of the result and walks along K. The source says only that. The compiler picks the tensor-core
instructions, stages the operands in shared memory, and loads the next ones while it multiplies these.
"""

import numpy as np
from target import ON_CPU, SIMULATED, check, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # A column of row numbers and a row of column numbers broadcast to a tile, as in NumPy.
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        # Zeros past the edges add nothing, so any size works.
        left = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * N + n, (k[:, None] < K) & (n < N), other=0.0)
        total = tl.dot(left, right, total)
    # A store converts to the array's type. An activation applied to `total` here would cost no memory traffic.
    tl.store(c + m * N + n, total, (m < M) & (n < N))


M, N, K = (200, 272, 176) if SIMULATED else (1024,) * 3 if ON_CPU else (4096,) * 3
random = np.random.default_rng(0)
left, right = (random.standard_normal(shape, np.float32).astype(np.float16) for shape in ((M, K), (K, N)))
a, b, c = to_target(left), to_target(right), zeros((M, N), np.float16)


def launch():
    grid = tilepy.cdiv(M, 128), tilepy.cdiv(N, 256)
    return matmul[grid](a, b, c, M, N, K, BM=128, BN=256, BK=64, num_warps=8, num_stages=3)


compiled = launch()
check("matmul", c, left.astype(np.float32) @ right.astype(np.float32), 1e-3)
if not ON_CPU:
    instruction = next(word for word in compiled.asm["ptx"].split() if "mma" in word and ".f16" in word)
    print(f"it uses {instruction} and {compiled.metadata.shared // 1024} KiB of shared memory")
if not SIMULATED:
    print(f"{2 * M * N * K / tilepy.testing.do_bench(launch) / 1e6:,.0f} GFLOP/s")
