/* Assignments. Values are immutable: `x[i] = v` and `x.append(v)` make a new value, and give it the name `x`. */
#include "ast_walk/front.h"

Val *as_assigned(Walk *w, Val *v) {
    return w->frame->function->is_python ? v : decay(w, v);
}

static void unpack(Walk *w, NodeList targets, Val *value) {
    if (value->kind == V_TENSOR)
        fail(w, "cannot unpack %s into %d names", describe(w, value), targets.count);
    value = iterate(w, value);
    int star = -1, spare = value->count - targets.count;
    for (int i = 0; i < targets.count; i++)
        if (targets.at[i]->kind == N_STARRED)
            star = i;
    if (star < 0 ? spare != 0 : spare < -1)
        fail(w, "cannot unpack %s into %d names", describe(w, value), targets.count);
    for (int i = 0; i < targets.count; i++)
        if (i == star)
            assign(w, targets.at[i]->a, val_tuple(w, spare + 1, value->items + i));
        else
            assign(w, targets.at[i], value->items[star >= 0 && i > star ? i + spare : i]);
}

/* A variable or an item of one, with its indices evaluated. */
typedef struct Place {
    Node *node;
    struct Place *container;
    Val *index;
} Place;

static Place *find_place(Walk *w, Node *node) {
    Place *place = NEW(w->s, Place);
    place->node = node;
    if (node->kind == N_SUBSCRIPT) {
        place->container = find_place(w, node->a);
        place->index = evaluate_index(w, node->b);
    } else if (node->kind != N_NAME) {
        fail(w, "only a variable or an item of one can be assigned; build a new value instead");
    }
    return place;
}

static Val *read_place(Walk *w, const Place *place) {
    return place->container ? subscript(w, read_place(w, place->container), place->index) : lookup(w, place->node);
}

static Val *with_item(Walk *w, Val *container, Val *index, Val *value) {
    if (container->kind == V_TENSOR && container->ir->type->rank)
        return call_library(w, "set_item", 3, VALS(container, index_of_tile(w, index), value));
    if (container->kind != V_TUPLE)
        fail(w, "%s has no items to assign%s", describe(w, container),
             container->dtype && container->dtype->element ? "; write memory with tl.store" : "");
    int64_t at = need_int(w, index, "the index");
    subscript(w, container, index);
    Val *copy = val_items(w, V_TUPLE, container->object, container->count, container->items);
    copy->items[at < 0 ? at + container->count : at] = as_assigned(w, value);
    return copy;
}

/* Python would change the object in place, for all who hold it. */
static void change_place(Walk *w, const Place *place, Val *value) {
    if (place->container) {
        change_place(w, place->container, with_item(w, read_place(w, place->container), place->index, value));
        return;
    }
    Frame *frame = w->frame;
    int slot = place->node->slot;
    if (!frame->slots[slot])
        fail(w, "a kernel cannot change the global `%s`", text_of(w, place->node->object));
    frame->slots[slot] = tp_copy(w->s, value, sizeof *value);
    frame->slots[slot]->read = false;
    if (slot < frame->function->count && !frame->is_kernel) {
        frame->changed_argument = frame->slots[slot];
        frame->changed_at = w->b.loc;
    }
}

void check_changed_argument(Walk *w) {
    if (!w->frame->changed_argument || w->frame->changed_argument->read)
        return;
    w->b.loc = w->frame->changed_at;
    fail(w, "this changes only the function's own copy of its argument, and has no effect; return the new value");
}

void assign(Walk *w, Node *target, Val *value) {
    if (target->kind == N_NAME)
        w->frame->slots[target->slot] = value;
    else if (target->kind == N_TUPLE || target->kind == N_LIST)
        unpack(w, target->x, value);
    else
        change_place(w, find_place(w, target), value);
}

void run_update(Walk *w, Node *node) {
    Place *place = find_place(w, node->a);
    Val *old = read_place(w, place), *value = binary(w, node->c->kind, old, evaluate(w, node->b));
    if (place->container)
        change_place(w, place, value);
    else
        assign(w, node->a, as_assigned(w, value));
}

bool is_list_update(const Node *call) {
    return call->kind == N_CALL && call->a->kind == N_ATTRIBUTE && call->x.count == 1 && !call->y.count &&
           (!PyUnicode_CompareWithASCIIString(call->a->object, "append") ||
            !PyUnicode_CompareWithASCIIString(call->a->object, "extend")) &&
           (call->a->a->kind == N_NAME || call->a->a->kind == N_SUBSCRIPT);
}

bool run_list_update(Walk *w, Node *call) {
    Place *place = find_place(w, call->a->a);
    Val *list = read_place(w, place);
    if (list->kind != V_TUPLE || list->object)
        return false;
    Val *added = evaluate(w, call->x.at[0]);
    added = PyUnicode_CompareWithASCIIString(call->a->object, "append") ? iterate(w, added) : val_tuple(w, 1, &added);
    change_place(w, place, concatenate(w, list, added));
    return true;
}
