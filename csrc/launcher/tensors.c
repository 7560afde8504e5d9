#include "launcher/tensors.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/ndarraytypes.h>

enum { KNOWN_TYPES = 64 };

static TypeInfo known[KNOWN_TYPES];
static unsigned known_count;

static const TypeInfo *learn_type(PyObject *object) {
    PyObject *answer = call_python("tilepy._arguments", "classify", "(O)", object);
    TypeInfo info = {.type = Py_TYPE(object)};
    int kind;
    if (!answer || !PyArg_ParseTuple(answer, "iO", &kind, &info.helper)) {
        Py_XDECREF(answer);
        return NULL;
    }
    info.kind = (Kind)kind;
    if (info.kind == KIND_EXCHANGE)
        info.exchange = PyCapsule_GetPointer(info.helper, "dlpack_exchange_api");
    Py_INCREF(info.helper);
    Py_INCREF((PyObject *)info.type);
    Py_DECREF(answer);
    TypeInfo *slot = &known[known_count++ % KNOWN_TYPES], old = *slot;
    *slot = info;
    Py_XDECREF(old.helper);
    Py_XDECREF((PyObject *)old.type);
    return slot;
}

const TypeInfo *tensors_classify(PyObject *object) {
    for (int i = 0; i < KNOWN_TYPES; i++)
        if (known[i].type == Py_TYPE(object))
            return &known[i];
    return learn_type(object);
}

/* Takes the reference. */
static int take_element(PyObject *number, TensorView *view) {
    if (!number)
        return -1;
    long element = PyLong_AsLong(number);
    Py_DECREF(number);
    if (element < 0 || element >= ELEMENT_COUNT)
        return PyErr_Occurred() ? -1 : refuse(PyExc_TypeError, "kernels have no type for its elements");
    view->element = (int)element;
    return 0;
}

static int read_wrapper(PyObject *object, TensorView *view) {
    PyObject *base = PyObject_GetAttr(object, interned.base);
    const TypeInfo *info = base ? tensors_classify(base) : NULL;
    int status = -1;
    if (info && (info->kind < KIND_EXCHANGE || info->kind == KIND_WRAPPER))
        refuse(PyExc_TypeError, "it wraps %R, which is not a tensor", Py_TYPE(base));
    else if (info)
        status = tensors_read(base, info, view);
    Py_XDECREF(base);
    return status < 0 ? -1 : take_element(PyObject_GetAttr(object, interned._element), view);
}

static int read_in_python(PyObject *object, PyObject *reader, TensorView *view) {
    PyObject *reading = view->reading = PyObject_CallFunctionObjArgs(reader, object, NULL);
    if (!reading)
        return -1;
    if (!PyTuple_Check(reading) || PyTuple_Size(reading) != READING_SIZE)
        return refuse(PyExc_SystemError, "a tensor's reader gave %R", reading);
    view->address = PyLong_AsUnsignedLongLong(PyTuple_GetItem(reading, 0));
    view->device_type = (int)PyLong_AsLong(PyTuple_GetItem(reading, 2));
    view->device = (int)PyLong_AsLong(PyTuple_GetItem(reading, 3));
    PyObject *span = PyTuple_GetItem(reading, READING_SPAN);
    if (!PyTuple_Check(span) || PyTuple_Size(span) != 2)
        return refuse(PyExc_SystemError, "a tensor's reader gave %R", reading);
    view->span.begin = PyLong_AsLongLong(PyTuple_GetItem(span, 0));
    view->span.end = PyLong_AsLongLong(PyTuple_GetItem(span, 1));
    PyObject *owner = PyTuple_GetItem(reading, READING_OWNER);
    if (!PyErr_Occurred() && view->device_type == DL_CPU && PyCapsule_CheckExact(owner)) {
        PyObject *facts = dlpack_read(NULL, owner); /* the last says whether it may be written */
        view->read_only = facts && !PyObject_IsTrue(PyTuple_GetItem(facts, PyTuple_Size(facts) - 1));
        Py_XDECREF(facts);
    }
    return PyErr_Occurred() ? -1 : take_element(Py_NewRef(PyTuple_GetItem(reading, 1)), view);
}

/* Python tells a tensor that has no memory from one that kernels cannot take. */
static int read_refused(PyObject *object, TensorView *view) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    view->device_type = DEVICE_MOCK;
    int status =
        take_element(call_python("tilepy._arguments", "refused", "(OO)", object, error ? error : Py_None), view);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return status;
}

static int read_exchange(PyObject *object, const DLExchange *exchange, TensorView *view) {
    DLTensor tensor;
    if (exchange->borrow(object, &tensor))
        return read_refused(object, view);
    *view = (TensorView){.address = (uintptr_t)tensor.data + tensor.byte_offset,
                         .element = dlpack_element(&tensor),
                         .device_type = tensor.device_type,
                         .device = tensor.device_id,
                         .exchange = exchange};
    if (view->element < 0)
        return -1;
    view->span = dlpack_span(&tensor, view->element);
    if (!tensor.data && view->span.end) /* it has elements but no memory, so it is fake */
        view->device_type = DEVICE_MOCK;
    return 0;
}

static int read_numpy(PyArrayObject *array, PyObject *elements, TensorView *view) {
    view->address = (uintptr_t)PyArray_DATA(array);
    view->device_type = DL_CPU;
    if (take_element(PyObject_GetItem(elements, (PyObject *)PyArray_DESCR(array)), view) < 0)
        return -1;
    view->span.end = element_table[view->element].bytes;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        span_add_axis(&view->span, PyArray_DIM(array, axis), PyArray_STRIDE(array, axis));
    return 0;
}

int tensors_read(PyObject *object, const TypeInfo *info, TensorView *view) {
    *view = (TensorView){0};
    if (info->kind == KIND_EXCHANGE)
        return read_exchange(object, info->exchange, view);
    if (info->kind == KIND_WRAPPER)
        return read_wrapper(object, view);
    PyObject *helper = Py_NewRef(info->helper);
    int status;
    if (info->kind == KIND_NUMPY) {
        status = read_numpy((PyArrayObject *)object, helper, view);
        view->read_only = !PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_WRITEABLE);
    } else {
        status = read_in_python(object, helper, view);
    }
    Py_DECREF(helper);
    return status;
}

PyObject *tensors_can_borrow(PyObject *Py_UNUSED(module), PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
        Py_RETURN_FALSE;
    const DLExchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    return PyBool_FromLong(exchange->major == 1 && exchange->borrow && exchange->current_stream);
}
