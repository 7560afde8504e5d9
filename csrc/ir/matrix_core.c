#include "ir/matrix_core.h"

enum {
    MI200 = 1 << CDNA2,
    MI300 = 1 << CDNA3,
    MI350 = 1 << CDNA4,
    CDNA = MI200 | MI300 | MI350,
    GFX11 = 1 << RDNA3,
    GFX12 = 1 << RDNA4,
};

/* The faster come first. */
static const MatrixCore cores[] = {
    {MI350, TY_F16, false, 32, 8, AS_ELEMENTS, "mfma.f32.32x32x16.f16"},
    {MI350, TY_F16, false, 16, 8, AS_ELEMENTS, "mfma.f32.16x16x32.f16"},
    {MI350, TY_BF16, false, 32, 8, AS_ELEMENTS, "mfma.f32.32x32x16.bf16"},
    {MI350, TY_BF16, false, 16, 8, AS_ELEMENTS, "mfma.f32.16x16x32.bf16"},
    {MI350, TY_I8, false, 32, 16, AS_I32, "mfma.i32.32x32x32.i8"},
    {MI350, TY_I8, false, 16, 16, AS_I32, "mfma.i32.16x16x64.i8"},
    {MI300, TY_F32, true, 32, 2, AS_ELEMENTS, "mfma.f32.32x32x4.xf32"},
    {MI300, TY_F32, true, 16, 2, AS_ELEMENTS, "mfma.f32.16x16x8.xf32"},
    {MI300 | MI350, TY_I8, false, 32, 8, AS_I64, "mfma.i32.32x32x16.i8"},
    {MI300 | MI350, TY_I8, false, 16, 8, AS_I64, "mfma.i32.16x16x32.i8"},
    {MI300 | MI350, TY_F8E4M3, false, 32, 8, AS_I64, "mfma.f32.32x32x16"},
    {MI300 | MI350, TY_F8E4M3, false, 16, 8, AS_I64, "mfma.f32.16x16x32"},
    {MI200, TY_I8, false, 32, 4, AS_I32, "mfma.i32.32x32x8i8"},
    {MI200, TY_I8, false, 16, 4, AS_I32, "mfma.i32.16x16x16i8"},
    {CDNA, TY_F16, false, 32, 4, AS_ELEMENTS, "mfma.f32.32x32x8f16"},
    {CDNA, TY_F16, false, 16, 4, AS_ELEMENTS, "mfma.f32.16x16x16f16"},
    {CDNA, TY_BF16, false, 32, 4, AS_I16, "mfma.f32.32x32x8bf16.1k"},
    {CDNA, TY_BF16, false, 16, 4, AS_I16, "mfma.f32.16x16x16bf16.1k"},
    {CDNA, TY_F32, false, 32, 1, AS_ELEMENTS, "mfma.f32.32x32x2f32"},
    {CDNA, TY_F32, false, 16, 1, AS_ELEMENTS, "mfma.f32.16x16x4f32"},
    {CDNA, TY_F64, false, 16, 1, AS_ELEMENTS, "mfma.f64.16x16x4f64"},
    {GFX11, TY_F16, false, 16, 16, AS_ELEMENTS, "wmma.f32.16x16x16.f16"},
    {GFX11, TY_BF16, false, 16, 16, AS_I16, "wmma.f32.16x16x16.bf16"},
    {GFX11, TY_I8, false, 16, 16, AS_I32, "wmma.i32.16x16x16.iu8"},
    {GFX12, TY_F16, false, 16, 8, AS_ELEMENTS, "wmma.f32.16x16x16.f16"},
    {GFX12, TY_BF16, false, 16, 8, AS_I16, "wmma.f32.16x16x16.bf16"},
    {GFX12, TY_I8, false, 16, 8, AS_I32, "wmma.i32.16x16x16.iu8"},
    {GFX12, TY_F8E4M3, false, 16, 8, AS_I32, "wmma.f32.16x16x16"},
};

/* The same instructions read the fnuz formats on CDNA 3, and the OCP formats later. */
bool dot_takes_fp8(const Target *target, Scalar scalar) {
    if (target->family == CDNA3)
        return scalar == TY_F8E4M3FNUZ || scalar == TY_F8E5M2FNUZ;
    return (target->fp8_mma || target->family == CDNA4 || target->family == RDNA4) &&
           (scalar == TY_F8E4M3 || scalar == TY_F8E5M2);
}

int matrix_core_group_bits(const Target *target, const MatrixCore *core) {
    return target->lane_bits - log2_ceil((uint64_t)core->size);
}

/* On RDNA 3 the upper lanes repeat the lower ones. */
int matrix_core_k_bits(const Target *target, const MatrixCore *core) {
    return target->family == RDNA3 ? 0 : matrix_core_group_bits(target, core);
}

int matrix_core_find(const Target *target, const Op *dot, int size) {
    const Type *a = dot->operands[0]->type, *b = dot->operands[1]->type;
    bool fp8 = dot_takes_fp8(target, a->scalar) && dot_takes_fp8(target, b->scalar);
    if (a->shape[a->rank - 2] < size || b->shape[b->rank - 1] < size)
        return 0;
    for (const MatrixCore *core = cores; core < cores + COUNT_OF(cores); core++)
        if (core->families >> target->family & 1 && core->size == size && (!core->tf32 || dot->attr[DOT_TF32]) &&
            (core->scalar == TY_F8E4M3 ? fp8 : core->scalar == a->scalar) &&
            core->elements << matrix_core_k_bits(target, core) <= a->shape[a->rank - 1])
            return (int)(core - cores) + 1;
    return 0;
}

const MatrixCore *matrix_core_at(int64_t number) {
    return number > 0 && number <= COUNT_OF(cores) ? &cores[number - 1] : NULL;
}

/* In a result, the upper lanes select bits of the first operand's line from this one on. Registers select the rest. */
static int first_group_bit(const Target *target, const MatrixCore *core) {
    return target->family == RDNA4 ? 3 : target->family == RDNA3 || core->scalar == TY_F64 ? 0 : 2;
}

/* The columns may go to b's lanes in any order, so they go in the one that gives the result its layout. */
static uint32_t column_of_lane_bit(const Target *target, const Op *mma, int t) {
    const MatrixCore *core = matrix_core_of(mma);
    int first = first_group_bit(target, core), groups = matrix_core_group_bits(target, core);
    if (t >= first && t < first + groups)
        return mma->layout->thread[target->lane_bits - groups + t - first];
    return layout_offset(mma->layout, 1 << (t < first ? t : t - groups));
}

/* Runs of K that are longer than the hardware's only renumber K, which is harmless as a and b agree. */
const Layout *matrix_core_operand_layout(Compile *c, const Op *mma, int side) {
    const MatrixCore *core = matrix_core_of(mma);
    const Type *type = mma->operands[side]->type;
    BitMap map = dot_operand_map(mma, side);
    int k_shift = type_axis_shift(type, type->rank - 1 - side) + log2_ceil((uint64_t)mma->attr[MMA_K_RUN]);
    int line_bits = log2_ceil((uint64_t)core->size);
    uint32_t thread[MAX_THREAD_BITS] = {0};
    for (int t = 0; t < mma->layout->thread_bits; t++)
        if (t < line_bits && side)
            thread[t] = bitmap_apply(&map, column_of_lane_bit(c->target, mma, t));
        else if (t < line_bits || t >= c->target->lane_bits)
            thread[t] = bitmap_apply(&map, mma->layout->thread[t]);
        else if (matrix_core_k_bits(c->target, core) || (!side && matrix_core_is_halved(mma)))
            thread[t] = 1U << (k_shift + t - line_bits);
    return layout_get(c, type_index_bits(type), mma->layout->thread_bits, thread);
}

int matrix_core_step_registers(Compile *c, const Op *mma) {
    enum { IN_FLIGHT = 3 };
    int lines[2];
    for (int side = 0; side < 2; side++) {
        const Type *type = mma->operands[side]->type;
        uint32_t along_k = type_axis_mask(type, type->rank - 1 - side);
        lines[side] = 1 << __builtin_popcount(matrix_core_operand_layout(c, mma, side)->register_mask & ~along_k);
    }
    int fragments = MIN(lines[0], lines[1]) + IN_FLIGHT;
    return fragments * matrix_core_of(mma)->elements * scalar_bytes(mma->operands[0]->type->scalar) / 4;
}
