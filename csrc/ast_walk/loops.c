/* Loops. A body is walked once: every variable that it may assign enters as a region argument, and the arguments that
 * turn out not to change are dropped again. Only a compile-time number that turns out to change needs a second walk. */
#include "ast_walk/front.h"

typedef struct Carried {
    int slot;
    Val *initial;
    Val *inside;      /* the same with arguments for its tensors; its `read` says whether a trip sees the one before */
    const char *lost; /* why it has no value after the loop, or NULL */
} Carried;

typedef struct Trips {
    Op *op;
    Loop edges;
    Val **before;
    VEC(Carried) carried;
    bool *assigned; /* by slot */
    Op **exits;     /* of the edges that must supply the carried values */
    Edge *sources;
    int exit_count;
} Trips;

static int slot_count(const Walk *w) {
    return w->frame->function->syntax.names.count;
}

Val *builtin_range(Walk *w, Val **args, int is_static) {
    enum { STAGES = 3, UNROLL, FLATTEN = 6, NO_HOIST = 8 };
    bool from_zero = is_none(args[1]);
    Val *range = val_items(w, V_RANGE, NULL, RANGE_ITEMS, NULL), **attrs = range->items + RANGE_ATTRS;
    range->items[RANGE_START] = from_zero ? val_int(w, 0) : args[0];
    range->items[RANGE_STOP] = args[!from_zero];
    range->items[RANGE_STEP] = is_none(args[2]) ? val_int(w, 1) : args[2];
    range->items[RANGE_STATIC] = val_bool(w, is_static);
    attrs[FOR_STAGES] = is_static ? w->none : args[STAGES];
    attrs[FOR_UNROLL] = is_static ? w->none : args[UNROLL];
    attrs[FOR_FLATTEN] = is_static ? w->none : args[FLATTEN];
    attrs[FOR_NO_HOIST] = is_static ? w->none : args[NO_HOIST];
    int64_t step;
    if (known_int(w, range->items[RANGE_STEP], &step) && !step)
        fail(w, "the step must not be 0");
    return range;
}

Val *builtin_condition(Walk *w, Val **args, int variant) {
    return args[0];
}

/* ---- Carried variables ---- */

static Val *with_arguments(Walk *w, Region *body, const Val *v) {
    if (v->kind == V_TENSOR)
        return val_tensor(w, ir_add_argument(w->c, body, v->ir->type), v->dtype);
    Val *copy = has_items(v) ? val_items(w, v->kind, v->object, v->count, NULL) : tp_copy(w->s, v, sizeof *v);
    copy->read = false;
    descend(w);
    for (int i = 0; i < v->count; i++)
        copy->items[i] = with_arguments(w, body, v->items[i]);
    w->nesting--;
    return copy;
}

static void begin_trips(Walk *w, Trips *t, const Node *node) {
    Frame *frame = w->frame;
    t->before = copy_slots(w, frame);
    t->assigned = NEW_ARRAY(w->s, bool, slot_count(w));
    for (int i = node->first_store; i < node->end_store; i++) {
        int slot = frame->function->syntax.stores.at[i];
        Val *initial = frame->slots[slot];
        if (!t->assigned[slot] && initial && initial->kind != V_UNDEFINED) {
            frame->slots[slot] = with_arguments(w, t->op->regions[0], initial);
            PUSH(w->s, t->carried, (Carried){slot, initial, frame->slots[slot], NULL});
        }
        t->assigned[slot] = true;
    }
    w->b.region = t->op->regions[0];
}

static void run_trip(Walk *w, Trips *t, NodeList body) {
    Loop *outer = w->frame->loop;
    w->frame->loop = &t->edges;
    run_body(w, body);
    if (!w->dead)
        leave(w, &t->edges.continues, w->frame->slots);
    w->frame->loop = outer;
    w->b.region = t->op->parent;
    w->dead = false;
    /* A `for` has the same values after a break as after a trip. */
    const EdgeList *next = &t->edges.continues, *breaks = &t->edges.breaks;
    t->exit_count = next->count + (t->op->code == OP_FOR ? breaks->count : 0);
    t->sources = NEW_ARRAY(w->s, Edge, t->exit_count);
    for (int e = 0; e < t->exit_count; e++)
        t->sources[e] = e < next->count ? next->at[e] : breaks->at[e - next->count];
}

/* Whether a compile-time number in `inside` is something else in `later`, which has the same structure. */
static bool number_changes(Walk *w, Val *inside, Val *later) {
    for (int i = 0; i < inside->count; i++)
        if (number_changes(w, inside->items[i], later->items[i]))
            return true;
    return is_number(inside) && inside->object != later->object &&
           (!is_number(later) || need_bool(w, compare(w, N_NE, inside, later), "a comparison"));
}

/* False if the body must be walked again, with more of the variables in `before` as run-time values. */
static bool check_carried(Walk *w, Trips *t) {
    bool settled = true;
    for (int i = 0; i < t->carried.count; i++) {
        Carried *v = &t->carried.at[i];
        for (int e = 0; e < t->exit_count && !v->lost; e++) {
            Val *later = t->sources[e].values[v->slot];
            v->lost = mismatch(w, v->inside, later);
            if (v->lost && v->inside->read) {
                const char *name = text_of(w, w->frame->function->syntax.names.at[v->slot]);
                if (has_items(v->inside) || later->kind == V_UNDEFINED)
                    fail(w, "`%s` must keep its type and shape through the loop, but %s", name, v->lost);
                fail(w, "`%s` must keep its type and shape through the loop, but it enters as %s and becomes %s", name,
                     describe(w, v->inside), describe(w, later));
            }
            if (v->lost || !number_changes(w, v->inside, later))
                continue;
            v->lost = "it is a compile-time value that a run-time loop changes";
            if (!v->inside->read && is_constant(w, later))
                continue;
            w->b.before = t->op;
            t->before[v->slot] = decay(w, v->initial);
            w->b.before = NULL;
            if (number_changes(w, t->before[v->slot], later))
                fail(w, "a run-time loop cannot change a compile-time part of %s", describe(w, later));
            v->initial->read = true;
            settled = false;
        }
    }
    return settled;
}

/* Keeps the arguments that some edge changes, and gives the value after a `for`. */
static Val *carry(Walk *w, Trips *t, Val *initial, Val *inside, Val **later) {
    if (has_items(inside)) {
        Val *after = val_items(w, inside->kind, inside->object, inside->count, NULL);
        Val **column = NEW_ARRAY(w->s, Val *, t->exit_count);
        for (int i = 0; i < inside->count; i++) {
            for (int e = 0; later && e < t->exit_count; e++)
                column[e] = later[e]->items[i];
            after->items[i] = carry(w, t, initial->items[i], inside->items[i], later ? column : NULL);
        }
        return after;
    }
    if (inside->kind != V_TENSOR)
        return initial;
    bool changes = false;
    for (int e = 0; later && e < t->exit_count; e++)
        changes |= !later[e]->ir || ir_current(later[e]->ir) != inside->ir;
    if (!changes) {
        ir_replace(inside->ir, initial->ir);
        return initial;
    }
    Region *body = t->op->regions[0];
    inside->ir->index = body->arg_count;
    body->args[body->arg_count++] = inside->ir;
    ir_add_operand(w->c, t->op, initial->ir);
    Builder outer = w->b;
    for (int e = 0; e < t->exit_count; e++) {
        w->b = ir_before(w->c, t->exits[e]);
        ir_add_operand(w->c, t->exits[e], to_tensor(w, later[e])->ir);
    }
    w->b = outer;
    return t->op->code == OP_FOR ? val_tensor(w, ir_add_result(w->c, t->op, inside->ir->type), inside->dtype) : inside;
}

/* Ends the edges that carry values, and gives the variables as they are after a `for`. */
static Val **end_trips(Walk *w, Trips *t) {
    t->op->regions[0]->arg_count = t->op->code == OP_FOR;
    t->exits = NEW_ARRAY(w->s, Op *, t->exit_count);
    for (int e = 0; e < t->exit_count; e++) {
        Builder end = ir_at_end(w->c, t->sources[e].region);
        t->exits[e] = ir_exit(&end, e < t->edges.continues.count ? OP_NEXT : OP_EXIT, t->op, 0, NULL);
    }
    Val **after = NEW_ARRAY(w->s, Val *, slot_count(w)), **later = NEW_ARRAY(w->s, Val *, t->exit_count);
    for (int slot = 0; slot < slot_count(w); slot++) {
        bool set_inside = false;
        for (int e = 0; t->assigned[slot] && e < t->exit_count; e++)
            set_inside |= t->sources[e].values[slot] != t->before[slot];
        after[slot] =
            set_inside ? val_undefined(w, "it is first assigned in a loop that may not run") : t->before[slot];
    }
    for (int i = 0; i < t->carried.count; i++) {
        const Carried *v = &t->carried.at[i];
        bool untouched = true;
        for (int e = 0; e < t->exit_count; e++) {
            later[e] = t->sources[e].values[v->slot];
            untouched &= later[e] == v->inside;
        }
        Val *result = carry(w, t, v->initial, v->inside, v->lost ? NULL : later);
        after[v->slot] = v->lost ? val_undefined(w, v->lost) : untouched ? v->initial : result;
        v->initial->read |= v->inside->read || (!v->lost && !untouched);
        for (int e = 0; e < t->edges.breaks.count; e++) {
            Val **seen = &t->edges.breaks.at[e].values[v->slot];
            *seen = *seen == v->inside && (v->lost || untouched) ? after[v->slot] : *seen;
        }
    }
    return after;
}

/* True if the walk of the body stands; else it is undone. */
static bool accept_trips(Walk *w, Trips *t, int returns_before) {
    if (check_carried(w, t))
        return true;
    ir_remove(t->op);
    w->frame->slots = t->before;
    w->frame->returns.count = returns_before;
    return false;
}

/* ---- for ---- */

static void run_unrolled(Walk *w, Node *node, const Val *items) {
    Frame *frame = w->frame;
    Loop loop = {0}, *outer = frame->loop;
    Mark start = mark_here(w);
    frame->loop = &loop;
    for (int i = 0; i < items->count && !w->dead; i++) {
        Mark trip = mark_here(w);
        count_step(w);
        assign(w, node->a, items->items[i]);
        run_body(w, node->x);
        if (!loop.continues.count)
            continue;
        if (!w->dead)
            leave(w, &loop.continues, frame->slots);
        frame->slots = rejoin(w, trip, &loop.continues, slot_count(w), NULL);
        loop.continues.count = 0;
    }
    if (loop.breaks.count) {
        if (!w->dead)
            leave(w, &loop.breaks, frame->slots);
        frame->slots = rejoin(w, start, &loop.breaks, slot_count(w), NULL);
    }
    frame->loop = outer;
}

/* What the loop's variable holds after no trip at all. */
static Val *index_before(Walk *w, Val *earlier, Val *start) {
    if (!earlier || earlier->kind == V_UNDEFINED)
        return start;
    const DType *t = is_number(earlier) ? literal_dtype(w, earlier) : earlier->dtype;
    if (!t || !is_int(t) || bits_of(t) > bits_of(start->dtype) || (earlier->ir && earlier->ir->type->rank))
        return earlier;
    earlier->read |= earlier->dtype != start->dtype;
    return cast(w, earlier, start->dtype);
}

static void run_range(Walk *w, Node *node, const Val *range) {
    if (node->a->kind != N_NAME)
        fail(w, "a loop over a range takes one name");
    const DType *type = NULL;
    Val *bounds[3];
    for (int i = 0; i < 3; i++) {
        bounds[i] = to_tensor(w, range->items[i]);
        if (!is_int(bounds[i]->dtype) || type_elements(bounds[i]->ir->type) > 1)
            fail(w, "the bounds and step of a range must be scalar integers, not %s", describe(w, range->items[i]));
        bounds[i] = val_tensor(w, ir_reshape(&w->b, bounds[i]->ir, 0, NULL), bounds[i]->dtype);
        type = i ? promote_ints(type, bounds[i]->dtype) : bounds[i]->dtype;
    }
    /* The IR counts with a sign, so the counter must hold every value of the index's type. */
    const DType *counter = bits_of(type) + type->is_unsigned > 32 ? INT64 : INT32;
    Value *limits[3];
    for (int i = 0; i < 3; i++)
        limits[i] = cast(w, bounds[i], counter)->ir;
    Frame *frame = w->frame;
    frame->slots[node->a->slot] = index_before(w, frame->slots[node->a->slot], cast(w, bounds[0], type));
    for (int returns = frame->returns.count;;) {
        Trips t = {.op = ir_for(&w->b, limits[0], limits[1], limits[2], 0, NULL)};
        for (int i = 0; i < RANGE_ITEMS - RANGE_ATTRS; i++) {
            const Val *option = range->items[RANGE_ATTRS + i];
            int64_t value = is_none(option) ? 0 : need_int(w, option, "an option of tl.range");
            t.op->attr[i] = MAX(value, i == FOR_STAGES && !is_none(option));
        }
        begin_trips(w, &t, node);
        frame->slots[node->a->slot] = cast(w, val_tensor(w, t.op->regions[0]->args[0], counter), type);
        run_trip(w, &t, node->x);
        if (accept_trips(w, &t, returns)) {
            frame->slots = end_trips(w, &t);
            return;
        }
    }
}

static void refuse_else(Walk *w, const Node *node) {
    if (node->y.count)
        fail(w, "`else` after a loop is not supported in a kernel");
}

void run_for(Walk *w, Node *node) {
    refuse_else(w, node);
    Val *over = evaluate(w, node->b);
    if (over->kind == V_RANGE && over->items[RANGE_STATIC]->object == Py_False && !w->frame->function->is_python)
        run_range(w, node, over);
    else
        run_unrolled(w, node, iterate(w, over));
}

/* ---- while ---- */

static Val *zeros_like(Walk *w, Val *v) {
    if (v->kind == V_TENSOR)
        return val_tensor(w, ir_const(&w->b, v->ir->type, 0), v->dtype);
    Val *copy = has_items(v) ? val_items(w, v->kind, v->object, v->count, NULL) : v;
    for (int i = 0; i < v->count; i++)
        copy->items[i] = zeros_like(w, v->items[i]);
    return copy;
}

/* Nothing follows a loop without a break, but the region still needs an end. */
static void end_unreachable(Walk *w) {
    EdgeList *returns = &w->frame->returns;
    if (returns->count)
        leave(w, returns, val_tuple(w, 1, VALS(zeros_like(w, returns->at[0].values[0])))->items);
}

static void test_trip(Walk *w, Trips *t, Node *test) {
    bool known;
    Value *condition = branch_condition(w, evaluate(w, test), &known);
    if (condition) {
        Op *branch = ir_create(&w->b, OP_IF, 1, &condition);
        Builder stay = ir_at_end(w->c, branch->regions[0]);
        ir_exit(&stay, OP_EXIT, branch, 0, NULL);
        PUSH(w->s, t->edges.breaks, (Edge){branch->regions[1], copy_slots(w, w->frame)});
    } else if (!known) {
        leave(w, &t->edges.breaks, copy_slots(w, w->frame));
    }
}

void run_while(Walk *w, Node *node) {
    refuse_else(w, node);
    Frame *frame = w->frame;
    for (int returns = frame->returns.count;;) {
        Trips t = {.op = ir_create(&w->b, OP_LOOP, 0, NULL)};
        begin_trips(w, &t, node);
        test_trip(w, &t, node->a);
        run_trip(w, &t, node->x);
        if (!accept_trips(w, &t, returns))
            continue;
        frame->slots = end_trips(w, &t);
        if (t.edges.breaks.count)
            frame->slots = merge(w, t.op, &t.edges.breaks, slot_count(w), t.before);
        else
            end_unreachable(w);
        return;
    }
}
