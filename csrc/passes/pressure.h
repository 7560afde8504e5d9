/* How much a kernel keeps in registers. */
#ifndef TP_PASSES_PRESSURE_H
#define TP_PASSES_PRESSURE_H

#include "ir/compile.h"

/* The most bytes, of all threads together, that are live after an op which waits for whole tiles. Arithmetic goes
 * element by element, so its temporaries do not count. */
int64_t pressure_peak_bytes(Compile *c);

#endif
