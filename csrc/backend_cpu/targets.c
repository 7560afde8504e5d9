/* The instruction sets of the processor family that tilepy was built for. */
#include "backend_cpu/targets.h"

/* Kernels may ask for the size of a warp, and get the usual answer. */
#define BASE(own_name, llvm_name)                                                                                      \
    { .name = own_name, .processor = llvm_name, .lane_bits = 5, .machine = &cpu_machine }

/* What other processors get: the vectors and registers of any 64-bit ARM, and no instruction by name. */
#define PORTABLE(own_name, llvm_name)                                                                                  \
    { BASE(own_name, llvm_name), "", 16, 32, CPU_FMA | CPU_HALF_CASTS }

#if defined(__x86_64__)

enum {
    AVX2 = CPU_FMA | CPU_HALF_CASTS | CPU_MASKED_WORDS | CPU_PAIR_DOT,
    AVX512 = AVX2 | CPU_MASKED_BYTES | CPU_SCALE,
};

static const CpuTarget targets[] = {
    {BASE("cpu_avx512_bf16", "x86-64-v4"), "+avx512vnni,+avx512bf16", 64, 32, AVX512 | CPU_BYTE_DOT | CPU_BF16_DOT},
    {BASE("cpu_avx512_vnni", "x86-64-v4"), "+avx512vnni", 64, 32, AVX512 | CPU_BYTE_DOT},
    {BASE("cpu_avx512", "x86-64-v4"), "", 64, 32, AVX512},
    {BASE("cpu_avx2", "x86-64-v3"), "", 32, 16, AVX2},
    PORTABLE("cpu_portable", "x86-64-v3"),
    {BASE("cpu_baseline", "x86-64"), "", 16, 16, CPU_PAIR_DOT},
};

static int best_index(void) {
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2")))
        return 5;
    if (!(HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl")))
        return 3;
    return !HAS("avx512vnni") ? 2 : !HAS("avx512bf16") ? 1 : 0;
}

#else

static const CpuTarget targets[] = {PORTABLE("cpu_baseline", "generic")};

static int best_index(void) {
    return 0;
}

#endif

const Target *cpu_target_at(int index) {
    index += best_index();
    return index < COUNT_OF(targets) ? &targets[index].base : NULL;
}

const Target *cpu_target_find(const char *name) {
    for (int i = 0; cpu_target_at(i); i++)
        if (!strcmp(name, "cpu") || !strcmp(name, cpu_target_at(i)->name))
            return cpu_target_at(i);
    return NULL;
}
