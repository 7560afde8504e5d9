/* Dots. The right operand is stored in panels, each a few vectors wide and as deep as the dot, which stay in the first
 * cache. A block of the result stays in registers while rows of the left operand, an element at a time, meet the
 * panel. Narrow factors go as words of neighbours along the depth. */
#ifndef TP_BACKEND_CPU_DOT_H
#define TP_BACKEND_CPU_DOT_H

#include "backend_cpu/cpu.h"

enum { MOST_ROWS = 12, MOST_VECTORS = 4 }; /* of a block */

typedef struct Shape {
    int row_bits, depth_bits, column_bits, batch_bits;
    int word_bits;  /* of the depth, inside a word */
    int lane_bits;  /* of the columns, inside a vector */
    int panel_bits; /* and inside a panel */
    int block_rows;
} Shape;

typedef struct Dot {
    Cpu *k;
    const Op *op;
    Shape shape;
    Scalar factor, sum;
    const Kept *kept[2]; /* each may be NULL */
    Tile left;
    const Tile *right; /* all its panels, if it is stored so; else NULL */
    const Tile *panel; /* else the room for one */
    const Tile *result;
    int64_t step_stride; /* of the left operand, in bytes */
    int batch, columns;  /* the counters of the batch and of the panel */
    Reg panel_start;
    bool is_narrow; /* its blocks have only one of the panel's vectors, */
    int vector;     /* that of this counter */
    /* If the dot skips padding: where that starts on the rows and on the columns, and a variable for each. */
    Reg extents[2], may_skip[2];
    Reg step_count; /* before the padding of the depth, or NULL */
    Reg first_column;
    Reg corrections[MOST_VECTORS]; /* see `bias_left` */
} Dot;

/* ---- dot_operands.c ---- */

Shape dot_shape_of(const Cpu *k, const Op *dot);
void dot_bind_bits(Place *place, int first, int end, int counter); /* to the counter's, from its lowest on */
void dot_arrange_left(Dot *d);
void dot_arrange_right(Dot *d);
Reg dot_make_panel(const Dot *d, Reg is_needed); /* returns where it starts */
/* The matrix whose padding is that of this one. `axis` becomes the one that it is there. */
const Value *dot_padded_source(const Value *matrix, int *axis);

#endif
