/* Chooses the device for a launch. */
#include "launcher/runtime.h"

#include <stdlib.h>

#include "launcher/cuda.h"
#include "launcher/hip.h"
#include "launcher/settings.h"

/* NULL if tilepy cannot run there. */
static const char *gpu_name(int device_type) {
    return device_type == DL_CUDA ? "cuda" : device_type == DL_ROCM ? "hip" : NULL;
}

static const Device *gpu_at(int device_type, int ordinal) {
    return device_type == DL_CUDA ? (const Device *)cuda_device(ordinal) : hip_device(ordinal);
}

/* A GPU reaches host memory only if that is pinned. */
static int check_host_tensors(const Arguments *a, const Device *device) {
    for (int i = 0; i < a->host_count; i++) {
        uint64_t address = a->values[a->on_host[i].value];
        int reaches = !address                    ? 1
                      : a->device_type == DL_CUDA ? cuda_reaches((const CudaDevice *)device, address)
                                                  : hip_reaches(address);
        if (reaches < 0)
            return -1;
        if (!reaches)
            return refuse(PyExc_ValueError,
                          "%U(): the tensors are on different devices: '%U' on %s:%d, '%U' on the host", a->kernel_name,
                          a->on_device->name, gpu_name(a->device_type), a->device, a->on_host[i].name);
    }
    return 0;
}

static const Device *gpu_for(const Arguments *a) {
    if (!gpu_name(a->device_type) || (a->elsewhere && !gpu_name(a->other_device_type))) {
        bool first = !gpu_name(a->device_type);
        refuse(PyExc_ValueError,
               "%U(), argument '%U': it is on a kind of device that tilepy cannot run on (DLPack's %d)", a->kernel_name,
               (first ? a->on_device : a->elsewhere)->name, first ? a->device_type : a->other_device_type);
        return NULL;
    }
    if (a->elsewhere) {
        refuse(PyExc_ValueError, "%U(): the tensors are on different devices: '%U' on %s:%d, '%U' on %s:%d",
               a->kernel_name, a->on_device->name, gpu_name(a->device_type), a->device, a->elsewhere->name,
               gpu_name(a->other_device_type), a->other_device);
        return NULL;
    }
    const Device *device = gpu_at(a->device_type, a->device);
    return device && check_host_tensors(a, device) == 0 ? device : NULL;
}

/* The current GPU of the first maker that has one, or else the CPU. */
static const Device *default_device(void) {
    static const struct {
        const char *module;
        int device_type;
    } makers[] = {{"tilepy._cuda", DL_CUDA}, {"tilepy._hip", DL_ROCM}};
    for (int i = 0; i < COUNT_OF(makers); i++) {
        PyObject *found = call_python(makers[i].module, "is_available", "()");
        Py_XDECREF(found); /* a bool */
        if (found == Py_False)
            continue;
        PyObject *ordinal = found ? call_python(makers[i].module, "current_device", "()") : NULL;
        const Device *device = ordinal ? gpu_at(makers[i].device_type, (int)PyLong_AsLong(ordinal)) : NULL;
        Py_XDECREF(ordinal);
        return device;
    }
    return cpu_device();
}

const Device *device_for(const Arguments *a) {
    if (a->on_device)
        return gpu_for(a);
    if (settings_flag("TILEPY_SIMULATE"))
        return simulator_device(getenv("TILEPY_SIMULATE"));
    return a->host_count ? cpu_device() : default_device();
}
