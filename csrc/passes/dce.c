/* Removes the ops, results and carried values that no effect depends on. Everything starts dead, so dead cycles go
 * too. It works at any stage: an op stays for its own sake only if it writes or has an EFFECT. */
#include "passes/passes.h"

typedef struct Liveness {
    Compile *c;
    bool *values, *ops;
    OpList *exits; /* the terminators that target each op */
    ValueList pending_values;
    OpList pending_ops;
} Liveness;

static void mark_definition(Liveness *live, Value *value) {
    if (!live->values[value->id]) {
        live->values[value->id] = true;
        PUSH(&live->c->s, live->pending_values, value);
    }
}

static void mark_value(Liveness *live, Value *value) {
    mark_definition(live, ir_current(value));
}

static void mark_op(Liveness *live, Op *op) {
    if (op && !live->ops[op->id]) {
        live->ops[op->id] = true;
        PUSH(&live->c->s, live->pending_ops, op);
    }
}

static bool combines(const Op *op) {
    return op->code == OP_REDUCE || op->code == OP_SCAN;
}

/* Whether values pass through the op one by one, so that each may be dropped alone. */
static bool is_separable(const Op *op) {
    return op->code == OP_BLOCK || op->code == OP_IF || op->code == OP_FOR || op->code == OP_LOOP || combines(op);
}

static void mark_sent(Liveness *live, const Op *target, Opcode code, int index) {
    const OpList *exits = &live->exits[target->id];
    for (int i = 0; i < exits->count; i++)
        if (exits->at[i]->code == code)
            mark_value(live, exits->at[i]->operands[index]);
}

static void visit_result(Liveness *live, Op *op, int index) {
    mark_sent(live, op, OP_EXIT, index);
    if (op->code == OP_FOR) {
        mark_value(live, op->operands[FOR_INITIAL + index]);
        mark_sent(live, op, OP_NEXT, index);
    } else if (combines(op)) {
        mark_value(live, op->operands[index]);
    }
}

static void visit_argument(Liveness *live, Op *op, int index) {
    if (op->code == OP_LOOP) {
        mark_value(live, op->operands[index]);
        mark_sent(live, op, OP_NEXT, index);
    } else if (combines(op)) {
        mark_definition(live, op->results[index % op->result_count]);
    } else if (index) {
        mark_definition(live, op->results[index - 1]);
    }
}

static void visit_value(Liveness *live, const Value *value) {
    Op *op = value->op ? value->op : value->region->owner;
    mark_op(live, op);
    if (is_separable(op))
        (value->op ? visit_result : visit_argument)(live, op, value->index);
}

static void visit_op(Liveness *live, Op *op) {
    mark_op(live, op->parent->owner);
    for (int i = 0; i < live->exits[op->id].count; i++)
        mark_op(live, live->exits[op->id].at[i]);
    for (int r = 0; r < op->region_count; r++)
        mark_op(live, op->regions[r]->last);
    int needed = op->operand_count;
    if (is_separable(op_is(op, TERMINATOR) ? op->target : op))
        needed = op->code == OP_FOR ? FOR_INITIAL : op->code == OP_IF;
    for (int i = 0; i < needed; i++)
        mark_value(live, op->operands[i]);
}

/* A `loop` that reads memory may be waiting for another program. */
static bool must_stay(const Op *op) {
    if (op->code == OP_LOOP)
        return ir_effects(op) & READS;
    if (op->region_count || op_is(op, TERMINATOR))
        return op_is(op, WRITES | EFFECT);
    return ir_effects(op) & (WRITES | EFFECT);
}

/* Keeps the first `skip` values, and of the others those whose counterpart in `owners` is live. */
static void keep_live(const Liveness *live, Value **values, int *count, int skip, Value *const *owners, int period) {
    int kept = skip;
    for (int i = skip; i < *count; i++)
        if (live->values[owners[(i - skip) % period]->id])
            values[kept++] = values[i];
    *count = kept;
}

static void renumber(Value *const *values, int count) {
    for (int i = 0; i < count; i++)
        values[i]->index = i;
}

static void drop_dead_values(const Liveness *live, Op *op) {
    Region *body = op->regions[0];
    bool is_for = op->code == OP_FOR, is_loop = op->code == OP_LOOP;
    Value *const *carried = is_loop ? body->args : op->results;
    int carried_count = is_loop ? body->arg_count : op->result_count;
    const OpList *exits = &live->exits[op->id];
    for (int i = 0; i < exits->count; i++) {
        Op *exit = exits->at[i];
        keep_live(live, exit->operands, &exit->operand_count, 0, exit->code == OP_NEXT ? carried : op->results,
                  exit->operand_count);
    }
    if (is_for || is_loop || combines(op)) {
        keep_live(live, op->operands, &op->operand_count, is_for ? FOR_INITIAL : 0, carried, carried_count);
        keep_live(live, body->args, &body->arg_count, is_for, carried, carried_count);
        renumber(body->args, body->arg_count);
    }
    keep_live(live, op->results, &op->result_count, 0, op->results, op->result_count);
    renumber(op->results, op->result_count);
}

static void sweep(const Liveness *live, Region *region) {
    FOR_OPS (op, region) {
        if (!live->ops[op->id]) {
            ir_remove(op);
            continue;
        }
        for (int r = 0; r < op->region_count; r++)
            sweep(live, op->regions[r]);
        if (is_separable(op))
            drop_dead_values(live, op);
    }
}

void pass_dce(Compile *c) {
    Liveness live = {.c = c};
    live.values = NEW_ARRAY(&c->s, bool, c->value_count);
    live.ops = NEW_ARRAY(&c->s, bool, c->op_count);
    live.exits = NEW_ARRAY(&c->s, OpList, c->op_count);
    mark_op(&live, c->kernel);
    FOR_OPS_DEEP (op, c->kernel) {
        if (op_is(op, TERMINATOR))
            PUSH(&c->s, live.exits[op->target->id], op);
        else if (!op_is(op, PURE) && must_stay(op))
            mark_op(&live, op);
    }
    while (live.pending_values.count || live.pending_ops.count) {
        if (live.pending_values.count)
            visit_value(&live, live.pending_values.at[--live.pending_values.count]);
        else
            visit_op(&live, live.pending_ops.at[--live.pending_ops.count]);
    }
    sweep(&live, c->kernel->regions[0]);
}
