#include "launcher/staging.h"

#include "ir/text.h"
#include "launcher/failure.h"
#include "launcher/settings.h"
#include "passes/exchange.h"

typedef struct Job {
    Compile *c;
    const char *text;
    SharedTile tile;
    SharedMove moves[2];
} Job;

static void plan(void *data) {
    Job *job = data;
    Compile *c = job->c;
    ir_parse(c, job->text, strlen(job->text));
    FOR_OPS_DEEP (op, c->kernel)
        if (op->code == OP_CONVERT && op->operands[0]->layout && op->results[0]->layout) {
            const Type *type = op->results[0]->type;
            Staging staging = plan_staging(op, op->operands[0]->layout, op->results[0]->layout);
            job->tile = staging_tile(c->target, &staging, type, NULL);
            for (int side = 0; side < 2; side++) {
                const Layout *layout = side ? &staging.to : &staging.from;
                job->moves[side] =
                    plan_shared_move(c->target, layout, &job->tile, layout_pair_bit(layout, type), !side);
            }
            return;
        }
    SOURCE_ERROR(c, NULL, "the kernel converts no layout");
}

static PyObject *list_of(const uint32_t *numbers, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLong(numbers[i]);
        if (!number || PyList_SetItem(list, i, number) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *describe_move(const Job *job, const SharedMove *move) {
    return Py_BuildValue("(iiN)", job->tile.size << move->bit_count, move->span,
                         list_of(move->address, job->c->target->lane_bits));
}

PyObject *staging_describe(PyObject *Py_UNUSED(module), PyObject *args) {
    Job job = {0};
    const char *target_name;
    if (!PyArg_ParseTuple(args, "ss", &job.text, &target_name))
        return NULL;
    const Target *target = settings_target(target_name);
    if (!target)
        return NULL;
    if (!(job.c = compile_new(target, &(Options){.num_warps = 4})))
        return PyErr_NoMemory();
    PyObject *result = tp_try(&job.c->s, plan, &job)
                           ? Py_BuildValue("(NNN)", list_of(job.tile.bytes.basis, job.tile.bytes.bits),
                                           describe_move(&job, &job.moves[0]), describe_move(&job, &job.moves[1]))
                           : failure_raise(&job.c->s);
    compile_free(job.c);
    return result;
}
