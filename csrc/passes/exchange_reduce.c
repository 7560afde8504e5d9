/* Plans reductions: in each thread, then in each warp, then across warps behind one barrier. A region that is not known
 * to commute takes the bits of the axis from the lowest up, so that it only ever combines neighbouring runs. */
#include "passes/exchange.h"

enum { CHAIN_BITS = 3, MAX_COMPARED_OPERANDS = 4, MAX_COMPARING_VALUES = 64 };
enum { LONG_OP_COST = 8, SECOND_BARRIER_COST = 40, SCRATCH_ALIGNMENT = 128, MOST_SCRATCH_OF_TWO_STAGES = 16384 };

/* ---- What a region does ---- */

Op *combining_op(const Op *op, int result) {
    const Region *region = op->regions[0];
    Op *made = region->last->operands[result]->op;
    Value *earlier = region->args[result], *later = region->args[op->operand_count + result];
    if (!made || !op_is(made, COMMUTES))
        return NULL;
    Value *x = made->operands[0], *y = made->operands[1];
    return (x == earlier && y == later) || (x == later && y == earlier) ? made : NULL;
}

/* A value of a region that only compares and selects: one of an operand's two arguments, or a truth value. */
typedef struct Sample {
    const Value *value;
    int operand; /* -1 for a truth value */
    int number;
} Sample;

typedef struct Samples {
    int count;
    Sample at[MAX_COMPARING_VALUES];
} Samples;

static const Sample *sample_of(Samples *samples, const Value *value) {
    for (int i = 0; i < samples->count; i++)
        if (samples->at[i].value == value)
            return &samples->at[i];
    int64_t bits;
    if (value->type->scalar != TY_I1 || !ir_as_const(value, &bits) || samples->count == MAX_COMPARING_VALUES)
        return NULL;
    samples->at[samples->count] = (Sample){value, -1, (int)bits};
    return &samples->at[samples->count++];
}

static bool sample_op(Samples *samples, const Op *op) {
    const Sample *in[3];
    if (op->code == OP_CONST)
        return true;
    if (op->operand_count < 2 || op->operand_count > 3 || op->result_count != 1)
        return false;
    for (int i = 0; i < op->operand_count; i++)
        if (!(in[i] = sample_of(samples, op->operands[i])))
            return false;
    const Sample *x = in[op->operand_count - 2], *y = in[op->operand_count - 1];
    if (x->operand != y->operand || samples->count == MAX_COMPARING_VALUES)
        return false;
    Sample out = {op->results[0], -1, 0};
    int a = x->number, b = y->number;
    switch (op->code) {
    case OP_SELECT:
        if (in[0]->operand >= 0)
            return false;
        out.operand = x->operand;
        out.number = in[0]->number ? a : b;
        break;
    case OP_CMP:
    case OP_FCMP:
        if (op->attr[0] > CMP_GE || (x->operand < 0 && op->attr[0] > CMP_NE)) {
            /* Signed and unsigned orders disagree, so a region may use only one of them. */
            return false;
        }
        out.number = (const int[]){a == b, a != b, (a < b), a <= b, (a > b), a >= b}[op->attr[0]];
        break;
    case OP_AND:
    case OP_OR:
    case OP_XOR:
        if (x->operand >= 0)
            return false;
        out.number = op->code == OP_AND ? a & b : op->code == OP_OR ? a | b : a ^ b;
        break;
    default: return false;
    }
    samples->at[samples->count++] = out;
    return true;
}

/* Runs the region with argument i set to bit i of `arguments`; returns a bit for each result, or -1. */
static int sample_region(const Op *op, int arguments) {
    const Region *region = op->regions[0];
    Samples samples = {0};
    for (int i = 0; i < region->arg_count; i++)
        samples.at[samples.count++] = (Sample){region->args[i], i % op->operand_count, arguments >> i & 1};
    for (const Op *inner = region->first; inner != region->last; inner = inner->next)
        if (!sample_op(&samples, inner))
            return -1;
    int results = 0;
    for (int i = 0; i < op->operand_count; i++) {
        const Sample *result = sample_of(&samples, region->last->operands[i]);
        if (!result || result->operand != i)
            return -1;
        results |= result->number << i;
    }
    return results;
}

/* What such a region does depends only on how each pair of arguments compares, so 0 and 1 try every case. */
static bool selects_symmetrically(const Op *op) {
    int count = op->operand_count;
    if (count > MAX_COMPARED_OPERANDS)
        return false;
    for (int earlier = 0; earlier < 1 << count; earlier++)
        for (int later = 0; later <= earlier; later++) {
            int results = sample_region(op, earlier | later << count);
            if (results < 0 || results != sample_region(op, later | earlier << count))
                return false;
        }
    return true;
}

Combining combining_of(const Op *op) {
    for (int i = 0; i < op->operand_count; i++)
        if (!combining_op(op, i))
            return selects_symmetrically(op) ? COMBINE_UNORDERED : COMBINE_ORDERED;
    return COMBINE_SIMPLE;
}

/* ---- Steps ---- */

typedef struct Planner {
    Compile *c;
    const Op *op;
    Combining combining;
    Layout layout, result;
    uint32_t axis; /* the bits that are still to be combined */
    uint32_t unsure_lanes;
    Reduction *plan;
} Planner;

static uint32_t lane_bits_left(const Planner *p) {
    return p->axis & layout_selected(&p->layout, 0, p->c->target->lane_bits);
}

static void add_step(Planner *p, ReduceStepKind kind, uint32_t bits, Layout after) {
    p->plan->steps[p->plan->count++] = (ReduceStep){kind, bits, after, p->unsure_lanes};
    p->layout = after;
    p->axis &= ~bits;
}

/* The register bit that is best combined last, as packed instructions work on both of its values at once. */
static uint32_t packed_bit(const Planner *p) {
    const Type *type = p->op->operands[0]->type;
    return p->combining == COMBINE_SIMPLE && scalar_bits(type->scalar) == 16 ? lowest_bit(p->layout.register_mask) : 0;
}

/* Short chains, which fuse with the products that feed them, under a tree. */
static void combine_registers(Planner *p, uint32_t bits) {
    while (bits) {
        uint32_t first = bits & ~packed_bit(p) ? bits & ~packed_bit(p) : bits;
        uint32_t chain = subset_at(first, (1 << CHAIN_BITS) - 1);
        add_step(p, STEP_REGISTERS, chain, layout_without(&p->layout, chain));
        bits &= ~chain;
    }
}

/* A sum may fuse with the product that made this lane's term but not its partner's, and then the two differ. */
static bool may_fuse(const Planner *p) {
    for (int i = 0; i < p->op->operand_count && !p->plan->count && p->c->options.fuse_multiply_add; i++)
        if (combining_op(p->op, i)->code == OP_FADD)
            return true;
    return false;
}

static void combine_lane(Planner *p, uint32_t bit) {
    if (p->combining != COMBINE_SIMPLE || may_fuse(p))
        p->unsure_lanes |= layout_selectors(&p->layout, bit);
    add_step(p, STEP_LANE, bit, layout_without(&p->layout, bit));
}

static bool has_warp_instruction(const Planner *p) {
    uint32_t lanes = layout_selected(&p->layout, 0, p->c->target->lane_bits);
    if (!p->c->target->warp_reductions || p->combining != COMBINE_SIMPLE || lanes & ~p->axis ||
        __builtin_popcount(lanes) < 3 || layout_registers(&p->layout) > 4)
        return false;
    for (int i = 0; i < p->op->operand_count; i++) {
        Opcode code = combining_op(p->op, i)->code;
        bool counts_copies = code == OP_ADD || code == OP_XOR;
        if (scalar_bits(p->op->operands[i]->type->scalar) != 32 || code == OP_MUL || code == OP_UMULHI ||
            code == OP_FADD || code == OP_FMUL ||
            (counts_copies && __builtin_popcount(lanes) < p->c->target->lane_bits))
            return false;
    }
    return true;
}

/* For each register, a plain step costs a shuffle and an op; a halving one, a select and half of each. */
static bool halving_wins(const Planner *p) {
    if (p->combining != COMBINE_SIMPLE || p->axis & ~lane_bits_left(p))
        return true;
    int steps = __builtin_popcount(p->axis), all = subset_count(p->layout.register_mask & ~packed_bit(p));
    int cost = 4 * all;
    for (int step = 0, left = all; step < steps; step++, left = MAX(left / 2, 1))
        cost += left > 1 ? 5 * left : 6;
    return 5 * cost < 4 * 6 * all * steps;
}

static void halve_or_combine_lane(Planner *p, uint32_t bit) {
    uint32_t split = highest_bit(p->layout.register_mask & ~packed_bit(p));
    if (!split) {
        combine_lane(p, bit);
        return;
    }
    Layout after = layout_without(&p->layout, bit | split);
    after.thread[__builtin_ctz(layout_selectors(&p->layout, bit))] = split;
    add_step(p, STEP_HALVE, bit, after);
}

static void combine_lanes(Planner *p) {
    if (has_warp_instruction(p))
        add_step(p, STEP_WARP, lane_bits_left(p), layout_without(&p->layout, lane_bits_left(p)));
    bool halve = halving_wins(p);
    for (uint32_t bit; (bit = highest_bit(lane_bits_left(p)));)
        (halve ? halve_or_combine_lane : combine_lane)(p, bit);
}

static void combine_in_warp(Planner *p) {
    if (p->combining != COMBINE_ORDERED) {
        combine_registers(p, p->axis & p->layout.register_mask);
        combine_lanes(p);
        return;
    }
    for (uint32_t bit; (bit = lowest_bit(p->axis)) & (p->layout.register_mask | lane_bits_left(p));)
        if (bit & p->layout.register_mask)
            combine_registers(p, bit);
        else
            halve_or_combine_lane(p, bit);
}

Layout layout_in_each_warp(const Target *target, const Layout *layout, uint32_t axis, int in_registers) {
    Layout after = *layout;
    for (int t = target->lane_bits; t < after.thread_bits; t++)
        after.thread[t] &= ~axis;
    uint32_t loose = axis & ~layout_selected(&after, 0, target->lane_bits);
    uint32_t free_lanes = layout_copy_bits(&after) & ((1U << target->lane_bits) - 1);
    int spare = __builtin_popcount(loose) - __builtin_popcount(free_lanes);
    uint32_t spread = loose & ~subset_at(loose, (1 << MAX(in_registers, spare)) - 1);
    after.register_mask = (after.register_mask | loose) & ~spread;
    for (; spread; spread &= spread - 1, free_lanes &= free_lanes - 1)
        after.thread[__builtin_ctz(free_lanes)] = lowest_bit(spread);
    return after;
}

Layout scan_staged_layout(const Target *target, const Layout *layout, uint32_t axis) {
    bool few = __builtin_popcount(axis) <= 2 || layout->register_mask & ~axis;
    return layout_in_each_warp(target, layout, axis, few ? 2 : 0);
}

static int operand_words(const Op *op) {
    int words = 0;
    for (int i = 0; i < op->operand_count; i++)
        words += MAX(scalar_bytes(op->operands[i]->type->scalar) / 4, 1);
    return words;
}

static int mail_bytes(const Planner *p) {
    int lane_bits = p->c->target->lane_bits, words = operand_words(p->op);
    int in_warp = subset_count(p->layout.register_mask | layout_selected(&p->layout, 0, lane_bits));
    return (int)round_up((int64_t)4 * words * in_warp * p->c->plan.spread << (p->layout.thread_bits - lane_bits), 16);
}

static void leave_warp(Planner *p) {
    bool spread = p->op->attr[REDUCE_SPREAD];
    p->axis |= spread ? (uint32_t)(p->c->plan.spread - 1) << p->layout.index_bits : 0;
    Layout staged = layout_in_each_warp(p->c->target, &p->result, p->axis, p->result.register_mask || spread ? 2 : 3);
    if (spread) {
        staged.index_bits += log2_ceil((uint64_t)p->c->plan.spread);
        p->plan->mail_bytes = mail_bytes(p);
    } else {
        p->plan->scratch_bytes = plan_staging(p->op, &p->layout, &staged).bytes;
    }
    p->unsure_lanes = 0;
    add_step(p, spread ? STEP_MAIL : STEP_STAGE, 0, staged);
}

/* ---- Across warps, with the work shared out ---- */

/* In instructions, roughly. */
static int combining_cost(const Op *op) {
    int cost = 0;
    FOR_OPS_DEEP (inner, op) {
        if (inner->code == OP_CONST || !inner->result_count)
            continue;
        bool is_long = inner->code == OP_FDIV || inner->code == OP_EXTERN || inner->code == OP_SQRT;
        cost += (is_long ? LONG_OP_COST : 1) * MAX(scalar_bytes(inner->results[0]->type->scalar) / 4, 1);
    }
    return cost;
}

/* What each warp that takes the steps after STEP_STAGE spends on them. */
static int cost_after_stage(const Planner *p) {
    int words = operand_words(p->op), combine = combining_cost(p->op), cost = 0;
    for (const ReduceStep *step = &p->plan->steps[p->plan->count - 1]; step->kind != STEP_STAGE; step--) {
        int before = layout_registers(&step[-1].after), after = layout_registers(&step->after);
        cost += step->kind == STEP_REGISTERS ? (before - after) * (combine + words)
                : step->kind == STEP_SHARE   ? after * 2 * words
                : step->kind == STEP_HALVE   ? after * (combine + 4 * words)
                                             : after * (combine + 2 * words);
    }
    return cost;
}

/* Each element is in one thread, in as few warps as give them at most 4 elements each. No warp holds part of the axis.
 */
static Layout layout_in_few_warps(const Planner *p) {
    int lane_bits = p->c->target->lane_bits;
    Layout layout = {.index_bits = p->layout.index_bits, .thread_bits = p->layout.thread_bits};
    uint32_t kept = (p->layout.register_mask | layout_selected(&p->layout, 0, MAX_THREAD_BITS)) & ~p->axis;
    int in_axis = __builtin_popcount(p->axis), beyond_lanes = in_axis + __builtin_popcount(kept) - lane_bits;
    int in_registers = MAX(MIN(MAX(beyond_lanes, 0), 2), in_axis - lane_bits);
    layout.register_mask = subset_at(p->axis, (1 << MIN(in_registers, in_axis)) - 1);
    uint32_t across = p->axis & ~layout.register_mask;
    for (int t = 0; t < layout.thread_bits; t++) {
        uint32_t *left = across ? &across : &kept;
        layout.thread[t] = lowest_bit(*left);
        *left &= *left - 1;
    }
    layout.register_mask |= kept;
    return layout;
}

/* Few warps finish, and a second barrier brings the others the results. False if that takes too much scratch. */
static bool finish_in_few_warps(Planner *p) {
    Layout staged = layout_in_few_warps(p);
    Staging there = plan_staging(p->op, &p->layout, &staged);
    p->unsure_lanes = 0;
    add_step(p, STEP_STAGE, 0, staged);
    combine_in_warp(p);
    Staging back = plan_staging(p->op, &p->layout, &p->result);
    p->plan->idle_warps = layout_copy_bits(&staged) >> p->c->target->lane_bits << p->c->target->lane_bits;
    p->plan->return_offset = (int)round_up(there.bytes, SCRATCH_ALIGNMENT);
    p->plan->scratch_bytes = p->plan->return_offset + back.bytes;
    return !there.rounds && !back.rounds && p->plan->scratch_bytes <= MOST_SCRATCH_OF_TWO_STAGES;
}

static void end_in_each_warp(Planner *p) {
    if (p->layout.register_mask == p->result.register_mask)
        return;
    p->unsure_lanes = 0;
    add_step(p, STEP_SHARE, 0, p->result);
}

const Reduction *plan_reduction(Compile *c, const Op *reduce) {
    Planner p = {.c = c, .op = reduce, .combining = combining_of(reduce), .layout = *reduce->layout};
    p.axis = type_axis_mask(reduce->operands[0]->type, (int)reduce->attr[ATTR_AXIS]);
    p.result = layout_without(reduce->layout, p.axis);
    p.plan = NEW(&c->s, Reduction);
    combine_in_warp(&p);
    if (!p.axis && !reduce->attr[REDUCE_SPREAD]) {
        end_in_each_warp(&p);
        return p.plan;
    }
    Planner few = p;
    few.plan = tp_copy(&c->s, p.plan, sizeof *p.plan);
    leave_warp(&p);
    combine_in_warp(&p);
    end_in_each_warp(&p);
    if (reduce->attr[REDUCE_SPREAD] || !finish_in_few_warps(&few))
        return p.plan;
    int returning = SECOND_BARRIER_COST + operand_words(reduce) * layout_registers(&p.result);
    if ((cost_after_stage(&few) >> __builtin_popcount(few.plan->idle_warps)) + returning >= cost_after_stage(&p))
        return p.plan;
    few.unsure_lanes = 0;
    add_step(&few, STEP_RETURN, 0, p.result);
    return few.plan;
}
