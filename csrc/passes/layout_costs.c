#include "passes/layout_costs.h"

#include "passes/coalesce.h"
#include "passes/exchange.h"
#include "passes/realign.h"

enum { BARRIER_COST = 40, FORBIDDEN = 1 << 24 };
enum { HIDDEN_BY_ACCESS = 16 }; /* of a barrier's cost, where warps wait for memory anyway */

/* Gives thread bits, from `t` up to `end`, the lowest bits of `wanted` that are left. Returns the next thread bit. */
static int deal(uint32_t *thread, int t, int end, uint32_t *left, uint32_t wanted) {
    for (; t < end && *left & wanted; t++)
        *left &= ~(thread[t] = lowest_bit(*left & wanted));
    return t;
}

static uint32_t low_bits_of(const Type *type, int axis, int bits) {
    return ((1U << MIN(bits, type_axis_bits(type, axis))) - 1) << type_axis_shift(type, axis);
}

static int spare_bits(const Type *type, int thread_bits) {
    return MAX(type_index_bits(type) - thread_bits, 0);
}

/* The first `on_axis` thread bits go to the axis while it lasts, and the others to other axes while those last. */
static const Layout *spread(Compile *c, const Type *type, int thread_bits, int axis, int vector, int on_axis) {
    int bits = type_index_bits(type);
    uint32_t thread[MAX_THREAD_BITS] = {0}, mask = type_axis_mask(type, axis);
    uint32_t left =
        ((1U << bits) - 1) & ~low_bits_of(type, axis, MIN(log2_ceil((uint64_t)vector), spare_bits(type, thread_bits)));
    int t = deal(thread, 0, MIN(on_axis, thread_bits), &left, mask);
    t = deal(thread, t, thread_bits, &left, ~mask);
    deal(thread, t, thread_bits, &left, mask);
    return layout_get(c, bits, thread_bits, thread);
}

const Layout *layout_along(Compile *c, const Type *type, int thread_bits, int axis, int vector) {
    return spread(c, type, thread_bits, axis, vector, thread_bits);
}

/* Vectors on both of the last two axes, for a tile that is read along one and written along the other. */
static const Layout *two_way_layout(Compile *c, const Type *type, int thread_bits, int axis) {
    int other = 2 * type->rank - 3 - axis, bits = type_index_bits(type), spare = spare_bits(type, thread_bits);
    int vector_bits = MIN(log2_ceil(16U / (unsigned)scalar_bytes(type->scalar)), (spare + 1) / 2);
    uint32_t thread[MAX_THREAD_BITS] = {0}, left = (1U << bits) - 1;
    left &= ~low_bits_of(type, axis, vector_bits) & ~low_bits_of(type, other, MIN(vector_bits, spare - vector_bits));
    int t = deal(thread, 0, 1, &left, type_axis_mask(type, other));
    t = deal(thread, t, 3, &left, type_axis_mask(type, axis));
    t = deal(thread, t, 5, &left, type_axis_mask(type, other));
    deal(thread, t, thread_bits, &left, ~0U);
    return layout_get(c, bits, thread_bits, thread);
}

/* For a tile that is loaded along the other of the last two axes: `bytes` on this one, and then vectors on that. */
static const Layout *transposing_layout(Compile *c, const Type *type, int thread_bits, int axis, int bytes) {
    int other = 2 * type->rank - 3 - axis, bits = type_index_bits(type), spare = spare_bits(type, thread_bits);
    int size_bits = log2_ceil((uint64_t)scalar_bytes(type->scalar));
    int own = MIN(MAX(log2_ceil((uint64_t)bytes) - size_bits, 0), spare);
    uint32_t thread[MAX_THREAD_BITS] = {0}, left = (1U << bits) - 1;
    int vector_bits = MIN(4 - size_bits, spare - own);
    left &= ~low_bits_of(type, axis, own) & ~low_bits_of(type, other, vector_bits);
    /* 8 lanes with 16 bytes fill a line. The next ones write beside them, where no swizzle of 16 bytes reaches. */
    int t = deal(thread, 0, vector_bits + size_bits == 4 ? 3 : 4, &left, type_axis_mask(type, other));
    t = deal(thread, t, thread_bits, &left, type_axis_mask(type, axis));
    deal(thread, t, thread_bits, &left, ~0U);
    return layout_get(c, bits, thread_bits, thread);
}

static bool is_global(const Op *op) {
    return op_is(op, ACCESS) || op->code == OP_COPY_ASYNC;
}

static const Type *element_type(const Op *op) {
    return op->operands[ACCESS_VALUE]->type; /* a copy's handle is there too */
}

static int widest_vector(const Op *op) {
    return (int)MAX(op->attr[op->code == OP_COPY_ASYNC ? ATTR_MASK_RUN : ATTR_VECTOR], 1);
}

/* No instruction transposes bytes. So a thread that stores bytes also takes four neighbours on the other axis: a tile
 * that comes with those in one word then passes through shared memory in words. */
static const Layout *keep_words_whole(Compile *c, const Type *type, int other, const Layout *layout) {
    uint32_t thread[MAX_THREAD_BITS] = {0}, mask = type_axis_mask(type, other);
    uint32_t left = mask & ~low_bits_of(type, other, 2);
    if (__builtin_popcount(layout->register_mask & mask) < 2)
        return layout;
    for (int t = 0; t < layout->thread_bits; t++) {
        thread[t] = layout->thread[t];
        if (thread[t] & mask)
            left &= ~(thread[t] = lowest_bit(left));
    }
    return layout_get(c, layout->index_bits, layout->thread_bits, thread);
}

static const Layout *coalesced(Compile *c, const Op *op, int on_axis) {
    const Type *type = element_type(op);
    int thread_bits = thread_bits_in(c, op->parent), axis = (int)op->attr[ATTR_AXIS];
    /* A copy moves at least 4 bytes a thread, even if some threads then have nothing to do. */
    int least = op->code == OP_COPY_ASYNC ? log2_ceil((uint64_t)MAX(4 / scalar_bytes(type->scalar), 1)) : 0;
    int used = MIN(thread_bits, type_index_bits(type) - least);
    bool realigns = (op->code == OP_LOAD || op->code == OP_STORE) && op->attr[ATTR_REALIGN];
    const Layout *layout =
        spread(c, type, used, axis, realigns ? 16 / scalar_bytes(type->scalar) : widest_vector(op), on_axis);
    if (op->code == OP_STORE && type->rank == 2 && scalar_bytes(type->scalar) == 1 && type->shape[axis] >= 64)
        layout = keep_words_whole(c, type, 1 - axis, layout);
    return layout_get(c, layout->index_bits, thread_bits, layout->thread);
}

int layout_wishes(Compile *c, const Op *op, const Layout *wishes[MAX_WISHES]) {
    int thread_bits = thread_bits_in(c, op->parent), lanes = c->target->lane_bits, count = 0;
    if (is_global(op)) {
        wishes[count++] = coalesced(c, op, thread_bits);
        wishes[count++] = coalesced(c, op, lanes);
        wishes[count++] = coalesced(c, op, 3);
        const Type *type = element_type(op);
        int size = scalar_bytes(type->scalar), axis = (int)op->attr[ATTR_AXIS];
        /* Elements that come one at a time can still go on in vectors, if 16 lanes take a line's worth between them. */
        if (op->code == OP_LOAD && widest_vector(op) * size < 4 && type->shape[axis] * size >= 128)
            wishes[count++] = spread(c, type, thread_bits, axis, 8 / size, 4);
    } else if (op->code == OP_SHARED_LOAD || op->code == OP_SHARED_STORE) {
        const Type *type = op->operands[0]->type;
        int inner = (int)shared_allocation(op->operands[0])->attr[ALLOC_INNER];
        wishes[count++] = layout_along(c, type, thread_bits, inner, 16 / scalar_bytes(type->scalar));
        if (op->code == OP_SHARED_STORE && target_is_amd(c->target))
            for (int bytes = 16; bytes >= 4; bytes /= 2)
                wishes[count++] = transposing_layout(c, type, thread_bits, inner, bytes);
        else if (op->code == OP_SHARED_STORE)
            wishes[count++] = two_way_layout(c, type, thread_bits, inner);
    } else if (op->code == OP_PREFETCH) {
        wishes[count++] = layout_along(c, op->operands[0]->type, thread_bits, (int)op->attr[ATTR_AXIS], 1);
    } else if (op->code == OP_SCAN || op->code == OP_BUTTERFLY) {
        const Type *type = op->operands[0]->type;
        int axis = (int)op->attr[ATTR_AXIS];
        wishes[count++] = spread(c, type, thread_bits, axis, MAX(type->shape[axis] >> lanes, 1), lanes);
        wishes[count++] = spread(c, type, thread_bits, axis, MAX(type->shape[axis] >> 3, 1), 3);
    }
    return count;
}

int64_t convert_cost(const Type *type, const Layout *from, const Layout *to) {
    int64_t bytes = (int64_t)(layout_registers(from) + layout_registers(to)) * MAX(scalar_bytes(type->scalar), 2);
    return from == to ? 0 : BARRIER_COST + bytes * 3 / 8;
}

/* Counts the 128-byte lines and 32-byte sectors that each instruction touches, supposing the axis contiguous. */
static int64_t global_cost(const Compile *c, const Op *op, const Layout *layout) {
    const Type *type = element_type(op);
    int axis = (int)op->attr[ATTR_AXIS], shift = type_axis_shift(type, axis), size = scalar_bytes(type->scalar);
    int vector = 1, lines = 1, sectors = 1, in_sector = 1;
    bool realigned = access_is_realigned(op, layout);
    while (vector < (realigned ? 16 / size : widest_vector(op)) && layout->register_mask >> shift & (uint32_t)vector)
        vector *= 2;
    if (op->code == OP_COPY_ASYNC && vector * size < 4)
        return FORBIDDEN;
    for (int t = 0; t < c->target->lane_bits; t++) {
        uint32_t bit = layout->thread[t];
        int64_t distance = bit & type_axis_mask(type, axis) ? (int64_t)(bit >> shift) * size : bit ? 128 : 0;
        lines *= distance >= 128 ? 2 : 1;
        sectors *= distance >= 32 ? 2 : 1;
        in_sector *= distance && distance < 32 ? 2 : 1;
    }
    bool partial = vector * size * in_sector < MIN(32, type->shape[axis] * size);
    int each = 2 + MAX(lines, sectors / 4) + (partial && !access_stays_in_l1(op) ? sectors / 2 : 0);
    if (op->code == OP_STORE && partial) /* L2 merges each part of a sector by itself */
        each += sectors;
    /* Narrow accesses are many, and each run takes a pointer of its own. */
    uint32_t run = (uint32_t)(MAX(op->attr[ATTR_RUN], 1) - 1) << shift;
    int pointers = vector * size < 16 ? subset_count(layout->register_mask & ~run) : 0;
    return (int64_t)layout_registers(layout) / vector * (realigned ? 2 * each + 3 : each) + pointers / 2;
}

static int64_t detour_cost(const Op *op, const Layout *around, const Layout *own) {
    int64_t cost = op->result_count ? convert_cost(op->results[0]->type, own, around) : 0;
    if (op_is(op, WRITES))
        cost += convert_cost(element_type(op), around, own);
    return cost ? cost - HIDDEN_BY_ACCESS : 0;
}

const Layout *access_layout(Compile *c, const Op *op, const Layout *around) {
    const Layout *own = coalesced(c, op, MAX_THREAD_BITS);
    return global_cost(c, op, own) + detour_cost(op, around, own) < global_cost(c, op, around) ? own : around;
}

/* For an op that combines or exchanges along the index bits `axis`, `items` times in each thread. */
static int64_t crossing_cost(const Compile *c, const Layout *layout, uint32_t axis, int items) {
    int lanes = c->target->lane_bits;
    int64_t steps = __builtin_popcount(layout_selected(layout, 0, lanes) & axis);
    bool warps = layout_selected(layout, lanes, layout->thread_bits) & axis;
    return 3 * steps * items + (warps ? BARRIER_COST + 6 * items : 0);
}

int64_t layout_cost(Compile *c, const Op *op, const Layout *layout) {
    int registers = layout_registers(layout);
    if (is_global(op)) {
        const Layout *own = access_layout(c, op, layout);
        return global_cost(c, op, own) + detour_cost(op, layout, own);
    }
    const Type *type = op->operand_count ? op->operands[0]->type : NULL;
    switch (op->code) {
    case OP_SHARED_LOAD:
    case OP_SHARED_STORE: {
        SharedTile tile = {scalar_bytes(type->scalar), shared_layout(op->operands[0]), 0};
        SharedMove move =
            plan_shared_move(c->target, layout, &tile, layout_pair_bit(layout, type), op->code == OP_SHARED_STORE);
        if (target_is_amd(c->target)) /* the banks pass will remove the conflicts */
            return (int64_t)(registers >> move.bit_count) * (2 + move.span / 4);
        return move.cost / 2;
    }
    case OP_REDUCE:
    case OP_SCAN: {
        uint32_t axis = type_axis_mask(type, (int)op->attr[ATTR_AXIS]), across = axis & ~layout->register_mask;
        uint32_t folded = op->code == OP_SCAN ? axis & (lowest_bit(across) - 1) : axis;
        return registers / 4 +
               op->operand_count * crossing_cost(c, layout, axis, subset_count(layout->register_mask & ~folded));
    }
    case OP_BUTTERFLY: {
        uint32_t flips = butterfly_flips(op), across = flips & ~layout->register_mask;
        return crossing_cost(c, layout, highest_bit(across), registers);
    }
    default: return op_is(op, ELEMENTWISE) ? (registers + 3) / 4 : 0;
    }
}
