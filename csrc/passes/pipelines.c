/* The whole pipeline, in order. The driver dumps and verifies each step. */
#include <stdio.h>

#include "ir/text.h"
#include "ir/trace.h"
#include "passes/flow.h"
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
    {"signals", pass_signals},
    {"polls", pass_polls},
    {"cse", pass_cse},
    {"dce", pass_dce},
    {"combine", pass_combine},
    {"induction", pass_induction},
    {"squeeze", pass_squeeze},
    {"unroll", pass_unroll},
    {"simplify", pass_simplify},
    {"licm", pass_licm},
    {"cse", pass_cse},
    {"dce", pass_dce},
    {"usage", pass_usage},
};

static const Pass cpu_passes[] = {
    {"inline_library", pass_inline_library},
    {"promote", pass_promote},
    {"cse", pass_cse},
    {"dce", pass_dce},
    {"report", pass_cpu_report},
};

static const Pass gpu_passes[] = {
    {"replace_ocml", pass_replace_ocml},
    {"asserts", pass_asserts},
    {"reuse", pass_reuse},
    {"fences", pass_fences},
    {"halves", pass_halves},
    {"unwrap", pass_unwrap},
    {"peel", pass_peel},
    {"compact", pass_compact},
    {"extents", pass_extents},
    {"coalesce", pass_coalesce},
    {"slim_dots", pass_slim_dots},
    {"dots", pass_dots},
    {"rings", pass_rings},
    {"idioms", pass_idioms},
    {"dce", pass_dce},
    {"crowding", pass_crowding},
    {"roles", pass_roles},
    {"overlap", pass_overlap},
    {"spread", pass_spread},
    {"narrow", pass_narrow},
    {"realign", pass_realign},
    {"bounds", pass_bounds},
    {"trips", pass_trips},
    {"prefetch", pass_prefetch},
    {"signs", pass_signs},
    {"layouts", pass_layouts},
    {"trips_fit", pass_trips_fit},
    {"reductions", pass_reductions},
    {"box_stores", pass_box_stores},
    {"dce", pass_dce},
    {"persistent", pass_persistent},
    {"clusters", pass_clusters},
    {"divisions", pass_divisions},
    {"batches", pass_batches},
    {"early", pass_early},
    {"banks", pass_banks},
    {"buffers", pass_buffers},
    {"preload", pass_preload},
    {"waits", pass_waits},
    {"lookahead", pass_lookahead},
    {"dce", pass_dce},
    {"allocate", pass_allocate},
    {"frames", pass_frames},
    {"warps", pass_warps},
    {"barriers", pass_barriers},
    {"turns", pass_turns},
    {"dependent", pass_dependent},
    {"mailboxes", pass_mailboxes},
    {"report", pass_report},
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

void pass_tidy(Compile *c) {
    static void (*const passes[])(Compile *) = {pass_simplify, pass_licm, pass_cse, pass_dce};
    for (int i = 0; i < COUNT_OF(passes); i++) {
        ir_resolve(c);
        passes[i](c);
    }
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
    trace_step(c, name);
    if (!c->options.dump_folder)
        return;
    Text text = {0};
    ir_print(c, &text, PRINT_FACTS | PRINT_LOCS);
    char *base = tp_format(&c->s, "%s.%02d.%s.tir", c->name, step, name);
    for (char *slash = strchr(base, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    FILE *file = fopen(tp_format(&c->s, "%s/%s", c->options.dump_folder, base), "w");
    if (file) {
        fwrite(text.data, 1, text.length, file);
        fclose(file);
    }
}

static void run_all(Compile *c, int first, int end) {
    for (int i = first; i < end; i++) {
        run(c, pass_at(i));
        dump(c, i + 1, pass_at(i)->name);
    }
}

static void run_gpu_passes(void *compile) {
    run_all(compile, COUNT_OF(tile_passes), COUNT_OF(tile_passes) + COUNT_OF(gpu_passes));
}

void compile_retreat(Compile *c, Feature feature, const Loc *loc, const char *reason) {
    c->retreat = feature;
    tp_fail(&c->s, FAIL_INTERNAL, loc, "%s", reason);
}

void compile_widen(Compile *c, const char *reason) {
    c->widen = true;
    tp_fail(&c->s, FAIL_INTERNAL, c->kernel->loc, "%s", reason);
}

void compile_halve(Compile *c, const char *reason) {
    c->halve = true;
    tp_fail(&c->s, FAIL_INTERNAL, c->kernel->loc, "%s", reason);
}

void compile_again(Compile *c, const Loc *loc, const char *reason) {
    c->again = true;
    tp_fail(&c->s, FAIL_INTERNAL, loc, "%s", reason);
}

/* Gives up the cheapest thing that takes shared memory; false if nothing is left to give up. With roles, the allocator
 * has already tried the fewest slots. */
static bool save_shared_memory(Compile *c) {
    if (target_is_amd(c->target))
        return (c->retreat = feature_on(c, FEATURE_PARK) ? FEATURE_PARK : 0);
    int slots = 0;
    FOR_OPS (op, c->kernel->regions[0])
        slots = MAX(slots, op->code == OP_RING_ALLOC ? (int)op->attr[RING_SLOTS] : 0);
    if (c->plan.persistent)
        c->retreat = FEATURE_PERSISTENT;
    else if (flow_roles(c))
        c->retreat = FEATURE_ROLES;
    else if (slots > 1)
        c->stage_limit = slots - 1;
    else if (slots)
        c->retreat = FEATURE_PIPELINE;
    return slots;
}

static Op *copy_of_kernel(Compile *c, const Op *kernel) {
    Builder b = {c, NEW(&c->s, Region), NULL, kernel->loc};
    Cloner cloner = {0};
    return ir_clone(&b, &cloner, kernel);
}

static const char *feature_name(uint64_t feature) {
    static const char *const names[] = {
#define X(code, name) name,
        FEATURES(X)
#undef X
    };
    return names[__builtin_ctzll(feature)];
}

/* The GPU passes start again from the same tile IR, with a feature or a stage fewer each time, until the kernel fits.
 */
static void lay_out(Compile *c) {
    const Op *tiles = copy_of_kernel(c, c->kernel);
    const Plan *plan = tp_copy(&c->s, &c->plan, sizeof c->plan);
    int remarks = c->remarks.count, num_warps = c->options.num_warps;
    int first_remark = remarks, stage_limit = c->stage_limit;
    uint64_t disabled = c->options.disabled;
    while (!tp_try(&c->s, run_gpu_passes, c)) {
        if (c->s.failure == FAIL_RESOURCES && !save_shared_memory(c) && halves_may_help(c) &&
            1 << c->halvings < c->options.num_ctas) {
            c->halve = true; /* and what was given up may fit again */
            c->options.disabled = disabled, c->stage_limit = 0, remarks = first_remark;
        } else if (!c->retreat && !c->widen && !c->halve && !c->again && c->stage_limit == stage_limit) {
            tp_rethrow(&c->s);
        }
        stage_limit = c->stage_limit;
        c->halvings += c->halve;
        c->remarks.count = remarks;
        num_warps <<= c->widen;
        if (c->widen)
            compile_remark(c, c->s.failure_loc, "kernel: %d warps: %s", num_warps, c->s.message);
        else if (c->halve)
            compile_remark(c, c->s.failure_loc, "kernel: loops over %d parts of its products: %s", 1 << c->halvings,
                           c->s.message);
        else if (c->again)
            compile_remark(c, c->s.failure_loc, "%s", c->s.message);
        else if (c->retreat)
            compile_remark(c, c->s.failure_loc, "kernel: without %s: %s", feature_name(c->retreat), c->s.message);
        else
            compile_remark(c, c->s.failure_loc, "kernel: at most %d stages: %s", c->stage_limit, c->s.message);
        remarks = c->remarks.count;
        c->options.disabled |= c->retreat;
        c->options.num_warps = num_warps;
        c->widen = c->halve = c->again = false;
        c->retreat = 0;
        c->s.failure = FAIL_NONE;
        c->stage = STAGE_TILES;
        c->plan = *plan;
        c->plan.threads = num_warps << c->target->lane_bits;
        c->kernel = copy_of_kernel(c, tiles);
        if (c->trace)
            c->trace->areas.count = 0;
        trace_step(c, "restart");
    }
}

/* All that is left to do for IR that was read with its layouts. */
static void place_in_shared_memory(Compile *c) {
    int first = 0;
    while (pass_at(first)->run != pass_allocate)
        first++;
    run_all(c, first, COUNT_OF(tile_passes) + COUNT_OF(gpu_passes));
}

static void run_cpu_passes(Compile *c) {
    c->plan.threads = 1;
    for (int i = 0; i < COUNT_OF(cpu_passes); i++) {
        run(c, &cpu_passes[i]);
        dump(c, COUNT_OF(tile_passes) + i + 1, cpu_passes[i].name);
    }
}

void compile_optimize(Compile *c) {
    ir_resolve(c);
    dump(c, 0, "walk");
    if (c->options.verify)
        ir_verify(c, "the front end");
    c->plan.threads = c->options.num_warps << c->target->lane_bits;
    if (c->stage == STAGE_LAID_OUT) {
        place_in_shared_memory(c);
    } else {
        run_all(c, 0, COUNT_OF(tile_passes));
        ir_print(c, &c->ttir, PRINT_FACTS);
        if (c->trace) {
            c->trace->tile_step = c->trace->steps.count - 1;
            ir_print(c, &c->trace->tiles, PRINT_FACTS | PRINT_STAMPS);
        }
        (target_is_cpu(c->target) ? run_cpu_passes : lay_out)(c);
    }
    c->plan.reports =
        target_is_amd(c->target) && (flow_contains(c->kernel, OP_PRINT) || flow_contains(c->kernel, OP_ASSERT));
    /* A CPU's lowering still reads the facts, and its errors name source lines. */
    ir_print(c, &c->ttgir, target_is_cpu(c->target) ? PRINT_FACTS | PRINT_LOCS : 0);
    if (c->trace)
        ir_print(c, &c->trace->laid_out, PRINT_STAMPS);
}
