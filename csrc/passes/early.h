/* What passes need to know that start a load earlier than the source does. */
#ifndef TP_PASSES_EARLY_H
#define TP_PASSES_EARLY_H

#include "passes/roots.h"

/* The registers that each thread's elements fill, once there are layouts. */
int access_words(const Op *access);
/* Whether nothing in the kernel can learn of another program's progress. Its barriers then order only its own writes.
 */
bool early_is_alone(Compile *c);
/* By Op.id: what the program may have written when it reaches the op. */
Roots *early_written_before(Compile *c, const Roots *roots);

#endif
