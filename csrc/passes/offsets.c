#include "passes/offsets.h"

/* What an integer is made of: a value of that width that may be large. */
enum { NARROW = 1, WIDE = 2 };

static int width_of(const Value *value) {
    return value->type->scalar == TY_I64 ? WIDE : value->type->scalar == TY_I32 ? NARROW : 0;
}

static int makeup_of(const uint8_t *makeups, const Op *op, const Value *result) {
    if (op->code == OP_CONST || op->code == OP_RANGE)
        return 0;
    int makeup = 0;
    for (int i = 0; i < op->operand_count; i++)
        makeup |= makeups[op->operands[i]->id];
    bool grows = makeup && (op->code == OP_MUL || op->code == OP_SHL || op->code == OP_TRUNC);
    return grows || !op->operand_count || op->region_count || !op_is(op, PURE) ? width_of(result) : makeup;
}

void offsets_find_narrow(Compile *c, NarrowOffsets *found) {
    ir_resolve(c);
    const Roots *roots = roots_find(c);
    uint8_t *makeups = NEW_ARRAY(&c->s, uint8_t, c->value_count);
    Roots wide = 0;
    for (Op *op = c->kernel; op; op = ir_following(op, c->kernel)) {
        for (int r = 0; r < op->region_count; r++)
            for (int i = 0; i < op->regions[r]->arg_count; i++)
                makeups[op->regions[r]->args[i]->id] = (uint8_t)width_of(op->regions[r]->args[i]);
        for (int i = 0; i < op->result_count; i++)
            makeups[op->results[i]->id] = (uint8_t)makeup_of(makeups, op, op->results[i]);
        Roots moved = op->code == OP_ADDPTR ? roots[op->operands[0]->id] : 0;
        if (!moved || moved == UINT64_MAX)
            continue;
        int makeup = makeups[op->operands[1]->id];
        wide |= makeup & WIDE ? moved : 0;
        for (Roots fresh = makeup & NARROW ? moved & ~found->roots : 0; fresh; fresh &= fresh - 1)
            found->first[__builtin_ctzll(fresh)] = op->loc;
        found->roots |= makeup & NARROW ? moved : 0;
    }
    found->roots &= ~wide;
}
