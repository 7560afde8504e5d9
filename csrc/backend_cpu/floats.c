/* The float arithmetic that GPUs have instructions for, on scalars and vectors. */
#include "backend_cpu/cpu.h"

static Reg as(Cpu *k, Reg x, LLVMTypeRef element) {
    return LLVMBuildBitCast(k->e->b, x, cpu_type_like(element, x), "");
}

Reg cpu_from_half(Cpu *k, Scalar half, Reg bits) {
    Emit *e = k->e;
    if (half == TY_F16 && cpu_has(k, CPU_HALF_CASTS))
        return LLVMBuildFPExt(e->b, as(k, bits, emit_type(e, TY_F16)), cpu_type_like(e->f32, bits), "");
    Reg high = with_int(e, LLVMShl, resize(e, bits, cpu_type_like(e->i32, bits), false), 16);
    if (half == TY_BF16)
        return as(k, high, e->f32);
    Reg size = with_int(e, LLVMLShr, with_int(e, LLVMAnd, high, INT32_MAX), 3);
    Reg finite = as(k, with_float(e, LLVMFMul, as(k, size, e->f32), 0x1p112), e->i32);
    size = choose(e, test_int(e, LLVMIntSGE, size, 0x7C00 << 13), with_int(e, LLVMOr, size, 0x7F800000), finite);
    return as(k, binary(e, LLVMOr, size, with_int(e, LLVMAnd, high, INT32_MIN)), e->f32);
}

/* Drops low bits, rounding to nearest even. */
static Reg round_off(Emit *e, Reg bits, int dropped) {
    Reg odd = with_int(e, LLVMAnd, with_int(e, LLVMLShr, bits, dropped), 1);
    Reg sum = binary(e, LLVMAdd, with_int(e, LLVMAdd, bits, (1 << (dropped - 1)) - 1), odd);
    return with_int(e, LLVMLShr, sum, dropped);
}

/* x86's instruction for bf16 flushes subnormal values, so it is never used. */
Reg cpu_to_half(Cpu *k, Scalar half, Reg x) {
    Emit *e = k->e;
    if (half == TY_F16 && cpu_has(k, CPU_HALF_CASTS))
        return as(k, LLVMBuildFPTrunc(e->b, x, cpu_type_like(emit_type(e, TY_F16), x), ""), e->i16);
    Reg bits = as(k, x, e->i32), code = NULL;
    if (half == TY_BF16) {
        code = round_off(e, bits, 16);
    } else {
        Reg size = with_int(e, LLVMAnd, bits, INT32_MAX);
        Reg normal = round_off(e, with_int(e, LLVMSub, size, 112 << 23), 13);
        normal = emit_intrinsic(e, "llvm.smin", 2, REGS(normal, emit_int_like(normal, 0x7C00)));
        /* The last place of a sum with 1/2 is the smallest step of f16. */
        Reg subnormal = with_int(e, LLVMAnd, as(k, with_float(e, LLVMFAdd, magnitude(e, x), 0.5), e->i32), 0xFFFF);
        code = choose(e, test_int(e, LLVMIntSLT, size, 113 << 23), subnormal, normal);
        code = binary(e, LLVMOr, code, with_int(e, LLVMAnd, with_int(e, LLVMLShr, bits, 16), 0x8000));
    }
    code = choose(e, test_float(e, LLVMRealUNO, x, 0), emit_int_like(code, 0x7FFF), code);
    return resize(e, code, cpu_type_like(e->i16, x), false);
}

Reg cpu_multiply_add(Cpu *k, Reg x, Reg y, Reg z) {
    return emit_intrinsic(k->e, "llvm.fmuladd", 3, REGS(x, y, z));
}

/* 2^f, for f within 1/2 of 0. */
static Reg exp2_near_zero(Cpu *k, Reg f) {
    static const double terms[] = {1,
                                   0.6931472028550421,
                                   0.2402264791363012,
                                   0.05550332471162809,
                                   0.009618437357674640,
                                   0.001339887440266574,
                                   0.0001535336188319500};
    Reg sum = emit_float_like(f, terms[COUNT_OF(terms) - 1]);
    for (int i = COUNT_OF(terms) - 2; i >= 0; i--)
        sum = cpu_multiply_add(k, sum, f, emit_float_like(f, terms[i]));
    return sum;
}

/* As on GPUs, subnormal results become 0; making them would also be slow. */
Reg cpu_exp2(Cpu *k, Reg x) {
    Emit *e = k->e;
    Reg zero = emit_float_like(x, 0);
    if (cpu_has(k, CPU_SCALE) && cpu_lanes(x) == 16) {
        Reg all = emit_const(e, TY_I16, -1), current_rounding = emit_i32(e, 4), nearest_integer = emit_i32(e, 8);
        Reg f = emit_call(e, "llvm.x86.avx512.mask.reduce.ps.512", LLVMTypeOf(x), 5,
                          REGS(x, nearest_integer, zero, all, current_rounding));
        Reg is_normal = LLVMBuildBitCast(e->b, test_float(e, LLVMRealUGE, x, -126), e->i16, "");
        return emit_call(e, "llvm.x86.avx512.mask.scalef.ps.512", LLVMTypeOf(x), 5,
                         REGS(exp2_near_zero(k, f), binary(e, LLVMFSub, x, f), zero, is_normal, current_rounding));
    }
    Reg most = emit_float_like(x, 128), bounded = choose(e, test_float(e, LLVMRealOLT, x, 128), x, most);
    Reg shifted = with_float(e, LLVMFAdd, bounded, 0x1.8p23); /* its low bits are the nearest integer */
    Reg power = exp2_near_zero(k, binary(e, LLVMFSub, bounded, with_float(e, LLVMFSub, shifted, 0x1.8p23)));
    Reg scaled = binary(e, LLVMAdd, as(k, power, e->i32), with_int(e, LLVMShl, as(k, shifted, e->i32), 23));
    Reg zero_or_nan = choose(e, test_float(e, LLVMRealOLT, x, 0), zero, x);
    return choose(e, test_float(e, LLVMRealOGE, x, -126), as(k, scaled, e->f32), zero_or_nan);
}
