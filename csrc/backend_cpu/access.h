/* Loads and stores, row by row.
 *
 * A whole row, consecutive and unmasked, needs no work of its own: a store computes straight into memory, and a load is
 * borrowed, which is to say read where it is. So is a long one up to its mask's edge. Any other row goes through
 * scratch memory and a second, small loop that handles masks and addresses. So arithmetic is compiled once, and its
 * loops test no masks. */
#ifndef TP_BACKEND_CPU_ACCESS_H
#define TP_BACKEND_CPU_ACCESS_H

#include "backend_cpu/cpu.h"

typedef struct Access {
    Cpu *k;
    const Op *op;
    Scalar scalar;
    Rows rows;
    Place row;                 /* its lanes are the whole row */
    Reg first;                 /* the address of the row's first element, if the rows are consecutive or uniform */
    Reg consecutive;           /* whether this one is */
    Reg number;                /* of the row */
    const Tile *tile;          /* what a load fills, or what a store empties; NULL if a store evaluates its value */
    Reg broken[2];             /* the vectors that are yet to be moved, from and to; NULL for all */
    Reg row_count, row_length; /* variables for Cpu.extents, or NULL */
    const Op *cast;            /* applied to what is loaded, or NULL */
} Access;

/* Opens the loops over the rows; cpu_end_sweep closes them. */
Access cpu_begin_rows(Cpu *k, const Op *op, const Rows *rows);
Reg cpu_row_is_whole(const Access *a);
/* The row, as a tile that starts at this pointer. */
Tile cpu_row_at(const Access *a, Reg pointer);
bool cpu_rows_are_long_and_masked(const Access *a);
/* Sets `broken`. The vectors before those are unmasked, and there are none unless `direct`; those after, all masked. */
void cpu_find_broken_vectors(Access *a, Reg direct);
void cpu_move_broken_row(const Access *a);
Reg cpu_load_lanes(const Access *a, Reg addresses, Reg mask, Reg value);
void cpu_keep_loaded(const Access *a, const Place *place, Reg loaded);

#endif
