/* Decides which tiles are stored, and finds when each is read for the last time.
 *
 * An expression that one loop nest reads once for each element is always fused into that nest. Any other is evaluated
 * again by each reader if that is cheap, and else stored. */
#include "backend_cpu/cpu.h"

enum {
    LIGHT = 16,         /* the weight that is cheaper than a store and a load */
    LIGHT_POINTER = 96, /* a stored pointer is wide, and an access seldom evaluates more than one lane of it */
    HEAVIEST = 1 << 20,
    DEEPEST = 160, /* of a fused expression; bounds the recursion */
};

typedef struct Readers {
    const void *only; /* names the loop nest and the view through which it reads */
    bool several, repeated;
} Readers;

bool cpu_is_expression(const Value *value) {
    const Op *op = value->op;
    if (!op || !value->type->rank)
        return false;
    return op_is(op, VIEW) || op->code == OP_RANGE || op->code == OP_JOIN || op->code == OP_SPLIT ||
           op->code == OP_BUTTERFLY || (op_is(op, ELEMENTWISE) && op->code != OP_MAP && op->code != OP_ASM);
}

static int own_weight(const Op *op) {
    switch (op->code) {
    case OP_SDIV:
    case OP_UDIV:
    case OP_SREM:
    case OP_UREM: return ir_as_const(op->operands[1], &(int64_t){0}) ? 4 : 32;
    case OP_FDIV:
    case OP_FREM:
    case OP_EXTERN: return 32;
    case OP_FCAST: return scalar_bits(op->operands[0]->type->scalar) == 16 ? 6 : 12;
    case OP_HINT:
    case OP_BITCAST: return 0;
    case OP_SELECT: return 1;
    default:
        if (op_is(op, VIEW))
            return 0;
        if (op->code >= OP_EXP && op->code <= OP_RSQRT)
            return 32;
        return scalar_is_float(op->results[0]->type->scalar) ? 6 : 1;
    }
}

static void weigh(Cpu *k, const Op *op, int *depths) {
    int weight = own_weight(op), depth = 1;
    for (int i = 0; i < op->operand_count; i++) {
        if (op->code != OP_BROADCAST)
            weight = MIN(weight + k->usage[op->operands[i]->id].weight, HEAVIEST);
        depth = MAX(depth, depths[op->operands[i]->id] + 1);
    }
    for (int i = 0; i < op->result_count; i++) {
        Usage *usage = &k->usage[op->results[i]->id];
        usage->stored = usage->ends_chain = depth > DEEPEST;
        usage->weight = usage->stored ? 0 : weight;
        depths[op->results[i]->id] = usage->stored ? 0 : depth;
    }
}

static int fused_weight_of(const Cpu *k, const Op *op) {
    int weight = own_weight(op);
    for (int i = 0; i < op->operand_count && op->code != OP_BROADCAST; i++) {
        const Usage *operand = &k->usage[op->operands[i]->id];
        weight = MIN(weight + (operand->stored ? 0 : operand->fused_weight), HEAVIEST);
    }
    return weight;
}

static bool is_worth_storing(const Cpu *k, const Value *value, const Readers *readers) {
    const Op *op = value->op;
    Scalar scalar = value->type->scalar;
    if (op_is(op, VIEW) || op->code == OP_HINT || op->code == OP_SPLIT || !(readers->several || readers->repeated))
        return false;
    if (readers->repeated && scalar_is_float(scalar))
        return true;
    return k->usage[value->id].weight > (scalar == TY_PTR ? LIGHT_POINTER : LIGHT);
}

static bool repeats_its_regions(const Op *op) {
    return op->code != OP_IF && op->code != OP_BLOCK;
}

/* The outermost op that runs `user` many times for one definition of the value; or NULL. */
static const Op *repeater(const Op *user, const Value *value) {
    const Region *home = value->op ? value->op->parent : value->region;
    const Op *outermost = NULL;
    for (const Region *region = user->parent; region != home; region = region->owner->parent)
        if (repeats_its_regions(region->owner))
            outermost = region->owner;
    return outermost;
}

static bool keeps_places(const Cpu *k, const Op *op) {
    if (op->code == OP_BUTTERFLY)
        return op->attr[BUTTERFLY_MASK] << type_axis_shift(op->results[0]->type, (int)op->attr[ATTR_AXIS]) <
               1 << k->lane_bits;
    return op_is(op, ELEMENTWISE) || op->code == OP_RESHAPE;
}

/* How the op reads its operands, for the sake of one result. */
static void note_reads(Cpu *k, Op *op, const Value *result, Readers *all) {
    bool is_expression = result && cpu_is_expression(result);
    const Usage *own = is_expression ? &k->usage[result->id] : NULL;
    bool fused = is_expression && !own->stored;
    Readers through = fused ? all[result->id] : (Readers){op, false, false};
    if (is_expression && !keeps_places(k, op))
        through.only = result;
    through.repeated |= op->code == OP_BROADCAST;
    /* The analysis of an address looks through stored values. */
    int time = own && (fused || own->is_address) ? own->last_read : k->ends[op->id];
    if (op->code == OP_FOR || op->code == OP_LOOP)
        time = k->starts[op->id];
    for (int i = 0; i < op->operand_count; i++) {
        const Value *operand = op->operands[i];
        if (!operand->type->rank)
            continue;
        Usage *usage = &k->usage[operand->id];
        Readers *readers = &all[operand->id];
        const Op *loop = repeater(op, operand);
        bool is_address = op_is(op, ACCESS) && i <= ACCESS_MASK;
        bool own_nest = op->target || op->code == OP_FOR || op->code == OP_LOOP || op->code == OP_DOT ||
                        (is_address && op->code == OP_STORE);
        const void *reader = own_nest ? (const void *)&op->operands[i] : through.only;
        readers->several |= through.several || (readers->only && readers->only != reader);
        readers->repeated |= through.repeated || loop;
        readers->only = reader;
        usage->last_read = MAX(usage->last_read, MAX(time, loop ? k->ends[loop->id] + 1 : 0));
        usage->is_address |= is_address || (own && own->is_address);
        bool is_factor = op->code == OP_DOT && i < 2;
        usage->feeds_dot |= !loop && (is_factor || (fused && own->feeds_dot));
        if (is_factor && i == 1 && loop)
            usage->dot = op;
        usage->stored |= usage->dot || (op->code == OP_GATHER && i == 0);
        /* A dot reads its left operand in any order, so a view of a stored tile serves. */
        while (op->code == OP_DOT && i == 0 && value_from(operand, OP_TRANS))
            operand = operand->op->operands[0];
        k->usage[operand->id].stored |= op->code == OP_DOT && i == 0;
    }
}

/* An op with regions takes a second number, for what outlives all that it contains. */
static void number_ops(Cpu *k, Op *op) {
    k->starts[op->id] = k->ops.count;
    PUSH(&k->c->s, k->ops, op);
    for (int r = 0; r < op->region_count; r++)
        FOR_OPS (inner, op->regions[r])
            number_ops(k, inner);
    k->ends[op->id] = k->ops.count - 1;
    if (op->region_count)
        PUSH(&k->c->s, k->ops, NULL);
}

void cpu_find_usage(Cpu *k) {
    Compile *c = k->c;
    number_ops(k, c->kernel);
    int *depths = NEW_ARRAY(&c->s, int, c->value_count);
    Readers *readers = NEW_ARRAY(&c->s, Readers, c->value_count);
    FOR_OPS_DEEP (op, c->kernel)
        if (op->result_count && cpu_is_expression(op->results[0]))
            weigh(k, op, depths);
    for (int at = k->ops.count - 1; at > 0; at--) {
        Op *op = k->ops.at[at];
        if (!op)
            continue;
        if (!op->result_count || !cpu_is_expression(op->results[0])) {
            note_reads(k, op, NULL, readers);
            continue;
        }
        for (int i = 0; i < op->result_count; i++) {
            Value *result = op->results[i];
            Usage *usage = &k->usage[result->id];
            usage->stored |= is_worth_storing(k, result, &readers[result->id]);
            usage->last_read = MAX(usage->last_read, at);
            note_reads(k, op, result, readers);
        }
    }
    FOR_OPS_DEEP (op, c->kernel)
        for (int i = 0; i < op->result_count && cpu_is_expression(op->results[i]); i++)
            k->usage[op->results[i]->id].fused_weight = fused_weight_of(k, op);
}

static Reading find_reading(Cpu *k, Value *value, const Buffer *buffer, Map *seen) {
    const Tile *tile = k->tiles[value->id];
    if (tile || !cpu_is_expression(value))
        return tile && tile->buffer == buffer ? READS_IN_PLACE : READS_NOTHING;
    Reading **known = (Reading **)map_slot(&k->c->s, seen, &value->id, sizeof value->id);
    if (!*known) {
        const Op *op = value->op;
        Reading reading = READS_NOTHING;
        for (int i = 0; i < op->operand_count; i++) {
            Reading part = find_reading(k, op->operands[i], buffer, seen);
            reading = MAX(reading, part);
        }
        if (reading && !op_is(op, ELEMENTWISE) && op->code != OP_RESHAPE)
            reading = READS_ANYWHERE;
        *known = tp_copy(&k->c->s, &reading, sizeof reading);
    }
    return **known;
}

Reading cpu_reading(Cpu *k, Value *value, const Buffer *buffer) {
    return find_reading(k, value, buffer, &(Map){0});
}
