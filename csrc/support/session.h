/* Memory and errors for one piece of work: an arena that is freed at once, and the one error exit. */
#ifndef TP_SUPPORT_SESSION_H
#define TP_SUPPORT_SESSION_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TP_PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* A place in the user's source. Inside an inlined helper, `caller` is the call. Columns count UTF-8 bytes from 0. */
typedef struct Loc {
    const char *file, *function;
    int line, column, end_column;
    const struct Loc *caller;
    int stamp; /* see ir/trace.h */
} Loc;

typedef enum Failure {
    FAIL_NONE,
    FAIL_SOURCE,        /* the kernel is wrong: CompilationError */
    FAIL_STATIC_ASSERT, /* CompileTimeAssertionFailure */
    FAIL_RESOURCES,     /* OutOfResources; see `resource` */
    FAIL_ASSEMBLER,     /* PTXASError */
    FAIL_MEMORY,        /* MemoryError */
    FAIL_PYTHON,        /* a Python exception is already set */
    FAIL_RUN,           /* the simulator found a fault */
    FAIL_INTERNAL,      /* tilepy is wrong */
} Failure;

typedef struct Session {
    struct ArenaChunk *chunks;
    struct Cleanup *cleanups;
    jmp_buf *exit;
    /* May be NULL. If it says yes, it has set a Python exception. */
    bool (*interrupted)(void *context);
    void *interrupt_context;
    Failure failure;
    const Loc *failure_loc; /* may be NULL */
    char message[4096];
    struct {
        const char *name;
        int64_t required, limit;
    } resource;
} Session;

/* Runs `work`; false if it left through tp_fail. Calls may nest. A Session starts zeroed. */
bool tp_try(Session *s, void (*work)(void *), void *data);
_Noreturn void tp_fail(Session *s, Failure kind, const Loc *loc, const char *format, ...) TP_PRINTF(4, 5);
_Noreturn void tp_fail_resources(Session *s, const Loc *loc, const char *name, int64_t required, int64_t limit);
/* Passes on the failure that an inner tp_try caught. */
_Noreturn void tp_rethrow(Session *s);
/* Fails with FAIL_PYTHON if the user has asked to stop. The arena calls it as it grows; so should any long wait. */
void tp_check_interrupt(Session *s);

/* Has `cleanup` run when the session closes, latest first. It runs at once if it cannot be recorded. */
void tp_defer(Session *s, void (*cleanup)(void *), void *data);
void tp_close(Session *s);

/* Zeroed memory, aligned to 16 bytes, that lives until the session closes. */
void *tp_alloc(Session *s, size_t bytes);
void *tp_copy(Session *s, const void *data, size_t bytes);
char *tp_format(Session *s, const char *format, ...) TP_PRINTF(2, 3);
#define NEW(s, T) ((T *)tp_alloc(s, sizeof(T)))
#define NEW_ARRAY(s, T, count) ((T *)tp_alloc(s, sizeof(T) * (size_t)(count)))

/* A growing array in the arena; starts zeroed. */
#define VEC(T)                                                                                                         \
    struct {                                                                                                           \
        T *at;                                                                                                         \
        int count, capacity;                                                                                           \
    }
void *tp_grow(Session *s, void *items, int count, int *capacity, size_t item_bytes);
#define PUSH(s, vec, ...)                                                                                              \
    do {                                                                                                               \
        __typeof__(*(vec).at) pushed_ = __VA_ARGS__;                                                                   \
        (vec).at = tp_grow(s, (vec).at, (vec).count, &(vec).capacity, sizeof(__typeof__(pushed_)));                    \
        (vec).at[(vec).count++] = pushed_;                                                                             \
    } while (0)

/* Growing text, always terminated once anything was added; starts zeroed. */
typedef struct Text {
    char *data;
    size_t length, capacity;
} Text;
void text_append(Session *s, Text *text, const void *data, size_t bytes);
void text_printf(Session *s, Text *text, const char *format, ...) TP_PRINTF(3, 4);

/* A hash map from byte strings, which it copies, to pointers; starts zeroed. It has no iteration, so that output
 * never depends on addresses. Clear the padding of a struct that serves as a key. */
typedef struct Map {
    struct MapEntry **buckets;
    uint32_t count, capacity;
} Map;
void *map_get(const Map *map, const void *key, size_t bytes);
/* The key's value, which is NULL if the key is new. The address stays valid as the map grows. */
void **map_slot(Session *s, Map *map, const void *key, size_t bytes);

static inline bool is_pow2(uint64_t n) {
    return n && !(n & (n - 1));
}
/* The least b with 2^b >= n. */
static inline int log2_ceil(uint64_t n) {
    return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1);
}
static inline int64_t round_up(int64_t n, int64_t multiple) {
    return (n + multiple - 1) / multiple * multiple;
}

#endif
