/* Exponentials, logarithms, roots, erf and the remainder, on f32 and f64. docs/numerics.md gives the error bounds. */
#include <math.h>

#include "lower/coefficients.h"

#define LN2_LOW 2.3190468138462996e-17 /* log(2) - M_LN2 */

Reg emit_polynomial(Emit *e, const Polynomial *polynomial, Reg x) {
    Reg sum = emit_float_like(x, polynomial->at[polynomial->count - 1]);
    for (int i = polynomial->count - 2; i >= 0; i--)
        sum = fused(e, sum, x, emit_float_like(x, polynomial->at[i]));
    return sum;
}

static Reg power_of_two(Emit *e, Reg exponent) {
    Reg biased = resize(e, with_int(e, LLVMAdd, exponent, 1023), e->i64, false);
    return emit_bitcast(e, with_int(e, LLVMShl, biased, 52), e->f64);
}

/* 2^n * exp(r), with n the integer nearest to the base-2 logarithm of the result. */
static Reg exponential_f64(Emit *e, Reg x, bool base_two) {
    double limit = base_two ? 1100 : 760; /* past the range, but half of n stays inside it */
    x = choose(e, test_float(e, LLVMRealOGT, x, limit), emit_float_like(x, limit), x);
    x = choose(e, test_float(e, LLVMRealOLT, x, -limit), emit_float_like(x, -limit), x);
    Reg shifted = fused(e, x, emit_float_like(x, base_two ? 1 : M_LOG2E), emit_float_like(x, 0x1.8p52));
    Reg whole = with_float(e, LLVMFSub, shifted, 0x1.8p52), r = NULL;
    if (base_two) {
        Reg fraction = binary(e, LLVMFSub, x, whole);
        r = fused(e, fraction, emit_float_like(x, M_LN2), with_float(e, LLVMFMul, fraction, LN2_LOW));
    } else {
        r = fused(e, whole, emit_float_like(x, -LN2_LOW), fused(e, whole, emit_float_like(x, -M_LN2), x));
    }
    Reg one = emit_float_like(x, 1), result = fused(e, fused(e, emit_polynomial(e, &exp_f64, r), r, one), r, one);
    Reg n = resize(e, bits_of(e, shifted), e->i32, false), half = with_int(e, LLVMAShr, n, 1);
    result = binary(e, LLVMFMul, result, power_of_two(e, half));
    return binary(e, LLVMFMul, result, power_of_two(e, binary(e, LLVMSub, n, half)));
}

static Reg exponential(Emit *e, Reg x, bool base_two) {
    if (is_double(e, x))
        return exponential_f64(e, x, base_two);
    return machine_of(e)->estimate(e, ESTIMATE_EXP2, base_two ? x : with_float(e, LLVMFMul, x, M_LOG2E));
}

/* log(1 + f), for 1 + f between the square roots of 1/2 and 2. */
static Reg logarithm_near_one(Emit *e, Reg f) {
    if (!is_double(e, f))
        return fused(e, binary(e, LLVMFMul, emit_polynomial(e, &log_f32, f), f), f, f);
    /* It is 2 atanh(s), and 2s = f - sf. */
    Reg s = binary(e, LLVMFDiv, f, with_float(e, LLVMFAdd, f, 2)), square = binary(e, LLVMFMul, s, s);
    return fused(e, s, fused(e, emit_polynomial(e, &atanh_f64, square), square, LLVMBuildFNeg(e->b, f, "")), f);
}

static Reg logarithm(Emit *e, Reg x, bool base_two) {
    bool wide = is_double(e, x);
    int mantissa = wide ? 52 : 23;
    Reg is_subnormal = test_float(e, LLVMRealOLT, x, wide ? 0x1p-1022 : 0x1p-126);
    Reg bits = bits_of(e, choose(e, is_subnormal, with_float(e, LLVMFMul, x, ldexp(1, mantissa)), x));
    Reg field = with_int(e, LLVMSub, bits, wide ? 0x3FE6A09E667F3BCD : 0x3F3504F3); /* the square root of 1/2 */
    field = with_int(e, LLVMAnd, field, -(1LL << mantissa));
    Reg exponent = fused(e, LLVMBuildSIToFP(e->b, field, LLVMTypeOf(x), ""), emit_float_like(x, ldexp(1, -mantissa)),
                         choose(e, is_subnormal, emit_float_like(x, -mantissa), emit_float_like(x, 0)));
    Reg rest = emit_bitcast(e, binary(e, LLVMSub, bits, field), LLVMTypeOf(x));
    rest = logarithm_near_one(e, with_float(e, LLVMFSub, rest, 1));
    Reg result = base_two ? fused(e, rest, emit_float_like(x, M_LOG2E), exponent)
                          : fused(e, exponent, emit_float_like(x, M_LN2), rest);
    /* Infinity stays; a negative number or NaN gives NaN. */
    Reg is_special = test_int(e, LLVMIntUGE, bits, wide ? 0x7FF0000000000000 : 0x7F800000);
    Reg infinity = emit_float_like(x, INFINITY);
    result = choose(e, is_special, fused(e, x, infinity, infinity), result);
    return choose(e, test_float(e, LLVMRealOEQ, x, 0), emit_float_like(x, -INFINITY), result);
}

static Reg error_function(Emit *e, Reg x) {
    bool wide = is_double(e, x);
    Reg near = fused(e, emit_polynomial(e, wide ? &erf_f64 : &erf_f32, binary(e, LLVMFMul, x, x)), x, x);
    Reg size = magnitude(e, x), past_one = with_float(e, LLVMFSub, size, 1);
    past_one = emit_intrinsic(e, "llvm.minnum", 2, REGS(past_one, emit_float_like(x, wide ? 5 : 3)));
    Reg complement = exponential(e, emit_polynomial(e, wide ? &erfc_f64 : &erfc_f32, past_one), true);
    Reg far = emit_intrinsic(e, "llvm.copysign", 2, REGS(binary(e, LLVMFSub, emit_float_like(x, 1), complement), x));
    return choose(e, test_float(e, LLVMRealOGE, size, 1), far, near);
}

static Reg root(Emit *e, const Op *op, Reg x) {
    if (!is_double(e, x) && (op->code == OP_RSQRT || !op->attr[0]))
        return machine_of(e)->estimate(e, op->code == OP_RSQRT ? ESTIMATE_RSQRT : ESTIMATE_SQRT, x);
    Reg exact = emit_intrinsic(e, "llvm.sqrt", 1, &x);
    return op->code == OP_RSQRT ? binary(e, LLVMFDiv, emit_float_like(x, 1), exact) : exact;
}

void emit_math(Emit *e, const Op *op, int count, const Reg *in, Reg *out) {
    for (int i = 0; i < count; i++)
        switch (op->code) {
        case OP_EXP:
        case OP_EXP2: out[i] = exponential(e, in[i], op->code == OP_EXP2); break;
        case OP_LOG:
        case OP_LOG2: out[i] = logarithm(e, in[i], op->code == OP_LOG2); break;
        case OP_ERF: out[i] = error_function(e, in[i]); break;
        default: out[i] = root(e, op, in[i]);
        }
}

/* Exact, as C's fmod: long division whose digits are small enough to be exact. The divisor grows by a digit at a time
 * until it is within one of the rest, and then shrinks back. Most operands need one trip. */
Reg emit_remainder(Emit *e, Reg x, Reg y) {
    double digit = is_double(e, x) ? 0x1p50 : 0x1p21;
    Reg size = magnitude(e, x), unit = magnitude(e, y), zero = emit_float_like(x, 0);
    Reg valid = binary(e, LLVMAnd, test_float(e, LLVMRealOLT, size, INFINITY), test_float(e, LLVMRealOGT, unit, 0));
    Reg divides = binary(e, LLVMAnd, valid, LLVMBuildFCmp(e->b, LLVMRealOGE, size, unit, ""));
    Reg first_rest = choose(e, divides, size, zero);
    unit = choose(e, divides, unit, emit_float_like(x, 1));

    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->b), loop = emit_block(e, "digit"), end = emit_block(e, "divided");
    LLVMBuildBr(e->b, loop);
    LLVMPositionBuilderAtEnd(e->b, loop);
    Reg rest = emit_phi(e, first_rest, before), step = emit_phi(e, unit, before);
    Reg larger = with_float(e, LLVMFMul, step, digit), grows = LLVMBuildFCmp(e->b, LLVMRealOGE, rest, larger, "");
    Reg quotient = emit_intrinsic(e, "llvm.trunc", 1, REGS(binary(e, LLVMFDiv, rest, step)));
    Reg left = fused(e, LLVMBuildFNeg(e->b, quotient, ""), step, rest);
    left = choose(e, test_float(e, LLVMRealOLT, left, 0), binary(e, LLVMFAdd, left, step), left);
    emit_incoming(rest, choose(e, grows, rest, left), loop);
    emit_incoming(step, choose(e, grows, larger, with_float(e, LLVMFMul, step, 1 / digit)), loop);
    LLVMBuildCondBr(e->b, binary(e, LLVMOr, grows, LLVMBuildFCmp(e->b, LLVMRealOGT, step, unit, "")), loop, end);

    LLVMPositionBuilderAtEnd(e->b, end);
    Reg result = choose(e, divides, emit_intrinsic(e, "llvm.copysign", 2, REGS(left, x)), x);
    return choose(e, valid, result, emit_float_like(x, NAN));
}
