/* Evaluates an index expression at chosen elements only, as new IR. */
#ifndef TP_PASSES_SAMPLE_H
#define TP_PASSES_SAMPLE_H

#include "ir/compile.h"
#include "ir/layout.h"

/* Starts zeroed, apart from the builder. */
typedef struct Sampler {
    Builder b;
    Map done;
    int depth;
} Sampler;

/* The tile of that shape whose element i is element bitmap_apply(at, i) of `value`; each basis of `at` is one bit or
 * none. NULL if that would mean moving data: a tile that is no index expression can only be taken whole. */
Value *sample_tile(Sampler *sampler, Value *value, const Type *shape_of, const BitMap *at);
Value *sample_first(Sampler *sampler, Value *value); /* as a scalar */

BitMap bitmap_identity(int bits);
BitMap bitmap_through(const BitMap *at, const Op *view); /* to the indices of the view's operand */
uint32_t bitmap_image(const BitMap *map);                /* the OR of its bases */

#endif
