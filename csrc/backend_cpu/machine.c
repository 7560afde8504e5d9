/* The host as LLVM sees it, and the arithmetic that the shared scalar code leaves to each machine. */
#include <llvm-c/Target.h>
#include <math.h>

#include "backend_cpu/cpu.h"

static void register_target(void) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
}

/* Without it, preparing a function with many blocks takes quadratic time. */
static const char *const llvm_flags[] = {"-cgpp-huge-func=500", NULL};

static const char *features(const Target *target) {
    return ((const CpuTarget *)target)->llvm_features;
}

static Reg divide_float(Emit *e, Reg x, Reg y) {
    return binary(e, LLVMFDiv, x, y);
}

static Reg estimate(Emit *e, Estimate function, Reg x) {
    if (function == ESTIMATE_EXP2)
        return emit_call(e, CPU_EXP2_CALL, e->f32, 1, &x);
    if (function == ESTIMATE_RECIPROCAL)
        return divide_float(e, emit_float_like(x, 1), x);
    /* Subnormal arguments count as 0, as on GPUs. */
    Reg zero = emit_intrinsic(e, "llvm.copysign", 2, REGS(emit_float_like(x, 0), x));
    x = choose(e, test_float(e, LLVMRealOLT, magnitude(e, x), 0x1p-126), zero, x);
    Reg root = emit_intrinsic(e, "llvm.sqrt", 1, &x);
    return function == ESTIMATE_SQRT ? root : divide_float(e, emit_float_like(x, 1), root);
}

/* The instruction traps for a divisor of 0, and may for -1. */
static Reg divide_int(Emit *e, bool is_signed, Reg x, Reg y) {
    Reg by_zero = test_int(e, LLVMIntEQ, y, 0);
    Reg negates = is_signed ? test_int(e, LLVMIntEQ, y, -1) : LLVMConstNull(e->i1);
    Reg divisor = choose(e, binary(e, LLVMOr, by_zero, negates), emit_int_like(y, 1), y);
    Reg quotient = binary(e, is_signed ? LLVMSDiv : LLVMUDiv, x, divisor);
    return choose(e, by_zero, emit_int_like(x, -1), choose(e, negates, LLVMBuildNeg(e->b, x, ""), quotient));
}

/* LLVM's saturating intrinsics go lane by lane. */
static Reg float_to_int(Emit *e, bool is_signed, Reg x, LLVMTypeRef to) {
    int bits = (int)LLVMGetIntTypeWidth(to) - is_signed;
    double limit = ldexp(1, bits), least = is_signed ? -limit : 0;
    Reg too_large = test_float(e, LLVMRealOGE, x, limit);
    Reg bounded = choose(e, test_float(e, LLVMRealOLT, x, least), emit_float_like(x, least), x);
    bounded = choose(e, test_float(e, LLVMRealOLT, x, limit), bounded, emit_float_like(x, 0));
    Reg whole = LLVMBuildCast(e->b, is_signed ? LLVMFPToSI : LLVMFPToUI, bounded, to, "");
    return choose(e, too_large, emit_int_like(whole, (int64_t)(UINT64_MAX >> (64 - bits))), whole);
}

/* The shared code for e4m3 multiplies subnormal numbers, which takes an x86 a hundred cycles. Placed in an f16, a code
 * is off by the difference of the biases. */
static bool cast_pair(Emit *e, Scalar from, Scalar to, bool toward_zero, const Reg *in, Reg *out) {
    if (from != TY_F8E4M3 || to != TY_F32 || toward_zero || !(cpu_target_of(e->c)->features & CPU_HALF_CASTS))
        return false;
    for (int i = 0; i < 2; i++) {
        Reg placed = with_int(e, LLVMAnd, with_int(e, LLVMShl, resize(e, in[i], e->i16, true), 7), 0xBF80);
        placed = choose(e, test_int(e, LLVMIntEQ, with_int(e, LLVMAnd, placed, 0x3F80), 0x3F80),
                        emit_int_like(placed, 0x7FFF), placed);
        Reg wide = LLVMBuildFPExt(e->b, emit_bitcast(e, placed, emit_type(e, TY_F16)), e->f32, "");
        out[i] = with_float(e, LLVMFMul, wide, 256);
    }
    return true;
}

const Machine cpu_machine = {
    .triple = LLVM_HOST_TRIPLE,
    .register_target = register_target,
    .llvm_flags = llvm_flags,
    .features = features,
    .lower = cpu_lower_kernel,
    .passes = "function(mem2reg,simplifycfg,early-cse,instcombine<no-verify-fixpoint>,loop-mssa(licm),adce)",
    .estimate = estimate,
    .divide_float = divide_float,
    .divide_int = divide_int,
    .float_to_int = float_to_int,
    .cast_pair = cast_pair,
};
