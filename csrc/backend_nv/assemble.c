/* Runs ptxas. It needs about 10 ms to start, so it starts before LLVM does and reads the PTX from a pipe. Its output
 * and log are anonymous files in memory, so nothing is left behind. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: the C library's own switch, for memfd_create and pipe2 */
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend_nv/nv.h"

enum { INPUT, LOG, OUTPUT, FILE_COUNT };
enum { CHILD_OUTPUT = 3 }; /* the descriptor under which ptxas finds OUTPUT */

typedef struct Assembler {
    Compile *c;
    int files[FILE_COUNT]; /* the child's */
    int feed;              /* the other end of INPUT */
    pid_t child;
    struct Assembler *next_fed;
} Assembler;

static _Noreturn void fail_to_run(Compile *c, int error) {
    tp_fail(&c->s, FAIL_ASSEMBLER, c->kernel->loc, "cannot run %s: %s", c->options.assembler_path, strerror(error));
}

static void close_file(int *file) {
    if (*file >= 0)
        close(*file);
    *file = -1;
}

/* ---- The pipe. ptxas waits until every copy of its writing end is closed, so a fork must not keep one. ---- */

static pthread_mutex_t fed_lock = PTHREAD_MUTEX_INITIALIZER;
static Assembler *fed;

static void lock_fed(void) {
    pthread_mutex_lock(&fed_lock);
}

static void unlock_fed(void) {
    pthread_mutex_unlock(&fed_lock);
}

static void drop_fed(void) {
    for (; fed; fed = fed->next_fed)
        close_file(&fed->feed);
    unlock_fed();
}

static void watch_forks(void) {
    pthread_atfork(lock_fed, unlock_fed, drop_fed);
}

/* Returns the reading end, or -1. */
static int open_feed(Assembler *a) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    int ends[2] = {-1, -1};
    lock_fed();
    if (!pipe2(ends, O_CLOEXEC)) {
        a->feed = ends[1];
        a->next_fed = fed;
        fed = a;
    }
    unlock_fed();
    return ends[0];
}

static void close_feed(Assembler *a) {
    lock_fed();
    for (Assembler **link = &fed; *link; link = &(*link)->next_fed)
        if (*link == a) {
            *link = a->next_fed;
            break;
        }
    close_file(&a->feed);
    unlock_fed();
}

/* If ptxas has died, its status tells why; the signal for the broken pipe is swallowed. */
static void write_feed(Assembler *a, const Text *text) {
    sigset_t broken, before;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    for (size_t done = 0; done < text->length;) {
        ssize_t written = write(a->feed, text->data + done, text->length - done);
        if (written < 0 && errno != EINTR) {
            sigtimedwait(&broken, NULL, &(struct timespec){0});
            break;
        }
        done += (size_t)MAX(written, 0);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close_feed(a);
}

/* ---- The process ---- */

/* Moves a new descriptor above those that the child's files take. */
static int out_of_the_way(Compile *c, int file) {
    if (file < 0)
        fail_to_run(c, errno);
    int moved = fcntl(file, F_DUPFD_CLOEXEC, CHILD_OUTPUT + 1), error = errno;
    close(file);
    if (moved < 0)
        fail_to_run(c, error);
    return moved;
}

/* ptxas spends a quarter of a short run in page faults, unless its heap grows in large pages. */
static char **environment(Compile *c) {
    int count = 0;
    while (environ && environ[count])
        count++;
    char **copy = NEW_ARRAY(&c->s, char *, count + 2);
    for (int i = 0; i < count; i++)
        copy[i] = environ[i];
    if (!getenv("GLIBC_TUNABLES"))
        copy[count] = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000:"
                      "glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x40000000";
    return copy;
}

static void spawn(Assembler *a) {
    Compile *c = a->c;
    const char *args[12] = {c->options.assembler_path, "-v", "--gpu-name",     c->target->processor,
                            "/proc/self/fd/0",         "-o", "/proc/self/fd/3"};
    int count = 7;
    if (!c->options.fuse_multiply_add)
        args[count++] = "--fmad=false";
    if (c->options.line_info)
        args[count++] = "--generate-line-info";
    args[count] = NULL;
    char **variables = environment(c);
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        fail_to_run(c, error);
    const int sources[] = {INPUT, LOG, LOG, OUTPUT};
    for (int i = 0; i < COUNT_OF(sources) && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, a->files[sources[i]], i);
    if (!error)
        error = posix_spawnp(&child, args[0], &actions, NULL, (char *const *)args, variables);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail_to_run(c, error);
    a->child = child;
}

/* A process that ignores SIGCHLD gets no status; the missing output then shows a failure. */
static int wait_for(Assembler *a) {
    int status = 0;
    do
        tp_check_interrupt(&a->c->s);
    while (waitpid(a->child, &status, 0) < 0 && errno == EINTR);
    a->child = 0;
    return status;
}

/* The child is killed only while it is known to be ours, as its number may have been reused. */
static void release(void *data) {
    Assembler *a = data;
    close_feed(a);
    if (a->child && waitpid(a->child, NULL, WNOHANG) == 0 && kill(a->child, SIGKILL) == 0)
        while (waitpid(a->child, NULL, 0) < 0 && errno == EINTR)
            continue;
    a->child = 0;
    for (int i = 0; i < FILE_COUNT; i++)
        close_file(&a->files[i]);
}

Assembler *nv_start_assembler(Compile *c) {
    if (!c->options.assembler_path)
        return NULL;
    Assembler *a = NEW(&c->s, Assembler);
    *a = (Assembler){.c = c, .files = {-1, -1, -1}, .feed = -1};
    tp_defer(&c->s, release, a);
    a->files[INPUT] = out_of_the_way(c, open_feed(a));
    a->files[LOG] = out_of_the_way(c, memfd_create("ptxas log", MFD_CLOEXEC));
    a->files[OUTPUT] = out_of_the_way(c, memfd_create("ptxas output", MFD_CLOEXEC));
    spawn(a);
    close_file(&a->files[INPUT]);
    return a;
}

/* ---- The results ---- */

static void read_file(Compile *c, int file, Text *text) {
    char buffer[1 << 14];
    for (ssize_t got = 1; got;) {
        got = pread(file, buffer, sizeof buffer, (off_t)text->length);
        if (got < 0 && errno != EINTR)
            fail_to_run(c, errno);
        text_append(&c->s, text, buffer, (size_t)MAX(got, 0));
    }
}

/* The sum of the numbers that stand before each `unit` in the log. */
static int total_before(const Text *log, const char *unit) {
    int total = 0;
    for (const char *at = strstr(log->data, unit); at; at = strstr(at + 1, unit)) {
        const char *digits = at;
        while (digits > log->data && digits[-1] >= '0' && digits[-1] <= '9')
            digits--;
        total += digits < at ? (int)strtol(digits, NULL, 10) : 0;
    }
    return total;
}

void nv_assemble(Assembler *a) {
    Compile *c = a->c;
    write_feed(a, &c->assembly);
    int status = wait_for(a);
    read_file(c, a->files[LOG], &c->assembler_log);
    read_file(c, a->files[OUTPUT], &c->binary);
    release(a);
    if (WIFSIGNALED(status))
        tp_fail(&c->s, FAIL_ASSEMBLER, c->kernel->loc, "%s was ended by signal %d\n%s", c->options.assembler_path,
                WTERMSIG(status), c->assembler_log.data);
    if (WEXITSTATUS(status) || !c->binary.length)
        tp_fail(&c->s, FAIL_ASSEMBLER, c->kernel->loc, "%s failed with status %d\n%s", c->options.assembler_path,
                WEXITSTATUS(status), c->assembler_log.data);
    const char *used = strstr(c->assembler_log.data, ": Used ");
    c->registers = used ? (int)strtol(used + strlen(": Used "), NULL, 10) : 0;
    c->spill_bytes = total_before(&c->assembler_log, " bytes spill stores");
}
