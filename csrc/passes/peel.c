/* Splits a loop with dots in two where a mask inside it holds everywhere until the index nears a bound, as the masks of
 * attention do. The first loop takes the trips for which that is certain, and has no such mask; the second takes the
 * rest, at least one. Needs padded shapes, and runs before the passes that ask for facts. */
#include "passes/fact.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/sample.h"

enum { LEAST_ELEMENTS = 2048, MOST_OPS = 512, MOST_DEPTH = 10, MOST_MASKS = 4, MOST_CHANGE = 1 << 20 };

/* One side of a comparison. Both members hold modulo the type's width. */
typedef struct Side {
    int64_t slope;   /* what it gains when the index gains 1 */
    Interval spread; /* of the elements, less the first */
} Side;

typedef struct Peel {
    Compile *c;
    Op *loop;
    int64_t step;
    Facts *facts;
    OpList tests;
    Value *trips; /* an i64: for how many all tests hold */
} Peel;

static bool is_small(Wide number) {
    return number >= -MOST_CHANGE && number <= MOST_CHANGE;
}

static bool read_invariant(const Peel *p, Value *value, Side *side) {
    const Fact *fact = fact_of(p->facts, value);
    uint32_t bits = (1U << type_index_bits(value->type)) - 1;
    Wide least = 0, most = 0;
    FOR_BITS (bit, bits & fact->known)
        *(fact->step[bit] < 0 ? &least : &most) += fact->step[bit];
    if (bits & ~fact->known) {
        most = (Wide)fact->range.most - fact->range.least;
        least = -most;
    }
    *side = (Side){0, {(int64_t)least, (int64_t)most}};
    return is_small(least) && is_small(most);
}

static Side scaled(Side side, int64_t by) {
    Interval spread = {side.spread.least * by, side.spread.most * by};
    return (Side){side.slope * by, by < 0 ? (Interval){spread.most, spread.least} : spread};
}

static bool read_side(const Peel *p, Value *value, Side *side, int depth) {
    const Op *op = value->op;
    Side x, y;
    int64_t factor;
    if (value == p->loop->regions[0]->args[0]) {
        *side = (Side){1, {0, 0}};
        return true;
    }
    if (!ir_defined_in(p->loop, value) && read_invariant(p, value, side))
        return true;
    if (!op || !depth || !op->operand_count || !read_side(p, op->operands[0], &x, depth - 1))
        return false;
    if (op_is(op, VIEW) || op->code == OP_HINT ||
        (op->code == OP_SEXT && op->operands[0] == p->loop->regions[0]->args[0]))
        *side = x;
    else if (op->code == OP_MUL && ir_as_const(op->operands[1], &factor) && is_small(factor))
        *side = scaled(x, factor);
    else if ((op->code == OP_ADD || op->code == OP_SUB) && read_side(p, op->operands[1], &y, depth - 1)) {
        y = scaled(y, op->code == OP_SUB ? -1 : 1);
        *side = (Side){x.slope + y.slope, {x.spread.least + y.spread.least, x.spread.most + y.spread.most}};
    } else
        return false;
    return is_small(side->slope) && is_small(side->spread.least) && is_small(side->spread.most);
}

/* The first element on the first trip, of a value that read_side took; or NULL. */
static Value *at_start(const Peel *p, Sampler *sampler, Value *value) {
    const Op *op = value->op;
    if (value == p->loop->regions[0]->args[0])
        return at_start(p, sampler, p->loop->operands[FOR_START]);
    if (value_from(value, OP_HINT) || (op && op_is(op, VIEW)))
        return at_start(p, sampler, op->operands[0]);
    if (!op || !ir_defined_in(p->loop, value))
        return sample_first(sampler, value);
    Value *operands[2];
    for (int i = 0; i < op->operand_count; i++) {
        operands[i] = at_start(p, sampler, op->operands[i]);
        if (!operands[i])
            return NULL;
    }
    return ir_build(&sampler->b, op->code, type_scalar(p->c, value->type->scalar), op->operand_count, operands, NULL);
}

static Value *without_constants(Value *value) {
    int64_t ignored;
    while (value_from(value, OP_ADD) && ir_as_const(value->op->operands[1], &ignored))
        value = value->op->operands[0];
    return value;
}

/* Whether no element wraps around from the first, and differences of such numbers fit 64 bits. */
static Value *is_moderate(Builder *b, Value *first) {
    int64_t most = interval_of_width(MIN(scalar_bits(first->type->scalar), 62)).most - MOST_CHANGE;
    return ir_compare(b, CMP_ULE, ir_binary_const(b, OP_ADD, first, most), ir_const(b, first->type, 2 * most));
}

/* While one side closes in on the other and has not passed it, it cannot have wrapped either. */
static void add_test(Peel *p, Op *test) {
    bool swapped = test->attr[0] >= CMP_GT, or_equal = test->attr[0] == CMP_LE || test->attr[0] == CMP_GE;
    Value *sides[2] = {test->operands[swapped], test->operands[!swapped]};
    Side small, big;
    p->facts = p->facts ? p->facts : facts_find(p->c);
    if (scalar_bits(sides[0]->type->scalar) < 32 || !read_side(p, sides[0], &small, MOST_DEPTH) ||
        !read_side(p, sides[1], &big, MOST_DEPTH) || small.slope < 0 || big.slope > 0 || small.slope == big.slope)
        return;
    Sampler sampler = {.b = ir_before(p->c, p->loop)};
    Builder *b = &sampler.b;
    Value *low = at_start(p, &sampler, sides[0]), *high = at_start(p, &sampler, sides[1]);
    if (!low || !high || without_constants(low) == without_constants(high))
        return; /* the second is the mask of a loop that only covers the diagonal */
    int64_t closing = (small.slope - big.slope) * p->step;
    Value *room = ir_binary(b, OP_SUB, ir_resize(b, high, TY_I64), ir_resize(b, low, TY_I64));
    room = ir_binary_const(b, OP_ADD, room, big.spread.least - small.spread.most + or_equal + closing - 1);
    Value *trips = ir_binary_const(b, OP_SDIV, ir_binary_const(b, OP_SMAX, room, 0), closing);
    trips = ir_select(b, ir_binary(b, OP_AND, is_moderate(b, low), is_moderate(b, high)), trips, ir_i64(b, 0));
    p->trips = p->trips ? ir_binary(b, OP_SMIN, p->trips, trips) : trips;
    PUSH(&p->c->s, p->tests, test);
}

static void add_tests_of(Peel *p, Value *mask, int depth) {
    Op *op = mask->op;
    bool known = !op || !depth || !ir_contains(p->loop, op) || p->tests.count == MOST_MASKS;
    for (int i = 0; i < p->tests.count; i++)
        known |= p->tests.at[i] == op;
    if (known)
        return;
    if (op->code == OP_CMP && op->attr[0] >= CMP_LT && op->attr[0] <= CMP_GE)
        add_test(p, op);
    for (int i = 0; (op_is(op, VIEW) || op->code == OP_AND) && i < op->operand_count; i++)
        add_tests_of(p, op->operands[i], depth - 1);
}

static void split(const Peel *p) {
    Op *loop = p->loop;
    Builder b = ir_before(p->c, loop);
    Value *start = loop->operands[FOR_START];
    Value *all_but_one = ir_binary_const(&b, OP_SUB, ir_cast(&b, OP_ZEXT, ir_trip_count(&b, loop), TY_I64), 1);
    Value *trips = ir_binary(&b, OP_SMIN, p->trips, ir_binary_const(&b, OP_SMAX, all_but_one, 0));
    Value *distance = ir_binary_const(&b, OP_MUL, ir_resize(&b, trips, start->type->scalar), p->step);
    /* The maximum changes nothing, but shows the facts that the index keeps its sign. */
    Value *middle = ir_binary(&b, OP_SMAX, ir_binary(&b, OP_ADD, start, distance), start);
    Cloner cloner = {0};
    Op *first = ir_clone(&b, &cloner, loop);
    first->operands[FOR_STOP] = loop->operands[FOR_START] = middle;
    for (int i = 0; i < loop->result_count; i++)
        loop->operands[FOR_INITIAL + i] = first->results[i];
    b = ir_before(p->c, first);
    for (int i = 0; i < p->tests.count; i++) {
        Value *mask = clone_lookup(&cloner, p->tests.at[i]->results[0]);
        ir_replace(mask, ir_const(&b, mask->type, 1));
        compile_remark(p->c, p->tests.at[i]->loc, "mask: tested only on the last trips, where it may fail");
    }
    ir_resolve(p->c);
}

static bool is_candidate(const Op *loop, int64_t *step) {
    int ops = 0;
    if (!flow_is_plain_loop(loop) || !ir_as_const(loop->operands[FOR_STEP], step) || *step <= 0 || !is_small(*step) ||
        scalar_bits(loop->operands[FOR_STEP]->type->scalar) < 32)
        return false;
    FOR_OPS_DEEP (op, loop)
        ops += op->code == OP_FOR || op->code == OP_LOOP ? MOST_OPS : 1;
    return ops < MOST_OPS && flow_contains(loop, OP_DOT);
}

void pass_peel(Compile *c) {
    VEC(Peel) loops = {0};
    FOR_OPS_DEEP (op, c->kernel) {
        Peel p = {.c = c, .loop = op};
        if (feature_on(c, FEATURE_PEEL) && is_candidate(op, &p.step))
            PUSH(&c->s, loops, p);
    }
    int ops = c->op_count;
    for (Peel *p = loops.at; p < loops.at + loops.count; p++) {
        FOR_OPS (op, p->loop->regions[0])
            if (op->code == OP_SELECT && type_elements(op->results[0]->type) >= LEAST_ELEMENTS)
                add_tests_of(p, op->operands[0], MOST_DEPTH);
        if (p->tests.count)
            split(p);
    }
    if (c->op_count > ops)
        pass_tidy(c);
}
