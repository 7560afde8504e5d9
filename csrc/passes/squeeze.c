/* Drops axes of size 1 from accesses of more than two axes, and from the arithmetic around them. A block of
 * [1, 1, rows, columns] is then a matrix like any other, which TMA and the rings can take. What it leaves dead is for
 * the next dce. */
#include "passes/passes.h"

enum { DEEPEST = 64, MATRIX_RANK = 2 };

typedef unsigned Axes; /* one bit each */

typedef struct Known {
    Value *squeezed;
    Axes dropped;
    int uses;
} Known;

typedef struct Squeezer {
    Compile *c;
    Known *known; /* by value id, of the values that existed at the start */
    int value_count;
} Squeezer;

static Axes spare_axes(const Type *type) {
    Axes spare = 0;
    for (int axis = 0, rank = type->rank; axis < type->rank && rank > MATRIX_RANK; axis++)
        if (type->shape[axis] == 1) {
            spare |= 1u << axis;
            rank--;
        }
    return spare;
}

static const Type *type_without(Compile *c, const Type *type, Axes dropped) {
    int shape[MAX_RANK] = {0}, rank = 0;
    for (int axis = 0; axis < type->rank; axis++)
        if (!(dropped >> axis & 1))
            shape[rank++] = type->shape[axis];
    return type_tile(c, type->scalar, rank, shape);
}

/* Addresses and masks are cheap to compute in both shapes; other arithmetic moves only if nothing else needs it. */
static bool moves(const Op *op, const Known *known, bool is_index) {
    if (!op || !op_is(op, PURE) || op->region_count || op->text || op->code == OP_HINT || op->operand_count > 3)
        return false;
    return op->code == OP_BROADCAST ||
           (op_is(op, ELEMENTWISE) &&
            (known->uses == 1 || (is_index && !scalar_is_float(op->results[0]->type->scalar))));
}

/* The value without those axes, made next to its definition so that all its users can share it. */
static Value *squeeze(Squeezer *s, Value *value, Axes dropped, bool is_index, int depth) {
    value = ir_current(value);
    Known unknown = {0}, *known = value->id < s->value_count ? &s->known[value->id] : &unknown;
    if (known->squeezed && known->dropped == dropped)
        return known->squeezed;
    const Type *type = type_without(s->c, value->type, dropped);
    Op *op = value->op;
    Value *operands[3];
    int count = depth < DEEPEST && moves(op, known, is_index) ? op->operand_count : 0;
    for (int i = 0; i < count; i++)
        operands[i] = squeeze(s, op->operands[i], dropped, is_index, depth + 1);
    Builder b = op ? ir_after(s->c, op) : ir_at_start(s->c, value->region);
    if (count) /* its operands were made right after their own definitions, so they come before it */
        known->squeezed = ir_build(&b, op->code, type, count, operands, op->attr);
    else
        known->squeezed = ir_reshape(&b, value, type->rank, type->shape);
    known->dropped = dropped;
    return known->squeezed;
}

static void squeeze_access(Squeezer *s, Op *access, Axes dropped) {
    for (int i = 0; i < access->operand_count; i++)
        access->operands[i] = squeeze(s, access->operands[i], dropped, i < ACCESS_VALUE, 0);
    if (!access->result_count)
        return;
    Builder b = ir_before(s->c, access);
    Op *flat = ir_create(&b, access->code, access->operand_count, access->operands);
    memcpy(flat->attr, access->attr, sizeof flat->attr);
    const Type *type = access->results[0]->type;
    Value *result = ir_add_result(s->c, flat, type_without(s->c, type, dropped));
    ir_replace(access->results[0], ir_reshape(&b, result, type->rank, type->shape));
    ir_remove(access);
}

static void visit(Squeezer *s, Region *region) {
    FOR_OPS (op, region) {
        for (int r = 0; r < op->region_count; r++)
            visit(s, op->regions[r]);
        Axes spare = op_is(op, ACCESS) || op->code == OP_RESHAPE ? spare_axes(op->operands[0]->type) : 0;
        if (spare && op->code != OP_RESHAPE) {
            squeeze_access(s, op, spare);
        } else if (spare && op->results[0]->id < s->value_count &&
                   op->results[0]->type == type_without(s->c, op->operands[0]->type, spare)) {
            ir_replace(op->results[0], squeeze(s, op->operands[0], spare, false, 0));
            ir_remove(op);
        }
    }
}

void pass_squeeze(Compile *c) {
    if (c->stage != STAGE_TILES)
        return;
    Squeezer s = {c, NEW_ARRAY(&c->s, Known, c->value_count), c->value_count};
    FOR_OPS_DEEP (op, c->kernel)
        for (int i = 0; i < op->operand_count; i++)
            s.known[op->operands[i]->id].uses++;
    visit(&s, c->kernel->regions[0]);
}
