/* Names, attributes and subscripts. */
#include "ast_walk/front.h"

static void depend(Walk *w, PyObject *container, PyObject *name, PyObject *object) {
    if (PyList_Append(w->dependencies, keep(w, PyTuple_Pack(3, container, name, object))))
        fail_python(w);
    if (!PyModule_Check(object) && !PyLong_Check(object) && !PyFloat_Check(object))
        CALL(GET(w->core, "watch"), w->dependencies, object);
}

static PyObject *dict_find(Walk *w, PyObject *dict, PyObject *name) {
    PyObject *found = PyDict_GetItemWithError(dict, name);
    return found || PyErr_Occurred() ? keep(w, Py_XNewRef(found)) : NULL;
}

static PyObject *find_in_closure(Walk *w, const Function *function, PyObject *name) {
    PyObject *cells = GET(function->python, "__closure__");
    if (cells == Py_None)
        return NULL;
    PyObject *names = GET(GET(function->python, "__code__"), "co_freevars");
    for (Py_ssize_t i = 0; i < PyTuple_Size(names); i++)
        if (!PyUnicode_Compare(name, PyTuple_GetItem(names, i))) {
            PyObject *cell = PyTuple_GetItem(cells, i), *found = GET(cell, "cell_contents");
            if (!function->in_library)
                depend(w, cell, Py_None, found);
            return found;
        }
    return NULL;
}

static Val *find_global(Walk *w, const Function *function, PyObject *name) {
    PyObject *found = find_in_closure(w, function, name);
    if (!found) {
        PyObject *globals = GET(function->python, "__globals__");
        found = dict_find(w, globals, name);
        if (!function->in_library)
            depend(w, globals, name, found ? found : Py_NotImplemented);
    }
    if (!found)
        found = dict_find(w, GET(w->core, "_PYTHON_BUILTINS"), name);
    return found ? from_python(w, found) : NULL;
}

static bool is_assigned(const Syntax *syntax, int slot) {
    for (int i = 0; i < syntax->stores.count; i++)
        if (syntax->stores.at[i] == slot)
            return true;
    return false;
}

Val *lookup(Walk *w, Node *name) {
    Val *v = w->frame->slots[name->slot];
    if (v && v->kind != V_UNDEFINED) {
        v->read = true;
        return v;
    }
    Val **global = &w->frame->function->globals[name->slot];
    if (!v && *global)
        return *global;
    const Loc *outer = w->b.loc;
    locate(w, name);
    if (v)
        fail(w, "`%s` cannot be used here: %s", text_of(w, name->object), v->why);
    *global = find_global(w, w->frame->function, name->object);
    if (!*global)
        fail(w, "`%s` is not defined%s", text_of(w, name->object),
             is_assigned(&w->frame->function->syntax, name->slot) ? ": no assignment to it has been reached" : "");
    w->b.loc = outer;
    return *global;
}

static Val *module_attribute(Walk *w, PyObject *module, PyObject *name) {
    const void *key[] = {module, name};
    void **slot = map_slot(w->s, &w->attributes, key, sizeof key);
    if (*slot)
        return *slot;
    PyObject *found = find_attribute(w, module, name);
    const char *owner = PyModule_GetName(module);
    PyErr_Clear();
    bool ours = owner && !strncmp(owner, "tilepy", 6) && (!owner[6] || owner[6] == '.');
    if (!ours && dict_find(w, PyModule_GetDict(module), name) == found)
        depend(w, PyModule_GetDict(module), name, found ? found : Py_NotImplemented);
    return *slot = found ? from_python(w, found) : NULL;
}

static bool is_named(PyObject *name, const char *text) {
    return !PyUnicode_CompareWithASCIIString(name, text);
}

/* A member of the value's class: a method, a property, or a constant. */
static Val *member(Walk *w, Val *self, PyObject *class, PyObject *name) {
    PyObject *found = find_attribute(w, class, name);
    if (!found)
        return NULL;
    if (is_instance(found, (PyObject *)&PyProperty_Type))
        return call_positional(w, from_python(w, GET(found, "fget")), 1, &self);
    if (class != w->tensor_class && CALL(GET(w->core, "_is_method"), class, name) != Py_True)
        return from_python(w, found);
    return val_items(w, V_METHOD, NULL, 2, VALS(from_python(w, found), self));
}

static PyObject *python_type(Walk *w, const DType *element, const Type *shape) {
    PyObject *scalar = dtype_to_python(w, element);
    return shape->rank ? CALL(GET(w->core, "block_type"), scalar, to_python(w, val_shape(w, shape))) : scalar;
}

static Val *operator_method(Walk *w, Val *v, PyObject *name) {
    PyObject *module = keep(w, PyImport_Import(NAME("tilepy.language._operators")));
    if (PySet_Contains(GET(module, "NAMES"), name) <= 0)
        return member(w, v, w->tensor_class, name);
    Val *named = val_items(w, V_METHOD, NULL, 2, VALS(val_object(w, GET(module, "_operate")), val_object(w, name)));
    return val_items(w, V_METHOD, NULL, 2, VALS(named, v));
}

static Val *tensor_attribute(Walk *w, Val *v, PyObject *name) {
    if (is_named(name, "dtype"))
        return val_object(w, dtype_to_python(w, v->dtype));
    if (is_named(name, "shape"))
        return val_shape(w, v->ir->type);
    if (is_named(name, "type"))
        return val_object(w, python_type(w, v->dtype, v->ir->type));
    if (is_named(name, "numel"))
        return val_int(w, type_elements(v->ir->type));
    if (is_named(name, "T")) {
        if (v->ir->type->rank != 2)
            fail(w, "`.T` needs two axes, but this is %s; use tl.trans or tl.permute", describe(w, v));
        return val_tensor(w, ir_swap_last_axes(&w->b, v->ir), v->dtype);
    }
    if (PyUnicode_GetLength(name) > 2 && PyUnicode_ReadChar(name, 1) == '_' && PyUnicode_ReadChar(name, 0) == '_')
        return operator_method(w, v, name);
    return member(w, v, w->tensor_class, name);
}

static Val *box_attribute(Walk *w, Val *v, PyObject *name) {
    const DType *element = v->items[BOX_BASE]->dtype->element;
    bool wants_type = is_named(name, "type");
    if (v->kind == V_BLOCK_POINTER) {
        if (!wants_type && !is_named(name, "dtype"))
            return member(w, v, w->tensor_class, name);
        return val_object(w, CALL(GET(w->core, "pointer_type"), python_type(w, element, box_shape(w, v))));
    }
    if (wants_type || is_named(name, "block_type")) {
        PyObject *block = python_type(w, element, box_shape(w, v));
        return val_object(w, wants_type ? CALL(GET(w->core, "tensor_descriptor_type"), block) : block);
    }
    if (is_named(name, "dtype"))
        return val_object(w, dtype_to_python(w, element));
    static const char *const fields[] = {[BOX_SIZES] = "shape", [BOX_STRIDES] = "strides", [BOX_SHAPE] = "block_shape"};
    for (int i = BOX_SIZES; i < COUNT_OF(fields); i++)
        if (is_named(name, fields[i]))
            return v->items[i];
    return member(w, v, GET(w->core, "tensor_descriptor"), name);
}

static Val *field(Walk *w, Val *v, PyObject *name) {
    PyObject *fields = v->object ? GET(v->object, "_fields") : NULL;
    for (int i = 0; fields && i < v->count && i < PyTuple_Size(fields); i++)
        if (!PyUnicode_Compare(name, PyTuple_GetItem(fields, i)))
            return v->items[i];
    if (v->kind == V_TUPLE && (is_named(name, "value") || is_named(name, "values")))
        return v;
    return member(w, v, v->object ? v->object : (PyObject *)&PyTuple_Type, name);
}

Val *attribute(Walk *w, Val *v, PyObject *name) {
    switch (v->kind) {
    case V_TENSOR: return tensor_attribute(w, v, name);
    case V_BLOCK_POINTER:
    case V_DESCRIPTOR: return box_attribute(w, v, name);
    case V_TUPLE:
    case V_RECORD: return field(w, v, name);
    case V_OBJECT: break;
    default: return NULL;
    }
    if (PyModule_Check(v->object))
        return module_attribute(w, v->object, name);
    PyObject *found = find_attribute(w, v->object, name);
    if (found && !w->frame->function->in_library && !is_instance(v->object, w->dtype_class))
        CALL(GET(w->core, "watch_attribute"), w->dependencies, v->object, name);
    if (found)
        return from_python(w, found);
    return is_named(name, "value") ? v : NULL; /* as of a tl.constexpr */
}

static Val *named_attribute(Walk *w, Val **args) {
    need_text(w, args[1], "the attribute's name");
    return attribute(w, args[0], args[1]->object);
}

Val *builtin_getattr(Walk *w, Val **args, int variant) {
    Val *found = named_attribute(w, args), *fallback = args[2];
    if (!found && !fallback->count)
        fail(w, "%s has no attribute %s", describe(w, args[0]), describe(w, args[1]));
    return found ? found : fallback->items[0];
}

Val *builtin_hasattr(Walk *w, Val **args, int variant) {
    return val_bool(w, named_attribute(w, args));
}

Val *special_method(Walk *w, Val *v, const char *name) {
    Val *found = v->kind == V_RECORD ? member(w, v, v->object, keep(w, PyUnicode_FromFormat("__%s__", name))) : NULL;
    return found && found->kind == V_METHOD ? found : NULL;
}

/* To NumPy, x[[1, 3]] is two rows and x[(1, 3)] is one element. In a kernel the two are one value. */
Val *index_of_tile(Walk *w, Val *index) {
    bool picks = index->is_one_index && index->count;
    for (int i = 0; picks && i < index->count; i++)
        picks = is_number(index->items[i]) || index->items[i]->kind == V_TENSOR || index->items[i]->kind == V_TUPLE;
    if (picks)
        fail(w, "a list or tuple of integers is no index; use tl.gather for several rows, or x[*index] for one on each "
                "axis");
    return as_tuple(w, index);
}

Val *subscript(Walk *w, Val *v, Val *index) {
    Val *method = special_method(w, v, "getitem");
    if (method)
        return call_positional(w, method, 1, &index);
    if (v->kind == V_TENSOR || is_number(v))
        return index_tensor(w, to_tensor(w, v), index);
    if (v->kind != V_OBJECT && v->kind != V_TUPLE)
        fail(w, "%s cannot be indexed", describe(w, v));
    if (index->kind == V_TENSOR || (v->kind == V_TUPLE && is_number(index))) {
        int64_t at = need_int(w, index, "the index");
        if (v->kind == V_TUPLE && (at < -v->count || at >= v->count))
            fail(w, "index %lld is out of range for %s", (long long)at, describe(w, v));
        if (v->kind == V_TUPLE)
            return v->items[at < 0 ? at + v->count : at];
        index = val_int(w, at);
    }
    return from_python(w, keep(w, PyObject_GetItem(to_python(w, v), to_python(w, index))));
}
