#include "launcher/opt.h"

#include "ir/text.h"
#include "launcher/failure.h"
#include "launcher/settings.h"
#include "passes/passes.h"

enum { MAX_PASSES = 256 };

typedef struct Job {
    Compile *c;
    const char *text;
    size_t length;
    const char *passes[MAX_PASSES];
    int pass_count;
    unsigned print_flags;
    Text out;
} Job;

static void run_passes(void *data) {
    Job *job = data;
    job->c->plan.threads = job->c->options.num_warps << job->c->target->lane_bits;
    ir_parse(job->c, job->text, job->length);
    ir_verify(job->c, "parsing");
    for (int i = 0; i < job->pass_count; i++)
        pass_run_named(job->c, job->passes[i]);
    ir_print(job->c, &job->out, job->print_flags);
}

PyObject *opt_pass_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *names = PyList_New(0);
    for (int i = 0; names && pass_name_at(i); i++) {
        PyObject *name = PyUnicode_FromString(pass_name_at(i));
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static int add_pass(Job *job, PyObject *name) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text)
        return -1;
    if (job->pass_count == MAX_PASSES) {
        PyErr_Format(PyExc_ValueError, "at most %d passes can be named", MAX_PASSES);
        return -1;
    }
    if (!strcmp(text, "show_facts")) {
        job->passes[job->pass_count++] = "show_facts";
        return 0;
    }
    for (int i = 0; pass_name_at(i); i++)
        if (!strcmp(pass_name_at(i), text)) {
            job->passes[job->pass_count++] = pass_name_at(i);
            return 0;
        }
    PyObject *known = opt_pass_names(NULL, NULL);
    if (known)
        PyErr_Format(PyExc_ValueError, "unknown pass %R; the pipeline is %R", name, known);
    Py_XDECREF(known);
    return -1;
}

PyObject *opt_run(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    static char *names[] = {"text", "passes", "target", "num_warps", "num_stages", "locations", NULL};
    Options options = {.num_warps = 4, .num_stages = 3, .num_ctas = 1, .fuse_multiply_add = true, .verify = true};
    PyObject *text, *passes;
    const char *target_name = "sm_90";
    int locations = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UO!|siip", names, &text, &PyList_Type, &passes, &target_name,
                                     &options.num_warps, &options.num_stages, &locations))
        return NULL;
    if (options.num_warps > 32 || options.num_warps < 1 || !is_pow2((uint64_t)options.num_warps))
        return PyErr_Format(PyExc_ValueError, "num_warps must be a power of two up to 32, not %d", options.num_warps);
    Py_ssize_t length;
    Job job = {.text = PyUnicode_AsUTF8AndSize(text, &length),
               .print_flags = PRINT_FACTS | (locations ? PRINT_LOCS : 0)};
    const Target *target = job.text ? settings_target(target_name) : NULL;
    if (!target || settings_disabled(&options.disabled) < 0)
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(passes); i++)
        if (add_pass(&job, PyList_GetItem(passes, i)) < 0)
            return NULL;
    job.length = (size_t)length;
    job.c = compile_new(target, &options);
    if (!job.c)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    bool done = tp_try(&job.c->s, run_passes, &job);
    PyEval_RestoreThread(thread);
    PyObject *result = done ? text_to_python(job.out.data, job.out.length) : failure_raise(&job.c->s);
    compile_free(job.c);
    return result;
}
