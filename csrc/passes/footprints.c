/* See footprints.h. An address is written as a constant, a step for each index bit, scaled scalars, and a multiple of
 * some power of two for all that is left. Two accesses miss each other if their bytes fall into different runs modulo
 * a power of two. That is at most 2^32, so indices that wrap change nothing. */
#include "passes/footprints.h"

#include "ir/layout.h"
#include "passes/coalesce.h"
#include "passes/fact.h"
#include "passes/flow.h"

enum { MAX_TERMS = 8, MAX_VISITS = 64, WIDTH = 32 };

typedef struct Term {
    const Value *scalar;
    uint32_t scale;
    int zeros;   /* of the product */
    bool varies; /* from trip to trip of some loop */
} Term;

struct Footprint {
    uint32_t constant, steps[MAX_INDEX_BITS];
    int bytes, index_bits;
    int zeros; /* of all that is left */
    int count;
    Term terms[MAX_TERMS];
};

typedef struct Search {
    Facts *facts;
    Footprint *found;
    int visits;
} Search;

static void add_opaque(const Search *s, Value *value, uint32_t scale) {
    Footprint *f = s->found;
    int zeros = MIN(__builtin_ctz(scale) + fact_zeros(fact_of(s->facts, value), 0), WIDTH);
    if (value->type->rank || f->count == MAX_TERMS) {
        f->zeros = MIN(f->zeros, zeros);
        return;
    }
    const Op *place = value->op ? value->op : value->region->first;
    f->terms[f->count++] = (Term){value, scale, zeros, flow_enclosing_loop(place)};
}

static void add_scaled(Search *s, Value *value, uint32_t scale, const BitMap *index);

/* False if the op is not linear in its operands modulo 2^32. `index` leads from the access's elements to the op's. */
static bool add_operands(Search *s, const Op *op, uint32_t scale, const BitMap *index) {
    int64_t known = 0;
    if (op_is(op, VIEW)) {
        BitMap view = view_map(op), inner = *index;
        for (int bit = 0; bit < inner.bits; bit++)
            inner.basis[bit] = bitmap_apply(&view, inner.basis[bit]);
        add_scaled(s, op->operands[0], scale, &inner);
        return true;
    }
    switch (op->code) {
    case OP_RANGE:
        for (int bit = 0; bit < index->bits; bit++)
            s->found->steps[bit] += scale * index->basis[bit];
        /* fall through */
    case OP_CONST: s->found->constant += scale * (uint32_t)op->attr[0]; return true;
    case OP_ADD: add_scaled(s, op->operands[1], scale, index); break;
    case OP_SUB: add_scaled(s, op->operands[1], -scale, index); break;
    case OP_ADDPTR: add_scaled(s, op->operands[1], scale * (uint32_t)op->attr[0], index); break;
    case OP_MUL:
    case OP_SHL:
        if (!ir_as_const(op->operands[1], &known) || (op->code == OP_SHL && (uint64_t)known >= WIDTH))
            return false;
        scale = op->code == OP_SHL ? scale << known : scale * (uint32_t)known;
        break;
    case OP_HINT:
    case OP_CONVERT:
    case OP_TRUNC:
    case OP_SEXT:
    case OP_ZEXT:
        if (scalar_bits(op->operands[0]->type->scalar) < WIDTH)
            return false;
        break;
    default: return false;
    }
    add_scaled(s, op->operands[0], scale, index);
    return true;
}

static void add_scaled(Search *s, Value *value, uint32_t scale, const BitMap *index) {
    if (scale && !(value->op && s->visits++ < MAX_VISITS && add_operands(s, value->op, scale, index)))
        add_opaque(s, value, scale);
}

const Footprint *footprint_of(Facts *facts, const Op *access) {
    if ((access->code != OP_LOAD && access->code != OP_STORE) || access->attr[ATTR_VOLATILE])
        return NULL;
    Value *pointer = access->operands[ACCESS_POINTER];
    BitMap index = {.bits = type_index_bits(pointer->type)};
    for (int bit = 0; bit < index.bits; bit++)
        index.basis[bit] = 1U << bit;
    Search s = {facts, NEW(&facts_compile(facts)->s, Footprint), 0};
    *s.found = (Footprint){.bytes = access_bytes(access), .index_bits = index.bits, .zeros = WIDTH};
    add_scaled(&s, pointer, 1, &index);
    return s.found;
}

/* The low bits in which the scalars add the same to both addresses. */
static int agreeing_bits(const Footprint *x, const Footprint *y, bool earlier_trip) {
    int bits = MIN(x->zeros, y->zeros);
    bool paired[MAX_TERMS] = {0};
    for (int i = 0; i < x->count; i++) {
        const Term *term = &x->terms[i];
        int j = 0;
        while (j < y->count && (paired[j] || y->terms[j].scalar != term->scalar || y->terms[j].scale != term->scale))
            j++;
        if (j < y->count && !(earlier_trip && term->varies))
            paired[j] = true;
        else
            bits = MIN(bits, term->zeros);
    }
    for (int j = 0; j < y->count; j++)
        bits = paired[j] ? bits : MIN(bits, y->terms[j].zeros);
    return bits;
}

typedef struct Run {
    uint64_t first, length;
} Run;

/* Holds all the access's bytes modulo the period, and may go round. */
static Run run_of(const Footprint *f, uint64_t period) {
    Run run = {f->constant, (uint64_t)f->bytes};
    for (int bit = 0; bit < f->index_bits; bit++) {
        uint64_t up = f->steps[bit] & (period - 1), down = period - up;
        run.first -= down < up ? down : 0;
        run.length += MIN(up, down);
    }
    return run;
}

bool footprints_apart(const Footprint *x, const Footprint *y, bool earlier_trip) {
    if (!x || !y || x->constant == y->constant)
        return false;
    for (int bits = agreeing_bits(x, y, earlier_trip); bits > 0; bits--) {
        uint64_t period = (uint64_t)1 << bits;
        Run a = run_of(x, period), b = run_of(y, period);
        uint64_t gap = (b.first - a.first) & (period - 1);
        if (a.length <= gap && b.length <= period - gap)
            return true;
    }
    return false;
}

/* Each step must pass all smaller ones together. */
bool footprint_is_distinct(const Footprint *f) {
    if (!f)
        return false;
    uint64_t period = (uint64_t)1 << f->zeros, sizes[MAX_INDEX_BITS], all = (uint64_t)f->bytes;
    for (int bit = 0; bit < f->index_bits; bit++) {
        uint64_t up = f->steps[bit] & (period - 1);
        all += sizes[bit] = MIN(up, period - up);
    }
    for (int bit = 0; bit < f->index_bits; bit++) {
        uint64_t below = (uint64_t)f->bytes;
        for (int other = 0; other < f->index_bits; other++)
            below += other != bit && sizes[other] <= sizes[bit] ? sizes[other] : 0;
        if (sizes[bit] < below)
            return false;
    }
    return !f->index_bits || all <= period;
}
