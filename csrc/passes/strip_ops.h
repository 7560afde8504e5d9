/* Builds the body of one loop over strips. */
#ifndef TP_PASSES_STRIP_OPS_H
#define TP_PASSES_STRIP_OPS_H

#include "passes/keeping.h"

typedef struct StripLoop {
    Keeping *plan;
    Value *const *buffers; /* by the Value.id of a cut_home: its keep_alloc, or NULL */
    Builder before, b;
    Op *loop;
    bool backward;
    Value *number;  /* of the strip */
    ValueList next; /* the carried values for the next trip */
    Map strips;
} StripLoop;

StripLoop strip_loop_begin(Keeping *plan, Value *const *buffers, Builder at, bool backward);
/* Runs a root on each strip. Those of its results that are wanted whole are replaced by results of the loop. */
void strip_loop_add(StripLoop *l, Op *root);
void strip_loop_end(StripLoop *l);

#endif
