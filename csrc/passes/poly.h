/* Polynomials with integer factors over a small table of unknowns. NULL stands for one that is too large, and whatever
 * is made from it is NULL too. They are never changed once made. */
#ifndef TP_PASSES_POLY_H
#define TP_PASSES_POLY_H

#include "support/session.h"

enum { MOST_UNKNOWNS = 64, MOST_DEGREE = 7, MOST_TERMS = 32 };

typedef struct Term {
    int64_t factor;
    uint8_t degree, unknowns[MOST_DEGREE]; /* in rising order; the rest are 0 */
} Term;

/* No factor is 0, and no two terms have the same unknowns. */
typedef struct Poly {
    int count;
    Term terms[];
} Poly;

const Poly *poly_of_term(Session *s, Term term);
const Poly *poly_const(Session *s, int64_t value);
const Poly *poly_unknown(Session *s, int unknown);
const Poly *poly_add(Session *s, const Poly *x, const Poly *y);
const Poly *poly_sub(Session *s, const Poly *x, const Poly *y);
const Poly *poly_mul(Session *s, const Poly *x, const Poly *y);
const Poly *poly_scale(Session *s, const Poly *x, int64_t by);
/* The terms that have any of these unknowns (one bit each), or that have none. */
const Poly *poly_with(Session *s, const Poly *x, uint64_t unknowns);
const Poly *poly_without(Session *s, const Poly *x, uint64_t unknowns);
/* The terms that `by` divides, divided; `rest` gets the others. The factor of `by` is positive. */
const Poly *poly_divide(Session *s, const Poly *x, Term by, const Poly **rest);
bool poly_as_const(const Poly *x, int64_t *value);
bool poly_is_const(const Poly *x, int64_t value);
uint64_t poly_unknowns(const Poly *x);

uint64_t term_unknowns(Term term);
Term term_keeping(Term term, uint64_t unknowns);
bool term_is_like(Term x, Term y); /* but for the factor */

#endif
