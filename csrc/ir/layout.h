/* Layouts: linear maps over F2 between an element's index (see ir.h) and where the element lives. */
#ifndef TP_IR_LAYOUT_H
#define TP_IR_LAYOUT_H

#include "ir/ir.h"

enum { MAX_THREAD_BITS = 14, MAX_INDEX_BITS = 32 };

/* A tile in registers. Bit t of the thread number (lanes, then warps) selects the index bit `thread[t]`, or none, and
 * then threads that differ in it hold copies. The remaining index bits number a thread's registers, in rising order:
 *     index = (XOR of thread[t] over the thread's set bits) | layout_offset(layout, register).
 * Register order is thus never a choice, and two layouts differ only if threads must exchange data. Interned.
 *
 * After the layouts pass a tile has a layout unless it is an index expression (ranges, splats, and element-wise ops
 * and views of them), which each user evaluates in its own. */
struct Layout {
    int index_bits, thread_bits;
    uint32_t thread[MAX_THREAD_BITS]; /* one bit each, all different, or 0 */
    uint32_t register_mask;
};

const Layout *layout_get(Compile *c, int index_bits, int thread_bits, const uint32_t *thread);
int layout_registers(const Layout *layout);
uint32_t layout_offset(const Layout *layout, int reg);
int layout_register_at(const Layout *layout, uint32_t offset);
/* The thread bits in which holders of one element differ. */
uint32_t layout_copy_bits(const Layout *layout);

/* A linear map: XOR the basis of each set bit. */
typedef struct BitMap {
    int bits;
    uint32_t basis[MAX_INDEX_BITS];
} BitMap;
uint32_t bitmap_apply(const BitMap *map, uint32_t x);

/* From a result index of a VIEW, join or split to the operand index of that element. For a split it leads to the
 * element of the first result; the second's is one higher. */
BitMap view_map(const Op *view);
/* From an index of the type to the index that is left when the axis is dropped. */
BitMap drop_axis_map(const Type *type, int axis);
/* The layout that gives each thread the images of its elements under a map that moves or drops bits. */
const Layout *layout_through(Compile *c, const Layout *layout, const BitMap *map, int index_bits);

/* Field i of a shared_alloc's `folds` says which of the address bits 3 to 6 are flipped by address bit 7 + i. */
enum { FOLD_BITS = 4 };
/* Of a tile in shared memory: from an index to the offset in bytes. */
BitMap shared_layout(const Value *handle);
/* The shared_alloc behind a handle. */
Op *shared_allocation(const Value *handle);
int shared_slot_bytes(const Op *alloc);
/* From one slot to the next: slots are aligned for TMA and for their swizzle. */
int shared_slot_stride(const Op *alloc);

/* log2 of the threads that run a region. */
int thread_bits_in(const Compile *c, const Region *region);

/* ---- dot_layout.c. `side` is 0 for an mma's a, and 1 for its b. ---- */

/* From an index of the result to the index of the operand's element at K = 0. */
BitMap dot_operand_map(const Op *mma, int side);
/* In which tensor cores take an operand from registers. */
const Layout *dot_operand_layout(Compile *c, const Op *mma, int side);

#endif
