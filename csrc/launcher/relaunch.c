#include "launcher/relaunch.h"

#include "launcher/dispatch.h"

static int count_of(const char *roles, char role) {
    int count = 0;
    for (; *roles; roles++)
        count += *roles == role;
    return count;
}

/* The caller gives either all parameters, of which the constexprs are ignored, or all but those. */
static int fill(Call *call, PyObject *recipe, PyObject *const *args, Py_ssize_t count) {
    PyObject *names = PyTuple_GetItem(recipe, 1), *values = PyTuple_GetItem(recipe, 2);
    const char *roles = PyBytes_AsString(PyTuple_GetItem(recipe, 3));
    int arguments = count_of(roles, 'a'), parameters = arguments + count_of(roles, 'c');
    if (count != arguments && count != parameters)
        return refuse(PyExc_TypeError, "%R takes %d arguments, or %d without the constexprs, but %zd were given",
                      PyTuple_GetItem(recipe, 0), parameters, arguments, count);
    for (int i = 0, next = 0; roles[i]; i++) {
        PyObject *value = roles[i] != 'a' ? PyTuple_GetItem(values, i) : args[count == parameters ? i : next++];
        if (call_add(call, PyTuple_GetItem(names, i), value) < 0)
            return -1;
    }
    return 0;
}

static PyObject *launch(PyObject *pair, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *recipe = PyTuple_GetItem(pair, 0);
    Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
    if (keyword_count > 1 || (keyword_count && !call_same_name(PyTuple_GetItem(keywords, 0), interned.stream)))
        return PyErr_Format(PyExc_TypeError, "a compiled kernel takes no keyword but 'stream'; got %R", keywords);
    Call call;
    call_begin(&call, PyTuple_GetItem(pair, 1), NULL, 0);
    PyObject *result = NULL;
    if (fill(&call, recipe, args, count) == 0 &&
        (!keyword_count || call_add(&call, interned._stream, args[count]) == 0))
        result = dispatch_call(PyTuple_GetItem(recipe, 0), &call);
    call_truncate(&call, 0);
    return result;
}

PyObject *relaunch_with_grid(PyObject *program, PyObject *grid) {
    static PyMethodDef method = {"launch", AS_METHOD(launch), METH_FASTCALL | METH_KEYWORDS, "Launch the kernel."};
    PyObject *recipe = PyObject_GetAttr(program, interned._recipe);
    PyObject *function = recipe ? call_bind_grid(&method, recipe, grid) : NULL;
    Py_XDECREF(recipe);
    return function;
}
