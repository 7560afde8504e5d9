/* Interval arithmetic for launch plans. Bounds are worked out in 128 bits, so a wrap is seen and never happens. */
#include "ir/plan.h"

#include "support/session.h"

typedef __int128 Wide;

static Interval whole_range(int bits) {
    int64_t most = bits > 0 && bits < 64 ? (INT64_C(1) << (bits - 1)) - 1 : INT64_MAX;
    return (Interval){-most - 1, most};
}

static Interval fit(Wide least, Wide most, int bits) {
    Interval whole = whole_range(bits);
    return least < whole.least || most > whole.most ? whole : (Interval){(int64_t)least, (int64_t)most};
}

static Interval fit_corners(Wide a, Wide b, Wide c, Wide d, int bits) {
    return fit(MIN(MIN(a, b), MIN(c, d)), MAX(MAX(a, b), MAX(c, d)), bits);
}

static Wide quotient(int64_t x, int64_t y) {
    return y == -1 ? -(Wide)x : x / y;
}

static Interval divide(Interval x, Interval y, int bits) {
    if (y.least <= 0 && y.most >= 0)
        return whole_range(bits);
    return fit_corners(quotient(x.least, y.least), quotient(x.least, y.most), quotient(x.most, y.least),
                       quotient(x.most, y.most), bits);
}

/* The remainder has the dividend's sign and is smaller in size than the divisor. */
static Interval remainder_of(Interval x, Interval y, int bits) {
    if (y.least <= 0 && y.most >= 0)
        return whole_range(bits);
    Wide smallest = y.least > 0 ? y.least : -(Wide)y.most, largest = y.least > 0 ? y.most : -(Wide)y.least;
    if (x.least > -smallest && x.most < smallest)
        return x;
    if (y.least == y.most && quotient(x.least, y.least) == quotient(x.most, y.least)) {
        Wide taken = quotient(x.least, y.least) * y.least;
        return fit(x.least - taken, x.most - taken, bits);
    }
    return fit(x.least >= 0 ? 0 : MAX(x.least, 1 - largest), x.most <= 0 ? 0 : MIN(x.most, largest - 1), bits);
}

static Interval combine(const PlanNode *node, Interval x, Interval y) {
    switch (node->op) {
    case PLAN_HULL: return (Interval){MIN(x.least, y.least), MAX(x.most, y.most)};
    case PLAN_ADD: return fit((Wide)x.least + y.least, (Wide)x.most + y.most, node->bits);
    case PLAN_SUB: return fit((Wide)x.least - y.most, (Wide)x.most - y.least, node->bits);
    case PLAN_MUL:
        return fit_corners((Wide)x.least * y.least, (Wide)x.least * y.most, (Wide)x.most * y.least,
                           (Wide)x.most * y.most, node->bits);
    case PLAN_SDIV: return divide(x, y, node->bits);
    case PLAN_SREM: return remainder_of(x, y, node->bits);
    case PLAN_SMIN: return (Interval){MIN(x.least, y.least), MIN(x.most, y.most)};
    case PLAN_SMAX: return (Interval){MAX(x.least, y.least), MAX(x.most, y.most)};
    case PLAN_APART: return (Interval){x.least != y.least, x.least != y.least};
    default: return whole_range(node->bits);
    }
}

uint64_t plan_evaluate(const Plan *plan, const uint64_t *params, const int64_t grid[3], Interval *values) {
    for (int i = 0; i < plan->node_count; i++) {
        const PlanNode *node = &plan->nodes[i];
        switch (node->op) {
        case PLAN_CONST: values[i] = (Interval){node->value, node->value}; break;
        case PLAN_PARAM: {
            int unused = -node->bits & 63;
            int64_t value = (int64_t)(params[node->value] << unused) >> unused;
            values[i] = (Interval){value, value};
            break;
        }
        case PLAN_PROGRAM_ID: values[i] = (Interval){0, MAX(grid[node->value] - 1, 0)}; break;
        case PLAN_NUM_PROGRAMS: values[i] = (Interval){grid[node->value], grid[node->value]}; break;
        case PLAN_TRUNC: values[i] = fit(values[node->x].least, values[node->x].most, node->bits); break;
        default: values[i] = combine(node, values[node->x], values[node->y]);
        }
    }
    uint64_t failed = 0;
    for (int i = 0; i < plan->guard_count; i++) {
        const Guard *guard = &plan->guards[i];
        if (values[guard->node].least < guard->allowed.least || values[guard->node].most > guard->allowed.most)
            failed |= guard->feature;
    }
    return failed;
}

void plan_count_blocks(const Plan *plan, const int64_t grid[3], int64_t resident_blocks, int64_t blocks[3]) {
    blocks[0] = grid[0] * MAX(plan->spread, 1);
    blocks[1] = grid[1];
    blocks[2] = grid[2];
    if (plan->persistent) {
        int64_t cluster = MAX(plan->cluster, 1);
        Wide wanted = (Wide)blocks[0] * blocks[1] * blocks[2];
        blocks[0] = MAX((int64_t)MIN(wanted, resident_blocks) / cluster, 1) * cluster;
        blocks[1] = blocks[2] = 1;
    }
}
