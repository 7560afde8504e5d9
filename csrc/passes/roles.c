/* Warp specialisation. The kernel is copied: one copy keeps only what fills the rings and runs on extra warps, the
 * other keeps all the rest. Both follow the same control flow, so they meet each ring's slots in the same order. Needs
 * the rings pass; retreats if the producer would need more than addresses. */
#include "ir/layout.h"
#include "passes/aliases.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"

enum { ONE_WARP_BYTES = 1024 };           /* a tile that one warp copies about as fast as four */
enum { MOST_NARROW_ROW_BYTES = 192 * 4 }; /* of a sum: 96 registers for each thread */

/* The load in this loop that is an operand of the product as it is, or NULL. */
static const Op *feeding_load(const Op *op, int side, const Op *loop) {
    Value *source = dot_source(op->operands[side]);
    if (source->type->shared)
        source = source->op->next->operands[1]; /* a buffer's store follows it */
    return value_from(source, OP_LOAD) && flow_enclosing_loop(source->op) == loop ? source->op : NULL;
}

/* A producer runs ahead through the whole kernel, so it cannot load what is written anywhere, as all that comes from a
 * table of pointers may be. Lookahead can, unless the loop itself writes it. */
static bool suits_producer(Compile *c) {
    const Roots *roots = roots_find(c);
    const OpList *users = ir_users(c);
    Roots written = flow_written(c->kernel, roots, users);
    FOR_OPS_DEEP (op, c->kernel) {
        const Op *loop = op->code == OP_DOT || op->code == OP_MMA ? flow_enclosing_loop(op) : NULL;
        for (int side = 0; loop && side < 2; side++) {
            const Op *load = feeding_load(op, side, loop);
            Roots read = load ? roots[load->operands[ACCESS_POINTER]->id] : 0;
            if (read & written && !(read & flow_written(loop, roots, users)))
                return false;
        }
    }
    return written != ~(Roots)0;
}

bool roles_wanted(Compile *c) {
    int warps = c->options.num_warps;
    if (!feature_on(c, FEATURE_ROLES) || !feature_on(c, FEATURE_PIPELINE) || (warps != 4 && warps != 8) ||
        c->options.max_registers || c->options.cooperative || c->plan.spread > 1)
        return false;
    bool wanted = false;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code == OP_PRINT || op->code == OP_ASSERT || flow_reads_block_place(op))
            return false;
        const Op *loop = op->code == OP_DOT || op->code == OP_MMA ? flow_enclosing_loop(op) : NULL;
        wanted |= loop && (op->code == OP_DOT ? dot_unit(c, op) : op->attr[MMA_UNIT]) == UNIT_WARPGROUP &&
                  loop_stages(c, loop) > 1 && (feeding_load(op, 0, loop) || feeding_load(op, 1, loop));
    }
    return wanted && suits_producer(c);
}

static bool produces(const Op *op) {
    return op->code == OP_RING_ACQUIRE || op->code == OP_RING_PUBLISH || op->code == OP_COPY_ASYNC ||
           op->code == OP_BOX_LOAD || (op->code == OP_SHARED_STORE && value_from(op->operands[0], OP_SHARED_SLOT));
}

/* Removes one side's effects; both wait for the previous kernel. A result of such an op becomes `absent`, and the check
 * below looks for any that is used. */
static void keep_side(Compile *c, Region *region, bool producer) {
    FOR_OPS (op, region) {
        for (int i = 0; i < op->region_count; i++)
            keep_side(c, op->regions[i], producer);
        if (!op_is(op, WRITES | EFFECT) || produces(op) == producer || flow_is_special(op, SPECIAL_GRID_WAIT))
            continue;
        Builder b = ir_before(c, op);
        for (int i = 0; i < op->result_count; i++)
            ir_replace(op->results[i], ir_add_result(c, ir_create(&b, OP_ABSENT, 0, NULL), op->results[i]->type));
        ir_remove(op);
    }
}

/* The two sides load a length or an index at different times, so no store may reach it through a second view. */
static bool require_no_views(Compile *c, const Op *load, const Roots *roots, const OpList *users) {
    const Op *loop = flow_enclosing_loop(load);
    return (load->results[0]->type->rank && loop && flow_contains(loop, OP_RING_ACQUIRE)) ||
           aliases_may_pass_all(c, FEATURE_ROLES, load, roots, users, NULL);
}

static void check_producer(Compile *c, const Op *roles) {
    const Roots *roots = roots_find(c);
    const OpList *users = ir_users(c);
    Roots written = flow_written(c->kernel, roots, users);
    FOR_OPS_DEEP (op, roles) {
        if (op == roles->regions[1]->first)
            break;
        if (op->code == OP_ABSENT || op->code == OP_MMA || op->code == OP_SHARED_LOAD || op->code == OP_SHARED_ALLOC ||
            (op->code == OP_LOAD &&
             (roots[op->operands[ACCESS_POINTER]->id] & written || !require_no_views(c, op, roots, users))))
            compile_retreat(c, FEATURE_ROLES, op->loc, "addresses or control flow depend on the kernel's own results");
    }
}

bool has_wide_mma(const Op *root) {
    FOR_OPS_DEEP (op, root) {
        const Type *sum = op->code == OP_MMA ? op->results[0]->type : NULL;
        if (sum && sum->shape[sum->rank - 1] * scalar_bytes(sum->scalar) > MOST_NARROW_ROW_BYTES)
            return true;
    }
    return false;
}

/* One warp on each scheduler is too slow at making operands, so two do it if the consumers can spare the registers. A
 * small product gets its second from a second resident block, which also covers the start and end of each program. */
static int producer_warps(const Compile *c) {
    bool copies = false, stores = false;
    int64_t sums = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        stores |= op->code == OP_RING_ALLOC && op->attr[RING_COPIES] & COPIES_STORED;
        copies |= op->code == OP_COPY_ASYNC && shared_slot_bytes(shared_allocation(op->operands[2])) > ONE_WARP_BYTES;
        sums += op->code == OP_MMA ? layout_registers(op->layout) : 0;
    }
    bool is_small = c->options.num_warps == 4 && sums <= 64;
    if (stores && !is_small && sums <= 128 && !has_wide_mma(c->kernel))
        return 8;
    return copies || stores ? 4 : 1;
}

void pass_roles(Compile *c) {
    Region *body = c->kernel->regions[0];
    bool wanted = false;
    FOR_OPS (op, body)
        wanted |= op->code == OP_RING_ALLOC && op->attr[RING_OWN_WARPS];
    if (!wanted)
        return;
    int warps = producer_warps(c);
    OpList work = {0};
    FOR_OPS (op, body)
        if (op->code != OP_RING_ALLOC && !(op->code == OP_SHARED_ALLOC && op->attr[ALLOC_RING]))
            PUSH(&c->s, work, op);
    Builder b = ir_at_end(c, body);
    Op *roles = ir_create(&b, OP_ROLES, 0, NULL);
    roles->attr[0] = warps;
    ir_exit(&b, OP_EXIT, c->kernel, 0, NULL);
    for (int side = 0; side < 2; side++) {
        Cloner cloner = {0};
        clone_bind(c, &cloner, c->kernel, roles);
        Builder inside = ir_at_end(c, roles->regions[side]);
        for (int i = 0; i < work.count; i++)
            ir_clone(&inside, &cloner, work.at[i]);
        keep_side(c, roles->regions[side], !side);
    }
    for (int i = 0; i < work.count; i++)
        ir_remove(work.at[i]);
    ir_resolve(c);
    pass_dce(c);
    ir_resolve(c);
    check_producer(c, roles);
    c->plan.threads = (c->options.num_warps + MAX(warps, 4)) << c->target->lane_bits;
    compile_remark(c, c->kernel->loc, "kernel: %s for %d consumer warps",
                   warps == 1   ? "a producer warp loads"
                   : warps == 4 ? "a producer warpgroup loads"
                                : "two producer warpgroups load",
                   c->options.num_warps);
}
