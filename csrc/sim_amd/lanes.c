/* The instructions that read other lanes of the wave. A row is 16 lanes, and a bank 4. */
#include "sim_amd/wave.h"

enum { NO_SOURCE = -1 };

static bool is_active(const Wave *w, int lane) {
    return lane != NO_SOURCE && w->active >> lane & 1;
}

static uint64_t read_or(const Wave *w, int input, int lane, uint64_t otherwise) {
    return is_active(w, lane) ? wave_input(w, input)[lane] : otherwise;
}

static int within_quad(int lane, int fields) {
    return (lane & ~3) | (fields >> 2 * (lane & 3) & 3);
}

static int dpp_source(const Wave *w, int lane, int control) {
    int row = lane & ~15, place = lane & 15, amount = control & 15;
    bool is_wide = w->lanes == 64;
    if (control < 0x100)
        return within_quad(lane, control);
    if (control >> 4 == 0x10 && amount)
        return place + amount < 16 ? lane + amount : NO_SOURCE;
    if (control >> 4 == 0x11 && amount)
        return place >= amount ? lane - amount : NO_SOURCE;
    if (control >> 4 == 0x12 && amount)
        return row | ((place - amount) & 15);
    if (control == 0x140 || control == 0x141)
        return lane ^ (control == 0x140 ? 15 : 7);
    if (control == 0x142 && is_wide)
        return row ? row - 1 : NO_SOURCE;
    if (control == 0x143 && is_wide)
        return lane >= 32 ? 31 : NO_SOURCE;
    if (control >> 4 == 0x15)
        return row | amount;
    if (control >> 4 == 0x16 && !is_wide)
        return lane ^ amount;
    wave_fault(w, lane, "the simulator has no model of DPP control %#x on this GPU", (unsigned)control);
}

/* The inputs: the old value, the source, the control, the rows and the banks that take part, and whether a missing
 * source reads as 0. */
static uint64_t move_data(const Wave *w, int lane) {
    uint64_t old = wave_input(w, 0)[lane];
    if (!(wave_input(w, 3)[lane] >> lane / 16 & 1) || !(wave_input(w, 4)[lane] >> lane / 4 % 4 & 1))
        return old;
    return read_or(w, 1, dpp_source(w, lane, (int)wave_input(w, 2)[lane]), wave_input(w, 5)[lane] ? 0 : old);
}

/* Within 32 lanes, the pattern holds masks to and, to or and to xor. */
static int swizzle_source(const Wave *w, int lane, int pattern) {
    if (pattern >> 8 == 0x80)
        return within_quad(lane, pattern);
    if (pattern >> 15)
        wave_fault(w, lane, "the simulator has no model of swizzle %#x", (unsigned)pattern);
    return (lane & 32) | (((lane & pattern & 31) | (pattern >> 5 & 31)) ^ (pattern >> 10 & 31));
}

static uint64_t from_other_row(const Wave *w, int lane) {
    uint64_t selectors = wave_input(w, 3)[lane] << 32 | wave_input(w, 2)[lane];
    int source = ((lane ^ 16) & ~15) | (int)(selectors >> 4 * (lane & 15) & 15);
    return read_or(w, 1, source, wave_input(w, 5)[lane] ? 0 : wave_input(w, 0)[lane]);
}

/* The upper part of the first input changes places with the lower part of the second. */
static uint64_t swap_parts(const Wave *w, int lane, int distance) {
    wave_output(w, 1)[lane] = lane & distance ? wave_input(w, 1)[lane] : read_or(w, 0, lane ^ distance, GARBAGE >> 32);
    return lane & distance ? read_or(w, 1, lane ^ distance, GARBAGE >> 32) : wave_input(w, 0)[lane];
}

static uint64_t transpose(const Wave *w, int lane) {
    uint64_t result = 0;
    for (int e = 0; e < 4; e++)
        result |= (read_or(w, 0, 16 * (lane / 16) + 4 * e + lane % 16 / 4, GARBAGE) >> 16 * (lane % 4) & 0xffff)
                  << 16 * e;
    return result;
}

static uint64_t ballot(const Wave *w) {
    uint64_t votes = 0;
    ACTIVE_LANES (w)
        votes |= wave_input(w, 0)[l] << l;
    return votes;
}

static uint64_t exchange(const Wave *w, int lane) {
    uint64_t x = wave_input(w, 0)[lane], y = wave_input(w, 1)[lane];
    switch ((Exchange)w->step->variant) {
    case FN_BPERMUTE: return read_or(w, 1, (int)(x / 4 % (uint64_t)w->lanes), 0);
    case FN_SWIZZLE: return read_or(w, 0, swizzle_source(w, lane, (int)y), 0);
    case FN_DPP: return move_data(w, lane);
    case FN_OTHER_ROW: return from_other_row(w, lane);
    case FN_SWAP_16: return swap_parts(w, lane, 16);
    case FN_SWAP_32: return swap_parts(w, lane, 32);
    case FN_READ_LANE: return read_or(w, 0, (int)(y % (uint64_t)w->lanes), GARBAGE);
    case FN_READ_FIRST: return wave_input(w, 0)[__builtin_ctzll(w->active)];
    case FN_BALLOT: return ballot(w);
    case FN_COUNT_LOW: return y + (uint64_t)__builtin_popcountll(x & ones(lane));
    case FN_COUNT_HIGH: return y + (uint64_t)__builtin_popcountll(x << 32 & ones(lane));
    default: return transpose(w, lane);
    }
}

void wave_exchange(Wave *w) {
    ACTIVE_LANES (w)
        wave_output(w, 0)[l] = exchange(w, (int)l) & ones(w->step->bits);
}
