/* Marks the patterns that a GPU does in fewer instructions than their ops suggest. Changes no value. Runs after cse, as
 * it compares operands by identity, and before layouts; what it leaves dead is for the next dce.
 * - A step of a sorting network becomes one butterfly that orders its pairs.
 * - The two halves of one 32-bit product share a multiplication.
 * - A select whose condition is the same for neighbours says so, and the condition is evaluated once for them.
 * - What is loaded to be scattered by atomics leaves the cache first, and so the table stays there. */
#include "ir/layout.h"
#include "passes/exchange.h"
#include "passes/facts.h"
#include "passes/passes.h"

enum { MAX_DEPTH = 8 };

/* Whether `value & mask` is non-zero exactly in the elements whose index has `bit`. */
static bool shows_index_bit(const Value *value, int64_t mask, uint32_t bit) {
    const Op *op = value->op;
    int64_t known = 0;
    if (!op || !bit)
        return false;
    if (op_is(op, VIEW)) {
        BitMap map = view_map(op);
        return shows_index_bit(op->operands[0], mask, bitmap_apply(&map, bit));
    }
    if (op->code == OP_CMP)
        return mask & 1 && op->attr[0] == CMP_NE && ir_is_const(op->operands[1], 0) &&
               shows_index_bit(op->operands[0], -1, bit);
    if (op->code == OP_AND)
        return ir_as_const(op->operands[1], &known) && shows_index_bit(op->operands[0], mask & known, bit);
    return op->code == OP_RANGE && !op->attr[0] && (mask & (type_elements(value->type) - 1)) == bit;
}

static bool same_operands(const Op *x, const Op *y) {
    return (x->operands[0] == y->operands[0] && x->operands[1] == y->operands[1]) ||
           (x->operands[0] == y->operands[1] && x->operands[1] == y->operands[0]);
}

static PairOrder order_of(const Op *later, const Op *earlier) {
    static const Opcode kept_by_later[] = {OP_SMAX, OP_SMIN, OP_UMAX, OP_UMIN};
    for (int i = 0; i < COUNT_OF(kept_by_later); i++)
        if (later->code == kept_by_later[i] && earlier->code == kept_by_later[i ^ 1] && same_operands(later, earlier))
            return (PairOrder)(PAIRS_RISING + i);
    return PAIRS_SWAPPED;
}

static bool order_pairs(Compile *c, Op *select) {
    const Op *later = select->operands[1]->op, *earlier = select->operands[2]->op;
    PairOrder order = later && earlier ? order_of(later, earlier) : PAIRS_SWAPPED;
    for (int side = 0; order && side < 2; side++) {
        const Op *swap = value_from(later->operands[side], OP_BUTTERFLY);
        if (!swap || swap->attr[BUTTERFLY_ORDER] || swap->operands[0] != later->operands[!side] ||
            !shows_index_bit(select->operands[0], 1, highest_bit(butterfly_flips(swap))))
            continue;
        Builder b = ir_before(c, select);
        Op *ordered = ir_create(&b, OP_BUTTERFLY, 1, swap->operands);
        memcpy(ordered->attr, swap->attr, sizeof swap->attr);
        ordered->attr[BUTTERFLY_ORDER] = order;
        ir_replace(select->results[0], ir_add_result(c, ordered, select->results[0]->type));
        return true;
    }
    return false;
}

static void share_product(const OpList *users, Op *high) {
    const OpList *siblings = &users[high->operands[0]->id];
    for (int i = 0; high->results[0]->type->scalar == TY_I32 && i < siblings->count; i++)
        if (siblings->at[i]->code == OP_MUL && same_operands(siblings->at[i], high))
            siblings->at[i]->attr[MUL_BOTH_HALVES] = high->attr[MUL_BOTH_HALVES] = 1;
}

static void share_condition(Compile *c, Facts *facts, Op *select) {
    Value *condition = select->operands[0];
    const Type *type = condition->type;
    if (!type->rank)
        return;
    int axis = type->rank - 1, run = facts_constancy(facts, condition, axis);
    if (run == 1 || run == type->shape[axis])
        return;
    Builder b = ir_before(c, select);
    select->operands[0] = ir_build(&b, OP_HINT, type, 1, &condition, ATTRS(HINT_CONSTANT, axis, run));
}

static bool comes_from_load(const Value *value, int depth) {
    const Op *op = value->op;
    for (int i = 0; op && depth && op_is(op, PURE) && i < op->operand_count; i++)
        if (comes_from_load(op->operands[i], depth - 1))
            return true;
    return value_from(value, OP_LOAD);
}

static void evict_sources_first(const Value *value, int depth) {
    Op *op = value->op;
    if (value_from(value, OP_LOAD) && !op->attr[ATTR_CACHE] && !op->attr[ATTR_EVICT] && !op->attr[ATTR_VOLATILE] &&
        !comes_from_load(op->operands[ACCESS_POINTER], MAX_DEPTH))
        op->attr[ATTR_EVICT] = EVICT_FIRST;
    for (int i = 0; op && depth && op_is(op, ELEMENTWISE) && i < op->operand_count; i++)
        evict_sources_first(op->operands[i], depth - 1);
}

void pass_idioms(Compile *c) {
    const OpList *users = NULL;
    Facts *facts = NULL;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code == OP_UMULHI)
            share_product(users = users ? users : ir_users(c), op);
        if (op->code == OP_ATOMIC && comes_from_load(op->operands[ACCESS_POINTER], MAX_DEPTH) &&
            op->results[0]->type->rank)
            evict_sources_first(op->operands[ACCESS_VALUE], MAX_DEPTH);
    }
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_SELECT && !order_pairs(c, op) && scalar_is_float(op->results[0]->type->scalar))
            share_condition(c, facts = facts ? facts : facts_find(c), op);
}
