/* A loop that loads only a few words for each thread spends its trips waiting for them. So it runs several trips at a
 * time, with the loads of all of them first. Needs layouts, and keeps them valid; leaves loops with rings alone. */
#include "ir/layout.h"
#include "passes/early.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/unroll.h"

enum {
    MOST_TRIPS = 8,
    FEWEST_TRIPS = 2,
    MOST_WORDS = 24,  /* that a thread loads for one batch */
    MOST_WORK = 1024, /* roughly its instructions */
    EXCHANGE_WORK = 24,
    SHORT_TRIP = 4,    /* words that a thread loads and stores */
    FULL_GPU = 200000, /* threads */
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
        if (op->code == OP_FOR || op->code == OP_LOOP ||
            (op_is(op, GPU | EFFECT) && op->code != OP_CONVERT && op->code != OP_ASSERT))
            return 0;
        if ((op->text && op->result_count) || (op_is(op, PURE) && !op_is(op, ELEMENTWISE | VIEW) && op->operand_count))
            work += EXCHANGE_WORK * (op->text ? registers_of(op->results[0]) : 1);
        if (!op_is(op, VIEW) && op->code != OP_CONST)
            work += op->layout ? layout_registers(op->layout) : op->result_count ? registers_of(op->results[0]) : 0;
    }
    return work;
}

static bool can_run_ahead(const Batching *b, const Op *loop, Value *value, Roots written) {
    LoopSlice slice = slice_new(b->c, loop);
    return slice_add(&slice, loop, value, b->roots, written);
}

/* The size of batch, up to `most`, with which the loop waits least often. Trips that remain run one at a time. */
static int fewest_waits(const Op *loop, int most) {
    int64_t trips = loop_known_trips(loop);
    if (trips < 0)
        return most ? 1 << (31 - __builtin_clz((unsigned)most)) : 0;
    int best = 1;
    for (int size = 2; size <= most; size++)
        best = trips / size + trips % size < trips / best + trips % best ? size : best;
    return best;
}

/* Long trips in a large grid keep the memory busy as they are, and a batch's registers would only cost blocks. */
static bool leaves_memory_idle(Compile *c, const Op *loop) {
    int words = 0;
    FOR_OPS_DEEP (op, loop)
        words += op_is(op, ACCESS) ? access_words(op) : 0;
    return words <= SHORT_TRIP || guards_require_programs(c, FEATURE_DEEP, 0, FULL_GPU / c->plan.threads);
}

/* 0 if the loop stays as it is. */
static int trips_in_batch(const Batching *b, const Op *loop) {
    int work = flow_is_plain_loop(loop) && loop->attr[FOR_STAGES] != 1 ? work_of(loop) : 0, words = 0;
    if (!work || work > MOST_WORK / FEWEST_TRIPS)
        return 0;
    Roots read = 0, written = flow_written(loop, b->roots, b->users);
    FOR_OPS_DEEP (op, loop) {
        if (op->code == OP_ASSERT &&
            (op->parent != loop->regions[0] || !can_run_ahead(b, loop, op->operands[0], written)))
            return 0;
        if (op->code != OP_LOAD)
            continue;
        if (op->parent != loop->regions[0] || op->attr[ATTR_REALIGN] ||
            !can_run_ahead(b, loop, op->results[0], written))
            return 0;
        read |= b->roots[op->operands[ACCESS_POINTER]->id];
        words += access_words(op);
    }
    int trips = words ? fewest_waits(loop, MIN(MOST_TRIPS, MIN(MOST_WORDS / words, MOST_WORK / work))) : 0;
    if (trips < FEWEST_TRIPS || !leaves_memory_idle(b->c, loop))
        return 0;
    /* Loads will pass stores, so one array must not be given for both. */
    return !written || guards_require_apart(b->c, FEATURE_BATCHES, read, written) ? trips : 0;
}

static void mark_operands(const Op *op, const Region *body, bool *needed) {
    for (int i = 0; i < op->operand_count; i++)
        if (op->operands[i]->op && op->operands[i]->op->parent == body)
            needed[op->operands[i]->op->id] = true;
}

/* The loads and the asserts that may protect them, with all that they need, keep their order among themselves. */
static void put_loads_first(Compile *c, Op *loop) {
    Region *body = loop->regions[0];
    bool *needed = NEW_ARRAY(&c->s, bool, c->op_count);
    for (const Op *op = body->last; op; op = op->prev)
        if ((needed[op->id] |= op->code == OP_LOAD || op->code == OP_ASSERT)) {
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
