"""Kernels of the kinds that training and serving stacks use. serving.py binds `triton` and `tl`."""
# ruff: noqa: F821


@triton.jit
def block_scaled(a, b, a_scales, b_scales, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr):
    """fp8, with a scale for each 128 of K in a row of a, and for each 128 x 128 block of b, which is N x K."""
    tile_m, tile_n = tile_of(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 16)
    m, n = (tile_m * BM + tl.arange(0, BM)) % M, (tile_n * BN + tl.arange(0, BN)) % N
    k, blocks = tl.arange(0, 128), tl.cdiv(K, 128)
    a += m[:, None] * K + k[None, :]
    b += n[None, :] * K + k[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for block in range(blocks):
        x = tl.load(a, k[None, :] < K - block * 128, other=0.0)
        y = tl.load(b, k[:, None] < K - block * 128, other=0.0)
        by_row, by_column = tl.load(a_scales + m * blocks + block), tl.load(b_scales + n // 128 * blocks + block)
        acc += tl.dot(x, y) * by_row[:, None] * by_column[None, :]
        a += 128
        b += 128
    m, n = tile_m * BM + tl.arange(0, BM)[:, None], tile_n * BN + tl.arange(0, BN)[None, :]
    tl.store(c + m * N + n, acc, (m < M) & (n < N))


@triton.jit
def quantized(a, b, scales, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """b is int8 and N x K, with a scale for each column; a is int8 too, or 16 bits wide."""
    tile_m, tile_n = tile_of(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN), 8)
    m, n = tile_m * BM + tl.arange(0, BM)[:, None], tile_n * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], m < M, other=0)
        acc += tl.dot(x, tl.load(b + n * K + k[:, None], n < N, other=0).to(x.dtype))
    tl.store(c + m * N + n, acc * tl.load(scales + n, n < N), (m < M) & (n < N))


@triton.jit
def split_k(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(tl.program_id(2) * BK, K, tl.num_programs(2) * BK):
        k = start + tl.arange(0, BK)
        acc = tl.dot(tl.load(a + m * K + k[None, :]), tl.load(b + k[:, None] * N + n), acc, input_precision=PRECISION)
    tl.atomic_add(c + m * N + n, acc)


@triton.jit
def batched(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    batch = tl.program_id(2)
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + (batch * M + m) * K + k[None, :], (m < M) & (k[None, :] < K), other=0.0)
        acc += tl.dot(x, tl.load(b + (batch * K + k[:, None]) * N + n, (k[:, None] < K) & (n < N), other=0.0))
    tl.store(c + (batch * M + m) * N + n, acc, (m < M) & (n < N))


@triton.jit
def gated(a, gate, up, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    g, u = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :])
        g += tl.dot(x, tl.load(gate + n * K + k[:, None]))
        u += tl.dot(x, tl.load(up + n * K + k[:, None]))
    tl.store(c + m * N + n, g * tl.sigmoid(g) * u)


@triton.jit
def experts(a, b, c, tokens, owners, count, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each block of rows gathers its tokens, and belongs to one expert."""
    token = tl.load(tokens + tl.program_id(1) * BM + tl.arange(0, BM)).to(tl.int64)[:, None]
    expert = tl.load(owners + tl.program_id(1)).to(tl.int64)
    if expert < 0:
        return
    n, k = tl.program_id(0) * BN + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    a += token * K + k[None, :]
    b += (expert * N + n) * K + k[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(tl.cdiv(K, BK)):
        acc += tl.dot(tl.load(a, token < count, other=0.0), tl.load(b))
        a += BK
        b += BK
    tl.store(c + token * N + n, acc, token < count)


@triton.jit
def grouped(pointers, sizes, groups, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Persistent over products whose addresses and sizes are in memory."""
    tile, before = tl.program_id(0), 0
    for group in range(groups):
        M, N, K = tl.load(sizes + 3 * group), tl.load(sizes + 3 * group + 1), tl.load(sizes + 3 * group + 2)
        N, K, across = tl.multiple_of(N, 16), tl.multiple_of(K, 16), N // BN
        a = tl.multiple_of(tl.load(pointers + 3 * group).to(tl.pointer_type(tl.float16)), 16)
        b = tl.multiple_of(tl.load(pointers + 3 * group + 1).to(tl.pointer_type(tl.float16)), 16)
        c = tl.multiple_of(tl.load(pointers + 3 * group + 2).to(tl.pointer_type(tl.float16)), 16)
        while tile < before + M // BM * across:
            m = (tile - before) // across * BM + tl.arange(0, BM)[:, None]
            n = (tile - before) % across * BN + tl.arange(0, BN)[None, :]
            acc = tl.zeros((BM, BN), tl.float32)
            for start in range(0, K, BK):
                k = start + tl.arange(0, BK)
                acc += tl.dot(tl.load(a + m * K + k[None, :]), tl.load(b + k[:, None] * N + n))
            tl.store(c + m * N + n, acc)
            tile += tl.num_programs(0)
        before += M // BM * across


@triton.jit
def paged(q, k, v, out, table, lengths, pages, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Rows of queries against a cache in pages of 16 keys."""
    sequence, d = tl.program_id(1), tl.arange(0, D)
    at = ((sequence * tl.num_programs(0) + tl.program_id(0)) * BM + tl.arange(0, BM))[:, None] * D + d[None, :]
    queries, length = tl.load(q + at), tl.load(lengths + sequence)
    acc, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    top = tl.full((BM,), float("-inf"), tl.float32)
    for start in range(0, length, BN):
        key = start + tl.arange(0, BN)
        row = tl.load(table + sequence * pages + key // 16, key < length, other=0).to(tl.int64) * 16 + key % 16
        s = tl.dot(queries, tl.load(k + row[None, :] * D + d[:, None], key[None, :] < length, other=0.0)) * scale
        s = tl.where(key[None, :] < length, s, float("-inf"))
        higher = tl.maximum(top, tl.max(s, 1))
        p, fade = tl.exp(s - higher[:, None]), tl.exp(top - higher)
        values = tl.load(v + row[:, None] * D + d[None, :], key[:, None] < length, other=0.0)
        acc = acc * fade[:, None] + tl.dot(p.to(values.dtype), values)
        total, top = total * fade + tl.sum(p, 1), higher
    tl.store(out + at, acc / total[:, None])


@triton.jit
def latent(q, cache, out, length, scale, D: tl.constexpr, R: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Heads share one cache, whose first D columns are keys and values alike; R more are keys only."""
    head = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * BM + tl.arange(0, BM)[:, None]
    d, r = tl.arange(0, D)[None, :], D + tl.arange(0, R)[None, :]
    plain, rotary = tl.load(q + head * (D + R) + d), tl.load(q + head * (D + R) + r)
    acc, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    top = tl.full((BM,), float("-inf"), tl.float32)
    for start in range(0, length, BN):
        rows = cache + (tl.program_id(1) * length + start + tl.arange(0, BN)[:, None]) * (D + R)
        shared = tl.load(rows + d)
        s = (tl.dot(plain, shared.T) + tl.dot(rotary, tl.load(rows + r).T)) * scale
        higher = tl.maximum(top, tl.max(s, 1))
        p, fade = tl.exp(s - higher[:, None]), tl.exp(top - higher)
        acc = tl.dot(p.to(shared.dtype), shared, acc * fade[:, None])
        total, top = total * fade + tl.sum(p, 1), higher
    tl.store(out + head * D + d, acc / total[:, None])


@triton.jit
def biased(q, k, v, bias, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """A window of 1,024 keys, with scores that are capped and then biased."""
    first, d = tl.program_id(0) * BM, tl.arange(0, D)
    rows, head = first + tl.arange(0, BM)[:, None], tl.program_id(1) * length * D
    queries = (tl.load(q + head + rows * D + d[None, :]) * scale).to(q.dtype.element_ty)
    acc, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    top = tl.full((BM,), -1e4, tl.float32)
    for start in range(tl.maximum(first - 1024, 0), first + BM, BN):
        key = start + tl.arange(0, BN)
        s = tl.dot(queries, tl.load(k + head + key[:, None] * D + d[None, :]).T)
        s = 60 * tl.sigmoid(s / 15) - 30 + tl.load(bias + rows * length + key[None, :])
        s += tl.where((key[None, :] <= rows) & (rows - key[None, :] <= 1024), 0, float("-inf"))
        higher = tl.maximum(top, tl.max(s, 1))
        p, fade = tl.exp(s - higher[:, None]), tl.exp(top - higher)
        acc *= fade[:, None]
        acc += tl.dot(p.to(queries.dtype), tl.load(v + head + key[:, None] * D + d[None, :]))
        total, top = total * fade + tl.sum(p, 1), higher
    tl.store(out + head + rows * D + d[None, :], acc / total[:, None])


@triton.jit
def backward(q, k, v, dout, lse, dq, dk, dv, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """All three gradients of attention in one pass, with dq summed by atomics."""
    head, d = tl.program_id(1) * length, tl.arange(0, D)[None, :]
    at = (head + tl.program_id(0) * BN + tl.arange(0, BN))[:, None] * D + d
    keys, values = tl.load(k + at), tl.load(v + at)
    acc_k, acc_v = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for start in range(0, length, BM):
        rows = head + start + tl.arange(0, BM)
        queries, grads = tl.load(q + rows[:, None] * D + d), tl.load(dout + rows[:, None] * D + d)
        p = tl.exp2(tl.dot(keys, queries.T) * scale - tl.load(lse + rows)[None, :])
        acc_v += tl.dot(p.to(grads.dtype), grads)
        ds = (p * tl.dot(values, grads.T)).to(queries.dtype)
        acc_k += tl.dot(ds, queries)
        tl.atomic_add(dq + rows[:, None] * D + d, tl.dot(ds.T, keys), sem="relaxed")
    tl.store(dk + at, acc_k)
    tl.store(dv + at, acc_v)
