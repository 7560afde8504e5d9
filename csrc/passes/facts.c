/* Finds the facts of a whole kernel. Loop-carried values start from their initial facts and are weakened, in rounds
 * over the kernel, until they hold on every trip. After a fixed number of rounds nothing is claimed of them. */
#include <inttypes.h>

#include "passes/fact.h"
#include "passes/guards.h"
#include "passes/passes.h"

enum { MOST_ROUNDS = 10, MOST_HOPES = 64 };

typedef struct Entry {
    Fact *fact;
    Fact *assumed;
    int defined_at;        /* in program order */
    int hopes[HOPE_KINDS]; /* 1 + its bit in Fact.hopes; -1 if refused; 0 if not asked yet */
} Entry;

typedef struct Bound {
    Value *value;
    int64_t least;
} Bound;

struct Facts {
    Compile *c;
    VEC(Entry) entries; /* by Value.id */
    bool changed;
    Facts *proved;  /* set in hopeful facts */
    Facts *hopeful; /* made on demand */
    bool hope_helps;
    VEC(Bound) hopes;
};

Compile *facts_compile(const Facts *facts) {
    return facts->c;
}

static Entry *entry_of(Facts *facts, const Value *value) {
    while (facts->entries.count <= value->id)
        PUSH(&facts->c->s, facts->entries, (Entry){0});
    return &facts->entries.at[value->id];
}

static void record(Facts *facts, Value *value, Fact fact) {
    Entry *entry = entry_of(facts, value);
    if (entry->assumed) {
        Interval range = {MAX(fact.range.least, entry->assumed->range.least),
                          MIN(fact.range.most, entry->assumed->range.most)};
        fact.range = range.least <= range.most ? range : fact.range;
        fact.rest = entry->assumed->rest.bits > fact.rest.bits ? entry->assumed->rest : fact.rest;
        fact_tighten(&fact, value->type);
    }
    if (!entry->fact)
        entry->fact = NEW(&facts->c->s, Fact);
    *entry->fact = fact;
}

static Fact derive(Facts *facts, Value *value) {
    if (value->op)
        return value->op->region_count || value->type->shared ? fact_unknown(value->type) : fact_derive(facts, value);
    Op *owner = value->region->owner;
    if (owner->code == OP_FOR && !value->index)
        return fact_of_loop_index(value->type, fact_of(facts, owner->operands[FOR_START]),
                                  fact_of(facts, owner->operands[FOR_STOP]), fact_of(facts, owner->operands[FOR_STEP]));
    Fact fact = fact_unknown(value->type);
    if (owner->code == OP_KERNEL && !scalar_is_float(value->type->scalar)) {
        int zeros = __builtin_ctz((unsigned)facts->c->params.at[value->index].multiple_of);
        fact.rest.bits = MIN(zeros, scalar_bits(value->type->scalar));
        fact_tighten(&fact, value->type);
    }
    return fact;
}

const Fact *fact_of(Facts *facts, Value *value) {
    value = ir_current(value);
    if (!entry_of(facts, value)->fact)
        record(facts, value, derive(facts, value));
    return entry_of(facts, value)->fact;
}

/* ---- Assumptions ---- */

/* A promise holds of a value everywhere only if every path from its definition reaches the promise. */
static Fact *assumed_of(Facts *facts, Value *value, const Op *assume, int last_escape) {
    while (value_from(value, OP_HINT) || (value_from(value, OP_SEXT) && value->op->operands[0]->type->scalar != TY_I1))
        value = ir_current(value->op->operands[0]);
    Entry *entry = entry_of(facts, value);
    if ((value->op ? value->op->parent : value->region) != assume->parent || entry->defined_at < last_escape ||
        !scalar_is_int(value->type->scalar) || value->type->scalar == TY_I1)
        return NULL;
    if (!entry->assumed) {
        entry->assumed = NEW(&facts->c->s, Fact);
        *entry->assumed = fact_unknown(value->type);
    }
    return entry->assumed;
}

static void assume_multiple(Facts *facts, Value *zero, const Op *assume, int last_escape) {
    int64_t by;
    bool divides = value_from(zero, OP_SREM) || value_from(zero, OP_UREM);
    if (!(divides || value_from(zero, OP_AND)) || !ir_as_const(ir_current(zero->op->operands[1]), &by) || by <= 0)
        return;
    Fact *fact = assumed_of(facts, ir_current(zero->op->operands[0]), assume, last_escape);
    if (fact)
        fact->rest.bits = MAX(fact->rest.bits, MIN(__builtin_ctzll((uint64_t)(divides ? by : ~by)), 7));
}

static void assume(Facts *facts, Value *condition, const Op *op, int last_escape, int depth) {
    static const Predicate mirrored[] = {CMP_EQ, CMP_NE, CMP_GT, CMP_GE, CMP_LT, CMP_LE};
    if (value_from(condition, OP_AND) && depth < 4)
        for (int i = 0; i < 2; i++)
            assume(facts, ir_current(condition->op->operands[i]), op, last_escape, depth + 1);
    if (!value_from(condition, OP_CMP) || condition->op->attr[0] >= CMP_ULT)
        return;
    for (int side = 0; side < 2; side++) {
        Value *value = ir_current(condition->op->operands[side]);
        Predicate predicate = side ? mirrored[condition->op->attr[0]] : (Predicate)condition->op->attr[0];
        int64_t bound;
        if (!ir_as_const(ir_current(condition->op->operands[1 - side]), &bound) || bound == INT64_MIN ||
            bound == INT64_MAX)
            continue;
        if (predicate == CMP_EQ && !bound)
            assume_multiple(facts, value, op, last_escape);
        Fact *fact = assumed_of(facts, value, op, last_escape);
        if (fact && (predicate == CMP_EQ || predicate == CMP_GT || predicate == CMP_GE))
            fact->range.least = MAX(fact->range.least, bound + (predicate == CMP_GT));
        if (fact && (predicate == CMP_EQ || predicate == CMP_LT || predicate == CMP_LE))
            fact->range.most = MIN(fact->range.most, bound - (predicate == CMP_LT));
    }
}

static void find_assumptions(Facts *facts) {
    int now = 0;
    /* By Op.id: when control last could leave one of the op's regions early. */
    int *escape = NEW_ARRAY(&facts->c->s, int, facts->c->op_count);
    FOR_OPS_DEEP (op, facts->c->kernel) {
        now++;
        for (int i = 0; i < op->result_count; i++)
            entry_of(facts, op->results[i])->defined_at = now;
        for (int i = 0; op->region_count && i < op->regions[0]->arg_count; i++)
            entry_of(facts, op->regions[0]->args[i])->defined_at = now;
        for (Op *left = op; op->target && left != op->target; left = left->parent->owner)
            escape[left->parent->owner->id] = now;
        if (op->code == OP_ASSUME)
            assume(facts, ir_current(op->operands[0]), op, escape[op->parent->owner->id], 0);
    }
}

/* ---- Control flow ---- */

static void flow(Facts *facts, Value *from, Value *to, bool backward) {
    Fact fact = *fact_of(facts, from);
    const Fact *known = entry_of(facts, to)->fact;
    if (!known) {
        record(facts, to, fact);
        return;
    }
    Fact old = *known;
    fact = fact_either(&old, &fact);
    if (backward) {
        Interval whole = fact_unknown(to->type).range;
        if (fact.range.least < old.range.least)
            fact.range.least = fact.range.least >= 0 ? 0 : whole.least;
        if (fact.range.most > old.range.most)
            fact.range.most = whole.most;
        fact_tighten(&fact, to->type);
    }
    record(facts, to, fact);
    facts->changed |= backward && (known->known != old.known || known->rest.bits != old.rest.bits ||
                                   known->range.least != old.range.least || known->range.most != old.range.most ||
                                   known->hopes != old.hopes);
}

static void enter_loop(Facts *facts, Op *loop, bool give_up) {
    bool counted = loop->code == OP_FOR;
    Value **args = loop->regions[0]->args;
    if (counted)
        record(facts, args[0], derive(facts, args[0]));
    for (int i = counted; i < loop->regions[0]->arg_count; i++) {
        Value *initial = loop->operands[counted ? FOR_INITIAL + i - 1 : i];
        if (give_up)
            record(facts, args[i], fact_unknown(initial->type));
        else
            flow(facts, initial, args[i], false);
        if (counted)
            flow(facts, initial, loop->results[i - 1], false);
    }
}

static void leave(Facts *facts, Op *op) {
    Op *target = op->target;
    bool counted = target->code == OP_FOR;
    if (!counted && target->code != OP_LOOP && target->code != OP_IF && target->code != OP_BLOCK)
        return;
    for (int i = 0; i < op->operand_count; i++)
        if (op->code == OP_EXIT || counted)
            flow(facts, op->operands[i], target->results[i], false);
    for (int i = 0; op->code == OP_NEXT && i < op->operand_count; i++)
        flow(facts, op->operands[i], target->regions[0]->args[i + counted], true);
}

static Facts *solve(Compile *c, Facts *proved) {
    Facts *facts = NEW(&c->s, Facts);
    facts->c = c;
    facts->proved = proved;
    find_assumptions(facts);
    facts->changed = true;
    for (int round = 0; facts->changed && round <= MOST_ROUNDS; round++) {
        facts->changed = false;
        FOR_OPS_DEEP (op, c->kernel) {
            if (op->code == OP_FOR || op->code == OP_LOOP)
                enter_loop(facts, op, round == MOST_ROUNDS);
            else if (op_is(op, TERMINATOR))
                leave(facts, op);
            else if (!op->region_count)
                for (int i = 0; i < op->result_count; i++)
                    record(facts, op->results[i], derive(facts, op->results[i]));
        }
    }
    return facts;
}

Facts *facts_find(Compile *c) {
    return solve(c, NULL);
}

/* ---- Hopes ---- */

static bool guard_bound(Guards *g, Bound bound) {
    return guards_require(g, FEATURE_SIGNS, guards_value(g, bound.value), bound.least, INT64_MAX);
}

uint64_t facts_hope(Facts *facts, Value *value, Hope hope) {
    facts->hope_helps = true;
    if (!facts->proved)
        return 0;
    Bound bound = {ir_current(value), hoped_least(hope)};
    if (!entry_of(facts, bound.value)->hopes[hope]) {
        Guards trial = guards_begin(facts->proved);
        bool allowed = facts->hopes.count < MOST_HOPES && guard_bound(&trial, bound);
        guards_undo(&trial);
        if (allowed)
            PUSH(&facts->c->s, facts->hopes, bound);
        entry_of(facts, bound.value)->hopes[hope] = allowed ? facts->hopes.count : -1;
    }
    int number = entry_of(facts, bound.value)->hopes[hope];
    return number > 0 ? (uint64_t)1 << (number - 1) : 0;
}

Facts *facts_hopeful(Facts *facts) {
    if (facts->proved || !facts->hope_helps || !feature_on(facts->c, FEATURE_SIGNS))
        return facts;
    if (!facts->hopeful)
        facts->hopeful = solve(facts->c, facts);
    return facts->hopeful;
}

bool facts_rely_on(Facts *facts, uint64_t hopes) {
    if (!hopes)
        return true;
    facts = facts_hopeful(facts);
    Guards g = guards_begin(facts->proved);
    for (int i = 0; i < facts->hopes.count; i++)
        if (hopes >> i & 1 && !guard_bound(&g, facts->hopes.at[i])) {
            guards_undo(&g);
            return false;
        }
    return true;
}

/* ---- Questions ---- */

Interval facts_range(Facts *facts, Value *value) {
    return fact_of(facts, value)->range;
}

int facts_constancy(Facts *facts, Value *value, int axis) {
    return 1 << fact_run_bits(fact_of(facts, value), value->type, axis, 0);
}

void pass_show_facts(Compile *c) {
    Facts *facts = facts_find(c);
    FOR_OPS_DEEP (op, c->kernel) {
        if (op->code != OP_PRINT || op->operand_count != 1)
            continue;
        const Fact *fact = fact_of(facts, op->operands[0]);
        Text text = {0};
        text_printf(&c->s, &text, "range %" PRId64 " %" PRId64 " rest %" PRIu64 " bits %d steps", fact->range.least,
                    fact->range.most, fact->rest.value, fact->rest.bits);
        for (int bit = 0; bit < MIN(type_index_bits(op->operands[0]->type), MAX_TILE_BITS); bit++)
            if (fact->known >> bit & 1)
                text_printf(&c->s, &text, " %" PRId64, fact->step[bit]);
            else
                text_printf(&c->s, &text, " ?");
        op->text = text.data;
    }
}
