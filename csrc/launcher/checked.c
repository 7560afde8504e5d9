#include "launcher/checked.h"

static bool is_on_gpu(const Launch *launch) {
    return launch->device->runtime == &cuda_runtime || launch->device->runtime == &hip_runtime;
}

/* A tilepy._check.Record. */
static PyObject *new_record(Program *program, const Launch *launch, PyObject *const *bound, int count) {
    PyObject *objects = PyTuple_New(count);
    for (int i = 0; objects && i < count; i++)
        PyTuple_SetItem(objects, i, Py_NewRef(bound[i]));
    if (!objects)
        return NULL;
    const Arguments *a = launch->arguments;
    const int64_t *grid = launch->grid;
    return call_python("tilepy._check", "Record", "(ONy#(LLL)i)", program, objects, (const char *)a->values,
                       (Py_ssize_t)sizeof *a->values * a->value_count, (long long)grid[0], (long long)grid[1],
                       (long long)grid[2], is_on_gpu(launch) ? launch->device->ordinal : -1);
}

/* The record becomes the last value, and on the host one more tensor that the kernel may touch. */
static int pass_record(Launch *launch, PyObject *record) {
    Arguments *a = launch->arguments;
    PyObject *entry = PyObject_GetAttrString(record, "argument");
    if (!entry)
        return -1;
    if (!is_on_gpu(launch)) /* the record keeps the name */
        a->on_host[a->host_count++] =
            (HostTensor){PyTuple_GetItem(entry, 0), Py_NewRef(PyTuple_GetItem(entry, 1)), a->value_count, false};
    a->values[a->value_count++] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(entry, 2));
    Py_DECREF(entry);
    return 0;
}

PyObject *checked_launch(Program *program, Launch *launch, bool warmup, PyObject *const *bound, int count) {
    if (warmup) {
        launch->arguments->values[launch->arguments->value_count++] = 0;
        return program_launch(program, launch, true);
    }
    PyObject *record = new_record(program, launch, bound, count);
    PyObject *result = record && pass_record(launch, record) == 0 ? program_launch(program, launch, false) : NULL;
    PyObject *verdict = result ? PyObject_CallMethod(record, "raise_findings", NULL) : NULL;
    if (!verdict)
        Py_CLEAR(result);
    Py_XDECREF(verdict);
    Py_XDECREF(record);
    return result;
}
