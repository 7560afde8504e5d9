/* Loads and runs the code that the CPU back end made. Nothing here knows Python. */
#ifndef TP_BACKEND_CPU_RUN_H
#define TP_BACKEND_CPU_RUN_H

#include "backend_cpu/abi.h"
#include "support/session.h"

typedef struct CpuKernel {
    CpuEntry *entry;
    CpuNeeds needs;
    _Atomic int64_t program_nanoseconds; /* in the last launch; 0 before the first */
    _Atomic unsigned paying_factors;     /* likewise; see slots.c */
    void *library;
} CpuKernel;

/* ---- jit.c. Calls must not overlap. ---- */

/* Links an object file. Leaves through tp_fail. */
void cpu_load_kernel(Session *s, const void *object, size_t bytes, CpuKernel *kernel);
void cpu_unload_kernel(CpuKernel *kernel);

/* ---- launch.c ---- */

typedef struct CpuLaunch {
    CpuKernel *kernel;
    const uint64_t *params;
    int64_t grid[3];
    /* The launching thread calls this now and then, with what was printed. If it says yes, the launch stops. */
    bool (*attend)(void *context, const char *printed, size_t length);
    void *context;
} CpuLaunch;

typedef enum CpuEnd {
    CPU_DONE,
    CPU_STOPPED, /* for the failure of another program */
    CPU_STOPPED_BY_CALLER,
    CPU_NO_MEMORY,
    CPU_BAD_THREAD_COUNT,
    CPU_FAILED,
    CPU_BAD_ADDRESS,
} CpuEnd;
typedef struct CpuOutcome {
    CpuEnd end;
    int32_t program[3]; /* the one at fault */
    const char *site;   /* see tilepy_fail */
    uintptr_t address;
} CpuOutcome;
CpuOutcome cpu_run(const CpuLaunch *launch);

/* ---- pool.c ---- */

/* TILEPY_NUM_THREADS, or else the processors that the process may use; 0 if the variable is not a count. */
int cpu_thread_count(void);

#endif
