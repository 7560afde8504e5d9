/* Makes loads asynchronous. A load that feeds an mma, or that sits in a loop worth pipelining, becomes a copy into a
 * ring, by TMA where its pointers form a box and else by cp.async; its readers wait for the slot. The copies stay in
 * their trip: the roles pass moves them to other warps, or else the lookahead pass moves them to earlier trips. The
 * waits pass gives the slots back. Needs the dots pass. */
#include "ir/layout.h"
#include "passes/aliases.h"
#include "passes/dots.h"
#include "passes/facts.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/prepare.h"

enum { MAX_BOX_ROWS = 256, PREFETCH_BYTES = 48 * 1024, DEEP_BYTES = 12 * 1024, MOST_DEEP_STAGES = 8 };

typedef struct Copy {
    Op *load, *store; /* `store` put the tile into shared memory, if it is wanted there as it is */
    Op *first, *last; /* the readers, as ops of the load's region */
    Op *first_in_registers;
    int slots, inner;
    bool by_box;
    bool prepared; /* by the producer's threads; `load` is then whatever op makes the tile */
    BoxAccess box;
} Copy;

/* Copies that fill one slot together. */
typedef struct Batch {
    VEC(Copy) copies;
    Op *first;
    Span span;
} Batch;

typedef struct Ring {
    Op *alloc;
    ValueList buffers;
    VEC(const Batch *) batches;
} Ring;

typedef struct Rings {
    Compile *c;
    bool roles;
    const OpList *users;
    const Roots *roots;
    Roots written;
    const Span *spans;
    bool *in_address; /* by Value.id: needed in registers by whoever fills the rings */
    Facts *facts;
    VEC(Batch) batches;
    VEC(Ring) rings;
} Rings;

int loop_stages(const Compile *c, const Op *loop) {
    int stages = loop->code == OP_FOR && loop->attr[FOR_STAGES] ? (int)loop->attr[FOR_STAGES] : c->options.num_stages;
    return MAX(c->stage_limit ? MIN(stages, c->stage_limit) : stages, 1);
}

static bool holds_mma_loop(const Op *loop) {
    FOR_OPS_DEEP (op, loop)
        if (op->code == OP_MMA && flow_enclosing_loop(op) != loop)
            return true;
    return false;
}

static void note_reader(const Rings *r, Copy *copy, Op *reader) {
    reader = ir_ancestor_in(copy->load->parent, reader);
    if (!copy->first || r->spans[reader->id].first < r->spans[copy->first->id].first)
        copy->first = reader;
    if (!copy->last || r->spans[reader->id].first > r->spans[copy->last->id].first)
        copy->last = reader;
}

static void note_shared_readers(const Rings *r, Copy *copy, const Value *handle) {
    const OpList *users = &r->users[handle->id];
    for (int i = 0; i < users->count; i++) {
        if (users->at[i] != copy->store)
            note_reader(r, copy, users->at[i]);
        if (users->at[i]->code == OP_TRANS)
            note_shared_readers(r, copy, users->at[i]->results[0]);
    }
}

static bool fills_with_zero(const Op *load) {
    return ir_is_const(load->operands[ACCESS_VALUE], 0) || ir_is_const(load->operands[ACCESS_MASK], 1);
}

static void find_readers(const Rings *r, Copy *copy) {
    const Op *load = copy->load;
    const OpList *users = &r->users[load->results[0]->id];
    for (int i = 0; i < users->count; i++) {
        Op *user = users->at[i];
        if (user->code == OP_SHARED_STORE && fills_with_zero(load) &&
            user->operands[0]->op->attr[ALLOC_INNER] == load->attr[ATTR_AXIS]) {
            copy->store = user;
            note_shared_readers(r, copy, user->operands[0]);
        } else if (!copy->first_in_registers) {
            /* A shared_store comes right after its buffer, and must stay there. */
            copy->first_in_registers = ir_ancestor_in(load->parent, user);
            note_reader(r, copy, copy->first_in_registers);
        }
    }
}

static int tile_bytes(const Op *load) {
    const Type *type = load->results[0]->type;
    return scalar_bytes(type->scalar) << type_index_bits(type);
}

static int bytes_in_trip(const Op *loop) {
    int bytes = 0;
    FOR_OPS (op, loop->regions[0])
        bytes += op->code == OP_LOAD ? tile_bytes(op) : 0;
    return bytes;
}

/* A short trip without a dot covers little of a load's latency, so more of them are under way. */
static int deepened(const Compile *c, const Op *loop, int stages) {
    if (flow_contains(loop, OP_MMA) || loop->attr[FOR_STAGES] || c->stage_limit)
        return stages;
    return MAX(stages, MIN(DEEP_BYTES / bytes_in_trip(loop), MOST_DEEP_STAGES));
}

/* Without a dot, prefetching pays where a reduction makes all warps wait for the loads of each trip together, and the
 * loop keeps so much in registers that few blocks are resident to hide that. */
static bool prefetches_registers(const Op *loop) {
    bool carries_tile = false;
    for (int i = 0; i < loop->result_count; i++)
        carries_tile |= loop->results[i]->type->rank;
    return flow_contains(loop, OP_MMA) || (loop->code == OP_FOR && loop->attr[FOR_STAGES] > 1) ||
           (carries_tile && flow_contains(loop, OP_REDUCE) && 2 * bytes_in_trip(loop) <= PREFETCH_BYTES);
}

/* The slots that the load can use, or 0 and a reason if it must stay as it is. */
static int slots_for(const Rings *r, const Copy *copy, const char **refusal) {
    Op *load = copy->load, *loop = flow_enclosing_loop(load);
    Roots from = r->roots[load->operands[ACCESS_POINTER]->id];
    int stages = loop && !holds_mma_loop(loop) ? loop_stages(r->c, loop) : 1;
    if (!copy->store && (stages == 1 || !prefetches_registers(loop)))
        return 0;
    for (const Op *op = load; op != copy->last->next; op = op->next)
        if (flow_escapes(op) && (op != load->parent->last || copy->store)) {
            *refusal = "control may leave before the tile is used";
            return 0;
        }
    if (stages > 1 && !r->roles) {
        Roots written = flow_written(loop, r->roots, r->users);
        LoopSlice slice = slice_new(r->c, loop);
        if (load->parent != loop->regions[0] || !flow_is_plain_loop(loop))
            *refusal = "it does not run on every trip of a plain `for` loop";
        else if (from & written)
            *refusal = "the loop may write what it reads";
        else if (!slice_add(&slice, loop, load->operands[ACCESS_POINTER], r->roots, written) ||
                 !slice_add(&slice, loop, load->operands[ACCESS_MASK], r->roots, written))
            *refusal = "its addresses depend on the work of earlier trips";
        else
            return deepened(r->c, loop, stages);
        stages = 1;
    }
    if (from & r->written) {
        *refusal = *refusal ? *refusal : "the kernel may write what it reads";
        return 0;
    }
    return stages > 1 || copy->store ? stages : 0;
}

static int mmas_in(const Op *loop) {
    int count = 0;
    FOR_OPS_DEEP (op, loop)
        count += op->code == OP_MMA;
    return count;
}

static int rows_of(const Type *tile, int inner) {
    return tile->rank == 2 ? tile->shape[1 - inner] : 1;
}

/* A small tile is worth a tensor map only where that spares an mma's loop all other kinds of copy. */
static bool suits_box(const Copy *copy) {
    const Type *type = copy->load->results[0]->type;
    int inner = (int)copy->load->attr[ATTR_AXIS];
    if (type->rank > 2 || type->shape[inner] * scalar_bytes(type->scalar) < 16)
        return false;
    if (rows_of(type, inner) >= 8 && tile_bytes(copy->load) >= 1024)
        return true;
    return copy->slots > 1 && mmas_in(flow_enclosing_loop(copy->load)) && type->shape[inner] <= MAX_BOX_ROWS &&
           tile_bytes(copy->load) >= 64;
}

static bool find_box(Rings *r, Copy *copy) {
    Compile *c = r->c;
    Op *load = copy->load;
    const Type *type = load->results[0]->type;
    int inner = (int)load->attr[ATTR_AXIS], swizzle = shared_swizzle(type, inner);
    if (!c->target->tensor_maps || !feature_on(c, FEATURE_TMA) || (copy->slots == 1 && !r->roles))
        return false;
    if (!suits_box(copy)) {
        if (type->rank > 1)
            compile_remark(c, load->loc, "load: no TMA, as the tile %s",
                           type->rank > 2 ? "has more than two axes" : "is too small");
        return false;
    }
    const char *refusal = "the kernel may write what it reads";
    r->facts = r->facts ? r->facts : facts_find(c);
    if (!(r->roots[load->operands[ACCESS_POINTER]->id] & r->written) &&
        box_access_find(r->facts, load, swizzle ? swizzle / scalar_bytes(type->scalar) : type->shape[inner],
                        MIN(rows_of(type, inner), MAX_BOX_ROWS), swizzle, &copy->box, &refusal))
        return true;
    compile_remark(c, load->loc, "load: no TMA, as %s", refusal);
    return false;
}

static bool fits_batch(const Rings *r, const Batch *batch, const Copy *copy) {
    const Copy *other = &batch->copies.at[0];
    if (other->load->parent != copy->load->parent || other->slots != copy->slots)
        return false;
    /* Copies that move to earlier trips may come after the batch's first reader. */
    if (!r->roles && copy->slots > 1 && mmas_in(flow_enclosing_loop(copy->load)) <= 1)
        return true;
    return r->spans[copy->load->id].first < r->spans[batch->first->id].first &&
           (copy->store ? other->store && other->first == copy->first : !other->store);
}

static void add_to_batch(Rings *r, const Copy *copy) {
    Batch *batch = NULL;
    for (int i = 0; i < r->batches.count && !batch; i++)
        batch = fits_batch(r, &r->batches.at[i], copy) ? &r->batches.at[i] : NULL;
    if (!batch) {
        PUSH(&r->c->s, r->batches, (Batch){.first = copy->first, .span = r->spans[copy->first->id]});
        batch = &r->batches.at[r->batches.count - 1];
    }
    PUSH(&r->c->s, batch->copies, *copy);
    if (r->spans[copy->first->id].first < r->spans[batch->first->id].first)
        batch->first = copy->first;
    const Op *loop = copy->slots > 1 ? flow_enclosing_loop(copy->load) : NULL;
    batch->span.first = MIN(batch->span.first, r->spans[(loop ? loop : copy->first)->id].first);
    batch->span.last = MAX(batch->span.last, r->spans[(loop ? loop : copy->last)->id].last);
}

/* By Op.id: the ops that run only after the load's last run. */
static const bool *ops_after(const Rings *r, const Op *load) {
    const Op *outermost = load;
    while (flow_enclosing_loop(outermost))
        outermost = flow_enclosing_loop(outermost);
    bool *after = NEW_ARRAY(&r->c->s, bool, r->c->op_count);
    FOR_OPS_DEEP (op, r->c->kernel)
        after[op->id] = op_is(op, ACCESS) && r->spans[op->id].first > r->spans[outermost->id].last;
    return after;
}

/* Programs may count on a loop without a dot to see its own stores, also through another view of the same array. Nor
 * does a barrier order a box or a producer's copy with the stores before the loop, or any copy with a TMA store. */
static bool may_pass_stores(Rings *r, const Copy *copy) {
    Compile *c = r->c;
    const Op *load = copy->load, *loop = flow_enclosing_loop(load);
    if (!loop || flow_contains(loop, OP_MMA) || (loop->code == OP_FOR && loop->attr[FOR_STAGES] > 1))
        return true;
    if ((copy->by_box || flow_contains(c->kernel, OP_MMA)) &&
        !aliases_may_pass_all(c, FEATURE_PIPELINE, load, r->roots, r->users, ops_after(r, load)))
        return false;
    Roots written = flow_written(loop, r->roots, r->users);
    return !written || guards_require_apart(c, FEATURE_PIPELINE, r->roots[load->operands[ACCESS_POINTER]->id], written);
}

static void consider(Rings *r, Op *load) {
    const Type *type = load->results[0]->type;
    if (!type->rank || load->attr[ATTR_VOLATILE] || r->in_address[load->results[0]->id])
        return;
    Copy copy = {.load = load, .inner = (int)load->attr[ATTR_AXIS]};
    find_readers(r, &copy);
    const char *refusal = NULL;
    copy.slots = copy.first ? slots_for(r, &copy, &refusal) : 0;
    copy.by_box = copy.slots && find_box(r, &copy);
    if (copy.slots && !copy.by_box && load->attr[ATTR_MASK_RUN] * scalar_bytes(type->scalar) < 4) {
        refusal = "its elements do not come in aligned groups of 4 bytes under one mask";
        copy.slots = 0;
    }
    if (copy.slots > 1 && !may_pass_stores(r, &copy)) {
        refusal = "the kernel may write what it reads";
        copy.slots = 0;
    }
    if (refusal && flow_enclosing_loop(load))
        compile_remark(r->c, load->loc, "load: not pipelined, as %s", refusal);
    if (!copy.slots)
        return;
    const char *stages = r->roles         ? ", by the producer"
                         : copy.slots > 1 ? tp_format(&r->c->s, ", %d stages", copy.slots)
                                          : "";
    compile_remark(r->c, load->loc, "load: %s%s", copy.by_box ? "TMA" : "cp.async", stages);
    add_to_batch(r, &copy);
}

static void add_prepared(Rings *r, Op *store) {
    Copy copy = {.load = store->operands[1]->op,
                 .store = store,
                 .slots = loop_stages(r->c, store->parent->owner),
                 .inner = (int)store->operands[0]->op->attr[ALLOC_INNER],
                 .prepared = true};
    note_shared_readers(r, &copy, store->operands[0]);
    compile_remark(r->c, copy.load->loc, "dot: the producer's threads make this operand, %d stages, as %s", copy.slots,
                   why_not_copied(store));
    add_to_batch(r, &copy);
}

/* A producer runs ahead through the whole kernel, so no ring's memory is free for another. Batches of one kind whose
 * uses do not overlap share a ring instead. */
static bool can_share(const Ring *ring, const Batch *batch) {
    const Batch *model = ring->batches.at[0];
    for (int i = 0; i < ring->batches.count; i++)
        if (ring->batches.at[i]->span.first <= batch->span.last && batch->span.first <= ring->batches.at[i]->span.last)
            return false;
    for (int i = 0; i < batch->copies.count && model->copies.count == batch->copies.count; i++) {
        const Copy *x = &model->copies.at[i], *y = &batch->copies.at[i];
        if (x->load->results[0]->type != y->load->results[0]->type || x->by_box != y->by_box ||
            x->prepared != y->prepared || x->inner != y->inner)
            return false;
    }
    return model->copies.count == batch->copies.count;
}

static Ring *new_ring(Rings *r, const Batch *batch) {
    Compile *c = r->c;
    const Copy *leader = &batch->copies.at[0];
    Builder top = ir_at_start(c, c->kernel->regions[0]);
    Ring ring = {.alloc = ir_create(&top, OP_RING_ALLOC, 0, NULL)};
    ir_add_result(c, ring.alloc, type_scalar(c, TY_I32));
    ring.alloc->attr[RING_OWN_WARPS] = r->roles;
    Builder b = r->roles ? top : ir_before(c, leader->slots > 1 ? flow_enclosing_loop(leader->load) : leader->load);
    for (int i = 0; i < batch->copies.count; i++) {
        const Copy *copy = &batch->copies.at[i];
        Value *buffer = shared_buffer(&b, copy->load->results[0]->type, copy->inner, 1);
        buffer->op->attr[ALLOC_RING] = 1;
        PUSH(&c->s, ring.buffers, buffer);
        ring.alloc->attr[RING_BOX_BYTES] += copy->by_box ? tile_bytes(copy->load) : 0;
        ring.alloc->attr[RING_COPIES] |= copy->prepared ? COPIES_STORED : copy->by_box ? 0 : COPIES_ASYNC;
    }
    PUSH(&c->s, r->rings, ring);
    return &r->rings.at[r->rings.count - 1];
}

static Ring *ring_for(Rings *r, const Batch *batch) {
    Ring *ring = NULL;
    for (int i = 0; r->roles && !ring && i < r->rings.count; i++)
        ring = can_share(&r->rings.at[i], batch) ? &r->rings.at[i] : NULL;
    ring = ring ? ring : new_ring(r, batch);
    PUSH(&r->c->s, ring->batches, batch);
    int64_t slots = ring->alloc->attr[RING_SLOTS] = MAX(ring->alloc->attr[RING_SLOTS], batch->copies.at[0].slots);
    for (int i = 0; i < ring->buffers.count; i++)
        ring->buffers.at[i]->op->attr[ALLOC_SLOTS] = slots;
    return ring;
}

static Value *take_slot(Builder *b, Opcode code, const Ring *ring) {
    return ir_add_result(b->c, ir_create(b, code, 1, ring->alloc->results), type_scalar(b->c, TY_I32));
}

static Value *slot_of(Builder *b, Value *buffer, Value *slot) {
    return ir_add_result(b->c, ir_create(b, OP_SHARED_SLOT, 2, VALUES(buffer, slot)), buffer->type);
}

static void start_copy(Builder *b, const Copy *copy, Value *handle, Value *signals) {
    const Op *load = copy->load;
    if (copy->by_box) {
        Op *op = ir_create(b, OP_BOX_LOAD, 3, VALUES(handle, signals, handle->op->operands[1]));
        for (int axis = 0; axis < copy->box.rank; axis++)
            ir_add_operand(b->c, op, copy->box.coordinates[axis]);
        op->attr[BOX_MAP] = copy->box.map;
        op->attr[BOX_ROWS] = MIN(rows_of(handle->type, (int)copy->inner), MAX_BOX_ROWS);
    } else if (copy->prepared) {
        ir_create(b, OP_SHARED_STORE, 2, VALUES(handle, copy->store->operands[1]));
    } else {
        Op *op = ir_create(b, OP_COPY_ASYNC, 3, VALUES(load->operands[0], load->operands[1], handle));
        memcpy(op->attr, load->attr, sizeof *op->attr * (ATTR_CACHE + 1));
    }
}

static void produce(const Rings *r, const Batch *batch, const Ring *ring) {
    Compile *c = r->c;
    /* Another warp must fill slots in the order in which they are awaited; the same warps start as early as they can.
     */
    Builder b = r->roles ? ir_before(c, batch->first) : ir_after(c, batch->copies.at[batch->copies.count - 1].load);
    Value *slot = take_slot(&b, OP_RING_ACQUIRE, ring), *signals = ring->alloc->results[0];
    /* Quickest to start first: boxes, then cp.async, then stores, which wait for their loads. */
    for (int turn = 0; turn < 3; turn++)
        for (int i = 0; i < batch->copies.count; i++) {
            const Copy *copy = &batch->copies.at[i];
            b.loc = copy->load->loc;
            if (turn == !copy->by_box + copy->prepared)
                start_copy(&b, copy, slot_of(&b, ring->buffers.at[i], slot), signals);
        }
    ir_create(&b, OP_RING_PUBLISH, 2, VALUES(signals, slot));
}

static void consume(const Rings *r, const Batch *batch, const Ring *ring) {
    Compile *c = r->c;
    Builder b = ir_before(c, batch->first);
    Value *slot = take_slot(&b, OP_RING_WAIT, ring);
    for (int i = 0; i < batch->copies.count; i++) {
        const Copy *copy = &batch->copies.at[i];
        Op *load = copy->load;
        Value *handle = slot_of(&b, ring->buffers.at[i], slot);
        if (copy->store)
            ir_replace(copy->store->operands[0], handle);
        if (copy->first_in_registers) {
            Builder at = ir_before(c, copy->first_in_registers);
            at.loc = load->loc;
            Value *tile = ir_add_result(c, ir_create(&at, OP_SHARED_LOAD, 1, &handle), load->results[0]->type);
            if (!fills_with_zero(load))
                tile = ir_select(&at, ir_current(load->operands[ACCESS_MASK]), tile,
                                 ir_current(load->operands[ACCESS_VALUE]));
            ir_replace(load->results[0], tile);
        }
    }
}

void pass_rings(Compile *c) {
    if (!feature_on(c, FEATURE_PIPELINE) || target_is_amd(c->target))
        return;
    Rings r = {.c = c, .roles = roles_wanted(c), .users = ir_users(c), .roots = roots_find(c), .spans = flow_spans(c)};
    r.written = flow_written(c->kernel, r.roots, r.users);
    r.in_address = NEW_ARRAY(&c->s, bool, c->value_count);
    const ValueList *incoming = flow_incoming(c);
    OpList loads = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_LOAD) {
            PUSH(&c->s, loads, op);
            for (int i = 0; i < op->operand_count; i++)
                flow_mark_sources(incoming, op->operands[i], r.in_address);
        }
    OpList prepared = r.roles ? prepared_stores(c, r.roots, r.written) : (OpList){0};
    for (int i = 0; i < prepared.count; i++)
        flow_mark_sources(incoming, prepared.at[i]->operands[1], r.in_address);
    for (int i = 0; i < loads.count; i++)
        consider(&r, loads.at[i]);
    for (int i = 0; i < prepared.count; i++)
        add_prepared(&r, prepared.at[i]);
    for (int i = 0; i < r.batches.count; i++) {
        const Ring *ring = ring_for(&r, &r.batches.at[i]);
        produce(&r, &r.batches.at[i], ring);
        consume(&r, &r.batches.at[i], ring);
    }
    for (int i = 0; i < r.batches.count; i++)
        for (int j = 0; j < r.batches.at[i].copies.count; j++) {
            const Copy *copy = &r.batches.at[i].copies.at[j];
            if (copy->store)
                ir_remove(copy->store);
            if (!copy->prepared)
                ir_remove(copy->load);
        }
}
