/* Merges an op into an equal one that dominates it. Layouts are part of equality, so it works at any stage. Loads merge
 * if no write, ordering op or loop lies between them: a reload after a loop is often there to save registers. */
#include "passes/passes.h"

typedef struct Entry {
    Op *op;
    uint32_t hash;
    int epoch;
    int earlier; /* in the bucket; entries count from 1 */
} Entry;

typedef struct Table {
    Compile *c;
    int *buckets;
    uint32_t mask;
    Entry *entries; /* a stack: those of a region go when it ends */
    int count;
    int hidden; /* entries up to this one belong to other threads */
    int epoch;  /* changes whenever memory may */
} Table;

static uint32_t hash_op(const Op *op) {
    uint64_t hash = op->code;
    for (int i = 0; i < op->operand_count; i++) {
        uint64_t mixed = ((uint64_t)op->operands[i]->id + 1) * 0x9E3779B97F4A7C15U;
        hash = op_is(op, COMMUTES) ? hash + (mixed ^ mixed >> 29) : hash * 31 + mixed;
    }
    const Type *type = (op->result_count ? op->results : op->operands)[0]->type;
    hash = hash * 31 + (uint64_t)op->attr[0] * 0xC2B2AE3D27D4EB4FU + type->scalar * 64 + (uint64_t)type->shape[0] * 977;
    return (uint32_t)((hash ^ hash >> 32) * 0x9E3779B97F4A7C15U >> 32);
}

static bool same_definitions(Value *const *a, Value *const *b, int count) {
    for (int i = 0; i < count; i++)
        if (a[i]->type != b[i]->type || a[i]->layout != b[i]->layout)
            return false;
    return true;
}

static bool same_form(const Op *a, const Op *b) {
    return a->code == b->code && a->operand_count == b->operand_count && a->result_count == b->result_count &&
           a->layout == b->layout && a->shared_offset == b->shared_offset &&
           !memcmp(a->attr, b->attr, sizeof a->attr) && same_definitions(a->results, b->results, a->result_count) &&
           (a->text == b->text || (a->text && b->text && !strcmp(a->text, b->text)));
}

/* Straight-line regions only, which combining functions mostly are. */
static bool same_region(Compile *c, const Region *a, const Region *b) {
    if (a->arg_count != b->arg_count)
        return false;
    Cloner pairs = {0};
    for (int i = 0; i < a->arg_count; i++)
        clone_bind(c, &pairs, a->args[i], b->args[i]);
    const Op *x = a->first, *y = b->first;
    for (; x && y; x = x->next, y = y->next) {
        if (x->region_count || !op_is(x, PURE | TERMINATOR) || !same_form(x, y))
            return false;
        for (int i = 0; i < x->operand_count; i++)
            if (clone_lookup(&pairs, x->operands[i]) != y->operands[i])
                return false;
        for (int i = 0; i < x->result_count; i++)
            clone_bind(c, &pairs, x->results[i], y->results[i]);
    }
    return !x && !y;
}

static bool same_op(Compile *c, const Op *a, const Op *b) {
    if (!same_form(a, b))
        return false;
    if (op_is(a, COMMUTES) && a->operands[0] == b->operands[1] && a->operands[1] == b->operands[0])
        return true;
    for (int i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i])
            return false;
    for (int r = 0; r < a->region_count; r++)
        if (!same_region(c, a->regions[r], b->regions[r]))
            return false;
    return true;
}

static bool is_plain_load(const Op *op) {
    return op->code == OP_LOAD && !op->attr[ATTR_VOLATILE] && op->attr[ATTR_CACHE] != CACHE_CV;
}

static bool may_change_memory(const Op *op) {
    if (op->code == OP_ASSUME || op->code == OP_ASSERT || op->code == OP_PRINT || op_is(op, PURE | TERMINATOR))
        return false;
    return op->region_count ? op->code != OP_IF && op->code != OP_BLOCK : ir_effects(op) & (WRITES | EFFECT);
}

static void merge_or_record(Table *t, Op *op, int epoch) {
    uint32_t hash = hash_op(op) + (uint32_t)epoch;
    int *bucket = &t->buckets[hash & t->mask];
    for (int at = *bucket; at > t->hidden; at = t->entries[at].earlier) {
        const Entry *entry = &t->entries[at];
        if (entry->hash == hash && entry->epoch == epoch && same_op(t->c, entry->op, op)) {
            for (int i = 0; i < op->result_count; i++)
                ir_replace(op->results[i], entry->op->results[i]);
            ir_remove(op);
            return;
        }
    }
    t->entries[++t->count] = (Entry){op, hash, epoch, *bucket};
    *bucket = t->count;
}

static void visit(Table *t, Region *region) {
    int count = t->count, hidden = t->hidden;
    if (op_is(region->owner, GPU))
        t->hidden = count;
    FOR_OPS (op, region) {
        for (int i = 0; i < op->operand_count; i++)
            op->operands[i] = ir_current(op->operands[i]);
        t->epoch += may_change_memory(op);
        for (int r = 0; r < op->region_count; r++)
            visit(t, op->regions[r]);
        if (is_plain_load(op))
            merge_or_record(t, op, t->epoch);
        else if ((op->result_count && op_is_function(op)) || op->code == OP_ASSERT)
            merge_or_record(t, op, 0);
    }
    for (; t->count > count; t->count--)
        t->buckets[t->entries[t->count].hash & t->mask] = t->entries[t->count].earlier;
    t->hidden = hidden;
}

void pass_cse(Compile *c) {
    Table table = {.c = c, .mask = (1U << log2_ceil((uint64_t)c->op_count)) - 1};
    table.buckets = NEW_ARRAY(&c->s, int, table.mask + 1);
    table.entries = NEW_ARRAY(&c->s, Entry, c->op_count + 1);
    visit(&table, c->kernel->regions[0]);
}
