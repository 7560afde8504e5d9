/* The simulator: runs the PTX that would go to the GPU, on host memory. */
#ifndef TP_SIM_SIM_H
#define TP_SIM_SIM_H

#include "ir/plan.h"
#include "support/session.h"

typedef struct SimProgram SimProgram;

/* Host memory that the kernel may touch. */
typedef struct SimBuffer {
    const char *name;
    uintptr_t begin, end;
    bool writable;
} SimBuffer;

typedef struct SimLaunch {
    int64_t grid[3]; /* in blocks */
    int threads, cluster, shared_bytes;
    void *const *params; /* the address of each machine-level parameter, as cuLaunchKernel takes them */
    const SimBuffer *buffers;
    int buffer_count;
    bool early;    /* the kernel before it may still be running, until griddepcontrol.wait */
    uint64_t seed; /* of the order in which warps run */
    /* Both may be NULL. `interrupted` is asked now and then; if it says yes, the run fails with FAIL_PYTHON. */
    void (*print)(void *context, const char *text, size_t length);
    bool (*interrupted)(void *context);
    void *context;
} SimLaunch;

/* Both leave through tp_fail; a fault of the kernel is FAIL_RUN. The program lives in the session that parsed it and is
 * only read by a run, which takes a session of its own. */
SimProgram *sim_parse(Session *s, const char *ptx, const char *symbol);
void sim_run(Session *s, const SimProgram *program, const SimLaunch *launch);
int sim_parameter_count(const SimProgram *program);
size_t sim_parameter_bytes(const SimProgram *program, int index);

/* Stands in for cuTensorMapEncodeTiled, given the plan's evaluated nodes. Returns NULL, or the rule that is broken. */
const char *sim_encode_tensor_map(void *encoded, const TensorMap *map, const Interval *values);

#endif
