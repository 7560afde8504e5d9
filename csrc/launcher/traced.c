#include "launcher/traced.h"

#include "ir/trace.h"
#include "launcher/failure.h"

static PyObject *string_of(const Text *text) {
    return text_to_python(text->data, text->length);
}

static PyObject *op_at(const Compile *c, int index) {
    const TracedOp *op = &c->trace->ops.at[index];
    return Py_BuildValue("(iiiiN)", op->parent, op->heir, op->born, op->seen,
                         failure_frames(op->parent ? NULL : op->op->loc));
}

static PyObject *step_at(const Compile *c, int index) {
    const TracedStep *step = &c->trace->steps.at[index];
    return Py_BuildValue("(sLN)", step->name, (long long)step->nanoseconds, string_of(&step->ir));
}

static PyObject *area_at(const Compile *c, int index) {
    const TracedArea *area = &c->trace->areas.at[index];
    return Py_BuildValue("(iiiLL)", area->stamp, area->first, area->last, (long long)area->offset,
                         (long long)area->bytes);
}

static PyObject *move_at(const Compile *c, int index) {
    const TracedMove *move = &c->trace->moves.at[index];
    return Py_BuildValue("(iiiiiiy#)", move->stamp, move->store, move->matrix, move->bytes, move->span, move->conflicts,
                         (const char *)move->address, (Py_ssize_t)sizeof *move->address * c->target->lane_bits);
}

static PyObject *list_of(const Compile *c, int count, PyObject *(*item_at)(const Compile *, int)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *item = item_at(c, i);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *traced_to_python(const Compile *c) {
    const Trace *t = c->trace;
    /* clang-format off */
    return Py_BuildValue("{sN sN sN sN si sN sN sN sN sN sN si si si}",
        "ops", list_of(c, t->ops.count, op_at),
        "steps", list_of(c, t->steps.count, step_at),
        "areas", list_of(c, t->areas.count, area_at),
        "moves", list_of(c, t->moves.count, move_at),
        "tile_step", t->tile_step,
        "ttir", string_of(&t->tiles),
        "ttgir", string_of(&t->laid_out),
        "llir", string_of(&c->llir),
        "assembly", string_of(&c->assembly),
        "binary", PyBytes_FromStringAndSize(c->binary.data, (Py_ssize_t)c->binary.length),
        "log", string_of(&c->assembler_log),
        "registers", c->registers,
        "spill_bytes", c->spill_bytes,
        "lanes", 1 << c->target->lane_bits);
    /* clang-format on */
}
