/* Runs ptxas. Its input, output and log are anonymous files in memory, so nothing is left behind. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: the C library's own switch, for memfd_create */
#endif
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend_nv/nv.h"

enum { INPUT, LOG, OUTPUT, FILE_COUNT };
enum { CHILD_OUTPUT = 3 }; /* the descriptor under which ptxas finds OUTPUT */

typedef struct Assembly {
    Compile *c;
    int files[FILE_COUNT];
} Assembly;

static _Noreturn void fail_to_run(Compile *c, int error) {
    tp_fail(&c->s, FAIL_ASSEMBLER, c->kernel->loc, "cannot run %s: %s", c->options.assembler_path, strerror(error));
}

/* Its descriptor is above those that the child's files take. */
static int open_memory_file(Compile *c) {
    int first = memfd_create("tilepy", MFD_CLOEXEC);
    if (first < 0)
        fail_to_run(c, errno);
    int file = fcntl(first, F_DUPFD_CLOEXEC, CHILD_OUTPUT + 1), error = errno;
    close(first);
    if (file < 0)
        fail_to_run(c, error);
    return file;
}

static void write_file(Compile *c, int file, const Text *text) {
    for (size_t done = 0; done < text->length;) {
        ssize_t written = pwrite(file, text->data + done, text->length - done, (off_t)done);
        if (written < 0 && errno != EINTR)
            fail_to_run(c, errno);
        done += (size_t)MAX(written, 0);
    }
}

static void read_file(Compile *c, int file, Text *text) {
    char buffer[1 << 14];
    for (ssize_t got = 1; got;) {
        got = pread(file, buffer, sizeof buffer, (off_t)text->length);
        if (got < 0 && errno != EINTR)
            fail_to_run(c, errno);
        text_append(&c->s, text, buffer, (size_t)MAX(got, 0));
    }
}

static pid_t start(const Assembly *a) {
    Compile *c = a->c;
    const char *args[12] = {c->options.assembler_path, "-v", "--gpu-name",     c->target->processor,
                            "/proc/self/fd/0",         "-o", "/proc/self/fd/3"};
    int count = 7;
    if (!c->options.fuse_multiply_add)
        args[count++] = "--fmad=false";
    if (c->options.line_info)
        args[count++] = "--generate-line-info";
    args[count] = NULL;
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        fail_to_run(c, error);
    const int sources[] = {INPUT, LOG, LOG, OUTPUT};
    for (int i = 0; i < COUNT_OF(sources) && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, a->files[sources[i]], i);
    if (!error)
        error = posix_spawnp(&child, args[0], &actions, NULL, (char *const *)args, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail_to_run(c, error);
    return child;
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

static void run(void *data) {
    Assembly *a = data;
    Compile *c = a->c;
    for (int i = 0; i < FILE_COUNT; i++)
        a->files[i] = open_memory_file(c);
    write_file(c, a->files[INPUT], &c->assembly);
    pid_t child = start(a);
    /* A process that ignores SIGCHLD gets no status; the missing output then shows a failure. */
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    read_file(c, a->files[LOG], &c->assembler_log);
    read_file(c, a->files[OUTPUT], &c->binary);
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

void nv_assemble(Compile *c) {
    if (!c->options.assembler_path)
        return;
    Assembly a = {c, {-1, -1, -1}};
    bool done = tp_try(&c->s, run, &a);
    for (int i = 0; i < FILE_COUNT; i++)
        if (a.files[i] >= 0)
            close(a.files[i]);
    if (!done)
        tp_rethrow(&c->s);
}
