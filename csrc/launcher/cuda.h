/* The CUDA driver, loaded at first use; its devices and their contexts. */
#ifndef TP_LAUNCHER_CUDA_H
#define TP_LAUNCHER_CUDA_H

#include "launcher/cuda_api.h"
#include "launcher/runtime.h"

extern struct CudaDriver {
#define X(symbol, ...) int (*symbol)(__VA_ARGS__);
    CUDA_FUNCTIONS(X)
#undef X
} cuda;

typedef struct CudaDevice {
    Device base;
    int handle, processors, shared_limit;
    bool launches_dependents;
    void *primary;
    uint64_t primary_id;
} CudaDevice;

/* Raises the driver's error and returns -1. */
int cuda_fail(int error, const char *function);
static inline int cuda_check(int error, const char *function) {
    return error ? cuda_fail(error, function) : 0;
}
#define CUDA(function, ...) cuda_check(cuda.function(__VA_ARGS__), #function)

const CudaDevice *cuda_device(int ordinal);
/* Makes a context of the device current: the thread's own if it is one, else the primary one, which frameworks share.
 */
int cuda_enter(const CudaDevice *device, uint64_t *context_id, bool *switched);
int cuda_leave(bool switched);
/* Whether kernels can use the host address as it is: 1 or 0. */
int cuda_reaches(const CudaDevice *device, uint64_t address);

PyObject *cuda_call(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *cuda_load(PyObject *module, PyObject *args); /* runtime_cuda.c */

#endif
