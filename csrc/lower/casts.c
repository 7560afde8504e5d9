/* Casts from and to floats. Each rounds once, and gives the same bits with or without an instruction for it.
 *
 * A narrowing that takes two steps rounds to odd in the first: the lowest bit then records that bits were lost, and the
 * second step rounds as if it saw them. */
#include <math.h>

#include "lower/arithmetic.h"

/* ---- 8-bit floats ---- */

typedef struct Format {
    int mantissa, bias, largest; /* the last is a code */
    bool unsigned_zero;          /* the code of -0 is the only NaN */
} Format;

static Format format_of(Scalar scalar) {
    switch (scalar) {
    case TY_F8E4M3: return (Format){3, 7, 0x7E, false};
    case TY_F8E4M3B15: return (Format){3, 15, 0x7E, false};
    case TY_F8E4M3FNUZ: return (Format){3, 8, 0x7F, true};
    case TY_F8E5M2FNUZ: return (Format){2, 16, 0x7F, true};
    default: return (Format){2, 15, 0x7B, false};
    }
}

static bool is_byte(Scalar scalar) {
    return scalar_bits(scalar) == 8;
}

/* To f32, from any format without infinities. Placed in an f32, a code is off by the difference of the biases. */
static Reg widen_byte(Emit *e, Format f, Reg byte) {
    Reg code = resize(e, byte, e->i32, true), size = with_int(e, LLVMAnd, code, 0x7F);
    Reg sign = with_int(e, LLVMAnd, code, INT32_MIN);
    Reg placed = emit_bitcast(e, binary(e, LLVMOr, sign, with_int(e, LLVMShl, size, 23 - f.mantissa)), e->f32);
    Reg value = with_float(e, LLVMFMul, placed, ldexp(1, 127 - f.bias));
    Reg is_nan = f.unsigned_zero ? test_int(e, LLVMIntEQ, code, -128) : test_int(e, LLVMIntEQ, size, 0x7F);
    return choose(e, is_nan, emit_const(e, TY_F32, 0x7FFFFFFF), value);
}

/* From f32. Values beyond the largest finite one, infinities too, become that one. */
static Reg narrow_to_byte(Emit *e, Format f, Reg x, bool toward_zero) {
    int dropped = 23 - f.mantissa;
    int64_t rebias = (int64_t)(127 - f.bias) << 23;
    Reg bits = bits_of(e, x), limit = emit_i32(e, ((int64_t)f.largest << dropped) + rebias);
    Reg size = emit_intrinsic(e, "llvm.umin", 2, REGS(with_int(e, LLVMAnd, bits, INT32_MAX), limit));
    Reg normal = with_int(e, LLVMSub, size, rebias), subnormal = emit_bitcast(e, size, e->f32);
    if (toward_zero) {
        subnormal = with_float(e, LLVMFMul, subnormal, ldexp(1, f.bias - 1 + f.mantissa));
        subnormal = machine_of(e)->float_to_int(e, false, subnormal, e->i32);
    } else {
        Reg odd = with_int(e, LLVMAnd, with_int(e, LLVMLShr, size, dropped), 1);
        normal = binary(e, LLVMAdd, with_int(e, LLVMAdd, normal, (1 << (dropped - 1)) - 1), odd);
        /* The last place of this sum is the format's smallest step. */
        subnormal = bits_of(e, with_float(e, LLVMFAdd, subnormal, ldexp(1, 24 - f.bias - f.mantissa)));
        subnormal = with_int(e, LLVMAnd, subnormal, 0xFF);
    }
    Reg is_subnormal = test_int(e, LLVMIntULT, size, rebias + (1 << 23));
    Reg code = choose(e, is_subnormal, subnormal, with_int(e, LLVMLShr, normal, dropped));
    Reg with_sign = binary(e, LLVMOr, code, with_int(e, LLVMAnd, with_int(e, LLVMLShr, bits, 24), 0x80));
    code = f.unsigned_zero ? choose(e, test_int(e, LLVMIntEQ, code, 0), code, with_sign) : with_sign;
    code = choose(e, test_float(e, LLVMRealUNO, x, 0), emit_i32(e, f.unsigned_zero ? 0x80 : 0x7F), code);
    return resize(e, code, e->i8, false);
}

/* ---- Between floats ---- */

static Reg narrow_toward_zero(Emit *e, Reg x, Scalar to, bool to_odd) {
    LLVMTypeRef bits_type = emit_type(e, scalar_int_of_bits(scalar_bits(to)));
    Reg nearest = LLVMBuildFPTrunc(e->b, x, emit_type(e, to), "");
    Reg back = magnitude(e, LLVMBuildFPExt(e->b, nearest, LLVMTypeOf(x), "")), size = magnitude(e, x);
    Reg too_large = resize(e, LLVMBuildFCmp(e->b, LLVMRealOGT, back, size, ""), bits_type, false);
    Reg bits = binary(e, LLVMSub, emit_bitcast(e, nearest, bits_type), too_large);
    if (to_odd)
        bits = binary(e, LLVMOr, bits, resize(e, LLVMBuildFCmp(e->b, LLVMRealONE, back, size, ""), bits_type, false));
    return emit_bitcast(e, bits, emit_type(e, to));
}

/* One step of a cast: to or from f32, or from e5m2 to f16, whose high byte it is. */
static Reg cast_step(Emit *e, Scalar from, Scalar to, bool toward_zero, Reg x) {
    if (from == TY_F8E5M2)
        return emit_bitcast(e, with_int(e, LLVMShl, resize(e, x, e->i16, false), 8), emit_type(e, TY_F16));
    if (is_byte(from))
        return widen_byte(e, format_of(from), x);
    if (is_byte(to))
        return narrow_to_byte(e, format_of(to), x, toward_zero);
    if (toward_zero && scalar_bits(to) < scalar_bits(from))
        return narrow_toward_zero(e, x, to, false);
    return LLVMBuildFPCast(e->b, x, emit_type(e, to), "");
}

static bool share_a_vector(const Reg *pair) {
    return LLVMIsAExtractElementInst(pair[0]) && LLVMIsAExtractElementInst(pair[1]) &&
           LLVMGetOperand(pair[0], 0) == LLVMGetOperand(pair[1], 0);
}

/* `count` is 1 or 2, here and below. */
static void cast_floats(Emit *e, Scalar from, Scalar to, bool toward_zero, int count, const Reg *in, Reg *out) {
    Reg pair[2] = {in[0], in[count - 1]}, next[2] = {pair[0], pair[1]};
    bool (*cast_pair)(Emit *, Scalar, Scalar, bool, const Reg *, Reg *) = machine_of(e)->cast_pair;
    Scalar reached = to;
    if (from == to || (!LLVMIsConstant(in[0]) && cast_pair(e, from, to, toward_zero, pair, next))) {
        /* `next` is the result. */
    } else if (is_byte(from) && cast_pair(e, from, TY_F16, false, pair, next)) {
        reached = TY_F16;
    } else if (from == TY_BF16 && count == 2 && share_a_vector(pair)) {
        Reg word = emit_pack(e, from, 2, pair);
        next[0] = emit_bitcast(e, with_int(e, LLVMShl, word, 16), e->f32);
        next[1] = emit_bitcast(e, with_int(e, LLVMAnd, word, 0xFFFF0000), e->f32);
        reached = TY_F32;
    } else {
        reached = from == TY_F8E5M2 ? TY_F16 : from == TY_F32 ? to : TY_F32;
        for (int i = 0; i < count; i++)
            next[i] = from == TY_F64 && to != TY_F32 ? narrow_toward_zero(e, in[i], TY_F32, true)
                                                     : cast_step(e, from, reached, toward_zero, in[i]);
    }
    if (reached == to)
        memcpy((void *)out, (const void *)next, sizeof(Reg) * (size_t)count);
    else
        cast_floats(e, reached, to, toward_zero, count, next, out);
}

/* ---- From integers ---- */

typedef struct Range {
    int64_t low, high;
} Range;

/* The signed values that an integer of at most 32 bits can take, as far as its last few ops show. */
static Range range_of(const Value *value, int depth) {
    int bits = scalar_bits(value->type->scalar);
    const Range whole = {-(1LL << (bits - 1)), (1LL << (bits - 1)) - 1};
    const Op *op = value->op;
    int64_t known = 0;
    if (bits == 1)
        return whole;
    if (ir_as_const(value, &known))
        return (Range){known, known};
    if (!op || !depth || !op->operand_count || !scalar_is_int(op->operands[0]->type->scalar) ||
        scalar_bits(op->operands[0]->type->scalar) > 32 || !op_is(op, PURE))
        return whole;
    Range x = range_of(op->operands[0], depth - 1), r = whole;
    bool binary_op = op->operand_count == 2 && op->operands[1]->type == op->operands[0]->type;
    Range y = binary_op ? range_of(op->operands[1], depth - 1) : whole;
    bool by_constant = y.low == y.high && y.low > 0 && y.low < bits;
    switch (op->code) {
    case OP_ADD: r = (Range){x.low + y.low, x.high + y.high}; break;
    case OP_SUB: r = (Range){x.low - y.high, x.high - y.low}; break;
    case OP_AND:
        if (x.low >= 0 || y.low >= 0)
            r = (Range){0, MIN(x.low >= 0 ? x.high : whole.high, y.low >= 0 ? y.high : whole.high)};
        break;
    case OP_ASHR: r = by_constant ? (Range){x.low >> y.low, x.high >> y.low} : whole; break;
    case OP_LSHR: r = by_constant ? (Range){0, (2 * whole.high + 1) >> y.low} : whole; break;
    case OP_ZEXT: r = x.low >= 0 ? x : (Range){0, (1LL << scalar_bits(op->operands[0]->type->scalar)) - 1}; break;
    case OP_JOIN: r = (Range){MIN(x.low, y.low), MAX(x.high, y.high)}; break;
    case OP_SEXT:
    case OP_TRUNC:
    case OP_CONVERT:
    case OP_HINT: r = x; break;
    default: r = op_is(op, VIEW) ? x : whole;
    }
    return r.low >= whole.low && r.high <= whole.high ? r : whole;
}

/* The other operand if `x` is this operation with a constant; else NULL. */
static Reg without_constant(Reg x, LLVMOpcode code, int64_t *constant) {
    if (!LLVMIsAInstruction(x) || LLVMGetInstructionOpcode(x) != code || !LLVMIsAConstantInt(LLVMGetOperand(x, 1)))
        return NULL;
    *constant = LLVMConstIntGetSExtValue(LLVMGetOperand(x, 1));
    return LLVMGetOperand(x, 0);
}

/* The value to which `amount` was added to give `x`; else NULL. */
static Reg before_adding(Reg x, int64_t amount) {
    int64_t constant = 0;
    Reg before = without_constant(x, LLVMAdd, &constant);
    if (before)
        return constant == amount ? before : NULL;
    before = without_constant(x, LLVMSub, &constant);
    return constant == -amount ? before : NULL;
}

static Reg minus(Emit *e, Reg x, int64_t amount) {
    Reg before = before_adding(x, amount);
    return before ? before : amount ? with_int(e, LLVMSub, x, amount) : x;
}

typedef struct Field {
    Reg word; /* an i32 */
    int position;
} Field;

/* Follows `width` bits of an integer, from `position` up, back to the word that they were unpacked from. */
static Field field_of(Emit *e, Reg x, int position, int width) {
    int bits = (int)LLVMGetIntTypeWidth(LLVMTypeOf(x));
    int64_t by = 0, ones = (1 << width) - 1;
    Reg from = LLVMIsAInstruction(x) ? LLVMGetOperand(x, 0) : NULL;
    bool shifts_down = without_constant(x, LLVMLShr, &by) || without_constant(x, LLVMAShr, &by);
    if (shifts_down && by >= 0 && position + by + width <= bits)
        return field_of(e, from, position + (int)by, width);
    if (without_constant(x, LLVMShl, &by) && by >= 0 && by <= position)
        return field_of(e, from, position - (int)by, width);
    if (without_constant(x, LLVMAnd, &by) && (by >> position & ones) == ones)
        return field_of(e, from, position, width);
    if (LLVMIsATruncInst(x) || LLVMIsAZExtInst(x) || LLVMIsASExtInst(x)) {
        int source_bits = (int)LLVMGetIntTypeWidth(LLVMTypeOf(from));
        if (source_bits <= 32 && position + width <= source_bits)
            return field_of(e, from, position, width);
    }
    if (LLVMIsAExtractElementInst(x) && bits * (int)LLVMGetVectorSize(LLVMTypeOf(from)) == 32) {
        int element = (int)LLVMConstIntGetZExtValue(LLVMGetOperand(x, 1));
        Reg word = LLVMIsABitCastInst(from) ? LLVMGetOperand(from, 0) : from;
        return (Field){emit_bitcast(e, word, e->i32), position + element * bits};
    }
    return (Field){resize(e, x, e->i32, false), position};
}

/* A word whose halves start with the two fields. Fields at one place in their bytes share a shift. */
static Reg fields_in_halves(Emit *e, const Field *fields) {
    if (fields[0].word == fields[1].word && fields[1].position == fields[0].position + 16)
        return with_int(e, LLVMLShr, fields[0].word, fields[0].position);
    Reg bytes[2], order[4];
    for (int i = 0; i < 2; i++) {
        Reg shifted = with_int(e, LLVMLShr, fields[i].word, fields[i].position % 8);
        bytes[i] = emit_bitcast(e, shifted, LLVMVectorType(e->i8, 4));
        for (int j = 0; j < 2; j++)
            order[2 * i + j] = emit_i32(e, 4 * i + MIN(fields[i].position / 8 + j, 3));
    }
    return emit_bitcast(e, LLVMBuildShuffleVector(e->b, bytes[0], bytes[1], LLVMConstVector(order, 4), ""), e->i32);
}

/* Two integers less the range's low end, which leaves at most 16 bits, in the halves of a word and with `exponent`
 * above each. */
static Reg offsets_in_halves(Emit *e, const Reg *in, Range range, int exponent) {
    int64_t low = range.low;
    if (LLVMTypeOf(in[0]) == e->i8 && share_a_vector(in) && range.high - low == 255 && (low == 0 || low == -128)) {
        Reg bytes = LLVMGetOperand(in[0], 0);
        if (LLVMGetVectorSize(LLVMTypeOf(bytes)) == 4) {
            Reg word = with_int(e, LLVMXor, emit_bitcast(e, bytes, e->i32), low ? 0x80808080 : 0);
            Reg order[4] = {LLVMGetOperand(in[0], 1), emit_i32(e, 4), LLVMGetOperand(in[1], 1), emit_i32(e, 4)};
            return LLVMBuildShuffleVector(e->b, emit_bitcast(e, word, LLVMTypeOf(bytes)),
                                          emit_int_like(bytes, exponent >> 8), LLVMConstVector(order, 4), "");
        }
    }
    int width = MAX(log2_ceil((uint64_t)(range.high - low + 1)), 1);
    uint32_t flips = (uint32_t)exponent * 0x10001;
    Field fields[2];
    for (int i = 0; i < 2; i++) {
        /* Adding half of its range to a signed field flips its top bit. */
        bool flipped = -low == 1 << (width - 1) && !before_adding(in[i], low);
        fields[i] = field_of(e, flipped ? in[i] : minus(e, in[i], low), 0, width);
        flips |= flipped ? (uint32_t)-low << 16 * i : 0;
    }
    return machine_of(e)->and_xor(e, fields_in_halves(e, fields), ((1U << width) - 1) * 0x10001, flips);
}

/* Conversion instructions run at a quarter of the rate of arithmetic or less. A small integer needs none: written
 * into the mantissa of a power of two whose last place is 1, it is one subtraction away. */
static bool cast_small_ints(Emit *e, Range range, Scalar to, const Reg *in, Reg *out) {
    int64_t power = to == TY_F16 ? 1024 : 128;
    if ((to != TY_F16 && to != TY_BF16) || range.high - range.low >= power || range.low < -power || range.low > power)
        return false;
    Reg word = offsets_in_halves(e, in, range, to == TY_F16 ? 0x6400 : 0x4300);
    Reg pair = emit_bitcast(e, word, LLVMVectorType(emit_type(e, to), 2));
    emit_unpair(e, with_float(e, LLVMFSub, pair, (double)(power - range.low)), out);
    return true;
}

/* A byte has one bit too many for that in bf16. Its top bit, as the lowest of an exponent, makes 128 into 256. */
static bool cast_bytes_to_bf16(Emit *e, Range range, const Reg *in, Reg *out) {
    bool is_signed = range.low < 0;
    if (range.low < INT8_MIN || range.high > (is_signed ? INT8_MAX : UINT8_MAX))
        return false;
    Reg bytes = fields_in_halves(e, (Field[]){field_of(e, in[0], 0, 8), field_of(e, in[1], 0, 8)});
    LLVMTypeRef pair = LLVMVectorType(emit_type(e, TY_BF16), 2);
    Reg low = machine_of(e)->and_xor(e, bytes, 0x007F007F, 0x43004300);
    Reg top = machine_of(e)->and_xor(e, bytes, 0x00800080, is_signed ? 0x43004300 : 0x43804380);
    Reg difference = binary(e, LLVMFSub, emit_bitcast(e, low, pair), emit_bitcast(e, top, pair));
    emit_unpair(e, is_signed ? difference : with_float(e, LLVMFAdd, difference, 128), out);
    return true;
}

/* Rounds an integer to odd, so that `precision` bits hold it. */
static Reg round_int_to_odd(Emit *e, Reg x, bool is_signed, int precision) {
    int64_t low = (1LL << ((int)LLVMGetIntTypeWidth(LLVMTypeOf(x)) - precision)) - 1;
    Reg size = is_signed ? emit_intrinsic(e, "llvm.abs", 2, REGS(x, LLVMConstNull(e->i1))) : x;
    Reg carry = with_int(e, LLVMAdd, with_int(e, LLVMAnd, x, low), low);
    Reg rounded = with_int(e, LLVMAnd, binary(e, LLVMOr, x, carry), ~low);
    return choose(e, test_int(e, LLVMIntULT, size, 1LL << precision), x, rounded);
}

static void cast_ints(Emit *e, const Op *op, Range range, int count, const Reg *in, Reg *out) {
    Scalar to = op->results[0]->type->scalar;
    int bits = scalar_bits(op->operands[0]->type->scalar);
    bool is_signed = op->code == OP_SITOFP;
    if (count == 2 && bits > 1 && bits <= 32 &&
        (cast_small_ints(e, range, to, in, out) || (to == TY_BF16 && cast_bytes_to_bf16(e, range, in, out))))
        return;
    /* Where f32 would round, f16 and the 8-bit floats have overflowed; so only bf16 could round twice. */
    bool rounds_twice = to == TY_BF16 && (range.low < -(1 << 24) || range.high > 1 << 24);
    Scalar middle = to == TY_F64 || (rounds_twice && bits == 64) ? TY_F64 : TY_F32;
    Reg floats[2] = {0};
    for (int i = 0; i < count; i++) {
        if (middle == TY_F32 && (bits == 8 || bits == 16)) {
            Reg offset = resize(e, minus(e, in[i], range.low), e->i32, false);
            Reg biased = emit_bitcast(e, with_int(e, LLVMOr, offset, 0x4B000000), e->f32);
            floats[i] = with_float(e, LLVMFSub, biased, 0x1p23 - (double)range.low);
        } else {
            Reg x = rounds_twice ? round_int_to_odd(e, in[i], is_signed, bits == 64 ? 53 : 24) : in[i];
            floats[i] = LLVMBuildCast(e->b, is_signed ? LLVMSIToFP : LLVMUIToFP, x, emit_type(e, middle), "");
        }
    }
    cast_floats(e, middle, to, false, count, floats, out);
}

/* ---- To integers ---- */

static void cast_to_ints(Emit *e, const Op *op, int count, const Reg *in, Reg *out) {
    Scalar from = op->operands[0]->type->scalar, to = op->results[0]->type->scalar;
    int bits = scalar_bits(to);
    bool is_signed = op->code == OP_FPTOSI;
    Reg floats[2];
    cast_floats(e, from, from == TY_F64 ? TY_F64 : TY_F32, false, count, in, floats);
    for (int i = 0; i < count; i++) {
        Reg x = machine_of(e)->float_to_int(e, is_signed, floats[i], bits == 64 ? e->i64 : e->i32);
        if (bits < 32 && is_signed) {
            x = emit_intrinsic(e, "llvm.smax", 2, REGS(x, emit_i32(e, -(1 << (bits - 1)))));
            x = emit_intrinsic(e, "llvm.smin", 2, REGS(x, emit_i32(e, (1 << (bits - 1)) - 1)));
        } else if (bits < 32) {
            x = emit_intrinsic(e, "llvm.umin", 2, REGS(x, emit_i32(e, (1 << bits) - 1)));
        }
        out[i] = resize(e, x, emit_type(e, to), false);
    }
}

void emit_cast(Emit *e, const Op *op, int count, const Reg *in, Reg *out) {
    Scalar from = op->operands[0]->type->scalar, to = op->results[0]->type->scalar;
    Range range = {INT64_MIN, INT64_MAX};
    if (scalar_is_int(from) && scalar_bits(from) <= 32) {
        range = range_of(op->operands[0], 6);
        if (op->code == OP_UITOFP && range.low < 0)
            range = (Range){0, (1LL << scalar_bits(from)) - 1};
    }
    for (int i = 0; i < count; i += 2) {
        int some = MIN(count - i, 2);
        if (op->code == OP_FCAST)
            cast_floats(e, from, to, op->attr[0], some, in + i, out + i);
        else if (scalar_is_int(from))
            cast_ints(e, op, range, some, in + i, out + i);
        else
            cast_to_ints(e, op, some, in + i, out + i);
    }
}
