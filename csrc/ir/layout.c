#include "ir/layout.h"

#include "ir/compile.h"

const Layout *layout_get(Compile *c, int index_bits, int thread_bits, const uint32_t *thread) {
    Layout layout = {index_bits, thread_bits, {0}, (uint32_t)((1ULL << index_bits) - 1)};
    for (int t = 0; t < thread_bits; t++) {
        if (thread[t] && (!is_pow2(thread[t]) || !(layout.register_mask & thread[t])))
            INTERNAL_ERROR(c, NULL, "thread bit %d of a layout selects no free index bit", t);
        layout.thread[t] = thread[t];
        layout.register_mask &= ~thread[t];
    }
    void **slot = map_slot(&c->s, &c->layouts, &layout, sizeof layout);
    if (!*slot)
        *slot = tp_copy(&c->s, &layout, sizeof layout);
    return *slot;
}

int layout_registers(const Layout *layout) {
    return 1 << __builtin_popcount(layout->register_mask);
}

uint32_t layout_offset(const Layout *layout, int reg) {
    uint32_t offset = 0;
    for (uint32_t mask = layout->register_mask; reg; reg >>= 1, mask &= mask - 1)
        offset |= reg & 1 ? mask & -mask : 0;
    return offset;
}

int layout_register_at(const Layout *layout, uint32_t offset) {
    int reg = 0;
    for (; offset; offset &= offset - 1)
        reg |= 1 << __builtin_popcount(layout->register_mask & ((offset & -offset) - 1));
    return reg;
}

uint32_t layout_copy_bits(const Layout *layout) {
    uint32_t copies = 0;
    for (int t = 0; t < layout->thread_bits; t++)
        copies |= layout->thread[t] ? 0 : 1U << t;
    return copies;
}

uint32_t bitmap_apply(const BitMap *map, uint32_t x) {
    uint32_t image = 0;
    for (; x; x &= x - 1)
        image ^= map->basis[__builtin_ctz(x)];
    return image;
}

/* Maps the bits of an axis of `from` to those of an axis of `to`, which has the same size or size 1. */
static void map_axis(BitMap *map, const Type *from, int from_axis, const Type *to, int to_axis) {
    for (int bit = 0; bit < type_axis_bits(to, to_axis); bit++)
        map->basis[type_axis_shift(from, from_axis) + bit] = 1U << (type_axis_shift(to, to_axis) + bit);
}

BitMap view_map(const Op *view) {
    const Type *result = view->results[0]->type, *operand = view->operands[0]->type;
    BitMap map = {.bits = type_index_bits(result)};
    switch (view->code) {
    case OP_SPLAT: break;
    case OP_JOIN: return drop_axis_map(result, result->rank - 1);
    case OP_BROADCAST:
    case OP_TRANS:
        for (int axis = 0; axis < result->rank; axis++)
            map_axis(&map, result, axis, operand, view->code == OP_TRANS ? trans_source_axis(view, axis) : axis);
        break;
    default:
        for (int bit = 0; bit < map.bits; bit++)
            map.basis[bit] = 1U << (bit + (view->code == OP_SPLIT));
    }
    return map;
}

BitMap drop_axis_map(const Type *type, int axis) {
    BitMap map = {.bits = type_index_bits(type)};
    int shift = type_axis_shift(type, axis), width = type_axis_bits(type, axis);
    for (int bit = 0; bit < map.bits; bit++)
        map.basis[bit] = bit < shift ? 1U << bit : bit < shift + width ? 0 : 1U << (bit - width);
    return map;
}

const Layout *layout_through(Compile *c, const Layout *layout, const BitMap *map, int index_bits) {
    uint32_t thread[MAX_THREAD_BITS];
    for (int t = 0; t < layout->thread_bits; t++)
        thread[t] = bitmap_apply(map, layout->thread[t]);
    return layout_get(c, index_bits, layout->thread_bits, thread);
}

Op *shared_allocation(const Value *handle) {
    while (handle->op->code != OP_SHARED_ALLOC)
        handle = handle->op->operands[0];
    return handle->op;
}

int shared_slot_bytes(const Op *alloc) {
    const Type *type = alloc->results[0]->type;
    return scalar_bytes(type->scalar) << type_index_bits(type);
}

int shared_slot_stride(const Op *alloc) {
    return MAX(shared_slot_bytes(alloc), MAX(128, 8 * (int)alloc->attr[ALLOC_SWIZZLE]));
}

int thread_bits_in(const Compile *c, const Region *region) {
    int64_t warps = c->options.num_warps;
    for (; region->owner; region = region->owner->parent)
        if (region->owner->code == OP_ROLES && region == region->owner->regions[0])
            warps = region->owner->attr[0];
    return c->target->lane_bits + log2_ceil((uint64_t)warps);
}

/* The arrangement that wgmma and TMA know (PTX ISA, "Swizzling Modes"): the inner axis is cut into panels of `swizzle`
 * bytes, a panel holds that piece of every row, and address bits 7 and up are folded into the 16-byte chunk number. */
static BitMap panel_layout(const Op *alloc) {
    const Type *type = alloc->results[0]->type;
    int inner = (int)alloc->attr[ALLOC_INNER], swizzle = (int)alloc->attr[ALLOC_SWIZZLE];
    int shift = type_axis_shift(type, inner), width = type_axis_bits(type, inner), bit = 0;
    BitMap map = {.bits = type_index_bits(type)};
    uint32_t next = (uint32_t)scalar_bytes(type->scalar);
    for (; bit < width && (!swizzle || next < (uint32_t)swizzle); bit++, next *= 2)
        map.basis[shift + bit] = next;
    int rows = type->rank > 2 ? type_axis_shift(type, type->rank - 3) : map.bits; /* a batch holds whole matrices */
    for (int other = 0; other < rows; other++)
        if (other < shift || other >= shift + width)
            map.basis[other] = next, next *= 2;
    for (; bit < width; bit++, next *= 2)
        map.basis[shift + bit] = next;
    for (int other = rows; other < map.bits; other++)
        if (other < shift || other >= shift + width)
            map.basis[other] = next, next *= 2;
    for (int i = 0; swizzle && i < map.bits; i++)
        map.basis[i] ^= (map.basis[i] >> 7 & (uint32_t)(swizzle / 16 - 1)) << 4;
    for (int i = 0; alloc->attr[ALLOC_FOLDS] && i < map.bits; i++)
        if (map.basis[i] >> 7) {
            uint64_t fold = (uint64_t)alloc->attr[ALLOC_FOLDS] >> FOLD_BITS * MIN(__builtin_ctz(map.basis[i] >> 7), 15);
            map.basis[i] ^= (uint32_t)(fold % (1U << FOLD_BITS)) << 3;
        }
    return map;
}

BitMap shared_layout(const Value *handle) {
    const Op *op = handle->op;
    if (op->code == OP_SHARED_ALLOC)
        return panel_layout(op);
    BitMap stored = shared_layout(op->operands[0]);
    if (op->code == OP_SHARED_SLOT)
        return stored;
    BitMap map = view_map(op);
    for (int bit = 0; bit < map.bits; bit++)
        map.basis[bit] = bitmap_apply(&stored, map.basis[bit]);
    return map;
}
