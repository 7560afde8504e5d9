/* The stream of a launch on a GPU. `module` is tilepy._cuda or tilepy._hip, and `device_type` is DLPack's. */
#ifndef TP_LAUNCHER_STREAMS_H
#define TP_LAUNCHER_STREAMS_H

#include "launcher/runtime.h"

static inline int streams_find(const Launch *launch, const char *module, int device_type, void **stream) {
    const Arguments *a = launch->arguments;
    int ordinal = launch->device->ordinal;
    PyObject *handle;
    *stream = NULL;
    if (launch->stream && launch->stream != Py_None)
        handle = call_python(module, "stream_handle", "(O)", launch->stream);
    else if (a->exchange)
        return a->exchange->current_stream(device_type, ordinal, stream) ? -1 : 0;
    else if (a->stream_getter)
        handle = PyObject_CallFunction(a->stream_getter, "i", ordinal);
    else if (!a->on_device)
        handle = call_python(module, "current_stream", "(i)", ordinal);
    else
        return 0;
    *stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
    Py_XDECREF(handle);
    return PyErr_Occurred() ? -1 : 0;
}

/* Where the tensors' libraries use different streams, the kernel's one waits for the others, and then they for it. */
static inline int streams_order(const Launch *launch, const char *module, void *stream, bool launched) {
    const Arguments *a = launch->arguments;
    if (!a->several_getters && !(a->exchange && a->stream_getter))
        return 0;
    PyObject *done = call_python(module, "order_streams", "(OiNi)", a->readings, launch->device->ordinal,
                                 PyLong_FromVoidPtr(stream), launched);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

#endif
