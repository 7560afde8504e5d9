/* Errors, the log, devices and contexts. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mock.h"

static const struct {
    int major, minor, shared_limit;
} devices[] = {{9, 0, 232448}, {8, 0, 166912}, {9, 0, 232448}, {7, 5, 65536}, {12, 1, 101376}};

int mock_simulates = 1, mock_logs = 1, mock_version = 13000;
void *mock_captured;

static pid_t initialized_in;
static Context primaries[COUNT_OF(devices)];
static unsigned long long context_count;
static _Thread_local Context *stack[16];
static _Thread_local int depth, capture_mode;
static bool forked;

/* ---- For tests ---- */

static char failing[64], explanation[4096];
static int failure, explained;
static Session log_session;
static Text log;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) {
    pthread_mutex_lock(&mutex);
}

void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

/* The next call of the function fails. */
void mock_fail(const char *symbol, int error) {
    snprintf(failing, sizeof failing, "%s", symbol);
    failure = error;
}

void log_text(const char *format, ...) {
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (mock_logs)
        text_append(&log_session, &log, text, strlen(text));
}

const char *mock_take_log(void) {
    const char *text = log.length ? log.data : "";
    log.length = 0;
    return text;
}

int explain(int error, const char *text) {
    snprintf(explanation, sizeof explanation, "%s", text);
    return explained = error;
}

Context *current_context(void) {
    return stack[depth];
}

int enter(const char *symbol, Needs needs) {
    if (failure && !strcmp(symbol, failing)) {
        int error = failure;
        failure = 0;
        return error;
    }
    if (forked || (!initialized_in && strcmp(symbol, "cuInit") != 0))
        return NOT_INITIALIZED;
    if (needs != NOTHING && !current_context())
        return INVALID_CONTEXT;
    return needs == NO_CAPTURE && mock_captured && capture_mode != NV_CAPTURE_RELAXED ? CAPTURE_UNSUPPORTED : 0;
}

/* ---- The driver ---- */

int cuGetErrorName(int error, const char **name) {
    *name = error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_MOCK";
    return error > 999 ? INVALID_VALUE : 0;
}

int cuGetErrorString(int error, const char **text) {
    *text = error == explained ? explanation : "the mock refuses";
    return 0;
}

static void note_fork(void) {
    forked = true;
}

int cuInit(unsigned flags) {
    ENTER(NOTHING);
    if (!initialized_in)
        pthread_atfork(NULL, NULL, note_fork);
    initialized_in = getpid();
    return flags ? INVALID_VALUE : 0;
}

int cuDriverGetVersion(int *version) {
    *version = mock_version;
    return 0;
}

int cuDeviceGetCount(int *count) {
    ENTER(NOTHING);
    *count = COUNT_OF(devices);
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    ENTER(NOTHING);
    *device = ordinal;
    return ordinal >= 0 && ordinal < COUNT_OF(devices) ? 0 : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int length, int device) {
    ENTER(NOTHING);
    snprintf(name, (size_t)length, "Mock GPU %d", device);
    return 0;
}

int device_attribute(int device, int attribute) {
    enum { WARP_SIZE = 10, REGISTERS = 12 };
    switch (attribute) {
    case NV_MAJOR: return devices[device].major;
    case NV_MINOR: return devices[device].minor;
    case NV_SHARED_LIMIT: return devices[device].shared_limit;
    case NV_PROCESSORS: return PROCESSORS;
    case WARP_SIZE: return 32;
    case REGISTERS: return 65536;
    default: return 0;
    }
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    ENTER(NOTHING);
    *value = device_attribute(device, attribute);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    ENTER(NOTHING);
    if (!primaries[device].id)
        primaries[device] = (Context){device, ++context_count};
    *context = &primaries[device];
    return 0;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) {
    ENTER(NOTHING);
    Context *made = *context = malloc(sizeof *made);
    if (!made)
        return OUT_OF_MEMORY;
    *made = (Context){device, ++context_count};
    return flags ? INVALID_VALUE : cuCtxPushCurrent_v2(made);
}

int cuCtxGetCurrent(void **context) {
    ENTER(NOTHING);
    *context = current_context();
    return 0;
}

int cuCtxSetCurrent(void *context) {
    ENTER(NOTHING);
    stack[depth] = context;
    return 0;
}

int cuCtxGetDevice(int *device) {
    ENTER(CONTEXT);
    *device = current_context()->device;
    return 0;
}

int cuCtxGetId(void *context, unsigned long long *id) {
    ENTER(NOTHING);
    *id = ((Context *)context)->id;
    return 0;
}

int cuCtxPushCurrent_v2(void *context) {
    ENTER(NOTHING);
    if (!context || depth + 1 == COUNT_OF(stack))
        return INVALID_VALUE;
    stack[++depth] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context) {
    ENTER(CONTEXT);
    *context = stack[depth];
    stack[depth] = NULL;
    depth = MAX(depth - 1, 0);
    return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    ENTER(NOTHING);
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}
