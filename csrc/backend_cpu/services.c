/* What generated code calls. abi.h says what each does. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "backend_cpu/team.h"

enum {
    LOCK_BITS = 10,
    SPINS_PER_YIELD = 256,
    STALL_NANOSECONDS = 1000000, /* with no program ending, after which one that waits starts another thread */
    PRINTED_BYTES = 1 << 16,     /* that are passed on at once */
};

static struct { _Alignas(CACHE_LINE) atomic_uint taken; } locks[1 << LOCK_BITS];

int64_t tilepy_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int32_t tilepy_worker_number(const Worker *worker) {
    return worker->number;
}

void tilepy_fail(Worker *worker, const char *site) {
    team_abandon(worker, (CpuOutcome){.end = CPU_FAILED, .site = site});
}

void tilepy_poll(Worker *worker) {
    if (!worker->number)
        team_attend_if_due(worker->team);
    if (atomic_load_explicit(&worker->team->stops, memory_order_relaxed))
        team_abandon(worker, (CpuOutcome){.end = CPU_STOPPED});
}

/* The program that this one waits for may not have started, and would on a GPU. */
void tilepy_wait(Worker *worker) {
    Team *team = worker->team;
    if (++worker->waits % SPINS_PER_YIELD)
        return;
    int64_t now = tilepy_clock(), progressed = team->progressed;
    bool spins = now - worker->waited_at < STALL_NANOSECONDS;
    if (spins && team->next < team->programs && now - progressed > STALL_NANOSECONDS &&
        atomic_compare_exchange_strong(&team->progressed, &progressed, now))
        pool_add_extra(team);
    tilepy_poll(worker);
    sched_yield();
    worker->waited_at = tilepy_clock();
}

/* ---- Printing ---- */

static bool append(Team *team, const char *format, va_list arguments, size_t length) {
    if (team->printed_length + length >= team->printed_room) {
        size_t room = 2 * (team->printed_length + length + 1);
        char *larger = realloc(team->printed, room);
        if (!larger)
            return false;
        team->printed = larger;
        team->printed_room = room;
    }
    vsnprintf(team->printed + team->printed_length, length + 1, format, arguments);
    team->printed_length += length;
    return true;
}

void tilepy_print(Worker *worker, const char *format, ...) {
    Team *team = worker->team;
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    pthread_mutex_lock(&team->mutex);
    bool appended = length >= 0 && append(team, format, arguments, (size_t)length);
    bool full = team->printed_length >= PRINTED_BYTES;
    pthread_mutex_unlock(&team->mutex);
    va_end(again);
    va_end(arguments);
    if (!appended)
        team_abandon(worker, (CpuOutcome){.end = CPU_NO_MEMORY});
    if (full && !worker->number)
        team_attend(team);
    tilepy_poll(worker);
}

/* ---- The locks of atomics ---- */

void tilepy_unlock(Worker *worker) {
    if (worker->lock)
        atomic_store_explicit(worker->lock, 0, memory_order_release);
    worker->lock = NULL;
}

void tilepy_lock(Worker *worker, uint64_t address) {
    atomic_uint *lock = &locks[(address >> LOCK_SPAN_BITS) * 0x9E3779B97F4A7C15 >> (64 - LOCK_BITS)].taken;
    tilepy_unlock(worker);
    for (int spins = 1; atomic_exchange_explicit(lock, 1, memory_order_acquire);)
        while (atomic_load_explicit(lock, memory_order_relaxed))
            if (spins++ % SPINS_PER_YIELD)
                relax();
            else
                sched_yield();
    worker->lock = lock;
}

void services_forget_locks(void) {
    for (int i = 0; i < COUNT_OF(locks); i++)
        if (locks[i].taken)
            locks[i].taken = 0;
}
