/* Merges an addition into the accumulator of a dot, and a select into a masked load. These rules count users and
 * compare masks by identity, so cse and dce run first; what they leave dead is for the next dce. */
#include "passes/passes.h"

typedef struct Combiner {
    Compile *c;
    int *uses; /* by value id, of the values that existed at the start */
    int value_count;
} Combiner;

static Value *input(const Op *op, int index) {
    return ir_current(op->operands[index]);
}

static bool has_one_use(const Combiner *k, const Value *value) {
    return value->id < k->value_count && k->uses[value->id] == 1;
}

static void replace_op(Combiner *k, Op *op, Value *with) {
    k->uses[with->id] += k->uses[op->results[0]->id] - 1;
    ir_replace(op->results[0], with);
    ir_remove(op);
}

/* Tensor cores keep fewer digits than an addition does if the accumulator is f16 or the factors are fp8. */
static bool may_accumulate(const Combiner *k, const Op *add, const Value *value) {
    const Op *dot = value_from(value, OP_DOT);
    if (!dot || dot->parent != add->parent || !has_one_use(k, value) || !ir_is_const(input(dot, 2), 0))
        return false;
    Scalar factor = input(dot, 0)->type->scalar;
    return scalar_bits(value->type->scalar) >= 32 && !(scalar_is_float(factor) && scalar_bits(factor) == 8);
}

static void combine_add(Combiner *k, Op *add) {
    int side = may_accumulate(k, add, input(add, 1));
    if (!side && !may_accumulate(k, add, input(add, 0)))
        return;
    Op *dot = input(add, side)->op;
    Builder b = ir_before(k->c, add);
    ir_move(&b, dot);
    dot->operands[2] = input(add, !side);
    replace_op(k, add, dot->results[0]);
}

static bool implies(const Value *mask, const Value *condition, int depth) {
    const Op *both = value_from(mask, OP_AND);
    return mask == condition ||
           (both && depth &&
            (implies(input(both, 0), condition, depth - 1) || implies(input(both, 1), condition, depth - 1)));
}

/* Whether the load's masked elements, after `cast` if there is one, equal `wanted`. */
static bool reads_already(Builder *b, const Op *load, const Op *cast, const Value *wanted) {
    Value *other = input(load, ACCESS_VALUE);
    int64_t bits;
    if (cast && ir_as_const(other, &bits))
        other = ir_build(b, cast->code, wanted->type, 1, &other, cast->attr);
    else if (cast)
        return false;
    return other == wanted || (ir_as_const(other, &bits) && ir_is_const(wanted, bits));
}

static void combine_select(Combiner *k, Op *select) {
    Value *condition = input(select, 0), *kept = input(select, 1), *wanted = input(select, 2);
    const Op *cast = kept->op && kept->op->code >= OP_TRUNC && kept->op->code <= OP_BITCAST ? kept->op : NULL;
    Op *load = value_from(cast ? input(cast, 0) : kept, OP_LOAD);
    if (!load || !implies(input(load, ACCESS_MASK), condition, 4))
        return;
    Builder b = ir_before(k->c, load);
    int64_t bits;
    if (!reads_already(&b, load, cast, wanted)) {
        if (cast || input(load, ACCESS_MASK) != condition || !has_one_use(k, kept) || !ir_as_const(wanted, &bits))
            return;
        load->operands[ACCESS_VALUE] = ir_const(&b, wanted->type, bits);
    }
    replace_op(k, select, kept);
}

static void visit(Combiner *k, Region *region) {
    FOR_OPS (op, region) {
        for (int r = 0; r < op->region_count; r++)
            visit(k, op->regions[r]);
        if (op->code == OP_ADD || op->code == OP_FADD)
            combine_add(k, op);
        else if (op->code == OP_SELECT)
            combine_select(k, op);
    }
}

void pass_combine(Compile *c) {
    if (c->stage != STAGE_TILES)
        return;
    Combiner combiner = {c, NEW_ARRAY(&c->s, int, c->value_count), c->value_count};
    FOR_OPS_DEEP (op, c->kernel)
        for (int i = 0; i < op->operand_count; i++)
            combiner.uses[input(op, i)->id]++;
    visit(&combiner, c->kernel->regions[0]);
}
