/* Loads once what a tile repeats, as packed weights, group scales and broadcast addresses do: the load shrinks to its
 * distinct elements and views repeat them. A remainder that the facts fix, such as the place of a packed value in its
 * word, becomes a repeated range, so that each register gets a constant. Needs padded shapes; runs before coalesce. */
#include "passes/fact.h"
#include "passes/passes.h"
#include "passes/sample.h"

enum { MOST_MASK_DEPTH = 6 };

/* A tile as the repetition of a smaller one. */
typedef struct Repetition {
    const Type *full, *distinct;
    BitMap first; /* from an index of `distinct` to the first element of `full` that repeats it */
    /* Each axis is cut where its bits turn from repeated to distinct; `narrow` has 1 for the repeated pieces. */
    int rank, wide[MAX_TILE_BITS], narrow[MAX_TILE_BITS];
} Repetition;

static uint32_t all_bits(const Type *type) {
    return (1U << type_index_bits(type)) - 1;
}

static bool describe(Compile *c, const Type *full, uint32_t repeated, Repetition *r) {
    int shape[MAX_RANK] = {0};
    *r = (Repetition){.full = full};
    for (int axis = 0; axis < full->rank; axis++) {
        int shift = type_axis_shift(full, axis), top = shift + type_axis_bits(full, axis) - 1;
        shape[axis] = 1 << __builtin_popcount(type_axis_mask(full, axis) & ~repeated);
        for (int bit = top; bit >= shift; bit--) {
            bool repeats = repeated >> bit & 1;
            if (bit == top || repeats != (repeated >> (bit + 1) & 1)) {
                r->wide[r->rank] = 1;
                r->narrow[r->rank++] = 1;
            }
            r->wide[r->rank - 1] *= 2;
            r->narrow[r->rank - 1] *= repeats ? 1 : 2;
        }
    }
    FOR_BITS (bit, all_bits(full) & ~repeated)
        r->first.basis[r->first.bits++] = 1U << bit;
    r->distinct = type_tile(c, full->scalar, r->first.bits ? full->rank : 0, shape);
    return repeated && r->rank <= MAX_RANK;
}

static Value *repeat(Builder *b, const Repetition *r, Value *distinct) {
    if (!distinct->type->rank)
        return ir_stretch(b, distinct, r->full);
    Value *narrow = ir_reshape(b, distinct, r->rank, r->narrow);
    Value *wide = ir_stretch(b, narrow, type_tile(b->c, r->full->scalar, r->rank, r->wide));
    return ir_reshape(b, wide, r->full->rank, r->full->shape);
}

/* ---- Loads ---- */

static bool never_falls(Facts *facts, Value *value, uint32_t bits) {
    const Fact *fact = fact_of(facts, value);
    bool rises = !(bits & ~fact_exact_steps(fact, scalar_bits(value->type->scalar)));
    FOR_BITS (bit, bits)
        rises &= fact->step[bit] >= 0;
    return rises;
}

/* Whether the mask holds with these index bits clear wherever it holds at all. */
static bool first_is_live(Facts *facts, Value *mask, uint32_t bits, int depth) {
    mask = ir_current(mask);
    const Op *op = mask->op;
    if (!(bits & ~fact_same(fact_of(facts, mask))))
        return true;
    if (!op || !depth)
        return false;
    if (op_is(op, VIEW)) {
        BitMap map = view_map(op);
        return first_is_live(facts, op->operands[0], bitmap_apply(&map, bits), depth - 1);
    }
    if (op->code == OP_AND)
        return first_is_live(facts, op->operands[0], bits, depth - 1) &&
               first_is_live(facts, op->operands[1], bits, depth - 1);
    if (op->code != OP_CMP || op->attr[0] < CMP_LT || op->attr[0] > CMP_GE)
        return false;
    bool swapped = op->attr[0] >= CMP_GT;
    return never_falls(facts, op->operands[swapped], bits) &&
           !(bits & ~fact_same(fact_of(facts, op->operands[!swapped])));
}

typedef struct Repeats {
    uint32_t bits;
    bool masked_again; /* the mask or the masked value varies along them */
    uint64_t hopes;
} Repeats;

static Repeats repeats_of(Facts *facts, const Op *load) {
    const Fact *pointer = fact_of(facts, load->operands[ACCESS_POINTER]);
    const Fact *mask = fact_of(facts, load->operands[ACCESS_MASK]), *result = fact_of(facts, load->results[0]);
    uint32_t same_address = fact_same(pointer) & all_bits(load->results[0]->type);
    Repeats repeats = {same_address & fact_same(result), false, pointer->hopes | mask->hopes | result->hopes};
    if (!repeats.bits && first_is_live(facts, load->operands[ACCESS_MASK], same_address, MOST_MASK_DEPTH))
        return (Repeats){same_address, true, repeats.hopes};
    return repeats;
}

static bool compact_load(Facts *facts, Facts *hopeful, Op *load) {
    Compile *c = facts_compile(facts);
    Repeats repeats = repeats_of(facts, load), hoped = repeats_of(hopeful, load);
    if (__builtin_popcount(hoped.bits) > __builtin_popcount(repeats.bits) && facts_rely_on(facts, hoped.hopes))
        repeats = hoped;
    Repetition r;
    if (!describe(c, load->results[0]->type, repeats.bits, &r))
        return false;
    Sampler sampler = {.b = ir_before(c, load)};
    Builder *b = &sampler.b;
    Value *mask = ir_current(load->operands[ACCESS_MASK]), *other = ir_current(load->operands[ACCESS_VALUE]);
    Value *operands[] = {load->operands[ACCESS_POINTER], mask,
                         repeats.masked_again ? ir_const(b, other->type, 0) : other};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        operands[i] = sample_tile(&sampler, operands[i], r.distinct, &r.first);
        if (!operands[i])
            return false;
    }
    Op *distinct = ir_create(b, OP_LOAD, COUNT_OF(operands), operands);
    memcpy(distinct->attr, load->attr, sizeof load->attr);
    Value *tile = repeat(b, &r, ir_add_result(c, distinct, r.distinct));
    ir_replace(load->results[0], repeats.masked_again ? ir_select(b, mask, tile, other) : tile);
    ir_remove(load);
    compile_remark(c, load->loc, "load: each value is used %d times and loaded once",
                   1 << __builtin_popcount(repeats.bits));
    return true;
}

/* ---- Remainders ---- */

/* Whether the tile repeats 0, step, 2 * step and so on, plus a constant. */
static bool repeats_range(const Fact *fact, const Type *type) {
    uint32_t moving = all_bits(type) & ~fact_same(fact);
    if (all_bits(type) & ~fact->known || !moving || moving == all_bits(type) || fact->range.least < 0 ||
        log2_ceil((uint64_t)fact->range.most + 1) > fact->rest.bits)
        return false;
    Wide step = fact->step[__builtin_ctz(moving)];
    FOR_BITS (bit, moving) {
        if (fact->step[bit] != step)
            return false;
        step *= 2;
    }
    return true;
}

static bool compact_remainder(Facts *facts, Facts *hopeful, Op *op) {
    Value *result = op->results[0];
    const Fact *fact = fact_of(facts, result);
    if (!repeats_range(fact, result->type))
        fact = fact_of(hopeful, result);
    Repetition r;
    if (!repeats_range(fact, result->type) || !describe(facts_compile(facts), result->type, fact_same(fact), &r) ||
        !facts_rely_on(facts, fact->hopes))
        return false;
    Builder b = ir_before(facts_compile(facts), op);
    Value *counted = ir_resize(&b, ir_range(&b, 0, 1 << r.first.bits), result->type->scalar);
    Value *scaled = ir_binary_const(&b, OP_MUL, counted, fact->step[__builtin_ctz(r.first.basis[0])]);
    ir_replace(result, repeat(&b, &r, ir_binary_const(&b, OP_ADD, scaled, (int64_t)fact->rest.value)));
    return true;
}

static bool is_candidate(const Op *op) {
    if (op->result_count != 1 || type_elements(op->results[0]->type) == 1)
        return false;
    if (op->code == OP_LOAD)
        return !op->attr[ATTR_VOLATILE];
    return (op->code == OP_SREM || op->code == OP_UREM || op->code == OP_AND) && op->results[0]->type->scalar != TY_I1;
}

void pass_compact(Compile *c) {
    OpList candidates = {0};
    bool divides = false;
    FOR_OPS_DEEP (op, c->kernel) {
        if (feature_on(c, FEATURE_COMPACT) && is_candidate(op))
            PUSH(&c->s, candidates, op);
        divides |= (op->code == OP_SDIV || op->code == OP_SREM) && op->results[0]->type->rank;
    }
    if (!candidates.count)
        return;
    Facts *facts = facts_find(c), *hopeful = divides ? facts_hopeful(facts) : facts;
    bool changed = false;
    for (int i = 0; i < candidates.count; i++)
        changed |=
            (candidates.at[i]->code == OP_LOAD ? compact_load : compact_remainder)(facts, hopeful, candidates.at[i]);
    if (changed)
        pass_tidy(c);
}
