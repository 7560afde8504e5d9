/* The launcher of exported kernels, which needs only the CUDA driver. It is no part of the extension's code: its text,
 * after that of the files that it includes and of ir/plan.c, starts every C file that `tilepy export` writes. */
#include <stdlib.h>
#include <string.h>

#include "ir/plan.h"
#include "launcher/cuda_api.h"

#define X(symbol, ...) int symbol(__VA_ARGS__);
CUDA_FUNCTIONS(X)
#undef X

enum { MUST_BE_ONE = 0, MAX_EXPORTED_VALUES = 512, MAP_BYTES = 128 };

typedef struct Loaded {
    unsigned long long context;
    void *function;
    int64_t resident_blocks;
    struct Loaded *next;
} Loaded;

typedef struct Variant {
    int version; /* of its target */
    const char *symbol;
    const unsigned char *cubin, *ptx; /* the first may be NULL */
    const uint8_t *multiples;         /* what must divide each argument, or MUST_BE_ONE */
    bool cooperative;
    Plan plan; /* a map's `scalar` and `swizzle` are the driver's codes */
    Loaded *loaded;
} Variant;

typedef struct Gpu {
    unsigned long long context;
    int version, processors, driver;
} Gpu;

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        int failure = call;                                                                                            \
        if (failure)                                                                                                   \
            return failure;                                                                                            \
    } while (0)

static int describe_gpu(Gpu *gpu) {
    void *context;
    int device, major, minor;
    TRY(cuCtxGetDevice(&device));
    TRY(cuCtxGetCurrent(&context));
    TRY(cuCtxGetId(context, &gpu->context));
    TRY(cuDeviceGetAttribute(&major, NV_MAJOR, device));
    TRY(cuDeviceGetAttribute(&minor, NV_MINOR, device));
    TRY(cuDeviceGetAttribute(&gpu->processors, NV_PROCESSORS, device));
    gpu->version = 10 * major + minor;
    return cuDriverGetVersion(&gpu->driver);
}

static CudaConfig config_of(const Plan *plan, CudaAttribute *attributes) {
    CudaConfig config = {{1, 1, 1}, {(unsigned)plan->threads, 1, 1}, (unsigned)plan->shared_bytes, NULL, attributes, 0};
    if (plan->cluster > 1)
        attributes[config.attribute_count++] = (CudaAttribute){NV_CLUSTER_SHAPE, {(unsigned)plan->cluster, 1, 1}};
    return config;
}

static int load(const Variant *v, const Gpu *gpu, Loaded *loaded) {
    const Plan *plan = &v->plan;
    void *module;
    if (!v->cubin || cuModuleLoadDataEx(&module, v->cubin, 0, NULL, NULL))
        TRY(cuModuleLoadDataEx(&module, v->ptx, 0, NULL, NULL));
    TRY(cuModuleGetFunction(&loaded->function, module, v->symbol));
    TRY(cuFuncSetAttribute(loaded->function, NV_DYNAMIC_SHARED, plan->shared_bytes));
    if (plan->cluster > NV_PORTABLE_CLUSTER)
        TRY(cuFuncSetAttribute(loaded->function, NV_LARGE_CLUSTERS, 1));
    int count = 0;
    CudaAttribute shape;
    CudaConfig config = config_of(plan, &shape);
    config.grid[0] = (unsigned)(plan->cluster * gpu->processors);
    if (plan->persistent && plan->cluster > 1)
        TRY(cuOccupancyMaxActiveClusters(&count, loaded->function, &config));
    else if (plan->persistent)
        TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, loaded->function, plan->threads, config.shared_bytes));
    loaded->resident_blocks = (int64_t)count * (plan->cluster > 1 ? plan->cluster : gpu->processors);
    return 0;
}

/* Threads that race may each load the code, which does no harm. */
static int find_loaded(Variant *v, const Gpu *gpu, const Loaded **found) {
    for (*found = __atomic_load_n(&v->loaded, __ATOMIC_ACQUIRE); *found; *found = (*found)->next)
        if ((*found)->context == gpu->context)
            return 0;
    Loaded made = {.context = gpu->context};
    int mode = NV_CAPTURE_RELAXED;
    TRY(cuThreadExchangeStreamCaptureMode(&mode));
    int error = load(v, gpu, &made);
    TRY(cuThreadExchangeStreamCaptureMode(&mode));
    TRY(error);
    Loaded *kept = malloc(sizeof *kept);
    if (!kept)
        return NV_OUT_OF_MEMORY;
    *kept = made;
    while (!__atomic_compare_exchange_n(&v->loaded, &kept->next, kept, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
    *found = kept;
    return 0;
}

static int encode_map(void *encoded, const TensorMap *map, const Interval *values) {
    uint64_t extents[MAX_MAP_RANK], strides[MAX_MAP_RANK];
    uint32_t box[MAX_MAP_RANK], steps[MAX_MAP_RANK];
    for (int axis = 0; axis < map->rank; axis++) {
        extents[axis] = (uint64_t)values[map->extent[axis]].least;
        strides[axis] = (uint64_t)values[map->stride[axis]].least;
        box[axis] = (uint32_t)map->box[axis];
        steps[axis] = 1;
    }
    return cuTensorMapEncodeTiled(encoded, map->scalar, (uint32_t)map->rank, (void *)(uintptr_t)values[map->base].least,
                                  extents, strides + 1, box, steps, 0, map->swizzle, NV_PROMOTE_128, 0);
}

typedef struct Request {
    void *stream;
    int64_t grid[3];
    int count;
    uint64_t params[MAX_EXPORTED_VALUES];
    Interval values[MAX_PLAN_NODES];
} Request;

static int run(Variant *v, const Gpu *gpu, Request *r) {
    const Plan *plan = &v->plan;
    const Loaded *loaded;
    TRY(find_loaded(v, gpu, &loaded));
    _Alignas(MAP_BYTES) unsigned char maps[MAX_TENSOR_MAPS][MAP_BYTES];
    void *params[MAX_EXPORTED_VALUES + 3 + MAX_TENSOR_MAPS], **next = params;
    for (int i = 0; i < r->count; i++)
        *next++ = &r->params[i];
    for (int axis = 0; plan->persistent && axis < 3; axis++)
        *next++ = &r->grid[axis];
    for (int i = 0; i < plan->map_count; i++)
        TRY(encode_map(*next++ = maps[i], &plan->maps[i], r->values));
    CudaAttribute attributes[3];
    CudaConfig config = config_of(plan, attributes);
    int64_t blocks[3];
    plan_count_blocks(plan, r->grid, loaded->resident_blocks, blocks);
    if (blocks[0] > INT32_MAX)
        return NV_INVALID_VALUE;
    for (int axis = 0; axis < 3; axis++)
        config.grid[axis] = (unsigned)blocks[axis];
    config.stream = r->stream;
    if (v->cooperative)
        attributes[config.attribute_count++] = (CudaAttribute){NV_COOPERATIVE, {1}};
    if (plan->dependent && v->version >= 90 && gpu->driver >= NV_CAPTURES_DEPENDENTS)
        attributes[config.attribute_count++] = (CudaAttribute){NV_DEPENDENT, {1}};
    return cuLaunchKernelEx(&config, loaded->function, params, NULL);
}

static bool suits(const Variant *v, const uint64_t *arguments, int count, Request *r) {
    r->count = 0;
    for (int i = 0; i < count; i++) {
        if (v->multiples[i] == MUST_BE_ONE ? arguments[i] != 1 : arguments[i] % v->multiples[i] != 0)
            return false;
        if (v->multiples[i] != MUST_BE_ONE)
            r->params[r->count++] = arguments[i];
    }
    return !plan_evaluate(&v->plan, r->params, r->grid, r->values);
}

/* Launches the first variant that suits the GPU and the arguments. Code from sm_90 on runs on its own GPU alone. */
static int launch(Variant *variants, int variant_count, void *stream, const unsigned grid[3], const uint64_t *arguments,
                  int count) {
    if (!grid[0] || !grid[1] || !grid[2])
        return 0;
    if (grid[0] > INT32_MAX || grid[1] > INT32_MAX || grid[2] > INT32_MAX)
        return NV_INVALID_VALUE;
    Gpu gpu;
    TRY(describe_gpu(&gpu));
    Request r;
    r.stream = stream;
    for (int axis = 0; axis < 3; axis++)
        r.grid[axis] = grid[axis];
    int error = NV_NO_BINARY;
    for (Variant *v = variants; v < variants + variant_count; v++) {
        if (v->version != gpu.version && (v->version >= 90 || v->version > gpu.version))
            continue;
        if (suits(v, arguments, count, &r))
            return run(v, &gpu, &r);
        error = NV_INVALID_VALUE;
    }
    return error;
}
