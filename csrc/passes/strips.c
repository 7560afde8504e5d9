/* Runs tiles that are too large for a block as loops over strips. Needs the coalesce and idioms passes; precedes
 * layouts. cuts.c cuts the tiles, keeping.c says which ops are roots, and strip_ops.c builds the loops. This file
 * gathers neighbouring roots into one loop, for as long as none needs what another gives only after the last strip. */
#include "passes/aliases.h"
#include "passes/guards.h"
#include "passes/passes.h"
#include "passes/strip_ops.h"

enum {
    FEWEST_THREADS = 512, /* a program has its multiprocessor almost to itself */
    THREAD_ELEMENTS = 16,
    STRIP_GOAL = 64 << 10, /* bytes of live tiles */
    STRIP_LIMIT = 192 << 10,
};

typedef struct Strips {
    Compile *c;
    Keeping plan;
    Value **buffers; /* by Value.id */
    int loops;
    /* The loop that is being gathered, whose number is `loops` + 1: */
    OpList roots, accesses;
    OpList waiting; /* ops that need its results, and move after it */
    Direction direction;
    int *gathered_in, *waits_for; /* by Op.id: the number of a loop */
} Strips;

static void add_buffer(Strips *s, Builder b, Value *value, const char *reason) {
    if (!cut_of(s->plan.cuts, value) || s->buffers[cut_home(value)->id])
        return;
    Op *alloc = ir_create(&b, OP_KEEP_ALLOC, 0, NULL);
    alloc->attr[KEEP_SLOTS] = 1 << s->plan.cuts->bits;
    alloc->text = reason;
    s->buffers[cut_home(value)->id] = ir_add_result(s->c, alloc, type_scalar(s->c, TY_I32));
}

static void finish_loop(Strips *s, Op *before) {
    if (!s->roots.count)
        return;
    Builder b = ir_before(s->c, before);
    for (int i = s->roots.count - 1; i >= 0; i--) {
        const Op *root = s->roots.at[i];
        b.loc = root->loc;
        for (int r = 0; s->plan.duties[root->id].keeps && r < root->result_count; r++)
            add_buffer(s, b, root->results[r], s->plan.duties[root->id].keeps);
    }
    StripLoop loop = strip_loop_begin(&s->plan, s->buffers, b, s->direction == BACKWARD);
    for (int i = 0; i < s->roots.count; i++) {
        strip_loop_add(&loop, s->roots.at[i]);
        if (s->plan.cuts->of_op[s->roots.at[i]->id] && !op_is(s->roots.at[i], PURE))
            ir_remove(s->roots.at[i]);
    }
    strip_loop_end(&loop);
    for (int i = 0; i < s->waiting.count; i++)
        ir_move(&b, s->waiting.at[i]);
    s->roots.count = s->accesses.count = s->waiting.count = 0;
    s->direction = ANY_WAY;
    s->loops++;
}

static bool needs_results(const Strips *s, const Op *op) {
    const Cuts *cuts = s->plan.cuts;
    bool takes_other_strip = op->code == OP_BUTTERFLY && cut_is_crossed(op, cuts->of_op[op->id]);
    for (int i = 0; i < op->operand_count; i++) {
        const Op *maker = op->operands[i]->op;
        Cut cut = cut_of(cuts, op->operands[i]);
        if (maker &&
            (s->waits_for[maker->id] > s->loops ||
             (s->gathered_in[maker->id] > s->loops && (!cut || cut != cut_wanted(cuts, op, i) || takes_other_strip))))
            return true;
    }
    if (op_is(op, PURE))
        FOR_OPS_DEEP (inner, op)
            if (needs_results(s, inner))
                return true;
    return false;
}

static bool must_follow(Strips *s, const Op *access) {
    for (int i = 0; i < s->accesses.count; i++)
        if (!keeping_may_interleave(&s->plan, s->accesses.at[i], access))
            return true;
    return false;
}

static void gather(Strips *s, Op *root) {
    Session *session = &s->c->s;
    const Duty *duty = &s->plan.duties[root->id];
    if (duty->direction && s->direction && duty->direction != s->direction)
        finish_loop(s, root);
    s->direction = duty->direction ? duty->direction : s->direction;
    s->gathered_in[root->id] = s->loops + 1;
    PUSH(session, s->roots, root);
    for (int i = 0; i < duty->loads.count; i++)
        PUSH(session, s->accesses, duty->loads.at[i]);
    if (op_is(root, WRITES))
        PUSH(session, s->accesses, root);
}

static void visit(Strips *s, Region *region);

static void visit_control(Strips *s, Op *op) {
    if (needs_results(s, op))
        finish_loop(s, op);
    Builder b = ir_before(s->c, op);
    for (int i = 0; op->region_count && i < op->regions[0]->arg_count; i++)
        add_buffer(s, b, op->regions[0]->args[i], "a loop carries it");
    for (int i = 0; i < op->result_count; i++)
        add_buffer(s, b, op->results[i], "it comes out of a branch or a loop");
    if (s->plan.duties[op->id].is_root)
        gather(s, op);
    finish_loop(s, op);
    for (int r = 0; r < op->region_count; r++)
        visit(s, op->regions[r]);
}

static void visit(Strips *s, Region *region) {
    FOR_OPS (op, region) {
        if (op_is(op, TERMINATOR) || (op->region_count && !op_is(op, PURE))) {
            visit_control(s, op);
            continue;
        }
        Cut cut = s->plan.cuts->of_op[op->id];
        bool is_root = s->plan.duties[op->id].is_root, stays = is_root || (!cut && !op_is_function(op));
        bool alone = keeping_is_fence(op) || ir_effects(op) & EFFECT || s->plan.duties[op->id].alone;
        if (alone || (stays && needs_results(s, op)) || (op_is(op, ACCESS) && must_follow(s, op)))
            finish_loop(s, op);
        if (is_root) {
            gather(s, op);
            if (alone)
                finish_loop(s, op_after);
        } else if (needs_results(s, op)) {
            s->waits_for[op->id] = s->loops + 1;
            PUSH(&s->c->s, s->waiting, op);
        }
    }
}

/* A tile that its own loop used up needs no memory after all. */
static void drop_unread_buffers(Compile *c) {
    const OpList *users = ir_users(c);
    OpList allocs = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_KEEP_ALLOC)
            PUSH(&c->s, allocs, op);
    for (int i = 0; i < allocs.count; i++) {
        const OpList *own = &users[allocs.at[i]->results[0]->id];
        bool is_read = false;
        for (int u = 0; u < own->count; u++)
            is_read |= own->at[u]->code == OP_KEEP_LOAD;
        for (int u = 0; !is_read && u < own->count; u++)
            ir_remove(own->at[u]);
    }
}

static bool cut_all(Cuts *cuts) {
    FOR_OPS_DEEP (op, cuts->c->kernel) {
        const Type *domain = cut_domain(op);
        if (domain && type_elements(domain) > cuts->small && !cuts->of_op[op->id] &&
            !(op->result_count && cuts->is_index[op->results[0]->id]) && !cuts_add(cuts, op))
            return false;
    }
    return true;
}

/* The barrier pass sees only the strips, so it cannot keep the order of aliases.h between tiles that are cut
 * differently. True if that took a barrier here. */
static bool order_unlike_cuts(const Cuts *cuts) {
    Compile *c = cuts->c;
    const Roots *roots = roots_find(c);
    OpList accesses = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op_is(op, ACCESS))
            PUSH(&c->s, accesses, op);
    int ops = c->op_count;
    for (int i = 0; i < accesses.count; i++) {
        Op *later = accesses.at[i];
        Roots own = roots[later->operands[ACCESS_POINTER]->id], others = 0;
        for (int j = 0; j < (flow_enclosing_loop(later) ? accesses.count : i); j++)
            if (cuts->of_op[accesses.at[j]->id] != cuts->of_op[later->id] &&
                aliases_keep_order(accesses.at[j], later, cuts->users))
                others |= roots[accesses.at[j]->operands[ACCESS_POINTER]->id] & ~own;
        Builder b = ir_before(c, later);
        if (others && !guards_require_apart(c, FEATURE_APART, others, own))
            ir_create(&b, OP_BARRIER, 0, NULL);
    }
    return c->op_count > ops;
}

static int strip_bits(int64_t peak_bytes, int64_t elements, int threads) {
    int64_t strips = MAX(peak_bytes / STRIP_GOAL, elements / threads / THREAD_ELEMENTS);
    return log2_ceil((uint64_t)MIN(strips, elements / FEWEST_THREADS));
}

bool strips_loop(Compile *c, int64_t peak_bytes, int64_t elements, bool is_needed) {
    int threads = is_needed ? MAX(c->plan.threads, FEWEST_THREADS) : c->plan.threads;
    int bits = is_needed ? strip_bits(peak_bytes, elements, threads) : MIN(log2_ceil((uint64_t)elements) / 3, 2);
    if (!bits || !feature_on(c, FEATURE_STRIPS))
        return false;
    if (flow_contains(c->kernel, OP_RING_ALLOC))
        compile_retreat(c, FEATURE_PIPELINE, c->kernel->loc, "the tiles are too large for one block");
    regather_large(c, elements >> bits);
    ir_resolve(c);
    pass_dce(c);
    Cuts cuts = cuts_new(c, bits, elements >> bits);
    while (!cut_all(&cuts)) {
        if (!--bits || peak_bytes >> bits > STRIP_LIMIT) {
            compile_remark(c, cuts.obstacle->loc,
                           "a tile too large for one block is not looped: this %s needs all of it",
                           op_table[cuts.obstacle->code].name);
            return false;
        }
        cuts = cuts_new(c, bits, elements >> bits);
    }
    if (order_unlike_cuts(&cuts)) {
        cuts = cuts_new(c, bits, elements >> bits);
        cut_all(&cuts);
    }
    Strips s = {.c = c, .plan = keeping_plan(&cuts), .buffers = NEW_ARRAY(&c->s, Value *, c->value_count)};
    s.gathered_in = NEW_ARRAY(&c->s, int, c->op_count);
    s.waits_for = NEW_ARRAY(&c->s, int, c->op_count);
    visit(&s, c->kernel->regions[0]);
    ir_resolve(c);
    pass_dce(c);
    drop_unread_buffers(c);
    pass_dce(c);
    c->plan.threads = threads;
    c->options.num_warps = threads >> c->target->lane_bits;
    compile_remark(c, c->kernel->loc, "%d KB of live tiles are looped over in %d strips: %d loop%s, %d warps",
                   (int)(peak_bytes >> 10), 1 << bits, s.loops, s.loops > 1 ? "s" : "", c->options.num_warps);
    return true;
}
