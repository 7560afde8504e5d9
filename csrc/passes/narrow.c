/* A step of a sort costs half as much inside a thread as between lanes. So a kernel that mostly sorts gets fewer warps
 * than it asked for, if its grid is large enough to fill the GPU all the same. Needs idioms; precedes layouts. */
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/pressure.h"

enum {
    FEWEST_STEPS = 21,   /* a sort of 64 elements */
    THREAD_WORDS = 32,   /* of the largest tile */
    THREAD_BYTES = 384,  /* of all live tiles */
    FEWEST_WARPS = 4096, /* in the grid */
};

/* The 32-bit words of the largest tile, or 0 if the kernel is not of the kind. */
static int64_t sorted_words(const Compile *c) {
    int64_t words = 0;
    int steps = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op_is(op, GPU) || op->code == OP_ASM)
            return 0;
        steps += op->code == OP_BUTTERFLY && op->attr[BUTTERFLY_ORDER];
        if (op->code == OP_BUTTERFLY || op->code == OP_LOAD) {
            const Type *type = op->results[0]->type;
            words = MAX(words, type_elements(type) * MAX(scalar_bytes(type->scalar) / 4, 1));
        }
    }
    return steps >= FEWEST_STEPS ? words : 0;
}

void pass_narrow(Compile *c) {
    int64_t words = feature_on(c, FEATURE_NARROW) ? sorted_words(c) : 0;
    if (!words)
        return;
    int64_t threads = MAX(words / THREAD_WORDS, pressure_peak_bytes(c) / THREAD_BYTES);
    int warps = 1 << MAX(log2_ceil((uint64_t)threads) - c->target->lane_bits, 0);
    if (warps >= c->options.num_warps || !guards_require_programs(c, FEATURE_NARROW, FEWEST_WARPS / warps, INT64_MAX))
        return;
    c->options.num_warps = warps;
    c->plan.threads = warps << c->target->lane_bits;
    compile_remark(c, c->kernel->loc, "kernel: only %d warp%s, so that more of the sort stays in each thread", warps,
                   warps > 1 ? "s" : "");
}
