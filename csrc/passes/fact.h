/* What is known of one value, and the rules that derive it. Only the index analyses use this; others use facts.h.
 *
 * A tile is described by index bit (see ir.h), so every view, reshapes included, only permutes the description. All
 * of it is exact for negative and wrapping values. A divisor is taken not to be 0, where the result is unspecified. */
#ifndef TP_PASSES_FACT_H
#define TP_PASSES_FACT_H

#include "passes/facts.h"

typedef __int128 Wide;

/* A number's low `bits` bits are `value`. */
typedef struct Residue {
    int bits;
    uint64_t value;
} Residue;

enum { GUESS_SAME = -100, GUESS_FACTOR = 8, GUESS_FAR = 24 };

typedef struct Fact {
    Interval range; /* signed, but 0 to 1 for an i1 */
    /* Setting a `known` index bit adds its `step` to any element, modulo the type's width. Other steps are 0. */
    uint32_t known;
    int64_t step[MAX_TILE_BITS];
    Residue rest;                /* of the elements whose known index bits are all clear */
    int8_t guess[MAX_TILE_BITS]; /* log2 of the likely size of each step; never a proof */
    int unit;                    /* of a pointer: the bytes of an element, or 0 if not seen */
    bool never_wraps;            /* of the add, sub, mul or shl that made the value */
    uint64_t hopes;              /* the unproved bounds that this rests on: bits of Facts.hopes */
} Fact;

/* ---- facts.c ---- */

const Fact *fact_of(Facts *facts, Value *value);
/* The same facts if dividends are not negative and indices do not wrap, where the host can bound them; or `facts`
 * itself, if that gains nothing. */
Facts *facts_hopeful(Facts *facts);
/* Adds the guards on which facts with these `hopes` rest; false, with nothing added, if the plan is full. */
bool facts_rely_on(Facts *facts, uint64_t hopes);
/* Lower bounds. An i32 above the second is too far from wrapping for any step inside a tile to do so. */
typedef enum Hope { HOPE_NATURAL, HOPE_UNWRAPPED, HOPE_KINDS } Hope;
static inline int64_t hoped_least(Hope hope) {
    return hope == HOPE_NATURAL ? 0 : -(1 << 30);
}
/* For the rules: the bit that stands for this bound on `value`, or 0 if that may not be hoped. */
uint64_t facts_hope(Facts *facts, Value *value, Hope hope);
Compile *facts_compile(const Facts *facts);

/* ---- fact_rules.c ---- */

Fact fact_unknown(const Type *type);
Fact fact_derive(Facts *facts, Value *result);
Fact fact_of_loop_index(const Type *type, const Fact *start, const Fact *stop, const Fact *step);
/* What holds of a value that is all `x` or all `y`. */
Fact fact_either(const Fact *x, const Fact *y);
/* Narrows the range by the residue, and notices a constant. */
void fact_tighten(Fact *fact, const Type *type);

/* The index bits on which the value does not depend. */
uint32_t fact_same(const Fact *fact);
/* The index bits whose steps are exact, as signed numbers of this width. */
uint32_t fact_exact_steps(const Fact *fact, int width);
/* Log2 of a number that divides the elements whose index bits `clear` are clear. */
int fact_zeros(const Fact *fact, uint32_t clear);
/* Log2 of how many neighbours on the axis, in aligned groups, rise by `step` each. */
int fact_run_bits(const Fact *fact, const Type *type, int axis, int64_t step);

static inline Interval interval_of_width(int bits) {
    int64_t most = (int64_t)(((uint64_t)1 << (bits - 1)) - 1);
    return bits == 1 ? (Interval){0, 1} : (Interval){-most - 1, most};
}

#define FOR_BITS(bit, mask)                                                                                            \
    for (uint32_t bit##_left = (mask), bit; bit##_left && (bit = (uint32_t)__builtin_ctz(bit##_left), true);           \
         bit##_left &= bit##_left - 1)

#endif
