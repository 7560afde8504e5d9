/* Shared memory that an op needs while it runs. */
#ifndef TP_PASSES_SCRATCH_H
#define TP_PASSES_SCRATCH_H

#include "ir/compile.h"

/* For a laid-out op; 0 for most. It gets that many bytes at Op.shared_offset, aligned to 128. Such an op writes its
 * scratch, passes at least one barrier of all its threads, and reads: the barrier pass orders its first write after
 * earlier uses of those bytes, and later uses after its last read. `result_used` matters for atomics. */
int scratch_bytes(Compile *c, const Op *op, bool result_used);

#endif
