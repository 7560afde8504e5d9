/* The fact of an op's result, from those of its operands. Each rule takes time in proportion to the index bits.
 *
 * Most rules first choose the index bits whose steps survive, and then compute the result's residue from the operands'
 * at the elements where those bits are clear. Division, comparison and extension rest on one observation: values that
 * stay inside an aligned block of 2^k numbers neither wrap nor change sign. */
#include "ir/layout.h"
#include "passes/fact.h"

enum { ALL_BITS = (1 << MAX_TILE_BITS) - 1 };
/* Programs promise whole tiles to be contiguous where only each vector is, as with `offsets % size` at an edge. */
enum { TRUSTED_RUN_BITS = 4 };
enum { ALIGNED_BITS = 3 }; /* rows that start at such multiples have long enough runs without a guard */
enum { SIGN_DEPTH = 10 };
enum { RARE_BITS = 3 }; /* what changes once in 2^this neighbours is guessed to stay the same */

static uint64_t low_mask(int bits) {
    return bits >= 64 ? UINT64_MAX : ((uint64_t)1 << bits) - 1;
}

static int64_t wrapped(uint64_t x, int width) {
    return (int64_t)(x << (64 - width)) >> (64 - width);
}

static int trailing_zeros(uint64_t x) {
    return x ? __builtin_ctzll(x) : 64;
}

static Wide magnitude(Wide x) {
    return x < 0 ? -x : x;
}

static int width_of(const Type *type) {
    return scalar_bits(type->scalar);
}

static uint32_t bits_of(const Type *type) {
    return (uint32_t)low_mask(type_index_bits(type)) & ALL_BITS;
}

static Residue residue(uint64_t value, int bits) {
    bits = MIN(bits, 64);
    return (Residue){bits, value & low_mask(bits)};
}

static int residue_zeros(Residue r) {
    return MIN(r.bits, trailing_zeros(r.value));
}

/* The residue of the elements whose index bits `clear` are clear. */
static Residue rest_at(const Fact *f, uint32_t clear) {
    int bits = f->rest.bits;
    FOR_BITS (bit, f->known & ~clear)
        bits = MIN(bits, trailing_zeros((uint64_t)f->step[bit]));
    return residue(f->rest.value, bits);
}

int fact_zeros(const Fact *fact, uint32_t clear) {
    return residue_zeros(rest_at(fact, clear));
}

uint32_t fact_same(const Fact *fact) {
    uint32_t same = 0;
    FOR_BITS (bit, fact->known)
        same |= fact->step[bit] ? 0 : 1U << bit;
    return same;
}

int fact_run_bits(const Fact *fact, const Type *type, int axis, int64_t step) {
    int shift = type_axis_shift(type, axis), run = 0;
    while (run < type_axis_bits(type, axis) && shift + run < MAX_TILE_BITS && fact->known >> (shift + run) & 1 &&
           fact->step[shift + run] == step * ((int64_t)1 << run))
        run++;
    return run;
}

static void set_step(Fact *f, uint32_t bit, int64_t step) {
    f->known |= 1U << bit;
    f->step[bit] = step;
}

static void set_same(Fact *f, uint32_t bits) {
    FOR_BITS (bit, bits)
        set_step(f, bit, 0);
}

static void copy_steps(Fact *f, const Fact *from, uint32_t bits) {
    FOR_BITS (bit, bits)
        set_step(f, bit, from->step[bit]);
}

static void keep_steps(Fact *f, uint32_t bits) {
    f->rest = rest_at(f, bits);
    FOR_BITS (bit, f->known & ~bits)
        f->step[bit] = 0;
    f->known &= bits;
}

/* The index bits whose steps are multiples of 2^level. */
static uint32_t steps_above(const Fact *f, int level) {
    uint32_t bits = 0;
    FOR_BITS (bit, f->known)
        bits |= trailing_zeros((uint64_t)f->step[bit]) >= level ? 1U << bit : 0;
    return bits;
}

static void scale_guesses(Fact *f, const Fact *from, int by) {
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        f->guess[bit] =
            (int8_t)(from->guess[bit] == GUESS_SAME ? GUESS_SAME : MIN(MAX(from->guess[bit] + by, -64), 64));
}

static void widest_guesses(Fact *f, const Fact *x, const Fact *y) {
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        f->guess[bit] = (int8_t)MAX(x->guess[bit], y->guess[bit]);
}

static void forget_rare_changes(Fact *f, int most) {
    for (int bit = 0; bit < MAX_TILE_BITS; bit++)
        f->guess[bit] = (int8_t)(f->guess[bit] <= most ? GUESS_SAME : f->guess[bit]);
}

static bool is_constant(const Fact *f) {
    return f->range.least == f->range.most;
}

static bool is_natural(const Fact *f) {
    return f->range.least >= 0;
}

/* Takes the bounds if the type holds them. */
static bool set_range(Fact *f, Wide least, Wide most, int width) {
    Interval whole = interval_of_width(width);
    bool fits = least >= whole.least && most <= whole.most;
    f->range = fits ? (Interval){(int64_t)least, (int64_t)most} : whole;
    return fits;
}

static bool set_hull(Fact *f, const Wide corners[4], int width) {
    return set_range(f, MIN(MIN(corners[0], corners[1]), MIN(corners[2], corners[3])),
                     MAX(MAX(corners[0], corners[1]), MAX(corners[2], corners[3])), width);
}

static Fact blank(int width) {
    Fact f = {.range = interval_of_width(width)};
    memset(f.guess, GUESS_FAR, sizeof f.guess);
    return f;
}

Fact fact_unknown(const Type *type) {
    return blank(width_of(type));
}

void fact_tighten(Fact *fact, const Type *type) {
    if (scalar_is_int(type->scalar)) {
        Residue all = rest_at(fact, 0);
        Wide mask = low_mask(all.bits), least = fact->range.least, most = fact->range.most;
        least += ((Wide)all.value - least) & mask;
        most -= (most - (Wide)all.value) & mask;
        if (least <= most) /* else a promise was false, or the code never runs */
            fact->range = (Interval){(int64_t)least, (int64_t)most};
        if (is_constant(fact)) {
            set_same(fact, bits_of(type));
            fact->rest = residue((uint64_t)fact->range.least, width_of(type));
        }
    }
    FOR_BITS (bit, fact->known)
        fact->guess[bit] = (int8_t)(fact->step[bit] ? log2_ceil((uint64_t)magnitude(fact->step[bit])) : GUESS_SAME);
}

static Fact constant(const Type *type, int64_t value) {
    Fact f = fact_unknown(type);
    f.range = (Interval){value, value};
    set_same(&f, bits_of(type));
    f.rest = residue((uint64_t)value, width_of(type));
    memset(f.guess, GUESS_SAME, sizeof f.guess);
    return f;
}

/* ---- Blocks ---- */

/* Whether the steps never carry out of the low `level` bits. If so, those bits of any element lie in `low`, and the
 * index bits `inside` change no others. */
static bool splits_at(const Fact *f, int level, Interval *low, uint32_t *inside) {
    if (level > f->rest.bits || level > 62)
        return false;
    int64_t size = (int64_t)1 << level;
    Wide least = f->rest.value & low_mask(level), most = least;
    *inside = 0;
    FOR_BITS (bit, f->known) {
        int64_t step = f->step[bit];
        if (step > -size && step < size)
            *inside |= 1U << bit;
        else
            step &= size - 1;
        *(step < 0 ? &least : &most) += step;
    }
    *low = (Interval){(int64_t)least, (int64_t)most};
    return least >= 0 && most < size;
}

/* The index bits that move an element only within its aligned block of 2^level numbers. */
static uint32_t within_blocks(const Fact *f, int level) {
    uint32_t bits = fact_same(f), inside;
    Interval low;
    for (level = MIN(level, f->rest.bits); level > 0 && bits != f->known; level--)
        if (splits_at(f, level, &low, &inside))
            bits |= inside;
    return bits;
}

uint32_t fact_exact_steps(const Fact *fact, int width) {
    uint32_t bits = within_blocks(fact, width - 1);
    FOR_BITS (bit, fact->known)
        if ((Wide)fact->range.most - fact->range.least + magnitude(fact->step[bit]) < (Wide)1 << width)
            bits |= 1U << bit;
    return bits;
}

static uint32_t exact_steps(const Fact *f, int width, bool is_signed) {
    return is_signed || is_natural(f) ? fact_exact_steps(f, width) : within_blocks(f, width - 1);
}

/* ---- Arithmetic ---- */

static Fact sum(const Fact *x, const Fact *y, bool subtract, int width) {
    Fact f = blank(width);
    uint64_t sign = subtract ? UINT64_MAX : 1;
    FOR_BITS (bit, x->known & y->known)
        set_step(&f, bit, wrapped((uint64_t)x->step[bit] + sign * (uint64_t)y->step[bit], width));
    Residue a = rest_at(x, f.known), b = rest_at(y, f.known);
    f.rest = residue(a.value + sign * b.value, MIN(a.bits, b.bits));
    Wide least = x->range.least, most = x->range.most;
    f.never_wraps = subtract ? set_range(&f, least - y->range.most, most - y->range.least, width)
                             : set_range(&f, least + y->range.least, most + y->range.most, width);
    widest_guesses(&f, x, y);
    return f;
}

static int likely_size(const Fact *f) {
    if (is_constant(f))
        return log2_ceil((uint64_t)magnitude(f->range.least));
    return is_natural(f) && f->range.most == 1 ? 0 : GUESS_FACTOR;
}

static Fact product(const Fact *x, const Fact *y, int width) {
    if (is_constant(x) && !is_constant(y))
        return product(y, x, width);
    Fact f = blank(width), other;
    set_same(&f, fact_same(x) & fact_same(y));
    if (is_constant(y))
        FOR_BITS (bit, x->known)
            set_step(&f, bit, wrapped((uint64_t)x->step[bit] * (uint64_t)y->range.least, width));
    Residue a = rest_at(x, f.known), b = rest_at(y, f.known);
    f.rest = residue(a.value * b.value, MIN(width, MIN(a.bits + residue_zeros(b), b.bits + residue_zeros(a))));
    Wide least = x->range.least, most = x->range.most;
    f.never_wraps = set_hull(
        &f, (Wide[]){least * y->range.least, least * y->range.most, most * y->range.least, most * y->range.most},
        width);
    scale_guesses(&f, x, likely_size(y));
    scale_guesses(&other, y, likely_size(x));
    widest_guesses(&f, &f, &other);
    return f;
}

static Residue shifted_down(Residue r, int by) {
    return r.bits > by ? residue(r.value >> by, r.bits - by) : (Residue){0};
}

static Fact quotient(const Fact *x, const Fact *y, bool is_signed, int width) {
    Fact f = blank(width);
    bool floors = !is_signed || is_natural(x);
    int64_t divisor = is_constant(y) ? MAX(y->range.least, 0) : 0;
    set_same(&f, fact_same(y) & (floors ? within_blocks(x, MIN(fact_zeros(y, 0), width - 1)) : fact_same(x)));
    if (divisor && floors)
        FOR_BITS (bit, exact_steps(x, width, is_signed))
            if (x->step[bit] % divisor == 0)
                set_step(&f, bit, x->step[bit] / divisor);
    int shift = trailing_zeros((uint64_t)divisor);
    if (is_pow2((uint64_t)divisor) && (floors || fact_zeros(x, f.known) >= shift))
        f.rest = shifted_down(rest_at(x, f.known), shift);

    Wide least = x->range.least, most = x->range.most, low = MAX(y->range.least, 1), high = y->range.most;
    if (!is_signed && !is_natural(x)) {
        if (y->range.least > 1)
            set_range(&f, 0, (Wide)low_mask(width) / low, width);
    } else if (is_natural(y) && high > 0) {
        set_hull(&f, (Wide[]){least / low, least / high, most / low, most / high}, width);
    } else {
        Wide bound = MAX(magnitude(least), magnitude(most));
        set_range(&f, is_signed ? -bound : 0, bound, width);
    }
    scale_guesses(&f, x, -likely_size(y));
    forget_rare_changes(&f, -RARE_BITS);
    widest_guesses(&f, &f, y);
    return f;
}

static Fact remainder_of(const Fact *x, const Fact *y, bool is_signed, int width) {
    if (is_natural(x) && x->range.most < y->range.least)
        return *x;
    Fact f = blank(width);
    int level = MIN(fact_zeros(y, 0), width - 1);
    bool floors = !is_signed || is_natural(x);
    copy_steps(&f, x, fact_same(y) & (floors ? within_blocks(x, level) : fact_same(x)));
    if (floors && is_constant(y) && y->range.least > 0)
        FOR_BITS (bit, is_pow2((uint64_t)y->range.least) ? x->known : exact_steps(x, width, is_signed))
            if (x->step[bit] % y->range.least == 0)
                set_step(&f, bit, 0);
    Residue rest = rest_at(x, f.known);
    f.rest = residue(rest.value, MIN(rest.bits, level));

    Wide bound = MAX(MAX(magnitude(y->range.least), magnitude(y->range.most)) - 1, 0);
    if (is_signed)
        set_range(&f, MIN(MAX(x->range.least, -bound), 0), MAX(MIN(x->range.most, bound), 0), width);
    else if (is_natural(y))
        set_range(&f, 0, is_natural(x) ? MIN(x->range.most, bound) : bound, width);
    else if (is_natural(x))
        set_range(&f, 0, x->range.most, width);
    widest_guesses(&f, x, y);
    return f;
}

/* A tight bound below zero means that the program does reach it, as with the padding of a convolution; unless it is
 * only what a division left of the sign of an argument. */
static bool is_likely_natural(Facts *facts, Value *value, int depth) {
    int64_t least = fact_of(facts, value)->range.least;
    const Op *op = ir_current(value)->op;
    if (least >= 0 || least <= -(1 << 30))
        return true;
    if (!op || !depth)
        return false;
    switch (op->code) {
    case OP_ADD:
    case OP_MUL:
    case OP_SMIN:
        if (!is_likely_natural(facts, op->operands[1], depth - 1))
            return false;
        /* fall through */
    case OP_SDIV:
    case OP_SREM:
    case OP_SHL:
    case OP_ASHR:
    case OP_SEXT:
    case OP_HINT: return is_likely_natural(facts, op->operands[0], depth - 1);
    default: return op_is(op, VIEW) && is_likely_natural(facts, op->operands[0], depth - 1);
    }
}

/* Division rounds toward zero, so a block of negative dividends straddles two quotients. */
static Fact division(Facts *facts, Op *op, const Fact *x, const Fact *y, int width) {
    bool is_signed = op->code == OP_SDIV || op->code == OP_SREM;
    Fact (*rule)(const Fact *, const Fact *, bool, int) =
        op->code == OP_SDIV || op->code == OP_UDIV ? quotient : remainder_of;
    Fact proved = rule(x, y, is_signed, width);
    if (!is_signed || is_natural(x) || x->range.most < 0 || x->known == fact_same(x) ||
        !is_likely_natural(facts, op->operands[0], SIGN_DEPTH))
        return proved;
    Fact natural = *x;
    natural.range.least = 0;
    Fact hoped = rule(&natural, y, true, width);
    hoped.hopes = hoped.known & ~proved.known ? facts_hope(facts, op->operands[0], HOPE_NATURAL) : 0;
    return hoped.hopes ? hoped : proved;
}

static Fact shift_left(const Type *type, const Fact *x, const Fact *y) {
    int width = width_of(type);
    Fact f = blank(width);
    if (is_constant(y)) {
        Fact factor = constant(type, wrapped((uint64_t)1 << y->range.least, width));
        f = product(x, &factor, width);
        f.never_wraps &= y->range.least < width - 1;
        return f;
    }
    f.rest = residue(0, MIN(fact_zeros(x, 0) + (int)y->range.least, width));
    if (is_natural(x))
        set_range(&f, x->range.least, (Wide)x->range.most << y->range.most, width);
    return f;
}

static Fact shift_right(const Fact *x, const Fact *y, bool is_signed, int width) {
    Fact f = blank(width);
    int low = (int)y->range.least, high = (int)y->range.most;
    set_same(&f, within_blocks(x, low) & fact_same(y));
    if (low == high) {
        FOR_BITS (bit, exact_steps(x, width, is_signed) & steps_above(x, low))
            set_step(&f, bit, x->step[bit] >> low);
        f.rest = shifted_down(rest_at(x, f.known), low);
    }
    Wide least = x->range.least, most = x->range.most;
    if (is_signed || is_natural(x))
        set_hull(&f, (Wide[]){least >> low, least >> high, most >> low, most >> high}, width);
    else
        set_range(&f, 0, low_mask(width) >> low, width);
    scale_guesses(&f, x, -low);
    widest_guesses(&f, &f, y);
    return f;
}

/* ---- Bits ---- */

/* The steps of `x` that survive an and, or or xor with `y`. */
static void bitwise_steps(Fact *f, Opcode code, const Fact *x, const Fact *y, int width) {
    Residue all = rest_at(y, 0);
    int zeros = MIN(residue_zeros(all), width - 1), ones = MIN(trailing_zeros(~all.value), width - 1);
    copy_steps(f, x, within_blocks(x, code == OP_AND ? ones : zeros) & fact_same(y));
    if (code != OP_XOR)
        set_same(f, within_blocks(x, code == OP_AND ? zeros : ones) & fact_same(y));
    if (!is_natural(y) && y->range.most >= 0)
        return;
    /* From `level` up, y is all sign bits. */
    int level = log2_ceil((uint64_t)(is_natural(y) ? y->range.most : ~y->range.least) + 1);
    uint32_t high = steps_above(x, level) & fact_same(y);
    if (is_natural(y) == (code != OP_AND))
        copy_steps(f, x, high);
    else if (code != OP_XOR)
        set_same(f, high);
}

static bool fits_below(const Fact *low, const Fact *high) {
    return is_natural(low) && (uint64_t)low->range.most <= low_mask(fact_zeros(high, 0));
}

static Fact bitwise(Opcode code, const Fact *x, const Fact *y, int width) {
    if (code != OP_AND && (fits_below(x, y) || fits_below(y, x)))
        return sum(x, y, false, width);
    if (code == OP_XOR && is_constant(y) && y->range.least == -1)
        return sum(y, x, true, width);
    Fact f = blank(width);
    bitwise_steps(&f, code, x, y, width);
    bitwise_steps(&f, code, y, x, width);

    Residue a = rest_at(x, f.known), b = rest_at(y, f.known);
    uint64_t in_a = low_mask(a.bits), in_b = low_mask(b.bits), sure = in_a & in_b;
    sure |= code == OP_AND ? (in_a & ~a.value) | (in_b & ~b.value) : code == OP_OR ? a.value | b.value : 0;
    f.rest = residue(code == OP_AND  ? a.value & b.value
                     : code == OP_OR ? a.value | b.value
                                     : a.value ^ b.value,
                     trailing_zeros(~sure));

    if (code == OP_AND && (is_natural(x) || is_natural(y)))
        f.range =
            (Interval){0, MIN(is_natural(x) ? x->range.most : INT64_MAX, is_natural(y) ? y->range.most : INT64_MAX)};
    else if (is_natural(x) && is_natural(y))
        f.range = (Interval){0, (int64_t)low_mask(log2_ceil((uint64_t)MAX(x->range.most, y->range.most) + 1))};
    widest_guesses(&f, x, y);
    return f;
}

static Fact logic(Opcode code, const Fact *x, const Fact *y) {
    Fact f = blank(1);
    if (code == OP_AND)
        f.range = (Interval){x->range.least & y->range.least, x->range.most & y->range.most};
    else if (code == OP_OR)
        f.range = (Interval){x->range.least | y->range.least, x->range.most | y->range.most};
    return f;
}

/* ---- Choices ---- */

static Fact less(const Fact *x, const Fact *y, bool or_equal, bool is_signed, int width) {
    Fact f = blank(1);
    uint32_t both = x->known & y->known;
    set_same(&f, fact_same(x) & fact_same(y));
    /* Where the low bits always compare alike, the blocks decide. */
    for (int level = MIN(MIN(x->rest.bits, y->rest.bits), width - 1); level > 0 && f.known != both; level--) {
        Interval a, b;
        uint32_t inside_a, inside_b;
        if (splits_at(x, level, &a, &inside_a) && splits_at(y, level, &b, &inside_b) &&
            (a.most < b.least + or_equal || a.least >= b.most + or_equal))
            set_same(&f, inside_a & inside_b);
    }
    if (is_signed || (is_natural(x) && is_natural(y)))
        f.range = (Interval){x->range.most < (Wide)y->range.least + or_equal,
                             x->range.least < (Wide)y->range.most + or_equal};
    widest_guesses(&f, x, y);
    forget_rare_changes(&f, GUESS_FACTOR); /* an index passes a bound once */
    return f;
}

static Fact comparison(Predicate predicate, const Fact *x, const Fact *y, int width) {
    bool is_signed = predicate < CMP_ULT;
    switch (predicate) {
    case CMP_LT:
    case CMP_ULT: return less(x, y, false, is_signed, width);
    case CMP_LE:
    case CMP_ULE: return less(x, y, true, is_signed, width);
    case CMP_GT:
    case CMP_UGT: return less(y, x, false, is_signed, width);
    case CMP_GE:
    case CMP_UGE: return less(y, x, true, is_signed, width);
    default: break;
    }
    Fact f = blank(1), difference = sum(x, y, true, width);
    set_same(&f, fact_same(&difference));
    if (x->range.most < y->range.least || y->range.most < x->range.least)
        f.range.least = f.range.most = predicate == CMP_NE;
    else if (is_constant(x) && is_constant(y))
        f.range.least = f.range.most = predicate == CMP_EQ;
    return f;
}

/* Of a value that is `x` or `y` element by element, where the choice is the same along `same`. */
static Fact choice(const Fact *x, const Fact *y, uint32_t same) {
    Fact f = {.range = {MIN(x->range.least, y->range.least), MAX(x->range.most, y->range.most)},
              .unit = x->unit ? x->unit : y->unit,
              .hopes = x->hopes | y->hopes};
    FOR_BITS (bit, x->known & y->known & same)
        if (x->step[bit] == y->step[bit])
            set_step(&f, bit, x->step[bit]);
    Residue a = rest_at(x, f.known), b = rest_at(y, f.known);
    f.rest = residue(a.value, MIN(MIN(a.bits, b.bits), trailing_zeros(a.value ^ b.value)));
    widest_guesses(&f, x, y);
    return f;
}

Fact fact_either(const Fact *x, const Fact *y) {
    return choice(x, y, ALL_BITS);
}

static Fact selection(const Fact *condition, const Fact *x, const Fact *y) {
    return !is_constant(condition) ? choice(x, y, fact_same(condition)) : condition->range.least ? *x : *y;
}

static Fact extreme(Opcode code, const Fact *x, const Fact *y, int width) {
    bool is_signed = code == OP_SMIN || code == OP_SMAX, takes_least = code == OP_SMIN || code == OP_UMIN;
    Fact below = less(x, y, false, is_signed, width), up_to = less(x, y, true, is_signed, width);
    const Fact *order = is_constant(&up_to) || (!is_constant(&below) && up_to.known > below.known) ? &up_to : &below;
    Fact f = takes_least ? selection(order, x, y) : selection(order, y, x);
    Interval a = x->range, b = y->range;
    if (is_signed || (is_natural(x) && is_natural(y)))
        f.range = takes_least ? (Interval){MIN(a.least, b.least), MIN(a.most, b.most)}
                              : (Interval){MAX(a.least, b.least), MAX(a.most, b.most)};
    else if (takes_least && (is_natural(x) || is_natural(y)))
        f.range = (Interval){0, is_natural(x) ? a.most : b.most};
    return f;
}

static Fact absolute(const Fact *x, int width) {
    if (is_natural(x))
        return *x;
    Fact f = blank(width);
    f.rest = residue(0, fact_zeros(x, 0));
    set_range(&f, 0, MAX(magnitude(x->range.least), magnitude(x->range.most)), width);
    scale_guesses(&f, x, 0);
    return f;
}

/* ---- Casts and pointers ---- */

static Fact extended(const Fact *x, int from, bool is_signed) {
    Fact f = *x;
    if (from == 1) {
        f.rest.bits = 0;
        f.rest.value = 0;
        f.range = is_signed ? (Interval){-x->range.most, -x->range.least} : x->range;
    } else if (from < 64) {
        keep_steps(&f, exact_steps(x, from, is_signed));
        if (!is_signed && !is_natural(x))
            f.range = (Interval){0, (int64_t)low_mask(from)};
    }
    return f;
}

/* A row that starts anywhere may wrap anywhere, and its steps are then lost in a wider type. */
static Fact sign_extended(Facts *facts, Value *value) {
    const Fact *x = fact_of(facts, value);
    int width = width_of(value->type);
    Fact proved = extended(x, width, true), bounded = *x;
    if (width != 32 || proved.known == x->known || x->range.most < 0 || x->rest.bits >= ALIGNED_BITS)
        return proved;
    bounded.range.least = MAX(x->range.least, hoped_least(HOPE_UNWRAPPED));
    Fact hoped = extended(&bounded, width, true);
    uint64_t hope = hoped.known & ~proved.known ? facts_hope(facts, value, HOPE_UNWRAPPED) : 0;
    hoped.hopes |= hope;
    return hope ? hoped : proved;
}

static Fact truncated(const Fact *x, int width) {
    Fact f = *x;
    if (width == 1)
        return blank(1);
    FOR_BITS (bit, f.known)
        f.step[bit] = wrapped((uint64_t)f.step[bit], width);
    f.rest = residue(f.rest.value, MIN(f.rest.bits, width));
    set_range(&f, x->range.least, x->range.most, width);
    return f;
}

static Fact advanced(Facts *facts, const Op *op, const Fact *pointer) {
    Fact wide = sign_extended(facts, op->operands[1]), scale = constant(op->results[0]->type, op->attr[0]);
    Fact bytes = product(&wide, &scale, 64), f = sum(pointer, &bytes, false, 64);
    f.range = interval_of_width(64);
    f.hopes = wide.hopes;
    f.unit = op->attr[0] == 1 && pointer->unit ? pointer->unit : (int)op->attr[0];
    return f;
}

/* ---- Hints ---- */

static void promise_run(Fact *f, const Type *type, const Op *hint) {
    int axis = (int)hint->attr[HINT_AXIS], shift = type_axis_shift(type, axis);
    int run = MIN(trailing_zeros((uint64_t)hint->attr[HINT_AMOUNT]), type_axis_bits(type, axis));
    int64_t step = hint->attr[HINT_KIND] == HINT_CONSTANT ? 0 : type->scalar == TY_PTR ? f->unit : 1;
    if (hint->attr[HINT_KIND] == HINT_CONTIGUOUS)
        run = step && type->scalar != TY_I1 ? MIN(run, TRUSTED_RUN_BITS) : 0;
    for (int bit = 0; bit < run && shift + bit < MAX_TILE_BITS; bit++)
        if (!(f->known >> (shift + bit) & 1)) {
            set_step(f, (uint32_t)(shift + bit), step << bit);
            f->guess[shift + bit] = (int8_t)(step ? log2_ceil((uint64_t)step) + bit : GUESS_SAME);
        }
}

/* The promise is about the first element of each contiguous run. A run may be longer than is proved here, and then the
 * proved runs start only at multiples of their own length. */
static void promise_multiple(Fact *f, const Type *type, const Op *hint) {
    int zeros = MIN(trailing_zeros((uint64_t)hint->attr[HINT_AMOUNT]), width_of(type));
    int unit_bits = type->scalar == TY_PTR ? log2_ceil((uint64_t)MAX(f->unit, 1)) : 0;
    for (int axis = 0; axis < type->rank; axis++) {
        int run = fact_run_bits(f, type, axis, (int64_t)1 << unit_bits), first = type_axis_shift(type, axis);
        if (run < type_axis_bits(type, axis) && first + run < MAX_TILE_BITS && !(f->known >> (first + run) & 1) &&
            (run || f->guess[first] <= unit_bits))
            zeros = MIN(zeros, unit_bits + run);
    }
    if (zeros > f->rest.bits)
        f->rest = residue(0, zeros);
}

/* Hints that are stacked on one value are read together, runs first. */
static Fact promised(Facts *facts, Op *op) {
    enum { MOST_STACKED = 3 * MAX_RANK };
    const Op *hints[MOST_STACKED];
    int count = 0;
    Value *value = op->results[0];
    for (; count < MOST_STACKED && value_from(value, OP_HINT); value = ir_current(value->op->operands[0]))
        hints[count++] = value->op;
    const Type *type = value->type;
    Fact f = *fact_of(facts, value);
    for (int i = 0; i < count; i++)
        if (hints[i]->attr[HINT_KIND] != HINT_MULTIPLE && hints[i]->attr[HINT_AMOUNT] > 0 &&
            hints[i]->attr[HINT_AXIS] < type->rank && !scalar_is_float(type->scalar))
            promise_run(&f, type, hints[i]);
    for (int i = 0; i < count; i++)
        if (hints[i]->attr[HINT_KIND] == HINT_MULTIPLE && hints[i]->attr[HINT_AMOUNT] > 0 &&
            !scalar_is_float(type->scalar))
            promise_multiple(&f, type, hints[i]);
    return f;
}

/* ---- Views ---- */

static bool is_padded(const Type *type) {
    return type_elements(type) == (int64_t)1 << type_index_bits(type);
}

static Fact viewed(const Op *op, const Value *result, const Fact *source) {
    Fact f = {.range = source->range, .unit = source->unit};
    BitMap map = view_map(op);
    bool by_bits = op->code != OP_RESHAPE || (is_padded(result->type) && is_padded(op->operands[0]->type));
    uint32_t followed = op->code == OP_SPLIT;
    FOR_BITS (bit, bits_of(result->type)) {
        int from = trailing_zeros(map.basis[bit]);
        f.guess[bit] = (int8_t)(by_bits && from < MAX_TILE_BITS ? source->guess[from] : GUESS_FAR);
        if (op->code == OP_JOIN && !bit)
            continue;
        if (by_bits && !map.basis[bit]) {
            set_step(&f, bit, 0);
        } else if (by_bits && from < MAX_TILE_BITS && source->known >> from & 1) {
            set_step(&f, bit, source->step[from]);
            followed |= 1U << from;
        }
    }
    f.rest = rest_at(source, followed);
    if (op->code == OP_SPLIT && result->index)
        f.rest = residue(f.rest.value + (uint64_t)source->step[0], f.rest.bits);
    return f;
}

static Fact counted(const Op *range) {
    const Type *type = range->results[0]->type;
    Fact f = fact_unknown(type);
    FOR_BITS (bit, bits_of(type))
        set_step(&f, bit, (int64_t)1 << bit);
    f.rest = residue((uint64_t)range->attr[0], 32);
    set_range(&f, range->attr[0], (Wide)range->attr[0] + type->shape[0] - 1, 32);
    return f;
}

Fact fact_of_loop_index(const Type *type, const Fact *start, const Fact *stop, const Fact *step) {
    Fact f = fact_unknown(type);
    f.rest = residue(start->rest.value, MIN(start->rest.bits, fact_zeros(step, 0)));
    f.range = start->range;
    if (step->range.most > 0 && stop->range.most > start->range.least)
        f.range.most = is_natural(step) ? stop->range.most - 1 : MAX(start->range.most, stop->range.most - 1);
    if (step->range.least < 0 && stop->range.least < start->range.most)
        f.range.least = step->range.most <= 0 ? stop->range.least + 1 : MIN(start->range.least, stop->range.least + 1);
    f.hopes = start->hopes | stop->hopes | step->hopes;
    fact_tighten(&f, type);
    return f;
}

/* ---- Ops ---- */

static Fact integer_rule(Facts *facts, Op *op, const Fact *x, const Fact *y) {
    const Type *type = op->results[0]->type;
    int width = width_of(op->operands[0]->type);
    if (op->code == OP_SEXT || op->code == OP_ZEXT)
        return op->code == OP_SEXT ? sign_extended(facts, op->operands[0]) : extended(x, width, false);
    if (width == 1)
        return logic(op->code, x, y);
    bool shifts = is_natural(y) && y->range.most < width;
    switch (op->code) {
    case OP_ADD:
    case OP_SUB: return sum(x, y, op->code == OP_SUB, width);
    case OP_MUL: return product(x, y, width);
    case OP_SDIV:
    case OP_UDIV:
    case OP_SREM:
    case OP_UREM: return division(facts, op, x, y, width);
    case OP_AND:
    case OP_OR:
    case OP_XOR: return bitwise(op->code, x, y, width);
    case OP_SHL: return shifts ? shift_left(type, x, y) : blank(width);
    case OP_LSHR:
    case OP_ASHR: return shifts ? shift_right(x, y, op->code == OP_ASHR, width) : blank(width);
    case OP_SMIN:
    case OP_SMAX:
    case OP_UMIN:
    case OP_UMAX: return extreme(op->code, x, y, width);
    case OP_ABS: return absolute(x, width);
    case OP_CMP: return comparison((Predicate)op->attr[0], x, y, width);
    case OP_TRUNC: return truncated(x, width_of(type));
    case OP_ADDPTR: return advanced(facts, op, x);
    case OP_BITCAST: return scalar_is_float(type->scalar) ? fact_unknown(type) : *x;
    default: return fact_unknown(type);
    }
}

static Fact rule(Facts *facts, Op *op, Value *result) {
    const Type *type = result->type;
    const Fact *x = op->operand_count ? fact_of(facts, op->operands[0]) : NULL;
    const Fact *y = op->operand_count > 1 ? fact_of(facts, op->operands[1]) : x;
    Fact f = fact_unknown(type);
    if (!x) {
        if (op->code == OP_PROGRAM_ID)
            f.range = (Interval){0, INT32_MAX - 1};
        else if (op->code == OP_NUM_PROGRAMS)
            f.range = (Interval){1, INT32_MAX};
        else if (op->code == OP_CONST && !scalar_is_float(type->scalar))
            f = constant(type, op->attr[0]);
        return op->code == OP_RANGE ? counted(op) : f;
    }
    switch (op->code) {
    case OP_SPLAT:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANS:
    case OP_SPLIT: return viewed(op, result, x);
    case OP_JOIN: f = fact_either(x, y); return viewed(op, result, &f);
    case OP_CONVERT: return *x;
    case OP_HINT: return promised(facts, op);
    case OP_SELECT: return selection(x, y, fact_of(facts, op->operands[2]));
    case OP_EXTERN:
    case OP_ASM:
    case OP_MAP: return f;
    default:
        return op_is(op, ELEMENTWISE) && !scalar_is_float(op->operands[0]->type->scalar) ? integer_rule(facts, op, x, y)
                                                                                         : f;
    }
}

/* Whether equal operand elements give equal result elements. */
static bool is_function(const Op *op) {
    return op->code == OP_LOAD ? !op->attr[ATTR_VOLATILE]
                               : op_is(op, PURE) && op_is(op, ELEMENTWISE) && op->code != OP_MAP;
}

Fact fact_derive(Facts *facts, Value *result) {
    Op *op = result->op;
    Fact f = rule(facts, op, result);
    uint32_t same = is_function(op) && op->operand_count ? bits_of(result->type) : 0;
    for (int i = 0; i < op->operand_count; i++) {
        const Fact *operand = fact_of(facts, op->operands[i]);
        same &= fact_same(operand);
        f.hopes |= operand->hopes;
    }
    set_same(&f, same);
    fact_tighten(&f, result->type);
    if (!f.known && !f.rest.bits && !scalar_is_int(result->type->scalar))
        f.hopes = 0;
    return f;
}
