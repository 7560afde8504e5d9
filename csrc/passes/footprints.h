/* Whether two accesses through one argument miss each other, as those of two halves of a head do, or of the even and
 * the odd elements, or of rows a fixed distance apart. They then need no order. */
#ifndef TP_PASSES_FOOTPRINTS_H
#define TP_PASSES_FOOTPRINTS_H

#include "passes/facts.h"

typedef struct Footprint Footprint;

/* NULL for an access that must stay in order wherever it goes. */
const Footprint *footprint_of(Facts *facts, const Op *access);
/* `earlier_trip` if a loop may have gone round between the accesses. */
bool footprints_apart(const Footprint *x, const Footprint *y, bool earlier_trip);
/* Whether no two elements of the access share a byte. */
bool footprint_is_distinct(const Footprint *f);

#endif
