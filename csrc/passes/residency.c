#include "passes/residency.h"

#include "ir/layout.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/pressure.h"

enum { REGISTER_FILE = 65536, RESERVED_PER_BLOCK = 1024, MOST_CONSUMER_WARPS = 16 };
enum { MOST_REGISTERS = 255, UNCOUNTED_REGISTERS = 28 }; /* addresses, counters and temporaries */

static int registers_needed(Compile *c) {
    return (int)(pressure_peak_bytes(c) / 4 / (c->options.num_warps << c->target->lane_bits)) +
           TUNE("MARGIN", UNCOUNTED_REGISTERS);
}

/* Starting TMA takes few registers; cp.async takes an address for each copy; and loads take room for their data. */
static int producer_registers(const Op *roles) {
    int words = 0, copies = 0;
    bool stores = false;
    FOR_OPS_DEEP (op, roles) {
        if (op == roles->regions[1]->first)
            break;
        stores |= op->code == OP_SHARED_STORE;
        if (op->code == OP_COPY_ASYNC)
            copies += layout_registers(op->layout) / (int)op->attr[ATTR_MASK_RUN];
        if (op->code == OP_LOAD && op->layout) {
            int64_t vector = op->attr[ATTR_VECTOR], bytes = scalar_bytes(op->results[0]->type->scalar);
            words += (int)(layout_registers(op->layout) / MIN(vector, MAX(4 / bytes, 1)) * MAX(bytes / 4, 1));
        }
    }
    if (stores)
        return (int)MIN(round_up(56 + words, 8), roles->attr[ROLES_WARPS] > 4 ? 88 : 136);
    if (roles->attr[ROLES_WARPS] > 1)
        return copies > 8 && !flow_contains(roles, OP_REDUCE) ? 88 : 56;
    return copies ? 40 : 24;
}

RegisterSplit residency_registers(const Compile *c, const Op *roles, int blocks) {
    int threads = c->plan.threads, consumers = c->options.num_warps * 32, producer = producer_registers(roles);
    int entry = REGISTER_FILE / blocks / threads / 8 * 8, left = entry * threads - producer * (threads - consumers);
    if (entry > MOST_REGISTERS)
        return (RegisterSplit){MOST_REGISTERS, {0, 0}};
    return (RegisterSplit){entry, {producer, MIN(left / consumers / 8 * 8, 256)}};
}

/* ptxas holds each instruction against the count at the start, whatever a role has later. */
static int widest_instruction(const Op *roles) {
    int widest = 0;
    FOR_OPS_DEEP (op, roles)
        if (mma_is_async(op))
            widest = MAX(widest, MIN(op->results[0]->type->shape[1], 256) / 2);
    return widest + UNCOUNTED_REGISTERS;
}

static bool has_registers(Compile *c, const Op *roles, int blocks) {
    RegisterSplit split = residency_registers(c, roles, blocks);
    return split.entry >= MAX(widest_instruction(roles), split.role[0]) && split.role[1] >= registers_needed(c);
}

int residency_by_registers(Compile *c, const Op *roles) {
    int blocks = MIN(MOST_CONSUMER_WARPS / c->options.num_warps, TUNE("BLOCKS", 4));
    while (blocks > 1 && !has_registers(c, roles, blocks))
        blocks--;
    return blocks;
}

int residency_room(const Compile *c, int blocks) {
    return (c->target->shared_limit + RESERVED_PER_BLOCK) / blocks - RESERVED_PER_BLOCK;
}

bool residency_relax(Compile *c) {
    Op *roles = flow_roles(c);
    if (!roles || roles->attr[ROLES_BLOCKS] * c->options.num_warps <= 8)
        return false;
    roles->attr[ROLES_BLOCKS]--;
    return true;
}

bool loop_has_arithmetic(const Op *loop) {
    FOR_OPS (op, loop->regions[0])
        if (op->code == OP_MMA_WAIT && op->result_count)
            return true;
    return false;
}

/* Whether twice the warps would each have rows of their own in every product. */
static bool rows_suffice(const Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        if (mma_is_async(op) && op->results[0]->type->shape[0] < 32 * c->options.num_warps)
            return false;
    return true;
}

/* Starts again with twice the warps if the tiles of a kernel with products would spill, or if its only consumer
 * warpgroup would have a multiprocessor to itself and leave the tensor cores idle during its arithmetic. */
void pass_widen(Compile *c) {
    if (!feature_on(c, FEATURE_WIDEN) || c->options.num_warps >= 8 || c->options.max_registers ||
        !flow_contains(c->kernel, OP_MMA))
        return;
    if (registers_needed(c) > MOST_REGISTERS)
        compile_widen(c, "the live tiles would not fit in registers");
    const Op *roles = flow_roles(c);
    if (!roles || roles->attr[ROLES_BLOCKS] > 1 || !rows_suffice(c))
        return;
    FOR_OPS_DEEP (op, roles)
        if (op->code == OP_FOR && !flow_contains(op, OP_FOR) && loop_has_arithmetic(op))
            compile_widen(c, "one warpgroup would leave the tensor cores idle during its arithmetic");
}
