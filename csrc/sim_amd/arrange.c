/* Decides where the lanes of a wave meet again after a branch, and which values share a slot. */
#include "sim_amd/program.h"

typedef VEC(int) Numbers;

typedef struct Ranking {
    AmdProgram *program;
    Numbers *sources; /* of each stretch */
    bool *seen;
    int next;
} Ranking;

static int last_step(const AmdProgram *p, int stretch) {
    return (stretch + 1 < p->stretches.count ? p->stretches.at[stretch + 1].first : p->steps.count) - 1;
}

static void rank_backwards(Ranking *r, int stretch) {
    if (r->seen[stretch])
        return;
    r->seen[stretch] = true;
    for (int i = 0; i < r->sources[stretch].count; i++)
        rank_backwards(r, r->sources[stretch].at[i]);
    r->program->stretches.at[stretch].rank = r->next++;
}

/* In a postorder from the return, a stretch follows all that must pass through it. Dead ends come first. */
static void rank_stretches(Session *s, AmdProgram *p, Numbers *sources) {
    int count = p->stretches.count;
    Ranking r = {p, sources, NEW_ARRAY(s, bool, count), count};
    for (int i = 0; i < count; i++)
        p->stretches.at[i].rank = i;
    for (int i = 0; i < count; i++)
        if (p->steps.at[last_step(p, i)].action == DO_RETURN)
            rank_backwards(&r, i);
}

typedef struct Life {
    int first, last; /* steps, from 1; a preset slot starts at 0 */
    int place;       /* its new number, plus 1 */
    int next_ending; /* another slot with the same `last`, plus 1 */
} Life;

/* A value from before a loop that is used in it lives to the loop's end. */
static void extend_over_loops(const AmdProgram *p, const Numbers *sources, Life *lives) {
    for (int head = 0; head < p->stretches.count; head++)
        for (int i = 0; i < sources[head].count; i++) {
            int begin = p->stretches.at[head].first + 1, end = last_step(p, sources[head].at[i]) + 1;
            for (Life *life = lives; end >= begin && life < lives + p->slot_count; life++)
                if (life->first < begin && life->last >= begin)
                    life->last = MAX(life->last, end);
        }
}

static Life *measure_lives(Session *s, const AmdProgram *p, const Numbers *sources) {
    Life *lives = NEW_ARRAY(s, Life, p->slot_count);
    for (int at = 1; at <= p->steps.count; at++) {
        const WaveStep *step = &p->steps.at[at - 1];
        for (int i = 0; i < step->input_count + step->output_count; i++) {
            Life *life = &lives[step->inputs[i]];
            life->first = life->last ? life->first : at;
            life->last = at;
        }
    }
    extend_over_loops(p, sources, lives);
    return lives;
}

static void keep(AmdProgram *p, Life *lives, int *slot) {
    lives[*slot] = (Life){.place = p->slot_count + 1};
    *slot = p->slot_count++;
}

/* No result shares a slot with an input of its own step. */
static void share_slots(Session *s, AmdProgram *p, Life *lives) {
    p->slot_count = 0;
    for (int i = 0; i < p->constants.count; i++)
        keep(p, lives, &p->constants.at[i].slot);
    for (int i = 0; i < p->parameters.count; i++)
        keep(p, lives, &p->parameters.at[i].slot);
    int *ending = NEW_ARRAY(s, int, p->steps.count + 1);
    Numbers unused = {0};
    for (int at = 1; at <= p->steps.count; at++) {
        WaveStep *step = &p->steps.at[at - 1];
        for (int i = 0; i < step->input_count + step->output_count; i++) {
            Life *life = &lives[step->inputs[i]];
            if (!life->place) {
                life->place = unused.count ? unused.at[--unused.count] : ++p->slot_count;
                life->next_ending = ending[life->last];
                ending[life->last] = step->inputs[i] + 1;
            }
            step->inputs[i] = life->place - 1;
        }
        for (int slot = ending[at]; slot; slot = lives[slot - 1].next_ending)
            PUSH(s, unused, lives[slot - 1].place);
    }
}

void amd_sim_arrange(Session *s, AmdProgram *program) {
    Numbers *sources = NEW_ARRAY(s, Numbers, program->stretches.count);
    for (int i = 0; i < program->stretches.count; i++) {
        const WaveStep *last = &program->steps.at[last_step(program, i)];
        for (int k = 0; last->action == DO_BRANCH && k < last->variant; k++)
            PUSH(s, sources[last->targets[k]], i);
    }
    rank_stretches(s, program, sources);
    share_slots(s, program, measure_lives(s, program, sources));
}
