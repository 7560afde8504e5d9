/* Steps on floats. They are worked out in doubles, which have more than twice the digits of the other formats, so
 * that rounding twice does no harm. */
#include <float.h>

#include "sim_amd/wave.h"

#define EACH(statement)                                                                                                \
    for (int i = 0; i < count; i++)                                                                                    \
    statement

/* The bias is one more than IEEE's, and the bits of negative zero are the only NaN. */
static double from_fnuz(uint64_t bits, int fraction_bits) {
    int exponent = (int)(bits & 0x7f) >> fraction_bits, bias = 1 << (6 - fraction_bits);
    double digits = (double)(bits & ones(fraction_bits)) + (exponent ? 1 << fraction_bits : 0);
    return bits == 0x80 ? NAN : ldexp(bits & 0x80 ? -digits : digits, MAX(exponent, 1) - bias - fraction_bits);
}

void reals_decode(Format format, int count, const uint64_t *bits, double *values) {
    switch (format) {
    case AS_F16: EACH(values[i] = from_f16((uint32_t)bits[i])); break;
    case AS_BF16: EACH(values[i] = as_f32((uint32_t)bits[i] << 16)); break;
    case AS_F32: EACH(values[i] = as_f32((uint32_t)bits[i])); break;
    case AS_F64: EACH(values[i] = as_f64(bits[i])); break;
    case AS_TF32: EACH(values[i] = as_f32((uint32_t)bits[i] & 0xffffe000)); break;
    case AS_E4M3: EACH(values[i] = from_e4m3((uint32_t)bits[i])); break;
    case AS_E5M2: EACH(values[i] = from_f16((uint32_t)bits[i] << 8)); break;
    case AS_E4M3_FNUZ: EACH(values[i] = from_fnuz(bits[i], 3)); break;
    case AS_E5M2_FNUZ: EACH(values[i] = from_fnuz(bits[i], 2)); break;
    case AS_I8: EACH(values[i] = (double)as_signed(bits[i], 8)); break;
    case AS_U8: EACH(values[i] = (double)bits[i]); break;
    default: EACH(values[i] = (double)as_signed(bits[i], 32));
    }
}

/* Rounds to the float whose last bit is set if anything is lost, so that the next rounding is the only one. */
static uint32_t to_odd_float(double value) {
    float near = (float)value;
    uint32_t bits = f32_bits(near);
    return near == value || value != value ? bits : (bits - (fabsf(near) > fabs(value))) | 1;
}

/* As AMD's manuals give it where FP16_OVFL is off: what is too large is NaN, or infinite in the one format that has
 * that. They leave the choice among NaNs open, so this takes one that software would not. */
static uint64_t to_fp8(Format format, double value) {
    bool is_fnuz = format == AS_E4M3_FNUZ || format == AS_E5M2_FNUZ;
    int fraction_bits = format == AS_E4M3 || format == AS_E4M3_FNUZ ? 3 : 2;
    int least = 2 - (1 << (6 - fraction_bits)) - is_fnuz; /* the exponent of the least normal number */
    uint64_t sign = signbit(value) ? 0x80 : 0, greatest = is_fnuz ? 0x7f : format == AS_E4M3 ? 0x7e : 0x7b;
    double size = fabs(value), largest;
    reals_decode(format, 1, &greatest, &largest);
    if (!(size <= largest))
        return is_fnuz ? 0x80 : format == AS_E5M2 && size > largest ? sign | 0x7c : 0xff;
    int exponent = size < ldexp(1, least) ? least : ilogb(size);
    uint64_t code =
        ((uint64_t)(exponent - least) << fraction_bits) + (uint64_t)rint(ldexp(size, fraction_bits - exponent));
    return code || !is_fnuz ? sign | code : 0;
}

void reals_encode(Format format, int count, const double *values, uint64_t *bits) {
    switch (format) {
    case AS_F16: EACH(bits[i] = to_f16(to_odd_float(values[i]))); break;
    case AS_BF16: EACH(bits[i] = to_bf16(to_odd_float(values[i]))); break;
    case AS_F32: EACH(bits[i] = f32_bits((float)values[i])); break;
    case AS_F64: EACH(bits[i] = f64_bits(values[i])); break;
    default: EACH(bits[i] = to_fp8(format, values[i]));
    }
}

/* Of two zeros, the negative one is the less. A NaN loses. */
static double least(double x, double y) {
    return y != y || x < y || (x == y && signbit(x)) ? x : y;
}

static double most(double x, double y) {
    return -least(-x, -y);
}

static double flush(double x) {
    return fabs(x) < FLT_MIN ? copysign(0, x) : x;
}

/* A segment of 53 bits of 2/pi, from those that matter for reducing `x`. It is scaled up where it would be subnormal.
 */
static double two_over_pi(double x, int segment) {
    static const uint64_t fraction[] = {0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
                                        0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
                                        0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
                                        0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
                                        0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
    int exponent = (int)(f64_bits(x) >> 52 & 0x7ff), first = 53 * (segment & 31) + MAX(exponent - 1077, 0);
    uint64_t digits = 0;
    for (int at = first; at < first + 53; at++)
        digits = 2 * digits + (at < 1200 ? fraction[at / 64] >> (63 - at % 64) & 1 : 0);
    return ldexp((double)digits, (exponent >= 1968 ? 128 : 0) - 53 - first);
}

static double apply(RealFunction function, double x, double y, double z) {
    int exponent;
    switch (function) {
    case FN_SQRT:
    case FN_RAW_SQRT: return sqrt(x);
    case FN_FLOOR: return floor(x);
    case FN_CEIL: return ceil(x);
    case FN_TRUNC: return trunc(x);
    case FN_ROUND: return round(x);
    case FN_MINNUM:
    case FN_MINIMUMNUM: return least(x, y);
    case FN_MAXNUM:
    case FN_MAXIMUMNUM: return most(x, y);
    case FN_MINIMUM: return isunordered(x, y) ? NAN : least(x, y);
    case FN_MAXIMUM: return isunordered(x, y) ? NAN : most(x, y);
    case FN_MEDIAN:
        return isunordered(x, y) || z != z ? least(least(x, y), z) : most(least(x, y), least(most(x, y), z));
    case FN_EXP: return exp(x);
    case FN_EXP2:
    case FN_RAW_EXP2: return exp2(x);
    case FN_LOG: return log(x);
    case FN_LOG2:
    case FN_RAW_LOG2: return log2(x);
    case FN_LOG10: return log10(x);
    case FN_LDEXP: return ldexp(x, (int)y);
    case FN_TWO_OVER_PI: return two_over_pi(x, (int)y);
    case FN_FRACTION: return frexp(x, &exponent);
    case FN_RAW_RCP: return 1 / x;
    case FN_RAW_RSQ: return 1 / sqrt(x);
    case FN_REM: return fmod(x, y);
    default: return rint(x);
    }
}

VECTORIZED static void calculate(const Wave *w) {
    const WaveStep *step = w->step;
    int count = w->lanes;
    double inputs[3][MOST_LANES], *x = inputs[0], *y = inputs[step->input_count > 1];
    const double *z = inputs[step->input_count > 2 ? 2 : 0];
    RealFunction function = (RealFunction)step->variant;
    reals_decode(step->from, count, wave_input(w, 0), x);
    for (int k = 1; k < MIN(step->input_count, 3); k++)
        reals_decode(function == FN_LDEXP || function == FN_TWO_OVER_PI ? AS_INTEGER : step->from, count,
                     wave_input(w, k), inputs[k]);
    /* The bare instructions on floats neither take nor give subnormal numbers. */
    bool flushes = step->from == AS_F32 && function >= FN_RAW_EXP2 && function <= FN_RAW_SQRT;
    switch (function) {
    case FN_SAME: break;
    case FN_ADD: EACH(x[i] += y[i]); break;
    case FN_SUB: EACH(x[i] -= y[i]); break;
    case FN_MUL: EACH(x[i] *= y[i]); break;
    case FN_DIV: EACH(x[i] /= y[i]); break;
    case FN_FMA:
    case FN_FMULADD:
        EACH(x[i] = step->from == AS_F32 ? fmaf((float)x[i], (float)y[i], (float)z[i]) : fma(x[i], y[i], z[i]));
        break;
    default: EACH(x[i] = flushes ? flush(apply(function, flush(x[i]), 0, 0)) : apply(function, x[i], y[i], z[i]));
    }
    reals_encode(step->to, count, x, wave_output(w, 0));
}

/* The bits of a predicate stand for equal, greater, less and unordered. */
static uint64_t holds(int predicate, double x, double y) {
    return (uint64_t)predicate >> (x == y ? 0 : x > y ? 1 : x < y ? 2 : 3) & 1;
}

/* The classes are the two kinds of NaN, then infinite, normal, subnormal and zero below 0, then the reverse above. */
static int class_of(Format format, uint64_t bits, double x) {
    int quiet_bit = format == AS_F16 ? 9 : format == AS_BF16 ? 6 : format == AS_F32 ? 22 : 51;
    double least_normal = format == AS_F16 ? 0x1p-14 : format == AS_F64 ? DBL_MIN : FLT_MIN;
    int size = isinf(x) ? 3 : fabs(x) >= least_normal ? 2 : x != 0;
    return x != x ? (int)(bits >> quiet_bit & 1) : signbit(x) ? 5 - size : 6 + size;
}

static uint64_t to_integer(const WaveStep *step, double x) {
    bool is_signed = step->variant & CONVERT_SIGNED;
    uint64_t greatest = ones(step->bits - is_signed);
    double limit = 2 * (double)((greatest >> 1) + 1), whole = trunc(x);
    if (whole < limit && whole >= (is_signed ? -limit : 0))
        return is_signed ? (uint64_t)(int64_t)whole : (uint64_t)whole;
    if (!(step->variant & CONVERT_SATURATES))
        return GARBAGE;
    return x > 0 ? greatest : x < 0 && is_signed ? ~greatest : 0;
}

/* Digits that a double cannot hold are kept as one, for the rounding that follows. */
static double from_integer(const WaveStep *step, uint64_t bits) {
    bool is_negative = step->variant & CONVERT_SIGNED && as_signed(bits, step->bits) < 0;
    uint64_t size = is_negative ? -bits & ones(step->bits) : bits;
    if (step->to != AS_F64 && size >> 53 && size & 0x7ff)
        size = (size & ~UINT64_C(0x7ff)) | 0x800;
    return is_negative ? -(double)size : (double)size;
}

static uint64_t exponent_of(double x) {
    int exponent = 0;
    return isfinite(x) && frexp(x, &exponent) != 0 ? (uint32_t)exponent : 0;
}

void wave_reals(Wave *w) {
    const WaveStep *step = w->step;
    const uint64_t *first = wave_input(w, 0), *second = wave_input(w, 1);
    uint64_t *out = wave_output(w, 0);
    double x[MOST_LANES], y[MOST_LANES];
    int count = w->lanes;
    if (step->action == DO_REAL) {
        calculate(w);
        return;
    }
    reals_decode(step->from, count, first, x);
    switch (step->action) {
    case DO_REAL_COMPARE:
        reals_decode(step->from, count, second, y);
        EACH(out[i] = holds(step->variant, x[i], y[i]));
        break;
    case DO_REAL_CLASS: EACH(out[i] = second[i] >> class_of(step->from, first[i], x[i]) & 1); break;
    case DO_TO_INTEGER: EACH(out[i] = to_integer(step, x[i]) & ones(step->bits)); break;
    case DO_EXPONENT: EACH(out[i] = exponent_of(x[i])); break;
    default: EACH(x[i] = from_integer(step, first[i])); reals_encode(step->to, count, x, out);
    }
}
