/* Tests both bounds of an index with one comparison: `x >= 0 & x < n` is `x < max(n, 0)` without sign. The index
 * analyses read the two bounds more easily, so this comes after the passes that ask them, and before layouts. */
#include "passes/flow.h"
#include "passes/passes.h"

enum { MOST_DEPTH = 8 };

/* Whether the value is `x < y`, or with `negated`, `x >= y`. */
static bool compares(const Value *value, bool negated, Value **x, Value **y) {
    const Op *op = value_from(value, OP_CMP);
    if (!op || (op->attr[0] != (negated ? CMP_GE : CMP_LT) && op->attr[0] != (negated ? CMP_LE : CMP_GT)))
        return false;
    bool swapped = op->attr[0] == CMP_LE || op->attr[0] == CMP_GT;
    *x = ir_current(op->operands[swapped]);
    *y = ir_current(op->operands[!swapped]);
    return true;
}

static bool bounds_below(const Value *value, const Value *index) {
    Value *x, *y;
    return (compares(value, true, &x, &y) && x == index && ir_is_const(y, 0)) ||
           (compares(value, false, &x, &y) && y == index && ir_is_const(x, -1));
}

/* The conjunction without its part `index >= 0`; NULL if it has none. */
static Value *without_lower_bound(Builder *b, Value *mask, const Value *index, int depth) {
    if (bounds_below(mask, index))
        return ir_const(b, mask->type, 1);
    for (int side = 0; depth && value_from(mask, OP_AND) && side < 2; side++) {
        Value *rest = without_lower_bound(b, ir_current(mask->op->operands[side]), index, depth - 1);
        if (rest)
            return ir_binary(b, OP_AND, ir_current(mask->op->operands[!side]), rest);
    }
    return NULL;
}

static Value *merged(Builder *b, Value *upper, Value *others) {
    Value *index, *size;
    if (!compares(upper, false, &index, &size) || !value_from(size, OP_SPLAT))
        return NULL;
    Value *rest = without_lower_bound(b, others, index, MOST_DEPTH);
    return rest ? ir_binary(b, OP_AND, rest, ir_compare(b, CMP_ULT, index, ir_binary_const(b, OP_SMAX, size, 0)))
                : NULL;
}

/* `live & x < n`, without sign, is `x < where(live, n, 0)`. NULL unless `live` is a broadcast that outlasts the loop.
 */
static Value *absorbed(Builder *b, const Op *loop, Value *live, const Value *bound) {
    const Op *compare = value_from(bound, OP_CMP);
    if (!compare || compare->attr[0] != CMP_ULT || !value_from(compare->operands[1], OP_SPLAT) ||
        !value_from(live, OP_BROADCAST) || ir_defined_in(loop, live))
        return NULL;
    Value *thin = live->op->operands[0], *sizes = ir_stretch(b, compare->operands[1]->op->operands[0], thin->type);
    Value *limits = ir_select(b, thin, sizes, ir_const(b, sizes->type, 0));
    return ir_compare(b, CMP_ULT, compare->operands[0], ir_stretch(b, limits, live->type));
}

static void absorb_in(Compile *c, const Op *loop, Value *mask, int depth) {
    Op *op = value_from(mask, OP_AND);
    for (int side = 0; op && depth && side < 2 && !mask->replacement; side++) {
        Builder b = ir_before(c, op);
        Value *both = absorbed(&b, loop, op->operands[side], op->operands[!side]);
        if (both)
            ir_replace(mask, both);
        else
            absorb_in(c, loop, op->operands[side], depth - 1);
    }
}

/* A producer that loads single elements has too few predicate registers to hold a mask from trip to trip, and would
 * test it again for each. */
static void absorb_invariants(Compile *c) {
    const Op *roles = flow_roles(c);
    if (!roles)
        return;
    FOR_OPS_DEEP (op, roles)
        if (op->code == OP_LOAD && op->attr[ATTR_VECTOR] == 1 && !op->attr[ATTR_REALIGN] && flow_enclosing_loop(op) &&
            ir_ancestor_in(roles->regions[0], op))
            absorb_in(c, flow_enclosing_loop(op), op->operands[ACCESS_MASK], MOST_DEPTH);
}

void pass_bounds(Compile *c) {
    bool changed = false;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code != OP_AND || op->results[0]->type->scalar != TY_I1)
            continue;
        Builder b = ir_before(c, op);
        Value *x = ir_current(op->operands[0]), *y = ir_current(op->operands[1]), *both = merged(&b, y, x);
        both = both ? both : merged(&b, x, y);
        if (both)
            ir_replace(op->results[0], both);
        changed |= both != NULL;
    }
    if (changed) {
        ir_resolve(c);
        absorb_invariants(c);
        ir_resolve(c);
        pass_dce(c);
    }
}
