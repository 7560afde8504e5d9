/* Writes on every access what is proved of its addresses and mask (ATTR_AXIS to ATTR_MASK_RUN), and says so in a
 * remark. Needs padded shapes. It changes no value, and adds a guard only where that widens a vector or
 * lengthens a run of narrow ones. */
#include "passes/coalesce.h"

#include "passes/fact.h"
#include "passes/passes.h"

enum { WORTHY_RUN_BYTES = 64 }; /* one that saves addresses, and may be realigned */

int access_bytes(const Op *access) {
    return scalar_bytes(access->operands[ACCESS_VALUE]->type->scalar);
}

bool access_stays_in_l1(const Op *access) {
    if (access->code != OP_LOAD)
        return !op_is(access, WRITES);
    int64_t cache = access->attr[ATTR_CACHE];
    return !access->attr[ATTR_VOLATILE] && cache != CACHE_CG && cache != CACHE_CV;
}

/* Log2 of the likely distance between neighbours on the axis that differ at all. */
static int likely_distance(const Fact *pointer, const Type *type, int axis) {
    FOR_BITS (bit, type_axis_mask(type, axis) & ((1U << MAX_TILE_BITS) - 1))
        if (pointer->guess[bit] != GUESS_SAME)
            return pointer->guess[bit];
    return type->shape[axis] > 1 ? INT8_MAX : INT8_MAX + 1;
}

static Grouping along(Facts *facts, const Op *access, int axis) {
    const Type *type = access->operands[ACCESS_POINTER]->type;
    const Fact *pointer = fact_of(facts, access->operands[ACCESS_POINTER]);
    const Fact *mask = fact_of(facts, access->operands[ACCESS_MASK]);
    int bytes = access_bytes(access), run = 1 << fact_run_bits(pointer, type, axis, bytes);
    int vector = MIN(run, VECTOR_BYTES / bytes);
    while (vector > 1 && fact_zeros(pointer, (uint32_t)(vector - 1) << type_axis_shift(type, axis)) <
                             log2_ceil((uint64_t)vector * (uint64_t)bytes))
        vector /= 2;
    int mask_run = 1 << fact_run_bits(mask, type, axis, 0);
    return (Grouping){axis, run, vector, MIN(mask_run, vector), pointer->hopes | mask->hopes};
}

Grouping access_grouping(Facts *facts, const Op *access) {
    const Type *type = access->operands[ACCESS_POINTER]->type;
    const Fact *pointer = fact_of(facts, access->operands[ACCESS_POINTER]);
    Grouping best = {0, 1, 1, 1, 0};
    for (int axis = 0; axis < type->rank; axis++) {
        Grouping next = along(facts, access, axis);
        bool better = next.vector != best.vector ? next.vector > best.vector
                      : next.run != best.run
                          ? next.run > best.run
                          : likely_distance(pointer, type, axis) <= likely_distance(pointer, type, best.axis);
        if (better)
            best = next;
    }
    return best;
}

static bool is_full(Grouping grouping, const Op *access) {
    const Type *type = access->operands[ACCESS_POINTER]->type;
    return grouping.mask_run * access_bytes(access) == VECTOR_BYTES || grouping.mask_run == type_elements(type);
}

Grouping access_best_grouping(Facts *facts, const Op *access) {
    Grouping proved = access_grouping(facts, access);
    if (is_full(proved, access))
        return proved;
    Grouping hoped = access_grouping(facts_hopeful(facts), access);
    bool wider = hoped.vector > proved.vector || (hoped.vector == proved.vector && hoped.mask_run > proved.mask_run);
    bool longer = hoped.vector == proved.vector && hoped.vector * access_bytes(access) < VECTOR_BYTES &&
                  hoped.run * access_bytes(access) >= WORTHY_RUN_BYTES && hoped.run > proved.run;
    return (wider || longer) && facts_rely_on(facts, hoped.hopes) ? hoped : proved;
}

static const char *limit_of(Facts *facts, const Op *access, Grouping grouping) {
    const Type *type = access->operands[ACCESS_POINTER]->type;
    const Fact *pointer = fact_of(facts, access->operands[ACCESS_POINTER]);
    Session *s = &facts_compile(facts)->s;
    int bytes = access_bytes(access), size = log2_ceil((uint64_t)bytes), next = log2_ceil((uint64_t)grouping.vector);
    if (grouping.vector * bytes == VECTOR_BYTES || grouping.vector == type->shape[grouping.axis])
        return grouping.mask_run == grouping.vector ? ""
                                                    : "; the mask may change inside one, which is tested at run time";
    uint32_t group = (2U * (uint32_t)grouping.vector - 1) << type_axis_shift(type, grouping.axis);
    bool likely_run = likely_distance(pointer, type, grouping.axis) == size;
    if (grouping.run > grouping.vector || (likely_run && fact_zeros(pointer, group) <= size + next))
        return tp_format(s, "; no wider, as the addresses are not known to be aligned to %d bytes",
                         2 * grouping.vector * bytes);
    return "; no wider, as the addresses are not known to be consecutive";
}

void pass_coalesce(Compile *c) {
    Facts *facts = facts_find(c);
    FOR_OPS_DEEP (op, c->kernel) {
        if (!op_is(op, ACCESS))
            continue;
        Grouping grouping = access_best_grouping(facts, op);
        op->attr[ATTR_AXIS] = grouping.axis;
        op->attr[ATTR_RUN] = grouping.run;
        op->attr[ATTR_VECTOR] = grouping.vector;
        op->attr[ATTR_MASK_RUN] = grouping.mask_run;
        if (type_elements(op->operands[ACCESS_POINTER]->type) > 1)
            compile_remark(c, op->loc, "%s: vectors of %d bytes along axis %d%s", op_table[op->code].name,
                           grouping.vector * access_bytes(op), grouping.axis, limit_of(facts, op, grouping));
    }
}
