"""The yardstick's matmul and attention as other people write them. rewordings.py binds `triton` and `tl`."""
# ruff: noqa: F821


@triton.jit
def banded(tile, tiles_m, tiles_n):
    band, inside = tile // (8 * tiles_n), tile % (8 * tiles_n)
    height = tl.minimum(tiles_m - band * 8, 8)
    return band * 8 + inside % height, inside // height


@triton.jit
def matmul_wrapped(
    a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """Rows and columns past the edge wrap around, so that the loads need no mask for them."""
    tile_m, tile_n = banded(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN))
    m, n, k = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    from_a = a + ((m % M)[:, None] * a_m + k[None, :] * a_k)
    from_b = b + (k[:, None] * b_k + (n % N)[None, :] * b_n)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(K, BK)):
        x = tl.load(from_a, k[None, :] < K - step * BK, other=0.0)
        y = tl.load(from_b, k[:, None] < K - step * BK, other=0.0)
        acc += tl.dot(x, y)
        from_a += BK * a_k
        from_b += BK * b_k
    tl.store(c + c_m * m[:, None] + c_n * n[None, :], acc, (m[:, None] < M) & (n[None, :] < N))


@triton.jit
def matmul_blocks(a, b, c, M, N, K, a_m, a_k, b_k, b_n, c_m, c_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tile_m, tile_n = banded(tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN))
    from_a = tl.make_block_ptr(a, (M, K), (a_m, a_k), (tile_m * BM, 0), (BM, BK), (1, 0))
    from_b = tl.make_block_ptr(b, (K, N), (b_k, b_n), (0, tile_n * BN), (BK, BN), (1, 0))
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        x = tl.load(from_a, boundary_check=(0, 1), padding_option="zero")
        y = tl.load(from_b, boundary_check=(0, 1), padding_option="zero")
        acc = tl.dot(x, y, acc)
        from_a, from_b = tl.advance(from_a, (0, BK)), tl.advance(from_b, (BK, 0))
    to_c = tl.make_block_ptr(c, (M, N), (c_m, c_n), (tile_m * BM, tile_n * BN), (BM, BN), (1, 0))
    tl.store(to_c, acc.to(c.dtype.element_ty), boundary_check=(0, 1))


@triton.jit
def matmul_fused(x, w, bias, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """A linear layer with its activation, on a grid of two axes; w is N x K, and offsets are computed on each trip."""
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        inputs = tl.load(x + m[:, None].to(tl.int64) * K + k[None, :], (m < M)[:, None] & (k < K)[None, :], other=0.0)
        weights = tl.load(w + n[:, None].to(tl.int64) * K + k[None, :], (n < N)[:, None] & (k < K)[None, :], other=0.0)
        acc = tl.dot(inputs, weights.T, acc)
    acc += tl.load(bias + n[None, :] + 0 * m[:, None], (m < M)[:, None] & (n < N)[None, :], other=0.0)
    tl.store(out + m[:, None] * N + n[None, :], acc * tl.sigmoid(acc), (m < M)[:, None] & (n < N)[None, :])


@triton.jit
def matmul_groups(x, w, out, starts, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Each group of rows, whose bounds are in memory, has its own K x N weights."""
    group = tl.program_id(2)
    first = tl.load(starts + group)
    rows = tl.load(starts + group + 1) - first
    if tl.program_id(0) * BM >= rows:
        return
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    k = tl.arange(0, BK)
    x += (first + m) * K + k[None, :]
    w += group.to(tl.int64) * K * N + k[:, None] * N + n
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        inputs = tl.load(x + start, (m < rows) & (k[None, :] + start < K), other=0.0)
        acc = tl.dot(inputs, tl.load(w + start * N, (k[:, None] + start < K) & (n < N), other=0.0), acc)
    tl.store(out + (first + m) * N + n, acc, (m < rows) & (n < N))


@triton.jit
def matmul_int8_weights(a, w, scales, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """w is K x N, with one scale for each column; N and K are multiples of the tile's."""
    tile_m, tile_n = banded(tl.program_id(0), tl.cdiv(M, BM), N // BN)
    m = tile_m * BM + tl.arange(0, BM)[:, None]
    n = tile_n * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], m < M, other=0.0)
        acc = tl.dot(x, tl.load(w + k[:, None] * N + n).to(x.dtype), acc)
    tl.store(c + m * N + n, acc * tl.load(scales + n), m < M)


@triton.jit
def attention_blocks(
    q, k, v, out, length, scale, heads, at_batch, at_head, at_row, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """Causal, with block pointers and stride arguments, and the mask on every trip."""
    first = tl.program_id(0) * BM
    origin = (tl.program_id(1) // heads).to(tl.int64) * at_batch + (tl.program_id(1) % heads).to(tl.int64) * at_head
    queries = tl.load(tl.make_block_ptr(q + origin, (length, D), (at_row, 1), (first, 0), (BM, D), (1, 0)))
    from_k = tl.make_block_ptr(k + origin, (D, length), (1, at_row), (0, 0), (D, BN), (0, 1))
    from_v = tl.make_block_ptr(v + origin, (length, D), (at_row, 1), (0, 0), (BN, D), (1, 0))
    rows = first + tl.arange(0, BM)
    acc, top, total = tl.zeros((BM, D), tl.float32), tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    for start in range(0, first + BM, BN):
        s = tl.dot(queries, tl.load(from_k)) * scale
        s += tl.where(rows[:, None] >= start + tl.arange(0, BN)[None, :], 0, -1e6)
        new_top = tl.maximum(top, tl.max(s, 1))
        p, fade = tl.exp2(s - new_top[:, None]), tl.exp2(top - new_top)
        total, top = total * fade + tl.sum(p, 1), new_top
        acc = tl.dot(p.to(queries.dtype), tl.load(from_v), acc * fade[:, None])
        from_k, from_v = tl.advance(from_k, (0, BN)), tl.advance(from_v, (BN, 0))
    to_out = tl.make_block_ptr(out + origin, (length, D), (at_row, 1), (first, 0), (BM, D), (1, 0))
    tl.store(to_out, (acc / total[:, None]).to(queries.dtype))


@triton.jit
def attention_varlen(q, k, v, out, starts, scale, heads, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Sequences whose bounds are in memory, as tokens x heads x D; natural exponentials; all accesses are masked."""
    begin = tl.load(starts + tl.program_id(2))
    length = tl.load(starts + tl.program_id(2) + 1) - begin
    if tl.program_id(0) * BM < length:
        rows, keys, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
        origin, at_row = (begin * heads + tl.program_id(1)) * D, heads * D
        at = origin + rows[:, None] * at_row + d[None, :]
        queries = tl.load(q + at, rows[:, None] < length, other=0.0)
        from_k, from_v = k + origin + keys[None, :] * at_row + d[:, None], v + origin + keys[:, None] * at_row + d
        acc, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
        top = tl.zeros((BM,), tl.float32) - float("inf")
        for start in range(0, length, BN):
            live = start + keys < length
            s = tl.dot(queries, tl.load(from_k + start * at_row, live[None, :], other=0.0))
            s = tl.where(live[None, :], s * scale, float("-inf"))
            new_top = tl.maximum(top, tl.max(s, 1))
            p, fade = tl.exp(s - new_top[:, None]), tl.exp(top - new_top)
            total = total * fade + tl.sum(p, 1)
            acc *= fade[:, None]
            acc += tl.dot(p.to(queries.dtype), tl.load(from_v + start * at_row, live[:, None], other=0.0))
            top = new_top
        tl.store(out + at, acc / total[:, None], rows[:, None] < length)


@triton.jit
def attention_descriptors(q, k, v, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Descriptors made in the kernel, over the rows of all heads."""
    all_rows, head = tl.num_programs(1) * length, tl.program_id(1) * length
    from_q = tl.make_tensor_descriptor(q, [all_rows, D], [D, 1], [BM, D])
    from_k = tl.make_tensor_descriptor(k, [all_rows, D], [D, 1], [BN, D])
    from_v = tl.make_tensor_descriptor(v, [all_rows, D], [D, 1], [BN, D])
    to_out = tl.make_tensor_descriptor(out, [all_rows, D], [D, 1], [BM, D])
    queries = from_q.load([head + tl.program_id(0) * BM, 0])
    acc, top, total = tl.zeros((BM, D), tl.float32), tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    row = head
    for _ in range(length // BN):
        s = tl.dot(queries, from_k.load([row, 0]).T)
        new_top = tl.maximum(top, tl.max(s, 1) * scale)
        p, fade = tl.exp2(s * scale - new_top[:, None]), tl.exp2(top - new_top)
        acc = tl.dot(p.to(queries.dtype), from_v.load([row, 0]), acc * fade[:, None])
        total, top = total * fade + tl.sum(p, 1), new_top
        row += BN
    to_out.store([head + tl.program_id(0) * BM, 0], (acc / total[:, None]).to(queries.dtype))
