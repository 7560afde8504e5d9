/* Parts of a tile in which some register bits are fixed, so that large tiles move a piece at a time. */
#include "lower/lower.h"

Slice slice_of(Compile *c, const Layout *layout, const BitMap *bytes, uint32_t fixed) {
    Slice slice = {.squeeze = {.bits = layout->index_bits}};
    for (int bit = 0; bit < layout->index_bits; bit++)
        if (!(fixed >> bit & 1)) {
            slice.squeeze.basis[bit] = 1U << slice.bytes.bits;
            slice.bytes.basis[slice.bytes.bits++] = bytes->basis[bit];
        }
    slice.layout = layout_through(c, layout, &slice.squeeze, slice.bytes.bits);
    return slice;
}

Slice lower_shared_slice(Lower *l, Scalar scalar, const Layout *layout, const BitMap *bytes, Reg base, uint32_t fixed,
                         uint32_t index) {
    Slice slice = slice_of(l->c, layout, bytes, fixed);
    slice.registers = lower_shared_load(l, scalar, slice.layout, &slice.bytes, base, bitmap_apply(bytes, index));
    return slice;
}

Reg slice_element(const Slice *slice, uint32_t offset) {
    return slice->registers[layout_register_at(slice->layout, bitmap_apply(&slice->squeeze, offset))];
}
