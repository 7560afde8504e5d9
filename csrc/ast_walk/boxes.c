/* Block pointers and tensor descriptors. Both exist only here: each access becomes a tile of pointers and a mask. */
#include "ast_walk/front.h"

#include <math.h>

enum { DESCRIPTOR_ALIGNMENT = 16 }; /* bytes: of the base, of outer strides, and of offsets on the last axis */

const Type *box_shape(Walk *w, const Val *box) {
    return need_shape(w, box->items[BOX_SHAPE]);
}

/* Indices are int32, so a size beyond that range masks exactly as the nearest one within it. */
static Val *saturated_size(Walk *w, Val *size) {
    if (bits_of(size->dtype) + size->dtype->is_unsigned <= 32)
        return cast(w, size, INT32);
    Value *wide = cast(w, size, INT64)->ir, *narrow = value_from(wide, OP_SEXT) ? wide->op->operands[0] : wide;
    if (narrow == wide)
        narrow = ir_binary_const(&w->b, OP_SMAX, ir_binary_const(&w->b, OP_SMIN, wide, INT32_MAX), 0);
    return val_tensor(w, ir_resize(&w->b, narrow, TY_I32), INT32);
}

/* One scalar integer for each axis, in the type that this item of a box has. */
static Val *per_axis(Walk *w, Val *given, int rank, int item) {
    const char *what = item == BOX_SIZES ? "shape" : item == BOX_STRIDES ? "strides" : "offsets";
    given = as_tuple(w, given);
    if (given->count != rank)
        fail(w, "the block has %d axes, but `%s` has %d", rank, what, given->count);
    Val *result = val_tuple(w, rank, NULL);
    for (int axis = 0; axis < rank; axis++) {
        Val *v = to_tensor(w, given->items[axis]);
        if (!is_int(v->dtype) || type_elements(v->ir->type) > 1)
            fail(w, "`%s` must hold scalar integers, not %s", what, describe(w, given->items[axis]));
        if (item == BOX_OFFSETS && bits_of(v->dtype) > 32)
            fail(w, "offsets must have 32 bits, not be %s; cast them, or add them to the base pointer", v->dtype->name);
        v = val_tensor(w, ir_reshape(&w->b, v->ir, 0, NULL), v->dtype);
        result->items[axis] =
            item == BOX_SIZES ? saturated_size(w, v) : cast(w, v, item == BOX_STRIDES ? INT64 : INT32);
    }
    return result;
}

static Val *make_box(Walk *w, ValKind kind, Val *base, Val *sizes, Val *strides, Val *block_shape) {
    if (base->kind != V_TENSOR || !base->dtype->element || base->ir->type->rank)
        fail(w, "the base must be one pointer, not %s", describe(w, base));
    const Type *shape = need_shape(w, block_shape);
    if (!shape->rank)
        fail(w, "the block needs at least one axis");
    Val *box = val_items(w, kind, NULL, BOX_ITEMS, NULL);
    box->items[BOX_BASE] = base->dtype->element == BOOL ? cast(w, base, dtype_parse(w, "*i8")) : base;
    box->items[BOX_SIZES] = per_axis(w, sizes, shape->rank, BOX_SIZES);
    box->items[BOX_STRIDES] = per_axis(w, strides, shape->rank, BOX_STRIDES);
    box->items[BOX_SHAPE] = val_shape(w, shape);
    return box;
}

Val *builtin_make_block_ptr(Walk *w, Val **args, int variant) {
    Val *box = make_box(w, V_BLOCK_POINTER, args[0], args[1], args[2], args[4]), *order = as_tuple(w, args[5]);
    int rank = box->items[BOX_SHAPE]->count;
    box->items[BOX_OFFSETS] = per_axis(w, args[3], rank, BOX_OFFSETS);
    unsigned seen = 0;
    for (int i = 0; i < order->count; i++)
        seen |= 1U << need_axis(w, order->items[i], rank);
    if (order->count != rank || seen != (1U << rank) - 1)
        fail(w, "`order` must name each of the %d axes once", rank);
    return box;
}

Val *builtin_advance(Walk *w, Val **args, int variant) {
    if (args[0]->kind != V_BLOCK_POINTER)
        fail(w, "it needs a block pointer, not %s", describe(w, args[0]));
    Val *box = val_items(w, V_BLOCK_POINTER, NULL, BOX_ITEMS, args[0]->items), *old = box->items[BOX_OFFSETS];
    Val *offsets = box->items[BOX_OFFSETS] = per_axis(w, args[1], old->count, BOX_OFFSETS);
    for (int axis = 0; axis < old->count; axis++)
        offsets->items[axis] = binary(w, N_ADD, old->items[axis], offsets->items[axis]);
    return box;
}

/* That `x`, which counts units of so many bytes, is aligned as a descriptor requires. Debug mode checks it. */
static Value *promise_aligned(Walk *w, Value *x, int unit, const char *what) {
    int amount = DESCRIPTOR_ALIGNMENT / unit;
    if (value_from(x, OP_CONST))
        return x;
    if (w->c->options.debug) {
        Value *number = x->type->scalar == TY_PTR ? ir_cast(&w->b, OP_BITCAST, x, TY_I64) : x;
        Value *rest = ir_binary_const(&w->b, OP_AND, number, amount - 1);
        Value *aligned = ir_compare(&w->b, CMP_EQ, rest, ir_const(&w->b, rest->type, 0));
        ir_create(&w->b, OP_ASSERT, 1, &aligned)->text =
            tp_format(w->s, "a descriptor's %s must be a multiple of %d bytes", what, DESCRIPTOR_ALIGNMENT);
    }
    return ir_build(&w->b, OP_HINT, x->type, 1, &x, ATTRS(HINT_MULTIPLE, 0, amount));
}

/* A vector, laid along one axis of the block. */
static Value *along(Walk *w, Value *vector, const Type *block, int axis) {
    int shape[MAX_RANK] = {0};
    for (int other = 0; other < block->rank; other++)
        shape[other] = other == axis ? block->shape[axis] : 1;
    return ir_stretch(&w->b, ir_reshape(&w->b, vector, block->rank, shape), block);
}

/* `offsets` has a scalar for each axis, or a vector that lists the indices. `checked` has a bit for each axis. */
static void box_access(Walk *w, const Val *box, const Type *block, const Val *offsets, unsigned checked,
                       Access *access) {
    Builder *b = &w->b;
    const Val *base = box->items[BOX_BASE];
    int bytes = scalar_bytes(base->dtype->element->scalar);
    Value *total = NULL, *mask = NULL;
    for (int axis = 0; axis < block->rank; axis++) {
        Value *index = offsets->items[axis]->ir, *stride = box->items[BOX_STRIDES]->items[axis]->ir;
        if (box->kind == V_DESCRIPTOR && axis == block->rank - 1)
            index = promise_aligned(w, index, bytes, "offset on the last axis");
        if (!index->type->rank) {
            Value *range = ir_range(b, 0, block->shape[axis]);
            index = ir_binary(b, OP_ADD, ir_stretch(b, index, range->type), range);
        }
        Value *term = ir_binary(b, OP_MUL, ir_resize(b, index, TY_I64), ir_stretch(b, stride, index->type));
        term = along(w, term, block, axis);
        total = total ? ir_binary(b, OP_ADD, total, term) : term;
        if (!(checked >> axis & 1))
            continue;
        Value *from_start = ir_compare(b, CMP_GE, index, ir_const(b, index->type, 0));
        Value *size = ir_stretch(b, box->items[BOX_SIZES]->items[axis]->ir, index->type);
        Value *inside = along(w, ir_binary(b, OP_AND, from_start, ir_compare(b, CMP_LT, index, size)), block, axis);
        mask = mask ? ir_binary(b, OP_AND, mask, inside) : inside;
    }
    Value *start = ir_stretch(b, base->ir, block);
    access->pointer = val_tensor(w, ir_addptr(b, start, total, bytes), base->dtype);
    access->mask = val_tensor(w, mask ? mask : ir_const(b, type_with_scalar(w->c, block, TY_I1), 1), BOOL);
}

void block_pointer_access(Walk *w, Val *block, Val *boundary_check, Access *access) {
    const Type *shape = box_shape(w, block);
    unsigned checked = 0;
    boundary_check = is_none(boundary_check) ? val_tuple(w, 0, NULL) : as_tuple(w, boundary_check);
    for (int i = 0; i < boundary_check->count; i++)
        checked |= 1U << need_axis(w, boundary_check->items[i], shape->rank);
    box_access(w, block, shape, block->items[BOX_OFFSETS], checked, access);
}

Val *padding_value(Walk *w, const DType *element, bool nan) {
    if (nan && !is_float(element))
        fail(w, "%s cannot be padded with NaN", element->name);
    return nan ? val_object(w, keep(w, PyFloat_FromDouble(NAN))) : val_int(w, 0);
}

Val *make_descriptor(Walk *w, Val *base, Val *sizes, Val *strides, Val *shape, Val *padding) {
    Val *box = make_box(w, V_DESCRIPTOR, base, sizes, strides, shape);
    const DType *element = box->items[BOX_BASE]->dtype->element;
    bool nan = need_option(w, padding, "the padding", OPTIONS("zero", "nan"), 0);
    padding_value(w, element, nan);
    box->items[BOX_PADS_NAN] = val_bool(w, nan);
    return box;
}

Val *builtin_make_descriptor(Walk *w, Val **args, int variant) {
    Val *box = make_descriptor(w, args[0], args[1], args[2], args[3], args[4]), *strides = box->items[BOX_STRIDES];
    int64_t last;
    if (known_int(w, strides->items[strides->count - 1], &last) && last != 1)
        fail(w, "the last stride must be 1, not %lld", (long long)last);
    /* Of a descriptor from the host, the launcher knows the true alignments. */
    const Val *base = box->items[BOX_BASE];
    int bytes = scalar_bytes(base->dtype->element->scalar);
    box->items[BOX_BASE] = val_tensor(w, promise_aligned(w, base->ir, 1, "base"), base->dtype);
    for (int axis = 0; axis < strides->count - 1; axis++)
        strides->items[axis] = val_tensor(w, promise_aligned(w, strides->items[axis]->ir, bytes, "stride"), INT64);
    return box;
}

static void need_descriptor(Walk *w, const Val *v) {
    if (v->kind != V_DESCRIPTOR)
        fail(w, "it needs a tensor descriptor, not %s", describe(w, v));
}

static Access descriptor_access(Walk *w, Val *box, Val *offsets) {
    need_descriptor(w, box);
    const Type *shape = box_shape(w, box);
    Access access = {0};
    box_access(w, box, shape, per_axis(w, offsets, shape->rank, BOX_OFFSETS), ~0U, &access);
    return access;
}

/* The rows that `rows` lists, each from `column` on. */
static Access rows_access(Walk *w, Val *box, Val *rows, Val *column) {
    need_descriptor(w, box);
    const Type *shape = box_shape(w, box);
    if (shape->rank != 2 || shape->shape[0] != 1)
        fail(w, "the descriptor's block must be one row, not %s", describe_shape(w, shape));
    if (rows->kind != V_TENSOR || rows->ir->type->rank != 1 || !is_int(rows->dtype))
        fail(w, "the rows must be integers on one axis, not %s", describe(w, rows));
    Val *offsets = val_tuple(w, 2, VALS(cast(w, rows, INT32), per_axis(w, column, 1, BOX_OFFSETS)->items[0]));
    Access access = {0};
    box_access(w, box, checked_shape(w, 2, (int[]){rows->ir->type->shape[0], shape->shape[1]}), offsets, ~0U, &access);
    return access;
}

static Val *load_padded(Walk *w, const Val *box, const Access *access) {
    Val *nan = box->items[BOX_PADS_NAN];
    const DType *element = access->pointer->dtype->element;
    if (nan->kind == V_OBJECT)
        return emit_load(w, access, padding_value(w, element, nan->object == Py_True));
    Val *fill = choose(w, nan, cast(w, padding_value(w, element, true), element), val_int(w, 0));
    return emit_load(w, access, fill);
}

static Val *need_block(Walk *w, const Access *access, Val *value) {
    const Type *shape = access->pointer->ir->type;
    if (value->kind != V_TENSOR || !type_same_shape(value->ir->type, shape))
        fail(w, "the value must have the block's shape %s, not be %s", describe_shape(w, shape), describe(w, value));
    return value;
}

Val *builtin_descriptor_load(Walk *w, Val **args, int variant) {
    Access access = descriptor_access(w, args[0], args[1]);
    return load_padded(w, args[0], &access);
}

Val *builtin_descriptor_store(Walk *w, Val **args, int variant) {
    Access access = descriptor_access(w, args[0], args[1]);
    emit_store(w, &access, need_block(w, &access, args[2]));
    return w->none;
}

Val *builtin_descriptor_gather(Walk *w, Val **args, int variant) {
    Access access = rows_access(w, args[0], args[1], args[2]);
    return load_padded(w, args[0], &access);
}

Val *builtin_descriptor_scatter(Walk *w, Val **args, int variant) {
    Access access = rows_access(w, args[0], args[2], args[3]);
    emit_store(w, &access, need_block(w, &access, args[1]));
    return w->none;
}

Val *builtin_descriptor_atomic(Walk *w, Val **args, int update) {
    Access access = descriptor_access(w, args[0], args[1]);
    const DType *t = access.pointer->dtype->element;
    Val *value = cast(w, need_block(w, &access, args[2]), t);
    if (is_float(t) && bits_of(t) == 16 && (update == UPDATE_MIN || update == UPDATE_MAX))
        call_library(w, "atomic_extreme", 4,
                     VALS(access.pointer, value, access.mask, val_bool(w, update == UPDATE_MAX)));
    else
        emit_atomic(w, &access, (Update)update, value);
    return w->none;
}
