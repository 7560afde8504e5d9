/* A product with fewer than 16 rows or 8 columns, as of the few queries that share a head in decoding, is too slim for
 * NVIDIA's tensor cores. They still do it many times faster than multiply-adds, so its rows or columns are repeated
 * until it fits, and one copy of the result is kept. Runs just before the dots pass. */
#include "passes/passes.h"

enum { LEAST_ROWS = 16, LEAST_COLUMNS = 8, LEAST_DEPTH_BYTES = 32, WORTHY_SIZE = 32 /* of the other axis */ };

/* The tile as three axes: those before `axis`, `copies` of the rest, and the rest. */
static void around_axis(const Type *type, int axis, int copies, int shape[3]) {
    shape[2] = type->shape[axis] << type_axis_shift(type, axis);
    shape[1] = copies;
    shape[0] = (int)(type_elements(type) / shape[2]);
}

static const Type *with_size(Compile *c, const Type *type, int axis, int size) {
    Type changed = *type;
    changed.shape[axis] = size;
    return type_tile(c, type->scalar, type->rank, changed.shape);
}

static Value *repeated(Builder *b, Value *tile, int axis, int size) {
    const Type *type = tile->type;
    int one[3], all[3];
    around_axis(type, axis, 1, one);
    around_axis(type, axis, size / type->shape[axis], all);
    Value *copies = ir_stretch(b, ir_reshape(b, tile, 3, one), type_tile(b->c, type->scalar, 3, all));
    return ir_reshape(b, copies, type->rank, with_size(b->c, type, axis, size)->shape);
}

static Value *first_half(Builder *b, Value *tile, int axis) {
    const Type *half = with_size(b->c, tile->type, axis, tile->type->shape[axis] / 2);
    int shape[3];
    around_axis(half, axis, 2, shape);
    Value *pairs = ir_swap_last_axes(b, ir_reshape(b, tile, 3, shape));
    Op *split = ir_create(b, OP_SPLIT, 1, &pairs);
    for (int i = 0; i < 2; i++)
        ir_add_result(b->c, split, type_tile(b->c, half->scalar, 2, pairs->type->shape));
    return ir_reshape(b, split->results[0], half->rank, half->shape);
}

/* The accumulator is added afterwards, so that it need not be repeated on every trip. */
static void fatten(Compile *c, Op *dot, int side, int size) {
    Builder b = ir_before(c, dot);
    const Type *type = dot->results[0]->type;
    int axis = type->rank - 2 + side;
    bool floats = scalar_is_float(type->scalar);
    const Type *fat = type_with_scalar(c, with_size(c, type, axis, size), floats ? TY_F32 : type->scalar);
    Value *operands[3] = {ir_current(dot->operands[0]), ir_current(dot->operands[1]), ir_const(&b, fat, 0)};
    operands[side] = repeated(&b, operands[side], axis, size);
    Op *wider = ir_create(&b, OP_DOT, 3, operands);
    memcpy(wider->attr, dot->attr, sizeof dot->attr);
    Value *sum = ir_add_result(c, wider, fat), *before = ir_current(dot->operands[2]);
    while (sum->type->shape[axis] > type->shape[axis])
        sum = first_half(&b, sum, axis);
    if (!floats)
        sum = ir_binary(&b, OP_ADD, sum, before);
    else if (!ir_is_const(before, 0))
        sum = ir_binary(&b, OP_FADD, sum, ir_cast(&b, OP_FCAST, before, TY_F32));
    ir_replace(dot->results[0], floats ? ir_cast(&b, OP_FCAST, sum, type->scalar) : sum);
    ir_remove(dot);
    compile_remark(c, dot->loc, "dot: its %s are repeated to fill the tensor cores", side ? "columns" : "rows");
}

void pass_slim_dots(Compile *c) {
    OpList dots = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_DOT && !target_is_amd(c->target))
            PUSH(&c->s, dots, op);
    for (int i = 0; i < dots.count; i++) {
        const Type *a = dots.at[i]->operands[0]->type, *result = dots.at[i]->results[0]->type;
        int rows = result->shape[a->rank - 2], columns = result->shape[a->rank - 1], bytes = scalar_bytes(a->scalar);
        if (bytes > (scalar_is_float(a->scalar) ? 2 : 1) || a->shape[a->rank - 1] * bytes < LEAST_DEPTH_BYTES)
            continue;
        if (rows < LEAST_ROWS && columns >= WORTHY_SIZE)
            fatten(c, dots.at[i], 0, LEAST_ROWS);
        else if (columns < LEAST_COLUMNS && rows >= WORTHY_SIZE)
            fatten(c, dots.at[i], 1, LEAST_COLUMNS);
    }
}
