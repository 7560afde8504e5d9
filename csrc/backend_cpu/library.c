/* libdevice's functions for the CPU, from C's library. library.def lists them. */
#define _GNU_SOURCE
#include <fenv.h>
#include <math.h>
#include <stdlib.h>

#include "backend_cpu/abi.h"
#include "backend_cpu/special_functions.h"
#include "support/session.h"

#define SAME_BITS(name, From, To)                                                                                      \
    static To name(From x) {                                                                                           \
        To result;                                                                                                     \
        memcpy(&result, &x, sizeof result);                                                                            \
        return result;                                                                                                 \
    }
SAME_BITS(float_bits, float, uint32_t)
SAME_BITS(double_bits, double, uint64_t)
SAME_BITS(as_float, uint32_t, float)
SAME_BITS(as_double, uint64_t, double)

/* Both saturate, and take NaN to 0. */
static int64_t to_signed(double whole, int bits) {
    double limit = ldexp(1, bits - 1);
    return isnan(whole) ? 0 : whole >= limit ? INT64_MAX >> (64 - bits) : (int64_t)fmax(whole, -limit);
}

static uint64_t to_unsigned(double whole, int bits) {
    return whole >= ldexp(1, bits) ? UINT64_MAX : whole > 0 ? (uint64_t)whole : 0;
}

static uint64_t reversed(uint64_t bits) {
    uint64_t result = 0;
    for (int i = 0; i < 64; i++)
        result |= (bits >> i & 1) << (63 - i);
    return result;
}

static uint32_t permuted(uint64_t bytes, uint32_t selectors) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

static int32_t low_24(int32_t x) {
    return (int32_t)((uint32_t)x << 8) >> 8;
}

#define TYPE_f float
#define TYPE_d double
#define TYPE_i int32_t
#define TYPE_l int64_t
#define TAKES_f(how) how float a
#define TAKES_d(how) how double a
#define TAKES_i(how) how int32_t a
#define TAKES_l(how) how int64_t a
#define TAKES_ff(how) TAKES_f(how), how float b
#define TAKES_dd(how) TAKES_d(how), how double b
#define TAKES_ii(how) TAKES_i(how), how int32_t b
#define TAKES_ll(how) TAKES_l(how), how int64_t b
#define TAKES_fi(how) TAKES_f(how), how int32_t b
#define TAKES_di(how) TAKES_d(how), how int32_t b
#define TAKES_if(how) TAKES_i(how), how float b
#define TAKES_id(how) TAKES_i(how), how double b
#define TAKES_fff(how) TAKES_ff(how), how float c
#define TAKES_ddd(how) TAKES_dd(how), how double c
#define TAKES_iii(how) TAKES_ii(how), how int32_t c
#define TAKES_ffff(how) TAKES_fff(how), how float d
#define TAKES_dddd(how) TAKES_ddd(how), how double d

#define FUNCTION(name, arguments, result, expression)                                                                  \
    static TYPE_##result library_##name(TAKES_##arguments(const)) {                                                    \
        return (TYPE_##result)(expression);                                                                            \
    }
/* Volatile operands and result keep the arithmetic between the changes of mode. */
#define ROUNDED(name, arguments, result, mode, expression)                                                             \
    static TYPE_##result library_##name(TAKES_##arguments(volatile)) {                                                 \
        fesetround(mode);                                                                                              \
        volatile TYPE_##result rounded = (TYPE_##result)(expression);                                                  \
        fesetround(FE_TONEAREST);                                                                                      \
        return rounded;                                                                                                \
    }
#include "backend_cpu/library.def"
#undef FUNCTION
#undef ROUNDED

static const LibraryFunction functions[] = {
#define FUNCTION(name, arguments, result, ...) {"__nv_" #name, #arguments, #result, (void (*)(void))library_##name},
#define ROUNDED FUNCTION
#include "backend_cpu/library.def"
};

const LibraryFunction *cpu_library_at(int index) {
    return index < COUNT_OF(functions) ? &functions[index] : NULL;
}
