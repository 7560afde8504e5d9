/* What generated code and the runtime agree on. */
#ifndef TP_BACKEND_CPU_ABI_H
#define TP_BACKEND_CPU_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Worker Worker; /* one thread's part in a launch */

/* Runs one program. Each parameter takes 64 bits. `ids` holds the program's place and then the grid. `scratch` is
 * aligned to a cache line, and keeps from one program to the next nothing but hints. */
typedef void CpuEntry(const uint64_t *params, const int32_t ids[6], void *scratch, Worker *worker);
#define CPU_ENTRY_SYMBOL "tilepy.kernel"

typedef struct CpuNeeds {
    int64_t scratch_bytes;
    int64_t zeroed_bytes; /* at its start, before a thread runs its first program */
    int64_t flags;
    uint64_t written; /* the parameters that it stores through, as Roots */
} CpuNeeds;
enum {
    NEEDS_ORDER = 1, /* it prints */
    NEEDS_PEERS = 2, /* it may wait for another program */
    NEEDS_TIME = 4,  /* it prints, loops or has large tiles; without this, a program is over in microseconds */
};
#define CPU_NEEDS_SYMBOL "tilepy.needs"

enum {
    CACHE_LINE = 64,
    LOCK_SPAN_BITS = 12,   /* one lock guards the atomics on this many bytes */
    TRIPS_PER_POLL = 4096, /* of a `while` loop that does not wait for others */
};

/* What a thread knows of the slots of one kept factor; see kept.c. Slots are given out in turn, round and round. */
enum { MOST_KEPT = 8, KEY_WORDS = 8, MOST_SLOTS = 2048 };
enum { SLOT_NAMED, SLOT_TO_FILL, SLOT_FILLED };
typedef struct Label {
    uint64_t key[KEY_WORDS];
    int64_t state, extents[2];
} Label;
typedef struct Catalogue {
    uint64_t wanted[KEY_WORDS];
    uint16_t last, by_hash[4 * MOST_SLOTS]; /* guesses, which may be left from anything */
    Label labels[MOST_SLOTS];
} Catalogue;

/* ---- services.c: what generated code calls ---- */

/* A site is strings, each with its terminator: a message; then for each call, from the place itself out to the kernel,
 * "line column end_column", the file and the function; then an empty one. */
_Noreturn void tilepy_fail(Worker *worker, const char *site);
void tilepy_print(Worker *worker, const char *format, ...);
/* Between the trips of a `while` loop. Each ends the program if the launch has failed or was interrupted. */
void tilepy_poll(Worker *worker);
void tilepy_wait(Worker *worker);
/* Releases the lock that the worker holds, if any. The first then takes the one of this address. */
void tilepy_lock(Worker *worker, uint64_t address);
void tilepy_unlock(Worker *worker);
int64_t tilepy_clock(void);
int32_t tilepy_worker_number(const Worker *worker);

/* ---- slots.c ---- */

/* The slot with the wanted key, which is a new one if none has it. `slots` is a power of two. */
int64_t tilepy_find_slot(Worker *worker, int64_t factor, Catalogue *catalogue, int64_t slots);

/* ---- library.c ---- */

/* Types are letters: f, d, and i and l for integers of 32 and 64 bits. */
typedef struct LibraryFunction {
    const char *name, *arguments, *result;
    void (*address)(void);
} LibraryFunction;
/* libdevice's functions; NULL past the last. */
const LibraryFunction *cpu_library_at(int index);

#endif
