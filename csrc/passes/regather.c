/* A large gather needs all of its source for each strip of the result. If the source has one axis and is computed
 * element by element from loads, the gather moves to the positions under it, and the loads fetch just what is asked
 * for. Needs the coalesce pass. What it leaves dead is for the next dce. */
#include "passes/aliases.h"
#include "passes/passes.h"

enum { MOST_DEPTH = 64 };

typedef struct Regather {
    Builder b;
    const Op *gather;
    Value *positions;
    Map done;
    OpList loads; /* as they were */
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
    if (op->code == OP_LOAD)
        PUSH(&b->c->s, r->loads, (Op *)op);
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

/* The loads have left their positions, so only barriers around them keep the order that aliases.h promises. */
static void keep_order(const Regather *r, Op *gather, Op *before_loads) {
    Compile *c = r->b.c;
    const Roots *roots = roots_find(c);
    const OpList *users = ir_users(c);
    bool apart = true;
    for (int i = 0; apart && i < r->loads.count; i++)
        apart = aliases_may_pass_all(c, FEATURE_APART, r->loads.at[i], roots, users, NULL);
    if (apart)
        return;
    Builder around[] = {ir_after(c, before_loads), ir_before(c, gather)};
    for (int i = 0; i < COUNT_OF(around); i++)
        ir_create(&around[i], OP_BARRIER, 0, NULL);
}

void regather_large(Compile *c, int64_t small) {
    FOR_OPS_DEEP (op, c->kernel) {
        const Type *source = op->code == OP_GATHER ? op->operands[0]->type : NULL;
        if (!source || source->rank != 1 || MIN(source->shape[0], op->results[0]->type->shape[0]) <= small)
            continue;
        Regather r = {.b = ir_before(c, op), .gather = op};
        r.positions = ir_binary_const(&r.b, OP_AND, ir_current(op->operands[1]), source->shape[0] - 1);
        Op *before_loads = op->prev;
        Value *result = gathered(&r, op->operands[0], MOST_DEPTH);
        if (result) {
            keep_order(&r, op, before_loads);
            ir_replace(op->results[0], result);
            compile_remark(c, op->loc,
                           "gather: loads its elements from memory, as the source is too large for a block");
        }
    }
}
