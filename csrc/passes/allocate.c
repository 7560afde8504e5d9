/* Places buffers, scratch space and ring signals in shared memory. Two share bytes only if they are never live
 * together; the barrier pass orders the handover. Fails with FAIL_RESOURCES if they do not fit. */
#include <stdlib.h>

#include "ir/trace.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/residency.h"
#include "passes/scratch.h"

/* Small scratch areas get bytes of their own, up to a total, which saves the barriers of a handover. */
enum { SMALL_SCRATCH = 512, OWN_SCRATCH_TOTAL = 2048 };
enum { FEWEST_SLOTS = 2, AMPLE_SLOTS = 4, MOST_BLOCKS = 8 };

typedef struct Area {
    Op *op;
    Span live;
    int64_t bytes;
    int alignment;
    int64_t most_slots; /* of a staging buffer, which works with fewer */
} Area;

typedef struct Allocation {
    Compile *c;
    const OpList *users;
    const Span *spans;
    VEC(Area) areas;
    bool *in_loop; /* by Op.id, of a producer's rings and buffers */
} Allocation;

static void extend_over_uses(const Allocation *a, Area *area, const Value *handle) {
    const OpList *users = &a->users[handle->id];
    for (int i = 0; i < users->count; i++) {
        const Op *user = users->at[i];
        bool staging = user->code == OP_BOX_STORE; /* the copy engine may read it until the kernel ends */
        area->live.last = MAX(area->live.last, a->spans[(staging ? a->c->kernel : user)->id].last);
        area->most_slots = staging ? area->op->attr[ALLOC_SLOTS] : 0;
        for (const Op *loop = flow_enclosing_loop(user); loop; loop = flow_enclosing_loop(loop))
            if (staging || !ir_contains(loop, area->op))
                area->live = (Span){MIN(area->live.first, a->spans[loop->id].first),
                                    MAX(area->live.last, a->spans[loop->id].last)};
        if (user->result_count && user->results[0]->type->shared)
            extend_over_uses(a, area, user->results[0]);
    }
}

static bool in_producer(const Op *op) {
    for (; op->parent->owner; op = op->parent->owner)
        if (op->parent->owner->code == OP_ROLES)
            return op->parent == op->parent->owner->regions[0];
    return false;
}

static void find_areas(Allocation *a) {
    Compile *c = a->c;
    Span always = a->spans[c->kernel->id];
    int own_scratch = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        Area area = {op, a->spans[op->id], 0, 128, 0};
        if (op->code == OP_SHARED_ALLOC) {
            area.bytes = op->attr[ALLOC_SLOTS] * shared_slot_stride(op);
            area.alignment = MAX(128, 8 * (int)op->attr[ALLOC_SWIZZLE]);
            extend_over_uses(a, &area, op->results[0]);
        } else if (op->code == OP_RING_ALLOC) {
            area = (Area){op, always, 16 * op->attr[RING_SLOTS], 8, 0};
        } else {
            area.bytes = scratch_bytes(c, op, op->result_count && a->users[op->results[0]->id].count);
            if (area.bytes && (in_producer(op) || (area.bytes <= SMALL_SCRATCH && own_scratch < OWN_SCRATCH_TOTAL))) {
                area.live = always;
                own_scratch += (int)round_up(area.bytes, 128);
            }
        }
        if (area.bytes)
            PUSH(&c->s, a->areas, area);
    }
}

static int larger_first(const void *x, const void *y) {
    const Area *a = x, *b = y;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->op->id - b->op->id;
}

/* First fit, with at most `staging_slots` in each staging buffer. Returns the bytes used. */
static int64_t place(Allocation *a, int64_t staging_slots) {
    Area *areas = a->areas.at;
    for (int i = 0; i < a->areas.count; i++) {
        Op *op = areas[i].op;
        if (areas[i].most_slots)
            op->attr[ALLOC_SLOTS] = MIN(areas[i].most_slots, staging_slots);
        if (op->code == OP_SHARED_ALLOC)
            areas[i].bytes = op->attr[ALLOC_SLOTS] * shared_slot_stride(op);
        if (op->code == OP_RING_ALLOC)
            areas[i].bytes = 16 * op->attr[RING_SLOTS];
    }
    qsort(areas, (size_t)a->areas.count, sizeof *areas, larger_first);
    int64_t total = 0;
    for (int i = 0; i < a->areas.count && total <= INT32_MAX / 2; i++) {
        int64_t offset = 0;
        for (int64_t before = -1; before != offset;) {
            before = offset;
            for (int j = 0; j < i; j++) {
                if (areas[j].live.first > areas[i].live.last || areas[i].live.first > areas[j].live.last)
                    continue;
                int64_t begin = areas[j].op->shared_offset, end = begin + areas[j].bytes;
                if (begin < offset + areas[i].bytes && offset < end)
                    offset = round_up(end, areas[i].alignment);
            }
        }
        areas[i].op->shared_offset = (int)offset;
        total = MAX(total, offset + areas[i].bytes);
    }
    return total;
}

static int64_t *slots_of(Op *op) {
    if (op->code == OP_RING_ALLOC)
        return &op->attr[RING_SLOTS];
    return op->code == OP_SHARED_ALLOC ? &op->attr[ALLOC_SLOTS] : NULL;
}

/* A producer's rings work with any number of slots: from two up if a loop fills them, else from one. Gives each kind so
 * many, and returns the bytes used. */
static int64_t place_with_slots(Allocation *a, int64_t in_loops, int64_t others) {
    FOR_OPS (op, a->c->kernel->regions[0])
        if (slots_of(op))
            *slots_of(op) = a->in_loop[op->id] ? in_loops : others;
    return place(a, 1);
}

/* Another resident block hides a loop's arithmetic, and is worth stages. A loop of nothing but products gains from no
 * such thing, and takes the stages that the memory left over allows. */
static void share_processor(Allocation *a, Op *roles) {
    Compile *c = a->c;
    int64_t asked = FEWEST_SLOTS, slots;
    bool arithmetic = false;
    a->in_loop = NEW_ARRAY(&c->s, bool, c->op_count);
    FOR_OPS (op, c->kernel->regions[0])
        a->in_loop[op->id] = slots_of(op) && *slots_of(op) > 1;
    FOR_OPS_DEEP (op, c->kernel) {
        asked = MAX(asked, op->code == OP_RING_ALLOC ? op->attr[RING_SLOTS] : 0);
        arithmetic |= op->code == OP_FOR && !flow_contains(op, OP_FOR) && loop_has_arithmetic(op);
    }
    int blocks = residency_by_registers(c, roles);
    while (blocks > 1 && place_with_slots(a, arithmetic ? FEWEST_SLOTS : asked, 1) > residency_room(c, blocks))
        blocks--;
    slots = arithmetic ? asked : MAX(asked, AMPLE_SLOTS);
    while (place_with_slots(a, slots, 1) > residency_room(c, blocks) && slots > FEWEST_SLOTS)
        slots--;
    /* With a second slot, what the next program loads before its loop does not wait for the end of this one. */
    if (c->plan.persistent && place_with_slots(a, slots, 2) > residency_room(c, blocks))
        place_with_slots(a, slots, 1);
    roles->attr[ROLES_BLOCKS] = blocks;
    compile_remark(c, c->kernel->loc, "kernel: %d stages; room for %d block%s on a multiprocessor", (int)slots, blocks,
                   blocks > 1 ? "s" : "");
}

static void trace_areas(const Allocation *a) {
    Compile *c = a->c;
    if (!c->trace)
        return;
    int *stamps = NEW_ARRAY(&c->s, int, c->op_count + 1); /* by position */
    stamps[0] = stamp_of(c->kernel->loc);
    FOR_OPS_DEEP (op, c->kernel)
        stamps[a->spans[op->id].first] = stamp_of(op->loc);
    c->trace->areas.count = 0;
    for (int i = 0; i < a->areas.count; i++) {
        const Area *area = &a->areas.at[i];
        PUSH(&c->s, c->trace->areas,
             (TracedArea){stamp_of(area->op->loc), stamps[area->live.first], stamps[area->live.last],
                          area->op->shared_offset, area->bytes});
    }
}

void pass_allocate(Compile *c) {
    Allocation a = {.c = c, .users = ir_users(c), .spans = flow_spans(c)};
    find_areas(&a);
    if (!a.areas.count)
        return;
    Op *roles = flow_roles(c);
    if (roles)
        share_processor(&a, roles);
    int64_t total = place(&a, 1);
    trace_areas(&a);
    if (total > c->target->shared_limit)
        tp_fail_resources(&c->s, a.areas.at[0].op->loc, "shared memory", total, c->target->shared_limit);
    /* Staging buffers grow into what is left, but not at the price of a resident block. */
    int blocks = roles ? (int)roles->attr[ROLES_BLOCKS] : MOST_BLOCKS;
    while (total > residency_room(c, blocks))
        blocks--;
    if (flow_contains(c->kernel, OP_BOX_STORE))
        for (int64_t slots = 16; (total = place(&a, slots)) > residency_room(c, blocks);)
            slots /= 2;
    c->plan.shared_bytes = (int)total;
    trace_areas(&a);
}
