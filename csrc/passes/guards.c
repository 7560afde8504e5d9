#include "passes/guards.h"

#include "passes/fact.h"

/* Bounds the work of one attempt, and so the depth of recursion. */
enum { MOST_VISITS = 4 * MAX_PLAN_NODES };
/* A value that cannot be translated is replaced by its proved range, unless that is so wide that guards would fail. */
enum { USEFUL_BOUND = 1 << 16 };

static Guards begin(Compile *c, Facts *facts) {
    return (Guards){c, facts, c->plan.node_count, c->plan.guard_count, c->plan.map_count, {0}, 0};
}

Guards guards_begin(Facts *facts) {
    return begin(facts_compile(facts), facts);
}

void guards_undo(Guards *g) {
    Plan *plan = &g->c->plan;
    memset(plan->nodes + g->node_count, 0, sizeof(PlanNode) * (size_t)(plan->node_count - g->node_count));
    memset(plan->guards + g->guard_count, 0, sizeof(Guard) * (size_t)(plan->guard_count - g->guard_count));
    memset(plan->maps + g->map_count, 0, sizeof(TensorMap) * (size_t)(plan->map_count - g->map_count));
    plan->node_count = g->node_count;
    plan->guard_count = g->guard_count;
    plan->map_count = g->map_count;
    *g = begin(g->c, g->facts);
}

static int intern(Guards *g, PlanOp op, int bits, int x, int y, int64_t value) {
    Plan *plan = &g->c->plan;
    if (x == NO_NODE || y == NO_NODE)
        return NO_NODE;
    for (int i = 0; i < plan->node_count; i++) {
        const PlanNode *node = &plan->nodes[i];
        if (node->op == op && node->bits == bits && node->x == x && node->y == y && node->value == value)
            return i;
    }
    if (plan->node_count == MAX_PLAN_NODES)
        return NO_NODE;
    PlanNode *node = &plan->nodes[plan->node_count];
    node->op = (uint8_t)op;
    node->bits = (uint8_t)bits;
    node->x = (uint16_t)x;
    node->y = (uint16_t)y;
    node->value = value;
    return plan->node_count++;
}

int guards_const(Guards *g, int64_t value) {
    return intern(g, PLAN_CONST, 64, 0, 0, value);
}

static bool is_const(const Guards *g, int node, int64_t value) {
    return node != NO_NODE && g->c->plan.nodes[node].op == PLAN_CONST && g->c->plan.nodes[node].value == value;
}

static int binary(Guards *g, PlanOp op, int bits, int x, int y) {
    if ((op == PLAN_ADD || op == PLAN_SUB) && is_const(g, y, 0))
        return x;
    if ((op == PLAN_MUL || op == PLAN_SDIV) && is_const(g, y, 1))
        return x;
    if ((op == PLAN_ADD && is_const(g, x, 0)) || (op == PLAN_MUL && is_const(g, x, 1)))
        return y;
    return intern(g, op, bits, x, y, 0);
}

int guards_node(Guards *g, PlanOp op, int x, int y) {
    return binary(g, op, 64, x, y);
}

static int between(Guards *g, Interval range) {
    int least = guards_const(g, range.least);
    return range.least == range.most ? least : guards_node(g, PLAN_HULL, least, guards_const(g, range.most));
}

/* 1 or -1 if the loop is known to count up or down; else 0. */
static int direction(Guards *g, Op *loop) {
    Interval step = facts_range(g->facts, loop->operands[FOR_STEP]);
    return step.least >= 0 ? 1 : step.most <= 0 ? -1 : 0;
}

/* Programs that start past the stop make no trip, so the stop alone gives the far bound. */
static int loop_index(Guards *g, Op *loop) {
    int start = guards_value(g, loop->operands[FOR_START]), stop = guards_value(g, loop->operands[FOR_STOP]);
    int sign = direction(g, loop), all = guards_node(g, PLAN_HULL, start, stop);
    if (!sign || all == NO_NODE)
        return all;
    Interval first = facts_range(g->facts, loop->operands[FOR_START]);
    int near = guards_is_uniform(g, start) ? start : guards_const(g, sign > 0 ? first.least : first.most);
    int last = guards_node(g, PLAN_SUB, stop, guards_const(g, sign));
    int far = guards_node(g, sign > 0 ? PLAN_SMAX : PLAN_SMIN, last, near);
    return near == start ? guards_node(g, PLAN_HULL, start, far)
                         : guards_node(g, sign > 0 ? PLAN_SMIN : PLAN_SMAX, all, far);
}

int guards_distance(Guards *g, Op *loop) {
    int sign = direction(g, loop);
    if (!sign)
        return NO_NODE;
    int index = guards_value(g, loop->regions[0]->args[0]), start = guards_value(g, loop->operands[FOR_START]);
    int distance = sign > 0 ? guards_node(g, PLAN_SUB, index, start) : guards_node(g, PLAN_SUB, start, index);
    return guards_node(g, PLAN_SMAX, distance, guards_const(g, 0));
}

/* The loop, if this is its index less its start, or the reverse for one that counts down. */
static Op *distance_in(Guards *g, const Op *sub) {
    for (int i = 0; i < 2; i++) {
        Value *index = ir_current(sub->operands[i]);
        Op *loop = index->op || index->index ? NULL : index->region->owner;
        if (loop && loop->code == OP_FOR && direction(g, loop) == (i ? -1 : 1) &&
            ir_current(loop->operands[FOR_START]) == ir_current(sub->operands[1 - i]))
            return loop;
    }
    return NULL;
}

static int natural(Guards *g, Value *value) {
    int node = guards_value(g, value);
    return node != NO_NODE && guards_require_natural(g, FEATURE_SIGNS, value) ? node : NO_NODE;
}

static int translate_op(Guards *g, Op *op, int bits) {
    static const uint8_t same_meaning[OPCODE_COUNT] = {
        [OP_ADD] = PLAN_ADD,   [OP_SUB] = PLAN_SUB,   [OP_MUL] = PLAN_MUL,  [OP_SDIV] = PLAN_SDIV,
        [OP_SREM] = PLAN_SREM, [OP_SMIN] = PLAN_SMIN, [OP_SMAX] = PLAN_SMAX};
    static const uint8_t if_natural[OPCODE_COUNT] = {
        [OP_UDIV] = PLAN_SDIV, [OP_UREM] = PLAN_SREM, [OP_UMIN] = PLAN_SMIN, [OP_UMAX] = PLAN_SMAX};
    Value *const *in = op->operands;
    Op *loop = op->code == OP_SUB && bits < 64 ? distance_in(g, op) : NULL;
    int64_t shift;
    if (loop)
        return intern(g, PLAN_TRUNC, bits, guards_distance(g, loop), 0, 0);
    if (same_meaning[op->code] || if_natural[op->code]) {
        int (*operand)(Guards *, Value *) = same_meaning[op->code] ? guards_value : natural;
        int x = operand(g, in[0]), y = x == NO_NODE ? x : operand(g, in[1]);
        return binary(g, same_meaning[op->code] | if_natural[op->code], bits, x, y);
    }
    if (op_is(op, VIEW) || op->code == OP_HINT || op->code == OP_CONVERT)
        return guards_value(g, in[0]);
    switch (op->code) {
    case OP_PROGRAM_ID: return intern(g, PLAN_PROGRAM_ID, bits, 0, 0, op->attr[0]);
    case OP_NUM_PROGRAMS: return intern(g, PLAN_NUM_PROGRAMS, bits, 0, 0, op->attr[0]);
    case OP_SEXT: return in[0]->type->scalar == TY_I1 ? NO_NODE : guards_value(g, in[0]);
    case OP_ZEXT: return natural(g, in[0]);
    case OP_TRUNC: return intern(g, PLAN_TRUNC, bits, guards_value(g, in[0]), 0, 0);
    case OP_SELECT: {
        int x = guards_value(g, in[1]);
        return guards_node(g, PLAN_HULL, x, guards_value(g, in[2]));
    }
    case OP_SHL:
    case OP_LSHR:
    case OP_ASHR: {
        if (!ir_as_const(ir_current(in[1]), &shift) || shift < 0 || shift >= bits - 1)
            return NO_NODE;
        int x = op->code == OP_SHL ? guards_value(g, in[0]) : natural(g, in[0]);
        return binary(g, op->code == OP_SHL ? PLAN_MUL : PLAN_SDIV, bits, x, guards_const(g, (int64_t)1 << shift));
    }
    default: return NO_NODE;
    }
}

static int translate(Guards *g, Value *value) {
    Scalar scalar = value->type->scalar;
    Op *owner = value->op ? NULL : value->region->owner;
    if (scalar_is_float(scalar))
        return NO_NODE;
    const Fact *fact = fact_of(g->facts, value);
    Interval range = fact->hopes ? interval_of_width(scalar_bits(scalar)) : fact->range;
    int node = NO_NODE;
    if (scalar != TY_I1 && range.least != range.most) {
        if (value->op)
            node = translate_op(g, value->op, scalar_bits(scalar));
        else if (owner->code == OP_KERNEL)
            node = intern(g, PLAN_PARAM, scalar_bits(scalar), 0, 0, value->index);
        else if (owner->code == OP_FOR && !value->index)
            node = loop_index(g, owner);
    }
    bool useful = range.least == range.most || (range.least >= -USEFUL_BOUND && range.most <= USEFUL_BOUND);
    return node == NO_NODE && useful ? between(g, range) : node;
}

int guards_value(Guards *g, Value *value) {
    value = ir_current(value);
    int **node = (int **)map_slot(&g->c->s, &g->nodes, &value->id, sizeof value->id);
    if (!*node) {
        *node = NEW(&g->c->s, int);
        **node = ++g->visits > MOST_VISITS ? NO_NODE : translate(g, value);
    }
    return **node;
}

bool guards_is_uniform(const Guards *g, int node) {
    bool uniform[MAX_PLAN_NODES];
    for (int i = 0; i <= node; i++) {
        const PlanNode *at = &g->c->plan.nodes[i];
        if (at->op == PLAN_CONST || at->op == PLAN_PARAM || at->op == PLAN_NUM_PROGRAMS)
            uniform[i] = true;
        else
            uniform[i] = at->op != PLAN_PROGRAM_ID && at->op != PLAN_HULL && uniform[at->x] &&
                         (at->op == PLAN_TRUNC || uniform[at->y]);
    }
    return node != NO_NODE && uniform[node];
}

bool guards_require(Guards *g, Feature feature, int node, int64_t least, int64_t most) {
    Plan *plan = &g->c->plan;
    if (node == NO_NODE)
        return false;
    if (plan->nodes[node].op == PLAN_CONST)
        return plan->nodes[node].value >= least && plan->nodes[node].value <= most;
    for (int i = 0; i < plan->guard_count; i++) {
        const Guard *guard = &plan->guards[i];
        if (guard->node == node && guard->allowed.least >= least && guard->allowed.most <= most)
            return true;
    }
    if (!feature_on(g->c, feature) || plan->guard_count == MAX_GUARDS)
        return false;
    plan->guards[plan->guard_count++] = (Guard){feature, node, {least, most}};
    return true;
}

bool guards_require_single(Guards *g, Feature feature, int node) {
    if (!guards_is_uniform(g, node))
        return false;
    PlanOp op = g->c->plan.nodes[node].op;
    return op == PLAN_CONST || op == PLAN_PARAM ||
           guards_require(g, feature, guards_node(g, PLAN_SUB, node, node), 0, 0);
}

bool guards_require_multiple(Guards *g, Feature feature, int node, int64_t of) {
    if (node != NO_NODE && g->c->plan.nodes[node].op == PLAN_CONST)
        return g->c->plan.nodes[node].value % of == 0;
    return guards_is_uniform(g, node) &&
           guards_require(g, feature, guards_node(g, PLAN_SREM, node, guards_const(g, of)), 0, 0);
}

bool guards_require_natural(Guards *g, Feature feature, Value *value) {
    const Fact *fact = fact_of(g->facts, value);
    return (fact->range.least >= 0 && !fact->hopes) || guards_require(g, feature, guards_value(g, value), 0, INT64_MAX);
}

/* A wrap gives the whole range, which every later sum keeps; so a sum's guard replaces its operands'. */
bool guards_require_no_wrap(Guards *g, Feature feature, Value *value) {
    Plan *plan = &g->c->plan;
    int bits = scalar_bits(value->type->scalar), node = guards_value(g, value), before = plan->guard_count;
    Interval allowed = {interval_of_width(bits).least + 1, INT64_MAX};
    if (!guards_require(g, feature, node, allowed.least, allowed.most))
        return false;
    PlanNode made = plan->nodes[node];
    if (plan->guard_count == before || made.bits != bits || (made.op != PLAN_ADD && made.op != PLAN_SUB))
        return true;
    for (int i = before - 1; i >= g->guard_count; i--) {
        const Guard *guard = &plan->guards[i];
        if ((guard->node == made.x || guard->node == made.y) && guard->feature == feature &&
            guard->allowed.least == allowed.least && guard->allowed.most == allowed.most) {
            plan->guards[i] = plan->guards[--plan->guard_count];
            plan->guards[plan->guard_count] = (Guard){0};
        }
    }
    return true;
}

bool guards_require_apart(Compile *c, Feature feature, Roots read, Roots written) {
    Guards g = begin(c, NULL);
    bool holds = !((read | written) >> 63) && !(read & written);
    for (Roots from = read; holds && from; from &= from - 1)
        for (Roots to = written; holds && to; to &= to - 1) {
            int x = intern(&g, PLAN_PARAM, 64, 0, 0, MIN(__builtin_ctzll(from), __builtin_ctzll(to)));
            int y = intern(&g, PLAN_PARAM, 64, 0, 0, MAX(__builtin_ctzll(from), __builtin_ctzll(to)));
            holds = guards_require(&g, feature, guards_node(&g, PLAN_APART, x, y), 1, 1);
        }
    if (!holds)
        guards_undo(&g);
    return holds;
}

bool guards_require_programs(Compile *c, Feature feature, int64_t least, int64_t most) {
    Guards g = begin(c, NULL);
    int programs = intern(&g, PLAN_NUM_PROGRAMS, 64, 0, 0, 0);
    for (int axis = 1; axis < 3; axis++)
        programs = guards_node(&g, PLAN_MUL, programs, intern(&g, PLAN_NUM_PROGRAMS, 64, 0, 0, axis));
    if (guards_require(&g, feature, programs, least, most))
        return true;
    guards_undo(&g);
    return false;
}
