/* Launches in the simulator. */
#include <stdlib.h>

#include "launcher/failure.h"
#include "launcher/program.h"
#include "launcher/reports.h"
#include "launcher/settings.h"
#include "sim_amd/sim_amd.h"

/* Few blocks are resident, so that persistent kernels loop. */
enum { RESIDENT_BLOCKS = 3, RESIDENT_CLUSTERS = 2, MAX_TARGETS = 32 };

typedef struct Parsed {
    Session s;
    const char *text, *symbol, *amd_processor; /* with the last, the text is LLVM IR and not PTX */
    SimProgram *program;
    AmdProgram *amd_program;
} Parsed;

typedef struct Run {
    Session s;
    const Parsed *parsed;
    SimLaunch launch;
    PyThreadState *thread;
    bool failed; /* printing raised an exception */
} Run;

const Device *simulator_device(const char *name) {
    static Device devices[MAX_TARGETS];
    const Target *target = settings_target(strcmp(name, "1") ? name : "sm_90");
    if (!target || (target_is_cpu(target) && refuse(PyExc_ValueError, "TILEPY_SIMULATE names a GPU, not %s", name)))
        return NULL;
    int index = 0;
    while (target_at(index) != target)
        index++;
    devices[index] = (Device){&simulator_runtime, target, 0};
    return &devices[index];
}

static void parse(void *data) {
    Parsed *parsed = data;
    if (parsed->amd_processor)
        parsed->amd_program = amd_sim_parse(&parsed->s, parsed->text, parsed->amd_processor);
    else
        parsed->program = sim_parse(&parsed->s, parsed->text, parsed->symbol);
}

static void free_parsed(Parsed *parsed) {
    tp_close(&parsed->s);
    free(parsed);
}

static void free_capsule(PyObject *capsule) {
    free_parsed(PyCapsule_GetPointer(capsule, NULL));
}

/* Without a symbol, the first kernel. */
static PyObject *parse_text(const char *text, const char *symbol, const char *amd_processor) {
    Parsed *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return PyErr_NoMemory();
    parsed->text = text;
    parsed->amd_processor = amd_processor;
    parsed->symbol = symbol;
    PyObject *capsule =
        tp_try(&parsed->s, parse, parsed) ? PyCapsule_New(parsed, NULL, free_capsule) : failure_raise(&parsed->s);
    if (!capsule)
        free_parsed(parsed);
    return capsule;
}

static PyObject *parse_code(PyObject *code, const Target *target) {
    PyObject *source = PyObject_GetAttrString(code, target_is_amd(target) ? "llir" : "ptx");
    PyObject *symbol = source ? PyObject_GetAttrString(code, "symbol") : NULL;
    const char *text = symbol ? PyUnicode_AsUTF8AndSize(source, NULL) : NULL;
    const char *name = text ? PyUnicode_AsUTF8AndSize(symbol, NULL) : NULL;
    PyObject *capsule = name ? parse_text(text, name, target_is_amd(target) ? target->name : NULL) : NULL;
    Py_XDECREF(symbol);
    Py_XDECREF(source);
    return capsule;
}

/* The code object keeps the parsed program. */
static int begin(Launch *launch) {
    PyObject *code = launch->program->code, *capsule = PyObject_GetAttrString(code, "parsed");
    if (capsule == Py_None) {
        Py_DECREF(capsule);
        capsule = parse_code(code, launch->device->target);
        if (capsule && PyObject_SetAttrString(code, "parsed", capsule) < 0)
            Py_CLEAR(capsule);
    }
    if (!capsule)
        return -1;
    int cluster = launch->program->plan.cluster;
    launch->loaded = (Loaded){0, capsule, cluster > 1 ? RESIDENT_CLUSTERS * cluster : RESIDENT_BLOCKS};
    return 0;
}

static int end(const Launch *launch) {
    Py_DECREF((PyObject *)launch->loaded.function);
    return 0;
}

static int encode_map(void *encoded, const TensorMap *map, const Interval *values) {
    const char *broken = sim_encode_tensor_map(encoded, map, values);
    return broken ? refuse(PyExc_SystemError, "the guards let through a tensor map that breaks a rule: %s", broken) : 0;
}

static void print(void *context, const char *text, size_t length) {
    Run *run = context;
    PyEval_RestoreThread(run->thread);
    PyObject *out = PySys_GetObject("stdout");
    if (!run->failed && out && out != Py_None) {
        PyObject *result = PyObject_CallMethod(out, "write", "N", text_to_python(text, length));
        run->failed = !result;
        Py_XDECREF(result);
    }
    run->thread = PyEval_SaveThread();
}

static bool interrupted(void *context) {
    Run *run = context;
    PyEval_RestoreThread(run->thread);
    run->failed = run->failed || PyErr_CheckSignals() < 0;
    run->thread = PyEval_SaveThread();
    return run->failed;
}

static void simulate(void *data) {
    Run *run = data;
    if (run->parsed->amd_program)
        amd_sim_run(&run->s, run->parsed->amd_program, &run->launch);
    else
        sim_run(&run->s, run->parsed->program, &run->launch);
}

/* `spans` is a list of (name, begin, end, writable). */
static SimBuffer *read_buffers(PyObject *spans) {
    SimBuffer *buffers = calloc((size_t)PyList_Size(spans) + 1, sizeof *buffers);
    if (!buffers)
        return PyErr_NoMemory(), NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(spans); i++) {
        unsigned long long first, last;
        int writable;
        if (!PyArg_ParseTuple(PyList_GetItem(spans, i), "sKKp", &buffers[i].name, &first, &last, &writable)) {
            free(buffers);
            return NULL;
        }
        buffers[i] = (SimBuffer){buffers[i].name, (uintptr_t)first, (uintptr_t)last, writable};
    }
    return buffers;
}

static int run_program(PyObject *capsule, SimLaunch launch, PyObject *spans) {
    SimBuffer *buffers = read_buffers(spans);
    if (!buffers)
        return -1;
    Run run = {.parsed = PyCapsule_GetPointer(capsule, NULL), .launch = launch};
    run.launch.buffers = buffers;
    run.launch.buffer_count = (int)PyList_Size(spans);
    run.launch.print = print;
    run.launch.interrupted = interrupted;
    run.launch.context = &run;
    run.thread = PyEval_SaveThread();
    bool done = tp_try(&run.s, simulate, &run);
    PyEval_RestoreThread(run.thread);
    if (!done && !run.failed)
        failure_raise(&run.s);
    tp_close(&run.s);
    free(buffers);
    return done && !run.failed ? 0 : -1;
}

static int run_with_reports(const Launch *launch, SimLaunch simulated, PyObject *spans) {
    ReportBuffer *buffer = calloc(1, REPORT_BYTES);
    if (!buffer)
        return PyErr_NoMemory(), -1;
    buffer->capacity = REPORT_BYTES - sizeof *buffer;
    unsigned long long address = (uintptr_t)buffer;
    launch->params[launch->program->parameter_count] = &address;
    PyObject *span = Py_BuildValue("(sKKO)", "the reports", address, address + REPORT_BYTES, Py_True);
    bool done = span && PyList_Append(spans, span) == 0 &&
                run_program(launch->loaded.function, simulated, spans) == 0 && reports_deliver(buffer, true) == 0;
    launch->params[launch->program->parameter_count] = NULL;
    Py_XDECREF(span);
    free(buffer);
    return done ? 0 : -1;
}

static int run_launch(const Launch *launch) {
    const Arguments *a = launch->arguments;
    const Plan *plan = &launch->program->plan;
    PyObject *spans = call_python("tilepy._host_memory", "host_spans", "(Ni)", arguments_on_host(a),
                                  a->has_addresses || launch->program->reads_addresses);
    if (!spans)
        return -1;
    const char *seed = getenv("TILEPY_SIMULATE_SEED");
    SimLaunch simulated = {.grid = {launch->blocks[0], launch->blocks[1], launch->blocks[2]},
                           .threads = plan->threads,
                           .cluster = MAX(plan->cluster, 1),
                           .shared_bytes = plan->shared_bytes,
                           .params = launch->params,
                           .early = plan->dependent,
                           .seed = seed ? strtoull(seed, NULL, 0) : 0};
    int status = plan->reports ? run_with_reports(launch, simulated, spans)
                               : run_program(launch->loaded.function, simulated, spans);
    Py_DECREF(spans);
    return status;
}

const Runtime simulator_runtime = {begin, encode_map, run_launch, end};

/* The addresses of a tuple of bytes objects, each at least as large as the parameter that it is for. */
static void **read_parameters(const Parsed *parsed, PyObject *values) {
    const AmdProgram *amd = parsed->amd_program;
    int count = amd ? amd_sim_parameter_count(amd) : sim_parameter_count(parsed->program);
    if (PyTuple_Size(values) != count)
        return PyErr_Format(PyExc_TypeError, "the kernel has %d parameters", count), NULL;
    void **params = (void **)calloc((size_t)count + 1, sizeof *params);
    if (!params)
        return PyErr_NoMemory(), NULL;
    for (int i = 0; i < count; i++) {
        PyObject *value = PyTuple_GetItem(values, i);
        size_t bytes = amd ? amd_sim_parameter_bytes(amd, i) : sim_parameter_bytes(parsed->program, i);
        if (!PyBytes_Check(value) || (size_t)PyBytes_Size(value) < bytes) {
            free((void *)params);
            return PyErr_Format(PyExc_TypeError, "parameter %d needs %zu bytes", i, bytes), NULL;
        }
        params[i] = PyBytes_AsString(value);
    }
    return params;
}

PyObject *simulator_run_text(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *text, *amd_processor = NULL;
    PyObject *values, *spans;
    long long x, y, z;
    unsigned long long seed;
    int early;
    SimLaunch launch = {0};
    if (!PyArg_ParseTuple(args, "s(LLL)iiiO!O!Kp|z", &text, &x, &y, &z, &launch.threads, &launch.cluster,
                          &launch.shared_bytes, &PyTuple_Type, &values, &PyList_Type, &spans, &seed, &early,
                          &amd_processor))
        return NULL;
    launch.grid[0] = x;
    launch.grid[1] = y;
    launch.grid[2] = z;
    launch.seed = seed;
    launch.early = early;
    PyObject *capsule = parse_text(text, NULL, amd_processor);
    if (!capsule)
        return NULL;
    void **params = read_parameters(PyCapsule_GetPointer(capsule, NULL), values);
    launch.params = params;
    int status = params ? run_program(capsule, launch, spans) : -1;
    free((void *)params);
    Py_DECREF(capsule);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}
