/* Element i meets element i ^ flips: register bits are renamed, lane bits shuffled, and warp bits go through scratch.
 */
#include "lower/arithmetic.h"
#include "lower/exchange.h"

static Held partners(const Held *own) {
    const Layout *layout = own->op->layout;
    uint32_t flips = butterfly_flips(own->op), threads = layout_selectors(layout, flips);
    Held held = *own;
    if (threads >> own->l->c->target->lane_bits)
        held = held_stage(&held, layout, 0, 0, flips & ~layout->register_mask);
    else if (threads)
        held = held_shuffle(&held, NULL, threads);
    Held result = held_new(&held, layout);
    for (int reg = 0, partner = subset_number(layout->register_mask, flips); reg < layout_registers(layout); reg++)
        result.of[0][reg] = held.of[0][reg ^ partner];
    return result;
}

/* What the earlier or the later element of a pair keeps. */
static Reg keep(const Held *held, bool is_later, Reg x, Reg y) {
    static const char *const names[] = {"llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax"};
    return emit_intrinsic(&held->l->e, names[(held->op->attr[BUTTERFLY_ORDER] - PAIRS_RISING) ^ is_later], 2,
                          REGS(x, y));
}

/* The thread bit that tells the later element of a pair from the earlier one, or 0. */
static uint32_t deciding_thread_bit(const Op *op) {
    return layout_selectors(op->layout, highest_bit(butterfly_flips(op)));
}

static Held order_pairs(const Held *held) {
    const Op *op = held->op;
    Held other = partners(held), result = held_new(held, op->layout);
    Reg is_earlier = deciding_thread_bit(op) ? thread_matches(held->l, deciding_thread_bit(op), 0) : NULL;
    for (int reg = 0; reg < layout_registers(op->layout); reg++) {
        Reg x = held->of[0][reg], y = other.of[0][reg];
        result.of[0][reg] = is_earlier
                                ? choose(&held->l->e, is_earlier, keep(held, false, x, y), keep(held, true, x, y))
                                : keep(held, layout_offset(op->layout, reg) & highest_bit(butterfly_flips(op)), x, y);
    }
    return result;
}

void lower_butterfly(Lower *l, Op *op) {
    Held held = held_operands(l, op, op->layout);
    held = op->attr[BUTTERFLY_ORDER] ? order_pairs(&held) : partners(&held);
    held_define_results(&held);
}
