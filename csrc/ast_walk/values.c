/* Makes the walk's values, and reads the compile-time arguments of builtins. */
#include "ast_walk/front.h"

static Val *val_new(Walk *w, ValKind kind) {
    Val *v = NEW(w->s, Val);
    v->kind = kind;
    return v;
}

Val *val_object(Walk *w, PyObject *object) {
    Val *v = val_new(w, V_OBJECT);
    v->object = object;
    return v;
}

Val *val_int(Walk *w, int64_t value) {
    return val_object(w, keep(w, PyLong_FromLongLong(value)));
}

Val *val_bool(Walk *w, bool value) {
    return val_object(w, value ? Py_True : Py_False);
}

Val *val_tensor(Walk *w, Value *ir, const DType *dtype) {
    Val *v = val_new(w, V_TENSOR);
    v->ir = ir;
    v->dtype = dtype;
    return v;
}

Val *val_items(Walk *w, ValKind kind, PyObject *type, int count, Val *const *items) {
    if (count > LIMIT_UNROLL)
        fail(w, "a tuple in a kernel has at most %d items", LIMIT_UNROLL);
    w->steps += count / 8;
    count_step(w);
    Val *v = val_new(w, kind);
    v->object = type;
    v->count = count;
    v->items = NEW_ARRAY(w->s, Val *, count);
    for (int i = 0; items && i < count; i++)
        v->items[i] = items[i];
    return v;
}

Val *val_tuple(Walk *w, int count, Val *const *items) {
    return val_items(w, V_TUPLE, NULL, count, items);
}

Val *concatenate(Walk *w, const Val *first, const Val *second) {
    Val *both = val_tuple(w, first->count + second->count, NULL);
    for (int i = 0; i < both->count; i++)
        both->items[i] = i < first->count ? first->items[i] : second->items[i - first->count];
    return both;
}

Val *val_shape(Walk *w, const Type *type) {
    Val *v = val_tuple(w, type->rank, NULL);
    for (int axis = 0; axis < type->rank; axis++)
        v->items[axis] = val_int(w, type->shape[axis]);
    return v;
}

Val *val_undefined(Walk *w, const char *why) {
    Val *v = val_new(w, V_UNDEFINED);
    v->why = why;
    return v;
}

bool is_number(const Val *v) {
    return v->kind == V_OBJECT && (PyLong_Check(v->object) || PyFloat_Check(v->object));
}

bool is_constant(Walk *w, const Val *v) {
    if (!has_items(v))
        return v->kind == V_OBJECT;
    bool constant = true;
    descend(w);
    for (int i = 0; constant && i < v->count; i++)
        constant = is_constant(w, v->items[i]);
    w->nesting--;
    return constant;
}

bool known_int(Walk *w, const Val *v, int64_t *value) {
    if (v->kind == V_TENSOR) {
        if (!is_int(v->dtype) || v->ir->type->rank || !ir_as_const(ir_current(v->ir), value))
            return false;
        if (v->dtype->is_unsigned && bits_of(v->dtype) < 64)
            *value &= ((int64_t)1 << bits_of(v->dtype)) - 1;
        return !v->dtype->is_unsigned || *value >= 0;
    }
    if (v->kind != V_OBJECT || !PyLong_Check(v->object))
        return false;
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(v->object, &overflow);
    if (*value == -1 && PyErr_Occurred())
        fail_python(w);
    return !overflow;
}

static const char *advice(const Val *v) {
    return v->kind == V_TENSOR && !v->ir->type->rank ? "; annotate the parameter or variable with `: tl.constexpr`"
                                                     : "";
}

int64_t need_int(Walk *w, const Val *v, const char *what) {
    int64_t value;
    if (!known_int(w, v, &value))
        fail(w, "%s must be a compile-time integer, not %s%s", what, describe(w, v), advice(v));
    return value;
}

bool need_bool(Walk *w, Val *v, const char *what) {
    int64_t value;
    if (v->kind == V_TENSOR && !known_int(w, v, &value))
        fail(w, "%s must be known at compile time, but is %s%s", what, describe(w, v), advice(v));
    if (v->kind != V_OBJECT)
        return v->kind == V_TENSOR ? value != 0 : v->kind != V_TUPLE || v->count;
    int truth = PyObject_IsTrue(v->object);
    if (truth < 0)
        fail_python(w);
    return truth;
}

const char *need_text(Walk *w, const Val *v, const char *what) {
    if (v->kind != V_OBJECT || !PyUnicode_Check(v->object))
        fail(w, "%s must be a string, not %s", what, describe(w, v));
    return text_of(w, v->object);
}

int need_option(Walk *w, const Val *v, const char *what, const char *const *options, int unset) {
    if (is_none(v))
        return unset;
    if (v->kind == V_OBJECT && PyUnicode_Check(v->object)) {
        if (!PyUnicode_GetLength(v->object))
            return unset;
        for (int i = 0; options[i]; i++)
            if (!PyUnicode_CompareWithASCIIString(v->object, options[i]))
                return i;
    }
    Text all = {0};
    for (int i = 0; options[i]; i++)
        if (*options[i])
            text_printf(w->s, &all, "%s'%s'", !all.length ? "" : options[i + 1] ? ", " : " or ", options[i]);
    fail(w, "%s must be %s, not %s", what, all.data, describe(w, v));
}

int need_axis(Walk *w, const Val *v, int rank) {
    int64_t axis = need_int(w, v, "the axis");
    if (axis < -rank || axis >= rank)
        fail(w, "axis %lld is out of range for %d ax%s", (long long)axis, rank, rank == 1 ? "is" : "es");
    return (int)(axis < 0 ? axis + rank : axis);
}

Val *as_tuple(Walk *w, Val *v) {
    return v->kind == V_TUPLE ? v : val_tuple(w, 1, &v);
}

static void check_rank(Walk *w, int rank) {
    if (rank > MAX_RANK)
        fail(w, "a tile has at most %d axes, not %d", MAX_RANK, rank);
}

const Type *checked_shape(Walk *w, int rank, const int *shape) {
    check_rank(w, rank);
    const Type *type = type_tile(w->c, TY_I1, rank, shape);
    if (type_index_bits(type) > MAX_TILE_BITS)
        fail(w,
             "a tile of shape %s is too large: with each size rounded up to a power of two, the limit is %d elements",
             describe_shape(w, type), 1 << MAX_TILE_BITS);
    return type;
}

const Type *need_shape(Walk *w, Val *v) {
    v = as_tuple(w, v);
    check_rank(w, v->count);
    int shape[MAX_RANK] = {0};
    for (int axis = 0; axis < v->count; axis++) {
        int64_t size = need_int(w, v->items[axis], "each size of a shape");
        if (size < 1 || size > 1 << MAX_TILE_BITS)
            fail(w, "each size of a shape must be from 1 to %d, not %lld", 1 << MAX_TILE_BITS, (long long)size);
        shape[axis] = (int)size;
    }
    return checked_shape(w, v->count, shape);
}

Val *iterate(Walk *w, Val *v) {
    if (v->kind == V_TUPLE)
        return v;
    if (v->kind == V_RANGE) {
        Val *bounds = val_items(w, V_RANGE, NULL, v->count, v->items);
        for (int i = 0; i < RANGE_STATIC; i++)
            bounds->items[i] = val_int(w, need_int(w, v->items[i], "each bound of an unrolled range"));
        v = bounds;
    } else if (v->kind != V_OBJECT) {
        fail(w, "cannot iterate over %s", describe(w, v));
    }
    PyObject *iterator = keep(w, PyObject_GetIter(to_python(w, v)));
    ValList items = {0};
    for (PyObject *item; (item = PyIter_Next(iterator));) {
        PUSH(w->s, items, from_python(w, keep(w, item)));
        if (items.count > LIMIT_UNROLL)
            fail(w, "at most %d items can be unrolled; use `range` for a run-time loop", LIMIT_UNROLL);
    }
    if (PyErr_Occurred())
        fail_python(w);
    return val_tuple(w, items.count, items.at);
}
