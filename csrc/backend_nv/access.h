/* What loads, stores and atomics on global memory share. */
#ifndef TP_BACKEND_NV_ACCESS_H
#define TP_BACKEND_NV_ACCESS_H

#include "backend_nv/nv.h"
#include "lower/coverage.h"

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

/* One instruction, as inline assembly. Starts zeroed. */
typedef struct Instruction {
    Text text, constraints;
    Reg args[16];
    int outputs, inputs;
    LLVMTypeRef word; /* the type of each output */
} Instruction;

/* ---- access.c ---- */

Reg access_operand(const Access *a, int operand, int element);
/* The registers for `count` elements of an operand: one i16, or up to 16 bytes of i32 or i64. Returns how many. */
int access_pack(const Access *a, int operand, int element, int count, Reg *words);
int access_pack_elements(const Access *a, int count, const Reg *elements, Reg *words);
void access_unpack(const Access *a, int count, const Reg *words, Reg *elements);
/* Defines the op's result from elements in the access's order. With scratch space, only the first of the threads that
 * hold copies has them, and the others get them here, across a barrier. */
void access_define(const Access *a, const Reg *elements);
bool access_result_used(const Access *a);
bool access_shares_result(const Access *a);
Place access_place(const Access *a, int element);
Coverage access_coverage(const Access *a, int element); /* of the vector that starts there */
/* One load into `words`, or store from them, of `count` elements. */
void access_transfer(const Access *a, Place place, int count, Reg predicate, Reg *words);
Reg access_both(const Access *a, Reg x, Reg y); /* AND that folds constants */

/* These append to the text. An instruction with outputs must name those first. */
void instruction_outputs(const Access *a, Instruction *i, LLVMTypeRef word, int count);
void instruction_inputs(const Access *a, Instruction *i, int count, const Reg *words);
void instruction_address(const Access *a, Instruction *i, Place place);
/* Runs it where `predicate` holds. `words` gives the outputs' values elsewhere, and receives the results. */
void instruction_emit(const Access *a, Instruction *i, Reg predicate, Reg *words);

/* ---- realign.c ---- */

void access_realigned(const Access *a);

/* ---- atomic.c ---- */

void access_atomic(const Access *a);

#endif
