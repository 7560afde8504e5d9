#include "launcher/work.h"

#include <errno.h>
#include <time.h>

/* Taking the GIL from a busy thread takes 5 ms, so it is done seldom. */
enum { CHECK_EVERY_MS = 100 };

typedef struct Watch {
    PyThreadState *thread;
    int64_t checked_ms;
} Watch;

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool handler_raised(void *Py_UNUSED(context)) {
    return !PyErr_Occurred() && PyErr_CheckSignals() < 0;
}

static bool handler_raised_without_gil(void *context) {
    Watch *watch = context;
    if (errno != EINTR && now_ms() - watch->checked_ms < CHECK_EVERY_MS)
        return false;
    PyEval_RestoreThread(watch->thread);
    bool raised = handler_raised(NULL);
    watch->thread = PyEval_SaveThread();
    watch->checked_ms = now_ms();
    errno = 0;
    return raised;
}

bool work_with_gil(Session *s, void (*work)(void *), void *data) {
    s->interrupted = handler_raised;
    bool done = tp_try(s, work, data);
    s->interrupted = NULL;
    return done;
}

bool work_without_gil(Session *s, void (*work)(void *), void *data) {
    Watch watch = {PyEval_SaveThread(), now_ms()};
    s->interrupted = handler_raised_without_gil;
    s->interrupt_context = &watch;
    bool done = tp_try(s, work, data);
    s->interrupted = NULL;
    s->interrupt_context = NULL;
    PyEval_RestoreThread(watch.thread);
    return done;
}
