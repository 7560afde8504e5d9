#include "launcher/overlaps.h"

/* From the lowest byte to the highest. */
static Interval span_of(const Arguments *a, int64_t value) {
    ByteSpan span = value < MAX_MEASURED && a->measured >> value & 1 ? a->spans[value] : (ByteSpan){0, 0};
    uint64_t address = a->values[value];
    return (Interval){(int64_t)(address + (uint64_t)span.begin), (int64_t)(address + (uint64_t)MAX(span.end - 1, 0))};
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
