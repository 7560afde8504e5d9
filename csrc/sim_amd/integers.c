/* Steps on integers and bits. What LLVM calls poison becomes garbage, and what it calls undefined is a fault. */
#include "sim_amd/wave.h"

/* Needs `w`; gives `value` the lane's inputs as x[l], y[l] and z[l]. */
#define RESULT(value)                                                                                                  \
    do {                                                                                                               \
        EVERY_LANE (w)                                                                                                 \
            out[l] = (value);                                                                                          \
    } while (0)

static void divide(Wave *w, const uint64_t *x, const uint64_t *y, uint64_t *out) {
    int bits = w->step->bits, opcode = w->step->variant;
    bool is_signed = opcode == LLVMSDiv || opcode == LLVMSRem;
    ACTIVE_LANES (w) {
        int64_t a = as_signed(x[l], bits), b = as_signed(y[l], bits);
        if (!b || (is_signed && b == -1 && x[l] == UINT64_C(1) << (bits - 1)))
            wave_fault(w, (int)l, "the division of %lld by %lld is undefined", (long long)a, (long long)b);
        if (is_signed)
            out[l] = (uint64_t)(opcode == LLVMSDiv ? a / b : a % b) & ones(bits);
        else
            out[l] = opcode == LLVMUDiv ? x[l] / y[l] : x[l] % y[l];
    }
}

VECTORIZED static void operate(Wave *w, const uint64_t *x, const uint64_t *y, uint64_t *restrict out) {
    uint64_t bits = (uint64_t)w->step->bits, mask = ones((int)bits);
    switch (w->step->variant) {
    case LLVMAdd: RESULT((x[l] + y[l]) & mask); break;
    case LLVMSub: RESULT((x[l] - y[l]) & mask); break;
    case LLVMMul: RESULT(x[l] * y[l] & mask); break;
    case LLVMAnd: RESULT(x[l] & y[l]); break;
    case LLVMOr: RESULT(x[l] | y[l]); break;
    case LLVMXor: RESULT(x[l] ^ y[l]); break;
    case LLVMShl: RESULT((y[l] < bits ? x[l] << y[l] : GARBAGE) & mask); break;
    case LLVMLShr: RESULT((y[l] < bits ? x[l] >> y[l] : GARBAGE) & mask); break;
    case LLVMAShr: RESULT((y[l] < bits ? (uint64_t)(as_signed(x[l], (int)bits) >> y[l]) : GARBAGE) & mask); break;
    default: divide(w, x, y, out);
    }
}

static void operate_wide(Wave *w) {
    ACTIVE_LANES (w) {
        unsigned __int128 x = (unsigned __int128)wave_input(w, 1)[l] << 64 | wave_input(w, 0)[l];
        unsigned __int128 y = (unsigned __int128)wave_input(w, 3)[l] << 64 | wave_input(w, 2)[l];
        switch (w->step->variant) {
        case LLVMAdd: x += y; break;
        case LLVMSub: x -= y; break;
        case LLVMMul: x *= y; break;
        case LLVMAnd: x &= y; break;
        case LLVMOr: x |= y; break;
        case LLVMXor: x ^= y; break;
        case LLVMShl: x <<= y % 128; break;
        case LLVMLShr: x >>= y % 128; break;
        case LLVMAShr: x = (unsigned __int128)((__int128)x >> y % 128); break;
        default: wave_fault(w, (int)l, "the simulator has no model of a division of 128 bits");
        }
        wave_output(w, 0)[l] = (uint64_t)x;
        wave_output(w, 1)[l] = (uint64_t)(x >> 64);
    }
}

/* With its sign bit flipped, a signed integer compares as an unsigned one. */
VECTORIZED static void compare(Wave *w, const uint64_t *x, const uint64_t *y, uint64_t *restrict out) {
    uint64_t flip = w->step->variant >= LLVMIntSGT ? UINT64_C(1) << (w->step->bits - 1) : 0;
    switch ((LLVMIntPredicate)w->step->variant) {
    case LLVMIntEQ: RESULT(x[l] == y[l]); break;
    case LLVMIntNE: RESULT(x[l] != y[l]); break;
    case LLVMIntUGT:
    case LLVMIntSGT: RESULT((x[l] ^ flip) > (y[l] ^ flip)); break;
    case LLVMIntUGE:
    case LLVMIntSGE: RESULT((x[l] ^ flip) >= (y[l] ^ flip)); break;
    case LLVMIntULT:
    case LLVMIntSLT: RESULT((x[l] ^ flip) < (y[l] ^ flip)); break;
    default: RESULT((x[l] ^ flip) <= (y[l] ^ flip));
    }
}

/* Selectors 0 to 7 take a byte, 8 to 11 spread the sign of an odd byte, 12 gives 0, and the rest 0xff. */
static uint64_t permute_bytes(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int i = 0; i < 4; i++) {
        uint64_t selector = selectors >> 8 * i & 0xff;
        bool is_set = selector < 8 || selector > 11 ? selector > 12 : bytes >> (16 * (selector - 8) + 15) & 1;
        result |= (selector < 8 ? bytes >> 8 * selector & 0xff : is_set ? 0xff : 0) << 8 * i;
    }
    return result;
}

static uint64_t reverse(uint64_t x, int bits, int unit) {
    uint64_t result = 0;
    for (int at = 0; at < bits; at += unit)
        result = result << unit | (x >> at & ones(unit));
    return result;
}

static uint64_t saturate(__int128 value, int bits) {
    __int128 most = (__int128)ones(bits - 1);
    return (uint64_t)MAX(MIN(value, most), -most - 1);
}

static uint64_t apply(IntegerFunction function, int bits, uint64_t x, uint64_t y, uint64_t z) {
    int64_t a = as_signed(x, bits), b = as_signed(y, bits);
    uint64_t sign = UINT64_C(1) << (bits - 1);
    unsigned __int128 pair = (unsigned __int128)x << bits | y;
    switch (function) {
    case FN_SMIN: return a < b ? x : y;
    case FN_SMAX: return a > b ? x : y;
    case FN_UMIN: return MIN(x, y);
    case FN_UMAX: return MAX(x, y);
    case FN_ABS: return a < 0 ? -x : x;
    case FN_FSHL: return (uint64_t)(pair << z % (uint64_t)bits >> bits);
    case FN_FSHR: return (uint64_t)(pair >> z % (uint64_t)bits);
    case FN_CTPOP: return (uint64_t)__builtin_popcountll(x);
    case FN_CTLZ: return x ? (uint64_t)(__builtin_clzll(x) - 64 + bits) : y ? GARBAGE : (uint64_t)bits;
    case FN_CTTZ: return x ? (uint64_t)__builtin_ctzll(x) : y ? GARBAGE : (uint64_t)bits;
    case FN_BSWAP: return reverse(x, bits, 8);
    case FN_BITREVERSE: return reverse(x, bits, 1);
    case FN_UADD_SAT: return x + MIN(y, ones(bits) - x);
    case FN_USUB_SAT: return x - MIN(x, y);
    case FN_SADD_SAT: return saturate((__int128)a + b, bits);
    case FN_SSUB_SAT: return saturate((__int128)a - b, bits);
    case FN_SCMP: return (uint64_t)((a > b) - (a < b));
    case FN_UCMP: return (uint64_t)((x > y) - (x < y));
    case FN_COPYSIGN: return (x & ~sign) | (y & sign);
    case FN_FABS: return x & ~sign;
    default: return permute_bytes((uint64_t)pair, z);
    }
}

static void join(Wave *w, uint64_t *restrict out) {
    RESULT(0);
    for (int i = 0; i < w->step->input_count; i++) {
        const uint64_t *part = wave_input(w, i);
        int shift = i * w->step->variant;
        RESULT(out[l] | part[l] << shift);
    }
}

VECTORIZED void wave_integers(Wave *w) {
    const WaveStep *step = w->step;
    const uint64_t *x = wave_input(w, 0), *y = wave_input(w, 1), *z = wave_input(w, 2);
    uint64_t *restrict out = wave_output(w, 0), mask = ones(step->bits);
    int variant = step->variant, bits = step->bits;
    switch (step->action) {
    case DO_MOVE:
        for (int i = 0; i < step->output_count; i++)
            memcpy(wave_output(w, i), wave_input(w, i), sizeof(uint64_t) * (size_t)w->lanes);
        break;
    case DO_SIGN_EXTEND: RESULT((uint64_t)as_signed(x[l], variant) & mask); break;
    case DO_FIELD: RESULT(x[l] >> variant & mask); break;
    case DO_JOIN: join(w, out); break;
    case DO_SELECT: RESULT(x[l] ? y[l] : z[l]); break;
    case DO_PICK: RESULT(wave_input(w, 1 + (int)MIN(x[l], (uint64_t)step->input_count))[l]); break;
    case DO_INTEGER: operate(w, x, y, out); break;
    case DO_WIDE_INTEGER: operate_wide(w); break;
    case DO_INTEGER_COMPARE: compare(w, x, y, out); break;
    default: RESULT(apply((IntegerFunction)variant, bits, x[l], y[l], z[l]) & mask);
    }
}
