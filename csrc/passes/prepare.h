/* Operands that the producer's threads make in registers, where no copy engine can bring them as they are. */
#ifndef TP_PASSES_PREPARE_H
#define TP_PASSES_PREPARE_H

#include "passes/roots.h"

/* The shared_stores, of a kernel with roles, that are better left to the producer. `written` is what the kernel may
 * write. Asked between the dots pass and the rings. */
OpList prepared_stores(Compile *c, const Roots *roots, Roots written);
/* Why no copy engine can do the work of this shared_store and its load; NULL if one can. */
const char *why_not_copied(const Op *store);
/* The registers, of all threads, that a load's data takes on its way. */
int64_t load_registers(const Op *load);

#endif
