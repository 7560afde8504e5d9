/* Sine and cosine, on f32 and f64 of any size: x = quadrant * pi/2 + r, and a polynomial in r. */
#include <math.h>

#include "lower/coefficients.h"

typedef struct Angle {
    Reg radians, quadrants; /* the latter is an i32 */
} Angle;

/* Up to here, subtracting pi/2 in three parts leaves enough bits. */
static Reg is_large(Emit *e, Reg x) {
    return test_float(e, LLVMRealOGT, magnitude(e, x), is_double(e, x) ? 0x1p30 : 0x1p16);
}

/* The 64 bits from bit `shift` on, counted from the top of `high`. */
static Reg funnel(Emit *e, Reg high, Reg low, Reg shift) {
    return emit_intrinsic(e, "llvm.fshl", 3, REGS(high, low, shift));
}

/* Payne and Hanek's reduction: the mantissa times just those bits of 2/pi that matter modulo 4. */
static Angle reduce_large(Emit *e, Reg x) {
    LLVMTypeRef i128 = LLVMInt128TypeInContext(e->context);
    Reg bits = bits_of(e, LLVMBuildFPCast(e->b, x, e->f64, "")), sixty_four = LLVMConstInt(i128, 64, false);
    Reg mantissa = with_int(e, LLVMOr, with_int(e, LLVMAnd, bits, (1LL << 52) - 1), 1LL << 52);
    /* The mantissa's last place is 2^(field - 1075), so the bit of the table with this number yields 2. */
    Reg first = with_int(e, LLVMSub, with_int(e, LLVMAnd, with_int(e, LLVMLShr, bits, 52), 0x7FF), 1075 - 62);
    Reg table = emit_data(e, two_over_pi, sizeof two_over_pi), words[4];
    table = LLVMBuildGEP2(e->b, e->i64, table, REGS(with_int(e, LLVMLShr, first, 6)), 1, "");
    for (int i = 0; i < 4; i++)
        words[i] = LLVMBuildLoad2(e->b, e->i64, LLVMBuildGEP2(e->b, e->i64, table, REGS(emit_i32(e, i)), 1, ""), "");
    Reg products[3];
    for (int i = 0; i < 3; i++)
        products[i] = binary(e, LLVMMul, resize(e, funnel(e, words[i], words[i + 1], first), i128, false),
                             resize(e, mantissa, i128, false));
    Reg sum = binary(e, LLVMAdd, products[1], binary(e, LLVMLShr, products[2], sixty_four));
    Reg low = resize(e, sum, e->i64, false), high = resize(e, binary(e, LLVMLShr, sum, sixty_four), e->i64, false);
    high = binary(e, LLVMAdd, high, resize(e, products[0], e->i64, false));

    /* Two bits of quadrant, then a fraction that is read as signed; it goes into f64 in exact pieces. */
    Reg quadrants = resize(e, with_int(e, LLVMLShr, with_int(e, LLVMAdd, high, 1LL << 61), 62), e->i32, false);
    Reg upper = LLVMBuildSIToFP(e->b, with_int(e, LLVMAShr, with_int(e, LLVMShl, high, 2), 14), e->f64, "");
    Reg middle = with_int(e, LLVMLShr, funnel(e, high, low, emit_i64(e, 52)), 12);
    Reg lower = fused(e, LLVMBuildUIToFP(e->b, with_int(e, LLVMAnd, low, (1 << 24) - 1), e->f64, ""),
                      emit_float_like(upper, 0x1p-24), LLVMBuildUIToFP(e->b, middle, e->f64, ""));
    lower = with_float(e, LLVMFMul, lower, 0x1p-52);
    Reg fraction = binary(e, LLVMFAdd, upper, lower);
    Reg lost = binary(e, LLVMFAdd, binary(e, LLVMFSub, upper, fraction), lower);
    Reg unit = emit_float_like(upper, 0x1p-50 * M_PI_2);
    Reg tail = fused(e, lost, unit, with_float(e, LLVMFMul, fraction, 0x1p-50 * 6.123233995736766e-17));
    Reg r = LLVMBuildFPCast(e->b, fused(e, fraction, unit, tail), LLVMTypeOf(x), "");

    Reg negative = test_float(e, LLVMRealOLT, x, 0);
    r = fused(e, x, emit_float_like(x, 0), choose(e, negative, LLVMBuildFNeg(e->b, r, ""), r)); /* infinity gives NaN */
    return (Angle){r, choose(e, negative, LLVMBuildNeg(e->b, quadrants, ""), quadrants)};
}

/* The rare path is written once for all elements, and without a call, which would make ptxas serialize wgmma: a loop
 * reduces the first angle and moves it to the end. */
static void reduce_large_angles(Emit *e, int count, Angle *angles) {
    Reg any = is_large(e, angles[0].radians);
    for (int i = 1; i < count; i++)
        any = binary(e, LLVMOr, any, is_large(e, angles[i].radians));
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->b), loop = emit_block(e, "angle"), end = emit_block(e, "reduced");
    LLVMBuildCondBr(e->b, any, loop, end);

    LLVMPositionBuilderAtEnd(e->b, loop);
    Angle *queue = NEW_ARRAY(&e->c->s, Angle, count + 1);
    for (int i = 0; i < count; i++)
        queue[i] = (Angle){emit_phi(e, angles[i].radians, before), emit_phi(e, angles[i].quadrants, before)};
    Reg left = emit_phi(e, emit_i32(e, count), before), x = queue[0].radians, large = is_large(e, x);
    Angle reduced = reduce_large(e, choose(e, large, x, emit_float_like(x, 1)));
    queue[count] = (Angle){choose(e, large, reduced.radians, x), choose(e, large, reduced.quadrants, emit_i32(e, 0))};
    for (int i = 0; i < count; i++) {
        emit_incoming(queue[i].radians, queue[i + 1].radians, loop);
        emit_incoming(queue[i].quadrants, queue[i + 1].quadrants, loop);
    }
    emit_incoming(left, with_int(e, LLVMSub, left, 1), loop);
    LLVMBuildCondBr(e->b, test_int(e, LLVMIntUGT, left, 1), loop, end);

    LLVMPositionBuilderAtEnd(e->b, end);
    for (int i = 0; i < count; i++) {
        angles[i] = (Angle){emit_phi(e, angles[i].radians, before), emit_phi(e, angles[i].quadrants, before)};
        emit_incoming(angles[i].radians, queue[i + 1].radians, loop);
        emit_incoming(angles[i].quadrants, queue[i + 1].quadrants, loop);
    }
}

static Reg sine(Emit *e, Angle angle) {
    static const double parts[2][3] = {{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
                                       {M_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33}};
    Reg x = angle.radians, r = x;
    bool wide = is_double(e, x);
    double integral = wide ? 0x1.8p52 : 0x1.8p23; /* a sum with this holds the nearest integer in its low bits */
    Reg shifted = fused(e, x, emit_float_like(x, M_2_PI), emit_float_like(x, integral));
    Reg whole = with_float(e, LLVMFSub, shifted, integral);
    for (int i = 0; i < 3; i++)
        r = fused(e, whole, emit_float_like(x, -parts[wide][i]), r);
    Reg quadrants = binary(e, LLVMAdd, resize(e, bits_of(e, shifted), e->i32, false), angle.quadrants);
    Reg square = binary(e, LLVMFMul, r, r);
    Reg odd = fused(e, binary(e, LLVMFMul, emit_polynomial(e, wide ? &sin_f64 : &sin_f32, square), square), r, r);
    odd = choose(e, test_float(e, LLVMRealOEQ, x, 0), x, odd); /* keeps the sign of zero */
    Reg even = fused(e, emit_polynomial(e, wide ? &cos_f64 : &cos_f32, square), square, emit_float_like(x, 1));
    Reg result = choose(e, test_int(e, LLVMIntNE, with_int(e, LLVMAnd, quadrants, 1), 0), even, odd);
    return choose(e, test_int(e, LLVMIntNE, with_int(e, LLVMAnd, quadrants, 2), 0), LLVMBuildFNeg(e->b, result, ""),
                  result);
}

void emit_sine(Emit *e, bool cosine, int count, const Reg *in, Reg *out) {
    enum { BATCH = 16 }; /* bounds the registers that the rare path holds */
    for (int first = 0; first < count; first += BATCH) {
        Angle angles[BATCH];
        int some = MIN(count - first, BATCH);
        for (int i = 0; i < some; i++)
            angles[i] = (Angle){in[first + i], emit_i32(e, 0)};
        reduce_large_angles(e, some, angles);
        for (int i = 0; i < some; i++)
            out[first + i] = sine(e, (Angle){angles[i].radians, with_int(e, LLVMAdd, angles[i].quadrants, cosine)});
    }
}
