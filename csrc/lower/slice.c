/* Parts of a tile in which some register bits are fixed, so that a large tile is loaded a piece at a time. */
#include "lower/lower.h"
#include "passes/exchange.h"

Slice lower_shared_slice(Lower *l, Scalar scalar, const Layout *layout, const BitMap *bytes, Reg base, uint32_t fixed,
                         uint32_t index) {
    Slice slice = {layout_without(layout, fixed), NULL};
    slice.registers = lower_shared_load(l, scalar, &slice.layout, bytes, base, bitmap_apply(bytes, index));
    return slice;
}

Reg slice_element(const Slice *slice, uint32_t offset) {
    return slice->registers[subset_number(slice->layout.register_mask, offset)];
}
