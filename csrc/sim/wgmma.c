/* wgmma. Each warp computes its 16 rows at once, but the operation stays in flight until a wait covers its group: its
 * registers are busy, and its reads of shared memory belong to the warpgroup's agent. A group cannot end before all
 * four warps have committed it, so one warp's wait speaks for the warpgroup. */
#include "sim/matrix.h"

enum { GROUP_WARPS = 4 };

typedef struct Descriptor {
    uint32_t address, leading, stride, width, pattern, phase;
    bool transposed;
} Descriptor;

static Warp *leader(const Warp *w) {
    if ((w->index | (GROUP_WARPS - 1)) >= w->run->block_warps)
        sim_fault(w, NO_LANE, "wgmma needs a whole warpgroup of four warps");
    return &w->block->warps[w->index / GROUP_WARPS * GROUP_WARPS];
}

static uint64_t uniform(const Warp *w, Reg r) {
    uint64_t value = lane_get(w, r, 0);
    for (uint32_t l = 1; l < LANES && !r.constant; l++)
        if (lane_get(w, r, l) != value)
            sim_fault(w, l, "the lanes give wgmma different descriptors or predicates");
    return value;
}

static Descriptor read_descriptor(const Warp *w, Reg r, bool transposed) {
    uint64_t bits = uniform(w, r);
    uint32_t width = bits >> 62 ? 256 >> (bits >> 62) : 16;
    return (Descriptor){.address = (uint32_t)(bits & 0x3fff) << 4,
                        .leading = (uint32_t)(bits >> 16 & 0x3fff) << 4,
                        .stride = (uint32_t)(bits >> 32 & 0x3fff) << 4,
                        .width = width,
                        .pattern = width / 16 - 1,
                        .phase = bits >> 49 & 7,
                        .transposed = transposed};
}

/* The 16 bytes at byte `b` of the contiguous axis and position `i` of the other (ISA, "Shared Memory Matrix Layout").
 */
INLINE const uint8_t *read_chunk(Warp *w, Stamp stamp, const Descriptor *d, uint32_t i, uint32_t b) {
    uint32_t at = d->address + i % 8 * d->width;
    if (!d->transposed)
        at += i / 8 * d->stride + (d->pattern ? b : b / 16 * d->leading);
    else if (d->pattern)
        at += i / 8 * d->stride + (b & (d->width - 1)) + (b >> __builtin_ctz(d->width)) * d->leading;
    else
        at += i / 8 * d->leading + b / 16 * d->stride;
    at ^= (((at >> 7) - d->phase) & d->pattern) << 4;
    if (at < SHARED_BASE || at + 16 > w->run->shared_end)
        sim_shared_place(w, NO_LANE, SPACE_SHARED, at, 16, 16);
    sim_note_read(w, stamp, (SharedPlace){w->block, at}, 16);
    return w->block->shared + at;
}

#define SCATTER(T)                                                                                                     \
    for (uint32_t e = 0; e < 16 / sizeof(T); e++)                                                                      \
    raw[16 / sizeof(T) * half + e][i] = ((const T *)chunk)[e]

/* Rows `first` to `first + 7` of A, or those columns of B, as [k][row]. */
static void read_panel(Warp *w, Stamp stamp, const Descriptor *d, PtxType type, uint32_t first, TileB panel) {
    uint32_t raw[MAX_DEPTH][TILE_COLUMNS];
    int bits = ptx_bits(type);
    for (uint32_t k = 0; d->transposed && k < 16; k++) {
        const uint16_t *chunk = (const uint16_t *)read_chunk(w, stamp, d, k, 2 * first);
        for (int i = 0; i < TILE_COLUMNS; i++)
            raw[k][i] = chunk[i];
    }
    for (uint32_t i = 0; !d->transposed && i < TILE_COLUMNS; i++) {
        for (uint32_t half = 0; half < 2; half++) {
            const uint8_t *chunk = read_chunk(w, stamp, d, first + i, 16 * half);
            if (bits == 8)
                SCATTER(uint8_t);
            else if (bits == 16)
                SCATTER(uint16_t);
            else
                SCATTER(uint32_t);
        }
    }
    matrix_decode(type, raw[0], panel[0], 256 / bits * TILE_COLUMNS);
}

static bool is_busy(const Warp *w, Reg r) {
    return w->busy[r.slot] / 2 > w->wgmma_done;
}

static void mark_busy(Warp *w, const Operand *registers, bool accumulator) {
    for (int i = 0; i < registers->count; i++)
        if (!registers->list[i].constant)
            w->busy[registers->list[i].slot] = 2 * w->wgmma_issued + accumulator;
}

Step sim_wgmma(Warp *w, const Instr *in, uint32_t mask) {
    if (mask != ALL_LANES || !w->wgmma_fenced)
        sim_fault(w, NO_LANE,
                  mask != ALL_LANES ? "wgmma needs all 32 lanes" : "no wgmma.fence comes before this wgmma");
    warp_synchronize(w);
    w->wgmma_issued = w->wgmma_committed + 1;
    Stamp stamp = {w->wgmma_issued, (uint32_t)w->pc, (uint16_t)agent_of(leader(w), AGENT_WGMMA), NO_LANE,
                   ACCESS_ASYNC_READ};
    bool in_registers = in->arg[1].count > 1, transposes = in->arg_count > 6;
    TileA a;
    TileB panel;
    if (in_registers) {
        matrix_from_registers(w, &in->arg[1], in->type[1], a);
    } else {
        Descriptor d = read_descriptor(w, in->arg[1].reg, transposes && uniform(w, in->arg[6].reg));
        for (int half = 0; half < 2; half++) {
            read_panel(w, stamp, &d, in->type[1], (uint32_t)(w->index % GROUP_WARPS * TILE_ROWS + 8 * half), panel);
            for (int k = 0; k < in->k; k++)
                for (int row = 0; row < 8; row++)
                    a[8 * half + row][k] = panel[k][row];
        }
    }
    if (in->arg_count > 5 && (int32_t)(uniform(w, in->arg[4].reg) ^ uniform(w, in->arg[5].reg)) < 0)
        for (int row = 0; row < TILE_ROWS; row++)
            for (int k = 0; k < in->k; k++)
                a[row][k] = -a[row][k];
    Descriptor d = read_descriptor(w, in->arg[2].reg, transposes && uniform(w, in->arg[in->arg_count - 1].reg));
    const Operand *addend = uniform(w, in->arg[3].reg) & 1 ? &in->arg[0] : NULL;
    for (int block = 0; block < in->n / TILE_COLUMNS; block++) {
        read_panel(w, stamp, &d, in->type[2], (uint32_t)block * TILE_COLUMNS, panel);
        matrix_accumulate(w, in, a, panel, block, addend);
    }
    if (!w->busy)
        w->busy = NEW_ARRAY(w->run->s, uint32_t, w->run->program->slots);
    mark_busy(w, &in->arg[0], true);
    if (in_registers)
        mark_busy(w, &in->arg[1], false);
    return STEP_NEXT;
}

Step sim_wgmma_group(Warp *w, const Instr *in, uint32_t mask) {
    const Warp *group = leader(w);
    warp_synchronize(w);
    if (in->op == I_WGMMA_FENCE) {
        w->wgmma_fenced = true;
    } else if (in->op == I_WGMMA_COMMIT) {
        w->wgmma_committed++;
    } else {
        uint32_t pending = (uint32_t)lane_get(w, in->arg[0].reg, first_lane(mask));
        if (w->wgmma_committed - w->wgmma_done <= pending)
            return STEP_NEXT;
        uint32_t done = w->wgmma_committed - pending;
        for (int i = 0; i < GROUP_WARPS; i++)
            if (group[i].wgmma_committed < done)
                return STEP_STALL;
        w->wgmma_done = done;
        uint32_t *known = &w->clock[agent_of(group, AGENT_WGMMA)];
        *known = MAX(*known, done);
    }
    return STEP_NEXT;
}

/* How many operands, from the first, the instruction writes. */
static int result_count(const Instr *in) {
    return in->arg_count && in->arg[0].count && !(in->op >= I_BAR && in->op <= I_BARRIER && !(in->flags & HAS_RED));
}

void sim_check_busy(Warp *w, const Instr *in) {
    if (in->op == I_MOV) {
        /* LLVM puts moves around tied operands and ptxas removes them, so a move only renames the register. */
        uint32_t mark = 0;
        for (int i = 0; i < in->arg[1].count; i++)
            mark = MAX(mark, w->busy[in->arg[1].list[i].slot]);
        for (int i = 0; i < in->arg[0].count; i++)
            w->busy[in->arg[0].list[i].slot] = mark & 1 ? mark : 0;
        return;
    }
    for (int i = in->op == I_WGMMA; i < in->arg_count; i++) {
        for (int j = 0; j < in->arg[i].count; j++) {
            Reg r = in->arg[i].list[j];
            if (r.slot && is_busy(w, r) && (w->busy[r.slot] & 1 || i < result_count(in)))
                sim_fault(
                    w, NO_LANE,
                    "this touches %s register of a wgmma that is still in flight; it needs a wgmma.wait_group first",
                    w->busy[r.slot] & 1 ? "an accumulator" : "an A");
        }
    }
}
