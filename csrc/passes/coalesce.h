/* How the addresses of one access lie. */
#ifndef TP_PASSES_COALESCE_H
#define TP_PASSES_COALESCE_H

#include "passes/facts.h"

enum { VECTOR_BYTES = 16 };

/* The meanings are those of ATTR_AXIS to ATTR_MASK_RUN. */
typedef struct Grouping {
    int axis, run, vector, mask_run;
    uint64_t hopes; /* see facts_rely_on */
} Grouping;

int access_bytes(const Op *access); /* of one element */
/* Whether a second access to the same sector costs no second request to the L2 cache. */
bool access_stays_in_l1(const Op *access);
Grouping access_grouping(Facts *facts, const Op *access);
/* The same, with guards added to the plan if they widen the vectors. */
Grouping access_best_grouping(Facts *facts, const Op *access);

#endif
