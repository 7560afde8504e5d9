#include "launcher/arguments.h"

#include <math.h>

enum {
#define X(code) TAG_##code,
    TAGS(X)
#undef X
};

enum { MAX_DEPTH = 32, MAX_ALIGNMENT_LOG = 4, MAX_INLINE_CONSTANTS = 64, LONGEST_ENTRY = 9 };

static int gather(Arguments *a, PyObject *object, int flags, int element);
static int gather_constant(Arguments *a, PyObject *object);

/* ---- The key ---- */

static int put(Arguments *a, int tag, uint64_t data, int bytes) {
    if (a->key_length + LONGEST_ENTRY > MAX_KEY_BYTES)
        return refuse(PyExc_ValueError, "the arguments hold too many items");
    a->key[a->key_length] = (uint8_t)tag;
    memcpy(&a->key[a->key_length + 1], &data, sizeof data);
    a->key_length += 1 + bytes;
    return 0;
}

static int put_value(Arguments *a, int tag, int element, uint64_t bits, int alignment_log) {
    if (a->value_count == MAX_VALUES)
        return refuse(PyExc_ValueError, "a kernel takes at most %d run-time values", MAX_VALUES);
    a->values[a->value_count++] = bits;
    return put(a, tag, (uint64_t)(element | alignment_log << 8), 2);
}

static int alignment_log_of(uint64_t bits) {
    return __builtin_ctzll(bits | 1U << MAX_ALIGNMENT_LOG);
}

/* ---- Constants ---- */

static int put_object(Arguments *a, PyObject *object) {
    PyObject *id = PyUnicode_CheckExact(object) ? Py_NewRef(object) : PyLong_FromVoidPtr(object);
    if (!id)
        return -1;
    PyObject *known = Py_XNewRef(PyDict_GetItemWithError(a->constants, id));
    Py_DECREF(id);
    if (!known && !PyErr_Occurred())
        known = call_python("tilepy._arguments", "intern_constant", "(OO)", a->constants, object);
    Py_XDECREF(known); /* the dict keeps it */
    return known ? put(a, TAG_OBJECT, (uintptr_t)known, 8) : -1;
}

/* The items of a tuple or list. */
static int gather_items(Arguments *a, int tag, PyObject *items, int flags, int element) {
    bool is_list = PyList_Check(items), named = !is_list && !PyTuple_CheckExact(items);
    Py_ssize_t count = is_list ? PyList_Size(items) : PyTuple_Size(items);
    if (a->depth == MAX_DEPTH)
        return refuse(PyExc_ValueError, "it is nested more than %d deep", MAX_DEPTH);
    if (put(a, tag, 0, 0) < 0 || (named ? put_object(a, (PyObject *)Py_TYPE(items)) : put(a, TAG_NONE, 0, 0)) < 0 ||
        put(a, TAG_INT, (uint64_t)count, 8) < 0)
        return -1;
    a->depth++;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = Py_XNewRef(is_list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i));
        int status = !item ? -1 : tag == TAG_CONSTANTS ? gather_constant(a, item) : gather(a, item, flags, element);
        Py_XDECREF(item);
        if (status < 0)
            return -1;
    }
    a->depth--;
    return 0;
}

/* Gathers an object that stands for another, and takes the reference. */
static int gather_instead(Arguments *a, PyObject *object, int flags, int element) {
    if (!object)
        return -1;
    int status = a->depth++ == MAX_DEPTH ? refuse(PyExc_ValueError, "it is nested more than %d deep", MAX_DEPTH)
                                         : gather(a, object, flags, element);
    a->depth--;
    Py_DECREF(object);
    return status;
}

static int gather_constant(Arguments *a, PyObject *object) {
    if (PyLong_CheckExact(object)) {
        int overflow;
        long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
        return overflow ? put_object(a, object) : put(a, TAG_INT, (uint64_t)value, 8);
    }
    if (object == Py_None || PyBool_Check(object))
        return put(a, object == Py_None ? TAG_NONE : object == Py_True ? TAG_TRUE : TAG_FALSE, 0, 0);
    if (PyFloat_CheckExact(object)) {
        double value = PyFloat_AsDouble(object);
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        return put(a, TAG_FLOAT, bits, 8);
    }
    if (PyTuple_Check(object) || PyList_Check(object))
        return PyObject_Size(object) > MAX_INLINE_CONSTANTS ? put_object(a, object)
                                                            : gather_items(a, TAG_CONSTANTS, object, 0, -1);
    if (PyUnicode_CheckExact(object))
        return put_object(a, object);
    const TypeInfo *info = tensors_classify(object);
    if (!info)
        return -1;
    if (info->kind == KIND_CONSTEXPR)
        return gather_instead(a, PyObject_GetAttr(object, interned.value), PARAMETER_CONSTEXPR, -1);
    if (info->kind == KIND_NUMBER)
        return gather_instead(a, PyObject_CallFunctionObjArgs(info->helper, object, NULL), PARAMETER_CONSTEXPR, -1);
    return put_object(a, object);
}

/* ---- Numbers ---- */

/* Rounds to nearest even in a 16-bit format with that many bits of fraction. */
static uint64_t narrow_float(double value, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1;
    uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
    if (!isfinite(value))
        return sign | infinity | (isnan(value) ? 1U << (fraction_bits - 1) : 0);
    int exponent = value == 0 ? 1 - bias : MAX(ilogb(value), 1 - bias);
    uint64_t bits = (uint64_t)nearbyint(scalbn(fabs(value), fraction_bits - exponent)) +
                    ((uint64_t)(exponent + bias - 1) << fraction_bits);
    return sign | MIN(bits, infinity);
}

static int gather_float(Arguments *a, double value, int element) {
    uint64_t bits = 0;
    float single = (float)value;
    if (element == ELEMENT_F32)
        memcpy(&bits, &single, sizeof single);
    else if (element == ELEMENT_F64)
        memcpy(&bits, &value, sizeof value);
    else if (element == ELEMENT_F16 || element == ELEMENT_BF16)
        bits = narrow_float(value, element == ELEMENT_F16 ? 10 : 7);
    else
        return refuse(PyExc_TypeError, "it is declared as %s, which takes no float", element_table[element].name);
    return put_value(a, TAG_VALUE, element, bits, 0);
}

static bool integer_fits(int64_t value, bool huge, int element) {
    int bits = 8 * element_table[element].bytes;
    if (element >= ELEMENT_U8)
        return bits == 64 ? huge || value >= 0 : !huge && (uint64_t)value >> bits == 0;
    return !huge && (value >> (bits - 1) == 0 || value >> (bits - 1) == -1);
}

static int gather_pointer(Arguments *a, uint64_t address, int flags, int element) {
    int least = __builtin_ctz((unsigned)element_table[element].bytes), alignment_log = alignment_log_of(address);
    if (alignment_log < least)
        return refuse(PyExc_ValueError, "its address is not a multiple of its element size, %d", 1 << least);
    return put_value(a, TAG_POINTER, element, address, flags & PARAMETER_ANY_ALIGNMENT ? least : alignment_log);
}

static int gather_integer(Arguments *a, PyObject *object, int flags, int element) {
    if (element > ELEMENT_U64 && !(flags & PARAMETER_POINTER)) {
        double value = PyLong_AsDouble(object);
        return value == -1 && PyErr_Occurred() ? -1 : gather_float(a, value, element);
    }
    int huge;
    int64_t value = PyLong_AsLongLongAndOverflow(object, &huge);
    if (huge) {
        value = (int64_t)PyLong_AsUnsignedLongLong(object);
        if (PyErr_Occurred())
            return refuse(PyExc_OverflowError, "it does not fit in 64 bits");
    }
    if (flags & PARAMETER_POINTER) {
        a->has_addresses = true;
        return gather_pointer(a, (uint64_t)value, flags, element);
    }
    if (element == ELEMENT_U1)
        return put_value(a, TAG_VALUE, element, value != 0, 0);
    if (element < 0)
        element = huge ? ELEMENT_U64 : value == (int32_t)value ? ELEMENT_I32 : ELEMENT_I64;
    else if (!integer_fits(value, huge, element))
        return refuse(PyExc_OverflowError, "%R does not fit in %s", object, element_table[element].name);
    if (value == 1 && !(flags & PARAMETER_ANY_VALUE))
        return put(a, TAG_ONE, (uint64_t)element, 1);
    return put_value(a, TAG_VALUE, element, (uint64_t)value,
                     flags & PARAMETER_ANY_ALIGNMENT ? 0 : alignment_log_of((uint64_t)value));
}

/* ---- Tensors ---- */

/* Takes the reference to the item. */
static int append_to(PyObject **list, PyObject *item) {
    if (item && !*list)
        *list = PyList_New(0);
    int status = item && *list ? PyList_Append(*list, item) : -1;
    Py_XDECREF(item);
    return status;
}

static int note_place(Arguments *a, PyObject *object, const TensorView *view) {
    int type = view->device_type == DL_MANAGED ? DL_CUDA : view->device_type;
    if (type == DL_CPU || type == DL_PINNED || type == DL_ROCM_PINNED) {
        a->on_host[a->host_count++] =
            (HostTensor){a->parameter->name, Py_NewRef(object), a->value_count, view->read_only};
    } else if (type == DEVICE_MOCK) {
        a->mock = a->parameter;
    } else if (type == DEVICE_ANY) {
        a->has_addresses = true;
    } else if (!a->on_device) {
        a->on_device = a->parameter;
        a->device_type = type;
        a->device = view->device;
    } else if (type != a->device_type || view->device != a->device) {
        a->elsewhere = a->parameter;
        a->other_device_type = type;
        a->other_device = view->device;
    }
    if (!a->exchange && (type == DL_CUDA || type == DL_ROCM))
        a->exchange = view->exchange;
    return 0;
}

static int gather_tensor(Arguments *a, PyObject *object, const TypeInfo *info, int flags, int element) {
    TensorView view;
    if (tensors_read(object, info, &view) < 0) {
        Py_XDECREF(view.reading);
        return -1;
    }
    if (view.reading) {
        if (append_to(&a->readings, view.reading) < 0)
            return -1;
        a->waits |= PyTuple_GetItem(view.reading, READING_WAITS) == Py_True;
        PyObject *getter = PyTuple_GetItem(view.reading, READING_STREAM);
        if (getter != Py_None && !a->stream_getter)
            a->stream_getter = getter;
        a->several_getters |= getter != Py_None && getter != a->stream_getter;
    }
    if (note_place(a, object, &view) < 0)
        return -1;
    int64_t reach = (int64_t)element_table[view.element].bytes << 31;
    a->vast |= (uint64_t)(view.span.end > reach || view.span.begin < -reach) << MIN(a->value_count, 63);
    if (a->value_count < MAX_MEASURED) {
        a->measured |= UINT64_C(1) << a->value_count;
        a->spans[a->value_count] = view.span;
    }
    return gather_pointer(a, view.address, flags, flags & PARAMETER_POINTER ? element : view.element);
}

static int gather_axes(Arguments *a, PyObject *descriptor, PyObject *field, int flags, int element) {
    PyObject *items = PyObject_GetAttr(descriptor, field);
    if (!items)
        return -1;
    int status = PyList_Check(items) || PyTuple_Check(items)
                     ? gather_items(a, TAG_TUPLE, items, flags, element)
                     : refuse(PyExc_TypeError, "its %U must be a list or tuple, not %R", field, Py_TYPE(items));
    Py_DECREF(items);
    return status;
}

static int gather_descriptor(Arguments *a, PyObject *object, int flags) {
    flags &= PARAMETER_ANY_ALIGNMENT;
    if (put(a, TAG_DESCRIPTOR, 0, 0) < 0 || gather_instead(a, PyObject_GetAttr(object, interned.base), 0, -1) < 0 ||
        gather_axes(a, object, interned.shape, flags | PARAMETER_ANY_VALUE, ELEMENT_I32) < 0 ||
        gather_axes(a, object, interned.strides, 0, ELEMENT_I64) < 0 ||
        gather_instead(a, PyObject_GetAttr(object, interned.block_shape), PARAMETER_CONSTEXPR, -1) < 0)
        return -1;
    return gather_instead(a, PyObject_GetAttr(object, interned.padding), PARAMETER_CONSTEXPR, -1);
}

/* ---- Any argument ---- */

static int gather(Arguments *a, PyObject *object, int flags, int element) {
    if (flags & PARAMETER_CONSTEXPR || object == Py_None)
        return gather_constant(a, object);
    if (PyLong_CheckExact(object))
        return gather_integer(a, object, flags, element);
    if (PyBool_Check(object))
        return gather_integer(a, object, flags, element < 0 ? ELEMENT_U1 : element);
    if (PyFloat_CheckExact(object))
        return flags & PARAMETER_POINTER
                   ? refuse(PyExc_TypeError, "it is declared as a pointer, which takes no float")
                   : gather_float(a, PyFloat_AsDouble(object), element < 0 ? ELEMENT_F32 : element);
    const TypeInfo *info = tensors_classify(object);
    if (!info)
        return -1;
    switch (info->kind) {
    case KIND_OTHER:
        if (PyTuple_Check(object))
            return gather_items(a, TAG_TUPLE, object, flags & (PARAMETER_ANY_VALUE | PARAMETER_ANY_ALIGNMENT), -1);
        return refuse(
            PyExc_TypeError,
            "expected a tensor, number, tuple or None, not %R; annotate the parameter as tl.constexpr to pass "
            "other objects",
            Py_TYPE(object));
    case KIND_CONSTANT:
    case KIND_CONSTEXPR: return gather_constant(a, object);
    case KIND_NUMBER:
    case KIND_ENUM: return gather_instead(a, PyObject_CallFunctionObjArgs(info->helper, object, NULL), flags, element);
    case KIND_DESCRIPTOR: return gather_descriptor(a, object, flags);
    default: return gather_tensor(a, object, info, flags, element);
    }
}

/* Puts the argument's name in front of the exception's message. */
static int blame_argument(const Arguments *a) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (type != PyExc_TypeError && type != PyExc_ValueError && type != PyExc_OverflowError &&
        type != PyExc_RuntimeError && type != PyExc_BufferError) {
        PyErr_Restore(type, error, traceback);
        return -1;
    }
    PyErr_NormalizeException(&type, &error, &traceback);
    refuse(type, "%U(), argument '%U': %S", a->kernel_name, a->parameter->name, error);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return -1;
}

int arguments_gather(Arguments *a, PyObject *kernel_name, PyObject *constants, const Parameter *parameters, int count,
                     PyObject *const *bound) {
    memset(a, 0, offsetof(Arguments, values));
    a->kernel_name = kernel_name;
    a->constants = constants;
    a->device_type = DEVICE_ANY;
    for (int i = 0; i < count; i++) {
        a->parameter = &parameters[i];
        if (gather(a, bound[i], parameters[i].flags, parameters[i].element) < 0)
            return blame_argument(a);
    }
    return 0;
}

void arguments_release(Arguments *a) {
    for (int i = 0; i < a->host_count; i++)
        Py_DECREF(a->on_host[i].object);
    Py_XDECREF(a->readings);
}

PyObject *arguments_on_host(const Arguments *a) {
    PyObject *list = PyList_New(a->host_count);
    for (int i = 0; list && i < a->host_count; i++) {
        const HostTensor *tensor = &a->on_host[i];
        PyObject *item =
            Py_BuildValue("(OOK)", tensor->name, tensor->object, (unsigned long long)a->values[tensor->value]);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}
