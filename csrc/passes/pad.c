/* Pads every axis to a power of two, so that later passes see no other sizes. The padding holds arbitrary values, and
 * each op that could show them is guarded instead: accesses and histograms by their masks, dots by zeros along K,
 * reductions and scans by an identity or a flag that says which elements are real. */
#include "passes/flow.h"
#include "passes/passes.h"

typedef struct Padder {
    Compile *c;
    const Type **true_types; /* by value id; NULL for a value that has no padding */
} Padder;

static bool is_ragged(const Type *type) {
    for (int axis = 0; axis < type->rank; axis++)
        if (!is_pow2((uint64_t)type->shape[axis]))
            return true;
    return false;
}

static const Type *padded(Compile *c, const Type *type) {
    int shape[MAX_RANK] = {0};
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = 1 << type_axis_bits(type, axis);
    return type_tile(c, type->scalar, type->rank, shape);
}

/* Operands are left stale until the pass ends, so they still lead to their true types. */
static const Type *true_type(const Padder *p, const Value *value) {
    return p->true_types[value->id] ? p->true_types[value->id] : value->type;
}

static Value *real_along(Builder *b, const Type *shape, int axis) {
    Value *positions = ir_positions(b, padded(b->c, shape), axis);
    return ir_compare(b, CMP_LT, positions, ir_const(b, positions->type, shape->shape[axis]));
}

static Value *real_elements(Builder *b, const Type *shape) {
    Value *real = ir_const(b, type_with_scalar(b->c, padded(b->c, shape), TY_I1), 1);
    for (int axis = 0; axis < shape->rank; axis++)
        real = ir_binary(b, OP_AND, real, real_along(b, shape, axis));
    return real;
}

static void mask_operand(const Padder *p, Op *op, int index) {
    Builder b = ir_before(p->c, op);
    Value *mask = op->operands[index];
    if (p->true_types[mask->id])
        op->operands[index] = ir_binary(&b, OP_AND, ir_current(mask), real_elements(&b, true_type(p, mask)));
}

static void fill_along(const Padder *p, Op *op, int index, int axis, int64_t bits) {
    Builder b = ir_before(p->c, op);
    Value *x = op->operands[index];
    op->operands[index] =
        ir_select(&b, real_along(&b, true_type(p, x), axis), ir_current(x), ir_const(&b, x->type, bits));
}

/* A load whose mask the padding is in already needs no select, and can stay an asynchronous copy. */
static bool has_zero_padding(const Value *value) {
    while (value_from(value, OP_TRANS) || value_from(value, OP_FCAST))
        value = value->op->operands[0];
    return value_from(value, OP_LOAD) && ir_is_const(value->op->operands[ACCESS_VALUE], 0);
}

static void pad_dot(const Padder *p, Op *dot) {
    const Type *a = true_type(p, dot->operands[0]), *b = true_type(p, dot->operands[1]);
    const int sizes[] = {a->shape[a->rank - 2], b->shape[b->rank - 1], a->shape[a->rank - 1]};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        if (!is_pow2((uint64_t)sizes[i]))
            dot->attr[DOT_ROWS + i] = sizes[i];
    for (int i = 0; i < 2 && !is_pow2((uint64_t)a->shape[a->rank - 1]); i++)
        if (!has_zero_padding(dot->operands[i]))
            fill_along(p, dot, i, a->rank - 1 - i, 0);
}

/* ---- Functions of elements ---- */

/* Moves the body of a function into the first branch of a new `if`, which has no results yet. */
static Op *run_only_if(Builder *b, Op *function, Value *condition) {
    Region *body = function->regions[0];
    Op *branch = ir_create(b, OP_IF, 1, &condition);
    FOR_OPS_DEEP (inner, function)
        if (inner->target == function)
            inner->target = branch;
    Builder yes = ir_at_end(b->c, branch->regions[0]);
    while (body->first)
        ir_move(&yes, body->first);
    return branch;
}

/* Gives the padding copies of the last real elements. */
static void repeat_last(const Padder *p, Op *op) {
    Builder b = ir_before(p->c, op);
    const Type *shape = true_type(p, op->operands[0]);
    for (int axis = 0; axis < shape->rank; axis++)
        for (int i = 0; i < op->operand_count && !is_pow2((uint64_t)shape->shape[axis]); i++) {
            Value *x = ir_current(op->operands[i]);
            Value *source = ir_binary_const(&b, OP_SMIN, ir_positions(&b, x->type, axis), shape->shape[axis] - 1);
            op->operands[i] = ir_build(&b, OP_GATHER, x->type, 2, VALUES(x, source), ATTRS(axis));
        }
}

/* A function with a loop may end only for real elements. One that takes several at once cannot skip the others. */
static void pad_map(const Padder *p, Op *op) {
    Compile *c = p->c;
    if (!flow_holds_loop(op) || !p->true_types[op->operands[0]->id])
        return;
    if (op->attr[0] > 1) {
        repeat_last(p, op);
        return;
    }
    Builder b = ir_before(c, op);
    Value *real = real_elements(&b, true_type(p, op->operands[0]));
    Op *guarded = ir_create(&b, OP_MAP, op->operand_count, op->operands);
    guarded->attr[0] = 1;
    ir_add_operand(c, guarded, real);
    Region *old = op->regions[0], *region = guarded->regions[0];
    for (int i = 0; i < old->arg_count; i++)
        ir_replace(old->args[i], ir_add_argument(c, region, old->args[i]->type));
    Builder inside = ir_at_end(c, region);
    Op *branch = run_only_if(&inside, op, ir_add_argument(c, region, type_scalar(c, TY_I1)));
    Builder no = ir_at_end(c, branch->regions[1]);
    ValueList zeros = {0};
    for (int i = 0; i < op->result_count; i++) {
        const Type *scalar = type_scalar(c, op->results[i]->type->scalar);
        ir_replace(op->results[i], ir_add_result(c, guarded, op->results[i]->type));
        ir_add_result(c, branch, scalar);
        PUSH(&c->s, zeros, ir_const(&no, scalar, 0));
    }
    ir_exit(&no, OP_EXIT, branch, zeros.count, zeros.at);
    ir_exit(&inside, OP_EXIT, guarded, branch->result_count, branch->results);
    ir_remove(op);
}

/* ---- Reductions and scans ---- */

bool combining_identity(const Region *region, int64_t *bits) {
    const Op *op = region->first;
    if (region->arg_count != 2 || !op_is(op, COMMUTES) || op->next != region->last ||
        region->last->operands[0] != op->results[0] || op->operands[0] == op->operands[1] ||
        op->operands[0]->region != region || op->operands[1]->region != region)
        return false;
    Scalar scalar = op->results[0]->type->scalar;
    uint64_t sign = (uint64_t)1 << (scalar_bits(scalar) - 1);
    int fraction = scalar == TY_F16 ? 10 : scalar == TY_BF16 ? 7 : scalar == TY_F32 ? 23 : 52;
    uint64_t infinity = (sign - 1) >> fraction << fraction, nan = sign - 1, identity;
    switch (op->code) {
    case OP_ADD:
    case OP_OR:
    case OP_XOR:
    case OP_UMAX: identity = 0; break;
    case OP_MUL: identity = 1; break;
    case OP_AND:
    case OP_UMIN: identity = UINT64_MAX; break;
    case OP_SMIN: identity = sign - 1; break;
    case OP_SMAX:
    case OP_FADD: identity = sign; break;
    case OP_FMUL: identity = infinity >> 1 & infinity; break;
    case OP_FMIN: identity = op->attr[0] ? infinity : nan; break;
    case OP_FMAX: identity = op->attr[0] ? infinity | sign : nan; break;
    default: return false;
    }
    *bits = (int64_t)identity;
    return true;
}

/* Adds an operand that says which elements are real, and has the region skip the others. */
static void combine_only_real(Compile *c, Op *op, Value *real) {
    Region *old = op->regions[0];
    int count = op->operand_count;
    Builder b = ir_before(c, op);
    Op *guarded = ir_create(&b, op->code, count, op->operands);
    memcpy(guarded->attr, op->attr, sizeof op->attr);
    ir_add_operand(c, guarded, real);
    for (int i = 0; i < count; i++)
        ir_replace(op->results[i], ir_add_result(c, guarded, op->results[i]->type));
    ir_add_result(c, guarded, type_with_scalar(c, op->results[0]->type, TY_I1));

    Region *region = guarded->regions[0];
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < count; i++)
            ir_replace(old->args[side * count + i], ir_add_argument(c, region, old->args[i]->type));
        ir_add_argument(c, region, type_scalar(c, TY_I1));
    }
    Value *const *earlier = region->args, *const *later = region->args + count + 1;
    Builder inside = ir_at_end(c, region);
    Op *both = run_only_if(&inside, op, ir_binary(&inside, OP_AND, earlier[count], later[count]));
    Builder no = ir_at_end(c, both->regions[1]);
    ValueList chosen = {0}, combined = {0};
    for (int i = 0; i < count; i++) {
        PUSH(&c->s, chosen, ir_select(&no, earlier[count], earlier[i], later[i]));
        PUSH(&c->s, combined, ir_add_result(c, both, earlier[i]->type));
    }
    ir_exit(&no, OP_EXIT, both, count, chosen.at);
    PUSH(&c->s, combined, ir_binary(&inside, OP_OR, earlier[count], later[count]));
    ir_exit(&inside, OP_EXIT, guarded, count + 1, combined.at);
    ir_remove(op);
}

static void pad_combining(const Padder *p, Op *op) {
    const Type *shape = true_type(p, op->operands[0]);
    int axis = (int)op->attr[ATTR_AXIS];
    int64_t identity;
    Builder b = ir_before(p->c, op);
    if (flow_holds_loop(op) && is_ragged(shape))
        combine_only_real(p->c, op, real_elements(&b, shape));
    else if (is_pow2((uint64_t)shape->shape[axis]) || (op->code == OP_SCAN && !op->attr[SCAN_REVERSE]))
        return;
    else if (combining_identity(op->regions[0], &identity))
        fill_along(p, op, 0, axis, identity);
    else
        combine_only_real(p->c, op, real_along(&b, shape, axis));
}

/* ---- Reshapes ---- */

/* Whether each element keeps its index: the shapes agree once every axis is merged with the powers of two after it. */
static bool pads_alike(const Type *a, const Type *b) {
    int64_t merged[2][MAX_RANK + 1] = {{1}, {1}};
    for (int side = 0; side < 2; side++) {
        const Type *type = side ? b : a;
        for (int axis = type->rank - 1, at = 0; axis >= 0; axis--) {
            if (type->shape[axis] > 1 && !is_pow2((uint64_t)merged[side][at]))
                merged[side][++at] = 1;
            merged[side][at] *= type->shape[axis];
        }
    }
    return !memcmp(merged[0], merged[1], sizeof merged[0]);
}

static void pad_reshape(const Padder *p, Op *op) {
    const Type *from = true_type(p, op->operands[0]), *to = true_type(p, op->results[0]);
    if (pads_alike(from, to))
        return;
    Builder b = ir_before(p->c, op);
    int source_size = 1 << type_index_bits(from), size = 1 << type_index_bits(to);
    Value *index = ir_range(&b, 0, size), *place = ir_const(&b, index->type, 0), *source = place;
    for (int axis = 0; axis < to->rank; axis++) {
        Value *field = ir_binary_const(&b, OP_AND, index, type_axis_mask(to, axis));
        place = ir_binary(&b, OP_ADD, ir_binary_const(&b, OP_MUL, place, to->shape[axis]),
                          ir_binary_const(&b, OP_LSHR, field, type_axis_shift(to, axis)));
    }
    for (int axis = from->rank - 1; axis >= 0; axis--) {
        Value *position = ir_binary_const(&b, OP_UREM, place, from->shape[axis]);
        source = ir_binary(&b, OP_ADD, source, ir_binary_const(&b, OP_SHL, position, type_axis_shift(from, axis)));
        place = ir_binary_const(&b, OP_UDIV, place, from->shape[axis]);
    }
    Value *flat = ir_reshape(&b, ir_current(op->operands[0]), 1, &source_size);
    op->operands[0] =
        ir_build(&b, OP_GATHER, type_with_scalar(p->c, index->type, from->scalar), 2, VALUES(flat, source), NULL);
    if (to->rank == 1) {
        ir_replace(op->results[0], op->operands[0]);
        ir_remove(op);
    }
}

/* ---- The walk ---- */

/* The promise covers only the real elements. */
static void pad_hint(const Padder *p, Op *hint) {
    if (p->true_types[hint->results[0]->id]) {
        ir_replace(hint->results[0], hint->operands[0]);
        ir_remove(hint);
    }
}

static void pad_assert(const Padder *p, Op *op) {
    Builder b = ir_before(p->c, op);
    Value *holds = op->operands[0];
    if (p->true_types[holds->id])
        op->operands[0] = ir_binary(&b, OP_OR, ir_current(holds),
                                    ir_binary_const(&b, OP_XOR, real_elements(&b, true_type(p, holds)), 1));
}

static void pad_print(const Padder *p, Op *op) {
    if (!op->operand_count || !p->true_types[op->operands[0]->id])
        return;
    Builder b = ir_before(p->c, op);
    ir_add_operand(p->c, op, real_elements(&b, true_type(p, op->operands[0])));
    op->attr[PRINT_MASKED] = 1;
}

/* Indices in the padding may be anything; they must not reach outside the source. */
static void pad_gather(const Padder *p, Op *op) {
    Builder b = ir_before(p->c, op);
    Value *indices = op->operands[1];
    if (p->true_types[indices->id])
        op->operands[1] =
            ir_binary_const(&b, OP_AND, ir_current(indices), op->operands[0]->type->shape[op->attr[ATTR_AXIS]] - 1);
}

/* Impure assembly would run for elements that do not exist. */
static void check_paddable(const Padder *p, const Op *op) {
    const Value *tile = op->result_count ? op->results[0] : op->operand_count ? op->operands[0] : NULL;
    if (tile && p->true_types[tile->id] && ir_effects(op))
        SOURCE_ERROR(p->c, op->loc, "a function with side effects needs a tile whose sizes are powers of two");
}

static void guard(const Padder *p, Op *op) {
    switch (op->code) {
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
    case OP_CAS: mask_operand(p, op, ACCESS_MASK); break;
    case OP_HISTOGRAM: mask_operand(p, op, 1); break;
    case OP_DOT: pad_dot(p, op); break;
    case OP_REDUCE:
    case OP_SCAN: pad_combining(p, op); break;
    case OP_RESHAPE: pad_reshape(p, op); break;
    case OP_GATHER: pad_gather(p, op); break;
    case OP_HINT: pad_hint(p, op); break;
    case OP_ASSERT: pad_assert(p, op); break;
    case OP_PRINT: pad_print(p, op); break;
    case OP_ASM: check_paddable(p, op); break;
    case OP_MAP:
        check_paddable(p, op);
        pad_map(p, op);
        break;
    default: break;
    }
}

static void retype(Padder *p, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (!is_ragged(values[i]->type))
            continue;
        if (!p->true_types)
            p->true_types = NEW_ARRAY(&p->c->s, const Type *, p->c->value_count);
        p->true_types[values[i]->id] = values[i]->type;
        values[i]->type = padded(p->c, values[i]->type);
    }
}

void pass_pad(Compile *c) {
    Padder padder = {.c = c};
    FOR_OPS_DEEP (op, c->kernel) {
        retype(&padder, op->results, op->result_count);
        for (int r = 0; r < op->region_count; r++)
            retype(&padder, op->regions[r]->args, op->regions[r]->arg_count);
    }
    if (!padder.true_types)
        return;
    OpList ops = {0};
    FOR_OPS_DEEP (op, c->kernel)
        PUSH(&c->s, ops, op);
    for (int i = 0; i < ops.count; i++)
        guard(&padder, ops.at[i]);
}
