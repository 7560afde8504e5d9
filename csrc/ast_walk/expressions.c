/* Evaluates expressions. */
#include "ast_walk/front.h"

static void evaluate_into(Walk *w, ValList *values, NodeList nodes) {
    for (int i = 0; i < nodes.count; i++) {
        if (nodes.at[i]->kind != N_STARRED) {
            PUSH(w->s, *values, evaluate(w, nodes.at[i]));
            continue;
        }
        Val *spread = iterate(w, evaluate(w, nodes.at[i]->a));
        for (int j = 0; j < spread->count; j++)
            PUSH(w->s, *values, spread->items[j]);
    }
}

static Val *evaluate_tuple(Walk *w, NodeList nodes) {
    ValList values = {0};
    evaluate_into(w, &values, nodes);
    return val_tuple(w, values.count, values.at);
}

Val *evaluate_index(Walk *w, Node *node) {
    Val *index = evaluate(w, node);
    if (index->kind != V_TUPLE || node->kind == N_TUPLE)
        return index;
    index = tp_copy(w->s, index, sizeof *index);
    index->is_one_index = true;
    return index;
}

static Val *evaluate_call(Walk *w, Node *node) {
    Val *callee = evaluate(w, node->a);
    ValList values = {0};
    VEC(PyObject *) keywords = {0};
    evaluate_into(w, &values, node->x);
    for (int i = 0; i < node->y.count; i++) {
        Val *value = evaluate(w, node->y.at[i]->a);
        if (node->y.at[i]->object != Py_None) {
            PUSH(w->s, keywords, node->y.at[i]->object);
            PUSH(w->s, values, value);
            continue;
        }
        Val *names = iterate(w, value);
        for (int j = 0; j < names->count; j++) {
            need_text(w, names->items[j], "a keyword");
            PUSH(w->s, keywords, names->items[j]->object);
            PUSH(w->s, values, subscript(w, value, names->items[j]));
        }
    }
    return call(w, callee, &(Arguments){values.count - keywords.count, keywords.count, values.at, keywords.at});
}

static Val *evaluate_attribute(Walk *w, Node *node) {
    Val *owner = evaluate(w, node->a), *found = attribute(w, owner, node->object);
    if (!found && is_number(owner))
        found = attribute(w, to_tensor(w, owner), node->object);
    if (found)
        return found;
    if (owner->kind == V_OBJECT && PyModule_Check(owner->object))
        fail(w, "module `%s` has no attribute `%s`", text_of(w, GET(owner->object, "__name__")),
             text_of(w, node->object));
    fail(w, "%s has no attribute `%s`", describe(w, owner), text_of(w, node->object));
}

/* Adds an operand to a chain of `and` or `or`; true if that decides it. Run-time operands never cut it short. */
static bool chain(Walk *w, NodeKind kind, Val **so_far, Val *operand) {
    bool at_run_time = *so_far && (*so_far)->kind == V_TENSOR;
    if (operand->kind == V_TENSOR) {
        *so_far = at_run_time ? logical(w, kind, *so_far, operand) : operand;
        return false;
    }
    bool decides = need_bool(w, operand, "an operand") == (kind == N_OR);
    if (decides || !at_run_time)
        *so_far = operand;
    return decides;
}

static Val *evaluate_boolean(Walk *w, Node *node) {
    Val *result = NULL;
    for (int i = 0; i < node->x.count; i++)
        if (chain(w, node->c->kind, &result, evaluate(w, node->x.at[i])))
            break;
    return result;
}

static Val *evaluate_compare(Walk *w, Node *node) {
    Val *result = NULL, *left = evaluate(w, node->a);
    for (int i = 0; i < node->x.count; i++) {
        Val *right = evaluate(w, node->x.at[i]);
        if (chain(w, N_AND, &result, compare(w, node->y.at[i]->kind, left, right)))
            break;
        left = right;
    }
    return result;
}

Value *branch_condition(Walk *w, Val *test, bool *known) {
    if (test->kind == V_TENSOR) {
        if (type_elements(test->ir->type) > 1)
            fail(w, "a condition must be a scalar, not %s; use tl.where, or reduce it", describe(w, test));
        test = val_tensor(w, ir_reshape(&w->b, cast(w, test, BOOL)->ir, 0, NULL), BOOL);
        if (!value_from(test->ir, OP_CONST))
            return test->ir;
    }
    *known = need_bool(w, test, "the condition");
    return NULL;
}

static Val *evaluate_choice(Walk *w, Node *node) {
    bool known;
    Val *test = evaluate(w, node->a);
    Value *condition = branch_condition(w, test, &known);
    if (!condition) {
        Val *chosen = evaluate(w, known ? node->b : node->c);
        return test->kind == V_TENSOR ? decay(w, chosen) : chosen;
    }
    if (node->end_store > node->first_store)
        fail(w, "`:=` is not supported in a conditional expression that is decided at run time");
    Op *branch = ir_create(&w->b, OP_IF, 1, &condition);
    EdgeList edges = {0};
    for (int side = 0; side < 2; side++) {
        w->b.region = branch->regions[side];
        w->dead = false;
        Val *value = decay(w, evaluate(w, side ? node->c : node->b));
        leave(w, &edges, val_tuple(w, 1, &value)->items);
    }
    Val *result = merge(w, branch, &edges, 1, NULL)[0];
    if (result->kind == V_UNDEFINED)
        fail(w, "the two sides of this conditional expression differ: %s", result->why);
    return result;
}

static Val *evaluate_slice(Walk *w, Node *node) {
    Node *parts[] = {node->a, node->b, node->c};
    PyObject *bounds[3];
    for (int i = 0; i < 3; i++) {
        Val *bound = parts[i] ? evaluate(w, parts[i]) : w->none;
        bounds[i] = is_none(bound) ? Py_None : val_int(w, need_int(w, bound, "the bound of a slice"))->object;
    }
    return val_object(w, keep(w, PySlice_New(bounds[0], bounds[1], bounds[2])));
}

static Val *evaluate_field(Walk *w, Node *node) {
    PyObject *value = to_python(w, evaluate(w, node->a));
    long conversion = PyLong_AsLong(node->object);
    if (conversion >= 0)
        value = keep(w, (conversion == 's' ? PyObject_Str : conversion == 'r' ? PyObject_Repr : PyObject_ASCII)(value));
    return val_object(w, keep(w, PyObject_Format(value, node->b ? evaluate(w, node->b)->object : NULL)));
}

static Val *evaluate_dict(Walk *w, Node *node) {
    PyObject *dict = keep(w, PyDict_New());
    for (int i = 0; i < node->x.count; i++) {
        PyObject *key = node->x.at[i] ? to_python(w, evaluate(w, node->x.at[i])) : NULL;
        PyObject *value = to_python(w, evaluate(w, node->y.at[i]));
        if (key ? PyDict_SetItem(dict, key, value) : PyDict_Update(dict, value))
            fail_python(w);
    }
    return val_object(w, dict);
}

static void comprehend(Walk *w, Node *node, int depth, ValList *results) {
    if (depth == node->x.count) {
        PUSH(w->s, *results, evaluate(w, node->a));
        return;
    }
    descend(w);
    Node *clause = node->x.at[depth];
    Val *items = iterate(w, evaluate(w, clause->b));
    for (int i = 0; i < items->count; i++) {
        count_step(w);
        assign(w, clause->a, items->items[i]);
        bool wanted = true;
        for (int j = 0; wanted && j < clause->x.count; j++)
            wanted = need_bool(w, evaluate(w, clause->x.at[j]), "the filter of a comprehension");
        if (wanted)
            comprehend(w, node, depth + 1, results);
    }
    w->nesting--;
}

static bool node_contains(const Node *node, const Node *part) {
    if (!node || node == part)
        return node;
    bool found = node_contains(node->a, part) || node_contains(node->b, part) || node_contains(node->c, part);
    for (int i = 0; !found && i < node->x.count + node->y.count; i++)
        found = node_contains(i < node->x.count ? node->x.at[i] : node->y.at[i - node->x.count], part);
    return found;
}

/* A lambda that is written inside the node would outlive the variables that it may read. */
static void refuse_lambdas_of(Walk *w, const Node *node, const Val *value) {
    if (value->kind == V_LAMBDA && value->frame == w->frame && node_contains(node, value->lambda))
        fail(w, "a comprehension cannot make lambdas; give one lambda a further parameter instead");
    for (int i = 0; value->items && i < value->count; i++)
        refuse_lambdas_of(w, node, value->items[i]);
}

static Val *evaluate_comprehension(Walk *w, Node *node) {
    if (node->end_store > node->first_store)
        fail(w, "`:=` is not supported in a comprehension");
    Val **outer = copy_slots(w, w->frame);
    ValList results = {0};
    comprehend(w, node, 0, &results);
    w->frame->slots = outer;
    for (int i = 0; i < results.count; i++)
        refuse_lambdas_of(w, node, results.at[i]);
    return val_tuple(w, results.count, results.at);
}

static Val *evaluate_lambda(Walk *w, Node *node) {
    const Node *parameters = node->a;
    if (parameters->a || parameters->b || parameters->y.count || PyObject_IsTrue(GET(parameters->source, "kwonlyargs")))
        fail(w, "a lambda in a kernel takes only plain positional parameters");
    return tp_copy(w->s, &(Val){.kind = V_LAMBDA, .lambda = node, .frame = w->frame}, sizeof(Val));
}

static Val *evaluate_node(Walk *w, Node *node) {
    Val *first;
    switch (node->kind) {
    case N_ATTRIBUTE: return evaluate_attribute(w, node);
    case N_CALL: return evaluate_call(w, node);
    case N_BINARY: first = evaluate(w, node->a); return binary(w, node->c->kind, first, evaluate(w, node->b));
    case N_UNARY: return unary(w, node->c->kind, evaluate(w, node->a));
    case N_BOOLEAN: return evaluate_boolean(w, node);
    case N_COMPARE: return evaluate_compare(w, node);
    case N_CHOICE: return evaluate_choice(w, node);
    case N_TUPLE:
    case N_LIST: return evaluate_tuple(w, node->x);
    case N_SET: return val_object(w, keep(w, PyFrozenSet_New(to_python(w, evaluate_tuple(w, node->x)))));
    case N_DICT: return evaluate_dict(w, node);
    case N_SUBSCRIPT: first = evaluate(w, node->a); return subscript(w, first, evaluate_index(w, node->b));
    case N_SLICE: return evaluate_slice(w, node);
    case N_TEXT: return val_object(w, keep(w, PyUnicode_Join(NAME(""), to_python(w, evaluate_tuple(w, node->x)))));
    case N_FIELD: return evaluate_field(w, node);
    case N_LIST_OF:
    case N_GENERATOR: return evaluate_comprehension(w, node);
    case N_LAMBDA: return evaluate_lambda(w, node);
    case N_WALRUS:
        first = as_assigned(w, evaluate(w, node->b));
        assign(w, node->a, first);
        return first;
    default: fail_unsupported(w, node);
    }
}

Val *evaluate(Walk *w, Node *node) {
    if (node->kind == N_NAME)
        return lookup(w, node);
    if (node->kind == N_CONSTANT)
        return from_python(w, node->object);
    const Loc *outer = w->b.loc;
    locate(w, node);
    descend(w);
    Val *result = evaluate_node(w, node);
    w->nesting--;
    w->b.loc = outer;
    return result;
}
