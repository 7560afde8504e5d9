/* NVPTX as LLVM sees it, and the arithmetic instructions that LLVM IR cannot name. */
#include <llvm-c/Target.h>

#include "backend_nv/nv.h"
#include "lower/arithmetic.h"

static void register_target(void) {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
}

static const char *const llvm_flags[] = {
    "-nvptx-short-ptr",  /* 32-bit pointers into shared memory */
    "-opt-disable=slsr", /* straight-line strength reduction is quadratic in a tile's size */
    /* Reassociation compares the minima and maxima of a sorting network, in time that is exponential in this. */
    "-scalar-evolution-max-scev-compare-depth=4",
    NULL,
};

/* The oldest PTX that has all that we emit, so that old drivers take it. */
static const char *features(const Target *target) {
    if (target->version >= 100)
        return target->version >= 120 ? "+ptx87" : "+ptx86";
    return target->fp8_mma ? "+ptx84" : "+ptx83";
}

static Reg estimate(Emit *e, Estimate function, Reg x) {
    static const char *const names[] = {"llvm.nvvm.ex2.approx.ftz.f32", "llvm.nvvm.rcp.approx.ftz.f",
                                        "llvm.nvvm.sqrt.approx.ftz.f", "llvm.nvvm.rsqrt.approx.ftz.f"};
    return emit_call(e, names[function], e->f32, 1, &x);
}

static Reg divide_float(Emit *e, Reg x, Reg y) {
    return emit_call(e, "llvm.nvvm.div.full", e->f32, 2, REGS(x, y));
}

static Reg divide_words(Emit *e, bool is_signed, Reg x, Reg y) {
    return emit_asm(e, is_signed ? "div.s32 $0, $1, $2;" : "div.u32 $0, $1, $2;", "=r,r,r", e->i32, 2, REGS(x, y),
                    false);
}

/* Unsigned, for y > 0. The estimate is at most 1 short, and all that divide by y share its reciprocal. */
static Reg divide_by_reciprocal(Emit *e, Reg x, Reg y) {
    Reg reciprocal = divide_words(e, false, emit_i32(e, -1), y);
    Reg quotient = emit_asm(e, "mul.hi.u32 $0, $1, $2;", "=r,r,r", e->i32, 2, REGS(x, reciprocal), false);
    Reg rest = binary(e, LLVMSub, x, binary(e, LLVMMul, quotient, y));
    return choose(e, LLVMBuildICmp(e->b, LLVMIntUGE, rest, y, ""), with_int(e, LLVMAdd, quotient, 1), quotient);
}

/* A division of 64 bits calls a routine of 85 instructions, so it runs only for operands that need it. */
static Reg divide_int(Emit *e, bool is_signed, Reg x, Reg y) {
    if (LLVMTypeOf(x) == e->i32)
        return divide_words(e, is_signed, x, y);
    Reg is_wide = binary(e, LLVMOr, test_int(e, LLVMIntUGT, x, UINT32_MAX),
                         test_int(e, LLVMIntUGE, with_int(e, LLVMSub, y, 1), UINT32_MAX));
    Reg narrow = divide_by_reciprocal(e, resize(e, x, e->i32, false), resize(e, y, e->i32, false));
    return emit_asm(e, is_signed ? "@$3 div.s64 $0, $1, $2;" : "@$3 div.u64 $0, $1, $2;", "=l,l,l,b,0", e->i64, 4,
                    REGS(x, y, is_wide, resize(e, narrow, e->i64, false)), false);
}

static Reg multiply_wide(Emit *e, Reg x, Reg y) {
    return emit_asm(e, "mul.wide.u32 $0, $1, $2;", "=l,r,r", e->i64, 2, REGS(x, y), false);
}

/* `cvt` saturates. It takes NaN to 0 only if neither side has 64 bits (PTX ISA, "cvt"). */
static Reg float_to_int(Emit *e, bool is_signed, Reg x, LLVMTypeRef to) {
    static const char *const names[2][2][2] = {
        {{"llvm.nvvm.f2ui.rz", "llvm.nvvm.f2i.rz"}, {"llvm.nvvm.f2ull.rz", "llvm.nvvm.f2ll.rz"}},
        {{"llvm.nvvm.d2ui.rz", "llvm.nvvm.d2i.rz"}, {"llvm.nvvm.d2ull.rz", "llvm.nvvm.d2ll.rz"}},
    };
    Reg result = emit_call(e, names[is_double(e, x)][to == e->i64][is_signed], to, 1, &x);
    if (!is_double(e, x) && to == e->i32)
        return result;
    return choose(e, test_float(e, LLVMRealUNO, x, 0), LLVMConstNull(to), result);
}

/* A `cvt` of two f32 takes the high half first. */
static bool cast_pair(Emit *e, Scalar from, Scalar to, bool toward_zero, const Reg *in, Reg *out) {
    bool fp8 = e->c->target->fp8_mma, e4m3 = to == TY_F8E4M3;
    if (from == TY_F32 && (to == TY_F16 || to == TY_BF16)) {
        static const char *const names[2][2] = {{"llvm.nvvm.ff2bf16x2.rn", "llvm.nvvm.ff2bf16x2.rz"},
                                                {"llvm.nvvm.ff2f16x2.rn", "llvm.nvvm.ff2f16x2.rz"}};
        LLVMTypeRef pair = LLVMVectorType(emit_type(e, to), 2);
        emit_unpair(e, emit_call(e, names[to == TY_F16][toward_zero], pair, 2, REGS(in[1], in[0])), out);
    } else if (fp8 && from == TY_F32 && (e4m3 || to == TY_F8E5M2) && !toward_zero) {
        const char *name = e4m3 ? "llvm.nvvm.ff.to.e4m3x2.rn" : "llvm.nvvm.ff.to.e5m2x2.rn";
        emit_unpack(e, to, 2, emit_call(e, name, e->i16, 2, REGS(in[1], in[0])), out);
    } else if (fp8 && from == TY_F16 && (e4m3 || to == TY_F8E5M2) && !toward_zero) {
        const char *name = e4m3 ? "llvm.nvvm.f16x2.to.e4m3x2.rn" : "llvm.nvvm.f16x2.to.e5m2x2.rn";
        emit_unpack(e, to, 2, emit_call(e, name, e->i16, 1, REGS(emit_pair(e, in[0], in[1]))), out);
    } else if (fp8 && (from == TY_F8E4M3 || from == TY_F8E5M2) && to == TY_F16) {
        const char *name = from == TY_F8E4M3 ? "llvm.nvvm.e4m3x2.to.f16x2.rn" : "llvm.nvvm.e5m2x2.to.f16x2.rn";
        LLVMTypeRef pair = LLVMVectorType(emit_type(e, to), 2);
        emit_unpair(e, emit_call(e, name, pair, 1, REGS(emit_pack(e, from, 2, in))), out);
    } else {
        return false;
    }
    return true;
}

/* ptxas does not merge two operations that each have a constant. */
static Reg and_xor(Emit *e, Reg x, uint32_t mask, uint32_t flips) {
    return emit_asm(e, tp_format(&e->c->s, "lop3.b32 $0, $1, %#x, %#x, 0x6a;", mask, flips), "=r,r", e->i32, 1, &x,
                    false);
}

const Machine nv_machine = {
    .triple = "nvptx64-nvidia-cuda",
    .register_target = register_target,
    .llvm_flags = llvm_flags,
    .features = features,
    .amend_assembly = nv_copy_fragments,
    .start_assembler = nv_start_assembler,
    .assemble = nv_assemble,
    .estimate = estimate,
    .divide_float = divide_float,
    .divide_int = divide_int,
    .multiply_wide = multiply_wide,
    .float_to_int = float_to_int,
    .cast_pair = cast_pair,
    .and_xor = and_xor,
};
