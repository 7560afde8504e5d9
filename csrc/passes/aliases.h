/* Two arguments may be views of one array. Tiles of one size then keep the order of the source, position by position:
 * see docs/guarantees.md. A pass that would break that order has the launch find the arguments apart. */
#ifndef TP_PASSES_ALIASES_H
#define TP_PASSES_ALIASES_H

#include "passes/roots.h"

/* Whether the promise covers these ops: accesses of one size, of which one writes. */
bool aliases_keep_order(const Op *x, const Op *y, const OpList *users);
/* Whether the access may pass all others in the kernel, as far as the promise goes; this may add guards of the feature.
 * `in_order`, by Op.id, marks those that it will not pass, or is NULL. */
bool aliases_may_pass_all(Compile *c, Feature feature, const Op *access, const Roots *roots, const OpList *users,
                          const bool *in_order);

#endif
