/* Instructions in which the lanes of a warp exchange values. */
#include "sim/machine.h"

static uint32_t members_of(const Warp *w, const Instr *in, uint32_t lane) {
    uint32_t members = (uint32_t)lane_get(w, in->arg[in->arg_count - 1].reg, lane);
    if (!(members >> lane & 1))
        sim_fault(w, lane, "the lane is not in its own member mask 0x%08x", members);
    return members;
}

Step sim_shuffle(Warp *w, const Instr *in, uint32_t mask) {
    const uint32_t *a = words(w, in->arg[1].reg), *b = words(w, in->arg[2].reg), *c = words(w, in->arg[3].reg);
    uint64_t d[LANES], inside[LANES];
    EACH_ACTIVE (l, mask) {
        uint32_t step = b[l] & 31, segment = c[l] >> 8 & 31, source;
        int bound = (int)((l & segment) | (c[l] & 31 & ~segment));
        switch (in->mode[0]) {
        case MODE_up: source = l - step; break;
        case MODE_down: source = l + step; break;
        case MODE_bfly: source = l ^ step; break;
        default: source = (l & segment) | (step & ~segment);
        }
        inside[l] = in->mode[0] == MODE_up ? (int)source >= bound : (int)source <= bound;
        source = inside[l] ? source : l;
        d[l] = (members_of(w, in, l) & mask) >> source & 1 ? a[source] : UINT32_MAX; /* undefined */
    }
    sim_put(w, in->arg[0].reg, d, mask);
    if (in->arg[0].count > 1)
        sim_put(w, in->arg[0].list[1], inside, mask);
    warp_synchronize(w);
    return STEP_NEXT;
}

static uint64_t vote(Mode mode, uint32_t yes, uint32_t voters) {
    switch (mode) {
    case MODE_all: return yes == voters;
    case MODE_any: return yes != 0;
    case MODE_uni: return yes == voters || !yes;
    default: return yes;
    }
}

Step sim_collective(Warp *w, const Instr *in, uint32_t mask) {
    uint64_t a[LANES], d[LANES], agreed[LANES];
    if (in->arg_count > 2)
        sim_fetch(w, in->arg[1].reg, in->type[0], a);
    uint32_t yes = in->op == I_VOTE ? sim_true_lanes(w, in->arg[1].reg) : 0, previous = 0;
    EACH_ACTIVE (l, mask) {
        uint32_t members = members_of(w, in, l) & mask;
        d[l] = agreed[l] = 0;
        if (in->op == I_VOTE) {
            d[l] = vote(in->mode[0], yes & members, members);
        } else if (in->op == I_ELECT) {
            d[l] = first_lane(members);
            agreed[l] = d[l] == l;
        } else if (in->op == I_MATCH) {
            EACH_ACTIVE (other, members)
                d[l] |= (uint64_t)(a[other] == a[l]) << other;
            agreed[l] = d[l] == members;
            d[l] = in->mode[0] == MODE_all && !agreed[l] ? 0 : d[l];
        } else if (in->op == I_REDUX && members == previous) {
            d[l] = d[first_lane(members)];
        } else if (in->op == I_REDUX) {
            d[l] = a[first_lane(members)];
            EACH_ACTIVE (other, members & (members - 1))
                d[l] = sim_combine(in->mode[0], in->type[0], d[l], a[other], false);
        }
        previous = members;
    }
    if (in->op != I_WARP_SYNC)
        sim_put(w, in->arg[0].reg, d, mask);
    if (in->arg[0].count > 1)
        sim_put(w, in->arg[0].list[1], agreed, mask);
    warp_synchronize(w);
    return STEP_NEXT;
}
