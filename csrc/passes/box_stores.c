/* Stores the results of mmas by TMA: each warp hands its own rows to the copy engine and goes on, with no change of
 * layout and no barrier. Only for kernels that load by TMA already, and for memory that nothing else in the kernel
 * touches, as such a store is ordered with no other access. Atomic sums of floats whose results are unused go the same
 * way. Needs layouts. */
#include "passes/aliases.h"
#include "passes/dots.h"
#include "passes/exchange.h"
#include "passes/facts.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"

static bool is_alone(const Compile *c, const Op *store, const Roots *roots) {
    FOR_OPS_DEEP (op, c->kernel) {
        bool releases = op->code == OP_ATOMIC && op->attr[ATTR_ORDER] != ORDER_RELAXED;
        bool is_released = store->code == OP_ATOMIC && store->attr[ATTR_ORDER] != ORDER_RELAXED && op_is(op, WRITES);
        if (op != store && (releases || is_released))
            return false;
        bool accesses = op_is(op, ACCESS) || op->code == OP_COPY_ASYNC;
        if (op != store && accesses && roots[op->operands[0]->id] & roots[store->operands[0]->id])
            return false;
    }
    return true;
}

static bool in_innermost_loop(const Op *op) {
    const Op *loop = flow_enclosing_loop(op);
    return loop && !flow_contains(loop, OP_FOR);
}

static bool is_blind_sum(const Op *op, const OpList *users) {
    return op->code == OP_ATOMIC && op->attr[ATTR_ATOMIC_KIND] == ATOMIC_FADD && op->attr[ATTR_SCOPE] != SCOPE_SYS &&
           op->results[0]->type->scalar != TY_F64 && !users[op->results[0]->id].count;
}

/* A load that the stored tile is made from has ended, unless a loop repeats it. */
static bool require_no_views(Compile *c, const Op *store, const Roots *roots, const OpList *users) {
    bool *is_source = NEW_ARRAY(&c->s, bool, c->value_count);
    if (!flow_enclosing_loop(store))
        flow_mark_sources(flow_incoming(c), store->operands[ACCESS_VALUE], is_source);
    bool *ended = NEW_ARRAY(&c->s, bool, c->op_count);
    FOR_OPS_DEEP (op, c->kernel)
        ended[op->id] = op->code == OP_LOAD && is_source[op->results[0]->id];
    return aliases_may_pass_all(c, FEATURE_APART, store, roots, users, ended);
}

static void try_store(Compile *c, Facts *facts, Op *store, const Roots *roots, const OpList *users) {
    Value *tile = store->operands[ACCESS_VALUE];
    tile = value_from(tile, OP_CONVERT) ? tile->op->operands[0] : tile;
    const Layout *layout = tile->layout;
    const Type *type = tile->type;
    if (!layout || type->rank != 2 || store->attr[ATTR_AXIS] != 1 || layout_copy_bits(layout))
        return;
    /* The largest box of at most 16 rows of 128 bytes that lies in one warp. */
    int lanes = c->target->lane_bits, column_bits = type_axis_bits(type, 1), size = scalar_bytes(type->scalar);
    uint32_t warps = layout_selected(layout, lanes, layout->thread_bits);
    uint32_t columns = lowest_bit(warps | (uint32_t)type->shape[1] | 128U / (uint32_t)size);
    uint32_t rows = lowest_bit(warps >> column_bits | (uint32_t)type->shape[0] | 16);
    uint32_t in_box = (columns - 1) | (rows - 1) << column_bits;
    if (rows < 16 || (int)columns * size < 32 || layout_selected(layout, 0, lanes) & ~in_box)
        return;
    BoxAccess box;
    const char *refusal = "another argument may share its memory";
    Guards attempt = guards_begin(facts);
    if (!require_no_views(c, store, roots, users) ||
        !box_access_find(facts, store, (int)columns, (int)rows, (int)columns * size, &box, &refusal)) {
        guards_undo(&attempt);
        compile_remark(c, store->loc, "%s: no TMA, as %s", op_table[store->code].name, refusal);
        return;
    }
    Builder b = ir_before(c, store);
    int shape[2] = {(int)rows << (layout->thread_bits - lanes), (int)columns};
    Value *staging =
        shared_buffer(&b, type_tile(c, type->scalar, 2, shape), 1, subset_count(layout->register_mask & ~in_box));
    Op *op = ir_create(&b, OP_BOX_STORE, 2, VALUES(staging, tile));
    for (int axis = 0; axis < box.rank; axis++)
        ir_add_operand(c, op, box.coordinates[axis]);
    op->layout = layout;
    op->attr[BOX_MAP] = box.map;
    op->attr[BOX_ROWS] = rows;
    op->attr[BOX_ADDS] = store->code == OP_ATOMIC;
    op->attr[BOX_ORDERED] = store->code == OP_STORE && flow_enclosing_loop(store);
    ir_remove(store);
    compile_remark(c, store->loc, "%s: TMA", op_table[store->code].name);
}

void pass_box_stores(Compile *c) {
    if (!feature_on(c, FEATURE_TMA_STORE) || !flow_contains(c->kernel, OP_BOX_LOAD) ||
        !flow_contains(c->kernel, OP_MMA))
        return;
    const Roots *roots = roots_find(c);
    const OpList *users = ir_users(c);
    if (flow_written(c->kernel, roots, users) == ~(Roots)0)
        return;
    OpList stores = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (((op->code == OP_STORE && !in_innermost_loop(op)) || is_blind_sum(op, users)) && is_alone(c, op, roots))
            PUSH(&c->s, stores, op);
    Facts *facts = stores.count ? facts_find(c) : NULL;
    for (int i = 0; i < stores.count; i++)
        try_store(c, facts, stores.at[i], roots, users);
}
