/* Which pointer parameters are indexed in 32 bits, and so cannot reach all of a tensor of 2^31 elements or more. */
#ifndef TP_PASSES_OFFSETS_H
#define TP_PASSES_OFFSETS_H

#include "passes/roots.h"

typedef struct NarrowOffsets {
    Roots roots;
    const Loc *first[64]; /* for each root, where such an offset is first added */
} NarrowOffsets;

/* A guess, for a warning: a parameter counts if an offset that grows with the problem is worked out in 32 bits, and
 * none in 64. It needs the IR as the front end made it. */
void offsets_find_narrow(Compile *c, NarrowOffsets *found);

#endif
