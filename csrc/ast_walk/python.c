/* The border with Python: references, errors, and values that cross it. */
#include "ast_walk/front.h"

#include <stdio.h>

void fail(Walk *w, const char *format, ...) {
    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    SOURCE_ERROR(w->c, w->b.loc, "%s%s%s", w->context ? w->context : "", w->context ? ": " : "", message);
}

void fail_python(Walk *w) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        tp_fail(w->s, FAIL_PYTHON, w->b.loc, "a Python exception");
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *name = PyType_GetName((PyTypeObject *)type);
    PyObject *text = name ? PyUnicode_FromFormat("%U: %S", name, value) : NULL;
    const char *bytes = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    char message[1024];
    snprintf(message, sizeof message, "%s", bytes ? bytes : "an exception that cannot be printed");
    PyErr_Clear();
    PyObject *owned[] = {type, value, traceback, name, text};
    for (int i = 0; i < COUNT_OF(owned); i++)
        Py_XDECREF(owned[i]);
    fail(w, "%s", message);
}

PyObject *keep(Walk *w, PyObject *object) {
    if (!object)
        fail_python(w);
    PUSH(w->s, w->references, object);
    return object;
}

PyObject *intern_once(Walk *w, PyObject **cache, const char *text) {
    if (!*cache)
        *cache = PyUnicode_InternFromString(text);
    if (!*cache)
        fail_python(w);
    return *cache;
}

PyObject *find_attribute(Walk *w, PyObject *object, PyObject *name) {
    PyObject *found = PyObject_GetAttr(object, name);
    if (found || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return keep(w, found);
    PyErr_Clear();
    return NULL;
}

const char *text_of(Walk *w, PyObject *object) {
    PyObject *bytes = keep(w, PyUnicode_AsEncodedString(keep(w, PyObject_Str(object)), "utf-8", "surrogateescape"));
    return tp_format(w->s, "%s", PyBytes_AsString(bytes));
}

bool is_instance(PyObject *object, PyObject *type) {
    return PyObject_TypeCheck(object, (PyTypeObject *)type);
}

void descend(Walk *w) {
    if (++w->nesting > LIMIT_NESTING)
        fail(w, "expressions, statements and calls are nested more than %d deep", LIMIT_NESTING);
    count_step(w);
}

void count_step(Walk *w) {
    if (++w->steps > LIMIT_STEPS)
        fail(w, "the kernel is too large: unrolling and inlining it takes more than %d steps", LIMIT_STEPS);
    if (w->c->op_count > LIMIT_OPS)
        fail(w, "the kernel is too large: unrolled and inlined, it has more than %d operations", LIMIT_OPS);
    if (w->steps % 4096 == 0 && PyErr_CheckSignals())
        fail_python(w);
}

static Val *from_sequence(Walk *w, PyObject *sequence) {
    PyObject *type = (PyObject *)Py_TYPE(sequence), *items = keep(w, PySequence_Tuple(sequence));
    bool named = !PyTuple_CheckExact(sequence) && !PyList_Check(sequence) && find_attribute(w, type, NAME("_fields"));
    Val *v = val_items(w, V_TUPLE, named ? type : NULL, (int)MIN(PyTuple_Size(items), INT32_MAX), NULL);
    for (int i = 0; i < v->count; i++)
        v->items[i] = from_python(w, PyTuple_GetItem(items, i));
    return v;
}

static Val *from_aggregate(Walk *w, PyObject *object, PyObject *fields) {
    Val *v = val_items(w, V_RECORD, (PyObject *)Py_TYPE(object), (int)PyTuple_Size(fields), NULL);
    for (int i = 0; i < v->count; i++)
        v->items[i] = from_python(w, keep(w, PyObject_GetAttr(object, PyTuple_GetItem(fields, i))));
    return v;
}

static Val *from_handle(Walk *w, PyObject *object) {
    long index = PyLong_AsLong(GET(object, "handle"));
    PyErr_Clear();
    if (index < 0 || index >= w->exported.count || w->exported.at[index].object != object)
        fail(w, "this run-time value does not belong to the kernel that is being compiled");
    return w->exported.at[index].val;
}

static Val *from_other(Walk *w, PyObject *object) {
    if (PyTuple_Check(object) || PyList_Check(object))
        return from_sequence(w, object);
    if (is_instance(object, w->constexpr_class))
        return from_python(w, GET(object, "value"));
    if (is_instance(object, GET(w->core, "_RunTimeValue")))
        return from_handle(w, object);
    if (is_instance(object, GET(w->core, "_Aggregate")))
        return from_aggregate(w, object, GET(object, "_fields"));
    PyObject *adopted = w->adopt ? CALL(w->adopt, object) : object;
    if (adopted != object)
        return from_python(w, adopted);
    /* NumPy's scalars, for one, stand for Python's numbers. */
    if (PyNumber_Check(object) && find_attribute(w, object, NAME("item")))
        return val_object(w, CALL(GET(w->core, "_plain_number"), object));
    return val_object(w, object);
}

Val *from_python(Walk *w, PyObject *object) {
    if (object == Py_None)
        return w->none;
    if (PyLong_Check(object) || PyFloat_Check(object) || PyUnicode_Check(object) || is_instance(object, w->dtype_class))
        return val_object(w, object);
    descend(w);
    Val *v = from_other(w, object);
    w->nesting--;
    return v;
}

/* Python code can look at a run-time value's type and pass it on, but not compute with it. */
static PyObject *export_handle(Walk *w, Val *v) {
    PyObject *handle = keep(w, PyLong_FromLong(w->exported.count));
    bool typed = v->kind == V_TENSOR || v->kind == V_BLOCK_POINTER || v->kind == V_DESCRIPTOR;
    PyObject *class = v->kind == V_DESCRIPTOR ? GET(w->core, "tensor_descriptor")
                      : typed                 ? w->tensor_class
                                              : GET(w->core, "_RunTimeValue");
    PyObject *object = CALL(class, handle, typed ? attribute(w, v, NAME("type"))->object : Py_None);
    PUSH(w->s, w->exported, (Exported){object, v});
    return object;
}

static PyObject *export_items(Walk *w, Val *v, int count) {
    descend(w);
    PyObject *tuple = keep(w, PyTuple_New(count));
    for (int i = 0; i < count; i++)
        PyTuple_SetItem(tuple, i, Py_NewRef(to_python(w, v->items[i])));
    w->nesting--;
    return tuple;
}

static PyObject *export_range(Walk *w, Val *v) {
    PyObject *range = keep(w, PyObject_CallObject((PyObject *)&PyRange_Type, export_items(w, v, RANGE_STATIC)));
    Py_ssize_t length = PyObject_Size(range);
    PyErr_Clear();
    if (length < 0 || length > LIMIT_UNROLL)
        fail(w, "at most %d items can be unrolled; use `range` for a run-time loop", LIMIT_UNROLL);
    return range;
}

PyObject *to_python(Walk *w, Val *v) {
    if (v->kind == V_OBJECT)
        return v->object;
    if (v->kind == V_RANGE && is_constant(w, v))
        return export_range(w, v);
    if (v->kind != V_TUPLE && v->kind != V_RECORD)
        return export_handle(w, v);
    PyObject *items = export_items(w, v, v->count);
    return v->object ? CALL(GET(v->object, "_make"), items) : items;
}

const char *describe_shape(Walk *w, const Type *type) {
    Text text = {0};
    text_printf(w->s, &text, "[");
    for (int axis = 0; axis < type->rank; axis++)
        text_printf(w->s, &text, "%s%d", axis ? ", " : "", type->shape[axis]);
    text_printf(w->s, &text, "]");
    return text.data;
}

const char *describe(Walk *w, const Val *v) {
    switch (v->kind) {
    case V_OBJECT: return tp_format(w->s, "%.200s", text_of(w, keep(w, PyObject_Repr(v->object))));
    case V_TENSOR:
        if (!v->ir->type->rank)
            return tp_format(w->s, "a run-time %s", v->dtype->name);
        return tp_format(w->s, "a tile of %s%s", v->dtype->name, describe_shape(w, v->ir->type));
    case V_TUPLE: return tp_format(w->s, "a tuple of %d", v->count);
    case V_RECORD: return tp_format(w->s, "a %s", text_of(w, GET(v->object, "__name__")));
    case V_BLOCK_POINTER: return "a block pointer";
    case V_DESCRIPTOR: return "a tensor descriptor";
    case V_METHOD: return "a method";
    case V_LAMBDA: return "a lambda";
    case V_RANGE: return "a range";
    default: return "undefined";
    }
}
