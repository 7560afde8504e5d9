/* One `kernel[grid](...)` on its way through tuners and heuristics to the kernel. It stays in C for as long as each
 * layer's `run` is the one that the extension supplies. */
#ifndef TP_LAUNCHER_CALL_H
#define TP_LAUNCHER_CALL_H

#include "ir/compile.h"
#include "launcher/arguments.h"

enum { MAX_KEYWORDS = MAX_PARAMETERS + 32 };

typedef struct Call {
    PyObject *grid; /* NULL or None if there is none */
    bool warmup;
    const Target *target; /* if set, compile for it wherever the tensors are */
    PyObject *const *args;
    int count, keyword_count;
    PyObject *names[MAX_KEYWORDS], *values[MAX_KEYWORDS]; /* owned */
} Call;

/* A Call is too large to clear at each launch. */
void call_begin(Call *call, PyObject *grid, PyObject *const *args, Py_ssize_t count);
bool call_same_name(PyObject *a, PyObject *b);
/* Drops the keywords from that position on. */
void call_truncate(Call *call, int count);
/* The keyword's position, or -1. */
int call_find(const Call *call, PyObject *name);
/* Adds a keyword that the call does not have. */
int call_add(Call *call, PyObject *name, PyObject *value);
/* Adds a keyword, or replaces its value. */
int call_set(Call *call, PyObject *name, PyObject *value);
/* The keywords as a dict, with `grid` and `warmup`. */
PyObject *call_keywords(const Call *call);
PyObject *call_positionals(const Call *call);
/* Hands the call to the object's `run`. */
PyObject *call_run(PyObject *object, Call *call);
PyObject *call_method(PyObject *object, PyObject *name, const Call *call);
/* A function that calls the method with the pair (object, grid) as its `self`. */
PyObject *call_bind_grid(PyMethodDef *method, PyObject *object, PyObject *grid);
/* (kernel, grid): what `kernel[grid]` gives. */
PyObject *call_with_grid(PyObject *module, PyObject *const *args, Py_ssize_t count);
int call_add_types(PyObject *module);

#endif
