/* Reading and writing registers: mov, constants and the special registers. */
#include "sim/machine.h"

enum { MULTIPROCESSORS = 132 };

VECTORIZED static void fetch(const Warp *w, Reg r, PtxType type, uint64_t *values) {
    uint64_t kept = low_bits(ptx_bits(type)), sign = ptx_is_signed(type) ? kept / 2 + 1 : 0, flip = sign ^ r.negated;
    const uint32_t *narrow = words(w, r);
    const uint64_t *wide = longs(w, r);
    if (r.bits == 64)
        EACH_LANE (l)
            values[l] = ((wide[l] & kept) ^ flip) - sign;
    else
        EACH_LANE (l)
            values[l] = ((narrow[l] & kept) ^ flip) - sign;
}

VECTORIZED static void put(Warp *w, Reg r, const uint64_t *values, uint32_t mask) {
    uint32_t *narrow = words(w, r), kept = (uint32_t)low_bits(r.bits);
    if (mask != ALL_LANES)
        EACH_ACTIVE (l, mask)
            lane_set(w, r, l, values[l]);
    else if (r.bits == 64)
        memcpy(narrow, values, sizeof(uint64_t) * LANES);
    else
        EACH_LANE (l)
            narrow[l] = (uint32_t)values[l] & kept;
}

VECTORIZED static uint32_t true_lanes(const uint32_t *values) {
    uint32_t mask = 0;
    for (uint32_t l = 0; l < LANES; l++)
        mask |= (values[l] & 1) << l;
    return mask;
}

void sim_fetch(const Warp *w, Reg r, PtxType type, uint64_t *values) {
    fetch(w, r, type, values);
}

void sim_put(Warp *w, Reg r, const uint64_t *values, uint32_t mask) {
    put(w, r, values, mask);
}

uint32_t sim_true_lanes(const Warp *w, Reg predicate) {
    uint32_t mask = true_lanes(words(w, predicate));
    return predicate.negated ? ~mask : mask;
}

Step sim_move(Warp *w, const Instr *in, uint32_t mask) {
    const Operand *to = &in->arg[0], *from = &in->arg[1];
    int bits = ptx_bits(in->type[0]) * in->vector;
    uint64_t whole[LANES], part[LANES];
    if (to->count == from->count) {
        for (int i = 0; i < to->count; i++) {
            fetch(w, from->list[i], in->type[0], whole);
            put(w, to->list[i], whole, mask);
        }
        return STEP_NEXT;
    }
    EACH_LANE (l)
        whole[l] = 0;
    for (int i = 0; i < from->count; i++) {
        int size = bits / from->count, at = i * size & 63;
        fetch(w, from->list[i], PTX_B64, part);
        EACH_LANE (l)
            whole[l] |= (part[l] & low_bits(size)) << at;
    }
    for (int i = 0; i < to->count; i++) {
        int size = bits / to->count, at = i * size & 63;
        EACH_LANE (l)
            part[l] = whole[l] >> at & low_bits(size);
        put(w, to->list[i], part, mask);
    }
    return STEP_NEXT;
}

/* Blocks and clusters extend along x only. */
static uint64_t preset_value(const Warp *w, const Preset *p, int lane) {
    const Run *run = w->run;
    uint64_t axis = p->value, blocks = axis ? 1 : (uint64_t)run->cluster_blocks, bit = UINT64_C(1) << lane;
    switch (p->special) {
    case SPECIAL_none: return p->value;
    case SPECIAL_tid: return axis ? 0 : (uint64_t)w->index * LANES + (uint64_t)lane;
    case SPECIAL_ntid: return axis ? 1 : (uint64_t)run->launch->threads;
    case SPECIAL_ctaid: return (uint64_t)w->block->id[axis];
    case SPECIAL_nctaid: return (uint64_t)run->launch->grid[axis];
    case SPECIAL_clusterid: return (uint64_t)w->block->id[axis] / blocks;
    case SPECIAL_nclusterid: return (uint64_t)run->launch->grid[axis] / blocks;
    case SPECIAL_cluster_ctaid:
    case SPECIAL_cluster_ctarank: return axis ? 0 : (uint64_t)w->block->rank;
    case SPECIAL_cluster_nctaid:
    case SPECIAL_cluster_nctarank: return blocks;
    case SPECIAL_laneid: return (uint64_t)lane;
    case SPECIAL_warpid: return (uint64_t)w->index;
    case SPECIAL_nwarpid: return 64;
    case SPECIAL_smid: return (uint64_t)w->block->id[0] % MULTIPROCESSORS;
    case SPECIAL_nsmid: return MULTIPROCESSORS;
    case SPECIAL_gridid: return 0;
    case SPECIAL_lanemask_eq: return bit;
    case SPECIAL_lanemask_lt: return bit - 1;
    case SPECIAL_lanemask_le: return 2 * bit - 1;
    case SPECIAL_lanemask_gt: return ~(2 * bit - 1);
    case SPECIAL_lanemask_ge: return ~(bit - 1);
    case SPECIAL_dynamic_smem_size: return (uint64_t)run->launch->shared_bytes;
    case SPECIAL_total_smem_size: return run->shared_end - SHARED_BASE;
    case SPECIAL_globaltimer_hi: return run->steps >> 32;
    default: return run->steps;
    }
}

void sim_preset(Warp *w, const Preset *presets, int count) {
    for (int i = 0; i < count; i++) {
        uint64_t values[LANES];
        Special special = presets[i].special;
        bool varies = special == SPECIAL_tid || special == SPECIAL_laneid ||
                      (special >= SPECIAL_lanemask_eq && special <= SPECIAL_lanemask_ge);
        uint64_t first = preset_value(w, &presets[i], 0);
        for (int l = 0; l < LANES; l++)
            values[l] = varies ? preset_value(w, &presets[i], l) : first;
        put(w, presets[i].reg, values, ALL_LANES);
    }
}

Step sim_read_timer(Warp *w, const Instr *in, uint32_t mask) {
    w->run->steps++;
    sim_preset(w, w->run->program->timers.at, w->run->program->timers.count);
    return sim_move(w, in, mask);
}
