/* See strip_ops.h. The old ops stay as they are, with stale operands, so that the plan's tables still apply to them. */
#include "passes/strip_ops.h"

#include "passes/exchange.h"
#include "passes/flow.h"
#include "passes/passes.h"

static Value *strip_of(StripLoop *l, Value *value, Cut cut, Value *number);

static Value **known_strip(StripLoop *l, const Value *value, Cut cut, const Value *number) {
    uint32_t key[] = {(uint32_t)value->id, cut, (uint32_t)number->id};
    return (Value **)map_slot(&l->b.c->s, &l->strips, key, sizeof key);
}

static int strip_count(const StripLoop *l) {
    return 1 << l->plan->cuts->bits;
}

/* Returns the argument; `pass_on` gives it its next value, and returns the loop's result. */
static Value *carry(StripLoop *l, const Type *type, int64_t initial) {
    Value *argument = ir_carry(l->b.c, l->loop, ir_const(&l->before, type, initial));
    PUSH(&l->b.c->s, l->next, argument);
    return argument;
}

static Value *pass_on(StripLoop *l, const Value *argument, Value *next) {
    l->next.at[argument->index - 1] = next;
    return l->loop->results[argument->index - 1];
}

static Value *where(Builder *b, Value *condition, Value *x, Value *y) {
    return ir_select(b, ir_stretch(b, condition, x->type), x, y);
}

static Op *copy_for_strip(StripLoop *l, const Op *op, Cut cut, Value *number) {
    Compile *c = l->b.c;
    Value **operands = NEW_ARRAY(&c->s, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = strip_of(l, op->operands[i], cut_of_operand(op, i, cut), number);
    Cloner cloner = {0};
    Op *copy = ir_clone(&l->b, &cloner, op);
    for (int i = 0; i < op->operand_count; i++)
        copy->operands[i] = operands[i];
    cut_copy(c, copy, op, cut);
    l->b.loc = op->loc;
    return copy;
}

/* ---- Small tiles ---- */

/* The tile's shape as three axes, of which the middle one is the cut. */
static const Type *around_cut(Compile *c, const Type *type, Cut cut, int middle) {
    int low = (int)lowest_bit(cut), high = (int)(type_elements(type) / low / subset_count(cut));
    return type_tile(c, type->scalar, 3, (int[]){high, middle, low});
}

static Value *reshape_like(Builder *b, Value *x, const Type *type) {
    return ir_reshape(b, x, type->rank, type->shape);
}

static Value *slice(StripLoop *l, Value *whole, Cut cut, Value *number) {
    Builder *b = &l->b;
    const Type *one = around_cut(b->c, whole->type, cut, 1);
    Value *source = reshape_like(b, whole, around_cut(b->c, whole->type, cut, strip_count(l)));
    Value *taken = ir_build(b, OP_GATHER, one, 2, VALUES(source, ir_stretch(b, number, one)), ATTRS(1));
    return reshape_like(b, taken, cut_type(b->c, whole->type, cut));
}

static Value *put_together(StripLoop *l, const Type *type, Cut cut, Value *strip) {
    Builder *b = &l->b;
    const Type *all = around_cut(b->c, type, cut, strip_count(l));
    Value *so_far = carry(l, type, 0);
    Value *repeated = ir_stretch(b, reshape_like(b, strip, around_cut(b->c, type, cut, 1)), all);
    Value *is_own = ir_compare(b, CMP_EQ, ir_positions(b, all, 1), ir_stretch(b, l->number, all));
    return pass_on(l, so_far, where(b, reshape_like(b, is_own, type), reshape_like(b, repeated, type), so_far));
}

/* ---- Ops that cross strips ---- */

/* Applies the region of a reduce or scan to tiles or scalars. */
static Value **combine(Builder *b, const Op *op, Value *const *earlier, Value *const *later) {
    Compile *c = b->c;
    const Region *region = op->regions[0];
    int count = op->operand_count;
    int64_t identity;
    if (combining_identity(region, &identity)) {
        Value *both =
            ir_build(b, region->first->code, (*later)->type, 2, VALUES(*earlier, *later), region->first->attr);
        return tp_copy(&c->s, &both, sizeof(Value *));
    }
    Cloner cloner = {0};
    Op *map = ir_clone(b, &cloner, op);
    map->code = OP_MAP;
    memcpy(map->attr, ATTRS(1), sizeof map->attr);
    for (int i = 0; i < count; i++) {
        map->operands[i] = earlier[i];
        map->results[i]->type = later[i]->type;
        ir_add_operand(c, map, later[i]);
    }
    return map->results;
}

/* The totals of the strips so far, one for each operand, as a region has no identity unless it is a plain op. */
static Value **carry_totals(StripLoop *l, const Op *op) {
    Compile *c = l->b.c;
    Value **totals = NEW_ARRAY(&c->s, Value *, op->operand_count);
    int64_t identity = 0;
    combining_identity(op->regions[0], &identity);
    for (int i = 0; i < op->operand_count; i++) {
        const Type *type = op->operands[i]->type;
        int shape[MAX_RANK] = {0};
        for (int axis = 0; axis < type->rank - 1; axis++)
            shape[axis] = type->shape[axis + (axis >= op->attr[ATTR_AXIS])];
        totals[i] = carry(l, type_tile(c, type->scalar, type->rank - 1, shape), identity);
    }
    return totals;
}

static Value **after_totals(StripLoop *l, const Op *op, Value *const *totals, Value *const *own, bool own_first) {
    Builder *b = &l->b;
    int64_t identity;
    if (combining_identity(op->regions[0], &identity))
        return combine(b, op, own_first ? own : totals, own_first ? totals : own);
    Value *is_first = ir_compare(b, CMP_EQ, l->loop->regions[0]->args[0], ir_i32(b, 0));
    Value **others = NEW_ARRAY(&b->c->s, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        others[i] = flow_holds_loop(op) ? where(b, is_first, own[i], totals[i]) : totals[i];
    Value **both = combine(b, op, own_first ? own : others, own_first ? others : own);
    Value **chosen = NEW_ARRAY(&b->c->s, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        chosen[i] = where(b, is_first, own[i], both[i]);
    return chosen;
}

static void reduce_across(StripLoop *l, const Op *op, const Op *copy) {
    Value **totals = carry_totals(l, op), **next = after_totals(l, op, totals, copy->results, l->backward);
    for (int i = 0; i < op->result_count; i++)
        ir_replace(op->results[i], pass_on(l, totals[i], next[i]));
}

/* The elements at one position of the axis, as the OR of their bits with zeros. */
static Value *take_at(Builder *b, Value *tile, int axis, int position, const Type *type) {
    Compile *c = b->c;
    Scalar bits = scalar_is_int(type->scalar) ? type->scalar : scalar_int_of_bits(scalar_bits(type->scalar));
    Value *positions = ir_positions(b, tile->type, axis), *raw = ir_cast(b, OP_BITCAST, tile, bits);
    Value *is_wanted = ir_compare(b, CMP_EQ, positions, ir_const(b, positions->type, position));
    Op *reduce = ir_create(b, OP_REDUCE, 1, VALUES(ir_select(b, is_wanted, raw, ir_const(b, raw->type, 0))));
    reduce->attr[ATTR_AXIS] = axis;
    Builder inside = ir_at_end(c, reduce->regions[0]);
    Value *x = ir_add_argument(c, inside.region, type_scalar(c, bits));
    Value *y = ir_add_argument(c, inside.region, type_scalar(c, bits));
    ir_exit(&inside, OP_EXIT, reduce, 1, VALUES(ir_binary(&inside, OP_OR, x, y)));
    return ir_cast(b, OP_BITCAST, ir_add_result(c, reduce, type_with_scalar(c, type, bits)), type->scalar);
}

static Value **scan_across(StripLoop *l, const Op *op, const Op *copy) {
    Builder *b = &l->b;
    int axis = (int)op->attr[ATTR_AXIS];
    Type column = *copy->results[0]->type;
    int last = op->attr[SCAN_REVERSE] ? 0 : column.shape[axis] - 1;
    column.shape[axis] = 1;
    Value **totals = carry_totals(l, op), **repeated = NEW_ARRAY(&b->c->s, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        repeated[i] =
            ir_stretch(b, column.rank > 1 ? reshape_like(b, totals[i], &column) : totals[i], copy->results[i]->type);
    Value **results = after_totals(l, op, repeated, copy->results, false);
    for (int i = 0; i < op->operand_count; i++)
        pass_on(l, totals[i], take_at(b, results[i], axis, last, totals[i]->type));
    return results;
}

static Value *butterfly_across(StripLoop *l, const Op *op, Cut cut) {
    static const Opcode kept_by_earlier[] = {OP_SMIN, OP_SMAX, OP_UMIN, OP_UMAX};
    Builder *b = &l->b;
    uint32_t flips = (butterfly_flips(op) & cut) / lowest_bit(cut);
    Op *copy = copy_for_strip(l, op, cut, ir_binary_const(b, OP_XOR, l->number, flips));
    copy->attr[BUTTERFLY_ORDER] = PAIRS_SWAPPED;
    Value *other = copy->attr[BUTTERFLY_MASK] ? copy->results[0] : copy->operands[0];
    if (!op->attr[BUTTERFLY_ORDER])
        return other;
    Value *own = strip_of(l, op->operands[0], cut, l->number);
    Value *is_earlier = ir_compare(b, CMP_EQ, ir_binary_const(b, OP_AND, l->number, highest_bit(flips)), ir_i32(b, 0));
    int64_t order = op->attr[BUTTERFLY_ORDER] - PAIRS_RISING;
    Value *if_earlier = ir_binary(b, kept_by_earlier[order], own, other);
    return where(b, is_earlier, if_earlier, ir_binary(b, kept_by_earlier[order ^ 1], own, other));
}

/* A gather wraps its indices, so each strip gives an answer; the one that holds the element counts. */
static void gather_across(StripLoop *l, const Op *op, const Op *copy) {
    Builder *b = &l->b;
    int run_bits = type_axis_bits(copy->operands[0]->type, (int)op->attr[ATTR_AXIS]);
    Value *holder =
        ir_binary_const(b, OP_AND, ir_binary_const(b, OP_LSHR, copy->operands[1], run_bits), strip_count(l) - 1);
    Value *is_own = ir_compare(b, CMP_EQ, holder, ir_stretch(b, l->number, holder->type));
    Value *so_far = carry(l, op->results[0]->type, 0);
    ir_replace(op->results[0], pass_on(l, so_far, ir_select(b, is_own, copy->results[0], so_far)));
}

/* ---- Any op ---- */

static void run_on_strip(StripLoop *l, const Op *op) {
    const Cuts *cuts = l->plan->cuts;
    Cut cut = cuts->of_op[op->id];
    bool crossed = cut_is_crossed(op, cut);
    if (crossed && op->code == OP_BUTTERFLY) {
        *known_strip(l, op->results[0], cut, l->number) = butterfly_across(l, op, cut);
        return;
    }
    const Op *copy = copy_for_strip(l, op, cut, l->number);
    if (!crossed || op->code == OP_SCAN) {
        Value *const *results = crossed ? scan_across(l, op, copy) : copy->results;
        for (int i = 0; i < op->result_count; i++)
            *known_strip(l, op->results[i], cut_of(cuts, op->results[i]), l->number) = results[i];
    } else if (op->code == OP_REDUCE) {
        reduce_across(l, op, copy);
    } else if (op->code == OP_GATHER) {
        gather_across(l, op, copy);
    } else {
        Value *counts = carry(l, op->results[0]->type, 0);
        ir_replace(op->results[0], pass_on(l, counts, ir_binary(&l->b, OP_ADD, counts, copy->results[0])));
    }
}

static Value *strip_of(StripLoop *l, Value *value, Cut cut, Value *number) {
    if (!cut)
        return ir_current(value);
    Compile *c = l->b.c;
    const Cuts *cuts = l->plan->cuts;
    Value **known = known_strip(l, cut_home(value), cut, number), *buffer = l->buffers[cut_home(value)->id];
    if (*known)
        return *known;
    if (value_from(value, OP_RANGE))
        *known = cut_range(&l->b, value->op, cut, number);
    else if (cuts->is_index[value->id])
        *known = copy_for_strip(l, value->op, cut, number)->results[0];
    else if (cut_of(cuts, value) != cut)
        *known = slice(l, ir_current(value), cut, number);
    else if (buffer)
        *known =
            ir_add_result(c, ir_create(&l->b, OP_KEEP_LOAD, 2, VALUES(buffer, number)), cut_type(c, value->type, cut));
    else
        run_on_strip(l, value->op);
    return *known;
}

static void keep_strip(StripLoop *l, Value *value, Value *strip) {
    ir_create(&l->b, OP_KEEP_STORE, 3, VALUES(l->buffers[cut_home(value)->id], l->number, strip));
}

/* All are read before any is written, as one may be made from another. */
static void pass_tiles_on(StripLoop *l, const Op *op) {
    for (int writing = 0; writing < 2; writing++)
        for (int i = 0; i < op->operand_count; i++) {
            Cut cut = cut_wanted(l->plan->cuts, op, i);
            if (!cut || cut_home(op->operands[i]) == cut_home(flow_destination(op, i)))
                continue;
            Value *strip = strip_of(l, op->operands[i], cut, l->number);
            if (writing)
                keep_strip(l, flow_destination(op, i), strip);
        }
}

void strip_loop_add(StripLoop *l, Op *root) {
    const Cuts *cuts = l->plan->cuts;
    l->b.loc = root->loc;
    if (!cuts->of_op[root->id]) {
        pass_tiles_on(l, root);
        return;
    }
    run_on_strip(l, root);
    for (int i = 0; i < root->result_count; i++) {
        Value *result = root->results[i];
        Cut cut = cut_of(cuts, result);
        if (l->buffers[result->id])
            keep_strip(l, result, strip_of(l, result, cut, l->number));
        if (l->plan->used_whole[result->id])
            ir_replace(result, put_together(l, result->type, cut, strip_of(l, result, cut, l->number)));
    }
}

StripLoop strip_loop_begin(Keeping *plan, Value *const *buffers, Builder at, bool backward) {
    StripLoop l = {.plan = plan, .buffers = buffers, .backward = backward};
    Value *zero = ir_i32(&at, 0), *count = ir_i32(&at, strip_count(&l)), *one = ir_i32(&at, 1);
    l.loop = ir_for(&at, zero, count, one, 0, NULL);
    l.before = ir_before(at.c, l.loop);
    l.b = ir_at_end(at.c, l.loop->regions[0]);
    l.number = l.loop->regions[0]->args[0];
    if (backward)
        l.number = ir_binary(&l.b, OP_SUB, ir_i32(&l.b, strip_count(&l) - 1), l.number);
    return l;
}

void strip_loop_end(StripLoop *l) {
    ir_exit(&l->b, OP_NEXT, l->loop, l->next.count, l->next.at);
}
