"""Layer normalisation and its backward pass: helpers, and sums across programs.

    unit = (x - mean(x)) * scale,  scale = 1 / sqrt(variance(x) + eps),  y = unit * weight + bias

The gradient of x needs one row at a time. Those of the weight and bias sum over all rows: each program adds up its own
rows in registers, and joins the others with one atomic addition at the end.
"""

import numpy as np
from target import ON_GPU, check, to_target, zeros

import tilepy
import tilepy.language as tl


@tilepy.jit
def normalize(pointers, inside, width, eps):
    """Kernels can call other @jit functions, which are inlined."""
    row = tl.load(pointers, inside, other=0.0)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + eps)
    return centred * scale, scale


@tilepy.jit
def forward(x, weight, bias, y, width, eps, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    at = tl.program_id(0) * width + column
    unit, _ = normalize(x + at, inside, width, eps)
    tl.store(y + at, unit * tl.load(weight + column, inside) + tl.load(bias + column, inside), inside)


@tilepy.jit
def backward(x, weight, dy, dx, dweight, dbias, rows, width, eps, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    w = tl.load(weight + column, inside, other=0.0)
    weight_sum = tl.zeros((BLOCK,), tl.float32)
    bias_sum = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = row * width + column
        # The row has to be read anyway, so its statistics are computed again, not stored.
        unit, scale = normalize(x + at, inside, width, eps)
        incoming = tl.load(dy + at, inside, other=0.0)
        dunit = incoming * w
        tl.store(dx + at, scale * (dunit - (tl.sum(dunit, 0) + unit * tl.sum(dunit * unit, 0)) / width), inside)
        weight_sum += incoming * unit
        bias_sum += incoming
    # The order of atomic additions varies, and the last bits of the sums with it.
    tl.atomic_add(dweight + column, weight_sum, inside, sem="relaxed")
    tl.atomic_add(dbias + column, bias_sum, inside, sem="relaxed")


rows, width, programs = (8192, 3000, 512) if ON_GPU else (13, 300, 4)
eps, block = 1e-5, tilepy.next_power_of_2(width)
random = np.random.default_rng(0)
X, DY = random.standard_normal((2, rows, width), np.float32)
W, B = random.standard_normal((2, width), np.float32)

x, dy, weight, bias = map(to_target, (X, DY, W, B))
y, dx, dweight, dbias = (zeros(like.shape, np.float32) for like in (X, X, W, B))
forward[(rows,)](x, weight, bias, y, width, eps, BLOCK=block)
backward[(programs,)](x, weight, dy, dx, dweight, dbias, rows, width, eps, BLOCK=block)

scale = 1 / np.sqrt(X.var(1, keepdims=True, dtype=np.float64) + eps)
unit, dunit = (X - X.mean(1, keepdims=True)) * scale, DY * W
check("y", y, unit * W + B, 1e-5)
check("dx", dx, scale * (dunit - dunit.mean(1, keepdims=True) - unit * (dunit * unit).mean(1, keepdims=True)), 1e-5)
check("dweight", dweight, (DY * unit).sum(0), 1e-5)
check("dbias", dbias, DY.sum(0, np.float64), 1e-5)
