/* A thread's way with floats: rounding, traps, and the flushing of subnormal values. The program may have changed it,
 * as `torch.set_flush_denormal` and libraries built with -ffast-math do, and tilepy's arithmetic needs IEEE 754's. */
#ifndef TP_SUPPORT_FLOAT_MODE_H
#define TP_SUPPORT_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)

enum { FLOAT_MODE_STANDARD = 0x1F80, FLOAT_STATUS_BITS = 0x3F };

static inline uint64_t float_mode_get(void) {
    return __builtin_ia32_stmxcsr() & ~(unsigned)FLOAT_STATUS_BITS;
}

static inline void float_mode_set(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined(__aarch64__)

enum { FLOAT_MODE_STANDARD = 0 };

static inline uint64_t float_mode_get(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

enum { FLOAT_MODE_STANDARD = 0 };

static inline uint64_t float_mode_get(void) {
    return FLOAT_MODE_STANDARD;
}

static inline void float_mode_set(uint64_t mode) {
    (void)mode;
}

#endif

/* Returns the mode before, for float_mode_leave. */
static inline uint64_t float_mode_enter(void) {
    uint64_t before = float_mode_get();
    if (before != FLOAT_MODE_STANDARD)
        float_mode_set(FLOAT_MODE_STANDARD);
    return before;
}

static inline void float_mode_leave(uint64_t before) {
    if (before != FLOAT_MODE_STANDARD)
        float_mode_set(before);
}

#endif
