/* The NVIDIA back end: each function lowers one family of ops. */
#ifndef TP_BACKEND_NV_NV_H
#define TP_BACKEND_NV_NV_H

#include "lower/lower.h"

enum { NV_GLOBAL_SPACE = 1, NV_SHARED_SPACE = 3 };

/* Opens a scope of inline assembly in which `p` holds in one lane of each warp where `condition` does. */
#define NV_ONE_LANE(condition) "{\n.reg .pred p;\nelect.sync _|p, -1;\nand.pred p, p, " condition ";\n"

typedef VEC(Reg) Regs;

typedef struct BackendState {
    Reg grid[3];               /* of a persistent kernel */
    Reg maps[MAX_TENSOR_MAPS]; /* their addresses */
    Reg warp;                  /* in the block; ptxas knows that it is uniform */
    struct Ring *rings;        /* by Op.id */
    VEC(Regs) running;         /* for each wgmma that was not waited for, the registers of its A */
    bool stores_boxes;
} BackendState;

/* The warp's number in its role, uniform for ptxas; and the XOR of basis[t] over its set thread bits. */
Reg nv_warp(Lower *l);
Reg nv_warp_linear(Lower *l, const uint32_t *basis);
/* An offset in shared memory as the 32-bit address that inline assembly takes. */
Reg nv_shared_address(Lower *l, Reg offset, int constant);
/* An ordered instruction without results. */
void nv_instruction(Lower *l, const char *text, const char *constraints, int count, Reg *args);

void nv_lower_warp_mma(Lower *l, Op *op);
void nv_lower_warpgroup_mma(Lower *l, Op *op);
void nv_lower_mma_wait(Lower *l, Op *op);
void nv_begin_rings(Lower *l); /* at the kernel's start */
void nv_end_rings(Lower *l);
void nv_lower_ring_op(Lower *l, Op *op);
void nv_lower_copy_async(Lower *l, Op *op);
void nv_lower_prefetch(Lower *l, Op *op);
void nv_lower_box_load(Lower *l, Op *op);
void nv_lower_box_store(Lower *l, Op *op);
/* The address of the signal that says that a slot is full. */
Reg nv_full_signal(Lower *l, const Value *ring, Value *slot);

void nv_lower_access(Lower *l, Op *op);  /* load, store, atomic, cas */
void nv_lower_debug(Lower *l, Op *op);   /* print, assert */
void nv_lower_special(Lower *l, Op *op); /* special */

/* fragments.c and assemble.c: see Machine. */
void nv_copy_fragments(Compile *c);
struct Assembler *nv_start_assembler(Compile *c);
void nv_assemble(struct Assembler *assembler);

/* matrix_moves.c: hooks of the Backend. */
void nv_load_matrices(Lower *l, Reg row, int count, bool transposed, Reg *words);
void nv_store_matrices(Lower *l, Reg row, int count, bool transposed, const Reg *words);
Reg nv_reduce_warp(Lower *l, Opcode code, Reg word);

/* spread.c */
bool nv_lower_spread(Lower *l, Op *op); /* false for other ops than spread_* */
Reg nv_exchange_mail(Lower *l, const Mail *mail);

#endif
