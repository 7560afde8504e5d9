#include "passes/pressure.h"

typedef struct Liveness {
    int *position, *end; /* by op id: its number in program order, and that of the last op inside it */
    int *last_use;       /* by value id */
    bool *is_index;      /* by value id: evaluated where it is used, so never live */
    int64_t *change;     /* by position */
} Liveness;

static void find_uses(Liveness *live, const Op *op) {
    bool is_index = op->code == OP_RANGE || op_is(op, VIEW | ELEMENTWISE);
    for (int i = 0; i < op->operand_count; i++) {
        const Value *value = op->operands[i];
        is_index &= !value->type->rank || live->is_index[value->id];
        int last = live->position[op->id] + (op->code == OP_MMA && i < 2); /* read while the result is written */
        for (const Op *around = op->parent->owner; around->code != OP_KERNEL && !ir_defined_in(around, value);
             around = around->parent->owner)
            if (around->code == OP_FOR || around->code == OP_LOOP)
                last = live->end[around->id];
        live->last_use[value->id] = MAX(live->last_use[value->id], last);
    }
    for (int i = 0; i < op->result_count; i++)
        live->is_index[op->results[i]->id] = is_index;
}

static void add_lives(Liveness *live, Value *const *values, int count, int born) {
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        if (!value->type->rank || value->type->shared || live->is_index[value->id] || live->last_use[value->id] <= born)
            continue;
        /* A broadcast takes no registers of its own. */
        const Type *type = value_from(value, OP_BROADCAST) ? value->op->operands[0]->type : value->type;
        int64_t bytes = type_elements(type) * scalar_bits(type->scalar) / 8;
        live->change[born] += bytes;
        live->change[live->last_use[value->id]] -= bytes;
    }
}

int64_t pressure_peak_bytes(Compile *c) {
    Session *s = &c->s;
    Liveness live = {NEW_ARRAY(s, int, c->op_count), NEW_ARRAY(s, int, c->op_count), NEW_ARRAY(s, int, c->value_count),
                     NEW_ARRAY(s, bool, c->value_count), NEW_ARRAY(s, int64_t, c->op_count + 1)};
    int count = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        live.position[op->id] = count;
        for (const Op *around = op; around != c->kernel; around = around->parent->owner)
            live.end[around->id] = count;
        count++;
    }
    FOR_OPS_DEEP (op, c->kernel)
        find_uses(&live, op);
    FOR_OPS_DEEP (op, c->kernel) {
        add_lives(&live, op->results, op->result_count, live.end[op->id]);
        if (op->region_count)
            add_lives(&live, op->regions[0]->args, op->regions[0]->arg_count, live.position[op->id]);
    }
    int64_t bytes = 0, peak = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        bytes += live.change[live.position[op->id]];
        bool ends_scan = op->target && op->target->code == OP_SCAN; /* whose results are born here */
        if (op_is(op, ACCESS) || op->region_count || op->code == OP_MMA || ends_scan)
            peak = MAX(peak, bytes);
    }
    return peak;
}
