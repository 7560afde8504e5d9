#include "launcher/failure.h"

PyObject *text_to_python(const char *data, size_t length) {
    return PyUnicode_DecodeUTF8(data ? data : "", (Py_ssize_t)length, "replace");
}

PyObject *failure_frames(const Loc *loc) {
    PyObject *frames = PyList_New(0);
    for (; frames && loc; loc = loc->caller) {
        PyObject *frame = Py_BuildValue("(Nsiii)", PyUnicode_DecodeFSDefault(loc->file ? loc->file : ""),
                                        loc->function ? loc->function : "", loc->line, loc->column, loc->end_column);
        if (!frame || PyList_Append(frames, frame) < 0)
            Py_CLEAR(frames);
        Py_XDECREF(frame);
    }
    return frames;
}

PyObject *failure_take(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!type)
        return NULL;
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(traceback);
    Py_DECREF(type);
    return value;
}

PyObject *failure_raise(const Session *s) {
    static const char *const kinds[FAIL_INTERNAL + 1] = {
        [FAIL_SOURCE] = "source",
        [FAIL_STATIC_ASSERT] = "static_assert",
        [FAIL_RESOURCES] = "resources",
        [FAIL_ASSEMBLER] = "assembler",
        [FAIL_RUN] = "run",
    };
    if (s->failure == FAIL_PYTHON && PyErr_Occurred())
        return NULL;
    if (s->failure == FAIL_MEMORY)
        return PyErr_NoMemory();
    PyObject *cause = failure_take();
    PyObject *module = PyImport_ImportModule("tilepy._failures");
    PyObject *error = NULL;
    if (module)
        error = PyObject_CallMethod(
            module, "exception_for", "sNN(LLz)O", kinds[s->failure] ? kinds[s->failure] : "internal",
            text_to_python(s->message, strlen(s->message)), failure_frames(s->failure_loc),
            (long long)s->resource.required, (long long)s->resource.limit, s->resource.name, cause ? cause : Py_None);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(module);
    Py_XDECREF(cause);
    return NULL;
}
