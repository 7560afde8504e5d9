#include "launcher/settings.h"

#include <stdio.h>
#include <stdlib.h>

#include "backend_cpu/targets.h"
#include "launcher/failure.h"
#include "launcher/program.h"

static const char *const feature_names[FEATURE_COUNT] = {
#define X(code, name) name,
    FEATURES(X)
#undef X
};

const Target *settings_target(const char *name) {
    const Target *target = strncmp(name, "cpu", 3) ? target_find(name) : cpu_target_find(name);
    if (target)
        return target;
    char known[256] = "";
    for (int i = 0, used = 0; target_at(i) && used < (int)sizeof known; i++)
        used += snprintf(known + used, sizeof known - (size_t)used, "%s%s", i ? ", " : "", target_at(i)->name);
    for (int i = 0; cpu_target_at(i); i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", cpu_target_at(i)->name);
    PyErr_Format(PyExc_ValueError, "unknown target '%s'; the targets are %s and cpu", name, known);
    return NULL;
}

bool settings_flag(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

PyObject *settings_feature_names(uint64_t features) {
    features &= ALL_FEATURES;
    PyObject *names = PyTuple_New(__builtin_popcountll(features));
    for (int i = 0; names && features; features &= features - 1, i++) {
        PyObject *name = PyUnicode_FromString(feature_names[__builtin_ctzll(features)]);
        if (!name || PyTuple_SetItem(names, i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

static int refuse_feature(const char *text, size_t length) {
    PyObject *name = text_to_python(text, length), *known = name ? settings_feature_names(ALL_FEATURES) : NULL;
    if (known)
        PyErr_Format(PyExc_ValueError, "TILEPY_DISABLE names %R, but the features are %R", name, known);
    Py_XDECREF(name);
    Py_XDECREF(known);
    return -1;
}

int settings_changes(uint64_t *changes) {
    uint64_t features = 0;
    int status = settings_disabled(&features);
    *changes = features | (settings_flag("TILEPY_CHECK") ? VARIANT_CHECKED : 0);
    return status;
}

int settings_disabled(uint64_t *features) {
    *features = 0;
    const char *text = getenv("TILEPY_DISABLE");
    while (text && *(text += strspn(text, ", "))) {
        size_t length = strcspn(text, ", ");
        int bit = 0;
        while (bit < FEATURE_COUNT && (strncmp(feature_names[bit], text, length) != 0 || feature_names[bit][length]))
            bit++;
        if (bit == FEATURE_COUNT)
            return refuse_feature(text, length);
        *features |= (uint64_t)1 << bit;
        text += length;
    }
    return 0;
}
