/* Keeps the source's waits for the previous kernel (`gdc_wait`) out of the way of loads. Waiting sooner is always safe,
 * and one wait serves for all later ones. Afterwards no loop with a dot holds a wait; and without `launch_pdl` there is
 * none at all, as the kernel then runs nothing before the previous one has ended. */
#include "passes/flow.h"
#include "passes/passes.h"

static bool holds_wait(const Op *root) {
    FOR_OPS_DEEP (op, root)
        if (flow_is_special(op, SPECIAL_GRID_WAIT))
            return true;
    return false;
}

static void visit(Compile *c, Region *region, bool waited) {
    FOR_OPS (op, region) {
        if (flow_is_special(op, SPECIAL_GRID_WAIT)) {
            if (waited)
                ir_remove(op);
            waited = true;
            continue;
        }
        if (!waited && (op->code == OP_FOR || op->code == OP_LOOP) && flow_contains(op, OP_DOT) && holds_wait(op)) {
            Builder b = ir_before(c, op);
            ir_create(&b, OP_SPECIAL, 0, NULL)->attr[0] = SPECIAL_GRID_WAIT;
            compile_remark(c, op->loc, "loop: its gdc_wait comes before it, so that its loads can run ahead");
            waited = true;
        }
        for (int r = 0; r < op->region_count; r++)
            visit(c, op->regions[r], waited);
    }
}

void pass_signals(Compile *c) {
    visit(c, c->kernel->regions[0], !c->options.dependent_launch);
}
