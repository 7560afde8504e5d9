/* Drops the assertions that the facts prove. One that stays is a call, for which ptxas runs all of a kernel's wgmmas
 * one by one, and the kernel gets no producer. */
#include "passes/fact.h"
#include "passes/flow.h"
#include "passes/passes.h"

static bool always_holds(Facts *facts, Value *condition) {
    const Fact *fact = fact_of(facts, condition);
    return !fact->hopes && (fact->range.least > 0 || fact->range.most < 0);
}

/* An assertion may be there to check a promise, so none counts as proof. */
static bool rests_on_hint(Compile *c, const ValueList *incoming, Value *condition) {
    bool *sources = NEW_ARRAY(&c->s, bool, c->value_count);
    flow_mark_sources(incoming, condition, sources);
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_HINT && sources[op->results[0]->id])
            return true;
    return false;
}

void pass_asserts(Compile *c) {
    if (!flow_contains(c->kernel, OP_ASSERT) || flow_contains(c->kernel, OP_ASSUME))
        return;
    Facts *facts = facts_find(c);
    const ValueList *incoming = flow_incoming(c);
    OpList proved = {0};
    bool has_hints = flow_contains(c->kernel, OP_HINT);
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_ASSERT && always_holds(facts, op->operands[0]) &&
            !(has_hints && rests_on_hint(c, incoming, op->operands[0])))
            PUSH(&c->s, proved, op);
    for (int i = 0; i < proved.count; i++)
        ir_remove(proved.at[i]);
    if (proved.count)
        pass_dce(c);
}
