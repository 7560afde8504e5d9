/* A stand-in for the CUDA driver. It keeps the real one's rules on contexts, limits and graph capture, writes a log of
 * what it is asked, and runs PTX in the simulator. */
#ifndef MOCK_CUDA_H
#define MOCK_CUDA_H

#include "launcher/cuda_api.h"
#include "support/session.h"

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_IMPLICIT = 906,
    INVALID_CLUSTER_SIZE = 912,
};

enum { PROCESSORS = 3, HOST = -1 };

typedef struct Context {
    int device;
    unsigned long long id;
} Context;

typedef struct Allocation {
    uintptr_t begin, end;
    int device; /* or HOST, if it is pinned */
    struct Allocation *next;
} Allocation;

/* Tests set these through ctypes. */
extern int mock_simulates; /* else launches are only checked and logged */
extern int mock_logs;
extern void *mock_captured; /* the stream that a graph is being captured from, in the global mode */

extern Allocation *allocations;

/* What a call needs: CONTEXT, one that is current; NO_CAPTURE, that too, and that no capture forbids it. */
typedef enum Needs { NOTHING, CONTEXT, NO_CAPTURE } Needs;
int enter(const char *symbol, Needs needs);
#define ENTER(needs)                                                                                                   \
    do {                                                                                                               \
        int refused = enter(__func__, needs);                                                                          \
        if (refused)                                                                                                   \
            return refused;                                                                                            \
    } while (0)

Context *current_context(void);
int device_attribute(int device, int attribute);
/* The log holds one JSON object a line. */
void log_text(const char *format, ...) TP_PRINTF(1, 2);
/* Reports an error that comes with an explanation, which cuGetErrorString then gives. */
int explain(int error, const char *text);
void lock(void);
void unlock(void);

#define X(symbol, ...) int symbol(__VA_ARGS__);
CUDA_FUNCTIONS(X)
#undef X

#endif
