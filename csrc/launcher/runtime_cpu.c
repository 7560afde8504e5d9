/* Launches on the CPU. */
#include <stdio.h>
#include <stdlib.h>

#include "backend_cpu/run.h"
#include "backend_cpu/targets.h"
#include "launcher/failure.h"
#include "launcher/program.h"
#include "launcher/settings.h"

enum { MAX_TARGETS = 8 };

static const Device *chosen_device(void) {
    static Device devices[MAX_TARGETS];
    const char *name = getenv("TILEPY_CPU");
    for (int i = 0; devices[i].target || cpu_target_at(i); i++) {
        if (!devices[i].target)
            devices[i] = (Device){&cpu_runtime, cpu_target_at(i), 0};
        if (!name || !*name || !strcmp(name, devices[i].target->name + strlen("cpu_")))
            return &devices[i];
    }
    char known[128] = "";
    for (int i = 0; devices[i].target; i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                 devices[i].target->name + strlen("cpu_"));
    refuse(PyExc_ValueError, "TILEPY_CPU is '%s', but this processor runs %s", name, known);
    return NULL;
}

/* TILEPY_CPU is read once, unless TILEPY_VERIFY is set: a reading costs a warm launch a twentieth of its time. */
const Device *cpu_device(void) {
    static const Device *kept;
    if (kept)
        return kept;
    const Device *device = chosen_device();
    kept = settings_flag("TILEPY_VERIFY") ? NULL : device;
    return device;
}

static int refuse_thread_count(void) {
    return refuse(PyExc_ValueError, "TILEPY_NUM_THREADS must be a positive integer, not '%s'",
                  getenv("TILEPY_NUM_THREADS"));
}

PyObject *cpu_describe(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    const Device *device = cpu_device();
    int threads = cpu_thread_count();
    if (!device || (!threads && refuse_thread_count()))
        return NULL;
    PyObject *names = PyList_New(0);
    for (int i = 0; names && cpu_target_at(i); i++) {
        PyObject *name = PyUnicode_FromString(cpu_target_at(i)->name);
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return Py_BuildValue("(sNi)", device->target->name, names, threads);
}

/* ---- Loading ---- */

typedef struct Loading {
    Session s;
    char *object;
    Py_ssize_t bytes;
    CpuKernel *kernel;
} Loading;

static void load(void *data) {
    Loading *loading = data;
    cpu_load_kernel(&loading->s, loading->object, (size_t)loading->bytes, loading->kernel);
}

static void free_capsule(PyObject *capsule) {
    CpuKernel *kernel = PyCapsule_GetPointer(capsule, NULL);
    cpu_unload_kernel(kernel);
    free(kernel);
}

static PyObject *load_code(PyObject *code) {
    Loading loading = {.kernel = calloc(1, sizeof(CpuKernel))};
    PyObject *capsule = loading.kernel ? PyCapsule_New(loading.kernel, NULL, free_capsule) : PyErr_NoMemory();
    if (!capsule) {
        free(loading.kernel);
        return NULL;
    }
    PyObject *object = PyObject_GetAttrString(code, "cubin");
    if (!object || PyBytes_AsStringAndSize(object, &loading.object, &loading.bytes) < 0 ||
        (!tp_try(&loading.s, load, &loading) && !failure_raise(&loading.s)) ||
        PyObject_SetAttrString(code, "parsed", capsule) < 0)
        Py_CLEAR(capsule);
    tp_close(&loading.s);
    Py_XDECREF(object);
    return capsule;
}

/* The code object keeps the loaded kernel. */
static int begin(Launch *launch) {
    Program *program = launch->program;
    if (program->on_cpu)
        return 0;
    PyObject *capsule = PyObject_GetAttrString(program->code, "parsed");
    if (capsule == Py_None) {
        Py_DECREF(capsule);
        capsule = load_code(program->code);
    }
    program->on_cpu = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    Py_XDECREF(capsule);
    return program->on_cpu ? 0 : -1;
}

static int end(const Launch *Py_UNUSED(launch)) {
    return 0;
}

/* ---- Running ---- */

static bool attend(void *context, const char *printed, size_t length) {
    PyThreadState **thread = (PyThreadState **)context;
    PyEval_RestoreThread(*thread);
    PyObject *out = PySys_GetObject("stdout");
    if (length && out && out != Py_None)
        Py_XDECREF(PyObject_CallMethod(out, "write", "N", text_to_python(printed, length)));
    bool stops = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return stops;
}

static const char *following(const char *string) {
    return string + strlen(string) + 1;
}

/* See tilepy_fail. */
static const Loc *read_loc(Session *s, const char *text) {
    if (!*text)
        return NULL;
    Loc *loc = NEW(s, Loc);
    sscanf(text, "%d %d %d", &loc->line, &loc->column, &loc->end_column);
    loc->file = following(text);
    loc->function = following(loc->file);
    loc->caller = read_loc(s, following(loc->function));
    return loc;
}

typedef struct Report {
    Session s;
    const CpuOutcome *outcome;
    const char *kernel;
} Report;

static void describe_failure(void *data) {
    Report *report = data;
    Session *s = &report->s;
    const CpuOutcome *outcome = report->outcome;
    const char *who =
        tp_format(s, "program (%d, %d, %d)", outcome->program[0], outcome->program[1], outcome->program[2]);
    if (outcome->end == CPU_FAILED)
        tp_fail(s, FAIL_RUN, read_loc(s, following(outcome->site)), "%s, in %s", outcome->site, who);
    tp_fail(s, FAIL_RUN, NULL,
            "%s(): %s made an out-of-bounds access, at address %#zx, and may have damaged other memory. Set "
            "TILEPY_CHECK=1 to find the line",
            report->kernel, who, (size_t)outcome->address);
}

static int raise_outcome(const CpuOutcome *outcome, const Arguments *a) {
    if (outcome->end == CPU_STOPPED_BY_CALLER)
        return -1;
    if (outcome->end == CPU_NO_MEMORY)
        return PyErr_NoMemory(), -1;
    if (outcome->end == CPU_BAD_THREAD_COUNT)
        return refuse_thread_count();
    Report report = {.outcome = outcome, .kernel = PyUnicode_AsUTF8AndSize(a->kernel_name, NULL)};
    if (report.kernel && !tp_try(&report.s, describe_failure, &report))
        failure_raise(&report.s);
    tp_close(&report.s);
    return -1;
}

static int run_launch(const Launch *launch) {
    const Arguments *a = launch->arguments;
    const int64_t *grid = launch->grid;
    CpuKernel *kernel = launch->program->on_cpu;
    for (int i = 0; i < a->host_count; i++)
        if (a->on_host[i].read_only && kernel->needs.written >> MIN(a->on_host[i].value, 63) & 1)
            return refuse(PyExc_ValueError, "%U(), argument '%U': it is read-only, and the kernel stores to it",
                          a->kernel_name, a->on_host[i].name);
    bool is_brief = !(kernel->needs.flags & NEEDS_TIME) && grid[0] * grid[1] * grid[2] == 1;
    PyThreadState *thread = is_brief ? NULL : PyEval_SaveThread();
    CpuOutcome outcome = cpu_run(&(CpuLaunch){kernel, a->values, {grid[0], grid[1], grid[2]}, attend, (void *)&thread});
    if (thread)
        PyEval_RestoreThread(thread);
    return outcome.end == CPU_DONE ? 0 : raise_outcome(&outcome, a);
}

const Runtime cpu_runtime = {.begin = begin, .run = run_launch, .end = end};
