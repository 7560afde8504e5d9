/* A kernel whose products are too large for a block runs twice, each time on half of their rows or columns. The other
 * tiles follow as cuts.c finds, and scalars are computed again. This is tried when a later pass has asked for it by
 * compile_halve, and as often. Needs padded shapes, and comes first among the GPU passes, which then see a loop like
 * any other. */
#include "passes/keeping.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/pressure.h"

enum { MOST_HALVINGS = 5, MOST_LIVE_BYTES = 227 << 10 }; /* of 256 KB of registers; AMD has up to twice that */

typedef struct Halves {
    Cuts cuts;
    Value *number; /* of the half */
    Map indices;
} Halves;

static _Noreturn void refuse(Compile *c, const Op *op, const char *reason) {
    compile_retreat(c, FEATURE_STRIPS, op->loc, tp_format(&c->s, "the tiles are too large, but this %s", reason));
}

static void cut_largest_products(Cuts *cuts) {
    Compile *c = cuts->c;
    int64_t largest = 0;
    FOR_OPS_DEEP (op, c->kernel)
        largest = MAX(largest, op->code == OP_DOT ? type_elements(op->results[0]->type) : 0);
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_DOT && type_elements(op->results[0]->type) == largest && !cuts->of_op[op->id] &&
            !cuts_add(cuts, op))
            refuse(c, cuts->obstacle, "needs both halves");
    /* Unless the user asks for it, that may well cost more than a spill. */
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_DOT && !cuts->of_op[op->id] && c->options.num_ctas == 1)
            refuse(c, op, "would be computed twice");
}

/* ---- Whether all of one half may run before the other ---- */

static bool is_blind_atomic(const Cuts *cuts, const Op *op) {
    return op->code == OP_ATOMIC && !cuts->users[op->results[0]->id].count;
}

static bool may_repeat(const Cuts *cuts, const Op *op) {
    if (op_is(op, READS) && op_is(op, WRITES))
        return is_blind_atomic(cuts, op) && (cuts->of_op[op->id] || !keeping_is_fence(op));
    return !keeping_is_fence(op) && op->code != OP_PRINT;
}

/* The outermost loops are those of the earlier halvings, which run each element of an op only once. */
static bool is_in_source_loop(const Op *op, int earlier) {
    int loops = 0;
    for (const Op *loop = flow_enclosing_loop(op); loop; loop = flow_enclosing_loop(loop))
        loops++;
    return loops > earlier;
}

/* With num_ctas, the user has said that like tiles meet only in like halves, as Triton gives those to different blocks.
 */
static bool are_independent(const Cuts *cuts, const Roots *roots, const Op *write, const Op *other, int earlier) {
    if (flow_atomics_commute(write, other, cuts->users))
        return true;
    Cut cut = cuts->of_op[write->id];
    if (write == other && (!cut || !is_in_source_loop(write, earlier)))
        return true;
    const Value *x = write->operands[ACCESS_POINTER], *y = other->operands[ACCESS_POINTER];
    return cuts->c->options.num_ctas > 1 && cut && cut == cuts->of_op[other->id] && x->type == y->type &&
           (x == y || op_is(other, WRITES) || !(roots[x->id] & roots[y->id]));
}

static void check_order(const Cuts *cuts, int earlier) {
    Compile *c = cuts->c;
    const Roots *roots = roots_find(c);
    FOR_OPS_DEEP (op, c->kernel) {
        if (!may_repeat(cuts, op))
            refuse(c, op, "must happen only once");
        if (!op_is(op, WRITES))
            continue;
        Roots others = 0;
        FOR_OPS_DEEP (other, c->kernel)
            if (op_is(other, ACCESS) && !are_independent(cuts, roots, op, other, earlier))
                others |= roots[other->operands[ACCESS_POINTER]->id];
        if (!guards_require_apart(c, FEATURE_STRIPS, others, roots[op->operands[ACCESS_POINTER]->id]))
            refuse(c, op, "may write what the other half reads or writes");
    }
}

/* ---- Cutting ---- */

static Value *half_of_index(Halves *h, Value *value, Cut cut) {
    Compile *c = h->cuts.c;
    uint32_t key[] = {(uint32_t)value->id, cut};
    Value **known = (Value **)map_slot(&c->s, &h->indices, key, sizeof key);
    if (!cut || *known)
        return cut ? *known : value;
    Op *whole = value->op;
    Builder b = ir_before(c, whole);
    if (whole->code == OP_RANGE)
        return *known = cut_range(&b, whole, cut, h->number);
    Cloner cloner = {0};
    Op *half = ir_clone(&b, &cloner, whole);
    for (int i = 0; i < whole->operand_count; i++)
        half->operands[i] = half_of_index(h, whole->operands[i], cut_of_operand(whole, i, cut));
    cut_copy(c, half, whole, cut);
    return *known = half->results[0];
}

static void take_index_halves(Halves *h, Op *op) {
    const Cuts *cuts = &h->cuts;
    Value **halves = NEW_ARRAY(&cuts->c->s, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++) {
        Value *operand = op->operands[i];
        halves[i] = cuts->is_index[operand->id] ? half_of_index(h, operand, cut_wanted(cuts, op, i)) : operand;
    }
    for (int i = 0; i < op->operand_count; i++)
        op->operands[i] = halves[i];
    if (op_is(op, WRITES) && !cuts->of_op[op->id]) {
        Builder b = ir_before(cuts->c, op);
        Value **mask = &op->operands[ACCESS_MASK], *is_first = ir_compare(&b, CMP_EQ, h->number, ir_i32(&b, 0));
        *mask = ir_binary(&b, OP_AND, *mask, ir_stretch(&b, is_first, (*mask)->type));
    }
}

static void halve_values(const Cuts *cuts, Value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (cut_of(cuts, values[i]))
            values[i]->type = cut_type(cuts->c, values[i]->type, cut_of(cuts, values[i]));
}

static Op *loop_around_body(Compile *c) {
    Region *body = c->kernel->regions[0];
    Op *first = body->first;
    Builder b = ir_at_start(c, body);
    Value *zero = ir_i32(&b, 0), *two = ir_i32(&b, 2), *one = ir_i32(&b, 1);
    Op *loop = ir_for(&b, zero, two, one, 0, NULL);
    loop->attr[FOR_NO_HOIST] = 1; /* what both halves share would hold registers throughout */
    Builder inside = ir_at_end(c, loop->regions[0]);
    for (Op *op = first, *next; op; op = next) {
        next = op->next;
        ir_move(&inside, op);
    }
    FOR_OPS_DEEP (op, loop)
        if (op->target == c->kernel)
            op->code = OP_NEXT, op->target = loop;
    b = ir_at_end(c, body);
    ir_exit(&b, OP_EXIT, c->kernel, 0, NULL);
    return loop;
}

static void halve(Compile *c, int earlier) {
    Halves h = {.cuts = cuts_new(c, 1, 0)};
    cut_largest_products(&h.cuts);
    check_order(&h.cuts, earlier);
    OpList ops = {0};
    FOR_OPS_DEEP (op, c->kernel)
        PUSH(&c->s, ops, op);
    h.number = loop_around_body(c)->regions[0]->args[0];
    const Type **domains = NEW_ARRAY(&c->s, const Type *, ops.count);
    for (int i = 0; i < ops.count; i++) {
        domains[i] = cut_domain(ops.at[i]);
        take_index_halves(&h, ops.at[i]);
    }
    for (int i = 0; i < ops.count; i++) {
        Op *op = ops.at[i];
        if (h.cuts.of_op[op->id])
            cut_attributes(op, domains[i], h.cuts.of_op[op->id]);
        halve_values(&h.cuts, op->results, op->result_count);
        if (op->region_count)
            halve_values(&h.cuts, op->regions[0]->args, op->regions[0]->arg_count);
    }
    pass_tidy(c);
}

void pass_halves(Compile *c) {
    for (int i = 0; i < c->halvings && feature_on(c, FEATURE_STRIPS); i++)
        halve(c, i);
}

bool halves_may_help(const Compile *c) {
    return feature_on(c, FEATURE_STRIPS) && c->halvings < MOST_HALVINGS && flow_contains(c->kernel, OP_MMA);
}

/* Needs the rings pass, after which the operands of products no longer count. */
void pass_crowding(Compile *c) {
    if (!halves_may_help(c))
        return;
    if (strips_always(c) && !c->halvings)
        compile_halve(c, "thrift and clusters are off");
    if (pressure_peak_bytes(c) > (int64_t)MOST_LIVE_BYTES << target_is_amd(c->target))
        compile_halve(c, "the live tiles would not fit in a multiprocessor's registers");
}
