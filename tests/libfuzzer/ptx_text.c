/* No PTX makes the simulator touch memory that is not its own. Inline assembly brings it any text at all. */
#include "sim/sim.h"

enum { MAX_PARAMS = 32, PARAM_WORDS = 16, MEMORY_BYTES = 4096 };

typedef struct Job {
    Session s;
    const uint8_t *data;
    size_t size;
} Job;

static bool out_of_time(void *context) {
    return ++*(int *)context > 1;
}

static void parse_and_run(void *data) {
    Job *job = data;
    const SimProgram *program = sim_parse(&job->s, tp_copy(&job->s, job->data, job->size), NULL);
    uintptr_t memory = (uintptr_t)tp_alloc(&job->s, MEMORY_BYTES);
    uint64_t address[PARAM_WORDS] = {memory};
    void *params[MAX_PARAMS];
    for (int i = 0; i < sim_parameter_count(program); i++) {
        if (i == MAX_PARAMS || sim_parameter_bytes(program, i) > sizeof address)
            return;
        params[i] = address;
    }
    int questions = 0;
    SimLaunch launch = {.grid = {2, 1, 1},
                        .threads = 128,
                        .cluster = 2,
                        .shared_bytes = 16384,
                        .params = params,
                        .buffers = &(SimBuffer){"memory", memory, memory + MEMORY_BYTES, true},
                        .buffer_count = 1,
                        .interrupted = out_of_time,
                        .context = &questions};
    sim_run(&job->s, program, &launch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Job job = {.data = data, .size = size};
    tp_try(&job.s, parse_and_run, &job);
    tp_close(&job.s);
    return 0;
}
