/* mbarrier objects. Their state is kept beside shared memory; the eight bytes there hold a mark, and take part in race
 * detection as if init wrote them and every other operation read them. */
#include "sim/machine.h"

enum { MAX_COUNT = (1 << 20) - 1 };
static const uint64_t MARK = UINT64_C(0x7265697272616266);

static Mbarrier *find(SharedPlace at) {
    for (int i = 0; i < at.block->mbarrier_count; i++)
        if (at.block->mbarriers[i]->address == at.address)
            return at.block->mbarriers[i];
    return NULL;
}

Mbarrier *sim_mbarrier_at(Warp *w, uint32_t lane, SharedPlace at, bool later) {
    Mbarrier *m = find(at);
    if (!m || !m->valid || memcmp(at.block->shared + at.address, &MARK, sizeof MARK) != 0)
        sim_fault(w, lane, "the mbarrier at offset %u %s", at.address - SHARED_BASE,
                  m && m->valid ? "was overwritten"
                                : "is not initialized, or nothing orders its use after mbarrier.init");
    Stamp stamp = stamp_now(w, lane, ACCESS_READ);
    stamp.time = later ? 0 : stamp.time;
    sim_note_read(w, stamp, at, sizeof MARK);
    return m;
}

static SharedPlace place_of(Warp *w, const Instr *in, int operand, uint32_t lane) {
    SharedPlace at = sim_shared_place(w, lane, in->space[0], lane_address(w, &in->arg[operand], lane), 8, 8);
    if (at.block != w->block)
        at.block->visits[w->id] = stamp_now(w, lane, ACCESS_READ);
    return at;
}

static int count_in(Warp *w, const Operand *a, uint32_t lane, uint32_t least) {
    uint32_t count = (uint32_t)lane_get(w, a->reg, lane);
    if (count < least || count > MAX_COUNT)
        sim_fault(w, lane, "an mbarrier count is from %u to 2^20 - 1, not %u", least, count);
    return (int)count;
}

void *sim_add_signal(Warp *w, Mbarrier *m, size_t size, void (*finish)(Signal *, Mbarrier *)) {
    Signal *signal = sim_borrow(w->run, size);
    *signal = (Signal){.finish = finish, .warp = w, .pc = w->pc, .size = size};
    *(m->first ? &m->last->next : &m->first) = signal;
    m->last = signal;
    w->cluster->timeouts = 0;
    return signal;
}

static void finish_first(Mbarrier *m) {
    Signal *signal = m->first;
    Warp *w = signal->warp;
    int pc = w->pc;
    m->first = signal->next;
    w->pc = signal->pc; /* so that a fault names the instruction that began it */
    signal->finish(signal, m);
    w->pc = pc;
    sim_return(w->run, signal, signal->size);
}

void sim_retire_mbarrier(Mbarrier *m, const char *event) {
    while (m->first) {
        if (!m->first->optional) {
            m->first->warp->pc = m->first->pc;
            sim_fault(m->first->warp, NO_LANE,
                      "%s before anything has waited for this copy on the mbarrier at offset %u", event,
                      m->address - SHARED_BASE);
        }
        finish_first(m);
    }
    m->valid = false;
}

void sim_mbarrier_update(Warp *w, uint32_t lane, Mbarrier *m, int arrivals, int64_t bytes) {
    if (arrivals > m->pending)
        sim_fault(w, lane, "too many arrivals at the mbarrier at offset %u: phase %u expects %d, and %d are left",
                  m->address - SHARED_BASE, m->phase, m->expected, m->pending);
    m->pending -= arrivals;
    m->bytes += bytes;
    if (m->bytes > MAX_COUNT || m->bytes < -MAX_COUNT)
        sim_fault(w, lane, "the mbarrier at offset %u counts more than 2^20 - 1 bytes", m->address - SHARED_BASE);
    w->cluster->timeouts = 0;
    if (m->pending || m->bytes)
        return;
    m->gathered[m->agent] = m->time++;
    sim_join(w->cluster, m->released, m->gathered);
    m->pending = m->expected;
    m->phase++;
}

static Mbarrier *new_mbarrier(Warp *w, uint32_t lane, SharedPlace at) {
    Block *b = at.block;
    if (b->mbarrier_count == MAX_MBARRIERS)
        sim_fault(w, lane, "the simulator keeps at most %d mbarriers a block", MAX_MBARRIERS);
    Mbarrier *m = b->mbarriers[b->mbarrier_count++] = NEW(w->run->s, Mbarrier);
    *m = (Mbarrier){.block = b,
                    .address = at.address,
                    .agent = w->cluster->agents++,
                    .gathered = sim_new_clock(w->run),
                    .released = sim_new_clock(w->run)};
    return m;
}

Step sim_mbarrier_setup(Warp *w, const Instr *in, uint32_t mask) {
    EACH_ACTIVE (l, mask) {
        SharedPlace at = place_of(w, in, 0, l);
        Mbarrier *m = find(at);
        m = m ? m : new_mbarrier(w, l, at);
        sim_retire_mbarrier(m, in->op == I_MBARRIER_INIT ? "the mbarrier is initialized again"
                                                         : "the mbarrier is invalidated");
        uint64_t mark = in->op == I_MBARRIER_INIT ? MARK : UINT64_MAX;
        sim_note_write(w, stamp_now(w, l, ACCESS_LANDED), at, &mark, sizeof mark);
        if (in->op == I_MBARRIER_INIT) {
            m->expected = m->pending = count_in(w, &in->arg[1], l, 1);
            m->bytes = m->phase = 0;
            m->time = MAX(m->time, w->cluster->epoch) + 1;
            m->valid = true;
        }
    }
    return STEP_NEXT;
}

Step sim_mbarrier_arrive(Warp *w, const Instr *in, uint32_t mask) {
    Mbarrier *barriers[LANES], *previous = NULL;
    EACH_ACTIVE (l, mask)
        barriers[l] = sim_mbarrier_at(w, l, place_of(w, in, 1, l), false);
    EACH_ACTIVE (l, mask) {
        Mbarrier *m = barriers[l];
        bool expects = in->flags & HAS_EXPECT_TX;
        int number = in->arg_count > 2 ? count_in(w, &in->arg[2], l, !expects) : 1, arrivals = expects ? 1 : number;
        if (m != previous)
            sim_release(w, m->gathered);
        previous = m;
        lane_set(w, in->arg[0].reg, l, m->phase);
        m->expected -= in->op == I_MBARRIER_DROP ? arrivals : 0;
        sim_mbarrier_update(w, l, m, arrivals, expects ? number : 0);
    }
    return STEP_NEXT;
}

Step sim_mbarrier_bytes(Warp *w, const Instr *in, uint32_t mask) {
    EACH_ACTIVE (l, mask) {
        int bytes = count_in(w, &in->arg[1], l, 0);
        sim_mbarrier_update(w, l, sim_mbarrier_at(w, l, place_of(w, in, 0, l), false), 0,
                            in->op == I_MBARRIER_EXPECT ? bytes : -bytes);
    }
    return STEP_NEXT;
}

/* Lets the work that the phase waits for finish, but no more. */
static bool phase_is_over(Mbarrier *m, uint64_t phase) {
    while (!((m->phase ^ phase) & 1) && m->first)
        finish_first(m);
    return (m->phase ^ phase) & 1;
}

Step sim_mbarrier_wait(Warp *w, const Instr *in, uint32_t mask) {
    uint64_t over[LANES] = {0}, address = 0;
    Mbarrier *m = NULL;
    bool all = true;
    EACH_ACTIVE (l, mask) {
        bool fresh = !m || lane_address(w, &in->arg[1], l) != address;
        if (fresh) {
            address = lane_address(w, &in->arg[1], l);
            m = sim_mbarrier_at(w, l, place_of(w, in, 1, l), false);
            if (m->block != w->block)
                sim_fault(w, l, "a block cannot wait on another block's mbarrier");
        }
        uint64_t phase = lane_get(w, in->arg[2].reg, l);
        over[l] = phase_is_over(m, phase);
        all &= over[l];
        if (over[l] && fresh)
            sim_join(w->cluster, w->clock, m->released);
    }
    bool gives_up = w->may_time_out || in->op == I_MBARRIER_TEST;
    w->may_time_out = false;
    if (!all && !gives_up)
        return STEP_STALL;
    sim_put(w, in->arg[0].reg, over, mask);
    if (all)
        warp_synchronize(w);
    return all || in->op == I_MBARRIER_TRY ? STEP_NEXT : STEP_SPIN;
}
