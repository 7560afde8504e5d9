/* Decides, for a kernel whose tiles are cut into strips, which ops run in loops of their own place and which tiles are
 * kept in memory. Any other cut op is computed again in each loop that needs it, back to the loads. */
#ifndef TP_PASSES_KEEPING_H
#define TP_PASSES_KEEPING_H

#include "passes/cuts.h"
#include "passes/flow.h"

typedef enum Direction { ANY_WAY = 0, FORWARD = 1, BACKWARD = 2 } Direction;

typedef struct Duty {
    bool is_root;        /* it runs where it stands: it has effects, or its results outlast the loop */
    bool alone;          /* no other root may share its loop */
    const char *keeps;   /* why its results go to memory, or NULL */
    Direction direction; /* in which the scans under it need the strips */
    OpList loads;        /* that a root runs again */
} Duty;

typedef struct Keeping {
    Cuts *cuts;
    Duty *duties;     /* by Op.id */
    bool *used_whole; /* by Value.id: a small cut tile that must be put together */
    const Roots *roots;
    const Span *spans;
    OpList writes;
    Map apart;
} Keeping;

Keeping keeping_plan(Cuts *cuts);
/* Whether no access of the program may move past the op. */
bool keeping_is_fence(const Op *op);
/* Whether the strips of two accesses may run in any order, as long as each strip has the two in theirs. It may add a
 * guard. */
bool keeping_may_interleave(Keeping *k, const Op *x, const Op *y);

#endif
