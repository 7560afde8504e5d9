/* Divides tiles of indices without sign, and in 32 bits where they fit. An index such as `program_id * BLOCK + arange`
 * is negative only if it wraps, which a guard excludes. The sign costs each element two or three instructions, keeps
 * neighbours from sharing a quotient, and 64 bits cost a call. Runs after the index analyses and before layouts. */
#include "passes/fact.h"
#include "passes/guards.h"
#include "passes/passes.h"

enum { MOST_DEPTH = 10 };

/* What is known, given the guards. */
typedef enum Size { MAY_BE_NEGATIVE, NATURAL, SMALL /* natural, and fits an i32 */ } Size;

typedef struct Signs {
    Facts *facts;
    Size *sizes; /* by Value.id */
} Signs;

static Value *source_of(Value *value) {
    while (value->op && (op_is(value->op, VIEW) || value->op->code == OP_SEXT || value->op->code == OP_HINT) &&
           value->op->operands[0]->type->scalar != TY_I1)
        value = value->op->operands[0];
    return value;
}

/* A guard that fails costs the kernel all its guards of signs, so nothing is asked of a difference. */
static bool only_grows(const Signs *s, Value *value, int depth) {
    value = source_of(value);
    const Op *op = value->op;
    if (s->sizes[value->id] || facts_range(s->facts, value).least >= 0)
        return true;
    if (!op) {
        const Op *owner = value->region->owner;
        return owner->code == OP_KERNEL || (owner->code == OP_FOR && !value->index && depth &&
                                            only_grows(s, owner->operands[FOR_START], depth - 1));
    }
    bool keeps_sign = op->code == OP_ADD || op->code == OP_MUL || op->code == OP_SHL || op->code == OP_SDIV ||
                      op->code == OP_SREM || op->code == OP_SMIN || op->code == OP_SMAX;
    return keeps_sign && depth && only_grows(s, op->operands[0], depth - 1) &&
           only_grows(s, op->operands[1], depth - 1);
}

static Size require_natural(const Signs *s, Guards *g, Value *value) {
    value = source_of(value);
    if (s->sizes[value->id])
        return s->sizes[value->id];
    if (!only_grows(s, value, MOST_DEPTH) || !guards_require_natural(g, FEATURE_SIGNS, value))
        return MAY_BE_NEGATIVE;
    return facts_range(s->facts, value).most <= INT32_MAX ? SMALL : NATURAL;
}

/* The size of the dividend, if neither operand is negative. */
static Size guard_operands(const Signs *s, const Op *division) {
    Guards g = guards_begin(s->facts);
    Size size = require_natural(s, &g, division->operands[0]);
    if (size && require_natural(s, &g, division->operands[1]))
        return s->sizes[source_of(division->operands[0])->id] = size;
    guards_undo(&g);
    return MAY_BE_NEGATIVE;
}

static void divide_without_sign(Compile *c, Op *op, Size size) {
    Builder b = ir_before(c, op);
    Value *x = ir_current(op->operands[0]), *y = ir_current(op->operands[1]);
    Scalar scalar = x->type->scalar;
    int64_t divisor;
    if (size == SMALL && scalar == TY_I64) {
        x = ir_resize(&b, x, TY_I32);
        y = ir_resize(&b, ir_binary_const(&b, OP_UMIN, y, UINT32_MAX), TY_I32);
    }
    if (ir_as_const(y, &divisor)) /* so that LLVM knows it too, and finds a multiplier that fits a word */
        x = ir_binary_const(&b, OP_AND, x, interval_of_width(scalar_bits(x->type->scalar)).most);
    Value *result = ir_binary(&b, op->code == OP_SDIV ? OP_UDIV : OP_UREM, x, y);
    ir_replace(op->results[0], result->type->scalar == scalar ? result : ir_cast(&b, OP_ZEXT, result, scalar));
    ir_remove(op);
}

void pass_signs(Compile *c) {
    OpList divisions = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if ((op->code == OP_SDIV || op->code == OP_SREM) && op->results[0]->type->rank &&
            scalar_bits(op->results[0]->type->scalar) >= 32)
            PUSH(&c->s, divisions, op);
    if (!divisions.count || !feature_on(c, FEATURE_SIGNS))
        return;
    Signs s = {facts_find(c), NEW_ARRAY(&c->s, Size, c->value_count)};
    Size *sizes = NEW_ARRAY(&c->s, Size, divisions.count);
    for (int i = 0; i < divisions.count; i++)
        s.sizes[divisions.at[i]->results[0]->id] = sizes[i] = guard_operands(&s, divisions.at[i]);
    for (int i = 0; i < divisions.count; i++)
        if (sizes[i])
            divide_without_sign(c, divisions.at[i], sizes[i]);
}
