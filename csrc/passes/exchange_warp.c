/* Plans exchanges that stay inside a warp, and weighs them against scratch. */
#include "passes/exchange.h"

/* Two barriers, and the shared memory that is held. */
enum { STAGING_OVERHEAD = 48 };

/* The lane of the senders that will stand for a bit which they have in registers and lane `t` of the receivers
 * selects. A lane that holds copies is cheapest; and the receiver's own lane saves shuffles. */
static uint32_t choose_sender(uint32_t copies, uint32_t tradable, int t) {
    uint32_t lanes = copies ? copies : tradable;
    return lanes & 1U << t ? 1U << t : lowest_bit(lanes);
}

static int shuffling_cost(const Shuffling *plan, int size, const Layout *from, const Layout *to) {
    int words = subset_count(to->register_mask & ~plan->packed) * MAX(size / 4, 1), shuffles = words;
    if (plan->own_lane)
        shuffles -= words / subset_count(to->register_mask & ~from->register_mask);
    int picked = 0;
    for (int t = 0; t < from->thread_bits; t++)
        picked += plan->picked[t] != 0;
    int registers = layout_registers(from);
    return 2 * shuffles + 2 * words * plan->trade_count + registers - (registers >> picked) + (size < 4 ? words : 0);
}

Shuffling plan_shuffling(const Target *target, int size, const Layout *from, const Layout *to) {
    Shuffling plan = {0};
    uint32_t lanes = (1U << target->lane_bits) - 1, copies = layout_copy_bits(from) & lanes, waiting = 0;
    uint32_t tradable = layout_selectors(from, to->register_mask);
    for (int t = 0; t < to->thread_bits; t++) {
        uint32_t bit = to->thread[t];
        if (t >= target->lane_bits && from->thread[t] && from->thread[t] != bit)
            return plan;
        if (!(bit & from->register_mask))
            plan.source[t] = layout_selectors(from, bit) & lanes;
        else if (from->thread[t])
            waiting |= 1U << t;
        else {
            plan.picked[t] = bit;
            plan.source[t] = 1U << t & lanes;
            copies &= ~(1U << t);
        }
    }
    for (; waiting; waiting &= waiting - 1) {
        int t = __builtin_ctz(waiting);
        uint32_t unclaimed = tradable & ~(waiting & ~(1U << t));
        uint32_t sender = choose_sender(copies, unclaimed ? unclaimed : tradable, t);
        if (!sender)
            return plan;
        plan.source[t] = sender;
        if (sender & copies)
            plan.picked[__builtin_ctz(sender)] = to->thread[t];
        else {
            plan.trades[plan.trade_count].sent = to->thread[t];
            plan.trades[plan.trade_count++].received = from->thread[__builtin_ctz(sender)];
        }
        copies &= ~sender;
        tradable &= ~sender;
    }
    plan.possible = plan.own_lane = true;
    for (int t = 0; t < to->thread_bits; t++) {
        plan.source[t] |= copies & 1U << t;
        plan.own_lane &= plan.source[t] == (1U << t & lanes);
    }
    for (uint32_t common = from->register_mask & to->register_mask; size * subset_count(plan.packed) < 4 && common;
         common &= common - 1)
        plan.packed |= lowest_bit(common);
    plan.cost = shuffling_cost(&plan, size, from, to);
    return plan;
}

bool convert_by_shuffles(const Target *target, const Type *type, const Layout *from, const Layout *to) {
    Shuffling plan = plan_shuffling(target, scalar_bytes(type->scalar), from, to);
    if (!plan.possible || plan.cost <= STAGING_OVERHEAD ||
        (plan.own_lane && !(to->register_mask & ~from->register_mask)))
        return plan.possible;
    int cost;
    staging_tile(target, &(Staging){0, *from, *to, 0}, type, &cost);
    return plan.cost <= cost + STAGING_OVERHEAD;
}

/* Each result reads every register that the source has along the axis, so there may be only a few of those. */
bool gather_by_shuffles(const Target *target, const Op *gather) {
    int axis = (int)gather->attr[ATTR_AXIS];
    const Type *source = gather->operands[0]->type, *result = gather->results[0]->type;
    const Layout *from = gather->layout, *to = gather->results[0]->layout;
    BitMap source_rest = drop_axis_map(source, axis), result_rest = drop_axis_map(result, axis);
    for (int t = 0; t < from->thread_bits; t++)
        if (bitmap_apply(&source_rest, from->thread[t]) != bitmap_apply(&result_rest, to->thread[t]))
            return false;
    uint32_t along = type_axis_mask(source, axis);
    int choices = subset_count(along & from->register_mask);
    return !(along & layout_selected(from, target->lane_bits, MAX_THREAD_BITS)) &&
           (choices <= 2 || 3 * choices * layout_registers(to) <= STAGING_OVERHEAD + 2 * layout_registers(from));
}

uint32_t butterfly_flips(const Op *butterfly) {
    const Type *type = butterfly->results[0]->type;
    int axis = (int)butterfly->attr[ATTR_AXIS];
    return (uint32_t)butterfly->attr[BUTTERFLY_MASK] << type_axis_shift(type, axis) & type_axis_mask(type, axis);
}
