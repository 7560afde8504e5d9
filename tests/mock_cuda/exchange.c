/* A DLPack exchange table that passes another table's host tensors off as tensors on a GPU. */
#include "mock.h"

enum { CUDA_DEVICE = 2 };

typedef struct Place {
    void *data;
    int32_t device_type, device_id;
} Place; /* the start of a DLTensor */

typedef struct Table {
    uint32_t major, minor;
    void *previous, *allocate, *export_owned, *import;
    int (*borrow)(void *object, Place *out);
    int (*current_stream)(int device_type, int32_t device_id, void **out);
} Table;

static const Table *inner;

static int borrow(void *object, Place *out) {
    int status = inner->borrow(object, out);
    out->device_type = CUDA_DEVICE;
    out->device_id = 0;
    return status;
}

static int current_stream(int device_type, int32_t device_id, void **out) {
    *out = NULL;
    return device_type == CUDA_DEVICE && !device_id ? 0 : -1;
}

const Table *mock_exchange_over(const Table *table) {
    static const Table outer = {.major = 1, .minor = 3, .borrow = borrow, .current_stream = current_stream};
    inner = table;
    return &outer;
}
