/* Lets a kernel be set up while the one before it in the stream ends: it is launched as a dependent, and waits for that
 * one before it does anything else. It gives no early signal to the next kernel, which may not be ours. */
#include "passes/passes.h"

void pass_dependent(Compile *c) {
    if (!feature_on(c, FEATURE_DEPENDENT) || !c->target->tensor_maps || c->options.cooperative ||
        c->options.dependent_launch)
        return;
    Builder b = ir_at_start(c, c->kernel->regions[0]);
    ir_create(&b, OP_SPECIAL, 0, NULL)->attr[0] = SPECIAL_GRID_WAIT;
    c->plan.dependent = true;
}
