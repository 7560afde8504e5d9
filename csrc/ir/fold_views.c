/* Shortens chains of views and moves splats and broadcasts to their end, past element-wise ops too. Arithmetic then
 * happens on the smallest shape, and the analyses see scalars. */
#include "ir/fold.h"

/* Neighbouring axes that a broadcast all stretches or all keeps. */
typedef struct Run {
    int64_t size;
    bool stretched;
} Run;

static int find_runs(const Type *small, const Type *large, Run *runs) {
    int count = 0;
    for (int axis = 0; axis < large->rank; axis++) {
        bool stretched = small->shape[axis] == 1;
        if (large->shape[axis] == 1)
            continue;
        if (!count || runs[count - 1].stretched != stretched)
            runs[count++] = (Run){1, stretched};
        runs[count - 1].size *= large->shape[axis];
    }
    return count;
}

/* Possible if no new axis straddles two runs. */
static Value *reshape_before_broadcast(Builder *b, const Type *type, const Value *broadcast) {
    Value *small = fold_input(broadcast, 0);
    Run runs[MAX_RANK];
    int count = find_runs(small->type, broadcast->type, runs), at = 0, shape[MAX_RANK] = {0};
    for (int axis = 0; axis < type->rank; axis++) {
        shape[axis] = type->shape[axis];
        if (shape[axis] == 1)
            continue;
        if (at == count || runs[at].size % shape[axis])
            return NULL;
        runs[at].size /= shape[axis];
        shape[axis] = runs[at].stretched ? 1 : shape[axis];
        at += runs[at].size == 1;
    }
    return ir_stretch(b, ir_reshape(b, small, type->rank, shape), type);
}

static Value *fold_trans(Builder *b, const Type *type, Value *x, int64_t packed) {
    int order[MAX_RANK] = {0}, last = -1;
    bool reorders = false;
    for (int axis = 0; axis < type->rank; axis++) {
        order[axis] = (int)((uint64_t)packed >> 4 * axis & 15);
        if (type->shape[axis] > 1) {
            reorders |= order[axis] < last;
            last = order[axis];
        }
    }
    if (!reorders)
        return ir_reshape(b, x, type->rank, type->shape);
    if (value_from(x, OP_BROADCAST))
        return ir_stretch(b, ir_trans(b, fold_input(x, 0), order), type);
    if (!value_from(x, OP_TRANS))
        return NULL;
    for (int axis = 0; axis < type->rank; axis++)
        order[axis] = trans_source_axis(x->op, order[axis]);
    return ir_trans(b, fold_input(x, 0), order);
}

Value *fold_view(Builder *b, Opcode code, const Type *type, Value *x, int64_t attr) {
    if (value_from(x, OP_SPLAT))
        return x->type == type ? x : ir_stretch(b, fold_input(x, 0), type);
    if (code == OP_TRANS)
        return fold_trans(b, type, x, attr);
    if (x->type == type)
        return x;
    if (code == OP_BROADCAST && value_from(x, OP_BROADCAST))
        return ir_stretch(b, fold_input(x, 0), type);
    if (code == OP_RESHAPE && value_from(x, OP_RESHAPE))
        return ir_reshape(b, fold_input(x, 0), type->rank, type->shape);
    if (code == OP_RESHAPE && value_from(x, OP_BROADCAST))
        return reshape_before_broadcast(b, type, x);
    return NULL;
}

Value *fold_before_stretching(Builder *b, Opcode code, const Type *type, int count, Value *const *operands,
                              const int64_t *attrs) {
    Value *small[3];
    int rank = 0, shape[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        if (!value_from(operands[i], OP_SPLAT) && !value_from(operands[i], OP_BROADCAST))
            return NULL;
        small[i] = fold_input(operands[i], 0);
        rank = MAX(rank, small[i]->type->rank);
        for (int axis = 0; axis < small[i]->type->rank; axis++)
            shape[axis] = MAX(shape[axis], small[i]->type->shape[axis]);
    }
    const Type *small_type = type_tile(b->c, type->scalar, rank, shape);
    if (small_type == type)
        return NULL;
    for (int i = 0; i < count; i++)
        small[i] = ir_stretch(b, small[i], small_type);
    return ir_stretch(b, ir_build(b, code, small_type, count, small, attrs), type);
}
