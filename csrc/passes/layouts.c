/* Gives every tile its layout, once.
 * 1. Index expressions get none. Broadcasts, and integer arithmetic on nothing but those, are "thin": each user gets a
 *    copy in its own layout, so only the small tiles under them are ever converted.
 * 2. Other tiles and their ops form groups across element-wise ops and control flow. A group has one layout.
 * 3. Mmas fix the layouts of their groups. A layout spreads through views both ways, and from larger tiles to the
 * smaller ones of broadcasts and reductions. Of the groups left, the largest tries what its ops wish for and keeps the
 *    cheapest; and so on.
 * 4. A `convert` goes right after each value that some user wants otherwise. */
#include <stdlib.h>

#include "passes/exchange.h"
#include "passes/flow.h"
#include "passes/layout_costs.h"
#include "passes/passes.h"

enum { MAX_TRIALS = 12, LONG_TILE = 16 /* elements a thread */ };
enum { COSTLY_CHAIN = 5 }; /* multiplications that scramble bits, each on the result of the last */

typedef enum Kind { NOT_A_TILE, INDEX, THIN, PLACED } Kind;

typedef struct Group {
    struct Group *parent;
    const Layout *layout;
    const Type *type;
    const Region *region;
    int order;
    OpList members;
    OpList leaving;  /* views and reductions of its tiles, and mmas that take them from registers */
    ValueList feeds; /* thin values that are read in its layout */
} Group;

typedef struct Layouts {
    Compile *c;
    OpList ops;
    int classified;          /* values from this id on are conversions and copies */
    Kind *kinds;             /* by Value.id */
    int *chains;             /* by Value.id: the most scrambling multiplications that lead to an index expression */
    Group *of_value, *of_op; /* by id */
    VEC(Group *) groups, trail;
    VEC(const Layout *) chosen; /* for the groups that had a choice */
    Map versions;
} Layouts;

static Group *root(Group *group) {
    for (; group->parent; group = group->parent)
        if (group->parent->parent)
            group->parent = group->parent->parent;
    return group;
}

static Group *value_group(const Layouts *s, const Value *value) {
    return root(&s->of_value[value->id]);
}

static Group *op_group(const Layouts *s, const Op *op) {
    return root(&s->of_op[op->id]);
}

static void unite(Group *x, Group *y) {
    if (root(x) != root(y))
        root(y)->parent = root(x);
}

static bool rearranges(const Op *op) {
    return op_is(op, VIEW) || op->code == OP_JOIN || op->code == OP_SPLIT;
}

static bool is_tile(const Value *value) {
    return value->type->rank && !value->type->shared;
}

/* Whether this ends a hash of an index, such as a random number, which is cheaper to convert than to compute again. */
static bool ends_costly_chain(const Layouts *s, const Op *op, const Value *result) {
    int chain = 0;
    for (int i = 0; i < op->operand_count; i++)
        chain = MAX(chain, s->chains[op->operands[i]->id]);
    s->chains[result->id] = chain += op->code == OP_UMULHI;
    Scalar scalar = result->type->scalar;
    return chain >= COSTLY_CHAIN && (scalar_is_float(scalar) || scalar == TY_I1);
}

static Kind kind_of(const Layouts *s, const Op *op, const Value *result) {
    if (!is_tile(result))
        return NOT_A_TILE;
    Kind most = INDEX;
    for (int i = 0; i < op->operand_count; i++)
        most = MAX(most, s->kinds[op->operands[i]->id]);
    if (op->code == OP_RANGE || op_is(op, VIEW))
        return op->code == OP_BROADCAST ? MIN(most, THIN) : most;
    bool simple = rearranges(op) || (op_is(op, ELEMENTWISE) && op_is(op, PURE) && !op->region_count);
    if (!simple || (most == THIN && (rearranges(op) || scalar_is_float(result->type->scalar))))
        return PLACED;
    return most != PLACED && ends_costly_chain(s, op, result) ? PLACED : most;
}

static bool is_placed(const Layouts *s, const Value *value) {
    return s->kinds[value->id] == PLACED;
}

/* Whether the op reads this operand in the layout of its own group. */
static bool reads_in_own_layout(const Op *op, int i) {
    if (op->code == OP_MMA)
        return i == 2;
    if (op->code == OP_GATHER)
        return type_same_shape(op->operands[i]->type, op->results[0]->type);
    return !rearranges(op);
}

static bool passes_values_on(const Op *op) {
    return op_is(op, TERMINATOR) || (op->region_count && !op_is(op, PURE));
}

/* The tile whose shape the op's layout has; NULL if the op needs no layout. */
static const Value *model_tile(const Layouts *s, const Op *op) {
    if (passes_values_on(op))
        return NULL;
    if (op->code == OP_REDUCE || op->code == OP_HISTOGRAM)
        return op->operands[0];
    if (op->result_count)
        return is_placed(s, op->results[0]) ? op->results[0] : NULL;
    for (int i = 0; i < op->operand_count; i++)
        if (is_tile(op->operands[i]))
            return op->operands[i];
    return NULL;
}

static void open_group(Layouts *s, Group *group, const Type *type, const Region *region) {
    *group = (Group){.type = type, .region = region, .order = s->groups.count};
    PUSH(&s->c->s, s->groups, group);
}

static void classify(Layouts *s, Op *op) {
    for (int r = 0; r < op->region_count; r++)
        for (int i = 0; i < op->regions[r]->arg_count; i++) {
            const Value *arg = op->regions[r]->args[i];
            if (is_tile(arg)) {
                s->kinds[arg->id] = PLACED;
                open_group(s, &s->of_value[arg->id], arg->type, op->regions[r]);
            }
        }
    for (int i = 0; i < op->result_count; i++)
        if ((s->kinds[op->results[i]->id] = kind_of(s, op, op->results[i])) == PLACED)
            open_group(s, &s->of_value[op->results[i]->id], op->results[i]->type, op->parent);
    if (model_tile(s, op))
        open_group(s, &s->of_op[op->id], model_tile(s, op)->type, op->parent);
}

/* The group in whose layout the op reads the operand, or NULL. */
static Group *reading_group(const Layouts *s, const Op *op, int i) {
    const Value *to = flow_destination(op, i);
    if (to)
        return is_placed(s, to) ? value_group(s, to) : NULL;
    return model_tile(s, op) && reads_in_own_layout(op, i) ? op_group(s, op) : NULL;
}

static void unite_around(const Layouts *s, const Op *op) {
    if (op->code == OP_KEEP_LOAD || op->code == OP_KEEP_STORE)
        unite(op_group(s, op), value_group(s, op->operands[0]));
    for (int i = 0; i < op->operand_count; i++)
        if (is_placed(s, op->operands[i]) && reading_group(s, op, i))
            unite(reading_group(s, op, i), value_group(s, op->operands[i]));
    for (int i = 0; i < op->result_count; i++) {
        if (!is_placed(s, op->results[i]))
            continue;
        if (op->code == OP_FOR)
            unite(value_group(s, op->regions[0]->args[i + 1]), value_group(s, op->results[i]));
        else if (op->code == OP_REDUCE || op->code == OP_HISTOGRAM)
            unite(value_group(s, op->results[0]), value_group(s, op->results[i]));
        else if (!passes_values_on(op))
            unite(op_group(s, op), value_group(s, op->results[i]));
    }
}

static void enlist(const Layouts *s, Op *op) {
    Session *session = &s->c->s;
    if (model_tile(s, op))
        PUSH(session, op_group(s, op)->members, op);
    if (op->code == OP_REDUCE && is_placed(s, op->results[0]))
        PUSH(session, op_group(s, op)->leaving, op);
    for (int i = 0; i < op->operand_count; i++) {
        Value *operand = op->operands[i];
        Group *reader = reading_group(s, op, i);
        if (reader && s->kinds[operand->id] == THIN)
            PUSH(session, reader->feeds, operand);
        if (!reader && is_placed(s, operand) && model_tile(s, op) && op->code != OP_GATHER)
            PUSH(session, value_group(s, operand)->leaving, op);
    }
}

/* The layout in which a view must read its operands to give its result in this one. */
static const Layout *backward(Compile *c, const Op *view, const Layout *layout) {
    BitMap map = view_map(view);
    return layout_through(c, layout, &map, type_index_bits(view->operands[0]->type));
}

/* The layout of a view's or reduction's result that keeps each element with its thread, as far as possible. */
static const Layout *forward(Compile *c, const Op *op, const Layout *layout) {
    BitMap map = {.bits = layout->index_bits};
    if (op->code == OP_REDUCE) {
        map = drop_axis_map(op->operands[0]->type, (int)op->attr[ATTR_AXIS]);
    } else {
        BitMap inverse = view_map(op);
        for (int bit = 0; bit < inverse.bits; bit++)
            if (inverse.basis[bit])
                map.basis[__builtin_ctz(inverse.basis[bit])] = 1U << bit;
    }
    return layout_through(c, layout, &map, type_index_bits(op->results[0]->type));
}

/* A split or join drops the thread bit that selects its last axis. Along a chain of them, as in a Hadamard transform,
 * every thread would come to hold the whole tile. So that bit takes half of the registers instead: after a split, where
 * threads must exchange anyway, and before a join, once the copies add up. */
static const Layout *without_new_copies(Compile *c, const Op *view, const Layout *paired, const Layout *halved) {
    uint32_t dropped = layout_copy_bits(halved) & ~layout_copy_bits(paired), thread[MAX_THREAD_BITS];
    bool redeals =
        view->code == OP_SPLIT || (view->code == OP_JOIN && layout_copy_bits(paired) && layout_registers(halved) >= 4);
    if (!redeals || !dropped || !halved->register_mask)
        return halved;
    memcpy(thread, halved->thread, sizeof thread);
    thread[__builtin_ctz(dropped)] = highest_bit(halved->register_mask);
    return layout_get(c, halved->index_bits, halved->thread_bits, thread);
}

static void assign(Layouts *s, Group *group, const Layout *layout);

static void suggest(Layouts *s, const Value *value, const Layout *layout, Map *seen) {
    if (is_placed(s, value))
        assign(s, value_group(s, value), layout);
    if (s->kinds[value->id] != THIN)
        return;
    void **visited = map_slot(&s->c->s, seen, &value->id, sizeof value->id);
    if (*visited)
        return;
    *visited = s;
    const Op *op = value->op;
    for (int i = 0; i < op->operand_count; i++)
        suggest(s, op->operands[i], rearranges(op) ? backward(s->c, op, layout) : layout, seen);
}

static void spread_from(Layouts *s, const Group *group) {
    Map seen = {0};
    for (int i = 0; i < group->leaving.count; i++) {
        const Op *op = group->leaving.at[i];
        if (op->code != OP_MMA)
            assign(s, value_group(s, op->results[0]),
                   without_new_copies(s->c, op, group->layout, forward(s->c, op, group->layout)));
    }
    for (int i = 0; i < group->members.count; i++) {
        const Op *op = group->members.at[i];
        for (int j = 0; rearranges(op) && j < op->operand_count; j++)
            suggest(s, op->operands[j], without_new_copies(s->c, op, group->layout, backward(s->c, op, group->layout)),
                    &seen);
    }
    for (int i = 0; i < group->feeds.count; i++)
        suggest(s, group->feeds.at[i], group->layout, &seen);
}

static void assign(Layouts *s, Group *group, const Layout *layout) {
    if (group->layout)
        return;
    group->layout = layout;
    PUSH(&s->c->s, s->trail, group);
}

/* Spreads the layouts on the trail, nearest groups first; the trail then lists all that were reached. */
static void spread_all(Layouts *s) {
    for (int i = 0; i < s->trail.count; i++)
        spread_from(s, s->trail.at[i]);
}

static void undo(Layouts *s) {
    while (s->trail.count)
        s->trail.at[--s->trail.count]->layout = NULL;
}

static int64_t weight(const Op *op) {
    int depth = 0;
    while (depth < 4 && (op = flow_enclosing_loop(op)))
        depth++;
    return (int64_t)1 << 5 * depth;
}

static const Layout *wanted_by_mma(const Layouts *s, const Op *mma, const Group *group) {
    int side = !is_placed(s, mma->operands[0]) || value_group(s, mma->operands[0]) != group;
    return dot_operand_layout(s->c, mma, side);
}

/* Of converting the tiles under a thin value, if they are nearly as large as the tile that reads it. Such are the
 * partners in a sorting network that is written with sums, through which keys and their payloads meet. */
static int64_t feed_cost(const Layouts *s, const Value *value, const Layout *layout, int least_bits, Map *seen) {
    if (s->kinds[value->id] < THIN || layout->index_bits < least_bits)
        return 0;
    void **visited = map_slot(&s->c->s, seen, &value->id, sizeof value->id);
    if (*visited)
        return 0;
    *visited = seen;
    const Op *op = value->op;
    if (is_placed(s, value)) {
        const Layout *own = value_group(s, value)->layout;
        return op && own ? weight(op) * convert_cost(value->type, own, layout) : 0;
    }
    int64_t cost = 0;
    for (int i = 0; i < op->operand_count; i++)
        cost += feed_cost(s, op->operands[i], rearranges(op) ? backward(s->c, op, layout) : layout, least_bits, seen);
    return cost;
}

static int64_t feeds_cost(const Layouts *s, const Group *group) {
    Map seen = {0};
    int64_t cost = 0;
    for (int i = 0; i < group->feeds.count; i++)
        cost += feed_cost(s, group->feeds.at[i], group->layout, group->layout->index_bits - 2, &seen);
    return cost;
}

static int64_t group_cost(const Layouts *s, const Group *group) {
    int64_t cost = feeds_cost(s, group);
    for (int i = 0; i < group->members.count; i++)
        cost += weight(group->members.at[i]) * layout_cost(s->c, group->members.at[i], group->layout);
    for (int i = 0; i < group->leaving.count; i++) {
        const Op *op = group->leaving.at[i];
        if (op->code == OP_REDUCE)
            continue;
        const Layout *wanted =
            op->code == OP_MMA ? wanted_by_mma(s, op, group) : backward(s->c, op, op_group(s, op)->layout);
        cost += weight(op) * convert_cost(op->operands[0]->type, group->layout, wanted);
    }
    return cost;
}

typedef struct Trial {
    Group *group;
    const Layout *layout;
} Trial;
typedef struct Trials {
    Trial at[MAX_TRIALS];
    int count;
} Trials;

static void add_trial(Trials *trials, Group *group, const Layout *layout) {
    for (int i = 0; i < trials->count; i++)
        if (trials->at[i].group == group && trials->at[i].layout == layout)
            return;
    if (trials->count < MAX_TRIALS)
        trials->at[trials->count++] = (Trial){group, layout};
}

static void add_wishes(const Layouts *s, Trials *trials, Group *group) {
    for (int i = 0; i < group->leaving.count; i++)
        if (group->leaving.at[i]->code == OP_MMA)
            add_trial(trials, group, wanted_by_mma(s, group->leaving.at[i], group));
    for (int i = 0; i < group->members.count; i++) {
        const Layout *wishes[MAX_WISHES];
        int count = layout_wishes(s->c, group->members.at[i], wishes);
        for (int j = 0; j < count; j++)
            add_trial(trials, group, wishes[j]);
    }
}

static void try_layout(Layouts *s, Trial trial) {
    undo(s);
    assign(s, trial.group, trial.layout);
    spread_all(s);
}

static void choose(Layouts *s, Group *group) {
    const Type *type = group->type;
    Trial plain = {group, layout_along(s->c, type, thread_bits_in(s->c, group->region), type->rank - 1, 4)};
    Trial best = plain;
    try_layout(s, plain);
    Trials trials = {.count = 0};
    for (int i = 0; i < s->trail.count; i++)
        if (s->trail.at[i]->layout->index_bits + 2 >= plain.layout->index_bits)
            add_wishes(s, &trials, s->trail.at[i]);
    add_trial(&trials, group, plain.layout);
    for (int i = 0; group->feeds.count && i < s->chosen.count; i++)
        if (s->chosen.at[i]->index_bits == plain.layout->index_bits &&
            s->chosen.at[i]->thread_bits == plain.layout->thread_bits)
            add_trial(&trials, group, s->chosen.at[i]);
    int64_t least = INT64_MAX;
    for (int i = 0; i < trials.count; i++) {
        try_layout(s, trials.at[i]);
        int64_t cost = 0;
        for (int j = 0; group->layout && j < s->trail.count; j++)
            cost += group_cost(s, s->trail.at[j]);
        if (group->layout && cost < least)
            least = cost, best = trials.at[i];
    }
    try_layout(s, best);
    PUSH(&s->c->s, s->chosen, group->layout);
    s->trail.count = 0;
}

static int larger_first(const void *x, const void *y) {
    const Group *a = *(Group *const *)x, *b = *(Group *const *)y;
    int difference = type_index_bits(b->type) - type_index_bits(a->type);
    return difference ? difference : a->order - b->order;
}

static void choose_all(Layouts *s) {
    for (int i = 0; i < s->ops.count; i++)
        if (s->ops.at[i]->code == OP_MMA)
            assign(s, op_group(s, s->ops.at[i]), s->ops.at[i]->layout);
    spread_all(s);
    s->trail.count = 0;
    if (s->groups.count)
        qsort(s->groups.at, (size_t)s->groups.count, sizeof(Group *), larger_first);
    for (int i = 0; i < s->groups.count; i++)
        if (!root(s->groups.at[i])->layout)
            choose(s, root(s->groups.at[i]));
}

/* Whether a long tile of addresses or wide indices is better made again from its one narrower source, converted. */
static bool widens_one_tile(const Layouts *s, const Value *value) {
    const Op *op = value->op;
    if (!op || (op->code != OP_ADDPTR && op->code != OP_SEXT && op->code != OP_ZEXT) ||
        layout_registers(value->layout) < LONG_TILE)
        return false;
    const Value *source = op->operands[op->operand_count - 1];
    if (source->id >= s->classified || (op->code == OP_ADDPTR && op->operands[0]->layout) || !is_placed(s, source))
        return false;
    return scalar_bytes(source->type->scalar) < scalar_bytes(value->type->scalar) || widens_one_tile(s, source);
}

/* The value as a user with this layout needs it. */
static Value *demand(Layouts *s, Value *value, const Layout *layout) {
    Compile *c = s->c;
    if (s->kinds[value->id] <= INDEX || value->layout == layout)
        return value;
    const void *key[2] = {value, layout};
    void **known = map_slot(&c->s, &s->versions, key, sizeof key);
    if (*known)
        return *known;
    Builder b = flow_after_definition(c, value);
    Op *op = NULL;
    if (s->kinds[value->id] == THIN || widens_one_tile(s, value)) {
        Cloner cloner = {0};
        op = ir_clone(&b, &cloner, value->op);
        for (int i = 0; i < op->operand_count; i++)
            op->operands[i] = demand(s, op->operands[i], rearranges(op) ? backward(c, op, layout) : layout);
    } else {
        op = ir_create(&b, OP_CONVERT, 1, &value);
        ir_add_result(c, op, value->type);
    }
    op->results[0]->layout = layout;
    return *known = op->results[0];
}

static const Layout *operand_layout(const Layouts *s, const Op *op, int i, const Layout *own) {
    Compile *c = s->c;
    const Value *to = flow_destination(op, i), *operand = op->operands[i];
    if (to)
        return value_group(s, to)->layout;
    if (op->code == OP_MMA && i < 2)
        return dot_operand_layout(c, op, i);
    if (rearranges(op) && !own) { /* the results are scalars */
        static const uint32_t everywhere[MAX_THREAD_BITS];
        return layout_get(c, type_index_bits(operand->type), thread_bits_in(c, op->parent), everywhere);
    }
    return rearranges(op) ? backward(c, op, own) : op->code == OP_GATHER && !i ? op->layout : own;
}

static const Layout *gather_source_layout(const Layouts *s, const Op *gather) {
    const Value *source = gather->operands[0];
    if (reads_in_own_layout(gather, 0))
        return op_group(s, gather)->layout;
    return is_placed(s, source)
               ? source->layout
               : layout_along(s->c, source->type, thread_bits_in(s->c, gather->parent), source->type->rank - 1, 4);
}

static void apply(Layouts *s, Op *op) {
    const Layout *own = model_tile(s, op) ? op_group(s, op)->layout : NULL;
    if (own && (op_is(op, ACCESS) || op->code == OP_COPY_ASYNC))
        own = access_layout(s->c, op, own);
    if (op->code == OP_MMA)
        own = op->layout;
    else if (op->code == OP_GATHER)
        op->layout = gather_source_layout(s, op);
    else if (!rearranges(op) && op->code != OP_SHARED_LOAD && !(op_is(op, ELEMENTWISE) && op->result_count))
        op->layout = own;
    for (int r = 0; r < op->region_count; r++)
        for (int i = 0; i < op->regions[r]->arg_count; i++)
            if (is_placed(s, op->regions[r]->args[i]))
                op->regions[r]->args[i]->layout = value_group(s, op->regions[r]->args[i])->layout;
    for (int i = 0; i < op->result_count; i++) {
        Value *result = op->results[i];
        if (is_placed(s, result))
            result->layout = op->code == OP_REDUCE             ? forward(s->c, op, own)
                             : own && op->code != OP_HISTOGRAM ? own
                                                               : value_group(s, result)->layout;
    }
    for (int i = 0; i < op->operand_count; i++)
        if (s->kinds[op->operands[i]->id] > INDEX)
            op->operands[i] = demand(s, op->operands[i], operand_layout(s, op, i, own));
}

static bool is_thin(const Layouts *s, const Op *op) {
    return op->result_count && s->kinds[op->results[0]->id] == THIN;
}

void pass_layouts(Compile *c) {
    Layouts s = {.c = c, .classified = c->value_count, .kinds = NEW_ARRAY(&c->s, Kind, c->value_count)};
    s.chains = NEW_ARRAY(&c->s, int, c->value_count);
    s.of_value = NEW_ARRAY(&c->s, Group, c->value_count);
    s.of_op = NEW_ARRAY(&c->s, Group, c->op_count);
    FOR_OPS_DEEP (op, c->kernel) {
        PUSH(&c->s, s.ops, op);
        classify(&s, op);
    }
    for (int i = 0; i < s.ops.count; i++)
        unite_around(&s, s.ops.at[i]);
    for (int i = 0; i < s.ops.count; i++)
        enlist(&s, s.ops.at[i]);
    choose_all(&s);
    for (int i = 0; i < s.ops.count; i++)
        if (!is_thin(&s, s.ops.at[i]))
            apply(&s, s.ops.at[i]);
    for (int i = 0; i < s.ops.count; i++)
        if (is_thin(&s, s.ops.at[i]))
            ir_remove(s.ops.at[i]);
    c->stage = STAGE_LAID_OUT;
}
