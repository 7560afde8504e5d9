/* What mma and wgmma share: one warp's 16 rows of a product, eight columns at a time. With g = lane / 4, q = lane % 4
 * and E elements in a register, element e of register r of A is at row g + 8 * (r % 2), k = E * q + 4 * E * (r / 2) +
 * e, and element i of the result at row g + 8 * (i / 2 % 2), column 8 * (i / 4) + 2 * q + i % 2. */
#ifndef TP_SIM_MATRIX_H
#define TP_SIM_MATRIX_H

#include "sim/machine.h"

enum { TILE_ROWS = 16, TILE_COLUMNS = 8, MAX_DEPTH = 32 };

/* Elements of 8 to 32 bits are exact as floats, and so is a sum of 32 products of 8-bit integers. */
typedef float TileA[TILE_ROWS][MAX_DEPTH];
typedef float TileB[MAX_DEPTH][TILE_COLUMNS];

/* From the low bits of each word. */
void matrix_decode(PtxType type, const uint32_t *bits, float *values, int count);
void matrix_from_registers(const Warp *w, const Operand *registers, PtxType type, TileA a);
/* d = a b + c for the columns from 8 * `block` on; c may be NULL. */
void matrix_accumulate(Warp *w, const Instr *in, TileA a, TileB b, int block, const Operand *c);

#endif
