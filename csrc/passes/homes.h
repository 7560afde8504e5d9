/* Where an address alone decides which thread touches it. In `x + start + arange(N)`, with `start` a multiple of N, an
 * address gives the position in the tile whatever `start` is. So the accesses of a loop over blocks, or of two such
 * loops, never meet in different threads. */
#ifndef TP_PASSES_HOMES_H
#define TP_PASSES_HOMES_H

#include "ir/compile.h"

enum { MAX_HOME_TERMS = 6 };

/* The addresses modulo the tile's bytes: the position times the element's size, plus a constant and scaled scalars. */
typedef struct Home {
    uint64_t period; /* 0 if the addresses have no such form */
    uint64_t constant, position_scale;
    int count;
    struct {
        const Value *scalar;
        uint64_t scale;
    } terms[MAX_HOME_TERMS];
    bool varies; /* a scalar is computed in a loop */
} Home;

Home home_of(const Op *access);
/* Whether equal addresses have equal positions; `earlier_trip` if a loop may have gone round between the accesses. */
bool homes_agree(const Home *x, const Home *y, bool earlier_trip);

#endif
