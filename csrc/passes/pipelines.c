/* The whole pipeline, in order. The driver dumps and verifies each step. */
#include <stdio.h>

#include "ir/text.h"
#include "passes/passes.h"

typedef struct Pass {
    const char *name;
    void (*run)(Compile *);
} Pass;

/* clang-format off */
static const Pass tile_passes[] = {
    {"pad", pass_pad},
    {"exits", pass_exits},
    {"simplify", pass_simplify},
    {"cse", pass_cse},
    {"dce", pass_dce},
    {"combine", pass_combine},
    {"induction", pass_induction},
    {"unroll", pass_unroll},
    {"simplify", pass_simplify},
    {"licm", pass_licm},
    {"cse", pass_cse},
    {"dce", pass_dce},
    {"usage", pass_usage},
};

static const Pass gpu_passes[] = {
    {"coalesce", pass_coalesce},
    {"layouts", pass_layouts},
    {"dce", pass_dce},
    {"allocate", pass_allocate},
    {"barriers", pass_barriers},
};
/* clang-format on */

static const Pass *pass_at(int index) {
    if (index < COUNT_OF(tile_passes))
        return &tile_passes[index];
    index -= COUNT_OF(tile_passes);
    return index < COUNT_OF(gpu_passes) ? &gpu_passes[index] : NULL;
}

const char *pass_name_at(int index) {
    return pass_at(index) ? pass_at(index)->name : NULL;
}

static void run(Compile *c, const Pass *pass) {
    pass->run(c);
    ir_resolve(c);
    if (c->options.verify)
        ir_verify(c, pass->name);
}

bool pass_run_named(Compile *c, const char *name) {
    if (!strcmp(name, "show_facts")) {
        pass_show_facts(c);
        return true;
    }
    for (int i = 0; pass_at(i); i++)
        if (!strcmp(pass_at(i)->name, name)) {
            run(c, pass_at(i));
            return true;
        }
    return false;
}

/* A folder that cannot be written costs only the dump. */
static void dump(Compile *c, int step, const char *name) {
    if (!c->options.dump_folder)
        return;
    Text text = {0};
    ir_print(c, &text, PRINT_FACTS | PRINT_LOCS);
    FILE *file = fopen(tp_format(&c->s, "%s/%s.%02d.%s.tir", c->options.dump_folder, c->name, step, name), "w");
    if (file) {
        fwrite(text.data, 1, text.length, file);
        fclose(file);
    }
}

void compile_optimize(Compile *c) {
    ir_resolve(c);
    dump(c, 0, "walk");
    if (c->options.verify)
        ir_verify(c, "the front end");
    c->plan.threads = c->options.num_warps << c->target->lane_bits;
    for (int i = 0; pass_at(i); i++) {
        if (i == COUNT_OF(tile_passes))
            ir_print(c, &c->ttir, PRINT_FACTS);
        run(c, pass_at(i));
        dump(c, i + 1, pass_at(i)->name);
    }
    ir_print(c, &c->ttgir, 0);
}
