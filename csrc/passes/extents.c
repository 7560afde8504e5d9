/* Finds dots that the user has padded by hand, with masks such as `arange(0, 128) < 96`, and notes their true sizes as
 * the pad pass does for its own: the depth past which both operands are zero, and the columns that are ever stored. */
#include "passes/passes.h"

enum { MAX_DEPTH = 16 };

static int size_of(const Value *value, int axis) {
    return value->type->shape[axis];
}

/* Steps from a view to the operand, if that has the axis too. */
static bool through_view(const Value **value, int *axis) {
    const Op *op = (*value)->op;
    if (!op || !op_is(op, VIEW))
        return false;
    const Type *from = op->operands[0]->type, *to = (*value)->type;
    int source = op->code == OP_TRANS ? trans_source_axis(op, *axis) : op->code == OP_BROADCAST ? *axis : -1;
    for (int i = 0; op->code == OP_RESHAPE && i < from->rank; i++)
        source = type_axis_mask(from, i) == type_axis_mask(to, *axis) ? i : source;
    if (source < 0 || from->shape[source] != to->shape[*axis])
        return false;
    *value = op->operands[0];
    *axis = source;
    return true;
}

/* A position on the axis from which on every element is zero or false. */
static int zero_from(const Value *value, int axis, int depth) {
    while (through_view(&value, &axis))
        continue;
    const Op *op = value->op;
    int64_t size = size_of(value, axis), bound;
    if (!op || depth == MAX_DEPTH)
        return (int)size;
    if (op->code == OP_FCAST || (op->code == OP_LOAD && ir_is_const(op->operands[ACCESS_VALUE], 0)))
        return zero_from(op->operands[op->code == OP_LOAD ? ACCESS_MASK : 0], axis, depth + 1);
    if (op->code == OP_SELECT && ir_is_const(op->operands[2], 0))
        return zero_from(op->operands[0], axis, depth + 1);
    if (op->code == OP_AND) {
        int left = zero_from(op->operands[0], axis, depth + 1), right = zero_from(op->operands[1], axis, depth + 1);
        return MIN(left, right);
    }
    if (op->code != OP_CMP || op->attr[0] != CMP_LT || !ir_as_const(op->operands[1], &bound) || bound != (int32_t)bound)
        return (int)size;
    const Value *index = op->operands[0];
    while (through_view(&index, &axis))
        continue;
    return (int)(value_from(index, OP_RANGE) && !index->op->attr[0] ? MAX(MIN(bound, size), 1) : size);
}

/* Adds the values that this operand of `user` passes into element by element; false if it is used in another way. */
static bool follow(Compile *c, const Op *user, int operand, ValueList *reached) {
    const Op *loop = user->code == OP_NEXT ? user->target : user;
    if ((op_is(user, ELEMENTWISE) && user->code != OP_ASM && user->code != OP_MAP) ||
        (user->code == OP_DOT && operand == 2)) {
        PUSH(&c->s, *reached, user->results[0]);
    } else if (user->code == OP_EXIT) {
        PUSH(&c->s, *reached, user->target->results[operand]);
    } else if (loop->code == OP_FOR) {
        int carried = user == loop ? operand - FOR_INITIAL : operand;
        PUSH(&c->s, *reached, loop->regions[0]->args[carried + 1]);
        PUSH(&c->s, *reached, loop->results[carried]);
    } else if (loop->code == OP_LOOP) {
        PUSH(&c->s, *reached, loop->regions[0]->args[operand]);
    } else {
        return false;
    }
    return true;
}

/* How many columns of a dot's result can have an effect. `seen` holds, by value, the last dot that reached it. */
static int stored_columns(Compile *c, const OpList *users, const Op **seen, const Op *dot) {
    int axis = dot->results[0]->type->rank - 1, columns = 1;
    ValueList reached = {0};
    PUSH(&c->s, reached, dot->results[0]);
    for (int at = 0; at < reached.count; at++) {
        const Value *value = reached.at[at];
        for (int u = 0; seen[value->id] != dot && u < users[value->id].count; u++) {
            const Op *user = users[value->id].at[u];
            for (int i = 0; i < user->operand_count; i++) {
                if (user->operands[i] != value || follow(c, user, i, &reached))
                    continue;
                if (user->code != OP_STORE || i != ACCESS_VALUE)
                    return size_of(value, axis);
                int stored = zero_from(user->operands[ACCESS_MASK], axis, 0);
                columns = MAX(columns, stored);
            }
        }
        seen[value->id] = dot;
    }
    return columns;
}

static void note(Op *dot, int attribute, int found, int padded) {
    if (found < (dot->attr[attribute] ? dot->attr[attribute] : padded))
        dot->attr[attribute] = found;
}

static bool has_padded_store(const Compile *c) {
    FOR_OPS_DEEP (op, c->kernel) {
        const Value *mask = op->code == OP_STORE ? op->operands[ACCESS_MASK] : NULL;
        int last = mask ? mask->type->rank - 1 : 0;
        if (last > 0 && zero_from(mask, last, 0) < size_of(mask, last))
            return true;
    }
    return false;
}

void pass_extents(Compile *c) {
    const OpList *users = has_padded_store(c) ? ir_users(c) : NULL;
    const Op **seen = users ? NEW_ARRAY(&c->s, const Op *, c->value_count) : NULL;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code != OP_DOT)
            continue;
        const Value *a = op->operands[0], *b = op->operands[1];
        int last = a->type->rank - 1, from_a = zero_from(a, last, 0), from_b = zero_from(b, last - 1, 0);
        /* Zeros on one side alone would not do: they make NaN of an infinity. */
        note(op, DOT_DEPTH, MAX(from_a, from_b), size_of(a, last));
        if (users)
            note(op, DOT_COLUMNS, stored_columns(c, users, seen, op), size_of(b, last));
    }
}
