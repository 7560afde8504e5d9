/* Makes reductions exchange less. Needs layouts, and keeps them valid. Results change only by reassociation.
 *
 * A loop that only accumulates, `total = total * scale + sum(x)` or the like, carries one partial result for each
 * thread, and the threads combine them once, after it. Independent reductions that cross warps and follow one another
 * become one, with one barrier. Each op is visited once. */
#include "passes/exchange.h"
#include "passes/passes.h"

enum { MAX_SCALINGS = 4, MAX_MERGED = 8 };

/* These builders do not fold, as folding knows nothing of layouts. */
static Value *build(Builder *b, Opcode code, const Type *type, const Layout *layout, int count,
                    Value *const *operands) {
    Value *value = ir_add_result(b->c, ir_create(b, code, count, operands), type);
    value->layout = layout;
    return value;
}

/* ---- Accumulation ---- */

typedef struct Accumulation {
    Op *loop;
    int slot;
    Op *reduce;
    Op *update; /* combines the total with the reduction; an fma scales it too */
    int scaling_count;
    Op *scalings[MAX_SCALINGS]; /* products that lead from the carried value to the update */
    const Type *type;           /* of the partial results, which keep the thread bits of the axis */
    const Layout *layout;
} Accumulation;

static Op *only_user(const OpList *users, const Value *value, const Region *region) {
    const OpList *list = &users[value->id];
    if (list->count != 1 || list->at[0]->parent != region)
        return NULL;
    int uses = 0;
    for (int i = 0; i < list->at[0]->operand_count; i++)
        uses += list->at[0]->operands[i] == value;
    return uses == 1 ? list->at[0] : NULL;
}

static Value *other_operand(const Op *op, const Value *value) {
    return op->operands[op->operands[0] == value];
}

static bool find_accumulation(Accumulation *a, const OpList *users) {
    Region *body = a->loop->regions[0];
    Value *total = body->args[1 + a->slot];
    Op *user = only_user(users, total, body);
    while (user && (user->code == OP_FMUL || user->code == OP_MUL) && a->scaling_count < MAX_SCALINGS) {
        a->scalings[a->scaling_count++] = user;
        total = user->results[0];
        user = only_user(users, total, body);
    }
    bool fused = user && user->code == OP_FMA && user->operands[2] != total;
    if (!user || !(fused || op_is(user, COMMUTES)) || only_user(users, user->results[0], body) != body->last ||
        body->last->operands[a->slot] != user->results[0])
        return false;
    Value *term = fused ? user->operands[2] : other_operand(user, total);
    a->update = user;
    a->reduce = value_from(term, OP_REDUCE);
    if (!a->reduce || a->reduce->parent != body || a->reduce->operand_count != 1 || !only_user(users, term, body))
        return false;
    const Op *combine = combining_op(a->reduce, 0);
    if (!combine || combine->code == OP_UMULHI)
        return false;
    bool sums = combine->code == OP_FADD || combine->code == OP_ADD;
    if (combine->code == OP_FADD && scalar_bits(term->type->scalar) < 32)
        return false; /* long sums of narrow floats stall */
    return (sums || !a->scaling_count) &&
           (fused ? combine->code == OP_FADD : combine->code == user->code && combine->attr[0] == user->attr[0]);
}

/* A reshape or trans; `layout` follows the elements even if the value is an index expression. */
static Value *view(Builder *b, Opcode code, Value *x, const Type *type, uint64_t order, const Layout **layout) {
    Value *result = build(b, code, type, NULL, 1, &x);
    result->op->attr[0] = (int64_t)order;
    BitMap back = view_map(result->op), forth = {.bits = back.bits};
    for (int bit = 0; bit < back.bits; bit++)
        forth.basis[__builtin_ctz(back.basis[bit])] = 1U << bit;
    *layout = layout_through(b->c, *layout, &forth, forth.bits);
    result->layout = x->layout ? *layout : NULL;
    return result;
}

static Value *reduce_like(Builder *b, const Op *model, Value *x, const Layout *layout, int axis, const Type *type) {
    Cloner cloner = {0};
    Op *reduce = ir_clone(b, &cloner, model);
    BitMap drop = drop_axis_map(x->type, axis);
    reduce->operands[0] = x;
    reduce->layout = layout;
    reduce->attr[ATTR_AXIS] = axis;
    reduce->results[0]->type = type;
    reduce->results[0]->layout = type->rank ? layout_through(b->c, layout, &drop, type_index_bits(type)) : NULL;
    return reduce->results[0];
}

/* Reduces over the register bits of the axis, once views have made them the first axis. */
static Value *reduce_in_thread(Builder *b, const Accumulation *a) {
    Compile *c = b->c;
    Value *x = a->reduce->operands[0];
    const Layout *layout = a->reduce->layout;
    Scalar scalar = x->type->scalar;
    uint32_t combined = type_axis_mask(x->type, (int)a->reduce->attr[ATTR_AXIS]) & layout->register_mask;
    if (!combined)
        return x;
    int runs[MAX_RANK], moved[MAX_RANK], shape[MAX_RANK] = {subset_count(combined)}, rank = 0, placed = 0;
    bool is_combined[MAX_RANK];
    for (int bit = layout->index_bits - 1; bit >= 0; bit--) {
        if (!rank || is_combined[rank - 1] != (combined >> bit & 1)) {
            is_combined[rank] = combined >> bit & 1;
            runs[rank++] = 1;
        }
        runs[rank - 1] *= 2;
    }
    uint64_t order = 0;
    for (int wanted = 1; wanted >= 0; wanted--)
        for (int run = 0; run < rank; run++)
            if (is_combined[run] == wanted) {
                order |= (uint64_t)run << 4 * placed;
                moved[placed++] = runs[run];
            }
    memcpy(&shape[1], a->type->shape, sizeof(int) * (size_t)a->type->rank);
    x = view(b, OP_RESHAPE, x, type_tile(c, scalar, rank, runs), 0, &layout);
    x = view(b, OP_TRANS, x, type_tile(c, scalar, rank, moved), order, &layout);
    x = view(b, OP_RESHAPE, x, type_tile(c, scalar, a->type->rank + 1, shape), 0, &layout);
    Value *partial = reduce_like(b, a->reduce, x, layout, 0, a->type);
    partial->op->attr[REDUCE_SPREAD] = 0;
    return partial;
}

/* A value of the total's shape, repeated for each partial result. */
static Value *repeat(Builder *b, const Accumulation *a, Value *x) {
    if (!x->type->rank)
        return build(b, OP_SPLAT, a->type, NULL, 1, &x);
    Type column = *a->type;
    column.shape[a->reduce->attr[ATTR_AXIS]] = 1;
    x = build(b, OP_RESHAPE, type_tile(b->c, column.scalar, column.rank, column.shape), x->layout, 1, &x);
    return build(b, OP_BROADCAST, a->type, x->layout ? a->layout : NULL, 1, &x);
}

/* Where it counts how often the initial value is combined, only the first partial result gets it. */
static Value *initial_partials(Builder *b, const Accumulation *a, Value *initial) {
    Opcode code = combining_op(a->reduce, 0)->code;
    Value *all = repeat(b, a, initial);
    if (code != OP_FADD && code != OP_ADD && code != OP_XOR)
        return all;
    Value *position = ir_positions(b, a->type, (int)a->reduce->attr[ATTR_AXIS]);
    if (a->reduce->attr[REDUCE_SPREAD]) {
        Value *rank = ir_build(b, OP_SPREAD_RANK, type_scalar(b->c, TY_I32), 0, NULL, NULL);
        position = ir_binary(b, OP_OR, position, ir_stretch(b, rank, a->type));
    }
    Value *first = ir_compare(b, CMP_EQ, position, ir_const(b, position->type, 0));
    uint64_t zero = code == OP_FADD ? 1ULL << (scalar_bits(a->type->scalar) - 1) : 0;
    return build(b, OP_SELECT, a->type, a->layout, 3, VALUES(first, all, ir_const(b, a->type, (int64_t)zero)));
}

static void retype(const Accumulation *a, Value *value) {
    value->type = a->type;
    value->layout = a->layout;
}

static void widen_op(Compile *c, const Accumulation *a, Op *op, const Value *total) {
    Builder b = ir_before(c, op);
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i] == a->reduce->results[0]) {
            Builder at_reduce = ir_before(c, a->reduce);
            op->operands[i] = reduce_in_thread(&at_reduce, a);
        } else if (op->operands[i] != total) {
            op->operands[i] = repeat(&b, a, op->operands[i]);
        }
    retype(a, op->results[0]);
}

static bool keep_partials(Compile *c, Accumulation *a, const OpList *users) {
    const Type *type = a->reduce->operands[0]->type;
    const Layout *layout = a->reduce->layout;
    int axis = (int)a->reduce->attr[ATTR_AXIS];
    uint32_t along = type_axis_mask(type, axis), combined = along & layout->register_mask;
    if (combined == along || type->rank == MAX_RANK || __builtin_popcount(combined ^ combined << 1) >= MAX_RANK)
        return false;
    Type partial = *type;
    partial.shape[axis] = subset_count(along & ~combined);
    a->type = type_tile(c, partial.scalar, partial.rank, partial.shape);
    BitMap squeeze = {.bits = layout->index_bits};
    for (int bit = 0; bit < squeeze.bits; bit++)
        squeeze.basis[bit] = (uint32_t)subset_number(~combined, 1U << bit);
    a->layout = layout_through(c, layout, &squeeze, type_index_bits(a->type));

    Builder before = ir_before(c, a->loop), after = ir_after(c, a->loop);
    Value **initial = &a->loop->operands[FOR_INITIAL + a->slot], *result = a->loop->results[a->slot];
    *initial = initial_partials(&before, a, *initial);
    Value *total = a->loop->regions[0]->args[1 + a->slot];
    retype(a, total);
    for (int i = 0; i < a->scaling_count; total = a->scalings[i++]->results[0])
        widen_op(c, a, a->scalings[i], total);
    widen_op(c, a, a->update, total);
    after.loc = a->reduce->loc;
    const Type *whole = result->type;
    retype(a, result);
    Value *finished = reduce_like(&after, a->reduce, result, a->layout, axis, whole);
    for (int u = 0; u < users[result->id].count; u++) {
        Op *user = users[result->id].at[u];
        for (int i = 0; i < user->operand_count; i++)
            user->operands[i] = user->operands[i] == result ? finished : user->operands[i];
    }
    ir_remove(a->reduce);
    compile_remark(c, a->reduce->loc, "each thread accumulates by itself, and the reduction ends after the loop");
    return true;
}

static bool has_one_way_round(const Op *loop) {
    const Op *last = loop->regions[0]->last;
    FOR_OPS_DEEP (inner, loop)
        if (inner->target == loop && inner != last)
            return false;
    return last->code == OP_NEXT && last->target == loop;
}

static void accumulate_in_threads(Compile *c) {
    OpList *users = NULL;
    const Op *changed = NULL; /* the users of what this op of the kernel's body holds are out of date */
    FOR_OPS_DEEP (loop, c->kernel) {
        if (loop->code != OP_FOR || !has_one_way_round(loop))
            continue;
        const Op *nest = ir_ancestor_in(c->kernel->regions[0], loop);
        for (int slot = 0; slot < loop->result_count; slot++) {
            if (!users || changed == nest)
                users = ir_users(c), changed = NULL;
            Accumulation a = {.loop = loop, .slot = slot};
            if (find_accumulation(&a, users) && keep_partials(c, &a, users))
                changed = nest;
        }
    }
}

/* ---- Merging ---- */

static bool worth_merging(Compile *c, const Op *op) {
    return op->code == OP_REDUCE && combining_of(op) == COMBINE_SIMPLE &&
           (op->attr[REDUCE_SPREAD] || plan_reduction(c, op)->scratch_bytes);
}

static bool reads_from(const Op *op, const OpList *ops) {
    for (int i = 0; i < op->operand_count; i++)
        for (int j = 0; j < ops->count; j++)
            if (ir_current(op->operands[i])->op == ops->at[j])
                return true;
    return false;
}

static Op *merge(Builder *b, Op *const pair[2]) {
    Compile *c = b->c;
    Op *merged = ir_create(b, OP_REDUCE, 0, NULL);
    memcpy(merged->attr, pair[0]->attr, sizeof merged->attr);
    merged->layout = pair[0]->layout;
    const Op *combines[MAX_MERGED];
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < pair[half]->operand_count; i++) {
            combines[merged->operand_count] = combining_op(pair[half], i);
            ir_add_operand(c, merged, ir_current(pair[half]->operands[i]));
            Value *result = ir_add_result(c, merged, pair[half]->results[i]->type);
            result->layout = pair[half]->results[i]->layout;
            ir_replace(pair[half]->results[i], result);
        }
        ir_remove(pair[half]);
    }
    Region *region = merged->regions[0];
    int count = merged->operand_count;
    for (int i = 0; i < 2 * count; i++)
        ir_add_argument(c, region, combines[i % count]->results[0]->type);
    Builder inside = ir_at_end(c, region);
    Value *results[MAX_MERGED];
    for (int i = 0; i < count; i++) {
        results[i] = build(&inside, combines[i]->code, region->args[i]->type, NULL, 2,
                           VALUES(region->args[i], region->args[count + i]));
        results[i]->op->attr[0] = combines[i]->attr[0];
    }
    ir_exit(&inside, OP_EXIT, merged, count, results);
    return merged;
}

/* Merges with the next reduction if only arithmetic lies between; what needs the first result moves after both. */
static Op *merge_with_next(Compile *c, Op *first) {
    OpList waiting = {0};
    PUSH(&c->s, waiting, first);
    Op *second = first->next;
    for (; op_is(second, PURE) && !second->region_count && second->code != OP_DOT; second = second->next)
        if (reads_from(second, &waiting))
            PUSH(&c->s, waiting, second);
    if (!worth_merging(c, second) || reads_from(second, &waiting) || second->layout != first->layout ||
        memcmp(second->attr, first->attr, sizeof first->attr) != 0 ||
        !type_same_shape(first->operands[0]->type, second->operands[0]->type) ||
        first->operand_count + second->operand_count > MAX_MERGED)
        return NULL;
    Builder b = ir_after(c, second);
    Op *merged = merge(&b, (Op *const[]){first, second});
    for (int i = 1; i < waiting.count; i++)
        ir_move(&b, waiting.at[i]);
    return merged;
}

static void merge_in(Compile *c, Region *region) {
    for (Op *op = region->first; op; op = op->next) {
        for (Op *merged; worth_merging(c, op) && (merged = merge_with_next(c, op));)
            op = merged;
        for (int r = 0; r < op->region_count; r++)
            merge_in(c, op->regions[r]);
    }
}

void pass_reductions(Compile *c) {
    accumulate_in_threads(c);
    merge_in(c, c->kernel->regions[0]);
}
