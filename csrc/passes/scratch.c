/* How much scratch the plans of exchange.h need. */
#include "passes/scratch.h"

#include "passes/exchange.h"
#include "passes/realign.h"

enum { LEAST_SCRATCH = 16 };

static int whole_tile(const Type *type) {
    return MAX(scalar_bytes(type->scalar) << type_index_bits(type), LEAST_SCRATCH);
}

static uint32_t warp_bits(const Compile *c, const Layout *layout) {
    return layout_selected(layout, c->target->lane_bits, MAX_THREAD_BITS);
}

static int convert_bytes(const Compile *c, const Op *op) {
    const Layout *from = op->operands[0]->layout, *to = op->results[0]->layout;
    if (!from || !to || convert_by_shuffles(c->target, op->results[0]->type, from, to))
        return 0;
    return plan_staging(op, from, to).bytes;
}

static int scan_bytes(const Compile *c, const Op *op) {
    uint32_t axis = type_axis_mask(op->results[0]->type, (int)op->attr[ATTR_AXIS]);
    uint32_t first = lowest_bit(axis & warp_bits(c, op->layout));
    if (!first)
        return 0;
    Layout totals = layout_without(op->layout, axis & (first - 1));
    Layout staged = scan_staged_layout(c->target, &totals, axis & ~(first - 1));
    return plan_staging(op, &totals, &staged).bytes;
}

int scratch_bytes(Compile *c, const Op *op, bool result_used) {
    switch (op->code) {
    case OP_CONVERT: return convert_bytes(c, op);
    case OP_REDUCE: return plan_reduction(c, op)->scratch_bytes;
    case OP_SCAN: return scan_bytes(c, op);
    case OP_BUTTERFLY:
        return butterfly_flips(op) & warp_bits(c, op->layout) ? plan_staging(op, op->layout, op->layout).bytes : 0;
    case OP_GATHER: return gather_by_shuffles(c->target, op) ? 0 : whole_tile(op->operands[0]->type);
    case OP_HISTOGRAM: return whole_tile(op->results[0]->type) + LEAST_SCRATCH; /* one more bin for what is dropped */
    case OP_ATOMIC:
    case OP_CAS:
        return result_used && (!op->layout || layout_copy_bits(op->layout)) ? whole_tile(op->results[0]->type) : 0;
    case OP_STORE:
        return access_is_realigned(op, op->layout) ? whole_tile(op->operands[ACCESS_VALUE]->type) / 16 * 17 + 32 : 0;
    case OP_LOAD: return op->attr[ATTR_VOLATILE] && !op->results[0]->type->rank ? LEAST_SCRATCH : 0;
    case OP_ASSERT: /* see backend_amd/debug.c */
        return target_is_amd(c->target) && op->layout && c->options.num_warps > 1
                   ? MAX(c->options.num_warps, LEAST_SCRATCH)
                   : 0;
    default: return 0;
    }
}
