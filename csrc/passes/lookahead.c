/* Software pipelining for rings without a producer of their own. The ops that fill a ring of S slots, with all that
 * they need, run S - 1 trips ahead on their own copy of the loop's state: S - 1 steps come before the loop and one in
 * each trip, right after a slot has been freed. Steps past the last trip do nothing. Needs the waits pass. */
#include "passes/flow.h"
#include "passes/passes.h"

typedef struct Filler {
    Compile *c;
    Op *loop, *acquire;
    LoopSlice slice;
    OpList ops;     /* the slice, then the ring's own ops */
    ValueList args; /* of the loop, that the slice carries; the index first */
} Filler;

static Value *like(Value *value, const Value *model) {
    value->layout = model->layout;
    return value;
}

/* `state` is the trips left, then a value for each of `args`. Returns the state after the step. */
static Value **build_step(const Filler *f, Builder *b, Value *const *state) {
    Compile *c = f->c;
    const Op *next = f->loop->regions[0]->last;
    int count = f->args.count + 1;
    Value *more = ir_compare(b, CMP_NE, state[0], ir_const(b, state[0]->type, 0));
    Op *step = ir_create(b, OP_IF, 1, &more);
    Builder then = ir_at_end(c, step->regions[0]), otherwise = ir_at_end(c, step->regions[1]);
    Cloner cloner = {0};
    for (int i = 0; i < f->args.count; i++)
        clone_bind(c, &cloner, f->args.at[i], state[i + 1]);
    for (int i = 0; i < f->ops.count; i++)
        ir_clone(&then, &cloner, f->ops.at[i]);
    Value **after = NEW_ARRAY(&c->s, Value *, count);
    after[0] = ir_binary_const(&then, OP_SUB, state[0], 1);
    after[1] = ir_binary(&then, OP_ADD, state[1], f->loop->operands[FOR_STEP]);
    for (int i = 1; i < f->args.count; i++)
        after[i + 1] = clone_lookup(&cloner, next->operands[f->args.at[i]->index - 1]);
    ir_exit(&then, OP_EXIT, step, count, after);
    ir_exit(&otherwise, OP_EXIT, step, count, state);
    for (int i = 0; i < count; i++)
        like(ir_add_result(c, step, state[i]->type), state[i]);
    return step->results;
}

/* Makes `loop` carry the state from `initial` on, with one step at `b` in each trip. Returns the final state. */
static Value **carry_steps(const Filler *f, Op *loop, Builder *b, Value *const *initial) {
    int count = f->args.count + 1;
    Value **state = NEW_ARRAY(&f->c->s, Value *, count);
    for (int i = 0; i < count; i++) {
        const Value *model = f->args.at[MAX(i - 1, 0)];
        state[i] = like(ir_carry(f->c, loop, initial[i]), model);
        like(loop->results[loop->result_count - 1], model);
    }
    Value **after = build_step(f, b, state);
    for (int i = 0; i < count; i++)
        ir_add_operand(f->c, loop->regions[0]->last, after[i]);
    return loop->results + loop->result_count - count;
}

static void collect(Filler *f) {
    Compile *c = f->c;
    Region *body = f->loop->regions[0];
    OpList own = {0};
    for (Op *op = f->acquire; !own.count || own.at[own.count - 1]->code != OP_RING_PUBLISH; op = op->next) {
        bool is_own = op_is(op, EFFECT) || op->code == OP_SHARED_SLOT;
        if (is_own)
            PUSH(&c->s, own, op);
        f->slice.ops[op->id] |= is_own;
    }
    for (int i = 0; i < own.count; i++)
        for (int j = 0; j < own.at[i]->operand_count; j++)
            if (!slice_add(&f->slice, f->loop, own.at[i]->operands[j], NULL, 0))
                INTERNAL_ERROR(c, own.at[i]->loc, "a pipelined load cannot run ahead");
    FOR_OPS (op, body)
        if (f->slice.ops[op->id])
            PUSH(&c->s, f->ops, op);
    for (int i = 0; i < body->arg_count; i++)
        if (!i || f->slice.args[i])
            PUSH(&c->s, f->args, body->args[i]);
    for (int i = 0; i < own.count; i++)
        ir_remove(own.at[i]);
}

static Builder where_slot_is_free(const Filler *f) {
    Region *body = f->loop->regions[0];
    FOR_OPS (op, body)
        if (op->code == OP_RING_RELEASE && op->operands[0] == f->acquire->operands[0] && !op->operands[1]->op) {
            Op *before = op->next;
            while (before->code == OP_RING_RELEASE)
                before = before->next;
            return ir_before(f->c, before);
        }
    return ir_at_start(f->c, body);
}

static void run_ahead(Compile *c, Op *acquire) {
    Op *loop = acquire->parent->owner;
    Filler f = {.c = c, .loop = loop, .acquire = acquire, .slice = slice_new(c, loop)};
    collect(&f);
    Builder b = ir_before(c, loop);
    ValueList initial = {0};
    PUSH(&c->s, initial, ir_trip_count(&b, loop));
    for (int i = 0; i < f.args.count; i++)
        PUSH(&c->s, initial, loop->operands[i ? FOR_INITIAL + f.args.at[i]->index - 1 : FOR_START]);
    int64_t ahead = acquire->operands[0]->op->attr[RING_SLOTS] - 1;
    Op *prologue = ir_for(&b, ir_i32(&b, 0), ir_i32(&b, ahead), ir_i32(&b, 1), 0, NULL);
    Builder inside = ir_at_end(c, prologue->regions[0]);
    inside.before = ir_exit(&inside, OP_NEXT, prologue, 0, NULL);
    Value **primed = carry_steps(&f, prologue, &inside, initial.at);
    Builder in_trip = where_slot_is_free(&f);
    carry_steps(&f, loop, &in_trip, primed);
}

void pass_lookahead(Compile *c) {
    OpList acquires = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_RING_ACQUIRE && !op->operands[0]->op->attr[RING_OWN_WARPS] &&
            op->operands[0]->op->attr[RING_SLOTS] > 1)
            PUSH(&c->s, acquires, op);
    for (int i = 0; i < acquires.count; i++)
        run_ahead(c, acquires.at[i]);
}
