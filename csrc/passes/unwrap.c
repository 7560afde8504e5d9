/* Replaces `index % size` by `index` where it only serves to keep loads in bounds: all that is computed for a position
 * past `size` stays at that position, and every store masks it with `index < size`. The loads get that mask instead,
 * and their addresses become plain strides, for any size. Needs padded shapes; runs before the passes that ask for
 * facts. */
#include "passes/affine.h"
#include "passes/fact.h"
#include "passes/flow.h"
#include "passes/passes.h"

enum { MOST_REMAINDERS = 8, MOST_MASK_DEPTH = 8 };

/* Follows one remainder. */
typedef struct Trace {
    Compile *c;
    Op *remainder;
    int size;  /* of its one long axis */
    int *axes; /* by Value.id: 1 + the axis that stands for that one, if the value depends on the remainder */
    bool grew, failed;
    Guards guards;
} Trace;

static int axis_of(const Trace *t, const Value *value) {
    return t->axes[value->id] - 1;
}

static void reach(Trace *t, const Value *value, int axis) {
    t->failed |= axis < 0 || (axis_of(t, value) >= 0 && axis_of(t, value) != axis);
    t->grew |= !t->axes[value->id];
    t->axes[value->id] = axis + 1;
}

/* The axis of the view's result that is this axis of its operand, or -1. */
static int axis_after_view(const Op *view, int axis) {
    const Type *from = view->operands[0]->type, *to = view->results[0]->type;
    BitMap map = view_map(view);
    for (int found = 0; found < to->rank; found++) {
        bool same = to->shape[found] == from->shape[axis];
        for (int bit = 0; same && bit < type_axis_bits(to, found); bit++)
            same = map.basis[type_axis_shift(to, found) + bit] == 1U << (type_axis_shift(from, axis) + bit);
        if (same)
            return found;
    }
    return -1;
}

/* The axis of the op's results along which this axis of an operand goes on, or -1 if its positions are mixed. */
static int axis_after(const Op *op, int operand, int axis) {
    if (op_is(op, VIEW))
        return axis_after_view(op, axis);
    if (op->code == OP_DOT)
        return operand < 2 && axis == op->results[0]->type->rank - 1 - operand ? -1 : axis;
    if (op->code == OP_REDUCE)
        return axis == op->attr[ATTR_AXIS] ? -1 : axis - (axis > op->attr[ATTR_AXIS]);
    bool keeps_positions =
        op->code == OP_LOAD ? !op->attr[ATTR_VOLATILE] : op_is(op, PURE) && op_is(op, ELEMENTWISE) && !op->region_count;
    return keeps_positions ? axis : -1;
}

static void follow(Trace *t, const Op *op, int operand) {
    int axis = axis_of(t, op->operands[operand]);
    const Value *to = flow_destination(op, operand);
    if (to) {
        const Op *owner = op->target ? op->target : op;
        reach(t, to, ir_contains(owner, t->remainder) ? -1 : axis);
        if (owner->code == OP_FOR && !to->op)
            reach(t, owner->results[to->index - 1], axis);
        return;
    }
    t->failed |= !op->result_count && op->code != OP_STORE;
    for (int i = 0; i < op->result_count; i++)
        reach(t, op->results[i], op->code == OP_ATOMIC ? axis : axis_after(op, operand, axis));
}

/* Of an access: the axis of the first `count` operands that depends on the remainder, or -1. */
static int accessed_axis(Trace *t, const Op *access, int count) {
    int axis = -1;
    for (int i = 0; i < count; i++) {
        int own = axis_of(t, access->operands[i]);
        t->failed |= own >= 0 && axis >= 0 && own != axis;
        axis = MAX(axis, own);
    }
    return axis;
}

/* False unless the remainder reaches a load and stays on its axis. */
static bool trace(Trace *t) {
    const Type *type = t->remainder->results[0]->type;
    bool loads = false;
    for (int axis = 0; axis < type->rank; axis++)
        if (type->shape[axis] == t->size)
            reach(t, t->remainder->results[0], axis);
    while (t->grew && !t->failed) {
        t->grew = false;
        FOR_OPS_DEEP (op, t->c->kernel)
            for (int i = 0; i < op->operand_count; i++)
                if (axis_of(t, op->operands[i]) >= 0) {
                    follow(t, op, i);
                    loads |= op->code == OP_LOAD;
                }
    }
    return loads && !t->failed;
}

/* Whether a part of the conjunction is `bound[0] < bound[1]`. */
static bool has_bound(Affine *a, Value *mask, const BitMap *at, const Poly *const bound[2], int depth) {
    const Op *op = depth ? mask->op : NULL;
    if (op && op_is(op, VIEW)) {
        BitMap inner = bitmap_through(at, op);
        return has_bound(a, op->operands[0], &inner, bound, depth - 1);
    }
    if (op && op->code == OP_AND)
        return has_bound(a, op->operands[0], at, bound, depth - 1) ||
               has_bound(a, op->operands[1], at, bound, depth - 1);
    bool same = op && op->code == OP_CMP && (op->attr[0] == CMP_LT || op->attr[0] == CMP_GT);
    for (int i = 0; same && i < 2; i++) {
        const Poly *side = affine_index(a, op->operands[i ^ (op->attr[0] == CMP_GT)], at);
        same = poly_is_const(poly_sub(&a->guards->c->s, side, bound[i]), 0);
    }
    return same;
}

static bool masks_wrapped_positions(Trace *t, Op *write, int axis) {
    Value *mask = write->operands[ACCESS_MASK];
    const Type *type = mask->type;
    Sampler sampler = {.b = ir_before(t->c, write)};
    Affine affine = affine_begin(&t->guards, &sampler, 0, type, axis, -1);
    BitMap whole = bitmap_identity(type_index_bits(type)), to_remainder = {.bits = whole.bits};
    for (int bit = 0; bit < type_axis_bits(type, axis); bit++)
        to_remainder.basis[type_axis_shift(type, axis) + bit] = 1U << bit;
    const Poly *bound[2];
    for (int i = 0; i < 2; i++)
        bound[i] = affine_index(&affine, t->remainder->operands[i], &to_remainder);
    return has_bound(&affine, mask, &whole, bound, MOST_MASK_DEPTH);
}

static void mask_load(const Trace *t, Op *load, int axis, Value *live) {
    Builder b = ir_before(t->c, load);
    Value **mask = &load->operands[ACCESS_MASK];
    int shape[MAX_RANK];
    for (int i = 0; i < (*mask)->type->rank; i++)
        shape[i] = i == axis ? t->size : 1;
    live = ir_stretch(&b, ir_reshape(&b, live, (*mask)->type->rank, shape), (*mask)->type);
    *mask = ir_binary(&b, OP_AND, *mask, live);
}

static bool unwrap(Compile *c, Op *remainder) {
    Trace t = {c, remainder, (int)type_elements(remainder->results[0]->type), NEW_ARRAY(&c->s, int, c->value_count),
               .grew = false};
    if (!trace(&t))
        return false;
    typedef struct Site {
        Op *access;
        int axis;
    } Site;
    VEC(Site) sites = {0};
    FOR_OPS_DEEP (op, c->kernel) {
        int axis =
            op_is(op, ACCESS) ? accessed_axis(&t, op, op->code == OP_LOAD ? ACCESS_VALUE : op->operand_count) : -1;
        if (axis >= 0)
            PUSH(&c->s, sites, (Site){op, axis});
    }
    t.guards = guards_begin(facts_find(c));
    bool possible = !t.failed;
    for (int i = 0; possible && i < sites.count; i++)
        possible =
            sites.at[i].access->code == OP_LOAD || masks_wrapped_positions(&t, sites.at[i].access, sites.at[i].axis);
    if (!possible || !guards_require_natural(&t.guards, FEATURE_UNWRAP, remainder->operands[0])) {
        guards_undo(&t.guards);
        return false;
    }
    Builder b = ir_before(c, remainder);
    Value *live = ir_compare(&b, CMP_LT, remainder->operands[0], remainder->operands[1]);
    for (int i = 0; i < sites.count; i++)
        if (sites.at[i].access->code == OP_LOAD)
            mask_load(&t, sites.at[i].access, sites.at[i].axis, live);
    ir_replace(remainder->results[0], remainder->operands[0]);
    ir_resolve(c);
    compile_remark(c, remainder->loc, "remainder: replaced by a mask, as no wrapped position is stored");
    return true;
}

void pass_unwrap(Compile *c) {
    OpList remainders = {0};
    bool has_dot = feature_on(c, FEATURE_UNWRAP) && flow_contains(c->kernel, OP_DOT), changed = false;
    FOR_OPS_DEEP (op, c->kernel)
        if (has_dot && (op->code == OP_SREM || op->code == OP_UREM) && value_from(op->operands[1], OP_SPLAT) &&
            type_elements(op->results[0]->type) > 1 && remainders.count < MOST_REMAINDERS)
            PUSH(&c->s, remainders, op);
    for (int i = 0; i < remainders.count; i++)
        changed |= unwrap(c, remainders.at[i]);
    if (changed)
        pass_licm(c);
    if (remainders.count)
        pass_dce(c);
}
