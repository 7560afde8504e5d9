/* Cutting tiles into equal parts that are worked on one after the other.
 *
 * A tile's cut is a run of its index bits, which give the number of the part; 0 means that it stays whole. Index
 * expressions have no cut of their own, as each user makes the part that it needs. */
#ifndef TP_PASSES_CUTS_H
#define TP_PASSES_CUTS_H

#include "ir/compile.h"

typedef uint32_t Cut;

typedef struct Cuts {
    Compile *c;
    int bits; /* of a part's number */
    /* Larger tiles must be cut. Smaller ones follow where they can, and may be put together or sliced where they
     * cannot. If this is 0 there is no such way out, and no op may combine the elements of different parts. */
    int64_t small;
    const OpList *users;
    const ValueList *incoming;
    bool *is_index;        /* by Value.id */
    Cut *of_value, *of_op; /* by id; an op's is a cut of its domain */
    const Op *obstacle;    /* where the last cuts_add failed */
    Map index_fits;
} Cuts;

Cuts cuts_new(Compile *c, int bits, int64_t small);
/* Cuts an op in the cheapest way, with all that it is connected to; false if there is no way. */
bool cuts_add(Cuts *cuts, Op *seed);

/* The type over whose elements an op runs; NULL for control flow and for ops without tiles. */
const Type *cut_domain(const Op *op);
/* A `for` and its results share the tiles that it carries; this gives the argument for both. */
Value *cut_home(Value *value);
Cut cut_of(const Cuts *cuts, Value *value);
/* How an op, control flow included, wants its operand. */
Cut cut_wanted(const Cuts *cuts, const Op *op, int operand);
/* Whether the op moves or combines elements between parts. */
bool cut_is_crossed(const Op *op, Cut cut);
/* How the op wants its operand if it has this cut itself. */
Cut cut_of_operand(const Op *op, int operand, Cut cut);

const Type *cut_type(Compile *c, const Type *type, Cut cut);
/* Makes the attributes hold for one part of the domain. */
void cut_attributes(Op *op, const Type *domain, Cut cut);
/* Gives a copy of `whole` those attributes, and the result types of one part. */
void cut_copy(Compile *c, Op *part, const Op *whole, Cut cut);
/* The part of a `range` whose number is the i32 scalar `number`. */
Value *cut_range(Builder *b, const Op *range, Cut cut, Value *number);
/* Whether each address of these two accesses belongs to the same part in both. */
bool cut_accesses_agree(const Cuts *cuts, const Op *x, const Op *y);

#endif
