/* The rules of cuTensorMapEncodeTiled. */
#include "sim/tensor_map.h"

#include "ir/ir.h"

uint32_t map_element_bytes(const EncodedMap *map) {
    static const uint8_t bytes[MAP_ELEMENTS] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
    return bytes[map->element];
}

const char *map_check(const EncodedMap *map) {
    if (map->last_axis >= MAX_MAP_RANK || map->element >= MAP_ELEMENTS || map->swizzle > 3)
        return "the rank is 1 to 5, the swizzle 0, 32, 64 or 128 bytes, and the element type a known one";
    if (map->base % 16)
        return "the base address must be a multiple of 16";
    for (int axis = 0; axis <= map->last_axis; axis++) {
        if (map->extent[axis] < 1 || map->extent[axis] > UINT64_C(1) << 32)
            return "each extent must be from 1 to 2^32";
        if (axis && (map->stride[axis - 1] % 16 || map->stride[axis - 1] >> 40))
            return "each stride must be a multiple of 16 from 0 to below 2^40";
        if (map->box[axis] < 1 || map->box[axis] > 256)
            return "each side of the box must be from 1 to 256";
        if (map->element_stride[axis] != 1 || map->interleave)
            return "element strides and interleaved layouts are not modelled";
    }
    uint32_t row = map->box[0] * map_element_bytes(map);
    if (row % 16)
        return "the innermost side of the box must be a multiple of 16 bytes";
    if (map->swizzle && row > 16U << map->swizzle)
        return "the innermost side of the box must not be wider than the swizzle";
    if (map->swizzle && row < 16U << map->swizzle)
        return "a box that is narrower than its swizzle is not modelled";
    return NULL;
}

static MapElement element_of(Scalar scalar) {
    switch (scalar) {
    case TY_F16: return MAP_F16;
    case TY_BF16: return MAP_BF16;
    case TY_F32: return MAP_F32;
    case TY_F64: return MAP_F64;
    default: break;
    }
    int bits = scalar_bits(scalar);
    return bits <= 8 ? MAP_U8 : bits == 16 ? MAP_U16 : bits == 32 ? MAP_U32 : MAP_U64;
}

const char *sim_encode_tensor_map(void *encoded, const TensorMap *map, const Interval *values) {
    if (map->rank < 1 || map->rank > MAX_MAP_RANK)
        return "the rank must be from 1 to 5";
    if (map->swizzle && map->swizzle != 32 && map->swizzle != 64 && map->swizzle != 128)
        return "the swizzle must be 0, 32, 64 or 128 bytes";
    EncodedMap e = {.base = (uint64_t)values[map->base].least,
                    .last_axis = (uint8_t)(map->rank - 1),
                    .element = (uint8_t)element_of(map->scalar),
                    .swizzle = (uint8_t)log2_ceil((uint64_t)map->swizzle / 16)};
    for (int axis = 0; axis < map->rank; axis++) {
        e.extent[axis] = (uint64_t)values[map->extent[axis]].least;
        e.box[axis] = (uint32_t)map->box[axis];
        e.element_stride[axis] = 1;
        if (axis)
            e.stride[axis - 1] = (uint64_t)values[map->stride[axis]].least;
    }
    memcpy(encoded, &e, sizeof e);
    return map_check(&e);
}
