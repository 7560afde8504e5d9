/* The entry point: turns the argument descriptions into parameters and walks the kernel's body. */
#include "ast_walk/walk.h"

#include "ast_walk/front.h"

typedef struct Job {
    Walk w;
    PyObject *function, *arguments;
    PyObject *compiling, *outer_target; /* for tl.target_info */
} Job;

static PyObject *item(Walk *w, PyObject *sequence, int index) {
    return keep(w, PySequence_GetItem(sequence, index));
}

static Val *read_argument(Walk *w, PyObject *description, const char *name);

static Val *read_arguments(Walk *w, PyObject *descriptions, PyObject *class, const char *name) {
    descriptions = keep(w, PySequence_Tuple(descriptions));
    Val *tuple = val_items(w, V_TUPLE, class, (int)PyTuple_Size(descriptions), NULL);
    descend(w);
    for (int i = 0; i < tuple->count; i++)
        tuple->items[i] = read_argument(w, item(w, descriptions, i), tp_format(w->s, "%s.%d", name, i));
    w->nesting--;
    return tuple;
}

static Val *read_argument(Walk *w, PyObject *description, const char *name) {
    enum { CONSTEXPR, VALUE, ONE, TUPLE };
    int kind = need_option(w, val_object(w, item(w, description, 0)), "the kind of an argument",
                           OPTIONS("constexpr", "value", "one", "tuple", "descriptor"), CONSTEXPR);
    PyObject *first = item(w, description, 1);
    if (kind == CONSTEXPR)
        return from_python(w, first);
    if (kind == VALUE || kind == ONE) {
        const DType *t = dtype_parse(w, text_of(w, first));
        if (kind == ONE)
            return literal(w, val_int(w, 1), t);
        int multiple = (int)need_int(w, val_object(w, item(w, description, 2)), "an alignment");
        return val_tensor(w, compile_add_param(w->c, name, t->scalar, multiple), t);
    }
    if (kind == TUPLE)
        return read_arguments(w, item(w, description, 2), find_attribute(w, first, NAME("_fields")) ? first : NULL,
                              name);
    Val *base = read_argument(w, first, name);
    Val *sizes = read_arguments(w, item(w, description, 2), NULL, tp_format(w->s, "%s.shape", name));
    Val *strides = read_arguments(w, item(w, description, 3), NULL, tp_format(w->s, "%s.stride", name));
    Val *shape = from_python(w, item(w, description, 4));
    return make_descriptor(w, base, sizes, strides, shape, from_python(w, item(w, description, 5)));
}

static void load_language(Job *job) {
    Walk *w = &job->w;
    w->none = val_object(w, Py_None);
    w->core = keep(w, PyImport_Import(NAME("tilepy.language._front")));
    w->types = GET(w->core, "_types");
    w->tensor_class = GET(w->core, "tensor");
    w->constexpr_class = GET(w->core, "constexpr");
    w->dtype_class = GET(w->core, "dtype");
    if (PyDict_GetItem(PyImport_GetModuleDict(), NAME("triton._C.libtriton")))
        w->adopt = GET(w->core, "_adopt");
    PyObject *compiling = GET(w->core, "_compiling");
    job->outer_target = GET(compiling, "target");
    if (PyObject_SetAttr(compiling, NAME("target"), keep(w, PyUnicode_FromString(w->c->target->name))))
        fail_python(w);
    job->compiling = compiling;
}

static void walk(void *data) {
    Job *job = data;
    Walk *w = &job->w;
    load_language(job);
    Function *f = function_of(w, job->function);
    if (!f || f->builtin)
        fail(w, "only a @jit function can be compiled");
    Frame *frame = w->frame = frame_new(w, f, NEW_ARRAY(w->s, Val *, f->count));
    frame->is_kernel = true;
    locate(w, f->syntax.definition);
    compile_begin(w->c, f->name, w->b.loc);
    w->b.region = w->c->kernel->regions[0];
    if (PyObject_Size(job->arguments) != f->count)
        fail(w, "`%s` has %d parameters, which is not the number of arguments", f->name, f->count);
    for (int i = 0; i < f->count; i++)
        frame->slots[i] = read_argument(w, item(w, job->arguments, i), text_of(w, f->names[i]));
    run_body(w, f->syntax.definition->x);
    if (!w->dead)
        leave(w, &frame->returns, NULL);
    merge(w, w->c->kernel, &frame->returns, 0, NULL);
    ir_resolve(w->c);
    check_tiles_among_scalars(w);
    if (w->ran_python)
        CALL(GET(w->core, "drop_side_effects"), w->dependencies);
}

void walk_kernel(Compile *c, PyObject *function, PyObject *arguments, PyObject *dependencies) {
    Job job = {{.c = c, .s = &c->s, .b = {.c = c}, .dependencies = dependencies}, function, arguments, NULL, NULL};
    bool succeeded = tp_try(&c->s, walk, &job);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (job.compiling && PyObject_SetAttrString(job.compiling, "target", job.outer_target))
        PyErr_Clear();
    for (int i = 0; i < job.w.references.count; i++)
        Py_DECREF(job.w.references.at[i]);
    if (!succeeded && c->s.failure == FAIL_PYTHON) {
        PyErr_Restore(type, value, traceback);
    } else {
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    if (!succeeded)
        tp_rethrow(&c->s);
}
