/* How the operands of an `mma` relate to its result. */
#include "ir/matrix_core.h"

BitMap dot_operand_map(const Op *mma, int side) {
    const Type *result = mma->results[0]->type, *operand = mma->operands[side]->type;
    BitMap map = {.bits = type_index_bits(result)};
    for (int axis = 0; axis < result->rank; axis++)
        for (int bit = 0; axis != result->rank - 1 - side && bit < type_axis_bits(result, axis); bit++)
            map.basis[type_axis_shift(result, axis) + bit] = 1U << (type_axis_shift(operand, axis) + bit);
    return map;
}

/* PTX ISA, "Matrix Fragments for mma.m16n8k16": lane % 4 picks a run of K, and lane / 4 a row of A or a column of B.
 * The hardware's runs are 32 bits long. Longer ones only renumber K, which is harmless if A and B agree. */
const Layout *dot_operand_layout(Compile *c, const Op *mma, int side) {
    if (matrix_core_of(mma))
        return matrix_core_operand_layout(c, mma, side);
    const Type *type = mma->operands[side]->type;
    BitMap map = dot_operand_map(mma, side);
    int k_shift = type_axis_shift(type, type->rank - 1 - side) + log2_ceil((uint64_t)mma->attr[MMA_K_RUN]);
    int own_shift = type_axis_shift(type, type->rank - 2 + side);
    uint32_t thread[MAX_THREAD_BITS] = {0};
    for (int t = 0; t < mma->layout->thread_bits; t++)
        thread[t] = t < 2   ? 1U << (k_shift + t)
                    : t < 5 ? 1U << (own_shift + t - 2)
                            : bitmap_apply(&map, mma->layout->thread[t]);
    return layout_get(c, type_index_bits(type), mma->layout->thread_bits, thread);
}
