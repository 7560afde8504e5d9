/* Chooses the device for a launch. */
#include "launcher/runtime.h"

#include <stdlib.h>

#include "launcher/cuda.h"
#include "launcher/settings.h"

/* A GPU reaches host memory only if that is pinned. */
static int check_host_tensors(const Arguments *a, const CudaDevice *device) {
    for (Py_ssize_t i = 0; i < PyList_Size(a->on_host); i++) {
        PyObject *entry = PyList_GetItem(a->on_host, i);
        uint64_t address = PyLong_AsUnsignedLongLong(PyTuple_GetItem(entry, 2));
        int reaches = address ? cuda_reaches(device, address) : 1;
        if (reaches < 0)
            return -1;
        if (!reaches)
            return refuse(PyExc_ValueError,
                          "%U(): the tensors are on different devices: '%U' on cuda:%d, '%U' on the host",
                          a->kernel_name, a->on_device->name, a->device, PyTuple_GetItem(entry, 0));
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
    return device && (!a->on_host || check_host_tensors(a, device) == 0) ? &device->base : NULL;
}

const Device *device_for(const Arguments *a) {
    if (a->on_device)
        return gpu_for(a);
    if (settings_flag("TILEPY_SIMULATE"))
        return simulator_device(getenv("TILEPY_SIMULATE"));
    if (a->on_host) {
        refuse(
            PyExc_ValueError,
            "%U(), argument '%U': it is in host memory. Move it to a GPU, as with tilepy.to_device(array, \"cuda\"), "
            "or set TILEPY_SIMULATE=sm_90 to run the kernel in the simulator",
            a->kernel_name, PyTuple_GetItem(PyList_GetItem(a->on_host, 0), 0));
        return NULL;
    }
    PyObject *ordinal = call_python("tilepy._cuda", "current_device", "()");
    const CudaDevice *device = ordinal ? cuda_device((int)PyLong_AsLong(ordinal)) : NULL;
    Py_XDECREF(ordinal);
    return device ? &device->base : NULL;
}
