/* Takes pointer and index tiles out of loops. A tile that control flow only ever advances by scalars becomes one
 * invariant tile plus a carried scalar offset, which for pointers counts bytes in an i64 and so is exact. Then a
 * carried scalar that gains the same amount on every trip of a `for` is computed from the loop's index. The old carried
 * values are left, unused, for dce.
 *
 * The search first takes every carried tile to be such a one, and drops those for which that fails, for a bounded
 * number of rounds. */
#include "passes/passes.h"

enum { MOST_ROUNDS = 16, MOST_DEPTH = 12 };

/* The side tables cover the values that there were at the start. */
typedef struct Induction {
    Compile *c;
    Value **base;   /* the tile from which a value differs by a scalar; NULL: itself */
    bool *is_base;  /* of a merged value: its sources disagree */
    Value **offset; /* that scalar; NULL: 0 */
    bool changed;
} Induction;

static bool is_index(const Value *value) {
    Scalar scalar = value->type->scalar;
    return !value->type->shared && scalar != TY_I1 && !scalar_is_float(scalar);
}

static bool merges(const Op *op) {
    return op->code == OP_FOR || op->code == OP_LOOP || op->code == OP_IF || op->code == OP_BLOCK;
}

static Value *splatted(Value *tile) {
    while (tile->type->rank && tile->op && op_is(tile->op, VIEW))
        tile = tile->op->operands[0];
    return tile->type->rank ? NULL : tile;
}

/* Which operand the op advances by a scalar, or -1. */
static int advanced_operand(const Op *op) {
    if (op->code == OP_HINT)
        return 0;
    if (op->code != OP_ADD && op->code != OP_SUB && op->code != OP_ADDPTR)
        return -1;
    return splatted(op->operands[1]) ? 0 : op->code == OP_ADD && splatted(op->operands[0]) ? 1 : -1;
}

static Value *base_of(const Induction *in, Value *value) {
    return in->base[value->id] ? in->base[value->id] : value;
}

static int first_initial(const Op *loop) {
    return loop->code == OP_FOR ? FOR_INITIAL : 0;
}

static Value *carried(const Op *loop, int i) {
    return loop->regions[0]->args[i + (loop->code == OP_FOR)];
}

/* Where a terminator's operand goes. A `for` has one decision for each argument and its result. */
static Value *destination(const Op *terminator, int i) {
    const Op *target = terminator->target;
    return terminator->code == OP_NEXT || target->code == OP_FOR ? carried(target, i) : target->results[i];
}

static void flow(Induction *in, Value *from, Value *to, const Op *owner) {
    Value *base = base_of(in, from);
    if (!to->type->rank || !is_index(to) || in->is_base[to->id])
        return;
    if (in->base[to->id] ? in->base[to->id] == base : !ir_defined_in(owner, base)) {
        in->base[to->id] = base;
    } else {
        in->is_base[to->id] = in->changed = true;
        in->base[to->id] = NULL;
    }
}

/* A hint on a tile that is about to enter a loop stays on the base. */
static bool follows_merge(const Value *value) {
    for (int depth = 0; depth < MOST_DEPTH && value->op && advanced_operand(value->op) >= 0; depth++)
        value = value->op->operands[advanced_operand(value->op)];
    return !value->op || merges(value->op);
}

static void search(Induction *in) {
    memset(in->base, 0, sizeof(Value *) * (size_t)in->c->value_count);
    FOR_OPS_DEEP (op, in->c->kernel) {
        if (op->code == OP_FOR || op->code == OP_LOOP) {
            for (int i = 0; i < op->operand_count - first_initial(op); i++) {
                flow(in, op->operands[first_initial(op) + i], carried(op, i), op);
                if (op->code == OP_FOR)
                    in->base[op->results[i]->id] = in->base[carried(op, i)->id];
            }
        } else if (op->target && merges(op->target)) {
            for (int i = 0; i < op->operand_count; i++)
                flow(in, op->operands[i], destination(op, i), op->target);
        } else if (advanced_operand(op) >= 0 && op->results[0]->type->rank &&
                   (op->code != OP_HINT || follows_merge(op->operands[0]))) {
            in->base[op->results[0]->id] = base_of(in, op->operands[advanced_operand(op)]);
        }
    }
}

static const Type *offset_type(Compile *c, const Value *value) {
    return type_scalar(c, value->type->scalar == TY_PTR ? TY_I64 : value->type->scalar);
}

static Value *offset_of(const Induction *in, Builder *b, const Value *value) {
    return in->offset[value->id] ? in->offset[value->id] : ir_const(b, offset_type(in->c, value), 0);
}

/* `total` plus what an add, sub or addptr adds, given its scalar `amount`. */
static Value *accumulate(Builder *b, Value *total, const Op *op, Value *amount) {
    if (op->code == OP_ADDPTR)
        amount = ir_binary_const(b, OP_MUL, ir_resize(b, amount, TY_I64), op->attr[0]);
    return ir_binary(b, op->code == OP_SUB ? OP_SUB : OP_ADD, total, amount);
}

static Value *displaced(Builder *b, Value *base, Value *offset) {
    offset = ir_stretch(b, offset, base->type);
    return base->type->scalar == TY_PTR ? ir_addptr(b, base, offset, 1) : ir_binary(b, OP_ADD, base, offset);
}

typedef struct Rebuilt {
    Value *value;
    Builder at;
} Rebuilt;

/* The operands of the old ops stay as they are until all offsets are built. */
static void carry_offsets(Induction *in) {
    Compile *c = in->c;
    OpList ops = {0};
    VEC(Rebuilt) rebuilt = {0};
    FOR_OPS_DEEP (op, c->kernel)
        PUSH(&c->s, ops, op);
    for (int at = 0; at < ops.count; at++) {
        Op *op = ops.at[at];
        Builder b = ir_before(c, op);
        int results = op->result_count, operands = op->operand_count, advanced = advanced_operand(op);
        if (op->code == OP_FOR || op->code == OP_LOOP)
            for (int i = 0; i < operands - first_initial(op); i++) {
                Value *arg = carried(op, i);
                if (!in->base[arg->id])
                    continue;
                ir_add_operand(c, op, offset_of(in, &b, op->operands[first_initial(op) + i]));
                in->offset[arg->id] = ir_add_argument(c, op->regions[0], offset_type(c, arg));
                PUSH(&c->s, rebuilt, (Rebuilt){arg, ir_at_start(c, op->regions[0])});
            }
        for (int i = 0; merges(op) && i < results; i++)
            if (in->base[op->results[i]->id]) {
                in->offset[op->results[i]->id] = ir_add_result(c, op, offset_type(c, op->results[i]));
                PUSH(&c->s, rebuilt, (Rebuilt){op->results[i], ir_after(c, op)});
            }
        for (int i = 0; op->target && merges(op->target) && i < operands; i++)
            if (in->base[destination(op, i)->id])
                ir_add_operand(c, op, offset_of(in, &b, op->operands[i]));
        if (advanced >= 0 && in->base[op->results[0]->id]) {
            Value *offset = offset_of(in, &b, op->operands[advanced]);
            in->offset[op->results[0]->id] =
                op->code == OP_HINT ? offset : accumulate(&b, offset, op, splatted(op->operands[1 - advanced]));
        }
    }
    for (int i = 0; i < rebuilt.count; i++) {
        Value *value = rebuilt.at[i].value;
        ir_replace(value, displaced(&rebuilt.at[i].at, in->base[value->id], in->offset[value->id]));
    }
    ir_resolve(c);
}

/* ---- Closed forms ---- */

/* Whether the scalar is the same on every trip; if so, it is now computed before the loop. */
static bool hoist(Compile *c, Op *loop, Value *value, int *budget) {
    value = ir_current(value);
    if (!ir_defined_in(loop, value))
        return true;
    Op *op = value->op;
    if (!op || !op_is(op, PURE) || op->region_count || op->code == OP_HINT || value->type->rank || --*budget < 0)
        return false;
    for (int i = 0; i < op->operand_count; i++)
        if (!hoist(c, loop, op->operands[i], budget))
            return false;
    Builder b = ir_before(c, loop);
    ir_move(&b, op);
    return true;
}

/* What `next` adds to the carried `arg`, built before the loop; or NULL if that varies. */
static Value *gain_of(Compile *c, Op *loop, Value *arg, Value *next) {
    Builder b = ir_before(c, loop);
    Value *gain = ir_const(&b, offset_type(c, arg), 0);
    int budget = 4 * MOST_DEPTH;
    for (int depth = 0; (next = ir_current(next)) != arg; depth++) {
        Op *op = next->op;
        if (depth == MOST_DEPTH || !op || (op->code != OP_ADD && op->code != OP_SUB && op->code != OP_ADDPTR) ||
            !ir_contains(loop, op))
            return NULL;
        int amount = hoist(c, loop, op->operands[1], &budget)                         ? 1
                     : op->code == OP_ADD && hoist(c, loop, op->operands[0], &budget) ? 0
                                                                                      : -1;
        if (amount < 0)
            return NULL;
        gain = accumulate(&b, gain, op, ir_current(op->operands[amount]));
        next = op->operands[1 - amount];
    }
    return gain;
}

static Value *after_trips(Builder *b, Value *initial, Value *gain, Value *trips) {
    bool widens = scalar_bits(gain->type->scalar) > scalar_bits(trips->type->scalar);
    trips = ir_cast(b, widens ? OP_ZEXT : OP_TRUNC, trips, gain->type->scalar);
    return displaced(b, initial, ir_binary(b, OP_MUL, trips, gain));
}

static bool same_number(const Value *x, const Value *y) {
    int64_t number;
    return x == y || (x->type == y->type && ir_as_const(x, &number) && ir_is_const(y, number));
}

/* What a carried value that keeps pace with the index is ahead of it. */
static Value *lead_over_index(Builder *b, Value *initial, Value *start) {
    const Op *sum = value_from(initial, OP_ADD);
    return sum && ir_current(sum->operands[0]) == start ? ir_current(sum->operands[1])
                                                        : ir_binary(b, OP_SUB, initial, start);
}

/* Only where the value keeps pace with the index, or counting the trips takes no more than a shift. */
static void close_forms(Compile *c, Op *loop, const int *terminators) {
    Op *next = loop->regions[0]->last;
    Value *index = loop->regions[0]->args[0], *start = ir_current(loop->operands[FOR_START]);
    int64_t step = 0;
    if (terminators[loop->id] != 1 || next->code != OP_NEXT || next->target != loop)
        return;
    if (!ir_as_const(ir_current(loop->operands[FOR_STEP]), &step))
        step = 0;
    uint64_t stride = step < 0 ? -(uint64_t)step : (uint64_t)step;
    for (int i = 0; i < loop->result_count; i++) {
        Value *arg = carried(loop, i), *initial = ir_current(loop->operands[FOR_INITIAL + i]);
        Value *gain = is_index(arg) && !arg->type->rank ? gain_of(c, loop, arg, next->operands[i]) : NULL;
        Builder inside = ir_at_start(c, loop->regions[0]), after = ir_after(c, loop);
        if (gain && is_pow2(stride)) {
            Value *distance =
                step < 0 ? ir_binary(&inside, OP_SUB, start, index) : ir_binary(&inside, OP_SUB, index, start);
            Value *trips = ir_binary_const(&inside, OP_LSHR, distance, log2_ceil(stride));
            ir_replace(arg, after_trips(&inside, initial, gain, trips));
        } else if (gain && arg->type == index->type && same_number(gain, ir_current(loop->operands[FOR_STEP]))) {
            ir_replace(arg, ir_binary(&inside, OP_ADD, index, lead_over_index(&inside, initial, start)));
        } else {
            continue;
        }
        ir_replace(loop->results[i], after_trips(&after, initial, gain, ir_trip_count(&after, loop)));
    }
}

/* Inner loops first, so that what they add in all is known to the loops around them. */
static void close_all_forms(Compile *c) {
    int *terminators = NEW_ARRAY(&c->s, int, c->op_count);
    OpList loops = {0};
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->target)
            terminators[op->target->id]++;
        if (op->code == OP_FOR)
            PUSH(&c->s, loops, op);
    }
    for (int i = loops.count - 1; i >= 0; i--)
        close_forms(c, loops.at[i], terminators);
}

void pass_induction(Compile *c) {
    Induction in = {c, NEW_ARRAY(&c->s, Value *, c->value_count), NEW_ARRAY(&c->s, bool, c->value_count),
                    NEW_ARRAY(&c->s, Value *, c->value_count), true};
    for (int round = 0; in.changed && round < MOST_ROUNDS; round++) {
        in.changed = false;
        search(&in);
    }
    if (!in.changed)
        carry_offsets(&in);
    close_all_forms(c);
}
