#include "launcher/overlaps.h"

/* From the lowest address of an element to the highest. */
static Interval span_of(const Arguments *a, int64_t value) {
    int64_t reach = value < MAX_MEASURED && a->measured >> value & 1 ? a->reaches[value] : 0;
    int64_t first = (int64_t)a->values[value], last = (int64_t)(a->values[value] + (uint64_t)reach);
    return reach < 0 ? (Interval){last, first} : (Interval){first, last};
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
