/* Makes two consumer warpgroups take turns at starting a trip's products, so that one does arithmetic while the other
 * uses the tensor cores. Left alone they fall into step, as both wait for the same slots. A turn holds nothing that
 * waits for the other warpgroup, so this comes after the barriers pass. */
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/residency.h"
#include "passes/scratch.h"

static bool fits_in_turn(const Op *op) {
    return mma_is_async(op) || op->code == OP_RING_WAIT || op->code == OP_SHARED_SLOT ||
           (op_is(op, PURE) && !op->region_count && (op_is(op, ELEMENTWISE | VIEW) || !op->operand_count));
}

/* Warpgroups that meet in every trip cannot stay half a trip apart. */
static bool warps_meet(Compile *c, const Op *loop) {
    FOR_OPS_DEEP (op, loop)
        if (op->code == OP_BARRIER || scratch_bytes(c, op, true))
            return true;
    return false;
}

static void add_turn(Builder b, TurnStep step) {
    ir_create(&b, OP_TURN, 0, NULL)->attr[0] = step;
}

static bool take_turns(Compile *c, const Op *loop) {
    Op *first = loop->regions[0]->first;
    while (first && !mma_is_async(first))
        first = first->next;
    if (!first || !loop_has_arithmetic(loop) || warps_meet(c, loop))
        return false;
    Op *last = first;
    for (Op *op = first; fits_in_turn(op); op = op->next)
        last = mma_is_async(op) ? op : last;
    add_turn(ir_before(c, first), TURN_TAKE);
    add_turn(ir_after(c, last), TURN_PASS);
    compile_remark(c, first->loc, "dot: two warpgroups take turns");
    return true;
}

void pass_turns(Compile *c) {
    const Op *roles = flow_roles(c);
    if (!roles || c->options.num_warps != 8 || !feature_on(c, FEATURE_TURNS))
        return;
    bool any = false;
    FOR_OPS_DEEP (op, roles)
        if (op->code == OP_FOR && !flow_contains(op, OP_FOR))
            any |= take_turns(c, op);
    if (any)
        add_turn(ir_at_start(c, roles->regions[1]), TURN_OPEN);
}
