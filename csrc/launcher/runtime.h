/* What the launcher asks of anything that runs kernels: a GPU's driver, the simulator, or the CPU. */
#ifndef TP_LAUNCHER_RUNTIME_H
#define TP_LAUNCHER_RUNTIME_H

#include "ir/compile.h"
#include "launcher/arguments.h"

enum { TENSOR_MAP_BYTES = 128 };

typedef struct Device {
    const struct Runtime *runtime;
    const Target *target;
    int ordinal;
} Device;

/* A program's code, ready to run in one context. */
typedef struct Loaded {
    uint64_t context;
    void *function;
    int64_t resident_blocks; /* known if the plan is persistent */
} Loaded;

typedef struct Launch {
    const Device *device;
    Arguments *arguments;
    PyObject *stream; /* the caller's choice, or NULL */
    int64_t grid[3];  /* in programs */

    struct Program *program;
    Loaded loaded;       /* from `begin` */
    bool switched;       /* whether `begin` changed the thread's context */
    int previous_device; /* the thread's, under HIP */
    int64_t blocks[3];
    void **params;
} Launch;

typedef struct Runtime {
    /* Makes the device current and loads the code. If it succeeds, `end` follows. */
    int (*begin)(Launch *launch);
    int (*encode_map)(void *encoded, const TensorMap *map, const Interval *values);
    int (*run)(const Launch *launch);
    /* Keeps an exception that is already set. */
    int (*end)(const Launch *launch);
} Runtime;

extern const Runtime simulator_runtime, cuda_runtime, hip_runtime, cpu_runtime;

/* The device that the tensors decide on; NULL with an exception that names the one at fault. */
const Device *device_for(const Arguments *a);
const Device *simulator_device(const char *target);
const Device *cpu_device(void);
/* _core.cpu_facts: the target in use, all that this processor runs, and the count of threads. */
PyObject *cpu_describe(PyObject *module, PyObject *unused);
/* _core.simulate: runs PTX or AMDGPU LLVM IR that did not come from the compiler. */
PyObject *simulator_run_text(PyObject *module, PyObject *args);

#endif
