/* Builtins that make tiles or rearrange them. */
#include "ast_walk/front.h"

/* Sizes and axes come one by one or as one tuple. */
static Val *spread(Val *rest) {
    return rest->count == 1 && rest->items[0]->kind == V_TUPLE ? rest->items[0] : rest;
}

static Val *reshaped(Walk *w, const Val *v, const Type *shape) {
    if (type_elements(shape) != type_elements(v->ir->type))
        fail(w, "cannot reshape %s to %s: the number of elements must stay", describe_shape(w, v->ir->type),
             describe_shape(w, shape));
    return val_tensor(w, ir_reshape(&w->b, v->ir, shape->rank, shape->shape), v->dtype);
}

Val *builtin_arange(Walk *w, Val **args, int variant) {
    int64_t start = need_int(w, args[0], "the start"), end = need_int(w, args[1], "the end");
    if (start < INT32_MIN || end > (int64_t)INT32_MAX + 1)
        fail(w, "the values must fit in int32");
    if (end <= start)
        fail(w, "the end (%lld) must be greater than the start (%lld)", (long long)end, (long long)start);
    const Type *shape = need_shape(w, val_int(w, end - start));
    return val_tensor(w, ir_range(&w->b, (int)start, shape->shape[0]), INT32);
}

Val *builtin_positions(Walk *w, Val **args, int variant) {
    const Type *shape = need_shape(w, args[0]);
    return val_tensor(w, ir_positions(&w->b, shape, need_axis(w, args[1], shape->rank)), INT32);
}

Val *builtin_full(Walk *w, Val **args, int variant) {
    const Type *shape = need_shape(w, args[0]);
    Val *value = cast(w, args[1], need_dtype(w, args[2]));
    if (type_elements(value->ir->type) > 1)
        fail(w, "the value must be a scalar, not %s", describe(w, args[1]));
    return stretch(w, reshaped(w, value, type_scalar(w->c, TY_I1)), shape);
}

Val *builtin_zeros(Walk *w, Val **args, int variant) {
    return builtin_full(w, VALS(args[0], val_int(w, 0), args[1]), 0);
}

Val *builtin_broadcast(Walk *w, Val **args, int variant) {
    broadcast_all(w, 2, args);
    return val_tuple(w, 2, args);
}

Val *builtin_broadcast_to(Walk *w, Val **args, int variant) {
    return stretch(w, args[0], need_shape(w, spread(args[1])));
}

Val *builtin_reshape(Walk *w, Val **args, int variant) {
    return reshaped(w, to_tensor(w, args[0]), need_shape(w, spread(args[1])));
}

Val *builtin_item(Walk *w, Val **args, int variant) {
    return reshaped(w, to_tensor(w, args[0]), type_scalar(w->c, TY_I1));
}

/* Adds axes of size 1 where `is_new` says, among `rank` axes in all. */
static Val *with_new_axes(Walk *w, const Val *v, int rank, const bool *is_new) {
    int *shape = NEW_ARRAY(w->s, int, rank);
    for (int axis = 0, old = 0; axis < rank; axis++)
        shape[axis] = is_new[axis] ? 1 : v->ir->type->shape[old++];
    return reshaped(w, v, checked_shape(w, rank, shape));
}

Val *builtin_expand_dims(Walk *w, Val **args, int variant) {
    Val *v = to_tensor(w, args[0]), *axes = as_tuple(w, args[1]);
    int rank = v->ir->type->rank + axes->count;
    bool *is_new = NEW_ARRAY(w->s, bool, rank);
    for (int i = 0; i < axes->count; i++) {
        int axis = need_axis(w, axes->items[i], rank);
        if (is_new[axis])
            fail(w, "axis %d is given twice", axis);
        is_new[axis] = true;
    }
    return with_new_axes(w, v, rank, is_new);
}

static bool is_whole_slice(Walk *w, const Val *v) {
    return v->kind == V_OBJECT && PySlice_Check(v->object) && GET(v->object, "start") == Py_None &&
           GET(v->object, "stop") == Py_None && GET(v->object, "step") == Py_None;
}

Val *index_tensor(Walk *w, Val *v, Val *index) {
    index = index_of_tile(w, index);
    int old_rank = v->ir->type->rank, added = 0, kept = 0, ellipsis = -1;
    for (int i = 0; i < index->count; i++)
        if (is_none(index->items[i]))
            added++;
        else if (is_whole_slice(w, index->items[i]))
            kept++;
        else if (index->items[i]->object == Py_Ellipsis && ellipsis < 0)
            ellipsis = i;
        else
            return call_library(w, "get_item", 2, VALS(v, index));
    bool *is_new = NEW_ARRAY(w->s, bool, old_rank + added);
    for (int i = 0, axis = 0, old = 0; i < index->count; i++)
        if (is_none(index->items[i])) {
            is_new[axis++] = true;
        } else {
            /* Triton lets a `:` too many pass, as in scalar[:, None]. */
            int taken = MIN(i == ellipsis ? MAX(old_rank - kept, 0) : 1, old_rank - old);
            axis += taken;
            old += taken;
        }
    return with_new_axes(w, v, old_rank + added, is_new);
}

Val *builtin_permute(Walk *w, Val **args, int swaps_by_default) {
    Val *v = to_tensor(w, args[0]), *axes = spread(args[1]);
    int rank = v->ir->type->rank, order[MAX_RANK] = {0};
    if (!axes->count && swaps_by_default) {
        if (rank < 2)
            fail(w, "it needs at least two axes, but got %s", describe(w, v));
        return val_tensor(w, ir_swap_last_axes(&w->b, v->ir), v->dtype);
    }
    if (axes->count != rank)
        fail(w, "%s needs %d axes in the new order, not %d", describe(w, v), rank, axes->count);
    for (unsigned i = 0, seen = 0; i < (unsigned)rank; seen |= 1U << order[i++]) {
        order[i] = need_axis(w, axes->items[i], rank);
        if (seen >> order[i] & 1)
            fail(w, "axis %d is given twice", order[i]);
    }
    return val_tensor(w, ir_trans(&w->b, v->ir, order), v->dtype);
}

Val *builtin_join(Walk *w, Val **args, int variant) {
    broadcast_all(w, 2, args);
    if (args[0]->dtype != args[1]->dtype)
        fail(w, "both must have one type, not %s and %s", args[0]->dtype->name, args[1]->dtype->name);
    const Type *half = args[0]->ir->type;
    int shape[MAX_RANK + 1];
    memcpy(shape, half->shape, sizeof half->shape);
    shape[half->rank] = 2;
    const Type *type = type_with_scalar(w->c, checked_shape(w, half->rank + 1, shape), half->scalar);
    if (!half->rank) {
        Val *second = val_tensor(w, ir_range(&w->b, 0, 2), INT32);
        return choose(w, second, args[1], args[0]);
    }
    return val_tensor(w, ir_build(&w->b, OP_JOIN, type, 2, VALUES(args[0]->ir, args[1]->ir), NULL), args[0]->dtype);
}

Val *builtin_split(Walk *w, Val **args, int variant) {
    Val *v = to_tensor(w, args[0]), *halves[2];
    const Type *whole = v->ir->type;
    if (!whole->rank || whole->shape[whole->rank - 1] != 2)
        fail(w, "the last axis must have size 2, but this is %s", describe(w, v));
    Value *x = whole->rank == 1 ? ir_reshape(&w->b, v->ir, 2, (int[]){1, 2}) : v->ir;
    Op *op = ir_create(&w->b, OP_SPLIT, 1, &x);
    for (int i = 0; i < 2; i++) {
        Value *half = ir_add_result(w->c, op, type_tile(w->c, whole->scalar, x->type->rank - 1, x->type->shape));
        halves[i] = val_tensor(w, ir_reshape(&w->b, half, whole->rank - 1, whole->shape), v->dtype);
    }
    return val_tuple(w, 2, halves);
}
