/* Sets of index bits and thread bits. */
#include "passes/exchange.h"

uint32_t subset_at(uint32_t mask, int number) {
    uint32_t subset = 0;
    for (; number; number >>= 1, mask &= mask - 1)
        subset |= number & 1 ? lowest_bit(mask) : 0;
    return subset;
}

int subset_number(uint32_t mask, uint32_t subset) {
    int number = 0;
    for (subset &= mask; subset; subset &= subset - 1)
        number |= subset_count(mask & (lowest_bit(subset) - 1));
    return number;
}

uint32_t layout_selected(const Layout *layout, int first, int end) {
    uint32_t bits = 0;
    for (int t = first; t < MIN(end, layout->thread_bits); t++)
        bits |= layout->thread[t];
    return bits;
}

uint32_t layout_selectors(const Layout *layout, uint32_t bits) {
    uint32_t threads = 0;
    for (int t = 0; t < layout->thread_bits; t++)
        threads |= layout->thread[t] & bits ? 1U << t : 0;
    return threads;
}

Layout layout_without(const Layout *layout, uint32_t bits) {
    Layout part = *layout;
    part.register_mask &= ~bits;
    for (int t = 0; t < part.thread_bits; t++)
        part.thread[t] &= ~bits;
    return part;
}

uint32_t layout_pair_bit(const Layout *layout, const Type *type) {
    for (int axis = 0; axis < type->rank; axis++) {
        uint32_t mask = type_axis_mask(type, axis), below = layout->register_mask & mask & (layout->thread[0] - 1);
        if (layout->thread[0] & mask && below)
            return lowest_bit(below);
    }
    return lowest_bit(layout->register_mask);
}
