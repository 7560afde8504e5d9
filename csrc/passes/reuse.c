/* Loads a tile once where the source loads it again, as a norm does in each of its passes over a row. Such passes are
 * loops, and one tile often covers the row; a guard then proves a single trip, and the loops go. CSE merges equal loads
 * with nothing between them. This pass also merges those that differ in hints or in `other`, and looks past stores to
 * arguments that the launch finds apart. Retreats if the kept tiles would not fit in registers. */
#include "passes/coalesce.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/pressure.h"

enum { REGISTER_FILE = 65536, MOST_REGISTERS = 128, OTHER_REGISTERS = 24 };
enum { MOST_KEPT = 32 }; /* loads that a later one is compared with */

static bool is_tile_load(const Op *op) {
    return op->code == OP_LOAD && op->results[0]->type->rank && !op->attr[ATTR_VOLATILE] &&
           op->attr[ATTR_CACHE] != CACHE_CV;
}

/* ---- Loops of one trip ---- */

/* What the loop loads in tiles, if it is a pass over a row; else nothing. */
static Roots read_in_pass(const Op *loop, const Roots *roots) {
    Roots read = 0;
    if (!flow_is_plain_loop(loop) || flow_contains(loop, OP_FOR) || flow_contains(loop, OP_LOOP) ||
        flow_contains(loop, OP_DOT))
        return 0;
    FOR_OPS_DEEP (op, loop)
        read |= is_tile_load(op) ? roots[op->operands[ACCESS_POINTER]->id] : 0;
    return read;
}

static bool require_one_trip(Guards *g, Op *loop) {
    int64_t step, stop;
    if (!ir_as_const(loop->operands[FOR_STEP], &step) || step < 1 || ir_as_const(loop->operands[FOR_STOP], &stop))
        return false;
    int start = guards_value(g, loop->operands[FOR_START]);
    int length = guards_node(g, PLAN_SUB, guards_value(g, loop->operands[FOR_STOP]), start);
    return guards_is_uniform(g, length) && guards_require(g, FEATURE_REUSE, length, 1, step);
}

/* The simplify pass does the rest. */
static void count_one_trip(Compile *c, Op *loop) {
    Builder b = ir_before(c, loop);
    Value *index = loop->regions[0]->args[0];
    FOR_OPS_DEEP (op, loop)
        for (int i = 0; i < op->operand_count; i++)
            op->operands[i] = op->operands[i] == index ? loop->operands[FOR_START] : op->operands[i];
    loop->operands[FOR_START] = ir_const(&b, index->type, 0);
    loop->operands[FOR_STOP] = loop->operands[FOR_STEP] = ir_const(&b, index->type, 1);
    compile_remark(c, loop->loc, "loop: one trip, as each launch checks");
}

/* The passes of the region that load the same argument as another. */
static void find_passes(Compile *c, const Region *region, const Roots *roots, OpList *passes) {
    Roots once = 0, again = 0;
    FOR_OPS (op, region) {
        Roots read = read_in_pass(op, roots);
        again |= once & read;
        once |= read;
    }
    FOR_OPS (op, region)
        if (again && read_in_pass(op, roots) & again)
            PUSH(&c->s, *passes, op);
        else
            for (int i = 0; i < op->region_count; i++)
                find_passes(c, op->regions[i], roots, passes);
}

static bool end_loops(Compile *c) {
    OpList passes = {0};
    find_passes(c, c->kernel->regions[0], roots_find(c), &passes);
    if (!passes.count)
        return false;
    Guards g = guards_begin(facts_find(c));
    for (int i = 0; i < passes.count; i++)
        if (!require_one_trip(&g, passes.at[i])) {
            guards_undo(&g);
            return false;
        }
    for (int i = 0; i < passes.count; i++)
        count_one_trip(c, passes.at[i]);
    pass_tidy(c);
    ir_resolve(c);
    return true;
}

/* ---- Second loads ---- */

typedef struct Kept {
    Op *load;
    Roots written; /* since */
} Kept;

static bool may_serve(Compile *c, const Kept *kept, const Op *later, const Roots *roots) {
    const Op *load = kept->load;
    const Value *pointer = later->operands[ACCESS_POINTER];
    return load->operands[ACCESS_POINTER] == pointer && load->operands[ACCESS_MASK] == later->operands[ACCESS_MASK] &&
           load->results[0]->type == later->results[0]->type &&
           (access_stays_in_l1(later) || !access_stays_in_l1(load)) &&
           (!kept->written || guards_require_apart(c, FEATURE_APART, roots[pointer->id], kept->written));
}

static void serve(Compile *c, Op *load, Op *later) {
    Builder b = ir_before(c, later);
    Value *tile = load->results[0], *other = later->operands[ACCESS_VALUE];
    if (load->operands[ACCESS_VALUE] != other)
        tile = ir_select(&b, later->operands[ACCESS_MASK], tile, other);
    load->attr[ATTR_EVICT] = later->attr[ATTR_EVICT];
    compile_remark(c, later->loc, "load: none, as the tile is still in registers");
    ir_replace(later->results[0], tile);
    ir_remove(later);
}

/* A reload after a loop is often there to save registers. */
static bool ends_reuse(const Op *op) {
    if (op->code == OP_STORE || op->code == OP_ASSUME || op->code == OP_ASSERT || op->code == OP_PRINT)
        return false;
    return (op->region_count && !op_is(op, PURE)) || ir_effects(op) & (WRITES | EFFECT);
}

static bool merge_loads(Compile *c, const Region *region, const Roots *roots) {
    Kept kept[MOST_KEPT];
    int count = 0;
    bool merged = false;
    FOR_OPS (op, region) {
        for (int i = 0; i < op->region_count; i++)
            merged |= merge_loads(c, op->regions[i], roots);
        count = ends_reuse(op) ? 0 : count;
        for (int i = 0; op->code == OP_STORE && i < count; i++)
            kept[i].written |= roots[op->operands[ACCESS_POINTER]->id];
        if (!is_tile_load(op))
            continue;
        int at = count - 1;
        while (at >= 0 && !may_serve(c, &kept[at], op, roots))
            at--;
        if (at >= 0)
            serve(c, kept[at].load, op);
        else if (count < MOST_KEPT)
            kept[count++] = (Kept){op, 0};
        merged |= at >= 0;
    }
    return merged;
}

void pass_reuse(Compile *c) {
    if (!feature_on(c, FEATURE_REUSE) || flow_contains(c->kernel, OP_DOT))
        return;
    int64_t threads = c->plan.threads, before = pressure_peak_bytes(c);
    bool changed = end_loops(c);
    if (merge_loads(c, c->kernel->regions[0], roots_find(c))) {
        pass_tidy(c);
        ir_resolve(c);
        changed = true;
    }
    int64_t room = 4 * threads * (MIN(REGISTER_FILE / threads, MOST_REGISTERS) - OTHER_REGISTERS);
    if (changed && pressure_peak_bytes(c) > MAX(before, room))
        compile_retreat(c, FEATURE_REUSE, c->kernel->loc, "tiles that are loaded twice would not fit in registers");
}
