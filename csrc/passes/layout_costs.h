/* Which layouts an op likes, and what it costs in another. Costs are rough clocks for one warp. */
#ifndef TP_PASSES_LAYOUT_COSTS_H
#define TP_PASSES_LAYOUT_COSTS_H

#include "ir/compile.h"
#include "ir/layout.h"

enum { MAX_WISHES = 4 };

/* A thread holds `vector` neighbours on the axis, and the next thread the next ones. */
const Layout *layout_along(Compile *c, const Type *type, int thread_bits, int axis, int vector);
int layout_wishes(Compile *c, const Op *op, const Layout *wishes[MAX_WISHES]);
/* The layout in which a global access runs when the tiles around it are in `around`. */
const Layout *access_layout(Compile *c, const Op *op, const Layout *around);
int64_t layout_cost(Compile *c, const Op *op, const Layout *layout);
int64_t convert_cost(const Type *type, const Layout *from, const Layout *to);

#endif
