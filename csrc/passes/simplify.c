/* Folds every value again, in program order, and removes the control flow and the accesses that constants decide. It
 * leaves dead ops and dead carried values to dce. It runs before layouts are chosen. */
#include "passes/passes.h"

enum { MAX_SPECULATED = 8 }; /* ops of both branches of an `if` that becomes selects */

static void simplify_region(Compile *c, Region *region);

static void replace_op(Op *op, Value *const *with) {
    for (int i = 0; i < op->result_count; i++)
        ir_replace(op->results[i], with[i]);
    ir_remove(op);
}

static OpList terminators_to(Compile *c, const Op *target) {
    OpList found = {0};
    FOR_OPS_DEEP (op, target)
        if (op->target == target)
            PUSH(&c->s, found, op);
    return found;
}

/* ---- Blocks and branches ---- */

static void move_body_before(Compile *c, Region *region, Op *op) {
    Builder b = ir_before(c, op);
    while (region->first != region->last)
        ir_move(&b, region->first);
}

/* A result that every exit gives the same outer value is that value. */
static void forward_results(Compile *c, Op *op, OpList exits) {
    for (int i = 0; i < op->result_count && exits.count; i++) {
        Value *first = ir_current(exits.at[0]->operands[i]);
        int64_t bits;
        bool constant = ir_as_const(first, &bits), same = constant || !ir_defined_in(op, first);
        for (int e = 1; e < exits.count; e++) {
            Value *other = ir_current(exits.at[e]->operands[i]);
            same &= constant ? ir_is_const(other, bits) : other == first;
        }
        Builder b = ir_before(c, op);
        if (same)
            ir_replace(op->results[i], constant ? ir_const(&b, first->type, bits) : first);
    }
}

static void simplify_block(Compile *c, Op *block) {
    Region *body = block->regions[0];
    simplify_region(c, body);
    OpList exits = terminators_to(c, block);
    Op *last = body->last;
    if (exits.count > (last->target == block)) {
        forward_results(c, block, exits);
        return;
    }
    move_body_before(c, body, block);
    if (exits.count) {
        replace_op(block, last->operands);
        return;
    }
    Builder b = ir_before(c, block);
    ir_move(&b, last);
    while (last->next)
        ir_remove(last->next);
}

/* For an op that runs this region exactly once, with these arguments. */
static void become_block(Compile *c, Op *op, Region *region, Value *const *arguments) {
    for (int i = 0; i < region->arg_count; i++)
        ir_replace(region->args[i], arguments[i]);
    region->arg_count = 0;
    op->code = OP_BLOCK;
    op->operand_count = 0;
    op->regions[0] = region;
    op->regions[1] = NULL;
    op->region_count = 1;
    memset(op->attr, 0, sizeof op->attr);
    simplify_block(c, op);
}

static bool may_be_speculated(const Op *branch) {
    int cost = 0;
    for (int i = 0; i < branch->result_count; i++)
        if (branch->results[i]->type->rank)
            return false;
    FOR_OPS_DEEP (op, branch) {
        if (op->target == branch || op->code == OP_CONST)
            continue;
        if (!op_is(op, PURE) || op->region_count || op->text || op->results[0]->type->rank || ++cost > MAX_SPECULATED)
            return false;
    }
    return true;
}

static void simplify_if(Compile *c, Op *op) {
    int64_t taken;
    if (ir_as_const(op->operands[0], &taken)) {
        become_block(c, op, op->regions[!taken], VALUES(NULL));
        return;
    }
    simplify_region(c, op->regions[0]);
    simplify_region(c, op->regions[1]);
    if (!may_be_speculated(op)) {
        if (op->result_count)
            forward_results(c, op, terminators_to(c, op));
        return;
    }
    move_body_before(c, op->regions[0], op);
    move_body_before(c, op->regions[1], op);
    Builder b = ir_before(c, op);
    Value *const *yes = op->regions[0]->last->operands, *const *no = op->regions[1]->last->operands;
    for (int i = 0; i < op->result_count; i++)
        ir_replace(op->results[i], ir_select(&b, op->operands[0], yes[i], no[i]));
    ir_remove(op);
}

/* ---- Loops ---- */

static bool same_value(Value *a, Value *b) {
    int64_t bits;
    a = ir_current(a);
    b = ir_current(b);
    return a == b || (ir_as_const(a, &bits) && ir_is_const(b, bits));
}

/* Replaces the carried values that never change. */
static void forward_carried(Op *loop, OpList exits) {
    bool is_for = loop->code == OP_FOR;
    Value *const *initial = loop->operands + (is_for ? FOR_INITIAL : 0);
    const Region *body = loop->regions[0];
    for (int i = 0; i + is_for < body->arg_count; i++) {
        Value *argument = body->args[i + is_for];
        bool in_trips = true, at_exits = is_for;
        for (int e = 0; e < exits.count; e++) {
            const Op *exit = exits.at[e];
            if (exit->code == OP_NEXT || is_for)
                *(exit->code == OP_NEXT ? &in_trips : &at_exits) &=
                    same_value(exit->operands[i], argument) || same_value(exit->operands[i], initial[i]);
        }
        if (in_trips)
            ir_replace(argument, initial[i]);
        if (in_trips && at_exits)
            ir_replace(loop->results[i], initial[i]);
    }
}

/* -1 if it is not known. */
static int64_t constant_trips(Compile *c, Op *loop) {
    Value *const *in = loop->operands;
    int64_t start, stop, step, trips;
    if (!ir_as_const(in[FOR_STEP], &step) || !step)
        return -1;
    if (in[FOR_START] == in[FOR_STOP])
        return 0;
    Builder b = ir_before(c, loop);
    bool known = ir_as_const(in[FOR_START], &start) && ir_as_const(in[FOR_STOP], &stop);
    return known && ir_as_const(ir_trip_count(&b, loop), &trips) ? trips : -1;
}

static void run_once(Compile *c, Op *loop, OpList exits) {
    for (int e = 0; e < exits.count; e++)
        exits.at[e]->code = OP_EXIT;
    loop->operands[FOR_STEP] = loop->operands[FOR_START];
    become_block(c, loop, loop->regions[0], loop->operands + FOR_STEP);
}

static void simplify_loop(Compile *c, Op *loop) {
    int64_t trips = loop->code == OP_FOR ? constant_trips(c, loop) : -1;
    if (trips == 0) {
        replace_op(loop, loop->operands + FOR_INITIAL);
        return;
    }
    OpList exits = terminators_to(c, loop);
    if (trips == 1) {
        run_once(c, loop, exits);
        return;
    }
    forward_carried(loop, exits);
    simplify_region(c, loop->regions[0]);
    forward_carried(loop, terminators_to(c, loop));
}

/* ---- Other ops ---- */

static void simplify_access(Compile *c, Op *op) {
    Builder b = ir_before(c, op);
    Value **value = &op->operands[ACCESS_VALUE];
    int64_t mask;
    if (!ir_as_const(op->operands[ACCESS_MASK], &mask))
        return;
    if (mask && op->code == OP_LOAD && !ir_is_const(*value, 0))
        *value = ir_const(&b, (*value)->type, 0);
    else if (!mask && (op->code == OP_LOAD || op->code == OP_STORE))
        replace_op(op, value);
}

/* Along an axis of one element nothing is combined. */
static void simplify_combining(Compile *c, Op *op) {
    simplify_region(c, op->regions[0]);
    if (op->operands[0]->type->shape[op->attr[ATTR_AXIS]] > 1)
        return;
    Builder b = ir_before(c, op);
    for (int i = 0; i < op->result_count; i++) {
        const Type *type = op->results[i]->type;
        ir_replace(op->results[i], ir_reshape(&b, op->operands[i], type->rank, type->shape));
    }
    ir_remove(op);
}

static void simplify_split(Compile *c, Op *op) {
    const Value *x = op->operands[0];
    if (value_from(x, OP_JOIN)) {
        replace_op(op, x->op->operands);
    } else if (value_from(x, OP_SPLAT)) {
        Builder b = ir_before(c, op);
        Value *half = ir_stretch(&b, ir_current(x->op->operands[0]), op->results[0]->type);
        replace_op(op, VALUES(half, half));
    }
}

static void refold(Compile *c, Op *op) {
    Builder b = ir_before(c, op);
    Value *folded = ir_fold(&b, op->code, op->results[0]->type, op->operand_count, op->operands, op->attr);
    if (folded)
        replace_op(op, &folded);
}

static void simplify_op(Compile *c, Op *op) {
    switch (op->code) {
    case OP_BLOCK: simplify_block(c, op); break;
    case OP_IF: simplify_if(c, op); break;
    case OP_FOR:
    case OP_LOOP: simplify_loop(c, op); break;
    case OP_REDUCE:
    case OP_SCAN: simplify_combining(c, op); break;
    case OP_SPLIT: simplify_split(c, op); break;
    case OP_ASSUME:
    case OP_ASSERT:
        if (ir_is_const(op->operands[0], 1))
            ir_remove(op);
        break;
    default:
        for (int r = 0; r < op->region_count; r++)
            simplify_region(c, op->regions[r]);
        if (op_is(op, ACCESS))
            simplify_access(c, op);
        else if (op->result_count == 1)
            refold(c, op);
    }
}

/* An inlined block may end the region early; then its terminator is a new last op. */
static void simplify_region(Compile *c, Region *region) {
    const Op *last = region->last;
    FOR_OPS (op, region) {
        for (int i = 0; i < op->operand_count; i++)
            op->operands[i] = ir_current(op->operands[i]);
        simplify_op(c, op);
        if (region->last != last)
            break;
    }
}

void pass_simplify(Compile *c) {
    if (c->stage == STAGE_TILES)
        simplify_region(c, c->kernel->regions[0]);
}
