/* What a value will be on a later trip of a loop, or in a later program. */
#ifndef TP_PASSES_AHEAD_H
#define TP_PASSES_AHEAD_H

#include "ir/compile.h"

typedef struct Ahead {
    Builder b;
    const Op *scope; /* the loop, or the kernel */
    Value *exists;   /* whether there is such a trip or program; if not, values are those of this one */
    Value *later_program;
    Cloner cloner;
    Map visited;
} Ahead;

/* Both build at `b`, inside the scope. The first leaves `exists` NULL unless the loop's step is known, or can be
 * guarded, to be small. */
Ahead ahead_by_trips(Builder b, const Op *loop, int trips);
Ahead ahead_by_programs(Builder b, int programs);
/* NULL if the value needs a carried one or control flow, or another program's load. The loop must not write what it
 * loads. */
Value *ahead_value(Ahead *a, Value *value);

#endif
