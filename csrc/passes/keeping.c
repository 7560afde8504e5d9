/* See keeping.h. One sweep forward, and mostly one backward. */
#include "passes/keeping.h"

#include "passes/guards.h"

enum { MOST_READERS = 12, DEEPEST = 1000 };

bool keeping_is_fence(const Op *op) {
    if (op_is(op, READS) && op_is(op, WRITES))
        return op->attr[ATTR_ORDER] != ORDER_RELAXED;
    if (op->code == OP_LOAD || op->code == OP_ASM)
        return ir_effects(op) & EFFECT;
    return op->code == OP_BARRIER || op->code == OP_SPECIAL;
}

bool keeping_may_interleave(Keeping *k, const Op *x, const Op *y) {
    if (!(op_is(x, WRITES) || op_is(y, WRITES)) || cut_accesses_agree(k->cuts, x, y))
        return true;
    Compile *c = k->cuts->c;
    Roots both[] = {k->roots[x->operands[ACCESS_POINTER]->id], k->roots[y->operands[ACCESS_POINTER]->id]};
    void **known = map_slot(&c->s, &k->apart, both, sizeof both);
    if (!*known)
        *known = feature_on(c, FEATURE_RELOADS) && guards_require_apart(c, FEATURE_RELOADS, both[0], both[1])
                     ? (void *)c
                     : k->cuts;
    return *known == c;
}

/* The op that makes this operand anew for each loop, or NULL. */
static Op *recomputed(const Keeping *k, const Op *op, int operand) {
    Value *value = op->operands[operand];
    Op *maker = value->op;
    bool follows = maker && k->cuts->of_op[maker->id] && cut_of(k->cuts, value) &&
                   cut_of(k->cuts, value) == cut_wanted(k->cuts, op, operand);
    return follows && !k->duties[maker->id].keeps ? maker : NULL;
}

static void keep(Keeping *k, const Op *op, const char *reason) {
    k->duties[op->id].is_root = true;
    if (op->result_count && !k->duties[op->id].keeps)
        k->duties[op->id].keeps = reason;
}

static void settle_direction(Keeping *k, const Op *op) {
    Direction *own = &k->duties[op->id].direction;
    if (op->code == OP_SCAN && cut_is_crossed(op, k->cuts->of_op[op->id]))
        *own = op->attr[SCAN_REVERSE] ? BACKWARD : FORWARD;
    for (int i = 0; i < op->operand_count; i++) {
        const Op *maker = recomputed(k, op, i);
        Direction other = maker ? k->duties[maker->id].direction : ANY_WAY;
        if (other && *own && other != *own)
            keep(k, maker, "it meets a scan in the other direction");
        else if (other)
            *own = other;
    }
}

static void look_forward(Keeping *k, const Op *op, int *depths) {
    const Cuts *cuts = k->cuts;
    Cut cut = cuts->of_op[op->id];
    for (int i = 0; i < op->operand_count; i++) {
        Value *value = op->operands[i];
        Cut wanted = cut_wanted(cuts, op, i);
        k->duties[op->id].is_root |= wanted && !cut; /* control flow copies the tiles that it passes on */
        if (cut_of(cuts, value) && cut_of(cuts, value) != wanted)
            k->used_whole[value->id] = k->duties[value->op->id].is_root = true;
        if (recomputed(k, op, i))
            depths[op->id] = MAX(depths[op->id], depths[value->op->id] + 1);
    }
    if (cut && op->code == OP_BUTTERFLY && cut_is_crossed(op, cut)) {
        const Value *source = op->operands[0];
        /* The loop that passes on a carried tile overwrites it strip by strip. */
        k->duties[op->id].alone = !source->op;
        if (!source->op)
            keep(k, op, "its elements come from other strips");
        else if (cuts->of_op[source->op->id])
            keep(k, source->op, "its elements go to other strips");
    }
    if (cut && (!op->result_count || !cut_of(cuts, op->results[0])))
        k->duties[op->id].is_root = true;
    else if (cut && ir_effects(op) & (WRITES | EFFECT))
        keep(k, op, "this must happen only once");
    else if (cut && depths[op->id] > DEEPEST)
        keep(k, op, "it is costly to compute again");
    settle_direction(k, op);
}

static bool in_other_branch(const Op *x, const Op *y) {
    for (; x->code != OP_KERNEL; x = x->parent->owner)
        if (ir_contains(x->parent->owner, y))
            return x->parent->owner->code == OP_IF && !ir_ancestor_in(x->parent, (Op *)y);
    return false;
}

/* Whether the load gives the same values if it runs in the reader's loop. */
static bool may_reload(Keeping *k, const Op *load, const Op *reader) {
    const Op *repeating = NULL;
    for (const Op *loop = flow_enclosing_loop(reader); loop && !ir_contains(loop, load);
         loop = flow_enclosing_loop(loop))
        repeating = loop;
    for (int i = 0; i < k->writes.count; i++) {
        const Op *write = k->writes.at[i];
        int at = k->spans[write->id].first;
        bool repeats = repeating && ir_contains(repeating, write), together = write == reader && !repeats;
        if (at <= k->spans[load->id].first ||
            (!repeats && (at > k->spans[reader->id].first || in_other_branch(write, reader))))
            continue;
        if (!op_is(write, ACCESS) ||
            (!together && (keeping_is_fence(write) || cut_accesses_agree(k->cuts, load, write))))
            return false;
        if (!keeping_may_interleave(k, load, write))
            return false;
    }
    return true;
}

static void add_reader(Session *s, OpList *readers, Op *reader) {
    for (int i = 0; i < readers->count; i++)
        if (readers->at[i] == reader)
            return;
    if (readers->count <= MOST_READERS)
        PUSH(s, *readers, reader);
}

/* The operand, if the op only moves it: a sum fuses with a product through such ops. Else NULL. */
static const Value *passed_on(const Op *op) {
    return op && (op_is(op, VIEW) || op->code == OP_HINT) ? op->operands[0] : NULL;
}

static bool is_product(const Value *value) {
    while (passed_on(value->op))
        value = passed_on(value->op);
    return value_from(value, OP_FMUL) || value_from(value, OP_FDIV);
}

static bool is_kept(const Keeping *k, const Value *value) {
    while (value && !k->duties[value->op->id].keeps)
        value = passed_on(value->op);
    return value;
}

/* Whether two loops may get different last bits, and `x == max(x)` hold nowhere. The order of a sum follows each loop's
 * layout; and which product fuses with an addition, if any, depends on what else the loop does with it. */
static bool rounds_either_way(const Keeping *k, const Op *op) {
    if (op->code == OP_SCAN || op->code == OP_REDUCE) {
        FOR_OPS_DEEP (inner, op)
            if (inner->code == OP_FADD || inner->code == OP_FSUB || inner->code == OP_FMUL || inner->code == OP_FMA)
                return true;
        return false;
    }
    if ((op->code != OP_FADD && op->code != OP_FSUB) || !k->cuts->c->options.fuse_multiply_add)
        return false;
    for (int i = 0; i < 2; i++)
        if (is_product(op->operands[i]) && (is_product(op->operands[!i]) || is_kept(k, op->operands[i])))
            return true;
    return false;
}

/* `readers` holds, by Op.id, the roots that compute each op. True if a product comes to be kept, which its sums, seen
 * before, must learn. */
static bool look_backward(Keeping *k, Op *op, OpList *readers) {
    Session *s = &k->cuts->c->s;
    Duty *duty = &k->duties[op->id];
    OpList *own = &readers[op->id];
    bool was_kept = duty->keeps;
    if (own->count > MOST_READERS)
        keep(k, op, "it is costly to compute again");
    if (own->count + duty->is_root > 1 && rounds_either_way(k, op))
        keep(k, op, "it might round differently if computed again");
    for (int i = 0; op->code == OP_LOAD && !duty->keeps && i < own->count; i++)
        if (!may_reload(k, op, own->at[i]))
            keep(k, op, "its memory may change before it is used");
    own->count = duty->keeps ? 0 : own->count;
    if (duty->is_root)
        add_reader(s, own, op);
    for (int r = 0; r < own->count; r++) {
        if (op->code == OP_LOAD)
            PUSH(s, k->duties[own->at[r]->id].loads, op);
        for (int i = 0; i < op->operand_count; i++)
            if (recomputed(k, op, i))
                add_reader(s, &readers[op->operands[i]->op->id], own->at[r]);
    }
    return !was_kept && duty->keeps && op->result_count && is_product(op->results[0]);
}

Keeping keeping_plan(Cuts *cuts) {
    Compile *c = cuts->c;
    Keeping k = {.cuts = cuts, .roots = roots_find(c), .spans = flow_spans(c)};
    k.duties = NEW_ARRAY(&c->s, Duty, c->op_count);
    k.used_whole = NEW_ARRAY(&c->s, bool, c->value_count);
    int *depths = NEW_ARRAY(&c->s, int, c->op_count);
    OpList ops = {0}, *readers = NEW_ARRAY(&c->s, OpList, c->op_count);
    FOR_OPS_DEEP (op, c->kernel) {
        PUSH(&c->s, ops, op);
        if (op_is(op, WRITES) || keeping_is_fence(op))
            PUSH(&c->s, k.writes, op);
        look_forward(&k, op, depths);
    }
    for (bool again = true; again;) {
        again = false;
        for (int i = 0; i < ops.count; i++)
            readers[ops.at[i]->id].count = k.duties[ops.at[i]->id].loads.count = 0;
        for (int i = ops.count - 1; i >= 0; i--)
            again |= look_backward(&k, ops.at[i], readers);
    }
    return k;
}
