/* AMDGPU as LLVM sees it, and the arithmetic instructions that LLVM IR cannot name. */
#include <llvm-c/Target.h>

#include "backend_amd/amd.h"

static void register_target(void) {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeAMDGPUAsmParser(); /* for the user's inline assembly */
}

static const char *const llvm_flags[] = {
    "-amdgpu-codegenprepare-break-large-phis=false", /* see vectors.c */
    "-disable-promote-alloca-to-lds",                /* LLVM does not know that the LDS is taken: see begin_kernel */
    NULL,
};

static const char *features(const Target *target) {
    return target->family == RDNA3 ? "-real-true16" : "";
}

static Reg estimate(Emit *e, Estimate function, Reg x) {
    static const char *const names[] = {"llvm.amdgcn.exp2.f32", "llvm.amdgcn.rcp.f32", "llvm.amdgcn.sqrt.f32",
                                        "llvm.amdgcn.rsq.f32"};
    return emit_call(e, names[function], e->f32, 1, &x);
}

static Reg divide_float(Emit *e, Reg x, Reg y) {
    Reg quotient = binary(e, LLVMFDiv, x, y);
    amd_set_metadata(e, quotient, "fpmath", 1, (LLVMMetadataRef[]){LLVMValueAsMetadata(emit_float_like(x, 2.5))});
    return quotient;
}

/* LLVM leaves a division by 0 undefined, and that of the least integer by -1. */
static Reg divide_int(Emit *e, bool is_signed, Reg x, Reg y) {
    if (!is_signed)
        return binary(e, LLVMUDiv, x, emit_intrinsic(e, "llvm.umax", 2, REGS(y, emit_int_like(y, 1))));
    Reg is_special = test_int(e, LLVMIntULE, with_int(e, LLVMAdd, y, 1), 1);
    Reg quotient = binary(e, LLVMSDiv, x, choose(e, is_special, emit_int_like(y, 1), y));
    return choose(e, is_special, LLVMBuildNeg(e->b, x, ""), quotient);
}

static Reg float_to_int(Emit *e, bool is_signed, Reg x, LLVMTypeRef to) {
    const char *name = tp_format(&e->c->s, "llvm.fpto%ci.sat.i%u.f%d", is_signed ? 's' : 'u', LLVMGetIntTypeWidth(to),
                                 is_double(e, x) ? 64 : 32);
    return emit_call(e, name, to, 1, &x);
}

static Reg and_xor(Emit *e, Reg x, uint32_t mask, uint32_t flips) {
    return with_int(e, LLVMXor, with_int(e, LLVMAnd, x, mask), flips);
}

const Machine amd_machine = {
    .triple = "amdgcn-amd-amdhsa",
    .register_target = register_target,
    .llvm_flags = llvm_flags,
    .features = features,
    .link = amd_link,
    .inline_call = amd_inline_call,
    .library_symbol = amd_library_symbol,
    .finish_library = amd_finish_library,
    .estimate = estimate,
    .divide_float = divide_float,
    .divide_int = divide_int,
    .float_to_int = float_to_int,
    .cast_pair = amd_cast_pair,
    .and_xor = and_xor,
};
