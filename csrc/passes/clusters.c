/* Pairs the blocks of a persistent kernel into clusters, so that a tile which both load is fetched once. Programs 2p
 * and 2p + 1 run side by side and use their rings in the same order. Each producer also works out where the other
 * would load; if the place is the same, they share the boxes between them and multicast each. */
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/residency.h"

enum { HUNGRY_BYTES_A_CLOCK = 56 }; /* about what L2 gives each multiprocessor */

enum { FEWEST_PROGRAMS = 1024 }; /* with fewer, starting and ending a cluster costs more than it saves */
enum { SECTOR_BYTES = 32 };

typedef struct Pairing {
    Compile *c;
    Op *programs; /* the producer's loop over them */
    bool *varies; /* by Value.id: from program to program */
    Cloner peer;
} Pairing;

static bool any_operand_varies(const Pairing *p, const Op *op) {
    for (int i = 0; i < op->operand_count; i++)
        if (!flow_destination(op, i) && p->varies[op->operands[i]->id])
            return true;
    return false;
}

/* Whether the two programs may differ in reaching the op. */
static bool under_varying_control(const Pairing *p, const Op *op) {
    for (op = op->parent->owner; op != p->programs; op = op->parent->owner)
        if (any_operand_varies(p, op))
            return true;
    return false;
}

static bool mark(const Pairing *p, const Value *value) {
    bool fresh = !p->varies[value->id];
    p->varies[value->id] = true;
    return fresh;
}

static void find_varying(Pairing *p) {
    p->varies = NEW_ARRAY(&p->c->s, bool, p->c->value_count);
    for (bool grew = mark(p, p->programs->regions[0]->args[0]); grew;) {
        grew = false;
        FOR_OPS_DEEP (op, p->programs) {
            bool varies = any_operand_varies(p, op);
            for (int i = 0; i < op->result_count; i++)
                if (varies || (op->code == OP_FOR && p->varies[op->regions[0]->args[i + 1]->id]))
                    grew |= mark(p, op->results[i]);
            if (varies && op->code == OP_FOR)
                grew |= mark(p, op->regions[0]->args[0]);
            for (int i = 0; i < op->operand_count; i++)
                if (flow_destination(op, i) && (p->varies[op->operands[i]->id] || under_varying_control(p, op)))
                    grew |= mark(p, flow_destination(op, i));
        }
    }
}

/* What the other program has for a scalar; NULL if that takes more than arithmetic and loads. */
static Value *in_peer(Pairing *p, Value *value) {
    if (!p->varies[value->id] || clone_lookup(&p->peer, value) != value)
        return clone_lookup(&p->peer, value);
    Op *op = value->op;
    if (!op || value->type->rank || op->region_count || !(op_is(op, PURE) || op->code == OP_LOAD))
        return NULL;
    for (int i = 0; i < op->operand_count; i++)
        if (!in_peer(p, op->operands[i]))
            return NULL;
    Builder b = ir_after(p->c, op);
    return ir_clone(&b, &p->peer, op)->results[value->index];
}

static bool pair_load(Pairing *p, Op *load) {
    Compile *c = p->c;
    Op *ring = load->operands[1]->op;
    Builder b = ir_before(c, load);
    Value *same = ir_const(&b, type_scalar(c, TY_I1), 1);
    for (int i = 3; i < load->operand_count; i++) {
        Value *own = load->operands[i], *other = in_peer(p, own);
        if (!other)
            return false;
        if (other != own)
            same = ir_binary(&b, OP_AND, same, ir_compare(&b, CMP_EQ, own, other));
    }
    ir_add_operand(c, load, same);
    load->attr[BOX_PAIRED] = ring->attr[RING_PAIRED] = 1;
    compile_remark(c, load->loc, "load: multicast where two neighbouring programs load the same tile");
    return true;
}

/* The most bytes that a loop of nothing but products takes in a clock; 0 if there is no such loop. */
static int64_t appetite(const Op *roles) {
    int64_t most = 0;
    FOR_OPS_DEEP (op, roles) {
        TripCost cost = op->code == OP_FOR && !flow_contains(op, OP_FOR) ? trip_cost(op) : (TripCost){0, 0, 0};
        if (cost.products && 8 * cost.arithmetic < cost.products)
            most = MAX(most, cost.bytes / cost.products);
    }
    return most;
}

/* A user who asks for clusters gets them wherever they are possible. */
static bool is_thrifty(const Compile *c) {
    return feature_on(c, FEATURE_THRIFT) && c->options.num_ctas == 1;
}

/* Programs must come in pairs. And coupling two blocks costs a few percent, so it is for loops that would wait for L2:
 * hungry ones in a large grid, and those whose rows start inside a sector, which doubles the requests. */
static bool guard_pairs(Compile *c, const OpList *loads) {
    Guards guards = guards_begin(facts_find(c)), *g = &guards;
    int programs = persistent_program_count(&c->plan);
    int need = appetite(flow_roles(c)) >= HUNGRY_BYTES_A_CLOCK ? programs : guards_const(g, 0);
    for (int i = 0; i < loads->count; i++) {
        int stride = c->plan.maps[loads->at[i]->attr[BOX_MAP]].stride[1];
        int offset = guards_node(g, PLAN_SREM, stride, guards_const(g, SECTOR_BYTES));
        need = guards_node(g, PLAN_ADD, need, guards_node(g, PLAN_MUL, offset, guards_const(g, FEWEST_PROGRAMS)));
    }
    if (guards_require_multiple(g, FEATURE_CLUSTERS, programs, 2) &&
        (!is_thrifty(c) || guards_require(g, FEATURE_CLUSTERS, need, FEWEST_PROGRAMS, INT64_MAX)))
        return true;
    guards_undo(g);
    return false;
}

void pass_clusters(Compile *c) {
    if (!c->plan.persistent || !feature_on(c, FEATURE_CLUSTERS) || (is_thrifty(c) && !appetite(flow_roles(c))))
        return;
    Pairing p = {.c = c, .programs = flow_roles(c)->regions[0]->last->prev};
    find_varying(&p);
    OpList loads = {0};
    FOR_OPS_DEEP (op, p.programs) {
        if (op->code == OP_RING_ACQUIRE && under_varying_control(&p, op))
            return;
        if (op->code == OP_BOX_LOAD && flow_enclosing_loop(op) != p.programs)
            PUSH(&c->s, loads, op);
    }
    if (!loads.count || !guard_pairs(c, &loads))
        return;
    Value *program = p.programs->regions[0]->args[0];
    Builder b = ir_at_start(c, p.programs->regions[0]);
    clone_bind(c, &p.peer, program, ir_binary_const(&b, OP_XOR, program, 1));
    for (int i = 0; i < loads.count; i++)
        if (pair_load(&p, loads.at[i]))
            c->plan.cluster = 2;
}
