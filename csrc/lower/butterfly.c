/* result[i] = operand[i ^ flips]: register bits are renamed, lane bits shuffled, and warp bits go through scratch. */
#include "lower/exchange.h"

void lower_butterfly(Lower *l, Op *op) {
    const Layout *layout = op->layout;
    uint32_t flips = butterfly_flips(op), threads = layout_selectors(layout, flips);
    Held held = held_operands(l, op, layout);
    if (threads >> l->c->target->lane_bits)
        held = held_stage(&held, layout, 0, flips & ~layout->register_mask);
    else if (threads)
        held = held_shuffle(&held, NULL, threads);
    Held result = held_new(&held, layout);
    for (int reg = 0, partner = subset_number(layout->register_mask, flips); reg < layout_registers(layout); reg++)
        result.of[0][reg] = held.of[0][reg ^ partner];
    held_define_results(&result);
}
