#include "launcher/compilation.h"

#include "ast_walk/walk.h"
#include "ir/text.h"
#include "ir/trace.h"
#include "launcher/failure.h"
#include "launcher/program.h"
#include "launcher/settings.h"
#include "launcher/traced.h"
#include "launcher/work.h"
#include "passes/check.h"
#include "passes/offsets.h"
#include "passes/passes.h"

static const char optimized_name[] = "tilepy.optimized", emitted_name[] = "tilepy.emitted";

typedef struct Job {
    Compile *c;
    PyObject *function, *arguments, *dependencies;
    const char *name; /* in place of the function's own; may be NULL */
    bool flat_grid, checked, reads_addresses;
    CheckSites check_sites;
    Text located; /* the IR with its source positions, where the code holds them */
    NarrowOffsets narrow;
} Job;

static const char *keep(Compile *c, const char *text) {
    return text ? tp_copy(&c->s, text, strlen(text)) : NULL;
}

static void walk(void *data) {
    Job *job = data;
    Options *options = &job->c->options;
    options->dump_folder = keep(job->c, options->dump_folder);
    options->assembler_path = keep(job->c, options->assembler_path);
    options->libdevice_path = keep(job->c, options->libdevice_path);
    if (!PyUnicode_Check(job->function)) {
        walk_kernel(job->c, job->function, job->arguments, job->dependencies);
        job->c->name = job->name ? keep(job->c, job->name) : job->c->name;
        return;
    }
    Py_ssize_t length = 0; /* IR text stands in for the function */
    const char *text = PyUnicode_AsUTF8AndSize(job->function, &length);
    if (!text)
        tp_fail(&job->c->s, FAIL_PYTHON, NULL, "the IR is not valid text");
    ir_parse(job->c, text, (size_t)length);
}

/* The grid becomes three more parameters, and each program's place in it follows from its number on axis 0. */
static void flatten_grid(Compile *c) {
    OpList queries = {0};
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_PROGRAM_ID || op->code == OP_NUM_PROGRAMS)
            PUSH(&c->s, queries, op);
    Builder b = ir_at_start(c, c->kernel->regions[0]);
    b.loc = c->kernel->loc;
    Value *sizes[3], *ids[3], *rest = ir_build(&b, OP_PROGRAM_ID, type_scalar(c, TY_I32), 0, NULL, ATTRS(0));
    for (int axis = 0; axis < 3; axis++) {
        sizes[axis] = compile_add_param(c, tp_format(&c->s, "grid.%d", axis), TY_I32, 1);
        ids[axis] = axis == 2 ? rest : ir_binary(&b, OP_SREM, rest, sizes[axis]);
        rest = ir_binary(&b, OP_SDIV, rest, sizes[axis]);
    }
    for (int i = 0; i < queries.count; i++)
        ir_replace(queries.at[i]->results[0],
                   (queries.at[i]->code == OP_PROGRAM_ID ? ids : sizes)[queries.at[i]->attr[0]]);
}

static void optimize(void *data) {
    Job *job = data;
    Compile *c = job->c;
    offsets_find_narrow(c, &job->narrow);
    if (job->checked)
        job->check_sites = check_instrument(c);
    if (job->flat_grid)
        flatten_grid(c);
    FOR_OPS_DEEP (op, c->kernel)
        job->reads_addresses |=
            op->result_count && op->results[0]->type->scalar == TY_PTR &&
            (op->code == OP_LOAD || (op->code == OP_BITCAST && op->operands[0]->type->scalar != TY_PTR));
    compile_optimize(c);
    if (c->options.line_info || c->options.debug)
        ir_print(c, &job->located, PRINT_LOCS);
}

static void emit(void *data) {
    compile_emit(data);
}

static void free_capsule(PyObject *capsule) {
    compile_free(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static PyObject *string_of(const Text *text) {
    return text_to_python(text->data, text->length);
}

/* One byte for each parameter. Where no pass has said, any may be accessed. */
static PyObject *flags_of(const Compile *c, const bool *flags) {
    char bytes[MAX_VALUES + 4];
    int count = MIN(c->params.count, COUNT_OF(bytes));
    for (int i = 0; i < count; i++)
        bytes[i] = (char)(flags ? flags[i] : c->kernel->regions[0]->args[i]->type->scalar == TY_PTR);
    return PyBytes_FromStringAndSize(bytes, count);
}

static PyObject *remarks_of(const Compile *c) {
    PyObject *remarks = PyList_New(c->remarks.count);
    for (int i = 0; remarks && i < c->remarks.count; i++) {
        const Remark *remark = &c->remarks.at[i];
        PyObject *item =
            Py_BuildValue("(NN)", failure_frames(remark->loc), text_to_python(remark->text, strlen(remark->text)));
        if (!item || PyList_SetItem(remarks, i, item) < 0)
            Py_CLEAR(remarks);
    }
    return remarks;
}

static PyObject *check_sites_of(const Job *job) {
    PyObject *sites = PyList_New(job->check_sites.count);
    for (int i = 0; sites && i < job->check_sites.count; i++) {
        const CheckSite *site = &job->check_sites.at[i];
        PyObject *item =
            Py_BuildValue("(Nsii)", failure_frames(site->loc), op_table[site->code].name, site->param, site->bytes);
        if (!item || PyList_SetItem(sites, i, item) < 0)
            Py_CLEAR(sites);
    }
    return sites;
}

/* A dict from each root's number to its frames. */
static PyObject *places_of(const NarrowOffsets *narrow) {
    PyObject *places = PyDict_New();
    for (Roots left = narrow->roots; places && left; left &= left - 1) {
        int root = __builtin_ctzll(left);
        PyObject *number = PyLong_FromLong(root), *frames = number ? failure_frames(narrow->first[root]) : NULL;
        if (!frames || PyDict_SetItem(places, number, frames) < 0)
            Py_CLEAR(places);
        Py_XDECREF(number);
        Py_XDECREF(frames);
    }
    return places;
}

/* Takes the reference to the value. */
static bool put(PyObject *dict, const char *name, PyObject *value) {
    bool done = value && PyDict_SetItemString(dict, name, value) == 0;
    Py_XDECREF(value);
    return done;
}

static PyObject *outputs_of(const Job *job) {
    const Compile *c = job->c;
    PyObject *outputs = PyDict_New();
    /* clang-format off */
    bool done = outputs &&
        put(outputs, "ttir", string_of(&c->ttir)) &&
        put(outputs, "ttgir", string_of(&c->ttgir)) &&
        put(outputs, "located", string_of(&job->located)) &&
        put(outputs, "plan", PyBytes_FromStringAndSize((const char *)&c->plan, sizeof c->plan)) &&
        put(outputs, "parameter_count", PyLong_FromLong(c->params.count)) &&
        put(outputs, "read", flags_of(c, c->param_read)) &&
        put(outputs, "written", flags_of(c, c->param_written)) &&
        put(outputs, "remarks", remarks_of(c)) &&
        put(outputs, "reads_addresses", PyBool_FromLong(job->reads_addresses)) &&
        put(outputs, "dependent", PyBool_FromLong(c->options.dependent_launch || c->plan.dependent)) &&
        put(outputs, "narrow", places_of(&job->narrow)) &&
        put(outputs, "check_sites", check_sites_of(job));
    /* clang-format on */
    if (!done)
        Py_CLEAR(outputs);
    return outputs;
}

static Compile *open_job(Job *job, PyObject *args, PyObject *keywords) {
    static char *names[] = {"function",
                            "arguments",
                            "dependencies",
                            "target",
                            "changes",
                            "num_warps",
                            "num_stages",
                            "num_ctas",
                            "maxnreg",
                            "debug",
                            "enable_fp_fusion",
                            "launch_pdl",
                            "launch_cooperative_grid",
                            "line_info",
                            "dump",
                            "ptxas",
                            "libdevice",
                            "waves_per_eu",
                            "matrix_instr_nonkdim",
                            "kpack",
                            "output",
                            "name",
                            NULL};
    Options o = {.verify = settings_flag("TILEPY_VERIFY")};
    const char *target_name;
    unsigned long long changes;
    int debug, fuse, dependent, cooperative, line_info, output = OUTPUT_CODE_OBJECT;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOO!sKiiiipppppzzz|iiiiz", names, &job->function, &job->arguments,
                                     &PyList_Type, &job->dependencies, &target_name, &changes, &o.num_warps,
                                     &o.num_stages, &o.num_ctas, &o.max_registers, &debug, &fuse, &dependent,
                                     &cooperative, &line_info, &o.dump_folder, &o.assembler_path, &o.libdevice_path,
                                     &o.waves_per_unit, &o.matrix_size, &o.k_pack, &output, &job->name))
        return NULL;
    const Target *target = settings_target(target_name);
    if (!target)
        return NULL;
    o.output = (Output)output;
    o.debug = debug;
    o.fuse_multiply_add = fuse;
    o.dependent_launch = dependent;
    o.cooperative = cooperative;
    o.line_info = line_info;
    o.disabled = changes & ALL_FEATURES;
    job->checked = changes & VARIANT_CHECKED;
    job->flat_grid = changes & VARIANT_FLAT_GRID;
    job->c = compile_new(target, &o);
    if (!job->c)
        PyErr_NoMemory();
    return job->c;
}

PyObject *compilation_optimize(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    Job job = {0};
    Compile *c = open_job(&job, args, keywords);
    if (!c)
        return NULL;
    bool done = work_with_gil(&c->s, walk, &job) && work_without_gil(&c->s, optimize, &job);
    PyObject *capsule = done ? PyCapsule_New(c, optimized_name, free_capsule) : failure_raise(&c->s);
    if (!capsule) {
        compile_free(c);
        return NULL;
    }
    return Py_BuildValue("(NN)", capsule, outputs_of(&job));
}

PyObject *compilation_emit(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Compile *c = PyCapsule_GetPointer(capsule, optimized_name);
    if (!c || PyCapsule_SetName(capsule, emitted_name) < 0)
        return NULL;
    if (!work_without_gil(&c->s, emit, c))
        return failure_raise(&c->s);
    return Py_BuildValue("(sNNNNii)", c->symbol, string_of(&c->llir), string_of(&c->assembly),
                         PyBytes_FromStringAndSize(c->binary.data, (Py_ssize_t)c->binary.length),
                         string_of(&c->assembler_log), c->registers, c->spill_bytes);
}

static void begin_trace(void *compile) {
    trace_begin(compile);
}

PyObject *compilation_trace(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    Job job = {0};
    Compile *c = open_job(&job, args, keywords);
    if (!c)
        return NULL;
    c->options.line_info = true;
    bool done = tp_try(&c->s, begin_trace, c) && work_with_gil(&c->s, walk, &job) &&
                work_without_gil(&c->s, optimize, &job) && work_without_gil(&c->s, emit, c);
    if (!done)
        failure_raise(&c->s);
    PyObject *result = NULL;
    if (done || (c->trace && PyErr_ExceptionMatches(PyExc_Exception))) {
        PyObject *error = failure_take();
        result = Py_BuildValue("(NNN)", outputs_of(&job), traced_to_python(c), error ? error : Py_NewRef(Py_None));
    }
    compile_free(c);
    return result;
}

static void find_usage(void *data) {
    Job *job = data;
    walk(job);
    ir_resolve(job->c);
    pass_usage(job->c);
}

PyObject *compilation_usage(PyObject *Py_UNUSED(module), PyObject *args) {
    Job job = {0};
    if (!PyArg_ParseTuple(args, "OO", &job.function, &job.arguments))
        return NULL;
    job.dependencies = PyList_New(0);
    Options options = {.num_warps = 4, .num_stages = 3, .num_ctas = 1};
    Compile *c = job.c = job.dependencies ? compile_new(target_find("sm_90"), &options) : NULL;
    PyObject *written = NULL;
    if (c)
        written = work_with_gil(&c->s, find_usage, &job) ? flags_of(c, c->param_written) : failure_raise(&c->s);
    compile_free(c);
    Py_XDECREF(job.dependencies);
    return c ? written : PyErr_NoMemory();
}
