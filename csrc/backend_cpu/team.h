/* The threads of one launch. */
#ifndef TP_BACKEND_CPU_TEAM_H
#define TP_BACKEND_CPU_TEAM_H

#include <pthread.h>
#include <stdatomic.h>

#include "backend_cpu/run.h"

typedef struct Team {
    const CpuLaunch *launch;
    int64_t programs;
    atomic_int threads; /* that the programs are divided for; 0 until that is known */
    bool asked;         /* for help */
    bool has_pool;      /* the pool works for it */
    int64_t attended;   /* when the launching thread last called CpuLaunch.attend */
    atomic_bool stops;  /* a program failed, or the launch was interrupted */

    pthread_mutex_t mutex; /* guards the next four */
    CpuOutcome outcome;
    char *printed;
    size_t printed_length, printed_room;

    _Alignas(CACHE_LINE) _Atomic int64_t next; /* the first program that nobody has taken */
    _Atomic int64_t progressed;                /* when a program last ended, if programs wait for each other */
    atomic_int extras;                         /* threads outside the pool that still run */
    atomic_int joined;
} Team;

/* Of the keys of a kept factor: those that were new, and those that were not. */
typedef struct Tally {
    int64_t named, found;
} Tally;

struct Worker {
    Team *team;
    int number; /* 0 for the launching thread */
    int32_t ids[6];
    atomic_uint *lock; /* the one that it holds, or NULL */
    uint32_t waits;
    int64_t waited_at;
    Tally tallies[MOST_KEPT];
    sigjmp_buf exit;
};

/* ---- launch.c ---- */

/* Runs programs until none is left. */
void team_help(Team *team);
/* Records the first failure of the launch, and leaves the program. */
_Noreturn void team_abandon(Worker *worker, CpuOutcome outcome);
/* For the launching thread: passes on what was printed, and notices an interruption. */
void team_attend(Team *team);
void team_attend_if_due(Team *team);

/* ---- pool.c ---- */

/* Has up to that many threads call team_help; false if another launch has the pool. */
bool pool_engage(Team *team, int helpers);
/* After this no more threads join. It returns at once, and is called until it says that all have left. */
bool pool_dismiss(void);
/* Starts one more thread, outside the pool. */
void pool_add_extra(Team *team);

/* ---- faults.c ---- */

/* While a thread has a worker, a bad address ends the launch and not the process. Returns the worker before. */
Worker *faults_watch(Worker *worker);

/* ---- slots.c ---- */

void slots_remember(const Worker *worker); /* what paid, for the next launch */

/* ---- services.c ---- */

void services_forget_locks(void); /* in the child of a fork */

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
