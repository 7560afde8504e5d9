/* cp.async. A copy is in flight until a wait covers it. Its source is read when it begins and, at random, again when it
 * lands, so that a store to global memory on either side of it shows. */
#include "sim/machine.h"

typedef struct Copy {
    struct Copy *next;
    uint32_t mask, time, bytes;
    int pc;
    uint32_t to[LANES], group[LANES];
    const uint8_t *from[LANES]; /* NULL unless the whole source is read again */
} Copy;

typedef struct CopyArrival {
    Signal signal;
    uint32_t mask, time;
} CopyArrival;

/* Real sources are often off the end of an array when none of their bytes is read. */
static uint32_t source_bytes(Warp *w, const Instr *in, uint32_t lane, uint32_t bytes) {
    if (in->arg_count - ((in->flags & HAS_CACHE_HINT) != 0) < 4)
        return bytes;
    uint32_t value = (uint32_t)lane_get(w, in->arg[3].reg, lane);
    if (in->arg[3].reg.bits == 1)
        return value & 1 ? 0 : bytes;
    if (value > bytes)
        sim_fault(w, lane, "the source size %u is larger than the copy's %u bytes", value, bytes);
    return value;
}

Step sim_copy(Warp *w, const Instr *in, uint32_t mask) {
    uint32_t bytes = (uint32_t)lane_get(w, in->arg[2].reg, first_lane(mask));
    if (bytes != 16 && (in->flags & HAS_CG || (bytes != 4 && bytes != 8)))
        sim_fault(w, first_lane(mask), "cp.async copies 4, 8 or 16 bytes, and .cg only 16; not %u", bytes);
    Copy *copy = sim_borrow(w->run, sizeof *copy);
    *copy = (Copy){.mask = mask, .time = ++w->copy_time, .bytes = bytes, .pc = w->pc};
    bool late = sim_random(w->run) & 1;
    EACH_ACTIVE (l, mask) {
        SharedPlace to = sim_shared_place(w, l, SPACE_SHARED, lane_address(w, &in->arg[0], l), bytes, bytes);
        uint32_t valid = source_bytes(w, in, l, bytes);
        uint8_t data[16] = {0};
        if (valid) {
            const uint8_t *from = sim_global(w, l, lane_address(w, &in->arg[1], l), valid, bytes, false);
            memcpy(data, from, valid);
            copy->from[l] = late && valid == bytes ? from : NULL;
        }
        Stamp stamp = stamp_now(w, l, ACCESS_IN_FLIGHT);
        stamp.time = UINT32_MAX;
        sim_note_write(w, stamp, to, data, bytes);
        copy->to[l] = to.address;
        copy->group[l] = w->copy_groups[l];
    }
    *(w->first_copy ? &w->last_copy->next : &w->first_copy) = copy;
    w->last_copy = copy;
    return STEP_NEXT;
}

/* Lands the lanes' copies up to `time` that at least `behind` commits have followed. Those that a wait covers become
 * writes of their lanes, the others of the warp's copy agent. */
static void land(Warp *w, uint32_t lanes, uint32_t time, uint32_t behind, bool waited) {
    Copy **link = &w->first_copy, *kept = NULL;
    while (*link) {
        Copy *copy = *link;
        EACH_ACTIVE (l, copy->time <= time ? copy->mask & lanes : 0) {
            if (w->copy_groups[l] - copy->group[l] < behind)
                continue;
            Stamp stamp = {waited ? w->time : copy->time, (uint32_t)copy->pc,
                           (uint16_t)agent_of(w, waited ? AGENT_WARP : AGENT_COPY), (uint8_t)l, ACCESS_LANDED};
            sim_note_landed(w, stamp, (SharedPlace){w->block, copy->to[l]}, copy->bytes);
            if (copy->from[l])
                memcpy(w->block->shared + copy->to[l], copy->from[l], copy->bytes);
            copy->mask &= ~(1U << l);
        }
        if (copy->mask) {
            kept = copy;
            link = &copy->next;
        } else {
            *link = copy->next;
            sim_return(w->run, copy, sizeof *copy);
        }
    }
    w->last_copy = kept;
}

Step sim_copy_group(Warp *w, const Instr *in, uint32_t mask) {
    if (in->op != I_COPY_WAIT)
        EACH_ACTIVE (l, mask)
            w->copy_groups[l]++;
    if (in->op == I_COPY_COMMIT)
        return STEP_NEXT;
    uint32_t pending = in->op == I_COPY_WAIT ? (uint32_t)lane_get(w, in->arg[0].reg, first_lane(mask)) : 0;
    land(w, mask, UINT32_MAX, pending + 1, true);
    if (!w->first_copy)
        w->clock[agent_of(w, AGENT_COPY)] = w->copy_time;
    return STEP_NEXT;
}

static void finish_arrival(Signal *signal, Mbarrier *barrier) {
    const CopyArrival *arrival = (const CopyArrival *)signal;
    Warp *w = signal->warp;
    land(w, arrival->mask, arrival->time, 0, false);
    uint32_t *known = &barrier->gathered[agent_of(w, AGENT_COPY)];
    *known = MAX(*known, arrival->time);
    EACH_ACTIVE (l, arrival->mask)
        sim_mbarrier_update(w, l, barrier, 1, 0);
}

Step sim_copy_arrive(Warp *w, const Instr *in, uint32_t mask) {
    CopyArrival *arrival = NULL;
    Mbarrier *previous = NULL;
    EACH_ACTIVE (l, mask) {
        Mbarrier *barrier =
            sim_mbarrier_at(w, l, sim_shared_place(w, l, in->space[0], lane_address(w, &in->arg[0], l), 8, 8), true);
        if (!arrival || barrier != previous) {
            arrival = sim_add_signal(w, barrier, sizeof *arrival, finish_arrival);
            arrival->signal.optional = true;
            arrival->mask = 0;
            arrival->time = w->copy_time;
        }
        previous = barrier;
        arrival->mask |= 1U << l;
        barrier->pending += !(in->flags & HAS_NOINC);
    }
    return STEP_NEXT;
}

void sim_retire_copies(Warp *w) {
    land(w, ALL_LANES, UINT32_MAX, 0, true);
}
