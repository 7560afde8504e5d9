/* Exchanges between the lanes of a wave. DPP is a modifier of the instruction that uses the value; swizzles and
 * permutes pass through the crossbar of the LDS, without touching its memory. */
#include "backend_amd/amd.h"

enum { DPP_ROTATE_BY_8 = 0x128, DPP_MIRROR = 0x140, DPP_HALF_MIRROR = 0x141, ALL_ROWS = 15, ALL_BANKS = 15 };
enum { SWIZZLE_KEEP_ALL = 31, SWIZZLE_OR_SHIFT = 5, SWIZZLE_XOR_SHIFT = 10, SWIZZLE_LANES = 32 };

Reg amd_shuffle(Lower *l, Reg word, Reg lane) {
    Emit *e = &l->e;
    Reg place = with_int(e, LLVMShl, with_int(e, LLVMAnd, lane, (1 << l->c->target->lane_bits) - 1), 2);
    return emit_call(e, "llvm.amdgcn.ds.bpermute", e->i32, 2, REGS(place, word));
}

/* The control that reads lane (own ^ mask), or -1. Within four lanes, each has a field of two bits. */
static int dpp_control(int mask) {
    if (mask < 4)
        return 0xE4 ^ mask * 0x55;
    return mask == 7 ? DPP_HALF_MIRROR : mask == 8 ? DPP_ROTATE_BY_8 : mask == 15 ? DPP_MIRROR : -1;
}

Reg amd_shuffle_xor(Lower *l, Reg word, int mask) {
    Emit *e = &l->e;
    Reg no = emit_const(e, TY_I1, 0), yes = emit_const(e, TY_I1, 1);
    if (dpp_control(mask) >= 0)
        return emit_call(e, "llvm.amdgcn.update.dpp.i32", e->i32, 6,
                         REGS(LLVMGetPoison(e->i32), word, emit_i32(e, dpp_control(mask)), emit_i32(e, ALL_ROWS),
                              emit_i32(e, ALL_BANKS), yes));
    if (mask == 16 && is_rdna(l->c->target))
        return emit_call(e, "llvm.amdgcn.permlanex16.i32", e->i32, 6,
                         REGS(word, word, emit_i32(e, 0x76543210), emit_i32(e, 0xFEDCBA98), no, no));
    if (mask < SWIZZLE_LANES)
        return emit_call(e, "llvm.amdgcn.ds.swizzle", e->i32, 2,
                         REGS(word, emit_i32(e, mask << SWIZZLE_XOR_SHIFT | SWIZZLE_KEEP_ALL)));
    return amd_shuffle(l, word, with_int(e, LLVMXor, l->thread, mask));
}

Reg amd_from_half(Emit *e, Reg word, int half) {
    return emit_call(e, "llvm.amdgcn.ds.swizzle", e->i32, 2,
                     REGS(word, emit_i32(e, 16 * half << SWIZZLE_OR_SHIFT | 15)));
}

Reg amd_uniform(Emit *e, Reg x) {
    const char *name = LLVMTypeOf(x) == e->i64 ? "llvm.amdgcn.readfirstlane.i64" : "llvm.amdgcn.readfirstlane.p1";
    return emit_call(e, name, LLVMTypeOf(x), 1, &x);
}
