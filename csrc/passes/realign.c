/* Marks the loads and stores of narrow elements that are consecutive but start anywhere, as the rows of a matrix of odd
 * width do. The back end then moves whole aligned vectors and shifts the bytes in registers, so that each element stays
 * with the thread that would hold it otherwise and no result depends on an address. Needs the coalesce pass; precedes
 * layouts, which try to give each thread whole vectors of such an access. */
#include "passes/realign.h"

#include "ir/layout.h"
#include "passes/coalesce.h"
#include "passes/fact.h"
#include "passes/passes.h"

/* The two ends of a stored run go element by element, which costs about as much as a warp's vectors do. */
enum { LEAST_LOADED_RUN = 4 * VECTOR_BYTES, LEAST_STORED_RUN = 64 * VECTOR_BYTES, MOST_MASK_DEPTH = 6 };
enum {
    LEAST_LOADED_VECTORS = 2,
    LEAST_STORED_VECTORS = 4
};                                     /* for each thread; with fewer, single elements are faster */
enum { MOST_STORED_BYTES = 64 << 10 }; /* which pass through shared memory */

bool access_is_realigned(const Op *access, const Layout *layout) {
    if ((access->code != OP_LOAD && access->code != OP_STORE) || !access->attr[ATTR_REALIGN] || !layout)
        return false;
    const Type *type = access->operands[ACCESS_VALUE]->type;
    uint32_t vector = (uint32_t)(VECTOR_BYTES / access_bytes(access) - 1)
                      << type_axis_shift(type, (int)access->attr[ATTR_AXIS]);
    return !(vector & ~layout->register_mask) && (access->code == OP_LOAD || !layout_copy_bits(layout));
}

/* Whether the mask changes at few places along these index bits, so that most vectors are whole or empty. */
static bool is_made_of_bounds(Facts *facts, Value *mask, uint32_t bits, int depth) {
    const Op *op = mask->op;
    if (!(bits & ~fact_same(fact_of(facts, mask))))
        return true;
    if (!op || !depth)
        return false;
    if (op_is(op, VIEW)) {
        BitMap map = view_map(op);
        return is_made_of_bounds(facts, op->operands[0], bitmap_apply(&map, bits), depth - 1);
    }
    if (op->code == OP_AND || op->code == OP_OR)
        return is_made_of_bounds(facts, op->operands[0], bits, depth - 1) &&
               is_made_of_bounds(facts, op->operands[1], bits, depth - 1);
    return op->code == OP_CMP &&
           !(bits & ~(fact_of(facts, op->operands[0])->known & fact_of(facts, op->operands[1])->known));
}

static bool is_candidate(const Compile *c, const Op *op) {
    if (op->code != OP_LOAD && op->code != OP_STORE)
        return false;
    int64_t bytes = access_bytes(op);
    /* Neighbouring threads load the same vector, so the second must find it in the L1 cache. */
    if (op->code == OP_LOAD && !access_stays_in_l1(op))
        return false;
    int64_t tile = type_elements(op->operands[ACCESS_VALUE]->type) * bytes;
    int64_t vectors = tile / VECTOR_BYTES >> thread_bits_in(c, op->parent);
    if (op->code == OP_LOAD ? vectors < LEAST_LOADED_VECTORS
                            : vectors < LEAST_STORED_VECTORS || tile > MOST_STORED_BYTES)
        return false;
    return op->attr[ATTR_VECTOR] * bytes <= 2 &&
           op->attr[ATTR_RUN] * bytes >= (op->code == OP_LOAD ? LEAST_LOADED_RUN : LEAST_STORED_RUN);
}

void pass_realign(Compile *c) {
    Facts *facts = NULL;
    FOR_OPS_DEEP (op, c->kernel) {
        if (!feature_on(c, FEATURE_REALIGN) || !is_candidate(c, op))
            continue;
        facts = facts ? facts : facts_find(c);
        Value *mask = op->operands[ACCESS_MASK];
        uint32_t run = (uint32_t)(op->attr[ATTR_RUN] - 1) << type_axis_shift(mask->type, (int)op->attr[ATTR_AXIS]);
        op->attr[ATTR_REALIGN] = is_made_of_bounds(facts, mask, run, MOST_MASK_DEPTH);
        if (!op->attr[ATTR_REALIGN])
            compile_remark(c, op->loc, "%s: not realigned, as the mask may change often along a row",
                           op_table[op->code].name);
    }
}
