/* Repeats the arithmetic behind addresses in 64 bits. It follows sums, products and what only moves values. Bit
 * operations, remainders and narrowing casts end the search, since hashes and unpacking wrap on purpose. */
#include "passes/exact.h"

#include "passes/flow.h"

typedef struct Widening {
    Compile *c;
    bool *needed;
    Value **exact;
    ValueList *incoming;
} Widening;

static bool is_followed(const Op *op) {
    switch (op->code) {
    case OP_SEXT:
    case OP_ZEXT: return op->operands[0]->type->scalar == TY_I32;
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_SDIV:
    case OP_SHL:
    case OP_SMIN:
    case OP_SMAX:
    case OP_SELECT:
    case OP_HINT:
    case OP_ADDPTR: return true;
    default: return op_is(op, VIEW);
    }
}

static void mark_needed(Widening *w, const OpList *accesses) {
    Session *s = &w->c->s;
    ValueList pending = {0};
    for (int i = 0; i < accesses->count; i++)
        PUSH(s, pending, accesses->at[i]->operands[ACCESS_POINTER]);
    while (pending.count) {
        Value *value = pending.at[--pending.count];
        if (w->needed[value->id])
            continue;
        w->needed[value->id] = true;
        for (int i = 0; i < w->incoming[value->id].count; i++)
            PUSH(s, pending, w->incoming[value->id].at[i]);
        const Op *op = value->op;
        if (op && is_followed(op))
            for (int i = op->code == OP_SELECT; i < op->operand_count; i++)
                PUSH(s, pending, op->operands[i]);
    }
}

static Value *exact_of(const Widening *w, Builder *b, Value *value) {
    if (w->exact[value->id])
        return w->exact[value->id];
    return ir_cast(b, value->type->scalar == TY_PTR ? OP_BITCAST : OP_SEXT, value, TY_I64);
}

static Value *widen(const Widening *w, Op *op) {
    Builder b = ir_after(w->c, op);
    Value *result = op->results[0], *x[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        x[i] = op->code == OP_SELECT && !i ? op->operands[i] : exact_of(w, &b, op->operands[i]);
    switch (op->code) {
    case OP_SEXT:
    case OP_HINT: return x[0];
    case OP_ZEXT: /* an unsigned input of 2^31 or more was read as negative, so a negative result says nothing */
        return ir_select(&b, ir_compare(&b, CMP_LT, x[0], ir_const(&b, x[0]->type, 0)), result, x[0]);
    case OP_ADDPTR: return ir_binary(&b, OP_ADD, x[0], ir_binary_const(&b, OP_MUL, x[1], op->attr[0]));
    default:
        return ir_build(&b, op->code, type_with_scalar(w->c, result->type, TY_I64), op->operand_count, x, op->attr);
    }
}

static bool is_control(const Op *op) {
    return op->code == OP_BLOCK || op->code == OP_IF || op->code == OP_FOR || op->code == OP_LOOP;
}

/* The carried values of a `for` are its results too, so either being needed makes both so. */
static void pair_carried_values(Widening *w) {
    FOR_OPS_DEEP (op, w->c->kernel)
        for (int i = 0; op->code == OP_FOR && i < op->result_count; i++)
            PUSH(&w->c->s, w->incoming[op->regions[0]->args[i + 1]->id], op->results[i]);
}

/* Gives a loop, exit or next one more operand for each that goes to a needed value. */
static void send_exact_values(const Widening *w, Op *op) {
    Builder b = ir_before(w->c, op);
    for (int i = 0, count = op->operand_count; i < count; i++) {
        const Value *destination = flow_destination(op, i);
        if (destination && w->needed[destination->id])
            ir_add_operand(w->c, op, exact_of(w, &b, op->operands[i]));
    }
}

/* The index itself never wraps, but its start may have. */
static Value *widen_index(const Widening *w, const Op *loop) {
    Builder b = ir_at_start(w->c, loop->regions[0]);
    Value *start = loop->operands[FOR_START], *index = ir_resize(&b, loop->regions[0]->args[0], TY_I64);
    return ir_binary(&b, OP_ADD, index, ir_binary(&b, OP_SUB, exact_of(w, &b, start), ir_resize(&b, start, TY_I64)));
}

static void receive_exact_values(Widening *w, Op *op) {
    Compile *c = w->c;
    Region *body = op->regions[0];
    if (op->code == OP_FOR && w->needed[body->args[0]->id])
        w->exact[body->args[0]->id] = widen_index(w, op);
    for (int i = 0, count = op->result_count; i < count; i++)
        if (w->needed[op->results[i]->id]) {
            Value *exact = ir_add_result(c, op, type_with_scalar(c, op->results[i]->type, TY_I64));
            w->exact[op->results[i]->id] = exact;
        }
    for (int i = op->code == OP_FOR, count = body->arg_count; i < count; i++)
        if (w->needed[body->args[i]->id]) {
            Value *exact = ir_add_argument(c, body, type_with_scalar(c, body->args[i]->type, TY_I64));
            w->exact[body->args[i]->id] = exact;
        }
}

Value **exact_addresses(Compile *c, const OpList *accesses) {
    Widening w = {c, NEW_ARRAY(&c->s, bool, c->value_count), NEW_ARRAY(&c->s, Value *, c->value_count),
                  flow_incoming(c)};
    pair_carried_values(&w);
    mark_needed(&w, accesses);
    OpList ops = {0};
    FOR_OPS_DEEP (op, c->kernel)
        PUSH(&c->s, ops, op);
    for (int i = 0; i < ops.count; i++) {
        Op *op = ops.at[i];
        if (is_control(op) || op_is(op, TERMINATOR))
            send_exact_values(&w, op);
        if (is_control(op))
            receive_exact_values(&w, op);
        else if (is_followed(op) && w.needed[op->results[0]->id])
            w.exact[op->results[0]->id] = widen(&w, op);
    }
    return w.exact;
}
