/* The parts of DLPack 1.3 that the launcher uses, declared from the specification. */
#ifndef TP_LAUNCHER_DLPACK_H
#define TP_LAUNCHER_DLPACK_H

#include "launcher/common.h"

enum { DL_CPU = 1, DL_CUDA = 2, DL_PINNED = 3, DL_ROCM = 10, DL_ROCM_PINNED = 11, DL_MANAGED = 13 };

typedef struct DLTensor {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct DLExchange {
    uint32_t major, minor;
    const struct DLExchange *previous;
    void *allocate, *export_owned, *import;
    int (*borrow)(void *object, DLTensor *out); /* may be NULL */
    int (*current_stream)(int device_type, int32_t device_id, void **out);
} DLExchange;

_Static_assert(sizeof(DLTensor) == 48 && sizeof(DLExchange) == 56, "DLPack's layout");

/* X(code, Triton's name, bytes, DLPack's code): what a value is, or what a pointer points to. */
#define ELEMENTS(X)                                                                                                    \
    X(U1, "u1", 1, 6)                                                                                                  \
    X(I8, "i8", 1, 0)                                                                                                  \
    X(I16, "i16", 2, 0)                                                                                                \
    X(I32, "i32", 4, 0)                                                                                                \
    X(I64, "i64", 8, 0)                                                                                                \
    X(U8, "u8", 1, 1)                                                                                                  \
    X(U16, "u16", 2, 1)                                                                                                \
    X(U32, "u32", 4, 1)                                                                                                \
    X(U64, "u64", 8, 1)                                                                                                \
    X(F16, "fp16", 2, 2)                                                                                               \
    X(BF16, "bf16", 2, 4)                                                                                              \
    X(F32, "fp32", 4, 2)                                                                                               \
    X(F64, "fp64", 8, 2)                                                                                               \
    X(F8E4NV, "fp8e4nv", 1, 10)                                                                                        \
    X(F8E4B8, "fp8e4b8", 1, 11)                                                                                        \
    X(F8E5, "fp8e5", 1, 12)                                                                                            \
    X(F8E5B16, "fp8e5b16", 1, 13)                                                                                      \
    X(F8E4B15, "fp8e4b15", 1, -1)

typedef enum Element {
#define X(code, ...) ELEMENT_##code,
    ELEMENTS(X)
#undef X
        ELEMENT_COUNT
} Element;

extern const struct ElementInfo {
    const char *name;
    int bytes, dlpack_code;
} element_table[ELEMENT_COUNT];

/* The tensor's Element; -1 with a TypeError if kernels have none for it. */
int dlpack_element(const DLTensor *tensor);

/* From the lowest byte of a view to past its highest, counted from its address. */
typedef struct ByteSpan {
    int64_t begin, end;
} ByteSpan;
static inline void span_add_axis(ByteSpan *span, int64_t extent, int64_t stride_bytes) {
    *(stride_bytes < 0 ? &span->begin : &span->end) += MAX(extent - 1, 0) * stride_bytes;
}
/* Both are 0 if the tensor has no elements. */
ByteSpan dlpack_span(const DLTensor *tensor, int element);
PyObject *dlpack_read(PyObject *module, PyObject *capsule);
PyObject *dlpack_export(PyObject *module, PyObject *args);

#endif
