/* A large gather needs all of its source for each strip of the result. If the source has one axis and is computed
 * element by element from loads, the gather moves to the positions under it, and the loads fetch just what is asked
 * for. Needs the coalesce pass. What it leaves dead is for the next dce. */
#include "passes/passes.h"

enum { MOST_DEPTH = 64 };

typedef struct Regather {
    Builder b;
    const Op *gather;
    Value *positions;
    Map done;
} Regather;

static bool may_load_later(const Op *load, const Op *gather) {
    if (load->parent != gather->parent)
        return false;
    for (const Op *op = load; op != gather; op = op->next)
        if (ir_effects(op) & (WRITES | EFFECT))
            return false;
    return true;
}

static Value *gathered(Regather *r, Value *value, int depth);

static Value *rebuild(Regather *r, const Op *op, int depth) {
    Builder *b = &r->b;
    if (op->code == OP_RANGE)
        return ir_binary_const(b, OP_ADD, r->positions, op->attr[0]);
    if (op->code == OP_SPLAT)
        return ir_stretch(b, op->operands[0], r->positions->type);
    if (op->code == OP_HINT)
        return gathered(r, op->operands[0], depth);
    if (op->code == OP_LOAD ? !may_load_later(op, r->gather)
                            : !op_is(op, ELEMENTWISE) || !op_is(op, PURE) || op->region_count)
        return NULL;
    Cloner cloner = {0};
    for (int i = 0; i < op->operand_count; i++) {
        Value *operand = gathered(r, op->operands[i], depth);
        if (!operand)
            return NULL;
        clone_bind(b->c, &cloner, ir_current(op->operands[i]), operand);
    }
    Op *copy = ir_clone(b, &cloner, op);
    for (int i = ATTR_RUN; op->code == OP_LOAD && i <= ATTR_MASK_RUN; i++)
        copy->attr[i] = 1;
    copy->results[0]->type = type_with_scalar(b->c, r->positions->type, op->results[0]->type->scalar);
    return copy->results[0];
}

static Value *gathered(Regather *r, Value *value, int depth) {
    value = ir_current(value);
    Value **known = (Value **)map_slot(&r->b.c->s, &r->done, &value->id, sizeof value->id);
    if (!*known && value->op && depth)
        *known = rebuild(r, value->op, depth - 1);
    return *known;
}

void regather_large(Compile *c, int64_t small) {
    FOR_OPS_DEEP (op, c->kernel) {
        const Type *source = op->code == OP_GATHER ? op->operands[0]->type : NULL;
        if (!source || source->rank != 1 || MIN(source->shape[0], op->results[0]->type->shape[0]) <= small)
            continue;
        Regather r = {.b = ir_before(c, op), .gather = op};
        r.positions = ir_binary_const(&r.b, OP_AND, ir_current(op->operands[1]), source->shape[0] - 1);
        Value *result = gathered(&r, op->operands[0], MOST_DEPTH);
        if (result) {
            ir_replace(op->results[0], result);
            compile_remark(c, op->loc,
                           "gather: loads its elements from memory, as the source is too large for a block");
        }
    }
}
