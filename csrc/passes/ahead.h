/* What a value will be on a later trip of a loop, or in a later program. */
#ifndef TP_PASSES_AHEAD_H
#define TP_PASSES_AHEAD_H

#include "ir/compile.h"

typedef struct Ahead {
    Builder b;
    const Op *scope; /* the loop, or the kernel */
    bool may_load;   /* what is loaded is not written meanwhile */
    Value *exists;   /* whether there is such a trip or program; if not, values are those of this one */
    Value *later_program;
    Cloner cloner;
    Map visited;
} Ahead;

/* Both build at `b`, inside the scope. The first leaves `exists` NULL unless the loop's step is a small constant. */
Ahead ahead_by_trips(Builder b, const Op *loop, int trips, bool may_load);
Ahead ahead_by_programs(Builder b, int programs);
/* NULL if the value needs a carried one, control flow, or a load that is not allowed. */
Value *ahead_value(Ahead *a, Value *value);

#endif
