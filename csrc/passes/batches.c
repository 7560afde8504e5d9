/* A loop that loads only a few words for each thread spends its trips waiting for them. So it runs several trips at a
 * time, with the loads of all of them first. Needs layouts, and keeps them valid; leaves loops with rings alone. */
#include "ir/layout.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"

enum {
    MOST_TRIPS = 8,
    FEWEST_TRIPS = 4,
    MOST_WORDS = 24,  /* that a thread loads for one batch */
    MOST_WORK = 1024, /* roughly its instructions */
    EXCHANGE_WORK = 24,
};

typedef struct Batching {
    Compile *c;
    const OpList *users;
    const Roots *roots;
} Batching;

static int registers_of(const Value *value) {
    return value->layout ? layout_registers(value->layout) : 1;
}

/* 0 if the loop is not of the kind. */
static int work_of(const Op *loop) {
    int work = 0;
    FOR_OPS_DEEP (op, loop) {
        if (op->code == OP_FOR || op->code == OP_LOOP || (op_is(op, GPU | EFFECT) && op->code != OP_CONVERT))
            return 0;
        if (op->text || (op_is(op, PURE) && !op_is(op, ELEMENTWISE | VIEW) && op->operand_count))
            work += EXCHANGE_WORK * (op->text && op->result_count ? registers_of(op->results[0]) : 1);
        if (!op_is(op, VIEW) && op->code != OP_CONST)
            work += op->layout ? layout_registers(op->layout) : op->result_count ? registers_of(op->results[0]) : 0;
    }
    return work;
}

static bool can_run_ahead(const Batching *b, const Op *loop, const Op *load, Roots written) {
    LoopSlice slice = slice_new(b->c, loop);
    return !load->attr[ATTR_REALIGN] && slice_add(&slice, loop, load->results[0], b->roots, written);
}

/* 0 if the loop stays as it is. */
static int trips_in_batch(const Batching *b, const Op *loop) {
    int work = flow_is_plain_loop(loop) && loop_stages(b->c, loop) > 1 ? work_of(loop) : 0, words = 0;
    if (!work || work > MOST_WORK / FEWEST_TRIPS)
        return 0;
    Roots read = 0, written = flow_written(loop, b->roots, b->users);
    FOR_OPS_DEEP (op, loop) {
        if (op->code != OP_LOAD)
            continue;
        if (op->parent != loop->regions[0] || !can_run_ahead(b, loop, op, written))
            return 0;
        read |= b->roots[op->operands[ACCESS_POINTER]->id];
        int size = scalar_bytes(op->results[0]->type->scalar);
        words += op->attr[ATTR_VECTOR] * size >= 4 ? (registers_of(op->results[0]) * size + 3) / 4
                                                   : registers_of(op->results[0]);
    }
    int trips = MOST_TRIPS;
    while (trips * words > MOST_WORDS || trips * work > MOST_WORK)
        trips /= 2;
    /* Loads will pass stores, so one array must not be given for both. */
    return words && trips >= FEWEST_TRIPS && (!written || guards_require_apart(b->c, FEATURE_BATCHES, read, written))
               ? trips
               : 0;
}

static void mark_operands(const Op *op, const Region *body, bool *needed) {
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i]->op && op->operands[i]->op->parent == body)
            needed[op->operands[i]->op->id] = true;
}

/* The loads, with all that they need, keep their order among themselves. */
static void put_loads_first(Compile *c, Op *loop) {
    Region *body = loop->regions[0];
    bool *needed = NEW_ARRAY(&c->s, bool, c->op_count);
    for (const Op *op = body->last; op; op = op->prev)
        if ((needed[op->id] |= op->code == OP_LOAD)) {
            mark_operands(op, body, needed);
            FOR_OPS_DEEP (inner, op)
                mark_operands(inner, body, needed);
        }
    Op *rest = body->first;
    while (needed[rest->id])
        rest = rest->next;
    Builder b = ir_before(c, rest);
    for (Op *op = rest->next, *next; op; op = next) {
        next = op->next;
        if (needed[op->id])
            ir_move(&b, op);
    }
}

void pass_batches(Compile *c) {
    if (!feature_on(c, FEATURE_BATCHES) || !flow_contains(c->kernel, OP_FOR))
        return;
    Batching b = {c, ir_users(c), roots_find(c)};
    OpList loops = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_FOR && !op->attr[FOR_UNROLL] && (op->attr[FOR_UNROLL] = trips_in_batch(&b, op)))
            PUSH(&c->s, loops, op);
    for (int i = 0; i < loops.count; i++) {
        const Op *loop = loops.at[i];
        int trips = (int)loop->attr[FOR_UNROLL];
        Op *bulk = loop_unroll(c, loops.at[i]);
        if (bulk) {
            put_loads_first(c, bulk);
            compile_remark(c, loop->loc, "loop: the loads of up to %d trips start together", trips);
        }
    }
}
