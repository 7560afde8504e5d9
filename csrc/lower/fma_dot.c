/* A dot without tensor cores: exact f32 and f64, and shapes too small for them. Both operands are in shared memory. */
#include "lower/lower.h"

enum { STEP_BITS = 2, UNROLLED_PRODUCTS = 2048 };

typedef struct Operand {
    Scalar scalar;
    BitMap bytes, from_result;
    int k_shift;
    const Layout *layout; /* of one step's slice, whose other K bits no thread or register selects */
    Reg base;
} Operand;

/* `side` 0 is A, which has the result's rows; 1 is B. */
static Operand operand_of(Lower *l, const Op *op, int side) {
    Value *handle = op->operands[side];
    const Type *type = handle->type;
    Operand operand = {
        type->scalar, shared_layout(handle),  dot_operand_map(op, side), type_axis_shift(type, type->rank - 1 - side),
        NULL,         lower_scalar(l, handle)};
    operand.layout = layout_through(l->c, op->layout, &operand.from_result, type_index_bits(type));
    return operand;
}

static Reg multiply_add(Emit *e, Scalar from, Scalar to, Reg x, Reg y, Reg sum) {
    LLVMTypeRef type = emit_type(e, to);
    if (scalar_is_int(from)) {
        Reg product = LLVMBuildMul(e->b, LLVMBuildSExt(e->b, x, type, ""), LLVMBuildSExt(e->b, y, type, ""), "");
        return LLVMBuildAdd(e->b, product, sum, "");
    }
    Reg args[] = {LLVMBuildFPExt(e->b, x, type, ""), LLVMBuildFPExt(e->b, y, type, ""), sum};
    return emit_call(e, to == TY_F64 ? "llvm.fma.f64" : "llvm.fma.f32", type, 3, args);
}

static void multiply_slice(Lower *l, const Op *op, const Operand operands[2], int first, int bits, Reg *sums) {
    int k_bits = type_axis_bits(op->operands[0]->type, op->operands[0]->type->rank - 1);
    Slice slices[2];
    for (int side = 0; side < 2; side++) {
        const Operand *operand = &operands[side];
        uint32_t fixed = ((1U << k_bits) - (1U << bits)) << operand->k_shift;
        slices[side] = lower_shared_slice(l, operand->scalar, operand->layout, &operand->bytes, operand->base, fixed,
                                          (uint32_t)first << operand->k_shift);
    }
    for (uint32_t k = 0; k < 1U << bits; k++)
        for (int r = 0; r < layout_registers(op->layout); r++) {
            Reg factors[2];
            for (int side = 0; side < 2; side++) {
                uint32_t offset = bitmap_apply(&operands[side].from_result, layout_offset(op->layout, r));
                factors[side] = slice_element(&slices[side], offset | k << operands[side].k_shift);
            }
            sums[r] =
                multiply_add(&l->e, operands[0].scalar, op->results[0]->type->scalar, factors[0], factors[1], sums[r]);
        }
}

/* Whether stepping K by 2^bit, and by its multiples, adds to the address and leaves the swizzle alone. */
static bool steps_evenly(const Operand *operand, int bit, int k_bits) {
    uint32_t step = operand->bytes.basis[operand->k_shift + bit];
    for (int above = bit; above < k_bits; above++)
        if (operand->bytes.basis[operand->k_shift + above] != step << (above - bit))
            return false;
    return is_pow2(step) && step >= 1024;
}

void lower_fma_dot(Lower *l, Op *op) {
    Emit *e = &l->e;
    Operand operands[2] = {operand_of(l, op, 0), operand_of(l, op, 1)};
    int k_bits = type_axis_bits(op->operands[0]->type, op->operands[0]->type->rank - 1);
    int count = layout_registers(op->layout), step_bits = MIN(STEP_BITS, k_bits), unrolled = k_bits;
    while (unrolled > step_bits && count << unrolled > UNROLLED_PRODUCTS &&
           steps_evenly(&operands[0], unrolled - 1, k_bits) && steps_evenly(&operands[1], unrolled - 1, k_bits))
        unrolled--;
    Reg *sums = lower_registers(l, op->operands[2], op->layout), *phis = NULL, trip = NULL;
    LLVMBasicBlockRef from = LLVMGetInsertBlock(e->b), head = NULL;
    if (unrolled < k_bits) {
        head = emit_block(e, "");
        LLVMBuildBr(e->b, head);
        LLVMPositionBuilderAtEnd(e->b, head);
        trip = LLVMBuildPhi(e->b, e->i32, "");
        LLVMAddIncoming(trip, REGS(emit_i32(e, 0)), &from, 1);
        phis = NEW_ARRAY(&l->c->s, Reg, count);
        for (int r = 0; r < count; r++) {
            phis[r] = LLVMBuildPhi(e->b, LLVMTypeOf(sums[r]), "");
            LLVMAddIncoming(phis[r], &sums[r], &from, 1);
            sums[r] = phis[r];
        }
        for (int side = 0; side < 2; side++) {
            Reg step = emit_i32(e, operands[side].bytes.basis[operands[side].k_shift + unrolled]);
            operands[side].base = LLVMBuildAdd(e->b, operands[side].base, LLVMBuildMul(e->b, trip, step, ""), "");
        }
    }
    for (int first = 0; first < 1 << unrolled; first += 1 << step_bits)
        multiply_slice(l, op, operands, first, step_bits, sums);
    if (phis) {
        Reg following = LLVMBuildAdd(e->b, trip, emit_i32(e, 1), "");
        from = LLVMGetInsertBlock(e->b);
        LLVMAddIncoming(trip, &following, &from, 1);
        for (int r = 0; r < count; r++)
            LLVMAddIncoming(phis[r], &sums[r], &from, 1);
        LLVMBasicBlockRef after = emit_block(e, "");
        Reg more = LLVMBuildICmp(e->b, LLVMIntNE, following, emit_i32(e, 1 << (k_bits - unrolled)), "");
        LLVMBuildCondBr(e->b, more, head, after);
        LLVMPositionBuilderAtEnd(e->b, after);
    }
    lower_define(l, op->results[0], sums);
}
