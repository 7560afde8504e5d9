#include "launcher/cuda.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_DEVICES = 64, MAX_CALL_ARGUMENTS = 6 };

struct CudaDriver cuda;
static void *library; /* set once the driver is initialised */
static pid_t opened_in;
static CudaDevice devices[MAX_DEVICES];

int cuda_fail(int error, const char *function) {
    const char *name = NULL, *text = NULL;
    if (cuda.cuGetErrorName(error, &name) || cuda.cuGetErrorString(error, &text))
        text = "unknown error";
    bool forked = error == NV_NOT_INITIALIZED && (!library || getpid() != opened_in);
    return refuse(error == NV_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_RuntimeError, "CUDA: %s failed: %s (%s, %d)%s",
                  function, text, name ? name : "no name", error,
                  forked ? ". A process that was forked after CUDA was first used cannot use it" : "");
}

static int open_driver(void) {
    if (library)
        return 0;
    const char *path = getenv("TILEPY_CUDA_LIBRARY");
    void *handle = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return refuse(PyExc_RuntimeError,
                      "the CUDA driver cannot be loaded (%s). TILEPY_CUDA_LIBRARY may name it; without a GPU, "
                      "pass NumPy arrays, which run on the CPU or, with TILEPY_SIMULATE=sm_90, in the simulator",
                      dlerror());
#define X(symbol, ...)                                                                                                 \
    cuda.symbol = dlsym(handle, #symbol);                                                                              \
    missing = cuda.symbol ? missing : #symbol;
    const char *missing = NULL;
    CUDA_FUNCTIONS(X)
#undef X
    if (missing)
        return refuse(PyExc_RuntimeError, "the CUDA driver lacks %s; one for CUDA 12 or later is needed", missing);
    if (CUDA(cuInit, 0) < 0)
        return -1;
    library = handle;
    opened_in = getpid();
    return 0;
}

static const Target *target_of(int handle) {
    int major, minor;
    if (CUDA(cuDeviceGetAttribute, &major, NV_MAJOR, handle) < 0 ||
        CUDA(cuDeviceGetAttribute, &minor, NV_MINOR, handle) < 0)
        return NULL;
    if (major < 8) {
        refuse(PyExc_RuntimeError, "the GPU has compute capability %d.%d, and tilepy needs 8.0 or more", major, minor);
        return NULL;
    }
    char name[32];
    snprintf(name, sizeof name, "sm_%d%d", major, minor);
    const Target *target = target_find(name);
    return target ? target : target_find("sm_86"); /* whose PTX every later GPU takes */
}

const CudaDevice *cuda_device(int ordinal) {
    if (ordinal < 0 || ordinal >= MAX_DEVICES) {
        refuse(PyExc_ValueError, "there is no CUDA device %d", ordinal);
        return NULL;
    }
    if (devices[ordinal].primary)
        return &devices[ordinal];
    CudaDevice d = {.base = {&cuda_runtime, NULL, ordinal}};
    if (open_driver() < 0 || CUDA(cuDeviceGet, &d.handle, ordinal) < 0)
        return NULL;
    d.base.target = target_of(d.handle);
    unsigned long long id;
    int version;
    if (!d.base.target || CUDA(cuDriverGetVersion, &version) < 0 ||
        CUDA(cuDeviceGetAttribute, &d.processors, NV_PROCESSORS, d.handle) < 0 ||
        CUDA(cuDeviceGetAttribute, &d.shared_limit, NV_SHARED_LIMIT, d.handle) < 0 ||
        CUDA(cuDevicePrimaryCtxRetain, &d.primary, d.handle) < 0 || CUDA(cuCtxGetId, d.primary, &id) < 0)
        return NULL;
    d.primary_id = id;
    d.launches_dependents = d.base.target->version >= 90 && version >= NV_CAPTURES_DEPENDENTS;
    devices[ordinal] = d;
    return &devices[ordinal];
}

int cuda_enter(const CudaDevice *device, uint64_t *context_id, bool *switched) {
    void *current;
    *context_id = device->primary_id;
    *switched = false;
    if (CUDA(cuCtxGetCurrent, &current) < 0)
        return -1;
    if (current == device->primary)
        return 0;
    /* The context decides the thread's current device for frameworks too, and with none that is 0. */
    if (!current && device->base.ordinal == 0)
        return CUDA(cuCtxSetCurrent, device->primary);
    int handle = -1;
    if (current && CUDA(cuCtxGetDevice, &handle) < 0)
        return -1;
    if (current && handle == device->handle) {
        unsigned long long id = 0;
        int status = CUDA(cuCtxGetId, current, &id);
        *context_id = id;
        return status;
    }
    *switched = true;
    return CUDA(cuCtxPushCurrent_v2, device->primary);
}

int cuda_leave(bool switched) {
    void *popped;
    int error = switched ? cuda.cuCtxPopCurrent_v2(&popped) : 0;
    return !error ? 0 : PyErr_Occurred() ? -1 : cuda_fail(error, "cuCtxPopCurrent");
}

int cuda_reaches(const CudaDevice *device, uint64_t address) {
    uint64_t context, mapped = 0;
    bool switched;
    if (cuda_enter(device, &context, &switched) < 0)
        return -1;
    bool reaches = !cuda.cuPointerGetAttribute(&mapped, NV_DEVICE_POINTER, address) && mapped == address;
    return cuda_leave(switched) < 0 ? -1 : reaches;
}

/* (device or None, symbol, arguments...): any driver function whose parameters are integers and pointers. A bytearray
 * stands for its address. */
PyObject *cuda_call(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count < 2 || count > 2 + MAX_CALL_ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "expected a device, a symbol and at most %d arguments",
                            MAX_CALL_ARGUMENTS);
    const char *symbol = PyUnicode_AsUTF8AndSize(args[1], NULL);
    uint64_t v[MAX_CALL_ARGUMENTS] = {0}, context;
    if (read_machine_words(args + 2, count - 2, v) < 0 || open_driver() < 0)
        return NULL;
    int (*function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) = dlsym(library, symbol);
    if (!function)
        return PyErr_Format(PyExc_RuntimeError, "the CUDA driver lacks %s", symbol);
    bool switched = false;
    if (args[0] != Py_None) {
        const CudaDevice *device = cuda_device((int)PyLong_AsLong(args[0]));
        if (!device || cuda_enter(device, &context, &switched) < 0)
            return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int error = function(v[0], v[1], v[2], v[3], v[4], v[5]);
    PyEval_RestoreThread(thread);
    int status = cuda_check(error, symbol);
    return cuda_leave(switched) < 0 || status < 0 ? NULL : Py_NewRef(Py_None);
}
