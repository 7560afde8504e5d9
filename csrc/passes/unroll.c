/* Honours FOR_UNROLL: one loop runs that many trips at a time, and a second runs those that remain. Both count from
 * zero, so that no bound can wrap. */
#include "passes/unroll.h"

#include "passes/passes.h"

enum { MAX_UNROLLED_OPS = 1 << 14 };

int64_t loop_known_trips(const Op *loop) {
    int64_t start, stop, step;
    if (!ir_as_const(ir_current(loop->operands[FOR_START]), &start) ||
        !ir_as_const(ir_current(loop->operands[FOR_STOP]), &stop) ||
        !ir_as_const(ir_current(loop->operands[FOR_STEP]), &step) || !step)
        return -1;
    __int128 trips = ((__int128)stop - start + step + (step > 0 ? -1 : 1)) / step;
    return trips > INT32_MAX ? -1 : (int64_t)MAX(trips, 0);
}

/* One trip of the loop. `values` holds the body's arguments, and then those of the next trip. */
static void copy_trip(Builder *b, const Op *loop, Value **values) {
    const Region *body = loop->regions[0];
    Cloner cloner = {0};
    for (int i = 0; i < body->arg_count; i++)
        clone_bind(b->c, &cloner, body->args[i], values[i]);
    for (const Op *op = body->first; op != body->last; op = op->next)
        ir_clone(b, &cloner, op);
    for (int i = 1; i < body->arg_count; i++)
        values[i] = clone_lookup(&cloner, body->last->operands[i - 1]);
    values[0] = ir_binary(b, OP_ADD, values[0], ir_current(loop->operands[FOR_STEP]));
}

void loop_peel_first(Builder *b, Op *loop, int64_t trips) {
    int count = loop->regions[0]->arg_count;
    Value **values = tp_copy(&b->c->s, loop->operands + FOR_STEP, sizeof(Value *) * (size_t)count);
    values[0] = loop->operands[FOR_START];
    for (int64_t trip = 0; trip < trips; trip++)
        copy_trip(b, loop, values);
    loop->operands[FOR_START] = trips == loop_known_trips(loop) ? loop->operands[FOR_STOP] : values[0];
    for (int i = 1; i < count; i++)
        loop->operands[FOR_STEP + i] = values[i];
}

/* A loop of `count` trips, each of which does `copies` trips of `loop`, starting with trip number `first`. */
static Op *repeat(Builder *b, const Op *loop, Value *first, Value *count, int64_t copies, Value *const *initial) {
    Compile *c = b->c;
    const Region *body = loop->regions[0];
    Value *start = ir_current(loop->operands[FOR_START]), *step = ir_current(loop->operands[FOR_STEP]);
    Value *zero = ir_const(b, step->type, 0);
    Value *one = value_from(step, OP_NUM_PROGRAMS) /* or 0, to trap as the loop would */
                     ? ir_const(b, step->type, 1)
                     : ir_cast(b, OP_ZEXT, ir_compare(b, CMP_NE, step, zero), step->type->scalar);
    start = ir_binary(b, OP_ADD, start, ir_binary(b, OP_MUL, first, step));
    Op *repeated = ir_for(b, zero, count, one, loop->result_count, initial);
    repeated->attr[FOR_STAGES] = loop->attr[FOR_STAGES];
    repeated->attr[FOR_NO_HOIST] = loop->attr[FOR_NO_HOIST];
    for (int i = 0; i < loop->result_count; i++)
        repeated->results[i]->layout = repeated->regions[0]->args[i + 1]->layout = loop->results[i]->layout;

    Builder inside = ir_at_end(c, repeated->regions[0]);
    Value **values = tp_copy(&c->s, repeated->regions[0]->args, sizeof(Value *) * (size_t)body->arg_count);
    Value *stride = ir_binary_const(&inside, OP_MUL, step, copies);
    values[0] = ir_binary(&inside, OP_ADD, start, ir_binary(&inside, OP_MUL, values[0], stride));
    for (int64_t copy = 0; copy < copies; copy++)
        copy_trip(&inside, loop, values);
    ir_exit(&inside, OP_NEXT, repeated, loop->result_count, values + 1);
    return repeated;
}

static const char *refusal(const Op *loop, int64_t copies) {
    const Region *body = loop->regions[0];
    int64_t size = 0;
    if (body->last->code != OP_NEXT || body->last->target != loop)
        return "its body does not run to the end";
    FOR_OPS_DEEP (op, loop) {
        if (op->target == loop && op != body->last)
            return "a trip may end early";
        size++;
    }
    if (scalar_bits(body->args[0]->type->scalar) < 32)
        return "its index has fewer than 32 bits";
    return copies > MAX_UNROLLED_OPS / size ? "it would grow too large" : NULL;
}

Op *loop_unroll(Compile *c, Op *loop) {
    Builder b = ir_before(c, loop);
    Value *trips = ir_trip_count(&b, loop);
    int64_t copies = loop->attr[FOR_UNROLL], known;
    if (ir_as_const(trips, &known) && known > 0)
        copies = MIN(copies, known);
    loop->attr[FOR_UNROLL] = 0;
    const char *reason = refusal(loop, copies);
    if (reason) {
        compile_remark(c, loop->loc, "the loop is not unrolled: %s", reason);
        return NULL;
    }
    Value *rounds = ir_binary_const(&b, OP_UDIV, trips, copies);
    Op *bulk = repeat(&b, loop, ir_const(&b, trips->type, 0), rounds, copies, loop->operands + FOR_INITIAL);
    const Op *rest = repeat(&b, loop, ir_binary_const(&b, OP_MUL, rounds, copies),
                            ir_binary_const(&b, OP_UREM, trips, copies), 1, bulk->results);
    for (int i = 0; i < loop->result_count; i++)
        ir_replace(loop->results[i], rest->results[i]);
    ir_remove(loop);
    return bulk;
}

static void visit(Compile *c, Region *region) {
    FOR_OPS (op, region) {
        for (int r = 0; r < op->region_count; r++)
            visit(c, op->regions[r]);
        if (op->code == OP_FOR && op->attr[FOR_UNROLL] > 1)
            loop_unroll(c, op);
    }
}

void pass_unroll(Compile *c) {
    if (c->stage == STAGE_TILES)
        visit(c, c->kernel->regions[0]);
}
