/* A compiled specialization as the launcher sees it, and the carrying out of its plan. CompiledKernel derives from it.
 */
#ifndef TP_LAUNCHER_PROGRAM_H
#define TP_LAUNCHER_PROGRAM_H

#include "launcher/runtime.h"

/* Beside the Features that a variant lacks: its grid is one axis, and the real one follows its parameters; it is
 * instrumented for TILEPY_CHECK. */
#define VARIANT_FLAT_GRID ((uint64_t)1 << 61)
#define VARIANT_CHECKED ((uint64_t)1 << 62)
_Static_assert(FEATURE_COUNT <= 61, "the changes of a variant are one word");
enum { LOADED_SLOTS = 8 };

typedef struct Dependency {
    PyObject *container, *name, *object; /* a cell has no name */
} Dependency;

/* The outcome of the plan's last evaluation. */
typedef struct Evaluation {
    const Runtime *runtime; /* NULL: there is none */
    int64_t grid[3];
    uint64_t failed;
    int input_count;
    int inputs[MAX_PLAN_NODES]; /* the parameters that the plan reads */
    uint64_t values[MAX_PLAN_NODES];
    uint8_t maps[MAX_TENSOR_MAPS][TENSOR_MAP_BYTES];
} Evaluation;

typedef struct Program {
    PyObject ob_base;
    PyObject *code;    /* a tilepy._cache.Code; NULL until it is needed */
    PyObject *watched; /* owns what `dependencies` points to */
    Dependency *dependencies;
    int dependency_count, parameter_count;
    bool set_up, cooperative, dependent, reads_addresses;
    unsigned long long narrow; /* the Roots that are indexed in 32 bits, until the user has been told */
    uint64_t last_changes;
    PyObject *last_variant;
    Loaded loaded[LOADED_SLOTS]; /* by device */
    struct CpuKernel *on_cpu;    /* `code` keeps it */
    Evaluation *last;            /* NULL if the plan has no nodes */
    Plan plan;
} Program;

int program_check(PyObject *object);
/* Fills `code` from the object's `_code`, which may compile. */
int program_need_code(Program *program);
/* Fills `loaded->function` for its context. `table` is a runtime's dict of all that it has loaded, made when first
 * needed; `load` gives a tuple of the function's address and whatever must live as long. */
int program_find_function(const Program *program, PyObject **table, PyObject *(*load)(PyObject *code), Loaded *loaded);
/* Whether every global that the walk read is still the same object. */
bool program_is_current(const Program *program);
/* Follows failed guards to the variant that may run, runs it unless `warmup`, and returns it. */
PyObject *program_launch(Program *program, Launch *launch, bool warmup);
PyObject *program_launch_count(PyObject *module, PyObject *unused);
int program_add_type(PyObject *module);

#endif
