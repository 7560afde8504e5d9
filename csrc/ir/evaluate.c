/* Element-wise ops on constants. */
#include <math.h>

#include "ir/fold.h"

uint64_t fold_unsigned(Scalar scalar, int64_t bits) {
    return (uint64_t)bits & (UINT64_MAX >> (64 - scalar_bits(scalar)));
}

static int64_t as_signed(Scalar scalar, int64_t bits) {
    return scalar == TY_I1 ? -bits : bits;
}

static int fraction_bits(Scalar scalar) {
    return scalar == TY_F16 ? 10 : scalar == TY_BF16 ? 7 : 23;
}

double fold_decode(Scalar scalar, int64_t bits) {
    double value;
    if (scalar == TY_F64) {
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    int width = scalar_bits(scalar), point = fraction_bits(scalar), top = (1 << (width - 1 - point)) - 1;
    int exponent = (int)(bits >> point) & top;
    int64_t fraction = bits & ((1 << point) - 1);
    if (exponent == top)
        value = fraction ? NAN : INFINITY;
    else
        value = ldexp((double)(fraction + (exponent ? 1 << point : 0)), MAX(exponent, 1) - top / 2 - point);
    return bits >> (width - 1) & 1 ? -value : value;
}

int64_t fold_encode(Scalar scalar, double value) {
    int64_t bits = 0;
    if (scalar == TY_F64) {
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }
    int width = scalar_bits(scalar), point = fraction_bits(scalar), top = (1 << (width - 1 - point)) - 1;
    int64_t infinity = (int64_t)top << point;
    if (isinf(value)) {
        bits = infinity;
    } else if (value != 0) {
        /* A fraction that rounds up to 2 carries into the exponent, as it should. */
        int exponent = MAX(ilogb(value) + top / 2, 1);
        bits = ((int64_t)(exponent - 1) << point) + (int64_t)nearbyint(ldexp(fabs(value), point + top / 2 - exponent));
    }
    return MIN(bits, infinity) | (int64_t)(signbit(value) != 0) << (width - 1);
}

/* `order` and `unsigned_order` are negative, zero or positive. */
static bool holds(Predicate predicate, int order, int unsigned_order) {
    switch (predicate) {
    case CMP_EQ: return !order;
    case CMP_NE: return order;
    case CMP_LT: return order < 0;
    case CMP_LE: return order <= 0;
    case CMP_GT: return order > 0;
    case CMP_GE: return order >= 0;
    default: return holds((Predicate)(predicate - CMP_ULT + CMP_LT), unsigned_order, 0);
    }
}

static bool evaluate_division(Opcode code, Scalar scalar, int64_t x, int64_t y, uint64_t *result) {
    uint64_t ux = fold_unsigned(scalar, x), uy = fold_unsigned(scalar, y);
    if (!y || (y == -1 && x == INT64_MIN))
        return false;
    *result = code == OP_SDIV   ? (uint64_t)(x / y)
              : code == OP_SREM ? (uint64_t)(x % y)
              : code == OP_UDIV ? ux / uy
                                : ux % uy;
    return true;
}

static bool evaluate_int(Opcode code, Scalar scalar, const int64_t *operands, int64_t attr, uint64_t *result) {
    int64_t x = as_signed(scalar, operands[0]), y = as_signed(scalar, operands[1]);
    uint64_t ux = fold_unsigned(scalar, x), uy = fold_unsigned(scalar, y), width = (uint64_t)scalar_bits(scalar);
    switch (code) {
    case OP_ADD: *result = ux + uy; break;
    case OP_SUB: *result = ux - uy; break;
    case OP_MUL: *result = ux * uy; break;
    case OP_SDIV:
    case OP_UDIV:
    case OP_SREM:
    case OP_UREM: return evaluate_division(code, scalar, x, y, result);
    case OP_UMULHI: *result = (uint64_t)((unsigned __int128)ux * uy >> width); break;
    case OP_AND: *result = ux & uy; break;
    case OP_OR: *result = ux | uy; break;
    case OP_XOR: *result = ux ^ uy; break;
    case OP_SHL: *result = ux << uy % 64; return uy < width;
    case OP_LSHR: *result = ux >> uy % 64; return uy < width;
    case OP_ASHR: *result = (uint64_t)(x >> uy % 64); return uy < width;
    case OP_SMIN: *result = (uint64_t)MIN(x, y); break;
    case OP_SMAX: *result = (uint64_t)MAX(x, y); break;
    case OP_UMIN: *result = MIN(ux, uy); break;
    case OP_UMAX: *result = MAX(ux, uy); break;
    case OP_ABS: *result = x < 0 ? -ux : ux; break;
    case OP_CMP: *result = holds((Predicate)attr, (x > y) - (x < y), (ux > uy) - (ux < uy)); break;
    case OP_SEXT: *result = (uint64_t)x; break;
    case OP_TRUNC:
    case OP_ZEXT: *result = ux; break;
    default: return false;
    }
    return true;
}

/* A double has more than twice the digits of the narrower floats, so rounding its result again is exact. */
static bool evaluate_float(Opcode code, double x, double y, double *result) {
    switch (code) {
    case OP_FADD: *result = x + y; break;
    case OP_FSUB: *result = x - y; break;
    case OP_FMUL: *result = x * y; break;
    case OP_FDIV: *result = x / y; break;
    case OP_FMIN: *result = x < y || (x == y && signbit(x)) ? x : y; break;
    case OP_FMAX: *result = x > y || (x == y && !signbit(x)) ? x : y; break;
    case OP_FABS: *result = fabs(x); break;
    case OP_FLOOR: *result = floor(x); break;
    case OP_CEIL: *result = ceil(x); break;
    case OP_FCAST: *result = x; break;
    default: return false;
    }
    return !isnan(x) && !isnan(y) && !isnan(*result);
}

static bool is_wide_float(Scalar scalar) {
    return scalar_is_float(scalar) && scalar_bits(scalar) >= 16;
}

static bool evaluate_to_float(Opcode code, Scalar from, Scalar to, int64_t bits, int64_t *result) {
    const int64_t exact = (int64_t)1 << 53;
    int64_t number = code == OP_SITOFP ? as_signed(from, bits) : (int64_t)fold_unsigned(from, bits);
    if (!is_wide_float(to) || number > exact || number < (code == OP_SITOFP ? -exact : 0))
        return false;
    *result = fold_encode(to, (double)number);
    return true;
}

static bool evaluate_to_int(Opcode code, double x, Scalar to, int64_t *result) {
    double limit = ldexp(1, scalar_bits(to) - 1);
    if (to == TY_I1 || !(x < limit && x >= (code == OP_FPTOSI ? -limit : 0)))
        return false;
    *result = (int64_t)x;
    return true;
}

bool fold_evaluate(Opcode code, Scalar from, Scalar to, const int64_t *operands, int64_t attr, int64_t *result) {
    bool converts = code >= OP_FCAST && code <= OP_FPTOUI;
    if (code == OP_BITCAST || (converts && !operands[0])) {
        *result = operands[0];
        return true;
    }
    if (code == OP_SITOFP || code == OP_UITOFP)
        return evaluate_to_float(code, from, to, operands[0], result);
    if (scalar_is_int(from))
        return evaluate_int(code, from, operands, attr, (uint64_t *)result);
    if (!is_wide_float(from))
        return false;
    double x = fold_decode(from, operands[0]), y = fold_decode(from, operands[1]), value;
    if (code == OP_FPTOSI || code == OP_FPTOUI)
        return evaluate_to_int(code, x, to, result);
    if (code == OP_FCMP) {
        *result = isnan(x) || isnan(y) ? attr == CMP_NE : holds((Predicate)attr, (x > y) - (x < y), 0);
        return true;
    }
    if (!is_wide_float(to) || !evaluate_float(code, x, y, &value))
        return false;
    *result = fold_encode(to, value);
    return code != OP_FCAST || !attr || fold_decode(to, *result) == value;
}
