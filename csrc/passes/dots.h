/* What the passes around dots share. */
#ifndef TP_PASSES_DOTS_H
#define TP_PASSES_DOTS_H

#include "ir/compile.h"

Unit dot_unit(const Compile *c, const Op *dot);
static inline bool mma_is_async(const Op *op) {
    return op->code == OP_MMA && op->attr[MMA_UNIT] == UNIT_WARPGROUP;
}
/* Looks through transposes of the last two axes. */
Value *dot_source(Value *operand);
/* A buffer with the widest swizzle that the inner axis allows. */
Value *shared_buffer(Builder *b, const Type *tile, int inner, int slots);
int shared_swizzle(const Type *tile, int inner);
/* How many slots the loads of a loop get. */
int loop_stages(const Compile *c, const Op *loop);
/* Whether the kernel suits warp roles; asked while its products are dots or mmas and its loads are loads. */
bool roles_wanted(Compile *c);
/* Whether threads must start with more than 128 registers: ptxas fits every single instruction into those, whatever
 * setmaxnreg adds later. */
bool has_wide_mma(const Op *root);

#endif
