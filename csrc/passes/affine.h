/* The addresses and indices of a two-axis access as polynomials in the element's position and in scalars.
 *
 * A polynomial equals its value, as a signed number, at the tile's first element: a narrow sum or product that may wrap
 * is guarded, or else stays whole as one unknown. At the other elements it is equal unless an index wraps inside the
 * tile. Arithmetic of 64 bits is taken not to wrap. */
#ifndef TP_PASSES_AFFINE_H
#define TP_PASSES_AFFINE_H

#include "passes/guards.h"
#include "passes/poly.h"
#include "passes/sample.h"

/* The first two unknowns are the positions. */
enum { INNER, OUTER, POSITIONS = 1 << INNER | 1 << OUTER };

typedef struct Unknown {
    Value *scalar; /* or NULL for the number of trips that `loop` has finished */
    Op *loop;
    int zeros; /* log2 of a number that divides it */
} Unknown;

typedef struct Affine {
    Guards *guards;
    Sampler *sampler;
    Feature feature;       /* of the guards against wrapping; 0: none are added */
    int shift[2], bits[2]; /* of each position in the access's index */
    int count, visits;
    Unknown unknowns[MOST_UNKNOWNS];
    uint64_t varying; /* the unknowns that the host does not know as single values */
    bool in_address;
    Map polys, addressing;
} Affine;

/* `outer` is -1 if the access has one axis. */
Affine affine_begin(Guards *guards, Sampler *sampler, Feature feature, const Type *tile, int inner, int outer);
/* Both give NULL for a value that is no polynomial. `at` leads from the access's indices to the value's.
 * Where an index of 32 bits wraps inside the tile, the address jumps by 2^32 elements; the caller accepts that. So
 * ask for the address first: a compared index is refused unless it cannot wrap there, or is part of the address. */
const Poly *affine_address(Affine *a, Value *pointer);
const Poly *affine_index(Affine *a, Value *value, const BitMap *at);

/* The rest take polynomials without positions. */
int affine_zeros(const Affine *a, const Poly *poly);
/* Its node, guarded to be a single value; or NO_NODE. */
int affine_single(Affine *a, const Poly *poly, Feature feature);
/* Proves or guards that it lies within the bounds. */
bool affine_require(Affine *a, const Poly *poly, Feature feature, int64_t least, int64_t most);
Value *affine_build(Affine *a, const Poly *poly, Scalar scalar); /* an i32 or i64, which may wrap */

#endif
