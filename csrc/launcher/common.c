#include "launcher/common.h"

struct Names interned;

int common_init(void) {
#define X(name)                                                                                                        \
    interned.name = PyUnicode_InternFromString(#name);                                                                 \
    if (!interned.name)                                                                                                \
        return -1;
    NAMES(X)
#undef X
    return 0;
}

PyObject *call_python(const char *module, const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *args = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *imported = args ? PyImport_ImportModule(module) : NULL;
    PyObject *callee = imported ? PyObject_GetAttrString(imported, function) : NULL;
    PyObject *result = callee ? PyObject_CallObject(callee, args) : NULL;
    Py_XDECREF(callee);
    Py_XDECREF(imported);
    Py_XDECREF(args);
    return result;
}

int refuse(PyObject *kind, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyErr_FormatV(kind, format, values);
    va_end(values);
    return -1;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0)
        Py_CLEAR(type);
    return type;
}

void replace_reference(PyObject **slot, PyObject *value) {
    PyObject *old = *slot;
    *slot = Py_XNewRef(value);
    Py_XDECREF(old);
}

int read_machine_words(PyObject *const *objects, Py_ssize_t count, uint64_t *words) {
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        words[i] = PyByteArray_Check(objects[i]) ? (uintptr_t)PyByteArray_AsString(objects[i])
                                                 : PyLong_AsUnsignedLongLong(objects[i]);
    return PyErr_Occurred() ? -1 : 0;
}
