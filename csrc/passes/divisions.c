/* Makes integer divisions cheaper. The index analyses read them more easily as they were written, so this comes after.
 * - The quotient and the remainder of a loop's index are counted along with it, where the divisor is the same on every
 *   trip: that is how a program flattens nested loops.
 * - A division of 64 bits, which a GPU calls a routine for, is done in 32 where its operands are known to fit. */
#include "passes/facts.h"
#include "passes/flow.h"
#include "passes/passes.h"

static bool divides_index(const Op *op, const Op *loop) {
    int64_t known;
    return (op->code == OP_SDIV || op->code == OP_SREM) && op->operands[0] == loop->regions[0]->args[0] &&
           !ir_defined_in(loop, op->operands[1]) && !ir_as_const(op->operands[1], &known);
}

typedef struct Counters {
    Value *divisor, *quotient, *remainder;
} Counters;

static Counters carry_counters(Compile *c, Op *loop, Value *divisor) {
    const Type *type = divisor->type;
    Op *next = loop->regions[0]->last;
    Builder before = ir_before(c, loop), b = ir_at_start(c, loop->regions[0]);
    Value *zero = ir_const(&before, type, 0), *period = ir_unary(&before, OP_ABS, divisor);
    Value *sign =
        ir_binary_const(&before, OP_OR, ir_binary_const(&before, OP_ASHR, divisor, scalar_bits(type->scalar) - 1), 1);
    Value *quotient = ir_carry(c, loop, zero), *remainder = ir_carry(c, loop, zero);
    Value *following = ir_binary_const(&b, OP_ADD, remainder, 1), *wraps = ir_compare(&b, CMP_EQ, following, period);
    ir_add_operand(c, next, ir_binary(&b, OP_ADD, quotient, ir_select(&b, wraps, sign, zero)));
    ir_add_operand(c, next, ir_select(&b, wraps, zero, following));
    return (Counters){divisor, quotient, remainder};
}

static void count_divisions(Compile *c, Op *loop) {
    VEC(Counters) counters = {0};
    FOR_OPS_DEEP (op, loop) {
        if (!divides_index(op, loop))
            continue;
        int i = 0;
        while (i < counters.count && counters.at[i].divisor != op->operands[1])
            i++;
        if (i == counters.count)
            PUSH(&c->s, counters, carry_counters(c, loop, op->operands[1]));
        ir_replace(op->results[0], op->code == OP_SDIV ? counters.at[i].quotient : counters.at[i].remainder);
    }
}

/* Without the least i32, no quotient overflows. */
static bool fits_32_bits(Facts *facts, Value *value, int64_t least) {
    Interval range = facts_range(facts, value);
    return !value->layout && range.least >= least && range.most <= INT32_MAX;
}

static void narrow_divisions(Compile *c) {
    Facts *facts = NULL;
    FOR_OPS_DEEP (op, c->kernel) {
        bool is_signed = op->code == OP_SDIV || op->code == OP_SREM;
        int64_t known;
        if ((!is_signed && op->code != OP_UDIV && op->code != OP_UREM) || op->results[0]->type->scalar != TY_I64 ||
            op->results[0]->layout || op->results[0]->replacement || ir_as_const(op->operands[1], &known))
            continue;
        facts = facts ? facts : facts_find(c);
        Value *x = op->operands[0], *y = op->operands[1];
        if (!fits_32_bits(facts, x, is_signed ? -INT32_MAX : 0) || !fits_32_bits(facts, y, is_signed ? INT32_MIN : 0))
            continue;
        Builder b = ir_before(c, op);
        Value *narrow = ir_binary(&b, op->code, ir_resize(&b, x, TY_I32), ir_resize(&b, y, TY_I32));
        ir_replace(op->results[0], ir_resize(&b, narrow, TY_I64));
    }
}

void pass_divisions(Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_FOR && ir_is_const(op->operands[FOR_START], 0) && ir_is_const(op->operands[FOR_STEP], 1) &&
            flow_is_plain_loop(op))
            count_divisions(c, op);
    ir_resolve(c);
    narrow_divisions(c);
}
