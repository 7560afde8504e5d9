#include "passes/sample.h"

enum { MOST_DEPTH = 200 };

BitMap bitmap_identity(int bits) {
    BitMap map = {.bits = bits};
    for (int bit = 0; bit < bits; bit++)
        map.basis[bit] = 1U << bit;
    return map;
}

BitMap bitmap_through(const BitMap *at, const Op *view) {
    BitMap step = view_map(view), map = {.bits = at->bits};
    for (int bit = 0; bit < at->bits; bit++)
        map.basis[bit] = bitmap_apply(&step, at->basis[bit]);
    return map;
}

uint32_t bitmap_image(const BitMap *map) {
    uint32_t image = 0;
    for (int bit = 0; bit < map->bits; bit++)
        image |= map->basis[bit];
    return image;
}

/* The value as it is, if a reshape and a broadcast give the sample. */
static Value *whole(Builder *b, Value *value, const Type *shape_of, const BitMap *at) {
    int shape[MAX_RANK] = {0};
    uint32_t next = 1;
    for (int axis = shape_of->rank - 1; axis >= 0; axis--) {
        const uint32_t *field = at->basis + type_axis_shift(shape_of, axis);
        bool used = shape_of->shape[axis] > 1 && field[0];
        shape[axis] = used ? shape_of->shape[axis] : 1;
        for (int bit = 0; bit < type_axis_bits(shape_of, axis); bit++, next <<= used)
            if (field[bit] != (used ? next : 0))
                return NULL;
    }
    if (next != type_elements(value->type))
        return NULL;
    return ir_stretch(b, ir_reshape(b, value, next > 1 ? shape_of->rank : 0, shape), shape_of);
}

static Value *sample_range(Builder *b, const Op *range, const Type *shape_of, const BitMap *at) {
    Value *total = ir_const(b, type_with_scalar(b->c, shape_of, TY_I32), range->attr[0]);
    for (int axis = 0; axis < shape_of->rank; axis++) {
        const uint32_t *field = at->basis + type_axis_shift(shape_of, axis);
        for (int first = 0, end = 1, bits = type_axis_bits(shape_of, axis); first < bits; first = end++) {
            while (end < bits && field[end] == 2 * field[end - 1])
                end++;
            if (!field[first])
                continue;
            Value *part = ir_binary_const(b, OP_LSHR, ir_positions(b, shape_of, axis), first);
            if (end < bits)
                part = ir_binary_const(b, OP_AND, part, (1 << (end - first)) - 1);
            total = ir_binary(b, OP_ADD, total, ir_binary_const(b, OP_MUL, part, field[first]));
        }
    }
    return total;
}

static Value *derive(Sampler *sampler, Value *value, const Type *shape_of, const BitMap *at) {
    enum { MOST_OPERANDS = 3 };
    Builder *b = &sampler->b;
    Op *op = value->op;
    bool follows = op && value->type->rank &&
                   (op_is(op, VIEW) || (op_is(op, PURE) && op_is(op, ELEMENTWISE) && !op->region_count && !op->text));
    /* A one-element index expression is computed again, as a scalar. */
    Value *taken = shape_of->rank || !value->type->rank ? whole(b, value, shape_of, at) : NULL;
    if (taken)
        return taken;
    if (value_from(value, OP_RANGE))
        return sample_range(b, op, shape_of, at);
    if (value_from(value, OP_HINT) || value_from(value, OP_CONVERT))
        return sample_tile(sampler, op->operands[0], shape_of, at);
    if (!follows || op->operand_count > MOST_OPERANDS)
        return whole(b, value, shape_of, at);
    if (op_is(op, VIEW)) {
        BitMap inner = bitmap_through(at, op);
        return sample_tile(sampler, op->operands[0], shape_of, &inner);
    }
    Value *operands[MOST_OPERANDS];
    for (int i = 0; i < op->operand_count; i++) {
        operands[i] = sample_tile(sampler, op->operands[i], shape_of, at);
        if (!operands[i])
            return NULL;
    }
    return ir_build(b, op->code, type_with_scalar(b->c, shape_of, value->type->scalar), op->operand_count, operands,
                    op->attr);
}

Value *sample_tile(Sampler *sampler, Value *value, const Type *shape_of, const BitMap *at) {
    Compile *c = sampler->b.c;
    value = ir_current(value);
    struct {
        const void *value, *shape;
        uint32_t basis[MAX_INDEX_BITS];
    } key = {value, type_with_scalar(c, shape_of, TY_I1), {0}};
    memcpy(key.basis, at->basis, sizeof(uint32_t) * (size_t)at->bits);
    void **slot = map_slot(&c->s, &sampler->done, &key, sizeof key);
    if (!*slot && sampler->depth < MOST_DEPTH) {
        sampler->depth++;
        *slot = derive(sampler, value, shape_of, at);
        sampler->depth--;
    }
    if (!*slot)
        *slot = sampler; /* a failure */
    return *slot == sampler ? NULL : *slot;
}

Value *sample_first(Sampler *sampler, Value *value) {
    return sample_tile(sampler, value, type_scalar(sampler->b.c, TY_I1), &(BitMap){0});
}
