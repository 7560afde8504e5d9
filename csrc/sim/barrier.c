/* The named barriers of a block and the barrier of a cluster. Both count warps, and neither waits for one that exited.
 */
#include "sim/machine.h"

static void open_barrier(const Warp *any, Barrier *barrier) {
    Block *b = any->block;
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : b->live_warps))
        return;
    for (Warp *w = b->warps; w < b->warps + any->run->block_warps; w++) {
        if (w->waits_at != barrier || w->released)
            continue;
        sim_join(w->cluster, w->clock, barrier->gathered);
        w->released = true;
        w->votes = barrier->votes;
        w->voters = barrier->voters;
    }
    memset(barrier->gathered, 0, sizeof(uint32_t) * (size_t)any->cluster->agents);
    *barrier = (Barrier){.gathered = barrier->gathered};
}

static void arrive(Warp *w, const Instr *in, uint32_t mask) {
    int votes = (in->flags & HAS_RED) != 0;
    if (in->arg_count < 1 + 2 * votes)
        sim_fault(w, NO_LANE, "too few operands");
    uint32_t id = (uint32_t)lane_get(w, in->arg[votes].reg, first_lane(mask));
    bool counted = in->arg_count > 1 + 2 * votes;
    uint32_t threads = counted ? (uint32_t)lane_get(w, in->arg[votes + 1].reg, first_lane(mask)) : 0;
    if (id >= NAMED_BARRIERS || threads % LANES || (counted && !threads))
        sim_fault(w, NO_LANE, "there is no barrier %u for %u threads: ids are below 16, and counts multiples of 32", id,
                  threads);
    Barrier *barrier = &w->block->barriers[id];
    int expected = (int)(threads / LANES), all = w->run->block_warps;
    if (barrier->arrived && (barrier->expected ? barrier->expected : all) != (expected ? expected : all))
        sim_fault(w, NO_LANE, "warps disagree about how many threads meet at barrier %u", id);
    if (!barrier->gathered)
        barrier->gathered = sim_new_clock(w->run);
    barrier->expected = expected;
    barrier->arrived++;
    barrier->voters += __builtin_popcount(mask);
    if (votes)
        barrier->votes += __builtin_popcount(mask & sim_true_lanes(w, in->arg[in->arg_count - 1].reg));
    warp_synchronize(w);
    sim_release(w, barrier->gathered);
    w->waits_at = in->flags & HAS_ARRIVE ? NULL : barrier;
    w->released = false;
    w->cluster->timeouts = 0;
    open_barrier(w, barrier);
}

Step sim_barrier(Warp *w, const Instr *in, uint32_t mask) {
    if (!w->waits_at) {
        arrive(w, in, mask);
        if (!w->waits_at)
            return STEP_NEXT;
    }
    if (!w->released)
        return STEP_STALL;
    w->waits_at = NULL;
    if (in->flags & HAS_RED) {
        int result = in->mode[0] == MODE_popc  ? w->votes
                     : in->mode[0] == MODE_and ? w->votes == w->voters
                                               : w->votes > 0;
        EACH_ACTIVE (l, mask)
            lane_set(w, in->arg[0].reg, l, (uint64_t)result);
    }
    return STEP_NEXT;
}

static void open_cluster_barrier(Cluster *c) {
    if (!c->arrived || c->arrived < c->live_warps)
        return;
    sim_join(c, c->released, c->gathered);
    c->arrived = 0;
    c->phase++;
}

Step sim_cluster_barrier(Warp *w, const Instr *in, uint32_t mask) {
    (void)mask;
    Cluster *c = w->cluster;
    if (w->in_cluster_barrier == (in->op == I_CLUSTER_ARRIVE))
        sim_fault(w, NO_LANE, "barrier.cluster.arrive and barrier.cluster.wait must alternate");
    if (in->op == I_CLUSTER_ARRIVE) {
        sim_release(w, c->gathered);
        w->cluster_phase = c->phase;
        c->arrived++;
        c->timeouts = 0;
        open_cluster_barrier(c);
    } else if (w->cluster_phase == c->phase) {
        return STEP_STALL;
    } else {
        sim_join(c, w->clock, c->released);
    }
    warp_synchronize(w);
    w->in_cluster_barrier = !w->in_cluster_barrier;
    return STEP_NEXT;
}

void sim_leave_barriers(Warp *w) {
    for (int i = 0; i < NAMED_BARRIERS; i++)
        open_barrier(w, &w->block->barriers[i]);
    if (w->in_cluster_barrier && w->cluster_phase == w->cluster->phase)
        w->cluster->arrived--;
    sim_release(w, w->cluster->gathered);
    open_cluster_barrier(w->cluster);
}
