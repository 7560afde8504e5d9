/* Loads a tile once where the source loads it again, as a norm does in each of its passes over a row. Such passes are
 * loops, and they go if they are short: a guard proves a single trip, or a few constant trips are unrolled. CSE merges
 * equal loads with nothing between them. This pass also merges those that differ in hints or in `other`, gives a load
 * the tile that was stored there, and looks past barriers and stores that do not matter. Retreats if the kept tiles
 * would not fit in registers. */
#include "passes/coalesce.h"
#include "passes/early.h"
#include "passes/flow.h"
#include "passes/footprints.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/pressure.h"
#include "passes/unroll.h"

enum { REGISTER_FILE = 65536, MOST_REGISTERS = 128, OTHER_REGISTERS = 24 };
enum { MOST_KEPT = 64 }; /* accesses that a later load is compared with */
enum { MOST_TRIPS = 8, MOST_UNROLLED_OPS = 1024, MOST_ROW_BYTES = 96 /* of all kept rows, for each thread */ };

static bool is_plain_tile_access(const Op *op) {
    return (op->code == OP_LOAD || op->code == OP_STORE) && op->operands[ACCESS_POINTER]->type->rank &&
           !op->attr[ATTR_VOLATILE] && op->attr[ATTR_CACHE] != CACHE_CV;
}

/* ---- Short loops ---- */

/* What the loop loads, or stores, in tiles, if it is a pass over a row; else nothing. */
static Roots touched_in_pass(const Op *loop, Opcode access, const Roots *roots) {
    Roots touched = 0;
    if (!flow_is_plain_loop(loop) || flow_contains(loop, OP_FOR) || flow_contains(loop, OP_LOOP) ||
        flow_contains(loop, OP_DOT))
        return 0;
    FOR_OPS_DEEP (op, loop)
        if (op->code == access && is_plain_tile_access(op))
            touched |= roots[op->operands[ACCESS_POINTER]->id];
    return touched;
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

typedef struct Passes {
    OpList loops;
    Roots again; /* what they load that an earlier one loaded or stored */
} Passes;

static Roots touched_at_all(const Op *loop, const Roots *roots) {
    return touched_in_pass(loop, OP_LOAD, roots) | touched_in_pass(loop, OP_STORE, roots);
}

static void find_passes(Compile *c, const Region *region, const Roots *roots, Passes *passes) {
    Roots once = 0, again = 0;
    FOR_OPS (op, region) {
        again |= once & touched_in_pass(op, OP_LOAD, roots);
        once |= touched_at_all(op, roots);
    }
    passes->again |= again;
    FOR_OPS (op, region)
        if (again && touched_at_all(op, roots) & again)
            PUSH(&c->s, passes->loops, op);
        else
            for (int i = 0; i < op->region_count; i++)
                find_passes(c, op->regions[i], roots, passes);
}

static bool guard_single_trips(Compile *c, OpList loops) {
    Guards g = guards_begin(facts_find(c));
    for (int i = 0; i < loops.count; i++)
        if (!require_one_trip(&g, loops.at[i])) {
            guards_undo(&g);
            return false;
        }
    for (int i = 0; i < loops.count; i++)
        count_one_trip(c, loops.at[i]);
    return true;
}

static bool unroll_passes(Compile *c, const Passes *passes, const Roots *roots) {
    int64_t ops = 0;
    for (int i = 0; i < passes->loops.count; i++) {
        const Op *loop = passes->loops.at[i];
        int64_t trips = loop_known_trips(loop), bytes = 0;
        FOR_OPS_DEEP (op, loop) {
            ops += op_is(op, VIEW) ? 0 : trips;
            if (op->code == OP_LOAD && roots[op->operands[ACCESS_POINTER]->id] & passes->again)
                bytes += trips * type_elements(op->results[0]->type) * access_bytes(op);
        }
        if (trips < 1 || trips > MOST_TRIPS || loop->attr[FOR_STAGES] || ops > MOST_UNROLLED_OPS ||
            bytes > (int64_t)MOST_ROW_BYTES * c->plan.threads)
            return false;
    }
    for (int i = 0; i < passes->loops.count; i++) {
        Op *loop = passes->loops.at[i];
        Builder b = ir_before(c, loop);
        compile_remark(c, loop->loc, "loop: unrolled, so that its tiles can stay in registers");
        loop_peel_first(&b, loop, loop_known_trips(loop));
    }
    return true;
}

static bool end_loops(Compile *c) {
    Passes passes = {0};
    const Roots *roots = roots_find(c);
    find_passes(c, c->kernel->regions[0], roots, &passes);
    if (!passes.loops.count || !(unroll_passes(c, &passes, roots) || guard_single_trips(c, passes.loops)))
        return false;
    pass_tidy(c);
    ir_resolve(c);
    return true;
}

/* ---- Second loads ---- */

typedef struct Merger {
    Compile *c;
    const Roots *roots, *written_before;
    Facts *facts; /* found when first needed */
    bool alone;   /* the kernel talks to no other program, so a barrier orders only its own accesses */
} Merger;

typedef struct Kept {
    Op *access;
    const Op *seen; /* the ops up to this one are counted in `written` */
    Roots written;
} Kept;

static const Footprint *footprint(Merger *m, const Op *access) {
    m->facts = m->facts ? m->facts : facts_find(m->c);
    return footprint_of(m->facts, access);
}

static Roots roots_of(const Merger *m, const Op *access) {
    return m->roots[access->operands[ACCESS_POINTER]->id];
}

/* The last test, as it may leave guards. A barrier shows the later load what other threads stored at any time before.
 */
static bool is_unchanged(Merger *m, Kept *kept, const Op *later) {
    Roots own = roots_of(m, later);
    while (kept->seen->next != later && !(kept->written & own)) {
        const Op *op = kept->seen = kept->seen->next;
        if (op->code == OP_BARRIER)
            kept->written |= m->written_before[op->id] & ~(kept->access->code == OP_STORE ? own : 0);
        if (op->code == OP_STORE &&
            !(roots_of(m, op) == own && is_pow2(own) && footprints_apart(footprint(m, op), footprint(m, later), false)))
            kept->written |= roots_of(m, op);
    }
    return !kept->written || guards_require_apart(m->c, FEATURE_APART, own, kept->written);
}

static bool may_serve(Merger *m, Kept *kept, const Op *later) {
    const Op *earlier = kept->access;
    return earlier->operands[ACCESS_POINTER] == later->operands[ACCESS_POINTER] &&
           earlier->operands[ACCESS_MASK] == later->operands[ACCESS_MASK] &&
           earlier->operands[ACCESS_VALUE]->type == later->results[0]->type &&
           (earlier->code == OP_STORE ? access_stays_in_l1(later) && is_pow2(roots_of(m, later)) &&
                                            footprint_is_distinct(footprint(m, earlier))
                                      : access_stays_in_l1(later) || !access_stays_in_l1(earlier)) &&
           is_unchanged(m, kept, later);
}

static void serve(Compile *c, Op *earlier, Op *later) {
    Builder b = ir_before(c, later);
    bool stored = earlier->code == OP_STORE;
    Value *tile = stored ? ir_current(earlier->operands[ACCESS_VALUE]) : earlier->results[0];
    Value *other = later->operands[ACCESS_VALUE];
    if (earlier->operands[ACCESS_VALUE] != other)
        tile = ir_select(&b, later->operands[ACCESS_MASK], tile, other);
    if (!stored)
        earlier->attr[ATTR_EVICT] = later->attr[ATTR_EVICT];
    compile_remark(c, later->loc, "load: none, as the tile is still in registers");
    ir_replace(later->results[0], tile);
    ir_remove(later);
}

/* A reload after a loop is often there to save registers. */
static bool ends_reuse(const Merger *m, const Op *op) {
    if (op->code == OP_STORE || op->code == OP_ASSUME || op->code == OP_ASSERT || op->code == OP_PRINT ||
        (op->code == OP_BARRIER && m->alone))
        return false;
    return (op->region_count && !op_is(op, PURE)) || ir_effects(op) & (WRITES | EFFECT);
}

static bool merge_loads(Merger *m, const Region *region) {
    Kept kept[MOST_KEPT];
    int count = 0;
    bool merged = false;
    FOR_OPS (op, region) {
        for (int i = 0; i < op->region_count; i++)
            merged |= merge_loads(m, op->regions[i]);
        count = ends_reuse(m, op) ? 0 : count;
        if (!is_plain_tile_access(op))
            continue;
        int at = op->code == OP_LOAD ? count - 1 : -1;
        while (at >= 0 && !may_serve(m, &kept[at], op))
            at--;
        if (at >= 0)
            serve(m->c, kept[at].access, op);
        else if (count < MOST_KEPT)
            kept[count++] = (Kept){op, op, 0};
        merged |= at >= 0;
    }
    return merged;
}

void pass_reuse(Compile *c) {
    if (!feature_on(c, FEATURE_REUSE) || flow_contains(c->kernel, OP_DOT))
        return;
    int64_t threads = c->plan.threads, before = pressure_peak_bytes(c);
    bool changed = end_loops(c);
    const Roots *roots = roots_find(c);
    Merger merger = {c, roots, early_written_before(c, roots), NULL, early_is_alone(c)};
    if (merge_loads(&merger, c->kernel->regions[0])) {
        pass_tidy(c);
        ir_resolve(c);
        changed = true;
    }
    int64_t room = 4 * threads * (MIN(REGISTER_FILE / threads, MOST_REGISTERS) - OTHER_REGISTERS);
    if (changed && pressure_peak_bytes(c) > MAX(before, room))
        compile_retreat(c, FEATURE_REUSE, c->kernel->loc, "tiles that are loaded twice would not fit in registers");
}
