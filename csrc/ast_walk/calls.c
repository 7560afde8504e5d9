/* Calls: builtins run, @jit functions and lambdas are inlined, and anything else is Python's to call. */
#include "ast_walk/front.h"

enum { CODE_HAS_VARARGS = 4, CODE_HAS_VARKEYWORDS = 8 }; /* in co_flags */

static const struct {
    const char *name;
    Builtin *run;
    int variant;
} builtins[] = {
#define BUILTIN(name, function, variant) {name, builtin_##function, variant},
#include "ast_walk/builtins.def"
#undef BUILTIN
};

static void read_signature(Walk *w, Function *f) {
    PyObject *code = GET(f->python, "__code__"), *names = GET(code, "co_varnames");
    PyObject *defaults = GET(f->python, "__defaults__"), *keyword_defaults = GET(f->python, "__kwdefaults__");
    long flags = PyLong_AsLong(GET(code, "co_flags"));
    if (flags & CODE_HAS_VARKEYWORDS)
        fail(w, "`%s` takes **keywords, which a @jit function cannot", f->name);
    f->positional = (int)PyLong_AsLong(GET(code, "co_argcount"));
    f->variadic = flags & CODE_HAS_VARARGS;
    f->count = f->positional + f->variadic + (int)PyLong_AsLong(GET(code, "co_kwonlyargcount"));
    f->names = NEW_ARRAY(w->s, PyObject *, f->count);
    f->defaults = NEW_ARRAY(w->s, Val *, f->count);
    int required = f->positional - (defaults == Py_None ? 0 : (int)PyTuple_Size(defaults));
    for (int i = 0; i < f->count; i++) {
        /* Python lists *args after the keyword-only parameters. */
        int listed = !f->variadic || i < f->positional ? i : i == f->positional ? f->count - 1 : i - 1;
        f->names[i] = PyTuple_GetItem(names, listed);
        PyObject *preset = i >= required && i < f->positional ? PyTuple_GetItem(defaults, i - required)
                           : keyword_defaults != Py_None      ? PyDict_GetItem(keyword_defaults, f->names[i])
                                                              : NULL;
        f->defaults[i] = preset ? from_python(w, preset) : NULL;
    }
}

static void read_builtin(Walk *w, Function *f, PyObject *object, const char *name) {
    for (int i = 0; i < COUNT_OF(builtins) && !f->builtin; i++)
        if (!strcmp(builtins[i].name, name)) {
            f->builtin = builtins[i].run;
            f->variant = builtins[i].variant;
        }
    if (!f->builtin)
        INTERNAL_ERROR(w->c, w->b.loc, "`%s` is declared, but is not in the builtin table", name);
    f->name = name;
    f->python = GET(object, "__wrapped__");
    f->in_library = true;
    read_signature(w, f);
}

static void read_definition(Walk *w, Function *f, PyObject *object, PyObject *definition) {
    f->python = GET(object, "fn");
    f->name = text_of(w, GET(f->python, "__name__"));
    f->in_library = !strncmp(text_of(w, GET(f->python, "__module__")), "tilepy.language.", 16);
    f->is_python = find_attribute(w, object, NAME("_is_python"));
    read_signature(w, f);
    for (int i = 0; i < f->count; i++)
        syntax_slot(w, &f->syntax, f->names[i]);
    /* The error for a function without source is the launcher's own. */
    PyObject *found = PyObject_CallNoArgs(definition);
    if (!found && !w->frame)
        tp_fail(w->s, FAIL_PYTHON, NULL, "a Python exception");
    keep(w, found);
    f->file = text_of(w, keep(w, PySequence_GetItem(found, 1)));
    f->syntax.definition = syntax_read(w, &f->syntax, keep(w, PySequence_GetItem(found, 0)));
    if (!f->syntax.definition || f->syntax.definition->kind != N_FUNCTION)
        fail(w, "`%s` must be a plain `def`", f->name);
    f->globals = NEW_ARRAY(w->s, Val *, f->syntax.names.count);
}

Function *function_of(Walk *w, PyObject *object) {
    void **slot = map_slot(w->s, &w->functions, &object, sizeof(PyObject *));
    if (!*slot) {
        Function *f = NEW(w->s, Function);
        PyObject *name = find_attribute(w, object, NAME("_builtin"));
        PyObject *definition = name || PyType_Check(object) ? NULL : find_attribute(w, object, NAME("_definition"));
        if (name)
            read_builtin(w, f, object, text_of(w, name));
        else if (definition)
            read_definition(w, f, object, definition);
        f->must_use = find_attribute(w, object, NAME("_must_use_result"));
        *slot = f;
    }
    return ((Function *)*slot)->python ? *slot : NULL;
}

static int find_parameter(const Function *f, PyObject *name) {
    for (int i = 0; i < f->count; i++)
        if ((f->names[i] == name || !PyUnicode_Compare(f->names[i], name)) && !(f->variadic && i == f->positional))
            return i;
    return -1;
}

/* Functions marked with tl.core.extern or tl.core.builtin hand these on to Triton's builtins. */
static bool is_plumbing(const char *keyword) {
    return !strcmp(keyword, "_semantic") || !strcmp(keyword, "_builder") || !strcmp(keyword, "_generator");
}

static Val **bind(Walk *w, const Function *f, const Arguments *given) {
    const char *subject = w->context ? "it" : tp_format(w->s, "`%s`", f->name);
    Val **args = NEW_ARRAY(w->s, Val *, f->count);
    int direct = MIN(given->count, f->positional);
    if (given->count > direct && !f->variadic)
        fail(w, "%s takes at most %d positional arguments, but got %d", subject, f->positional, given->count);
    for (int i = 0; i < direct; i++)
        args[i] = given->values[i];
    if (f->variadic)
        args[f->positional] = val_tuple(w, given->count - direct, given->values + direct);
    for (int k = 0; k < given->keyword_count; k++) {
        int i = find_parameter(f, given->keywords[k]);
        if (i < 0 && is_plumbing(text_of(w, given->keywords[k])))
            continue;
        if (i < 0 || args[i])
            fail(w, "%s %s `%s`", subject, i < 0 ? "has no parameter" : "got two values for",
                 text_of(w, given->keywords[k]));
        args[i] = given->values[given->count + k];
    }
    for (int i = 0; i < f->count; i++) {
        if (!args[i] && f->is_python && is_plumbing(text_of(w, f->names[i])))
            args[i] = val_object(w, GET(w->core, "_SEMANTIC"));
        args[i] = args[i] ? args[i] : f->defaults[i];
        if (!args[i])
            fail(w, "%s needs the argument `%s`", subject, text_of(w, f->names[i]));
    }
    return args;
}

Frame *frame_new(Walk *w, Function *function, Val **args) {
    Frame *frame = NEW(w->s, Frame);
    frame->function = function;
    frame->caller = w->b.loc;
    frame->slots = NEW_ARRAY(w->s, Val *, function->syntax.names.count);
    for (int i = 0; i < function->count; i++)
        frame->slots[i] = args[i];
    return frame;
}

Val **copy_slots(Walk *w, const Frame *frame) {
    return tp_copy(w->s, frame->slots, sizeof(Val *) * (size_t)frame->function->syntax.names.count);
}

static Frame *enter(Walk *w, Frame *frame) {
    if (++w->inlining > LIMIT_INLINING)
        fail(w, "calls are nested more than %d deep; every call is inlined, so a recursion must end at compile time",
             LIMIT_INLINING);
    Frame *outer = w->frame;
    w->frame = frame;
    return outer;
}

static Val *run_function(Walk *w, Function *f, Val **args) {
    const Loc *at = w->b.loc;
    Mark start = mark_here(w);
    Frame *frame = frame_new(w, f, args), *outer = enter(w, frame);
    run_body(w, f->syntax.definition->x);
    if (!w->dead)
        leave(w, &frame->returns, &w->none);
    check_changed_argument(w);
    w->frame = outer;
    w->inlining--;
    w->b.loc = at;
    /* A lambda that outlives the frame must not see values that are now inside a block. */
    for (int i = 0; frame->returns.count > 1 && i < f->syntax.names.count; i++)
        if (frame->slots[i] && !is_constant(w, frame->slots[i]))
            frame->slots[i] = val_undefined(w, "its function has returned");
    Val *result = rejoin(w, start, &frame->returns, 1, NULL)[0];
    if (result->kind == V_UNDEFINED)
        fail(w, "the paths through `%s` return different things: %s", f->name, result->why);
    return result;
}

static Val *run_lambda(Walk *w, const Val *lambda, const Arguments *given) {
    NodeList parameters = lambda->lambda->a->x;
    if (given->keyword_count || given->count != parameters.count)
        fail(w, "the lambda takes %d positional arguments, but got %d", parameters.count,
             given->count + given->keyword_count);
    Frame *frame = NEW(w->s, Frame);
    *frame = (Frame){lambda->frame->function, copy_slots(w, lambda->frame), .caller = w->b.loc};
    for (int i = 0; i < parameters.count; i++)
        frame->slots[parameters.at[i]->slot] = given->values[i];
    Frame *outer = enter(w, frame);
    Val *result = evaluate(w, lambda->lambda->b);
    w->frame = outer;
    w->inlining--;
    return result;
}

Val *call_plain(Walk *w, PyObject *callee, const Arguments *given) {
    PyObject *positional = to_python(w, val_tuple(w, given->count, given->values));
    PyObject *keywords = given->keyword_count ? keep(w, PyDict_New()) : NULL;
    for (int k = 0; k < given->keyword_count; k++)
        if (PyDict_SetItem(keywords, given->keywords[k], to_python(w, given->values[given->count + k])))
            fail_python(w);
    if (!w->frame->function->in_library && !PyCFunction_Check(callee) && !PyType_Check(callee)) {
        Val *all = val_tuple(w, given->count + given->keyword_count, given->values);
        CALL(GET(w->core, "watch_call"), w->dependencies, callee, to_python(w, all));
        w->ran_python = true;
    }
    if (!PyType_Check(callee) && find_attribute(w, callee, NAME("__triton_builtin__")))
        callee = CALL(GET(w->core, "_as_triton_calls"), callee);
    return from_python(w, keep(w, PyObject_Call(callee, positional, keywords)));
}

static Val *call_method(Walk *w, const Val *method, const Arguments *given) {
    Arguments with_self = *given;
    with_self.count++;
    with_self.values = NEW_ARRAY(w->s, Val *, with_self.count + given->keyword_count);
    with_self.values[0] = method->items[1];
    for (int i = 0; i < given->count + given->keyword_count; i++)
        with_self.values[i + 1] = given->values[i];
    return call(w, method->items[0], &with_self);
}

static Val *call_function(Walk *w, Function *f, const Arguments *given) {
    if (!f->in_library)
        w->context = NULL;
    else if (!w->context && f->name[0] != '_')
        w->context = tp_format(w->s, "%s%s", strchr(f->name, '.') ? "" : "tl.", f->name);
    Val **args = bind(w, f, given);
    Val *result = f->builtin ? f->builtin(w, args, f->variant) : run_function(w, f, args);
    w->last_call = f;
    return result;
}

/* Python's min, max, abs and the like have a @jit form for run-time arguments. */
static PyObject *run_time_form(Walk *w, PyObject *callee, const Arguments *given) {
    bool constant = true;
    for (int i = 0; i < given->count + given->keyword_count; i++)
        constant = constant && is_constant(w, given->values[i]);
    if (constant)
        return callee;
    return CALL(GET(keep(w, PyImport_Import(NAME("tilepy.language._lowering"))), "run_time_form"), callee);
}

Val *call(Walk *w, Val *callee, const Arguments *given) {
    if (callee->kind == V_METHOD)
        return call_method(w, callee, given);
    if (callee->kind != V_LAMBDA && (callee->kind != V_OBJECT || !PyCallable_Check(callee->object)))
        fail(w, "%s cannot be called", describe(w, callee));
    const char *context = w->context;
    Val *result;
    if (callee->kind == V_LAMBDA) {
        w->context = callee->frame->function->in_library ? context : NULL;
        result = run_lambda(w, callee, given);
    } else {
        Function *f = function_of(w, callee->object);
        PyObject *object = f ? callee->object : run_time_form(w, callee->object, given);
        f = f ? f : function_of(w, object);
        result = f ? call_function(w, f, given) : call_plain(w, object, given);
        w->last_call = f;
    }
    w->context = context;
    return result;
}

Val *call_positional(Walk *w, Val *callee, int count, Val **values) {
    return call(w, callee, &(Arguments){count, 0, values, NULL});
}

Val *call_library(Walk *w, const char *name, int count, Val **values) {
    PyObject *module = keep(w, PyImport_Import(NAME("tilepy.language._lowering")));
    PyObject *function = keep(w, PyObject_GetAttrString(module, tp_format(w->s, "_%s", name)));
    return call_positional(w, val_object(w, function), count, values);
}
