#include "launcher/dispatch.h"

#include <stdlib.h>

#include "launcher/checked.h"
#include "launcher/settings.h"

/* Launch options. Those before OPTION_STREAM are part of the key. */
enum { OPTION_STREAM = 11, OPTION_IGNORED, OPTION_COUNT, UNSET = -1 };
static const char *const option_names[] = {
    "num_warps",
    "num_stages",
    "num_ctas",
    "maxnreg",
    "enable_fp_fusion",
    "launch_cooperative_grid",
    "launch_pdl",
    "debug",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
    "_stream",
    /* Triton's, for other vendors or with no effect here. */
    "schedule_hint",
    "instruction_sched_variant",
    "grf_mode",
    "threads_per_warp",
    "warp_size",
    "num_buffers_warp_spec",
    "num_consumer_groups",
    "reg_dec_producer",
    "reg_inc_consumer",
    "cluster_dims",
    "extern_libs",
    "ptx_version",
    "ptx_options",
    "sanitize_overflow",
    "enable_reflect_ftz",
    "multibuffer",
    "allow_flush_denorm",
    "arch",
    "backend_name",
    "instrumentation_mode",
};

/* What the key holds beside the arguments. */
typedef struct KeyTail {
    const Target *target;
    uint64_t disabled;
    uint16_t debug, simulated;
    int32_t options[OPTION_STREAM];
} KeyTail;
_Static_assert(sizeof(KeyTail) == 64 && sizeof(KeyTail) <= KEY_TAIL_BYTES, "a key has no padding");

typedef struct Dispatcher {
    PyObject ob_base;
    PyObject *name, *specification; /* the latter owns what `parameters` points to */
    PyObject *positions;            /* parameter name -> index */
    PyObject *hooks;                /* a list of functions that see each call first */
    PyObject *constants;            /* see Arguments */
    PyObject *programs;             /* key -> Program */
    PyObject *last_key, *last_program;
    Parameter *parameters;
    int count, positional_count;
    bool shadows_option;
} Dispatcher;

static PyTypeObject *dispatcher_type;
static PyObject *option_positions, *unknown_keyword;
static PyObject *launch_watcher; /* NULL unless there are launch hooks */

/* ---- Binding ---- */

static int position_in(PyObject *positions, PyObject *name) {
    PyObject *position = PyDict_GetItemWithError(positions, name);
    return position ? (int)PyLong_AsLong(position) : -1;
}

static int bind(const Dispatcher *d, const Call *call, PyObject **bound, PyObject **options) {
    if (call->count > d->positional_count)
        return refuse(PyExc_TypeError, "%U() takes %d positional arguments but %d were given", d->name,
                      d->positional_count, call->count);
    for (int i = 0; i < d->count; i++)
        bound[i] = i < call->count ? call->args[i] : NULL;
    for (int i = 0, next = call->count; i < call->keyword_count; i++) {
        PyObject *name = call->names[i];
        int at = next < d->count && d->parameters[next].name == name ? next : position_in(d->positions, name);
        int option = at < 0 || d->shadows_option ? position_in(option_positions, name) : -1;
        if (option >= 0)
            options[option] = call->values[i];
        else if (at < 0)
            return refuse(unknown_keyword, "%U() has no parameter or launch option %R", d->name, name);
        if (at < 0 || (bound[at] && option >= 0))
            continue;
        if (bound[at])
            return refuse(PyExc_TypeError, "%U() got multiple values for argument %R", d->name, name);
        bound[at] = call->values[i];
        next = at + 1;
    }
    for (int i = call->count; i < d->count; i++) {
        bound[i] = bound[i] ? bound[i] : d->parameters[i].fallback;
        if (!bound[i])
            return refuse(PyExc_TypeError, "%U() is missing the argument %R", d->name, d->parameters[i].name);
    }
    return 0;
}

static int read_options(PyObject *const *options, KeyTail *tail) {
    for (int i = 0; i < OPTION_STREAM; i++) {
        tail->options[i] = UNSET;
        if (!options[i] || options[i] == Py_None)
            continue;
        long value = PyLong_AsLong(options[i]);
        if (value < 0 || value > INT32_MAX)
            return refuse(PyErr_Occurred() ? PyExc_TypeError : PyExc_ValueError,
                          "%s must be a small integer that is not negative, not %R", option_names[i], options[i]);
        tail->options[i] = (int32_t)value;
    }
    return 0;
}

/* ---- The grid ---- */

static int read_sizes(PyObject *sizes, int64_t grid[3]) {
    bool is_tuple = PyTuple_CheckExact(sizes) || PyTuple_Check(sizes);
    if (!is_tuple && !PyList_Check(sizes))
        return refuse(PyExc_TypeError, "a grid is a tuple or list of sizes, or a function that returns one; got %R",
                      sizes);
    Py_ssize_t count = is_tuple ? PyTuple_Size(sizes) : PyList_Size(sizes);
    if (count < 1 || count > 3)
        return refuse(PyExc_ValueError, "a grid has one to three sizes; got %R", sizes);
    grid[1] = grid[2] = 1;
    for (Py_ssize_t axis = 0; axis < count; axis++) {
        PyObject *size = is_tuple ? PyTuple_GetItem(sizes, axis) : PyList_GetItem(sizes, axis);
        int overflow;
        grid[axis] = size ? PyLong_AsLongLongAndOverflow(size, &overflow) : -1;
        if (grid[axis] >= 0 && grid[axis] <= INT32_MAX)
            continue;
        if (!PyErr_Occurred())
            return refuse(PyExc_ValueError, "a grid's sizes are from 0 to 2**31 - 1; got %R", sizes);
        if (!PyErr_ExceptionMatches(PyExc_TypeError))
            return -1;
        PyErr_Clear();
        return refuse(PyExc_TypeError, "a grid's sizes are integers; got %R", sizes);
    }
    return 0;
}

static int read_grid(const Dispatcher *d, PyObject *given, PyObject *const *bound, int64_t grid[3]) {
    if (PyTuple_CheckExact(given) || !PyCallable_Check(given))
        return read_sizes(given, grid);
    PyObject *named = PyDict_Copy(d->positions); /* it has the right keys already */
    for (int i = 0; named && i < d->count; i++)
        if (PyDict_SetItem(named, d->parameters[i].name, bound[i]) < 0)
            Py_CLEAR(named);
    PyObject *sizes = named ? PyObject_CallFunctionObjArgs(given, named, NULL) : NULL;
    int status = sizes ? read_sizes(sizes, grid) : -1;
    Py_XDECREF(sizes);
    Py_XDECREF(named);
    return status;
}

/* ---- Finding the program ---- */

/* Reading the environment would cost a warm launch on a GPU a tenth of its time, so that uses the last reading, unless
 * TILEPY_VERIFY is set. */
static struct {
    uint64_t disabled;
    bool debug, verify;
} environment;

static int read_environment(void) {
    environment.debug = settings_flag("TILEPY_DEBUG") || settings_flag("TRITON_DEBUG");
    environment.verify = settings_flag("TILEPY_VERIFY");
    return settings_changes(&environment.disabled);
}

PyObject *dispatch_read_environment(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return read_environment() < 0 ? NULL : Py_NewRef(Py_None);
}

static Py_ssize_t finish_key(Arguments *a, KeyTail *tail) {
    tail->disabled = environment.disabled;
    tail->debug = environment.debug;
    memcpy(&a->key[a->key_length], tail, sizeof *tail);
    return a->key_length + (Py_ssize_t)sizeof *tail;
}

static PyObject *specialize(const Dispatcher *d, PyObject *kernel, PyObject *key, const KeyTail *tail, bool warmup) {
    PyObject *options = PyDict_New();
    for (int i = 0; options && i < OPTION_STREAM; i++) {
        PyObject *value = PyLong_FromLong(tail->options[i]);
        if (!value || (tail->options[i] != UNSET && PyDict_SetItemString(options, option_names[i], value) < 0))
            Py_CLEAR(options);
        Py_XDECREF(value);
    }
    PyObject *program =
        options ? PyObject_CallMethod(kernel, "_specialize", "OOsOOO", key, d->constants, tail->target->name,
                                      tail->simulated ? Py_True : Py_False, options, warmup ? Py_True : Py_False)
                : NULL;
    Py_XDECREF(options);
    if (program && program != Py_None && (program_check(program) < 0 || PyDict_SetItem(d->programs, key, program) < 0))
        Py_CLEAR(program);
    return program;
}

static bool is_last_key(const Dispatcher *d, const uint8_t *key, Py_ssize_t length) {
    char *last;
    Py_ssize_t last_length;
    return d->last_key && PyBytes_AsStringAndSize(d->last_key, &last, &last_length) == 0 && last_length == length &&
           !memcmp(last, key, (size_t)length);
}

/* None if a hook has said that the launch is to be dropped. */
static PyObject *find_program(Dispatcher *d, PyObject *kernel, Arguments *a, KeyTail *tail, bool warmup,
                              bool fresh_environment) {
    if (fresh_environment && read_environment() < 0)
        return NULL;
    Py_ssize_t length = finish_key(a, tail);
    if (is_last_key(d, a->key, length) && program_is_current((Program *)d->last_program))
        return Py_NewRef(d->last_program);
    PyObject *key = PyBytes_FromStringAndSize((const char *)a->key, length);
    if (!key)
        return NULL;
    PyObject *program = Py_XNewRef(PyDict_GetItemWithError(d->programs, key));
    if (program && !program_is_current((Program *)program))
        Py_CLEAR(program);
    if (!program && !fresh_environment) {
        Py_DECREF(key);
        return find_program(d, kernel, a, tail, warmup, true);
    }
    if (!program)
        program = specialize(d, kernel, key, tail, warmup);
    if (program && program != Py_None) { /* dropping the old program may run Python code, so that comes last */
        replace_reference(&d->last_key, key);
        replace_reference(&d->last_program, program);
    }
    Py_DECREF(key);
    return program;
}

static int run_hooks(const Dispatcher *d, const Call *call) {
    PyObject *args = call_positionals(call), *keywords = args ? call_keywords(call) : NULL;
    int status =
        keywords && PyDict_DelItem(keywords, interned.grid) == 0 ? PyDict_DelItem(keywords, interned.warmup) : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_Size(d->hooks); i++) {
        PyObject *hook = Py_NewRef(PyList_GetItem(d->hooks, i)), *result = PyObject_Call(hook, args, keywords);
        status = result ? 0 : -1;
        Py_XDECREF(result);
        Py_DECREF(hook);
    }
    Py_XDECREF(keywords);
    Py_XDECREF(args);
    return status;
}

static PyObject *run(const Dispatcher *d, PyObject *program, Launch *launch, const KeyTail *tail,
                     PyObject *const *bound, bool warmup) {
    return tail->disabled & VARIANT_CHECKED ? checked_launch((Program *)program, launch, warmup, bound, d->count)
                                            : program_launch((Program *)program, launch, warmup);
}

static PyObject *run_watched(const Dispatcher *d, PyObject *program, Launch *launch, const KeyTail *tail,
                             PyObject *const *bound) {
    PyObject *watcher = Py_NewRef(launch_watcher), *values = PyTuple_New(d->count);
    for (int i = 0; values && i < d->count; i++)
        PyTuple_SetItem(values, i, Py_NewRef(bound[i]));
    PyObject *leave =
        values ? PyObject_CallFunction(watcher, "O(iii)OO", program, (int)launch->grid[0], (int)launch->grid[1],
                                       (int)launch->grid[2], launch->stream ? launch->stream : Py_None, values)
               : NULL;
    PyObject *result = leave ? run(d, program, launch, tail, bound, false) : NULL;
    PyObject *left = result ? PyObject_CallNoArgs(leave) : NULL;
    if (!left)
        Py_CLEAR(result);
    PyObject *held[] = {watcher, values, leave, left};
    for (int i = 0; i < COUNT_OF(held); i++)
        Py_XDECREF(held[i]);
    return result;
}

PyObject *dispatch_watch_launches(PyObject *Py_UNUSED(module), PyObject *watcher) {
    PyObject *old = launch_watcher;
    launch_watcher = watcher == Py_None ? NULL : Py_NewRef(watcher);
    Py_XDECREF(old);
    Py_RETURN_NONE;
}

static PyObject *launch_gathered(Dispatcher *d, PyObject *kernel, const Call *call, Launch *launch, KeyTail *tail,
                                 PyObject *const *bound) {
    Arguments *a = launch->arguments;
    if (a->mock && !call->warmup)
        return PyErr_Format(PyExc_ValueError,
                            "%U(), argument '%U': it has no memory, so it serves only to compile. For PyTorch to "
                            "trace a launch outside torch.compile, write tilepy.traceable(kernel)[grid](...)",
                            d->name, a->mock->name);
    launch->device = call->target ? NULL : device_for(a);
    if (!call->target && !launch->device)
        return NULL;
    tail->target = call->target ? call->target : launch->device->target;
    tail->simulated = launch->device && launch->device->runtime == &simulator_runtime;
    PyObject *program =
        find_program(d, kernel, a, tail, call->warmup, call->warmup || tail->simulated || environment.verify);
    bool has_grid = call->grid && call->grid != Py_None;
    if (!program || program == Py_None)
        return program;
    PyObject *result = NULL;
    if (call->warmup && (!has_grid || a->mock))
        result = program_need_code((Program *)program) < 0 ? NULL : Py_NewRef(program);
    else if (read_grid(d, has_grid ? call->grid : Py_None, bound, launch->grid) == 0)
        result = launch_watcher && !call->warmup ? run_watched(d, program, launch, tail, bound)
                                                 : run(d, program, launch, tail, bound, call->warmup);
    Py_DECREF(program);
    return result;
}

static PyObject *dispatch(Dispatcher *d, PyObject *kernel, const Call *call) {
    PyObject *bound[MAX_PARAMETERS], *options[OPTION_COUNT] = {0};
    KeyTail tail = {0};
    if ((PyList_Size(d->hooks) && run_hooks(d, call) < 0) || bind(d, call, bound, options) < 0 ||
        read_options(options, &tail) < 0)
        return NULL;
    Arguments arguments;
    Launch launch = {.arguments = &arguments, .stream = options[OPTION_STREAM]};
    PyObject *result = NULL;
    if (arguments_gather(&arguments, d->name, d->constants, d->parameters, d->count, bound) == 0)
        result = launch_gathered(d, kernel, call, &launch, &tail, bound);
    arguments_release(&arguments);
    return result;
}

static Dispatcher *dispatcher_of(PyObject *kernel) {
    PyObject *d = PyObject_GetAttr(kernel, interned._dispatcher);
    if (d && !Py_IS_TYPE(d, dispatcher_type)) {
        refuse(PyExc_TypeError, "%R is not a dispatcher", d);
        Py_CLEAR(d);
    }
    return (Dispatcher *)d;
}

PyObject *dispatch_call(PyObject *kernel, Call *call) {
    Dispatcher *d = dispatcher_of(kernel);
    PyObject *result = d ? dispatch(d, kernel, call) : NULL;
    Py_XDECREF((PyObject *)d);
    return result;
}

PyObject *dispatch_key(PyObject *kernel, Call *call) {
    Dispatcher *d = dispatcher_of(kernel);
    PyObject *bound[MAX_PARAMETERS], *options[OPTION_COUNT] = {0}, *result = NULL;
    if (d && bind(d, call, bound, options) == 0) {
        Arguments a;
        if (arguments_gather(&a, d->name, d->constants, d->parameters, d->count, bound) == 0)
            result = Py_BuildValue("(y#O)", (const char *)a.key, (Py_ssize_t)a.key_length, d->constants);
        arguments_release(&a);
    }
    Py_XDECREF((PyObject *)d);
    return result;
}

/* ---- The type ---- */

/* Each item is (name, flags, element) or (name, flags, element, default). */
static int read_parameters(Dispatcher *d) {
    for (int i = 0; i < d->count; i++) {
        Parameter *p = &d->parameters[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(d->specification, i), "Uii|O", &p->name, &p->flags, &p->element,
                              &p->fallback))
            return -1;
        PyObject *position = PyLong_FromLong(i);
        int status = position ? PyDict_SetItem(d->positions, p->name, position) : -1;
        Py_XDECREF(position);
        if (status < 0)
            return -1;
        d->shadows_option |= position_in(option_positions, p->name) >= 0;
    }
    return 0;
}

static PyObject *dispatcher_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *name, *specification, *hooks;
    int positional_count;
    if (!PyArg_ParseTuple(args, "UO!iO!", &name, &PyTuple_Type, &specification, &positional_count, &PyList_Type,
                          &hooks))
        return NULL;
    if (PyTuple_Size(specification) > MAX_PARAMETERS)
        return PyErr_Format(PyExc_ValueError, "%U() has more than %d parameters", name, MAX_PARAMETERS);
    Dispatcher *d = (Dispatcher *)PyType_GenericAlloc(type, 0);
    if (!d)
        return NULL;
    d->name = Py_NewRef(name);
    d->specification = Py_NewRef(specification);
    d->hooks = Py_NewRef(hooks);
    d->count = (int)PyTuple_Size(specification);
    d->positional_count = MIN(positional_count, d->count);
    d->parameters = calloc((size_t)d->count + 1, sizeof *d->parameters);
    d->positions = PyDict_New();
    d->constants = PyDict_New();
    d->programs = PyDict_New();
    if (!d->parameters)
        PyErr_NoMemory();
    if (PyErr_Occurred() || read_parameters(d) < 0)
        Py_CLEAR(d);
    return (PyObject *)d;
}

static int dispatcher_traverse(Dispatcher *d, visitproc visit, void *arg) {
    PyObject *held[] = {
        (PyObject *)Py_TYPE((PyObject *)d), d->specification, d->hooks, d->constants, d->programs, d->last_program};
    for (int i = 0; i < COUNT_OF(held); i++)
        Py_VISIT(held[i]);
    return 0;
}

/* The containers break their own cycles. */
static int dispatcher_clear(Dispatcher *d) {
    Py_CLEAR(d->last_key);
    Py_CLEAR(d->last_program);
    return 0;
}

static void dispatcher_free(Dispatcher *d) {
    PyObject_GC_UnTrack(d);
    dispatcher_clear(d);
    PyObject *held[] = {d->name,
                        d->specification,
                        d->positions,
                        d->hooks,
                        d->constants,
                        d->programs,
                        (PyObject *)Py_TYPE((PyObject *)d)};
    free(d->parameters);
    PyObject_GC_Del(d);
    for (int i = 0; i < COUNT_OF(held); i++)
        Py_XDECREF(held[i]);
}

static PyObject *dispatcher_forget(Dispatcher *d, PyObject *Py_UNUSED(unused)) {
    dispatcher_clear(d);
    PyDict_Clear(d->programs);
    Py_RETURN_NONE;
}

static PyObject *dispatcher_programs(Dispatcher *d, PyObject *Py_UNUSED(unused)) {
    return PyDict_Copy(d->programs);
}

int dispatch_add_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"forget", AS_METHOD(dispatcher_forget), METH_NOARGS, "Drop every specialization."},
        {"programs", AS_METHOD(dispatcher_programs), METH_NOARGS, "The specializations, by key."},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_new, dispatcher_new},     {Py_tp_dealloc, dispatcher_free}, {Py_tp_traverse, dispatcher_traverse},
        {Py_tp_clear, dispatcher_clear}, {Py_tp_methods, methods},         {0},
    };
    PyType_Spec spec = {"tilepy._core.Dispatcher", sizeof(Dispatcher), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
                        slots};
    dispatcher_type = add_type(module, &spec);
    option_positions = dispatcher_type ? PyDict_New() : NULL;
    for (int i = 0; option_positions && i < COUNT_OF(option_names); i++) {
        PyObject *position = PyLong_FromLong(MIN(i, OPTION_IGNORED));
        if (!position || PyDict_SetItemString(option_positions, option_names[i], position) < 0)
            Py_CLEAR(option_positions);
        Py_XDECREF(position);
    }
    /* Python raises the first for an unknown keyword, and Triton the second. */
    PyObject *bases = option_positions ? PyTuple_Pack(2, PyExc_TypeError, PyExc_KeyError) : NULL;
    unknown_keyword = bases ? PyErr_NewException("tilepy._core.UnknownKeywordError", bases, NULL) : NULL;
    Py_XDECREF(bases);
    return unknown_keyword ? PyModule_AddObjectRef(module, "UnknownKeywordError", unknown_keyword) : -1;
}
