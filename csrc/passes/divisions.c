/* Counts the quotient and the remainder of a loop's index along with it, where the divisor is the same on every trip:
 * that is how a program flattens nested loops. The index analyses read a division more easily than a carried value, so
 * this comes after them. */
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

void pass_divisions(Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_FOR && ir_is_const(op->operands[FOR_START], 0) && ir_is_const(op->operands[FOR_STEP], 1) &&
            flow_is_plain_loop(op))
            count_divisions(c, op);
}
