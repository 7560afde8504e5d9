/* The threads that help with launches. They are started when first needed, spin briefly after a launch in case another
 * follows, and then sleep. The child of a fork starts with none. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend_cpu/team.h"

enum { MOST_THREADS = 1024, MOST_EXTRAS = 4096, STACK_BYTES = 2 << 20, SPIN_NANOSECONDS = 200000 };

static struct Pool {
    atomic_bool taken;
    int size;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_int sleepers;
    _Alignas(CACHE_LINE) atomic_uint round;
    Team *_Atomic team;
    atomic_int places; /* left in the team */
    _Alignas(CACHE_LINE) atomic_int busy;
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

/* ---- How many ---- */

static int read_two_numbers(const char *path, long long *first, long long *second) {
    FILE *file = fopen(path, "re");
    int count = file ? fscanf(file, "%lld %lld", first, second) : 0;
    if (file)
        fclose(file);
    return count;
}

/* The processors' worth of time that a control group allows, of version 2 or 1. */
static int quota_in(const char *group) {
    char path[1200];
    long long quota = 0, period = 0, unused = 0;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
    if (read_two_numbers(path, &quota, &period) != 2 && !*group) {
        read_two_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
        read_two_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
    }
    return quota > 0 && period > 0 ? (int)MIN((quota + period - 1) / period, MOST_THREADS) : MOST_THREADS;
}

static int quota;

static void find_quota(void) {
    char line[1024], group[1024] = "";
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file))
        sscanf(line, "0::%1023[^\n]", group);
    if (file)
        fclose(file);
    quota = quota_in("");
    for (char *slash = strrchr(group, '/'); slash; slash = strrchr(group, '/')) {
        int own = quota_in(group);
        quota = MIN(quota, own);
        *slash = 0;
    }
}

int cpu_thread_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *asked = getenv("TILEPY_NUM_THREADS");
    if (asked && *asked) {
        char *end = NULL;
        long count = strtol(asked, &end, 10);
        return *end || count < 1 ? 0 : (int)MIN(count, MOST_THREADS);
    }
    pthread_once(&once, find_quota);
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    return (int)MAX(MIN(count, quota), 1);
}

/* ---- The threads ---- */

/* Signals from outside go to the program's own threads. */
static bool start_thread(void *(*work)(void *), void *data) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    bool started = !pthread_create(&thread, &attributes, work, data);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void await_round_after(unsigned round, bool spins) {
    int64_t end = tilepy_clock() + SPIN_NANOSECONDS;
    for (int trips = 1; spins && pool.round == round; trips++) {
        relax();
        spins = trips % 64 || tilepy_clock() < end;
    }
    if (pool.round != round)
        return;
    pthread_mutex_lock(&pool.mutex);
    pool.sleepers++;
    while (pool.round == round)
        pthread_cond_wait(&pool.wake, &pool.mutex);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.mutex);
}

static void *serve(void *unused) {
    for (;;) {
        unsigned round = pool.round;
        pool.busy++;
        Team *team = pool.team;
        bool has_place = team && pool.places-- > 0;
        if (has_place)
            team_help(team);
        pool.busy--;
        await_round_after(round, has_place);
    }
    return unused;
}

static void forget_threads(void) {
    pool = (struct Pool){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}

bool pool_engage(Team *team, int helpers) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (atomic_exchange(&pool.taken, true))
        return false;
    pool.team = team;
    pool.places = helpers;
    pool.round++;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.mutex);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.mutex);
    }
    while (pool.size < helpers && start_thread(serve, NULL))
        pool.size++;
    return true;
}

bool pool_dismiss(void) {
    if (pool.team)
        pool.team = NULL;
    if (pool.busy)
        return false;
    pool.taken = false;
    return true;
}

static void *serve_once(void *data) {
    Team *team = data;
    team_help(team);
    team->extras--;
    return NULL;
}

void pool_add_extra(Team *team) {
    if (team->extras++ >= MOST_EXTRAS || !start_thread(serve_once, team))
        team->extras--;
}
