#include "support/session.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/float_mode.h"

typedef struct ArenaChunk {
    struct ArenaChunk *next;
    size_t used, size;
    _Alignas(16) char data[];
} ArenaChunk;

typedef struct Cleanup {
    struct Cleanup *next;
    void (*run)(void *);
    void *data;
} Cleanup;

enum { CHUNK_BYTES = 1 << 16 };

/* AddressSanitizer sees each allocation in a chunk, with a gap after it. */
#if defined(__SANITIZE_ADDRESS__) || defined(TP_FUZZED)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

bool tp_try(Session *s, void (*work)(void *), void *data) {
    jmp_buf here;
    jmp_buf *outer = s->exit;
    const uint64_t mode = float_mode_enter();
    s->exit = &here;
    if (setjmp(here)) {
        float_mode_leave(mode);
        s->exit = outer;
        return false;
    }
    work(data);
    float_mode_leave(mode);
    s->exit = outer;
    return true;
}

void tp_rethrow(Session *s) {
    longjmp(*s->exit, 1);
}

void tp_fail(Session *s, Failure kind, const Loc *loc, const char *format, ...) {
    char message[sizeof s->message]; /* an argument may be the last message */
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    memcpy(s->message, message, strlen(message) + 1);
    s->failure = kind;
    s->failure_loc = loc;
    tp_rethrow(s);
}

void tp_fail_resources(Session *s, const Loc *loc, const char *name, int64_t required, int64_t limit) {
    s->resource.name = name;
    s->resource.required = required;
    s->resource.limit = limit;
    tp_fail(s, FAIL_RESOURCES, loc, "out of %s: %lld needed, %lld available", name, (long long)required,
            (long long)limit);
}

void tp_check_interrupt(Session *s) {
    if (s->interrupted && s->interrupted(s->interrupt_context))
        tp_fail(s, FAIL_PYTHON, NULL, "interrupted");
}

void tp_defer(Session *s, void (*cleanup)(void *), void *data) {
    Cleanup *entry = malloc(sizeof *entry);
    if (!entry) {
        cleanup(data);
        tp_fail(s, FAIL_MEMORY, NULL, "out of memory");
    }
    *entry = (Cleanup){s->cleanups, cleanup, data};
    s->cleanups = entry;
}

void tp_close(Session *s) {
    while (s->cleanups) {
        Cleanup *entry = s->cleanups;
        s->cleanups = entry->next;
        entry->run(entry->data);
        free(entry);
    }
    while (s->chunks) {
        ArenaChunk *chunk = s->chunks;
        s->chunks = chunk->next;
        free(chunk);
    }
}

void *tp_alloc(Session *s, size_t wanted) {
    if (wanted > SIZE_MAX / 2)
        tp_fail(s, FAIL_MEMORY, NULL, "out of memory");
    size_t bytes = (wanted + GAP_BYTES + 15) & ~(size_t)15;
    ArenaChunk *chunk = s->chunks;
    if (!chunk || chunk->size - chunk->used < bytes) {
        tp_check_interrupt(s);
        bool alone = bytes > CHUNK_BYTES / 4; /* then the open chunk stays open */
        size_t size = alone ? bytes : CHUNK_BYTES;
        ArenaChunk *fresh = calloc(1, sizeof *fresh + size);
        if (!fresh)
            tp_fail(s, FAIL_MEMORY, NULL, "out of memory");
        fresh->size = size;
        ASAN_POISON_MEMORY_REGION(fresh->data, size);
        ArenaChunk **link = alone && chunk ? &chunk->next : &s->chunks;
        fresh->next = *link;
        chunk = *link = fresh;
    }
    void *memory = chunk->data + chunk->used;
    chunk->used += bytes;
    ASAN_UNPOISON_MEMORY_REGION(memory, wanted);
    return memory;
}

void *tp_copy(Session *s, const void *data, size_t bytes) {
    void *copy = tp_alloc(s, bytes + 1);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

void *tp_grow(Session *s, void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity)
        return items;
    if (count > INT32_MAX / 2)
        tp_fail(s, FAIL_MEMORY, NULL, "out of memory");
    int larger = count ? 2 * count : 8;
    void *grown = tp_alloc(s, (size_t)larger * item_bytes);
    *capacity = larger;
    return count ? memcpy(grown, items, (size_t)count * item_bytes) : grown;
}

static char *text_extend(Session *s, Text *text, size_t bytes) {
    if (text->length + bytes >= text->capacity) {
        size_t capacity = 2 * text->length + bytes + 1;
        char *grown = tp_alloc(s, capacity);
        text->data = text->length ? memcpy(grown, text->data, text->length) : grown;
        text->capacity = capacity;
    }
    char *end = text->data + text->length;
    text->length += bytes;
    end[bytes] = 0;
    return end;
}

void text_append(Session *s, Text *text, const void *data, size_t bytes) {
    char *end = text_extend(s, text, bytes);
    if (bytes)
        memcpy(end, data, bytes);
}

static void text_vprintf(Session *s, Text *text, const char *format, va_list measure, va_list write) {
    char small[256];
    int length = vsnprintf(small, sizeof small, format, measure);
    if (length < (int)sizeof small)
        text_append(s, text, small, (size_t)MAX(length, 0));
    else
        vsnprintf(text_extend(s, text, (size_t)length), (size_t)length + 1, format, write);
}

#define APPEND_FORMATTED(s, text, format)                                                                              \
    va_list measure, write;                                                                                            \
    va_start(measure, format);                                                                                         \
    va_start(write, format);                                                                                           \
    text_vprintf(s, text, format, measure, write);                                                                     \
    va_end(measure);                                                                                                   \
    va_end(write)

void text_printf(Session *s, Text *text, const char *format, ...) {
    APPEND_FORMATTED(s, text, format);
}

char *tp_format(Session *s, const char *format, ...) {
    Text text = {0};
    APPEND_FORMATTED(s, &text, format);
    return text.data;
}
