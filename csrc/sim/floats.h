/* The floating-point formats, as bits. A tf32 value is held like an f32. */
#ifndef TP_SIM_FLOATS_H
#define TP_SIM_FLOATS_H

#include "sim/machine.h"

#include <math.h>

#define F32_NAN UINT32_C(0x7fffffff)

INLINE float as_f32(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
INLINE uint32_t f32_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
INLINE double as_f64(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
INLINE uint64_t f64_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
/* Arithmetic gives one NaN, whatever its inputs were. */
INLINE uint32_t f32_result(float value) {
    return value == value ? f32_bits(value) : F32_NAN;
}
INLINE uint32_t f32_flush(uint32_t bits) {
    return bits & 0x7f800000 ? bits : bits & 0x80000000;
}

/* These have no branches, so that loops over lanes become vector code. */
INLINE float from_f16(uint32_t h) {
    uint32_t rest = (h & 0x7fff) << 13, exponent = h & 0x7c00;
    uint32_t normal = rest + (exponent == 0x7c00 ? 224U << 23 : 112U << 23);
    uint32_t tiny = f32_bits(as_f32(rest + (113U << 23)) - 0x1p-14F);
    return as_f32((exponent ? normal : tiny) | (h & 0x8000) << 16);
}
INLINE float from_e4m3(uint32_t b) {
    float value = from_f16((b & 0x80) << 8 | (b & 0x7f) << 7) * 256;
    return (b & 0x7f) == 0x7f ? as_f32(F32_NAN) : value;
}
INLINE uint32_t to_f16(uint32_t f) {
    uint32_t size = f & 0x7fffffff;
    uint32_t tiny = f32_bits(as_f32(size) + 0.5F) - f32_bits(0.5F);
    uint32_t normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t h = size >= 143U << 23 ? 0x7c00 : size < 113U << 23 ? tiny : normal;
    return size > 0x7f800000 ? 0x7fff : h | (f >> 16 & 0x8000);
}
INLINE uint32_t to_bf16(uint32_t f) {
    return (f & 0x7fffffff) > 0x7f800000 ? 0x7fff : (f + 0x7fff + (f >> 16 & 1)) >> 16;
}

INLINE double float_decode(uint64_t bits, PtxType type) {
    switch (type) {
    case PTX_E4M3: return from_e4m3((uint32_t)bits);
    case PTX_E5M2: return from_f16((uint32_t)bits << 8);
    case PTX_F16: return from_f16((uint32_t)bits);
    case PTX_BF16: return as_f32((uint32_t)bits << 16);
    case PTX_F64: return as_f64(bits);
    default: return as_f32((uint32_t)bits);
    }
}

/* Rounds once. With `finite`, what is too large becomes the largest number. */
uint64_t float_encode(double value, PtxType type, Rounding rounding, bool finite);
/* A subnormal becomes a zero of its sign. */
uint64_t float_flush(uint64_t bits, PtxType type);

#endif
