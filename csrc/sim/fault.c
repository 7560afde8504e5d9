/* The messages of faults: what happened, then who did it and where. */
#include "sim/machine.h"

#include <stdio.h>

static const char *source_file(const Run *run, const Instr *in) {
    return in->source_line && in->file < run->program->files.count ? run->program->files.at[in->file] : NULL;
}

const char *sim_describe_line(const Run *run, int pc) {
    const Instr *in = &run->program->code.at[pc];
    const char *file = source_file(run, in);
    return tp_format(run->s, "`%s` (PTX line %d%s)", in->text, in->line,
                     file ? tp_format(run->s, ", from %s:%d", file, in->source_line) : "");
}

const char *sim_describe_thread(const Warp *w, uint32_t lane) {
    const int64_t *id = w->block->id;
    return tp_format(w->run->s, "%s %d of block (%lld, %lld, %lld)", lane == NO_LANE ? "warp" : "thread",
                     lane == NO_LANE ? w->index : w->index * LANES + (int)lane, (long long)id[0], (long long)id[1],
                     (long long)id[2]);
}

static const Loc *source_of(const Run *run, int pc) {
    const Instr *in = &run->program->code.at[pc];
    if (!source_file(run, in))
        return NULL;
    int column = MAX(in->source_column - 1, 0);
    Loc loc = {source_file(run, in), run->program->kernel->name, in->source_line, column, column, NULL, 0};
    return tp_copy(run->s, &loc, sizeof loc);
}

void sim_fault(const Warp *w, uint32_t lane, const char *format, ...) {
    char what[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    tp_fail(w->run->s, FAIL_RUN, source_of(w->run, w->pc), "%s\n  in %s of %s, at %s", what,
            sim_describe_thread(w, lane), w->run->program->kernel->name, sim_describe_line(w->run, w->pc));
}

static void describe_wait(Text *text, const Warp *w, uint32_t lane, int pc) {
    Session *s = w->run->s;
    const Instr *in = &w->run->program->code.at[pc];
    text_printf(s, text, "\n  %s is at %s", sim_describe_thread(w, w->active == w->live ? NO_LANE : lane),
                sim_describe_line(w->run, pc));
    if (w->waits_at)
        text_printf(s, text, ": %d of %d warps are at barrier %d", w->waits_at->arrived,
                    w->waits_at->expected ? w->waits_at->expected : w->block->live_warps,
                    (int)(w->waits_at - w->block->barriers));
    if (in->op == I_SETMAXNREG)
        text_printf(s, text, ": the block's pool has too few registers");
    for (int i = 0; in->op == I_MBARRIER_TRY && i < w->block->mbarrier_count; i++) {
        const Mbarrier *m = w->block->mbarriers[i];
        if (m->address == (lane_address(w, &in->arg[1], lane) & low_bits(PEER_SHIFT)))
            text_printf(s, text, ": phase %u of the mbarrier at offset %u lacks %d of %d arrivals and %lld bytes",
                        m->phase, m->address - SHARED_BASE, m->pending, m->expected, (long long)m->bytes);
    }
}

void sim_deadlock(const Cluster *cluster, const char *why) {
    const Run *run = cluster->warps->run;
    Text text = {0};
    int first = -1, previous = -1;
    for (const Warp *w = cluster->warps; w < cluster->warps + run->cluster_warps; w++) {
        EACH_ACTIVE (l, w->live) {
            int pc = w->active >> l & 1 ? w->pc : w->lane_pc[l];
            if (pc != previous)
                describe_wait(&text, w, l, pc);
            previous = pc;
            first = first < 0 ? pc : first;
        }
    }
    tp_fail(run->s, FAIL_RUN, source_of(run, first), "deadlock in %s: %s%s", run->program->kernel->name, why,
            text.data);
}
