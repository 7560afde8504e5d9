/* Gives the tensor cores work to do while a loop's arithmetic runs. Where a product needs arithmetic on an earlier
 * product of the same trip:
 * 1. products that need no other start together, at the first of them;
 * 2. the last product, if it only accumulates, is delayed by a trip: it starts right after those of the next trip, and
 *    runs during their arithmetic. The first trip is peeled, and the last product follows the loop.
 * Each is done only if the tiles then in flight fit in registers. Needs roles, so that no address has to move; and
 * stages, as only then each load has a ring to itself and the producer can be ahead of waits that change places. */
#include "ir/layout.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/residency.h"

enum { REGISTER_BUDGET = 196, FEWEST_TRIPS = 3 };

typedef struct Overlap {
    Compile *c;
    Op *loop;
    Region *body;
    const OpList *users;
    Op *last_leading, *last_trailing;
    int registers;          /* of the carried tiles and the leading products */
    bool *late, *late_args; /* by Op.id, and by argument: what the delay takes along */
    ValueList crossing;     /* what the late ops need from the others */
} Overlap;

static int registers_of(const Overlap *o, const Value *value) {
    int64_t bytes = type_elements(value->type) * scalar_bytes(value->type->scalar);
    return (int)(bytes / 4 >> thread_bits_in(o->c, o->body));
}

static bool is_handle_op(const Op *op) {
    return op->code == OP_RING_WAIT || op->code == OP_SHARED_SLOT ||
           (op->code == OP_TRANS && op->results[0]->type->shared);
}

/* Whether the value is there when a trip starts, or needs only a wait for a ring. */
static bool is_ready(const Overlap *o, const Value *value) {
    if (!value->op || value->op->parent != o->body)
        return true;
    bool ready = is_handle_op(value->op);
    for (int i = 0; ready && i < value->op->operand_count; i++)
        ready = is_ready(o, value->op->operands[i]);
    return ready;
}

/* Makes the op, and what it needs, follow the leading ones. */
static void lead_with(Overlap *o, Op *op) {
    if (!op || op->parent != o->body || flow_comes_before(op, o->last_leading))
        return;
    for (int i = 0; i < op->operand_count; i++)
        lead_with(o, op->operands[i]->op);
    Builder b = ir_after(o->c, o->last_leading);
    if (op != b.before)
        ir_move(&b, op);
    o->last_leading = op;
}

static void gather_leading(Overlap *o) {
    OpList mmas = {0};
    FOR_OPS (op, o->body)
        if (mma_is_async(op))
            PUSH(&o->c->s, mmas, op);
    for (int i = 0; i < mmas.count; i++) {
        Op *mma = mmas.at[i];
        bool continues = i && mma->operands[2]->op == o->last_leading;
        int needs = continues || mma->operands[2]->region == o->body ? 0 : registers_of(o, mma->results[0]);
        bool ready = is_ready(o, mma->operands[0]) && is_ready(o, mma->operands[1]) &&
                     (continues || is_ready(o, mma->operands[2]));
        /* Two warpgroups that take turns fill each other's gaps. */
        bool pays = continues || (o->c->options.num_warps == 4 && o->registers + needs <= REGISTER_BUDGET);
        if (i && !(ready && pays)) {
            o->registers += ready ? needs : 0;
            o->last_trailing = mma;
            continue;
        }
        if (i)
            lead_with(o, mma);
        o->last_leading = mma;
        o->registers += needs;
    }
}

static bool delay_op(Overlap *o, Op *op);

static bool delay_users(Overlap *o, const Value *value) {
    const OpList *users = &o->users[value->id];
    for (int u = 0; u < users->count; u++) {
        Op *user = users->at[u];
        if (user != o->body->last && !delay_op(o, user))
            return false;
        for (int i = 0; user == o->body->last && i < user->operand_count; i++)
            if (user->operands[i] == value && !o->late_args[i + 1]) {
                o->late_args[i + 1] = true;
                if (!delay_users(o, o->body->args[i + 1]))
                    return false;
            }
    }
    return true;
}

static bool delay_op(Overlap *o, Op *op) {
    if (o->late[op->id])
        return true;
    o->late[op->id] = true;
    bool movable = op == o->last_trailing || (op_is(op, PURE) && !op->region_count && op->result_count == 1);
    return movable && op->parent == o->body && delay_users(o, op->results[0]);
}

static bool only_late_users(const Overlap *o, const Op *op) {
    const OpList *users = &o->users[op->results[0]->id];
    for (int i = 0; i < users->count; i++)
        if (!o->late[users->at[i]->id])
            return false;
    return users->count;
}

static bool note_crossing(Overlap *o, Value *value) {
    bool early = value->op ? value->op->parent == o->body && !o->late[value->op->id]
                           : value->region == o->body && !o->late_args[value->index];
    for (int i = 0; early && i < o->crossing.count; i++)
        early = o->crossing.at[i] != value;
    if (!early)
        return true;
    PUSH(&o->c->s, o->crossing, value);
    o->registers += registers_of(o, value);
    return !value->type->shared && !value_from(value, OP_RING_WAIT);
}

static bool plan_delay(Overlap *o) {
    if (!delay_op(o, o->last_trailing))
        return false;
    for (Op *op = o->body->last; op; op = op->prev)
        if ((is_handle_op(op) || op_is(op, VIEW)) && only_late_users(o, op))
            o->late[op->id] = true;
    FOR_OPS (op, o->body)
        for (int i = 0; o->late[op->id] && i < op->operand_count; i++)
            if (!note_crossing(o, op->operands[i]))
                return false;
    return o->registers <= REGISTER_BUDGET;
}

/* The state is the loop's carried values, then the crossing ones. */
static Cloner bind_state(const Overlap *o, Value *index, Value *const *state) {
    Cloner cloner = {0};
    for (int i = 1; i < o->body->arg_count; i++)
        if (o->late_args[i] == !index)
            clone_bind(o->c, &cloner, o->body->args[i], state[i - 1]);
    for (int i = 0; !index && i < o->crossing.count; i++)
        clone_bind(o->c, &cloner, o->crossing.at[i], state[o->loop->result_count + i]);
    if (index)
        clone_bind(o->c, &cloner, o->body->args[0], index);
    return cloner;
}

/* Builds the late ops of the trip that left `state`, and updates their part of it. */
static void build_late(const Overlap *o, Builder *b, Value **state) {
    Cloner cloner = bind_state(o, NULL, state);
    FOR_OPS (op, o->body)
        if (o->late[op->id])
            ir_clone(b, &cloner, op);
    for (int i = 0; i < o->loop->result_count; i++)
        if (o->late_args[i + 1])
            state[i] = clone_lookup(&cloner, o->body->last->operands[i]);
}

/* A cast for the delayed product comes last: until then the one that is running reads the same registers. */
static bool is_closing_cast(const Overlap *o, const Op *op) {
    return op->code == OP_FCAST && !o->late[op->id] && only_late_users(o, op);
}

static void build_trip(const Overlap *o, Builder *b, Value *index, Value **state, bool first) {
    Cloner cloner = bind_state(o, index, state);
    FOR_OPS (op, o->body) {
        if (op != o->body->last && !o->late[op->id] && !is_closing_cast(o, op))
            ir_clone(b, &cloner, op);
        if (op == o->last_leading && !first)
            build_late(o, b, state);
    }
    FOR_OPS (op, o->body)
        if (is_closing_cast(o, op))
            ir_clone(b, &cloner, op);
    for (int i = 0; i < o->loop->result_count; i++)
        if (!o->late_args[i + 1])
            state[i] = clone_lookup(&cloner, o->body->last->operands[i]);
    for (int i = 0; i < o->crossing.count; i++)
        state[o->loop->result_count + i] = clone_lookup(&cloner, o->crossing.at[i]);
}

static void delay(const Overlap *o) {
    Compile *c = o->c;
    Op *loop = o->loop;
    int results = loop->result_count, count = results + o->crossing.count;
    Value *start = loop->operands[FOR_START], *stop = loop->operands[FOR_STOP], *step = loop->operands[FOR_STEP];
    Builder b = ir_before(c, loop);
    Value *trips = ir_trip_count(&b, loop), *runs = ir_compare(&b, CMP_NE, trips, ir_const(&b, trips->type, 0));
    Op *guard = ir_create(&b, OP_IF, 1, &runs);
    Builder then = ir_at_end(c, guard->regions[0]), otherwise = ir_at_end(c, guard->regions[1]);
    ir_exit(&otherwise, OP_EXIT, guard, results, loop->operands + FOR_INITIAL);

    Value **state = NEW_ARRAY(&c->s, Value *, count);
    memcpy((void *)state, (const void *)(loop->operands + FOR_INITIAL), sizeof(Value *) * (size_t)results);
    build_trip(o, &then, start, state, true);
    Value *only_one = ir_compare(&then, CMP_EQ, trips, ir_const(&then, trips->type, 1));
    Value *second = ir_select(&then, only_one, stop, ir_binary(&then, OP_ADD, start, step));
    Op *rest = ir_for(&then, second, stop, step, count, state);
    memcpy(rest->attr, loop->attr, sizeof loop->attr);
    Builder inside = ir_at_end(c, rest->regions[0]);
    memcpy((void *)state, (const void *)(rest->regions[0]->args + 1), sizeof(Value *) * (size_t)count);
    build_trip(o, &inside, rest->regions[0]->args[0], state, false);
    ir_exit(&inside, OP_NEXT, rest, count, state);
    memcpy((void *)state, (const void *)rest->results, sizeof(Value *) * (size_t)count);
    build_late(o, &then, state);
    ir_exit(&then, OP_EXIT, guard, results, state);

    for (int i = 0; i < results; i++)
        ir_replace(loop->results[i], ir_add_result(c, guard, loop->results[i]->type));
    ir_remove(loop);
    ir_resolve(c);
}

static bool is_short(const Op *loop) {
    const Value *start = loop->operands[FOR_START], *stop = loop->operands[FOR_STOP];
    const Op *sum = value_from(stop, OP_ADD);
    int64_t first = 0, last, step;
    bool known = sum && sum->operands[0] == start ? ir_as_const(sum->operands[1], &last)
                                                  : ir_as_const(start, &first) && ir_as_const(stop, &last);
    return known && ir_as_const(loop->operands[FOR_STEP], &step) && step > 0 &&
           last / step - first / step < FEWEST_TRIPS;
}

static void overlap_loop(Compile *c, Op *loop) {
    Overlap o = {.c = c, .loop = loop, .body = loop->regions[0]};
    for (int i = 0; i < loop->result_count; i++)
        o.registers += registers_of(&o, loop->results[i]);
    gather_leading(&o);
    if (!o.last_trailing || !trip_cost(loop).arithmetic || is_short(loop) || is_arithmetic_bound(trip_cost(loop)))
        return;
    o.users = ir_users(c);
    o.late = NEW_ARRAY(&c->s, bool, c->op_count);
    o.late_args = NEW_ARRAY(&c->s, bool, o.body->arg_count);
    if (plan_delay(&o)) {
        compile_remark(c, o.last_trailing->loc, "dot: runs during the arithmetic of the next trip");
        delay(&o);
    } else {
        compile_remark(c, o.last_trailing->loc, "dot: not overlapped with the next trip, as %s",
                       o.registers > REGISTER_BUDGET ? "the tiles of two trips do not fit in registers"
                                                     : "its result or its operands are needed in its own trip");
    }
}

void pass_overlap(Compile *c) {
    const Op *roles = flow_roles(c);
    if (!roles || !feature_on(c, FEATURE_OVERLAP))
        return;
    OpList loops = {0};
    FOR_OPS_DEEP (op, roles)
        if (flow_is_plain_loop(op) && flow_contains(op, OP_MMA) && loop_stages(c, op) > 1 && !flow_holds_loop(op))
            PUSH(&c->s, loops, op);
    for (int i = 0; i < loops.count; i++)
        overlap_loop(c, loops.at[i]);
}
