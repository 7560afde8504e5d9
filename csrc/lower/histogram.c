/* Histograms, by atomic additions in scratch. Values that are masked or out of range count in a bin past the last, so
 * that every addition is an unconditional increment, which the hardware merges within a warp. */
#include "lower/exchange.h"

static void clear_bins(Lower *l, int bin_bits, const BitMap *bytes, Reg base) {
    uint32_t thread[MAX_THREAD_BITS] = {0};
    for (int t = 0; t < l->thread_bits && t + 2 < bin_bits; t++)
        thread[t] = 4U << t;
    const Layout *layout = layout_get(l->c, bin_bits, l->thread_bits, thread);
    Reg *zeros = NEW_ARRAY(&l->c->s, Reg, layout_registers(layout));
    for (int reg = 0; reg < layout_registers(layout); reg++)
        zeros[reg] = emit_i32(&l->e, 0);
    lower_shared_store(l, TY_I32, layout, zeros, bytes, base, 0);
}

static void count_values(Lower *l, Op *op, int bins) {
    Emit *e = &l->e;
    Reg *values = lower_registers(l, op->operands[0], op->layout),
        *live = lower_registers(l, op->operands[1], op->layout);
    Reg dropped = emit_i32(e, bins);
    LLVMBasicBlockRef end = emit_if(e, lower_is_first_copy(l, op->layout));
    lower_enter(l);
    for (int reg = 0; reg < layout_registers(op->layout); reg++) {
        Reg counts = LLVMBuildAnd(e->b, live[reg], LLVMBuildICmp(e->b, LLVMIntULT, values[reg], dropped, ""), "");
        Reg bin = LLVMBuildSelect(e->b, counts, values[reg], dropped, "");
        Reg pointer = lower_shared_pointer(l, LLVMBuildShl(e->b, bin, emit_i32(e, 2), ""), op->shared_offset);
        LLVMBuildAtomicRMW(e->b, LLVMAtomicRMWBinOpAdd, pointer, emit_i32(e, 1), LLVMAtomicOrderingMonotonic, false);
    }
    lower_leave(l);
    emit_end_if(e, end);
}

void lower_histogram(Lower *l, Op *op) {
    Value *result = op->results[0];
    BitMap bytes = {.bits = type_index_bits(result->type)};
    for (int bit = 0; bit < bytes.bits; bit++)
        bytes.basis[bit] = 4U << bit;
    Reg base = emit_i32(&l->e, op->shared_offset);
    clear_bins(l, bytes.bits, &bytes, base);
    l->backend->barrier(l);
    count_values(l, op, 1 << bytes.bits);
    l->backend->barrier(l);
    lower_define(l, result, lower_shared_load(l, TY_I32, result->layout, &bytes, base, 0));
}
