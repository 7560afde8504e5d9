/* Makes a kernel with warp roles persistent: each block loops over programs, so the producer loads for the next program
 * while the consumers finish this one. Programs are dealt out in turn, which is fair only if all take equally long, so
 * no loop's length may depend on the program. Programs cannot wait for each other, or there would be no roles. */
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"

enum { BAND_HEIGHT = 8 /* a power of two */, LONG_ROW = 48 /* programs; several shorter rows run at once anyway */ };

static bool work_is_even(Compile *c, const Op *roles) {
    const ValueList *incoming = flow_incoming(c);
    bool *decides = NEW_ARRAY(&c->s, bool, c->value_count);
    FOR_OPS_DEEP (op, roles) {
        if (op->code == OP_LOOP)
            return false;
        bool matters = op->code == OP_FOR || (op->code == OP_IF && (flow_contains(op, OP_FOR) || flow_escapes(op)));
        for (int i = 0; matters && i < MIN(op->operand_count, FOR_INITIAL); i++)
            flow_mark_sources(incoming, op->operands[i], decides);
    }
    FOR_OPS_DEEP (op, roles)
        if (op->code == OP_PROGRAM_ID && decides[op->results[0]->id])
            return false;
    return true;
}

static Value *source_op(Builder *b, Opcode code, int axis) {
    return ir_build(b, code, type_scalar(b->c, TY_I32), 0, NULL, ATTRS(axis));
}

/* The grid axes, as bits, on which the op's operands depend. */
static int axes_of(Compile *c, const ValueList *incoming, const Op *op) {
    bool *sources = NEW_ARRAY(&c->s, bool, c->value_count);
    for (int i = 0; i < op->operand_count; i++)
        flow_mark_sources(incoming, op->operands[i], sources);
    int axes = 0;
    FOR_OPS_DEEP (id, c->kernel)
        axes |= id->code == OP_PROGRAM_ID && sources[id->results[0]->id] ? 1 << id->attr[0] : 0;
    return axes;
}

/* Whether programs along axis 1 of the grid stream the same tiles. In the grid's own order, a whole row of programs
 * would run between two such, and could push the tiles out of L2. */
static bool columns_share_loads(Compile *c, const Op *roles) {
    const ValueList *incoming = flow_incoming(c);
    bool shared = false, has_rows = false;
    FOR_OPS_DEEP (op, roles) {
        has_rows |= op->code == OP_PROGRAM_ID && op->attr[0] == 1;
        bool streams = op->code == OP_BOX_LOAD || op->code == OP_COPY_ASYNC ||
                       (op->code == OP_LOAD && op->results[0]->type->rank > 1);
        shared = shared || (streams && flow_enclosing_loop(op) && (axes_of(c, incoming, op) & 3) == 1);
    }
    return shared && has_rows;
}

static bool require_long_rows(Compile *c) {
    Builder b = ir_at_start(c, c->kernel->regions[0]);
    Value *width = source_op(&b, OP_NUM_PROGRAMS, 0);
    Guards g = guards_begin(facts_find(c));
    return guards_require(&g, FEATURE_BANDS, guards_value(&g, width), LONG_ROW, INT64_MAX);
}

/* Takes the programs of a plane in bands of rows, and each band column by column. */
static void place_in_bands(Builder *b, Value *index, Value *const *sizes, Value **ids) {
    Value *top = ir_binary_const(b, OP_AND, ids[1], -BAND_HEIGHT);
    Value *first = ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, ids[2], sizes[1]), top);
    Value *in_band = ir_binary(b, OP_SUB, index, ir_binary(b, OP_MUL, first, sizes[0]));
    Value *height = ir_binary_const(b, OP_UMIN, ir_binary(b, OP_SUB, sizes[1], top), BAND_HEIGHT);
    ids[0] = ir_binary(b, OP_UDIV, in_band, height);
    ids[1] = ir_binary(b, OP_ADD, top, ir_binary(b, OP_UREM, in_band, height));
}

static void loop_over_programs(Compile *c, Region *role, bool in_bands) {
    Op *first = role->first;
    Builder b = ir_at_start(c, role);
    Value *sizes[3];
    for (int axis = 0; axis < 3; axis++)
        sizes[axis] = source_op(&b, OP_NUM_PROGRAMS, axis);
    Value *total = ir_binary(&b, OP_MUL, ir_binary(&b, OP_MUL, sizes[0], sizes[1]), sizes[2]);
    Op *loop = ir_for(&b, source_op(&b, OP_BLOCK_ID, 0), total, source_op(&b, OP_BLOCK_COUNT, 0), 0, NULL);
    loop->attr[FOR_NO_HOIST] = 1;
    Builder inside = ir_at_end(c, loop->regions[0]);
    Value *ids[3], *rest = loop->regions[0]->args[0];
    for (int axis = 0; axis < 3; axis++) {
        ids[axis] = axis < 2 ? ir_binary(&inside, OP_UREM, rest, sizes[axis]) : rest;
        rest = ir_binary(&inside, OP_UDIV, rest, sizes[axis]);
    }
    if (in_bands)
        place_in_bands(&inside, loop->regions[0]->args[0], sizes, ids);
    for (Op *op = first, *following; op; op = following) {
        following = op->next;
        ir_move(&inside, op);
    }
    FOR_OPS_DEEP (op, loop) {
        if (op->code == OP_PROGRAM_ID)
            ir_replace(op->results[0], ids[op->attr[0]]);
        if (op->target == role->owner) {
            op->code = OP_NEXT;
            op->target = loop;
        }
    }
    Builder end = ir_at_end(c, role);
    ir_exit(&end, OP_EXIT, role->owner, 0, NULL);
}

static int add_node(Plan *plan, PlanNode node) {
    plan->nodes[plan->node_count] = node;
    return plan->node_count++;
}

/* Adds five nodes; the last is the count of programs. */
static int add_program_count(Plan *plan) {
    int total = add_node(plan, (PlanNode){PLAN_NUM_PROGRAMS, 64, 0, 0, 0});
    for (int axis = 1; axis < 3; axis++) {
        int size = add_node(plan, (PlanNode){PLAN_NUM_PROGRAMS, 64, 0, 0, axis});
        total = add_node(plan, (PlanNode){PLAN_MUL, 64, (uint16_t)total, (uint16_t)size, 0});
    }
    return total;
}

/* Programs are counted in 32 bits. */
static bool guard_program_count(Plan *plan) {
    if (plan->node_count + 5 > MAX_PLAN_NODES || plan->guard_count == MAX_GUARDS)
        return false;
    plan->guards[plan->guard_count++] = (Guard){FEATURE_PERSISTENT, add_program_count(plan), {0, INT32_MAX}};
    return true;
}

int persistent_program_count(const Plan *plan) {
    const Guard *guard = plan->guards;
    while (guard->feature != FEATURE_PERSISTENT)
        guard++;
    return guard->node;
}

/* A block would give the signal for the next kernel in its first program, before the others have started. Its end
 * gives it too. */
static void drop_signals(Region *region) {
    FOR_OPS (op, region) {
        for (int r = 0; r < op->region_count; r++)
            drop_signals(op->regions[r]);
        if (flow_is_special(op, SPECIAL_GRID_RELEASE))
            ir_remove(op);
    }
}

void pass_persistent(Compile *c) {
    Op *roles = flow_roles(c);
    if (!feature_on(c, FEATURE_PERSISTENT) || !roles || !work_is_even(c, roles) || !guard_program_count(&c->plan))
        return;
    drop_signals(c->kernel->regions[0]);
    bool in_bands = feature_on(c, FEATURE_BANDS) && columns_share_loads(c, roles) &&
                    (!feature_on(c, FEATURE_THRIFT) || require_long_rows(c));
    for (int side = 0; side < 2; side++)
        loop_over_programs(c, roles->regions[side], in_bands);
    if (in_bands)
        compile_remark(c, c->kernel->loc, "kernel: runs its programs in bands of %d rows, which share tiles in L2",
                       BAND_HEIGHT);
    c->plan.persistent = true;
    compile_remark(c, c->kernel->loc, "kernel: persistent; each block runs several programs");
}
