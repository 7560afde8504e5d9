/* Keeps large tiles out of local memory. Needs padded shapes, and runs before layouts.
 *
 * If the live tiles outgrow a thread's registers, the block gets more warps. If they outgrow a multiprocessor's, every
 * axis of the greatest length is cut into equal parts, one for each of Plan.spread blocks. All blocks compute the same
 * scalars, so they take the same branches. Where they reduce along that axis, or must keep accesses in order, they form
 * a cluster. Where that cannot be done, or would not be enough, one block loops over the parts: see strips.c. */
#include "passes/aliases.h"
#include "passes/exchange.h"
#include "passes/flow.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/pressure.h"
#include "passes/roots.h"

enum {
    BLOCK_LIMIT = 192 << 10, /* of live tiles: three quarters of the register file */
    THREAD_LIMIT = 192 * 4,
    BLOCK_GOAL = 64 << 10, /* so that some blocks load while others compute */
    THREAD_GOAL = 64 * 4,
    MOST_THREADS = 1024,
    THREAD_STEPS = 4096, /* of sorts, one for each element; ptxas takes more than linear time for longer code */
    SORTING_THREADS = 512,
    WIDENED_THREADS = 256, /* which a kernel with products may still get */
    MOST_SPILLED = 1000,   /* past this, ptxas takes tens of seconds */
    USUAL_CLUSTER = 8,
    LARGEST_CLUSTER = 16, /* of data-centre chips, which have over 200 KB of shared memory */
    SHORTEST_AXIS = 2048, /* no tile has two axes this long */
    LARGEST_REDUCED = 16, /* elements that a reduction across blocks may give */
};

/* ---- Whether the axis can be cut ---- */

typedef struct Spread {
    Compile *c;
    int length, parts;
    const OpList *users;
    OpList accesses;
    OpList ordered; /* accesses that must wait for all blocks */
    bool needs_cluster;
    Value *rank;
} Spread;

static int long_axis(const Spread *s, const Type *type) {
    for (int axis = 0; axis < type->rank; axis++)
        if (type->shape[axis] == s->length)
            return axis;
    return -1;
}

static int long_shift(const Spread *s, const Type *type) {
    return long_axis(s, type) < 0 ? -1 : type_axis_shift(type, long_axis(s, type));
}

static bool works_along(const Spread *s, const Op *op, const Type *type) {
    return long_axis(s, type) == op->attr[ATTR_AXIS];
}

static const char *refusal_for(const Spread *s, const Op *op) {
    const Type *in = op->operand_count ? op->operands[0]->type : NULL;
    const Type *out = op->result_count ? op->results[0]->type : NULL;
    switch (op->code) {
    case OP_RESHAPE: return long_shift(s, in) == long_shift(s, out) ? NULL : "this reshape cuts or joins its long axis";
    case OP_REDUCE:
        return works_along(s, op, in) && type_elements(out) > LARGEST_REDUCED ? "this reduction has too many results"
                                                                              : NULL;
    case OP_SCAN:
    case OP_BUTTERFLY:
    case OP_GATHER:
        return works_along(s, op, in) || works_along(s, op, out) ? "elements move along its long axis here" : NULL;
    case OP_HISTOGRAM: return long_axis(s, in) >= 0 || long_axis(s, out) >= 0 ? "a histogram needs all of it" : NULL;
    case OP_ATOMIC:
    case OP_CAS:
        return long_axis(s, in) < 0 && s->users[op->results[0]->id].count
                   ? "every block would need this atomic's result"
                   : NULL;
    case OP_LOAD:
    case OP_ASM: return ir_effects(op) & EFFECT || flow_reads_block_place(op) ? "this must happen only once" : NULL;
    case OP_PRINT:
    case OP_SPECIAL: return op->result_count || op->code == OP_PRINT ? "this must happen only once" : NULL;
    default: return op_is(op, GPU) ? "it is already placed in the block" : NULL;
    }
}

static const Op *outermost_loop(const Op *op) {
    const Op *loop = NULL;
    for (; op->code != OP_KERNEL; op = op->parent->owner)
        loop = op->code == OP_FOR || op->code == OP_LOOP ? op : loop;
    return loop;
}

static bool synchronizes(const Op *access) {
    return op_is(access, READS) && op_is(access, WRITES) && access->attr[ATTR_ORDER] != ORDER_RELAXED;
}

/* Whether one block may touch, in `later`, what another touches in `earlier`, and the order matters. */
static bool blocks_may_meet(const Spread *s, const Op *earlier, const Op *later, const Roots *roots) {
    const Value *x = earlier->operands[ACCESS_POINTER], *y = later->operands[ACCESS_POINTER];
    if (synchronizes(earlier) || synchronizes(later))
        return true;
    if (!(op_is(earlier, WRITES) || op_is(later, WRITES)))
        return false;
    bool are_short = long_axis(s, x->type) < 0 && long_axis(s, y->type) < 0;
    if (are_short && op_is(earlier, WRITES) && op_is(later, WRITES))
        return false; /* both are left to the first block */
    /* Two views of one array meet position by position, and every block loads all of a short tile. */
    if (!(roots[x->id] & roots[y->id]))
        return are_short && aliases_keep_order(earlier, later, s->users) &&
               !guards_require_apart(s->c, FEATURE_APART, roots[x->id], roots[y->id]);
    const Op *loop = outermost_loop(later);
    return x != y || type_elements(x->type) != s->length || later->attr[ATTR_RUN] < s->length ||
           (loop && ir_defined_in(loop, y));
}

static void find_ordered(Spread *s) {
    const Roots *roots = roots_find(s->c);
    for (int i = 0; i < s->accesses.count; i++) {
        Op *later = s->accesses.at[i];
        const Op *loop = outermost_loop(later);
        for (int j = 0; j < s->accesses.count; j++) {
            const Op *earlier = s->accesses.at[j];
            if ((j < i || (loop && ir_contains(loop, earlier))) && blocks_may_meet(s, earlier, later, roots)) {
                PUSH(&s->c->s, s->ordered, later);
                s->needs_cluster = true;
                break;
            }
        }
    }
}

static bool can_spread(Spread *s) {
    Compile *c = s->c;
    s->users = ir_users(c);
    FOR_OPS_DEEP (op, c->kernel) {
        const char *refusal = refusal_for(s, op);
        if (refusal) {
            compile_remark(c, op->loc, "a tile too large for one block is not spread over several: %s", refusal);
            return false;
        }
        if (op_is(op, ACCESS))
            PUSH(&c->s, s->accesses, op);
        s->needs_cluster |=
            op->code == OP_BARRIER || (op->code == OP_REDUCE && works_along(s, op, op->operands[0]->type));
    }
    find_ordered(s);
    if (s->needs_cluster && !c->target->tensor_maps) {
        compile_remark(c, c->kernel->loc, "a tile is too large for one block, and %s has no clusters", c->target->name);
        return false;
    }
    return true;
}

/* ---- Cutting ---- */

static void cut_values(const Spread *s, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        Type type = *values[i]->type;
        if (long_axis(s, &type) >= 0) {
            type.shape[long_axis(s, &type)] /= s->parts;
            values[i]->type = type_tile(s->c, type.scalar, type.rank, type.shape);
        }
    }
}

/* Runs while the types are still whole. */
static void adapt_op(Spread *s, Op *op, OpList *ranges) {
    int part = s->length / s->parts;
    const Type *type = op->operand_count ? op->operands[0]->type : op->result_count ? op->results[0]->type : NULL;
    bool is_long = type && long_axis(s, type) >= 0;
    if (op->code == OP_RANGE && is_long)
        PUSH(&s->c->s, *ranges, op);
    if (op->code == OP_REDUCE)
        op->attr[REDUCE_SPREAD] = works_along(s, op, type);
    if (op->code == OP_HINT && is_long)
        op->attr[HINT_AMOUNT] = MIN(op->attr[HINT_AMOUNT] & -op->attr[HINT_AMOUNT], part);
    if (op_is(op, ACCESS) && is_long)
        op->attr[ATTR_RUN] = MIN(op->attr[ATTR_RUN], part);
    Builder b = ir_before(s->c, op);
    if (op->code == OP_BARRIER)
        op->code = OP_SPREAD_BARRIER;
    if (op_is(op, WRITES) && !is_long) {
        Value *first = ir_stretch(&b, ir_compare(&b, CMP_EQ, s->rank, ir_i32(&b, 0)), type);
        op->operands[ACCESS_MASK] = ir_binary(&b, OP_AND, op->operands[ACCESS_MASK], first);
    }
}

static void cut(Spread *s) {
    Compile *c = s->c;
    Builder start = ir_at_start(c, c->kernel->regions[0]);
    s->rank = ir_build(&start, OP_SPREAD_RANK, type_scalar(c, TY_I32), 0, NULL, NULL);
    OpList ranges = {0};
    FOR_OPS_DEEP (op, c->kernel)
        adapt_op(s, op, &ranges);
    FOR_OPS_DEEP (op, c->kernel) {
        cut_values(s, op->results, op->result_count);
        for (int r = 0; r < op->region_count; r++)
            cut_values(s, op->regions[r]->args, op->regions[r]->arg_count);
    }
    int part = s->length / s->parts;
    Value *offset = ir_binary_const(&start, OP_MUL, ir_binary_const(&start, OP_AND, s->rank, s->parts - 1), part);
    for (int i = 0; i < ranges.count; i++) {
        Op *whole = ranges.at[i];
        Builder b = ir_before(c, whole);
        Value *own = ir_range(&b, (int)whole->attr[0], part);
        ir_replace(whole->results[0], ir_binary(&b, OP_ADD, own, ir_stretch(&b, offset, own->type)));
        ir_remove(whole);
    }
    for (int i = 0; i < s->ordered.count; i++) {
        Builder b = ir_before(c, s->ordered.at[i]);
        ir_create(&b, OP_SPREAD_BARRIER, 0, NULL);
    }
    c->plan.spread = s->parts;
    c->plan.cluster = s->needs_cluster ? s->parts : 0;
}

static int power_of_two_parts(int64_t whole, int64_t part) {
    return 1 << log2_ceil((uint64_t)((whole + part - 1) / part));
}

static int cluster_for(const Compile *c, int64_t peak) {
    bool needed = peak > (int64_t)USUAL_CLUSTER * BLOCK_LIMIT;
    return needed && c->target->shared_limit > 200 << 10 ? LARGEST_CLUSTER : USUAL_CLUSTER;
}

static void spread_or_loop(Compile *c) {
    Spread s = {.c = c, .parts = 1};
    int64_t elements = 0, steps = 0;
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code == OP_DOT || op->code == OP_MMA)
            return;
        for (int axis = 0; op->result_count && axis < op->results[0]->type->rank; axis++)
            s.length = MAX(s.length, op->results[0]->type->shape[axis]);
        elements = MAX(elements, op->result_count ? type_elements(op->results[0]->type) : 0);
        steps += op->code == OP_BUTTERFLY ? type_elements(op->results[0]->type) : 0;
    }
    /* Index expressions take no registers, but their code grows with the tile all the same. */
    int64_t peak = pressure_peak_bytes(c);
    peak = MAX(peak, elements);
    bool may_grow = feature_on(c, FEATURE_CLUSTERS) && !c->options.cooperative;
    if (may_grow && peak > BLOCK_LIMIT && s.length >= SHORTEST_AXIS && can_spread(&s))
        s.parts = MIN(power_of_two_parts(peak, BLOCK_GOAL), s.needs_cluster ? cluster_for(c, peak) : s.length / 256);
    int64_t room = (int64_t)BLOCK_LIMIT << target_is_amd(c->target); /* AMD has twice the registers */
    bool too_large = peak / s.parts > room || steps / s.parts > (int64_t)THREAD_STEPS * SORTING_THREADS;
    if ((too_large || strips_always(c)) && strips_loop(c, peak, elements, too_large))
        return;
    bool crowded = peak > (int64_t)THREAD_LIMIT * c->plan.threads;
    if (s.parts > 1)
        cut(&s);
    else if (!may_grow || (!crowded && steps <= (int64_t)THREAD_STEPS * c->plan.threads))
        return;
    int warps = power_of_two_parts(peak / s.parts, THREAD_GOAL << c->target->lane_bits);
    warps = MAX(warps, power_of_two_parts(steps / s.parts, THREAD_STEPS << c->target->lane_bits));
    c->options.num_warps = MIN(warps, MOST_THREADS >> c->target->lane_bits);
    c->plan.threads = c->options.num_warps << c->target->lane_bits;
    compile_remark(c, c->kernel->loc, "%d KB of live tiles are spread over %d block%s of %d warps", (int)(peak >> 10),
                   s.parts, s.parts > 1 ? "s" : "", c->options.num_warps);
}

void pass_spread(Compile *c) {
    spread_or_loop(c);
    int64_t registers = pressure_peak_bytes(c) / 4 / MAX(c->plan.threads, WIDENED_THREADS);
    if (registers > MOST_SPILLED)
        tp_fail_resources(&c->s, c->kernel->loc, "registers of a thread, spills included", registers, MOST_SPILLED);
}

/* Runs after allocation. The mailboxes take writes from other blocks at any time, so they share bytes with nothing. */
void pass_mailboxes(Compile *c) {
    int bytes = 0, offset = (int)round_up(c->plan.shared_bytes, 16);
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_REDUCE && op->attr[REDUCE_SPREAD])
            bytes = MAX(bytes, plan_reduction(c, op)->mail_bytes);
    if (!bytes)
        return;
    Region *body = c->kernel->regions[0];
    Builder b = ir_at_start(c, body);
    Op *open = ir_create(&b, OP_SPREAD_OPEN, 0, NULL), *first_need = open;
    open->attr[0] = bytes;
    open->shared_offset = offset;
    c->plan.shared_bytes = offset + 2 * (bytes + MAILBOX_HEADER);
    if (c->plan.shared_bytes > c->target->shared_limit)
        compile_retreat(c, FEATURE_CLUSTERS, c->kernel->loc, "the blocks' partial results would not fit");
    /* The first loads are under way while the other blocks start. */
    while (!first_need->region_count && first_need->code != OP_SPREAD_BARRIER && first_need->next)
        first_need = first_need->next;
    b = ir_before(c, first_need);
    ir_create(&b, OP_SPREAD_READY, 0, NULL);
}
