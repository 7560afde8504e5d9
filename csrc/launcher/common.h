/* What all of the launcher shares. Its functions need the GIL, which also guards its tables; those that return an int
 * give -1 with an exception set. */
#ifndef TP_LAUNCHER_COMMON_H
#define TP_LAUNCHER_COMMON_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "support/session.h"

/* clang-format off */
#define NAMES(X)                                                                                                       \
    X(_buckets) X(_dispatcher) X(_element) X(_plain_config) X(_run) X(_searched) X(arg_names) X(base) X(best_config)   \
    X(block_shape) X(cache) X(cell_contents) X(configs) X(dtype) X(fn) X(grid) X(ir_override) X(keys) X(kwargs)        \
    X(maxnreg) X(num_ctas) X(num_stages) X(num_warps) X(padding) X(pre_hook) X(run) X(shape) X(strides) X(value)       \
    X(stream) X(values) X(warmup) X(_recipe) X(_stream)
/* clang-format on */

/* Interned strings. */
extern struct Names {
#define X(name) PyObject *name;
    NAMES(X)
#undef X
} interned;

int common_init(void);
/* Calls a function of a Python module; `format` describes a tuple, as for Py_BuildValue. */
PyObject *call_python(const char *module, const char *function, const char *format, ...);
/* Sets an exception, as PyErr_Format does, and returns -1. */
int refuse(PyObject *kind, const char *format, ...);
/* Makes the type and adds it to the module, which keeps it alive. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);
/* Stores a new reference, and then drops the old one. */
void replace_reference(PyObject **slot, PyObject *value);
/* Integers as they are, and the addresses of bytearrays. Fails too if an exception is set already. */
int read_machine_words(PyObject *const *objects, Py_ssize_t count, uint64_t *words);

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

#endif
