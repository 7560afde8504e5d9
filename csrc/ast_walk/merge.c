/* Where paths meet, the variables that differ become the results of the op that the paths leave. */
#include "ast_walk/front.h"

void leave(Walk *w, EdgeList *edges, Val **values) {
    PUSH(w->s, *edges, (Edge){w->b.region, values});
    w->dead = true;
}

static bool equal_objects(const Val *a, const Val *b) {
    if (a->kind != V_OBJECT || b->kind != V_OBJECT || Py_TYPE(a->object) != Py_TYPE(b->object))
        return false;
    int equal = PyObject_RichCompareBool(a->object, b->object, Py_EQ);
    if (equal < 0)
        PyErr_Clear();
    return equal > 0;
}

static bool same_type(Walk *w, const Val *a, const Val *b) {
    if ((a->kind != V_TENSOR && !is_number(a)) || (b->kind != V_TENSOR && !is_number(b)))
        return false;
    const Type *scalar = type_scalar(w->c, TY_I1);
    return (a->dtype ? a->dtype : literal_dtype(w, a)) == (b->dtype ? b->dtype : literal_dtype(w, b)) &&
           type_same_shape(a->ir ? a->ir->type : scalar, b->ir ? b->ir->type : scalar);
}

const char *mismatch(Walk *w, const Val *a, const Val *b) {
    if (a->kind == V_UNDEFINED || b->kind == V_UNDEFINED)
        return a->why ? a->why : b->why;
    if (a == b || equal_objects(a, b) || same_type(w, a, b) ||
        (a->lambda && a->lambda == b->lambda && a->frame == b->frame))
        return NULL;
    if (!has_items(a) || a->kind != b->kind || a->count != b->count || a->object != b->object)
        return tp_format(w->s, "it is %s on one path and %s on another", describe(w, a), describe(w, b));
    if ((a->kind == V_BLOCK_POINTER || a->kind == V_DESCRIPTOR) && box_shape(w, a) != box_shape(w, b))
        return tp_format(w->s, "its block is %s on one path and %s on another", describe_shape(w, box_shape(w, a)),
                         describe_shape(w, box_shape(w, b)));
    const char *why = NULL;
    descend(w);
    for (int i = 0; !why && i < a->count; i++)
        why = mismatch(w, a->items[i], b->items[i]);
    w->nesting--;
    return why;
}

typedef struct Meeting {
    Op *op;
    int count;
    Op **exits;
} Meeting;

static Val *add_result(Walk *w, const Meeting *m, Val **values) {
    Builder outer = w->b;
    Val *tensor = NULL;
    for (int e = 0; e < m->count; e++) {
        w->b = ir_before(w->c, m->exits[e]);
        tensor = to_tensor(w, values[e]);
        ir_add_operand(w->c, m->exits[e], tensor->ir);
    }
    w->b = outer;
    return val_tensor(w, ir_add_result(w->c, m->op, tensor->ir->type), tensor->dtype);
}

static Val *merge_one(Walk *w, const Meeting *m, Val **values) {
    Val *first = values[0];
    if (has_items(first)) {
        Val *merged = val_items(w, first->kind, first->object, first->count, NULL);
        Val **column = NEW_ARRAY(w->s, Val *, m->count);
        descend(w);
        for (int i = 0; i < first->count; i++) {
            for (int e = 0; e < m->count; e++)
                column[e] = values[e]->items[i];
            merged->items[i] = merge_one(w, m, column);
        }
        w->nesting--;
        return merged;
    }
    Value *ir = first->ir ? ir_current(first->ir) : NULL;
    bool differs = ir && ir_defined_in(m->op, ir);
    for (int e = 1; e < m->count && !first->lambda; e++)
        differs |= ir ? !values[e]->ir || ir_current(values[e]->ir) != ir : !equal_objects(first, values[e]);
    return differs ? add_result(w, m, values) : ir ? val_tensor(w, ir, first->dtype) : first;
}

static Val *merge_variable(Walk *w, const Meeting *m, Val **values) {
    for (int e = 0; e < m->count; e++) {
        const char *why = !values[0] || !values[e] ? "it is not assigned on every path that leads here"
                                                   : mismatch(w, values[0], values[e]);
        if (why)
            return val_undefined(w, why);
    }
    for (int e = 0; e < m->count; e++)
        values[e]->read = true;
    return merge_one(w, m, values);
}

Val **merge(Walk *w, Op *op, const EdgeList *edges, int count, Val **before) {
    Meeting m = {op, edges->count, NEW_ARRAY(w->s, Op *, edges->count)};
    for (int e = 0; e < m.count; e++) {
        Builder end = ir_at_end(w->c, edges->at[e].region);
        m.exits[e] = ir_exit(&end, OP_EXIT, op, 0, NULL);
    }
    w->b.region = op->parent;
    w->dead = false;
    Val **after = NEW_ARRAY(w->s, Val *, count), **column = NEW_ARRAY(w->s, Val *, m.count);
    for (int i = 0; i < count; i++) {
        Val *earlier = before ? before[i] : NULL;
        bool changed = false;
        for (int e = 0; e < m.count; e++) {
            column[e] = edges->at[e].values[i];
            changed = changed || column[e] != earlier;
        }
        after[i] = changed ? merge_variable(w, &m, column) : earlier;
    }
    return after;
}

Val **rejoin(Walk *w, Mark mark, EdgeList *edges, int count, Val **before) {
    w->b.region = mark.region;
    if (edges->count == 1 && edges->at[0].region == mark.region) {
        w->dead = false;
        return edges->at[0].values;
    }
    Op *block = ir_create(&w->b, OP_BLOCK, 0, NULL);
    Builder inside = ir_at_end(w->c, block->regions[0]);
    for (Op *op; (op = mark.last ? mark.last->next : mark.region->first) != block;)
        ir_move(&inside, op);
    for (int e = 0; e < edges->count; e++)
        if (edges->at[e].region == mark.region)
            edges->at[e].region = block->regions[0];
    /* The path that ends the marked region may go further out, by a return. */
    EdgeList *returns = &w->frame->returns;
    Edge *last = w->dead && returns != edges && returns->count ? &returns->at[returns->count - 1] : NULL;
    if (last && last->region == mark.region)
        last->region = block->regions[0];
    EdgeList *breaks = w->frame->loop ? &w->frame->loop->breaks : NULL;
    if (breaks && breaks->count && breaks->at[breaks->count - 1].region == mark.region)
        breaks->at[breaks->count - 1].region = block->regions[0];
    return merge(w, block, edges, count, before);
}
