/* Loads, stores and atomics on global memory, as far as all GPUs treat them alike. */
#ifndef TP_LOWER_ACCESS_H
#define TP_LOWER_ACCESS_H

#include "lower/coverage.h"
#include "lower/lower.h"

/* An ACCESS as one thread sees it. Its elements are numbered so that those which one instruction can take are
 * consecutive. */
typedef struct Access {
    Lower *l;
    Emit *e;
    Op *op;
    Scalar scalar;
    int bytes, count;  /* of an element; of this thread's elements */
    int vector;        /* this many are one aligned piece of memory */
    int mask_run;      /* this many share a mask */
    uint32_t *offsets; /* each element's register offset */
} Access;

/* An address: a pointer plus a constant number of bytes. */
typedef struct Place {
    Reg pointer;
    int distance;
    bool overhangs; /* some of the bytes there may lie outside the tensor */
} Place;

Access access_describe(Lower *l, Op *op);
Reg access_operand(const Access *a, int operand, int element);
/* Defines the op's result from elements in the access's order. With scratch space, only the first of the threads that
 * hold copies has them, and the others get them here, across a barrier. */
void access_define(const Access *a, const Reg *elements);
bool access_result_used(const Access *a);
bool access_shares_result(const Access *a);
/* The register offset at which the element's run starts, and the bytes from there. */
uint32_t access_run_start(const Access *a, int element, int *distance);
Place access_place(const Access *a, int element);
Coverage access_coverage(const Access *a, int element); /* of the vector that starts there */
Reg access_both(const Access *a, Reg x, Reg y);         /* AND that folds constants */

#endif
