/* The simulator's own encoding of the 128 opaque bytes of a tensor map. All zeros is a map that tensormap.replace can
 * fill in. */
#ifndef TP_SIM_TENSOR_MAP_H
#define TP_SIM_TENSOR_MAP_H

#include "sim/sim.h"

enum { TENSOR_MAP_BYTES = 128 };

/* Numbered as in tensormap.replace. */
typedef enum MapElement {
    MAP_U8,
    MAP_U16,
    MAP_U32,
    MAP_S32,
    MAP_U64,
    MAP_S64,
    MAP_F16,
    MAP_F32,
    MAP_F32_FTZ,
    MAP_F64,
    MAP_BF16,
    MAP_TF32,
    MAP_TF32_FTZ,
    MAP_ELEMENTS
} MapElement;

typedef struct EncodedMap {
    uint64_t base;
    uint64_t stride[MAX_MAP_RANK - 1]; /* of the outer axes, in bytes */
    uint64_t extent[MAX_MAP_RANK];
    uint32_t box[MAX_MAP_RANK];
    uint8_t element_stride[MAX_MAP_RANK];
    uint8_t last_axis, element, interleave, nan_fill;
    uint8_t swizzle; /* 0: none; else a width of 16 << swizzle bytes */
    uint8_t unused[18];
} EncodedMap;
_Static_assert(sizeof(EncodedMap) == TENSOR_MAP_BYTES, "a tensor map has 128 bytes");

uint32_t map_element_bytes(const EncodedMap *map);
/* NULL, or the rule that is broken. */
const char *map_check(const EncodedMap *map);

#endif
