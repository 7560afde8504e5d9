/* What kind of argument an object is, and where a tensor's memory lies. tilepy/_arguments.py decides the kind, once for
 * each type, and reads the tensors that C has no path for. */
#ifndef TP_LAUNCHER_TENSORS_H
#define TP_LAUNCHER_TENSORS_H

#include "launcher/dlpack.h"

#define KINDS(X)                                                                                                       \
    X(OTHER)      /* good only as a constexpr */                                                                       \
    X(CONSTANT)   /* always a constexpr: a dtype or a function */                                                      \
    X(CONSTEXPR)  /* tl.constexpr */                                                                                   \
    X(NUMBER)     /* the helper converts it to a Python number */                                                      \
    X(ENUM)       /* likewise, but it stays itself as a constexpr */                                                   \
    X(DESCRIPTOR) /* a host TensorDescriptor */                                                                        \
    X(EXCHANGE)   /* the helper is a capsule with DLPack's exchange table */                                           \
    X(NUMPY)      /* the helper maps a dtype to an Element */                                                          \
    X(WRAPPER)    /* a TensorWrapper */                                                                                \
    X(READER)     /* the helper returns (address, element, device type, device, stream, waits, owner, span) */

typedef enum Kind {
#define X(code) KIND_##code,
    KINDS(X)
#undef X
} Kind;

typedef struct TypeInfo {
    PyTypeObject *type;
    Kind kind;
    PyObject *helper;
    const DLExchange *exchange;
} TypeInfo;

/* Beside DLPack's device types. */
enum { DEVICE_ANY = -1, DEVICE_MOCK = 0 };

typedef struct TensorView {
    uint64_t address;
    int element, device_type, device;
    const DLExchange *exchange; /* knows the current stream; may be NULL */
    PyObject *reading;          /* a new reference to what a READER returned, or NULL */
    ByteSpan span;
    bool read_only; /* known only of host memory */
} TensorView;

/* Of a reading: None or a function from a device to its current stream; whether the launch must finish before it
 * returns, as the owner knows of no streams. */
enum { READING_STREAM = 4, READING_WAITS = 5, READING_OWNER, READING_SPAN, READING_SIZE };

/* The result holds until Python code next runs. */
const TypeInfo *tensors_classify(PyObject *object);
int tensors_read(PyObject *object, const TypeInfo *info, TensorView *view);
/* Whether the object is a capsule with an exchange table that the launcher can use. */
PyObject *tensors_can_borrow(PyObject *module, PyObject *capsule);

#endif
