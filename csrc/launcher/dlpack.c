#include "launcher/dlpack.h"

#include <stdlib.h>

typedef struct DLManaged {
    DLTensor tensor;
    void *owner;
    void (*release)(struct DLManaged *);
} DLManaged;

typedef struct DLVersioned {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct DLVersioned *);
    uint64_t flags;
    DLTensor tensor;
} DLVersioned;

enum { DL_READ_ONLY = 1, DL_COPIED = 2, DL_CODES = 16, MAX_EXPORT_RANK = 64 };

const struct ElementInfo element_table[ELEMENT_COUNT] = {
#define X(code, ...) {__VA_ARGS__},
    ELEMENTS(X)
#undef X
};

int dlpack_element(const DLTensor *tensor) {
    /* By code and bytes, plus one. The last row takes what DLPack has no code for. */
    static const int8_t elements[DL_CODES][9] = {
#define X(code, name, bytes, dlpack_code) [(dlpack_code) & (DL_CODES - 1)][bytes] = ELEMENT_##code + 1,
        ELEMENTS(X)
#undef X
    };
    if (tensor->lanes == 1 && tensor->code < DL_CODES - 1 && tensor->bits % 8 == 0 && tensor->bits <= 64 &&
        elements[tensor->code][tensor->bits / 8])
        return elements[tensor->code][tensor->bits / 8] - 1;
    return refuse(PyExc_TypeError,
                  "kernels have no type for its elements (DLPack code %d, %d bits); view it as another", tensor->code,
                  tensor->bits);
}

ByteSpan dlpack_span(const DLTensor *tensor, int element) {
    int64_t bytes = element_table[element].bytes, step = 1;
    ByteSpan span = {0, bytes};
    for (int axis = tensor->ndim - 1; axis >= 0; step *= tensor->shape[axis--])
        span_add_axis(&span, tensor->shape[axis], (tensor->strides ? tensor->strides[axis] : step) * bytes);
    return step ? span : (ByteSpan){0, 0};
}

/* The capsule is not consumed, so it keeps the memory alive for as long as it lives. */
PyObject *dlpack_read(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const DLTensor *tensor;
    uint64_t flags = 0;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const DLVersioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->major != 1)
            return PyErr_Format(PyExc_TypeError, "it speaks DLPack %d, not 1", (int)managed->major);
        tensor = &managed->tensor;
        flags = managed->flags;
    } else {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
    }
    int element = tensor ? dlpack_element(tensor) : -1;
    if (element < 0)
        return NULL;
    if (flags & DL_COPIED)
        return PyErr_Format(PyExc_TypeError, "it exports a copy of its memory, so stores would be lost");
    ByteSpan span = dlpack_span(tensor, element);
    return Py_BuildValue("(KiiiLLN)", (unsigned long long)((uintptr_t)tensor->data + tensor->byte_offset), element,
                         tensor->device_type, tensor->device_id, (long long)span.begin, (long long)span.end,
                         PyBool_FromLong(!(flags & DL_READ_ONLY)));
}

typedef struct Export {
    union {
        DLManaged plain;
        DLVersioned versioned;
    };
    PyObject *owner;
    int64_t shape[MAX_EXPORT_RANK], strides[MAX_EXPORT_RANK];
} Export;

/* Consumers call this from any thread, even while Python shuts down. */
static void release(Export *export) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(export->owner);
        PyGILState_Release(state);
    }
    free(export);
}

static void release_plain(DLManaged *managed) {
    release(managed->owner);
}

static void release_versioned(DLVersioned *managed) {
    release(managed->owner);
}

/* A consumer renames the capsule. */
static void release_unconsumed(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name && !strncmp(name, "dltensor", strlen("dltensor")))
        release(PyCapsule_GetPointer(capsule, name));
}

PyObject *dlpack_export(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *shape;
    unsigned long long address;
    int element, device_type, device, versioned;
    if (!PyArg_ParseTuple(args, "OKi(ii)O!p", &owner, &address, &element, &device_type, &device, &PyTuple_Type, &shape,
                          &versioned))
        return NULL;
    int rank = (int)PyTuple_Size(shape);
    if (rank > MAX_EXPORT_RANK || element < 0 || element >= ELEMENT_COUNT || element_table[element].dlpack_code < 0)
        return PyErr_Format(PyExc_BufferError, "DLPack cannot describe this array");
    Export *export = calloc(1, sizeof *export);
    if (!export)
        return PyErr_NoMemory();
    for (int64_t axis = rank - 1, step = 1; axis >= 0; step *= export->shape[axis--]) {
        export->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        export->strides[axis] = step;
    }
    DLTensor tensor = {.data = (void *)(uintptr_t)address,
                       .device_type = device_type,
                       .device_id = device,
                       .ndim = rank,
                       .code = (uint8_t)element_table[element].dlpack_code,
                       .bits = (uint8_t)(8 * element_table[element].bytes),
                       .lanes = 1,
                       .shape = export->shape,
                       .strides = export->strides};
    if (versioned)
        export->versioned = (DLVersioned){1, 1, export, release_versioned, 0, tensor};
    else
        export->plain = (DLManaged){tensor, export, release_plain};
    export->owner = Py_NewRef(owner);
    PyObject *capsule = NULL;
    if (!PyErr_Occurred())
        capsule = PyCapsule_New(export, versioned ? "dltensor_versioned" : "dltensor", release_unconsumed);
    if (!capsule)
        release(export);
    return capsule;
}
