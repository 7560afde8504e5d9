/* The bookkeeping that kernel.c and values.c share. */
#ifndef TP_LOWER_STATE_H
#define TP_LOWER_STATE_H

#include "lower/lower.h"

/* A stretch of code whose values dominate everything nested in it. */
typedef struct Scope {
    struct Scope *outer;
    const Region *region; /* NULL for a branch that a lowering made itself */
    /* Of a loop: the still open block before it, where elements that do not depend on the loop are computed. */
    LLVMBasicBlockRef preheader;
    bool own_threads; /* a warp role: no tile element comes in from outside */
    bool closed;
} Scope;

typedef struct LowerState {
    Reg **registers; /* by Value.id */
    bool *on_demand; /* by Op.id */
    Map elements, thread_maps;
    Scope *scope;
    struct Join **exits, **nexts; /* by Op.id */
} LowerState;

/* Finds the ops whose elements lower_element computes when asked. */
void lower_find_on_demand(Lower *l);
Scope *lower_enter_region(Lower *l, const Region *region);
/* Applies an element-wise op, `map` included, to all registers. */
void lower_elementwise(Lower *l, Op *op);

#endif
