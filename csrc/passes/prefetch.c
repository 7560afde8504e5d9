/* A producer that loads into registers waits for each trip's data before it asks for the next. So it has the data of a
 * later trip fetched into the L2 cache, where the wait is a third as long. Needs the roles pass; precedes layouts. */
#include "passes/coalesce.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/sample.h"

enum { SECTOR_BYTES = 32, LEAST_BYTES = 1024 };

/* The loop's index some trips on, or as it is near the end; so whatever it leads to is loaded on some trip. */
static Value *index_ahead(Builder *b, const Op *loop, int trips) {
    int64_t step;
    Value *index = loop->regions[0]->args[0], *stop = loop->operands[FOR_STOP];
    if (!ir_as_const(loop->operands[FOR_STEP], &step) || scalar_bits(index->type->scalar) < 32 || step < -INT16_MAX ||
        step > INT16_MAX)
        return NULL;
    Value *left = step < 0 ? ir_binary(b, OP_SUB, index, stop) : ir_binary(b, OP_SUB, stop, index);
    Value *exists = ir_compare(b, CMP_UGT, left, ir_const(b, index->type, trips * (step < 0 ? -step : step)));
    return ir_select(b, exists, ir_binary_const(b, OP_ADD, index, trips * step), index);
}

static Value *pointer_ahead(Builder *b, const Op *load) {
    const Op *loop = load->parent->owner;
    Value *pointer = load->operands[ACCESS_POINTER];
    LoopSlice slice = slice_new(b->c, loop);
    if (!slice_add(&slice, loop, pointer, NULL, 0) || !ir_defined_in(loop, pointer))
        return NULL;
    for (int i = 1; i < load->parent->arg_count; i++)
        if (slice.args[i])
            return NULL;
    OpList needed = {0};
    FOR_OPS (op, load->parent)
        if (slice.ops[op->id])
            PUSH(&b->c->s, needed, op);
    Value *index = index_ahead(b, loop, TUNE("AHEAD", 2));
    if (!index)
        return NULL;
    Cloner cloner = {0};
    clone_bind(b->c, &cloner, load->parent->args[0], index);
    for (int i = 0; i < needed.count; i++)
        ir_clone(b, &cloner, needed.at[i]);
    return clone_lookup(&cloner, pointer);
}

static void prefetch(Compile *c, Op *load) {
    const Type *type = load->results[0]->type;
    int axis = (int)load->attr[ATTR_AXIS], shape[MAX_RANK];
    int in_sector = (int)MIN(TUNE("SECTOR", SECTOR_BYTES) / access_bytes(load), load->attr[ATTR_RUN]);
    if (in_sector * access_bytes(load) < SECTOR_BYTES / 2)
        return;
    memcpy(shape, type->shape, sizeof shape);
    shape[axis] /= in_sector;
    BitMap firsts = {0};
    for (int bit = 0; bit < type_index_bits(type); bit++)
        if (!((uint32_t)(in_sector - 1) << type_axis_shift(type, axis) >> bit & 1))
            firsts.basis[firsts.bits++] = 1U << bit;
    Sampler sampler = {.b = ir_after(c, load)};
    Value *ahead = pointer_ahead(&sampler.b, load);
    Value *sectors = ahead ? sample_tile(&sampler, ahead, type_tile(c, TY_PTR, type->rank, shape), &firsts) : NULL;
    if (!sectors)
        return;
    ir_create(&sampler.b, OP_PREFETCH, 1, &sectors)->attr[ATTR_AXIS] = axis;
    compile_remark(c, load->loc, "load: prefetched into the L2 cache");
}

void pass_prefetch(Compile *c) {
    const Op *roles = flow_roles(c);
    if (!roles || !feature_on(c, FEATURE_PREFETCH))
        return;
    OpList loads = {0};
    FOR_OPS_DEEP (op, roles) {
        if (op == roles->regions[1]->first)
            break;
        if (op->code == OP_LOAD && flow_is_plain_loop(op->parent->owner) &&
            type_elements(op->results[0]->type) * access_bytes(op) >= LEAST_BYTES)
            PUSH(&c->s, loads, op);
    }
    for (int i = 0; i < loads.count; i++)
        prefetch(c, loads.at[i]);
    if (loads.count)
        pass_dce(c);
}
