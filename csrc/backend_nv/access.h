/* What loads, stores and atomics on global memory share in PTX. */
#ifndef TP_BACKEND_NV_ACCESS_H
#define TP_BACKEND_NV_ACCESS_H

#include "backend_nv/nv.h"
#include "lower/access.h"

/* One instruction, as inline assembly. Starts zeroed. */
typedef struct Instruction {
    Text text, constraints;
    Reg args[16];
    int outputs, inputs;
    LLVMTypeRef word; /* the type of each output */
} Instruction;

/* ---- access.c ---- */

/* The registers for `count` elements of an operand: one i16, or up to 16 bytes of i32 or i64. Returns how many. */
int access_pack(const Access *a, int operand, int element, int count, Reg *words);
int access_pack_elements(const Access *a, int count, const Reg *elements, Reg *words);
void access_unpack(const Access *a, int count, const Reg *words, Reg *elements);
/* Whether a producer's threads run it, whose few warps make each instruction count. */
bool access_in_producer(const Access *a);
/* One load into `words`, or store from them, of `count` elements. */
void access_transfer(const Access *a, Place place, int count, Reg predicate, Reg *words);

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
