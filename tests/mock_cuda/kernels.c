/* Modules, tensor maps and launches. */
#include <stdio.h>
#include <stdlib.h>

#include "ir/ir.h"
#include "mock.h"
#include "sim/sim.h"

enum { PORTABLE_SHARED = 48 << 10, PORTABLE_CLUSTER = 8, MAX_BUFFERS = 4096, REGISTERS = 4 };

/* A module holds one function, so they are one thing. */
typedef struct Function {
    Session s;
    Context *context;
    char *ptx; /* NULL if it came as a cubin */
    const char *name;
    SimProgram *program;
    int shared_limit, large_clusters;
} Function;

int mock_thread_limit = 1024;

/* The simulator needs PTX, so a cubin is refused as one for another GPU is. */
int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *options, void **values) {
    ENTER(NO_CAPTURE);
    bool is_cubin = !strncmp(image, "\177ELF", 4);
    if (is_cubin && mock_simulates)
        return NO_BINARY_FOR_GPU;
    if (!is_cubin && strstr(image, "no_such_instruction")) {
        if (count == 2 && options[0] == NV_ERROR_LOG && options[1] == NV_ERROR_LOG_BYTES)
            snprintf(values[0], (size_t)values[1], "error: Not a name of any known instruction");
        return INVALID_PTX;
    }
    Function *f = *module = calloc(1, sizeof *f);
    if (!f)
        return OUT_OF_MEMORY;
    f->context = current_context();
    f->ptx = is_cubin ? NULL : strdup(image);
    f->shared_limit = PORTABLE_SHARED;
    lock();
    log_text("{\"call\": \"load\", \"image\": \"%s\", \"device\": %d}\n", is_cubin ? "cubin" : "ptx",
             f->context->device);
    unlock();
    return 0;
}

int cuModuleUnload(void *module) {
    ENTER(NO_CAPTURE);
    Function *f = module;
    tp_close(&f->s);
    free(f->ptx);
    free(f);
    return 0;
}

static void parse(void *data) {
    Function *f = data;
    f->name = tp_format(&f->s, "%s", f->name);
    if (f->ptx)
        f->program = sim_parse(&f->s, f->ptx, f->name);
}

/* The real driver loads lazily, so this too is forbidden during a capture. */
int cuModuleGetFunction(void **function, void *module, const char *name) {
    ENTER(NO_CAPTURE);
    Function *f = *function = module;
    f->name = name;
    return tp_try(&f->s, parse, f) ? 0 : explain(NOT_FOUND, f->s.message);
}

int cuFuncGetAttribute(int *value, int attribute, void *function) {
    ENTER(CONTEXT);
    *value = attribute == NV_THREAD_LIMIT ? mock_thread_limit : attribute == REGISTERS ? 42 : 0;
    return function ? 0 : INVALID_HANDLE;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    ENTER(CONTEXT);
    Function *f = function;
    if (attribute == NV_DYNAMIC_SHARED && value <= device_attribute(f->context->device, NV_SHARED_LIMIT))
        f->shared_limit = value;
    else if (attribute == NV_LARGE_CLUSTERS)
        f->large_clusters = value;
    else
        return INVALID_VALUE;
    return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads, size_t shared_bytes) {
    ENTER(CONTEXT);
    *blocks = threads <= mock_thread_limit && shared_bytes <= (size_t)((Function *)function)->shared_limit;
    return 0;
}

static unsigned attribute_of(const CudaConfig *config, int id) {
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id == id)
            return config->attributes[i].value[0];
    return 0;
}

static int check_shape(const Function *f, const CudaConfig *c) {
    unsigned cluster = attribute_of(c, NV_CLUSTER_SHAPE);
    if (f->context != current_context())
        return INVALID_HANDLE;
    if (!c->grid[0] || !c->grid[1] || !c->grid[2] || c->grid[0] > INT32_MAX || c->grid[1] > 65535 || c->grid[2] > 65535)
        return INVALID_VALUE;
    if (c->block[0] > (unsigned)mock_thread_limit || c->block[1] != 1 || c->block[2] != 1 ||
        c->shared_bytes > (unsigned)f->shared_limit)
        return INVALID_VALUE;
    if ((cluster || attribute_of(c, NV_DEPENDENT)) && device_attribute(f->context->device, NV_MAJOR) < 9)
        return INVALID_VALUE;
    if (cluster && (c->grid[0] % cluster || cluster > (f->large_clusters ? 16 : PORTABLE_CLUSTER)))
        return INVALID_CLUSTER_SIZE;
    return 0;
}

int cuOccupancyMaxActiveClusters(int *clusters, void *function, const CudaConfig *config) {
    ENTER(CONTEXT);
    *clusters = 2;
    return check_shape(function, config);
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *base, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                           int swizzle, int promotion, int fill) {
    ENTER(CONTEXT);
    static const Scalar scalars[] = {TY_I8, TY_I16, TY_I32, TY_I32, TY_I64, TY_I64, TY_F16, TY_F32, TY_F64, TY_BF16};
    if ((uintptr_t)map % 64 || rank < 1 || rank > MAX_MAP_RANK || type >= COUNT_OF(scalars) || swizzle > 3 ||
        promotion > 3 || interleave || fill)
        return INVALID_VALUE;
    TensorMap described = {.rank = (int)rank, .scalar = scalars[type], .swizzle = swizzle ? 16 << swizzle : 0};
    Interval values[1 + 2 * MAX_MAP_RANK] = {{(int64_t)base, (int64_t)base}};
    for (int axis = 0; axis < (int)rank; axis++) {
        int64_t extent = (int64_t)extents[axis], stride = axis ? (int64_t)strides[axis - 1] : 0;
        values[described.extent[axis] = 1 + 2 * axis] = (Interval){extent, extent};
        values[described.stride[axis] = 2 + 2 * axis] = (Interval){stride, stride};
        described.box[axis] = (int)box[axis];
        if (steps[axis] != 1)
            return INVALID_VALUE;
    }
    lock();
    log_text("{\"call\": \"encode\", \"base\": %zu, \"type\": %d, \"rank\": %u}\n", (size_t)base, type, rank);
    unlock();
    const char *broken = sim_encode_tensor_map(map, &described, values);
    return broken ? explain(INVALID_VALUE, broken) : 0;
}

static void log_launch(const Function *f, const CudaConfig *c, void **params) {
    lock();
    log_text("{\"call\": \"launch\", \"name\": \"%s\", \"grid\": [%u, %u, %u], \"threads\": %u, \"shared\": %u, "
             "\"stream\": %zu, \"device\": %d, \"context\": %zu, \"cluster\": %u, \"cooperative\": %u, "
             "\"dependent\": %u, \"params\": [",
             f->name, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->shared_bytes, (size_t)c->stream,
             f->context->device, (size_t)f->context, attribute_of(c, NV_CLUSTER_SHAPE), attribute_of(c, NV_COOPERATIVE),
             attribute_of(c, NV_DEPENDENT));
    for (int i = 0; f->program && i < sim_parameter_count(f->program); i++) {
        log_text("%s\"", i ? ", " : "");
        for (size_t at = 0; at < sim_parameter_bytes(f->program, i); at++)
            log_text("%02x", ((unsigned char *)params[i])[at]);
        log_text("\"");
    }
    log_text("]}\n");
    unlock();
}

typedef struct Run {
    Session s;
    const SimProgram *program;
    SimLaunch launch;
} Run;

static void print(void *context, const char *text, size_t length) {
    fwrite(text, 1, length, context);
    fflush(context);
}

static void simulate(void *data) {
    Run *run = data;
    SimBuffer *buffers = NEW_ARRAY(&run->s, SimBuffer, MAX_BUFFERS);
    int count = 0;
    lock();
    for (const Allocation *a = allocations; a && count < MAX_BUFFERS; a = a->next)
        if (a->device == HOST || a->device == current_context()->device)
            buffers[count++] = (SimBuffer){.name = "device memory", .begin = a->begin, .end = a->end, .writable = true};
    unlock();
    run->launch.buffers = buffers;
    run->launch.buffer_count = count;
    sim_run(&run->s, run->program, &run->launch);
}

static int launch(const Function *f, const CudaConfig *c, void **params, void **extra) {
    int error = extra ? INVALID_VALUE : mock_captured && !c->stream ? CAPTURE_IMPLICIT : check_shape(f, c);
    if (!error && mock_logs)
        log_launch(f, c, params);
    if (error || !mock_simulates || !f->program)
        return error;
    Run run = {.program = f->program};
    run.launch = (SimLaunch){.grid = {c->grid[0], c->grid[1], c->grid[2]},
                             .threads = (int)c->block[0],
                             .cluster = (int)MAX(attribute_of(c, NV_CLUSTER_SHAPE), 1),
                             .shared_bytes = (int)c->shared_bytes,
                             .params = params,
                             .print = print,
                             .context = stdout};
    error = tp_try(&run.s, simulate, &run) ? 0 : explain(ILLEGAL_ADDRESS, run.s.message);
    tp_close(&run.s);
    return error;
}

int cuLaunchKernelEx(const CudaConfig *config, void *function, void **params, void **extra) {
    ENTER(CONTEXT);
    return launch(function, config, params, extra);
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                   unsigned threads_z, unsigned shared_bytes, void *stream, void **params, void **extra) {
    ENTER(CONTEXT);
    CudaConfig config = {{x, y, z}, {threads_x, threads_y, threads_z}, shared_bytes, stream, NULL, 0};
    return launch(function, &config, params, extra);
}
