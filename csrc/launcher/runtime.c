/* Chooses the device for a launch. */
#include "launcher/runtime.h"

#include <stdlib.h>

#include "launcher/cuda.h"
#include "launcher/settings.h"

/* A GPU reaches host memory only if that is pinned. */
static int check_host_tensors(const Arguments *a, const CudaDevice *device) {
    for (int i = 0; i < a->host_count; i++) {
        uint64_t address = a->values[a->on_host[i].value];
        int reaches = address ? cuda_reaches(device, address) : 1;
        if (reaches < 0)
            return -1;
        if (!reaches)
            return refuse(PyExc_ValueError,
                          "%U(): the tensors are on different devices: '%U' on cuda:%d, '%U' on the host",
                          a->kernel_name, a->on_device->name, a->device, a->on_host[i].name);
    }
    return 0;
}

static const Device *gpu_for(const Arguments *a) {
    if (a->device_type != DL_CUDA || (a->elsewhere && a->other_device_type != DL_CUDA)) {
        bool first = a->device_type != DL_CUDA;
        refuse(PyExc_ValueError,
               "%U(), argument '%U': it is on a kind of device that tilepy cannot run on (DLPack's %d)", a->kernel_name,
               (first ? a->on_device : a->elsewhere)->name, first ? a->device_type : a->other_device_type);
        return NULL;
    }
    if (a->elsewhere) {
        refuse(PyExc_ValueError, "%U(): the tensors are on different devices: '%U' on cuda:%d, '%U' on cuda:%d",
               a->kernel_name, a->on_device->name, a->device, a->elsewhere->name, a->other_device);
        return NULL;
    }
    const CudaDevice *device = cuda_device(a->device);
    return device && check_host_tensors(a, device) == 0 ? &device->base : NULL;
}

const Device *device_for(const Arguments *a) {
    if (a->on_device)
        return gpu_for(a);
    if (settings_flag("TILEPY_SIMULATE"))
        return simulator_device(getenv("TILEPY_SIMULATE"));
    if (a->host_count)
        return cpu_device();
    PyObject *found = call_python("tilepy._cuda", "is_available", "()");
    Py_XDECREF(found); /* a bool */
    if (found != Py_True)
        return found ? cpu_device() : NULL;
    PyObject *ordinal = call_python("tilepy._cuda", "current_device", "()");
    const CudaDevice *device = ordinal ? cuda_device((int)PyLong_AsLong(ordinal)) : NULL;
    Py_XDECREF(ordinal);
    return device ? &device->base : NULL;
}
