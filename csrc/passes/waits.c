/* Ends asynchronous work as late as it can. A warpgroup mma is awaited just before its result is needed, or only in the
 * next trip if it merely accumulates; and a ring's slot is released right after the last op that reads it has finished.
 * Needs layouts, so that no conversion comes between an mma and its wait. */
#include "ir/layout.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"

typedef struct Waits {
    Compile *c;
    const OpList *users;
    int known_values;
    Op **release_after; /* by the Value.id of a slot that is read into the next trip: the wait there */
} Waits;

static bool reads(const Op *op, const Value *value) {
    for (int i = 0; i < op->operand_count; i++)
        if (ir_current(op->operands[i]) == value)
            return true;
    return false;
}

static const Op *only_user(const Waits *w, const Value *value) {
    if (value->id >= w->known_values || w->users[value->id].count != 1)
        return NULL;
    const Op *user = w->users[value->id].at[0];
    int uses = 0;
    for (int i = 0; i < user->operand_count; i++)
        uses += user->operands[i] == value;
    return uses == 1 ? user : NULL;
}

/* Whether the value does nothing but accumulate in a later warpgroup mma of the region. */
static bool only_accumulates(const Waits *w, const Value *value, const Region *region) {
    const Op *user = only_user(w, value);
    return user && mma_is_async(user) && user->operands[2] == value && user->parent == region;
}

static bool is_chained(const Waits *w, const Op *mma, const OpList *running) {
    for (int i = 0; i < running->count; i++)
        if (running->at[i]->operands[2] == mma->results[0])
            return only_accumulates(w, mma->results[0], mma->parent);
    return false;
}

/* Makes later users read the finished value. */
static void pass_through(Compile *c, Op *wait, Value *value, const OpList *users) {
    ir_add_operand(c, wait, value);
    Value *finished = ir_add_result(c, wait, value->type);
    finished->layout = value->layout;
    for (int u = 0; u < users->count; u++)
        for (int i = 0; i < users->at[u]->operand_count; i++)
            if (users->at[u]->operands[i] == value)
                users->at[u]->operands[i] = finished;
}

/* The barrier pass then knows that they are read until here. After the loop `outside`, a slot's buffer stands for it.
 */
static void add_handles(Compile *c, Op *wait, const Op *mma, const Op *outside) {
    for (int side = 0; side < 2; side++) {
        Value *handle = mma->operands[side];
        if (!handle->type->shared)
            continue;
        while (handle->op->code == OP_TRANS)
            handle = handle->op->operands[0];
        if (outside && ir_defined_in(outside, handle))
            handle = shared_allocation(handle)->results[0];
        if (!reads(wait, handle))
            ir_add_operand(c, wait, handle);
    }
}

/* Waits for the oldest `count` of the running mmas. */
static Op *wait_for(const Waits *w, Op *before, OpList *running, int count) {
    Builder b = ir_before(w->c, before);
    Op *wait = ir_create(&b, OP_MMA_WAIT, 0, NULL);
    wait->attr[0] = running->count - count;
    for (int i = 0; i < count; i++)
        if (!is_chained(w, running->at[i], running))
            pass_through(w->c, wait, running->at[i]->results[0], &w->users[running->at[i]->results[0]->id]);
    for (int i = 0; i < count; i++)
        add_handles(w->c, wait, running->at[i], NULL);
    running->at += count;
    running->count -= count;
    running->capacity -= count;
    return wait;
}

/* The ring_wait that gave the slot which the mma reads on this side, or NULL. */
static const Op *slot_source(const Op *mma, int side) {
    const Value *handle = mma->operands[side];
    while (value_from(handle, OP_TRANS) && handle->type->shared)
        handle = handle->op->operands[0];
    return value_from(handle, OP_SHARED_SLOT) ? handle->op->operands[1]->op : NULL;
}

/* Whether the op waits for a later slot of a ring that the mma reads. That may be the very slot, filled again. */
static bool queues_behind(const Op *op, const Op *mma) {
    for (int side = 0; op->code == OP_RING_WAIT && side < 2; side++) {
        const Op *source = slot_source(mma, side);
        if (source && source != op && source->operands[0] == op->operands[0])
            return true;
    }
    return false;
}

static int needed_by(const Waits *w, const Op *op, const OpList *running) {
    bool branches = (op->region_count && !op_is(op, PURE)) || op->code == OP_PRINT || op->code == OP_ASSERT;
    int needed = branches ? running->count : 0;
    for (int i = needed; i < running->count; i++) {
        const Value *result = running->at[i]->results[0];
        if ((reads(op, result) && !only_accumulates(w, result, op->parent)) || queues_behind(op, running->at[i]))
            needed = i + 1;
    }
    /* An mma that is awaited must not be followed by a running one in the same registers. */
    for (int i = needed; needed && i < running->count; i++)
        for (int j = 0; j < needed; j++)
            if (running->at[i]->operands[2] == running->at[j]->results[0])
                needed = i + 1;
    return needed;
}

/* Whether the next trip may start while the mma runs. With an operand in registers, ptxas would then run each wgmma of
 * the kernel alone. */
static bool may_outlast_trip(const Waits *w, const Op *mma, const OpList *running) {
    const Region *body = mma->parent;
    for (int side = 0; side < 2; side++) {
        const Value *operand = mma->operands[side];
        if (!operand->type->shared)
            return false;
        while (operand->op->code == OP_TRANS)
            operand = operand->op->operands[0];
        if (ir_defined_in(body->owner, operand) && shared_allocation(operand)->attr[ALLOC_SLOTS] == 1)
            return false;
    }
    FOR_OPS_DEEP (op, body->owner)
        if (queues_behind(op, mma))
            return false;
    if (is_chained(w, mma, running))
        return true;
    for (int i = 0; i < body->last->operand_count; i++)
        if (body->last->operands[i] == mma->results[0])
            return only_user(w, mma->results[0]) && only_accumulates(w, body->args[i + 1], body);
    return false;
}

/* Leaves the running mmas to the next trip's first wait, and waits for the last trip's after the loop. */
static void carry_over(Waits *w, Op *loop, const OpList *running, Op *first_wait) {
    Compile *c = w->c;
    const Region *body = loop->regions[0];
    if (!first_wait) {
        Builder b = ir_after(c, running->at[running->count - 1]);
        first_wait = ir_create(&b, OP_MMA_WAIT, 0, NULL);
        first_wait->attr[0] = running->count;
    }
    Builder after = ir_after(c, loop);
    Op *last_wait = ir_create(&after, OP_MMA_WAIT, 0, NULL);
    for (int i = 0; i < body->last->operand_count; i++)
        for (int j = 0; j < running->count; j++)
            if (body->last->operands[i] == running->at[j]->results[0])
                pass_through(c, last_wait, loop->results[i], &w->users[loop->results[i]->id]);
    for (int j = 0; j < running->count; j++) {
        add_handles(c, last_wait, running->at[j], loop);
        for (int side = 0; side < 2; side++) {
            const Op *source = slot_source(running->at[j], side);
            if (source && source->parent == body)
                w->release_after[source->results[0]->id] = first_wait;
        }
    }
}

static void finish_region(Waits *w, Region *region, OpList *running, Op *first_wait) {
    int waited = running->count;
    if (flow_is_plain_loop(region->owner))
        while (waited && may_outlast_trip(w, running->at[waited - 1], running))
            waited--;
    for (int i = 0; i < waited && waited < running->count; i++)
        if (is_chained(w, running->at[i], running))
            waited = running->count;
    if (waited) {
        /* Closing casts come after the wait: they may overwrite what a running mma reads from registers. */
        Op *before = region->last;
        while (before->prev->code == OP_FCAST)
            before = before->prev;
        Op *wait = wait_for(w, before, running, waited);
        first_wait = first_wait ? first_wait : wait;
    }
    if (running->count)
        carry_over(w, region->owner, running, first_wait);
}

static void place_waits(Waits *w, Region *region) {
    OpList running = {0};
    Op *first_wait = NULL;
    FOR_OPS (op, region) {
        int needed = op == region->last ? 0 : needed_by(w, op, &running);
        if (needed) {
            Op *wait = wait_for(w, op, &running, needed);
            first_wait = first_wait ? first_wait : wait;
        }
        for (int i = 0; i < op->region_count; i++)
            place_waits(w, op->regions[i]);
        if (mma_is_async(op))
            PUSH(&w->c->s, running, op);
    }
    if (running.count)
        finish_region(w, region, &running, first_wait);
}

static void find_last_reader(const OpList *users, const Span *spans, const Value *value, Op **last) {
    for (int i = 0; i < users[value->id].count; i++) {
        Op *user = users[value->id].at[i], *reader = ir_ancestor_in((*last)->parent, user);
        if (spans[reader->id].first > spans[(*last)->id].first)
            *last = reader;
        if (user->result_count && user->results[0]->type->shared)
            find_last_reader(users, spans, user->results[0], last);
    }
}

static bool is_read_by_threads(const OpList *users, const Value *value) {
    for (int i = 0; i < users[value->id].count; i++) {
        const Op *user = users[value->id].at[i];
        if (user->code == OP_SHARED_LOAD || (user->code == OP_MMA && !mma_is_async(user)) ||
            (user->result_count && user->results[0]->type->shared && is_read_by_threads(users, user->results[0])))
            return true;
    }
    return false;
}

static void release_in_next_trip(Compile *c, Op *wait, Op *after, bool fence) {
    Op *loop = wait->parent->owner;
    Op *last_wait = loop;
    while (last_wait->code != OP_MMA_WAIT)
        last_wait = last_wait->next;
    Builder before_loop = ir_before(c, loop), inside = ir_after(c, after), after_loop = ir_after(c, last_wait);
    Value *previous = ir_carry(c, loop, ir_i32(&before_loop, -1));
    ir_add_operand(c, wait->parent->last, wait->results[0]);
    ir_create(&inside, OP_RING_RELEASE, 2, VALUES(wait->operands[0], previous))->attr[0] = fence;
    ir_create(&after_loop, OP_RING_RELEASE, 2, VALUES(wait->operands[0], loop->results[loop->result_count - 1]))
        ->attr[0] = fence;
}

static void place_releases(const Waits *w) {
    Compile *c = w->c;
    const OpList *users = ir_users(c);
    const Span *spans = flow_spans(c);
    OpList waits = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_RING_WAIT)
            PUSH(&c->s, waits, op);
    for (int i = 0; i < waits.count; i++) {
        Op *wait = waits.at[i], *last = wait;
        /* An arrival can overtake the loads before it, and TMA then overwrites what they are about to read. */
        bool fence = wait->operands[0]->op->attr[RING_BOX_BYTES] && is_read_by_threads(users, wait->results[0]);
        if (w->release_after[wait->results[0]->id]) {
            release_in_next_trip(c, wait, w->release_after[wait->results[0]->id], fence);
            continue;
        }
        find_last_reader(users, spans, wait->results[0], &last);
        Builder b = ir_after(c, last);
        ir_create(&b, OP_RING_RELEASE, 2, VALUES(wait->operands[0], wait->results[0]))->attr[0] = fence;
    }
}

void pass_waits(Compile *c) {
    Waits w = {c, ir_users(c), c->value_count, NEW_ARRAY(&c->s, Op *, c->value_count)};
    place_waits(&w, c->kernel->regions[0]);
    place_releases(&w);
}
