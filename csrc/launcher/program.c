#include "launcher/program.h"

#include <stdlib.h>

#include "launcher/overlaps.h"
#include "launcher/relaunch.h"

enum { MAX_MINOR_GRID = 65535 };

typedef struct Workspace {
    _Alignas(128) uint8_t maps[MAX_TENSOR_MAPS][TENSOR_MAP_BYTES];
    bool maps_ready;
    Interval values[MAX_PLAN_NODES];
} Workspace;

static PyTypeObject *program_type;
static unsigned long long launch_count;

int program_check(PyObject *object) {
    if (PyObject_TypeCheck(object, program_type) && ((Program *)object)->set_up)
        return 0;
    return refuse(PyExc_TypeError, "%R is not a compiled kernel", object);
}

int program_need_code(Program *program) {
    if (program->code)
        return 0;
    PyObject *code = PyObject_GetAttrString((PyObject *)program, "_code");
    if (code && !program->code) /* another thread may have been first */
        program->code = Py_NewRef(code);
    Py_XDECREF(code);
    return code ? 0 : -1;
}

int program_find_function(const Program *program, PyObject **table, PyObject *(*load)(PyObject *code), Loaded *loaded) {
    if (!*table && !(*table = PyDict_New()))
        return -1;
    PyObject *key =
        Py_BuildValue("(NK)", PyObject_GetAttrString(program->code, "digest"), (unsigned long long)loaded->context);
    if (!key)
        return -1;
    PyObject *entry = Py_XNewRef(PyDict_GetItemWithError(*table, key));
    if (!entry && (entry = load(program->code)) && PyDict_SetItem(*table, key, entry) < 0)
        Py_CLEAR(entry);
    Py_DECREF(key);
    if (!entry)
        return -1;
    loaded->function = PyLong_AsVoidPtr(PyTuple_GetItem(entry, 0));
    Py_DECREF(entry);
    return 0;
}

bool program_is_current(const Program *program) {
    for (int i = 0; i < program->dependency_count; i++) {
        const Dependency *d = &program->dependencies[i];
        PyObject *now;
        if (d->name == Py_Ellipsis) {
            now = PyObject_RichCompareBool(d->container, d->object, Py_EQ) > 0 ? d->object : NULL;
        } else if (d->name && PyDict_Check(d->container)) {
            now = PyDict_GetItemWithError(d->container, d->name);
            now = now ? now : Py_NotImplemented;
        } else {
            now = PyObject_GetAttr(d->container, d->name ? d->name : interned.cell_contents);
            Py_XDECREF(now); /* only its address is needed */
        }
        if (now != d->object) {
            PyErr_Clear();
            return false;
        }
    }
    return true;
}

PyObject *program_launch_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(launch_count);
}

/* ---- Guards and variants ---- */

static bool same_inputs(const Evaluation *last, const Launch *launch) {
    if (!launch->device || last->runtime != launch->device->runtime ||
        memcmp(last->grid, launch->grid, sizeof last->grid) != 0)
        return false;
    for (int i = 0; i < last->input_count; i++)
        if (last->values[i] != launch->arguments->values[last->inputs[i]])
            return false;
    return true;
}

static void remember(const Program *program, const Launch *launch, const Workspace *w, uint64_t failed) {
    Evaluation *last = program->last;
    last->runtime = launch->device ? launch->device->runtime : NULL;
    last->failed = failed;
    memcpy(last->grid, launch->grid, sizeof last->grid);
    for (int i = 0; i < last->input_count; i++)
        last->values[i] = launch->arguments->values[last->inputs[i]];
    if (!failed)
        memcpy(last->maps, w->maps, (size_t)program->plan.map_count * TENSOR_MAP_BYTES);
}

/* The Features whose guards fail. Maps are copied out at once, as another thread may launch before this one does. */
static uint64_t evaluate(const Program *program, const Launch *launch, Workspace *w) {
    w->maps_ready = !program->plan.map_count;
    if (!program->last)
        return 0;
    uint64_t overlaps = overlaps_find(&program->plan, launch->arguments);
    if (overlaps)
        return overlaps;
    if (same_inputs(program->last, launch)) {
        memcpy(w->maps, program->last->maps, (size_t)program->plan.map_count * TENSOR_MAP_BYTES);
        w->maps_ready = true;
        return program->last->failed;
    }
    uint64_t failed = plan_evaluate(&program->plan, launch->arguments->values, launch->grid, w->values);
    if (failed || w->maps_ready)
        remember(program, launch, w, failed);
    return failed;
}

/* Takes the reference to the program. */
static Program *variant_of(Program *program, uint64_t changes) {
    PyObject *variant;
    if (program->last_variant && program->last_changes == changes) {
        variant = Py_NewRef(program->last_variant);
    } else {
        variant = PyObject_CallMethod((PyObject *)program, "_variant", "K", (unsigned long long)changes);
        if (variant && program_check(variant) < 0)
            Py_CLEAR(variant);
        program->last_changes = changes;
        replace_reference(&program->last_variant, variant);
    }
    Py_DECREF((PyObject *)program);
    return (Program *)variant;
}

/* The hardware's second and third axes are short. */
static int flatten_grid(Launch *launch) {
    int64_t *grid = launch->grid;
    if ((__int128)grid[0] * grid[1] * grid[2] > INT32_MAX)
        return refuse(PyExc_ValueError, "a grid with more than %d programs on axis 1 or 2 may have 2**31 - 1 in all",
                      MAX_MINOR_GRID);
    for (int axis = 0; axis < 3; axis++)
        launch->arguments->values[launch->arguments->value_count++] = (uint64_t)grid[axis];
    grid[0] *= grid[1] * grid[2];
    grid[1] = grid[2] = 1;
    return 0;
}

/* ---- Launching ---- */

static int count_blocks(const Plan *plan, Launch *launch) {
    int64_t cluster = MAX(plan->cluster, 1), *blocks = launch->blocks;
    plan_count_blocks(plan, launch->grid, launch->loaded.resident_blocks, blocks);
    if (blocks[0] > INT32_MAX)
        return refuse(PyExc_ValueError, "the grid needs %lld blocks on axis 0, over 2**31 - 1", (long long)blocks[0]);
    if (cluster > 1 && blocks[0] % cluster)
        return refuse(PyExc_SystemError, "%lld blocks do not make clusters of %d", (long long)blocks[0], plan->cluster);
    return 0;
}

static int encode_maps(const Program *program, const Launch *launch, Workspace *w) {
    for (int i = 0; i < program->plan.map_count; i++)
        if (launch->device->runtime->encode_map(w->maps[i], &program->plan.maps[i], w->values) < 0)
            return -1;
    remember(program, launch, w, 0);
    return 0;
}

static int run(Program *program, Launch *launch, Workspace *w) {
    const Plan *plan = &program->plan;
    const Runtime *runtime = launch->device->runtime;
    void *params[MAX_VALUES + 7 + MAX_TENSOR_MAPS];
    int count = 0;
    /* Values are little-endian, so the low bytes of each come first. */
    for (int i = 0; i < program->parameter_count; i++)
        params[count++] = &launch->arguments->values[i];
    for (int axis = 0; plan->persistent && axis < 3; axis++)
        params[count++] = &launch->grid[axis];
    for (int i = 0; i < plan->map_count; i++)
        params[count++] = w->maps[i];
    launch->program = program;
    if (runtime->begin(launch) < 0)
        return -1;
    launch->params = params;
    bool done = count_blocks(plan, launch) == 0 && (w->maps_ready || encode_maps(program, launch, w) == 0) &&
                runtime->run(launch) == 0;
    launch->params = NULL;
    launch_count += done;
    return runtime->end(launch) == 0 && done ? 0 : -1;
}

static int warn_of_narrow_offsets(Program *program, const Arguments *a) {
    unsigned long long both = program->narrow & a->vast;
    program->narrow &= ~both;
    PyObject *result = PyObject_CallMethod((PyObject *)program, "_warn_of_narrow_offsets", "K", both);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

PyObject *program_launch(Program *program, Launch *launch, bool warmup) {
    if (!launch->grid[0] || !launch->grid[1] || !launch->grid[2])
        return warmup && program_need_code(program) < 0 ? NULL : Py_NewRef((PyObject *)program);
    if (program->narrow & launch->arguments->vast && warn_of_narrow_offsets(program, launch->arguments) < 0)
        return NULL;
    uint64_t changes = launch->grid[1] > MAX_MINOR_GRID || launch->grid[2] > MAX_MINOR_GRID ? VARIANT_FLAT_GRID : 0;
    if (changes && flatten_grid(launch) < 0)
        return NULL;
    Workspace w;
    Py_INCREF((PyObject *)program);
    do { /* `_variant` refuses changes that it has already, so this ends */
        program = changes ? variant_of(program, changes) : program;
        if (program && program->parameter_count != launch->arguments->value_count) {
            refuse(PyExc_SystemError, "the kernel has %d parameters for %d values", program->parameter_count,
                   launch->arguments->value_count);
            Py_CLEAR(program);
        }
        changes = program ? evaluate(program, launch, &w) : 0;
    } while (changes);
    if (program && (program_need_code(program) < 0 || (!warmup && run(program, launch, &w) < 0)))
        Py_CLEAR(program);
    return (PyObject *)program;
}

/* ---- The type ---- */

static int read_dependencies(Program *program, PyObject *watched) {
    int count = (int)PyTuple_Size(watched);
    program->dependencies = calloc((size_t)count + 1, sizeof *program->dependencies);
    if (!program->dependencies)
        return PyErr_NoMemory(), -1;
    program->watched = Py_NewRef(watched);
    for (int i = 0; i < count; i++) {
        Dependency *d = &program->dependencies[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(watched, i), "OOO", &d->container, &d->name, &d->object))
            return -1;
        d->name = d->name == Py_None ? NULL : d->name;
    }
    program->dependency_count = count;
    return 0;
}

static int list_inputs(Program *program) {
    if (!program->plan.node_count)
        return 0;
    Evaluation *last = program->last = calloc(1, sizeof *last);
    if (!last)
        return PyErr_NoMemory(), -1;
    for (int i = 0; i < program->plan.node_count; i++)
        if (program->plan.nodes[i].op == PLAN_PARAM)
            last->inputs[last->input_count++] = (int)program->plan.nodes[i].value;
    return 0;
}

static int program_init(Program *program, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *code, *watched;
    const char *plan;
    Py_ssize_t plan_bytes;
    int cooperative, dependent, reads_addresses;
    if (program->dependencies)
        return refuse(PyExc_TypeError, "a compiled kernel is set up once");
    if (!PyArg_ParseTuple(args, "Oy#iO!pppK", &code, &plan, &plan_bytes, &program->parameter_count, &PyTuple_Type,
                          &watched, &cooperative, &dependent, &reads_addresses, &program->narrow))
        return -1;
    if (plan_bytes != sizeof program->plan)
        return refuse(PyExc_ValueError, "a plan has %zu bytes, not %zd", sizeof program->plan, plan_bytes);
    memcpy(&program->plan, plan, sizeof program->plan);
    program->cooperative = cooperative;
    program->dependent = dependent;
    program->reads_addresses = reads_addresses;
    if (read_dependencies(program, watched) < 0 || list_inputs(program) < 0)
        return -1;
    program->code = code == Py_None ? NULL : Py_NewRef(code);
    program->set_up = true;
    return 0;
}

static int program_traverse(Program *program, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)program));
    Py_VISIT(program->code);
    Py_VISIT(program->watched);
    Py_VISIT(program->last_variant);
    return 0;
}

/* Cycles pass through dicts and cells, which break them. */
static void program_free(Program *program) {
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)program);
    PyObject_GC_UnTrack(program);
    Py_XDECREF(program->code);
    Py_XDECREF(program->watched);
    Py_XDECREF(program->last_variant);
    free(program->dependencies);
    free(program->last);
    PyObject_GC_Del(program);
    Py_DECREF(type);
}

static PyObject *program_shape(Program *program, PyObject *Py_UNUSED(unused)) {
    const Plan *plan = &program->plan;
    return Py_BuildValue("{si si si si sN si si}", "threads", plan->threads, "shared", plan->shared_bytes, "cluster",
                         MAX(plan->cluster, 1), "spread", MAX(plan->spread, 1), "persistent",
                         PyBool_FromLong(plan->persistent), "guards", plan->guard_count, "tensor_maps",
                         plan->map_count);
}

int program_add_type(PyObject *module) {
    static PyMethodDef methods[] = {{"_plan_summary", AS_METHOD(program_shape), METH_NOARGS, NULL}, {0}};
    PyType_Slot slots[] = {
        {Py_tp_init, program_init}, {Py_tp_dealloc, program_free},         {Py_tp_traverse, program_traverse},
        {Py_tp_methods, methods},   {Py_mp_subscript, relaunch_with_grid}, {0},
    };
    PyType_Spec spec = {"tilepy._core.Program", sizeof(Program), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};
    program_type = add_type(module, &spec);
    return program_type ? 0 : -1;
}
