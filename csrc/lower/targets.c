/* The GPUs that code is generated for. */
#include "ir/compile.h"

extern const struct Backend nv_backend, amd_backend;
extern const struct Machine nv_machine, amd_machine;

#define AMD(name, version, lane_bits, shared_limit, family)                                                            \
    {                                                                                                                  \
        name, name, version, lane_bits, shared_limit, false, false, false, false, false, &amd_backend, &amd_machine,   \
            family                                                                                                     \
    }

static const Target targets[] = {
    {"sm_80", "sm_80", 80, 5, 166912, false, false, false, true, true, &nv_backend, &nv_machine, NOT_AMD},
    {"sm_86", "sm_86", 86, 5, 101376, false, false, false, true, true, &nv_backend, &nv_machine, NOT_AMD},
    {"sm_89", "sm_89", 89, 5, 101376, false, false, true, true, true, &nv_backend, &nv_machine, NOT_AMD},
    {"sm_90", "sm_90a", 90, 5, 232448, true, true, true, true, true, &nv_backend, &nv_machine, NOT_AMD},
    {"sm_100", "sm_100a", 100, 5, 232448, false, true, true, true, true, &nv_backend, &nv_machine, NOT_AMD},
    {"sm_120", "sm_120a", 120, 5, 101376, false, true, true, true, true, &nv_backend, &nv_machine, NOT_AMD},
    AMD("gfx90a", 9010, 6, 64 << 10, CDNA2),
    AMD("gfx942", 9402, 6, 64 << 10, CDNA3),
    AMD("gfx950", 9500, 6, 160 << 10, CDNA4),
    AMD("gfx1100", 11000, 5, 64 << 10, RDNA3),
    AMD("gfx1101", 11001, 5, 64 << 10, RDNA3),
    AMD("gfx1102", 11002, 5, 64 << 10, RDNA3),
    AMD("gfx1103", 11003, 5, 64 << 10, RDNA3),
    AMD("gfx1150", 11500, 5, 64 << 10, RDNA3),
    AMD("gfx1151", 11501, 5, 64 << 10, RDNA3),
    AMD("gfx1152", 11502, 5, 64 << 10, RDNA3),
    AMD("gfx1153", 11503, 5, 64 << 10, RDNA3),
    AMD("gfx1200", 12000, 5, 64 << 10, RDNA4),
    AMD("gfx1201", 12001, 5, 64 << 10, RDNA4),
};

const Target *target_at(int index) {
    return index >= 0 && index < COUNT_OF(targets) ? &targets[index] : NULL;
}

const Target *target_find(const char *name) {
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (!strcmp(targets[i].name, name))
            return &targets[i];
    return NULL;
}
