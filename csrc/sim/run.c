/* A launch: clusters run one after another, and within one the warps take turns in a seeded order, mostly for as long
 * as they can. A cluster is set aside only when it seems to wait for another, or has run for very long. */
#include "sim/machine.h"

enum {
    SPINS_PER_TURN = 16,
    STEPS_PER_TURN = 1 << 25,
    STEPS_PER_QUESTION = 1 << 16, /* to `interrupted` */
    LONG_RUN = 1 << 16,
    RESIDENT_THREADS = 132 * 2048, /* no more fit on the GPU at once */
    RESIDENT_BLOCKS = 132 * 32,
    MAX_TIMEOUTS = 64,
    MAX_CLUSTER = 16,
    MAX_SHARED_BYTES = 232448,
    REGISTER_FILE = 65536,
};
#define POISON 0xff /* a NaN in every floating-point format */

typedef struct Scheduler {
    Run run;
    int64_t started, total;
    Cluster *resident, *spare;
    int resident_count;
    uint64_t next_question;
} Scheduler;

uint64_t sim_random(Run *run) {
    uint64_t z = run->random += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

void *sim_borrow(Run *run, size_t bytes) {
    int size = log2_ceil(bytes);
    void *record = run->spare[size];
    if (!record)
        return tp_alloc(run->s, (size_t)1 << size);
    run->spare[size] = *(void **)record;
    return record;
}

void sim_return(Run *run, void *record, size_t bytes) {
    void **list = &run->spare[log2_ceil(bytes)];
    *(void **)record = *list;
    *list = record;
}

static void *poisoned(Run *run, size_t bytes) {
    char *memory = tp_alloc(run->s, bytes + 64);
    return memset(memory + (-(uintptr_t)memory & 63), POISON, bytes);
}

static size_t register_bytes(const Run *run) {
    return ((size_t)run->program->slots + 2) * LANES * sizeof(uint32_t);
}

static Cluster *new_cluster(Run *run) {
    Session *s = run->s;
    const SimProgram *program = run->program;
    Cluster *c = NEW(s, Cluster);
    c->blocks = NEW_ARRAY(s, Block, run->cluster_blocks);
    c->warps = NEW_ARRAY(s, Warp, run->cluster_warps);
    c->gathered = sim_new_clock(run);
    c->released = sim_new_clock(run);
    c->agents = AGENT_KINDS * run->cluster_warps;
    for (int rank = 0; rank < run->cluster_blocks; rank++) {
        Block *b = &c->blocks[rank];
        b->rank = rank;
        b->warps = &c->warps[rank * run->block_warps];
        b->shared = poisoned(run, run->shared_end + 16);
        b->shadow = sim_new_shadow(run);
        b->visits = NEW_ARRAY(s, Stamp, run->cluster_warps);
    }
    for (int id = 0; id < run->cluster_warps; id++) {
        Warp *w = &c->warps[id];
        *w = (Warp){.run = run,
                    .cluster = c,
                    .block = &c->blocks[id / run->block_warps],
                    .id = id,
                    .index = id % run->block_warps};
        w->regs = poisoned(run, register_bytes(run));
        w->local = poisoned(run, local_stride(program) * LANES);
        w->clock = sim_new_clock(run);
        sim_preset(w, program->constants.at, program->constants.count);
    }
    return c;
}

/* What each thread has at the start; 0 if ptxas would ignore setmaxnreg. */
static int entry_registers(const Run *run) {
    const SimProgram *program = run->program;
    if (program->most_registers || !program->least_blocks)
        return program->most_registers;
    return MIN(REGISTER_FILE / (run->block_warps * LANES) / program->least_blocks, 256) / 8 * 8;
}

static void start_warp(Warp *w) {
    const Run *run = w->run;
    uint32_t epoch = w->cluster->epoch;
    *w = (Warp){.regs = w->regs,
                .local = w->local,
                .run = w->run,
                .cluster = w->cluster,
                .block = w->block,
                .id = w->id,
                .index = w->index,
                .clock = w->clock,
                .busy = w->busy};
    w->live = w->active = (uint32_t)low_bits(MIN(run->launch->threads - w->index * LANES, LANES));
    w->pc = run->program->kernel->entry;
    w->early = run->launch->early;
    w->register_limit = entry_registers(run);
    w->time = epoch + 1;
    w->wgmma_committed = w->wgmma_issued = w->wgmma_done = w->copy_time = w->bulk_time = epoch;
    for (int i = 0; i < w->cluster->agents; i++)
        w->clock[i] = epoch;
    sim_preset(w, run->program->specials.at, run->program->specials.count);
}

/* Memory is reused as it is: a new epoch makes all that is recorded there the past. */
static Cluster *start_cluster(Scheduler *all) {
    Run *run = &all->run;
    Cluster *c = all->spare ? all->spare : new_cluster(run);
    all->spare = c->next;
    c->next = NULL;
    c->live_warps = run->cluster_warps;
    c->arrived = c->timeouts = 0;
    c->phase = 0;
    const int64_t *grid = run->launch->grid;
    for (int rank = 0; rank < run->cluster_blocks; rank++) {
        Block *b = &c->blocks[rank];
        int64_t number = all->started * run->cluster_blocks + rank;
        b->id[0] = number % grid[0];
        b->id[1] = number / grid[0] % grid[1];
        b->id[2] = number / grid[0] / grid[1];
        b->live_warps = run->block_warps;
        b->spare_registers = 0;
        for (int i = 0; i < NAMED_BARRIERS; i++)
            b->barriers[i] = (Barrier){.gathered = b->barriers[i].gathered};
        memset(b->shared, POISON, run->shared_end);
    }
    for (int id = 0; id < run->cluster_warps; id++)
        start_warp(&c->warps[id]);
    all->started++;
    all->resident_count++;
    return c;
}

static void retire_cluster(Scheduler *all, Cluster *c) {
    for (int id = 0; id < all->run.cluster_warps; id++) {
        const Warp *w = &c->warps[id];
        uint32_t times[] = {w->time, w->wgmma_committed + 1, w->copy_time, w->bulk_time};
        for (int i = 0; i < COUNT_OF(times); i++)
            c->epoch = MAX(c->epoch, times[i]);
        for (int i = 0; !w->index && i < w->block->mbarrier_count; i++)
            c->epoch = MAX(c->epoch, w->block->mbarriers[i]->time);
    }
    all->resident_count--;
    if (c->epoch < 1U << 30) {
        c->next = all->spare;
        all->spare = c;
    }
}

static void allow_interruption(Scheduler *all) {
    const SimLaunch *launch = all->run.launch;
    if (all->run.steps < all->next_question)
        return;
    all->next_question = all->run.steps + STEPS_PER_QUESTION;
    if (launch->interrupted && launch->interrupted(launch->context))
        tp_fail(all->run.s, FAIL_PYTHON, NULL, "the run was interrupted");
}

/* Gives each warp one turn; false if none could do anything. */
static bool run_round(Scheduler *all, Cluster *c) {
    Run *run = &all->run;
    int order[MAX_CLUSTER * 32];
    for (int i = 0; i < run->cluster_warps; i++) {
        int other = (int)((sim_random(run) >> 32) * (uint64_t)(i + 1) >> 32);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    bool moved = false;
    for (int i = 0; i < run->cluster_warps; i++) {
        Warp *w = &c->warps[order[i]];
        if (!w->live || (w->waits_at && !w->released))
            continue;
        uint64_t dice = sim_random(run);
        moved |= sim_run_warp(w, dice & 7 ? LONG_RUN : 1 + (int)(dice >> 8 & 63));
        allow_interruption(all);
    }
    return moved;
}

/* try_wait blocks here, but on a GPU it may also give up, and a program may count on that. */
static void time_out(Cluster *c, int warps) {
    if (++c->timeouts > MAX_TIMEOUTS)
        sim_deadlock(c, "no warp can go on");
    for (int id = 0; id < warps; id++)
        c->warps[id].may_time_out = true;
}

static void run_turn(Scheduler *all, Cluster *c) {
    uint64_t end = all->run.steps + STEPS_PER_TURN;
    for (c->spins = 0; c->live_warps && c->spins < SPINS_PER_TURN && all->run.steps < end;)
        if (!run_round(all, c))
            time_out(c, all->run.cluster_warps);
}

static uint64_t hash_registers(const Scheduler *all) {
    uint64_t hash = 0;
    for (const Cluster *c = all->resident; c; c = c->next)
        for (int id = 0; id < all->run.cluster_warps; id++)
            for (size_t i = 0; i < register_bytes(&all->run) / sizeof(uint32_t); i++)
                hash = hash * UINT64_C(0x100000001b3) + c->warps[id].regs[i];
    return hash;
}

/* Gives each resident cluster a turn, and starts as many again if none of them ends. */
static void run_residents(Scheduler *all) {
    const Run *run = &all->run;
    int most = MAX(MIN(RESIDENT_THREADS / (run->cluster_warps * LANES), RESIDENT_BLOCKS / run->cluster_blocks), 1);
    int starts = MAX(all->resident_count, 1);
    for (Cluster **link = &all->resident;;) {
        if (!*link) {
            if (!starts-- || all->started == all->total || all->resident_count == most)
                return;
            *link = start_cluster(all);
        }
        Cluster *c = *link;
        run_turn(all, c);
        if (c->live_warps) {
            link = &c->next;
        } else {
            *link = c->next;
            retire_cluster(all, c);
            starts = 0;
        }
    }
}

static void check_launch(const Run *run) {
    const SimProgram *program = run->program;
    const SimLaunch *launch = run->launch;
    const char *problem = NULL;
    if (launch->threads < 1 || launch->threads > 1024)
        problem = "a block has 1 to 1024 threads";
    else if ((program->required_threads && launch->threads != program->required_threads) ||
             (program->most_threads && launch->threads > program->most_threads))
        problem = "the number of threads is not the one that the kernel was compiled for";
    else if (launch->shared_bytes < 0 ||
             (int64_t)program->dynamic_shared + launch->shared_bytes > SHARED_BASE + MAX_SHARED_BYTES)
        problem = "no GPU has that much shared memory";
    else if (run->cluster_blocks > MAX_CLUSTER || (program->cluster && program->cluster != run->cluster_blocks))
        problem = "the cluster is too large, or not the one that the kernel was compiled for";
    else if (launch->grid[0] % run->cluster_blocks)
        problem = "the grid is not a whole number of clusters";
    else if (launch->grid[0] > INT32_MAX || launch->grid[1] > UINT16_MAX || launch->grid[2] > UINT16_MAX)
        problem = "the grid is too large";
    else if (program->most_registers * launch->threads > REGISTER_FILE)
        problem = "a block needs more registers than a multiprocessor has";
    if (problem)
        tp_fail(run->s, FAIL_RUN, NULL, "cannot launch %s: %s", program->kernel->name, problem);
}

void sim_run(Session *s, const SimProgram *program, const SimLaunch *launch) {
    Scheduler all = {.run = {.s = s, .program = program, .launch = launch, .random = launch->seed}};
    Run *run = &all.run;
    run->cluster_blocks = MAX(launch->cluster ? launch->cluster : program->cluster, 1);
    check_launch(run);
    if (launch->grid[0] < 1 || launch->grid[1] < 1 || launch->grid[2] < 1)
        return;
    run->block_warps = (launch->threads + LANES - 1) / LANES;
    run->cluster_warps = run->block_warps * run->cluster_blocks;
    run->clock_size = AGENT_KINDS * run->cluster_warps + MAX_MBARRIERS * run->cluster_blocks;
    run->shared_end = program->dynamic_shared + (uint32_t)launch->shared_bytes;
    run->data = tp_copy(s, program->data.data, program->data.length);
    run->params = tp_alloc(s, program->param_bytes);
    for (int i = 0; i < program->kernel->params.count; i++) {
        Place place = program->kernel->params.at[i];
        memcpy(run->params + (place.address - PARAM_BASE), launch->params[i], place.bytes);
    }
    static const SimBuffer no_buffer;
    run->recent[0] = run->recent[1] = &no_buffer;
    all.total = launch->grid[0] / run->cluster_blocks * launch->grid[1] * launch->grid[2];

    /* Blocks that see nothing new for long, and whose registers stay the same, will spin for ever. */
    uint64_t idle = 0, hash = 0;
    while (all.resident || all.started < all.total) {
        uint64_t before = run->fresh_polls + (uint64_t)(2 * all.started - all.resident_count);
        run_residents(&all);
        idle = before == run->fresh_polls + (uint64_t)(2 * all.started - all.resident_count) ? idle + 1 : 0;
        if (idle >= 16 && is_pow2(idle)) {
            uint64_t now = hash_registers(&all);
            if (idle > 16 && now == hash)
                sim_deadlock(all.resident, "every running block waits for a change in memory that none will make");
            hash = now;
        }
    }
}

int sim_parameter_count(const SimProgram *program) {
    return program->kernel->params.count;
}

size_t sim_parameter_bytes(const SimProgram *program, int index) {
    return program->kernel->params.at[index].bytes;
}
