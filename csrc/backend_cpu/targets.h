/* The instruction sets that code is made for. A target's name stands for all its features, so it keys the cache. */
#ifndef TP_BACKEND_CPU_TARGETS_H
#define TP_BACKEND_CPU_TARGETS_H

#include "ir/compile.h"

enum CpuFeature {
    CPU_FMA = 1 << 0,
    CPU_HALF_CASTS = 1 << 1,
    CPU_MASKED_WORDS = 1 << 2, /* masked loads and stores, and gathers, of elements of 32 bits and more */
    CPU_MASKED_BYTES = 1 << 3, /* masked loads and stores of all elements, and scatters */
    CPU_SCALE = 1 << 4,        /* x86's vscalefps and vreduceps */
    CPU_PAIR_DOT = 1 << 5,     /* x86's pmaddwd */
    CPU_BYTE_DOT = 1 << 6,     /* x86's vpdpbusd */
    CPU_BF16_DOT = 1 << 7,     /* x86's vdpbf16ps */
};

typedef struct CpuTarget {
    Target base;
    const char *llvm_features;
    int vector_bytes, vector_registers;
    unsigned features;
} CpuTarget;

static inline const CpuTarget *cpu_target_of(const Compile *c) {
    return (const CpuTarget *)c->target;
}

/* The targets that this processor runs, the best first; NULL past the last. */
const Target *cpu_target_at(int index);
/* "cpu" is the best. NULL if the name is unknown or this processor lacks its instructions. */
const Target *cpu_target_find(const char *name);

extern const struct Machine cpu_machine;

#endif
