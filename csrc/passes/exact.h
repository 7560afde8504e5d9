/* Where accesses would go if their 32-bit offset arithmetic did not wrap. */
#ifndef TP_PASSES_EXACT_H
#define TP_PASSES_EXACT_H

#include "ir/compile.h"

/* Adds the ops that compute the address of each access in 64 bits. Returns those i64 values, indexed by the Value.id
 * that the access's pointer has. Structure stays; control ops gain results and arguments. */
Value **exact_addresses(Compile *c, const OpList *accesses);

#endif
