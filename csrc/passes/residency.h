/* How blocks with warp roles share a multiprocessor. */
#ifndef TP_PASSES_RESIDENCY_H
#define TP_PASSES_RESIDENCY_H

#include "ir/compile.h"

/* Registers a thread: at the start, then in the producer and in the consumers; 0 where nothing changes. */
typedef struct RegisterSplit {
    int entry, role[2];
} RegisterSplit;
RegisterSplit residency_registers(const Compile *c, const Op *roles, int blocks);
int residency_producer_registers(const Compile *c, const Op *roles);
/* What each thread can have when its block is alone. */
int residency_most_registers(const Compile *c);
/* What the widest instruction needs. ptxas holds it against the count at the start, whatever a role has later. */
int residency_least_registers(const Compile *c);
/* The most blocks that leave the consumers enough registers. */
int residency_by_registers(Compile *c, const Op *roles);
/* The shared memory that each may have. */
int residency_room(const Compile *c, int blocks);
/* Gives the consumers more registers, after the assembler has spilled some; false if they have all there are. */
bool residency_relax(Compile *c);
/* Whether a loop waits for a product and works on the result, so that one warpgroup cannot keep the tensor cores busy.
 */
bool loop_has_arithmetic(const Op *loop);

/* Rough clocks of a multiprocessor for one trip of a loop, and the bytes that the trip takes from rings. */
typedef struct TripCost {
    int64_t products, arithmetic, bytes;
} TripCost;
TripCost trip_cost(const Op *loop);
/* Such a loop is held up by each warp's own instructions, so more warps help it and a skewed schedule does not. */
static inline bool is_arithmetic_bound(TripCost cost) {
    return cost.products && 4 * cost.arithmetic > 3 * cost.products;
}
/* Whether pass_warps may still double the warps. */
bool residency_may_widen(const Compile *c);
/* On an AMD GPU: by how many the live tiles alone exceed what a wave of this block can have. */
int residency_excess_registers(Compile *c);
/* The registers that a load fills in each thread; 0 for any other op. */
int residency_load_words(const Op *op);

#endif
