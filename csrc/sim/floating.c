/* Floating-point arithmetic and comparisons in every format. The approximate functions are rounded correctly, which is
 * within the error that the ISA allows them. */
#include "sim/floats.h"

#include <fenv.h>

/* The basic operations in a directed rounding mode; `volatile` keeps them between the two changes of mode. */
#define DIRECTED(name, T, fused, root)                                                                                 \
    static double name(Mnemonic op, Rounding rounding, double a, double b, double c) {                                 \
        volatile T x = (T)a, y = (T)b, z = (T)c, result;                                                               \
        fesetround(rounding == ROUND_ZERO ? FE_TOWARDZERO : rounding == ROUND_DOWN ? FE_DOWNWARD : FE_UPWARD);         \
        switch (op) {                                                                                                  \
        case I_ADD: result = x + y; break;                                                                             \
        case I_SUB: result = x - y; break;                                                                             \
        case I_MUL: result = x * y; break;                                                                             \
        case I_DIV: result = x / y; break;                                                                             \
        case I_RCP: result = 1 / x; break;                                                                             \
        case I_SQRT: result = root(x); break;                                                                          \
        default: result = fused(x, y, z);                                                                              \
        }                                                                                                              \
        fesetround(FE_TONEAREST);                                                                                      \
        return result;                                                                                                 \
    }
DIRECTED(directed_f32, float, fmaf, sqrtf)
DIRECTED(directed_f64, double, fma, sqrt)

/* For formats up to f32, whose products are exact in a double. An inexact sum is made odd, so that rounding it again
 * gives what one rounding would. */
static double narrow_fma(double a, double b, double c) {
    double product = a * b, sum = product + c, part = sum - product;
    double error = (product - (sum - part)) + (c - part);
    if (!isfinite(sum) || error == 0 || f64_bits(sum) & 1)
        return sum;
    return as_f64((error > 0) == (sum > 0) ? f64_bits(sum) + 1 : f64_bits(sum) - 1);
}

static double extreme(const Instr *in, double a, double b) {
    double sign = signbit(a) != signbit(b) ? -1 : 1;
    if (in->flags & HAS_ABS) {
        a = fabs(a);
        b = fabs(b);
    }
    double result;
    if (isnan(a) || isnan(b))
        result = in->flags & HAS_NAN ? NAN : isnan(a) ? b : a;
    else
        result = (a < b || (a == b && signbit(a))) == (in->op == I_MIN) ? a : b;
    return in->flags & HAS_XORSIGN ? copysign(result, sign) : result;
}

static double evaluate(const Instr *in, PtxType type, double a, double b, double c) {
    if (in->rounding != ROUND_NEAREST)
        return (type == PTX_F64 ? directed_f64 : directed_f32)(in->op, in->rounding, a, b, c);
    switch (in->op) {
    case I_ADD: return a + b;
    case I_SUB: return a - b;
    case I_MUL: return a * b;
    case I_DIV: return in->flags & HAS_APPROX && fabs(b) > 0x1p126 ? a * copysign(0, b) : a / b;
    case I_RCP: return 1 / a;
    case I_SQRT: return sqrt(a);
    case I_RSQRT: return 1 / sqrt(a);
    case I_SIN: return sin(a);
    case I_COS: return cos(a);
    case I_LG2: return log2(a);
    case I_EX2: return exp2(a);
    case I_TANH: return tanh(a);
    case I_MIN:
    case I_MAX: return in->arg_count > 3 ? extreme(in, extreme(in, a, b), c) : extreme(in, a, b);
    default: return type == PTX_F64 ? fma(a, b, c) : narrow_fma(a, b, c);
    }
}

static bool classify(Mode test, uint64_t bits, PtxType type) {
    double x = float_decode(bits, type);
    bool subnormal = float_flush(bits, type) != bits;
    switch (test) {
    case MODE_finite: return isfinite(x);
    case MODE_infinite: return isinf(x);
    case MODE_number: return !isnan(x);
    case MODE_notanumber: return isnan(x);
    case MODE_normal: return isfinite(x) && !subnormal; /* zeros count as normal */
    default: return subnormal;
    }
}

static uint64_t compute(const Instr *in, PtxType type, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t sign = UINT64_C(1) << (ptx_bits(type) - 1);
    bool flush = in->flags & HAS_FTZ;
    if (flush) {
        a = float_flush(a, type);
        b = float_flush(b, type);
        c = float_flush(c, type);
    }
    switch (in->op) {
    case I_ABS: return a & ~sign;
    case I_NEG: return a ^ sign;
    case I_COPYSIGN: return (a & sign) | (b & ~sign);
    case I_TESTP: return classify(in->mode[0], a, type);
    default: break;
    }
    /* rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 read and write the high word only. */
    uint64_t used = type == PTX_F64 && flush ? ~low_bits(32) : UINT64_MAX;
    double x = evaluate(in, type, float_decode(a & used, type), float_decode(b, type), float_decode(c, type));
    if (in->flags & HAS_SAT)
        x = x > 0 ? MIN(x, 1) : 0;
    if (in->flags & HAS_RELU && x <= 0)
        x = 0;
    uint64_t result = type == PTX_F32 ? f32_result((float)x) : float_encode(x, type, ROUND_NEAREST, false) & used;
    return flush ? float_flush(result, type) : result;
}

Step sim_floating(Warp *w, const Instr *in, uint32_t mask) {
    uint64_t source[3][LANES] = {0}, d[LANES] = {0};
    for (int i = 1; i < MIN(in->arg_count, 4); i++)
        sim_fetch(w, in->arg[i].reg, in->type[0], source[i - 1]);
    /* With a second type, all sources but the last have it (PTX ISA, "Mixed Precision Floating Point Instructions"). */
    for (int i = 0; in->type[1] != PTX_NONE && i < MIN(in->arg_count, 4) - 2; i++)
        EACH_ACTIVE (l, mask)
            source[i][l] = f32_result((float)float_decode(source[i][l] & low_bits(16), in->type[1]));
    PtxType type = ptx_element(in->type[0]);
    uint64_t element = low_bits(ptx_bits(type));
    for (int at = 0; at < ptx_bits(in->type[0]); at += ptx_bits(type))
        EACH_ACTIVE (l, mask)
            d[l] |= compute(in, type, source[0][l] >> at & element, source[1][l] >> at & element,
                            source[2][l] >> at & element)
                    << at;
    sim_put(w, in->arg[0].reg, d, mask);
    return STEP_NEXT;
}

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

/* The relations for which a comparison is true. */
static uint64_t accepted(Mode mode) {
    static const uint8_t ordered[] = {EQUAL, LESS | GREATER, LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    switch (mode) {
    case MODE_num: return LESS | EQUAL | GREATER;
    case MODE_ls: return LESS | EQUAL;
    case MODE_hs: return GREATER | EQUAL;
    default: break;
    }
    if (mode >= MODE_eq && mode <= MODE_ge)
        return ordered[mode - MODE_eq];
    return UNORDERED | (mode >= MODE_equ && mode <= MODE_geu ? ordered[mode - MODE_equ] : 0);
}

/* Compares the elements of `type` that begin at bit `at`. */
VECTORIZED static void compare(const Instr *in, PtxType type, int at, const uint64_t *a, const uint64_t *b,
                               uint64_t *d) {
    uint64_t wanted = accepted(in->mode[0]);
    if (!ptx_is_float(type)) {
        uint64_t bias = ptx_is_signed(type) ? UINT64_C(1) << 63 : 0;
        EACH_LANE (l)
            d[l] = (((a[l] ^ bias) < (b[l] ^ bias) ? LESS : a[l] == b[l] ? EQUAL : GREATER) & wanted) != 0;
        return;
    }
    for (int l = 0; l < LANES; l++) {
        uint64_t p = a[l] >> at & low_bits(ptx_bits(type)), q = b[l] >> at & low_bits(ptx_bits(type));
        double x = float_decode(in->flags & HAS_FTZ ? float_flush(p, type) : p, type);
        double y = float_decode(in->flags & HAS_FTZ ? float_flush(q, type) : q, type);
        d[l] = ((x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED) & wanted) != 0;
    }
}

Step sim_compare(Warp *w, const Instr *in, uint32_t mask) {
    PtxType type = in->type[in->op == I_SET], element = ptx_element(type);
    uint64_t a[LANES], b[LANES], d[2][LANES];
    sim_fetch(w, in->arg[1].reg, type, a);
    sim_fetch(w, in->arg[2].reg, type, b);
    compare(in, element, 0, a, b, d[0]);
    if (element != type)
        compare(in, element, ptx_bits(element), a, b, d[1]);
    else
        EACH_LANE (l)
            d[1][l] = !d[0][l];
    if (in->mode[1] && in->arg_count > 3) {
        sim_fetch(w, in->arg[3].reg, PTX_PRED, a);
        for (int i = 0; i < 2; i++)
            EACH_LANE (l)
                d[i][l] = sim_combine(in->mode[1], PTX_B32, d[i][l], a[l], false);
    }
    if (in->op == I_SET) {
        PtxType result = ptx_element(in->type[0]);
        uint64_t yes =
            ptx_is_float(result) ? float_encode(1, result, ROUND_NEAREST, false) : low_bits(element != type ? 16 : 32);
        EACH_LANE (l)
            d[0][l] = d[0][l] * yes | (element != type ? d[1][l] * yes << 16 : 0);
    }
    for (int i = 0; i < MIN(in->arg[0].count, 2); i++)
        sim_put(w, in->arg[0].list[i], d[i], mask);
    return STEP_NEXT;
}
