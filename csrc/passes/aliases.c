#include "passes/aliases.h"

#include "passes/flow.h"
#include "passes/guards.h"

bool aliases_keep_order(const Op *x, const Op *y, const OpList *users) {
    return (op_is(x, WRITES) || op_is(y, WRITES)) &&
           type_elements(x->operands[ACCESS_POINTER]->type) == type_elements(y->operands[ACCESS_POINTER]->type) &&
           !flow_atomics_commute(x, y, users);
}

bool aliases_may_pass_all(Compile *c, Feature feature, const Op *access, const Roots *roots, const OpList *users,
                          const bool *in_order) {
    Roots others = 0;
    FOR_OPS_DEEP (op, c->kernel)
        if (op != access && op_is(op, ACCESS) && aliases_keep_order(op, access, users) &&
            !(in_order && in_order[op->id]))
            others |= roots[op->operands[ACCESS_POINTER]->id];
    return !others || guards_require_apart(c, feature, others, roots[access->operands[ACCESS_POINTER]->id]);
}
