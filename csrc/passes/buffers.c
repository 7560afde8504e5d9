/* Marks the loads and stores that can be AMD's buffer instructions: a base that all threads share, and an offset of 31
 * bits. Those take no branch for a mask and no 64-bit arithmetic. The base is the sum of the pointer's scalar parts,
 * and a guard bounds the sum of the others. Needs layouts; no later pass may regroup the parts.
 *
 * The mark, ATTR_BUFFER, has every bit set but the index bits on which the mask does not depend. */
#include "passes/fact.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"

enum { MOST_OFFSET = INT32_MAX - 32 };

/* The bytes between the base and the pointer, or NO_NODE. */
static int offset_node(Guards *g, Value *pointer) {
    const Op *op = pointer->op;
    if (!pointer->type->rank)
        return guards_const(g, 0);
    if (!op || (!op_is(op, VIEW) && op->code != OP_HINT && op->code != OP_ADDPTR))
        return NO_NODE;
    int inner = offset_node(g, op->operands[0]);
    if (inner == NO_NODE || op->code != OP_ADDPTR || value_from(op->operands[1], OP_SPLAT))
        return inner;
    return guards_node(g, PLAN_ADD, inner,
                       guards_node(g, PLAN_MUL, guards_value(g, op->operands[1]), guards_const(g, op->attr[0])));
}

static bool gains(const Op *op) {
    if ((op->code != OP_LOAD && op->code != OP_STORE) || !op->layout || op->attr[ATTR_VOLATILE] ||
        op->attr[ATTR_CACHE] == CACHE_CS || op->attr[ATTR_CACHE] == CACHE_CV || op->attr[ATTR_CACHE] == CACHE_WT)
        return false;
    return !ir_is_const(op->operands[ACCESS_MASK], 1) || flow_enclosing_loop(op);
}

void pass_buffers(Compile *c) {
    if (!target_is_amd(c->target) || !feature_on(c, FEATURE_BUFFERS))
        return;
    Facts *facts = facts_find(c);
    FOR_OPS_DEEP (op, c->kernel) {
        if (!gains(op))
            continue;
        Guards g = guards_begin(facts);
        if (guards_require(&g, FEATURE_BUFFERS, offset_node(&g, op->operands[ACCESS_POINTER]), 0, MOST_OFFSET)) {
            op->attr[ATTR_BUFFER] = ~(int64_t)fact_same(fact_of(facts, op->operands[ACCESS_MASK]));
        } else {
            guards_undo(&g);
            compile_remark(c, op->loc, "%s: no buffer instructions, as the host cannot bound its offsets",
                           op_table[op->code].name);
        }
    }
}
