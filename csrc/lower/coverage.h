/* Whether a mask holds for a group of neighbouring elements, found without evaluating it for each. */
#ifndef TP_LOWER_COVERAGE_H
#define TP_LOWER_COVERAGE_H

#include "lower/lower.h"

/* If `all` holds, every element's mask does; if `any` does not, none does. Both are i1. */
typedef struct Coverage {
    Reg all, any;
} Coverage;

/* The group starts at a register offset and spans the register bits `bits`, which are adjacent. */
Coverage lower_coverage(Lower *l, Value *mask, const Layout *layout, uint32_t offset, uint32_t bits);

#endif
