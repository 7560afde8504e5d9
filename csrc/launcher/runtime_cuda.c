/* Launches on an NVIDIA GPU. */
#include "launcher/cuda.h"
#include "launcher/failure.h"
#include "launcher/program.h"
#include "launcher/streams.h"

enum { PORTABLE_SHARED = 48 << 10, LOG_BYTES = 2048, MAP_CACHE_BITS = 8 };

/* ---- Loading ---- */

/* (digest, context) -> (function,). Modules are never unloaded, since a captured graph may hold their kernels. */
static PyObject *functions;

static int out_of(const char *name, int64_t required, int64_t limit) {
    Session s = {.failure = FAIL_RESOURCES, .resource = {name, required, limit}};
    failure_raise(&s);
    return -1;
}

static int load_image(void **module, const char *image, char *log) {
    int options[] = {NV_ERROR_LOG, NV_ERROR_LOG_BYTES};
    void *values[] = {log, (void *)(uintptr_t)(LOG_BYTES - 1)};
    PyThreadState *thread = PyEval_SaveThread();
    int error = cuda.cuModuleLoadDataEx(module, image, COUNT_OF(options), options, values);
    PyEval_RestoreThread(thread);
    return error;
}

/* A cubin may be too new for the driver, or not for this very GPU; the driver then assembles the PTX. */
static PyObject *load_function(PyObject *code) {
    PyObject *images = PyObject_CallMethod(code, "images", NULL);
    const char *symbol, *cubin, *ptx;
    Py_ssize_t cubin_bytes;
    if (!images || !PyArg_ParseTuple(images, "sy#s", &symbol, &cubin, &cubin_bytes, &ptx)) {
        Py_XDECREF(images);
        return NULL;
    }
    char log[LOG_BYTES] = "";
    void *module = NULL, *function = NULL;
    int error = cubin_bytes ? load_image(&module, cubin, log) : 0;
    if (!cubin_bytes || (error && error != NV_OUT_OF_MEMORY))
        error = load_image(&module, ptx, log);
    int status = -1;
    if (error && *log) {
        Session s = {.failure = FAIL_ASSEMBLER};
        memcpy(s.message, log, sizeof log);
        failure_raise(&s);
    } else if (cuda_check(error, "cuModuleLoadDataEx") == 0) {
        status = CUDA(cuModuleGetFunction, &function, module, symbol);
    }
    Py_DECREF(images);
    return status < 0 ? NULL : Py_BuildValue("(N)", PyLong_FromVoidPtr(function));
}

static int count_resident(const Plan *plan, const CudaDevice *device, Loaded *loaded) {
    int count = 0, status;
    if (plan->cluster > 1) {
        CudaAttribute shape = {NV_CLUSTER_SHAPE, {(unsigned)plan->cluster, 1, 1}};
        CudaConfig config = {{(unsigned)(plan->cluster * device->processors), 1, 1},
                             {(unsigned)plan->threads, 1, 1},
                             (unsigned)plan->shared_bytes,
                             NULL,
                             &shape,
                             1};
        status = CUDA(cuOccupancyMaxActiveClusters, &count, loaded->function, &config);
    } else {
        status = CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, loaded->function, plan->threads,
                      (size_t)plan->shared_bytes);
    }
    loaded->resident_blocks = (int64_t)count * (plan->cluster > 1 ? plan->cluster : device->processors);
    return status == 0 && !count ? out_of("resident blocks", MAX(plan->cluster, 1), 0) : status;
}

static int load(const Program *program, const CudaDevice *device, Loaded *loaded) {
    const Plan *plan = &program->plan;
    if (plan->shared_bytes > device->shared_limit)
        return out_of("shared memory", plan->shared_bytes, device->shared_limit);
    int threads;
    if (program_find_function(program, &functions, load_function, loaded) < 0 ||
        CUDA(cuFuncGetAttribute, &threads, NV_THREAD_LIMIT, loaded->function) < 0)
        return -1;
    if (plan->threads > threads)
        return out_of("threads", plan->threads, threads);
    if (plan->shared_bytes > PORTABLE_SHARED &&
        CUDA(cuFuncSetAttribute, loaded->function, NV_DYNAMIC_SHARED, plan->shared_bytes) < 0)
        return -1;
    if (plan->cluster > NV_PORTABLE_CLUSTER && CUDA(cuFuncSetAttribute, loaded->function, NV_LARGE_CLUSTERS, 1) < 0)
        return -1;
    return plan->persistent ? count_resident(plan, device, loaded) : 0;
}

/* A graph capture in the global mode forbids such work in every thread that has not asked for the relaxed one. */
static int load_beside_capture(const Program *program, const CudaDevice *device, Loaded *loaded) {
    int mode = NV_CAPTURE_RELAXED;
    if (CUDA(cuThreadExchangeStreamCaptureMode, &mode) < 0)
        return -1;
    int status = load(program, device, loaded), error = cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return status < 0 ? -1 : cuda_check(error, "cuThreadExchangeStreamCaptureMode");
}

static int begin(Launch *launch) {
    const CudaDevice *device = (const CudaDevice *)launch->device;
    if (cuda_enter(device, &launch->loaded.context, &launch->switched) < 0)
        return -1;
    Loaded *slot = &launch->program->loaded[device->base.ordinal % LOADED_SLOTS];
    if (slot->function && slot->context == launch->loaded.context) {
        launch->loaded = *slot;
    } else if (load_beside_capture(launch->program, device, &launch->loaded) == 0) {
        *slot = launch->loaded;
    } else {
        cuda_leave(launch->switched);
        return -1;
    }
    return 0;
}

static int end(const Launch *launch) {
    return cuda_leave(launch->switched);
}

PyObject *cuda_load(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *program;
    int ordinal;
    if (!PyArg_ParseTuple(args, "Oi", &program, &ordinal) || program_check(program) < 0 ||
        program_need_code((Program *)program) < 0)
        return NULL;
    const CudaDevice *device = cuda_device(ordinal);
    if (!device)
        return NULL;
    Launch launch = {.device = &device->base, .program = (Program *)program};
    return begin(&launch) < 0 || end(&launch) < 0 ? NULL : PyLong_FromVoidPtr(launch.loaded.function);
}

/* ---- Tensor maps ---- */

typedef struct MapInputs {
    uint64_t base, extents[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    uint32_t box[MAX_MAP_RANK];
    int rank, type, swizzle;
} MapInputs;
_Static_assert(sizeof(MapInputs) == 120, "a key has no padding");

static int map_type(Scalar scalar) {
    switch (scalar) {
    case TY_F16: return NV_MAP_F16;
    case TY_BF16: return NV_MAP_BF16;
    case TY_F32: return NV_MAP_F32;
    case TY_F64: return NV_MAP_F64;
    default: break;
    }
    int bytes = scalar_bytes(scalar);
    return bytes == 1 ? NV_MAP_U8 : bytes == 2 ? NV_MAP_U16 : bytes == 4 ? NV_MAP_U32 : NV_MAP_U64;
}

static int encode_map(void *encoded, const TensorMap *map, const Interval *values) {
    static struct {
        MapInputs inputs;
        uint8_t encoded[TENSOR_MAP_BYTES];
    } cache[1 << MAP_CACHE_BITS];
    MapInputs in = {
        .base = (uint64_t)values[map->base].least, .rank = map->rank, .type = map_type((Scalar)map->scalar)};
    in.swizzle = map->swizzle == 128  ? NV_SWIZZLE_128
                 : map->swizzle == 64 ? NV_SWIZZLE_64
                 : map->swizzle       ? NV_SWIZZLE_32
                                      : 0;
    uint64_t hash = in.base;
    for (int axis = 0; axis < map->rank; axis++) {
        in.extents[axis] = (uint64_t)values[map->extent[axis]].least;
        in.strides[axis] = axis ? (uint64_t)values[map->stride[axis]].least : 0;
        in.box[axis] = (uint32_t)map->box[axis];
        hash = (hash + in.extents[axis] + ((uint64_t)in.box[axis] << 32)) * UINT64_C(0x9E3779B97F4A7C15);
    }
    __typeof__(*cache) *entry = &cache[hash >> (64 - MAP_CACHE_BITS)];
    if (!memcmp(&entry->inputs, &in, sizeof in)) {
        memcpy(encoded, entry->encoded, TENSOR_MAP_BYTES);
        return 0;
    }
    static const uint32_t steps[MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    if (CUDA(cuTensorMapEncodeTiled, encoded, in.type, (uint32_t)in.rank, (void *)(uintptr_t)in.base, in.extents,
             in.strides + 1, in.box, steps, 0, in.swizzle, NV_PROMOTE_128, 0) < 0)
        return -1;
    entry->inputs = in;
    memcpy(entry->encoded, encoded, TENSOR_MAP_BYTES);
    return 0;
}

/* ---- Running ---- */

/* A launch blocks while the queue is full, so it runs without the GIL. */
static int run(const Launch *launch) {
    const Program *program = launch->program;
    const Plan *plan = &program->plan;
    CudaAttribute attributes[3];
    CudaConfig c = {{(unsigned)launch->blocks[0], (unsigned)launch->blocks[1], (unsigned)launch->blocks[2]},
                    {(unsigned)plan->threads, 1, 1},
                    (unsigned)plan->shared_bytes,
                    NULL,
                    attributes,
                    0};
    if (plan->cluster > 1)
        attributes[c.attribute_count++] = (CudaAttribute){NV_CLUSTER_SHAPE, {(unsigned)plan->cluster, 1, 1}};
    if (program->cooperative)
        attributes[c.attribute_count++] = (CudaAttribute){NV_COOPERATIVE, {1}};
    if (program->dependent && ((const CudaDevice *)launch->device)->launches_dependents)
        attributes[c.attribute_count++] = (CudaAttribute){NV_DEPENDENT, {1}};
    if (streams_find(launch, "tilepy._cuda", DL_CUDA, &c.stream) < 0 ||
        streams_order(launch, "tilepy._cuda", c.stream, false) < 0)
        return -1;
    PyThreadState *thread = PyEval_SaveThread();
    int error = cuda.cuLaunchKernelEx(&c, launch->loaded.function, launch->params, NULL);
    int waited = !error && launch->arguments->waits ? cuda.cuStreamSynchronize(c.stream) : 0;
    PyEval_RestoreThread(thread);
    if (cuda_check(error, "cuLaunchKernelEx") < 0 || cuda_check(waited, "cuStreamSynchronize") < 0)
        return -1;
    return streams_order(launch, "tilepy._cuda", c.stream, true);
}

const Runtime cuda_runtime = {begin, encode_map, run, end};
