/* Gives out the slots of kept factors. Filling one that is not read again is a loss, so a key gets at first only a
 * label, unless most keys have come again: so far in this launch, or in the kernel's last. */
#include "backend_cpu/team.h"

static bool is_wanted(const Catalogue *catalogue, int64_t slot, int64_t count) {
    return slot < count && !memcmp(catalogue->labels[slot].key, catalogue->wanted, sizeof catalogue->wanted);
}

static uint16_t *guess_by_hash(Catalogue *catalogue) {
    uint64_t hash = 0;
    for (int i = 0; i < KEY_WORDS; i++)
        hash = (hash ^ hash >> 32 ^ catalogue->wanted[i]) * 0x9E3779B97F4A7C15U;
    return &catalogue->by_hash[(hash >> 40) % COUNT_OF(catalogue->by_hash)];
}

static bool pays(const Tally *tally) {
    return tally->found && tally->found >= tally->named;
}

int64_t tilepy_find_slot(Worker *worker, int64_t factor, Catalogue *catalogue, int64_t slots) {
    Tally *tally = &worker->tallies[factor];
    int64_t count = MIN(tally->named, slots), slot = (catalogue->last + 1) & (slots - 1);
    Label *labels = catalogue->labels;
    uint16_t *guess = is_wanted(catalogue, slot, count) ? NULL : guess_by_hash(catalogue);
    slot = guess ? *guess : slot;
    if (!guess || is_wanted(catalogue, slot, count)) {
        tally->found++;
        labels[slot].state = MAX(labels[slot].state, SLOT_TO_FILL);
    } else {
        bool paid = count < slots && worker->team->launch->kernel->paying_factors >> factor & 1;
        slot = *guess = (uint16_t)(tally->named++ & (slots - 1));
        memcpy(labels[slot].key, catalogue->wanted, sizeof catalogue->wanted);
        labels[slot].state = paid || pays(tally) ? SLOT_TO_FILL : SLOT_NAMED;
    }
    catalogue->last = (uint16_t)slot;
    return slot;
}

void slots_remember(const Worker *worker) {
    unsigned paying = 0;
    for (int factor = 0; factor < MOST_KEPT; factor++)
        paying |= (unsigned)pays(&worker->tallies[factor]) << factor;
    atomic_store_explicit(&worker->team->launch->kernel->paying_factors, paying, memory_order_relaxed);
}
