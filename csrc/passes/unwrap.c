/* Programs keep loads in bounds by bending an index that is too large: `index % size`, `min(index, size - 1)` or
 * `where(index < size, index, 0)`. If all that is computed for such a position stays at that position, and every store
 * masks it with `index < size`, then the loads get that mask instead. Their addresses become plain strides, for any
 * size. Needs padded shapes; runs before the passes that ask for facts. */
#include "passes/affine.h"
#include "passes/fact.h"
#include "passes/flow.h"
#include "passes/passes.h"

enum { MOST_BENDS = 8, MOST_MASK_DEPTH = 8 };

/* An op that gives `index` where `index < limit + or_equal`. */
typedef struct Bend {
    Op *op;
    Value *index, *limit;
    bool or_equal;
} Bend;

/* Follows one bend's result. */
typedef struct Trace {
    Compile *c;
    Bend bend;
    int size;  /* of its one long axis */
    int *axes; /* by Value.id: 1 + the axis that stands for that one, if the value depends on the bend */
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
        return axis == op->attr[ATTR_AXIS] || flow_holds_loop(op) ? -1 : axis - (axis > op->attr[ATTR_AXIS]);
    bool keeps_positions =
        op->code == OP_LOAD ? !op->attr[ATTR_VOLATILE] : op_is(op, PURE) && op_is(op, ELEMENTWISE) && !op->region_count;
    return keeps_positions ? axis : -1;
}

static void follow(Trace *t, const Op *op, int operand) {
    int axis = axis_of(t, op->operands[operand]);
    const Value *to = flow_destination(op, operand);
    if (to) {
        const Op *owner = op->target ? op->target : op;
        reach(t, to, ir_contains(owner, t->bend.op) ? -1 : axis);
        if (owner->code == OP_FOR && !to->op)
            reach(t, owner->results[to->index - 1], axis);
        return;
    }
    t->failed |= !op->result_count && op->code != OP_STORE;
    for (int i = 0; i < op->result_count; i++)
        reach(t, op->results[i], op->code == OP_ATOMIC ? axis : axis_after(op, operand, axis));
}

/* Of an access: the axis of the first `count` operands that depends on the bend, or -1. */
static int accessed_axis(Trace *t, const Op *access, int count) {
    int axis = -1;
    for (int i = 0; i < count; i++) {
        int own = axis_of(t, access->operands[i]);
        t->failed |= own >= 0 && axis >= 0 && own != axis;
        axis = MAX(axis, own);
    }
    return axis;
}

/* False unless the bend's result reaches a load and stays on its axis. */
static bool trace(Trace *t) {
    const Type *type = t->bend.op->results[0]->type;
    bool loads = false;
    for (int axis = 0; axis < type->rank; axis++)
        if (type->shape[axis] == t->size)
            reach(t, t->bend.op->results[0], axis);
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

static bool masks_bent_positions(Trace *t, Op *write, int axis) {
    Value *mask = write->operands[ACCESS_MASK];
    const Type *type = mask->type;
    Sampler sampler = {.b = ir_before(t->c, write)};
    Affine affine = affine_begin(&t->guards, &sampler, t->bend.or_equal ? FEATURE_UNWRAP : 0, type, axis, -1);
    BitMap whole = bitmap_identity(type_index_bits(type)), to_bend = {.bits = whole.bits};
    for (int bit = 0; bit < type_axis_bits(type, axis); bit++)
        to_bend.basis[type_axis_shift(type, axis) + bit] = 1U << bit;
    const Poly *bound[2];
    for (int i = 0; i < 2; i++)
        bound[i] = affine_index(&affine, i ? t->bend.limit : t->bend.index, &to_bend);
    bound[1] = poly_add(&t->c->s, bound[1], poly_const(&t->c->s, t->bend.or_equal));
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

typedef struct Site {
    Op *access;
    int axis;
} Site;
typedef VEC(Site) Sites;

static Sites sites_of(Trace *t) {
    Sites sites = {0};
    FOR_OPS_DEEP (op, t->c->kernel) {
        int axis =
            op_is(op, ACCESS) ? accessed_axis(t, op, op->code == OP_LOAD ? ACCESS_VALUE : op->operand_count) : -1;
        if (axis >= 0)
            PUSH(&t->c->s, sites, (Site){op, axis});
    }
    return sites;
}

static bool is_unobserved(Trace *t, Sites sites) {
    t->guards = guards_begin(facts_find(t->c));
    bool possible = !t->failed;
    for (int i = 0; possible && i < sites.count; i++)
        possible = sites.at[i].access->code == OP_LOAD || masks_bent_positions(t, sites.at[i].access, sites.at[i].axis);
    /* A remainder also bends what is far below 0. */
    if (possible && t->bend.op->code != OP_SMIN && t->bend.op->code != OP_SELECT)
        possible = guards_require_natural(&t->guards, FEATURE_UNWRAP, t->bend.index);
    if (!possible)
        guards_undo(&t->guards);
    return possible;
}

static bool unwrap(Compile *c, Bend bend) {
    Trace t = {.c = c, .bend = bend, .size = (int)type_elements(bend.index->type)};
    t.axes = NEW_ARRAY(&c->s, int, c->value_count);
    Sites sites = trace(&t) ? sites_of(&t) : (Sites){0};
    if (!sites.count || !is_unobserved(&t, sites))
        return false;
    Builder b = ir_before(c, bend.op);
    Value *live = ir_compare(&b, bend.or_equal ? CMP_LE : CMP_LT, bend.index, bend.limit);
    for (int i = 0; i < sites.count; i++)
        if (sites.at[i].access->code == OP_LOAD)
            mask_load(&t, sites.at[i].access, sites.at[i].axis, live);
    ir_replace(bend.op->results[0], bend.index);
    ir_resolve(c);
    compile_remark(c, bend.op->loc, "index: its wrapping is replaced by a mask, as nothing past the edge is stored");
    return true;
}

/* Without an `op` if this is no bend. */
static Bend bend_of(Op *op) {
    Bend bend = {0};
    const Op *test = op->code == OP_SELECT ? value_from(op->operands[0], OP_CMP) : NULL;
    if (op->code == OP_SREM || op->code == OP_UREM || op->code == OP_SMIN) {
        bool swapped = op->code == OP_SMIN && value_from(op->operands[0], OP_SPLAT);
        bend = (Bend){op, op->operands[swapped], op->operands[!swapped], op->code == OP_SMIN};
    } else if (test && test->attr[0] == CMP_LT && test->operands[0] == op->operands[1]) {
        bend = (Bend){op, test->operands[0], test->operands[1], false};
    }
    return bend.op && value_from(bend.limit, OP_SPLAT) && type_elements(bend.index->type) > 1 ? bend : (Bend){0};
}

void pass_unwrap(Compile *c) {
    OpList bends = {0};
    bool has_dot = feature_on(c, FEATURE_UNWRAP) && flow_contains(c->kernel, OP_DOT), changed = false;
    FOR_OPS_DEEP (op, c->kernel)
        if (has_dot && bends.count < MOST_BENDS && bend_of(op).op)
            PUSH(&c->s, bends, op);
    for (int i = 0; i < bends.count; i++)
        changed |= bend_of(bends.at[i]).op && unwrap(c, bend_of(bends.at[i]));
    if (changed)
        pass_licm(c);
    if (bends.count)
        pass_dce(c);
}
