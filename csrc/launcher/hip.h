/* The HIP runtime, loaded at first use, and its devices. */
#ifndef TP_LAUNCHER_HIP_H
#define TP_LAUNCHER_HIP_H

#include "launcher/runtime.h"

#define HIP_SHAPE unsigned, unsigned, unsigned
/* X(symbol, parameters...) */
#define HIP_FUNCTIONS(X)                                                                                               \
    X(hipInit, unsigned)                                                                                               \
    X(hipGetLastError, void)                                                                                           \
    X(hipGetDevice, int *)                                                                                             \
    X(hipSetDevice, int)                                                                                               \
    X(hipHostMalloc, void **, size_t, unsigned)                                                                        \
    X(hipHostFree, void *)                                                                                             \
    X(hipHostGetDevicePointer, void **, void *, unsigned)                                                              \
    X(hipModuleLoadData, void **, const void *)                                                                        \
    X(hipModuleGetFunction, void **, void *, const char *)                                                             \
    X(hipModuleLaunchKernel, void *, HIP_SHAPE, HIP_SHAPE, unsigned, void *, void **, void **)                         \
    X(hipModuleLaunchCooperativeKernel, void *, HIP_SHAPE, HIP_SHAPE, unsigned, void *, void **)                       \
    X(hipStreamSynchronize, void *)

extern struct HipLibrary {
#define X(symbol, ...) int (*symbol)(__VA_ARGS__);
    HIP_FUNCTIONS(X)
#undef X
    const char *(*hipGetErrorString)(int);
} hip;

/* Raises HIP's error, unless an exception is set already, and returns -1. */
int hip_fail(int error, const char *function);
static inline int hip_check(int error, const char *function) {
    return error ? hip_fail(error, function) : 0;
}
#define HIP(function, ...) hip_check(hip.function(__VA_ARGS__), #function)

const Device *hip_device(int ordinal);
/* Makes the device the thread's current one. `hip_leave` takes what was stored in `previous`. */
int hip_enter(int ordinal, int *previous);
int hip_leave(int ordinal, int previous);
/* Whether kernels can use the host address as it is. */
bool hip_reaches(uint64_t address);

PyObject *hip_call(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *hip_load(PyObject *module, PyObject *args); /* runtime_hip.c */

#endif
