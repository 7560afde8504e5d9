/* cvt, and rounding to each floating-point format. */
#include "sim/floats.h"

typedef struct Format {
    int exponent_bits, fraction_bits;
} Format;

static Format format_of(PtxType type) {
    switch (type) {
    case PTX_E4M3: return (Format){4, 3};
    case PTX_E5M2: return (Format){5, 2};
    case PTX_F16: return (Format){5, 10};
    case PTX_BF16: return (Format){8, 7};
    case PTX_TF32: return (Format){8, 10};
    case PTX_F64: return (Format){11, 52};
    default: return (Format){8, 23};
    }
}

uint64_t float_flush(uint64_t bits, PtxType type) {
    Format f = format_of(type);
    return bits >> f.fraction_bits & low_bits(f.exponent_bits) ? bits : bits & ~low_bits(f.fraction_bits);
}

/* The magnitude without its last `drop` bits, 1 to 63 of them. */
static uint64_t shift_rounding(uint64_t magnitude, int drop, bool negative, Rounding rounding) {
    uint64_t kept = magnitude >> drop, lost = magnitude & low_bits(drop), half = UINT64_C(1) << (drop - 1);
    switch (rounding) {
    case ROUND_NEAREST: return kept + (lost > half || (lost == half && kept & 1));
    case ROUND_AWAY: return kept + (lost >= half);
    case ROUND_DOWN: return kept + (lost && negative);
    case ROUND_UP: return kept + (lost && !negative);
    default: return kept;
    }
}

uint64_t float_encode(double value, PtxType type, Rounding rounding, bool finite) {
    uint64_t bits = f64_bits(value);
    if (type == PTX_F64)
        return bits;
    Format f = format_of(type);
    int width = f.exponent_bits + f.fraction_bits, padding = type == PTX_TF32 ? 13 : 0;
    if (isnan(value))
        return low_bits(width) << padding;
    bool negative = bits >> 63;
    uint64_t infinity = type == PTX_E4M3 ? 0x7f : low_bits(f.exponent_bits) << f.fraction_bits;
    int field = (int)(bits >> 52 & 0x7ff), exponent = field - 1023 + (1 << (f.exponent_bits - 1)) - 1;
    uint64_t significand = (bits & low_bits(52)) | (uint64_t)(field != 0) << 52;
    int drop = MIN(52 - f.fraction_bits + MAX(1 - exponent, 0), 63);
    uint64_t code =
        shift_rounding(significand, drop, negative, rounding) + ((uint64_t)MAX(exponent - 1, 0) << f.fraction_bits);
    if (code >= infinity) {
        bool inward = rounding == ROUND_ZERO || rounding == (negative ? ROUND_UP : ROUND_DOWN);
        code = infinity - (finite || (inward && !isinf(value)));
    }
    return ((uint64_t)negative << width | code) << padding;
}

/* Exact once rounded to `type`: the integer is first rounded to that many digits. */
static double from_integer(uint64_t value, bool is_signed, PtxType type, Rounding rounding) {
    bool negative = is_signed && (int64_t)value < 0;
    uint64_t magnitude = negative ? -value : value;
    int drop = 64 - __builtin_clzll(magnitude | 1) - (format_of(type).fraction_bits + 1);
    double size = drop > 0 ? (double)shift_rounding(magnitude, drop, negative, rounding) * (double)(UINT64_C(1) << drop)
                           : (double)magnitude;
    return negative ? -size : size;
}

static double round_integral(double x, Rounding rounding) {
    return rounding == ROUND_ZERO   ? trunc(x)
           : rounding == ROUND_DOWN ? floor(x)
           : rounding == ROUND_UP   ? ceil(x)
                                    : rint(x);
}

static uint64_t to_integer(double x, PtxType to, PtxType from) {
    int bits = ptx_bits(to), digits = bits - ptx_is_signed(to);
    if (isnan(x))
        return from == PTX_F64 || bits == 64 ? extend(UINT64_C(1) << (bits - 1), bits, ptx_is_signed(to)) : 0;
    double limit = 2 * (double)(UINT64_C(1) << (digits - 1));
    if (x >= limit)
        return low_bits(digits);
    if (x < 0)
        return !ptx_is_signed(to) ? 0 : x <= -limit ? ~low_bits(digits) : (uint64_t)(int64_t)x;
    return (uint64_t)x;
}

static uint64_t clamp_integer(uint64_t value, PtxType to, PtxType from) {
    uint64_t most = low_bits(ptx_bits(to) - ptx_is_signed(to));
    if (ptx_is_signed(from) && (int64_t)value < 0)
        return ptx_is_signed(to) ? MAX(value, ~most) : 0;
    return MIN(value, most);
}

static uint64_t convert_one(const Instr *in, uint64_t bits, PtxType to, PtxType from) {
    double x;
    if (ptx_is_float(from)) {
        x = float_decode(in->flags & HAS_FTZ && from == PTX_F32 ? f32_flush((uint32_t)bits) : bits, from);
        if (in->flags & HAS_INTEGRAL)
            x = round_integral(x, in->rounding);
        if (!ptx_is_float(to))
            return to_integer(x, to, from);
    } else if (ptx_is_float(to)) {
        x = from_integer(bits, ptx_is_signed(from), to, in->rounding);
    } else {
        return clamp_integer(bits, to, from);
    }
    if (in->flags & HAS_SAT)
        x = x > 0 ? MIN(x, 1) : 0;
    if (in->flags & HAS_RELU && x <= 0)
        x = 0;
    uint64_t result = float_encode(x, to, in->rounding, in->flags & HAS_SATFINITE);
    return in->flags & HAS_FTZ && to == PTX_F32 ? f32_flush((uint32_t)result) : result;
}

Step sim_convert(Warp *w, const Instr *in, uint32_t mask) {
    PtxType to = ptx_element(in->type[0]), from = ptx_element(in->type[1]);
    uint64_t a[LANES], b[LANES], d[LANES];
    sim_fetch(w, in->arg[1].reg, in->type[1], a);
    if (!ptx_is_float(to) && !ptx_is_float(from) && !(in->flags & HAS_SAT)) {
        int bits = ptx_bits(to);
        bool is_signed = ptx_is_signed(to);
        EACH_LANE (l)
            d[l] = extend(a[l], bits, is_signed);
    } else if (to == in->type[0]) {
        EACH_LANE (l)
            d[l] = convert_one(in, a[l], to, from);
    } else {
        /* A pair comes from two operands, the high half first, or from one that is a pair. */
        if (in->arg_count > 2) {
            sim_fetch(w, in->arg[2].reg, from, b);
        } else {
            EACH_LANE (l)
                b[l] = a[l] & low_bits(ptx_bits(from));
            EACH_LANE (l)
                a[l] >>= ptx_bits(from) & 63;
        }
        EACH_LANE (l)
            d[l] = convert_one(in, a[l], to, from) << ptx_bits(to) | convert_one(in, b[l], to, from);
    }
    sim_put(w, in->arg[0].reg, d, mask);
    return STEP_NEXT;
}
