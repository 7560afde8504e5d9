/* Reads Python's AST into Nodes. Syntax that kernels lack is an error only if the walk reaches it. */
#include "ast_walk/front.h"

enum { FIELD_COUNT = 6 };

static const struct {
    const char *class_name, *fields[FIELD_COUNT];
} grammar[N_UNSUPPORTED] = {
#define X(kind, class, ...) {#class, {__VA_ARGS__}},
    NODES(X)
#undef X
#define X(kind, class, ...) {#class, {0}},
        OPERATORS(X)
#undef X
};

/* Set up once, under the GIL, and never freed. */
static PyObject *kinds, *field_names[N_UNSUPPORTED][FIELD_COUNT];

static void load_grammar(Walk *w) {
    PyObject *ast = keep(w, PyImport_ImportModule("_ast")), *table = keep(w, PyDict_New());
    for (int kind = 0; kind < N_UNSUPPORTED; kind++) {
        PyObject *class = keep(w, PyObject_GetAttrString(ast, grammar[kind].class_name));
        if (PyDict_SetItem(table, class, keep(w, PyLong_FromLong(kind))))
            fail_python(w);
        for (int i = 0; i < FIELD_COUNT; i++)
            if (grammar[kind].fields[i] && *grammar[kind].fields[i])
                intern_once(w, &field_names[kind][i], grammar[kind].fields[i]);
    }
    kinds = Py_NewRef(table);
}

int syntax_slot(Walk *w, Syntax *syntax, PyObject *name) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(name, &length);
    if (!text)
        fail_python(w);
    void **entry = map_slot(w->s, &syntax->slots, text, (size_t)length);
    if (!*entry) {
        *entry = tp_copy(w->s, &syntax->names.count, sizeof(int));
        PUSH(w->s, syntax->names, name);
    }
    return *(int *)*entry;
}

static void note_stores(Walk *w, Syntax *syntax, const Node *target) {
    if (target->kind == N_NAME)
        PUSH(w->s, syntax->stores, target->slot);
    else if (target->kind == N_STARRED || target->kind == N_SUBSCRIPT)
        note_stores(w, syntax, target->a);
    else if (target->kind == N_TUPLE || target->kind == N_LIST)
        for (int i = 0; i < target->x.count; i++)
            note_stores(w, syntax, target->x.at[i]);
}

static NodeList read_list(Walk *w, Syntax *syntax, PyObject *list) {
    int count = (int)PyList_Size(list);
    if (count < 0)
        fail_python(w);
    NodeList nodes = {NEW_ARRAY(w->s, Node *, count), count};
    for (int i = 0; i < count; i++)
        nodes.at[i] = syntax_read(w, syntax, PyList_GetItem(list, i));
    return nodes;
}

static Node *read_node(Walk *w, Syntax *syntax, PyObject *source) {
    PyObject *kind = PyDict_GetItem(kinds, (PyObject *)Py_TYPE(source));
    Node *node = NEW(w->s, Node), **children[] = {&node->a, &node->b, &node->c};
    node->kind = kind ? (NodeKind)PyLong_AsLong(kind) : N_UNSUPPORTED;
    node->source = source;
    node->first_store = syntax->stores.count;
    for (int i = 0; kind && i < FIELD_COUNT; i++) {
        if (!field_names[node->kind][i])
            continue;
        PyObject *field = keep(w, PyObject_GetAttr(source, field_names[node->kind][i]));
        if (i == 0)
            node->object = field;
        else if (i <= COUNT_OF(children))
            *children[i - 1] = syntax_read(w, syntax, field);
        else
            *(i == FIELD_COUNT - 1 ? &node->y : &node->x) = read_list(w, syntax, field);
    }
    return node;
}

Node *syntax_read(Walk *w, Syntax *syntax, PyObject *source) {
    if (source == Py_None)
        return NULL;
    if (!kinds)
        load_grammar(w);
    descend(w);
    Node *node = read_node(w, syntax, source);
    w->nesting--;
    if (node->kind == N_NAME || node->kind == N_PARAMETER)
        node->slot = syntax_slot(w, syntax, node->object);
    else if (node->kind == N_ANNOTATED || node->kind == N_UPDATE || node->kind == N_FOR || node->kind == N_WALRUS)
        note_stores(w, syntax, node->a);
    else if (is_list_update(node))
        note_stores(w, syntax, node->a->a);
    for (int i = 0; node->kind == N_ASSIGN && i < node->x.count; i++)
        note_stores(w, syntax, node->x.at[i]);
    node->end_store = syntax->stores.count;
    return node;
}

static int position(Walk *w, const Node *node, PyObject *field) {
    PyObject *number = find_attribute(w, node->source, field);
    return number && PyLong_Check(number) ? (int)PyLong_AsLong(number) : 0;
}

void locate(Walk *w, Node *node) {
    const Frame *frame = w->frame;
    if (frame->function->in_library && !frame->is_kernel)
        return;
    if (!node->loc || node->loc->caller != frame->caller) {
        Loc *loc = NEW(w->s, Loc);
        if (node->loc) {
            *loc = *node->loc;
        } else {
            loc->file = frame->function->file;
            loc->function = frame->function->name;
            loc->line = position(w, node, NAME("lineno"));
            loc->column = position(w, node, NAME("col_offset"));
            bool one_line = position(w, node, NAME("end_lineno")) == loc->line;
            loc->end_column = one_line ? position(w, node, NAME("end_col_offset")) : loc->column + 1;
        }
        loc->caller = frame->caller;
        node->loc = loc;
    }
    w->b.loc = node->loc;
}

void fail_unsupported(Walk *w, const Node *node) {
    static const char *const spellings[][2] = {
        {"FunctionDef", "a nested `def`"},
        {"ClassDef", "`class`"},
        {"Try", "`try`"},

        {"With", "`with`"},
        {"Import", "`import`"},
        {"ImportFrom", "`import`"},
        {"Global", "`global`"},
        {"Nonlocal", "`nonlocal`"},
        {"Delete", "`del`"},
        {"Yield", "`yield`"},
        {"Match", "`match`"},
    };
    const char *name = text_of(w, keep(w, PyType_GetName(Py_TYPE(node->source))));
    for (int i = 0; i < COUNT_OF(spellings); i++)
        if (!strcmp(name, spellings[i][0]))
            fail(w, "%s is not supported in a kernel", spellings[i][1]);
    fail(w, "this syntax (%s) is not supported in a kernel", name);
}
