#include "launcher/hip.h"

#include <dlfcn.h>
#include <stdio.h>

#include "launcher/settings.h"

enum { MAX_DEVICES = 64, MAX_CALL_ARGUMENTS = 6, OUT_OF_MEMORY = 2 };

struct HipLibrary hip;
static void *library; /* set once HIP is initialised */
static Device devices[MAX_DEVICES];

/* HIP keeps the last error until somebody asks, and PyTorch would take it for its own. */
int hip_fail(int error, const char *function) {
    hip.hipGetLastError();
    if (PyErr_Occurred())
        return -1;
    const char *text = hip.hipGetErrorString(error);
    return refuse(error == OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_RuntimeError, "HIP: %s failed: %s (%d)", function,
                  text ? text : "unknown error", error);
}

static void *load_library(void) {
    PyObject *paths = call_python("tilepy._hip", "library_paths", "()");
    if (!paths)
        return NULL;
    void *handle = NULL;
    char reason[1024] = "";
    for (Py_ssize_t i = 0; !handle && i < PyList_Size(paths); i++) {
        handle = dlopen(PyBytes_AsString(PyList_GetItem(paths, i)), RTLD_NOW | RTLD_LOCAL);
        if (!handle && !i)
            snprintf(reason, sizeof reason, "%s", dlerror());
    }
    Py_DECREF(paths);
    if (!handle)
        refuse(PyExc_RuntimeError,
               "the HIP runtime cannot be loaded (%s). TILEPY_HIP_LIBRARY may name it; without a GPU, pass NumPy "
               "arrays, which run on the CPU or, with TILEPY_SIMULATE=gfx942, in the simulator",
               reason);
    return handle;
}

static int open_library(void) {
    if (library)
        return 0;
    void *handle = load_library();
    if (!handle)
        return -1;
#define X(symbol, ...)                                                                                                 \
    hip.symbol = dlsym(handle, #symbol);                                                                               \
    missing = hip.symbol ? missing : #symbol;
    const char *missing = NULL;
    HIP_FUNCTIONS(X)
    X(hipGetErrorString, int)
#undef X
    if (missing)
        return refuse(PyExc_RuntimeError, "the HIP runtime lacks %s; that of ROCm 6 or later is needed", missing);
    if (HIP(hipInit, 0) < 0)
        return -1;
    library = handle;
    return 0;
}

const Device *hip_device(int ordinal) {
    if (ordinal < 0 || ordinal >= MAX_DEVICES) {
        refuse(PyExc_ValueError, "there is no HIP device %d", ordinal);
        return NULL;
    }
    if (devices[ordinal].target)
        return &devices[ordinal];
    PyObject *name = call_python("tilepy._hip", "target_of", "(i)", ordinal);
    const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    devices[ordinal] = (Device){&hip_runtime, text ? settings_target(text) : NULL, ordinal};
    Py_XDECREF(name);
    return devices[ordinal].target ? &devices[ordinal] : NULL;
}

int hip_enter(int ordinal, int *previous) {
    if (HIP(hipGetDevice, previous) < 0)
        return -1;
    return *previous == ordinal ? 0 : HIP(hipSetDevice, ordinal);
}

int hip_leave(int ordinal, int previous) {
    return previous == ordinal ? 0 : HIP(hipSetDevice, previous);
}

bool hip_reaches(uint64_t address) {
    void *mapped = NULL;
    if (hip.hipHostGetDevicePointer(&mapped, (void *)(uintptr_t)address, 0))
        hip.hipGetLastError();
    return (uintptr_t)mapped == address;
}

/* As cuda_call. */
PyObject *hip_call(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count < 2 || count > 2 + MAX_CALL_ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "expected a device, a symbol and at most %d arguments",
                            MAX_CALL_ARGUMENTS);
    uint64_t v[MAX_CALL_ARGUMENTS] = {0};
    const char *symbol = PyUnicode_AsUTF8AndSize(args[1], NULL);
    int ordinal = !symbol || args[0] == Py_None ? 0 : (int)PyLong_AsLong(args[0]), previous = ordinal;
    if (read_machine_words(args + 2, count - 2, v) < 0 || open_library() < 0)
        return NULL;
    int (*function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) = dlsym(library, symbol);
    if (!function)
        return PyErr_Format(PyExc_RuntimeError, "the HIP runtime lacks %s; that of ROCm 6 or later is needed", symbol);
    if (args[0] != Py_None && hip_enter(ordinal, &previous) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int error = function(v[0], v[1], v[2], v[3], v[4], v[5]);
    PyEval_RestoreThread(thread);
    int status = hip_check(error, symbol);
    return hip_leave(ordinal, previous) < 0 || status < 0 ? NULL : Py_NewRef(Py_None);
}
