/* Launches on an AMD GPU. */
#include "launcher/hip.h"
#include "launcher/program.h"
#include "launcher/reports.h"
#include "launcher/streams.h"

enum { HOST_PORTABLE = 1, HOST_MAPPED = 2, HOST_COHERENT = 0x40000000 };

/* (digest, device) -> (function, image). Modules are never unloaded, since a captured graph may hold their kernels,
 * and HIP may read an image for as long as its module lives. */
static PyObject *functions;

static PyObject *load_function(PyObject *code) {
    PyObject *images = PyObject_CallMethod(code, "images", NULL), *image, *listing, *entry = NULL;
    const char *symbol;
    if (images && PyArg_ParseTuple(images, "sSO", &symbol, &image, &listing)) {
        const char *bytes = PyBytes_AsString(image);
        void *module = NULL, *function = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        int error = hip.hipModuleLoadData(&module, bytes);
        PyEval_RestoreThread(thread);
        if (hip_check(error, "hipModuleLoadData") == 0 && HIP(hipModuleGetFunction, &function, module, symbol) == 0)
            entry = Py_BuildValue("(NO)", PyLong_FromVoidPtr(function), image);
    }
    Py_XDECREF(images);
    return entry;
}

static int end(const Launch *launch) {
    return hip_leave(launch->device->ordinal, launch->previous_device);
}

/* HIP has no contexts, so the device stands for one. */
static int begin(Launch *launch) {
    int ordinal = launch->device->ordinal;
    if (hip_enter(ordinal, &launch->previous_device) < 0)
        return -1;
    Loaded *slot = &launch->program->loaded[ordinal % LOADED_SLOTS];
    launch->loaded = (Loaded){(uint64_t)ordinal, slot->context == (uint64_t)ordinal ? slot->function : NULL, 0};
    if (!launch->loaded.function &&
        program_find_function(launch->program, &functions, load_function, &launch->loaded) < 0) {
        end(launch);
        return -1;
    }
    *slot = launch->loaded;
    return 0;
}

PyObject *hip_load(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *program;
    int ordinal;
    if (!PyArg_ParseTuple(args, "Oi", &program, &ordinal) || program_check(program) < 0 ||
        program_need_code((Program *)program) < 0)
        return NULL;
    Launch launch = {.device = hip_device(ordinal), .program = (Program *)program};
    return !launch.device || begin(&launch) < 0 || end(&launch) < 0 ? NULL : PyLong_FromVoidPtr(launch.loaded.function);
}

/* A launch blocks while the queue is full, so it runs without the GIL. */
static int enqueue(const Launch *launch, void *stream, bool waits) {
    const Program *program = launch->program;
    unsigned x = (unsigned)launch->blocks[0], y = (unsigned)launch->blocks[1], z = (unsigned)launch->blocks[2];
    unsigned threads = (unsigned)program->plan.threads, shared = (unsigned)program->plan.shared_bytes;
    void *function = launch->loaded.function, **params = launch->params;
    PyThreadState *thread = PyEval_SaveThread();
    int error = program->cooperative
                    ? hip.hipModuleLaunchCooperativeKernel(function, x, y, z, threads, 1, 1, shared, stream, params)
                    : hip.hipModuleLaunchKernel(function, x, y, z, threads, 1, 1, shared, stream, params, NULL);
    int waited = !error && waits ? hip.hipStreamSynchronize(stream) : 0;
    PyEval_RestoreThread(thread);
    return hip_check(error, "hipModuleLaunchKernel") < 0 ? -1 : hip_check(waited, "hipStreamSynchronize");
}

static int run_with_reports(const Launch *launch, void *stream) {
    ReportBuffer *buffer;
    if (HIP(hipHostMalloc, (void **)&buffer, REPORT_BYTES, HOST_PORTABLE | HOST_MAPPED | HOST_COHERENT) < 0)
        return -1;
    memset(buffer, 0, REPORT_BYTES);
    buffer->capacity = REPORT_BYTES - sizeof *buffer;
    launch->params[launch->program->parameter_count] = (void *)&buffer;
    bool done = enqueue(launch, stream, true) == 0 && reports_deliver(buffer, false) == 0;
    launch->params[launch->program->parameter_count] = NULL;
    return HIP(hipHostFree, buffer) == 0 && done ? 0 : -1;
}

static int run(const Launch *launch) {
    const Plan *plan = &launch->program->plan;
    if (launch->blocks[0] * plan->threads > UINT32_MAX)
        return refuse(PyExc_ValueError,
                      "the grid needs %lld blocks of %d threads on axis 0; HIP takes 2**32 - 1 threads",
                      (long long)launch->blocks[0], plan->threads);
    void *stream;
    if (streams_find(launch, "tilepy._hip", DL_ROCM, &stream) < 0 ||
        streams_order(launch, "tilepy._hip", stream, false) < 0)
        return -1;
    if ((plan->reports ? run_with_reports(launch, stream) : enqueue(launch, stream, launch->arguments->waits)) < 0)
        return -1;
    return streams_order(launch, "tilepy._hip", stream, true);
}

/* Its plans have no tensor maps. */
const Runtime hip_runtime = {begin, NULL, run, end};
