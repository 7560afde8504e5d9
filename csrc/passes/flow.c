#include "passes/flow.h"

Value *flow_destination(const Op *op, int operand) {
    if (op->code == OP_FOR)
        return operand >= FOR_INITIAL ? op->regions[0]->args[operand - FOR_INITIAL + 1] : NULL;
    if (op->code == OP_LOOP)
        return op->regions[0]->args[operand];
    if (op->code == OP_NEXT)
        return op->target->regions[0]->args[operand + (op->target->code == OP_FOR)];
    return op->code == OP_EXIT && !op_is(op->target, PURE) ? op->target->results[operand] : NULL;
}

ValueList *flow_incoming(Compile *c) {
    ValueList *incoming = NEW_ARRAY(&c->s, ValueList, c->value_count);
    FOR_OPS_DEEP (op, c->kernel) {
        for (int i = 0; i < op->operand_count; i++) {
            Value *to = flow_destination(op, i);
            if (to)
                PUSH(&c->s, incoming[to->id], op->operands[i]);
            else if (op->code == OP_FOR)
                PUSH(&c->s, incoming[op->regions[0]->args[0]->id], op->operands[i]);
        }
        for (int i = 0; op->code == OP_FOR && i < op->result_count; i++)
            PUSH(&c->s, incoming[op->results[i]->id], op->regions[0]->args[i + 1]);
    }
    return incoming;
}

void flow_mark_sources(const ValueList *incoming, Value *value, bool *marked) {
    if (marked[value->id])
        return;
    marked[value->id] = true;
    for (int i = 0; i < incoming[value->id].count; i++)
        flow_mark_sources(incoming, incoming[value->id].at[i], marked);
    for (int i = 0; value->op && i < value->op->operand_count; i++)
        if (!flow_destination(value->op, i))
            flow_mark_sources(incoming, value->op->operands[i], marked);
}

Op *flow_enclosing_loop(const Op *op) {
    Op *outer = op->parent->owner;
    while (outer && outer->code != OP_FOR && outer->code != OP_LOOP)
        outer = outer->parent->owner;
    return outer;
}

Op *flow_roles(const Compile *c) {
    FOR_OPS (op, c->kernel->regions[0])
        if (op->code == OP_ROLES)
            return op;
    return NULL;
}

bool flow_comes_before(const Op *op, const Op *later) {
    while (op && op != later)
        op = op->next;
    return op;
}

bool flow_contains(const Op *op, Opcode code) {
    FOR_OPS_DEEP (inner, op)
        if (inner->code == code)
            return true;
    return false;
}

bool flow_holds_loop(const Op *op) {
    return flow_contains(op, OP_FOR) || flow_contains(op, OP_LOOP);
}

bool flow_is_special(const Op *op, SpecialKind kind) {
    return op->code == OP_SPECIAL && op->attr[0] == kind;
}

bool flow_atomics_commute(const Op *x, const Op *y, const OpList *users) {
    return x->code == OP_ATOMIC && y->code == OP_ATOMIC && x->attr[ATTR_ATOMIC_KIND] == y->attr[ATTR_ATOMIC_KIND] &&
           x->attr[ATTR_ATOMIC_KIND] != ATOMIC_XCHG && !users[x->results[0]->id].count &&
           !users[y->results[0]->id].count;
}

bool flow_reads_block_place(const Op *op) {
    static const char *const registers[] = {"ctaid", "%cluster", "%ncluster", "%ntid", "%tid"};
    for (int i = 0; op->code == OP_ASM && i < COUNT_OF(registers); i++)
        if (strstr(op->text, registers[i]))
            return true;
    return false;
}

bool flow_escapes(const Op *op) {
    FOR_OPS_DEEP (inner, op)
        if (inner->target && inner->target != op && !ir_contains(op, inner->target))
            return true;
    return op->target;
}

bool flow_is_plain_loop(const Op *op) {
    if (op->code != OP_FOR || op->regions[0]->last->code != OP_NEXT || flow_escapes(op))
        return false;
    FOR_OPS_DEEP (inner, op)
        if (inner->target == op && inner != op->regions[0]->last)
            return false;
    return true;
}

Builder flow_after_definition(Compile *c, Value *value) {
    return value->op ? ir_after(c, value->op) : ir_at_start(c, value->region);
}

Span *flow_spans(Compile *c) {
    Span *spans = NEW_ARRAY(&c->s, Span, c->op_count);
    int position = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        spans[op->id].first = ++position;
        for (const Op *outer = op; outer; outer = outer->parent->owner)
            spans[outer->id].last = position;
    }
    return spans;
}

/* Whether the access may be waiting for a flag. One in a loop of products hands out work instead. */
static bool polls(const Op *access) {
    const Op *loop = flow_enclosing_loop(access);
    return loop && !flow_contains(loop, OP_DOT) && !flow_contains(loop, OP_MMA) && !flow_is_plain_loop(loop);
}

static bool synchronises(const Op *op, const OpList *users) {
    if (op->code == OP_ATOMIC) /* an acquire whose result nobody looks at guards nothing, unless a poll precedes it */
        return users[op->results[0]->id].count && (op->attr[ATTR_ORDER] != ORDER_RELAXED || polls(op));
    if (op->code == OP_LOAD && op->attr[ATTR_CACHE] == CACHE_CV && polls(op))
        return true;
    return op->code == OP_CAS || op->code == OP_BARRIER || (op->code == OP_SPECIAL && op->result_count) ||
           ((op->code == OP_ASM || op->code == OP_LOAD) && ir_effects(op) & EFFECT);
}

Roots flow_written(const Op *root, const Roots *roots, const OpList *users) {
    Roots written = 0;
    FOR_OPS_DEEP (op, root) {
        if (synchronises(op, users) || (flow_is_special(op, SPECIAL_GRID_WAIT) && root->code != OP_KERNEL))
            return ~(Roots)0;
        if (op_is(op, ACCESS) && op_is(op, WRITES))
            written |= roots[op->operands[ACCESS_POINTER]->id];
    }
    return written;
}

LoopSlice slice_new(Compile *c, const Op *loop) {
    return (LoopSlice){NEW_ARRAY(&c->s, bool, c->op_count), NEW_ARRAY(&c->s, bool, loop->regions[0]->arg_count)};
}

static bool add_operands(LoopSlice *slice, const Op *loop, const Op *op, const Roots *roots, Roots written) {
    bool allowed = op->code == OP_LOAD ? !op->attr[ATTR_VOLATILE] && !(roots && roots[op->operands[0]->id] & written)
                                       : op->code == OP_IF || op->code == OP_EXIT ||
                                             (op_is(op, PURE) && !op->region_count && op->code != OP_DOT);
    for (int i = 0; allowed && i < op->operand_count; i++)
        allowed = slice_add(slice, loop, op->operands[i], roots, written);
    return allowed;
}

bool slice_add(LoopSlice *slice, const Op *loop, Value *value, const Roots *roots, Roots written) {
    const Region *body = loop->regions[0];
    if (value->region == body) {
        if (slice->args[value->index] || !value->index)
            return true;
        slice->args[value->index] = true;
        return slice_add(slice, loop, body->last->operands[value->index - 1], roots, written);
    }
    const Op *op = value->op;
    if (!op || op->parent != body || slice->ops[op->id])
        return true;
    slice->ops[op->id] = true;
    FOR_OPS_DEEP (inner, op)
        if (!add_operands(slice, loop, inner, roots, written))
            return false;
    return add_operands(slice, loop, op, roots, written);
}

Op *slice_move_first(Compile *c, const LoopSlice *slice, const Op *loop) {
    Op *rest = loop->regions[0]->first;
    while (slice->ops[rest->id])
        rest = rest->next;
    Builder b = ir_before(c, rest);
    for (Op *op = rest->next, *following; op; op = following) {
        following = op->next;
        if (slice->ops[op->id])
            ir_move(&b, op);
    }
    return rest;
}
