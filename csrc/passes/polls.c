/* Makes a `.cg` load on which a loop may be waiting a `.cv` one. On NVIDIA GPUs both see what other programs store, so
 * kernels poll with either; but only `.cv` tells later passes and LLVM to load again on each trip. */
#include "passes/flow.h"
#include "passes/passes.h"

static bool skips_first_cache(const Op *op) {
    return op->code == OP_LOAD && op->attr[ATTR_CACHE] == CACHE_CG;
}

static bool may_poll(const Op *loop) {
    if (loop->code != OP_LOOP && (loop->code != OP_FOR || flow_is_plain_loop(loop)))
        return false;
    FOR_OPS_DEEP (op, loop)
        if (skips_first_cache(op))
            return true;
    return false;
}

void pass_polls(Compile *c) {
    const ValueList *incoming = NULL;
    FOR_OPS_DEEP (loop, c->kernel) {
        if (!may_poll(loop))
            continue;
        incoming = incoming ? incoming : flow_incoming(c);
        bool *decides = NEW_ARRAY(&c->s, bool, c->value_count);
        FOR_OPS_DEEP (op, loop)
            if (op->code == OP_IF)
                flow_mark_sources(incoming, op->operands[0], decides);
        FOR_OPS_DEEP (op, loop)
            if (skips_first_cache(op) && decides[op->results[0]->id])
                op->attr[ATTR_CACHE] = CACHE_CV;
    }
}
