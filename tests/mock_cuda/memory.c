/* Memory, streams and events. Device memory is host memory, and all work is done when its call returns. */
#include <stdlib.h>
#include <time.h>

#include "mock.h"

enum { ALIGNMENT = 256, DEVICE_ORDINAL = 9 };

Allocation *allocations;

static int allocate(uintptr_t *address, size_t bytes, int device) {
    if (!bytes)
        return INVALID_VALUE;
    Allocation *made = malloc(sizeof *made);
    void *memory = bytes >> 32 ? NULL : aligned_alloc(ALIGNMENT, (size_t)round_up((int64_t)bytes, ALIGNMENT));
    if (!made || !memory) {
        free(made);
        free(memory);
        return OUT_OF_MEMORY;
    }
    *address = (uintptr_t)memory;
    lock();
    *made = (Allocation){*address, *address + bytes, device, allocations};
    allocations = made;
    unlock();
    return 0;
}

static Allocation holder_of(uintptr_t address, size_t bytes) {
    Allocation found = {0};
    lock();
    for (const Allocation *a = allocations; a && !found.begin; a = a->next)
        if (a->begin <= address && address + bytes <= a->end)
            found = *a;
    unlock();
    return found;
}

int mock_allocation_count(void) {
    int count = 0;
    for (const Allocation *a = allocations; a; a = a->next)
        count++;
    return count;
}

int cuMemAlloc_v2(uintptr_t *address, size_t bytes) {
    ENTER(NO_CAPTURE);
    return allocate(address, bytes, current_context()->device);
}

int cuMemAllocHost_v2(uintptr_t *address, size_t bytes) {
    ENTER(NO_CAPTURE);
    return allocate(address, bytes, HOST);
}

int cuMemFree_v2(uintptr_t address) {
    ENTER(NO_CAPTURE);
    lock();
    Allocation **link = &allocations;
    while (*link && (*link)->begin != address)
        link = &(*link)->next;
    Allocation *found = *link;
    if (found) {
        *link = found->next;
        free((void *)address);
    }
    unlock();
    int error = found ? 0 : INVALID_VALUE;
    free(found);
    return error;
}

int cuPointerGetAttribute(void *value, int attribute, unsigned long long address) {
    ENTER(NOTHING);
    Allocation holder = holder_of(address, 1);
    if (holder.begin && attribute == NV_DEVICE_POINTER)
        *(unsigned long long *)value = address;
    else if (holder.begin && attribute == DEVICE_ORDINAL)
        *(int *)value = MAX(holder.device, 0);
    else
        return INVALID_VALUE;
    return 0;
}

static int copy(void *to, const void *from, size_t bytes, const void *on_device) {
    if (!holder_of((uintptr_t)on_device, bytes).begin)
        return INVALID_VALUE;
    memmove(to, from, bytes);
    return 0;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
    ENTER(NO_CAPTURE);
    return copy(to, from, bytes, to);
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    ENTER(NO_CAPTURE);
    return copy(to, from, bytes, from);
}

int cuMemcpyDtoD_v2(void *to, const void *from, size_t bytes) {
    ENTER(NO_CAPTURE);
    return holder_of((uintptr_t)from, bytes).begin ? copy(to, from, bytes, to) : INVALID_VALUE;
}

/* Only the start is filled: this is how timing empties a cache, which there is none of here. */
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) {
    ENTER(CONTEXT);
    if (!holder_of((uintptr_t)to, bytes).begin)
        return INVALID_VALUE;
    memset(to, value, MIN(bytes, 1 << 16));
    return mock_captured && !stream ? CAPTURE_IMPLICIT : 0;
}

int cuCtxSynchronize(void) {
    ENTER(CONTEXT);
    return mock_captured ? CAPTURE_UNSUPPORTED : 0;
}

int cuStreamSynchronize(void *stream) {
    ENTER(CONTEXT);
    lock();
    log_text("{\"call\": \"synchronize\", \"stream\": %zu}\n", (size_t)stream);
    unlock();
    return mock_captured && stream == mock_captured ? CAPTURE_UNSUPPORTED : 0;
}

int cuStreamIsCapturing(void *stream, int *status) {
    ENTER(CONTEXT);
    *status = mock_captured && stream == mock_captured;
    return 0;
}

int cuEventCreate(double **event, unsigned flags) {
    ENTER(CONTEXT);
    *event = calloc(1, sizeof **event);
    return !*event ? OUT_OF_MEMORY : flags & ~7U ? INVALID_VALUE : 0;
}

int cuEventRecord(double *event, void *stream) {
    ENTER(CONTEXT);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *event = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    return mock_captured && !stream ? CAPTURE_IMPLICIT : 0;
}

int cuStreamWaitEvent(void *stream, const double *event, unsigned flags) {
    ENTER(CONTEXT);
    lock();
    log_text("{\"call\": \"wait\", \"stream\": %zu}\n", (size_t)stream);
    unlock();
    return *event > 0 && !flags ? 0 : INVALID_HANDLE;
}

int cuEventSynchronize(const double *event) {
    ENTER(NO_CAPTURE);
    return event ? 0 : INVALID_HANDLE;
}

int cuEventElapsedTime(float *milliseconds, const double *start, const double *end) {
    ENTER(CONTEXT);
    *milliseconds = (float)(*end - *start);
    return *start > 0 && *end > 0 ? 0 : INVALID_HANDLE;
}

int cuEventDestroy_v2(double *event) {
    ENTER(CONTEXT);
    free(event);
    return 0;
}
