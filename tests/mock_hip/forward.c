/* Defines the functions that FUNCTIONS lists, and hands their names and arguments to Python. Those that take fewer
 * arguments pass on words that mean nothing. */
#include <stdint.h>

#ifndef FUNCTIONS
#define FUNCTIONS X(hipInit)
#endif

typedef uint64_t Word;
typedef int Handler(const char *name, const Word *arguments);

int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void PyErr_Fetch(void **type, void **value, void **traceback);
void PyErr_Restore(void *type, void *value, void *traceback);

static Handler *handler;

void mock_connect(Handler *to) {
    handler = to;
}

/* The launcher cleans up after a failure with its exception set, which Python code must not see. */
static int forward(const char *name, const Word *arguments) {
    enum { NO_DEVICE = 100 };
    if (!handler) /* in a child process */
        return NO_DEVICE;
    void *type, *value, *traceback;
    int state = PyGILState_Ensure();
    PyErr_Fetch(&type, &value, &traceback);
    int error = handler(name, arguments);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return error;
}

#define X(name)                                                                                                        \
    int name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k) {                 \
        return forward(#name, (const Word[]){a, b, c, d, e, f, g, h, i, j, k});                                        \
    }
FUNCTIONS

const char *hipGetErrorString(int error) {
    return error == 2 ? "out of memory" : "a mock's error";
}
