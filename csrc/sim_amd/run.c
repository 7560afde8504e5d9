/* Runs the waves of each block, through branches and barriers. */
#include <stdio.h>

#include "sim_amd/wave.h"

/* A wave gives way after so many branches, since it may be waiting for another. */
enum { BRANCHES_A_TURN = 256, TURNS_BETWEEN_POLLS = 64, MOST_THREADS = 1024 };

void wave_fault(const Wave *w, int lane, const char *format, ...) {
    char what[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    const Group *g = w->group;
    tp_fail(g->s, FAIL_RUN, w->step->loc, "%s\n  in %s %d of block (%lld, %lld, %lld) of %s", what,
            lane < 0 ? "wave" : "thread", lane < 0 ? w->index : w->index * w->lanes + lane, (long long)g->id[0],
            (long long)g->id[1], (long long)g->id[2], g->program->name);
}

static void add_path(Wave *w, int stretch, uint64_t lanes) {
    int i = 0;
    while (i < w->path_count && w->paths[i].stretch != stretch)
        i++;
    if (i < w->path_count)
        w->paths[i].lanes |= lanes;
    else
        w->paths[w->path_count++] = (Path){stretch, lanes};
}

static void take_next_path(Wave *w) {
    const AmdProgram *p = w->group->program;
    w->step = NULL;
    if (!w->path_count)
        return;
    Path *next = w->paths;
    for (Path *path = w->paths + 1; path < w->paths + w->path_count; path++)
        next = p->stretches.at[path->stretch].rank < p->stretches.at[next->stretch].rank ? path : next;
    w->step = &p->steps.at[p->stretches.at[next->stretch].first];
    w->active = next->lanes;
    w->is_partial = w->active != ones(w->lanes);
    *next = w->paths[--w->path_count];
}

static void branch(Wave *w) {
    const uint64_t *choice = wave_input(w, 0);
    for (int i = 0; i < w->step->variant; i++) {
        uint64_t lanes = 0;
        EVERY_LANE (w)
            lanes |= (uint64_t)(choice[l] == (uint64_t)i) << l;
        if (lanes & w->active)
            add_path(w, w->step->targets[i], lanes & w->active);
    }
    take_next_path(w);
}

static void read_special(Wave *w) {
    Group *g = w->group;
    uint64_t *out = wave_output(w, 0), first, step = 0;
    switch ((SpecialValue)w->step->variant) {
    case FN_THREAD: first = (uint64_t)w->index * (uint64_t)w->lanes, step = 1; break;
    case FN_HIDDEN_ARGUMENTS: first = (uintptr_t)g->block_counts; break;
    case FN_CLOCK:
    case FN_CLOCK_MESSAGE: first = ++g->ticks; break;
    default: first = (uint64_t)g->id[w->step->variant - FN_BLOCK_X];
    }
    EVERY_LANE (w)
        out[l] = first + step * (uint64_t)l;
}

static void calculate(Wave *w) {
    const WaveStep *step = w->step;
    if (step->action < DO_REAL)
        wave_integers(w);
    else if (step->action < DO_LOAD)
        wave_reals(w);
    else if (step->action < DO_EXCHANGE)
        wave_memory(w);
    else if (step->action == DO_EXCHANGE)
        wave_exchange(w);
    else if (step->action == DO_MATRIX)
        wave_multiply(w);
    else
        read_special(w);
    for (int i = 0; w->is_partial && i < step->output_count; i++) {
        const uint64_t *result = wave_output(w, i);
        uint64_t *slot = w->slots + (ptrdiff_t)step->outputs[i] * w->lanes;
        ACTIVE_LANES (w)
            slot[l] = result[l];
    }
}

static void take_turn(Wave *w) {
    for (int branches = 0; w->step && !w->is_waiting && branches < BRANCHES_A_TURN; branches++) {
        for (; w->step->action < DO_BARRIER; w->step++)
            calculate(w);
        switch (w->step->action) {
        case DO_BARRIER:
            if (w->path_count)
                wave_fault(w, -1, "only some lanes of the wave reach a barrier");
            w->is_waiting = true;
            break;
        case DO_BRANCH: branch(w); break;
        case DO_RETURN: take_next_path(w); break;
        case DO_END_WAVE: w->step = NULL; break;
        default: wave_fault(w, __builtin_ctzll(w->active), "the kernel traps");
        }
    }
}

/* A barrier counts only the waves that have not ended. Returns whether there are any. */
static bool pass_barrier(Group *g, Wave *waves, int count) {
    bool any = false;
    for (Wave *w = waves; w < waves + count; w++) {
        if (w->step && !w->is_waiting)
            return true;
        any |= w->step != NULL;
    }
    for (Wave *w = waves; w < waves + count; w++) {
        w->step = w->step ? w->step + 1 : NULL;
        w->is_waiting = false;
    }
    g->interval++;
    return any;
}

static void run_block(Group *g, Wave *waves, int count) {
    const SimLaunch *launch = g->launch;
    memset(g->lds, (uint8_t)GARBAGE, (size_t)launch->shared_bytes);
    for (Wave *w = waves; w < waves + count; w++) {
        w->path_count = 0;
        add_path(w, 0, ones(w->lanes));
        take_next_path(w);
    }
    do {
        uint64_t random = (++g->ticks + launch->seed) * UINT64_C(0x9E3779B97F4A7C15) >> 32;
        for (int i = 0; i < count; i++)
            take_turn(&waves[((random & 1 ? i : count - 1 - i) + random / 2) % (uint64_t)count]);
        if (g->ticks % TURNS_BETWEEN_POLLS == 0 && launch->interrupted && launch->interrupted(launch->context))
            tp_fail(g->s, FAIL_PYTHON, NULL, "interrupted");
    } while (pass_barrier(g, waves, count));
}

static void fill(Wave *w, int slot, uint64_t value) {
    EVERY_LANE (w)
        w->slots[(ptrdiff_t)slot * w->lanes + l] = value;
}

static void set_up_wave(Group *g, Wave *w, int index) {
    const AmdProgram *p = g->program;
    *w = (Wave){.group = g, .index = index, .lanes = p->lanes};
    w->slots = NEW_ARRAY(g->s, uint64_t, (size_t)p->slot_count * (size_t)p->lanes);
    w->private_memory = NEW_ARRAY(g->s, uint8_t, (size_t)p->private_bytes * (size_t)p->lanes);
    for (int i = 0; i < p->constants.count; i++)
        fill(w, p->constants.at[i].slot, p->constants.at[i].value);
    for (int i = 0; i < p->parameters.count; i++) {
        uint64_t value = 0;
        memcpy(&value, g->launch->params[i], amd_sim_parameter_bytes(p, i));
        fill(w, p->parameters.at[i].slot, value & ones(p->parameters.at[i].bits));
    }
}

static void set_up_memory(Group *g) {
    const SimLaunch *launch = g->launch;
    const AmdProgram *p = g->program;
    g->lds = NEW_ARRAY(g->s, uint8_t, launch->shared_bytes);
    g->touches = NEW_ARRAY(g->s, Touch, launch->shared_bytes);
    for (int i = 0; i < launch->buffer_count; i++)
        PUSH(g->s, g->buffers, launch->buffers[i]);
    for (int i = 0; i < p->data.count; i++)
        PUSH(g->s, g->buffers, p->data.at[i]);
    uintptr_t hidden = (uintptr_t)g->block_counts;
    PUSH(g->s, g->buffers, (SimBuffer){"the hidden arguments", hidden, hidden + sizeof g->block_counts, false});
    g->last_buffer = g->buffers.at;
    int most_results = 1;
    for (int i = 0; i < p->steps.count; i++)
        most_results = MAX(most_results, p->steps.at[i].output_count);
    g->spare = NEW_ARRAY(g->s, uint64_t, (size_t)most_results * MOST_LANES);
}

void amd_sim_run(Session *s, const AmdProgram *program, const SimLaunch *launch) {
    if (launch->threads < 1 || launch->threads > MOST_THREADS || launch->threads % program->lanes ||
        launch->shared_bytes < 0)
        tp_fail(s, FAIL_RUN, NULL, "a block has whole waves of %d lanes, and at most %d threads", program->lanes,
                MOST_THREADS);
    Group g = {.s = s, .program = program, .launch = launch, .interval = 1};
    for (int axis = 0; axis < 3; axis++)
        g.block_counts[axis] = (uint32_t)launch->grid[axis];
    set_up_memory(&g);
    int count = launch->threads / program->lanes;
    Wave *waves = NEW_ARRAY(s, Wave, count);
    for (int i = 0; i < count; i++)
        set_up_wave(&g, &waves[i], i);
    for (g.id[2] = 0; g.id[2] < launch->grid[2]; g.id[2]++)
        for (g.id[1] = 0; g.id[1] < launch->grid[1]; g.id[1]++)
            for (g.id[0] = 0; g.id[0] < launch->grid[0]; g.id[0]++)
                run_block(&g, waves, count);
}
