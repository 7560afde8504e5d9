"""What tilepy's language allows beyond Triton's: any tile size, indexing, and Python's control flow."""

import numpy as np
from target import check, to_target, zeros

import tilepy
import tilepy.language as tl

TOLERANCE = 1e-6  # a plain global: kernels may read it, and compile again if it changes
random = np.random.default_rng(0)


@tilepy.jit
def rotate(x, angles, out, D: tl.constexpr):
    """Rotary embedding on heads of any size. There are no masks, as a tile need not be a power of two."""
    at = tl.program_id(0) * D + tl.arange(0, D)
    head, angle = tl.load(x + at), tl.load(angles + tl.arange(0, D // 2))
    even, odd = head[::2], head[1::2]  # slices are as in NumPy
    turned = tl.stack((even * tl.cos(angle) - odd * tl.sin(angle), even * tl.sin(angle) + odd * tl.cos(angle)), 1)
    tl.store(out + at, turned.reshape(D))


X, ANGLES = random.standard_normal((5, 96), np.float32), random.standard_normal(48, np.float32)
out = zeros(X.shape, np.float32)
rotate[(5,)](to_target(X), to_target(ANGLES), out, D=96)
check("rotation", out, (X.view(np.complex64) * np.exp(1j * ANGLES)).astype(np.complex64).view(np.float32), 1e-5)


@tilepy.jit
def solve(matrices, sides, out, N: tl.constexpr):
    """Gauss-Seidel iteration, until nothing changes any more."""
    i = tl.arange(0, N)
    a = tl.load(matrices + (tl.program_id(0) * N + i[:, None]) * N + i[None, :])
    b, x = tl.load(sides + tl.program_id(0) * N + i), tl.zeros((N,), tl.float32)
    rounds = 0
    while True:
        before = x  # tiles are values: the assignment below leaves this one alone
        for row in range(N):  # an index may be known only at run time
            x[row] = x[row] + (b[row] - tl.sum(a[row] * x)) / a[row, row]
        rounds += 1
        if tl.sum((x - before) ** 2) < TOLERANCE**2 or not 0 <= rounds < 100:
            break
    tl.store(out + tl.program_id(0) * N + i, x)


A = random.standard_normal((3, 6, 6), np.float32) + 8 * np.eye(6, dtype=np.float32)
B, out = random.standard_normal((3, 6), np.float32), zeros((3, 6), np.float32)
solve[(3,)](to_target(A), to_target(B), out, N=6)
check("solution", out, np.linalg.solve(A, B[..., None])[..., 0], 1e-5)


@tilepy.jit
def features(points, mix, order, out, SCALES: tl.constexpr):
    """Small products, compile-time lists, joining and scattering."""
    i, j = tl.arange(0, 10)[:, None], tl.arange(0, 3)
    mixed = tl.load(points + i * 3 + j[None, :]) @ tl.load(mix + j[:, None] * 3 + j[None, :])  # a dot of any shape
    columns = []
    for number, scale in enumerate(SCALES):  # unrolled while compiling
        if number in (1, 3):
            continue
        columns.append(abs(mixed) * scale)
    both = tl.cat(columns[0], columns[-1], dim=1)  # in order, along any axis
    peaks = tl.reduce(both, 1, lambda x, y: tl.maximum(x, y))
    place = tl.arange(0, 10)
    tl.store(out + place, tl.scatter(tl.zeros_like(peaks), tl.load(order + place), peaks, 0))


POINTS, MIX = (random.integers(-4, 5, shape).astype(np.float32) for shape in ((10, 3), (3, 3)))
ORDER, out, want = random.permutation(10).astype(np.int32), zeros(10, np.float32), np.zeros(10)
features[(1,)](to_target(POINTS), to_target(MIX), to_target(ORDER), out, SCALES=(1.0, 100.0, 2.0, 100.0))
want[ORDER] = 2 * np.abs(POINTS @ MIX).max(1)
check("each feature", out, want, 0)
