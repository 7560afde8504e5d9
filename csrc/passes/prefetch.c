/* Has the L2 cache fetch what a later trip or program will load into registers, so that the load waits less. A
 * prefetch costs about as much as a load, so it pays only where threads have little else in flight: in a producer,
 * which waits for each trip's data before it asks for the next, and in a kernel with reductions and narrow accesses,
 * which spends much of its time on arithmetic. Needs the roles pass; precedes layouts. */
#include "passes/ahead.h"
#include "passes/coalesce.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/sample.h"

enum { SECTOR_BYTES = 32, LEAST_BYTES = 2048, MOST_BYTES = 32 << 10 };
enum { LEAD_BYTES = 8 << 20 }; /* between two programs: a few microseconds of traffic, and a small part of the cache */

static int64_t bytes_of(const Op *load) {
    return type_elements(load->results[0]->type) * access_bytes(load);
}

/* The first element of each sector, or NULL. */
static Value *sector_firsts(Sampler *sampler, const Op *load, Value *tile) {
    const Type *type = load->results[0]->type;
    int axis = (int)load->attr[ATTR_AXIS], in_sector = SECTOR_BYTES / access_bytes(load), shape[MAX_RANK];
    memcpy(shape, type->shape, sizeof shape);
    shape[axis] /= in_sector;
    BitMap firsts = {0};
    for (int bit = 0; bit < type_index_bits(type); bit++)
        if (!((uint32_t)(in_sector - 1) << type_axis_shift(type, axis) >> bit & 1))
            firsts.basis[firsts.bits++] = 1U << bit;
    return tile ? sample_tile(sampler, tile, type_tile(sampler->b.c, TY_I1, type->rank, shape), &firsts) : NULL;
}

static void prefetch(Ahead ahead, Op *load, bool masked) {
    Value *pointer = ahead_value(&ahead, load->operands[ACCESS_POINTER]);
    if (pointer == load->operands[ACCESS_POINTER])
        return;
    Sampler sampler = {.b = ahead.b};
    Builder *b = &sampler.b;
    Value *sectors = sector_firsts(&sampler, load, pointer);
    Value *live = sectors ? ir_stretch(b, ahead.exists, sectors->type) : NULL;
    if (live && masked) {
        Value *mask = sector_firsts(&sampler, load, ahead_value(&ahead, load->operands[ACCESS_MASK]));
        live = mask ? ir_binary(b, OP_AND, live, mask) : NULL;
    }
    if (!live)
        return;
    ir_create(b, OP_PREFETCH, 2, VALUES(sectors, live))->attr[ATTR_AXIS] = load->attr[ATTR_AXIS];
    compile_remark(b->c, load->loc, "load: prefetched into the L2 cache by an earlier %s",
                   ahead.later_program ? "program" : "trip");
}

static bool in_producer(const Compile *c, Op *op) {
    return flow_roles(c) && ir_ancestor_in(flow_roles(c)->regions[0], op);
}

static void consider(Compile *c, Op *load) {
    const Op *owner = load->parent->owner;
    Builder b = ir_before(c, load);
    if (owner == c->kernel) {
        if (load->attr[ATTR_VECTOR] * access_bytes(load) <= 4 && flow_contains(owner, OP_REDUCE))
            prefetch(ahead_by_programs(b, (int)(LEAD_BYTES / bytes_of(load))), load, true);
    } else if (in_producer(c, load) && flow_is_plain_loop(owner)) {
        /* A gathered tile's mask costs more than the few sectors that it saves. */
        prefetch(ahead_by_trips(b, owner, 1), load, false);
    }
}

/* Loads go out in program order, so one that gives addresses or masks would hold up those after it, and wait for those
 * before it. */
static void load_indices_first(Compile *c, Op *loop) {
    Region *body = loop->regions[0];
    LoopSlice indices = slice_new(c, loop), first = slice_new(c, loop);
    FOR_OPS (op, body)
        for (int i = 0; (op->code == OP_LOAD || op->code == OP_PREFETCH) && i <= ACCESS_MASK; i++)
            if (!slice_add(&indices, loop, op->operands[i], NULL, 0))
                return;
    FOR_OPS (op, body)
        if (op->code == OP_LOAD && indices.ops[op->id] && !slice_add(&first, loop, op->results[0], NULL, 0))
            return;
    slice_move_first(c, &first, loop);
}

void pass_prefetch(Compile *c) {
    OpList loads = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (feature_on(c, FEATURE_PREFETCH) && op->code == OP_LOAD && !op->attr[ATTR_VOLATILE] &&
            op->attr[ATTR_RUN] * access_bytes(op) >= SECTOR_BYTES && bytes_of(op) >= LEAST_BYTES &&
            bytes_of(op) <= MOST_BYTES)
            PUSH(&c->s, loads, op);
    int ops = c->op_count;
    for (int i = 0; i < loads.count; i++)
        consider(c, loads.at[i]);
    if (c->op_count == ops)
        return;
    pass_dce(c);
    ir_resolve(c);
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_FOR && in_producer(c, op) && flow_is_plain_loop(op))
            load_indices_first(c, op);
}
