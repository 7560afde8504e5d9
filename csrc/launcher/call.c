#include "launcher/call.h"

#include "launcher/dispatch.h"
#include "launcher/settings.h"
#include "launcher/wrappers.h"

typedef PyObject *Layer(PyObject *self, Call *call);

bool call_same_name(PyObject *a, PyObject *b) {
    if (a == b)
        return true;
    return PyUnicode_CheckExact(a) && PyUnicode_CheckExact(b) && PyUnicode_GetLength(a) == PyUnicode_GetLength(b) &&
           !PyUnicode_Compare(a, b);
}

void call_begin(Call *call, PyObject *grid, PyObject *const *args, Py_ssize_t count) {
    call->grid = grid;
    call->warmup = false;
    call->target = NULL;
    call->args = args;
    call->count = (int)MIN(count, INT32_MAX);
    call->keyword_count = 0;
}

void call_truncate(Call *call, int count) {
    while (call->keyword_count > count) {
        call->keyword_count--;
        Py_DECREF(call->names[call->keyword_count]);
        Py_DECREF(call->values[call->keyword_count]);
    }
}

int call_find(const Call *call, PyObject *name) {
    for (int i = 0; i < call->keyword_count; i++)
        if (call_same_name(call->names[i], name))
            return i;
    return -1;
}

int call_add(Call *call, PyObject *name, PyObject *value) {
    if (call->keyword_count == MAX_KEYWORDS)
        return refuse(PyExc_TypeError, "a launch takes at most %d keywords", MAX_KEYWORDS);
    call->names[call->keyword_count] = Py_NewRef(name);
    call->values[call->keyword_count++] = Py_NewRef(value);
    return 0;
}

int call_set(Call *call, PyObject *name, PyObject *value) {
    if (!PyUnicode_CheckExact(name) && !PyUnicode_Check(name))
        return refuse(PyExc_TypeError, "keywords must be strings, not %R", name);
    int at = call_find(call, name);
    if (at < 0)
        return call_add(call, name, value);
    replace_reference(&call->values[at], value);
    return 0;
}

PyObject *call_keywords(const Call *call) {
    PyObject *keywords = PyDict_New();
    if (keywords && (PyDict_SetItem(keywords, interned.grid, call->grid ? call->grid : Py_None) < 0 ||
                     PyDict_SetItem(keywords, interned.warmup, call->warmup ? Py_True : Py_False) < 0))
        Py_CLEAR(keywords);
    for (int i = 0; keywords && i < call->keyword_count; i++)
        if (PyDict_SetItem(keywords, call->names[i], call->values[i]) < 0)
            Py_CLEAR(keywords);
    return keywords;
}

PyObject *call_positionals(const Call *call) {
    PyObject *args = PyTuple_New(call->count);
    for (int i = 0; args && i < call->count; i++)
        PyTuple_SetItem(args, i, Py_NewRef(call->args[i]));
    return args;
}

static PyObject *call_in_python(PyObject *function, const Call *call) {
    PyObject *args = call_positionals(call), *keywords = args ? call_keywords(call) : NULL;
    PyObject *result = keywords ? PyObject_Call(function, args, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(args);
    return result;
}

PyObject *call_method(PyObject *object, PyObject *name, const Call *call) {
    PyObject *method = PyObject_GetAttr(object, name);
    PyObject *result = method ? call_in_python(method, call) : NULL;
    Py_XDECREF(method);
    return result;
}

/* Makes a Call from a vector call and hands it to the layer. With no `grid`, that and `warmup` are among the keywords.
 */
static PyObject *enter(Layer *layer, PyObject *self, PyObject *grid, const Target *target, PyObject *const *args,
                       Py_ssize_t count, PyObject *keywords) {
    Call call;
    call_begin(&call, grid, args, count);
    call.warmup = target != NULL;
    call.target = target;
    int status = 0;
    for (Py_ssize_t i = 0, n = keywords ? PyTuple_Size(keywords) : 0; i < n && status >= 0; i++) {
        PyObject *name = PyTuple_GetItem(keywords, i), *value = args[count + i];
        if (!grid && call_same_name(name, interned.grid)) {
            call.grid = value;
        } else if (!grid && call_same_name(name, interned.warmup)) {
            status = PyObject_IsTrue(value);
            call.warmup |= status > 0;
        } else {
            status = call_add(&call, name, value);
        }
    }
    PyObject *result = status < 0 ? NULL : layer(self, &call);
    call_truncate(&call, 0);
    return result;
}

static PyObject *run_kernel(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return enter(dispatch_call, self, NULL, NULL, args, count, keywords);
}

static PyObject *run_tuner(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return enter(wrappers_tuner_call, self, NULL, NULL, args, count, keywords);
}

static PyObject *run_heuristics(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return enter(wrappers_heuristics_call, self, NULL, NULL, args, count, keywords);
}

static PyObject *key_for(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return enter(dispatch_key, self, NULL, NULL, args, count, keywords);
}

static PyObject *compile_for(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "a target is needed");
    const char *name = PyUnicode_AsUTF8AndSize(args[0], NULL);
    const Target *target = name ? settings_target(name) : NULL;
    return target ? enter(dispatch_call, self, NULL, target, args + 1, count - 1, keywords) : NULL;
}

PyObject *call_run(PyObject *object, Call *call) {
    PyObject *run = PyObject_GetAttr(object, interned.run);
    if (!run)
        return NULL;
    PyCFunction function = PyCFunction_CheckExact(run) ? PyCFunction_GetFunction(run) : NULL;
    PyObject *result = NULL;
    if (function == AS_METHOD(run_kernel)) {
        result = dispatch_call(PyCFunction_GetSelf(run), call);
    } else if (!Py_EnterRecursiveCall(" in a kernel's wrappers")) {
        if (function == AS_METHOD(run_tuner))
            result = wrappers_tuner_call(PyCFunction_GetSelf(run), call);
        else if (function == AS_METHOD(run_heuristics))
            result = wrappers_heuristics_call(PyCFunction_GetSelf(run), call);
        else
            result = call_in_python(run, call);
        Py_LeaveRecursiveCall();
    }
    Py_DECREF(run);
    return result;
}

static PyObject *launch(PyObject *pair, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return enter(call_run, PyTuple_GetItem(pair, 0), PyTuple_GetItem(pair, 1), NULL, args, count, keywords);
}

/* A built-in function, since in the limited API of 3.11 nothing else takes its arguments without a tuple and a dict. */
PyObject *call_bind_grid(PyMethodDef *method, PyObject *object, PyObject *grid) {
    PyObject *pair = PyTuple_Pack(2, object, grid);
    PyObject *function = pair ? PyCFunction_NewEx(method, pair, NULL) : NULL;
    Py_XDECREF(pair);
    return function;
}

PyObject *call_with_grid(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    static PyMethodDef method = {"launch", AS_METHOD(launch), METH_FASTCALL | METH_KEYWORDS, "Launch the kernel."};
    return count == 2 ? call_bind_grid(&method, args[0], args[1])
                      : PyErr_Format(PyExc_TypeError, "expected a kernel and a grid");
}

#define RUN(function)                                                                                                  \
    {                                                                                                                  \
        "run", AS_METHOD(function), METH_FASTCALL | METH_KEYWORDS,                                                     \
            "run($self, /, *args, grid, warmup=False, **kwargs)\n--\n\n"                                               \
            "Launch, or with `warmup` only compile. Returns the compiled kernel."                                      \
    }

/* The types have no fields, so they mix with any other base class. */
int call_add_types(PyObject *module) {
    static PyMethodDef kernel[] = {RUN(run_kernel),
                                   {"_compile_for", AS_METHOD(compile_for), METH_FASTCALL | METH_KEYWORDS, NULL},
                                   {"_key_for", AS_METHOD(key_for), METH_FASTCALL | METH_KEYWORDS, NULL},
                                   {0}};
    static PyMethodDef tuner[] = {RUN(run_tuner), {0}}, heuristics[] = {RUN(run_heuristics), {0}};
    const struct {
        const char *name;
        PyType_Slot slot;
    } types[] = {
        {"tilepy._core.RunsKernel", {Py_tp_methods, kernel}},
        {"tilepy._core.RunsTuner", {Py_tp_methods, tuner}},
        {"tilepy._core.RunsHeuristics", {Py_tp_methods, heuristics}},
    };
    for (int i = 0; i < COUNT_OF(types); i++) {
        PyType_Slot slots[] = {types[i].slot, {0}};
        PyType_Spec spec = {types[i].name, 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
        if (!add_type(module, &spec))
            return -1;
    }
    return 0;
}
