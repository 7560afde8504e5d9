/* See cuts.h. A cut spreads from op to op, both ways. Each op and value gets one at most once in a trial, so it ends.
 */
#include "passes/cuts.h"

#include "passes/exchange.h"
#include "passes/flow.h"

static const Cut NO_WAY = UINT32_MAX;

enum { DEEPEST_INDEX = 500, LINE_BYTES = 128 };
enum { MISMATCH_COST = 2, CROSSING_COST = 4, SHORT_RUN_COST = 16 };

/* ---- One op ---- */

static bool is_control(const Op *op) {
    return op_is(op, TERMINATOR) || (op->region_count && !op_is(op, PURE));
}

const Type *cut_domain(const Op *op) {
    if (is_control(op) || (!op->result_count && !op->operand_count))
        return NULL;
    const Type *out = op->result_count ? op->results[0]->type : NULL;
    const Type *in = op->operand_count ? op->operands[0]->type : NULL;
    bool shrinks = op->code == OP_REDUCE || op->code == OP_HISTOGRAM ||
                   (op->code == OP_GATHER && type_elements(in) > type_elements(out));
    const Type *domain = shrinks || !out ? in : out;
    return domain->rank ? domain : NULL;
}

static Cut through(BitMap map, Cut cut) {
    int first = __builtin_ctz(cut);
    for (int bit = first; cut >> bit; bit++)
        if (map.basis[bit] != map.basis[first] << (bit - first))
            return NO_WAY;
    return bitmap_apply(&map, cut);
}

static uint32_t own_axis(const Op *op) {
    bool has_axis = op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_BUTTERFLY || op->code == OP_GATHER;
    return has_axis ? type_axis_mask(cut_domain(op), (int)op->attr[ATTR_AXIS]) : 0;
}

/* From a gather's domain to its source, indices or result. */
static Cut gather_cut(const Op *op, const Type *to, bool is_source, Cut cut) {
    const Type *domain = cut_domain(op);
    int axis = (int)op->attr[ATTR_AXIS];
    if (cut & own_axis(op))
        return is_source == (domain != op->results[0]->type) ? cut : 0;
    return !(cut >> type_axis_shift(domain, axis)) ? cut
                                                   : cut >> type_axis_bits(domain, axis) << type_axis_bits(to, axis);
}

Cut cut_of_operand(const Op *op, int operand, Cut cut) {
    const Type *type = op->operands[operand]->type;
    if (!cut || !type->rank)
        return 0;
    if (op_is(op, VIEW) || op->code == OP_JOIN || op->code == OP_SPLIT)
        return op->code == OP_JOIN && cut & 1 ? NO_WAY : through(view_map(op), cut);
    if (op->code == OP_DOT && operand < 2)
        return through(dot_operand_map(op, operand), cut);
    return op->code == OP_GATHER ? gather_cut(op, type, !operand, cut) : cut;
}

static Cut cut_of_results(const Op *op, Cut cut) {
    if (op->code == OP_REDUCE)
        return through(drop_axis_map(op->operands[0]->type, (int)op->attr[ATTR_AXIS]), cut);
    if (op->code == OP_GATHER)
        return gather_cut(op, op->results[0]->type, false, cut);
    return op->code == OP_HISTOGRAM ? 0 : cut;
}

bool cut_is_crossed(const Op *op, Cut cut) {
    if (op->code == OP_BUTTERFLY)
        return butterfly_flips(op) & cut;
    if (op->code == OP_GATHER && cut_domain(op) == op->results[0]->type)
        return false; /* each part reads the whole source */
    return cut && (op->code == OP_HISTOGRAM || cut & own_axis(op));
}

static bool is_large(const Cuts *cuts, const Type *type) {
    return type_elements(type) > cuts->small;
}

/* The parts of an axis that an op works along must be runs of it. A print shows positions in the whole tile. */
static bool fits(const Cuts *cuts, const Op *op, Cut cut) {
    const Type *domain = cut_domain(op);
    uint32_t axis = own_axis(op);
    if (op_is(op, GPU) || op->code == OP_PRINT || (op->region_count && ir_effects(op)) ||
        cut >> type_index_bits(domain) || (cut & axis && (cut & ~axis || highest_bit(cut) != highest_bit(axis))))
        return false;
    if (cut_is_crossed(op, cut) && !(cuts->small && is_large(cuts, domain)))
        return false;
    for (int i = 0; i < op->operand_count; i++)
        if (cut_of_operand(op, i, cut) == NO_WAY)
            return false;
    return true;
}

static bool index_fits(Cuts *cuts, const Value *value, Cut cut) {
    if (!cut)
        return true;
    uint32_t key[] = {(uint32_t)value->id, cut};
    void **known = map_slot(&cuts->c->s, &cuts->index_fits, key, sizeof key);
    if (!*known) {
        const Op *op = value->op;
        bool holds = fits(cuts, op, cut);
        for (int i = 0; holds && i < op->operand_count; i++)
            holds = index_fits(cuts, op->operands[i], cut_of_operand(op, i, cut));
        *known = holds ? (void *)cuts->is_index : cuts->of_op;
    }
    return *known == cuts->is_index;
}

/* ---- The whole kernel ---- */

Value *cut_home(Value *value) {
    return value_from(value, OP_FOR) ? value->op->regions[0]->args[value->index + 1] : value;
}

Cut cut_of(const Cuts *cuts, Value *value) {
    return cuts->of_value[cut_home(value)->id];
}

Cut cut_wanted(const Cuts *cuts, const Op *op, int operand) {
    Value *to = flow_destination(op, operand);
    return to ? cut_of(cuts, to) : cut_of_operand(op, operand, cuts->of_op[op->id]);
}

Cuts cuts_new(Compile *c, int bits, int64_t small) {
    Session *s = &c->s;
    Cuts cuts = {.c = c, .bits = bits, .small = small, .users = ir_users(c), .incoming = flow_incoming(c)};
    cuts.is_index = NEW_ARRAY(s, bool, c->value_count);
    cuts.of_value = NEW_ARRAY(s, Cut, c->value_count);
    cuts.of_op = NEW_ARRAY(s, Cut, c->op_count);
    int *depth = NEW_ARRAY(s, int, c->value_count);
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->result_count != 1 || !cut_domain(op))
            continue;
        int id = op->results[0]->id;
        bool is_index = op->code == OP_RANGE || (op_is(op, VIEW | ELEMENTWISE) && op_is(op, PURE) && !op->region_count);
        for (int i = 0; i < op->operand_count; i++) {
            is_index &= !op->operands[i]->type->rank || cuts.is_index[op->operands[i]->id];
            depth[id] = MAX(depth[id], depth[op->operands[i]->id] + 1);
        }
        cuts.is_index[id] = is_index && depth[id] < DEEPEST_INDEX;
    }
    return cuts;
}

typedef struct Offer {
    Value *value;
    Cut cut;
} Offer;

/* One way to cut a seed. Small tiles wait for the large ones, so that they never decide for them. */
typedef struct Trial {
    Cuts *cuts;
    VEC(Offer) offers[2];
    OpList ops;
    ValueList values;
    int64_t cost;
} Trial;

static void offer(Trial *t, Value *value, Cut cut) {
    if (cut && !t->cuts->is_index[value->id])
        PUSH(&t->cuts->c->s, t->offers[is_large(t->cuts, value->type)], (Offer){cut_home(value), cut});
}

static void take_op(Trial *t, Op *op, Cut cut) {
    t->cuts->of_op[op->id] = cut;
    PUSH(&t->cuts->c->s, t->ops, op);
    for (int i = 0; i < op->operand_count; i++)
        offer(t, op->operands[i], cut_of_operand(op, i, cut));
    for (int i = 0; i < op->result_count; i++)
        offer(t, op->results[i], cut_of_results(op, cut));
}

/* Cuts the op so that this operand, or its results if that is negative, has the cut. */
static void follow(Trial *t, Op *op, int operand, Cut cut) {
    for (int shift = 0; !t->cuts->of_op[op->id] && cut_domain(op) && shift < MAX_TILE_BITS; shift++) {
        Cut own = ((1U << t->cuts->bits) - 1) << shift;
        if (fits(t->cuts, op, own) && (operand < 0 ? cut_of_results(op, own) : cut_of_operand(op, operand, own)) == cut)
            take_op(t, op, own);
    }
}

static void tell_users(Trial *t, const Value *value, Cut cut) {
    const OpList *users = &t->cuts->users[value->id];
    for (int u = 0; u < users->count; u++)
        for (int i = 0; i < users->at[u]->operand_count; i++) {
            if (users->at[u]->operands[i] != value)
                continue;
            if (flow_destination(users->at[u], i))
                offer(t, flow_destination(users->at[u], i), cut);
            else
                follow(t, users->at[u], i, cut);
        }
}

static void consider(Trial *t, Value *value, Cut cut) {
    Cuts *cuts = t->cuts;
    bool flows = !value->op || is_control(value->op);
    if (cuts->of_value[value->id] || (flows && !is_large(cuts, value->type)))
        return;
    if (!flows) {
        follow(t, value->op, -1, cut);
        if (!cuts->of_op[value->op->id] || cut_of_results(value->op, cuts->of_op[value->op->id]) != cut)
            return;
    }
    cuts->of_value[value->id] = cut;
    PUSH(&cuts->c->s, t->values, value);
    for (int i = 0; i < cuts->incoming[value->id].count; i++)
        offer(t, cuts->incoming[value->id].at[i], cut);
    tell_users(t, value, cut);
    if (!value->op && value->region->owner->code == OP_FOR)
        tell_users(t, value->region->owner->results[value->index - 1], cut);
}

static bool operands_fit(Trial *t, const Op *op) {
    Cuts *cuts = t->cuts;
    cuts->obstacle = op;
    for (int i = 0; i < op->operand_count; i++) {
        Value *operand = op->operands[i];
        Cut wanted = cut_wanted(cuts, op, i);
        if (cuts->is_index[operand->id] && !index_fits(cuts, operand, wanted))
            return false;
        bool must_be_cut = cuts->small && is_large(cuts, operand->type) && (cuts->of_op[op->id] || wanted);
        bool differs = !cuts->is_index[operand->id] && cut_of(cuts, operand) != wanted;
        if ((must_be_cut && !wanted) || (differs && is_large(cuts, operand->type)))
            return false;
        t->cost += differs ? MISMATCH_COST : 0;
    }
    return true;
}

static bool users_fit(Trial *t, const Value *value) {
    const OpList *users = &t->cuts->users[value->id];
    for (int i = 0; i < users->count; i++)
        if (!operands_fit(t, users->at[i]))
            return false;
    return true;
}

/* Of a tile that control flow passes on. */
static bool sources_fit(Cuts *cuts, const Value *value) {
    Cut cut = cuts->of_value[value->id];
    for (int i = 0; i < cuts->incoming[value->id].count; i++) {
        Value *source = cuts->incoming[value->id].at[i];
        cuts->obstacle = source->op ? source->op : source->region->owner;
        if (cuts->is_index[source->id] ? !index_fits(cuts, source, cut) : cut_of(cuts, source) != cut)
            return false;
    }
    return true;
}

/* How many neighbours on the axis stay together. */
static int64_t run_in_part(const Type *type, int axis, Cut cut) {
    Cut on_axis = cut & type_axis_mask(type, axis);
    return on_axis ? (int)lowest_bit(on_axis) >> type_axis_shift(type, axis) : type->shape[axis];
}

/* The squarer a product, the less it loads. */
static bool leaves_longer_axis(const Type *type, Cut cut) {
    int rows = type->rank - 2, longer = rows + (type->shape[rows + 1] > type->shape[rows]);
    return !(cut & type_axis_mask(type, type->rank > 2 && type->shape[0] > 1 ? 0 : longer));
}

static bool holds(Trial *t) {
    for (int i = 0; i < t->ops.count; i++) {
        const Op *op = t->ops.at[i];
        Cut cut = t->cuts->of_op[op->id];
        if (!operands_fit(t, op) ||
            (op->result_count && !cut_of_results(op, cut) && is_large(t->cuts, op->results[0]->type)))
            return false;
        t->cost += cut_is_crossed(op, cut) ? CROSSING_COST : 0;
        t->cost += op->code == OP_DOT && leaves_longer_axis(cut_domain(op), cut);
        int64_t run = op_is(op, ACCESS) ? run_in_part(cut_domain(op), (int)op->attr[ATTR_AXIS], cut) : 0;
        if (run && run < op->attr[ATTR_RUN] &&
            run * scalar_bytes(op->operands[ACCESS_VALUE]->type->scalar) < LINE_BYTES &&
            is_large(t->cuts, cut_domain(op)))
            t->cost += SHORT_RUN_COST;
    }
    for (int i = 0; i < t->values.count; i++) {
        const Value *value = t->values.at[i];
        if (!sources_fit(t->cuts, value))
            return false;
        const Op *loop = value->op ? NULL : value->region->owner;
        if (!users_fit(t, value) || (loop && loop->code == OP_FOR && !users_fit(t, loop->results[value->index - 1])))
            return false;
    }
    return true;
}

static bool try_cut(Trial *t, Op *seed, Cut cut) {
    take_op(t, seed, cut);
    while (t->offers[0].count || t->offers[1].count) {
        int queue = t->offers[1].count > 0;
        Offer next = t->offers[queue].at[--t->offers[queue].count];
        consider(t, next.value, next.cut);
    }
    return holds(t);
}

static void undo(Trial *t) {
    while (t->ops.count)
        t->cuts->of_op[t->ops.at[--t->ops.count]->id] = 0;
    while (t->values.count)
        t->cuts->of_value[t->values.at[--t->values.count]->id] = 0;
    t->cost = 0;
}

bool cuts_add(Cuts *cuts, Op *seed) {
    const Type *domain = cut_domain(seed);
    Trial t = {.cuts = cuts};
    Cut best = 0;
    int64_t least = INT64_MAX;
    cuts->obstacle = seed;
    for (int axis = 0; axis < domain->rank; axis++) {
        uint32_t mask = type_axis_mask(domain, axis);
        if (type_axis_bits(domain, axis) < cuts->bits)
            continue;
        Cut cut = mask & ~((2 * highest_bit(mask) - 1) >> cuts->bits);
        if (fits(cuts, seed, cut) && try_cut(&t, seed, cut) && t.cost < least)
            best = cut, least = t.cost;
        undo(&t);
    }
    return best && try_cut(&t, seed, best);
}

/* ---- Parts ---- */

const Type *cut_type(Compile *c, const Type *type, Cut cut) {
    int shape[MAX_RANK] = {0};
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = type->shape[axis] >> __builtin_popcount(cut & type_axis_mask(type, axis));
    return type_tile(c, type->scalar, type->rank, shape);
}

void cut_attributes(Op *op, const Type *domain, Cut cut) {
    int64_t *attr = op->attr;
    for (int i = ATTR_RUN; op_is(op, ACCESS) && i <= ATTR_MASK_RUN; i++)
        attr[i] = MIN(attr[i], run_in_part(domain, (int)attr[ATTR_AXIS], cut));
    if (op->code == OP_BUTTERFLY)
        attr[BUTTERFLY_MASK] &= run_in_part(domain, (int)attr[ATTR_AXIS], cut) - 1;
    if (op->code == OP_HINT && cut & type_axis_mask(domain, (int)attr[HINT_AXIS]))
        attr[HINT_AMOUNT] = MIN(attr[HINT_AMOUNT] & -attr[HINT_AMOUNT], run_in_part(domain, (int)attr[HINT_AXIS], cut));
    for (int i = 0; op->code == OP_DOT && i < 2; i++)
        if (cut & type_axis_mask(domain, domain->rank - 2 + i))
            attr[DOT_ROWS + i] = 0;
}

void cut_copy(Compile *c, Op *part, const Op *whole, Cut cut) {
    cut_attributes(part, cut_domain(whole), cut);
    Cut of_results = whole->result_count ? cut_of_results(whole, cut) : 0;
    for (int i = 0; i < whole->result_count; i++)
        part->results[i]->type = cut_type(c, whole->results[i]->type, of_results);
}

Value *cut_range(Builder *b, const Op *range, Cut cut, Value *number) {
    int parts = subset_count(cut), run = (int)lowest_bit(cut), count = range->results[0]->type->shape[0] / parts;
    Value *inside = ir_range(b, count == run ? (int)range->attr[0] : 0, count);
    if (count > run) {
        Value *above = ir_binary_const(b, OP_MUL, ir_binary_const(b, OP_AND, inside, -run), parts - 1);
        inside = ir_binary_const(b, OP_ADD, ir_binary(b, OP_ADD, inside, above), range->attr[0]);
    }
    return ir_binary(b, OP_ADD, ir_stretch(b, ir_binary_const(b, OP_MUL, number, run), inside->type), inside);
}

bool cut_accesses_agree(const Cuts *cuts, const Op *x, const Op *y) {
    const Value *pointer = x->operands[ACCESS_POINTER];
    int64_t elements = type_elements(pointer->type);
    return pointer == y->operands[ACCESS_POINTER] && cuts->of_op[x->id] && cuts->of_op[x->id] == cuts->of_op[y->id] &&
           x->attr[ATTR_RUN] == elements && y->attr[ATTR_RUN] == elements;
}
