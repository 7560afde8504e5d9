#include "passes/residency.h"

#include "ir/layout.h"
#include "ir/matrix_core.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/pressure.h"

enum { REGISTER_FILE = 65536, RESERVED_PER_BLOCK = 1024, MOST_CONSUMER_WARPS = 16 };
enum { PRODUCT_BYTES_A_CLOCK = 4096, PLAIN_LANES = 128, SPECIAL_LANES = 16 };
enum {
    MOST_REGISTERS = 255,
    CROWDED_REGISTERS = 208,
    BEARABLE_REGISTERS = 384,
    BEARABLE_SUMS = 136,
    REGISTERS_OF_TWO = 128,
    UNCOUNTED_REGISTERS = 28
}; /* addresses, counters and temporaries */

/* AMD's matrix cores read no shared memory, so their operands pass through registers. */
static int fragment_registers(Compile *c) {
    int most = 0;
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_MMA && matrix_core_of(op))
            most = MAX(most, matrix_core_step_registers(c, op));
    return most;
}

static int registers_needed(Compile *c) {
    int tiles = (int)(pressure_peak_bytes(c) / 4 / (c->options.num_warps << c->target->lane_bits));
    return tiles + fragment_registers(c) + UNCOUNTED_REGISTERS;
}

int residency_excess_registers(Compile *c) {
    bool is_wide = c->target->lane_bits == 6;
    int waves = MAX((c->options.num_warps + 3) / 4, c->options.waves_per_unit);
    int most = is_wide ? 512 / waves : MIN(1536 / waves, 256);
    return registers_needed(c) - fragment_registers(c) - most;
}

int residency_load_words(const Op *op) {
    if (op->code != OP_LOAD || !op->layout)
        return 0;
    int64_t vector = op->attr[ATTR_VECTOR], bytes = scalar_bytes(op->results[0]->type->scalar);
    return (int)(layout_registers(op->layout) / MIN(vector, MAX(4 / bytes, 1)) * MAX(bytes / 4, 1));
}

/* Starting TMA takes few registers; cp.async takes an address for each copy; and loads take room for their data. */
int residency_producer_registers(const Compile *c, const Op *roles) {
    int words = 0, copies = 0;
    bool stores = false;
    FOR_OPS_DEEP (op, roles) {
        if (op == roles->regions[1]->first)
            break;
        stores |= op->code == OP_SHARED_STORE;
        if (op->code == OP_COPY_ASYNC)
            copies += layout_registers(op->layout) / (int)op->attr[ATTR_MASK_RUN];
        words += residency_load_words(op);
    }
    int most = roles->attr[ROLES_WARPS] > 4 ? 88 : c->options.num_warps == 4 ? REGISTERS_OF_TWO : 136;
    if (stores)
        return (int)MIN(round_up(56 + words, 8), most);
    if (roles->attr[ROLES_WARPS] > 1)
        return copies <= 8 || flow_contains(roles, OP_REDUCE) ? 56
               : copies > 32 && roles->attr[ROLES_WARPS] == 4 ? 120
                                                              : 88;
    return copies ? 40 : 24;
}

int residency_most_registers(const Compile *c) {
    return MIN(REGISTER_FILE / c->plan.threads / 8 * 8, MOST_REGISTERS);
}

RegisterSplit residency_registers(const Compile *c, const Op *roles, int blocks) {
    int threads = c->plan.threads, consumers = c->options.num_warps * 32;
    int producer = residency_producer_registers(c, roles);
    int entry = REGISTER_FILE / blocks / threads / 8 * 8, left = entry * threads - producer * (threads - consumers);
    if (entry > MOST_REGISTERS)
        return (RegisterSplit){MOST_REGISTERS, {0, 0}};
    return (RegisterSplit){entry, {producer, MIN(left / consumers / 8 * 8, 256)}};
}

int residency_least_registers(const Compile *c) {
    int widest = 0;
    FOR_OPS_DEEP (op, c->kernel)
        if (mma_is_async(op))
            widest = MAX(widest, MIN(MIN(op->results[0]->type->shape[1], 256) / 2, layout_registers(op->layout)));
    return widest ? (int)round_up(widest + UNCOUNTED_REGISTERS, 8) : 0;
}

static bool has_registers(Compile *c, const Op *roles, int blocks) {
    RegisterSplit split = residency_registers(c, roles, blocks);
    return split.entry >= MAX(residency_least_registers(c), split.role[0]) && split.role[1] >= registers_needed(c);
}

int residency_by_registers(Compile *c, const Op *roles) {
    int blocks = MOST_CONSUMER_WARPS / c->options.num_warps;
    while (blocks > 1 && !has_registers(c, roles, blocks))
        blocks--;
    return blocks;
}

int residency_room(const Compile *c, int blocks) {
    return (c->target->shared_limit + RESERVED_PER_BLOCK) / blocks - RESERVED_PER_BLOCK;
}

bool residency_relax(Compile *c) {
    if (c->register_goal) {
        c->register_goal = 0;
        return true;
    }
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

static bool is_special_function(Opcode code) {
    return (code >= OP_EXP && code <= OP_RSQRT) || code == OP_FDIV || code == OP_EXTERN;
}

TripCost trip_cost(const Op *loop) {
    TripCost cost = {0, 0, 0};
    int64_t plain = 0, special = 0;
    FOR_OPS_DEEP (op, loop) {
        const Type *first = op->operand_count ? op->operands[0]->type : NULL;
        if (op->code == OP_MMA)
            cost.products += type_elements(op->results[0]->type) * first->shape[first->rank - 1] *
                             scalar_bytes(first->scalar) / PRODUCT_BYTES_A_CLOCK;
        else if (op->code == OP_SHARED_SLOT)
            cost.bytes += type_elements(first) * scalar_bytes(first->scalar);
        else if (first && (op_is(op, ELEMENTWISE) || op->code == OP_REDUCE))
            *(is_special_function(op->code) ? &special : &plain) += type_elements(first);
    }
    cost.arithmetic = MAX((plain + special) / PLAIN_LANES, special / SPECIAL_LANES);
    return cost;
}

/* Without a producer, two blocks of 8 warps have 128 registers a thread; with one, 104. */
static bool producer_costs_a_block(Compile *c, const Op *roles, const Op *loop) {
    int64_t bytes = (loop_stages(c, loop) - 1) * trip_cost(loop).bytes;
    FOR_OPS (op, c->kernel->regions[0])
        bytes += op->code == OP_SHARED_ALLOC ? shared_slot_bytes(op) : 0;
    return c->options.num_warps == 8 && roles->attr[ROLES_WARPS] == 1 && registers_needed(c) <= REGISTERS_OF_TWO &&
           bytes <= residency_room(c, 2);
}

/* Whether twice the warps would each have rows of their own in every product. */
static bool rows_suffice(const Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        if (mma_is_async(op) && op->results[0]->type->shape[0] < 32 * c->options.num_warps)
            return false;
    return true;
}

bool residency_may_widen(const Compile *c) {
    return feature_on(c, FEATURE_WIDEN) && c->options.num_warps < 8 && !c->options.max_registers;
}

/* A block that loads for itself stalls at each barrier, and a second one fills those gaps better than a stage does. */
static void make_room_for_two(Compile *c) {
    int64_t slots = 0, bytes = c->plan.shared_bytes;
    if (target_is_amd(c->target) || bytes <= residency_room(c, 2) ||
        2 * registers_needed(c) * c->plan.threads > REGISTER_FILE)
        return;
    FOR_OPS_DEEP (op, c->kernel) {
        if (mma_is_async(op))
            return;
        slots = MAX(slots, op->code == OP_RING_ALLOC ? op->attr[RING_SLOTS] : 0);
    }
    FOR_OPS_DEEP (op, c->kernel)
        bytes -= op->code == OP_SHARED_ALLOC && op->attr[ALLOC_SLOTS] == slots ? shared_slot_stride(op) : 0;
    if (slots > 2 && bytes <= residency_room(c, 2)) {
        c->stage_limit = (int)slots - 1;
        tp_fail(&c->s, FAIL_INTERNAL, c->kernel->loc, "a second resident block is worth more");
    }
}

/* The most registers that a thread needs for the result of one product, or for the matrices that one loop carries. */
static int sum_registers(const Compile *c) {
    int64_t most = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        int64_t bytes = op->code == OP_MMA ? type_elements(op->results[0]->type) * 4 : 0;
        for (int i = 0; (op->code == OP_FOR || op->code == OP_LOOP) && i < op->regions[0]->arg_count; i++) {
            const Type *type = op->regions[0]->args[i]->type;
            bytes += type->rank > 1 && !type->shared ? type_elements(type) * scalar_bytes(type->scalar) : 0;
        }
        most = MAX(most, bytes);
    }
    return (int)(most / 4 / c->plan.threads);
}

/* Twice the warps would displace a second block, which a block without a producer needs to fill its stalls. That costs
 * more than spilling a few temporaries, though not more than spilling sums. */
static bool bears_spills(Compile *c) {
    return !target_is_amd(c->target) && !flow_roles(c) && c->plan.shared_bytes <= residency_room(c, 2) &&
           c->options.num_warps == 4 && registers_needed(c) <= BEARABLE_REGISTERS && sum_registers(c) <= BEARABLE_SUMS;
}

/* Starts again where another count of warps is better: twice as many if the tiles of a kernel with products would
 * spill, or if one consumer warpgroup would have a multiprocessor to itself; and no producer if it displaces a whole
 * block. */
void pass_warps(Compile *c) {
    bool may_widen = residency_may_widen(c);
    if (may_widen && flow_contains(c->kernel, OP_MMA) && registers_needed(c) > MOST_REGISTERS && !bears_spills(c))
        compile_widen(c, "the live tiles would not fit in registers");
    const Op *roles = flow_roles(c);
    if (!roles)
        make_room_for_two(c);
    if (!roles || (roles->attr[ROLES_BLOCKS] > 1 && registers_needed(c) <= CROWDED_REGISTERS))
        return;
    FOR_OPS_DEEP (op, roles) {
        if (op->code != OP_FOR || flow_contains(op, OP_FOR) || !flow_contains(op, OP_MMA))
            continue;
        bool arithmetic = loop_has_arithmetic(op);
        if (arithmetic && may_widen && rows_suffice(c))
            compile_widen(c, "one warpgroup would be short of registers, or alone on its multiprocessor");
        /* Products alone keep the tensor cores busy, except between the programs of a block that is not persistent. */
        bool has_gaps = arithmetic ? is_arithmetic_bound(trip_cost(op)) : !c->plan.persistent;
        if (has_gaps && producer_costs_a_block(c, roles, op)) {
            c->register_goal = REGISTERS_OF_TWO;
            compile_retreat(c, FEATURE_ROLES, op->loc, "a second resident block serves this loop better");
        }
    }
}
