/* Casts between floats that have an instruction. */
#include "backend_amd/amd.h"
#include "ir/matrix_core.h"

static bool has_four_exponent_bits(Scalar fp8) {
    return fp8 == TY_F8E4M3 || fp8 == TY_F8E4M3FNUZ;
}

const char *amd_fp8_kind(Scalar fp8) {
    return has_four_exponent_bits(fp8) ? ".fp8" : ".bf8";
}

/* The instruction makes NaN or infinity of what is too large, so it gets nothing that is. It keeps a NaN, but AMD does
 * not say which of the OCP formats' several it gives. */
static void narrow_to_fp8(Emit *e, Scalar to, const Reg *in, Reg *out) {
    bool has_one_nan = to == TY_F8E4M3FNUZ || to == TY_F8E5M2FNUZ;
    double largest = !has_four_exponent_bits(to) ? 57344 : has_one_nan ? 240 : 448;
    Reg fitted[2], nans = emit_i32(e, 0);
    for (int i = 0; i < 2; i++) {
        Reg is_nan = test_float(e, LLVMRealUNO, in[i], 0);
        Reg x = emit_intrinsic(e, "llvm.minimumnum", 2, REGS(in[i], emit_float_like(in[i], largest)));
        x = emit_intrinsic(e, "llvm.maximumnum", 2, REGS(x, emit_float_like(x, -largest)));
        fitted[i] = has_one_nan ? choose(e, is_nan, in[i], x) : x;
        if (!has_one_nan)
            nans = binary(e, LLVMOr, choose(e, is_nan, emit_i32(e, 0x7F << 8 * i), emit_i32(e, 0)), nans);
    }
    Reg word = emit_call(e, tp_format(&e->c->s, "llvm.amdgcn.cvt.pk%s.f32", amd_fp8_kind(to)), e->i32, 4,
                         REGS(fitted[0], fitted[1], LLVMGetPoison(e->i32), emit_const(e, TY_I1, 0)));
    emit_unpack(e, to, 2, resize(e, binary(e, LLVMOr, word, nans), e->i16, false), out);
}

/* Every 8-bit float is a bf16, which is the upper half of its f32. */
static void widen_fp8(Emit *e, Scalar from, Scalar to, const Reg *in, Reg *out) {
    Reg word = resize(e, emit_pack(e, from, 2, in), e->i32, false);
    Reg pair = emit_call(e, tp_format(&e->c->s, "llvm.amdgcn.cvt.pk.f32%s", amd_fp8_kind(from)),
                         LLVMVectorType(e->f32, 2), 2, REGS(word, emit_const(e, TY_I1, 0)));
    if (to == TY_BF16) {
        Reg upper = with_int(e, LLVMLShr, emit_bitcast(e, pair, LLVMVectorType(e->i32, 2)), 16);
        pair = LLVMBuildTrunc(e->b, upper, LLVMVectorType(e->i16, 2), "");
    }
    LLVMTypeRef type = LLVMVectorType(emit_type(e, to), 2);
    emit_unpair(e, to == TY_BF16 ? emit_bitcast(e, pair, type) : LLVMBuildFPCast(e->b, pair, type, ""), out);
}

/* The kinds of fp8 that the matrix cores take are those that have casts. Between wider floats LLVM picks the packed
 * conversions by itself, where there are any. */
bool amd_cast_pair(Emit *e, Scalar from, Scalar to, bool toward_zero, const Reg *in, Reg *out) {
    const Target *target = e->c->target;
    bool is_shift = from == TY_F8E5M2 && to == TY_F16, rounds = from == TY_F32 && !toward_zero;
    if (dot_takes_fp8(target, from) && scalar_bits(to) > 8 && !is_shift)
        widen_fp8(e, from, to, in, out);
    else if (rounds && dot_takes_fp8(target, to))
        narrow_to_fp8(e, to, in, out);
    else if (rounds && (to == TY_F16 || to == TY_BF16))
        emit_unpair(e, LLVMBuildFPTrunc(e->b, emit_pair(e, in[0], in[1]), LLVMVectorType(emit_type(e, to), 2), ""),
                    out);
    else
        return false;
    return true;
}
