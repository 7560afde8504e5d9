/* Reductions and scans. The operands are evaluated in the loops that combine them. */
#include "backend_cpu/cpu.h"
#include "passes/exchange.h"

enum {
    LATENCY_BITS = 2, /* a light reduction takes several vectors at once, so that its steps overlap */
    LIGHT = 24,
};

/* The order has the lanes, then the rest of the axis, then the other bits. */
typedef struct Combiner {
    Cpu *k;
    Op *op;
    int count, lane_bits, inner_bits;
    uint32_t axis;
    Order natural, order;
    Place place;
    Reg *totals; /* variables */
    Reg *args;   /* the region's: the earlier values, then the later */
} Combiner;

static Combiner plan(Cpu *k, Op *op, int lane_bits) {
    Value *first = op->operands[0];
    Combiner c = {.k = k, .op = op, .count = op->operand_count, .natural = cpu_natural_order(k, first)};
    c.axis = type_axis_mask(first->type, (int)op->attr[ATTR_AXIS]);
    c.lane_bits = cpu_region_takes_vectors(op->regions[0]) ? MIN(lane_bits, c.natural.bits) : 0;
    c.place = cpu_lanes_of(&c.natural, c.lane_bits);
    uint32_t lanes = cpu_lane_mask(&c.place);
    Order axis_first = cpu_order_first(&c.natural, c.axis | lanes);
    c.order = cpu_order_first(&axis_first, lanes);
    c.inner_bits = __builtin_popcount(c.axis & ~lanes);
    c.totals = NEW_ARRAY(&k->c->s, Reg, c.count);
    c.args = NEW_ARRAY(&k->c->s, Reg, 2 * c.count);
    for (int i = 0; i < c.count; i++)
        c.totals[i] = cpu_variable(k, cpu_vector_type(cpu_type(k, op->operands[i]->type->scalar), 1 << c.lane_bits));
    return c;
}

static void open_outer_loop(Combiner *c) {
    int first = c->lane_bits + c->inner_bits;
    cpu_loop(c->k, &c->place, &c->order, first, c->order.bits - first);
}

/* Opens the loop along the axis and evaluates the later values. Returns whether there are earlier ones. */
static Reg open_inner_loop(Combiner *c) {
    Cpu *k = c->k;
    cpu_loop(k, &c->place, &c->order, c->lane_bits, c->inner_bits);
    cpu_prefetch(k);
    for (int i = 0; i < c->count; i++)
        c->args[c->count + i] = cpu_evaluate_lanes(k, c->op->operands[i], &c->place);
    return test_int(k->e, LLVMIntNE, k->scope->index, 0);
}

/* Replaces the later values by their combination with the earlier. */
static void combine(const Combiner *c) {
    Reg *later = c->args + c->count;
    int lanes = cpu_lanes(later[0]);
    cpu_apply_region(c->k, c->op->regions[0], c->args, later);
    for (int i = 0; i < c->count; i++)
        later[i] = cpu_spread(c->k, later[i], lanes);
}

/* Takes the later values into the totals. If not NULL, `picks` shuffles the old totals first. */
static void accumulate(const Combiner *c, Reg has_earlier, const int *picks) {
    Cpu *k = c->k;
    Reg *later = c->args + c->count;
    for (int i = 0; i < c->count; i++) {
        c->args[i] = cpu_get(k, c->totals[i]);
        cpu_set(k, c->totals[i], later[i]);
    }
    if (LLVMIsNull(has_earlier))
        return;
    Branch branch = cpu_if(k, has_earlier, ODDS_LIKELY);
    for (int i = 0; picks && i < c->count; i++)
        c->args[i] = cpu_shuffle(k, c->args[i], NULL, 1 << c->lane_bits, picks);
    combine(c);
    for (int i = 0; i < c->count; i++)
        cpu_set(k, c->totals[i], later[i]);
    cpu_end_if(k, &branch);
}

/* ---- Reductions ---- */

/* Halves the later values: the lanes with this bit clear are combined with the others. */
static void fold_lanes(const Combiner *c, int bit) {
    Reg *later = c->args + c->count;
    int half = cpu_lanes(later[0]) / 2, low[MAX_LANES], high[MAX_LANES];
    for (int lane = 0; lane < half; lane++) {
        low[lane] = (lane >> bit << (bit + 1)) | (lane & ((1 << bit) - 1));
        high[lane] = low[lane] | 1 << bit;
    }
    for (int i = 0; i < c->count; i++) {
        c->args[i] = cpu_shuffle(c->k, later[i], NULL, half, low);
        later[i] = cpu_shuffle(c->k, later[i], NULL, half, high);
    }
    combine(c);
}

/* From the lowest bit up, each step combines neighbouring runs. */
static void fold_in_order(const Combiner *c) {
    for (int bit = 0, folded = 0; bit < c->lane_bits; bit++)
        if (c->axis >> c->order.at[bit] & 1)
            fold_lanes(c, bit - folded++);
}

static int bit_without_axis(const Combiner *c, int bit) {
    return bit - __builtin_popcount(c->axis & ((1U << bit) - 1));
}

static Order result_order(const Combiner *c) {
    Order order = {0};
    for (int i = 0; i < c->natural.bits; i++)
        if (!(c->axis >> c->natural.at[i] & 1))
            order.at[order.bits++] = (int8_t)bit_without_axis(c, c->natural.at[i]);
    return order;
}

static Place result_place(const Combiner *c) {
    Place place = {.lane_bits = __builtin_popcount(cpu_lane_mask(&c->place) & ~c->axis)};
    for (int bit = 0; bit < c->order.bits; bit++)
        if (!(c->axis >> bit & 1))
            place.from[bit_without_axis(c, bit)] = c->place.from[bit];
    return place;
}

void cpu_lower_reduce(Cpu *k, Op *op) {
    bool ordered = combining_of(op) == COMBINE_ORDERED;
    bool light = !ordered && op->operand_count == 1 &&
                 (k->tiles[op->operands[0]->id] || k->usage[op->operands[0]->id].fused_weight <= LIGHT);
    const Type *type = op->operands[0]->type;
    bool is_long = type_axis_bits(type, (int)op->attr[ATTR_AXIS]) >= k->lane_bits + LATENCY_BITS;
    Combiner c = plan(k, op, k->lane_bits + (light && is_long ? LATENCY_BITS : 0));
    Order order = result_order(&c);
    for (int i = 0; i < c.count && op->results[0]->type->rank; i++)
        k->tiles[op->results[i]->id] = cpu_define_tile(k, op->results[i], &order, NULL);
    open_outer_loop(&c);
    Reg has_earlier = open_inner_loop(&c);
    if (ordered) { /* a total for each lane would pass over the other lanes' elements */
        fold_in_order(&c);
        for (int i = 0; i < c.count; i++)
            c.totals[i] = cpu_variable(k, LLVMTypeOf(c.args[c.count + i]));
    }
    accumulate(&c, has_earlier, NULL);
    cpu_end_loop(k);
    Reg *results = c.args + c.count;
    for (int i = 0; i < c.count; i++)
        results[i] = cpu_get(k, c.totals[i]);
    for (int bit = c.lane_bits - 1; !ordered && bit >= 0; bit--)
        if (c.axis >> c.order.at[bit] & 1)
            fold_lanes(&c, bit);
    Place place = result_place(&c);
    for (int i = 0; i < c.count; i++)
        if (op->results[i]->type->rank)
            cpu_write(k, k->tiles[op->results[i]->id], &place, results[i]);
        else
            k->scalars[op->results[i]->id] = results[i];
    cpu_end_loop(k);
}

/* ---- Scans ---- */

/* Sklansky's step: the second half of each group of lanes takes in the last of the first half. `below` are the lane
 * bits of the axis that are done. */
static void scan_lanes(const Combiner *c, int bit, int below) {
    Cpu *k = c->k;
    Reg *later = c->args + c->count, *before = tp_copy(&k->c->s, (const void *)later, sizeof(Reg) * (size_t)c->count);
    int lanes = 1 << c->lane_bits, reversed = c->op->attr[SCAN_REVERSE] ? below | 1 << bit : 0;
    int earlier[MAX_LANES], kept[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        earlier[lane] = ((lane & ~(1 << bit)) | below) ^ reversed;
        kept[lane] = lane + ((lane ^ reversed) >> bit & 1) * lanes;
    }
    for (int i = 0; i < c->count; i++)
        c->args[i] = cpu_shuffle(k, later[i], NULL, lanes, earlier);
    combine(c);
    for (int i = 0; i < c->count; i++)
        later[i] = cpu_shuffle(k, before[i], later[i], lanes, kept);
}

void cpu_lower_scan(Cpu *k, Op *op) {
    Combiner c = plan(k, op, k->lane_bits);
    for (int i = 0; i < c.count; i++)
        k->tiles[op->results[i]->id] = cpu_define_tile(k, op->results[i], &c.natural, NULL);
    if (op->attr[SCAN_REVERSE])
        c.place.flip = c.axis & ~cpu_lane_mask(&c.place);
    open_outer_loop(&c);
    Reg has_earlier = open_inner_loop(&c);
    int done = 0, last[MAX_LANES];
    for (int bit = 0; bit < c.lane_bits; bit++)
        if (c.axis >> c.order.at[bit] & 1) {
            scan_lanes(&c, bit, done);
            done |= 1 << bit;
        }
    for (int lane = 0; lane < 1 << c.lane_bits; lane++)
        last[lane] = op->attr[SCAN_REVERSE] ? lane & ~done : lane | done;
    accumulate(&c, has_earlier, last);
    for (int i = 0; i < c.count; i++)
        cpu_write(k, k->tiles[op->results[i]->id], &c.place, cpu_get(k, c.totals[i]));
    cpu_end_sweep(k);
}
