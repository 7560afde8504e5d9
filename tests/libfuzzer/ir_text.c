/* Any text is refused with a source error, or gives IR that prints and reads back the same and that the passes for all
 * targets accept. */
#include <stdio.h>
#include <stdlib.h>

#include "ir/text.h"
#include "passes/passes.h"

typedef struct Job {
    Compile *c;
    const char *text;
    size_t length;
    Text printed;
} Job;

static void read_and_print(void *data) {
    Job *job = data;
    ir_parse(job->c, job->text, job->length);
    ir_print(job->c, &job->printed, PRINT_FACTS | PRINT_LOCS);
}

static void optimize(void *compile) {
    static void (*const passes[])(Compile *) = {pass_pad, pass_exits, pass_simplify, pass_cse, pass_dce, pass_licm};
    for (int i = 0; i < COUNT_OF(passes); i++) {
        passes[i](compile);
        ir_resolve(compile);
        ir_verify(compile, "a pass");
    }
}

static Job new_job(const char *text, size_t length) {
    static const Target target = {.name = "sm_90", .version = 90, .lane_bits = 5, .shared_limit = 232448};
    return (Job){compile_new(&target, &(Options){.num_warps = 4, .num_stages = 3, .num_ctas = 1}), text, length, {0}};
}

static void require(bool condition, const Job *job, const char *what) {
    if (!condition) {
        fprintf(stderr, "%s: %s\n", what, job->c->s.message);
        abort();
    }
}

static bool has_gpu_ops(const Compile *c) {
    FOR_OPS_DEEP (op, c->kernel)
        if (op_is(op, GPU))
            return true;
    return c->stage != STAGE_TILES;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Job first = new_job((const char *)data, size);
    if (tp_try(&first.c->s, read_and_print, &first)) {
        Job second = new_job(first.printed.data, first.printed.length);
        require(tp_try(&second.c->s, read_and_print, &second), &second, "what was printed cannot be read");
        require(!strcmp(first.printed.data, second.printed.data), &second, "it prints differently the second time");
        compile_free(second.c);
        if (!has_gpu_ops(first.c))
            tp_try(&first.c->s, optimize, first.c);
    }
    require(first.c->s.failure == FAIL_NONE || first.c->s.failure == FAIL_SOURCE, &first, "an internal error");
    compile_free(first.c);
    return 0;
}
