/* What is known of integer and pointer values: ranges, alignment, and how they vary along each axis. */
#ifndef TP_PASSES_FACTS_H
#define TP_PASSES_FACTS_H

#include "ir/compile.h"

/* Holds for the IR as it was when made, and for pure ops added since. */
typedef struct Facts Facts;
Facts *facts_find(Compile *c);

/* Signed bounds of every element, proved without guards. */
Interval facts_range(Facts *facts, Value *value);
/* How many neighbours on the axis, in aligned groups, are equal. */
int facts_constancy(Facts *facts, Value *value, int axis);

/* A two-axis access as a box of a tensor map. */
typedef struct BoxAccess {
    int map; /* index into Plan.maps */
    int rank;
    Value *coordinates[MAX_MAP_RANK]; /* i32 scalars, innermost first, of the tile's first element */
} BoxAccess;
/* Whether TMA can do this load, store or atomic. The box is `box_inner` elements of ATTR_AXIS by `box_outer` of the
 * other axis; further boxes of the tile are reached by adding to coordinates 0 and 1. On success the map and its guards
 * are in the plan and the coordinates are built before the op. If not, `refusal` says why, for a remark. */
bool box_access_find(Facts *facts, Op *access, int box_inner, int box_outer, int swizzle, BoxAccess *box,
                     const char **refusal);

#endif
