/* The state of a running kernel. Blocks run one after another, and the lanes of a wave in lockstep. */
#ifndef TP_SIM_AMD_WAVE_H
#define TP_SIM_AMD_WAVE_H

#include "sim_amd/program.h"

/* What happened to a byte of the LDS, and in which interval between barriers. */
typedef struct Touch {
    uint32_t written, read;
    uint32_t writers, readers; /* a bit for each wave */
    bool was_atomic;
    const Loc *write_loc, *read_loc;
} Touch;

typedef struct Group {
    Session *s;
    const AmdProgram *program;
    const SimLaunch *launch;
    int64_t id[3];
    uint32_t interval, block_counts[3];
    uint8_t *lds;
    Touch *touches;
    VEC(SimBuffer) buffers;
    const SimBuffer *last_buffer;
    uint64_t *spare; /* where a step's results wait if only some lanes take them */
    uint64_t ticks;
} Group;

/* Lanes that stand at the start of one stretch. */
typedef struct Path {
    int stretch;
    uint64_t lanes;
} Path;

typedef struct Wave {
    Group *group;
    int index, lanes;
    uint64_t *slots;
    uint8_t *private_memory;
    const WaveStep *step; /* NULL once the wave has ended */
    uint64_t active;
    bool is_partial, is_waiting;
    int path_count;
    Path paths[MOST_LANES]; /* the lanes that are not active */
} Wave;

#define EVERY_LANE(w) for (int l = 0, lanes_ = (w)->lanes; l < lanes_; l++)
#define ACTIVE_LANES(w)                                                                                                \
    for (uint64_t rest_ = (w)->active, l; rest_ && (l = (uint64_t)__builtin_ctzll(rest_), true); rest_ &= rest_ - 1)

/* An input that the step lacks reads as its last. */
static inline const uint64_t *wave_input(const Wave *w, int index) {
    return w->slots + (ptrdiff_t)w->step->inputs[MIN(index, w->step->input_count - 1)] * w->lanes;
}

/* A step may write every lane of this. */
static inline uint64_t *wave_output(const Wave *w, int index) {
    return w->is_partial ? w->group->spare + (ptrdiff_t)index * w->lanes
                         : w->slots + (ptrdiff_t)w->step->outputs[index] * w->lanes;
}

_Noreturn void wave_fault(const Wave *w, int lane, const char *format, ...) TP_PRINTF(3, 4);

void wave_integers(Wave *w);
void wave_reals(Wave *w);
void wave_memory(Wave *w);
void wave_exchange(Wave *w);
void wave_multiply(Wave *w);

/* ---- reals.c ---- */

void reals_decode(Format format, int count, const uint64_t *bits, double *values);
void reals_encode(Format format, int count, const double *values, uint64_t *bits);

#endif
