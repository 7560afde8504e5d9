/* Makes sums relaxed where nobody can acquire what they would release. Atomics release by default, and the fence for
 * that waits for all of a thread's earlier stores. In a kernel that reads no atomic's result and neither waits nor
 * signals, only a kernel that runs beside it could tell. That would poll a flag, so the fence stays unless the atomic
 * adds floats, or is a tile of integers in a kernel that writes nothing else. See docs/numerics.md. */
#include "passes/flow.h"
#include "passes/passes.h"

static bool may_communicate(const Op *op, const OpList *users) {
    if (op->code == OP_ATOMIC)
        return users[op->results[0]->id].count;
    if (op->code == OP_LOAD)
        return op->attr[ATTR_VOLATILE] || op->attr[ATTR_CACHE] == CACHE_CV;
    return op->code == OP_CAS || flow_is_special(op, SPECIAL_GRID_RELEASE) ||
           (op->code == OP_ASM && ir_effects(op) & EFFECT);
}

void pass_fences(Compile *c) {
    if (!feature_on(c, FEATURE_FENCES) || !flow_contains(c->kernel, OP_ATOMIC))
        return;
    const OpList *users = ir_users(c);
    const Roots *roots = roots_find(c);
    Roots written = 0;
    bool publishes = false;
    FOR_OPS_DEEP (op, c->kernel) {
        if (may_communicate(op, users))
            return;
        written |= op->code == OP_ATOMIC ? roots[op->operands[ACCESS_POINTER]->id] : 0;
        publishes |= op->code == OP_STORE || op->code == OP_BARRIER;
    }
    publishes |= !is_pow2(written);
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code != OP_ATOMIC || op->attr[ATTR_ORDER] != ORDER_ACQ_REL || op->attr[ATTR_SCOPE] == SCOPE_SYS)
            continue;
        int64_t kind = op->attr[ATTR_ATOMIC_KIND];
        if (kind == ATOMIC_FADD || (kind != ATOMIC_XCHG && !publishes && type_elements(op->results[0]->type) > 1)) {
            op->attr[ATTR_ORDER] = ORDER_RELAXED;
            compile_remark(c, op->loc, "atomic: no fence, as nothing in the kernel acquires");
        }
    }
}
