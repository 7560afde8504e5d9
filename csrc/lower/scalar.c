/* Element-wise arithmetic. No operand value leads to LLVM's poison or undefined behaviour. */
#include <math.h>

#include "lower/arithmetic.h"

/* ---- Integers ---- */

static int width_of(Reg x) {
    return (int)LLVMGetIntTypeWidth(LLVMTypeOf(x));
}

/* An overlong shift moves all bits out, as on NVIDIA's hardware and in NumPy. */
static Reg shift(Emit *e, LLVMOpcode code, Reg x, Reg amount) {
    int width = width_of(x);
    if (LLVMIsAConstantInt(amount)) {
        if (LLVMConstIntGetZExtValue(amount) < (unsigned)width)
            return binary(e, code, x, amount);
        return code == LLVMAShr ? with_int(e, code, x, width - 1) : emit_int_like(x, 0);
    }
    if (code == LLVMAShr)
        return binary(e, code, x, emit_intrinsic(e, "llvm.umin", 2, REGS(amount, emit_int_like(x, width - 1))));
    if (width == 64) {
        /* LLVM 22 turns the select below into one PTX shift, which sees only the low half of the amount. */
        Reg overlong = with_int(e, LLVMLShr, emit_intrinsic(e, "llvm.umin", 2, REGS(amount, emit_int_like(x, 64))), 6);
        return binary(e, code, binary(e, LLVMAnd, x, with_int(e, LLVMSub, overlong, 1)),
                      with_int(e, LLVMAnd, amount, 63));
    }
    Reg in_range = test_int(e, LLVMIntULT, amount, width);
    return choose(e, in_range, binary(e, code, x, amount), emit_int_like(x, 0));
}

static Reg divide_int(Emit *e, LLVMOpcode code, Reg x, Reg y) {
    bool is_signed = code == LLVMSDiv || code == LLVMSRem, is_quotient = code == LLVMSDiv || code == LLVMUDiv;
    if (LLVMIsAConstantInt(y) && LLVMConstIntGetSExtValue(y) != 0) {
        if (is_signed && LLVMConstIntGetSExtValue(y) == -1)
            return is_quotient ? LLVMBuildNeg(e->b, x, "") : emit_int_like(x, 0);
        return binary(e, code, x, y);
    }
    LLVMTypeRef wide = width_of(x) > 32 ? e->i64 : e->i32;
    Reg wide_x = resize(e, x, wide, is_signed), wide_y = resize(e, y, wide, is_signed);
    Reg quotient = resize(e, machine_of(e)->divide_int(e, is_signed, wide_x, wide_y), LLVMTypeOf(x), false);
    return is_quotient ? quotient : binary(e, LLVMSub, x, binary(e, LLVMMul, quotient, y));
}

static Reg multiply_high(Emit *e, Reg x, Reg y) {
    LLVMTypeRef wide = LLVMIntTypeInContext(e->context, 2 * (unsigned)width_of(x));
    Reg wide_x = resize(e, x, wide, false), wide_y = resize(e, y, wide, false);
    Reg high =
        binary(e, LLVMLShr, binary(e, LLVMMul, wide_x, wide_y), LLVMConstInt(wide, (unsigned)width_of(x), false));
    return resize(e, high, LLVMTypeOf(x), false);
}

static Reg multiply(Emit *e, const Op *op, Reg x, Reg y) {
    if (!op->attr[MUL_BOTH_HALVES] || !machine_of(e)->multiply_wide)
        return op->code == OP_MUL ? binary(e, LLVMMul, x, y) : multiply_high(e, x, y);
    Reg halves[2];
    bool in_order = op->operands[0]->id < op->operands[1]->id; /* so that the two ops give the same instruction */
    emit_unpack(e, TY_I32, 2, machine_of(e)->multiply_wide(e, in_order ? x : y, in_order ? y : x), halves);
    return halves[op->code == OP_UMULHI];
}

static Reg add_to_pointer(Emit *e, Reg pointer, Reg offset, int64_t scale) {
    LLVMTypeRef unit = scale == 1 ? e->i8 : LLVMArrayType2(e->i8, (uint64_t)scale);
    offset = resize(e, offset, e->i64, true);
    return LLVMBuildGEP2(e->b, unit, pointer, &offset, 1, "");
}

/* ---- Floats ---- */

static Reg contractible(Emit *e, LLVMOpcode code, Reg x, Reg y) {
    Reg result = binary(e, code, x, y);
    if (e->c->options.fuse_multiply_add && LLVMIsAInstruction(result))
        LLVMSetFastMathFlags(result, LLVMFastMathAllowContract);
    return result;
}

/* Whether each element is at least 1, or NaN, by the way that it is computed. */
static bool is_one_plus_exponential(const Value *value) {
    const Op *sum = value_from(value, OP_FADD);
    for (int k = 0; sum && k < 2; k++)
        if (ir_is_const(sum->operands[k], 0x3F800000) &&
            (value_from(sum->operands[!k], OP_EXP) || value_from(sum->operands[!k], OP_EXP2)))
            return true;
    return false;
}

/* x / y as (x * scale) * reciprocal, where the scale keeps the reciprocal normal. `scale` is NULL if it is 1. */
typedef struct Divisor {
    Reg value, scale, reciprocal;
} Divisor;

static Divisor prepare_divisor(Emit *e, Reg y) {
    if (LLVMIsASIToFPInst(y) || LLVMIsAUIToFPInst(y))
        return (Divisor){y, NULL, machine_of(e)->estimate(e, ESTIMATE_RECIPROCAL, y)};
    LLVMBool inexact = false;
    double known = LLVMIsAConstantFP(y) ? LLVMConstRealGetDouble(y, &inexact) : 0;
    if (fabs(known) >= 0x1p-126 && fabs(known) <= 0x1p126)
        return (Divisor){y, NULL, emit_float_like(y, 1 / known)};
    Reg size = magnitude(e, y);
    Reg scale = choose(e, test_float(e, LLVMRealOGT, size, 0x1p126), emit_float_like(y, 0.25), emit_float_like(y, 1));
    scale = choose(e, test_float(e, LLVMRealOLT, size, 0x1p-126), emit_float_like(y, 0x1p24), scale);
    return (Divisor){y, scale, machine_of(e)->estimate(e, ESTIMATE_RECIPROCAL, binary(e, LLVMFMul, y, scale))};
}

static bool is_repeated(const Value *value) {
    return value_from(value, OP_SPLAT) || value_from(value, OP_BROADCAST);
}

static void divide_f32(Emit *e, const Op *op, int count, const Reg *x, const Reg *y, Reg *out) {
    bool is_sigmoid = ir_is_const(op->operands[0], 0x3F800000) && is_one_plus_exponential(op->operands[1]);
    Divisor divisor = {0};
    for (int i = 0; i < count; i++) {
        if (is_sigmoid) {
            out[i] = machine_of(e)->estimate(e, ESTIMATE_RECIPROCAL, y[i]);
        } else if (is_repeated(op->operands[1]) || LLVMIsAConstantFP(y[i])) {
            if (divisor.value != y[i])
                divisor = prepare_divisor(e, y[i]);
            Reg scaled = divisor.scale ? binary(e, LLVMFMul, x[i], divisor.scale) : x[i];
            out[i] = contractible(e, LLVMFMul, scaled, divisor.reciprocal);
        } else {
            out[i] = machine_of(e)->divide_float(e, x[i], y[i]);
        }
    }
}

/* For 16-bit operands f32 has enough bits that the second rounding changes nothing. */
static Reg divide_exactly(Emit *e, Opcode code, Reg x, Reg y) {
    LLVMTypeRef type = LLVMTypeOf(x), wide = type == e->f64 ? e->f64 : e->f32;
    x = LLVMBuildFPCast(e->b, x, wide, "");
    y = LLVMBuildFPCast(e->b, y, wide, "");
    return LLVMBuildFPCast(e->b, code == OP_FDIV ? binary(e, LLVMFDiv, x, y) : emit_remainder(e, x, y), type, "");
}

/* ---- Dispatch ---- */

/* One element, or one pair of those ops that `takes_pairs`. */
static Reg apply(Emit *e, const Op *op, Reg *args) {
    static const LLVMIntPredicate int_tests[] = {LLVMIntEQ,  LLVMIntNE,  LLVMIntSLT, LLVMIntSLE, LLVMIntSGT,
                                                 LLVMIntSGE, LLVMIntULT, LLVMIntULE, LLVMIntUGT, LLVMIntUGE};
    static const LLVMRealPredicate float_tests[] = {LLVMRealOEQ, LLVMRealUNE, LLVMRealOLT,
                                                    LLVMRealOLE, LLVMRealOGT, LLVMRealOGE};
    Reg x = args[0], y = args[1];
    switch (op->code) {
    case OP_ADD: return binary(e, LLVMAdd, x, y);
    case OP_SUB: return binary(e, LLVMSub, x, y);
    case OP_SDIV: return divide_int(e, LLVMSDiv, x, y);
    case OP_UDIV: return divide_int(e, LLVMUDiv, x, y);
    case OP_SREM: return divide_int(e, LLVMSRem, x, y);
    case OP_UREM: return divide_int(e, LLVMURem, x, y);
    case OP_MUL:
    case OP_UMULHI: return multiply(e, op, x, y);
    case OP_AND: return binary(e, LLVMAnd, x, y);
    case OP_OR: return binary(e, LLVMOr, x, y);
    case OP_XOR: return binary(e, LLVMXor, x, y);
    case OP_SHL: return shift(e, LLVMShl, x, y);
    case OP_LSHR: return shift(e, LLVMLShr, x, y);
    case OP_ASHR: return shift(e, LLVMAShr, x, y);
    case OP_SMIN: return emit_intrinsic(e, "llvm.smin", 2, args);
    case OP_SMAX: return emit_intrinsic(e, "llvm.smax", 2, args);
    case OP_UMIN: return emit_intrinsic(e, "llvm.umin", 2, args);
    case OP_UMAX: return emit_intrinsic(e, "llvm.umax", 2, args);
    case OP_ABS: return emit_intrinsic(e, "llvm.abs", 2, REGS(x, LLVMConstNull(e->i1)));
    case OP_CMP: return LLVMBuildICmp(e->b, int_tests[op->attr[0]], x, y, "");
    case OP_FADD: return contractible(e, LLVMFAdd, x, y);
    case OP_FSUB: return contractible(e, LLVMFSub, x, y);
    case OP_FMUL: return contractible(e, LLVMFMul, x, y);
    case OP_FDIV:
    case OP_FREM: return divide_exactly(e, op->code, x, y);
    case OP_FMA: return fused(e, x, y, args[2]);
    case OP_FMIN: return emit_intrinsic(e, op->attr[0] ? "llvm.minimum" : "llvm.minnum", 2, args);
    case OP_FMAX: return emit_intrinsic(e, op->attr[0] ? "llvm.maximum" : "llvm.maxnum", 2, args);
    case OP_FABS: return magnitude(e, x);
    case OP_FCMP: return LLVMBuildFCmp(e->b, float_tests[op->attr[0]], x, y, "");
    case OP_FLOOR: return emit_intrinsic(e, "llvm.floor", 1, args);
    case OP_CEIL: return emit_intrinsic(e, "llvm.ceil", 1, args);
    case OP_TRUNC:
    case OP_ZEXT:
    case OP_SEXT: return resize(e, x, emit_type(e, op->results[0]->type->scalar), op->code == OP_SEXT);
    case OP_BITCAST: return emit_bitcast(e, x, emit_type(e, op->results[0]->type->scalar));
    case OP_SELECT: return choose(e, x, y, args[2]);
    case OP_ADDPTR: return add_to_pointer(e, x, y, op->attr[0]);
    case OP_HINT: return x;
    default: INTERNAL_ERROR(e->c, op->loc, "%s is not element-wise arithmetic", op_table[op->code].name);
    }
}

static bool takes_pairs(const Op *op) {
    Scalar scalar = op->results[0]->type->scalar;
    switch (op->code) {
    case OP_FADD:
    case OP_FSUB:
    case OP_FMUL:
    case OP_FMA:
    case OP_FMIN:
    case OP_FMAX:
    case OP_FABS: return scalar == TY_F16 || scalar == TY_BF16;
    default: return false;
    }
}

void emit_elementwise(Emit *e, const Op *op, int count, Reg *const *inputs, Reg **outputs) {
    switch (op->code) {
    case OP_EXTERN: emit_extern(e, op, count, inputs, outputs[0]); return;
    case OP_ASM: emit_user_asm(e, op, count, inputs, outputs); return;
    case OP_FCAST:
    case OP_SITOFP:
    case OP_UITOFP:
    case OP_FPTOSI:
    case OP_FPTOUI: emit_cast(e, op, count, inputs[0], outputs[0]); return;
    case OP_SIN:
    case OP_COS: emit_sine(e, op->code == OP_COS, count, inputs[0], outputs[0]); return;
    case OP_EXP:
    case OP_EXP2:
    case OP_LOG:
    case OP_LOG2:
    case OP_ERF:
    case OP_SQRT:
    case OP_RSQRT: emit_math(e, op, count, inputs[0], outputs[0]); return;
    default: break;
    }
    if (op->code == OP_FDIV && !op->attr[0] && op->results[0]->type->scalar == TY_F32) {
        divide_f32(e, op, count, inputs[0], inputs[1], outputs[0]);
        return;
    }
    Reg args[3] = {0};
    int i = 0;
    for (; i + 1 < count && takes_pairs(op); i += 2) {
        for (int k = 0; k < op->operand_count; k++)
            args[k] = emit_pair(e, inputs[k][i], inputs[k][i + 1]);
        emit_unpair(e, apply(e, op, args), outputs[0] + i);
    }
    for (; i < count; i++) {
        for (int k = 0; k < op->operand_count; k++)
            args[k] = inputs[k][i];
        outputs[0][i] = apply(e, op, args);
    }
}
