/* Puts a barrier between two accesses wherever different threads may meet on the same bytes and one of them writes: in
 * shared memory by byte range, and in global memory by the parameters that the pointers derive from. A ring orders its
 * own accesses. The set of accesses since the last barrier only grows around a loop, so the search ends. */
#include "ir/layout.h"
#include "passes/aliases.h"
#include "passes/flow.h"
#include "passes/footprints.h"
#include "passes/guards.h"
#include "passes/homes.h"
#include "passes/passes.h"
#include "passes/realign.h"
#include "passes/scratch.h"

typedef struct Site {
    const Op *op;
    const Op *area; /* the shared_alloc or the op with scratch; NULL for global memory */
    int begin, end;
    Roots roots;
    bool writes, asynchronous;
    Home home;
} Site;

/* Three bits for each site: it has run since the last barrier; a loop has begun another trip since then; and it has
 * touched shared memory since the last barrier with a fence, the only kind that orders it before a TMA load. */
typedef uint8_t *Pending;
enum { SINCE_BARRIER = 1, EARLIER_TRIP = 2, SINCE_FENCE = 4 };

typedef struct Barriers {
    Compile *c;
    const OpList *users;
    const Roots *roots;
    Facts *facts;
    const Footprint **footprints; /* by Op.id; both are found when first needed */
    VEC(Site) sites;
    Span *sites_of;         /* by Op.id */
    Pending *exits, *nexts; /* by Op.id */
} Barriers;

static void add_buffer_site(Barriers *b, const Op *op, const Value *handle) {
    const Op *alloc = shared_allocation(handle);
    int bytes = (int)alloc->attr[ALLOC_SLOTS] * shared_slot_stride(alloc);
    bool writes = op->code != OP_MMA && op->code != OP_MMA_WAIT && op->code != OP_SHARED_LOAD;
    PUSH(
        &b->c->s, b->sites,
        (Site){op, alloc, alloc->shared_offset, alloc->shared_offset + bytes, 0, writes, op->code == OP_BOX_LOAD, {0}});
}

static void find_sites(Barriers *b, const Op *op) {
    Compile *c = b->c;
    if (op_is(op, ACCESS) || op->code == OP_COPY_ASYNC)
        PUSH(&c->s, b->sites,
             (Site){.op = op,
                    .roots = b->roots[op->operands[0]->id],
                    .writes = op_is(op, WRITES),
                    .home = op_is(op, ACCESS) && !access_is_realigned(op, op->layout) ? home_of(op) : (Home){0}});
    for (int i = 0; i < op->operand_count && !op_is(op, PURE); i++)
        if (op->operands[i]->type->shared)
            add_buffer_site(b, op, op->operands[i]);
    int bytes = scratch_bytes(c, op, op->result_count && b->users[op->results[0]->id].count);
    if (bytes)
        PUSH(&c->s, b->sites, (Site){op, op, op->shared_offset, op->shared_offset + bytes, 0, true, false, {0}});
}

/* Only some warps may run what lies between an acquire and its publish, so the acquire stands for all those sites. */
static void number_sites(Barriers *b, const Region *region) {
    const Op *acquire = NULL;
    FOR_OPS (op, region) {
        b->sites_of[op->id] = (Span){b->sites.count, b->sites.count};
        acquire = op->code == OP_RING_ACQUIRE ? op : op->code == OP_RING_PUBLISH ? NULL : acquire;
        find_sites(b, op);
        for (int r = 0; r < op->region_count; r++)
            number_sites(b, op->regions[r]);
        b->sites_of[(acquire ? acquire : op)->id].last = b->sites.count;
    }
}

/* Whether each address is touched by one thread only, and the same in both accesses. */
static bool same_threads(const Op *x, const Op *y, bool earlier_trip) {
    if (!x->layout && !y->layout)
        return op_is(x, WRITES) && op_is(y, WRITES); /* the first thread does both */
    if (x->code == OP_STORE && access_is_realigned(x, x->layout))
        return false; /* threads write each other's elements */
    const Value *pointer = x->operands[ACCESS_POINTER];
    const Op *loop = flow_enclosing_loop(pointer->op ? pointer->op : x);
    return pointer == y->operands[ACCESS_POINTER] && x->layout == y->layout && !(earlier_trip && loop) &&
           !pointer->layout && x->attr[ATTR_RUN] == pointer->type->shape[x->attr[ATTR_AXIS]] &&
           type_elements(pointer->type) == x->attr[ATTR_RUN] && !layout_copy_bits(x->layout);
}

/* Of the threads that hold copies all load, and only the first writes. */
static bool same_homes(const Site *x, const Site *y, bool earlier_trip) {
    return homes_agree(&x->home, &y->home, earlier_trip) && x->op->layout == y->op->layout &&
           (!layout_copy_bits(x->op->layout) || (x->writes && y->writes));
}

/* The order that aliases.h promises takes a barrier, unless one thread has a position in both tiles or the launch finds
 * the arguments apart. A copy into a ring has long arrived when a later store comes. */
static bool views_conflict(const Barriers *b, const Site *earlier, const Site *later) {
    const Op *x = earlier->op, *y = later->op;
    if (earlier->area || later->area || earlier->roots & later->roots || x->code == OP_COPY_ASYNC ||
        !aliases_keep_order(x, y, b->users))
        return false;
    bool one_thread = x->layout == y->layout && !access_is_realigned(x, x->layout) &&
                      !access_is_realigned(y, y->layout) &&
                      ((earlier->writes && later->writes) || (x->layout && !layout_copy_bits(x->layout)));
    return !one_thread && !guards_require_apart(b->c, FEATURE_APART, earlier->roots, later->roots);
}

static const Footprint *footprint(Barriers *b, const Op *access) {
    b->facts = b->facts ? b->facts : facts_find(b->c);
    const Footprint **known = &b->footprints[access->id];
    return *known ? *known : (*known = footprint_of(b->facts, access));
}

static bool conflict(Barriers *b, const Site *earlier, const Site *later, bool earlier_trip) {
    if ((!earlier->writes && !later->writes) || !earlier->area != !later->area)
        return false;
    const Op *x = earlier->op, *y = later->op;
    if (!later->area)
        return earlier->roots & later->roots && !flow_atomics_commute(x, y, b->users) &&
               !same_threads(x, y, earlier_trip) && !same_homes(earlier, later, earlier_trip) &&
               (x == y || !footprints_apart(footprint(b, x), footprint(b, y), earlier_trip));
    if (earlier->area == later->area &&
        (y->code == OP_BOX_STORE || (later->area != y && later->area->attr[ALLOC_RING])))
        return false;
    return earlier->begin < later->end && later->begin < earlier->end;
}

static Pending new_pending(const Barriers *b) {
    return NEW_ARRAY(&b->c->s, uint8_t, b->sites.count);
}

static bool merge(const Barriers *b, Pending into, const uint8_t *from, uint8_t more) {
    bool grew = false;
    for (int i = 0; i < b->sites.count; i++) {
        uint8_t merged = into[i] | from[i] | (from[i] & SINCE_BARRIER ? more : 0);
        grew |= merged != into[i];
        into[i] = merged;
    }
    return grew;
}

static void clear(const Barriers *b, Pending pending, bool fence) {
    for (int i = 0; i < b->sites.count; i++)
        pending[i] &= fence ? 0 : SINCE_FENCE;
}

/* Puts a barrier before the op if one of its sites conflicts with a pending one. The sites of a loop count as its own,
 * so that what came before it costs one barrier and not one a trip; among themselves they are ordered inside it. */
static void order_before(Barriers *b, Op *op, Pending pending) {
    Span own = b->sites_of[op->id];
    if (own.first == own.last)
        return;
    bool meets = false, fence = false;
    for (int j = 0; j < b->sites.count; j++) {
        if (!pending[j] || (op->region_count && ir_contains(op, b->sites.at[j].op)))
            continue;
        for (int i = own.first; i < own.last; i++)
            if ((pending[j] & SINCE_BARRIER || b->sites.at[i].asynchronous) &&
                conflict(b, &b->sites.at[j], &b->sites.at[i], pending[j] & EARLIER_TRIP))
                meets = true, fence |= b->sites.at[i].asynchronous;
    }
    for (int j = 0; j < b->sites.count && !meets; j++)
        if (pending[j] & SINCE_BARRIER && !(op->region_count && ir_contains(op, b->sites.at[j].op)))
            for (int i = own.first; i < own.last && !meets; i++)
                meets = views_conflict(b, &b->sites.at[j], &b->sites.at[i]);
    if (meets) {
        Builder before = ir_before(b->c, op);
        Op *barrier = op->prev && op->prev->code == OP_BARRIER ? op->prev : ir_create(&before, OP_BARRIER, 0, NULL);
        barrier->attr[0] |= fence;
        clear(b, pending, fence);
    }
}

static void visit_accesses(Barriers *b, Op *op, Pending pending) {
    Span own = b->sites_of[op->id];
    order_before(b, op, pending);
    for (int i = own.first; i < own.last; i++)
        if (b->sites.at[i].area == op)
            clear(b, pending, false); /* scratch space is written, and read after a barrier */
    for (int i = own.first; i < own.last; i++)
        pending[i] |= SINCE_BARRIER | (b->sites.at[i].area ? SINCE_FENCE : 0);
}

static void visit(Barriers *b, Region *region, Pending pending);

static void visit_control(Barriers *b, Op *op, Pending pending) {
    if (!b->exits[op->id]) {
        b->exits[op->id] = new_pending(b);
        b->nexts[op->id] = new_pending(b);
    }
    Pending after = b->exits[op->id], entry = b->nexts[op->id];
    bool loops = op->code == OP_FOR || op->code == OP_LOOP;
    if (loops)
        order_before(b, op, pending);
    merge(b, entry, pending, 0);
    Pending seen = new_pending(b);
    do {
        memcpy(seen, entry, (size_t)b->sites.count);
        for (int i = 0; i < op->region_count; i++) {
            memcpy(pending, seen, (size_t)b->sites.count);
            visit(b, op->regions[i], pending);
        }
    } while (loops && memcmp(seen, entry, (size_t)b->sites.count) != 0);
    memcpy(pending, after, (size_t)b->sites.count);
    if (op->code == OP_FOR)
        merge(b, pending, entry, 0);
}

/* Programs are not ordered with each other, so a block's next program need not wait for global accesses of its last. */
static void forget_global(const Barriers *b, Pending pending) {
    for (int i = 0; i < b->sites.count; i++)
        pending[i] = b->sites.at[i].area ? pending[i] : 0;
}

static void visit(Barriers *b, Region *region, Pending pending) {
    FOR_OPS (op, region) {
        if (op->code == OP_BARRIER || op->code == OP_SPREAD_BARRIER) {
            clear(b, pending, op->code == OP_BARRIER && op->attr[0]);
        } else if (op->code == OP_NEXT) {
            if (op->target->code == OP_FOR && value_from(op->target->operands[FOR_START], OP_BLOCK_ID))
                forget_global(b, pending);
            merge(b, b->nexts[op->target->id], pending, EARLIER_TRIP);
        } else if (op->code == OP_EXIT) {
            if (op->target != b->c->kernel)
                merge(b, b->exits[op->target->id], pending, 0);
        } else if (op->region_count && !op_is(op, PURE)) {
            visit_control(b, op, pending);
        } else {
            visit_accesses(b, op, pending);
        }
    }
}

void pass_barriers(Compile *c) {
    if (!feature_on(c, FEATURE_BARRIERS))
        return;
    Barriers b = {
        .c = c, .users = ir_users(c), .roots = roots_find(c), .sites_of = NEW_ARRAY(&c->s, Span, c->op_count)};
    b.footprints = NEW_ARRAY(&c->s, const Footprint *, c->op_count);
    b.exits = NEW_ARRAY(&c->s, Pending, c->op_count);
    b.nexts = NEW_ARRAY(&c->s, Pending, c->op_count);
    number_sites(&b, c->kernel->regions[0]);
    visit(&b, c->kernel->regions[0], new_pending(&b));
}
