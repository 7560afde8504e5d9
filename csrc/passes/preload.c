/* Software pipelining through registers, for GPUs without asynchronous copies. In a loop of products, each trip uses
 * tiles that the trip before loaded. It starts the next loads as soon as it has passed those tiles on, mostly to shared
 * memory, so that they are in flight during its products. Needs layouts. */
#include "ir/layout.h"
#include "passes/dots.h"
#include "passes/flow.h"
#include "passes/passes.h"
#include "passes/residency.h"

enum { MOST_BYTES_A_THREAD = 256 };

/* Loads that start together. */
typedef struct Batch {
    Op *before;
    OpList loads;
    LoopSlice slice; /* the loads, and all that they need */
} Batch;

typedef struct Preload {
    Compile *c;
    Op *loop;
    Region *body;
    const OpList *users;
    const Roots *roots;
    Roots written;
    OpList ops; /* of the body, as it was */
    VEC(Batch) batches;
} Preload;

static const char *refusal_of(const Preload *p, const Op *load) {
    LoopSlice slice = slice_new(p->c, p->loop);
    if (p->roots[load->operands[ACCESS_POINTER]->id] & p->written)
        return "the loop may write what it reads";
    bool follows = slice_add(&slice, p->loop, load->results[0], p->roots, p->written);
    for (int i = 1; i < p->body->arg_count; i++)
        follows &= !slice.args[i] || !p->body->args[i]->type->rank;
    return follows ? NULL : "its addresses depend on the work of earlier trips";
}

/* The first product after the tile's last reader, or the body's end. */
static Op *where_registers_are_free(const Preload *p, const Op *load) {
    const OpList *users = &p->users[load->results[0]->id];
    Op *op = ir_ancestor_in(p->body, users->at[users->count - 1]);
    do
        op = op->next ? op->next : op;
    while (op->next && op->code != OP_MMA);
    return op;
}

static void add_to_batch(Preload *p, Op *load) {
    Op *before = where_registers_are_free(p, load);
    int i = 0;
    while (i < p->batches.count && p->batches.at[i].before != before)
        i++;
    if (i == p->batches.count)
        PUSH(&p->c->s, p->batches, (Batch){.before = before, .slice = slice_new(p->c, p->loop)});
    PUSH(&p->c->s, p->batches.at[i].loads, load);
    slice_add(&p->batches.at[i].slice, p->loop, load->results[0], NULL, 0);
}

static void choose_loads(Preload *p) {
    int bytes = 0;
    for (int i = 0; i < p->ops.count; i++) {
        Op *load = p->ops.at[i];
        if (load->code != OP_LOAD || !load->layout || load->attr[ATTR_VOLATILE] ||
            !p->users[load->results[0]->id].count)
            continue;
        int own = layout_registers(load->layout) * scalar_bytes(load->results[0]->type->scalar);
        const char *refusal =
            bytes + own > MOST_BYTES_A_THREAD ? "it would take too many registers" : refusal_of(p, load);
        if (refusal) {
            compile_remark(p->c, load->loc, "load: not pipelined, as %s", refusal);
        } else {
            compile_remark(p->c, load->loc, "load: into registers, one trip ahead");
            add_to_batch(p, load);
            bytes += own;
        }
    }
}

/* Repeats the batch's slice for a trip with these arguments. */
static Cloner replay(const Preload *p, const Batch *batch, Builder *b, Value *const *args, int count) {
    Cloner cloner = {0};
    for (int i = 0; i < count; i++)
        if (!i || batch->slice.args[i])
            clone_bind(p->c, &cloner, p->body->args[i], args[i]);
    for (int i = 0; i < p->ops.count; i++)
        if (batch->slice.ops[p->ops.at[i]->id])
            ir_clone(b, &cloner, p->ops.at[i]);
    return cloner;
}

/* Ends an `if` whose first way has replayed the loads, and gives it their tiles as results. */
static Value **yield_loads(const Preload *p, const Batch *batch, Op *branch, const Cloner *cloner, Value **otherwise) {
    Compile *c = p->c;
    Builder then = ir_at_end(c, branch->regions[0]), other = ir_at_end(c, branch->regions[1]);
    Value **loaded = NEW_ARRAY(&c->s, Value *, batch->loads.count);
    for (int i = 0; i < batch->loads.count; i++) {
        loaded[i] = clone_lookup(cloner, batch->loads.at[i]->results[0]);
        ir_add_result(c, branch, loaded[i]->type)->layout = loaded[i]->layout;
        otherwise[i] = otherwise[i] ? otherwise[i] : ir_const(&other, loaded[i]->type, 0);
    }
    ir_exit(&then, OP_EXIT, branch, batch->loads.count, loaded);
    ir_exit(&other, OP_EXIT, branch, batch->loads.count, otherwise);
    return branch->results;
}

static Value **load_first(const Preload *p, const Batch *batch, Value *runs, int count) {
    Builder b = ir_before(p->c, p->loop);
    Op *branch = ir_create(&b, OP_IF, 1, &runs);
    Value **args = NEW_ARRAY(&p->c->s, Value *, count);
    for (int i = 0; i < count; i++)
        args[i] = p->loop->operands[i ? FOR_INITIAL + i - 1 : FOR_START];
    Builder then = ir_at_end(p->c, branch->regions[0]);
    Cloner cloner = replay(p, batch, &then, args, count);
    return yield_loads(p, batch, branch, &cloner, NEW_ARRAY(&p->c->s, Value *, batch->loads.count));
}

/* The first replay only works out the next trip's arguments; the rest of it is dead. */
static Cloner replay_next(const Preload *p, const Batch *batch, Builder *b, int count) {
    Cloner cloner = replay(p, batch, b, p->body->args, count);
    Value **args = NEW_ARRAY(&p->c->s, Value *, count);
    args[0] = ir_binary(b, OP_ADD, p->body->args[0], p->loop->operands[FOR_STEP]);
    for (int i = 1; i < count; i++)
        args[i] = clone_lookup(&cloner, p->body->last->operands[i - 1]);
    return replay(p, batch, b, args, count);
}

/* Whether all that the slice reads are the batch's tiles, through buffers, which a scalar in the mask shuts for free.
 */
static bool needs_no_branch(const Preload *p, const Batch *batch) {
    int impure = 0;
    for (int i = 0; i < p->ops.count; i++)
        impure += batch->slice.ops[p->ops.at[i]->id] && !op_is(p->ops.at[i], PURE);
    for (int i = 0; i < batch->loads.count; i++) {
        const Op *load = batch->loads.at[i];
        if (!load->attr[ATTR_BUFFER] || load->operands[ACCESS_MASK]->layout ||
            !ir_is_const(load->operands[ACCESS_VALUE], 0) || load->attr[ATTR_MASK_RUN] != load->attr[ATTR_VECTOR])
            return false;
    }
    return impure == batch->loads.count;
}

/* A branch costs more than its instructions: LLVM moves arithmetic behind it, whose operands then stay in registers. */
static Value **load_next(const Preload *p, const Batch *batch, Value *more, Value **carried, int count) {
    Builder b = ir_before(p->c, batch->before);
    if (!needs_no_branch(p, batch)) {
        Op *branch = ir_create(&b, OP_IF, 1, &more);
        Builder then = ir_at_end(p->c, branch->regions[0]);
        Cloner cloner = replay_next(p, batch, &then, count);
        return yield_loads(p, batch, branch, &cloner, carried);
    }
    Cloner cloner = replay_next(p, batch, &b, count);
    Value **loaded = NEW_ARRAY(&p->c->s, Value *, batch->loads.count);
    for (int i = 0; i < batch->loads.count; i++) {
        loaded[i] = clone_lookup(&cloner, batch->loads.at[i]->results[0]);
        Value **mask = &loaded[i]->op->operands[ACCESS_MASK];
        b = ir_before(p->c, loaded[i]->op);
        *mask = ir_binary(&b, OP_AND, *mask, ir_stretch(&b, more, (*mask)->type));
    }
    return loaded;
}

static void run_ahead(const Preload *p) {
    Compile *c = p->c;
    int count = p->body->arg_count;
    Builder before = ir_before(c, p->loop), start = ir_at_start(c, p->body);
    Value *index = p->body->args[0], *stop = p->loop->operands[FOR_STOP], *step = p->loop->operands[FOR_STEP];
    Value *zero = ir_const(&before, index->type, 0), *down = ir_compare(&before, CMP_LT, step, zero);
    Value *begin = p->loop->operands[FOR_START];
    Value *runs =
        ir_compare(&before, CMP_LT, ir_select(&before, down, stop, begin), ir_select(&before, down, begin, stop));
    Value *left = ir_binary(&start, OP_SUB, ir_select(&start, down, index, stop), ir_select(&start, down, stop, index));
    Value *more = ir_compare(&start, CMP_UGT, left, ir_unary(&before, OP_ABS, step));
    Cloner replacements = {0};
    for (const Batch *batch = p->batches.at; batch < p->batches.at + p->batches.count; batch++) {
        Value **first = load_first(p, batch, runs, count), **carried = NEW_ARRAY(&c->s, Value *, batch->loads.count);
        for (int i = 0; i < batch->loads.count; i++) {
            carried[i] = ir_carry(c, p->loop, first[i]);
            carried[i]->layout = p->loop->results[p->loop->result_count - 1]->layout = first[i]->layout;
            clone_bind(c, &replacements, batch->loads.at[i]->results[0], carried[i]);
        }
        Value **next = load_next(p, batch, more, carried, count);
        for (int i = 0; i < batch->loads.count; i++)
            ir_add_operand(c, p->body->last, next[i]);
    }
    for (int i = 0; i < p->ops.count; i++) {
        Op *load = p->ops.at[i];
        if (load->code == OP_LOAD && clone_lookup(&replacements, load->results[0]) != load->results[0]) {
            ir_replace(load->results[0], clone_lookup(&replacements, load->results[0]));
            ir_remove(load);
        }
    }
}

void pass_preload(Compile *c) {
    if (!target_is_amd(c->target) || !feature_on(c, FEATURE_PIPELINE))
        return;
    OpList loops = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (flow_is_plain_loop(op) && flow_contains(op, OP_MMA) && !flow_contains(op, OP_FOR) && loop_stages(c, op) > 1)
            PUSH(&c->s, loops, op);
    if (!loops.count)
        return;
    const Op *last = NULL;
    int excess = MAX(residency_excess_registers(c), 0);
    const OpList *users = ir_users(c); /* no loop holds another, so changing one leaves these true of the rest */
    const Roots *roots = roots_find(c);
    for (int i = 0; i < loops.count; i++) {
        Preload p = {c, loops.at[i], loops.at[i]->regions[0], users, roots, 0, {0}, {0}};
        p.written = flow_written(p.loop, p.roots, p.users);
        FOR_OPS (op, p.body)
            PUSH(&c->s, p.ops, op);
        choose_loads(&p);
        if (p.batches.count) {
            run_ahead(&p);
            last = p.loop;
        }
    }
    ir_resolve(c);
    /* A tile that is spilled is waited for at once. More warps are the better remedy, while there may be more. */
    if (last && !residency_may_widen(c)) {
        pass_dce(c);
        if (residency_excess_registers(c) > excess)
            compile_retreat(c, FEATURE_PIPELINE, last->loc, "the next trip's tiles would not fit in registers");
    }
}
