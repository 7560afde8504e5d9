/* The extension module, tilepy._core. python/tilepy/_core.pyi describes it. */
#include "ir/words.h"
#include "launcher/compilation.h"
#include "launcher/cuda.h"
#include "launcher/dispatch.h"
#include "launcher/hip.h"
#include "launcher/opt.h"
#include "launcher/program.h"
#include "launcher/settings.h"
#include "launcher/staging.h"
#include "launcher/xla.h"

extern const char tp_build_id[], standalone_text[];

static PyObject *targets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *found = PyDict_New();
    for (int i = 0; found && target_at(i); i++) {
        PyObject *limit = PyLong_FromLong(target_at(i)->shared_limit);
        if (!limit || PyDict_SetItemString(found, target_at(i)->name, limit) < 0)
            Py_CLEAR(found);
        Py_XDECREF(limit);
    }
    return found;
}

static PyObject *disabled_features(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    uint64_t features;
    return settings_changes(&features) < 0 ? NULL : PyLong_FromUnsignedLongLong(features);
}

static PyObject *get_standalone_text(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyUnicode_FromString(standalone_text);
}

static PyMethodDef methods[] = {
    {"opt", AS_METHOD(opt_run), METH_VARARGS | METH_KEYWORDS, NULL},
    {"staging", staging_describe, METH_VARARGS, NULL},
    {"pass_names", opt_pass_names, METH_NOARGS, NULL},
    {"targets", targets, METH_NOARGS, NULL},
    {"disabled_features", disabled_features, METH_NOARGS, NULL},
    {"optimize", AS_METHOD(compilation_optimize), METH_VARARGS | METH_KEYWORDS, NULL},
    {"trace", AS_METHOD(compilation_trace), METH_VARARGS | METH_KEYWORDS, NULL},
    {"usage", compilation_usage, METH_VARARGS, NULL},
    {"with_grid", AS_METHOD(call_with_grid), METH_FASTCALL, NULL},
    {"xla_handler", xla_handler, METH_O, NULL},
    {"standalone_text", get_standalone_text, METH_NOARGS, NULL},
    {"emit", compilation_emit, METH_O, NULL},
    {"launch_count", program_launch_count, METH_NOARGS, NULL},
    {"watch_launches", dispatch_watch_launches, METH_O, NULL},
    {"read_environment", dispatch_read_environment, METH_NOARGS, NULL},
    {"can_borrow", tensors_can_borrow, METH_O, NULL},
    {"dlpack_read", dlpack_read, METH_O, NULL},
    {"dlpack_export", dlpack_export, METH_VARARGS, NULL},
    {"simulate", simulator_run_text, METH_VARARGS, NULL},
    {"cpu_facts", cpu_describe, METH_NOARGS, NULL},
    {"cuda_call", AS_METHOD(cuda_call), METH_FASTCALL, NULL},
    {"cuda_load", cuda_load, METH_VARARGS, NULL},
    {"hip_call", AS_METHOD(hip_call), METH_FASTCALL, NULL},
    {"hip_load", hip_load, METH_VARARGS, NULL},
    {0},
};

/* Takes the reference. */
static int add_value(PyObject *module, const char *name, PyObject *value) {
    int status = value ? PyModule_AddObjectRef(module, name, value) : -1;
    Py_XDECREF(value);
    return status;
}

/* The enumerations that Python shares, as their members' names in order. */
static int add_constants(PyObject *module) {
#define CODE(code) #code " "
#define NAME(code, name, ...) name " "
    if (PyModule_AddStringConstant(module, "KINDS", KINDS(CODE)) < 0 ||
        PyModule_AddStringConstant(module, "TAGS", TAGS(CODE)) < 0 ||
        PyModule_AddStringConstant(module, "ELEMENTS", ELEMENTS(NAME)) < 0 ||
        PyModule_AddStringConstant(module, "SCALARS", SCALARS(NAME)) < 0 ||
        PyModule_AddStringConstant(module, "PLAN_OPS", PLAN_OP_WORDS) < 0 ||
        PyModule_AddStringConstant(module, "BUILD_ID", tp_build_id) < 0)
        return -1;
#undef CODE
#undef NAME
    if (PyModule_AddIntMacro(module, PARAMETER_CONSTEXPR) < 0 ||
        PyModule_AddIntMacro(module, PARAMETER_ANY_VALUE) < 0 ||
        PyModule_AddIntMacro(module, PARAMETER_ANY_ALIGNMENT) < 0 ||
        PyModule_AddIntMacro(module, PARAMETER_POINTER) < 0)
        return -1;
    return add_value(module, "FEATURES", settings_feature_names(ALL_FEATURES));
}

PyMODINIT_FUNC PyInit__core(void) {
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilepy._core", .m_size = -1,
                                            .m_methods = methods};
    PyObject *module = common_init() < 0 ? NULL : PyModule_Create(&definition);
    if (module && (add_constants(module) < 0 || call_add_types(module) < 0 || dispatch_add_type(module) < 0 ||
                   program_add_type(module) < 0))
        Py_CLEAR(module);
    return module;
}
