/* Gives ops their stamps, and records the IR after each step. */
#include "ir/trace.h"

#include <time.h>

#include "ir/text.h"

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

void trace_begin(Compile *c) {
    c->trace = NEW(&c->s, Trace);
    c->trace->since = now();
}

static void stamp(Compile *c, Op *op) {
    Trace *trace = c->trace;
    int step = trace->steps.count, inherited = stamp_of(op->loc);
    if (inherited && trace->ops.at[inherited - 1].op == op) {
        trace->ops.at[inherited - 1].seen = step;
        return;
    }
    PUSH(&c->s, trace->ops, (TracedOp){op, inherited, 0, step, step});
    Loc *own = op->loc ? tp_copy(&c->s, op->loc, sizeof *op->loc) : NEW(&c->s, Loc);
    own->stamp = trace->ops.count;
    op->loc = own;
}

static void find_heirs(Trace *trace) {
    int step = trace->steps.count;
    for (int i = 0; i < trace->ops.count; i++) {
        TracedOp *gone = &trace->ops.at[i];
        if (gone->seen != step - 1 || !gone->op->result_count)
            continue;
        const Op *heir = ir_current(gone->op->results[0])->op;
        if (heir && heir != gone->op)
            gone->heir = stamp_of(heir->loc);
    }
}

void trace_step(Compile *c, const char *name) {
    Trace *trace = c->trace;
    if (!trace)
        return;
    TracedStep step = {name, now() - trace->since, {0}};
    stamp(c, c->kernel);
    FOR_OPS_DEEP (op, c->kernel)
        stamp(c, op);
    find_heirs(trace);
    ir_print(c, &step.ir, PRINT_FACTS | PRINT_STAMPS | PRINT_LASTING_NAMES);
    PUSH(&c->s, trace->steps, step);
    trace->since = now();
}
