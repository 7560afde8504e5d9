/* A warpgroup mma reads its operand from shared memory. One that is gathered, unaligned, transposed or unpacked must
 * pass through registers first, and if the consumers did that, the tensor cores would idle meanwhile. So the producer
 * does it, if the operand comes from loads alone and the loaded values fit its registers. */
#include "passes/prepare.h"

#include "passes/coalesce.h"
#include "passes/dots.h"
#include "passes/flow.h"

/* For each of the producer's threads, in one trip. */
enum { PRODUCER_THREADS = 128, MOST_REGISTERS = 72, MOST_OPERATIONS = 1024 };

typedef struct Cost {
    int64_t registers, operations; /* of all threads */
} Cost;

int64_t load_registers(const Op *load) {
    int64_t vector = load->attr[ATTR_VECTOR];
    return type_elements(load->results[0]->type) * MAX(access_bytes(load) * vector, 4) / 4 / vector;
}

const char *why_not_copied(const Op *store) {
    const Op *load = value_from(store->operands[1], OP_LOAD);
    if (!load)
        return "it is computed from what is loaded";
    if (load->attr[ATTR_AXIS] != store->operands[0]->op->attr[ALLOC_INNER])
        return "it must be transposed";
    if (!ir_is_const(load->operands[ACCESS_VALUE], 0) && !ir_is_const(load->operands[ACCESS_MASK], 1))
        return "a copy's masked elements must read 0";
    if (load->attr[ATTR_MASK_RUN] * access_bytes(load) < 4 &&
        load->attr[ATTR_VECTOR] * access_bytes(load) < VECTOR_BYTES)
        return "its elements do not come in aligned groups of 4 bytes under one mask";
    return NULL;
}

static bool is_candidate(const Compile *c, const Op *op) {
    if (op->code != OP_SHARED_STORE || !op->attr[0] || !why_not_copied(op))
        return false;
    const Op *loop = op->parent->owner, *source = op->operands[1]->op;
    if (!flow_is_plain_loop(loop) || loop_stages(c, loop) == 1 || !source || source->result_count != 1)
        return false;
    return !flow_holds_loop(loop);
}

/* By Value.id: what the consumers compute from, apart from the candidates. */
static bool *needed_by_consumers(Compile *c) {
    const ValueList *incoming = flow_incoming(c);
    bool *needed = NEW_ARRAY(&c->s, bool, c->value_count);
    FOR_OPS_DEEP (op, c->kernel)
        if ((op_is(op, WRITES | EFFECT) || op->code == OP_MMA) && !is_candidate(c, op))
            for (int i = 0; i < op->operand_count; i++)
                flow_mark_sources(incoming, op->operands[i], needed);
    return needed;
}

/* False if the producer cannot make the tile, or would only repeat what the consumers do anyway. */
static bool add_cost(Compile *c, const Op *store, const Roots *roots, Roots written, const bool *needed, Cost *cost) {
    const Op *loop = store->parent->owner;
    Value *tile = store->operands[1];
    LoopSlice slice = slice_new(c, loop);
    bool loads = false;
    if (!slice_add(&slice, loop, tile, roots, written))
        return false;
    bool *sources = NEW_ARRAY(&c->s, bool, c->value_count);
    flow_mark_sources(flow_incoming(c), tile, sources);
    FOR_OPS_DEEP (op, c->kernel) {
        if (!op->result_count || !sources[op->results[0]->id])
            continue;
        int64_t elements = type_elements(op->results[0]->type);
        if (op->code == OP_LOAD && !(roots[op->operands[ACCESS_POINTER]->id] & written)) {
            if (needed[op->results[0]->id] && 8 * elements >= type_elements(tile->type))
                return false;
            loads |= slice.ops[op->id];
            cost->registers += load_registers(op);
        } else if (op->code != OP_FOR && op->code != OP_IF && (!op_is(op, PURE) || op->region_count)) {
            return false;
        } else if (op_is(op, ELEMENTWISE) && slice.ops[op->id]) {
            cost->operations += elements;
        }
    }
    return loads;
}

OpList prepared_stores(Compile *c, const Roots *roots, Roots written) {
    OpList stores = {0};
    const bool *needed = NULL;
    Cost total = {0};
    FOR_OPS_DEEP (op, c->kernel) {
        if (!feature_on(c, FEATURE_PREPARE) || !is_candidate(c, op))
            continue;
        needed = needed ? needed : needed_by_consumers(c);
        Cost cost = stores.count && stores.at[stores.count - 1]->parent == op->parent ? total : (Cost){0};
        if (!add_cost(c, op, roots, written, needed, &cost))
            continue;
        if (cost.registers > (int64_t)MOST_REGISTERS * PRODUCER_THREADS ||
            cost.operations > (int64_t)MOST_OPERATIONS * PRODUCER_THREADS) {
            compile_remark(c, op->loc,
                           "dot: an operand is made between the products, as it is too large for the producer");
            continue;
        }
        total = cost;
        PUSH(&c->s, stores, op);
    }
    return stores;
}
