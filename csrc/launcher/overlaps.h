/* A plan sees only addresses, so its PLAN_APART passes two views that start apart and overlap. This finds those. */
#ifndef TP_LAUNCHER_OVERLAPS_H
#define TP_LAUNCHER_OVERLAPS_H

#include "launcher/arguments.h"

#include "ir/plan.h"

/* The features of the guards that overlapping tensors fail. */
uint64_t overlaps_find(const Plan *plan, const Arguments *a);

#endif
