"""The kernels of a transformer block, forward and backward. They use only what Triton has too."""

import tilepy
import tilepy.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@tilepy.jit
def normalize(pointers, inside, width, eps):
    row = tl.load(pointers, inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + eps)
    return centred * scale, scale


@tilepy.jit
def norm_forward(x, weight, bias, y, width, eps, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside, at = column < width, tl.program_id(0).to(tl.int64) * width + column
    unit, _ = normalize(x + at, inside, width, eps)
    tl.store(y + at, unit * tl.load(weight + column, inside) + tl.load(bias + column, inside), inside)


@tilepy.jit
def norm_backward(x, weight, dy, dx, sums, rows, width, eps, BLOCK: tl.constexpr):
    """Each program leaves its share of the weight's and the bias's gradients in `sums`."""
    column = tl.arange(0, BLOCK)
    inside = column < width
    w = tl.load(weight + column, inside, other=0.0).to(tl.float32)
    dweight, dbias = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * width + column
        unit, scale = normalize(x + at, inside, width, eps)
        incoming = tl.load(dy + at, inside, other=0.0).to(tl.float32)
        dunit = incoming * w
        tl.store(dx + at, scale * (dunit - (tl.sum(dunit, 0) + unit * tl.sum(dunit * unit, 0)) / width), inside)
        dweight += incoming * unit
        dbias += incoming
    tl.store(sums + 2 * tl.program_id(0) * width + column, dweight, inside)
    tl.store(sums + (2 * tl.program_id(0) + 1) * width + column, dbias, inside)


@tilepy.jit
def gelu(x, dy, out, count, BLOCK: tl.constexpr):
    """GPT-2's tanh form, written with a sigmoid. With `dy`, the gradient; passing None compiles that branch away."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < count).to(tl.float32)
    gate = tl.sigmoid(1.5957691216057308 * v * (1 + 0.044715 * v * v))
    if dy is None:
        result = v * gate
    else:
        slope = 1.5957691216057308 * (1 + 3 * 0.044715 * v * v)
        result = tl.load(dy + at, at < count) * gate * (1 + v * (1 - gate) * slope)
    tl.store(out + at, result, at < count)


@tilepy.jit
def loss_forward(logits, labels, losses, totals, classes, BLOCK: tl.constexpr):
    """Cross-entropy of one row. `totals` keeps its log-sum-exp. A negative label has no loss."""
    row = tl.program_id(0).to(tl.int64)
    greatest, total = float("-inf"), 0.0
    for start in range(0, classes, BLOCK):
        column = start + tl.arange(0, BLOCK)
        part = tl.load(logits + row * classes + column, column < classes, other=float("-inf")).to(tl.float32)
        risen = tl.maximum(greatest, tl.max(part, 0))
        total = total * tl.exp(greatest - risen) + tl.sum(tl.exp(part - risen), 0)
        greatest = risen
    label, log_total = tl.load(labels + row), greatest + tl.log(total)
    right = tl.load(logits + row * classes + label, label >= 0, other=0.0).to(tl.float32)
    tl.store(totals + row, log_total)
    tl.store(losses + row, tl.where(label >= 0, log_total - right, 0.0))


@tilepy.jit
def loss_backward(logits, labels, totals, dlosses, dlogits, classes, BLOCK: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, label = row * classes + column, tl.load(labels + row)
    chance = tl.exp(tl.load(logits + at, column < classes).to(tl.float32) - tl.load(totals + row))
    weight = tl.where(label >= 0, tl.load(dlosses + row), 0.0)
    tl.store(dlogits + at, (chance - (column == label)) * weight, column < classes)


# Attention reads the projection as it lies, batch x length x 3 x heads x D, so nothing is split or transposed.


@tilepy.jit
def load_rows(base, rows, length, stride, D: tl.constexpr):
    return tl.load(base + rows[:, None] * stride + tl.arange(0, D)[None, :], rows[:, None] < length, other=0.0)


@tilepy.jit
def store_rows(base, rows, length, stride, tile):
    tl.store(base + rows[:, None] * stride + tl.arange(0, tile.shape[1])[None, :], tile, rows[:, None] < length)


@tilepy.jit(do_not_specialize=["length", "first"])
def attention_forward(
    qkv, out, totals, length, first, WIDTH: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """The rows from `first` on. `totals`, if given, keeps each row's log-sum-exp in base 2."""
    head, batch = tl.program_id(1), tl.program_id(2).to(tl.int64)
    q = qkv + batch * length * 3 * WIDTH + head * D
    rows = first + tl.program_id(0) * BM + tl.arange(0, BM)
    queries = load_rows(q, rows, length, 3 * WIDTH, D)
    mixed, greatest, total = (
        tl.zeros((BM, D), tl.float32),
        tl.full((BM,), -1e30, tl.float32),
        tl.zeros((BM,), tl.float32),
    )
    for start in range(0, tl.minimum(first + (tl.program_id(0) + 1) * BM, length), BN):
        keys = start + tl.arange(0, BN)
        scores = tl.dot(queries, load_rows(q + WIDTH, keys, length, 3 * WIDTH, D).T) * (LOG2_E * D**-0.5)
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        risen = tl.maximum(greatest, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - risen[:, None]), tl.exp2(greatest - risen)
        values = load_rows(q + 2 * WIDTH, keys, length, 3 * WIDTH, D)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None])
        greatest, total = risen, total * fade + tl.sum(weights, 1)
    store_rows(out + batch * length * WIDTH + head * D, rows - first, length - first, WIDTH, mixed / total[:, None])
    if totals is not None:
        tl.store(totals + (batch * (WIDTH // D) + head) * length + rows, greatest + tl.log2(total), rows < length)


@tilepy.jit
def attention_backward_queries(
    qkv, out, dout, totals, drifts, dqkv, length, WIDTH: tl.constexpr, D: tl.constexpr, B: tl.constexpr
):
    """It also leaves each row's sum of out * dout in `drifts`, for the kernel below."""
    head, batch = tl.program_id(1), tl.program_id(2).to(tl.int64)
    packed, plain = batch * length * 3 * WIDTH + head * D, batch * length * WIDTH + head * D
    rows = tl.program_id(0) * B + tl.arange(0, B)
    at = (batch * (WIDTH // D) + head) * length + rows
    queries, incoming = (
        load_rows(qkv + packed, rows, length, 3 * WIDTH, D),
        load_rows(dout + plain, rows, length, WIDTH, D),
    )
    drift = tl.sum(load_rows(out + plain, rows, length, WIDTH, D).to(tl.float32) * incoming, 1)
    tl.store(drifts + at, drift, rows < length)
    total, dq = tl.load(totals + at, rows < length, other=0.0), tl.zeros((B, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * B, B):
        keys = start + tl.arange(0, B)
        k = load_rows(qkv + packed + WIDTH, keys, length, 3 * WIDTH, D)
        v = load_rows(qkv + packed + 2 * WIDTH, keys, length, 3 * WIDTH, D)
        weights = tl.exp2(tl.dot(queries, k.T) * (LOG2_E * D**-0.5) - total[:, None])
        dscores = tl.where(keys[None, :] <= rows[:, None], weights, 0.0) * (tl.dot(incoming, v.T) - drift[:, None])
        dq = tl.dot(dscores.to(k.dtype), k, dq)
    store_rows(dqkv + packed, rows, length, 3 * WIDTH, dq * D**-0.5)


@tilepy.jit
def attention_backward_keys(
    qkv, dout, totals, drifts, dqkv, length, WIDTH: tl.constexpr, D: tl.constexpr, B: tl.constexpr
):
    """A program keeps a tile of keys and values, and streams over the queries that see them."""
    head, batch = tl.program_id(1), tl.program_id(2).to(tl.int64)
    packed, plain = batch * length * 3 * WIDTH + head * D, batch * length * WIDTH + head * D
    keys = tl.program_id(0) * B + tl.arange(0, B)
    k = load_rows(qkv + packed + WIDTH, keys, length, 3 * WIDTH, D)
    v = load_rows(qkv + packed + 2 * WIDTH, keys, length, 3 * WIDTH, D)
    dk, dv = tl.zeros((B, D), tl.float32), tl.zeros((B, D), tl.float32)
    for start in range(tl.program_id(0) * B, length, B):
        rows = start + tl.arange(0, B)
        at = (batch * (WIDTH // D) + head) * length + rows
        queries, incoming = (
            load_rows(qkv + packed, rows, length, 3 * WIDTH, D),
            load_rows(dout + plain, rows, length, WIDTH, D),
        )
        total, drift = tl.load(totals + at, rows < length, other=0.0), tl.load(drifts + at, rows < length, other=0.0)
        weights = tl.exp2(tl.dot(k, queries.T) * (LOG2_E * D**-0.5) - total[None, :])
        weights = tl.where(keys[:, None] <= rows[None, :], weights, 0.0)
        dv = tl.dot(weights.to(v.dtype), incoming, dv)
        dk = tl.dot((weights * (tl.dot(v, incoming.T) - drift[None, :])).to(k.dtype), queries, dk)
    store_rows(dqkv + packed + WIDTH, keys, length, 3 * WIDTH, dk * D**-0.5)
    store_rows(dqkv + packed + 2 * WIDTH, keys, length, 3 * WIDTH, dv)
