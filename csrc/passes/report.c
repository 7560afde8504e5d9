/* Tells the user what the layouts cost: conversions, exchanges between warps, and vectors narrower than the addresses
 * allow. Needs layouts, and changes nothing. */
#include "passes/exchange.h"
#include "passes/passes.h"
#include "passes/realign.h"
#include "passes/scratch.h"

static const char *describe_move(Compile *c, const Layout *layout, const SharedTile *tile, const Type *type,
                                 bool store) {
    SharedMove move = plan_shared_move(c->target, layout, tile, layout_pair_bit(layout, type), store);
    return tp_format(&c->s, "%s of %d bytes %s", store ? "stores" : "loads", tile->size << move.bit_count,
                     move.conflicts > 1 ? tp_format(&c->s, "with %d-way bank conflicts", move.conflicts)
                                        : "without bank conflicts");
}

static void report_convert(Compile *c, const Op *op) {
    const Layout *from = op->operands[0]->layout, *to = op->results[0]->layout;
    const Type *type = op->results[0]->type;
    if (!from)
        return;
    const char *what = tp_format(&c->s, "convert: %lld elements of %s change layout", (long long)type_elements(type),
                                 scalar_name(type->scalar));
    if (convert_by_shuffles(c->target, type, from, to)) {
        compile_remark(c, op->loc, "%s inside each warp", what);
        return;
    }
    Staging staging = plan_staging(op, from, to);
    SharedTile tile = staging_tile(c->target, &staging, type, NULL);
    compile_remark(c, op->loc, "%s through %d bytes of shared memory: %s, %s", what, staging.bytes,
                   describe_move(c, &staging.from, &tile, type, true),
                   describe_move(c, &staging.to, &tile, type, false));
}

static void report_vector(Compile *c, const Op *op) {
    const Type *type = op->operands[ACCESS_VALUE]->type;
    int shift = type_axis_shift(type, (int)op->attr[ATTR_AXIS]), vector = 1;
    while (vector < op->attr[ATTR_VECTOR] && op->layout->register_mask >> shift & (uint32_t)vector)
        vector *= 2;
    if (access_is_realigned(op, op->layout))
        compile_remark(c, op->loc, "%s: realigned, 16 bytes at a time", op_table[op->code].name);
    else if (vector < op->attr[ATTR_VECTOR])
        compile_remark(c, op->loc, "%s: narrowed to %d bytes, as %s", op_table[op->code].name,
                       vector * scalar_bytes(type->scalar),
                       layout_registers(op->layout) == vector ? "the tile has no more for each thread"
                                                              : "that costs less than a change of layout");
}

void pass_report(Compile *c) {
    const Op *last = NULL; /* a sort is dozens of butterflies on one line */
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code == OP_CONVERT) {
            report_convert(c, op);
        } else if (op_is(op, ACCESS)) {
            if (op->layout)
                report_vector(c, op);
        } else if (scratch_bytes(c, op, true) && !(last && last->code == OP_BUTTERFLY && op->code == OP_BUTTERFLY)) {
            const Reduction *plan = op->code == OP_REDUCE ? plan_reduction(c, op) : NULL;
            compile_remark(
                c, op->loc, "%s: crosses warps, through shared memory%s", op_table[op->code].name,
                plan && plan->steps[plan->count - 1].kind == STEP_RETURN ? "; the warps share out the last steps" : "");
            last = op;
        }
    }
}
