/* Runs a grid. Threads take programs in order, in runs that shrink towards the end. The launching thread starts at
 * once, and calls for help only if the launch is expected to be long, or turns out to be. */
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "backend_cpu/team.h"
#include "support/float_mode.h"

/* In nanoseconds. */
enum {
    WORTH_HELP = 30000,
    BETWEEN_CLOCKS = 10000,
    BETWEEN_ATTENDING = 20000000,
    BEFORE_YIELDING = 50000,
    BEFORE_SLEEPING = 5000000,
};
enum { RUNS_PER_THREAD = 4, KEPT_SCRATCH_BYTES = 32 << 20 };

/* ---- Scratch memory ---- */

typedef struct Scratch {
    int64_t bytes;
    _Alignas(CACHE_LINE) char room[];
} Scratch;

static pthread_key_t scratch_key;

static void make_scratch_key(void) {
    pthread_key_create(&scratch_key, free);
}

/* It leaves the thread while in use: a signal's handler may launch too. */
static Scratch *take_scratch(int64_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_scratch_key);
    Scratch *scratch = pthread_getspecific(scratch_key);
    pthread_setspecific(scratch_key, NULL);
    if (scratch && scratch->bytes >= bytes)
        return scratch;
    free(scratch);
    scratch = aligned_alloc(CACHE_LINE, sizeof *scratch + (size_t)round_up(bytes, CACHE_LINE));
    if (scratch)
        scratch->bytes = bytes;
    return scratch;
}

static void return_scratch(Scratch *scratch) {
    if (scratch->bytes > KEPT_SCRATCH_BYTES || pthread_getspecific(scratch_key) ||
        pthread_setspecific(scratch_key, scratch))
        free(scratch);
}

/* ---- Failing and attending ---- */

static void stop(Team *team, CpuOutcome outcome) {
    pthread_mutex_lock(&team->mutex);
    if (!team->stops || outcome.end == CPU_STOPPED_BY_CALLER)
        team->outcome = outcome;
    team->stops = true;
    pthread_mutex_unlock(&team->mutex);
}

void team_abandon(Worker *worker, CpuOutcome outcome) {
    tilepy_unlock(worker);
    memcpy(outcome.program, worker->ids, sizeof outcome.program);
    stop(worker->team, outcome);
    siglongjmp(worker->exit, 1);
}

void team_attend(Team *team) {
    pthread_mutex_lock(&team->mutex);
    char *printed = team->printed;
    size_t length = team->printed_length;
    team->printed = NULL;
    team->printed_length = team->printed_room = 0;
    pthread_mutex_unlock(&team->mutex);
    Worker *worker = faults_watch(NULL);
    if (team->outcome.end != CPU_STOPPED_BY_CALLER && team->launch->attend(team->launch->context, printed, length))
        stop(team, (CpuOutcome){.end = CPU_STOPPED_BY_CALLER});
    faults_watch(worker);
    free(printed);
    team->attended = tilepy_clock();
}

void team_attend_if_due(Team *team) {
    int64_t now = tilepy_clock();
    if (!team->attended)
        team->attended = now;
    if (now - team->attended > BETWEEN_ATTENDING)
        team_attend(team);
}

/* ---- Running ---- */

static void call_for_help(Team *team) {
    team->asked = true;
    int threads = team->launch->kernel->needs.flags & NEEDS_ORDER ? 1 : cpu_thread_count();
    if (!threads)
        stop(team, (CpuOutcome){.end = CPU_BAD_THREAD_COUNT});
    team->threads = (int)MAX(MIN(threads, team->programs), 1);
    team->has_pool = team->threads > 1 && pool_engage(team, team->threads - 1);
}

/* What the launching thread keeps to read the clock often enough, and not much more. */
typedef struct Pace {
    int64_t started, last, done, next, stride;
} Pace;

static void keep_pace(Team *team, Pace *pace) {
    int64_t now = tilepy_clock();
    pace->stride = now - pace->last < BETWEEN_CLOCKS ? 2 * pace->stride : MAX(pace->stride / 2, 1);
    pace->last = now;
    pace->next = pace->done + pace->stride;
    if (!team->asked && now - pace->started > WORTH_HELP)
        call_for_help(team);
    if (now - pace->started > BETWEEN_ATTENDING)
        team_attend_if_due(team);
}

/* Programs that may wait for each other are taken one at a time. */
static int64_t take_run(Team *team, int64_t *count) {
    int64_t left = team->programs - atomic_load_explicit(&team->next, memory_order_relaxed);
    bool singly = team->launch->kernel->needs.flags & NEEDS_PEERS;
    *count = singly ? 1 : MAX(left / (RUNS_PER_THREAD * MAX(team->threads, 2)), 1);
    int64_t first = left > 0 ? atomic_fetch_add(&team->next, *count) : team->programs;
    *count = MIN(*count, team->programs - first);
    return first;
}

static void step_ids(int32_t *ids) {
    for (int axis = 0; axis < 3 && ++ids[axis] == ids[3 + axis]; axis++)
        ids[axis] = 0;
}

/* `pace` is NULL for all but the launching thread. */
static void run_programs(Worker *worker, void *scratch, Pace *pace) {
    Team *team = worker->team;
    const CpuLaunch *launch = team->launch;
    const int64_t *grid = launch->grid;
    if (team->programs == 1) {
        team->next = 1;
        launch->kernel->entry(launch->params, worker->ids, scratch, worker);
        return;
    }
    for (int64_t count = 0, first; first = take_run(team, &count), count > 0;) {
        worker->ids[0] = (int32_t)(first % grid[0]);
        worker->ids[1] = (int32_t)(first / grid[0] % grid[1]);
        worker->ids[2] = (int32_t)(first / grid[0] / grid[1]);
        for (; count > 0; count--, step_ids(worker->ids)) {
            if (atomic_load_explicit(&team->stops, memory_order_relaxed))
                return;
            launch->kernel->entry(launch->params, worker->ids, scratch, worker);
            if (pace && ++pace->done == pace->next)
                keep_pace(team, pace);
        }
        if (launch->kernel->needs.flags & NEEDS_PEERS)
            team->progressed = tilepy_clock();
    }
}

static void run_guarded(Worker *worker, void *scratch, Pace *pace) {
    if (!sigsetjmp(worker->exit, 0))
        run_programs(worker, scratch, pace);
}

static void work(Team *team, int number, Pace *pace) {
    Scratch *scratch = take_scratch(team->launch->kernel->needs.scratch_bytes);
    if (!scratch) {
        stop(team, (CpuOutcome){.end = CPU_NO_MEMORY});
        return;
    }
    memset(scratch->room, 0, (size_t)team->launch->kernel->needs.zeroed_bytes);
    Worker worker;
    memset(&worker, 0, offsetof(Worker, exit));
    worker.team = team;
    worker.number = number;
    for (int axis = 0; axis < 3; axis++)
        worker.ids[3 + axis] = (int32_t)team->launch->grid[axis];
    Worker *outer = faults_watch(&worker);
    uint64_t mode = float_mode_enter();
    run_guarded(&worker, scratch->room, pace);
    float_mode_leave(mode);
    faults_watch(outer);
    if (!number && worker.tallies[0].named)
        slots_remember(&worker);
    if (team->programs > 1)
        atomic_thread_fence(memory_order_seq_cst); /* stores that bypass the caches need it */
    return_scratch(scratch);
}

void team_help(Team *team) {
    work(team, ++team->joined, NULL);
}

static void await_helpers(Team *team) {
    int64_t started = tilepy_clock();
    for (;;) {
        team->has_pool = team->has_pool && !pool_dismiss();
        if (!team->has_pool && !team->extras)
            return;
        int64_t waited = tilepy_clock() - started;
        if (waited < BEFORE_YIELDING) {
            relax();
        } else if (waited < BEFORE_SLEEPING) {
            sched_yield();
        } else {
            nanosleep(&(struct timespec){0, BEFORE_YIELDING}, NULL);
            team_attend_if_due(team);
        }
    }
}

static void run_many(Team *team) {
    CpuKernel *kernel = team->launch->kernel;
    int64_t each = atomic_load_explicit(&kernel->program_nanoseconds, memory_order_relaxed);
    if (!each || team->programs > WORTH_HELP / each)
        call_for_help(team);
    int64_t now = tilepy_clock();
    team->progressed = now;
    Pace pace = {.started = now, .last = now, .next = 1, .stride = 1};
    work(team, 0, &pace);
    if (pace.done)
        atomic_store_explicit(&kernel->program_nanoseconds, (tilepy_clock() - now) / pace.done + 1,
                              memory_order_relaxed);
    if (team->has_pool || team->extras)
        await_helpers(team);
}

CpuOutcome cpu_run(const CpuLaunch *launch) {
    const int64_t *grid = launch->grid;
    Team team = {.launch = launch, .programs = grid[0] * grid[1] * grid[2], .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (team.programs == 1)
        work(&team, 0, NULL);
    else
        run_many(&team);
    if (team.printed)
        team_attend(&team);
    return team.outcome;
}
