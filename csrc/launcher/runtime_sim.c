/* Launches in the simulator. */
#include <stdlib.h>

#include "launcher/failure.h"
#include "launcher/program.h"
#include "launcher/settings.h"
#include "sim/sim.h"

/* Few blocks are resident, so that persistent kernels loop. */
enum { RESIDENT_BLOCKS = 3, RESIDENT_CLUSTERS = 2, MAX_TARGETS = 32 };

typedef struct Parsed {
    Session s;
    const char *ptx, *symbol;
    SimProgram *program;
} Parsed;

typedef struct Run {
    Session s;
    const SimProgram *program;
    SimLaunch launch;
    PyThreadState *thread;
    bool failed; /* printing raised an exception */
} Run;

const Device *simulator_device(const char *name) {
    static Device devices[MAX_TARGETS];
    const Target *target = settings_target(strcmp(name, "1") ? name : "sm_90");
    if (!target)
        return NULL;
    int index = 0;
    while (target_at(index) != target)
        index++;
    devices[index] = (Device){&simulator_runtime, target, 0};
    return &devices[index];
}

static void parse(void *data) {
    Parsed *parsed = data;
    parsed->program =
        sim_parse(&parsed->s, tp_format(&parsed->s, "%s", parsed->ptx), tp_format(&parsed->s, "%s", parsed->symbol));
}

static void free_parsed(Parsed *parsed) {
    tp_close(&parsed->s);
    free(parsed);
}

static void free_capsule(PyObject *capsule) {
    free_parsed(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *parse_code(PyObject *code) {
    Parsed *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return PyErr_NoMemory();
    PyObject *ptx = PyObject_GetAttrString(code, "ptx"), *symbol = ptx ? PyObject_GetAttrString(code, "symbol") : NULL;
    PyObject *capsule = NULL;
    parsed->ptx = symbol ? PyUnicode_AsUTF8AndSize(ptx, NULL) : NULL;
    parsed->symbol = parsed->ptx ? PyUnicode_AsUTF8AndSize(symbol, NULL) : NULL;
    if (parsed->symbol)
        capsule =
            tp_try(&parsed->s, parse, parsed) ? PyCapsule_New(parsed, NULL, free_capsule) : failure_raise(&parsed->s);
    if (!capsule)
        free_parsed(parsed);
    Py_XDECREF(symbol);
    Py_XDECREF(ptx);
    return capsule;
}

/* The code object keeps the parsed program. */
static int begin(Launch *launch) {
    PyObject *code = launch->program->code, *capsule = PyObject_GetAttrString(code, "parsed");
    if (capsule == Py_None) {
        Py_DECREF(capsule);
        capsule = parse_code(code);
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
    sim_run(&run->s, run->program, &run->launch);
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

static int run_launch(const Launch *launch) {
    const Arguments *a = launch->arguments;
    const Plan *plan = &launch->program->plan;
    PyObject *spans = call_python("tilepy._arguments", "host_spans", "(Oi)", a->on_host ? a->on_host : Py_None,
                                  a->has_addresses || launch->program->reads_addresses);
    SimBuffer *buffers = spans ? read_buffers(spans) : NULL;
    if (!buffers) {
        Py_XDECREF(spans);
        return -1;
    }
    const char *seed = getenv("TILEPY_SIMULATE_SEED");
    const Parsed *parsed = PyCapsule_GetPointer(launch->loaded.function, NULL);
    Run run = {.program = parsed->program};
    run.launch = (SimLaunch){.grid = {launch->blocks[0], launch->blocks[1], launch->blocks[2]},
                             .threads = plan->threads,
                             .cluster = MAX(plan->cluster, 1),
                             .shared_bytes = plan->shared_bytes,
                             .params = launch->params,
                             .buffers = buffers,
                             .buffer_count = (int)PyList_Size(spans),
                             .seed = seed ? strtoull(seed, NULL, 0) : 0,
                             .print = print,
                             .interrupted = interrupted,
                             .context = &run};
    run.thread = PyEval_SaveThread();
    bool done = tp_try(&run.s, simulate, &run);
    PyEval_RestoreThread(run.thread);
    if (!done && !run.failed)
        failure_raise(&run.s);
    tp_close(&run.s);
    free(buffers);
    Py_DECREF(spans);
    return done && !run.failed ? 0 : -1;
}

const Runtime simulator_runtime = {begin, encode_map, run_launch, end};
