#include "launcher/overlaps.h"

/* From the lowest byte to the highest. */
static Interval span_of(const Arguments *a, int64_t value) {
    uint64_t address = a->values[value];
    if (value >= MAX_MEASURED || !(a->measured >> value & 1))
        return (Interval){(int64_t)address, (int64_t)address};
    return (Interval){(int64_t)(address + (uint64_t)a->spans[value].begin),
                      (int64_t)(address + (uint64_t)MAX(a->spans[value].end - 1, 0))};
}

uint64_t overlaps_find(const Plan *plan, const Arguments *a) {
    uint64_t failed = 0;
    for (int i = 0; i < plan->guard_count; i++) {
        const PlanNode *node = &plan->nodes[plan->guards[i].node];
        if (node->op != PLAN_APART || plan->nodes[node->x].op != PLAN_PARAM || plan->nodes[node->y].op != PLAN_PARAM)
            continue;
        Interval x = span_of(a, plan->nodes[node->x].value), y = span_of(a, plan->nodes[node->y].value);
        if (x.least <= y.most && y.least <= x.most)
            failed |= plan->guards[i].feature;
    }
    return failed;
}
