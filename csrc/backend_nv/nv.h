/* The NVIDIA back end: each function lowers one family of ops. */
#ifndef TP_BACKEND_NV_NV_H
#define TP_BACKEND_NV_NV_H

#include "lower/lower.h"

enum { NV_GLOBAL_SPACE = 1, NV_SHARED_SPACE = 3 };

void nv_lower_access(Lower *l, Op *op);  /* load, store, atomic, cas */
void nv_lower_debug(Lower *l, Op *op);   /* print, assert */
void nv_lower_special(Lower *l, Op *op); /* special */

/* assemble.c: see Machine. */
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
