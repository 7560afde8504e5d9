#include "passes/ahead.h"

#include "passes/guards.h"

enum { MOST_DEPTH = 64, MOST_STEP = 1 << 24 };

/* 1 or -1 if the step is known or guarded to be small and of that sign; else 0. */
static int small_step_sign(Compile *c, Value *step) {
    int64_t known;
    if (ir_as_const(step, &known))
        return known < -MOST_STEP || known > MOST_STEP ? 0 : (known > 0) - (known < 0);
    Guards g = guards_begin(facts_find(c));
    if (guards_require(&g, FEATURE_PREFETCH, guards_value(&g, step), 1, MOST_STEP))
        return 1;
    guards_undo(&g);
    return 0;
}

Ahead ahead_by_trips(Builder b, const Op *loop, int trips) {
    Ahead a = {.b = b, .scope = loop};
    Value *index = loop->regions[0]->args[0], *stop = loop->operands[FOR_STOP];
    int sign = scalar_bits(index->type->scalar) < 32 ? 0 : small_step_sign(b.c, loop->operands[FOR_STEP]);
    if (!sign)
        return a;
    Value *distance = ir_binary_const(&b, OP_MUL, loop->operands[FOR_STEP], trips);
    Value *left = sign < 0 ? ir_binary(&b, OP_SUB, index, stop) : ir_binary(&b, OP_SUB, stop, index);
    a.exists = ir_compare(&b, CMP_UGT, left, ir_binary_const(&b, OP_MUL, distance, sign));
    clone_bind(b.c, &a.cloner, index, ir_select(&b, a.exists, ir_binary(&b, OP_ADD, index, distance), index));
    return a;
}

Ahead ahead_by_programs(Builder b, int programs) {
    const Type *i32 = type_scalar(b.c, TY_I32);
    Value *own = ir_build(&b, OP_PROGRAM_ID, i32, 0, NULL, NULL), *later = ir_binary_const(&b, OP_ADD, own, programs);
    Value *exists = ir_compare(&b, CMP_ULT, later, ir_build(&b, OP_NUM_PROGRAMS, i32, 0, NULL, NULL));
    return (Ahead){.b = b, .scope = b.c->kernel, .exists = exists, .later_program = ir_select(&b, exists, later, own)};
}

static Value *follow(Ahead *a, Value *value, int depth);

static Value *rebuild(Ahead *a, Value *value, int depth) {
    const Op *op = value->op;
    if (a->later_program && op->code == OP_PROGRAM_ID && !op->attr[0])
        return a->later_program;
    bool repeatable = op->code == OP_LOAD ? !a->later_program && !op->attr[ATTR_VOLATILE] : op_is(op, PURE);
    if (!repeatable || op->region_count || op->code == OP_DOT || !depth)
        return NULL;
    bool changes = false;
    for (int i = 0; i < op->operand_count; i++) {
        Value *operand = follow(a, op->operands[i], depth - 1);
        if (!operand)
            return NULL;
        changes |= operand != op->operands[i];
    }
    return changes ? ir_clone(&a->b, &a->cloner, op)->results[value->index] : value;
}

static Value *follow(Ahead *a, Value *value, int depth) {
    Compile *c = a->b.c;
    if (clone_lookup(&a->cloner, value) != value || !ir_defined_in(a->scope, value))
        return clone_lookup(&a->cloner, value);
    if (!value->op)
        return value->region->owner == c->kernel ? value : NULL;
    Value **known = (Value **)map_slot(&c->s, &a->visited, &value->id, sizeof value->id);
    static Value failed;
    if (!*known) {
        Value *later = rebuild(a, value, depth);
        if (later)
            clone_bind(c, &a->cloner, value, later);
        *known = later ? later : &failed;
    }
    return *known == &failed ? NULL : *known;
}

Value *ahead_value(Ahead *a, Value *value) {
    return a->exists ? follow(a, value, MOST_DEPTH) : NULL;
}
