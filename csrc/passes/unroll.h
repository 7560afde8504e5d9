/* Copies of a loop's body. */
#ifndef TP_PASSES_UNROLL_H
#define TP_PASSES_UNROLL_H

#include "ir/compile.h"

/* Of a `for`; -1 if its bounds are not constants. */
int64_t loop_known_trips(const Op *loop);
/* Unrolls one loop as its FOR_UNROLL says. Returns the loop of whole rounds; or NULL, and a remark says why. */
Op *loop_unroll(Compile *c, Op *loop);
/* Runs the first trips of a plain loop at `b`, before it. The loop must be known to make that many; if it may make no
 * more, its index must not wrap on the way. */
void loop_peel_first(Builder *b, Op *loop, int64_t trips);

#endif
