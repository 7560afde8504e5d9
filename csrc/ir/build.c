/* Typed constructors for values and loops. */
#include "ir/compile.h"

Value *ir_build(Builder *b, Opcode code, const Type *type, int count, Value *const *operands, const int64_t *attrs) {
    static const int64_t none[MAX_ATTRS];
    attrs = attrs ? attrs : none;
    Value *folded = ir_fold(b, code, type, count, operands, attrs);
    if (folded)
        return folded;
    Op *op = ir_create(b, code, count, operands);
    memcpy(op->attr, attrs, sizeof op->attr);
    return ir_add_result(b->c, op, type);
}

Value *ir_const(Builder *b, const Type *type, int64_t bits) {
    int spare = 64 - scalar_bits(type->scalar);
    uint64_t top = (uint64_t)bits << spare;
    bits = scalar_is_int(type->scalar) && type->scalar != TY_I1 ? (int64_t)top >> spare : (int64_t)(top >> spare);
    return ir_stretch(b, ir_build(b, OP_CONST, type_scalar(b->c, type->scalar), 0, NULL, ATTRS(bits)), type);
}

Value *ir_i32(Builder *b, int64_t value) {
    return ir_const(b, type_scalar(b->c, TY_I32), value);
}

Value *ir_i64(Builder *b, int64_t value) {
    return ir_const(b, type_scalar(b->c, TY_I64), value);
}

Value *ir_range(Builder *b, int start, int count) {
    return ir_build(b, OP_RANGE, type_tile(b->c, TY_I32, 1, &count), 0, NULL, ATTRS(start));
}

Value *ir_unary(Builder *b, Opcode code, Value *x) {
    return ir_build(b, code, x->type, 1, &x, NULL);
}

Value *ir_binary(Builder *b, Opcode code, Value *x, Value *y) {
    return ir_build(b, code, x->type, 2, VALUES(x, y), NULL);
}

Value *ir_binary_const(Builder *b, Opcode code, Value *x, int64_t y) {
    return ir_binary(b, code, x, ir_const(b, x->type, y));
}

Value *ir_compare(Builder *b, Predicate predicate, Value *x, Value *y) {
    return ir_build(b, scalar_is_float(x->type->scalar) ? OP_FCMP : OP_CMP, type_with_scalar(b->c, x->type, TY_I1), 2,
                    VALUES(x, y), ATTRS(predicate));
}

Value *ir_select(Builder *b, Value *condition, Value *x, Value *y) {
    return ir_build(b, OP_SELECT, x->type, 3, VALUES(condition, x, y), NULL);
}

Value *ir_cast(Builder *b, Opcode code, Value *x, Scalar to) {
    return x->type->scalar == to ? x : ir_build(b, code, type_with_scalar(b->c, x->type, to), 1, &x, NULL);
}

Value *ir_resize(Builder *b, Value *x, Scalar to) {
    return ir_cast(b, scalar_bits(to) > scalar_bits(x->type->scalar) ? OP_SEXT : OP_TRUNC, x, to);
}

Value *ir_addptr(Builder *b, Value *pointer, Value *offset, int scale) {
    return ir_build(b, OP_ADDPTR, pointer->type, 2, VALUES(pointer, offset), ATTRS(scale));
}

Value *ir_stretch(Builder *b, Value *x, const Type *shape_of) {
    if (type_same_shape(x->type, shape_of))
        return x;
    return ir_build(b, x->type->rank ? OP_BROADCAST : OP_SPLAT, type_with_scalar(b->c, shape_of, x->type->scalar), 1,
                    &x, NULL);
}

Value *ir_reshape(Builder *b, Value *x, int rank, const int *shape) {
    const Type *type = type_tile(b->c, x->type->scalar, rank, shape);
    return type == x->type ? x : ir_build(b, x->type->rank ? OP_RESHAPE : OP_SPLAT, type, 1, &x, NULL);
}

Value *ir_trans(Builder *b, Value *x, const int *order) {
    int shape[MAX_RANK] = {0};
    uint64_t packed = 0;
    bool moves = false;
    for (int axis = 0; axis < x->type->rank; axis++) {
        shape[axis] = x->type->shape[order[axis]];
        packed |= (uint64_t)order[axis] << 4 * axis;
        moves |= order[axis] != axis;
    }
    const Type *type = type_with_shared(b->c, type_tile(b->c, x->type->scalar, x->type->rank, shape), x->type->shared);
    return moves ? ir_build(b, OP_TRANS, type, 1, &x, ATTRS((int64_t)packed)) : x;
}

Value *ir_swap_last_axes(Builder *b, Value *x) {
    int rank = x->type->rank, order[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return ir_trans(b, x, order);
}

Value *ir_positions(Builder *b, const Type *shape_of, int axis) {
    int shape[MAX_RANK] = {0};
    for (int other = 0; other < shape_of->rank; other++)
        shape[other] = other == axis ? shape_of->shape[axis] : 1;
    return ir_stretch(b, ir_reshape(b, ir_range(b, 0, shape[axis]), shape_of->rank, shape), shape_of);
}

Op *ir_exit(Builder *b, Opcode exit_or_next, Op *target, int count, Value *const *values) {
    Op *op = ir_create(b, exit_or_next, count, values);
    op->target = target;
    return op;
}

Op *ir_for(Builder *b, Value *start, Value *stop, Value *step, int count, Value *const *initial) {
    Op *loop = ir_create(b, OP_FOR, 3, VALUES(start, stop, step));
    ir_add_argument(b->c, loop->regions[0], start->type);
    for (int i = 0; i < count; i++)
        ir_carry(b->c, loop, initial[i]);
    return loop;
}

Value *ir_carry(Compile *c, Op *loop, Value *initial) {
    ir_add_operand(c, loop, initial);
    ir_add_result(c, loop, initial->type);
    return ir_add_argument(c, loop->regions[0], initial->type);
}

Value *ir_trip_count(Builder *b, const Op *loop) {
    Value *start = ir_current(loop->operands[FOR_START]), *stop = ir_current(loop->operands[FOR_STOP]);
    Value *step = ir_current(loop->operands[FOR_STEP]), *zero = ir_const(b, start->type, 0);
    Value *down = value_from(step, OP_NUM_PROGRAMS) ? ir_const(b, type_scalar(b->c, TY_I1), 0)
                                                    : ir_compare(b, CMP_LT, step, zero);
    Value *low = ir_select(b, down, stop, start), *high = ir_select(b, down, start, stop);
    Value *stride = ir_select(b, down, ir_binary(b, OP_SUB, zero, step), step);
    Value *span = ir_binary_const(b, OP_SUB, ir_binary(b, OP_SUB, high, low), 1);
    Value *trips = ir_binary_const(b, OP_ADD, ir_binary(b, OP_UDIV, span, stride), 1);
    return ir_select(b, ir_compare(b, CMP_LT, low, high), trips, zero);
}

bool ir_as_const(const Value *value, int64_t *bits) {
    if (value_from(value, OP_SPLAT))
        value = ir_current(value->op->operands[0]);
    if (!value_from(value, OP_CONST))
        return false;
    *bits = value->op->attr[0];
    return true;
}

bool ir_is_const(const Value *value, int64_t bits) {
    int64_t found;
    return ir_as_const(value, &found) && found == bits;
}
