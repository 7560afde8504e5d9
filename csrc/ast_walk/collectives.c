/* Builtins that combine or move elements across a tile. */
#include "ast_walk/front.h"
#include "passes/passes.h"

/* The tensors of a tuple, or the one tensor, broadcast together. */
static Val *need_inputs(Walk *w, Val *input) {
    input = as_tuple(w, input);
    if (!input->count)
        fail(w, "it needs at least one tensor");
    input = val_tuple(w, input->count, input->items);
    broadcast_all(w, input->count, input->items);
    return input;
}

static Op *create_on(Walk *w, Opcode code, const Val *inputs) {
    Op *op = ir_create(&w->b, code, 0, NULL);
    for (int i = 0; i < inputs->count; i++)
        ir_add_operand(w->c, op, inputs->items[i]->ir);
    return op;
}

static Val *scalar_argument(Walk *w, Op *op, const DType *t) {
    return val_tensor(w, ir_add_argument(w->c, op->regions[0], type_scalar(w->c, t->scalar)), t);
}

static _Noreturn void refuse_in_region(Walk *w, const Op *op, const char *what) {
    w->b.loc = op->loc;
    fail(w, "the function that is applied to elements must only compute with scalars, but here it %s", what);
}

static const Op *find_tile(const Op *op) {
    FOR_OPS_DEEP (inner, op)
        for (int i = 0; i < inner->result_count + inner->operand_count; i++)
            if ((i < inner->result_count ? inner->results[i] : inner->operands[i - inner->result_count])->type->rank)
                return inner;
    return NULL;
}

static void check_scalar_region(Walk *w, const Op *op) {
    OpList promises = {0};
    FOR_OPS_DEEP (inner, op)
        if (inner->code == OP_ASSUME)
            PUSH(w->s, promises, inner);
        else if (op_is(inner, READS | WRITES | EFFECT))
            refuse_in_region(w, inner, "accesses memory or has another effect");
    for (int i = 0; i < promises.count; i++)
        ir_remove(promises.at[i]);
    w->tiles_among_scalars |= find_tile(op) != NULL;
}

void check_tiles_among_scalars(Walk *w) {
    if (!w->tiles_among_scalars)
        return;
    pass_dce(w->c);
    FOR_OPS_DEEP (op, w->c->kernel) {
        const Op *tile = op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_MAP ? find_tile(op) : NULL;
        if (tile)
            refuse_in_region(w, tile, "uses a tile");
    }
}

/* Fills the op's region with a call of `function`, and gives what that returns. */
static Val *fill_region(Walk *w, Op *op, Val *function, const ValList *arguments) {
    w->b.region = op->regions[0];
    /* Assertions would be effects; without them a kernel compiles the same with and without `debug`. */
    bool debug = w->c->options.debug;
    w->c->options.debug = false;
    Val *returned = decay(w, call_positional(w, function, arguments->count, arguments->at));
    w->c->options.debug = debug;
    Val *results = as_tuple(w, returned);
    Op *end = ir_exit(&w->b, OP_EXIT, op, 0, NULL);
    for (int i = 0; i < results->count; i++) {
        if (results->items[i]->kind != V_TENSOR || results->items[i]->ir->type->rank)
            fail(w, "the function must return scalars, not %s", describe(w, results->items[i]));
        ir_add_operand(w->c, end, results->items[i]->ir);
    }
    check_scalar_region(w, op);
    w->b.region = op->parent;
    return returned;
}

/* A reduce or a scan whose results have this shape. */
static Val *combine(Walk *w, Op *op, const Val *inputs, Val *function, const Type *shape) {
    ValList arguments = {0};
    for (int i = 0; i < 2 * inputs->count; i++)
        PUSH(w->s, arguments, scalar_argument(w, op, inputs->items[i % inputs->count]->dtype));
    Val *combined = as_tuple(w, fill_region(w, op, function, &arguments)), *results = val_tuple(w, inputs->count, NULL);
    if (combined->count != inputs->count)
        fail(w, "the function must return %d values, not %d", inputs->count, combined->count);
    for (int i = 0; i < inputs->count; i++) {
        const DType *t = inputs->items[i]->dtype;
        if (combined->items[i]->dtype->scalar != t->scalar)
            fail(w, "the function must return the type that it takes, %s, not %s", t->name,
                 combined->items[i]->dtype->name);
        results->items[i] = val_tensor(w, ir_add_result(w->c, op, type_with_scalar(w->c, shape, t->scalar)), t);
    }
    return results;
}

static void reshape_all(Walk *w, Val *tuple, int rank, const int *shape) {
    for (int i = 0; i < tuple->count; i++)
        tuple->items[i] = val_tensor(w, ir_reshape(&w->b, tuple->items[i]->ir, rank, shape), tuple->items[i]->dtype);
}

Val *builtin_reduce(Walk *w, Val **args, int variant) {
    Val *inputs = need_inputs(w, args[0]);
    const Type *type = inputs->items[0]->ir->type;
    bool whole = is_none(args[1]);
    int axis = whole ? 0 : need_axis(w, args[1], type->rank);
    int rank = 0, dropped[MAX_RANK] = {0}, kept[MAX_RANK] = {0};
    for (int i = 0; i < type->rank; i++) {
        kept[i] = whole || i == axis ? 1 : type->shape[i];
        if (!whole && i != axis)
            dropped[rank++] = type->shape[i];
    }
    Val *results = inputs;
    if (type->rank) {
        if (whole)
            reshape_all(w, inputs, 1, (int[]){(int)type_elements(type)});
        Op *op = create_on(w, OP_REDUCE, inputs);
        op->attr[ATTR_AXIS] = axis;
        results = combine(w, op, inputs, args[2], checked_shape(w, rank, dropped));
    }
    if (need_bool(w, args[3], "`keep_dims`"))
        reshape_all(w, results, type->rank, kept);
    return args[0]->kind == V_TUPLE ? results : results->items[0];
}

Val *builtin_scan(Walk *w, Val **args, int variant) {
    Val *inputs = need_inputs(w, args[0]);
    const Type *type = inputs->items[0]->ir->type;
    Op *op = create_on(w, OP_SCAN, inputs);
    op->attr[ATTR_AXIS] = need_axis(w, args[1], type->rank);
    op->attr[SCAN_REVERSE] = need_bool(w, args[3], "`reverse`");
    Val *results = combine(w, op, inputs, args[2], type);
    return args[0]->kind == V_TUPLE ? results : results->items[0];
}

Val *builtin_map(Walk *w, Val **args, int variant) {
    Val *inputs = need_inputs(w, args[1]);
    const Type *shape = inputs->items[0]->ir->type;
    int64_t pack = need_int(w, args[2], "`pack`");
    if (pack < 1 || pack > 64)
        fail(w, "`pack` must be from 1 to 64, not %lld", (long long)pack);
    Op *op = create_on(w, OP_MAP, inputs);
    op->attr[0] = pack;
    ValList arguments = {0};
    for (int i = 0; i < inputs->count * pack; i++)
        PUSH(w->s, arguments, scalar_argument(w, op, inputs->items[i / pack]->dtype));
    Val *returned = fill_region(w, op, args[0], &arguments), *scalars = as_tuple(w, returned);
    if (!scalars->count || scalars->count % pack)
        fail(w, "the function must return %lld values for each result, not %d in all", (long long)pack, scalars->count);
    Val *results = val_tuple(w, (int)(scalars->count / pack), NULL);
    for (int i = 0; i < scalars->count; i++) {
        const DType *t = scalars->items[i]->dtype;
        if (i % pack == 0)
            results->items[i / pack] =
                val_tensor(w, ir_add_result(w->c, op, type_with_scalar(w->c, shape, t->scalar)), t);
        else if (t != results->items[i / pack]->dtype)
            fail(w, "the %lld values of one result must have one type", (long long)pack);
    }
    return returned->kind == V_TUPLE ? results : results->items[0];
}

Val *builtin_gather(Walk *w, Val **args, int variant) {
    Val *source = to_tensor(w, args[0]), *index = to_tensor(w, args[1]);
    const Type *from = source->ir->type, *to = index->ir->type;
    int axis = need_axis(w, args[2], from->rank);
    if (!is_int(index->dtype))
        fail(w, "the indices must be integers, not %s", index->dtype->name);
    bool fits = from->rank == to->rank;
    for (int other = 0; fits && other < from->rank; other++)
        fits = other == axis || from->shape[other] == to->shape[other];
    if (!fits)
        fail(w, "the shapes of the source %s and the indices %s may differ only on axis %d", describe_shape(w, from),
             describe_shape(w, to), axis);
    Value *operands[] = {source->ir, cast(w, index, INT32)->ir};
    const Type *type = type_with_scalar(w->c, to, from->scalar);
    return val_tensor(w, ir_build(&w->b, OP_GATHER, type, 2, operands, ATTRS(axis)), source->dtype);
}

Val *builtin_histogram(Walk *w, Val **args, int variant) {
    Val *values = to_tensor(w, args[0]), *mask = to_tensor(w, is_none(args[2]) ? val_bool(w, true) : args[2]);
    if (values->ir->type->rank != 1 || !is_int(values->dtype))
        fail(w, "it takes integers on one axis, not %s", describe(w, values));
    if (mask->dtype != BOOL)
        fail(w, "the mask must be int1, not %s", mask->dtype->name);
    Val *bins = val_int(w, need_int(w, args[1], "`num_bins`"));
    const Type *type = type_with_scalar(w->c, need_shape(w, bins), TY_I32);
    mask = stretch(w, mask, values->ir->type);
    if (bits_of(values->dtype) == 64)
        mask = logical(w, N_AND, mask, compare(w, N_LT, cast(w, values, dtype_int(64, true)), bins));
    Value *operands[] = {cast(w, values, INT32)->ir, mask->ir};
    return val_tensor(w, ir_build(&w->b, OP_HISTOGRAM, type, 2, operands, NULL), INT32);
}

Val *builtin_butterfly(Walk *w, Val **args, int variant) {
    Val *v = to_tensor(w, args[0]);
    int axis = need_axis(w, args[1], v->ir->type->rank), size = v->ir->type->shape[axis];
    int64_t mask = need_int(w, args[2], "the mask");
    if (!is_pow2((uint64_t)size) || mask < 0 || mask >= size)
        fail(w, "the axis must have a size that is a power of two above the mask");
    return mask ? val_tensor(w, ir_build(&w->b, OP_BUTTERFLY, v->ir->type, 1, &v->ir, ATTRS(axis, mask)), v->dtype) : v;
}
