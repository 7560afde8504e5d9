/* The state of a run, and the models of the instructions. Included first by the files that execute them. */
#ifndef TP_SIM_MACHINE_H
#define TP_SIM_MACHINE_H

/* Every test of the compiler runs here, so these files are optimized in development builds too. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(TP_INSTRUMENTED)
#pragma GCC optimize("O3", "no-strict-aliasing", "no-math-errno", "no-trapping-math", "fp-contract=off")
#define INDEPENDENT _Pragma("GCC ivdep")
#else
#define INDEPENDENT
#endif
#if defined(__x86_64__) && defined(__linux__) && !defined(__clang__) && __GNUC__ >= 12 && !defined(TP_INSTRUMENTED)
#define VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define VECTORIZED
#endif
#define INLINE static inline __attribute__((always_inline))

#include "sim/program.h"

#define EACH_LANE(l) INDEPENDENT for (int l = 0; l < LANES; l++)
#define EACH_ACTIVE(l, mask)                                                                                           \
    for (uint32_t rest_##l = (mask), l; rest_##l && (l = __builtin_ctz(rest_##l), 1); rest_##l &= rest_##l - 1)

enum { NAMED_BARRIERS = 16, MAX_MBARRIERS = 256, POLL_SITES = 8, NO_LANE = 255 };

/* Who accesses shared memory. Each warp has one agent of each kind (a warpgroup uses its first warp's AGENT_WGMMA), and
 * each mbarrier has one for the copies that it tracks. A clock holds, for each agent, its last time known to be past.
 * AGENT_FENCED is not an agent: it is the last time of a warp whose stores the async proxy is known to see. */
typedef enum AgentKind { AGENT_WARP, AGENT_FENCED, AGENT_COPY, AGENT_BULK, AGENT_WGMMA, AGENT_KINDS } AgentKind;
typedef uint32_t *Clock;

typedef enum AccessKind {
    ACCESS_READ,
    ACCESS_ASYNC_READ, /* by wgmma or a bulk copy */
    ACCESS_WRITE,
    ACCESS_ATOMIC,
    ACCESS_IN_FLIGHT, /* the write of an asynchronous copy, until it lands */
    ACCESS_LANDED,
} AccessKind;

typedef struct Stamp {
    uint32_t time, pc;
    uint16_t agent;
    uint8_t lane, kind;
} Stamp;

typedef struct Block Block;
typedef struct Cluster Cluster;
typedef struct Run Run;
struct Mbarrier;

/* Asynchronous work that ends by signalling an mbarrier. `finish` runs only once somebody waits there. */
typedef struct Signal {
    struct Signal *next;
    void (*finish)(struct Signal *, struct Mbarrier *);
    Warp *warp;
    int pc;
    size_t size;
    bool optional; /* the block may exit without it */
} Signal;

typedef struct Mbarrier {
    Block *block;
    uint32_t address, phase, time;
    int agent, expected, pending;
    int64_t bytes;
    bool valid;
    Clock gathered, released;
    Signal *first, *last;
} Mbarrier;

typedef struct Barrier {
    int arrived, expected; /* in warps; 0 expects all that have not exited */
    int votes, voters;
    Clock gathered;
} Barrier;

struct Warp {
    uint32_t *regs;
    uint8_t *local;
    Run *run;
    Cluster *cluster;
    Block *block;
    int id, index; /* in the cluster, in the block */

    int pc;
    uint32_t live, active; /* the active lanes are at `pc`, the others at their `lane_pc` */
    int lane_pc[LANES];
    uint32_t carry;
    uint64_t polls[POLL_SITES];
    int register_limit;
    bool early;              /* it is not yet known to come after a griddepcontrol.wait */
    uint32_t grid_wait_time; /* of its own, or 0 */

    Clock clock;
    uint32_t time;
    Barrier *waits_at;
    bool released, may_time_out, in_cluster_barrier;
    int votes, voters;
    uint32_t cluster_phase;

    /* Groups are numbered in the time of their agent. A slot's entry in `busy` is twice the wgmma group that uses it,
     * plus one if it is an accumulator. */
    uint32_t wgmma_committed, wgmma_issued, wgmma_done, *busy;
    bool wgmma_fenced;
    struct Copy *first_copy, *last_copy;
    uint32_t copy_time, copy_groups[LANES];
    struct BulkStore *first_store, *last_store;
    uint32_t bulk_time, bulk_groups[LANES];
};

struct Block {
    Warp *warps;
    int rank, live_warps, spare_registers;
    int64_t id[3];
    uint8_t *shared; /* indexed by address */
    struct Chunk *shadow;
    Barrier barriers[NAMED_BARRIERS];
    Mbarrier *mbarriers[MAX_MBARRIERS];
    int mbarrier_count;
    Stamp *visits; /* each warp of another block's last access here */
};

struct Cluster {
    Cluster *next;
    Block *blocks;
    Warp *warps;
    int live_warps, agents, spins, timeouts;
    uint32_t epoch; /* later than all that happened to the blocks that had this memory before */
    int arrived;
    uint32_t phase;
    Clock gathered, released;
};

struct Run {
    Session *s;
    const SimProgram *program;
    const SimLaunch *launch;
    int block_warps, cluster_blocks, cluster_warps, clock_size;
    uint32_t shared_end;
    uint8_t *params, *data;
    const SimBuffer *recent[2]; /* read, written */
    uint64_t random, steps, fresh_polls;
    void *spare[48]; /* freed records, by the logarithm of their size */
};

#define INSTRUCTION(name, text, model, operands, convergence) Model model;
#include "sim/instructions.def"
#undef INSTRUCTION
Model sim_read_timer;
/* common.c: a faster model for a whole warp, or NULL. */
Model *sim_whole_warp_model(const Instr *in);

INLINE uint32_t *words(const Warp *w, Reg r) {
    return w->regs + (size_t)r.slot * LANES;
}
INLINE uint64_t *longs(const Warp *w, Reg r) {
    return (uint64_t *)words(w, r);
}
INLINE uint64_t low_bits(int bits) {
    return bits >= 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
}
INLINE uint64_t extend(uint64_t value, int bits, bool is_signed) {
    uint64_t sign = is_signed ? UINT64_C(1) << (bits - 1) : 0;
    return ((value & low_bits(bits)) ^ sign) - sign;
}
INLINE uint64_t lane_get(const Warp *w, Reg r, uint32_t lane) {
    return r.bits == 64 ? longs(w, r)[lane] : words(w, r)[lane] ^ r.negated;
}
INLINE void lane_set(Warp *w, Reg r, uint32_t lane, uint64_t value) {
    if (r.bits == 64)
        longs(w, r)[lane] = value;
    else
        words(w, r)[lane] = (uint32_t)(value & low_bits(r.bits));
}
INLINE uint64_t lane_address(const Warp *w, const Operand *a, uint32_t lane) {
    return (lane_get(w, a->reg, lane) + (uint64_t)a->offset) & low_bits(a->reg.bits);
}
INLINE size_t local_stride(const SimProgram *program) {
    return (size_t)round_up(program->local_bytes, 16);
}
INLINE uint32_t first_lane(uint32_t mask) {
    return (uint32_t)__builtin_ctz(mask);
}
INLINE int agent_of(const Warp *w, AgentKind kind) {
    return (int)kind * w->run->cluster_warps + w->id;
}
INLINE Stamp stamp_now(const Warp *w, uint32_t lane, AccessKind kind) {
    return (Stamp){w->time, (uint32_t)w->pc, (uint16_t)w->id, (uint8_t)lane, (uint8_t)kind};
}
/* Orders all that the warp's lanes did before all that they will do. */
INLINE void warp_synchronize(Warp *w) {
    w->clock[w->id] = w->time++;
}

/* registers.c: whole registers as 64-bit values, extended as `type` says and cut to the register's size. */
void sim_fetch(const Warp *w, Reg r, PtxType type, uint64_t *values);
void sim_put(Warp *w, Reg r, const uint64_t *values, uint32_t mask);
uint32_t sim_true_lanes(const Warp *w, Reg predicate);
void sim_preset(Warp *w, const Preset *presets, int count);

/* run.c */
uint64_t sim_random(Run *run);
/* Records that come and go during a run; not zeroed. */
void *sim_borrow(Run *run, size_t bytes);
void sim_return(Run *run, void *record, size_t bytes);

/* warp.c: runs at most `budget` instructions; false if none could run. */
bool sim_run_warp(Warp *w, int budget);
/* Notes what a load or an atomic saw; STEP_SPIN if it saw the same the last time. */
Step sim_polled(Warp *w, uint64_t seen);

/* fault.c: `lane` may be NO_LANE. */
_Noreturn void sim_fault(const Warp *w, uint32_t lane, const char *format, ...) TP_PRINTF(3, 4);
_Noreturn void sim_deadlock(const Cluster *cluster, const char *why);
const char *sim_describe_thread(const Warp *w, uint32_t lane);
const char *sim_describe_line(const Run *run, int pc);

/* memory.c: these check bounds and alignment. */
typedef struct SharedPlace {
    Block *block;
    uint32_t address;
} SharedPlace;
SharedPlace sim_shared_place(Warp *w, uint32_t lane, Space space, uint64_t address, uint32_t bytes, uint32_t alignment);
uint8_t *sim_global(Warp *w, uint32_t lane, uint64_t address, uint64_t bytes, uint32_t alignment, bool write);
/* Any state space; shared memory is checked for races too. */
void sim_read(Warp *w, uint32_t lane, Space space, uint64_t address, void *data, uint32_t bytes);
void sim_write(Warp *w, uint32_t lane, Space space, uint64_t address, const void *data, uint32_t bytes);
/* Lays the lane's values of a vector operand side by side. */
void sim_pack_lane(const Warp *w, const Operand *values, uint32_t lane, int element_bytes, uint8_t *data);
/* What an atomic operation leaves in memory. */
uint64_t sim_combine(Mode mode, PtxType type, uint64_t old, uint64_t value, bool flush);

/* races.c: shared-memory accesses of `bytes` bytes, a power of two or a multiple of 16, aligned likewise. */
struct Chunk *sim_new_shadow(Run *run);
void sim_note_read(Warp *w, Stamp stamp, SharedPlace at, uint32_t bytes);
/* Stores `data` too, unless it is NULL. */
void sim_note_write(Warp *w, Stamp stamp, SharedPlace at, const void *data, uint32_t bytes);
/* The write in flight that `w` began there is now the write `stamp`. */
void sim_note_landed(const Warp *w, Stamp stamp, SharedPlace at, uint32_t bytes);
Clock sim_new_clock(Run *run);
void sim_join(const Cluster *cluster, Clock into, const uint32_t *from);
void sim_release(Warp *w, Clock into);

/* barrier.c */
void sim_leave_barriers(Warp *w);

/* mbarrier.c */
/* With `later`, the use is that of a Signal, which needs no other order with the barrier's end. */
Mbarrier *sim_mbarrier_at(Warp *w, uint32_t lane, SharedPlace at, bool later);
/* A new record of `size` bytes that begins with a Signal, queued on the barrier. */
void *sim_add_signal(Warp *w, Mbarrier *barrier, size_t size, void (*finish)(Signal *, Mbarrier *));
void sim_mbarrier_update(Warp *w, uint32_t lane, Mbarrier *barrier, int arrivals, int64_t bytes);
void sim_retire_mbarrier(Mbarrier *barrier, const char *event);

/* copy.c, bulk.c: what is left of a warp's asynchronous work when its block exits. */
void sim_retire_copies(Warp *w);
void sim_retire_stores(Warp *w);

/* wgmma.c: fails if the instruction touches a register of a wgmma in flight. */
void sim_check_busy(Warp *w, const Instr *in);

/* print.c: false if the function is not one that the driver provides. */
bool sim_call_builtin(Warp *w, const PtxFunction *function, uint32_t mask);

#endif
