/* The passes. Each is one file whose header says what it needs and what it guarantees; pipelines.c orders them. */
#ifndef TP_PASSES_PASSES_H
#define TP_PASSES_PASSES_H

#include "ir/compile.h"

/* Runs the pass of that name as the driver would; false if there is none. */
bool pass_run_named(Compile *c, const char *name);
const char *pass_name_at(int index); /* NULL past the last */

/* For every target. */
void pass_simplify(Compile *c);
void pass_cse(Compile *c);
void pass_dce(Compile *c);
void pass_licm(Compile *c);
void pass_pad(Compile *c);
/* The value that a region of one commutative op leaves any other unchanged with; false for other regions. */
bool combining_identity(const Region *region, int64_t *bits);
void pass_exits(Compile *c);
void pass_signals(Compile *c);
void pass_polls(Compile *c);
void pass_combine(Compile *c);
void pass_unroll(Compile *c);
void pass_squeeze(Compile *c);
void pass_usage(Compile *c); /* roots.c: fills Compile.param_read and param_written */

void pass_induction(Compile *c);
void pass_unwrap(Compile *c);
void pass_peel(Compile *c);
void pass_compact(Compile *c);
void pass_coalesce(Compile *c);

/* In no pipeline: simplify, licm, cse and dce, for a pass that has changed something. */
void pass_tidy(Compile *c);
/* In no pipeline: makes what is known of each printed value the prefix of its `print`. */
void pass_show_facts(Compile *c);

/* Abandons the GPU passes, which then start again without the feature. */
_Noreturn void compile_retreat(Compile *c, Feature feature, const Loc *loc, const char *reason);
/* The same, to start again with twice the warps. */
_Noreturn void compile_widen(Compile *c, const char *reason);
/* The same, to start again with half of each large product at a time. */
_Noreturn void compile_halve(Compile *c, const char *reason);
/* The same, after a limit in Compile has been lowered. */
_Noreturn void compile_again(Compile *c, const Loc *loc, const char *reason);

/* For CPUs; these are in backend_cpu. */
void pass_inline_library(Compile *c);
void pass_promote(Compile *c);
void pass_cpu_report(Compile *c);

/* For GPUs. */
void pass_asserts(Compile *c);
void pass_reuse(Compile *c);
void pass_fences(Compile *c);
void pass_idioms(Compile *c);
void pass_narrow(Compile *c);
void pass_spread(Compile *c);
/* For the spread pass, given the most live bytes and the largest tile; false if it cannot. */
bool strips_loop(Compile *c, int64_t peak_bytes, int64_t elements, bool is_needed);
void regather_large(Compile *c, int64_t small); /* for that: the gathers whose tiles have more elements */
/* Tests have tiles of any size cut, by turning these two off. */
static inline bool strips_always(const Compile *c) {
    return !feature_on(c, FEATURE_CLUSTERS) && !feature_on(c, FEATURE_THRIFT);
}
void pass_halves(Compile *c);
void pass_crowding(Compile *c); /* halves.c */
bool halves_may_help(const Compile *c);
void pass_frames(Compile *c);
void pass_extents(Compile *c);
void pass_slim_dots(Compile *c);
void pass_dots(Compile *c);
void pass_rings(Compile *c);
void pass_roles(Compile *c);
void pass_overlap(Compile *c);
void pass_turns(Compile *c);
void pass_trips(Compile *c);
void pass_trips_fit(Compile *c); /* trips.c */
void pass_prefetch(Compile *c);
void pass_realign(Compile *c);
void pass_bounds(Compile *c);
void pass_signs(Compile *c);
void pass_layouts(Compile *c);
void pass_box_stores(Compile *c);
void pass_persistent(Compile *c);
int persistent_program_count(const Plan *plan); /* its node */
void pass_clusters(Compile *c);
void pass_divisions(Compile *c);
void pass_replace_ocml(Compile *c);
void pass_banks(Compile *c);
void pass_buffers(Compile *c);
void pass_preload(Compile *c);
void pass_waits(Compile *c);
void pass_lookahead(Compile *c);
void pass_reductions(Compile *c);
void pass_batches(Compile *c);
void pass_early(Compile *c);
void pass_mailboxes(Compile *c);
void pass_allocate(Compile *c);
void pass_warps(Compile *c); /* residency.c */
void pass_dependent(Compile *c);
void pass_barriers(Compile *c);
void pass_report(Compile *c);

#endif
