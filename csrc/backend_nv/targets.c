#include "ir/compile.h"

extern const struct Backend nv_backend;
extern const struct Machine nv_machine;

static const Target targets[] = {
    {"sm_80", "sm_80", 80, 5, 166912, false, false, false, true, true, &nv_backend, &nv_machine},
    {"sm_86", "sm_86", 86, 5, 101376, false, false, false, true, true, &nv_backend, &nv_machine},
    {"sm_89", "sm_89", 89, 5, 101376, false, false, true, true, true, &nv_backend, &nv_machine},
    {"sm_90", "sm_90a", 90, 5, 232448, true, true, true, true, true, &nv_backend, &nv_machine},
    {"sm_100", "sm_100a", 100, 5, 232448, false, true, true, true, true, &nv_backend, &nv_machine},
    {"sm_120", "sm_120a", 120, 5, 101376, false, true, true, true, true, &nv_backend, &nv_machine},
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
