/* From bound Python arguments to the kernel's parameters and the key of their specialization. */
#ifndef TP_LAUNCHER_ARGUMENTS_H
#define TP_LAUNCHER_ARGUMENTS_H

#include "launcher/tensors.h"

enum { MAX_PARAMETERS = 256, MAX_VALUES = 480, MAX_KEY_BYTES = 8192, KEY_TAIL_BYTES = 64, MAX_MEASURED = 63 };

/* The key holds all that the compiler learns of the arguments: tilepy/_arguments.py reads the walk's descriptions back
 * from it. Each argument is a tag and what follows here. */
#define TAGS(X)                                                                                                        \
    X(NONE)                                                                                                            \
    X(FALSE)                                                                                                           \
    X(TRUE)                                                                                                            \
    X(INT)        /* 8 bytes */                                                                                        \
    X(FLOAT)      /* 8 bytes */                                                                                        \
    X(OBJECT)     /* 8 bytes: the id of one of the known constants */                                                  \
    X(CONSTANTS)  /* a constexpr tuple: its class as a constant, its length as a constant, its items */                \
    X(TUPLE)      /* likewise, with run-time values */                                                                 \
    X(ONE)        /* an Element */                                                                                     \
    X(VALUE)      /* an Element, and log2 of what divides it */                                                        \
    X(POINTER)    /* likewise */                                                                                       \
    X(DESCRIPTOR) /* a pointer, shape and strides as tuples, block shape and padding as constants */

enum ParameterFlag {
    PARAMETER_CONSTEXPR = 1 << 0,
    PARAMETER_ANY_VALUE = 1 << 1,     /* 1 is not special */
    PARAMETER_ANY_ALIGNMENT = 1 << 2, /* nor is what divides it */
    PARAMETER_POINTER = 1 << 3,       /* it is annotated as a pointer to `element` */
};

typedef struct Parameter {
    PyObject *name, *fallback; /* the default, or NULL */
    int flags;
    int element; /* from its annotation, or -1 */
} Parameter;

typedef struct HostTensor {
    PyObject *name, *object; /* it owns the second */
    int value;               /* its address is that of Arguments.values */
    bool read_only;
} HostTensor;

typedef struct Arguments {
    PyObject *kernel_name;
    PyObject *constants; /* a dict: id -> object, and a string or what makes objects equal -> object */
    const Parameter *parameter;
    int depth;

    /* Where the tensors are. */
    int device_type, device; /* of the first that is on a GPU; DEVICE_ANY if none is */
    const Parameter *on_device, *elsewhere, *mock;
    int other_device_type, other_device; /* of `elsewhere`, which is on another GPU */
    int host_count;
    const DLExchange *exchange;
    PyObject *stream_getter; /* borrowed from `readings` */
    PyObject *readings;      /* a list, or NULL */
    bool several_getters, waits, has_addresses;
    uint64_t vast;     /* the values, as Roots, that are tensors with offsets past 2^31 - 1 */
    uint64_t measured; /* likewise, those that have an entry in `spans` */

    int value_count, key_length;
    uint64_t values[MAX_VALUES + 4]; /* the record of TILEPY_CHECK and the grid may follow */
    ByteSpan spans[MAX_MEASURED];
    HostTensor on_host[MAX_VALUES + 2];
    uint8_t key[MAX_KEY_BYTES + KEY_TAIL_BYTES];
} Arguments;

/* `bound` has an object for each parameter. Call arguments_release afterwards, even on failure. */
int arguments_gather(Arguments *a, PyObject *kernel_name, PyObject *constants, const Parameter *parameters, int count,
                     PyObject *const *bound);
void arguments_release(Arguments *a);
/* A list of (name, tensor, address) for the tensors in host memory. */
PyObject *arguments_on_host(const Arguments *a);

#endif
