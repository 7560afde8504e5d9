/* Scans. The lowest bits of the axis that are of one kind, registers or lanes, form a run. Each run is scanned, the
 * runs' totals are scanned in the same way, and each run is combined with what precedes it. At the first warp bit the
 * totals go through scratch, once, and every warp finishes the rest for itself.
 *
 * A region has no identity, so an exclusive scan leaves any value in its first position, and users step around that. */
#include "lower/exchange.h"

typedef struct Scan {
    Lower *l;
    uint32_t flip; /* all ones if the scan is reversed: XOR turns a position in the scan into an index, and back */
    uint32_t axis; /* the bits that are left */
    bool exclusive;
} Scan;

static Held scan_bits(Scan scan, const Held *held);

/* What precedes each run. */
typedef struct Carry {
    Held before;
    uint32_t axis; /* the bits above the run; 0 if it is the only one */
    uint32_t flip;
} Carry;

static Held after_carry(const Carry *carry, const Held *held) {
    if (!carry->axis)
        return *held;
    Held combined = held_combine(&carry->before, held);
    uint32_t registers = carry->axis & held->layout.register_mask;
    uint32_t threads = layout_selectors(&held->layout, carry->axis);
    Held first = held_slice(held, registers, carry->flip);
    if (threads) {
        Held others = held_slice(&combined, registers, carry->flip);
        first = held_select(thread_matches(held->l, threads, carry->flip), &first, &others);
    }
    held_insert(&combined, registers & carry->flip, &first);
    return combined;
}

/* The lowest bits of the axis, as far as they are among `kind`. */
static uint32_t lowest_run(uint32_t axis, uint32_t kind) {
    return axis & (lowest_bit(axis & ~kind) - 1);
}

static Carry carry_of(Scan scan, uint32_t run, const Held *totals) {
    Scan above = {scan.l, scan.flip, scan.axis & ~run, true};
    return (Carry){above.axis ? scan_bits(above, totals) : *totals, above.axis, scan.flip};
}

static Held scan_registers(Scan scan, const Held *held) {
    uint32_t run = lowest_run(scan.axis, held->layout.register_mask);
    int count = subset_count(run);
    Held *prefixes = NEW_ARRAY(&scan.l->c->s, Held, count);
    for (int n = 0; n < count; n++) {
        Held next = held_slice(held, run, subset_at(run, n) ^ scan.flip);
        prefixes[n] = n ? held_combine(&prefixes[n - 1], &next) : next;
    }
    Carry carry = carry_of(scan, run, &prefixes[count - 1]);
    Held result = held_new(held, &held->layout);
    for (int n = 0; n < count; n++) {
        Held slice = scan.exclusive && !n ? carry.before : after_carry(&carry, &prefixes[n - scan.exclusive]);
        held_insert(&result, (subset_at(run, n) ^ scan.flip) & run, &slice);
    }
    return result;
}

/* A run of lane bits, and this thread's position in it. */
typedef struct LaneRun {
    Scan scan;
    int count;
    int lanes[MAX_THREAD_BITS];
    uint32_t mask;
    bool in_order; /* the lane bits are consecutive and rising */
    Reg position;
} LaneRun;

static LaneRun lane_run(Scan scan, const Layout *layout, uint32_t bits) {
    LaneRun run = {.scan = scan, .mask = layout_selectors(layout, bits), .in_order = true};
    uint32_t basis[MAX_THREAD_BITS] = {0};
    for (; bits; bits &= bits - 1, run.count++) {
        run.lanes[run.count] = __builtin_ctz(layout_selectors(layout, lowest_bit(bits)));
        run.in_order &= run.lanes[run.count] == run.lanes[0] + run.count;
        basis[run.lanes[run.count]] = 1U << run.count;
    }
    Emit *e = &scan.l->e;
    run.position =
        LLVMBuildXor(e->b, lower_thread_linear(scan.l, basis), emit_i32(e, scan.flip & ((1U << run.count) - 1)), "");
    return run;
}

/* The lane that is `distance` earlier in the run; any lane if there is none. */
static Reg earlier_lane(const LaneRun *run, int distance) {
    Lower *l = run->scan.l;
    Emit *e = &l->e;
    if (run->in_order)
        return LLVMBuildAdd(e->b, l->thread,
                            emit_i32(e, (int64_t)(run->scan.flip ? 1 : -1) * (distance << run->lanes[0])), "");
    Reg earlier = LLVMBuildSub(e->b, run->position, emit_i32(e, distance), "");
    Reg changed = LLVMBuildXor(e->b, earlier, run->position, ""), lane = l->thread;
    for (int i = 0; i < run->count; i++) {
        Reg bit = LLVMBuildAnd(e->b, LLVMBuildLShr(e->b, changed, emit_i32(e, i), ""), emit_i32(e, 1), "");
        lane = LLVMBuildXor(e->b, lane, LLVMBuildShl(e->b, bit, emit_i32(e, run->lanes[i]), ""), "");
    }
    return lane;
}

static Reg has_earlier(const LaneRun *run, int distance) {
    Emit *e = &run->scan.l->e;
    return LLVMBuildICmp(e->b, LLVMIntUGE, run->position, emit_i32(e, distance), "");
}

/* Of the threads that hold copies, only those whose copy bits are `holder` need have the right values. */
static Held scan_warps(Scan scan, const Held *held, uint32_t holder) {
    Layout layout = scan_staged_layout(scan.l->c->target, &held->layout, scan.axis);
    Held staged = held_stage(held, &layout, 0, holder, 0);
    Held scanned = scan_bits(scan, &staged);
    return held_convert_in_warp(&scanned, &held->layout);
}

/* The totals are in the last lane of each run. */
static Carry carry_of_lanes(const LaneRun *run, uint32_t bits, Held totals) {
    Scan scan = run->scan;
    Lower *l = scan.l;
    Emit *e = &l->e;
    uint32_t above = scan.axis & ~bits, last = run->mask & ~scan.flip;
    totals.layout = layout_without(&totals.layout, bits);
    if (lowest_bit(above) & layout_selected(&totals.layout, l->c->target->lane_bits, MAX_THREAD_BITS))
        return (Carry){scan_warps((Scan){l, scan.flip, above, true}, &totals, last), above, scan.flip};
    if (above) {
        Reg others = LLVMBuildAnd(e->b, l->thread, emit_i32(e, (int32_t)~run->mask), "");
        totals = held_shuffle(&totals, LLVMBuildOr(e->b, others, emit_i32(e, last), ""), 0);
    }
    return carry_of(scan, bits, &totals);
}

static Held scan_lanes(Scan scan, const Held *held) {
    uint32_t bits = lowest_run(scan.axis, layout_selected(&held->layout, 0, scan.l->c->target->lane_bits));
    LaneRun run = lane_run(scan, &held->layout, bits);
    Held prefix = *held;
    for (int distance = 1; distance < 1 << run.count; distance *= 2) {
        Held earlier = held_shuffle(&prefix, earlier_lane(&run, distance), 0);
        Held combined = held_combine(&earlier, &prefix);
        prefix = held_select(has_earlier(&run, distance), &combined, &prefix);
    }
    Held within = scan.exclusive ? held_shuffle(&prefix, earlier_lane(&run, 1), 0) : prefix;
    Carry carry = carry_of_lanes(&run, bits, prefix);
    Held result = after_carry(&carry, &within);
    if (scan.exclusive && carry.axis)
        result = held_select(has_earlier(&run, 1), &result, &carry.before);
    result.layout = held->layout;
    return result;
}

static Held scan_bits(Scan scan, const Held *held) {
    uint32_t bit = lowest_bit(scan.axis);
    if (bit & held->layout.register_mask)
        return scan_registers(scan, held);
    if (bit & layout_selected(&held->layout, 0, scan.l->c->target->lane_bits))
        return scan_lanes(scan, held);
    return scan_warps(scan, held, 0);
}

void lower_scan(Lower *l, Op *op) {
    Scan scan = {l, op->attr[SCAN_REVERSE] ? ~0U : 0, type_axis_mask(op->results[0]->type, (int)op->attr[ATTR_AXIS]),
                 false};
    Held held = held_operands(l, op, op->layout);
    if (scan.axis)
        held = scan_bits(scan, &held);
    held_define_results(&held);
}
